"""Elementwise products and sums over axes, for `BCOO`."""

import math
from collections.abc import Callable, Sequence

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike, Shape, user_source
from sunsu.engine.primitives.indexing import take
from sunsu.engine.primitives.shape import pad_axis, permute, reshape_to
from sunsu.experimental.sparse.bcoo import BCOO, values_at
from sunsu.experimental.sparse.coordinates import (
    MOST_PAIRS,
    Located,
    columns_of,
    only,
    over_batch,
    padded,
    stacked,
)
from sunsu.experimental.sparse.layouts import more_sparse, unshared
from sunsu.experimental.sparse.ordering import grouped
from sunsu.experimental.sparse.shapes import by_role
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import many_axes


@standard_modes()
def combined_with_dense(operation: Callable[..., Array], mat: BCOO, x: Array) -> Array:
    """`operation(stored value, element of x there)`, for an `x` that broadcasts to `mat`."""
    if not x.ndim:
        return operation(mat.data, x)
    if jnp.broadcast_shapes(mat.shape, x.shape) != mat.shape:
        raise NotImplementedError(
            f"{user_source()}: {mat} would have to be broadcast to be multiplied by {x.type}."
        )
    x = reshape_to(x, (1,) * (mat.ndim - x.ndim) + x.shape)
    columns, inside = mat._located()
    pairs = zip(columns, x.shape[mat.n_batch :])
    columns = [jnp.zeros_like(column) if size == 1 else column for column, size in pairs]
    others = values_at(stacked(columns, inside.shape, jnp.result_type(int, *columns)), x)
    ones = only(~inside, jnp.ones_like(others))  # So that padding is never divided by zero.
    return operation(mat.data, only(inside, others) + ones)


def bcoo_multiply_dense(sp_mat: BCOO, v: ArrayLike) -> Array:
    """The `data` of `sp_mat * v`, which has the indices of `sp_mat`."""
    return combined_with_dense(jnp.multiply, sp_mat, jnp.asarray(v))


def _all_pairs(lhs: BCOO, rhs: BCOO, sizes: Shape) -> tuple[Array, Array]:
    """The products of the pairs of elements that meet, and padding for those that do not."""
    (left, left_inside), (right, right_inside) = lhs._located(), rhs._located()
    meet = left_inside[:, None] & right_inside
    for x, y, *extents in zip(left, right, lhs.shape, rhs.shape):
        meet &= x[:, None] == y if 1 not in extents else True
    lefts, rights = jnp.nonzero(meet, size=meet.size)
    found = jnp.arange(meet.size) < meet.sum()
    columns = [jnp.maximum(x[lefts], y[rights]) for x, y in zip(left, right)]
    indices = padded(Located(columns, found), sizes, jnp.result_type(lhs.indices, rhs.indices))
    return only(found, lhs.data[lefts] * rhs.data[rights]), indices


def _shared_positions(lhs: BCOO, rhs: BCOO, sizes: Shape) -> tuple[Array, Array]:
    """One product for each index that both have, found by sorting the two together."""
    groups, count = grouped(jnp.concatenate([lhs.indices, rhs.indices]), sizes), lhs.nse + rhs.nse
    is_left = jnp.arange(count) < lhs.nse
    both = groups.totals(is_left, count) & groups.totals(~is_left, count)
    (chosen,) = jnp.nonzero(both, size=min(lhs.nse, rhs.nse))
    found = jnp.arange(len(chosen)) < both.sum()
    left = groups.totals(pad_axis(lhs.data, 0, 0, rhs.nse), count)
    right = groups.totals(pad_axis(rhs.data, 0, lhs.nse, 0), count)
    indices = take(groups.distinct_indices(sizes, count), chosen)
    indices = padded(Located(columns_of(indices), found), sizes, indices.dtype)
    return only(found, take(left, chosen) * take(right, chosen)), indices


@standard_modes()
def bcoo_multiply_sparse(lhs: BCOO, rhs: BCOO) -> BCOO:
    """The elementwise product. It stores `lhs.nse * rhs.nse` elements, unless that is millions."""
    if lhs.ndim != rhs.ndim:
        raise TypeError(f"{user_source()}: cannot multiply {lhs} and {rhs}, whose ranks differ.")
    shape = jnp.broadcast_shapes(lhs.shape, rhs.shape)
    rank, n_dense = min(lhs.n_batch, rhs.n_batch), min(lhs.n_dense, rhs.n_dense)
    lhs, rhs = more_sparse(lhs, rank, n_dense), more_sparse(rhs, rank, n_dense)
    sorts = lhs.nse * rhs.nse > MOST_PAIRS and lhs.sparse_shape == rhs.sparse_shape

    def member(*parts: Array) -> tuple[Array, Array]:
        factors = BCOO(parts[:2], shape=lhs.shape[rank:]), BCOO(parts[2:], shape=rhs.shape[rank:])
        return (_shared_positions if sorts else _all_pairs)(*factors, shape[rank:][: lhs.n_sparse])

    return BCOO(over_batch(member, rank, lhs.data, lhs.indices, rhs.data, rhs.indices), shape=shape)


def bcoo_reduce_sum(mat: BCOO, *, axes: Sequence[int]) -> BCOO:
    """The sum over `axes`. It only forgets indices, and leaves the adding to their duplicates."""
    axes = sorted(many_axes(tuple(axes), mat.ndim))
    batch, own, trailing = by_role(mat, axes)
    mat = unshared(mat) if batch else mat
    columns, inside = mat._located()
    data = only(inside, mat.data.sum(trailing)) if columns else mat.data.sum(trailing)
    kept = [column for axis, column in enumerate(columns) if axis not in own]
    indices = stacked(kept, inside.shape, mat.indices.dtype)
    others = [axis for axis in range(mat.n_batch) if axis not in batch]
    nse = mat.nse * math.prod(mat.shape[axis] for axis in batch)

    def merged(x: Array) -> Array:
        x = permute(x, (*others, *batch, *range(mat.n_batch, x.ndim)))
        return x.reshape(*x.shape[: len(others)], nse, *x.shape[mat.n_batch + 1 :])

    shape = [size for axis, size in enumerate(mat.shape) if axis not in axes]
    return BCOO((merged(data), merged(indices)), shape=shape)
