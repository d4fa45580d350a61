"""Arranging devices for a `Mesh`. CPUs have no topology, beyond which process a device is in."""

import math
from collections.abc import Sequence

import numpy as np

from sunsu.engine.base.placement import devices as device_lists
from sunsu.engine.base.placement.devices import Device


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """All the devices, in order, as an array of this shape."""
    devices = device_lists.devices() if devices is None else devices
    if math.prod(mesh_shape) != len(devices):
        raise ValueError(f"A mesh of shape {tuple(mesh_shape)} cannot hold {len(devices)} devices.")
    return np.array(devices).reshape(mesh_shape)


def create_hybrid_device_mesh(
    mesh_shape: Sequence[int],
    dcn_mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    process_is_granule: bool = False,
    should_sort_granules_by_key: bool = True,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """A grid of processes of shape `dcn_mesh_shape`, each a block of shape `mesh_shape`."""
    homes: dict[int, list[Device]] = {}
    for device in device_lists.devices() if devices is None else devices:
        homes.setdefault(device.process_index, []).append(device)
    if math.prod(dcn_mesh_shape) != len(homes) or len(dcn_mesh_shape) != len(mesh_shape):
        raise ValueError(f"{len(homes)} processes cannot fill a grid of {tuple(dcn_mesh_shape)}.")
    order = sorted(homes) if should_sort_granules_by_key else homes
    blocks = np.array([create_device_mesh(mesh_shape, homes[process]) for process in order])
    rank = len(mesh_shape)
    blocks = blocks.reshape(*dcn_mesh_shape, *mesh_shape)
    blocks = blocks.transpose([axis + half for axis in range(rank) for half in (0, rank)])
    return blocks.reshape(np.multiply(dcn_mesh_shape, mesh_shape))
