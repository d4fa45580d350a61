"""The names of `jax.experimental.hijax` that are also those of ordinary arrays."""

from sunsu.compat.dialect.ad import Zero, instantiate_zeros, is_undefined_primal
from sunsu.compat.dialect.core import AbstractValue, ShapedArray

__all__ = ["AbstractValue", "ShapedArray", "Zero", "instantiate_zeros", "is_undefined_primal"]
