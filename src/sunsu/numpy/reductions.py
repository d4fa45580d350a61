"""Reductions and running totals along axes."""

import builtins
import math
import operator
from typing import Any

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.base.sizes import is_symbolic_dim
from sunsu.engine.core import Array, ArrayLike, Axis, DTypeLike, constant
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import elementwise, reductions, transcendental
from sunsu.engine.primitives import shape as layout
from sunsu.engine.primitives.cumulative import cumulative
from sunsu.numpy import arithmetic
from sunsu.numpy.aliases import Placement
from sunsu.numpy.creation import astype, full_like, stretched
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import (
    converted,
    exact,
    filled_like,
    inexact,
    like,
    many_axes,
    numeric,
    one_axis,
    operand,
    refuse_order,
    refuse_out,
    requested_dtype,
    truth,
    widened,
)

_SHORT_FLOATS = {
    dtype for dtype, kind in dtypes.KINDS.items() if kind == "f" and dtype.itemsize < 4
}
_ON_BOOLS = {"add": "bit_or", "maximum": "bit_or", "multiply": "bit_and", "minimum": "bit_and"}


def keep_axes(result: Array, x: Array, axes: tuple[int, ...]) -> Array:
    """`result` with an axis of size 1 wherever `x` was reduced."""
    shape = tuple([1 if axis in axes else size for axis, size in enumerate(x.type.shape)])
    return layout.reshape_to(result, shape)


def _mask(name: str, where: ArrayLike, x: Array) -> Array:
    mask = operand(name, where)
    if mask.type.kind != "b":
        raise ValueError(f"{name} needs a boolean array for where=, got {mask.type}.")
    return stretched(name, mask, x.shape)


def reduce_with(
    name: str, operation: str, x: Array, axis: Axis, keepdims: bool,
    initial: ArrayLike | None = None, where: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The reduction behind all others. The result has the dtype of `x`, and is never weak."""
    axes, dtype = tuple(sorted(many_axes(axis, x.type.ndim))), x.type.dtype
    empty = not x.type.size and builtins.any(x.shape[each] == 0 for each in axes)
    if initial is None and operation in ("maximum", "minimum") and (empty or where is not None):
        cause = "a zero-size array" if empty else "a where= mask"
        raise ValueError(f"{name} has no identity, so it needs initial= to reduce {cause}.")
    if x.type.kind == "b":
        operation = _ON_BOOLS.get(operation, operation)
    if where is not None:
        neutral = constant(reductions.identity(operation, dtype), dtype)
        x = elementwise.select(_mask(name, where, x), x, neutral)
    result = converted(x, dtype)
    if empty:
        shape = tuple(size for each, size in enumerate(x.shape) if each not in axes)
        result = filled_like(x, reductions.identity(operation, dtype), dtype, shape)
    elif axes:
        result = reductions.reduce(result, axes=axes, operation=operation)
    else:
        result = layout.unshared(result, x)
    if initial is not None:
        initial = astype(exact(name, initial), dtype)
        if initial.ndim:
            raise ValueError(f"{name} needs a scalar for initial=, got {initial.type}.")
        result = getattr(elementwise, operation)(result, initial)
    return keep_axes(result, x, axes) if keepdims else result


def _total_dtype(x: Array, promote_integers: bool) -> DType:
    """Bools and narrow integers are totalled as integers of the default width."""
    dtype, kind = x.type.dtype, x.type.kind
    if kind == "b":
        return dtypes.default_int() if promote_integers else dtypes.I32
    if kind in "iu" and promote_integers and dtype.itemsize < dtypes.default_int().itemsize:
        return dtypes.canonicalize_dtype(dtypes.U64 if kind == "u" else dtypes.I64)
    return dtype


def _total(
    name: str, operation: str, a: ArrayLike, dtype: DTypeLike | None, promote_integers: bool,
    *options: Any,
) -> Array:  # fmt: skip
    x = numeric(name, a, bools=True)
    if dtype is not None:
        return reduce_with(name, operation, astype(x, requested_dtype(name, dtype)), *options)
    if x.type.dtype in _SHORT_FLOATS:
        return converted(reduce_with(name, operation, widened(x), *options), x.dtype)
    return reduce_with(name, operation, converted(x, _total_dtype(x, promote_integers)), *options)


def sum(
    a: ArrayLike, axis: Axis = None, dtype: DTypeLike | None = None, out: None = None,
    keepdims: bool = False, initial: ArrayLike | None = None, where: ArrayLike | None = None,
    promote_integers: bool = True, *, out_sharding: Placement = None,
    reduction_order: object = None,
) -> Array:  # fmt: skip
    """The sum over some axes, or all of them."""
    refuse_order("sum", reduction_order)
    refuse_out("sum", out)
    result = _total("sum", "add", a, dtype, promote_integers, axis, keepdims, initial, where)
    return sharded_as(result, out_sharding)


def prod(
    a: ArrayLike, axis: Axis = None, dtype: DTypeLike | None = None, out: None = None,
    keepdims: bool = False, initial: ArrayLike | None = None, where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:  # fmt: skip
    """The product over some axes, or all of them."""
    refuse_out("prod", out)
    return _total("prod", "multiply", a, dtype, promote_integers, axis, keepdims, initial, where)


def max(
    a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False,
    initial: ArrayLike | None = None, where: ArrayLike | None = None, *,
    out_sharding: Placement = None, reduction_order: object = None,
) -> Array:  # fmt: skip
    """The largest element, or NaN if there is one."""
    refuse_out("max", out)
    result = reduce_with("max", "maximum", operand("max", a), axis, keepdims, initial, where)
    return sharded_as(result, out_sharding)


def min(
    a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False,
    initial: ArrayLike | None = None, where: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The smallest element, or NaN if there is one."""
    refuse_out("min", out)
    return reduce_with("min", "minimum", operand("min", a), axis, keepdims, initial, where)


def minmax(
    a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False,
    initial: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None, where: ArrayLike | None = None,
) -> tuple[Array, Array]:  # fmt: skip
    """The results of `min` and `max`. `initial` is for both, or a pair with one for each."""
    low, high = initial if isinstance(initial, tuple) else (initial, initial)
    return min(a, axis, out, keepdims, low, where), max(a, axis, out, keepdims, high, where)


def ptp(a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False) -> Array:
    """The range from the smallest element to the largest."""
    return max(a, axis, out, keepdims) - min(a, axis, out, keepdims)


def all(
    a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False, *,
    where: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """Whether every element is nonzero."""
    refuse_out("all", out)
    return reduce_with("all", "bit_and", truth("all", a), axis, keepdims, None, where)


def any(
    a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False, *,
    where: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """Whether some element is nonzero."""
    refuse_out("any", out)
    return reduce_with("any", "bit_or", truth("any", a), axis, keepdims, None, where)


def count_nonzero(a: ArrayLike, axis: Axis = None, keepdims: bool = False) -> Array:
    """The number of nonzero elements."""
    mask = truth("count_nonzero", a)
    most = math.prod([mask.shape[each] for each in many_axes(axis, mask.ndim)])
    layout.check_positions("count_nonzero", most + 1, dtypes.default_int())
    return sum(mask, axis, keepdims=keepdims)


def _count(
    name: str, x: Array, axis: Axis, keepdims: bool, where: ArrayLike | None
) -> Array | float:
    if where is None:
        count = math.prod([x.type.shape[each] for each in many_axes(axis, x.type.ndim)])
        return (
            constant(count, dtypes.default_float(), True)
            if is_symbolic_dim(count)
            else float(count)
        )
    dtype = dtypes.real_dtype(dtypes.inexact_dtype(x.dtype))
    return sum(_mask(name, where, x), axis, dtype, keepdims=keepdims)


def _shared(total: Array, count: Array | float) -> Array:
    """`total / count` for a real count. Complex division would let one part spoil the other."""
    if total.type.kind == "c":
        return elementwise.make_complex(total.real / count, total.imag / count)
    return (total if total.type.kind == "f" else inexact("mean", total)) / count


def mean(
    a: ArrayLike, axis: Axis = None, dtype: DTypeLike | None = None, out: None = None,
    keepdims: bool = False, *, where: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The arithmetic mean."""
    refuse_out("mean", out)
    x = numeric("mean", a, bools=True)
    if dtype is None:
        dtype = dtypes.inexact_dtype(x.type.dtype)
        x = converted(x, dtypes.F32 if dtype in _SHORT_FLOATS else dtype)
    else:
        dtype = requested_dtype("mean", dtype)
        x = widened(astype(x, dtype))
    total = reduce_with("mean", "add", x, axis, keepdims, None, where)
    return converted(_shared(total, _count("mean", x, axis, keepdims, where)), dtype)


@standard_modes()
def _spread(
    name: str, a: ArrayLike, axis: Axis, dtype: DTypeLike | None, ddof: ArrayLike, keepdims: bool,
    where: ArrayLike | None, centre: ArrayLike | None, correction: ArrayLike | None,
) -> Array:  # fmt: skip
    """The variance, or for 'std' its root, which is taken before 16-bit floats could overflow."""
    if correction is not None and not (isinstance(ddof, int) and ddof == 0):
        raise ValueError("Give either ddof or correction, not both.")
    x = numeric(name, a, bools=True)
    if dtype is not None:
        dtype = requested_dtype(name, dtype)
        if x.type.kind == "c" and dtypes.KINDS[dtype] != "c":
            raise ValueError(f"{name} cannot treat {x.type} as {dtype}: take the real part first.")
    working = dtypes.inexact_dtype(x.dtype if dtype is None else dtype)
    x = converted(x, dtypes.F32 if working in _SHORT_FLOATS else working)
    centre = mean(x, axis, keepdims=True, where=where) if centre is None else centre
    deviation = x - astype(centre, x.dtype)
    if where is not None:  # Before squaring, or a NaN that is left out would reach the gradient.
        deviation = elementwise.select(_mask(name, where, x), deviation, like(x, 0))
    if x.type.kind == "c":
        squares = arithmetic.square(deviation.real) + arithmetic.square(deviation.imag)
    else:
        squares = arithmetic.square(deviation)
    total = reduce_with(name, "add", squares, axis, keepdims)
    count, ddof = _count(name, x, axis, keepdims, where), ddof if correction is None else correction
    freedom: Array | float = operator.sub(count, ddof)
    if isinstance(freedom, float):
        result = total / freedom if freedom > 0 else full_like(total, np.nan)
    else:
        result = elementwise.select(freedom > 0, total / freedom, like(total, np.nan))
    result = transcendental.sqrt(result) if name == "std" else result
    return converted(result, dtypes.real_dtype(working) if dtype is None else dtype)


def var(
    a: ArrayLike, axis: Axis = None, dtype: DTypeLike | None = None, out: None = None,
    ddof: ArrayLike = 0, keepdims: bool = False, *, where: ArrayLike | None = None,
    mean: ArrayLike | None = None, correction: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The variance: squared deviations from the mean, over their number less `ddof`."""
    refuse_out("var", out)
    return _spread("var", a, axis, dtype, ddof, keepdims, where, mean, correction)


def std(
    a: ArrayLike, axis: Axis = None, dtype: DTypeLike | None = None, out: None = None,
    ddof: ArrayLike = 0, keepdims: bool = False, *, where: ArrayLike | None = None,
    mean: ArrayLike | None = None, correction: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """The standard deviation: the square root of `var`."""
    refuse_out("std", out)
    if dtype is not None and not dtypes.issubdtype(dtype, np.inexact):
        raise ValueError(f"std needs a floating-point or complex dtype, got {np.dtype(dtype)}.")
    return _spread("std", a, axis, dtype, ddof, keepdims, where, mean, correction)


def flat_or_axis(x: Array, axis: int | None) -> tuple[Array, int]:
    """An array and an axis to work along. With no axis, the array is flattened."""
    if axis is None:
        return layout.reshape_to(x, (x.type.size,)), 0
    return x, one_axis(axis, x.type.ndim)


def _position(
    name: str, operation: str, a: ArrayLike, axis: int | None, keepdims: bool | None
) -> Array:
    whole = operand(name, a)
    x, along = flat_or_axis(whole, axis)
    if not x.shape[along]:
        raise ValueError(f"{name} of an empty sequence: axis {along} of {x.type} has no elements.")
    result = reductions.arg_reduce(x, axis=along, operation=operation, dtype=dtypes.default_int())
    return keep_axes(result, whole, many_axes(axis, whole.ndim)) if keepdims else result


def argmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The index of the first largest element, or of the first NaN."""
    refuse_out("argmax", out)
    return _position("argmax", "maximum", a, axis, keepdims)


def argmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The index of the first smallest element, or of the first NaN."""
    refuse_out("argmin", out)
    return _position("argmin", "minimum", a, axis, keepdims)


def _running(
    name: str, operation: str, a: ArrayLike, axis: int | None, dtype: DTypeLike | None
) -> Array:
    x = numeric(name, a, bools=True)
    x, axis = flat_or_axis(x if x.ndim else x.ravel(), axis)
    if dtype is not None:
        x = astype(x, requested_dtype(name, dtype))
    working = dtypes.default_int() if x.type.kind == "b" else x.dtype
    result = cumulative(converted(x, working), axis=axis, operation=operation, reverse=False)
    return result if dtype is None else converted(result, x.dtype)


def cumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """The running sum along an axis, or of the flattened array."""
    refuse_out("cumsum", out)
    return _running("cumsum", "add", a, axis, dtype)


def cumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """The running product along an axis, or of the flattened array."""
    refuse_out("cumprod", out)
    return _running("cumprod", "multiply", a, axis, dtype)


def _standard_running(
    name: str, operation: str, a: ArrayLike, axis: int | None, dtype: DTypeLike | None,
    include_initial: bool,
) -> Array:  # fmt: skip
    x = numeric(name, a, bools=True)
    if x.ndim == 0 or (axis is None and x.ndim > 1):
        raise ValueError(f"{name} needs a vector, or an array and an axis; got {x.type}.")
    axis = one_axis(axis or 0, x.ndim)
    if dtype is None:
        dtype = _total_dtype(x, True) if operation == "add" else None
    result = _running(name, operation, x, axis, dtype)
    return layout.pad_axis(result, axis, int(include_initial), 0, fill=int(operation != "add"))


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:  # fmt: skip
    """The array API's `cumsum`, which can start with a zero."""
    return _standard_running("cumulative_sum", "add", x, axis, dtype, include_initial)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:  # fmt: skip
    """The array API's `cumprod`, which can start with a one."""
    return _standard_running("cumulative_prod", "multiply", x, axis, dtype, include_initial)
