"""`jax.sharding`: meshes of devices, and the ways to divide an array among them."""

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
from sunsu.engine.dispatch.arrays import auto_axes, explicit_axes, reshard

use_abstract_mesh = set_mesh

__all__ = [
    "AbstractMesh", "AxisType", "Mesh", "NamedSharding", "PartitionSpec", "Sharding",
    "SingleDeviceSharding", "auto_axes", "explicit_axes", "get_abstract_mesh", "get_mesh",
    "reshard", "set_mesh", "use_abstract_mesh",
]  # fmt: skip
