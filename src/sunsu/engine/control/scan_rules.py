"""The `scan` primitive, a loop of known length, and how each transformation rewrites it.

Every rule has the same outline: find which parts of the carry are affected, derive
a new body, and run a scan of that.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from sunsu.engine.base.settings import active
from sunsu.engine.control import carries
from sunsu.engine.control.bodies import check_operands, run_compiled, stage_groups, types_of
from sunsu.engine.core import (
    Array,
    ArrayType,
    Atom,
    Equation,
    Linear,
    LoopInputs,
    LoopOutputs,
    Primitive,
    Program,
    Scan,
    Var,
    cut,
    dependents,
    keep_inputs,
    memoised,
    prune,
)
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.elementwise import instantiate, zeros
from sunsu.engine.transforms.batch import BatchAxis, batch_program, stack_all
from sunsu.engine.transforms.flags import (
    Flags,
    invert,
    merge,
    nonzero,
    partition,
    pick,
    with_zeros,
)
from sunsu.engine.transforms.jvp import jvp_program
from sunsu.engine.transforms.split import SplitTrace, split_program
from sunsu.engine.transforms.state import State, Threaded
from sunsu.engine.transforms.transpose import backward, take_total


def apply_scan(loop: Scan, operands: LoopInputs[Array]) -> LoopOutputs[Array]:
    """The final carry and the stacked ys."""
    if not loop.length:
        ys = loop.outputs(loop.body.output_types).ys
        return LoopOutputs(operands.carry, [zeros(y.with_shape((0, *y.shape))) for y in ys])
    return carries.apply_loop(scan_primitive, loop, operands)


def _memoised_on_body(function: Any) -> Any:
    """Remember `function(loop, *hashable)`, so that its programs are compiled only once."""
    cached = memoised(lambda body, loop, *args: function(loop, *args))
    return lambda loop, *args: cached(loop.body, loop, *args)


def _infer(*types: ArrayType, loop: Scan) -> list[ArrayType]:
    constants, carry, xs = loop.inputs(types)
    if any(x.shape[:1] != (loop.length,) for x in xs):
        raise TypeError(f"A scan of length {loop.length} cannot go along {list(xs)}.")
    check_operands(
        "scan", [*constants, *carry, *(x.with_shape(x.shape[1:]) for x in xs)], loop.body
    )
    carry, ys = loop.outputs(loop.body.output_types)
    return [*carry, *(y.with_shape((loop.length, *y.shape)) for y in ys)]


def element(array: Array, index: int) -> Array:
    """`array[index]`."""
    return shape.squeeze(shape.slice_axis(array, 0, index, index + 1), [0])


def stack(arrays: Sequence[Array]) -> Array:
    """Join arrays along a new leading axis."""
    return shape.concatenate(*(shape.expand_dims(each, [0]) for each in arrays), axis=0)


def _execute(*args: Array, loop: Scan) -> list[Array]:
    constants, carry, xs = loop.inputs(args)
    if not active.settings.jax_disable_jit:
        return run_compiled(scan_primitive, args, {"loop": loop}, loop.body)
    direction, steps = -1 if loop.reverse else 1, []
    for index in range(loop.length)[::direction]:
        carry, ys = loop.outputs(loop.body(*constants, *carry, *(element(x, index) for x in xs)))
        steps.append(ys)
    return [*carry, *map(stack, zip(*steps[::direction]))]


# Forward mode: each group of operands is followed by its tangents.


@_memoised_on_body
def _with_tangents(loop: Scan, given: Flags) -> tuple[Scan, LoopInputs[bool], LoopOutputs[bool]]:
    """The scan with tangents, and which of its operands and results have one."""
    flags = carries.moving_inputs(loop, given)
    derived, produced = jvp_program(loop.body, flags.flat(), carries.on_carry(loop, flags.carry))

    def body(constants: Any, dconstants: Any, carry: Any, dcarry: Any, x: Any, dx: Any) -> Any:
        results = derived(*constants, *carry, *x, *dconstants, *dcarry, *dx)
        primals, tangents = cut(results, len(loop.body.outputs))
        (carry, y), (dcarry, dy) = loop.outputs(primals), cut(tangents, len(dcarry))
        return [*carry, *dcarry, *y, *dy]

    types = loop.types
    dtypes = LoopInputs(*([each.tangent() for each in group] for group in types.where(flags)))
    program = stage_groups(body, *(group for pair in zip(types, dtypes) for group in pair))
    constants, carry, _ = ([*group, *dgroup] for group, dgroup in zip(types, dtypes))
    return loop.with_body(program, constants, carry), flags, loop.outputs(produced)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, loop: Scan) -> Any:
    joint, flags, produced = _with_tangents(loop, nonzero(tangents))
    pairs = zip(loop.inputs(primals), loop.inputs(tangents).where(flags))
    operands = LoopInputs(*([*group, *map(instantiate, dgroup)] for group, dgroup in pairs))
    carry, ys = apply_scan(joint, operands)
    (carry, dcarry), (ys, dys) = cut(carry, len(produced.carry)), cut(ys, len(produced.ys))
    return carry + ys, with_zeros(produced.flat(), dcarry + dys, types_of(carry + ys))


# Splitting: a known scan, then an unknown one that reads its residuals.


class _Division(NamedTuple):
    """A scan in two parts.

    Only those residuals are stacked that change from step to step and exist nowhere else. The
    others are the known xs themselves, or are computed from the known constants by `invariants`.

    Attributes:
        known: gives the known carry, the known ys and the stacked residuals.
        unknown: has the constants (invariants, unknown constants), and the xs (forwarded xs,
            stacked residuals, unknown xs).
    """

    known: Scan
    invariants: Program
    forwarded_xs: list[int]
    unknown: Scan
    unknown_inputs: LoopInputs[bool]
    unknown_outputs: LoopOutputs[bool]

    def run_known(self, operands: LoopInputs[Array]) -> tuple[list[Array], LoopInputs[Array]]:
        """The known results, and the operands of the unknown scan."""
        known = operands.where(self.unknown_inputs, False)
        late = operands.where(self.unknown_inputs)
        carry, ys = apply_scan(self.known, known)
        ys, stacked = cut(ys, self.unknown_outputs.ys.count(False))
        constants = [*self.invariants(*known.constants), *late.constants]
        xs = [*(known.xs[position] for position in self.forwarded_xs), *stacked, *late.xs]
        return [*carry, *ys], LoopInputs(constants, late.carry, xs)


def _invariant_part(
    program: Program, constants: Sequence[Var], wanted: Sequence[Atom]
) -> tuple[Program, Flags]:
    """Which of `wanted` follow from `constants` alone, and a program that computes those."""
    changing = dependents(program, set(program.inputs).difference(constants))
    invariant = tuple(atom not in changing for atom in wanted)
    whole = Program(constants, [each for each in program.equations if each not in changing], wanted)
    return prune(whole, invariant)[0], invariant


@_memoised_on_body
def _divide(loop: Scan, unknown: Flags) -> _Division:
    flags = carries.unknown_inputs(loop, unknown)
    parts = split_program(loop.body, flags.flat(), carries.on_carry(loop, flags.carry))
    early, late = loop.types.where(flags, False), loop.types.where(flags)
    known = loop.with_body(parts.known, early.constants, early.carry)
    known_inputs = known.inputs(parts.known.inputs)
    results, residuals = cut(parts.known.outputs, parts.unknown_outputs.count(False))

    invariants, is_invariant = _invariant_part(parts.known, known_inputs.constants, residuals)
    changing = pick(invert(is_invariant), residuals)
    positions = {var: position for position, var in enumerate(known_inputs.xs)}
    is_x = tuple(atom in positions for atom in changing)
    stacked, forwarded = partition(is_x, changing)
    known_body = Program(parts.known.inputs, parts.known.equations, [*results, *stacked])
    known = known._replace(body=prune(known_body, (True,) * len(known_body.outputs))[0])

    def body(fixed: Any, constants: Any, carry: Any, passed: Any, saved: Any, x: Any) -> Any:
        residuals = merge(is_invariant, merge(is_x, saved, passed), fixed)
        return parts.unknown(*residuals, *constants, *carry, *x)

    fixed = invariants.output_types
    program = stage_groups(
        body, fixed, late.constants, late.carry, types_of(forwarded), types_of(stacked), late.xs
    )
    rest = loop.with_body(program, [*fixed, *late.constants], late.carry)
    outputs = loop.outputs(parts.unknown_outputs)
    return _Division(known, invariants, [positions[x] for x in forwarded], rest, flags, outputs)


def _split(trace: SplitTrace, unknown: Flags, *args: Array, loop: Scan) -> list[Array]:
    division = _divide(loop, unknown)
    known, operands = division.run_known(loop.inputs(args))
    late = trace.defer(scan_primitive, operands.flat(), {"loop": division.unknown})
    return merge(division.unknown_outputs.flat(), known, late)


# Transposition: the same steps in the other direction. Constants' cotangents join the carry.


@_memoised_on_body
def _transposed(loop: Scan, flags: Flags, y_flags: Flags) -> Scan:
    linear = loop.inputs(flags)
    fixed, varied = loop.types.where(linear, False), loop.types.where(linear)

    def body(constants: Any, totals: Any, dcarry: Any, x: Any, dy: Any) -> Any:
        operands = merge(linear.flat(), constants + x, map(Linear, varied.flat()))
        cotangents = dcarry + with_zeros(y_flags, dy, y_types)
        running = dict(zip(pick(linear.constants, loop.body.inputs), totals))
        results = backward(loop.body, operands, cotangents, running)
        return [instantiate(each) for each in pick(linear.flat(), results)]

    y_types = loop.outputs(loop.body.output_types).ys
    dy_types = [each.tangent() for each in pick(y_flags, y_types)]
    program = stage_groups(
        body, fixed.constants, varied.constants, varied.carry, fixed.xs, dy_types
    )
    backwards = loop.with_body(program, fixed.constants, [*varied.constants, *varied.carry])
    return backwards._replace(reverse=not loop.reverse)


def _pull_back(loop: Scan, operands: LoopInputs[Any], cotangents: Sequence[Any]) -> LoopInputs[Any]:
    """The cotangents of a scan whose whole carry is linear, with None for fixed inputs."""
    linear = loop.inputs([isinstance(each, Linear) for each in operands.flat()])
    linear = linear._replace(carry=[True for _ in linear.carry])
    dcarry, dys = loop.outputs(cotangents)
    fixed, varied = operands.where(linear, False), operands.where(linear)
    initial = list(map(instantiate, [*map(take_total, varied.constants), *dcarry]))
    carry, dxs = apply_scan(
        _transposed(loop, linear.flat(), nonzero(dys)),
        LoopInputs(fixed.constants, initial, [*fixed.xs, *pick(nonzero(dys), dys)]),
    )
    return loop.inputs(merge(linear.flat(), itertools.repeat(None), [*carry, *dxs]))


def _transpose(cotangents: Sequence[Any], *args: Any, loop: Scan) -> list[Any]:
    linear = tuple(isinstance(arg, Linear) for arg in args)
    if _carry_is_linear(loop, linear):
        return list(_pull_back(loop, loop.inputs(args), cotangents).flat())
    # Part of the carry, such as a counter, is not linear and has to be run forwards first.
    division = _divide(loop, linear)
    flags = division.unknown_inputs
    _, operands = division.run_known(loop.inputs(args))
    found = _pull_back(
        division.unknown, operands, pick(division.unknown_outputs.flat(), cotangents)
    )
    own = [group[len(group) - sum(wanted) :] for group, wanted in zip(found, flags)]
    return merge(flags.flat(), [None] * len(args), LoopInputs(*own).flat())


def _carry_is_linear(loop: Scan, linear: Flags) -> bool:
    """Whether the flagged inputs reach every part of the carry."""
    body = loop.body
    carry, results = loop.inputs(body.inputs).carry, loop.outputs(body.outputs).carry
    feedback = [(atom, var) for atom, var in zip(results, carry) if var.type.kind in "fc"]
    return dependents(body, pick(linear, body.inputs), lambda _: False, feedback).issuperset(carry)


# Batching. Steps stay on the leading axis of xs and ys, so there the batch axis comes second.


def _batch(axis: BatchAxis, batched: Flags, *args: Array, loop: Scan) -> Any:
    def swap(flags: Sequence[bool], arrays: Sequence[Array]) -> list[Array]:
        return [shape.move_axis(each, 0, 1) if flag else each for flag, each in zip(flags, arrays)]

    start, (constants, carry, xs) = loop.inputs(batched), loop.inputs(args)
    flags = carries.batched_inputs(loop, axis, batched)
    body, produced = batch_program(
        loop.body, axis, flags.flat(), carries.on_carry(loop, flags.carry)
    )
    carry = stack_all(axis.size, [had == has for had, has in zip(start.carry, flags.carry)], carry)
    carry, ys = apply_scan(
        loop._replace(body=body), LoopInputs(constants, carry, swap(start.xs, xs))
    )
    return [*carry, *swap(loop.outputs(produced).ys, ys)], produced


# Pruning: a part of the carry stays if it is wanted at the end, or read on the way.


@_memoised_on_body
def _trimmed(loop: Scan, used: Flags) -> tuple[Scan, Flags, Flags]:
    """The smaller scan, and which of the operands and results it keeps."""
    carry, ys = carries.needed_carry(loop, used), loop.outputs(used).ys
    body, read = prune(loop.body, (*carry, *ys))
    kept = loop.inputs(read)._replace(carry=carry)
    remaining = loop.types.where(kept)
    smaller = loop.with_body(keep_inputs(body, kept.flat()), remaining.constants, remaining.carry)
    return smaller, kept.flat(), (*carry, *ys)


def _prune(equation: Equation, used: Flags) -> Equation:
    loop, read, kept = _trimmed(equation.params["loop"], used)
    inputs, outputs = pick(read, equation.inputs), pick(kept, equation.outputs)
    return Equation(scan_primitive, inputs, outputs, {"loop": loop}, equation.source)


def _thread(state: State, *args: Array, loop: Scan) -> Threaded:
    """The state leads the carry."""
    constants, carry, xs = loop.inputs(args)
    operands = LoopInputs(constants, [*state.values, *carry], xs)
    wider = loop.with_body(state.through(loop.body, len(constants)), constants, operands.carry)
    return state.separate(apply_scan(wider, operands).flat())


scan_primitive: Primitive = Primitive(
    "scan",
    _infer,
    execute=_execute,
    jvp=_jvp,
    split=_split,
    transpose=_transpose,
    batch=_batch,
    prune=_prune,
    thread=_thread,
    multiple_results=True,
    holds_programs=True,
)
