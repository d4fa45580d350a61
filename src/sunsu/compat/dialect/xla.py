"""`jax.interpreters.xla`: what libraries still take from it."""

from collections.abc import Callable

import numpy as np

from sunsu.engine.base.placement.devices import Client as Backend
from sunsu.engine.core import Array, ArrayLike, as_array
from sunsu.engine.dispatch import jit
from sunsu.lax.primitives.vocabulary import Primitive

__all__ = ["Backend", "apply_primitive", "canonicalize_dtype_handlers"]

# A library copies NumPy's entry for a class that stands in for an array. Nothing reads the table:
# an instance that passes for an array is one already, and any other is a TypeError when used.
canonicalize_dtype_handlers: dict[type, Callable[[ArrayLike], Array]] = {np.ndarray: as_array}


def apply_primitive(prim: Primitive, /, *args: ArrayLike, **params: object) -> object:
    """Evaluate a primitive through its lowering."""
    return jit(lambda *operands: prim.bind(*operands, **params))(*args)
