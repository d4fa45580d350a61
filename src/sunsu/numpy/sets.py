"""Arrays as sets. A result's size depends on the values, so tracing needs a static `size=`."""

import math
from typing import Any, NamedTuple

import numpy as np

from sunsu.engine.base.sizes import min_dim
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.creation import asarray, astype, full, ones, zeros
from sunsu.numpy.joining import concatenate
from sunsu.numpy.logic import isnan, where
from sunsu.numpy.operands import operand, promote
from sunsu.numpy.ranges import arange
from sunsu.numpy.selection import result_size, true_positions
from sunsu.numpy.shapes import moveaxis, ravel, with_rank
from sunsu.numpy.sorting import comparable, lexsort, searchsorted

_FEW_TO_COMPARE = 32  # Up to this many test elements, comparing with each beats sorting them.


class UniqueAllResult(NamedTuple):
    """The result of `unique_all`."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    """The result of `unique_counts`."""

    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    """The result of `unique_inverse`."""

    values: Array
    inverse_indices: Array


def _runs(x: Array, equal_nan: bool = True) -> tuple[Array, Array]:
    """The order that sorts the slices of `x`, and which of them then differ from the one before."""
    rows = x.reshape(x.shape[0], math.prod(x.shape[1:]))
    if equal_nan and x.type.kind == "c":
        rows = where(isnan(rows), math.nan, rows)
    order = lexsort(rows.T[::-1]) if rows.shape[1] else arange(x.shape[0])
    rows = rows[order]
    differs = rows[1:] != rows[:-1]
    if equal_nan:
        differs &= ~(isnan(rows[1:]) & isnan(rows[:-1]))
    return order, concatenate([ones(min_dim(x.shape[0], 1), bool), differs.any(1)])


def _padded(x: Array, positions: Array, fill_value: ArrayLike) -> Array:
    """The slices of `x` at `positions`. Those past its end give `fill_value`."""
    fill = astype(asarray(fill_value) if np.ndim(fill_value) else fill_value, x.dtype)
    if not x.shape[0]:
        return full((positions.size, *x.shape[1:]), fill)
    return where((positions < x.shape[0]).reshape(-1, *[1] * (x.ndim - 1)), x[positions], fill)


def _unique(
    name: str, x: Array, equal_nan: bool, size: int | None, fill_value: ArrayLike | None
) -> UniqueAllResult:
    order, starts = _runs(x, equal_nan)
    size = result_size(name, size, starts)
    if size and not x.shape[0] and fill_value is None:
        raise ValueError(f"{name} of an empty array needs a fill_value to reach size {size}.")
    bounds = true_positions(starts, size + 1)
    first = where(bounds[:-1] < x.shape[0], bounds[:-1], 0)
    indices = _padded(order, first, 0)
    values = x[indices] if fill_value is None else _padded(x[order], bounds[:-1], fill_value)
    inverse = zeros(x.shape[0], int).at[order].set(starts.cumsum() - 1)
    return UniqueAllResult(values, indices, inverse, bounds[1:] - bounds[:-1])


def unique(
    ar: ArrayLike, return_index: bool = False, return_inverse: bool = False,
    return_counts: bool = False, axis: int | None = None, *, equal_nan: bool = True,
    size: int | None = None, fill_value: ArrayLike | None = None, sorted: bool = True,
) -> Any:  # fmt: skip
    """The distinct elements, or slices along an axis, sorted. Padding defaults to the smallest."""
    x = operand("unique", ar)
    slices = ravel(x) if axis is None else moveaxis(x, axis, 0)
    values, indices, inverse, counts = _unique("unique", slices, equal_nan, size, fill_value)
    if axis is None:
        inverse = inverse.reshape(x.shape)
    else:
        values = moveaxis(values, 0, axis)
    wanted = zip((return_index, return_inverse, return_counts), (indices, inverse, counts))
    extras = [each for flag, each in wanted if flag]
    return (values, *extras) if extras else values


def unique_all(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueAllResult:
    """Distinct values, their first indices, the inverse and counts. Each NaN is distinct."""
    found = unique(x, True, True, True, equal_nan=False, size=size, fill_value=fill_value)
    return UniqueAllResult(*found)


def unique_counts(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueCountsResult:
    """Distinct values and how often each occurs."""
    found = unique_all(x, size=size, fill_value=fill_value)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueInverseResult:
    """Distinct values, and the index into them that rebuilds `x`."""
    found = unique_all(x, size=size, fill_value=fill_value)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """Distinct values. Each NaN is distinct."""
    return unique(x, equal_nan=False, size=size, fill_value=fill_value)


def isin(
    element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False,
    *, method: str = "auto",
) -> Array:  # fmt: skip
    """Which elements are among `test_elements`."""
    if method not in ("auto", "compare_all", "binary_search", "sort"):
        raise ValueError(f"isin has no method {method!r}.")
    x, tests = comparable("isin", element, ravel(test_elements))
    if method == "compare_all" or tests.size <= _FEW_TO_COMPARE:
        found = (x[..., None] == with_rank(tests, x.ndim + 1)).any(-1)
    else:
        tests = tests.sort()
        found = tests[searchsorted(tests, x)] == x
    return ~found if invert else found


def _distinct(x: Array, assume_unique: bool) -> Array:
    """A mask of the first occurrence of each value."""
    if assume_unique:
        return ones(x.size, bool)
    order, starts = _runs(x)
    return zeros(x.size, bool).at[order].set(starts)


def _chosen(
    name: str, x: Array, mask: Array, size: int | None, fill_value: ArrayLike | None
) -> tuple[Array, Array]:
    """The masked values in order, and their positions. Padding defaults to the first of them."""
    order = x.argsort()
    positions = true_positions(mask[order], result_size(name, size, mask))
    if fill_value is None:
        fill_value = _padded(x[order], positions[:1], 0)
    return _padded(x[order], positions, fill_value), _padded(order, positions, x.size)


def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """The values that are in either array, sorted."""
    return unique(concatenate([ar1, ar2], None), size=size, fill_value=fill_value)


def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False, *,
    size: int | None = None, fill_value: ArrayLike | None = None,
) -> Any:  # fmt: skip
    """The values that are in both arrays, sorted, and perhaps their first index in each."""
    x, y = promote("intersect1d", ravel(ar1), ravel(ar2))
    found = [
        _chosen(
            "intersect1d", own, _distinct(own, assume_unique) & isin(own, other), size, fill_value
        )
        for own, other in [(x, y), (y, x)][: 1 + return_indices]
    ]
    return (*found[0], found[1][1]) if return_indices else found[0][0]


def setdiff1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, *, size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The values of `ar1` that are not in `ar2`: sorted, unless they are assumed unique."""
    x = ravel(ar1) if assume_unique else ravel(ar1).sort()
    mask = _distinct(x, assume_unique) & isin(x, ar2, invert=True)
    positions = true_positions(mask, result_size("setdiff1d", size, mask))
    return _padded(x, positions, 0 if fill_value is None else fill_value)


def setxor1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, *, size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The values that are in exactly one of the arrays, sorted."""
    x, y = promote("setxor1d", ravel(ar1), ravel(ar2))
    masks = [_distinct(a, assume_unique) & isin(a, b, invert=True) for a, b in ((x, y), (y, x))]
    return _chosen("setxor1d", concatenate([x, y]), concatenate(masks), size, fill_value)[0]
