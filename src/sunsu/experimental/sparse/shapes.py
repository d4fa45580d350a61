"""Moving the elements of a `BCOO`. On sparse axes that is arithmetic on the indices.

Arguments are checked by the type rules of the dense primitives.
"""

import bisect
import itertools
import math
import operator
from collections.abc import Sequence

import sunsu.numpy as jnp
from sunsu.engine.core import Array, Shape, user_source
from sunsu.engine.primitives import shape as dense
from sunsu.engine.primitives.elementwise import cast, divide, like, remainder
from sunsu.experimental.sparse.base import dense_result, dense_type
from sunsu.experimental.sparse.bcoo import BCOO
from sunsu.experimental.sparse.coordinates import (
    Located,
    columns_of,
    flat_position,
    locate_rows,
    only,
    padded,
    stacked,
)
from sunsu.experimental.sparse.layouts import bcoo_update_layout, unshared, with_nse
from sunsu.numpy.operands import many_axes, static_ints


def by_role(mat: BCOO, axes: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
    """These axes as batch axes, as columns of `indices`, and as dense axes of `data`."""
    first, end = mat.n_batch, mat.n_batch + mat.n_sparse
    return (
        [axis for axis in axes if axis < first],
        [axis - first for axis in axes if first <= axis < end],
        [axis - mat.n_sparse + 1 for axis in axes if axis >= end],
    )


def rebuilt(mat: BCOO, data: Array, located: Located, shape: Shape) -> BCOO:
    """An array of this shape, with the index dtype of `mat`. What is not inside becomes padding."""
    sizes = shape[located.inside.ndim - 1 :][: len(located.columns)]
    data = data if sizes else only(located.inside, data)  # No index is left to mark padding.
    return BCOO((data, padded(located, sizes, mat.indices.dtype)), shape=shape)


def keeps_roles(mat: BCOO, permutation: Sequence[int]) -> bool:
    """Whether a permutation moves batch, sparse and dense axes only among themselves."""
    ends = mat.n_batch, mat.n_batch + mat.n_sparse
    return all(sorted(permutation[:end]) == list(range(end)) for end in ends)


def bcoo_transpose(mat: BCOO, *, permutation: Sequence[int]) -> BCOO:
    """As `lax.transpose`. Batch, sparse and dense axes can only move among themselves."""
    order = static_ints(tuple(permutation), "A permutation of axes")
    shape = dense_result(dense.transpose, mat, permutation=order).shape
    if not keeps_roles(mat, order):
        raise NotImplementedError(
            f"{user_source()}: the permutation {order} mixes the batch, sparse and dense axes of "
            f"{mat}. Make them all sparse with update_layout(n_batch=0, n_dense=0)."
        )
    batch, own, trailing = by_role(mat, order)
    data = dense.permute(mat.data, (*batch, mat.n_batch, *trailing))
    indices = dense.permute(mat.indices, (*batch, mat.n_batch, mat.n_batch + 1))
    if own != sorted(own):
        indices = stacked([indices[..., axis] for axis in own], indices.shape[:-1], indices.dtype)
    return BCOO((data, indices), shape=shape, unique_indices=mat.unique_indices)


def bcoo_rev(operand: BCOO, dimensions: Sequence[int]) -> BCOO:
    """As `lax.rev`."""
    axes = static_ints(dimensions, "The dimensions of rev")
    dense_result(dense.reverse, operand, axes=axes)
    batch, own, trailing = by_role(operand, axes)
    columns, inside = locate_rows(jnp.flip(operand.indices, batch), operand.sparse_shape)
    for axis in own:
        columns[axis] = operand.sparse_shape[axis] - 1 - columns[axis]
    data = jnp.flip(operand.data, batch + trailing)
    return rebuilt(operand, data, Located(columns, inside), operand.shape)


def bcoo_squeeze(arr: BCOO, *, dimensions: Sequence[int]) -> BCOO:
    """As `lax.squeeze`."""
    axes = many_axes(tuple(dimensions), arr.ndim)
    if any(arr.shape[axis] != 1 for axis in axes):
        raise ValueError(f"{user_source()}: cannot squeeze out axes {axes} of {arr}: not size 1.")
    batch, own, trailing = by_role(arr, axes)
    shape = tuple(size for axis, size in enumerate(arr.shape) if axis not in axes)
    data, indices = dense.squeeze(arr.data, batch + trailing), dense.squeeze(arr.indices, batch)
    if not own:
        return arr._with(data=data, indices=indices, shape=shape)
    columns, inside = locate_rows(indices, arr.sparse_shape)
    kept = [column for axis, column in enumerate(columns) if axis not in own]
    # Without an index, padding turns into zeros, which are duplicates.
    unique = arr.unique_indices and bool(kept)
    return rebuilt(arr, data, Located(kept, inside), shape)._with(unique_indices=unique)


def _roles_after_reshape(mat: BCOO, shape: Shape) -> tuple[int, int]:
    """Where the new sparse axes start and end. An axis of size 1 takes the earlier role."""
    products = list(itertools.accumulate(shape, operator.mul))
    ends = []
    for role, end in (("batch", mat.n_batch), ("dense", mat.n_batch + mat.n_sparse)):
        size = math.prod(mat.shape[:end])
        if size not in (1, *products):
            raise ValueError(
                f"{user_source()}: the new shape {shape} cannot mix the {role} and sparse axes of "
                f"{mat}. Make them all sparse with update_layout(n_batch=0, n_dense=0)."
            )
        ends.append(bisect.bisect_right(products, size))
    return ends[0], ends[1]


def bcoo_reshape(
    mat: BCOO, *, new_sizes: Sequence[int], dimensions: Sequence[int] | None = None,
    sharding: object = None,
) -> BCOO:  # fmt: skip
    """As `lax.reshape`. The new shape must keep batch, sparse and dense axes apart."""
    shape = static_ints(tuple(new_sizes), "A new shape")
    dense_result(dense.reshape, mat, shape=shape)
    if not mat.size:
        parts = jnp.zeros(0, mat.dtype), jnp.zeros((0, len(shape)), mat.indices.dtype)
        return BCOO(parts, shape=shape)
    mat = unshared(mat if dimensions is None else bcoo_transpose(mat, permutation=dimensions))
    first, end = _roles_after_reshape(mat, shape)
    outline = (*shape[:first], mat.nse)
    columns, inside = mat._located()
    position = flat_position(columns, mat.sparse_shape, inside.shape).reshape(outline)
    columns = []
    for size in shape[first:end][::-1]:
        columns.insert(0, remainder(position, like(position, size)))
        position = divide(position, like(position, size))
    data = mat.data.reshape(outline + shape[end:])
    return rebuilt(mat, data, Located(columns, inside.reshape(outline)), shape)


def bcoo_broadcast_in_dim(
    mat: BCOO, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], sharding: object = None
) -> BCOO:
    """As `lax.broadcast_in_dim`. New axes before the sparse ones are batch axes."""
    shape, places = static_ints(tuple(shape), "A shape"), tuple(broadcast_dimensions)
    if len(places) != mat.ndim or list(places) != sorted(set(places) & set(range(len(shape)))):
        raise ValueError(f"{user_source()}: cannot place the axes of {mat} at {places} in {shape}.")
    sizes = dict(zip(places, mat.shape))
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    dense.broadcast.infer(dense_type(mat).with_shape(aligned), shape=shape)
    first, end = ((*places, len(shape))[at] for at in (mat.n_batch, mat.n_batch + mat.n_sparse))
    if aligned[first:end] != shape[first:end]:
        raise NotImplementedError(
            f"{user_source()}: broadcasting {mat} to {shape} would repeat it along sparse axes."
        )
    mat, outline = unshared(mat), (*shape[:first], mat.nse)
    data = mat.data.reshape(*aligned[:first], mat.nse, *aligned[end:])
    indices = mat.indices.reshape(*aligned[:first], mat.nse, mat.n_sparse)
    own, zero = dict(zip(places[mat.n_batch :], columns_of(indices))), like(indices, 0)
    indices = stacked([own.get(axis, zero) for axis in range(first, end)], outline, indices.dtype)
    return BCOO((dense.broadcast_to(data, outline + shape[end:]), indices), shape=shape)


def _with_one_layout(operands: Sequence[BCOO]) -> list[BCOO]:
    """A leading axis of size 1 may be a batch axis or not, so it follows the other operands."""
    if {x.n_batch for x in operands} == {0, 1}:
        n_batch = int(all(len(x) == 1 for x in operands if not x.n_batch))
        operands = [bcoo_update_layout(x, n_batch=n_batch) for x in operands]
    if len({(x.n_batch, x.n_dense) for x in operands}) > 1:
        raise ValueError(
            f"{user_source()}: cannot join {operands}, whose numbers of batch or dense axes "
            "differ. See update_layout."
        )
    return [unshared(x) for x in operands]


def joined(operands: Sequence[BCOO], shape: Shape) -> BCOO:
    """An array that stores the elements of all the operands, one after the other."""
    operands = _with_one_layout(operands)
    axis = operands[0].n_batch
    data = dense.concatenate(*(x.data for x in operands), axis=axis)
    return BCOO((data, jnp.concatenate([x.indices for x in operands], axis)), shape=shape)


def _placed(mat: BCOO, axis: int, offset: int, shape: Shape) -> BCOO:
    """`mat` at `offset` along a sparse or dense axis of an array that is otherwise zero."""
    _, own, trailing = by_role(mat, [axis])
    if trailing:
        data = dense.pad_axis(mat.data, trailing[0], offset, shape[axis] - offset - mat.shape[axis])
        return BCOO((data, mat.indices), shape=shape)
    columns, inside = mat._located()
    columns[own[0]] = cast(columns[own[0]], dense.counter_dtype(shape[axis])) + offset
    return rebuilt(mat, mat.data, Located(columns, inside), shape)


def bcoo_concatenate(operands: Sequence[BCOO], *, dimension: int) -> BCOO:
    """As `lax.concatenate`."""
    if not operands or not all(isinstance(x, BCOO) for x in operands):
        raise ValueError(f"{user_source()}: bcoo_concatenate joins only BCOO arrays: {operands}.")
    axis = operator.index(dimension)
    shape = dense_result(dense.concatenate, *operands, axis=axis).shape
    operands = _with_one_layout(operands)
    if axis >= operands[0].n_batch:
        offsets = itertools.accumulate((x.shape[axis] for x in operands), initial=0)
        return joined([_placed(x, axis, at, shape) for x, at in zip(operands, offsets)], shape)
    operands = [with_nse(x, max(each.nse for each in operands)) for x in operands]
    data = dense.concatenate(*(x.data for x in operands), axis=axis)
    return BCOO((data, jnp.concatenate([x.indices for x in operands], axis)), shape=shape)
