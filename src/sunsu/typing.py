"""Annotations for what the functions of the API accept."""

from sunsu.engine.core import ArrayLike, DTypeLike

__all__ = ["ArrayLike", "DTypeLike"]
