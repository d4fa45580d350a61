"""Windows of a `BCOO`. The elements outside become padding, so that no size depends on values."""

import math
from collections.abc import Sequence

import numpy as np

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import EAGER, Array, ArrayLike, Shape, use_trace, user_source
from sunsu.engine.primitives import indexing
from sunsu.engine.primitives import shape as dense
from sunsu.engine.primitives.elementwise import like
from sunsu.engine.transforms.vmap import vmap
from sunsu.experimental.sparse.base import dense_result
from sunsu.experimental.sparse.bcoo import BCOO
from sunsu.experimental.sparse.coordinates import (
    MOST_PAIRS,
    Located,
    equal_pairs,
    is_known,
    locate,
    locate_rows,
    only,
    signed,
)
from sunsu.experimental.sparse.layouts import unshared, with_nse
from sunsu.experimental.sparse.ordering import bcoo_sum_duplicates
from sunsu.experimental.sparse.shapes import rebuilt
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import static_ints


def _cut(x: Array, axis: int, start: int | Array, size: int, stride: int) -> Array:
    if isinstance(start, Array):
        return lax.dynamic_slice_in_dim(x, start, size, axis)
    return dense.slice_axis(x, axis, start, min(start + size * stride, x.shape[axis]), stride)


@standard_modes()
def _window(mat: BCOO, starts: Sequence[int | Array], shape: Shape, strides: Shape) -> BCOO:
    """A window that lies inside `mat`. It stores no more elements than it has positions."""
    data, indices, spans = mat.data, mat.indices, list(zip(starts, shape, strides))
    first, end = mat.n_batch, mat.n_batch + mat.n_sparse
    for axis, span in enumerate(spans[:first]):
        data, indices = (
            _cut(x, axis, *span) if x.shape[axis] == mat.shape[axis] else x for x in (data, indices)
        )
    for axis, span in enumerate(spans[end:], first + 1):
        data = _cut(data, axis, *span)
    columns, inside = locate_rows(indices, mat.sparse_shape)
    for axis, (start, size, stride) in enumerate(spans[first:end]):
        offset = columns[axis] - start
        columns[axis] = offset // stride if stride > 1 else offset
        inside &= (offset >= 0) & (columns[axis] < size) & (columns[axis] * stride == offset)
    result = rebuilt(mat, only(inside, data) if columns else data, Located(columns, inside), shape)
    if columns and mat.nse > (positions := math.prod(result.sparse_shape)):
        result = bcoo_sum_duplicates(result, positions)
    return BCOO((result.data, result.indices), shape=shape)


def bcoo_slice(
    mat: BCOO, *, start_indices: Sequence[int], limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> BCOO:  # fmt: skip
    """As `lax.slice`."""
    starts, limits, steps = (
        static_ints(tuple(each), "A bound of bcoo_slice")
        for each in (start_indices, limit_indices, [1] * mat.ndim if strides is None else strides)
    )
    result = dense_result(dense.slice_, mat, starts=starts, limits=limits, strides=steps)
    return _window(mat, starts, result.shape, steps)


def _clipped_window(mat: BCOO, starts: dict[int, Array], sizes: Shape) -> BCOO:
    fitting = {
        axis: jnp.clip(signed(start, mat.shape[axis]), 0, mat.shape[axis] - sizes[axis])
        for axis, start in starts.items()
    }
    return _window(mat, [fitting.get(axis, 0) for axis in range(mat.ndim)], sizes, (1,) * mat.ndim)


def bcoo_dynamic_slice(
    mat: BCOO, start_indices: Sequence[ArrayLike], slice_sizes: Sequence[int]
) -> BCOO:
    """As `lax.dynamic_slice`."""
    sizes = static_ints(tuple(slice_sizes), "The size of a dynamic slice")
    starts = [jnp.asarray(start) for start in start_indices]
    if len(starts) != mat.ndim or any(start.ndim for start in starts):
        raise TypeError(f"{user_source()}: a slice of {mat} needs a scalar start for each axis.")
    axes = tuple(range(mat.ndim))
    dense_result(indexing.gather, mat, *starts, axes=axes, sizes=sizes, mode="clip")
    return _clipped_window(mat, dict(enumerate(locate(starts, mat.shape).columns)), sizes)


def _joined_slices(mat: BCOO, starts: dict[int, Array], sizes: Shape) -> BCOO:
    """Slices at known positions, which store as many elements as the fullest of them needs."""
    with use_trace(EAGER):
        columns, inside = mat._located()
        wanted = [jnp.clip(start, 0, mat.shape[axis] - 1) for axis, start in starts.items()]
        count = len(wanted[0])
        keys = Located(wanted, jnp.ones(count, bool)), Located([columns[a] for a in starts], inside)
        slices, elements = map(np.asarray, equal_pairs(*keys))
    slots = np.arange(len(slices)) - slices.searchsorted(slices)
    table = np.full((count, slots.max(initial=0) + 1), mat.nse, elements.dtype)
    table[slices, slots] = elements
    mat = with_nse(mat, mat.nse + 1)
    columns, inside = locate_rows(mat.indices[table], mat.sparse_shape)
    columns = [like(x, 0) if axis in starts else x for axis, x in enumerate(columns)]
    return rebuilt(mat, mat.data[table], Located(columns, inside), (count, *sizes))


def gather(mat: BCOO, *indices: Array, axes: Shape, sizes: Shape, mode: str) -> BCOO:
    """The `gather` primitive. The axes of its indices become batch axes."""
    if mode == "drop":
        raise NotImplementedError("A sparse array cannot be indexed with mode='fill'.")
    batch = indexing.batch_shape(indices) if indices else ()
    if not batch:
        return _clipped_window(mat, dict(zip(axes, indices)), sizes)
    starts = {axis: dense.broadcast_to(x, batch).ravel() for axis, x in zip(axes, indices)}
    whole = tuple(1 if axis in axes else size for axis, size in enumerate(mat.shape))
    joins = sizes == whole and not mat.n_batch and max(axes) < mat.n_sparse
    is_large = math.prod(batch) * mat.nse > MOST_PAIRS
    if joins and is_large and is_known(mat.indices, *starts.values()):
        result = _joined_slices(mat, starts, sizes)
    else:
        result = unshared(vmap(lambda each: _clipped_window(mat, each, sizes))(starts))
    parts = [x.reshape(batch + x.shape[1:]) for x in (result.data, result.indices)]
    return BCOO(parts, shape=batch + sizes)
