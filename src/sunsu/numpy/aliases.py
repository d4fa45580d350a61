"""The types of arguments that many functions share."""

from collections.abc import Sequence
from typing import SupportsIndex, TypeAlias

from sunsu.engine.base.placement.devices import Device
from sunsu.engine.base.placement.shardings import PartitionSpec, Sharding

Placement: TypeAlias = Device | Sharding | PartitionSpec | None
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
