"""bfloat16 across DLPack. NumPy does the exchange, but takes it only when labelled as uint16."""

import ctypes
from typing import Any, Protocol

import numpy as np

from sunsu.engine.base import dtypes

_UNSIGNED, _BFLOAT = 1, 4  # kDLUInt and kDLBfloat, in dlpack.h.
_VERSIONED_HEADER = 8 + 2 * ctypes.sizeof(ctypes.c_void_p) + 8  # What precedes the tensor.
_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exporter(Protocol):
    """An array of any library that supports DLPack."""

    def __dlpack__(self) -> object: ...


class _Tensor(ctypes.Structure):
    """The start of a `DLTensor`, as far as its dtype."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def name_of(capsule: object) -> str:
    return bytes(_name(capsule)).decode()


def address_in(capsule: object) -> int:
    """The pointer that any capsule holds."""
    return _pointer(capsule, _name(capsule))


def _relabel(capsule: object, old: int, new: int) -> bool:
    """Change the type code of an unused capsule of 16-bit elements, if it is `old`."""
    name = _name(capsule)
    if name not in (b"dltensor", b"dltensor_versioned"):
        return False
    offset = _VERSIONED_HEADER if name.endswith(b"versioned") else 0
    tensor = _Tensor.from_address(address_in(capsule) + offset)
    if found := (tensor.code, tensor.bits) == (old, 16):
        tensor.code = new
    return found


def exported(values: np.ndarray, **options: Any) -> object:
    """A capsule that lends out `values`."""
    is_bfloat = values.dtype == dtypes.BF16
    capsule = (values.view(np.uint16) if is_bfloat else values).__dlpack__(**options)
    if is_bfloat:
        _relabel(capsule, _UNSIGNED, _BFLOAT)
    return capsule


class _Relabelling:
    """Stands between an exporter and NumPy."""

    def __init__(self, source: Exporter) -> None:
        self.source, self.is_bfloat = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        self.is_bfloat = _relabel(capsule, _BFLOAT, _UNSIGNED)
        return capsule


def imported(source: Exporter) -> np.ndarray:
    """A view of another library's array."""
    values = np.from_dlpack(between := _Relabelling(source))
    return values.view(dtypes.BF16) if between.is_bfloat else values
