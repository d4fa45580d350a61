"""Sorting, partitioning, and searching in sorted arrays. NaN sorts last, and -0.0 equals 0.0."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import is_symbolic_dim
from sunsu.engine.control.loops import fori_loop
from sunsu.engine.core import Array, ArrayLike, DTypeLike
from sunsu.engine.core.staging import is_staging
from sunsu.engine.primitives import indexing, sorting
from sunsu.engine.primitives import shape as layout
from sunsu.numpy.creation import zeros
from sunsu.numpy.joining import concatenate
from sunsu.numpy.logic import isnan, where
from sunsu.numpy.operands import (
    common_type,
    converted,
    filled_like,
    numeric,
    one_axis,
    operand,
    requested_dtype,
    require_kind,
    static_int,
)
from sunsu.numpy.reductions import flat_or_axis
from sunsu.numpy.shapes import flip, moveaxis

_Test: TypeAlias = Callable[[Array], Array]

_SHORT_TABLE = 8  # A search in so few entries compares with them all, and so needs no gather.


def _sortable(
    name: str, a: ArrayLike, axis: int | None, kind: None, order: None
) -> tuple[Array, int]:
    if kind is not None or order is not None:
        raise TypeError(f"{name} does not support kind= or order=. It is always stable.")
    return flat_or_axis(numeric(name, a, bools=True), axis)


def sort(
    a: ArrayLike, axis: int | None = -1, *, kind: None = None, order: None = None,
    stable: bool = True, descending: bool = False,
) -> Array:  # fmt: skip
    """`a` sorted along an axis, or flattened and sorted."""
    x, along = _sortable("sort", a, axis, kind, order)
    (result,) = sorting.sort(x, axis=along, key_count=1)
    return flip(result, along) if descending else result


def argsort(
    a: ArrayLike, axis: int | None = -1, *, kind: None = None, order: None = None,
    stable: bool = True, descending: bool = False, dtype: DTypeLike | None = None,
) -> Array:  # fmt: skip
    """The indices that would sort `a`. Equal elements keep their order, even descending."""
    x, along = _sortable("argsort", a, axis, kind, order)
    dtype = requested_dtype("argsort", int if dtype is None else dtype)
    if dtypes.KINDS[dtype] not in "iu":
        raise ValueError(f"argsort needs an integer dtype, got {dtype}.")
    if not descending:
        return sorting.argsort(x, along, dtype)
    return flip((x.shape[along] - 1) - sorting.argsort(flip(x, along), along, dtype), along)


def sort_complex(a: ArrayLike) -> Array:
    """`a` sorted along its last axis by real and then imaginary part, as complex numbers."""
    x = sort(a)
    return converted(x, dtypes.complex_dtype(x.dtype))


def lexsort(keys: Iterable[ArrayLike], axis: int = -1, *, batch_size: int = 16) -> Array:
    """The indices that sort by several keys, of which the last matters most, in a single pass."""
    columns = [operand("lexsort", each) for each in keys][::-1]
    if not columns:
        raise TypeError("lexsort needs at least one key.")
    if len({each.shape for each in columns}) > 1:
        raise ValueError(f"lexsort needs keys of one shape, got {[x.shape for x in columns]}.")
    shape = columns[0].shape
    if not shape:
        return zeros((), int)
    axis = one_axis(axis, len(shape))
    layout.check_positions("lexsort", shape[axis], dtypes.default_int())
    positions = layout.broadcast_to(layout.iota_along(dtypes.default_int(), shape, axis), shape)
    return sorting.sort(*columns, positions, axis=axis, key_count=len(columns))[-1]


def _rows(name: str, a: ArrayLike, kth: int, axis: int) -> tuple[Array, int]:
    x = moveaxis(require_kind(name, operand(name, a), "biuf", NotImplementedError), axis, -1)
    return x, one_axis(kth, x.shape[-1]) + 1


def partition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """The elements up to the kth in ascending order, then the others in descending order."""
    x, count = _rows("partition", a, kth, axis)
    x = sort(x)
    return moveaxis(concatenate([x[..., :count], flip(x[..., count:], -1)], -1), -1, axis)


def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """The indices of the elements up to the kth in ascending order, then the other indices."""
    x, count = _rows("argpartition", a, kth, axis)
    order = argsort(x, dtype=dtypes.I32)
    return moveaxis(concatenate([order[..., :count], sort(order[..., count:])], -1), -1, axis)


def top_k(
    a: ArrayLike, k: int, /, *, axis: int = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Array, Array]:
    """The `k` largest or smallest elements along an axis, in order, and their indices."""
    if mode not in ("largest", "smallest"):
        raise ValueError(f"top_k needs the mode 'largest' or 'smallest', got {mode!r}.")
    x = moveaxis(require_kind("top_k", operand("top_k", a), "biuf", ValueError), axis, -1)

    def ranked(y: Array) -> Array:
        return y if mode == "largest" else -y if y.type.kind == "f" else ~y

    values, indices = sorting.top_k(ranked(x), k=static_int(k, "The k of top_k"))
    return moveaxis(ranked(values), -1, axis), moveaxis(indices, -1, axis)


def comparable(name: str, first: ArrayLike, second: ArrayLike) -> list[Array]:
    """Two arrays in their common dtype, or in a wider one if integers would wrap around in it."""
    arrays = operand(name, first), operand(name, second)
    dtype, _ = common_type(name, arrays)
    if all(each.type.kind in "iu" for each in arrays):
        holding_both = np.promote_types(arrays[0].dtype, arrays[1].dtype)
        dtype = holding_both if holding_both.kind in "iu" else dtype
    return [converted(each, dtype) for each in arrays]


def _precedes(x: Array, y: Array) -> Array:
    """Strictly before, in the order of `sort`."""
    if x.type.kind == "c":
        return _precedes(x.real, y.real) | (~_precedes(y.real, x.real) & _precedes(x.imag, y.imag))
    return (x < y) | (isnan(y) & ~isnan(x)) if x.type.kind == "f" else x < y


def _test_against(values: Array, side: str) -> _Test:
    """What tells whether each value goes after an entry, except a real NaN on the right side.

    Real numbers need a single comparison, as joining two costs more than the rest of a step.
    """
    if values.type.kind != "f":
        return lambda x: _precedes(x, values) if side == "left" else ~_precedes(values, x)
    if side == "right":
        return lambda x: x <= values
    # A NaN goes after all entries but NaNs, which are also those that stay below 1 if capped at 0.
    is_nan = isnan(values)
    cap, limit = where(is_nan, 0, values), where(is_nan, 1, values)
    return lambda x: where(x > cap, cap, x) < limit


def _bisected(table: Array, is_after: _Test, at: Callable[[int], Array]) -> Array:
    def halved(_: object, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        middle = (low + high) >> 1
        after = is_after(indexing.take(table, middle))
        return where(after, middle, low), where(after, high, middle)

    # A search that has ended stays where it is, so a symbolic size gets levels enough for any.
    levels = 31 if is_symbolic_dim(table.size) else table.size.bit_length()
    ends = at(0), at(table.size)
    if is_staging():  # In a loop, the loads of a level do not wait for each other.
        return fori_loop(0, levels, halved, ends)[1]
    for level in range(levels):
        ends = halved(level, ends)
    return ends[1]


def _decided(table: Array, is_after: _Test, at: Callable[[int], Array]) -> Array:
    """The tree of the decisions that `_bisected` makes, so the same even for an unsorted table."""

    def between(passed: int, high: int) -> Array:
        if high == passed + 1:
            return at(high)
        middle = (max(passed, 0) + high) // 2
        return where(is_after(table[middle]), between(middle, high), between(passed, middle))

    return between(-1, table.size)


def searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None, *,
    method: str = "scan",
) -> Array:  # fmt: skip
    """Where to insert `v` in the sorted vector `a`. Every `method` is a binary search here."""
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted needs side 'left' or 'right', got {side!r}.")
    if method not in ("scan", "scan_unrolled", "sort", "compare_all"):
        raise ValueError(f"searchsorted has no method {method!r}.")
    table, values = comparable("searchsorted", a, v)
    if table.ndim != 1:
        raise ValueError(f"searchsorted needs a sorted vector, got {table.type}.")
    if sorter is not None:
        table = table[operand("searchsorted", sorter)]
    dtype = dtypes.canonicalize_dtype(layout.counter_dtype(table.size))
    layout.check_positions("searchsorted", table.size + 1, dtype)
    working = layout.counter_dtype(2 * table.size + 1)  # Narrow, if it holds the sum of two ends.
    is_short = not is_symbolic_dim(table.size) and table.size <= _SHORT_TABLE

    def at(position: int) -> Array:
        return filled_like(values, position, working, values.shape)

    found = (_decided if is_short else _bisected)(table, _test_against(values, side), at)
    if side == "right" and values.type.kind == "f":
        found = where(isnan(values), at(table.size), found)
    return converted(found, dtype)


def digitize(
    x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None
) -> Array:
    """The bin in which each value falls, for edges that rise or that fall."""
    edges, side, method = operand("digitize", bins), "left" if right else "right", method or "scan"
    rising = searchsorted(edges, x, side, method=method)
    if not edges.size:
        return rising
    falling = edges.size - searchsorted(edges[::-1], x, side, method=method)
    return where(edges[-1] >= edges[0], rising, falling)
