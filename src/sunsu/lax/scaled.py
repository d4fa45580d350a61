"""The product of operands that are stored in few bits, with a scale for each block of a sum."""

from collections.abc import Sequence

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, DTypeLike, as_array
from sunsu.lax.products import DotDimensionNumbers, dot_general


def _scaled(x: Array, scale: ArrayLike | None, summed: Sequence[int]) -> Array:
    if scale is None:
        return x.astype(dtypes.BF16)
    scale = as_array(scale)
    if scale.ndim != x.ndim or not all(
        blocks == size or (axis in summed and 0 < blocks < size and size % blocks == 0)
        for axis, (size, blocks) in enumerate(zip(x.shape, scale.shape))
    ):
        raise TypeError(
            f"lax.scaled_dot needs a scale of the operand's shape {x.shape}, but with a divisor of "
            f"the size on each contracting axis {tuple(summed)}. It got {scale.shape}."
        )
    for axis in summed:
        scale = jnp.repeat(scale, x.shape[axis] // max(scale.shape[axis], 1), axis)
    return x.astype(dtypes.BF16) * scale.astype(dtypes.BF16)


def scaled_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    lhs_scale: ArrayLike | None = None,
    rhs_scale: ArrayLike | None = None,
    dimension_numbers: DotDimensionNumbers | None = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`dot_general` of the operands times their scales, each rounded to bfloat16.

    By default it multiplies stacks of matrices, and gives bfloat16.
    """
    lhs, rhs = as_array(lhs), as_array(rhs)
    if dimension_numbers is None:
        if lhs.ndim < 2:
            raise TypeError(f"lax.scaled_dot needs matrices or dimension_numbers, not {lhs.type}.")
        batch = tuple(range(lhs.ndim - 2))
        dimension_numbers = ((lhs.ndim - 1,), (lhs.ndim - 2,)), (batch, batch)
    (left, right), _ = dimension_numbers
    operands = _scaled(lhs, lhs_scale, left), _scaled(rhs, rhs_scale, right)
    return dot_general(*operands, dimension_numbers, preferred_element_type=preferred_element_type)
