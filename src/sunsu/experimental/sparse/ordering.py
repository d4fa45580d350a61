"""Sorting the stored elements, and merging those with equal indices."""

import functools
import math
import operator
from typing import NamedTuple

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array, Shape
from sunsu.engine.primitives.elementwise import like, select
from sunsu.engine.primitives.indexing import take
from sunsu.experimental.sparse.bcoo import BCOO, stored_count
from sunsu.experimental.sparse.coordinates import (
    Located,
    flat_position,
    locate_rows,
    over_batch,
    padded,
    stacked,
)


def _reordered(data: Array, order: Array) -> Array:
    return take(data, order) if len(order) else data


def _sorted(columns: list[Array], sizes: Shape, count: int) -> tuple[list[Array], Array]:
    """Coordinates in row-major order, and where each element came from. None may be negative."""
    keys, radices = columns, [size + 1 for size in sizes]
    if math.prod(radices) < 2**63:  # One key sorts much faster than several.
        keys = [flat_position(list(map(jnp.minimum, columns, sizes)), radices, (count,))]
    order = lax.sort((*keys, jnp.arange(count, dtype="int32")), num_keys=len(keys))[-1]
    return [_reordered(column, order) for column in columns], order


def bcoo_sort_indices(mat: BCOO) -> BCOO:
    """The same elements in row-major order."""

    def member(indices: Array) -> tuple[Array, Array]:
        pairs = zip(locate_rows(indices, mat.sparse_shape).columns, mat.sparse_shape)
        columns = [select(x < 0, like(x, size), x) for x, size in pairs]
        columns, order = _sorted(columns, mat.sparse_shape, mat.nse)
        return stacked(columns, order.shape, indices.dtype), order

    indices, order = over_batch(member, mat.n_batch, mat.indices)
    data = over_batch(_reordered, mat.n_batch, mat.data, order)
    return mat._with(data=data, indices=indices, indices_sorted=True)


class Groups(NamedTuple):
    """Elements, sorted so that equal indices are neighbours, and with the padding last."""

    order: Array  # The number of each element before the sorting.
    indices: Array
    is_first: Array  # Whether it starts a group. Padding never does.
    groups: Array  # The number of its group, or -1 for padding.

    @property
    def distinct(self) -> Array:
        """How many groups there are."""
        return self.is_first.sum(-1)

    def totals(self, data: Array, nse: int) -> Array:
        """The sum of `data`, which is not sorted, over each of the first `nse` groups."""
        zeros = jnp.zeros_like(data, data.dtype, (nse, *data.shape[1:]))
        terms = _reordered(data, self.order)
        return zeros.at[self.groups].add(terms, mode="drop", wrap_negative_indices=False)

    def distinct_indices(self, sizes: Shape, nse: int) -> Array:
        """The index of each of the first `nse` groups, and then padding."""
        blank = jnp.zeros((nse, len(sizes)), self.indices.dtype)
        firsts = jnp.where(self.is_first, self.groups, nse)
        columns = locate_rows(blank.at[firsts].set(self.indices, mode="drop"), sizes).columns
        return padded(Located(columns, jnp.arange(nse) < self.distinct), sizes, blank.dtype)


def grouped(indices: Array, sizes: Shape) -> Groups:
    """Group the elements of one member of a batch."""
    columns, inside = locate_rows(indices, sizes)
    count, pairs = len(indices), zip(columns, sizes)
    columns, order = _sorted([select(inside, x, like(x, size)) for x, size in pairs], sizes, count)
    changes = (column != jnp.roll(column, 1) for column in columns)
    inside = jnp.arange(count) < inside.sum()
    is_first = inside & functools.reduce(operator.or_, changes, jnp.arange(count) == 0)
    groups = jnp.where(inside, jnp.cumsum(is_first, dtype="int32") - 1, -1)
    return Groups(order, stacked(columns, (count,), indices.dtype), is_first, groups)


def bcoo_sum_duplicates(mat: BCOO, nse: int | None = None) -> BCOO:
    """The same array with sorted and unique indices, cut off or padded to `nse` elements.

    By default there are just enough. Under `jit`, `nse` must be given.
    """
    sizes, rank = mat.sparse_shape, mat.n_batch
    groups = over_batch(lambda indices: grouped(indices, sizes), rank, mat.indices)
    count = stored_count("sum_duplicates", 1 if nse is None and not sizes else nse, groups.distinct)
    data = over_batch(lambda x, *parts: Groups(*parts).totals(x, count), rank, mat.data, *groups)
    indices = over_batch(lambda *each: Groups(*each).distinct_indices(sizes, count), rank, *groups)
    return BCOO((data, indices), shape=mat.shape, indices_sorted=True, unique_indices=True)


def first_occurrences(mat: BCOO) -> Array:
    """Which elements have an index that no earlier one has."""

    def member(indices: Array) -> Array:
        groups = grouped(indices, mat.sparse_shape)
        return jnp.zeros(mat.nse, bool).at[groups.order].set(groups.is_first)

    return over_batch(member, mat.n_batch, mat.indices)


def zeros_as_padding(mat: BCOO) -> BCOO:
    """The same array, in which the elements that are zero wherever they are used are padding."""
    nonzero = (mat.data != 0).any(range(mat.n_batch + 1, mat.data.ndim))
    sharing = [axis for axis in range(mat.n_batch) if mat.indices.shape[axis] == 1]
    columns, inside = mat._located()
    kept = Located(columns, inside & nonzero.any(sharing, keepdims=True))
    return BCOO((mat.data, padded(kept, mat.sparse_shape, mat.indices.dtype)), shape=mat.shape)
