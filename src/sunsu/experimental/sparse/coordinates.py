"""Arithmetic on the coordinates of stored elements, which are one integer array for each axis.

A negative coordinate counts from the end. An element with any coordinate out of range is *padding*:
it is ignored, whatever its value. The padding that we write has each axis's size as its coordinate.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base.dtypes import BOOL, DType
from sunsu.engine.core import (
    Array,
    ArrayType,
    ConcreteArray,
    Shape,
    constant,
    from_buffer,
    user_source,
)
from sunsu.engine.primitives.elementwise import cast, like, minimum, select
from sunsu.engine.primitives.indexing import positions_along
from sunsu.engine.primitives.shape import broadcast_to, concatenate, counter_dtype, reshape_to
from sunsu.engine.transforms.vmap import vmap
from sunsu.numpy.indexing import fits, wrapped
from sunsu.numpy.modes import standard_modes

T = TypeVar("T")

# Some results have room for every pair of elements, as in JAX. Larger ones store less.
MOST_PAIRS = 1 << 24


def signed(index: Array, size: int) -> Array:
    """The same coordinates in a signed dtype of at least 32 bits."""
    if index.type.kind == "u":
        index = minimum(index, like(index, min(size, np.iinfo(index.dtype).max)))
    elif index.itemsize >= 4:
        return index
    return cast(index, counter_dtype(size))


class Located(NamedTuple):
    """Coordinates that count from the start, and where they are all in range."""

    columns: list[Array]
    inside: Array


def locate(columns: Sequence[Array], sizes: Sequence[int]) -> Located:
    columns = [wrapped(signed(column, size), size) for column, size in zip(columns, sizes)]
    tests = [fits(column, size - 1) for column, size in zip(columns, sizes)]
    return Located(columns, functools.reduce(operator.and_, tests or [constant(True, BOOL)]))


def columns_of(indices: Array) -> list[Array]:
    return [indices[..., axis] for axis in range(indices.shape[-1])]


def locate_rows(indices: Array, sizes: Sequence[int]) -> Located:
    """`locate`, for an array whose last axis runs over the coordinates of one element."""
    columns, inside = locate(columns_of(indices), sizes)
    return Located(columns, broadcast_to(inside, indices.shape[:-1]))


def check_range(largest: int, dtype: DType) -> None:
    if largest > np.iinfo(dtype).max:
        raise ValueError(
            f"{user_source()}: this sparse array needs indices up to {largest}, which {dtype} "
            "cannot hold. Use a wider index_dtype; int64 needs jax_enable_x64."
        )


def stacked(columns: Sequence[Array], shape: Shape, dtype: DType) -> Array:
    """The inverse of `columns_of`. The columns are broadcast to `shape`."""
    parts = [broadcast_to(cast(column, dtype), shape)[..., None] for column in columns]
    return concatenate(*parts, axis=len(shape)) if parts else jnp.zeros((*shape, 0), dtype)


def padded(located: Located, sizes: Sequence[int], dtype: DType) -> Array:
    """An array of indices in which the elements that are not inside are padding."""
    check_range(max(sizes, default=0), dtype)
    pairs = zip(located.columns, sizes)
    columns = [select(located.inside, cast(x, dtype), constant(size, dtype)) for x, size in pairs]
    return stacked(columns, located.inside.shape, dtype)


def only(kept: Array, data: Array) -> Array:
    """`data`, with zeros where `kept`, which has its leading axes, is false."""
    kept = reshape_to(kept, kept.shape + (1,) * (data.ndim - kept.ndim))
    return select(kept, data, like(data, 0))


def flat_position(columns: Sequence[Array], sizes: Sequence[int], shape: Shape) -> Array:
    """One coordinate, of this `shape`, for several axes that are merged in row-major order."""
    if len(columns) == 1:
        return broadcast_to(signed(columns[0], sizes[0]), shape)
    total, (columns, inside) = math.prod(sizes), locate(columns, sizes)
    position: Array = constant(0, counter_dtype(total))
    for column, size in zip(columns, sizes):
        position = position * like(position, size) + cast(column, position.dtype)
    return broadcast_to(select(inside, position, like(position, total)), shape)


def every_axis(indices: Array, shape: Shape) -> tuple[list[Array], Shape]:
    """Coordinates on the batch, sparse and dense axes, and the shape of the data."""
    *batch, count, sparse_rank = indices.shape
    dense = shape[len(batch) + sparse_rank :]
    whole = (*shape[: len(batch)], count, *dense)
    counters = [positions_along(axis, size, len(whole)) for axis, size in enumerate(whole)]
    own = [reshape_to(each, each.shape + (1,) * len(dense)) for each in columns_of(indices)]
    return [*counters[: len(batch)], *own, *counters[len(batch) + 1 :]], whole


@standard_modes()
def rows_from_pointers(pointers: Array, count: int) -> Array:
    """The row of each of `count` elements, given where each row starts and the last one ends."""
    pointers, rows = signed(pointers, count), len(pointers) - 1
    ends = jnp.zeros(count, counter_dtype(rows)).at[pointers[1:]].add(1, mode="drop")
    return jnp.where(jnp.arange(count) < pointers[0], rows, jnp.cumsum(ends, dtype=ends.dtype))


def pointers_from_rows(rows: Array, size: int) -> Array:
    """The inverse of `rows_from_pointers`, for sorted rows."""
    check_range(len(rows), rows.dtype)
    counts = jnp.zeros(size, rows.dtype).at[rows].add(1, mode="drop")
    return jnp.cumulative_sum(counts, dtype=rows.dtype, include_initial=True)


def over_batch(function: Callable[..., T], rank: int, *arrays: Array) -> T:
    """Map `function` over `rank` leading axes. An array of size 1 on one is shared along it."""
    if not rank:
        return function(*arrays)
    sizes = {len(x) for x in arrays}
    axes = tuple(None if len(x) == 1 and len(sizes) > 1 else 0 for x in arrays)
    operands = (x[0] if axis is None else x for x, axis in zip(arrays, axes))
    return vmap(lambda *parts: over_batch(function, rank - 1, *parts), axes)(*operands)


def is_known(*arrays: Array) -> bool:
    return all(isinstance(x, ConcreteArray) for x in arrays)


def equal_pairs(left: Located, right: Located) -> tuple[Array, Array]:
    """The numbers of all pairs of elements with equal coordinates, which must be known.

    This is a sort-merge join, so it costs only as much as the pairs that it finds. They come in the
    order of the left elements.
    """
    chosen = [np.flatnonzero(np.asarray(side.inside)) for side in (left, right)]
    keys = np.zeros(sum(map(len, chosen)), np.int64)
    for pair in zip(left.columns, right.columns):
        column = np.concatenate([np.asarray(x)[numbers] for x, numbers in zip(pair, chosen)])
        ranks = np.unique(keys, return_inverse=True)[1]  # Or several large axes would overflow.
        keys = ranks * (int(column.max(initial=0)) + 1) + column
    wanted, offered = np.split(keys, [len(chosen[0])])
    order = np.argsort(offered, kind="stable")
    first, last = (offered[order].searchsorted(wanted, side) for side in ("left", "right"))
    counts = last - first
    places = np.arange(counts.sum()) + np.repeat(last - counts.cumsum(), counts)
    numbers = np.repeat(chosen[0], counts), chosen[1][order[places]]
    dtype = counter_dtype(max(left.inside.size, right.inside.size))
    lefts, rights = (from_buffer(ArrayType(x.shape, dtype), x.astype(dtype)) for x in numbers)
    return lefts, rights
