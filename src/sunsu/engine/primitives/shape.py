"""Primitives that move elements without computing. Compiled, most only rewrite an index.

This module, `elementwise` and `reductions` use one another in their rules (a broadcast transposes
to a sum), so they import each other as modules and look names up when a rule runs.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.base.sizes import any_negative, max_dim, step_count, surely_at_least
from sunsu.engine.core import Array, ConcreteArray, Primitive, StagingTrace, constant, current
from sunsu.engine.core.concrete import with_placement
from sunsu.engine.core.rules import Flags, Operand, Tangent
from sunsu.engine.core.types import ArrayType, Linear, Shape
from sunsu.engine.primitives import elementwise, reductions

Axes: TypeAlias = tuple[int, ...]
Padding: TypeAlias = tuple[tuple[int, int, int], ...]  # Per axis: before, after and between.


def linear(name: str, **rules: Any) -> Primitive:
    """Declare a primitive that is linear in all its inexact operands, and so its own derivative."""

    def jvp(primals: list[Array], tangents: list[Tangent], **params: object) -> tuple[Array, Array]:
        pairs = zip(primals, tangents)
        dense = [elementwise.instantiate(t) if x.type.kind in "fc" else x for x, t in pairs]
        return primitive(*primals, **params), primitive(*dense, **params)

    primitive = Primitive(name, jvp=jvp, **rules)
    return primitive


def shifted(axes: Sequence[int]) -> Axes:
    """The same axes, once a batch axis stands before them."""
    return tuple(axis + 1 for axis in axes)


# copy


def distinct(x: Array) -> Array:
    """The same values in an array that can be donated or deleted while `x` lives on.

    Buffers never change, so the two share one. A program's results are new arrays anyway, so
    nothing is recorded while one is staged.
    """
    trace = current.trace
    while trace.parent is not trace:
        if type(trace) is StagingTrace:
            return x
        trace = trace.parent
    if isinstance(x, ConcreteArray):
        return with_placement(x.type, x.local.buffer, x.placement)
    return copy(x)


def unshared(result: Array, x: object) -> Array:
    """What a public function returns if it may have left its operand `x` as it was."""
    return distinct(result) if result is x else result


copy: Primitive = linear(
    "copy",
    infer=lambda x: x,
    execute=distinct,
    expand=lambda x: x,
    transpose=lambda cotangent, x: [distinct(cotangent)],
    batch=lambda size, batched, x: distinct(x),
)


# broadcast


def _broadcast_type(x: ArrayType, *, shape: Shape) -> ArrayType:
    pairs = zip(reversed(x.shape), reversed(shape))
    if x.ndim > len(shape) or any(a not in (1, b) for a, b in pairs) or any_negative(shape):
        raise ValueError(f"Incompatible shapes for broadcasting: {x.shape} cannot become {shape}.")
    return x.with_shape(shape)


def _broadcast_values(x: np.ndarray, *, shape: Shape) -> np.ndarray:
    result = np.empty(shape, x.dtype)
    result[...] = x
    return result


broadcast: Primitive = linear(
    "broadcast",
    infer=_broadcast_type,
    evaluate=_broadcast_values,
    transpose=lambda cotangent, x, shape: [elementwise.unbroadcast(cotangent, x.type)],
    batch=lambda size, _, x, shape: broadcast_to(align_batched(x, len(shape)), (size, *shape)),
)


def broadcast_to(x: Array, shape: Sequence[int]) -> Array:
    shape = tuple(shape)
    return x if x.type.shape == shape else broadcast(x, shape=shape)


def with_batch_axis(x: Array, batched: bool, size: int) -> Array:
    """`x` with a leading batch axis, which is added by broadcasting if it has none."""
    return x if batched else broadcast(x, shape=(size, *x.shape))


def align_batched(x: Array, rank: int) -> Array:
    """Insert axes of size one after the batch axis, until one example has `rank` axes."""
    size, *example = x.shape
    return reshape_to(x, (size, *[1] * (rank - len(example)), *example))


# reshape


def _reshape_type(x: ArrayType, *, shape: Shape) -> ArrayType:
    if math.prod(shape) != x.size or any_negative(shape):
        raise TypeError(f"cannot reshape array of shape {x.shape} (size {x.size}) into {shape}.")
    return x.with_shape(shape)


reshape: Primitive = linear(
    "reshape",
    infer=_reshape_type,
    evaluate=lambda x, shape: x.reshape(shape),
    transpose=lambda cotangent, x, shape: [reshape_to(cotangent, x.shape)],
    batch=lambda size, _, x, shape: reshape_to(x, (size, *shape)),
)


def reshape_to(x: Array, shape: Sequence[int]) -> Array:
    shape = tuple(shape)
    return x if x.type.shape == shape else reshape(x, shape=shape)


def expand_dims(x: Array, axes: Sequence[int]) -> Array:
    """Insert axes of size one at these (non-negative) positions of the result."""
    sizes = iter(x.shape)
    return reshape_to(x, [1 if i in axes else next(sizes) for i in range(x.ndim + len(axes))])


def squeeze(x: Array, axes: Sequence[int]) -> Array:
    return reshape_to(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


# transpose


def _transpose_type(x: ArrayType, *, permutation: Axes) -> ArrayType:
    if sorted(permutation) != list(range(x.ndim)):
        raise TypeError(f"transpose: {permutation} is not a permutation of the axes of {x}.")
    return x.with_shape(tuple(x.shape[axis] for axis in permutation))


def inverse_permutation(permutation: Sequence[int]) -> Axes:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


transpose: Primitive = linear(
    "transpose",
    infer=_transpose_type,
    evaluate=lambda x, permutation: x.transpose(permutation),
    transpose=lambda cotangent, x, permutation: [
        permute(cotangent, inverse_permutation(permutation))
    ],
    batch=lambda size, _, x, permutation: permute(x, (0, *shifted(permutation))),
)


def permute(x: Array, permutation: Sequence[int]) -> Array:
    permutation = tuple(permutation)
    return x if permutation == tuple(range(x.ndim)) else transpose(x, permutation=permutation)


def move_axis(x: Array, source: int, destination: int) -> Array:
    if source == destination:
        return x
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return permute(x, order)


# reverse


def _reverse_type(x: ArrayType, *, axes: Axes) -> ArrayType:
    if len(set(axes)) != len(axes) or not all(0 <= axis < x.ndim for axis in axes):
        raise TypeError(f"reverse: {axes} are not distinct axes of {x}.")
    return x


reverse: Primitive = linear(
    "reverse",
    infer=_reverse_type,
    evaluate=lambda x, axes: np.flip(x, axes),
    transpose=lambda cotangent, x, axes: [reverse(cotangent, axes=axes)],
    batch=lambda size, _, x, axes: reverse(x, axes=shifted(axes)),
)


# slice and pad, which transpose into each other


def _slice_type(x: ArrayType, *, starts: Axes, limits: Axes, strides: Axes) -> ArrayType:
    ranks_agree = len(starts) == len(limits) == len(strides) == x.ndim
    bounds = zip(starts, limits, strides, x.shape)
    if not ranks_agree or not all(0 <= a <= b <= size and step > 0 for a, b, step, size in bounds):
        raise TypeError(f"slice from {starts} to {limits} by {strides} does not fit {x}.")
    return x.with_shape(tuple(map(step_count, starts, limits, strides)))


def _slice_transpose(
    cotangent: Array, x: Linear, starts: Axes, limits: Axes, strides: Axes
) -> list[Array]:
    config = tuple(
        (start, size - start - _dilated(count, stride - 1), stride - 1)
        for start, stride, count, size in zip(starts, strides, cotangent.shape, x.shape)
    )
    return [pad(cotangent, elementwise.like(cotangent, 0), config=config)]


slice_: Primitive = linear(
    "slice",
    infer=_slice_type,
    evaluate=lambda x, starts, limits, strides: x[tuple(map(slice, starts, limits, strides))],
    transpose=_slice_transpose,
    batch=lambda size, _, x, starts, limits, strides: slice_(
        x, starts=(0, *starts), limits=(size, *limits), strides=(1, *strides)
    ),
)


def slice_axis(x: Array, axis: int, start: int, limit: int, stride: int = 1) -> Array:
    starts, limits, strides = [0] * x.ndim, list(x.shape), [1] * x.ndim
    if (start, limit, stride) == (0, limits[axis], 1):
        return x
    starts[axis], limits[axis], strides[axis] = start, limit, stride
    return slice_(x, starts=tuple(starts), limits=tuple(limits), strides=tuple(strides))


def _dilated(size: int, between: int) -> int:
    return size + max_dim(size - 1, 0) * between


def _padded_shape(shape: Shape, config: Padding) -> Shape:
    return tuple(lo + _dilated(size, gap) + hi for size, (lo, hi, gap) in zip(shape, config))


def kept_by_padding(size: int, before: int, after: int, between: int) -> tuple[range, range]:
    """The elements of one axis that survive padding (negative amounts crop), and where they go."""
    step, total = between + 1, before + _dilated(size, between) + after
    first, stop = max(0, -(before // step)), min(size, -((before - total) // step))
    if stop <= first:
        return range(0), range(0)
    return range(first, stop), range(before + first * step, before + (stop - 1) * step + 1, step)


def _pad_type(x: ArrayType, value: ArrayType, *, config: Padding) -> ArrayType:
    if value.shape or value.dtype != x.dtype:
        error = ValueError if value.shape else TypeError
        raise error(f"pad needs a scalar of the operand's dtype, not {value} for {x}.")
    shape = _padded_shape(x.shape, config)
    if len(config) != x.ndim or any_negative((*shape, *(gap for _, _, gap in config))):
        raise ValueError(f"pad: the amounts {config} do not fit {x}.")
    return ArrayType(shape, x.dtype, x.weak and value.weak)


def _pad_values(x: np.ndarray, value: np.ndarray, *, config: Padding) -> np.ndarray:
    result = _broadcast_values(value, shape=_padded_shape(x.shape, config))
    kept = [kept_by_padding(size, *amounts) for size, amounts in zip(x.shape, config)]
    sources = tuple(slice(each.start, each.stop) for each, _ in kept)
    result[tuple(slice(each.start, each.stop, each.step) for _, each in kept)] = x[sources]
    return result


def _unpad(padded: Array, shape: Shape, config: Padding) -> Array:
    """Undo padding. Elements that it cropped come back as zeros."""
    cropped = tuple((max_dim(-low, 0), max_dim(-high, 0), 0) for low, high, _ in config)
    if any(low or high for low, high, _ in cropped):
        padded = pad(padded, elementwise.like(padded, 0), config=cropped)
    starts = tuple(max_dim(low, 0) for low, _, _ in config)
    limits = tuple(at + _dilated(size, gap) for at, size, (_, _, gap) in zip(starts, shape, config))
    return slice_(
        padded, starts=starts, limits=limits, strides=tuple(gap + 1 for *_, gap in config)
    )


def _padding_mask(shape: Shape, config: Padding) -> Array:
    inside = broadcast_to(constant(False, np.dtype(bool)), shape)
    return pad(inside, elementwise.like(inside, True), config=config)


def _pad_transpose(
    cotangent: Array, x: Operand, value: Operand, *, config: Padding
) -> list[Array | None]:
    results: list[Array | None] = [None, None]
    if isinstance(x, Linear):
        results[0] = _unpad(cotangent, x.shape, config)
    if isinstance(value, Linear):
        zero = elementwise.like(cotangent, 0)
        border = elementwise.select(_padding_mask(x.shape, config), cotangent, zero)
        results[1] = reductions.sum_over(border, range(border.ndim))
    return results


def _pad_batch(size: int, batched: Flags, x: Array, value: Array, config: Padding) -> Array:
    x, whole = with_batch_axis(x, batched[0], size), ((0, 0, 0), *config)
    if not batched[1]:
        return pad(x, value, config=whole)
    padded = pad(x, elementwise.like(x, 0), config=whole)
    mask = _padding_mask(x.shape[1:], config)
    return elementwise.select(mask, align_batched(value, len(config)), padded)


pad: Primitive = linear(
    "pad", infer=_pad_type, evaluate=_pad_values, transpose=_pad_transpose, batch=_pad_batch
)


def pad_axis(x: Array, axis: int, low: int, high: int, between: int = 0, fill: int = 0) -> Array:
    if not (low or high or between):
        return x
    config = tuple((low, high, between) if each == axis else (0, 0, 0) for each in range(x.ndim))
    return pad(x, elementwise.like(x, fill), config=config)


# concatenate


def _concatenate_type(*parts: ArrayType, axis: int) -> ArrayType:
    outlines = {(*part.shape[:axis], *part.shape[axis + 1 :], part.dtype) for part in parts}
    if len(outlines) != 1 or not all(0 <= axis < part.ndim for part in parts):
        raise TypeError(
            f"Cannot concatenate {', '.join(map(str, parts[:8]))} along axis {axis}: "
            "their dtypes, and their sizes on all other axes, must agree."
        )
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return ArrayType(tuple(shape), parts[0].dtype, all(part.weak for part in parts))


def _concatenate_transpose(cotangent: Array, *parts: Operand, axis: int) -> list[Array | None]:
    limits = itertools.accumulate(part.shape[axis] for part in parts)
    return [
        slice_axis(cotangent, axis, limit - part.shape[axis], limit)
        if isinstance(part, Linear)
        else None
        for part, limit in zip(parts, limits)
    ]


concatenate: Primitive = linear(
    "concatenate",
    infer=_concatenate_type,
    evaluate=lambda *parts, axis: np.concatenate(parts, axis),
    transpose=_concatenate_transpose,
    batch=lambda size, batched, *parts, axis: concatenate(
        *(with_batch_axis(part, flag, size) for part, flag in zip(parts, batched)), axis=axis + 1
    ),
)


# iota


def counter_dtype(count: int) -> DType:
    """A dtype for counting to `count` inside an operation, where 64 bits are always allowed."""
    return dtypes.I64 if surely_at_least(count, 2**31) else dtypes.I32


def check_positions(name: str, count: int, dtype: DType) -> None:
    """Refuse to number `count` elements in a dtype in which their positions would wrap around."""
    if surely_at_least(count, 129) and surely_at_least(count - 2, dtypes.iinfo(dtype).max):
        fix = "Set jax_enable_x64, or work in parts" if dtype.itemsize == 4 else "Use a wider dtype"
        raise ValueError(f"{name} cannot number {count} elements in {dtype}. {fix}.")


def _iota_type(*, dtype: DType, size: int) -> ArrayType:
    type = ArrayType((size,), dtype)
    if size < 0 or type.kind not in "iufc":
        raise TypeError(f"iota needs a numeric dtype and a size of at least 0, not {type}.")
    if dtype == dtypes.I32:
        check_positions("iota", size, dtype)
    return type


iota: Primitive = Primitive(
    "iota", infer=_iota_type, evaluate=lambda dtype, size: np.arange(size).astype(dtype)
)


def iota_along(dtype: DType, shape: Sequence[int], axis: int) -> Array:
    """Positions along `axis`, shaped to broadcast against `shape` (other axes have size one)."""
    axis %= len(shape)
    positions = iota(dtype=dtype, size=shape[axis])
    return reshape_to(positions, [size if i == axis else 1 for i, size in enumerate(shape)])
