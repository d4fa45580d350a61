"""Products of block-scaled matrices. GPUs have units for them; here the scales are just applied."""

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, DTypeLike, as_array
from sunsu.lax.products import DotDimensionNumbers, dot_general


def _scaled(x: Array, scales: Array) -> Array:
    blocks = scales.shape[-1] if scales.ndim == 3 else 0
    if x.ndim != 3 or not blocks or x.shape[:2] != scales.shape[:2] or x.shape[2] % blocks:
        raise ValueError(
            "scaled_matmul takes matrices of shape (B, M, K) with scales of shape (B, M, blocks), "
            f"where the blocks divide K; not {x.shape} and {scales.shape}."
        )
    return x.astype(dtypes.F32) * jnp.repeat(scales.astype(dtypes.F32), x.shape[2] // blocks, -1)


def scaled_matmul(
    lhs: ArrayLike,
    rhs: ArrayLike,
    lhs_scales: ArrayLike,
    rhs_scales: ArrayLike,
    preferred_element_type: DTypeLike = dtypes.F32,
) -> Array:
    """`einsum("bmk,bnk->bmn")` in float32, with each block along `k` times its scale."""
    left = _scaled(as_array(lhs), as_array(lhs_scales))
    right = _scaled(as_array(rhs), as_array(rhs_scales))
    return dot_general(left, right, (((2,), (2,)), ((0,), (0,)))).astype(preferred_element_type)


def scaled_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    preferred_element_type: DTypeLike = dtypes.F32,
    configs: object = None,
    implementation: str | None = None,
) -> Array:
    """`lax.dot_general`. Its `configs` would quantise the operands to 8 or 4 bits, and raise."""
    if configs is not None or implementation is not None:
        raise NotImplementedError("scaled_dot_general supports no configs and no implementation.")
    return dot_general(lhs, rhs, dimension_numbers, preferred_element_type=preferred_element_type)
