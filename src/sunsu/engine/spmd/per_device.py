"""The per-device map, on which `shard_map` and `pmap` are built: its primitive and its rules.

Each operand is cut into blocks, every device applies `program` to its own blocks, and the blocks
of each result are joined. A `Division` says which mesh axes cut each axis of an array. Along the
mesh axes that it leaves out, all devices get the same operand or give the same result.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sunsu.engine.base.placement.shardings import Division, NamedSharding, sharding_of
from sunsu.engine.control.bodies import stage_groups
from sunsu.engine.core import (
    Array,
    ArrayType,
    Equation,
    Linear,
    Primitive,
    Program,
    Trace,
    Var,
    Zero,
    cut,
    keep_inputs,
    memoised,
    prune,
    use_trace,
)
from sunsu.engine.primitives import collectives, shape
from sunsu.engine.primitives.collectives import Axes, tracked_names
from sunsu.engine.primitives.varying import NamedAxis
from sunsu.engine.runtime import compile_program
from sunsu.engine.spmd import launch, placing
from sunsu.engine.transforms.batch import BatchAxis, batch_program
from sunsu.engine.transforms.flags import Flags, invert, merge, nonzero, partition, pick, with_zeros
from sunsu.engine.transforms.jvp import jvp_program
from sunsu.engine.transforms.split import SplitTrace, split_program
from sunsu.engine.transforms.transpose import backward


class _Binding(Trace):
    """Gives an axis its name for the traces inside. It changes no primitive."""

    def __init__(self, axis: NamedAxis) -> None:
        super().__init__()
        self.axis = axis

    def process(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        with use_trace(self.parent):
            return self.parent.process(primitive, args, params)


@contextlib.contextmanager
def binding(axes: Axes) -> Iterator[None]:
    """Let collectives name these axes. Derivative rules that run late need this too."""
    with contextlib.ExitStack() as stack:
        for axis in axes:
            stack.enter_context(_Binding(axis))
        yield


class DeviceMap(NamedTuple):
    """The parameters of the primitive.

    Attributes:
        manual: the axes of `mesh` that are mapped.
        nested: whether the map is inside another. Its instances then share that one's device.
        local: whether operands and results hold only the blocks of this process.
    """

    program: Program
    mesh: Any
    manual: Axes
    inputs: tuple[Division, ...]
    outputs: tuple[Division, ...]
    nested: bool = False
    local: bool = False

    def apply(self, *args: Array) -> list[Array]:
        if not self.program.outputs and not self.program.effects:
            return []
        results: list[Array] = per_device(*args, **self._asdict())
        return results

    def running(self, program: Program, inputs: Any, outputs: Any) -> "DeviceMap":
        return self._replace(program=program, inputs=tuple(inputs), outputs=tuple(outputs))

    def sharding(self, division: Division) -> NamedSharding:
        return sharding_of(self.mesh, division)

    def block_counts(self, division: Division) -> Sequence[int]:
        if self.local:
            return list(map(len, self.sharding(division).local_blocks(len(division))))
        return [math.prod(self.mesh.shape[name] for name in names) for names in division]

    def block_type(self, whole: ArrayType, division: Division) -> ArrayType:
        """The type of one device's block."""
        sizes = (size // count for size, count in zip(whole.shape, self.block_counts(division)))
        cutting = tracked_names(self.manual) & {name for names in division for name in names}
        return ArrayType(tuple(sizes), whole.dtype, whole.weak, whole.varying | cutting)

    def whole_type(self, block: ArrayType, division: Division) -> ArrayType:
        """The type of the array that these blocks make."""
        sizes = (size * count for size, count in zip(block.shape, self.block_counts(division)))
        varying = block.varying - tracked_names(self.manual)
        return ArrayType(tuple(sizes), block.dtype, block.weak, varying)

    def untracked_copies(self, division: Division) -> Axes:
        """The axes along which an array is repeated, with no type to say so."""
        cutting = {name for names in division for name in names}
        return tuple(axis for axis in self.manual if not axis.tracked and axis.name not in cutting)


def _infer(*types: ArrayType, **params: Any) -> list[ArrayType]:
    mapping = DeviceMap(**params)
    expected = list(map(mapping.whole_type, mapping.program.input_types, mapping.inputs))
    if len(types) != len(expected) or not all(map(ArrayType.matches, types, expected)):
        raise TypeError(f"A per-device map that takes {expected} was given {list(types)}.")
    return list(map(mapping.whole_type, mapping.program.output_types, mapping.outputs))


@memoised
def _alone(program: Program, mapping: DeviceMap, types: tuple[ArrayType, ...]) -> Program:
    params = mapping._asdict()
    inputs, outputs = list(map(Var, types)), list(map(Var, _infer(*types, **params)))
    return Program(inputs, [Equation(per_device, inputs, outputs, params)], outputs)


def _execute(*args: Any, **params: Any) -> Sequence[Array]:
    program = _alone(params["program"], DeviceMap(**params), tuple(arg.type for arg in args))
    placed = placing.place_program(program, tuple(arg.placement for arg in args))
    return placed.wrap(compile_program(placed.program)(*(arg.local for arg in args)))


def _expand(*args: Array, **params: Any) -> list[Array]:
    mapping = DeviceMap(**params)
    if mapping.nested:
        with binding(mapping.manual):
            return launch.by_batching(mapping, args)
    if mapping.mesh.is_multi_process and not mapping.local:
        return placing.on_whole_arrays(mapping, args)
    return launch.on_threads(mapping, args)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
    mapping, given = DeviceMap(**params), nonzero(tangents)
    with binding(mapping.manual):
        derived, produced = jvp_program(mapping.program, given, None)
    inputs = [*mapping.inputs, *pick(given, mapping.inputs)]
    outputs = [*mapping.outputs, *pick(produced, mapping.outputs)]
    results = mapping.running(derived, inputs, outputs).apply(*primals, *pick(given, tangents))
    results, tangents = cut(results, len(produced))
    return results, with_zeros(produced, tangents, [result.type for result in results])


@memoised
def _halves(program: Program, unknown: Flags) -> tuple[Program, Program, list[ArrayType]]:
    """The parts of a split program. Computed residuals get a leading axis to be joined along."""
    parts = split_program(program, unknown, None)
    computed = tuple(position is None for position in parts.forwarded)
    residual_types, unknown_types = cut(parts.unknown.input_types, len(computed))
    passed_types, saved_types = partition(computed, residual_types)

    def first(known: Any) -> Any:
        results, residuals = cut(parts.known(*known), parts.unknown_outputs.count(False))
        return results + [shape.expand_dims(each, [0]) for each in pick(computed, residuals)]

    def second(passed: Any, saved: Any, operands: Any) -> Any:
        residuals = merge(computed, passed, [shape.squeeze(each, [0]) for each in saved])
        return parts.unknown(*residuals, *operands)

    stacked = [each.with_shape((1, *each.shape)) for each in saved_types]
    second_half = stage_groups(second, passed_types, stacked, unknown_types)
    return stage_groups(first, parts.known.input_types), second_half, saved_types


def _split(trace: SplitTrace, unknown: Flags, *args: Array, **params: Any) -> list[Array]:
    mapping = DeviceMap(**params)
    with binding(mapping.manual):
        parts = split_program(mapping.program, unknown, None)
        first, second, saved_types = _halves(mapping.program, unknown)
    saved_divisions = [
        (tuple(a.name for a in mapping.manual if not a.tracked or a.name in each.varying),)
        + ((),) * each.ndim
        for each in saved_types
    ]
    known_args, unknown_args = partition(unknown, args)
    known_inputs, unknown_inputs = partition(unknown, mapping.inputs)
    known_outputs, unknown_outputs = partition(parts.unknown_outputs, mapping.outputs)
    early = mapping.running(first, known_inputs, known_outputs + saved_divisions)
    results, saved = cut(early.apply(*known_args), len(known_outputs))
    passed = [position for position in parts.forwarded if position is not None]
    inputs = [known_inputs[position] for position in passed] + saved_divisions + unknown_inputs
    operands = [known_args[position] for position in passed] + saved + unknown_args
    late = mapping.running(second, inputs, unknown_outputs)
    return merge(parts.unknown_outputs, results, trace.defer(per_device, operands, late._asdict()))


@memoised
def _transposed(program: Program, mapping: DeviceMap, linear: Flags, given: Flags) -> Any:
    """Where no type tracks copies, each counts for an equal share of the one value."""
    fixed_types, linear_types = partition(linear, program.input_types)
    produced: list[bool] = []

    def summed(cotangent: Any, division: Division) -> Any:
        if isinstance(cotangent, Zero) or not (axes := mapping.untracked_copies(division)):
            return cotangent
        return collectives.all_reduce(cotangent, axes=axes, groups=None, operation="add")[0]

    def transposed(fixed: Any, cotangents: Any) -> Any:
        copies = map(mapping.untracked_copies, pick(given, mapping.outputs))
        cotangents = list(map(collectives.equal_share, cotangents, copies))
        operands = merge(linear, fixed, map(Linear, linear_types))
        found = backward(program, operands, with_zeros(given, cotangents, program.output_types))
        found = list(map(summed, pick(linear, found), pick(linear, mapping.inputs)))
        produced.extend(nonzero(found))
        return pick(produced, found)

    cotangent_types = [
        mapping.block_type(mapping.whole_type(block, division), division).tangent()
        for block, division in pick(given, list(zip(program.output_types, mapping.outputs)))
    ]
    return stage_groups(transposed, fixed_types, cotangent_types), tuple(produced)


def _transpose(cotangents: Sequence[Any], *args: Any, **params: Any) -> list[Any]:
    mapping = DeviceMap(**params)
    linear, given = tuple(isinstance(arg, Linear) for arg in args), nonzero(cotangents)
    with binding(mapping.manual):
        derived, produced = _transposed(mapping.program, mapping, linear, given)
    fixed_inputs, linear_inputs = partition(linear, mapping.inputs)
    inputs, outputs = fixed_inputs + pick(given, mapping.outputs), pick(produced, linear_inputs)
    fixed = pick(invert(linear), args)
    results = mapping.running(derived, inputs, outputs).apply(*fixed, *pick(given, cotangents))
    found = with_zeros(produced, results, [arg.type for arg in pick(linear, args)])
    return merge(linear, [None] * len(fixed), found)


def _batch(axis: BatchAxis, batched: Flags, *args: Array, **params: Any) -> Any:
    mapping = DeviceMap(**params)
    if any(each.name == axis.name for each in mapping.manual):
        axis = BatchAxis(axis.size)  # Inside, the name means the mesh's axis.
    with binding(mapping.manual):
        derived, produced = batch_program(mapping.program, axis, tuple(batched), None)
    inputs = [((), *each) if flag else each for flag, each in zip(batched, mapping.inputs)]
    outputs = [((), *each) if flag else each for flag, each in zip(produced, mapping.outputs)]
    return mapping.running(derived, inputs, outputs).apply(*args), produced


@memoised
def _trimmed(program: Program, used: Flags) -> tuple[Program, Flags]:
    pruned, read = prune(program, used)
    return keep_inputs(pruned, read), read


def _prune(equation: Equation, used: Flags) -> Equation:
    mapping = DeviceMap(**equation.params)
    program, read = _trimmed(mapping.program, used)
    params = mapping.running(program, pick(read, mapping.inputs), pick(used, mapping.outputs))
    inputs, outputs = pick(read, equation.inputs), pick(used, equation.outputs)
    return Equation(per_device, inputs, outputs, params._asdict(), equation.source)


def _places(*, mesh: Any, outputs: Sequence[Division], local: bool, **params: Any) -> list[Any]:
    return [sharding_of(mesh.local_mesh if local else mesh, each) for each in outputs]


per_device: Primitive = Primitive(
    "per_device",
    _infer,
    execute=_execute,
    expand=_expand,
    jvp=_jvp,
    split=_split,
    transpose=_transpose,
    batch=_batch,
    prune=_prune,
    places=_places,
    multiple_results=True,
    holds_programs=True,
)
