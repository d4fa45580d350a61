"""Moving pytrees of arrays between NumPy and devices."""

import functools
import gc

from sunsu.engine.base.placement.devices import Space, devices
from sunsu.engine.base.placement.mesh import get_abstract_mesh
from sunsu.engine.base.placement.shardings import as_sharding, holds_devices
from sunsu.engine.base.trees import broadcast_prefix, tree_flatten, tree_leaves, tree_map
from sunsu.engine.core import Array, ArrayLike, ArrayType, ConcreteArray, PyTree, as_array
from sunsu.engine.core.concrete import placed
from sunsu.engine.core.references import AbstractRef, argument_type
from sunsu.engine.core.trace import EAGER, Tracer, current
from sunsu.engine.primitives.placing import constrain
from sunsu.engine.transforms.functions import Function


def _put(x: PyTree, places: PyTree, caller: str) -> PyTree:
    def put(leaf: ArrayLike, place: object) -> Array:
        array = as_array(leaf)
        sharding = None if place is None or isinstance(place, Space) else as_sharding(place, caller)
        if isinstance(array, ConcreteArray) and current.trace is EAGER:
            # A new array on the same buffer survives the donation of the old one, and the reverse.
            return placed(array, sharding)
        if not holds_devices(sharding) or get_abstract_mesh().manual_axes:
            return array
        return constrain(array, sharding=sharding)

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
    return _put(x, device, "device_put")


def put_on(x: Array, device: object, out_sharding: object = None) -> Array:
    """For the functions that make arrays: honour their arguments of these names."""
    if device is None and out_sharding is None:
        return x
    return _put(x, device if out_sharding is None else out_sharding, "A new array")


def with_sharding_constraint(x: PyTree, shardings: PyTree) -> PyTree:
    """The same values with these shardings, which a result of `jit` keeps."""
    return _put(x, shardings, "with_sharding_constraint")


def reshard(xs: PyTree, out_shardings: PyTree) -> PyTree:
    """The same values with other shardings."""
    return _put(xs, out_shardings, "reshard")


def auto_axes(
    f: Function | None = None, /, *, axes: object = None, out_sharding: PyTree = None
) -> Function:
    """`f`, with its results put on `out_sharding`. Explicit axes act as Auto ones already."""
    if f is None:
        return functools.partial(auto_axes, axes=axes, out_sharding=out_sharding)

    @functools.wraps(f)
    def placing(*args: PyTree, out_sharding: PyTree = out_sharding, **kwargs: PyTree) -> PyTree:
        return reshard(f(*args, **kwargs), out_sharding)

    return placing


def explicit_axes(
    f: Function | None = None, /, *, axes: object = None, in_sharding: PyTree = None
) -> Function:
    """`f`, with its arguments put on `in_sharding`."""
    if f is None:
        return functools.partial(explicit_axes, axes=axes, in_sharding=in_sharding)

    @functools.wraps(f)
    def placing(*args: PyTree, in_sharding: PyTree = in_sharding, **kwargs: PyTree) -> PyTree:
        return f(*reshard(args, in_sharding), **kwargs)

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


def typeof(x: object) -> ArrayType | AbstractRef:
    """The shape, dtype and weakness that tracing would see."""
    return argument_type(x)


def live_arrays(platform: str | None = None) -> list[Array]:
    """Every array that still holds its values."""
    devices(platform)
    found = (each for each in gc.get_objects() if issubclass(type(each), ConcreteArray))
    return [array for array in found if not array.is_deleted()]
