"""Reductions over whole axes: of values, and to the position of an extreme."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Array, ArrayType, Linear, Primitive, Rule, Tangent, constant
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives import shape as shapes

# Each operation is named after the elementwise primitive that it repeats.
UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
}
_SHORT_ROW = 8
_LONG_SUM = 1024  # Beyond this many terms, adding them one by one in float32 loses digits.


def identity(operation: str, dtype: DType) -> float:
    """The value that `operation` leaves others unchanged with."""
    kind = dtypes.KINDS[dtype]
    if kind == "b":
        return operation in ("multiply", "minimum", "bit_and")
    if operation in ("maximum", "minimum"):
        if kind in "fc":
            least, most = -math.inf, math.inf
            if dtype in dtypes.NARROW and not np.isinf(dtype.type(most)):
                least, most = float(dtypes.finfo(dtype).min), float(dtypes.finfo(dtype).max)
            return least if operation == "maximum" else most
        return dtypes.iinfo(dtype).min if operation == "maximum" else dtypes.iinfo(dtype).max
    if operation == "bit_and":
        return -1 if kind == "i" else dtypes.iinfo(dtype).max
    return int(operation == "multiply")


def _reduce_type(x: ArrayType, *, axes: tuple[int, ...], operation: str) -> ArrayType:
    if len(set(axes)) != len(axes) or not all(0 <= axis < x.ndim for axis in axes):
        raise ValueError(f"reduce: {axes} are not distinct axes of {x}.")
    getattr(elementwise, operation).infer(x, x)
    return x.with_shape(tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


def _reduce_values(x: np.ndarray, *, axes: tuple[int, ...], operation: str) -> np.ndarray:
    accumulator = x.dtype
    if operation in ("add", "multiply") and dtypes.KINDS[x.dtype] in "fc":
        if x.itemsize == 2:
            accumulator = dtypes.F32
        # NumPy sums pairwise only along the last axis.
        if x.size > _LONG_SUM and math.prod(x.shape[a] for a in axes if a < x.ndim - 1) > _LONG_SUM:
            accumulator = np.result_type(accumulator, np.float64)
    if not x.size:
        return UFUNCS[operation].reduce(x, axes, accumulator, initial=identity(operation, x.dtype))
    if x.size > _LONG_SUM and axes == (x.ndim - 1,) and 1 < x.shape[-1] < _SHORT_ROW:
        # NumPy would start a loop for each row. It takes so few terms in this same order.
        columns = np.ascontiguousarray(np.moveaxis(x, -1, 0))
        result = UFUNCS[operation].reduce(columns, 0, accumulator)
    else:
        result = UFUNCS[operation].reduce(x, axes, accumulator)
    if result.size == x.size:  # Nothing is combined, so a -0.0 is not added to 0.0.
        return x.reshape(result.shape)
    if operation in ("maximum", "minimum"):
        return order_zeros(result, x, operation, lambda flags: flags.any(axes))
    return result


def order_zeros(result: np.ndarray, x: np.ndarray, operation: str, any_of: Rule) -> np.ndarray:
    """Extremes of `x`, corrected so that -0.0 is below 0.0. `any_of` combines the same elements."""
    if dtypes.KINDS[x.dtype] != "f" or np.count_nonzero(result) == result.size:
        return result
    winner = x.dtype.type(0.0 if operation == "maximum" else -0.0)
    present = any_of((x == 0) & (np.signbit(x) == np.signbit(winner)))
    return np.where((result == 0) & present, winner, result)


def _product_tangent(x: Array, tangent: Array, axes: tuple[int, ...]) -> Array:
    """The product rule over a tree of pairs, which needs no division and so survives zeros."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    count, outline = math.prod(x.shape[axis] for axis in axes), [x.shape[axis] for axis in kept]
    x, tangent = (
        shapes.reshape_to(shapes.permute(each, [*axes, *kept]), [count, *outline])
        for each in (x, tangent)
    )
    while count > 1:
        x = shapes.pad_axis(x, 0, 0, count % 2, fill=1)
        tangent = shapes.pad_axis(tangent, 0, 0, count % 2)
        count = (count + 1) // 2
        (a, b), (da, db) = (
            [shapes.slice_axis(each, 0, start, start + count) for start in (0, count)]
            for each in (x, tangent)
        )
        x = elementwise.multiply(a, b)
        tangent = elementwise.add(elementwise.multiply(da, b), elementwise.multiply(a, db))
    return sum_over(tangent, [0])


def _reduce_jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], *, axes: tuple[int, ...], operation: str
) -> tuple[Array, Array]:
    x, tangent = primals[0], elementwise.instantiate(tangents[0])
    result = reduce(x, axes=axes, operation=operation)
    if operation == "add":
        return result, sum_over(tangent, axes)
    if operation == "multiply":
        return result, _product_tangent(x, tangent, axes)
    # Elements that tie for the extreme share its derivative equally.
    winners = elementwise.equal(x, shapes.expand_dims(result, axes))
    weights = elementwise.cast(winners, x.dtype, x.type.weak)
    total = sum_over(elementwise.multiply(tangent, weights), axes)
    return result, elementwise.divide(total, sum_over(weights, axes))


def _reduce_transpose(
    cotangent: Array, x: Linear, *, axes: tuple[int, ...], operation: str
) -> list[Array]:
    if operation != "add":
        raise NotImplementedError(f"Cannot transpose a reduction by {operation}: it is not linear.")
    if cotangent.ndim:
        cotangent = shapes.expand_dims(cotangent, axes)
    return [shapes.broadcast_to(cotangent, x.shape)]


reduce: Primitive = Primitive(
    "reduce",
    infer=_reduce_type,
    evaluate=_reduce_values,
    jvp=_reduce_jvp,
    transpose=_reduce_transpose,
    batch=lambda size, batched, x, axes, operation: reduce(
        x, axes=shapes.shifted(axes), operation=operation
    ),
)


def sum_over(x: Array, axes: Iterable[int]) -> Array:
    axes = tuple(axes)
    return reduce(x, axes=axes, operation="add") if axes else x


def _arg_reduce_type(x: ArrayType, *, axis: int, operation: str, dtype: DType) -> ArrayType:
    name = f"arg{operation[:3]}"
    if not 0 <= axis < x.ndim or not x.shape[axis]:
        raise ValueError(f"attempt to get {name} of an empty sequence: axis {axis} of {x}.")
    if x.kind not in "buif":
        raise TypeError(f"{name} does not accept dtype {x.dtype}, which has no order.")
    shapes.check_positions(name, x.shape[axis], dtype)
    return ArrayType(x.shape[:axis] + x.shape[axis + 1 :], dtype)


def _arg_reduce_in_two_passes(x: Array, *, axis: int, operation: str, dtype: DType) -> Array:
    """Find the extreme, and then its first position. A NaN counts as the extreme."""
    extreme = shapes.expand_dims(reduce(x, axes=(axis,), operation=operation), [axis])
    found = elementwise.equal(x, extreme)
    if x.type.kind == "f":
        found = elementwise.bit_or(found, elementwise.not_equal(x, x))
    counter = shapes.counter_dtype(x.shape[axis])
    last = constant(x.shape[axis] - 1, counter)
    positions = elementwise.select(found, shapes.iota_along(counter, x.shape, axis), last)
    return elementwise.cast(reduce(positions, axes=(axis,), operation="minimum"), dtype)


arg_reduce: Primitive = Primitive(
    "arg_reduce",
    infer=_arg_reduce_type,
    evaluate=lambda x, axis, operation, dtype: (
        x.argmax(axis) if operation == "maximum" else x.argmin(axis)
    ),
    expand=_arg_reduce_in_two_passes,
    batch=lambda size, batched, x, axis, **params: arg_reduce(x, axis=axis + 1, **params),
)
