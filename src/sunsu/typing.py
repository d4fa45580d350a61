"""Annotations for what the functions of the API accept."""

from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from sunsu.engine.core import Array

__all__ = ["ArrayLike", "DTypeLike"]


@runtime_checkable
class _HasDType(Protocol):
    @property
    def dtype(self) -> Any: ...


ArrayLike: TypeAlias = Array | np.ndarray | np.bool_ | np.number | bool | int | float | complex
DTypeLike: TypeAlias = str | type[Any] | np.dtype | _HasDType
