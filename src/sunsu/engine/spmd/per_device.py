"""The primitive `per_device`, on which `shard_map` and `pmap` are built, and its rules."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sunsu.engine import core
from sunsu.engine.base.placement.mesh import Mesh
from sunsu.engine.base.placement.shardings import Division, NamedSharding, sharding_of
from sunsu.engine.control.bodies import stage_groups
from sunsu.engine.core import Array, ArrayType, ConcreteArray, Linear, MultiPrimitive
from sunsu.engine.core.program import Equation, Program, Var
from sunsu.engine.core.rules import BatchAxis, Batched, Derived, Flags, Operand, Splitter, Tangent
from sunsu.engine.primitives import collectives, shape
from sunsu.engine.primitives.collectives import Axes
from sunsu.engine.runtime import compile_program
from sunsu.engine.spmd import launch, placing
from sunsu.engine.spmd.device_map import DeviceMap, binding
from sunsu.engine.transforms.batch import batch_program
from sunsu.engine.transforms.flags import arrays_among, merge, nonzero, partition, pick, with_zeros
from sunsu.engine.transforms.jvp import jvp_program, results_and_tangents
from sunsu.engine.transforms.split import split_program
from sunsu.engine.transforms.state import Keeper, State, Threaded
from sunsu.engine.transforms.transpose import backward

Result = TypeVar("Result")


def apply_map(mapping: DeviceMap, *args: Array) -> list[Array]:
    """The results of a map on whole arrays."""
    if not mapping.program.outputs and not mapping.program.effects:
        return []
    return per_device(*args, **mapping._asdict())


def _on_map(rule: Callable[..., Result]) -> Callable[..., Result]:
    """A rule that takes the parameters first, as one record."""

    def with_record(*args: object, **params: Any) -> Result:
        return rule(DeviceMap(**params), *args)

    return with_record


def _infer(mapping: DeviceMap, *types: ArrayType) -> list[ArrayType]:
    expected = list(map(mapping.whole_type, mapping.program.input_types, mapping.inputs))
    if len(types) != len(expected) or not all(map(ArrayType.matches, types, expected)):
        raise TypeError(f"A per-device map that takes {expected} was given {list(types)}.")
    return list(map(mapping.whole_type, mapping.program.output_types, mapping.outputs))


@core.memoised
def _alone(program: Program, mapping: DeviceMap, types: tuple[ArrayType, ...]) -> Program:
    inputs, outputs = list(map(Var, types)), list(map(Var, _infer(mapping, *types)))
    return Program(inputs, [Equation(per_device, inputs, outputs, mapping._asdict())], outputs)


def _execute(mapping: DeviceMap, *args: ConcreteArray) -> Sequence[Array]:
    program = _alone(mapping.program, mapping, tuple(arg.type for arg in args))
    placed = placing.place_program(program, tuple(arg.placement for arg in args))
    return placed.wrap(compile_program(placed.program)(*(arg.local for arg in args)))


def _expand(mapping: DeviceMap, *args: Array) -> list[Array]:
    if mapping.nested:
        return launch.by_batching(mapping, args)
    if mapping.mesh.is_multi_process and not mapping.local:
        return placing.on_whole_arrays(mapping, args)
    return launch.on_threads(mapping, args)


def _jvp(mapping: DeviceMap, primals: list[Array], tangents: list[Tangent]) -> Derived:
    given = nonzero(tangents)
    with binding(mapping.manual):
        derived, produced = jvp_program(mapping.program, given, None)
    inputs = [*mapping.inputs, *pick(given, mapping.inputs)]
    outputs = [*mapping.outputs, *pick(produced, mapping.outputs)]
    found = apply_map(mapping.running(derived, inputs, outputs), *primals, *arrays_among(tangents))
    return results_and_tangents(produced, found)


@core.memoised
def _halves(program: Program, unknown: Flags) -> tuple[Program, Program, list[ArrayType]]:
    """The parts of a split program. Computed residuals get a leading axis to be joined along."""
    parts = split_program(program, unknown, None)
    computed = tuple(position is None for position in parts.forwarded)
    residual_types, unknown_types = core.cut(parts.unknown.input_types, len(computed))
    passed_types, saved_types = partition(computed, residual_types)

    def first(known: list[Array]) -> list[Array]:
        results, residuals = core.cut(parts.known(*known), parts.unknown_outputs.count(False))
        return results + [shape.expand_dims(each, [0]) for each in pick(computed, residuals)]

    def second(passed: list[Array], saved: list[Array], operands: list[Array]) -> list[Array]:
        residuals = merge(computed, passed, [shape.squeeze(each, [0]) for each in saved])
        return parts.unknown(*residuals, *operands)

    stacked = [each.with_shape((1, *each.shape)) for each in saved_types]
    second_half = stage_groups(second, passed_types, stacked, unknown_types)
    return stage_groups(first, parts.known.input_types), second_half, saved_types


def _split(mapping: DeviceMap, trace: Splitter, unknown: Flags, *args: Array) -> list[Array]:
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
    results, saved = core.cut(apply_map(early, *known_args), len(known_outputs))
    passed = [position for position in parts.forwarded if position is not None]
    inputs = [known_inputs[position] for position in passed] + saved_divisions + unknown_inputs
    operands = [known_args[position] for position in passed] + saved + unknown_args
    late = mapping.running(second, inputs, unknown_outputs)
    return merge(parts.unknown_outputs, results, trace.defer(per_device, operands, late._asdict()))


@core.memoised
def _transposed(
    program: Program, mapping: DeviceMap, linear: Flags, given: Flags
) -> tuple[Program, Flags]:
    """Where no type tracks copies, each counts for an equal share of the one value."""
    fixed_types, linear_types = partition(linear, program.input_types)
    produced: list[bool] = []

    def summed(cotangent: Tangent | None, division: Division) -> Tangent | None:
        if not isinstance(cotangent, Array) or not (axes := mapping.untracked_copies(division)):
            return cotangent
        return collectives.all_reduce(cotangent, axes=axes, groups=None, operation="add")[0]

    def transposed(fixed: list[Array], cotangents: list[Array]) -> list[Array]:
        copies = map(mapping.untracked_copies, pick(given, mapping.outputs))
        shares = map(collectives.equal_share, cotangents, copies)
        operands = merge(linear, fixed, map(Linear, linear_types))
        found = backward(program, operands, with_zeros(given, shares, program.output_types))
        totals = list(map(summed, pick(linear, found), pick(linear, mapping.inputs)))
        produced.extend(nonzero(totals))
        return arrays_among(totals)

    cotangent_types = [
        mapping.block_type(mapping.whole_type(block, division), division).tangent()
        for block, division in pick(given, list(zip(program.output_types, mapping.outputs)))
    ]
    return stage_groups(transposed, fixed_types, cotangent_types), tuple(produced)


def _transpose(
    mapping: DeviceMap, cotangents: list[Tangent], *args: Operand
) -> list[Tangent | None]:
    linear, given = tuple(isinstance(arg, Linear) for arg in args), nonzero(cotangents)
    with binding(mapping.manual):
        derived, produced = _transposed(mapping.program, mapping, linear, given)
    fixed_inputs, linear_inputs = partition(linear, mapping.inputs)
    inputs, outputs = fixed_inputs + pick(given, mapping.outputs), pick(produced, linear_inputs)
    operands = arrays_among([*args, *cotangents])
    results = apply_map(mapping.running(derived, inputs, outputs), *operands)
    found = with_zeros(produced, results, [arg.type for arg in pick(linear, args)])
    return merge(linear, [None] * len(args), found)


def _batch(mapping: DeviceMap, axis: BatchAxis, batched: Flags, *args: Array) -> Batched:
    if any(each.name == axis.name for each in mapping.manual):
        axis = BatchAxis(axis.size)  # Inside, the name means the mesh's axis.
    with binding(mapping.manual):
        derived, produced = batch_program(mapping.program, axis, tuple(batched), None)
    inputs = [((), *each) if flag else each for flag, each in zip(batched, mapping.inputs)]
    outputs = [((), *each) if flag else each for flag, each in zip(produced, mapping.outputs)]
    return apply_map(mapping.running(derived, inputs, outputs), *args), produced


def _prune(equation: Equation, used: Flags) -> Equation:
    mapping = DeviceMap(**equation.params)
    program, read = core.trim(mapping.program, used)
    params = mapping.running(program, pick(read, mapping.inputs), pick(used, mapping.outputs))
    inputs, outputs = pick(read, equation.inputs), pick(used, equation.outputs)
    return Equation(per_device, inputs, outputs, params._asdict(), equation.source)


@core.memoised
def _agreeing(program: Program, keeper: Keeper, count: int, axes: Axes) -> Program:
    """`program`, after which the devices join the state in its first `count` outputs."""

    def run(args: list[Array]) -> list[Array]:
        values, results = core.cut(program(*args), count)
        params = {"axes": axes, "groups": None, "invariant": True}
        return [*keeper.join([collectives.all_gather(x, **params)[0] for x in values]), *results]

    return stage_groups(run, program.input_types)


def _thread(mapping: DeviceMap, state: State, *args: Array) -> Threaded:
    program = state.through(mapping.program)
    agreeing = program
    if state.changes([program]):
        agreeing = _agreeing(program, state.keeper, len(state.values), mapping.manual)
    whole = [((),) * x.ndim for x in state.values]
    threaded = mapping.running(agreeing, [*whole, *mapping.inputs], [*whole, *mapping.outputs])
    return state.separate(apply_map(threaded, *state.values, *args), [program])


def _places(mapping: DeviceMap) -> list[NamedSharding]:
    mesh = mapping.mesh
    mesh = mesh.local_mesh if mapping.local and isinstance(mesh, Mesh) else mesh
    return [sharding_of(mesh, each) for each in mapping.outputs]


per_device: MultiPrimitive = MultiPrimitive(
    "per_device",
    _on_map(_infer),
    execute=_on_map(_execute),
    expand=_on_map(_expand),
    jvp=_on_map(_jvp),
    split=_on_map(_split),
    transpose=_on_map(_transpose),
    batch=_on_map(_batch),
    prune=_prune,
    thread=_on_map(_thread),
    places=_on_map(_places),
    holds_programs=True,
)
