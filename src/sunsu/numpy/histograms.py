"""Counting values in bins."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, DType
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.numpy.aliases import Placement
from sunsu.numpy.creation import asarray, astype, zeros
from sunsu.numpy.differences import between, diff
from sunsu.numpy.joining import stack
from sunsu.numpy.logic import isfinite, where
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import (
    converted,
    inexact,
    numeric,
    operand,
    promote_inexact,
    require_kind,
    static_int,
    static_values,
    widened,
)
from sunsu.numpy.ranges import arange, meshgrid
from sunsu.numpy.shapes import ravel
from sunsu.numpy.sorting import searchsorted

Bins: TypeAlias = ArrayLike | Sequence[ArrayLike]  # A count or edges, perhaps for each axis.
Ranges: TypeAlias = Sequence[Any] | None  # A pair of ends, perhaps for each axis.


def bincount(
    x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0, *,
    length: int | None = None, out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """How often each integer occurs. Negative ones count as 0, and `length` fixes the size."""
    x = require_kind("bincount", numeric("bincount", x), "iu")
    weights = asarray(1, int) if weights is None else operand("bincount", weights)
    if x.ndim != 1 or weights.shape not in ((), x.shape):
        raise ValueError(f"bincount needs vectors of one length: {x.type} and {weights.type}.")
    if length is None:
        known = static_values(x, "bincount without length=")
        length = max(static_int(minlength, "minlength"), int(known.max()) + 1 if x.size else 0)
    totals = widened(zeros(length, weights.dtype)).at[x.clip(0)]
    result = converted(totals.add(widened(weights), wrap_negative_indices=False), weights.dtype)
    return sharded_as(result, out_sharding)


@standard_modes()
def histogram_bin_edges(
    a: ArrayLike, bins: Bins = 10, range: Ranges = None, weights: ArrayLike | None = None
) -> Array:
    """The edges of equal bins that span the data or `range`; or `bins`, if it is a vector."""
    if isinstance(bins, str):
        raise NotImplementedError(f"bins must be a number or a vector of edges, not {bins!r}.")
    x = inexact("histogram_bin_edges", a)
    if (given := operand("histogram_bin_edges", bins)).ndim == 1:
        return astype(given, x.dtype)
    if range is None:
        range = [x.min(), x.max()] if x.size else [0, 1]
    ends = widened(asarray(range, x.dtype))
    if ends.shape != (2,):
        raise ValueError(f"range must be a pair of numbers, got {range}.")
    margin = where(ends[0] == ends[1], 0.5, 0)
    count = static_int(bins, "The number of bins")
    if count < 1:
        raise ValueError(f"A histogram needs at least one bin, got {count}.")
    low, high, steps = ends[0] - margin, ends[1] + margin, arange(count + 1)
    # Dividing last makes whole edges exact, which `linspace` does not, and data often lies on them.
    edges = low + (high - low) * steps / count
    edges = where(isfinite(edges), edges, between(low, high, astype(steps, low.dtype) / count))
    return converted(where(steps == count, high, edges), x.dtype, x.weak_type)


@standard_modes()
def _counts(
    columns: list[Array], edges: list[Array], weights: Array | None, density: bool | None,
    dtype: DType,
) -> Array:  # fmt: skip
    """Bins are closed on the left, and the last on the right too.

    Values are counted in integers, as adding 1 to a float stops changing it: from 256 in bfloat16.
    """
    index = tuple(
        where(x == each[-1], each.size - 1, searchsorted(each, x, "right")) - 1
        for x, each in zip(columns, edges)
    )
    dtype = dtype if weights is None else weights.dtype
    weights = asarray(1, int) if weights is None else widened(weights)
    empty = zeros([each.size - 1 for each in edges], weights.dtype)
    counts = empty.at[index].add(weights, wrap_negative_indices=False)
    if density:
        counts = counts / counts.sum()
        for widths in meshgrid(*map(diff, edges), sparse=True, indexing="ij"):
            counts = counts / widths
    return converted(counts, dtype)


def _with_weights(name: str, values: ArrayLike, weights: ArrayLike) -> tuple[Array, Array]:
    """Both in one precision. Complex weights leave the values real."""
    x, promoted = promote_inexact(name, values, weights)
    return x if operand(name, values).type.kind == "c" else x.real, promoted


def histogram(
    a: ArrayLike, bins: Bins = 10, range: Ranges = None, weights: ArrayLike | None = None,
    density: bool | None = None, out_sharding: Placement = None,
) -> tuple[Array, Array]:  # fmt: skip
    """The total weight in each bin, and the bins' edges."""
    x = inexact("histogram", a)
    if weights is not None:
        x, weights = _with_weights("histogram", a, weights)
        if x.shape != weights.shape:
            raise ValueError(f"histogram needs a weight for each value: {x.type}, {weights.type}.")
        weights = ravel(weights)
    edges = histogram_bin_edges(x, bins, range)
    return sharded_as(_counts([ravel(x)], [edges], weights, density, x.dtype), out_sharding), edges


def _listed(bins: Bins) -> list[Bins]:
    return list(bins) if isinstance(bins, Iterable) and getattr(bins, "shape", None) != () else []


def histogramdd(
    sample: ArrayLike, bins: Bins = 10, range: Ranges = None, weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, list[Array]]:  # fmt: skip
    """The histogram of points in rows, and the edges along each of their coordinates."""
    points = inexact("histogramdd", sample)
    if weights is not None:
        points, weights = _with_weights("histogramdd", sample, weights)
    if points.ndim != 2 or (weights is not None and weights.shape != points.shape[:1]):
        raise ValueError(f"histogramdd needs points in rows, with a weight each: {points.type}.")
    columns = list(points.T)
    counts = _listed(bins) or [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if not len(counts) == len(ranges) == len(columns):
        raise ValueError(f"histogramdd needs bins and a range for each of {len(columns)} axes.")
    edges = list(map(histogram_bin_edges, columns, counts, ranges))
    dtype = points.dtype if density else dtypes.default_int()
    return _counts(columns, edges, weights, density, dtype), edges


def histogram2d(
    x: ArrayLike, y: ArrayLike, bins: Bins = 10, range: Ranges = None,
    weights: ArrayLike | None = None, density: bool | None = None,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """The histogram of points in a plane, and the edges along x and y."""
    if len(_listed(bins)) > 2:
        bins = [asarray(bins)] * 2
    counts, (across, up) = histogramdd(stack([x, y], 1), bins, range, weights, density)
    return counts, across, up
