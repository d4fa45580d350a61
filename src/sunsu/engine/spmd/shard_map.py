"""`shard_map`: run a function on every device of a mesh, each on its blocks of the arguments."""

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

from sunsu.engine.base.placement.mesh import AbstractMesh, AxisType, Mesh, mesh_in_force, set_mesh
from sunsu.engine.base.placement.shardings import Division, NamedSharding, PartitionSpec, restricted
from sunsu.engine.base.trees import (
    PyTreeDef,
    leaf_names,
    tree_flatten,
    tree_leaves,
    tree_map,
)
from sunsu.engine.core import Array, Atom, ConcreteArray, PyTree, user_source
from sunsu.engine.core.array import library
from sunsu.engine.core.references import Reference
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.guards.record import record_of
from sunsu.engine.primitives.varying import NamedAxis, device_axes
from sunsu.engine.spmd.device_map import NO_PROGRAM, DeviceMap, binding
from sunsu.engine.spmd.per_device import apply_map
from sunsu.engine.transforms.functions import (
    Function,
    Traced,
    argument_names,
    as_arrays,
    check_callable,
    function_name,
    stage_function,
    wraps,
)
from sunsu.engine.transforms.linear import dense
from sunsu.engine.transforms.mappable import Leafwise, entries_of_leaves

_INFER = object()


def empty_map(mesh: Mesh | AbstractMesh, names: Iterable[Hashable], tracked: bool) -> DeviceMap:
    """A map over these axes, which has no program yet."""
    manual = tuple(NamedAxis(name, mesh.shape[name], tracked) for name in names)
    return DeviceMap(NO_PROGRAM, mesh, manual, (), (), nested=bool(device_axes()))


def stage_blocks(
    function: Function,
    mapping: DeviceMap,
    tree: PyTreeDef,
    leaves: Sequence[Array],
    divisions: Sequence[Division],
    transformation: str,
) -> tuple[DeviceMap, Traced]:
    """Stage `function` on blocks. The map takes what it captures, then `leaves`."""
    types = [mapping.block_type(leaf.type, each) for leaf, each in zip(leaves, divisions)]
    with binding(mapping.manual):
        traced = stage_function(function, tree, types, transformation)
    whole = [((),) * value.ndim for value in traced.captured]
    return mapping.running(traced.program, [*whole, *divisions], ()), traced


def run_blocks(mapping: DeviceMap, traced: Traced, leaves: Sequence[Array]) -> PyTree:
    """Apply a staged map under the guards, and rebuild its result."""
    if record := record_of(traced.program):
        record.before_call(leaves)
    return traced.out_tree.unflatten(map(dense, apply_map(mapping, *traced.captured, *leaves)))


def flat_option(option: PyTree, tree: PyTree, name: str, is_result: bool = False) -> list[PyTree]:
    """For each leaf of `tree`, its entry in an option that is a prefix of it. None is an entry."""
    try:
        return entries_of_leaves(option, tree, is_result)
    except ValueError as error:
        raise ValueError(
            f"{user_source()}: {name} must be a prefix of the pytree that it describes. {error}"
        ) from None


def _division(
    mapping: DeviceMap, spec: PartitionSpec, x: Array | Atom, name: Callable[[], str]
) -> Division:
    axes = NamedSharding(mapping.mesh, spec).axes
    if others := set(axes).difference(axis.name for axis in mapping.manual):
        raise ValueError(f"{spec} for {name()} names {others}, which shard_map does not map over.")
    if len(spec) > x.ndim:
        advice = " To join scalars, give them an axis with x[None]." if not x.ndim else ""
        raise ValueError(
            f"{user_source()}: {spec} is too long for {name()}, which is {x.type}.{advice}"
        )
    return spec.division(x.ndim)


def _input_division(
    mapping: DeviceMap, spec: PartitionSpec, x: Array, name: Callable[[], str]
) -> Division:
    division = _division(mapping, spec, x, name)
    for axis, (size, count) in enumerate(zip(x.shape, mapping.block_counts(division))):
        if size % count:
            raise ValueError(
                f"{user_source()}: {name()} is {x.type}, and {spec} cuts its axis {axis} among "
                f"{count} devices, but {size} is not evenly divisible by {count}. Pad the array, "
                "or choose another mesh."
            )
    return division


def _output_division(
    mapping: DeviceMap, spec: PartitionSpec, x: Atom, name: Callable[[], str]
) -> Division:
    division = _division(mapping, spec, x, name)
    cutting = {each for names in division for each in names}
    differing = [a.name for a in mapping.manual if a.name in x.type.varying - cutting]
    if differing:
        raise ValueError(
            f"{user_source()}: out_specs has {spec} for {name()}, which declares it replicated "
            f"over {differing}, but it may differ from device to device. Reduce it with a "
            "collective such as psum, or name the axis in out_specs. If it is replicated in "
            "fact, pass check_vma=False."
        )
    return division


def _resolved(
    mesh: object, axis_names: Collection[Hashable]
) -> tuple[Mesh | AbstractMesh, list[Hashable]]:
    """The mesh, and the axes of it to map over."""
    in_force = mesh_in_force()
    if not isinstance(mesh, Mesh | AbstractMesh | None):
        raise TypeError(f"shard_map's mesh must be a Mesh, not {mesh!r:.80}.")
    if in_force is not None and (mesh is None or mesh.shape_tuple == in_force.shape_tuple):
        mesh = in_force if in_force.manual_axes or not isinstance(mesh, Mesh) else mesh
    if mesh is None or mesh.empty:
        raise ValueError("shard_map needs a mesh: pass mesh=, or call jax.set_mesh(mesh) first.")
    free = [name for name in mesh.axis_names if name not in mesh.manual_axes]
    if not free or not set(axis_names) <= set(free):
        raise ValueError(f"shard_map cannot map over {set(axis_names)}: {mesh} offers {free}.")
    return mesh, [name for name in free if name in axis_names or not axis_names]


def _inferred_spec(
    leaf: PyTree, mesh: Mesh | AbstractMesh, names: Sequence[Hashable]
) -> PartitionSpec:
    known = leaf.known_value() if isinstance(leaf, Array) else leaf
    if known is None and not set(names) <= set(mesh.explicit_axes):
        raise TypeError("shard_map needs in_specs here: a traced array shows only Explicit axes.")
    sharding = leaf.type.divided if known is None else getattr(known, "placement", None)
    division = sharding.spec.division(leaf.ndim) if isinstance(sharding, NamedSharding) else ()
    return PartitionSpec(*restricted(division, names))


def _respell(results: PyTree, specs: Sequence[PartitionSpec | None]) -> None:
    """Give eager results their specs as the user wrote them, since `P(None)` is not `P()`."""
    for x, spec in zip(tree_leaves(results), specs):
        if spec is None or not isinstance(x, ConcreteArray):
            continue
        found, division = x.placement, spec.division(x.ndim)
        if isinstance(found, NamedSharding) and found.spec.division(x.ndim) == division:
            x.placement = found.update(spec=spec)


def _with_fixed_leaves(
    function: Function, tree: PyTreeDef, leaves: list[PyTree], traced_at: list[int]
) -> Function:
    """`function` of just the traced leaves. One whose spec is None reaches it as it is."""

    def with_fixed(*blocks: Array) -> PyTree:
        given = dict(zip(traced_at, blocks))
        return function(*tree.unflatten(given.get(*each) for each in enumerate(leaves))[0])

    return wraps(function, with_fixed)


def _apply(
    function: Function, mapping: DeviceMap, in_specs: PyTree, out_specs: PyTree, args: PyTree
) -> PyTree:
    leaves, tree = tree_flatten((args, {}))
    specs = flat_option(in_specs, args, "shard_map's in_specs")
    traced_at = [position for position, spec in enumerate(specs) if spec is not None]
    if Reference.in_use and any(isinstance(leaves[position], Reference) for position in traced_at):
        again = functools.partial(_apply, mapping=mapping, in_specs=in_specs)
        return library.references.shard_map_lending(again, function, args, specs, out_specs)
    title = f"of shard_map({function_name(function)})"

    def argument(number: int) -> str:
        return f"the argument {argument_names(function, tree)[traced_at[number]]} {title}"

    arrays = as_arrays([leaves[position] for position in traced_at], argument)
    divisions = [
        _input_division(mapping, specs[position], x, functools.partial(argument, number))
        for number, (position, x) in enumerate(zip(traced_at, arrays))
    ]
    body, body_tree = function, tree
    if len(arrays) < len(leaves):
        body = _with_fixed_leaves(function, tree, leaves, traced_at)
        body_tree = tree_flatten((tuple(arrays), {}))[1]
    manual = {axis.name: AxisType.Manual for axis in mapping.manual}
    types = mapping.mesh.abstract_mesh.update_axis_types(manual).axis_types
    with set_mesh(mapping.mesh.update(axis_types=types)):
        mapping, traced = stage_blocks(body, mapping, body_tree, arrays, divisions, "shard_map")

    def result(number: int) -> str:
        return f"the {leaf_names(traced.out_tree, 'result')[number]} {title}"

    blocks = traced.program.outputs
    specs = flat_option(
        out_specs, traced.out_tree.unflatten(blocks), "shard_map's out_specs", is_result=True
    )
    outputs = (
        _output_division(mapping, spec or PartitionSpec(), x, functools.partial(result, number))
        for number, (spec, x) in enumerate(zip(specs, blocks))
    )
    results = run_blocks(mapping._replace(outputs=tuple(outputs)), traced, arrays)
    _respell(results, specs)
    return results


def shard_map(
    f: Function | None = None,
    /,
    *,
    out_specs: PyTree,
    in_specs: PyTree = _INFER,
    mesh: Mesh | AbstractMesh | None = None,
    axis_names: Collection[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Function:
    """A function that applies `f` on every device of a mesh at once. Without `f`, a decorator.

    Unlike `pmap`, it keeps the mapped axis: `f` sees a shorter array of the same rank.

    Args:
        in_specs: a `PartitionSpec` for each argument, as a prefix tree. It says how to cut the
            argument into the blocks that `f` sees. The default is its sharding.
        out_specs: how to join the blocks that `f` returns. A result must be the same along the
            mesh axes that its spec leaves out.
        mesh: by default, the one that `set_mesh` put in force.
        axis_names: the mesh axes to map over, by default all.
        check_vma: track which values vary from device to device. Then a result that is wrongly
            declared replicated is an error, and the gradient of a replicated value is summed
            over the devices.

    Example:
        >>> mesh = sunsu.make_mesh((1,), ("rows",))
        >>> @sunsu.shard_map(mesh=mesh, in_specs=sunsu.P("rows"), out_specs=sunsu.P())
        ... def total(block):
        ...     return lax.psum(block.sum(), "rows")
        >>> by_rows = sunsu.NamedSharding(mesh, sunsu.P("rows"))
        >>> print(total(sunsu.device_put(jnp.arange(8), by_rows)))
        28
    """
    if f is None:
        options = {"out_specs": out_specs, "in_specs": in_specs, "axis_names": axis_names}
        return functools.partial(shard_map, mesh=mesh, check_vma=check_vma, **options)
    check_callable(f, "shard_map")
    for option, specs in (("in_specs", in_specs), ("out_specs", out_specs)):
        if specs is not _INFER and not all(
            isinstance(s, PartitionSpec | Leafwise) for s in tree_leaves(specs)
        ):
            raise TypeError(f"shard_map's {option} must hold PartitionSpecs, but it is {specs!r}.")

    @short_tracebacks
    def mapped(*args: PyTree) -> PyTree:
        chosen, names = _resolved(mesh, axis_names)
        specs = tuple(in_specs) if isinstance(in_specs, list) else in_specs
        if specs is _INFER:
            specs = tree_map(lambda leaf: _inferred_spec(leaf, chosen, names), args)
        return _apply(f, empty_map(chosen, names, check_vma), specs, out_specs, args)

    return wraps(f, mapped)


def smap(
    f: Function | None = None, /, *, in_axes: PyTree = _INFER, out_axes: PyTree, axis_name: Hashable
) -> Function:
    """`shard_map` over one axis of the mesh in force, with axes given as for `vmap`."""
    if f is None:
        return functools.partial(smap, in_axes=in_axes, out_axes=out_axes, axis_name=axis_name)

    def spec(axis: int | None) -> PartitionSpec:
        if axis is not None and axis < 0:
            raise ValueError(f"smap counts axes from the front, so it cannot take {axis}.")
        return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, axis_name)

    def specs(axes: PyTree) -> PyTree:
        return axes if axes is _INFER else tree_map(spec, axes, is_leaf=lambda axis: axis is None)

    return shard_map(f, in_specs=specs(in_axes), out_specs=specs(out_axes), axis_names={axis_name})
