"""Changing which axes of a `BCOO` are batch, sparse and dense, and how many elements it stores."""

import math
import operator
import warnings

import sunsu.numpy as jnp
from sunsu.engine.core import Array, user_source
from sunsu.engine.primitives.shape import broadcast_to, move_axis, pad_axis
from sunsu.experimental.sparse.base import SparseEfficiencyError, SparseEfficiencyWarning
from sunsu.experimental.sparse.bcoo import BCOO, sparse_rank
from sunsu.experimental.sparse.coordinates import (
    check_range,
    every_axis,
    locate_rows,
    only,
    stacked,
)
from sunsu.numpy.modes import standard_modes


def unshared(mat: BCOO) -> BCOO:
    """The same array, in which each member of the batch has its own data and indices."""
    data, indices = (
        broadcast_to(x, mat.batch_shape + x.shape[mat.n_batch :]) for x in (mat.data, mat.indices)
    )
    return mat._with(data=data, indices=indices)


def with_nse(mat: BCOO, nse: int) -> BCOO:
    """The same array, with more padding."""
    if nse == mat.nse:
        return mat
    check_range(max(mat.sparse_shape, default=0), mat.indices.dtype)
    shape = (*mat.indices.shape[:-2], nse - mat.nse, mat.n_sparse)
    padding = broadcast_to(jnp.array(mat.sparse_shape, mat.indices.dtype), shape)
    data = pad_axis(mat.data, mat.n_batch, 0, nse - mat.nse)
    return BCOO((data, jnp.concatenate([mat.indices, padding], -2)), shape=mat.shape)


def more_sparse(mat: BCOO, n_batch: int = 0, n_dense: int = 0) -> BCOO:
    """The same array with at most so many batch and dense axes. The others become sparse."""
    n_batch, n_dense = min(n_batch, mat.n_batch), min(n_dense, mat.n_dense)
    if (n_batch, n_dense) == (mat.n_batch, mat.n_dense):
        return mat
    end, dtype = mat.ndim - n_dense, mat.indices.dtype
    check_range(max(mat.shape[n_batch:end]) - 1, dtype)
    columns, listed = every_axis(mat.indices, mat.shape[:end])
    outline, dense = (*listed[:n_batch], math.prod(listed[n_batch:])), mat.shape[end:]
    indices = stacked(columns[n_batch:], listed, dtype).reshape(*outline, end - n_batch)
    data = broadcast_to(mat.data, listed + dense).reshape(outline + dense)
    return BCOO((data, indices), shape=mat.shape)


@standard_modes()
def _spread(data: Array, index: Array, size: int, axis: int) -> Array:
    """`data` with a new `axis`, along which each element is zero except at its `index`."""
    (position,), _ = locate_rows(index[..., None], (size,))
    spread = only(position[..., None] == jnp.arange(size), jnp.expand_dims(data, index.ndim))
    return move_axis(spread, index.ndim, axis)


def _less_sparse(mat: BCOO, n_batch: int, n_dense: int) -> BCOO:
    data, indices = mat.data, mat.indices
    for size in mat.shape[mat.ndim - n_dense : mat.ndim - mat.n_dense][::-1]:
        data, indices = _spread(data, indices[..., -1], size, mat.n_batch + 1), indices[..., :-1]
    for axis in range(mat.n_batch, n_batch):
        data = _spread(data, indices[..., 0], mat.shape[axis], axis)
        indices = jnp.expand_dims(indices[..., 1:], axis)
    result = BCOO((data, indices), shape=mat.shape)
    return unshared(result) if n_batch > mat.n_batch else result


def bcoo_update_layout(
    mat: BCOO, *, n_batch: int | None = None, n_dense: int | None = None,
    on_inefficient: str | None = "error",
) -> BCOO:  # fmt: skip
    """The same array with other numbers of batch and dense axes.

    A new batch or dense axis multiplies the storage by its size. `on_inefficient` says what
    happens then: "error", "warn" or None.
    """
    n_batch = mat.n_batch if n_batch is None else operator.index(n_batch)
    n_dense = mat.n_dense if n_dense is None else operator.index(n_dense)
    sparse_rank(mat.shape, n_batch, n_dense)
    if on_inefficient not in ("error", "warn", None):
        raise ValueError(f"on_inefficient must be 'error', 'warn' or None, not {on_inefficient!r}.")
    if (n_batch, n_dense) == (mat.n_batch, mat.n_dense):
        return mat
    new = mat.shape[mat.n_batch : n_batch] + mat.shape[mat.ndim - n_dense : mat.ndim - mat.n_dense]
    if on_inefficient and math.prod(new) > 1:
        message = (
            f"{user_source()}: with n_batch={n_batch} and n_dense={n_dense}, {mat} stores "
            f"{math.prod(new)} times as much. Pass on_inefficient=None if that is intended."
        )
        if on_inefficient == "error":
            raise SparseEfficiencyError(message)
        warnings.warn(message, SparseEfficiencyWarning, stacklevel=2)
    return _less_sparse(more_sparse(mat, n_batch, n_dense), n_batch, n_dense)
