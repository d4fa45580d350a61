"""`jax.sharding`: meshes of devices, and the ways to divide an array among them."""

from typing import NamedTuple

from sunsu.engine.base.placement.mesh import (
    AbstractMesh,
    AxisType,
    Mesh,
    get_abstract_mesh,
    get_mesh,
    set_mesh,
)
from sunsu.engine.base.placement.shardings import (
    NamedSharding,
    PartitionSpec,
    Sharding,
    SingleDeviceSharding,
)
from sunsu.engine.base.settings import no_collectives
from sunsu.engine.core.types import ManualAxisType
from sunsu.engine.dispatch.arrays import auto_axes, explicit_axes, reshard

__all__ = [
    "AbstractDevice", "AbstractMesh", "AxisType", "ManualAxisType", "Mesh", "NamedSharding",
    "PartitionSpec", "Sharding", "SingleDeviceSharding", "auto_axes", "explicit_axes",
    "get_abstract_mesh", "get_mesh", "is_single_device_sharding", "make_single_device_sharding",
    "no_collectives", "reshard", "set_mesh", "use_abstract_mesh",
]  # fmt: skip

make_single_device_sharding = SingleDeviceSharding
use_abstract_mesh = set_mesh


class AbstractDevice(NamedTuple):
    """The kind of device that an `AbstractMesh` is meant for."""

    device_kind: str
    num_cores: int | None
    platform: str


def is_single_device_sharding(sharding: Sharding) -> bool:
    """Whether this is a `SingleDeviceSharding`."""
    return isinstance(sharding, SingleDeviceSharding)
