"""The `scan` primitive, a loop of known length, and how each transformation rewrites it.

Every rule has the same outline: find which parts of the carry are affected, derive
a new body, and run a scan of that.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine import core
from sunsu.engine.base.settings import active
from sunsu.engine.control import carries
from sunsu.engine.control.bodies import check_operands, run_compiled, stage_groups, types_of
from sunsu.engine.control.loop_rules import apply_loop, differentiate_loop, prune_loop
from sunsu.engine.core import Array, ArrayType, ConcreteArray, Linear, MultiPrimitive
from sunsu.engine.core.program import Atom, Program, Var
from sunsu.engine.core.records import LoopInputs, LoopOutputs, Scan
from sunsu.engine.core.rules import BatchAxis, Batched, Flags, Operand, Splitter, Tangent
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.elementwise import instantiate, zeros
from sunsu.engine.transforms.batch import batch_program, stack_all
from sunsu.engine.transforms.flags import arrays_among, merge, nonzero, partition, pick, with_zeros
from sunsu.engine.transforms.split import split_program
from sunsu.engine.transforms.state import State, Threaded
from sunsu.engine.transforms.transpose import backward, take_total


def apply_scan(loop: Scan, operands: LoopInputs[Array]) -> LoopOutputs[Array]:
    """The final carry and the stacked ys."""
    if not loop.length:
        ys = loop.outputs(loop.body.output_types).ys
        return LoopOutputs(operands.carry, [zeros(y.stacked(0)) for y in ys])
    return apply_loop(scan_primitive, loop, operands.flat())


def _infer(*types: ArrayType, loop: Scan) -> list[ArrayType]:
    constants, carry, xs = loop.inputs(types)
    if any(x.shape[:1] != (loop.length,) for x in xs):
        raise TypeError(f"A scan of length {loop.length} cannot go along {list(xs)}.")
    rows = [x.with_shape(x.shape[1:]) for x in xs]
    check_operands("scan", [*constants, *carry, *rows], loop.body)
    carry, ys = loop.outputs(loop.body.output_types)
    return [*carry, *(y.stacked(loop.length) for y in ys)]


def element(array: Array, index: int) -> Array:
    """`array[index]`."""
    return shape.squeeze(shape.slice_axis(array, 0, index, index + 1), [0])


def stack(arrays: Sequence[Array]) -> Array:
    """Join arrays along a new leading axis."""
    return shape.concatenate(*(shape.expand_dims(each, [0]) for each in arrays), axis=0)


def _execute(*args: ConcreteArray, loop: Scan) -> list[Array]:
    constants, carry, xs = loop.inputs(list[Array](args))
    if not active.settings.jax_disable_jit:
        return run_compiled(scan_primitive, args, loop)
    direction, steps = -1 if loop.reverse else 1, []
    for index in range(loop.length)[::direction]:
        carry, ys = loop.outputs(loop.body(*constants, *carry, *(element(x, index) for x in xs)))
        steps.append(ys)
    return [*carry, *map(stack, zip(*steps[::direction]))]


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

    def run_known(self, operands: LoopInputs[Operand]) -> tuple[list[Array], LoopInputs[Operand]]:
        """The known results, and the operands of the unknown scan."""
        known = LoopInputs(*map(arrays_among, operands.where(self.unknown_inputs, False)))
        late = operands.where(self.unknown_inputs)
        carry, ys = apply_scan(self.known, known)
        ys, stacked = core.cut(ys, self.unknown_outputs.ys.count(False))
        constants = [*self.invariants(*known.constants), *late.constants]
        xs = [*(known.xs[position] for position in self.forwarded_xs), *stacked, *late.xs]
        return [*carry, *ys], LoopInputs(constants, late.carry, xs)


def _invariant_part(
    program: Program, constants: Sequence[Var], wanted: Sequence[Atom]
) -> tuple[Program, Flags]:
    """Which of `wanted` follow from `constants` alone, and a program that computes those."""
    changing = core.dependents(program, set(program.inputs).difference(constants))
    invariant = tuple(atom not in changing for atom in wanted)
    whole = Program(constants, [each for each in program.equations if each not in changing], wanted)
    return core.prune(whole, invariant)[0], invariant


@core.memoised
def _divide(body: Program, loop: Scan, unknown: Flags) -> _Division:
    flags = carries.unknown_inputs(loop, unknown)
    parts = split_program(body, flags.flat(), carries.on_carry(loop, flags.carry))
    early, late = loop.types.where(flags, False), loop.types.where(flags)
    known = loop.with_body(parts.known, early.constants, early.carry)
    known_inputs = known.inputs(parts.known.inputs)
    results, residuals = core.cut(parts.known.outputs, parts.unknown_outputs.count(False))

    invariants, is_invariant = _invariant_part(parts.known, known_inputs.constants, residuals)
    changing, _ = partition(is_invariant, residuals)
    positions: dict[Atom, int] = {var: position for position, var in enumerate(known_inputs.xs)}
    is_x = tuple(atom in positions for atom in changing)
    stacked, forwarded = partition(is_x, changing)
    known_body = Program(parts.known.inputs, parts.known.equations, [*results, *stacked])
    known = known._replace(body=core.prune(known_body, (True,) * len(known_body.outputs))[0])

    def step(*groups: list[Array]) -> list[Array]:
        fixed, constants, carry, passed, saved, x = groups
        residuals = merge(is_invariant, merge(is_x, saved, passed), fixed)
        return parts.unknown(*residuals, *constants, *carry, *x)

    fixed = invariants.output_types
    program = stage_groups(
        step, fixed, late.constants, late.carry, types_of(forwarded), types_of(stacked), late.xs
    )
    rest = loop.with_body(program, [*fixed, *late.constants], late.carry)
    outputs = loop.outputs(parts.unknown_outputs)
    return _Division(known, invariants, [positions[x] for x in forwarded], rest, flags, outputs)


def _split(trace: Splitter, unknown: Flags, *args: Array, loop: Scan) -> list[Array]:
    division = _divide(loop.body, loop, unknown)
    known, operands = division.run_known(loop.inputs(args))
    late = trace.defer(scan_primitive, arrays_among(operands.flat()), {"loop": division.unknown})
    return merge(division.unknown_outputs.flat(), known, late)


# Transposition: the same steps in the other direction. Constants' cotangents join the carry.


@core.memoised
def _transposed(body: Program, loop: Scan, flags: Flags, y_flags: Flags) -> Scan:
    linear = loop.inputs(flags)
    fixed, varied = loop.types.where(linear, False), loop.types.where(linear)

    def step(*groups: list[Array]) -> list[Array]:
        constants, totals, dcarry, x, dy = groups
        operands = merge(linear.flat(), constants + x, map(Linear, varied.flat()))
        cotangents = dcarry + with_zeros(y_flags, dy, y_types)
        running = dict(zip(pick(linear.constants, body.inputs), totals))
        results = backward(body, operands, cotangents, running)
        return [instantiate(each) for each in results if each is not None]

    y_types = loop.outputs(body.output_types).ys
    dy_types = [each.tangent() for each in pick(y_flags, y_types)]
    program = stage_groups(
        step, fixed.constants, varied.constants, varied.carry, fixed.xs, dy_types
    )
    backwards = loop.with_body(program, fixed.constants, [*varied.constants, *varied.carry])
    return backwards._replace(reverse=not loop.reverse)


def _pull_back(
    loop: Scan, operands: LoopInputs[Operand], cotangents: Sequence[Tangent]
) -> LoopInputs[Tangent | None]:
    """The cotangents of a scan whose whole carry is linear, with None for fixed inputs."""
    linear = loop.inputs([isinstance(each, Linear) for each in operands.flat()])
    linear = linear._replace(carry=[True for _ in linear.carry])
    dcarry, dys = loop.outputs(cotangents)
    fixed, varied = operands.where(linear, False), operands.where(linear)
    constants, xs = (arrays_among(each) for each in (fixed.constants, [*fixed.xs, *dys]))
    initial = list(map(instantiate, [*map(take_total, varied.constants), *dcarry]))
    carry, dxs = apply_scan(
        _transposed(loop.body, loop, linear.flat(), nonzero(dys)),
        LoopInputs(constants, initial, xs),
    )
    return loop.inputs(merge(linear.flat(), itertools.repeat(None), [*carry, *dxs]))


def _transpose(cotangents: Sequence[Tangent], *args: Operand, loop: Scan) -> list[Tangent | None]:
    linear = tuple(isinstance(arg, Linear) for arg in args)
    if _carry_is_linear(loop, linear):
        return list(_pull_back(loop, loop.inputs(args), cotangents).flat())
    # Part of the carry, such as a counter, is not linear and has to be run forwards first.
    division = _divide(loop.body, loop, linear)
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
    reached = core.dependents(body, pick(linear, body.inputs), lambda _: False, feedback)
    return reached.issuperset(carry)


# Batching. Steps stay on the leading axis of xs and ys, so there the batch axis comes second.


def _batch(axis: BatchAxis, batched: Flags, *args: Array, loop: Scan) -> Batched:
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


def _thread(state: State, *args: Array, loop: Scan) -> Threaded:
    """The state leads the carry."""
    constants, carry, xs = loop.inputs(args)
    operands = LoopInputs(constants, [*state.values, *carry], xs)
    wider = loop.with_body(state.through(loop.body, len(constants)), constants, operands.carry)
    return state.separate(apply_scan(wider, operands).flat())


scan_primitive: MultiPrimitive = MultiPrimitive(
    "scan",
    _infer,
    execute=_execute,
    jvp=lambda *args, **params: differentiate_loop(scan_primitive, *args, **params),
    split=_split,
    transpose=_transpose,
    batch=_batch,
    prune=prune_loop,
    thread=_thread,
    holds_programs=True,
)
