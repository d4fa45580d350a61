"""Arrays that hold values, and the conversion of outside data into them."""

import collections
import functools
import sys
import threading
from typing import Any, NamedTuple, Self

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.base.placement.devices import Device, home_device, job
from sunsu.engine.base.placement.layouts import Format, Layout
from sunsu.engine.base.placement.shardings import (
    Index,
    NamedSharding,
    Sharding,
    SingleDeviceSharding,
    holds_devices,
    home_sharding,
    restricted,
    sharding_of,
)
from sunsu.engine.base.sizes import SymbolicSize
from sunsu.engine.core.array import Array
from sunsu.engine.core.capsules import exported
from sunsu.engine.core.inspections import inspections
from sunsu.engine.core.types import ArrayType


class _Epochs(threading.local):
    """Tells the scalars that a function makes from those that it closes over: see `staging`."""

    current = 0


epochs = _Epochs()


class Shard(NamedTuple):
    """The block of an array that one device holds. `data` is None on another process's device."""

    device: Device
    index: Index  # type: ignore[assignment]
    replica_id: int
    data: Any


class ConcreteArray(Array):
    """An array with values.

    `buffer` is always C-contiguous, aligned and in native byte order, so compiled code can take
    its address without a check. Nothing writes to it, and it may be shared with other arrays.
    The devices of one process share memory, so a sharded array is one buffer with a `placement`.
    """

    placement: Sharding | None = None
    lineage: Any = None  # Which key this is, once the guard against reuse has met it.
    epoch: float = 0  # For a scalar, the `epochs.current` in which it was made.

    def __init__(self, type: ArrayType, buffer: np.ndarray) -> None:
        self.type = type
        self.buffer = buffer

    def known_value(self) -> "ConcreteArray":
        if inspections.arrays is not None:
            inspections.arrays.add(id(self))
        return self

    def _numbers(self) -> np.ndarray:
        if inspections.arrays is not None:
            inspections.arrays.add(id(self))
        if self.type.kind == "k":
            raise TypeError(
                f"A {self.dtype} array holds random keys, not numbers. "
                "Call random.key_data(key) to see their bits."
            )
        return self.buffer

    def _scalar(self, target: str, kinds: str = "") -> Any:
        self._check_scalar(target, kinds)
        return self._numbers().item()

    def __array__(self, dtype: DType = None, copy: bool | None = None) -> np.ndarray:
        view = self._numbers().view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __bool__(self) -> bool:
        self._check_truth()
        return bool(self._numbers())

    def __int__(self) -> int:
        return int(self._scalar("int"))

    def __float__(self) -> float:
        return float(self._scalar("float"))

    def __complex__(self) -> complex:
        return complex(self._scalar("complex"))

    def __index__(self) -> int:
        return int(self._scalar("an index", kinds="iu"))

    def item(self, *index: int) -> Any:
        """One element, as a Python scalar."""
        return self._numbers().item(*index)

    def tolist(self) -> Any:
        """The values, as nested lists of Python scalars."""
        return self._numbers().tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        """The raw bytes of the values."""
        return self._numbers().tobytes(order)

    def __bytes__(self) -> bytes:
        # As in NumPy and JAX, an integer scalar is a count, just as Python's own integers are.
        return bytes(int(self)) if self.type.kind in "iu" and not self.ndim else self.tobytes()

    def block_until_ready(self) -> Self:
        """Return the array: every computation has finished by the time its call returns."""
        return self

    def copy_to_host_async(self) -> None:
        """Do nothing: the values are on the host already."""

    def unsafe_buffer_pointer(self) -> int:
        """The address of the values. Arrays with equal values may share it."""
        return self.buffer.ctypes.data

    def is_ready(self) -> bool:
        return True

    def is_deleted(self) -> bool:
        return False

    def delete(self) -> None:
        """Release the buffer. Any later use of the values is an error."""
        vars(self).pop("buffer", None)
        self.__class__ = DeletedArray

    @property
    def sharding(self) -> Sharding:
        return self.placement or SingleDeviceSharding(home_device())

    @property
    def format(self) -> Format:
        return Format(Layout(tuple(range(self.ndim)), ()), self.sharding)

    @property
    def committed(self) -> bool:
        return self.placement is not None

    @property
    def is_fully_addressable(self) -> bool:
        return self.sharding.is_fully_addressable

    @property
    def is_fully_replicated(self) -> bool:
        return self.sharding.is_fully_replicated

    @property
    def device(self) -> Device | Sharding:
        """The array's device, or its sharding if it has several."""
        devices = self.sharding.device_list
        return devices[0] if len(devices) == 1 else self.sharding

    def devices(self) -> set[Device]:
        """The devices that hold a part of the array."""
        return self.sharding.device_set

    @property
    def local(self) -> "ConcreteArray":
        """The part that this process holds."""
        return self

    @property
    def global_shards(self) -> list[Shard]:
        sharding, shards = self.sharding, []
        seen: collections.Counter[object] = collections.Counter()
        for device, index in sharding.devices_indices_map(self.shape).items():
            block = sharding.block_of(device, self.ndim)
            data = self._data_on(device) if device.process_index == job.process_index else None
            shards.append(Shard(device, index, seen[block], data))
            seen[block] += 1
        return shards

    @property
    def addressable_shards(self) -> list[Shard]:
        return [shard for shard in self.global_shards if shard.data is not None]

    def addressable_data(self, index: int) -> "ConcreteArray":
        """The block on one of this process's devices."""
        return self.addressable_shards[index].data

    def _data_on(self, device: Device) -> "ConcreteArray":
        shape = self.sharding.shard_shape(self.shape)
        blocks = self.sharding.local_block_of(device, self.ndim)
        index: Any = [slice(block * size, (block + 1) * size) for block, size in zip(blocks, shape)]
        data = from_buffer(self.type.with_shape(shape), self.local.buffer[(*index, ...)])
        placement = self.placement and SingleDeviceSharding(device)
        return with_placement(data.type, data.buffer, placement)

    def __dlpack__(self, **options: Any) -> Any:
        # Only since its version 1 can DLPack mark memory as read-only.
        can_protect = tuple(options.get("max_version") or ()) >= (1,)
        return exported(self.__array__() if can_protect else self._numbers(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.buffer.__dlpack_device__()

    def __deepcopy__(self, memo: object = None) -> "ConcreteArray":
        return with_placement(self.type, self.local.buffer.copy(), self.placement)

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[object, ...]:
        name = self.dtype.implementation if self.type.kind == "k" else None
        return _unpickle_array, (self.buffer, name, self.type.weak)

    def __format__(self, specification: str) -> str:
        if self.type.kind == "k":
            return format(repr(self), specification)
        return format(self.buffer if self.ndim else self.buffer[()], specification)

    def __str__(self) -> str:
        return repr(self) if self.type.kind == "k" else str(self.buffer)

    def __repr__(self) -> str:
        if self.type.kind == "k":
            words = self.dtype.data(self.buffer)
            return f"Array({self.shape}, dtype={self.dtype}) overlaying:\n{words}"
        suffix = f"dtype={self.dtype.name}{', weak_type=True' if self.type.weak else ''})"
        if not self.size:
            return f"Array([], shape={self.shape}, {suffix}"
        text = np.array2string(self.buffer, prefix="Array(", suffix=",", separator=", ")
        last_line = len(text) - text.rfind("\n") - 1 + (0 if "\n" in text else len("Array("))
        fits = last_line + len(suffix) + 2 <= np.get_printoptions()["linewidth"]
        return f"Array({text},{' ' if fits else ' ' * len('Array(')}{suffix}"

    if sys.version_info >= (3, 12):

        def __buffer__(self, flags: int) -> memoryview:
            return memoryview(self.__array__())


class DeletedArray(ConcreteArray):
    """What an array becomes when it is donated or deleted."""

    @property
    def buffer(self) -> np.ndarray:  # type: ignore[override]
        raise RuntimeError(
            f"Array has been deleted with shape={self.type}. If it was donated to a jitted "
            "function, use that function's result in its place."
        )

    def is_deleted(self) -> bool:
        return True

    def block_until_ready(self) -> Self:
        self._numbers()  # Which raises.
        return self

    def __repr__(self) -> str:
        return f"Array(<deleted>, {self.type})"


NO_PARTITIONER = (
    "Sunsu has no automatic partitioner: across processes, code outside shard_map takes "
    "replicated arrays only. Compute on this one inside shard_map, read this process's part from "
    "addressable_shards, or collect it with multihost_utils.process_allgather."
)


class DistributedArray(ConcreteArray):
    """An array of which other processes hold some blocks."""

    def __init__(self, type: ArrayType, local: ConcreteArray, placement: Sharding) -> None:
        self.type, self._local, self.placement = type, local, placement

    @property
    def local(self) -> ConcreteArray:
        return self._local

    @property
    def buffer(self) -> np.ndarray:  # type: ignore[override]
        raise RuntimeError(f"{self!r} spans non-addressable devices. {NO_PARTITIONER}")

    def delete(self) -> None:
        del self._local
        super().delete()

    def __repr__(self) -> str:
        return f"Array({self.type}, sharding={self.placement})"

    __str__ = __repr__


def with_placement(type: ArrayType, local: np.ndarray, placement: Sharding | None) -> ConcreteArray:
    """An array of `type`, from the buffer of the blocks that this process holds."""
    if placement is not None and local.shape != type.shape:
        return DistributedArray(type, ConcreteArray(type.with_shape(local.shape), local), placement)
    array = ConcreteArray(type, local)
    array.placement = placement
    return array


def placed(array: ConcreteArray, sharding: Sharding | None) -> ConcreteArray:
    """A new array with the same values. It shares the buffer unless it keeps only some blocks."""
    if sharding is None or sharding == array.placement:
        return with_placement(array.type, array.local.buffer, array.placement)
    type = array.type.on(sharding)
    if not holds_devices(sharding):
        placement = as_typed(type, array.placement or home_sharding())
        return with_placement(type, array.local.buffer, placement)
    job.places_arrays = True
    sharding.shard_shape(array.shape)  # Which checks that it divides the array.
    values = array.buffer
    local = values if sharding.is_fully_addressable else sharding.local_part(array.shape, values)
    return with_placement(type, local, sharding)


@functools.lru_cache(maxsize=1024)
def as_typed(type: ArrayType, placement: Sharding | None) -> Sharding | None:
    """Where an array goes that would follow `placement`: along Explicit axes, its type decides."""
    if not isinstance(placement, NamedSharding):
        return placement
    mesh = placement.mesh
    if type.divided and type.divided.mesh.shape_tuple == mesh.shape_tuple:
        mesh = mesh.update(axis_types=type.divided.mesh.axis_types)
    if not mesh.explicit_axes:
        return placement
    explicit = restricted(type.division, mesh.explicit_axes)
    automatic = restricted(placement.spec.division(type.ndim), mesh.auto_axes)
    division = tuple(own or other for own, other in zip(explicit, automatic))
    return sharding_of(mesh, division)


def from_buffer(type: ArrayType, values: object) -> ConcreteArray:
    """Wrap NumPy values that nobody else will write to, copying only to fix their layout."""
    return _dated(type, np.require(values, dtypes.storage_dtype(type.dtype), ["C", "A", "E"]))


def _dated(type: ArrayType, buffer: np.ndarray) -> ConcreteArray:
    array = ConcreteArray(type, buffer)
    if epochs.current:
        array.epoch = epochs.current
    return array


def _unpickle_array(values: np.ndarray, generator: str | None, weak: bool) -> ConcreteArray:
    """Rebuild a pickled array. It copies, as with protocol 5 the values may be the caller's."""
    native = values.dtype.newbyteorder("=") if not values.dtype.isnative else values.dtype
    type = ArrayType(values.shape, dtypes.key_dtype(generator) if generator else native, weak)
    return ConcreteArray(type, np.array(values, dtypes.storage_dtype(type.dtype), order="C"))


_unpickle_array.__module__ = "sunsu"  # Pickles hold this name, so it is one that need never move.


def constant(value: object, dtype: DType, weak: bool = False) -> ConcreteArray:
    """A scalar of exactly this dtype. That of a symbolic size is traced."""
    # The cache could not tell 0.0 from -0.0, in a real number or in a part of a complex one.
    is_cached = value and not isinstance(value, _COMPLEX)
    try:
        return _dated(*(_scalar_parts if is_cached else _parts)(value, dtype, weak))
    except TypeError:
        if isinstance(value, SymbolicSize):
            return value.as_scalar(dtype, weak)
        raise


def _parts(value: object, dtype: DType, weak: bool) -> tuple[ArrayType, np.ndarray]:
    with np.errstate(over="ignore"):
        return ArrayType((), dtype, weak), np.array(value, dtypes.storage_dtype(dtype))


_COMPLEX = (complex, np.complexfloating)
_scalar_parts = functools.lru_cache(maxsize=1024, typed=True)(_parts)


def as_array(value: object) -> Array:
    """Convert a Python scalar or NumPy value. NumPy data is copied, as its owner may change it."""
    if isinstance(value, Array):
        return value
    if isinstance(value, np.ndarray | np.generic):
        if isinstance(value, np.ma.MaskedArray):
            raise ValueError("Masked arrays are not supported. Call array.filled() first.")
        type = ArrayType(value.shape, dtypes.canonicalize_dtype(value.dtype))
        with np.errstate(over="ignore"):
            return _dated(type, np.array(value, type.dtype, order="C"))
    if isinstance(value, int | float | complex):
        dtype, weak = dtypes.dtype_and_weakness(value)
        return constant(value, dtypes.canonicalize_dtype(dtype), weak)
    if (convert := getattr(value, "__jax_array__", None)) is not None:
        return as_array(convert())
    raise TypeError(f"{value!r:.80} of type {value.__class__} is not a valid JAX type or array.")


def type_of(value: object) -> ArrayType:
    """The type that `as_array(value)` would have, or that a shape-and-dtype record describes."""
    if isinstance(value, Array):
        return value.type
    if isinstance(value, ArrayType):
        return value
    if not isinstance(value, type) and hasattr(value, "shape") and hasattr(value, "dtype"):
        dtype = dtypes.canonicalize_dtype(value.dtype)
        found = ArrayType(tuple(value.shape), dtype, getattr(value, "weak_type", False))
        if manual := getattr(value, "manual_axis_type", None):
            found = found.with_varying(manual.varying)
        sharding = getattr(value, "sharding", None)
        return found.on(sharding) if isinstance(sharding, NamedSharding) else found
    return as_array(value).type
