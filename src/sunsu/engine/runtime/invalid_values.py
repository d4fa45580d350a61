"""`jax_debug_nans` and `jax_debug_infs` in compiled code.

A program runs at full speed, and only its results are tested. If one is invalid, a second version
runs on the same inputs. There every inexact array has a stamp, one integer that says when and
where its oldest invalid value was made. A result inherits the oldest stamp of its operands, and
loses it if it holds no invalid value. So a NaN that was masked is never blamed.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sunsu.engine.base.dtypes import BOOL, I64
from sunsu.engine.base.placement.devices import job
from sunsu.engine.base.settings import active
from sunsu.engine.core import (
    Array,
    Atom,
    ConcreteArray,
    Cond,
    Equation,
    Literal,
    Program,
    Source,
    StagingTrace,
    While,
    constant,
    from_buffer,
    prune,
    user_source,
)
from sunsu.engine.core.invalid_values import Origin, describe_operands, report
from sunsu.engine.core.source import replay
from sunsu.engine.primitives import elementwise as ops
from sunsu.engine.primitives.checks import any_of, call_if
from sunsu.engine.primitives.reductions import reduce
from sunsu.engine.primitives.shape import reshape_to
from sunsu.engine.runtime.executable import Executable

# From the top, a stamp holds: how many outermost loops have begun or ended, the step of such a
# loop (from 1), the number of an equation, and a bit that is set for a NaN.
_SITE_BITS, _STEP_BITS = 22, 32
_LAST_EPOCH = 510
_CLEAN = 2**63 - 1


class _Site(NamedTuple):
    source: Source | None  # None for an input.
    operation: str


class _Stamped(NamedTuple):
    values: Sequence[Array]
    stamps: Sequence[Array]

    def flat(self) -> list[Array]:
        return [each for pair in zip(self.values, self.stamps, strict=True) for each in pair]

    @classmethod
    def of(cls, flat: Sequence[Array]) -> "_Stamped":
        return cls(flat[::2], flat[1::2])


class _Closed(StagingTrace):
    def atom(self, value: Array) -> Atom:
        return Literal(value) if isinstance(value, ConcreteArray) else super().atom(value)


def _stage(function: Callable[..., Sequence[Array]], operands: Sequence[Any]) -> Program:
    with _Closed("a check for invalid values") as trace:
        program: Program = trace.finish(function(*(trace.new_input(x.type) for x in operands)))[0]
        return program


def _number(value: int) -> Array:
    return constant(value, I64)


def _oldest(stamps: Sequence[Array]) -> Array:
    traced = [each for each in stamps if not isinstance(each, ConcreteArray)]
    return functools.reduce(ops.minimum, traced) if traced else _number(_CLEAN)


def _is_nan(x: Array) -> Array:
    return ops.not_equal(x, x)


def _is_inf(x: Array) -> Array:
    if x.type.kind == "c":
        return ops.bit_or(_is_inf(ops.real(x)), _is_inf(ops.imag(x)))
    return ops.equal(ops.absolute(x), ops.like(x, np.inf))


def _is_inexact(x: Any) -> bool:
    return x.type.kind in "fc" and x.type.size > 0


def _any_invalid(arrays: Sequence[Array]) -> Array:
    tests = [_is_nan] * active.settings.jax_debug_nans + [_is_inf] * active.settings.jax_debug_infs
    flags = [any_of(test(x)) for x in arrays if _is_inexact(x) for test in tests]
    return functools.reduce(ops.bit_or, flags) if flags else constant(False, BOOL)


def _if_invalid(x: Array, stamp: Array) -> Array:
    clean = _number(_CLEAN)
    return ops.select(_any_invalid([x]), stamp, clean) if _is_inexact(x) else clean


class _Stamper:
    """Applies programs to stamped values. `clock` is the time in a stamp, or None outside loops."""

    def __init__(self, is_repeat: bool) -> None:
        self.is_repeat = is_repeat  # Then what the program prints has been printed already.
        self.sites: list[_Site] = []
        self.epoch = 0

    def time(self, clock: Array | None) -> Array:
        outside = min(self.epoch, _LAST_EPOCH) << _STEP_BITS + _SITE_BITS
        return _number(outside) if clock is None else clock

    def stamp(self, x: Array, site: _Site, operands: Sequence[Array], clock: Array | None) -> Array:
        if not _is_inexact(x):
            return _number(_CLEAN)
        fresh = ops.add(self.time(clock), _number(2 * len(self.sites)))
        self.sites.append(site)
        if active.settings.jax_debug_nans:
            fresh = ops.add(fresh, ops.cast(any_of(_is_nan(x)), I64))
        oldest = _oldest(operands)
        return _if_invalid(x, ops.select(ops.equal(oldest, _number(_CLEAN)), fresh, oldest))

    def run(self, program: Program, operands: _Stamped, clock: Array | None) -> _Stamped:
        known: dict[Atom, tuple[Array, Array]] = dict(zip(program.inputs, zip(*operands)))

        def read(atoms: Sequence[Atom]) -> _Stamped:
            pairs = [
                (a.value, _number(_CLEAN)) if isinstance(a, Literal) else known[a] for a in atoms
            ]
            return _Stamped.of([each for pair in pairs for each in pair])

        outer = replay.source
        try:
            for equation in program.equations:
                replay.source = equation.source
                results = self.apply(equation, read(equation.inputs), clock)
                known.update(zip(equation.outputs, zip(*results), strict=True))
        finally:
            replay.source = outer
        return read(program.outputs)

    def apply(self, equation: Equation, operands: _Stamped, clock: Array | None) -> _Stamped:
        primitive, params = equation.primitive, equation.params
        if primitive.name in ("scan", "while"):
            self.epoch += clock is None
            loop = self.scan if primitive.name == "scan" else self.while_loop
            results = loop(equation, operands, clock)
            self.epoch += clock is None
            return results
        if primitive.name == "cond":
            return self.cond(equation, operands, clock)
        if primitive.name == "launch":
            return self.launch(equation, operands, clock)
        if primitive.expand is not None and any(equation.programs()):
            expansion = _stage(functools.partial(primitive.expand, **params), operands.values)
            return self.run(expansion, operands, clock)
        if isinstance(params.get("program"), Program):
            return self.run(params["program"], operands, clock)
        if self.is_repeat and primitive.effects is not None:
            values = [ops.zeros(var.type) for var in equation.outputs]
        else:
            values = primitive(*operands.values, **params)
            values = values if primitive.multiple_results else [values]
        site = _Site(equation.source, primitive.name + describe_operands(equation.inputs))
        return _Stamped(values, [self.stamp(x, site, operands.stamps, clock) for x in values])

    def cond(self, equation: Equation, operands: _Stamped, clock: Array | None) -> _Stamped:
        def branch(program: Program, time: Array, *flat: Array) -> list[Array]:
            return self.run(program, _Stamped.of(flat), None if clock is None else time).flat()

        args = [self.time(clock), *operands.flat()[2:]]
        programs = equation.params["choice"].branches
        branches = tuple(_stage(functools.partial(branch, each), args) for each in programs)
        return _Stamped.of(equation.primitive(operands.values[0], *args, choice=Cond(branches)))

    def launch(self, equation: Equation, operands: _Stamped, clock: Array | None) -> _Stamped:
        """Every device reads the operands' stamps, and writes a block of stamps of its own."""
        params, count = equation.params, len(equation.params["mesh"].local_devices)
        program, time = params["program"], self.time(clock)

        def device(time: Array, *flat: Array) -> list[Array]:
            blocks, stamps = _Stamped.of(flat)
            stamped = _Stamped(blocks, list(map(_if_invalid, blocks, stamps)))
            return self.run(program, stamped, None if clock is None else time).flat()

        def interleaved(blocks: Sequence[Any], stamps: Any) -> tuple[Any, ...]:
            return tuple(each for block in blocks for each in (block, stamps))

        shared, own = (0,) * count, tuple(range(count))
        changes = {
            "program": _stage(device, [time, *interleaved(program.inputs, time)]),
            "reads": (shared, *interleaved(params["reads"], shared)),
            "writes": interleaved(params["writes"], own),
        }
        time, *stamps = (reshape_to(each, (1,)) for each in (time, *operands.stamps))
        args = _Stamped(operands.values, stamps).flat()
        values, stacks = _Stamped.of(equation.primitive(time, *args, **params | changes))
        return _Stamped(values, [reduce(x, axes=(0,), operation="minimum") for x in stacks])

    def while_loop(self, equation: Equation, operands: _Stamped, clock: Array | None) -> _Stamped:
        loop, tick = equation.params["loop"], _number(1 << _SITE_BITS if clock is None else 0)

        def condition(*flat: Array) -> Sequence[Array]:
            return self.run(loop.condition, _Stamped.of(flat[:-1]), flat[-1]).values

        def body(*flat: Array) -> list[Array]:
            time = ops.add(flat[-1], tick)
            return [*self.run(loop.body, _Stamped.of(flat[:-1]), time).flat(), time]

        args = [*operands.flat(), self.time(clock)]
        wider = While(_stage(condition, args), _stage(body, args), 2 * loop.constant_count)
        return _Stamped.of(equation.primitive(*args, loop=wider)[:-1])

    def scan(self, equation: Equation, operands: _Stamped, clock: Array | None) -> _Stamped:
        """The stamps of the stacked results are carried, and those of the xs are constants."""
        loop, tick = equation.params["loop"], _number(1 << _SITE_BITS if clock is None else 0)
        body, carried = loop.body, loop.carry_count
        leading, stacked = loop.constant_count + carried, len(body.outputs) - carried
        xs, x_stamps = operands.values[leading:], operands.stamps[leading:]
        state = operands.flat()[: 2 * leading]

        def step(*flat: Array) -> list[Array]:
            remaining = iter(flat)
            groups = len(xs), 2 * leading, 1, stacked, len(xs)
            stamps, state, (time,), y_stamps, x = (
                [next(remaining) for _ in range(n)] for n in groups
            )
            time = ops.add(time, tick)
            slices = _Stamped(x, list(map(_if_invalid, x, stamps)))
            results = self.run(body, _Stamped.of(state + slices.flat()), time)
            y_stamps = [_oldest(pair) for pair in zip(y_stamps, results.stamps[carried:])]
            return [*results.flat()[: 2 * carried], time, *y_stamps, *results.values[carried:]]

        args = [*x_stamps, *state, self.time(clock), *[_number(_CLEAN)] * stacked]
        wider = loop._replace(
            body=_stage(step, [*args, *body.inputs[leading:]]),
            constant_count=len(xs) + 2 * loop.constant_count,
            carry_count=2 * carried + 1 + stacked,
        )
        results = equation.primitive(*args, *xs, loop=wider)
        rest = results[2 * carried + 1 :]
        return _Stamped.of(results[: 2 * carried] + _Stamped(rest[stacked:], rest[:stacked]).flat())

    def whole(self, program: Program, *args: Array) -> list[Array]:
        """The program's results, with an error for the oldest invalid value among them."""
        stamps = [self.stamp(x, _Site(None, f"a {x.type} input"), [], None) for x in args]
        results = self.run(program, _Stamped(args, stamps), None)
        function = functools.partial(_report_stamp, self.sites)
        flag = constant(True, BOOL) if self.is_repeat else _any_invalid(results.values)
        call_if(flag, _oldest(results.stamps), function=function)
        return [] if self.is_repeat else list(results.values)


def _report_stamp(sites: Sequence[_Site], value: np.ndarray) -> None:
    stamp = int(value)
    if stamp == _CLEAN:  # A constant is to blame, or the second run rounded differently.
        names = ["nan"] * active.settings.jax_debug_nans + ["inf"] * active.settings.jax_debug_infs
        return report(Origin(" or ".join(names), user_source(), "the result of a compiled call"))
    time, place = divmod(stamp, 1 << _SITE_BITS)
    (source, operation), kind = sites[place // 2], "nan" if place % 2 else "inf"
    if source is None:
        return report(Origin(kind, user_source(), operation, " of a compiled call", is_input=True))
    step = time % (1 << _STEP_BITS)
    report(Origin(kind, source, operation, f", after {step - 1} steps of its loop" if step else ""))


def with_checks(program: Program) -> Program:
    """`program`, raising FloatingPointError if it returns a value that the settings forbid."""
    if not any(map(_is_inexact, program.outputs)):
        return program
    program = prune(program, (True,) * len(program.outputs))[0]
    # A program that has effects cannot run twice, nor can one process of a job run it alone.
    if program.effects - {"debug"} or len(job.device_counts) > 1:
        return _stage(functools.partial(_Stamper(False).whole, program), program.inputs)

    @functools.cache
    def repeat() -> Executable:
        stamped = _stage(functools.partial(_Stamper(True).whole, program), program.inputs)
        return Executable(stamped, ())

    def diagnose(*buffers: np.ndarray) -> None:
        repeat()(*map(from_buffer, program.input_types, buffers))

    def checked(*args: Array) -> list[Array]:
        results = program(*args)
        call_if(_any_invalid(results), *args, function=diagnose)
        return results

    return _stage(checked, program.inputs)
