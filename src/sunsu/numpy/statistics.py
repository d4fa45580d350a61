"""Weighted averages, quantiles and covariances."""

import math
from typing import Any

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, Axis, DTypeLike, constant
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import elementwise, sorting
from sunsu.engine.primitives import shape as layout
from sunsu.numpy.aliases import Placement
from sunsu.numpy.creation import full, ones_like
from sunsu.numpy.differences import between
from sunsu.numpy.joining import concatenate
from sunsu.numpy.logic import isnan, where
from sunsu.numpy.maths import ceil, floor, frexp, ldexp, sqrt
from sunsu.numpy.matrices import diag
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import (
    converted,
    inexact,
    many_axes,
    operand,
    promote_inexact,
    require_kind,
    widened,
)
from sunsu.numpy.selection import take_along_axis
from sunsu.numpy.shapes import moveaxis, with_rank

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest", "inverted_cdf")
_FLOAT32_ROUNDING = 2.0**-23
_MOST_SLACK = 2.0**-8  # Less than the 0.01 by which a whole percentage can miss a whole rank.


def _spread_weights(name: str, weights: Array, x: Array, axis: Axis) -> Array:
    """Weights given for every element, or for the reduced axes alone, in the shape of `x`."""
    if weights.shape == x.shape:
        return weights
    axes = many_axes(axis, x.ndim)
    if axis is None or weights.shape != tuple(x.shape[each] for each in axes):
        raise ValueError(f"{name}: weights {weights.shape} do not fit {x.shape} along axis {axis}.")
    aligned = moveaxis(with_rank(weights, x.ndim), range(-len(axes), 0), axes)
    return layout.broadcast_to(aligned, x.shape)


def average(
    a: ArrayLike, axis: Axis = None, weights: ArrayLike | None = None, returned: bool = False,
    keepdims: bool = False,
) -> Any:  # fmt: skip
    """The weighted mean, and with `returned` the total of the weights too."""
    if weights is None:
        x = inexact("average", a)
        result = x.mean(axis, keepdims=keepdims)
        total = full((), math.prod(x.shape[each] for each in many_axes(axis, x.ndim)), result.dtype)
    else:
        x, weights = promote_inexact("average", a, weights)
        weights = _spread_weights("average", widened(weights), x, axis)
        total = weights.sum(axis, keepdims=keepdims)
        result = converted((widened(x) * weights).sum(axis, keepdims=keepdims) / total, x.dtype)
        total = converted(total, x.dtype)
    return (result, layout.broadcast_to(total, result.shape)) if returned else result


def _as_rows(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` with these axes merged into a last one."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [x.shape[axis] for axis in kept] + [math.prod(x.shape[axis] for axis in axes)]
    return layout.reshape_to(layout.permute(x, [*kept, *axes]), shape)


def _interpolated(rows: Array, q: Array, whole: int, count: Array, method: str) -> Array:
    """Quantiles at `q / whole` of the first `count` elements of sorted rows.

    Ranks are worked out in float64, which holds any count. One that misses a whole number by no
    more than the rounding of a float32 `q` could explain is taken to be that number.
    """
    rounding = _FLOAT32_ROUNDING if q.itemsize < 8 else 0.0
    q, last = converted(q, dtypes.F64), converted(count, dtypes.F64) - 1
    position = q * (last + 1) / whole - 1 if method == "inverted_cdf" else q * last / whole
    slack = ((abs(position) + 1) * rounding).clip(max=_MOST_SLACK)
    below, above = floor(position + slack), ceil(position - slack)
    counter = layout.counter_dtype(rows.shape[-1])
    low, high = (
        take_along_axis(rows, converted(each.clip(max=last).clip(0), counter), -1, "clip")
        for each in (below, above)
    )
    if method == "linear":
        return between(low, high, converted(position - below, rows.dtype))
    if method == "midpoint":
        return low * 0.5 + high * 0.5
    if method == "nearest":
        return where(position - below <= 0.5 + slack, low, high)
    return low if method == "lower" else high


def _weighted(rows: Array, weights: Array, q: Array, whole: int) -> Array:
    """The first element at which the running weight reaches `q / whole` of the total."""
    rows, weights = sorting.sort(
        rows, where(isnan(rows), 0, weights), axis=rows.ndim - 1, key_count=1
    )
    running = widened(weights).cumsum(-1)[..., None, :]
    short = (running < q[..., None] * running[..., -1:] / whole) | (running == 0)
    return take_along_axis(rows, short.sum(-1), -1, "clip")


@standard_modes()
def quantiles(
    name: str, a: ArrayLike, q: ArrayLike, axis: Axis, out: None, overwrite_input: bool,
    method: str, keepdims: bool, weights: ArrayLike | None = None,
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
    rows, whole = widened(_as_rows(x, axes)), 100 if "percentile" in name else 1
    shares = with_rank(widened(q.ravel()), rows.ndim)
    if not rows.shape[-1]:
        result = full((*rows.shape[:-1], q.size), np.nan, x.dtype)
    elif weights is not None:
        weights = _spread_weights(name, inexact(name, weights), x, axis)
        result = _weighted(rows, _as_rows(weights, axes), shares, whole)
    else:
        count: Array = constant(rows.shape[-1], dtypes.I64)
        if name.startswith("nan"):
            count = (~isnan(rows)).sum(-1, keepdims=True)
        result = _interpolated(rows.sort(), shares, whole, count, method)
    if not name.startswith("nan"):
        result = where(isnan(rows).any(-1, keepdims=True), np.nan, result)
    kept = [1 if each in axes else size for each, size in enumerate(x.shape)]
    shape = (*q.shape, *(kept if keepdims else rows.shape[:-1]))
    return converted(moveaxis(result, -1, 0).reshape(shape), x.dtype)


def quantile(
    a: ArrayLike, q: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike | None = None,
    out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """The values below which the fractions `q` of the data lie."""
    result = quantiles("quantile", a, q, axis, out, overwrite_input, method, keepdims, weights)
    return sharded_as(result, out_sharding)


def percentile(
    a: ArrayLike, q: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False,
    method: str = "linear", keepdims: bool = False, *, weights: ArrayLike | None = None,
    out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """The values below which the percentages `q` of the data lie."""
    result = quantiles("percentile", a, q, axis, out, overwrite_input, method, keepdims, weights)
    return sharded_as(result, out_sharding)


def median(
    a: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:  # fmt: skip
    """The middle value, or the mean of the middle two."""
    return quantiles("median", a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)


def _variables(m: ArrayLike, y: ArrayLike | None, rowvar: bool, dtype: DTypeLike | None) -> Array:
    """One row of observations for each variable."""
    if dtype is not None and not dtypes.issubdtype(dtype, np.inexact):
        raise ValueError(f"cov needs a floating-point or complex dtype, got {np.dtype(dtype)}.")
    parts = promote_inexact("cov", *([m] if y is None else [m, y]))
    if any(each.ndim > 2 for each in parts):
        raise ValueError(f"cov needs at most two axes, got {[str(each.type) for each in parts]}.")
    return concatenate([with_rank(x, 2) if rowvar or x.ndim < 2 else x.T for x in parts], 0, dtype)


def _observation_weights(weights: ArrayLike, kinds: str, x: Array) -> Array:
    found = require_kind("cov", operand("cov", weights), kinds)
    if found.shape != x.shape[1:]:
        raise RuntimeError(f"cov needs one weight for each of {x.shape[1]} observations.")
    return converted(abs(found), dtypes.real_dtype(x.dtype))


@standard_modes()
def _covariance(
    x: Array, ddof: int, fweights: ArrayLike | None = None, aweights: ArrayLike | None = None
) -> Array:
    weights = reliability = full(x.shape[1], 1, dtypes.real_dtype(x.dtype))
    if aweights is not None:
        weights = reliability = _observation_weights(aweights, "biuf", x)
    if fweights is not None:
        weights = weights * _observation_weights(fweights, "iu", x)
    centre, total = average(x, 1, weights, keepdims=True), weights.sum()
    freedom = total - ddof * (weights * reliability).sum() / total
    x = x - centre
    return (x @ (x * weights).T.conj() / freedom).squeeze()


def cov(
    m: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, bias: bool = False,
    ddof: int | None = None, fweights: ArrayLike | None = None, aweights: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> Array:  # fmt: skip
    """The covariance matrix of variables in rows, or with `rowvar=False` in columns."""
    x, ddof = _variables(m, y, rowvar, dtype), (0 if bias else 1) if ddof is None else ddof
    return converted(_covariance(widened(x), ddof, fweights, aweights), x.dtype)


@standard_modes(promoted=("x", "y"))
def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: DTypeLike | None = None
) -> Array:
    """The matrix of Pearson's correlation coefficients."""
    rows = _variables(x, y, rowvar, dtype)
    dtype, rows = rows.dtype, widened(rows)
    # The scale of a variable makes no difference, but its square could overflow or vanish.
    largest = elementwise.stop_gradient(abs(rows).max(1, keepdims=True, initial=0))
    limit = dtypes.finfo(dtype).maxexp - 2
    scale = ldexp(ones_like(largest), -frexp(largest)[1].clip(-limit, limit))
    covariance = _covariance(rows * scale, 1)
    if not covariance.ndim:
        return converted(covariance / covariance, dtype)
    deviations = sqrt(diag(covariance).real)
    result = covariance / deviations[:, None] / deviations
    if result.type.kind == "c":
        return elementwise.make_complex(result.real.clip(-1, 1), result.imag.clip(-1, 1))
    return converted(result.clip(-1, 1), dtype)
