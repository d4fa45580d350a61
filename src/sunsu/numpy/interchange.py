"""Arrays from files, buffers and other libraries; bits packed in bytes; the array API's facts."""

from typing import Any, NoReturn

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.placement.devices import Device, devices
from sunsu.engine.core import Array, ArrayLike, ArrayType, DType, DTypeLike, from_buffer
from sunsu.engine.core.capsules import Exporter, imported
from sunsu.engine.primitives import elementwise, reductions
from sunsu.engine.primitives import shape as layout
from sunsu.numpy.aliases import Placement
from sunsu.numpy.creation import array, asarray
from sunsu.numpy.operands import converted, operand, require_kind, truth
from sunsu.numpy.reductions import flat_or_axis
from sunsu.numpy.scalar_types import Kind, isdtype
from sunsu.numpy.shapes import moveaxis, with_rank


def from_dlpack(x: Exporter, /, *, device: Placement = None, copy: bool | None = None) -> Array:
    """An array from any object that supports DLPack. Another library's memory is copied."""
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack needs an object with a __dlpack__ method, got {type(x)}.")
    if isinstance(x, Array):
        return array(x, copy=copy is not False, device=device)
    if copy is False:
        raise ValueError("from_dlpack must copy, as the memory's owner could still change it.")
    return asarray(imported(x), device=device)


def frombuffer(
    buffer: bytes | memoryview, dtype: DTypeLike = float, count: int = -1, offset: int = 0
) -> Array:
    """A vector from raw bytes."""
    return asarray(np.frombuffer(buffer, dtype, count, offset))


def fromstring(string: str, dtype: DTypeLike = float, count: int = -1, *, sep: str) -> Array:
    """A vector from numbers in text."""
    return asarray(np.fromstring(string, dtype, count, sep=sep))


def fromfile(*args: object, **kwargs: object) -> NoReturn:
    """Not available, as in JAX: under a transformation the file would be read only once."""
    raise NotImplementedError("fromfile is not pure. Write jnp.asarray(np.fromfile(...)).")


def fromiter(*args: object, **kwargs: object) -> NoReturn:
    """Not available, as in JAX: under a transformation the iterator would be read only once."""
    raise NotImplementedError("fromiter is not pure. Write jnp.asarray(np.fromiter(...)).")


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """NumPy's `load`, giving an `Array` where the file holds one array of numbers."""
    found = np.load(file, *args, **kwargs)
    if not isinstance(found, np.ndarray):
        return found
    if found.dtype == "V2":  # The format has no name for bfloat16.
        found = found.view(dtypes.BF16)
    return asarray(found) if found.dtype.newbyteorder("=") in dtypes.KINDS else found


def regrouped(x: Array, dtype: DType) -> Array:
    """The bits of real numbers in another dtype, with the least significant part first.

    A narrower dtype adds a last axis for the parts, and a wider one uses up such an axis.
    """
    source, target = map(dtypes.itemsize_bits, (x.dtype, dtype))
    if source == target or 6 in (source, target):  # Six divides no other width, which is an error.
        return elementwise.bitcast(x, dtype=dtype)
    few, many = sorted((source, target))
    narrow, wide = np.dtype(f"uint{few}"), np.dtype(f"uint{many}")
    places = np.arange(0, many, few).astype(wide)
    shifts = from_buffer(ArrayType(places.shape, wide), places)
    if source > target:
        words = layout.expand_dims(elementwise.bitcast(x, dtype=wide), [x.ndim])
        bits = converted(elementwise.shift_right_logical(words, shifts), narrow)
    else:
        parts = converted(elementwise.bitcast(x, dtype=narrow), wide)
        parts = elementwise.shift_left(parts, shifts)
        bits = reductions.reduce(parts, axes=(x.ndim - 1,), operation="bit_or")
    return elementwise.bitcast(bits, dtype=dtype)


def _bit_places(bitorder: str, rank: int) -> Array:
    if bitorder not in ("big", "little"):
        raise ValueError(f"bitorder must be 'big' or 'little', got {bitorder!r}.")
    places = with_rank(layout.iota(dtype=dtypes.U8, size=8), rank)
    return 7 - places if bitorder == "big" else places


def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    """Truth values packed eight to a byte along an axis."""
    x, axis = flat_or_axis(require_kind("packbits", operand("packbits", a), "biu"), axis)
    bits = converted(moveaxis(truth("packbits", x), axis, -1), dtypes.U8)
    bits = layout.pad_axis(bits, x.ndim - 1, 0, -bits.shape[-1] % 8)
    groups = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8)
    return moveaxis((groups << _bit_places(bitorder, x.ndim + 1)).sum(-1, dtypes.U8), -1, axis)


def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    """The bits of bytes along an axis, cut or padded to `count` of them."""
    x, axis = flat_or_axis(operand("unpackbits", a), axis)
    if x.dtype != dtypes.U8:
        raise TypeError(f"unpackbits needs an array of uint8, got {x.type}.")
    x = moveaxis(x, axis, -1)
    bits = (x[..., None] >> _bit_places(bitorder, x.ndim + 1)) & 1
    bits = bits.reshape(*x.shape[:-1], 8 * x.shape[-1])[..., :count]
    missing = max((count or 0) - bits.shape[-1], 0)
    return moveaxis(layout.pad_axis(bits, x.ndim - 1, 0, missing), -1, axis)


class array_namespace_info:  # noqa: N801
    """Answers the array API standard's questions about this namespace."""

    def capabilities(self) -> dict[str, int]:
        """Which optional features hold under every transformation."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> None:
        """None: new arrays are not committed to a device."""

    def devices(self) -> list[Device | None]:
        """The values that `device=` accepts."""
        return [None, *devices()]

    def default_dtypes(self, *, device: Placement = None) -> dict[str, np.dtype]:
        """The dtypes that arrays get when none is asked for."""
        python_types = {"real floating": float, "complex floating": complex, "integral": int}
        found = python_types | {"indexing": int}
        return {kind: dtypes.canonicalize_dtype(each) for kind, each in found.items()}

    def dtypes(self, *, device: Placement = None, kind: Kind | None = None) -> dict[str, np.dtype]:
        """The standard's dtypes that are available, by name."""
        standard = [
            each for each in dtypes.KINDS
            if each.kind in "biu" or (each.kind in "fc" and each.itemsize > 2)
        ]  # fmt: skip
        available = [each for each in standard if dtypes.canonicalize_dtype(each) == each]
        return {each.name: each for each in available if kind is None or isdtype(each, kind)}
