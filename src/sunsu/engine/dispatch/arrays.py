"""Moving pytrees of arrays between NumPy and devices."""

import functools
import gc
from collections.abc import Callable

from sunsu.engine.base.placement.devices import Space, devices
from sunsu.engine.base.placement.mesh import AxisNames, AxisType, get_abstract_mesh, set_mesh
from sunsu.engine.base.placement.shardings import (
    NamedSharding,
    PartitionSpec,
    as_sharding,
    holds_devices,
    restricted,
    sharding_of,
)
from sunsu.engine.base.trees import broadcast_prefix, tree_flatten, tree_leaves, tree_map
from sunsu.engine.core import Array, ArrayLike, ArrayType, ConcreteArray, PyTree, as_array
from sunsu.engine.core.concrete import placed
from sunsu.engine.core.references import AbstractRef, argument_type
from sunsu.engine.core.trace import EAGER, Tracer, current
from sunsu.engine.primitives.placing import constrain
from sunsu.engine.transforms.functions import Function


def _put_leaf(leaf: ArrayLike, place: object, caller: str, in_full: bool = False) -> Array:
    """With `in_full`, a spec over Explicit axes gets an entry for every axis, as a type's has."""
    array = as_array(leaf)
    sharding = None if place is None or isinstance(place, Space) else as_sharding(place, caller)
    if isinstance(sharding, NamedSharding):
        mesh = sharding.mesh
        if mesh.empty:
            sharding = None
        elif in_full and mesh.explicit_axes:
            sharding = sharding_of(mesh, sharding.spec.division(array.ndim))
    if isinstance(array, ConcreteArray) and current.trace is EAGER:
        # A new array on the same buffer survives the donation of the old one, and the reverse.
        return placed(array, sharding)
    if sharding is None:
        return array
    if holds_devices(sharding) and not get_abstract_mesh().manual_axes:
        return constrain(array, sharding=sharding)
    if isinstance(sharding, NamedSharding) and array.type.on(sharding) is not array.type:
        return constrain(array, sharding=sharding.update(mesh=sharding.mesh.abstract_mesh))
    return array


def _put(x: PyTree, places: PyTree, put: Callable[[ArrayLike, object], Array]) -> PyTree:
    leaves, tree = tree_flatten(x)
    if places is None:
        return tree.unflatten([put(leaf, None) for leaf in leaves])
    return tree.unflatten(map(put, leaves, broadcast_prefix(places, x, lambda p: p is None)))


def device_put(
    x: PyTree,
    device: PyTree = None,
    *,
    src: object = None,
    donate: object = False,
    may_alias: object = None,
) -> PyTree:
    """Turn every leaf into an array on `device`: a device, a sharding, or a prefix tree of them.

    NumPy data is copied, so later changes to it are not seen.
    """
    return _put(x, device, functools.partial(_put_leaf, caller="device_put"))


def put_on(x: Array, device: object, out_sharding: object = None) -> Array:
    """For the functions that make arrays: honour their arguments of these names."""
    if out_sharding is not None:
        return sharded_as(x, out_sharding)
    return x if device is None else _put_leaf(x, device, "A new array")


def sharded_as(x: Array, out_sharding: object) -> Array:
    """A function's result, with the sharding that its caller asked for, if any."""
    return x if out_sharding is None else _put_leaf(x, out_sharding, "out_sharding", in_full=True)


def with_sharding_constraint(x: PyTree, shardings: PyTree) -> PyTree:
    """The same values with these shardings, which a result of `jit` keeps."""
    return _put(x, shardings, functools.partial(_put_leaf, caller="with_sharding_constraint"))


def place_arguments(args: PyTree, in_shardings: PyTree) -> PyTree:
    """As in JAX, `in_shardings` gives no cuts to the type of an argument that has none."""

    def put(leaf: ArrayLike, place: object) -> Array:
        array = as_array(leaf)
        sharding = None if place is None else as_sharding(place, "in_shardings")
        is_cut = array.type.on(sharding).divided and not array.type.divided
        if is_cut and isinstance(sharding, NamedSharding):
            automatic = (AxisType.Auto,) * len(sharding.mesh.axis_names)
            sharding = sharding.update(mesh=sharding.mesh.update(axis_types=automatic))
        return _put_leaf(array, sharding, "in_shardings")

    return _put(args, in_shardings, put)


def reshard(xs: PyTree, out_shardings: PyTree) -> PyTree:
    """The same values with other shardings. Their types show the Explicit axes of those."""
    return _put(xs, out_shardings, functools.partial(_put_leaf, caller="reshard", in_full=True))


def _retyping_axes(axes: AxisNames | None, wanted: AxisType) -> set_mesh:
    """Put in force the same mesh with these axes, or with all that are not mapped, of one type."""
    mesh = get_abstract_mesh()
    free = [name for name in mesh.axis_names if name not in mesh.manual_axes]
    names = free if axes is None else [axes] if isinstance(axes, str) else list(axes)
    if not set(names) <= set(free):
        raise ValueError(f"The axes {names} cannot become {wanted!r}: {mesh} offers {free}.")
    return set_mesh(mesh.update_axis_types(dict.fromkeys(names, wanted)))


def _on_mesh_in_force(tree: PyTree) -> PyTree:
    """`tree`, after the types of the mesh's axes have changed. The arrays stay cut as they are."""

    def moved(x: PyTree) -> PyTree:
        mesh = get_abstract_mesh()
        if not isinstance(x, Array) or x.type.divided is None or mesh.empty:
            return x
        spec = PartitionSpec(*restricted(x.type.division, mesh.axis_names))
        return _put_leaf(x, spec, "A change of axis types")

    return tree_map(moved, tree)


def auto_axes(
    f: Function | None = None, /, *, axes: AxisNames | None = None, out_sharding: PyTree = None
) -> Function:
    """`f`, run with `axes` of the mesh in force as Auto ones, so that no sharding is ambiguous.

    Its results are put on `out_sharding`, which a call may also give.
    """
    if f is None:
        return functools.partial(auto_axes, axes=axes, out_sharding=out_sharding)

    @functools.wraps(f)
    def placing(*args: PyTree, out_sharding: PyTree = out_sharding, **kwargs: PyTree) -> PyTree:
        with _retyping_axes(axes, AxisType.Auto):
            args, kwargs = _on_mesh_in_force((args, kwargs))
            results = f(*args, **kwargs)
        return reshard(results, out_sharding)

    return placing


def explicit_axes(
    f: Function | None = None, /, *, axes: AxisNames | None = None, in_sharding: PyTree = None
) -> Function:
    """`f`, run with `axes` of the mesh in force as Explicit ones.

    Its arguments are put on `in_sharding`, which a call may also give.
    """
    if f is None:
        return functools.partial(explicit_axes, axes=axes, in_sharding=in_sharding)

    @functools.wraps(f)
    def placing(*args: PyTree, in_sharding: PyTree = in_sharding, **kwargs: PyTree) -> PyTree:
        with _retyping_axes(axes, AxisType.Explicit):
            results = f(*reshard(args, in_sharding), **kwargs)
        return _on_mesh_in_force(results)

    return placing


def device_get(x: PyTree) -> PyTree:
    """Turn every array into a read-only NumPy array. Tracers, keys and other leaves stay."""

    def get(leaf: PyTree) -> PyTree:
        stays = isinstance(leaf, Tracer) or (isinstance(leaf, Array) and leaf.type.kind == "k")
        return leaf.__array__() if hasattr(leaf, "__array__") and not stays else leaf

    return tree_map(get, x)


def block_until_ready(x: PyTree) -> PyTree:
    """Return `x`. Every computation has finished by the time that its call returns."""
    for leaf in tree_leaves(x):
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return x


def copy_to_host_async(x: PyTree) -> PyTree:
    """Return `x`. Arrays are on the host already, but other leaves may have work to do."""
    for leaf in tree_leaves(x):
        if hasattr(leaf, "copy_to_host_async") and not isinstance(leaf, Tracer):
            leaf.copy_to_host_async()
    return x


OTHER_TYPES: dict[type, Function] = {}  # For the classes that `hijax` knows, a value's type.


def typeof(x: object) -> ArrayType | AbstractRef:
    """The shape, dtype, weakness and explicit sharding that tracing would see."""
    return OTHER_TYPES.get(type(x), argument_type)(x)


def live_arrays(platform: str | None = None) -> list[Array]:
    """Every array that still holds its values."""
    devices(platform)
    found = (each for each in gc.get_objects() if issubclass(type(each), ConcreteArray))
    return [array for array in found if not array.is_deleted()]
