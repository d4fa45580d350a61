"""`jax_debug_nans` and `jax_debug_infs` in compiled code.

A program runs at full speed, and only its results are tested. If one is invalid, a second version
runs on the same inputs. There every inexact array has a stamp, one integer that says when and
where its oldest invalid value was made. A result inherits the oldest stamp of its operands, and
loses it if it holds no invalid value. So a NaN that was masked is never blamed.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from sunsu.engine import core
from sunsu.engine.base.dtypes import BOOL, I64
from sunsu.engine.base.placement.devices import job
from sunsu.engine.base.settings import active
from sunsu.engine.core import Array, ConcreteArray, Placeholder, Scan, Source, While, user_source
from sunsu.engine.core.invalid_values import Origin, describe_operands, report
from sunsu.engine.core.program import Equation, Program
from sunsu.engine.primitives import elementwise as ops
from sunsu.engine.primitives.checks import any_of, call_if, holds_nan
from sunsu.engine.primitives.reductions import reduce
from sunsu.engine.primitives.shape import reshape_to
from sunsu.engine.runtime.executable import Executable
from sunsu.engine.transforms.closing import stage_closed
from sunsu.engine.transforms.state import Keeper, State, Threaded

# From the top, a stamp holds: how many outermost loops have begun or ended, the step of such a
# loop (from 1), the number of an equation, and a bit that is set for a NaN.
_SITE_BITS, _STEP_BITS = 22, 32
_LAST_EPOCH = 510
_CLEAN = 2**63 - 1


T = TypeVar("T")
U = TypeVar("U")
_Pair: TypeAlias = tuple[Array, Array]  # A value and its stamp.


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

    @classmethod
    def of_pairs(cls, pairs: Sequence[_Pair]) -> "_Stamped":
        return cls([value for value, _ in pairs], [stamp for _, stamp in pairs])


def _stage(
    function: Callable[..., Sequence[Array]], like: Sequence[Array | Placeholder]
) -> Program:
    return stage_closed(function, [each.type for each in like])


def _number(value: int) -> Array:
    return core.constant(value, I64)


def _oldest(stamps: Sequence[Array]) -> Array:
    traced = [each for each in stamps if not isinstance(each, ConcreteArray)]
    return functools.reduce(ops.minimum, traced) if traced else _number(_CLEAN)


def _holds_inf(x: Array) -> Array:
    if x.type.kind == "c":
        return ops.bit_or(_holds_inf(ops.real(x)), _holds_inf(ops.imag(x)))
    return any_of(ops.equal(ops.absolute(x), ops.like(x, np.inf)))


def _is_inexact(x: Array | Placeholder) -> bool:
    return x.type.kind in "fc" and x.type.size > 0


def _any_invalid(arrays: Sequence[Array]) -> Array:
    settings = active.settings
    tests = [holds_nan] * settings.jax_debug_nans + [_holds_inf] * settings.jax_debug_infs
    flags = [test(x) for x in arrays if _is_inexact(x) for test in tests]
    return functools.reduce(ops.bit_or, flags) if flags else core.constant(False, BOOL)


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
            fresh = ops.add(fresh, ops.cast(holds_nan(x), I64))
        oldest = _oldest(operands)
        return _if_invalid(x, ops.select(ops.equal(oldest, _number(_CLEAN)), fresh, oldest))

    def run(self, program: Program, operands: _Stamped, clock: Array | None) -> _Stamped:
        def apply(equation: Equation, pairs: list[_Pair]) -> Iterable[_Pair]:
            return zip(*self.apply(equation, _Stamped.of_pairs(pairs), clock))

        results = program.interpret(zip(*operands), apply, lambda x: (x, _number(_CLEAN)))
        return _Stamped.of_pairs(results)

    def apply(self, equation: Equation, operands: _Stamped, clock: Array | None) -> _Stamped:
        primitive, params = equation.primitive, equation.params
        if primitive.name in ("scan", "while"):
            return self.loop(equation, operands, clock)
        if primitive.name == "cond":
            return self.cond(equation, operands, clock)
        if primitive.name == "launch":
            return self.launch(equation, operands, clock)
        if primitive.expand is not None and any(equation.programs()):
            expand = primitive.rule("expand")
            expansion = _stage(functools.partial(expand, **params), operands.values)
            return self.run(expansion, operands, clock)
        if isinstance(params.get("program"), Program):
            return self.run(params["program"], operands, clock)
        if self.is_repeat and primitive.effects is not None:
            values = [ops.zeros(var.type) for var in equation.outputs]
        else:
            values = equation.apply(operands.values)
        site = _Site(equation.source, primitive.name + describe_operands(equation.inputs))
        return _Stamped(values, [self.stamp(x, site, operands.stamps, clock) for x in values])

    def cond(self, equation: Equation, operands: _Stamped, clock: Array | None) -> _Stamped:
        stamps = equation.params["choice"].inputs(operands.stamps).operands
        start = [self.time(clock), *stamps, *(_number(_CLEAN) for _ in equation.outputs)]
        state = State(_Branches(self, clock is not None), start)
        values, found = state.apply(equation.primitive, operands.values, equation.params)
        return _Stamped(values, core.cut(found, 1, len(stamps))[-1])

    def loop(self, equation: Equation, operands: _Stamped, clock: Array | None) -> _Stamped:
        loop: Scan | While = equation.params["loop"]
        self.epoch += clock is None
        stacked = [_number(_CLEAN) for _ in loop.outputs(equation.outputs).ys]
        steps = _Steps(self, loop, _number(1 << _SITE_BITS if clock is None else 0))
        state = State(steps, [self.time(clock), *operands.stamps, *stacked])
        values, found = state.apply(equation.primitive, operands.values, equation.params)
        self.epoch += clock is None
        _, stamps, stacked = core.cut(found, 1, len(operands.stamps))
        return _Stamped(values, [*loop.inputs(stamps).carry, *stacked])

    def launch(self, equation: Equation, operands: _Stamped, clock: Array | None) -> _Stamped:
        """Every device reads the operands' stamps, and writes a block of stamps of its own."""
        params, count = equation.params, len(equation.params["mesh"].local_devices)
        program, time = params["program"], self.time(clock)

        def device(time: Array, *flat: Array) -> list[Array]:
            blocks, stamps = _Stamped.of(flat)
            stamped = _Stamped(blocks, list(map(_if_invalid, blocks, stamps)))
            return self.run(program, stamped, None if clock is None else time).flat()

        def interleaved(blocks: Sequence[T], stamps: U) -> tuple[T | U, ...]:
            return tuple(each for block in blocks for each in (block, stamps))

        shared, own = (0,) * count, tuple(range(count))
        changes = {
            "program": _stage(device, [time, *interleaved(program.inputs, time)]),
            "reads": (shared, *interleaved(params["reads"], shared)),
            "writes": interleaved(params["writes"], own),
        }
        time, *stamps = (reshape_to(each, (1,)) for each in (time, *operands.stamps))
        args = _Stamped(operands.values, stamps).flat()
        values, stacks = _Stamped.of(equation.primitive.apply([time, *args], params | changes))
        return _Stamped(values, [reduce(x, axes=(0,), operation="minimum") for x in stacks])

    def whole(self, program: Program, *args: Array) -> list[Array]:
        """The program's results, with an error for the oldest invalid value among them."""
        stamps = [self.stamp(x, _Site(None, f"a {x.type} input"), [], None) for x in args]
        results = self.run(program, _Stamped(args, stamps), None)
        function = functools.partial(_report_stamp, self.sites)
        flag = core.constant(True, BOOL) if self.is_repeat else _any_invalid(results.values)
        call_if(flag, _oldest(results.stamps), function=function)
        return [] if self.is_repeat else list(results.values)


# Inside a branch or a loop, the state is the time, the stamps of the operands, and those of the
# results that are not carried.


@dataclass(eq=False)
class _Branches(Keeper):
    stamper: _Stamper
    is_in_loop: bool

    def run(self, program: Program, args: Sequence[Array], state: Sequence[Array]) -> Threaded:
        (time,), stamps, _ = core.cut(state, 1, len(args))
        found = self.stamper.run(program, _Stamped(args, stamps), time if self.is_in_loop else None)
        return found.values, [time, *stamps, *found.stamps]


@dataclass(eq=False)
class _Steps(Keeper):
    stamper: _Stamper
    loop: Scan | While
    tick: Array

    def run(self, program: Program, args: Sequence[Array], state: Sequence[Array]) -> Threaded:
        loop, ((time,), stamps, stacked) = self.loop, core.cut(state, 1, len(args))
        if program is not loop.body:
            return self.stamper.run(program, _Stamped(args, stamps), time).values, state
        time, given = ops.add(time, self.tick), loop.inputs(stamps)
        sliced = given._replace(xs=list(map(_if_invalid, loop.inputs(args).xs, given.xs)))
        values, found = self.stamper.run(program, _Stamped(args, sliced.flat()), time)
        carry, ys = loop.outputs(found)
        return values, [time, *given._replace(carry=carry).flat(), *map(_oldest, zip(stacked, ys))]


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
    program = core.prune(program, (True,) * len(program.outputs))[0]
    # A program that has effects cannot run twice, nor can one process of a job run it alone.
    if program.effects - {"debug"} or len(job.device_counts) > 1:
        return _stage(functools.partial(_Stamper(False).whole, program), program.inputs)

    @functools.cache
    def repeat() -> Executable:
        stamped = _stage(functools.partial(_Stamper(True).whole, program), program.inputs)
        return Executable(stamped, (), "the search for an invalid value")

    def diagnose(*buffers: np.ndarray) -> None:
        repeat()(*map(core.from_buffer, program.input_types, buffers))

    def checked(*args: Array) -> list[Array]:
        results = program(*args)
        call_if(_any_invalid(results), *args, function=diagnose)
        return results

    return _stage(checked, program.inputs)
