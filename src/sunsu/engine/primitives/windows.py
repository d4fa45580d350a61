"""Sliding windows: the view of them, its transpose, and reductions over them.

Every parameter has one entry for each axis, and nothing is padded. Element `w` of the window at
position `p` is `x[p * stride + w * dilation]`.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from types import EllipsisType

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import max_dim
from sunsu.engine.core import Array, ArrayType, Flags, Linear, Primitive, Shape, Tangent, constant
from sunsu.engine.primitives import elementwise, indexing, reductions
from sunsu.engine.primitives import shape as layout

# Up to this many offsets in a window, one shifted copy for each beats the general method.
_FEW_OFFSETS = 16


def dilated(size: int, dilation: int) -> int:
    """The extent of `size` elements that lie `dilation` apart."""
    return (size - 1) * dilation + 1 if size else 0


def position_counts(extents: Shape, sizes: Shape, strides: Shape, dilations: Shape) -> Shape:
    """How many windows fit along each axis."""
    return tuple(
        max_dim(0, (extent - dilated(size, dilation)) // stride + 1)
        for extent, size, stride, dilation in zip(extents, sizes, strides, dilations)
    )


def _windows_type(x: ArrayType, *, sizes: Shape, strides: Shape, dilations: Shape) -> ArrayType:
    for role, entries in (("size", sizes), ("stride", strides), ("dilation", dilations)):
        if len(entries) != x.ndim or any(each < 1 for each in entries):
            raise TypeError(f"Windows need a positive {role} for each axis of {x}, not {entries}.")
    return x.with_shape(position_counts(x.shape, sizes, strides, dilations) + sizes)


def window_view(x: np.ndarray, *, sizes: Shape, strides: Shape, dilations: Shape) -> np.ndarray:
    """The windows of a NumPy array, without a copy."""
    x = np.asarray(x, order="C")
    steps = [step * factor for step, factor in zip(x.strides * 2, strides + dilations)]
    counts = position_counts(x.shape, sizes, strides, dilations)
    return indexing.strided_view(x, counts + sizes, steps)


def _windows_transpose(
    cotangent: Array, x: Linear, *, sizes: Shape, strides: Shape, dilations: Shape
) -> list[Array]:
    return [overlap_add(cotangent, shape=x.shape, strides=strides, dilations=dilations)]


def _one_more_axis(params: dict[str, Shape]) -> dict[str, Shape]:
    return {name: (1, *entries) for name, entries in params.items()}


def _windows_batch(size: int, batched: Flags, x: Array, **params: Shape) -> Array:
    result = windows(x, **_one_more_axis(params))
    return layout.reshape_to(result, result.shape[: x.ndim] + params["sizes"])


windows: Primitive = layout.linear(
    "windows",
    infer=_windows_type,
    evaluate=window_view,
    transpose=_windows_transpose,
    batch=_windows_batch,
)


def _overlap_add_type(x: ArrayType, *, shape: Shape, strides: Shape, dilations: Shape) -> ArrayType:
    result, sizes = x.with_shape(shape), x.shape[len(shape) :]
    if _windows_type(result, sizes=sizes, strides=strides, dilations=dilations).shape != x.shape:
        raise TypeError(f"overlap_add: {x} does not hold the windows of {result}.")
    return result


def _offsets(counts: Shape, sizes: Shape) -> Iterator[tuple[int | slice | EllipsisType, ...]]:
    """Indices that cut windows into few pieces, none of which holds an element twice."""
    choices: list[list[tuple[int | slice, int | slice]]] = [
        [(p, slice(None)) for p in range(count)]
        if count < size
        else [(slice(None), w) for w in range(size)]
        for count, size in zip(counts, sizes)
    ]
    for choice in itertools.product(*choices):
        yield (*(position for position, _ in choice), *(offset for _, offset in choice), ...)


def _overlap_add_values(
    x: np.ndarray, *, shape: Shape, strides: Shape, dilations: Shape
) -> np.ndarray:
    counts, sizes = x.shape[: len(shape)], x.shape[len(shape) :]
    result = np.zeros(shape, dtypes.F32 if x.dtype in (dtypes.F16, dtypes.BF16) else x.dtype)
    view = window_view(result, sizes=sizes, strides=strides, dilations=dilations)
    for piece in _offsets(counts, sizes):
        view[piece] += x[piece]
    return result


def _overlap_add_expanded(x: Array, *, shape: Shape, strides: Shape, dilations: Shape) -> Array:
    rank = len(shape)
    if not x.size:
        return elementwise.zeros(x.type.with_shape(shape))
    # With each offset axis beside its position axis, the pairs fold up one at a time.
    x = layout.permute(x, tuple(each for axis in range(rank) for each in (axis, rank + axis)))
    for axis in range(rank):
        x = _fold_pair(x, axis, shape[axis], strides[axis], dilations[axis])
    return x


def _fold_pair(x: Array, axis: int, extent: int, stride: int, dilation: int) -> Array:
    """Add up the windows of one axis, whose positions are on `axis` and offsets on the next."""
    before, (count, size), after = x.shape[:axis], x.shape[axis : axis + 2], x.shape[axis + 2 :]
    span = dilated(size, dilation)
    if span <= stride:
        x = layout.pad_axis(x, axis + 1, 0, stride - span, dilation - 1 if size > 1 else 0)
        x = layout.reshape_to(x, (*before, count * stride, *after))
        return layout.pad_axis(x, axis, 0, extent - count * stride)
    if size > _FEW_OFFSETS:
        return _fold_by_scatter(x, axis, extent, stride, dilation)
    pieces = []
    for offset in range(size):
        piece = layout.slice_axis(x, axis + 1, offset, offset + 1)
        piece, low = layout.reshape_to(piece, (*before, count, *after)), offset * dilation
        high = extent - low - dilated(count, stride)
        pieces.append(layout.pad_axis(piece, axis, low, high, stride - 1))
    return functools.reduce(elementwise.add, pieces)


def _fold_by_scatter(x: Array, axis: int, extent: int, stride: int, dilation: int) -> Array:
    before, pair, after = x.shape[:axis], x.shape[axis : axis + 2], x.shape[axis + 2 :]
    terms = [
        elementwise.multiply(indexing.positions_along(i, pair[i], 2), constant(step, dtypes.I32))
        for i, step in enumerate((stride, dilation))
    ]
    updates = layout.permute(x, (axis, axis + 1, *range(axis), *range(axis + 2, x.ndim)))
    updates = layout.reshape_to(updates, (*pair, *before, 1, *after))
    zeros = elementwise.zeros(x.type.with_shape((*before, extent, *after)))
    index = elementwise.add(*terms)
    return indexing.scatter(
        zeros, updates, index, axes=(axis,), combine="add", mode="promise", unique=False
    )


def _overlap_add_transpose(
    cotangent: Array, x: Linear, *, shape: Shape, strides: Shape, dilations: Shape
) -> list[Array]:
    return [windows(cotangent, sizes=x.shape[len(shape) :], strides=strides, dilations=dilations)]


def _overlap_add_batch(
    size: int, batched: Flags, x: Array, *, shape: Shape, **params: Shape
) -> Array:
    x = layout.expand_dims(x, [len(shape) + 1])
    return overlap_add(x, shape=(size, *shape), **_one_more_axis(params))


overlap_add: Primitive = layout.linear(
    "overlap_add",
    infer=_overlap_add_type,
    evaluate=_overlap_add_values,
    expand=_overlap_add_expanded,
    transpose=_overlap_add_transpose,
    batch=_overlap_add_batch,
)


def _reduce_windows_type(x: ArrayType, *, operation: str, **params: Shape) -> ArrayType:
    reductions.reduce.infer(x, axes=(), operation=operation)
    return x.with_shape(_windows_type(x, **params).shape[: x.ndim])


def _reduce_windows_values(x: np.ndarray, *, operation: str, **params: Shape) -> np.ndarray:
    reducer, rank = reductions.UFUNCS[operation], x.ndim
    x = x.astype(np.float32) if x.dtype in (dtypes.F16, dtypes.BF16) else x
    # A window is a box, so it reduces one axis at a time: k + k steps, not k * k.
    for axis in range(rank):
        alone = {
            name: tuple(entry if each == axis else 1 for each, entry in enumerate(entries))
            for name, entries in params.items()
        }
        size, view = params["sizes"][axis], window_view(x, **alone)
        view = view.reshape(*view.shape[:rank], size)
        if size > _FEW_OFFSETS:
            x = reducer.reduce(view, axis=-1, dtype=x.dtype)
            continue
        x = view[..., 0]
        for offset in range(1, size):
            x = reducer(x, view[..., offset])
    return x


def _offset_axes(x: Array) -> Shape:
    return tuple(range(x.ndim // 2, x.ndim))


def _reduce_windows_expanded(x: Array, *, operation: str, **params: Shape) -> Array:
    view = windows(x, **params)
    return reductions.reduce(view, axes=_offset_axes(view), operation=operation)


def _reduce_windows_jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], *, operation: str, **params: Shape
) -> tuple[Array, Array]:
    result = reduce_windows(*primals, operation=operation, **params)
    tangent = elementwise.instantiate(tangents[0])
    if operation == "add":
        return result, reduce_windows(tangent, operation=operation, **params)
    view, tangent = windows(*primals, **params), windows(tangent, **params)
    axes = _offset_axes(view)
    if operation == "multiply":
        rule = reductions.reduce.rule("jvp")
        return result, rule([view], [tangent], axes=axes, operation=operation)[1]
    chosen = _first_extremes(view, result, params["sizes"])
    tangent = elementwise.select(chosen, tangent, elementwise.like(tangent, 0))
    return result, reductions.reduce(tangent, axes=axes, operation="add")


def _first_extremes(view: Array, extremes: Array, sizes: Shape) -> Array:
    """Marks in each window the first element that equals its extreme, so ties share nothing."""
    count, column = math.prod(sizes), extremes.shape + (1,) * len(sizes)
    offsets = layout.reshape_to(layout.iota(dtype=dtypes.I32, size=count), sizes)
    extreme = elementwise.equal(view, layout.reshape_to(extremes, column))
    candidates = elementwise.select(extreme, offsets, constant(count, dtypes.I32))
    first = reductions.reduce(candidates, axes=_offset_axes(view), operation="minimum")
    return elementwise.equal(offsets, layout.reshape_to(first, column))


def _reduce_windows_transpose(
    cotangent: Array, x: Linear, *, operation: str, **params: Shape
) -> list[Array]:
    if operation != "add":
        raise NotImplementedError(f"The {operation} of a window is not linear.")
    column = layout.reshape_to(cotangent, cotangent.shape + (1,) * x.ndim)
    spread = layout.broadcast_to(column, cotangent.shape + params["sizes"])
    return _windows_transpose(spread, x, **params)


reduce_windows: Primitive = Primitive(
    "reduce_windows",
    infer=_reduce_windows_type,
    evaluate=_reduce_windows_values,
    expand=_reduce_windows_expanded,
    jvp=_reduce_windows_jvp,
    transpose=_reduce_windows_transpose,
    batch=lambda size, batched, x, operation, **params: reduce_windows(
        x, operation=operation, **_one_more_axis(params)
    ),
)
