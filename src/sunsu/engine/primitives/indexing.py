"""`gather` and its mirror `scatter`: reading and writing windows whose starts are data.

The integer `indices` broadcast together to a batch shape. `indices[i]` is where a window starts on
the operand's axis `axes[i]`, and on the other axes it starts at 0. A window has the operand's
rank, and the gathered values, like the scattered updates, have the shape batch + window.

`mode` says what happens to a window that does not fit. Under "clip" it is moved until it does.
Under "drop" it reads zeros and is not written. Under "promise" reads clip and writes drop.
"""

import functools
import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import broadcast_shapes
from sunsu.engine.core import Array, ArrayType, Linear, Primitive, Shape, Zero, constant
from sunsu.engine.core.rules import Flags, Operand, Params, Tangent
from sunsu.engine.primitives import cumulative, elementwise, shape, sorting

MODES = ("clip", "drop", "promise")
_COMBINERS: dict[str, np.ufunc | None] = {
    "set": None,
    "add": np.add,
    "multiply": np.multiply,
    "minimum": np.minimum,
    "maximum": np.maximum,
}


def strided_view(values: np.ndarray, view_shape: Shape, strides: Sequence[int]) -> np.ndarray:
    """The memory of a contiguous array, seen with other strides (in bytes)."""
    if 0 in view_shape:
        return np.empty(view_shape, values.dtype)
    return np.ndarray(view_shape, values.dtype, values, 0, tuple(strides))


def batch_shape(indices: Sequence[Array | ArrayType | np.ndarray]) -> Shape:
    """The shape to which index arrays broadcast."""
    shapes = {index.shape for index in indices}
    return shapes.pop() if len(shapes) == 1 else broadcast_shapes(*shapes)


def _check_windows(
    name: str,
    operand: ArrayType,
    indices: Sequence[ArrayType],
    axes: Shape,
    sizes: Shape,
    mode: str,
) -> None:
    if mode not in MODES:
        raise ValueError(f"The mode of indexing must be one of {MODES}, not {mode!r}.")
    if any(index.kind not in "iu" for index in indices):
        raise TypeError(f"{name} needs integer indices, not {', '.join(map(str, indices))}.")
    if len(set(axes)) != len(indices) or not all(0 <= axis < operand.ndim for axis in axes):
        raise ValueError(f"{name} needs a distinct axis of {operand} for each index, not {axes}.")
    if len(sizes) != operand.ndim or not all(0 <= a <= b for a, b in zip(sizes, operand.shape)):
        raise TypeError(f"{name}: a window of shape {sizes} does not fit in {operand}.")


def _clipped_starts(
    extents: Shape, indices: Sequence[np.ndarray], axes: Shape, sizes: Shape
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """The starts moved into range, and which windows fitted as they were (None if all did)."""
    starts, fitting = [], None
    for index, axis in zip(indices, axes):
        last = extents[axis] - sizes[axis]
        if index.dtype == dtypes.U64:
            index = np.minimum(index, last + 1)
        start = np.asarray(index, np.intp)
        fits = start.view(np.uintp) <= last  # A negative start wraps to a huge one.
        if not fits.all():
            start = np.clip(start, 0, last)
            fitting = fits if fitting is None else fitting & fits
        starts.append(start)
    return starts, fitting


def _one_window(
    extents: Shape, indices: Sequence[np.ndarray], axes: Shape, sizes: Shape
) -> tuple[tuple[slice | EllipsisType, ...], bool]:
    """The slices that scalar indices select after clipping, and whether the window fitted."""
    slices, fitted = [slice(size) for size in sizes], True
    for index, axis in zip(indices, axes):
        asked = int(index)
        start = max(0, min(asked, extents[axis] - sizes[axis]))
        slices[axis] = slice(start, start + sizes[axis])
        fitted &= start == asked
    return (*slices, ...), fitted


def _every_window(values: np.ndarray, axes: Shape, sizes: Shape) -> np.ndarray:
    """A view whose leading axes are the possible starts along `axes`."""
    counts = tuple(values.shape[axis] - sizes[axis] + 1 for axis in axes)
    steps = [values.strides[axis] for axis in axes]
    return strided_view(values, counts + sizes, (*steps, *values.strides))


def _gather_type(
    operand: ArrayType, *indices: ArrayType, axes: Shape, sizes: Shape, mode: str
) -> ArrayType:
    _check_windows("gather", operand, indices, axes, sizes, mode)
    return operand.with_shape(batch_shape(indices) + sizes)


def _gather_values(
    operand: np.ndarray, *indices: np.ndarray, axes: Shape, sizes: Shape, mode: str
) -> np.ndarray:
    batch = batch_shape(indices)
    if not batch:
        window, fitted = _one_window(operand.shape, indices, axes, sizes)
        return operand[window] if fitted or mode != "drop" else np.zeros(sizes, operand.dtype)
    if 0 in batch + sizes:
        return np.empty(batch + sizes, operand.dtype)
    starts, fitting = _clipped_starts(operand.shape, indices, axes, sizes)
    if axes == (0,) and sizes == (1, *operand.shape[1:]):
        result = operand.take(starts[0], axis=0).reshape(batch + sizes)
    else:
        result = _every_window(operand, axes, sizes)[tuple(starts)]
    if mode == "drop" and fitting is not None:
        result[np.broadcast_to(~fitting, batch)] = 0
    return result


def _gather_transpose(
    cotangent: Array, operand: Linear, *indices: Array, axes: Shape, sizes: Shape, mode: str
) -> list[Array | None]:
    zeros = elementwise.zeros(operand.type)
    unique = not batch_shape(indices)
    total = scatter(zeros, cotangent, *indices, axes=axes, combine="add", mode=mode, unique=unique)
    return [total, *[None] * len(indices)]


def _aligned(indices: Sequence[Array], batched: Sequence[bool]) -> tuple[list[Array], int]:
    """Indices whose vmap axis leads all of their batch axes, and the number of those axes."""
    rank = max((index.ndim - flag for index, flag in zip(indices, batched)), default=0)
    pairs = zip(indices, batched)
    aligned = [shape.align_batched(index, rank) if flag else index for index, flag in pairs]
    return aligned, rank


def positions_along(axis: int, size: int, rank: int) -> Array:
    """The indices 0 to `size` - 1, shaped to run along one of `rank` batch axes."""
    return shape.iota_along(shape.counter_dtype(size), (size,) * rank, axis)


def _gather_batch(
    size: int,
    batched: Flags,
    operand: Array,
    *indices: Array,
    axes: Shape,
    sizes: Shape,
    mode: str,
) -> Array:
    aligned, rank = _aligned(indices, batched[1:])
    if not batched[0]:
        return gather(operand, *aligned, axes=axes, sizes=sizes, mode=mode)
    shifted = shape.shifted(axes)
    if not any(batched[1:]):
        result = gather(operand, *indices, axes=shifted, sizes=(size, *sizes), mode=mode)
        return shape.move_axis(result, rank, 0)
    result_shape = batch_shape(aligned) + sizes
    if not size:
        return elementwise.zeros(operand.type.with_shape(result_shape))
    rows = positions_along(0, size, rank + 1)
    result = gather(operand, rows, *aligned, axes=(0, *shifted), sizes=(1, *sizes), mode=mode)
    return shape.reshape_to(result, result_shape)


gather = shape.linear(
    "gather",
    infer=_gather_type,
    evaluate=_gather_values,
    transpose=_gather_transpose,
    batch=_gather_batch,
)


def _window_of(updates: Operand | np.ndarray, operand: Operand | np.ndarray) -> Shape:
    return tuple(updates.shape[updates.ndim - operand.ndim :])


def _scatter_type(
    operand: ArrayType,
    updates: ArrayType,
    *indices: ArrayType,
    axes: Shape,
    combine: str,
    mode: str,
    unique: bool,
) -> ArrayType:
    if combine not in _COMBINERS or (operand.kind == "k" and combine != "set"):
        raise TypeError(f"scatter cannot combine elements of {operand} with {combine!r}.")
    if updates.dtype != operand.dtype:
        raise TypeError(f"scatter needs updates of the dtype of {operand}, not {updates}.")
    batch = batch_shape(indices)
    if updates.shape[: len(batch)] != batch:
        raise TypeError(f"scatter: the shape of {updates} must begin with the indices', {batch}.")
    _check_windows("scatter", operand, indices, axes, updates.shape[len(batch) :], mode)
    return operand


def _scatter_values(operand: np.ndarray, *others: np.ndarray, **params: Any) -> np.ndarray:
    return scatter_into(operand.copy(), *others, **params) if others[0].size else operand


def scatter_into(
    operand: np.ndarray,
    updates: np.ndarray,
    *indices: np.ndarray,
    axes: Shape,
    combine: str,
    mode: str,
    unique: bool,
) -> np.ndarray:
    """`scatter` on NumPy arrays, which writes to `operand` itself and returns it."""
    result, sizes, combiner = operand, _window_of(updates, operand), _COMBINERS[combine]
    if updates.ndim == operand.ndim:
        window, fitted = _one_window(operand.shape, indices, axes, sizes)
        if fitted or mode == "clip":
            result[window] = combiner(result[window], updates) if combiner else updates
        return result
    starts, fitting = _clipped_starts(operand.shape, indices, axes, sizes)
    starts = [start.ravel() for start in np.broadcast_arrays(*starts)]
    if mode != "clip" and fitting is not None:
        fitting = np.broadcast_to(fitting, batch_shape(indices))
        starts, updates = [start[fitting.ravel()] for start in starts], updates[fitting]
    if combiner is None:
        _every_window(result, axes, sizes)[tuple(starts)] = updates.reshape(-1, *sizes)
    else:
        # NumPy's `at` is fast only on a vector.
        combiner.at(result.ravel(), _flat_positions(result, starts, axes, sizes), updates.ravel())
    return result


def _flat_positions(
    values: np.ndarray, starts: Sequence[np.ndarray], axes: Shape, sizes: Shape
) -> np.ndarray:
    """Where each element of each window lies in the flattened array."""
    steps = [math.prod(values.shape[axis + 1 :]) for axis in range(values.ndim)]
    positions = functools.reduce(np.add, (at * steps[axis] for at, axis in zip(starts, axes)))
    for size, step in zip(sizes, steps):
        if size != 1:
            positions = positions[..., None] + np.arange(0, size * step, step)
    return positions.ravel()


def _scatter_jvp(
    primals: list[Array], tangents: list[Tangent], **params: object
) -> tuple[Array, Tangent]:
    result, indices = scatter(*primals, **params), primals[2:]
    if params["combine"] == "multiply":
        return result, _product_tangent(primals, tangents, params)
    if params["combine"] == "add" and isinstance(tangents[1], Zero):
        return result, tangents[0]
    dense = [elementwise.instantiate(tangent) for tangent in tangents[:2]]
    if params["combine"] in ("set", "add"):
        return result, scatter(*dense, *indices, **params)
    return result, _extreme_tangent(result, primals, dense, params)


def _product_tangent(
    primals: Sequence[Array], tangents: Sequence[Tangent], params: Params
) -> Tangent:
    operand, updates, *indices = primals
    total = tangents[0]
    if not isinstance(total, Zero):
        total = scatter(total, updates, *indices, **params)
    if isinstance(tangents[1], Zero):
        return total
    shares = tangents[1]
    if not params["unique"] and updates.size > 1:
        others = _other_factors(operand, updates, indices, params["axes"], params["mode"])
        shares = elementwise.multiply(shares, others)
    zeros = elementwise.zeros(operand.type)
    spread = scatter(zeros, shares, *indices, **params | {"combine": "add"})
    return elementwise.add_tangents(total, elementwise.multiply(operand, spread))


def _other_factors(
    operand: Array, updates: Array, indices: Sequence[Array], axes: Shape, mode: str
) -> Array:
    """For each update, the product of the others that go to the same element.

    Sorting puts those side by side, and running products from both ends leave one out. Nothing is
    divided, so zeros are no special case, in higher derivatives either.
    """
    numbers = shape.reshape_to(positions_along(0, operand.size, 1) + 1, operand.shape)
    sizes, mode = _window_of(updates, operand), "clip" if mode == "clip" else "drop"
    targets = gather(numbers, *indices, axes=axes, sizes=sizes, mode=mode)  # 0 if it is dropped.
    targets, factors = (shape.reshape_to(each, (updates.size,)) for each in (targets, updates))
    order = positions_along(0, updates.size, 1)
    targets, factors, order = sorting.sort(targets, factors, order, axis=0, key_count=1)
    one = elementwise.like(factors, 1)

    def extend(earlier: Sequence[Array], later: Sequence[Array]) -> list[Array]:
        return [later[0], elementwise.select(earlier[0] == later[0], earlier[1], one) * later[1]]

    def beside(step: int) -> Array:
        running = cumulative.prefix_scan(extend, [targets, factors], 0, reverse=step < 0)[1]
        shift = ((step, -step, 0),)
        same = shape.pad(targets, elementwise.like(targets, -1), config=shift) == targets
        return elementwise.select(same, shape.pad(running, one, config=shift), one)

    others = sorting.sort(order, beside(1) * beside(-1), axis=0, key_count=1)[1]
    return shape.reshape_to(others, updates.shape)


def _extreme_tangent(
    result: Array, primals: Sequence[Array], tangents: Sequence[Array], params: Params
) -> Array:
    """The mean of the tangents of all the values that tie for each minimum or maximum."""
    operand, updates, *indices = primals
    sizes, adding = _window_of(updates, operand), params | {"combine": "add"}
    reached = gather(result, *indices, axes=params["axes"], sizes=sizes, mode=params["mode"])
    winners = elementwise.equal(operand, result), elementwise.equal(updates, reached)
    counts = scatter(*(elementwise.cast(won, result.dtype) for won in winners), *indices, **adding)
    zero, one = elementwise.like(result, 0), elementwise.like(result, 1)
    shares = [elementwise.select(won, tangent, zero) for won, tangent in zip(winners, tangents)]
    counts = elementwise.select(elementwise.equal(counts, zero), one, counts)  # NaN has no winner.
    return elementwise.divide(scatter(*shares, *indices, **adding), counts)


def _scatter_transpose(
    cotangent: Array, operand: Operand, updates: Operand, *indices: Array, **params: Any
) -> list[Array | None]:
    axes, combine, mode = params["axes"], params["combine"], params["mode"]
    cotangents: list[Array | None] = [None] * (2 + len(indices))
    if combine == "multiply":
        cotangents[0] = scatter(cotangent, updates, *indices, **params)
        return cotangents
    if isinstance(operand, Linear):
        cotangents[0] = cotangent
        if combine == "set":
            cotangents[0] = scatter(cotangent, elementwise.zeros(updates.type), *indices, **params)
    if isinstance(updates, Linear):
        sizes = _window_of(updates, operand)
        cotangents[1] = picked = gather(cotangent, *indices, axes=axes, sizes=sizes, mode=mode)
        if combine == "set" and not params["unique"] and updates.type.size:
            survivors = _survivors(operand.shape, indices, axes, sizes, mode)
            cotangents[1] = elementwise.select(survivors, picked, elementwise.like(picked, 0))
    return cotangents


def _survivors(
    extents: Shape, indices: Sequence[Array], axes: Shape, sizes: Shape, mode: str
) -> Array:
    """Which updates no later one overwrites: those whose number reads back once all are written.

    Windows coincide along the axes that are not indexed, so one element stands for each of those.
    """
    batch = batch_shape(indices)
    extents, sizes = (
        tuple(size if axis in axes else 1 for axis, size in enumerate(each))
        for each in (extents, sizes)
    )
    numbers = positions_along(0, math.prod(batch), 1)
    numbers = shape.broadcast_to(
        shape.reshape_to(numbers, batch + (1,) * len(sizes)), batch + sizes
    )
    blank = shape.broadcast_to(constant(-1, numbers.dtype), extents)
    written = scatter(blank, numbers, *indices, axes=axes, combine="set", mode=mode, unique=False)
    return elementwise.equal(numbers, gather(written, *indices, axes=axes, sizes=sizes, mode=mode))


def _scatter_batch(
    size: int,
    batched: Flags,
    operand: Array,
    updates: Array,
    *indices: Array,
    axes: Shape,
    **params: object,
) -> Array:
    operand = shape.with_batch_axis(operand, batched[0], size)
    updates = shape.with_batch_axis(updates, batched[1], size)
    aligned, rank = _aligned(indices, batched[2:])
    shifted = shape.shifted(axes)
    if not size:
        return operand
    if not any(batched[2:]):
        return scatter(operand, shape.move_axis(updates, 0, rank), *indices, axes=shifted, **params)
    rows = positions_along(0, size, rank + 1)
    updates = shape.expand_dims(updates, [rank + 1])
    return scatter(operand, updates, rows, *aligned, axes=(0, *shifted), **params)


scatter = Primitive(
    "scatter",
    infer=_scatter_type,
    evaluate=_scatter_values,
    jvp=_scatter_jvp,
    transpose=_scatter_transpose,
    batch=_scatter_batch,
)


def dynamic_slice(operand: Array, starts: Sequence[Array], sizes: Sequence[int]) -> Array:
    """The window at scalar `starts`, one for each axis, clipped so that it fits."""
    axes = tuple(axis for axis, size in enumerate(sizes) if size != operand.shape[axis])
    if not axes:
        return operand
    indices = [starts[axis] for axis in axes]
    return gather(operand, *indices, axes=axes, sizes=tuple(sizes), mode="clip")


def dynamic_update_slice(operand: Array, update: Array, starts: Sequence[Array]) -> Array:
    """`operand` with `update` written at scalar `starts`, clipped so that it fits."""
    axes = tuple(axis for axis, size in enumerate(update.shape) if size != operand.shape[axis])
    indices = [starts[axis] for axis in axes]
    return scatter(operand, update, *indices, axes=axes, combine="set", mode="clip", unique=True)


def take(operand: Array, index: Array, axis: int = 0, mode: str = "clip") -> Array:
    """The slices at `index` along `axis`. The axes of `index` take that axis's place."""
    before, after = operand.shape[:axis], operand.shape[axis + 1 :]
    result = gather(operand, index, axes=(axis,), sizes=(*before, 1, *after), mode=mode)
    result = shape.reshape_to(result, index.shape + before + after)
    middle = index.ndim + axis
    order = (*range(index.ndim, middle), *range(index.ndim), *range(middle, result.ndim))
    return shape.permute(result, order)


def take_along_axis(operand: Array, index: Array, axis: int, mode: str = "clip") -> Array:
    """One element for each of `index`, which has the operand's rank. Other axes broadcast."""
    rank = operand.ndim
    if not operand.size or not index.size:
        others = (*operand.shape[:axis], 1, *operand.shape[axis + 1 :])
        return elementwise.zeros(operand.type.with_shape(broadcast_shapes(others, index.shape)))
    axes = tuple(each for each in range(rank) if each == axis or operand.shape[each] != 1)
    indices = [
        index if each == axis else positions_along(each, operand.shape[each], rank) for each in axes
    ]
    result = gather(operand, *indices, axes=axes, sizes=(1,) * rank, mode=mode)
    return shape.reshape_to(result, result.shape[:rank])
