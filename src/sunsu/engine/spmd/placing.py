"""Where the results of a program belong, and what one process of several runs of it.

Within a process, placing changes nothing that is computed. Across processes, an array may be
*distributed*: each process holds only its own blocks. There is no partitioner, so such an array
may only be handed to per-device maps, through loops, and out as a result.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from sunsu.engine import core
from sunsu.engine.base.dtypes import I32
from sunsu.engine.base.placement.devices import job
from sunsu.engine.base.placement.shardings import NamedSharding, Sharding, follow, holds_devices
from sunsu.engine.core import Array, ArrayType, Atom, ConcreteArray, Equation, Program, Scan
from sunsu.engine.core.concrete import NO_PARTITIONER, as_typed, with_placement
from sunsu.engine.primitives import collectives, indexing, shape
from sunsu.engine.primitives.varying import NamedAxis
from sunsu.engine.spmd import launch
from sunsu.engine.spmd.device_map import NO_PROGRAM, DeviceMap
from sunsu.engine.transforms.closing import stage_closed

Layout: TypeAlias = NamedSharding | None  # How an array is distributed, or None for a whole one.
Part: TypeAlias = tuple[Array, Layout]  # What this process holds of an array.


class Placed(NamedTuple):
    """A program from this process's parts of the inputs to its parts of the results."""

    program: Program
    types: Sequence[ArrayType]  # Of the whole results.
    placements: Sequence[Sharding | None]

    def wrap(self, results: Sequence[ConcreteArray]) -> list[ConcreteArray]:
        return list(map(with_placement, self.types, (x.buffer for x in results), self.placements))


@core.memoised
def place_program(
    program: Program, given: tuple[Sharding | None, ...], home: Sharding | None = None
) -> Placed:
    """How to run `program` on inputs that have these placements. `home` is the last resort."""
    placements, types = _result_placements(program, given, home), program.output_types
    if len(job.device_counts) < 2:
        return Placed(program, types, placements)
    layouts = list(map(_layout, given, program.input_types))
    local, found = _local_program(program, layouts)
    for position, (placement, layout) in enumerate(zip(placements, found)):
        if layout is not None or _layout(placement, types[position]) is not None:
            placements[position] = layout or (placement and placement.replicated)
    return Placed(local, types, placements)


def _result_placements(
    program: Program, given: Sequence[Sharding | None], home: Sharding | None
) -> list[Sharding | None]:
    """A value is where its primitive puts it, or else follows an operand or input of its shape."""
    found: dict[Atom, Sharding] = {var: each for var, each in zip(program.inputs, given) if each}
    inputs = [(var.shape, each) for var, each in found.items()]
    stated: set[Atom] = set()
    for equation in program.equations:
        if equation.primitive.places is not None:
            pairs = zip(equation.outputs, equation.primitive.places(**equation.params))
            placed = {var: each for var, each in pairs if each and holds_devices(each)}
            found.update(placed.items())
            stated.update(placed)
            inputs += [((-1,), each) for each in placed.values()]
        elif known := [(atom.shape, found[atom]) for atom in equation.inputs if atom in found]:
            found.update((var, at) for var in equation.outputs if (at := follow(var.shape, known)))
    stated.update(var for var in program.inputs if var in found)
    divided = {pair[0]: [pair] for pair in reversed(inputs) if not pair[1].is_fully_replicated}
    results: list[Sharding | None] = []
    for atom in program.outputs:
        own = [(atom.shape, found[atom])] if atom in found else []
        leaders = own + inputs[:1] + divided.get(atom.shape, [])
        at = found[atom] if atom in stated else follow(atom.shape, leaders) or home
        is_settled = atom in stated and atom.type.on(at).division == atom.type.division
        results.append(at if is_settled else as_typed(atom.type, at))
    return results


def _layout(sharding: Sharding | None, whole: ArrayType | Array | Atom) -> Layout:
    if not isinstance(sharding, NamedSharding) or not holds_devices(sharding):
        return None
    if sharding.is_fully_addressable:
        return None
    return sharding if sharding.local_shape(whole.shape) != whole.shape else None


def _gathered(x: Array, layout: NamedSharding) -> Array:
    """The whole of a distributed array."""
    mesh, division = layout.mesh, layout.spec.division(x.ndim)
    manual = tuple(NamedAxis(*each) for each in mesh.shape_tuple)
    mapping = DeviceMap(NO_PROGRAM, mesh, manual, (division,), (((),) * x.ndim,), local=True)

    def gather(block: Array) -> list[Array]:
        for axis, names in enumerate(division):
            if axes := tuple(NamedAxis(name, mesh.shape[name]) for name in names):
                [stacked] = collectives.all_gather(block, axes=axes, groups=None, invariant=True)
                sizes = list(block.shape)
                sizes[axis] *= stacked.shape[0]
                block = shape.reshape_to(shape.move_axis(stacked, 0, axis), sizes)
        return [block]

    program = stage_closed(gather, [mapping.block_type(x.type, division)])
    return launch.on_threads(mapping._replace(program=program), [x])[0]


def _redistributed(x: Array, have: Layout, want: Layout) -> Array:
    if have is not None:
        if want is not None and have.is_equivalent_to(want, x.ndim):
            return x
        x = _gathered(x, have)
    if want is not None:
        for axis, rows in enumerate([want.local_rows(x.shape, axis) for axis in range(x.ndim)]):
            if (np.diff(rows) > 1).any():
                x = indexing.take(x, core.as_array(rows.astype(I32)), axis)
            elif len(rows):
                x = shape.slice_axis(x, axis, int(rows[0]), int(rows[-1]) + 1)
    return x


def on_whole_arrays(mapping: DeviceMap, args: Sequence[Array]) -> list[Array]:
    """A map across processes, from and to arrays of which every process holds all."""
    wanted = [_layout(mapping.sharding(each), x) for each, x in zip(mapping.inputs, args)]
    blocks = list(map(_redistributed, args, [None] * len(args), wanted))
    results = launch.on_threads(mapping._replace(local=True), blocks)
    types = map(mapping.whole_type, mapping.program.output_types, mapping.outputs)
    layouts = map(_layout, map(mapping.sharding, mapping.outputs), types)
    return [_redistributed(x, layout, None) for x, layout in zip(results, layouts)]


def _local_program(
    program: Program, layouts: Sequence[Layout], wanted: Sequence[Layout] = ()
) -> tuple[Program, list[Layout]]:
    """The program on this process's blocks, and the layouts of its results, `wanted` first."""
    found: list[Layout] = []

    def local(*args: Array) -> list[Array]:
        results = _run_locally(program, zip(args, layouts))
        found.extend([*wanted, *(layout for _, layout in results[len(wanted) :])])
        return [_redistributed(*part, layout) for part, layout in zip(results, found)]

    types = [
        each if layout is None else each.with_shape(layout.local_shape(each.shape))
        for each, layout in zip(program.input_types, layouts)
    ]
    return stage_closed(local, types), found


def _run_locally(program: Program, parts: Iterable[Part]) -> list[Part]:
    return program.interpret(parts, _apply, lambda value: (value, None))


def _apply(equation: Equation, parts: list[Part]) -> Iterable[Part]:
    primitive, params = equation.primitive, equation.params
    args, layouts = [x for x, _ in parts], [layout for _, layout in parts]
    if primitive.places is not None and not params.get("local"):
        results = list(map(_layout, primitive.places(**params), equation.outputs))
        if primitive.name == "constrain":
            return zip(map(_redistributed, args, layouts, results), results)
        mapping = DeviceMap(**params)
        wanted = map(_layout, map(mapping.sharding, mapping.inputs), equation.inputs)
        blocks = list(map(_redistributed, args, layouts, wanted))
        return zip(
            primitive.apply(blocks, params | {"local": mapping.mesh.is_multi_process}), results
        )
    if primitive.name == "scan" and (any(layouts) or _places_values(params["loop"].body)):
        return _scan(equation, args, layouts)
    if not any(layouts):
        return [(x, None) for x in equation.apply(args)]
    if primitive.places is None and isinstance(params.get("program"), Program):
        return _run_locally(params["program"], parts)
    if primitive.name in ("barrier", "stop_gradient"):
        return parts
    raise _needs_partitioner(equation, layouts)


def _needs_partitioner(equation: Equation, layouts: Sequence[Layout]) -> ValueError:
    atom, layout = next((atom, each) for atom, each in zip(equation.inputs, layouts) if each)
    return ValueError(
        f"{equation.source}: {equation.primitive.name} was given a {atom.type} that {layout.spec} "
        f"divides among processes. {NO_PARTITIONER}"
    )


def _places_values(program: Program) -> bool:
    return any(
        each.primitive.places or any(map(_places_values, each.programs()))
        for each in program.equations
    )


def _scan(equation: Equation, args: list[Array], layouts: list[Layout]) -> Iterable[Part]:
    loop: Scan = equation.params["loop"]
    constants, carry, xs = loop.inputs(layouts)
    if any(each and len(each.spec) and each.spec[0] is not None for each in xs):
        raise _needs_partitioner(equation, [*(None for _ in (*constants, *carry)), *xs])
    steps = [each and each.update(spec=each.spec[1:]) for each in xs]
    body, found = _local_program(loop.body, (*constants, *carry, *steps), carry)
    ys = [each and each.update(spec=(None, *each.spec)) for each in loop.outputs(found).ys]
    return zip(equation.primitive.apply(args, {"loop": loop._replace(body=body)}), [*carry, *ys])
