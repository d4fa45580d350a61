"""Tools for operands of extreme scale, and for the rare ones that need a slower method."""

from collections.abc import Callable

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.control.cond import cond
from sunsu.engine.core import Array, ArrayType, Axis, MultiPrimitive
from sunsu.engine.primitives import elementwise as ew


def binary_scale(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """A constant power of two near the largest magnitude in `x`, or 1 if that is zero.

    Scaling by it, or by its reciprocal, rounds nothing.
    """
    largest = jnp.max(jnp.abs(ew.stop_gradient(x)), axis, keepdims=keepdims, initial=0)
    info, word = dtypes.finfo(largest.dtype), np.dtype(f"u{largest.dtype.itemsize}")
    clipped = jnp.clip(ew.replace_zero(largest), float(info.tiny), 1 / float(info.tiny))
    bits = ew.bitcast(clipped, dtype=word)
    exponent = ew.bit_and(bits, ew.like(bits, (1 << info.bits - 1) - (1 << info.nmant)))
    return ew.bitcast(exponent, dtype=largest.dtype)


# Whether any flag is set, in any member of any `vmap`. A `cond` on it stays a branch when batched.
anywhere: MultiPrimitive = MultiPrimitive(
    "anywhere",
    lambda flags: [ArrayType((), dtypes.BOOL)],
    expand=lambda flags: [flags.any()],
    batch=lambda size, batched, flags: (anywhere(flags), [False]),
)


def if_any(
    flags: Array, careful: Callable[..., Array], quick: Callable[..., Array], *operands: Array
) -> Array:
    """`careful(*operands)`, which must suit every matrix, if any is flagged; or else `quick`."""
    (needed,) = anywhere(flags)
    if (known := needed.known_value()) is not None:
        return (careful if known else quick)(*operands)
    return cond(needed, careful, quick, *operands)
