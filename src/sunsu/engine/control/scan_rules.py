"""The `scan` primitive, a loop of known length, and how each transformation rewrites it.

Every rule has the same outline: find by a fixpoint which parts of the carry are affected, derive
a new body, and run a scan of that.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sunsu.engine.base.settings import active
from sunsu.engine.control.bodies import check_operands, cut, run_compiled, stage_groups, types_of
from sunsu.engine.core import (
    Array,
    ArrayType,
    Atom,
    Equation,
    Linear,
    Primitive,
    Program,
    Var,
    keep_inputs,
    memoised,
    prune,
)
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.elementwise import instantiate, zeros
from sunsu.engine.transforms.batch import BatchAxis, batch_program, stack_all
from sunsu.engine.transforms.flags import (
    Flags,
    fixpoint,
    invert,
    merge,
    nonzero,
    partition,
    pick,
    with_zeros,
)
from sunsu.engine.transforms.jvp import jvp_program
from sunsu.engine.transforms.split import SplitTrace, split_program
from sunsu.engine.transforms.transpose import backward, take_total


class Inputs(NamedTuple):
    """Something for each operand of a scan, or each input of its body."""

    constants: Any
    carry: Any
    xs: Any

    def flat(self) -> tuple[Any, ...]:
        return (*self.constants, *self.carry, *self.xs)

    def pick(self, flags: "Inputs") -> "Inputs":
        return Inputs(*map(pick, flags, self))

    def invert(self) -> "Inputs":
        return Inputs(*map(invert, self))


class Scan(NamedTuple):
    """The parameters of the primitive. `body` is `(constants, carry, x) -> (carry, y)`."""

    body: Program
    length: int
    reverse: bool
    constant_count: int
    carry_count: int

    def inputs(self, items: Sequence[Any]) -> Inputs:
        return Inputs(*cut(items, self.constant_count, self.carry_count))

    def outputs(self, items: Sequence[Any]) -> list[Any]:
        """The carry and the ys."""
        return cut(items, self.carry_count)

    @property
    def types(self) -> Inputs:
        """What one step takes."""
        return self.inputs(self.body.input_types)

    def on_carry(self, flags: Flags) -> Flags:
        """Flags over all outputs, from those over the carry."""
        return flags + (False,) * (len(self.body.outputs) - self.carry_count)

    def with_body(self, body: Program, constants: Sequence[Any], carry: Sequence[Any]) -> "Scan":
        return Scan(body, self.length, self.reverse, len(constants), len(carry))

    def apply(self, constants: Any, carry: Any, xs: Any) -> list[list[Array]]:
        """The final carry and the stacked ys."""
        if not self.body.outputs and not self.body.effects:
            return [[], []]
        return self.outputs(scan_primitive(*constants, *carry, *xs, **self._asdict()))


def _memoised_on_body(function: Any) -> Any:
    """Remember `function(scan, *hashable)`, so that its programs are compiled only once."""
    cached = memoised(lambda body, scan, *args: function(scan, *args))
    return lambda scan, *args: cached(scan.body, scan, *args)


def _infer(*types: ArrayType, **params: Any) -> list[ArrayType]:
    scan = Scan(**params)
    constants, carry, xs = scan.inputs(types)
    if any(x.shape[:1] != (scan.length,) for x in xs):
        raise TypeError(f"A scan of length {scan.length} cannot go along {list(xs)}.")
    check_operands(
        "scan", [*constants, *carry, *(x.with_shape(x.shape[1:]) for x in xs)], scan.body
    )
    carry, ys = scan.outputs(scan.body.output_types)
    return carry + [y.with_shape((scan.length, *y.shape)) for y in ys]


def element(array: Array, index: int) -> Array:
    """`array[index]`."""
    return shape.squeeze(shape.slice_axis(array, 0, index, index + 1), [0])


def stack(arrays: Sequence[Array]) -> Array:
    """Join arrays along a new leading axis."""
    return shape.concatenate(*(shape.expand_dims(each, [0]) for each in arrays), axis=0)


def _execute(*args: Array, **params: Any) -> list[Array]:
    scan = Scan(**params)
    constants, carry, xs = scan.inputs(args)
    if not scan.length:
        return [*carry, *map(zeros, scan.outputs(_infer(*types_of(args), **params))[1])]
    if not active.settings.jax_disable_jit:
        return run_compiled(scan_primitive, args, params, scan.body)
    direction, steps = -1 if scan.reverse else 1, []
    for index in range(scan.length)[::direction]:
        carry, ys = scan.outputs(scan.body(*constants, *carry, *(element(x, index) for x in xs)))
        steps.append(ys)
    return [*carry, *map(stack, zip(*steps[::direction]))]


# Forward mode: each group of operands is followed by its tangents.


@_memoised_on_body
def _with_tangents(scan: Scan, given: Flags) -> tuple[Scan, Inputs, Flags]:
    """The scan with tangents, which of its inputs have one, and which of its ys."""
    start = scan.inputs(given)

    def derive(carry: Flags) -> tuple[Program, Flags]:
        return jvp_program(scan.body, start._replace(carry=carry).flat(), scan.on_carry(carry))

    flags = start._replace(
        carry=fixpoint(lambda carry: scan.outputs(derive(carry)[1])[0], start.carry)
    )
    derived, produced = derive(flags.carry)

    def body(constants: Any, dconstants: Any, carry: Any, dcarry: Any, x: Any, dx: Any) -> Any:
        results = derived(*constants, *carry, *x, *dconstants, *dcarry, *dx)
        primals, tangents = cut(results, len(scan.body.outputs))
        (carry, y), (dcarry, dy) = cut(primals, len(carry)), cut(tangents, len(dcarry))
        return carry + dcarry + y + dy

    types = scan.types
    dtypes = Inputs(*([each.tangent() for each in group] for group in types.pick(flags)))
    program = stage_groups(body, *(group for pair in zip(types, dtypes) for group in pair))
    joint = scan.with_body(program, types.constants + dtypes.constants, types.carry + dtypes.carry)
    return joint, flags, scan.outputs(produced)[1]


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
    scan = Scan(**params)
    joint, flags, y_flags = _with_tangents(scan, nonzero(tangents))
    pairs = zip(scan.inputs(primals), scan.inputs(tangents).pick(flags))
    carry, ys = joint.apply(*([*group, *map(instantiate, dgroup)] for group, dgroup in pairs))
    (carry, dcarry), (ys, dys) = cut(carry, scan.carry_count), cut(ys, len(y_flags))
    return carry + ys, with_zeros(flags.carry + y_flags, dcarry + dys, types_of(carry + ys))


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
    unknown_inputs: Inputs
    unknown_ys: Flags

    def run_known(self, operands: Inputs) -> tuple[list[Array], Inputs]:
        """The known results, and the operands of the unknown scan."""
        known, late = (
            operands.pick(self.unknown_inputs.invert()),
            operands.pick(self.unknown_inputs),
        )
        carry, ys = self.known.apply(*known)
        ys, stacked = cut(ys, self.unknown_ys.count(False))
        constants = self.invariants(*known.constants) + late.constants
        xs = [known.xs[position] for position in self.forwarded_xs] + stacked + late.xs
        return carry + ys, Inputs(constants, late.carry, xs)


def _invariant_part(
    program: Program, constants: Sequence[Var], wanted: Sequence[Atom]
) -> tuple[Program, Flags]:
    """Which of `wanted` follow from `constants` alone, and a program that computes those."""
    changing = set[Atom](program.inputs).difference(constants)
    equations = []
    for equation in program.equations:
        if changing.isdisjoint(equation.inputs) and not equation.effects:
            equations.append(equation)
        else:
            changing.update(equation.outputs)
    invariant = tuple(atom not in changing for atom in wanted)
    whole = Program(constants, equations, wanted)
    return prune(whole, invariant)[0], invariant


def _unknown_carry(scan: Scan, start: Inputs) -> Flags:
    def step(carry: Flags) -> Flags:
        parts = split_program(scan.body, start._replace(carry=carry).flat(), scan.on_carry(carry))
        return parts.unknown_outputs[: scan.carry_count]

    return fixpoint(step, start.carry)


@_memoised_on_body
def _divide(scan: Scan, unknown: Flags) -> _Division:
    flags = scan.inputs(unknown)._replace(carry=_unknown_carry(scan, scan.inputs(unknown)))
    parts = split_program(scan.body, flags.flat(), scan.on_carry(flags.carry))
    early, late = scan.types.pick(flags.invert()), scan.types.pick(flags)
    known = scan.with_body(parts.known, early.constants, early.carry)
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
    rest = scan.with_body(program, fixed + late.constants, late.carry)
    unknown_ys = scan.outputs(parts.unknown_outputs)[1]
    return _Division(known, invariants, [positions[x] for x in forwarded], rest, flags, unknown_ys)


def _split(trace: SplitTrace, unknown: Flags, *args: Array, **params: Any) -> list[Array]:
    scan = Scan(**params)
    division = _divide(scan, unknown)
    known, operands = division.run_known(scan.inputs(args))
    late = trace.defer(scan_primitive, operands.flat(), division.unknown._asdict())
    return merge(division.unknown_inputs.carry + division.unknown_ys, known, late)


# Transposition: the same steps in the other direction. Constants' cotangents join the carry.


@_memoised_on_body
def _transposed(scan: Scan, linear: Inputs, y_flags: Flags) -> Scan:
    fixed, varied = scan.types.pick(linear.invert()), scan.types.pick(linear)

    def body(constants: Any, totals: Any, dcarry: Any, x: Any, dy: Any) -> Any:
        operands = merge(linear.flat(), constants + x, map(Linear, varied.flat()))
        cotangents = dcarry + with_zeros(y_flags, dy, y_types)
        running = dict(zip(pick(linear.constants, scan.body.inputs), totals))
        results = backward(scan.body, operands, cotangents, running)
        return [instantiate(each) for each in pick(linear.flat(), results)]

    y_types = scan.outputs(scan.body.output_types)[1]
    dy_types = [each.tangent() for each in pick(y_flags, y_types)]
    program = stage_groups(
        body, fixed.constants, varied.constants, varied.carry, fixed.xs, dy_types
    )
    backwards = scan.with_body(program, fixed.constants, varied.constants + varied.carry)
    return backwards._replace(reverse=not scan.reverse)


def _pull_back(scan: Scan, operands: Inputs, cotangents: Sequence[Any]) -> Inputs:
    """The cotangents of a scan whose whole carry is linear, with None for fixed inputs."""
    linear = Inputs(*(tuple(isinstance(each, Linear) for each in group) for group in operands))
    linear = linear._replace(carry=(True,) * scan.carry_count)
    dcarry, dys = scan.outputs(cotangents)
    fixed, varied = operands.pick(linear.invert()), operands.pick(linear)
    initial = map(instantiate, [*map(take_total, varied.constants), *dcarry])
    carry, dxs = _transposed(scan, linear, nonzero(dys)).apply(
        fixed.constants, initial, fixed.xs + pick(nonzero(dys), dys)
    )
    dconstants, dcarry = cut(carry, len(varied.constants))
    found = Inputs(dconstants, dcarry, dxs)
    return Inputs(*(merge(flags, [None] * len(flags), each) for flags, each in zip(linear, found)))


def _transpose(cotangents: Sequence[Any], *args: Any, **params: Any) -> list[Any]:
    scan = Scan(**params)
    linear = tuple(isinstance(arg, Linear) for arg in args)
    if all(_dependent_carry(scan, scan.inputs(linear))):
        return list(_pull_back(scan, scan.inputs(args), cotangents).flat())
    # Part of the carry, such as a counter, is not linear and has to be run forwards first.
    division = _divide(scan, linear)
    flags = division.unknown_inputs
    _, operands = division.run_known(scan.inputs(args))
    found = _pull_back(
        division.unknown, operands, pick(flags.carry + division.unknown_ys, cotangents)
    )
    own = [group[len(group) - sum(wanted) :] for group, wanted in zip(found, flags)]
    return merge(flags.flat(), [None] * len(args), Inputs(*own).flat())


def _dependent_carry(scan: Scan, start: Inputs) -> Flags:
    """The parts of the carry that the flagged inputs can reach."""

    def step(carry: Flags) -> list[bool]:
        reached: set[Atom] = set(pick(start._replace(carry=carry).flat(), scan.body.inputs))
        for equation in scan.body.equations:
            if not reached.isdisjoint(equation.inputs):
                reached.update(equation.outputs)
        outputs = scan.outputs(scan.body.outputs)[0]
        return [atom in reached and atom.type.kind in "fc" for atom in outputs]

    return fixpoint(step, start.carry)


# Batching. Steps stay on the leading axis of xs and ys, so there the batch axis comes second.


def _batch(axis: BatchAxis, batched: Flags, *args: Array, **params: Any) -> Any:
    scan = Scan(**params)
    start, (constants, carry, xs) = scan.inputs(tuple(batched)), scan.inputs(args)

    def derive(flags: Flags) -> tuple[Program, Flags]:
        inputs = start._replace(carry=flags).flat()
        return batch_program(scan.body, axis, inputs, scan.on_carry(flags))

    def swap(flags: Flags, arrays: Sequence[Array]) -> list[Array]:
        return [shape.move_axis(each, 0, 1) if flag else each for flag, each in zip(flags, arrays)]

    carry_flags = fixpoint(lambda flags: scan.outputs(derive(flags)[1])[0], start.carry)
    body, produced = derive(carry_flags)
    carry = stack_all(axis.size, [had == has for had, has in zip(start.carry, carry_flags)], carry)
    carry, ys = scan._replace(body=body).apply(constants, carry, swap(start.xs, xs))
    return carry + swap(scan.outputs(produced)[1], ys), produced


# Pruning: a part of the carry stays if it is wanted at the end, or read on the way.


@_memoised_on_body
def _trimmed(scan: Scan, used: Flags) -> tuple[Scan, Flags, Flags]:
    """The smaller scan, and which of the operands and results it keeps."""
    carry, ys = scan.outputs(used)
    carry = fixpoint(lambda flags: scan.inputs(prune(scan.body, flags + ys)[1]).carry, carry)
    body, read = prune(scan.body, carry + ys)
    kept = scan.inputs(read)._replace(carry=carry)
    remaining = scan.types.pick(kept)
    smaller = scan.with_body(keep_inputs(body, kept.flat()), remaining.constants, remaining.carry)
    return smaller, kept.flat(), carry + ys


def _prune(equation: Equation, used: Flags) -> Equation:
    scan, read, kept = _trimmed(Scan(**equation.params), used)
    inputs, outputs = pick(read, equation.inputs), pick(kept, equation.outputs)
    return Equation(scan_primitive, inputs, outputs, scan._asdict(), equation.source)


scan_primitive: Primitive = Primitive(
    "scan",
    _infer,
    execute=_execute,
    jvp=_jvp,
    split=_split,
    transpose=_transpose,
    batch=_batch,
    prune=_prune,
    multiple_results=True,
    holds_programs=True,
)
