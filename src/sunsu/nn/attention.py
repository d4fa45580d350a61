"""Scaled dot-product attention (Vaswani and others, 2017), with grouped queries and masks."""

import functools
import math
from typing import Any

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, Shape, as_array
from sunsu.engine.primitives.elementwise import stop_gradient
from sunsu.nn.normalization import logsumexp, softmax
from sunsu.numpy.modes import standard_modes


def _four_axes(name: str, x: ArrayLike) -> Array:
    x = as_array(x)
    if x.ndim > 4:
        raise ValueError(f"The {name} of attention has at most four axes, not shape {x.shape}.")
    return x.reshape((1,) * (4 - x.ndim) + x.shape)


def _by_groups(x: Array, shape: Shape, groups: int) -> Array:
    """What broadcasts to (batch, head, query, key), with the heads of each group on an axis."""
    batch, heads, *rest = x.shape
    if heads not in (1, shape[1]):
        raise ValueError(f"A bias or a mask of shape {x.shape} does not fit the scores {shape}.")
    return x.reshape(batch, min(heads, groups), max(heads // groups, 1), *rest)


def _check_operands(query: Array, key: Array, value: Array) -> None:
    agree = key.shape == value.shape and query.shape[::3] == key.shape[::3]
    if not agree or query.shape[2] % key.shape[2]:
        raise ValueError(
            "Attention takes a query of shape (batch, T, N, H) and a key and a value of shape "
            f"(batch, S, K, H), where N must be a multiple of K; "
            f"not {query.shape}, {key.shape}, {value.shape}."
        )
    if not query.dtype == key.dtype == value.dtype:
        raise TypeError(
            "The query, key and value of attention must share a dtype, not "
            f"{query.dtype}, {key.dtype} and {value.dtype}."
        )


def _within(lengths: ArrayLike, batch: int, positions: Array) -> Array:
    """Whether each position lies inside its own sequence. The batch is the first of four axes."""
    lengths = as_array(lengths)
    if lengths.shape != (batch,) or lengths.type.kind not in "iu":
        raise ValueError(f"Sequence lengths must be {batch} integers, not {lengths.type}.")
    return positions < lengths[:, None, None, None]


def _conditions(
    shape: Shape,
    mask: ArrayLike | None,
    is_causal: bool,
    window: int | tuple[int, int] | None,
    query_lengths: ArrayLike | None,
    key_lengths: ArrayLike | None,
) -> list[Array]:
    """All that must hold for a query to see a key, as masks on (batch, head, query, key)."""
    batch, _, queries, keys = shape
    row, column = jnp.arange(queries)[:, None], jnp.arange(keys)
    conditions = [column <= row] if is_causal else []
    if mask is not None:
        conditions.append(_four_axes("mask", mask))
        if conditions[-1].type.kind != "b":
            raise TypeError(f"The mask of attention must be boolean, not {conditions[-1].dtype}.")
    if window is not None:
        before, after = (window, window) if isinstance(window, int) else window
        conditions.append((column >= row - before) & (column <= row + after))
    if query_lengths is not None:
        conditions.append(_within(query_lengths, batch, row))
    if key_lengths is not None:
        conditions.append(_within(key_lengths, batch, column))
    return conditions


@standard_modes()
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:  # An array, or a pair of them.
    """softmax(scale * query . key + bias) . value, for each of N heads.

    `query` is (batch, T, N, H), and `key` and `value` are (batch, S, K, H), where each of the K
    heads serves N / K of the query's. The batch axis may be left out. `bias` and `mask` broadcast
    to (batch, N, T, S). With `return_residual`, also gives each softmax's log normaliser.
    """
    if implementation not in (None, "xla"):
        raise ValueError(f"Attention has no implementation {implementation!r} on a CPU.")
    result_shape = jnp.shape(query)
    query, key, value = map(_four_axes, ("query", "key", "value"), (query, key, value))
    _check_operands(query, key, value)
    (batch, length, heads, width), (_, keys, groups, _) = query.shape, key.shape
    wide = dtypes.promote_types(query.dtype, dtypes.F32)
    grouped = query.reshape(batch, length, groups, heads // groups, width)
    # The groups keep their axis throughout, so that the compiler can take them one at a time.
    scores = jnp.einsum("btkgh,bskh->bkgts", grouped, key, preferred_element_type=wide)
    shape = batch, heads, length, keys
    scores = scores * jnp.asarray(1 / math.sqrt(width) if scale is None else scale, wide)
    if bias is not None:
        scores = (scores + _by_groups(_four_axes("bias", bias), shape, groups)).astype(wide)
    lengths = query_seq_lengths, key_value_seq_lengths
    if conditions := _conditions(shape, mask, is_causal, local_window_size, *lengths):
        # Finite, so that a query that sees no key gives numbers rather than NaN.
        hidden = -0.7 * float(dtypes.finfo(wide).max)
        visible = _four_axes("mask", functools.reduce(jnp.logical_and, conditions))
        scores = jnp.where(_by_groups(visible, shape, groups), scores, hidden)
    weights = softmax(scores).astype(value.dtype)
    result = jnp.einsum("bkgts,bskh->btkgh", weights, value).reshape(query.shape)
    if query_seq_lengths is not None:
        result = result * _within(query_seq_lengths, batch, jnp.arange(length)[:, None, None])
    if not return_residual:
        return result.reshape(result_shape)
    normaliser = jnp.moveaxis(logsumexp(stop_gradient(scores), -1), 3, 1).astype(value.dtype)
    return result.reshape(result_shape), normaliser.reshape(result_shape[:-1])
