"""What the per-device map expands to when it is compiled.

Its operands are rearranged so that their blocks lie one after another, which is free when only a
leading axis is cut. The `launch` primitive then hands each device pointers to its own.
"""

import collections
import math
from collections.abc import Hashable, Sequence

import numpy as np

from sunsu.engine import core
from sunsu.engine.base.placement.devices import Device
from sunsu.engine.base.placement.mesh import Mesh
from sunsu.engine.base.placement.shardings import Division
from sunsu.engine.compiler.cpu import routines
from sunsu.engine.control.scan_rules import apply_scan
from sunsu.engine.core import Array, ArrayType, Atom, Equation, MultiPrimitive, Program, Scan, Var
from sunsu.engine.primitives import collectives, shape
from sunsu.engine.primitives.varying import NamedAxis
from sunsu.engine.runtime import services
from sunsu.engine.spmd.device_map import DeviceMap, binding
from sunsu.engine.transforms.batch import BatchAxis, batch_program
from sunsu.engine.transforms.closing import stage_closed

_PACKED_BYTES = 64 << 10  # Between threads, copying a larger operand costs more than a meeting.


def _launch_types(
    *types: ArrayType, program: Program, writes: Sequence[Sequence[int]], **params: object
) -> list[ArrayType]:
    pairs = zip(program.output_types, writes)
    return [ArrayType((max(blocks) + 1, *x.shape), x.dtype, x.weak) for x, blocks in pairs]


# Operands and results are stacks of blocks. `reads` and `writes` hold, for each of them, the block
# of each of this process's devices in `mesh`. A device whose block another writes has -1.
launch = MultiPrimitive("launch", _launch_types, holds_programs=True)


# Both of these load the code generator, which most processes never need for devices.
def _load_lowering() -> None:
    from sunsu.engine.spmd import lowering  # noqa: F401


def _load_communicators() -> services.Service:
    from sunsu.engine.spmd import communicators

    return communicators


services.loaders["devices"] = _load_communicators
routines.loaders.update({each.name: _load_lowering for each in (launch, *collectives.PRIMITIVES)})


def _stacked(x: Array, counts: Sequence[int]) -> Array:
    """An array's blocks, in row-major order along a new leading axis."""
    block = [size // count for size, count in zip(x.shape, counts)]
    x = shape.reshape_to(x, [size for pair in zip(counts, block) for size in pair])
    x = shape.permute(x, [*range(0, x.ndim, 2), *range(1, x.ndim, 2)])
    return shape.reshape_to(x, (math.prod(counts), *block))


def _joined(x: Array, counts: Sequence[int]) -> Array:
    """The inverse of `_stacked`."""
    block, rank = x.shape[1:], len(counts)
    x = shape.reshape_to(x, (*counts, *block))
    x = shape.permute(x, [axis + half for axis in range(rank) for half in (0, rank)])
    return shape.reshape_to(x, [count * size for count, size in zip(counts, block)])


def _blocks(mapping: DeviceMap, division: Division, devices: Sequence[Device]) -> list[int]:
    sharding, counts = mapping.sharding(division), mapping.block_counts(division)
    held, rank = sharding.local_blocks(len(division)), len(division)
    places = [list(map(list.index, held, sharding.block_of(each, rank))) for each in devices]
    return [int(np.ravel_multi_index(place, counts)) if place else 0 for place in places]


def on_threads(mapping: DeviceMap, args: Sequence[Array]) -> list[Array]:
    """Run the map's program on this process's devices, all at the same time."""
    mesh, names = mapping.mesh, [axis.name for axis in mapping.manual]
    if not isinstance(mesh, Mesh):
        raise ValueError(f"{mesh} has no devices, so a map over it can only be traced.")
    if not mesh.is_multi_process:  # Along the other axes, devices would only repeat the work.
        kept = tuple(slice(None) if name in names else slice(1) for name in mesh.axis_names)
        mesh = mesh.update(mesh.devices[kept])
        mapping = mapping._replace(mesh=mesh)
    if not mesh.local_devices:
        raise ValueError(f"This process has no device in {mesh}, so it cannot run a map over it.")
    reads = [_blocks(mapping, division, mesh.local_devices) for division in mapping.inputs]
    owned = [_blocks(mapping, division, mesh.local_devices) for division in mapping.outputs]
    results = launch(
        *(_stacked(x, mapping.block_counts(each)) for x, each in zip(args, mapping.inputs)),
        program=packed(mapping.program, mesh.is_multi_process),
        mesh=mesh,
        reads=tuple(map(tuple, reads)),
        writes=tuple(
            tuple(-1 if n in each[:i] else n for i, n in enumerate(each)) for each in owned
        ),
    )
    return [_joined(x, mapping.block_counts(each)) for x, each in zip(results, mapping.outputs)]


def _over_axis(program: Program, axis: NamedAxis) -> Program:
    """The program for every instance along an axis, between arrays that are stacked along it."""
    if program.effects and axis.name not in collectives.free_axes(program):
        # A vmap would have the effects of the branches that an instance does not take.
        loop = Scan(program, axis.size, reverse=False, constant_count=0, carry_count=0)
        types = [each.with_shape((axis.size, *each.shape)) for each in program.input_types]
        return stage_closed(lambda *xs: apply_scan(loop, loop.inputs(xs)).ys, types)
    flags = (True,) * len(program.inputs), (True,) * len(program.outputs)
    return batch_program(program, BatchAxis(axis.size, axis.name), *flags)[0]


def by_batching(mapping: DeviceMap, args: Sequence[Array]) -> list[Array]:
    """Run the map's program on the current device, one axis at a time."""
    names, program = [axis.name for axis in mapping.manual], mapping.program
    sizes = [axis.size for axis in mapping.manual]
    with binding(mapping.manual):
        for axis in reversed(mapping.manual):
            program = _over_axis(program, axis)

    def spread(x: Array, division: Division) -> Array:
        cutting = [name for each in division for name in each]
        x = _stacked(x, mapping.block_counts(division))
        block, order = x.shape[1:], cutting + [name for name in names if name not in cutting]
        x = shape.reshape_to(
            x, [mapping.mesh.shape[n] if n in cutting else 1 for n in order] + [*block]
        )
        x = shape.permute(x, [*map(order.index, names), *range(len(names), x.ndim)])
        return shape.broadcast_to(x, (*sizes, *block))

    def collect(x: Array, division: Division) -> Array:
        cutting = [name for each in division for name in each]
        for position, name in enumerate(names):
            x = x if name in cutting else shape.slice_axis(x, position, 0, 1)
        order = cutting + [name for name in names if name not in cutting]
        counts = mapping.block_counts(division)
        x = shape.permute(x, [*map(names.index, order), *range(len(names), x.ndim)])
        return _joined(shape.reshape_to(x, (math.prod(counts), *x.shape[len(names) :])), counts)

    return list(map(collect, program(*map(spread, args, mapping.inputs)), mapping.outputs))


@core.memoised
def packed(program: Program, any_size: bool) -> Program:
    """`program` with its reductions merged into as few as their dependencies allow.

    An equation's round is the longest chain of reductions that it waits for. The reductions of
    one round wait for none of each other, so they can go together at its end.
    """
    rounds: dict[Atom, int] = {}
    work: dict[int, list[Equation]] = collections.defaultdict(list)
    merged: dict[int, dict[Hashable, Equation]] = collections.defaultdict(dict)
    members: dict[Equation, list[tuple[Atom, Var]]] = collections.defaultdict(list)
    effects_round = 0
    for equation in program.equations:
        inputs, outputs, params = list(equation.inputs), list(equation.outputs), equation.params
        number = max((rounds.get(atom, 0) for atom in inputs), default=0)
        if equation.effects:
            number = effects_round = max(number, effects_round)
        if equation.primitive is collectives.all_reduce:
            for atom, var in zip(inputs, outputs):
                number = rounds.get(atom, 0)
                alone = None if any_size or var.type.nbytes < _PACKED_BYTES else var
                joint = Equation(equation.primitive, (), (), params, equation.source)
                joint = merged[number].setdefault((*params.values(), alone), joint)
                members[joint].append((atom, var))
                rounds[var] = number + 1
            continue
        if equation.primitive.holds_programs and equation.primitive.expand is None:
            params = core.map_programs(lambda inner: packed(inner, any_size), params)
            equation = Equation(equation.primitive, inputs, outputs, params, equation.source)
        work[number].append(equation)
        rounds.update(dict.fromkeys(outputs, number))
    for joint, pairs in members.items():
        joint.inputs, joint.outputs = zip(*pairs)
    ordered = [e for n in sorted({*work, *merged}) for e in (*work[n], *merged[n].values())]
    return Program(program.inputs, ordered, program.outputs)
