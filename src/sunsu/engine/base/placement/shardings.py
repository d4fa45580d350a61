"""Shardings: which block of an array belongs to which device."""

import functools
import math
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from sunsu.engine.base.placement.devices import Device, job
from sunsu.engine.base.placement.layouts import Format
from sunsu.engine.base.placement.mesh import AbstractMesh, Mesh, home_mesh, mesh_in_force

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[slice, ...]
Division: TypeAlias = tuple[tuple[Hashable, ...], ...]  # The mesh axes that cut each array axis.


class _Unconstrained:
    def __repr__(self) -> str:
        return "UNCONSTRAINED"

    def __reduce__(self) -> str:
        return "_UNCONSTRAINED"


_UNCONSTRAINED = _Unconstrained()


def _entry(names: object) -> Hashable:
    if not isinstance(names, tuple | list):
        return names
    return tuple(names) if len(names) > 1 else names[0] if names else None


class PartitionSpec:
    """For each leading axis of an array: None, or the mesh axis or axes that divide it."""

    __slots__ = ("partitions",)
    UNCONSTRAINED = _UNCONSTRAINED
    reduced = unreduced = frozenset[Hashable]()

    def __init__(self, *partitions: object, unreduced: object = (), reduced: object = ()) -> None:
        if unreduced or reduced:
            raise NotImplementedError("PartitionSpec supports neither unreduced nor reduced axes.")
        self.partitions = tuple(map(_entry, partitions))

    def division(self, ndim: int) -> Division:
        """A tuple of mesh axes for each of `ndim` axes."""
        named = (() if each is None or each is _UNCONSTRAINED else each for each in self.partitions)
        entries = [each if type(each) is tuple else (each,) for each in named]
        if any(entries[ndim:]):
            raise ValueError(f"{self} divides more axes than an array of rank {ndim} has.")
        return (*entries[:ndim], *[()] * (ndim - len(entries)))

    def update(
        self, partitions: Iterable[object] | None = None, **options: object
    ) -> "PartitionSpec":
        """A copy with some attributes replaced."""
        return PartitionSpec(*(self.partitions if partitions is None else partitions), **options)

    def index(self, value: object) -> int:
        return self.partitions.index(_entry(value))

    def count(self, value: object) -> int:
        return self.partitions.count(_entry(value))

    def __getitem__(self, index: Any) -> Any:
        return self.partitions[index]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.partitions)

    def __len__(self) -> int:
        return len(self.partitions)

    def __add__(self, other: Iterable[object]) -> "PartitionSpec":
        return PartitionSpec(*self, *other)

    def __radd__(self, other: Iterable[object]) -> "PartitionSpec":
        return PartitionSpec(*other, *self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PartitionSpec) and self.partitions == other.partitions

    def __hash__(self) -> int:
        return hash(self.partitions)

    def __reduce__(self) -> tuple[object, ...]:
        return PartitionSpec, self.partitions

    def __repr__(self) -> str:
        return f"P{self.partitions}"


P = PartitionSpec


class Sharding:
    """How an array is laid out over devices."""

    memory_kind = "device"
    _key: tuple[Any, ...]

    @property
    def device_list(self) -> Sequence[Device]:
        raise NotImplementedError

    def block_counts(self, ndim: int) -> Shape:
        """Into how many blocks each axis is cut."""
        return (1,) * ndim

    def block_of(self, device: Device, ndim: int) -> Shape:
        """Which block a device holds along each axis."""
        return (0,) * ndim

    @property
    def is_fully_replicated(self) -> bool:
        return True

    @property
    def replicated(self) -> "Sharding":
        """The sharding that gives each of the same devices a whole array."""
        return self

    @property
    def device_set(self) -> set[Device]:
        return set(self.device_list)

    @property
    def num_devices(self) -> int:
        return len(self.device_list)

    @property
    def addressable_devices(self) -> set[Device]:
        return {each for each in self.device_list if each.process_index == job.process_index}

    @functools.cached_property
    def is_fully_addressable(self) -> bool:
        return len(self.addressable_devices) == self.num_devices

    # Libraries read these two, although JAX keeps them private.
    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        return tuple(self.device_list)

    @property
    def _addressable_device_assignment(self) -> tuple[Device, ...]:
        return tuple(each for each in self.device_list if each.process_index == job.process_index)

    def shard_shape(self, global_shape: Sequence[int]) -> Shape:
        """The shape of one device's block."""
        counts = self.block_counts(len(global_shape))
        for axis, (size, count) in enumerate(zip(global_shape, counts)):
            if size % count:
                raise ValueError(
                    f"{self} cuts axis {axis} of an array of shape {tuple(global_shape)} into "
                    f"{count} blocks, but {size} is not divisible by {count}. Pad the array."
                )
        return tuple(size // count for size, count in zip(global_shape, counts))

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, Index]:
        """The slices of the whole array that each device holds."""
        ndim = len(global_shape)
        sizes, counts = self.shard_shape(global_shape), self.block_counts(ndim)
        return {
            device: tuple(
                slice(block * size, (block + 1) * size) if count > 1 else slice(None)
                for block, size, count in zip(self.block_of(device, ndim), sizes, counts)
            )
            for device in self.device_list
        }

    def addressable_devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, Index]:
        """`devices_indices_map`, for the devices of this process."""
        pairs = self.devices_indices_map(global_shape).items()
        return {device: at for device, at in pairs if device.process_index == job.process_index}

    def local_blocks(self, ndim: int) -> list[list[int]]:
        """For each axis, the blocks that this process holds. It keeps them side by side."""
        held = {self.block_of(device, ndim) for device in self.addressable_devices}
        blocks = [sorted({each[axis] for each in held}) for axis in range(ndim)]
        if len(held) != math.prod(map(len, blocks)):
            raise ValueError(f"Under {self}, this process's blocks do not form a rectangle.")
        return blocks

    def local_block_of(self, device: Device, ndim: int) -> Shape:
        """`block_of`, counted among the blocks that this process holds."""
        return tuple(map(list.index, self.local_blocks(ndim), self.block_of(device, ndim)))

    def local_shape(self, global_shape: Sequence[int]) -> Shape:
        """The shape of the part that this process holds."""
        pairs = zip(self.shard_shape(global_shape), self.local_blocks(len(global_shape)))
        return tuple(size * len(blocks) for size, blocks in pairs)

    def local_rows(self, global_shape: Sequence[int], axis: int) -> np.ndarray:
        """The indices, along one axis, of the part that this process holds."""
        size, blocks = self.shard_shape(global_shape)[axis], self.local_blocks(len(global_shape))
        return np.add.outer(np.multiply(blocks[axis], size), np.arange(size)).ravel()

    def local_part(self, global_shape: Sequence[int], values: np.ndarray) -> np.ndarray:
        """What this process keeps of `values`, each of whose axes is whole or already its part."""
        for axis, size in enumerate(self.local_shape(global_shape)):
            if values.shape[axis] != size:
                values = values.take(self.local_rows(global_shape, axis), axis)
        return values

    def is_equivalent_to(self, other: "Sharding", ndim: int) -> bool:
        """Whether both give the same blocks to the same devices."""
        return (
            tuple(self.device_list) == tuple(other.device_list)
            and self.block_counts(ndim) == other.block_counts(ndim)
            and all(self.block_of(d, ndim) == other.block_of(d, ndim) for d in self.device_list)
        )

    def with_memory_kind(self, kind: str) -> "Sharding":
        """The same sharding: a CPU has one kind of memory."""
        return self

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, type(self)) and self._key == other._key)

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._key


class SingleDeviceSharding(Sharding):
    """The whole array is on one device."""

    def __init__(self, device: Device, *, memory_kind: str | None = None) -> None:
        if not isinstance(device, Device):
            raise TypeError(f"SingleDeviceSharding needs a device, not {device!r:.80}.")
        self._key = (device,)

    @property
    def device_list(self) -> Sequence[Device]:
        return self._key

    def __repr__(self) -> str:
        return f"SingleDeviceSharding(device={self._key[0]!r}, memory_kind=device)"


class NamedSharding(Sharding):
    """The array is cut along the mesh axes that `spec` names, and repeated along the others."""

    def __init__(
        self, mesh: Mesh | AbstractMesh, spec: PartitionSpec, *, memory_kind: str | None = None
    ) -> None:
        if not isinstance(mesh, Mesh | AbstractMesh) or not isinstance(spec, PartitionSpec):
            raise TypeError(f"NamedSharding needs a Mesh and a PartitionSpec: {mesh!r}, {spec!r}.")
        self.mesh, self.spec, self._key = mesh, spec, (mesh, spec)
        self.axes = [name for names in spec.division(len(spec)) for name in names]
        for name in self.axes:
            if name not in mesh.shape:
                raise ValueError(f"{spec} names the axis {name!r}, which is not found in {mesh}.")
        if len(set(self.axes)) < len(self.axes):
            raise ValueError(f"{spec} has duplicate entries: a mesh axis can cut only once.")

    @property
    def _grid(self) -> Mesh:
        if not isinstance(self.mesh, Mesh):
            raise ValueError(f"{self} has an abstract mesh, which holds no devices.")
        return self.mesh

    @property
    def device_list(self) -> Sequence[Device]:
        return self._grid.device_list

    def block_counts(self, ndim: int) -> Shape:
        sizes = self.mesh.shape
        return tuple(math.prod(sizes[name] for name in axes) for axes in self.spec.division(ndim))

    def block_of(self, device: Device, ndim: int) -> Shape:
        return tuple(self._grid.position(device, axes) for axes in self.spec.division(ndim))

    @functools.cached_property
    def is_fully_replicated(self) -> bool:
        return all(self.mesh.shape[name] == 1 for name in self.axes)

    @functools.cached_property
    def replicated(self) -> Sharding:
        return sharding_of(self.mesh, ()) if self.axes else self

    @property
    def replicated_axes(self) -> frozenset[Hashable]:
        return frozenset(self.mesh.axis_names).difference(self.axes)

    def update(
        self,
        mesh: Mesh | AbstractMesh | None = None,
        spec: Iterable[object] | None = None,
        memory_kind: str | None = None,
    ) -> "NamedSharding":
        """A copy with some attributes replaced."""
        return NamedSharding(
            mesh or self.mesh, PartitionSpec(*(self.spec if spec is None else spec))
        )

    def __repr__(self) -> str:
        return f"NamedSharding(mesh={self.mesh}, spec={self.spec}, memory_kind=device)"


@functools.lru_cache(maxsize=1024)
def sharding_of(mesh: Mesh | AbstractMesh, division: Division) -> NamedSharding:
    """The sharding that cuts each array axis along these mesh axes, spelled as JAX does."""
    while division and not division[-1] and not mesh.explicit_axes:
        division = division[:-1]
    return NamedSharding(mesh, PartitionSpec(*division))


def restricted(division: Division, names: Container[Hashable]) -> Division:
    """The cuts by these mesh axes alone."""
    return tuple(tuple(name for name in each if name in names) for each in division)


@functools.lru_cache(maxsize=1024)
def explicit_part(sharding: Sharding | None, ndim: int) -> NamedSharding | None:
    """What a type shows of a sharding: the cuts by Explicit axes, if any, and no devices."""
    if not isinstance(sharding, NamedSharding):
        return None
    division = restricted(sharding.spec.division(ndim), sharding.mesh.explicit_axes)
    return sharding_of(sharding.mesh.abstract_mesh, division) if any(division) else None


def holds_devices(sharding: Sharding | None) -> bool:
    """Whether this is a sharding that an array can have."""
    return sharding is not None and not isinstance(getattr(sharding, "mesh", None), AbstractMesh)


def follow(shape: Shape, operands: Sequence[tuple[Shape, Sharding]]) -> Sharding | None:
    """Where a result goes: like a divided operand of its shape, or else whole on their devices."""
    for operand_shape, sharding in operands:
        if operand_shape == shape and not sharding.is_fully_replicated:
            return sharding
    return operands[0][1].replicated if operands else None


def home_sharding() -> Sharding | None:
    """Where a result goes that has no operand to follow."""
    mesh = home_mesh()
    return None if mesh is None else sharding_of(mesh, ())


def as_sharding(place: object, caller: str) -> Sharding:
    """Read a device, a sharding, or a `PartitionSpec` over the mesh in force."""
    place = place.sharding if isinstance(place, Format) else place
    if isinstance(place, Device):
        return SingleDeviceSharding(place)
    mesh = mesh_in_force()
    if isinstance(place, PartitionSpec):
        if mesh is None:
            raise RuntimeError(
                f"{caller} was given {place}, which needs a mesh. Call jax.set_mesh(mesh) first, "
                "or pass NamedSharding(mesh, spec)."
            )
        return NamedSharding(mesh, place)
    if not isinstance(place, Sharding):
        raise ValueError(f"{caller} needs a device or a sharding, not {place!r:.80}.")
    if isinstance(place, NamedSharding) and mesh is not None and place.mesh == mesh.abstract_mesh:
        return NamedSharding(mesh, place.spec)
    return place
