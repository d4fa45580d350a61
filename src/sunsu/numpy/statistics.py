"""Weighted averages, quantiles and covariances."""

import math
from typing import Any

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array
from sunsu.engine.primitives import elementwise, sorting
from sunsu.engine.primitives import shape as layout
from sunsu.numpy.creation import astype, full
from sunsu.numpy.joining import concatenate
from sunsu.numpy.logic import isnan, where
from sunsu.numpy.maths import ceil, floor, sqrt
from sunsu.numpy.matrices import diag
from sunsu.numpy.operands import (
    ArrayLike,
    Axes,
    converted,
    inexact,
    many_axes,
    operand,
    promote_inexact,
    require_kind,
)
from sunsu.numpy.selection import take_along_axis
from sunsu.numpy.shapes import moveaxis, with_rank

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf")


def _spread_weights(name: str, weights: Array, x: Array, axis: Axes) -> Array:
    """Weights given for every element, or for the reduced axes alone, in the shape of `x`."""
    if weights.shape == x.shape:
        return weights
    axes = many_axes(axis, x.ndim)
    if axis is None or weights.shape != tuple(x.shape[each] for each in axes):
        raise ValueError(f"{name}: weights {weights.shape} do not fit {x.shape} along axis {axis}.")
    aligned = moveaxis(with_rank(weights, x.ndim), range(-len(axes), 0), axes)
    return layout.broadcast_to(aligned, x.shape)


def average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike = None, returned: bool = False,
    keepdims: bool = False,
) -> Any:  # fmt: skip
    """The weighted mean, and with `returned` the total of the weights too."""
    if weights is None:
        x = inexact("average", a)
        result = x.mean(axis, keepdims=keepdims)
        total = full((), math.prod(x.shape[each] for each in many_axes(axis, x.ndim)), result.dtype)
    else:
        x, weights = promote_inexact("average", a, weights)
        weights = _spread_weights("average", weights, x, axis)
        total = weights.sum(axis, keepdims=keepdims)
        result = (x * weights).sum(axis, keepdims=keepdims) / total
    return (result, layout.broadcast_to(total, result.shape)) if returned else result


def _as_rows(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` with these axes merged into a last one."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [x.shape[axis] for axis in kept] + [math.prod(x.shape[axis] for axis in axes)]
    return layout.reshape_to(layout.permute(x, [*kept, *axes]), shape)


def _interpolated(rows: Array, q: Array, count: Any, method: str) -> Array:
    """Quantiles of the first `count` elements of sorted rows. `q` runs along the last axis."""
    position = q * count - 1 if method == "inverted_cdf" else q * (count - 1)
    fraction = position - floor(position)
    low, high = (
        take_along_axis(rows, astype(each.clip(max=count - 1).clip(0), int), -1, "clip")
        for each in (floor(position), ceil(position))
    )
    if method == "linear":
        return astype(low, q.dtype) * (1 - fraction) + astype(high, q.dtype) * fraction
    if method == "midpoint":
        return (low + high) * 0.5
    if method == "nearest":
        return where(fraction <= 0.5, low, high)
    return low if method == "lower" else high


def _weighted(rows: Array, weights: Array, q: Array) -> Array:
    """The first element at which the running weight reaches each fraction of the total."""
    rows, weights = sorting.sort(
        rows, where(isnan(rows), 0, weights), axis=rows.ndim - 1, key_count=1
    )
    running = weights.cumsum(-1)[..., None, :]
    short = (running < q[..., None] * running[..., -1:]) | (running == 0)
    return take_along_axis(rows, short.sum(-1), -1, "clip")


def quantiles(
    name: str, a: ArrayLike, q: ArrayLike, axis: Axes, out: None, overwrite_input: bool,
    method: str, keepdims: bool, weights: ArrayLike = None,
) -> Array:  # fmt: skip
    """Every kind of quantile. Those whose name starts with 'nan' leave NaNs out."""
    if out is not None or overwrite_input:
        raise ValueError(f"{name} supports neither out= nor overwrite_input=.")
    if method not in _METHODS or (weights is not None and method != "inverted_cdf"):
        raise ValueError(f"{name} has the methods {_METHODS}; only the last takes weights.")
    x, q = require_kind(name, inexact(name, a), "f", ValueError), inexact(name, q)
    if q.ndim > 1:
        raise ValueError(f"{name} needs a scalar or a vector of fractions, got {q.type}.")
    axes = many_axes(axis, x.ndim)
    rows, fractions = (
        _as_rows(x, axes),
        converted(q.ravel(), dtypes.promote_types(q.dtype, np.float32)),
    )
    fractions = with_rank(fractions / 100 if "percentile" in name else fractions, rows.ndim)
    if not rows.shape[-1]:
        result = full((*rows.shape[:-1], q.size), np.nan, x.dtype)
    elif weights is not None:
        weights = _spread_weights(name, inexact(name, weights), x, axis)
        result = _weighted(rows, _as_rows(weights, axes), fractions)
    else:
        count = (~isnan(rows)).sum(-1, keepdims=True) if name.startswith("nan") else rows.shape[-1]
        result = _interpolated(rows.sort(), fractions, count, method)
    if not name.startswith("nan"):
        result = where(isnan(rows).any(-1, keepdims=True), np.nan, result)
    kept = [1 if each in axes else size for each, size in enumerate(x.shape)]
    shape = (*q.shape, *(kept if keepdims else rows.shape[:-1]))
    return converted(moveaxis(result, -1, 0).reshape(shape), x.dtype)


def quantile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike = None,
) -> Array:  # fmt: skip
    """The values below which the fractions `q` of the data lie."""
    return quantiles("quantile", a, q, axis, out, overwrite_input, method, keepdims, weights)


def percentile(
    a: ArrayLike, q: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike = None,
    out_sharding: Any = None,
) -> Array:  # fmt: skip
    """The values below which the percentages `q` of the data lie."""
    return quantiles("percentile", a, q, axis, out, overwrite_input, method, keepdims, weights)


def median(
    a: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:  # fmt: skip
    """The middle value, or the mean of the middle two."""
    return quantiles("median", a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)


def _variables(m: Array, rowvar: bool) -> Array:
    if m.ndim > 2:
        raise ValueError(f"cov needs at most two axes, got {m.type}.")
    return with_rank(m, 2) if rowvar or m.ndim < 2 else m.T


def _observation_weights(weights: ArrayLike, kinds: str, x: Array) -> Array:
    found = require_kind("cov", operand("cov", weights), kinds)
    if found.shape != x.shape[1:]:
        raise RuntimeError(f"cov needs one weight for each of {x.shape[1]} observations.")
    return converted(abs(found), dtypes.real_dtype(x.dtype))


def cov(
    m: ArrayLike, y: ArrayLike = None, rowvar: bool = True, bias: bool = False,
    ddof: int | None = None, fweights: ArrayLike = None, aweights: ArrayLike = None,
    dtype: Any = None,
) -> Array:  # fmt: skip
    """The covariance matrix of variables in rows, or with `rowvar=False` in columns."""
    if dtype is not None and not dtypes.issubdtype(dtype, np.inexact):
        raise ValueError(f"cov needs a floating-point or complex dtype, got {np.dtype(dtype)}.")
    parts = promote_inexact("cov", *([m] if y is None else [m, y]))
    x = concatenate([_variables(each, rowvar) for each in parts], 0, dtype)
    ddof = (0 if bias else 1) if ddof is None else ddof
    weights = reliability = full(x.shape[1], 1, dtypes.real_dtype(x.dtype))
    if aweights is not None:
        weights = reliability = _observation_weights(aweights, "biuf", x)
    if fweights is not None:
        weights = weights * _observation_weights(fweights, "iu", x)
    centre, total = average(x, 1, weights, keepdims=True), weights.sum()
    freedom = total - ddof * (weights * reliability).sum() / total
    x = x - centre
    return (x @ (x * weights[None]).T.conj() / freedom).squeeze()


def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, dtype: Any = None) -> Array:
    """The matrix of Pearson's correlation coefficients."""
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = sqrt(diag(covariance).real)
    result = covariance / deviations[:, None] / deviations[None]
    if result.type.kind == "c":
        return elementwise.make_complex(result.real.clip(-1, 1), result.imag.clip(-1, 1))
    return result.clip(-1, 1)
