"""Calculus on samples: differences, slopes, integrals and interpolation."""

import math
from typing import Any

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, Axis
from sunsu.engine.primitives import indexing, sorting
from sunsu.engine.primitives import shape as layout
from sunsu.numpy.creation import astype
from sunsu.numpy.joining import concatenate
from sunsu.numpy.logic import isfinite, isinf, isnan, where
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import (
    converted,
    inexact,
    many_axes,
    one_axis,
    operand,
    promote_inexact,
    replaced,
    require_kind,
    static_int,
    widened,
)
from sunsu.numpy.shapes import moveaxis, ravel, with_rank
from sunsu.numpy.sorting import searchsorted


def _part(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return x[(slice(None),) * axis + (slice(start, stop),)]


def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The differences between neighbours along an axis, taken `n` times."""
    x, n = operand("diff", a), static_int(n, "The n of diff")
    if n < 0:
        raise ValueError(f"diff needs an order that is not negative, got {n}.")
    if not n:
        return layout.distinct(x)
    axis = one_axis(axis, x.ndim)
    parts = [operand("diff", each) for each in (prepend, x, append) if each is not None]
    edge = replaced(x.shape, axis, 1)
    if len(parts) > 1:
        x = concatenate([y if y.ndim else layout.broadcast_to(y, edge) for y in parts], axis)
    for _ in range(n):
        later, earlier = _part(x, axis, 1, None), _part(x, axis, None, -1)
        x = later != earlier if x.type.kind == "b" else later - earlier
    return x


def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Array:
    """The differences between neighbours in the flattened array, between optional extra values."""
    x = ravel(ary)
    parts = [each for each in (to_begin, x[1:] - x[:-1], to_end) if each is not None]
    return converted(concatenate(parts, None, x.dtype), x.dtype, x.weak_type)


def _slope(x: Array, spacing: Array, axis: int) -> Array:
    if x.shape[axis] < 2:
        raise ValueError(f"gradient needs two or more samples along axis {axis} of {x.type}.")
    if spacing.shape not in ((), (x.shape[axis],)):
        raise ValueError(f"gradient needs a scalar or {x.shape[axis]} coordinates: {spacing.type}.")
    if not spacing.ndim:
        slopes = diff(x, axis=axis) / spacing
        inner = (_part(x, axis, 2, None) - _part(x, axis, None, -2)) * 0.5 / spacing
    else:
        steps = moveaxis(with_rank(diff(spacing), x.ndim), -1, axis)
        slopes = diff(x, axis=axis) / steps
        before, after = _part(steps, axis, None, -1), _part(steps, axis, 1, None)
        inner = after * _part(slopes, axis, None, -1) + before * _part(slopes, axis, 1, None)
        inner = inner / (before + after)
    return concatenate([_part(slopes, axis, None, 1), inner, _part(slopes, axis, -1, None)], axis)


def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axis = None, edge_order: int | None = None
) -> Any:
    """Slopes of samples by central differences, given each axis's spacing or coordinates."""
    if edge_order is not None:
        raise NotImplementedError("gradient does not support edge_order; its edges are of order 1.")
    x, *spacings = promote_inexact("gradient", f, *(varargs or [1]))
    axes = many_axes(axis, x.ndim)
    if len(spacings) not in (1, len(axes)):
        raise TypeError(f"gradient got {len(spacings)} spacings for {len(axes)} axes.")
    pairs = zip(map(widened, spacings * len(axes)), axes)
    slopes = [converted(_slope(widened(x), *each), x.dtype, x.weak_type) for each in pairs]
    return slopes[0] if len(slopes) == 1 else slopes


@standard_modes()
def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Array:
    """The integral of samples at the points `x`, or `dx` apart, by the trapezoid rule."""
    if x is None:
        heights = inexact("trapezoid", y)
        steps = moveaxis(with_rank(operand("trapezoid", dx), heights.ndim), axis, -1)
    else:
        heights, points = promote_inexact("trapezoid", y, x)
        steps = diff(points if points.ndim == 1 else moveaxis(points, axis, -1))
    halves = 0.5 * moveaxis(heights, axis, -1)  # Halved first, so that no sum of two overflows.
    return (steps * (halves[..., 1:] + halves[..., :-1])).sum(-1)


@standard_modes()
def unwrap(
    p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1,
    period: Array | float = 2 * math.pi,
) -> Array:  # fmt: skip
    """`p` with whole periods added, so that no jump exceeds `discont` or half a period."""
    x = require_kind("unwrap", operand("unwrap", p), "biuf", ValueError)
    whole = x.type.kind in "iu" and operand("unwrap", period).type.kind in "iu"
    x, half = (x, period // 2) if whole else (inexact("unwrap", x), period / 2)
    axis = one_axis(axis, x.ndim)
    jumps = diff(x, axis=axis)
    reduced = (jumps + half) % period - half
    ambiguous = (reduced == -half) & (jumps > 0)
    reduced = where(ambiguous & (period % 2 == 0) if whole else ambiguous, half, reduced)
    corrections = where(abs(jumps) < (half if discont is None else discont), 0, reduced - jumps)
    return concatenate(
        [_part(x, axis, 0, 1), _part(x, axis, 1, None) + corrections.cumsum(axis)], axis
    )


def between(low: Array, high: Array, fraction: Array) -> Array:
    """The value that lies `fraction` of the way from `low` to `high`.

    Stepping from the nearer end makes both ends exact, and keeps a constant constant. Where the
    step is not finite, because an end is infinite or huge, the ends are weighted instead.
    """
    usable = isfinite(high - low)
    rise = where(usable, high - low, 0)
    fraction = where(isinf(fraction) & (high == low), 0, fraction)
    stepped = where(fraction < 0.5, low + fraction * rise, high - (1 - fraction) * rise)
    low, high = where(usable | (fraction == 1), 0, low), where(usable | (fraction == 0), 0, high)
    return where(usable, stepped, low * (1 - fraction) + high * fraction)


def _fraction(x: Array, low: Array, high: Array) -> Array:
    """How far `x` is along the way from `low` to `high`, which may coincide or be infinite."""
    width = high * 0.5 - low * 0.5  # The whole of it could overflow.
    jumps = (abs(width) < float(dtypes.finfo(x.dtype).tiny)) | ~isfinite(width)
    offset = where(jumps, 0, x * 0.5 - low * 0.5)
    arrived = (x >= high) | (isinf(low) & (x > low))
    return where(
        jumps, where(isnan(x), x, astype(arrived, x.dtype)), offset / where(jumps, 1, width)
    )


def _periodic(points: Array, values: Array, period: Array) -> tuple[Array, Array]:
    """The samples moved into one period, with a neighbour from the next period at each end."""
    points, values = sorting.sort(points % period, values, axis=0, key_count=1)
    points = concatenate([points[-1:] - period, points, points[:1] + period])
    return points, concatenate([values[-1:], values, values[:1]])


@standard_modes(promoted=("x", "xp"))
def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: ArrayLike | str | None = None,
    right: ArrayLike | str | None = None, period: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """Linear interpolation of the samples `fp` at the rising points `xp`.

    `left` and `right` are the values beyond the ends, or 'extrapolate'.
    """
    (x, points), values = promote_inexact("interp", x, xp), inexact("interp", fp)
    require_kind("interp", x, "f", ValueError)
    if points.shape != values.shape or points.ndim != 1 or not points.size:
        raise ValueError(f"interp needs two vectors of one length: {points.type}, {values.type}.")
    if any(isinstance(each, str) and each != "extrapolate" for each in (left, right)):
        raise ValueError("The only string that interp takes for left or right is 'extrapolate'.")
    if period is not None:
        if np.ndim(period):
            raise ValueError(f"interp needs a scalar period, got shape {np.shape(period)}.")
        cycle = abs(operand("interp", period))
        x, (points, values) = x % cycle, _periodic(points, values, cycle)
        left = right = "extrapolate"
    upper = searchsorted(points, x, "right").clip(1, points.size - 1)
    x0, x1, f0, f1 = (indexing.take(y, i) for y in (points, values) for i in (upper - 1, upper))
    given, beyond = {0: left, -1: right}, {0: x < points[0], -1: x > points[-1]}
    fills = {end: value for end, value in given.items() if not isinstance(value, str)}
    for end in fills:
        x = where(beyond[end], points[end], x)  # Or a far point would put NaN into the gradient.
    result = between(f0, f1, _fraction(x, x0, x1))
    for end, value in fills.items():
        result = where(beyond[end], values[end] if value is None else value, result)
    return result
