"""Meshes: grids of devices with named axes, and the mesh that is in force."""

import collections
import contextlib
import enum
import functools
import math
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from sunsu.engine.base import settings
from sunsu.engine.base.placement import devices as device_lists
from sunsu.engine.base.placement.devices import Device, job


class AxisType(enum.Enum):
    """Who divides work along a mesh axis. Types show the Explicit ones."""

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()

    def __repr__(self) -> str:
        return self.name


AxisNames: TypeAlias = str | Iterable[Hashable]
AxisTypes: TypeAlias = AxisType | Iterable[AxisType] | None


class _Grid:
    """The names, sizes and types of a mesh's axes."""

    _key: tuple[Hashable, ...]

    def __init__(self, sizes: Sequence[int], names: AxisNames, types: AxisTypes) -> None:
        self.axis_names: tuple[Hashable, ...] = (names,) if isinstance(names, str) else tuple(names)
        self.axis_sizes = tuple(map(int, sizes))
        if types is None:
            types = (AxisType.Auto,) * len(self.axis_names)
        self.axis_types = (types,) if isinstance(types, AxisType) else tuple(types)
        if not all(isinstance(each, AxisType) for each in self.axis_types):
            raise TypeError(f"axis_types must be members of AxisType, not {types!r}.")
        if not len(self.axis_sizes) == len(self.axis_names) == len(self.axis_types):
            raise ValueError(
                f"A mesh of shape {self.axis_sizes} needs one name and one type for each axis, "
                f"not {self.axis_names} and {self.axis_types}."
            )
        if None in self.axis_names or len(set(self.axis_names)) < len(self.axis_names):
            raise ValueError(f"Mesh axis names must differ and not be None: {self.axis_names}.")
        self.shape_tuple = tuple(zip(self.axis_names, self.axis_sizes))
        self.shape = collections.OrderedDict(self.shape_tuple)
        self.size = math.prod(self.axis_sizes) if self.axis_sizes else 0
        self.empty = not self.size

    def _axes(self, wanted: AxisType) -> tuple[Hashable, ...]:
        return tuple(n for n, each in zip(self.axis_names, self.axis_types) if each is wanted)

    auto_axes = property(lambda self: self._axes(AxisType.Auto))
    explicit_axes = property(lambda self: self._axes(AxisType.Explicit))
    manual_axes = property(lambda self: self._axes(AxisType.Manual))
    are_all_axes_auto = property(lambda self: {*self.axis_types} == {AxisType.Auto})
    are_all_axes_explicit = property(lambda self: {*self.axis_types} == {AxisType.Explicit})
    are_all_axes_manual = property(lambda self: {*self.axis_types} == {AxisType.Manual})

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, type(self)) and self._key == other._key)

    def __hash__(self) -> int:
        return hash(self._key)

    def __str__(self) -> str:
        axes = ", ".join(f"{name!r}: {size}" for name, size in self.shape_tuple) or "()"
        return f"{type(self).__name__}({axes}, axis_types={self.axis_types})"

    __repr__ = __str__


class AbstractMesh(_Grid):
    """The axes of a mesh, without its devices."""

    abstract_device = None
    is_multi_process = False

    def __init__(
        self,
        axis_sizes: Sequence[int],
        axis_names: AxisNames,
        axis_types: AxisTypes = None,
        *,
        abstract_device: object = None,
    ) -> None:
        super().__init__(axis_sizes, axis_names, axis_types)
        self._key = self.shape_tuple, self.axis_types

    @property
    def abstract_mesh(self) -> "AbstractMesh":
        return self

    def update(
        self,
        axis_sizes: Sequence[int] = (),
        axis_names: AxisNames = (),
        axis_types: AxisTypes = None,
    ) -> "AbstractMesh":
        """A copy with some attributes replaced."""
        sizes, names = axis_sizes or self.axis_sizes, axis_names or self.axis_names
        return AbstractMesh(sizes, names, axis_types or self.axis_types)

    def update_axis_types(self, name_to_type: Mapping[Hashable, AxisType]) -> "AbstractMesh":
        """A copy in which the named axes have other types."""
        pairs = zip(self.axis_names, self.axis_types)
        return self.update(axis_types=[name_to_type.get(*pair) for pair in pairs])


class _Entered(threading.local):
    """What the open `with mesh:` blocks of this thread have to undo."""

    def __init__(self) -> None:
        self.meshes: list[set_mesh] = []


_entered = _Entered()


class Mesh(_Grid, contextlib.ContextDecorator):
    """An array of devices with a name for each axis. `with mesh:` puts it in force."""

    def __init__(
        self, devices: object, axis_names: AxisNames, axis_types: AxisTypes = None
    ) -> None:
        self.devices = np.array(devices, object)
        self.devices.flags.writeable = False
        super().__init__(self.devices.shape, axis_names, axis_types)
        self.device_list: tuple[Device, ...] = tuple(self.devices.flat) if self.size else ()
        if not all(isinstance(each, Device) for each in self.device_list):
            raise ValueError(f"A mesh is made of entries of jax.devices(), not {devices!r:.80}.")
        if len(set(self.device_list)) < self.size:
            raise ValueError(f"A mesh cannot hold a device twice: {list(self.device_list)}.")
        self._key = self.shape_tuple, self.axis_types, self.device_list
        self.local_devices = [d for d in self.device_list if d.process_index == job.process_index]
        self.is_multi_process = len(self.local_devices) < self.size
        if self.size:
            job.places_arrays = True

    @functools.cached_property
    def abstract_mesh(self) -> AbstractMesh:
        return AbstractMesh(self.axis_sizes, self.axis_names, self.axis_types)

    @functools.cached_property
    def coordinates(self) -> dict[Device, dict[Hashable, int]]:
        """Each device's index along each axis."""
        pairs = zip(self.device_list, np.ndindex(*self.axis_sizes))
        return {device: dict(zip(self.axis_names, index)) for device, index in pairs}

    def position(self, device: Device, axes: Sequence[Hashable]) -> int:
        """A device's index along several axes taken as one. The first varies slowest."""
        index = 0
        for name in axes:
            index = index * self.shape[name] + self.coordinates[device][name]
        return index

    @property
    def device_ids(self) -> np.ndarray:
        return np.reshape([device.id for device in self.device_list], self.axis_sizes)

    @property
    def local_mesh(self) -> "Mesh":
        """The part of the mesh that belongs to this process."""
        places = [self.coordinates[device] for device in self.local_devices]
        kept = [sorted({place[name] for place in places}) for name in self.axis_names]
        if math.prod(map(len, kept)) != len(places):
            raise ValueError(f"The devices of this process do not form a block of {self}.")
        return Mesh(self.devices[np.ix_(*kept)], self.axis_names, self.axis_types)

    def update(
        self, devices: object = None, axis_names: AxisNames = (), axis_types: AxisTypes = None
    ) -> "Mesh":
        """A copy with some attributes replaced."""
        devices = self.devices if devices is None else devices
        return Mesh(devices, axis_names or self.axis_names, axis_types or self.axis_types)

    def __reduce__(self) -> tuple[object, ...]:
        return Mesh, (self.devices, self.axis_names, self.axis_types)

    def __enter__(self) -> "Mesh":
        _entered.meshes.append(set_mesh(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.meshes.pop().__exit__()


NO_MESH = AbstractMesh((), ())


def make_mesh(
    axis_shapes: Sequence[int],
    axis_names: Sequence[Hashable],
    axis_types: AxisTypes = None,
    *,
    devices: Sequence[Device] | None = None,
) -> Mesh:
    """A mesh of this shape, from the first of `devices`. Those of a process stay together."""
    available = device_lists.devices() if devices is None else list(np.ravel(np.array(devices)))
    if not all(size > 0 for size in axis_shapes) or math.prod(axis_shapes) > len(available):
        raise ValueError(
            f"A mesh of shape {tuple(axis_shapes)} cannot be made of {len(available)} devices. "
            "The setting jax_num_cpu_devices says how many each process has."
        )
    grid = np.array(available[: math.prod(axis_shapes)]).reshape(axis_shapes)
    return Mesh(grid, axis_names, axis_types or (AxisType.Explicit,) * len(axis_shapes))


class set_mesh(contextlib.ContextDecorator):  # noqa: N801
    """Put a mesh in force on this thread, from now on or for the length of a `with` block.

    It serves `shard_map` and bare `PartitionSpec`s. Being a setting, it is part of `jit`'s key.
    """

    def __init__(self, mesh: Mesh | AbstractMesh | None) -> None:
        if not isinstance(mesh, Mesh | AbstractMesh | None):
            raise ValueError(f"set_mesh needs a Mesh, not {mesh!r:.80}.")
        self.prev_mesh = mesh_in_force()
        if isinstance(mesh, AbstractMesh) and self.prev_mesh is not None:
            same = mesh.shape_tuple == self.prev_mesh.shape_tuple
            mesh = self.prev_mesh.update(axis_types=mesh.axis_types) if same else mesh
        self._set(None if mesh is None or mesh.empty else mesh)

    def _set(self, mesh: Mesh | AbstractMesh | None) -> None:
        settings.active.set_overrides(settings.active.overrides | {"sunsu_mesh": mesh})

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        self._set(self.prev_mesh)


def mesh_in_force() -> Mesh | AbstractMesh | None:
    """The mesh of the innermost `set_mesh` or `with mesh:`, or None."""
    return settings.active.settings.sunsu_mesh


def home_mesh() -> Mesh | None:
    """Where new arrays go: on the mesh of `set_mesh`, though not on that of `with mesh:`."""
    mesh = mesh_in_force()
    if not isinstance(mesh, Mesh) or _entered.meshes or mesh.is_multi_process:
        return None
    return None if AxisType.Manual in mesh.axis_types else mesh


def get_mesh() -> Mesh:
    """The mesh in force, or an empty one."""
    mesh = mesh_in_force()
    return mesh if isinstance(mesh, Mesh) else Mesh(None, ())


def get_abstract_mesh() -> AbstractMesh:
    """The axes of the mesh in force. Inside `shard_map`, those that it maps are Manual."""
    return (mesh_in_force() or NO_MESH).abstract_mesh
