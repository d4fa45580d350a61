"""Taking arrays from other libraries, through the DLPack protocol."""

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, DTypeLike
from sunsu.engine.core.capsules import Exporter
from sunsu.numpy import interchange
from sunsu.numpy.aliases import Placement

__all__ = ["from_dlpack", "is_supported_dtype"]


def from_dlpack(
    external_array: Exporter, device: Placement = None, copy: bool | None = None
) -> Array:
    """An array from any object that supports DLPack. Another library's memory is copied."""
    return interchange.from_dlpack(external_array, device=device, copy=copy)


def is_supported_dtype(dtype: DTypeLike) -> bool:
    """Whether arrays of this dtype can cross DLPack."""
    return dtypes.KINDS.get(np.dtype(dtype), "0") in "biufc"
