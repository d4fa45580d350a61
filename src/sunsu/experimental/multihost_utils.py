"""Moving small values between the processes of a job. All processes must make the same calls."""

import functools
import zlib
from typing import Any

import numpy as np

from sunsu.engine.base.placement import devices
from sunsu.engine.base.placement.mesh import Mesh
from sunsu.engine.base.placement.shardings import NamedSharding, PartitionSpec, Sharding
from sunsu.engine.base.trees import broadcast_prefix, tree_flatten, tree_leaves, tree_map
from sunsu.engine.core import Array, ArrayLike, ConcreteArray, PyTree, as_array
from sunsu.engine.core.concrete import with_placement
from sunsu.engine.dispatch import PjitFunction, jit
from sunsu.engine.dispatch.arrays import device_get
from sunsu.engine.dispatch.assembling import make_array_from_process_local_data


@functools.lru_cache(maxsize=32)
def _putting_on(sharding: Sharding) -> PjitFunction:
    return jit(lambda x: x, out_shardings=sharding)


@functools.cache
def _one_block_each() -> Sharding:
    firsts = [devices.local_devices(index)[0] for index in devices.process_indices()]
    return NamedSharding(Mesh(firsts, ("processes",)), PartitionSpec("processes"))


def process_allgather(in_tree: PyTree, tiled: bool = False) -> PyTree:
    """Every process's values as NumPy arrays, stacked, or if `tiled` concatenated.

    An array that spans the processes comes back whole.
    """

    def gather(leaf: ArrayLike) -> Array:
        x: Any = as_array(leaf)
        if x.is_fully_addressable:
            x = ConcreteArray(x.type, x.buffer)
            x = x if tiled and x.ndim else x[None]
            if devices.process_count() == 1:
                return x
            x = make_array_from_process_local_data(_one_block_each(), x)
        return _putting_on(x.sharding.replicated)(x)

    return device_get(tree_map(gather, in_tree))


def broadcast_one_to_all(in_tree: PyTree, is_source: bool | None = None) -> PyTree:
    """The values of process 0, or of the one for which `is_source` holds."""
    source = 0 if is_source is None else int(np.argmax(process_allgather(bool(is_source))))
    return tree_map(lambda leaf: process_allgather(_local(leaf))[source, ...].copy(), in_tree)


def _local(leaf: ArrayLike) -> ArrayLike:
    return ConcreteArray(leaf.type, leaf.buffer) if isinstance(leaf, ConcreteArray) else leaf


def assert_equal(in_tree: PyTree, fail_message: str = "") -> None:
    """Raise AssertionError, in all processes, unless they all have the same values."""
    for stacked in tree_leaves(process_allgather(tree_map(_local, in_tree))):
        if not (stacked == stacked[0]).all():
            raise AssertionError(f"{fail_message} The processes have {stacked}.".lstrip())


def sync_global_devices(name: str) -> None:
    """Wait until every process has made this call, with the same `name`."""
    assert_equal(np.uint32(zlib.crc32(name.encode())), f"sync_global_devices({name!r}) mismatch.")


def reached_preemption_sync_point(step_id: int) -> bool:
    """False: no service announces that this job is about to be stopped."""
    return False


def _shardings(mesh: Mesh, specs: PyTree, tree: PyTree) -> list[NamedSharding]:
    flat = broadcast_prefix(specs, tree, lambda each: each is None)
    return [NamedSharding(mesh, spec or PartitionSpec()) for spec in flat]


def host_local_array_to_global_array(
    local_inputs: PyTree, global_mesh: Mesh, pspecs: PyTree
) -> PyTree:
    """Arrays across the mesh, from the parts that this process holds."""
    leaves, tree = tree_flatten(local_inputs)
    shardings = _shardings(global_mesh, pspecs, local_inputs)
    return tree.unflatten(map(make_array_from_process_local_data, shardings, leaves))


def global_array_to_host_local_array(
    global_inputs: PyTree, global_mesh: Mesh, pspecs: PyTree
) -> PyTree:
    """The parts that this process holds, as arrays of its own."""

    def local(leaf: ArrayLike, sharding: NamedSharding) -> ConcreteArray:
        part = _putting_on(sharding)(leaf).local
        return with_placement(part.type, part.buffer, sharding.update(global_mesh.local_mesh))

    leaves, tree = tree_flatten(global_inputs)
    return tree.unflatten(map(local, leaves, _shardings(global_mesh, pspecs, global_inputs)))
