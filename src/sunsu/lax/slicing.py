"""Reading and replacing one rectangular part of an array, at fixed or at traced positions."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from sunsu.engine.base.settings import active
from sunsu.engine.base.sizes import max_dim, min_dim
from sunsu.engine.core import Array, ArrayLike, as_array, constant
from sunsu.engine.primitives import indexing, shape
from sunsu.engine.primitives.checks import check_index
from sunsu.numpy.indexing import wrapped
from sunsu.numpy.operands import converted, countable, one_axis, replaced, static_int, static_ints

Starts: TypeAlias = Array | np.ndarray | Sequence[ArrayLike]


def slice(
    operand: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """The part between fixed bounds, which must lie inside the array."""
    starts = static_ints(start_indices, "The start of lax.slice (use lax.dynamic_slice)")
    limits = static_ints(limit_indices, "The limit of lax.slice (use lax.dynamic_slice)")
    steps = (1,) * len(starts) if strides is None else static_ints(strides, "A stride")
    return shape.slice_(operand, starts=starts, limits=limits, strides=steps)


def slice_in_dim(
    operand: ArrayLike,
    start_index: int | None,
    limit_index: int | None,
    stride: int = 1,
    axis: int = 0,
) -> Array:
    """`slice` along one axis. Negative bounds count from the end, and None means an end."""
    x = as_array(operand)
    axis = one_axis(axis, x.ndim)
    bounds = 0 if start_index is None else start_index, x.shape[axis]
    bounds = bounds if limit_index is None else (bounds[0], limit_index)
    start, limit = (
        bound + x.shape[axis] if bound < 0 else bound
        for bound in static_ints(bounds, "A bound of lax.slice_in_dim")
    )
    return shape.unshared(
        shape.slice_axis(x, axis, start, limit, static_int(stride, "A stride")), x
    )


def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The slice at a fixed index along one axis."""
    x, index = as_array(operand), static_int(index, "The index of lax.index_in_dim")
    axis = one_axis(axis, x.ndim)
    size = x.shape[axis]
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}.")
    result = shape.slice_axis(x, axis, index % size, index % size + 1)
    return shape.unshared(result, x) if keepdims else shape.squeeze(result, [axis])


def _start(name: str, index: ArrayLike, extent: int, wraps: bool) -> Array:
    """One start as a scalar array, counted from the front."""
    if isinstance(index, int | np.integer) and not isinstance(index, bool):
        if index < 0 and not wraps:
            raise ValueError(f"{name} got the index {index} with allow_negative_indices=False.")
        start = int(index) + extent if index < 0 else int(index)
        return constant(max_dim(0, min_dim(start, extent)), shape.counter_dtype(extent))
    index = as_array(index)
    if index.ndim or index.type.kind not in "iu":
        raise TypeError(f"{name} needs start indices that are integer scalars, not {index.type}.")
    return wrapped(index, extent) if wraps else index


def _starts(
    name: str,
    x: Array,
    indices: Starts,
    allow_negative: bool | Sequence[bool],
    sizes: Sequence[int],
) -> list[Array]:
    if not isinstance(indices, Sequence) and np.ndim(indices) != 1:
        raise ValueError(f"{name} needs a sequence or a vector of start indices.")
    flags = allow_negative if isinstance(allow_negative, Sequence) else [allow_negative] * x.ndim
    if not len(indices) == len(flags) == x.ndim:
        raise ValueError(
            f"{name} needs a start index for each axis of {x.type}, not {len(indices)}."
        )
    starts = [_start(name, *each) for each in zip(indices, x.shape, flags)]
    if len(sizes) != x.ndim or not all(0 <= size <= limit for size, limit in zip(sizes, x.shape)):
        raise TypeError(f"{name}: a slice of shape {tuple(sizes)} does not fit in {x.type}.")
    if active.settings.sunsu_check_bounds:
        for axis, index in enumerate(indices):
            check_index(index, axis, x.shape[axis], sizes[axis], flags[axis])
    return starts


def dynamic_slice(
    operand: ArrayLike,
    start_indices: Starts,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """A part of fixed size at a traced position, which is moved if the part would not fit."""
    x, sizes = as_array(operand), static_ints(slice_sizes, "The size of a dynamic slice")
    starts = _starts("lax.dynamic_slice", x, start_indices, allow_negative_indices, sizes)
    return shape.unshared(indexing.dynamic_slice(x, starts, sizes), x)


def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: Starts,
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """`operand` with `update` at a traced position, which is moved if it would not fit."""
    x, update, name = as_array(operand), as_array(update), "lax.dynamic_update_slice"
    starts = _starts(name, x, start_indices, allow_negative_indices, update.shape)
    if x.dtype != update.dtype:
        raise TypeError(f"{name} needs the same dtypes, got {x.dtype} and {update.dtype}.")
    x = converted(x, x.dtype, x.type.weak and update.type.weak)
    return indexing.dynamic_update_slice(x, update, starts)


def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_slice` along one axis."""
    x = as_array(operand)
    axis = one_axis(axis, x.ndim)
    starts, sizes = replaced([0] * x.ndim, axis, start_index), replaced(x.shape, axis, slice_size)
    return dynamic_slice(x, starts, sizes, allow_negative_indices=allow_negative_indices)


def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """The slice at a traced index along one axis."""
    result = dynamic_slice_in_dim(
        operand, index, 1, axis, allow_negative_indices=allow_negative_indices
    )
    return result if keepdims else shape.squeeze(result, [one_axis(axis, result.ndim)])


def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_update_slice` along one axis."""
    x = as_array(operand)
    starts = replaced([0] * x.ndim, one_axis(axis, x.ndim), start_index)
    return dynamic_update_slice(x, update, starts, allow_negative_indices=allow_negative_indices)


def dynamic_update_index_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`operand` with the slice at a traced index replaced. `update` may lack that axis."""
    x, update = as_array(operand), as_array(update)
    if update.ndim == x.ndim - 1:
        update = shape.expand_dims(update, [one_axis(axis, x.ndim)])
    return dynamic_update_slice_in_dim(
        x, update, index, axis, allow_negative_indices=allow_negative_indices
    )


def _block_starts(index: Sequence[ArrayLike], sizes: Sequence[int]) -> list[Array]:
    return [countable(as_array(each)) * size for each, size in zip(index, sizes, strict=True)]


def block_slice(
    src: ArrayLike,
    block_shape: Sequence[int],
    index: Sequence[ArrayLike],
    *,
    revisits_tile: bool = True,
) -> Array:
    """One tile of an array that is cut into tiles of `block_shape`. `index` counts whole tiles."""
    return dynamic_slice(src, _block_starts(index, block_shape), block_shape)


def block_update(
    dst: ArrayLike, tile: ArrayLike, index: Sequence[ArrayLike], *, disjoint: bool = True
) -> Array:
    """`dst` with the tile that `block_slice` would read replaced."""
    return dynamic_update_slice(dst, tile, _block_starts(index, np.shape(tile)))
