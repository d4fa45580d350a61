"""Building an array from its blocks, so that no process needs to see the others' data."""

from collections.abc import Callable, Sequence

import numpy as np

from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.base.placement.devices import Device, job
from sunsu.engine.base.placement.mesh import Mesh
from sunsu.engine.base.placement.shardings import Index, Sharding, as_sharding, sharding_of
from sunsu.engine.base.trees import broadcast_prefix, tree_flatten, tree_map
from sunsu.engine.core import Array, ArrayLike, ArrayType, ConcreteArray, DTypeLike, PyTree, Shape
from sunsu.engine.core.concrete import with_placement
from sunsu.engine.dispatch.arrays import device_put
from sunsu.engine.primitives.shape import concatenate, expand_dims


def _concrete(value: ArrayLike, caller: str) -> ConcreteArray:
    array = core.as_array(value)
    if not isinstance(array, ConcreteArray):
        raise ValueError(f"{caller} needs values, so it cannot be called on traced arrays.")
    return array


def _assembled(
    shape: Shape,
    sharding: Sharding,
    block_on: Callable[[Device], ArrayLike],
    dtype: DTypeLike | None,
    caller: str,
) -> ConcreteArray:
    """An array of the blocks on this process's devices. Each distinct one is asked for once."""
    sizes, local = sharding.shard_shape(shape), None
    owners = sharding.addressable_devices_indices_map(shape)
    holders = {sharding.local_block_of(device, len(shape)): device for device in reversed(owners)}
    if not holders:
        raise ValueError(f"{caller} was given {sharding}, which has no device in this process.")
    for place, device in sorted(holders.items()):
        block = _concrete(block_on(device), caller)
        if local is None:
            dtype = block.dtype if dtype is None else dtypes.canonicalize_dtype(dtype)
            local = np.empty(sharding.local_shape(shape), dtypes.storage_dtype(dtype))
        if (block.shape, block.dtype) != (sizes, dtype):
            raise ValueError(
                f"{caller} needs a block of type {ArrayType(sizes, dtype)} for {device}, but got "
                f"{block.type}."
            )
        index = (slice(n * size, (n + 1) * size) for n, size in zip(place, sizes))
        local[tuple(index)] = block.buffer
    assert local is not None
    job.places_arrays = True
    return with_placement(ArrayType(shape, dtype).on(sharding), local, sharding)


def make_array_from_callback(
    shape: Sequence[int],
    sharding: Sharding,
    data_callback: Callable[[Index], ArrayLike],
    dtype: DTypeLike | None = None,
) -> Array:
    """An array whose blocks are `data_callback(index)`, for the slices that this process holds."""
    caller = "make_array_from_callback"
    sharding = as_sharding(sharding, caller)
    indices = sharding.devices_indices_map(shape)
    return _assembled(tuple(shape), sharding, lambda d: data_callback(indices[d]), dtype, caller)


def make_array_from_single_device_arrays(
    shape: Sequence[int],
    sharding: Sharding,
    arrays: Sequence[Array],
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """An array from one block for each of this process's devices, which `device_put` put there."""
    caller = "make_array_from_single_device_arrays"
    blocks = {_concrete(each, caller).device: each for each in arrays}
    if len(blocks) != len(arrays) or blocks.keys() != sharding.addressable_devices:
        raise ValueError(
            f"{caller} needs an array on each of {sorted(map(str, sharding.addressable_devices))}, "
            f"but they are on {[str(_concrete(each, caller).device) for each in arrays]}."
        )
    return _assembled(tuple(shape), sharding, blocks.__getitem__, dtype, caller)


def _from_local(place: object, data: ArrayLike, whole: Shape | None) -> Array:
    caller = "make_array_from_process_local_data"
    sharding, local = as_sharding(place, caller), _concrete(data, caller)
    held, counts = sharding.local_blocks(local.ndim), sharding.block_counts(local.ndim)
    if not all(held) or any(size % len(blocks) for size, blocks in zip(local.shape, held)):
        raise ValueError(
            f"{caller} got a {local.type}, which is not divisible into the "
            f"{tuple(map(len, held))} blocks that {sharding} gives this process."
        )
    inferred = (size // len(blocks) * n for size, blocks, n in zip(local.shape, held, counts))
    shape = tuple(inferred if whole is None else whole)
    allowed = zip(local.shape, shape, sharding.local_shape(shape))
    if len(shape) != local.ndim or any(size not in sizes for size, *sizes in allowed):
        raise ValueError(
            f"{caller} got a {local.type} for an array of shape {shape}. Each axis must hold "
            f"all of it, or this process's part, which has the shape {sharding.local_shape(shape)}."
        )
    job.places_arrays = True
    part = sharding.local_part(shape, local.buffer)
    return with_placement(ArrayType(shape, local.dtype).on(sharding), part, sharding)


def make_array_from_process_local_data(
    sharding: PyTree, local_data: PyTree, global_shape: PyTree = None
) -> PyTree:
    """Arrays across all processes, from a pytree of the parts that this process holds."""

    def is_shape(each: object) -> bool:
        return each is None or (type(each) is tuple and all(isinstance(n, int) for n in each))

    leaves, tree = tree_flatten(local_data)
    shapes = broadcast_prefix(global_shape, local_data, is_shape)
    return tree.unflatten(map(_from_local, broadcast_prefix(sharding, local_data), leaves, shapes))


def _stacked(*shards: ArrayLike) -> Array:
    arrays = list(map(core.as_array, shards))
    if not all(x.type.matches(arrays[0].type) for x in arrays):
        types = ", ".join(str(x.type) for x in arrays)
        raise ValueError(f"The shards of an array need one shape and dtype, but are {types}.")
    return concatenate(*(expand_dims(x, [0]) for x in arrays), axis=0)


def device_put_sharded(shards: Sequence[PyTree], devices: Sequence[Device]) -> PyTree:
    """Stack pytrees along a new leading axis, with one on each device, as `pmap` takes them."""
    if not len(shards) == len(devices) > 0:
        raise ValueError(f"{len(shards)} shards cannot go on {len(devices)} devices, one on each.")
    sharding = sharding_of(Mesh(devices, ("_pmap0",)), (("_pmap0",),))
    return device_put(tree_map(_stacked, *shards), sharding)


def device_put_replicated(x: PyTree, devices: Sequence[Device]) -> PyTree:
    """`x` repeated along a new leading axis, with one copy on each device."""
    return device_put_sharded([x] * len(devices), devices)
