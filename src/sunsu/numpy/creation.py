"""Making arrays from Python data, filling new ones, and changing dtypes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType, DTypeLike
from sunsu.engine.base.sizes import is_symbolic_dim
from sunsu.engine.core import Array, ArrayLike, ArrayType, ConcreteArray, Tracer
from sunsu.engine.dispatch.arrays import put_on
from sunsu.engine.guards import keys as key_guard
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives import shape as layout
from sunsu.engine.primitives.placing import divided_like
from sunsu.engine.primitives.varying import varying_over
from sunsu.numpy.aliases import Placement, ShapeLike
from sunsu.numpy.operands import as_shape, converted, exact, operand, requested_dtype, warn

_PYTHON_SCALARS = (bool, int, float, complex)


def array(
    object: object, dtype: DTypeLike | None = None, *args: Any, copy: bool | None = True,
    order: str | None = "K", ndmin: int = 0, device: Placement = None,
    out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """An array from scalars, arrays, nested sequences of them, or anything NumPy can read."""
    if args:
        changed = (copy is not True, order != "K", ndmin != 0)
        if len(args) > 3 or any(changed[: len(args)]):
            raise TypeError("array takes copy, order and ndmin once each, by keyword.")
        warn("Pass copy, order and ndmin to array by keyword.", DeprecationWarning)
        copy, order, ndmin = args + (copy, order, ndmin)[len(args) :]
    if order not in (None, "K"):
        raise NotImplementedError(f"array supports only order='K', not {order!r}.")
    dtype = None if dtype is None else requested_dtype("array", dtype)
    result = _from_object(object, dtype)
    if result.type.ndim < ndmin:
        result = layout.reshape(result, shape=(1,) * (ndmin - result.ndim) + result.shape)
    return put_on(layout.unshared(result, object) if copy else result, device, out_sharding)


def asarray(
    a: object, dtype: DTypeLike | None = None, order: str | None = None, *,
    copy: bool | None = None, device: Placement = None, out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """Like `array`, but an array of the right dtype is returned as it is."""
    if dtype is None and order is None and not copy and isinstance(a, Array):
        return put_on(a, device, out_sharding)
    return put_on(array(a, dtype, copy=copy, order=order), device, out_sharding)


def _from_object(value: object, dtype: DType | None) -> Array:
    if isinstance(value, Array):
        return value if dtype is None else _change_dtype(value, dtype)
    if type(value) in _PYTHON_SCALARS:
        if dtype is None:
            return core.as_array(value)
        if type(value) is not float or dtypes.KINDS[dtype] in "fc" or math.isfinite(value):
            return core.constant(value, dtype)
    if (convert := getattr(value, "__jax_array__", None)) is not None:
        return _from_object(convert(), dtype)
    if isinstance(value, list | tuple):
        return key_guard.joined(value, 0, _from_nested(value, dtype))
    if value is None:
        raise ValueError("None is not a valid value for an array. Use nan for a missing number.")
    values = np.asarray(memoryview(value) if isinstance(value, bytes) else value)
    if dtype is None or values.dtype.kind in "US":
        return core.as_array(values)
    return _from_host(values, dtype)


def _from_host(values: object, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        buffer = np.array(values, dtype, order="C")
    return ConcreteArray(ArrayType(buffer.shape, dtype), buffer)


def _leaves(nested: Sequence[object]) -> Iterator[object]:
    for each in nested:
        if isinstance(each, list | tuple):
            yield from _leaves(each)
        else:
            yield each


def _from_nested(nested: Sequence[object], dtype: DType | None) -> Array:
    classes = set(map(type, _leaves(nested)))
    if classes.issubset(_PYTHON_SCALARS):
        return _from_host(
            nested, dtypes.result_type(*classes or [float]) if dtype is None else dtype
        )
    leaves = [_from_object(each, dtype) for each in _leaves(nested)]
    if dtype is None:
        dtype = dtypes.promote(*{(each.type.dtype, each.type.weak) for each in leaves})[0]
        if dtypes.KINDS[dtype] in "iu":  # NumPy raises if one of these would wrap around.
            np.array([int(x) for x in _leaves(nested) if isinstance(x, int | np.integer)], dtype)
    ragged = len({each.type.shape for each in leaves}) > 1
    if ragged or dtypes.KINDS[dtype] == "k" or any(isinstance(each, Tracer) for each in leaves):
        return _stack_nested(nested, iter(leaves), dtype)
    return _from_host(_rebuild(nested, iter(leaves)), dtype)


def _rebuild(nested: object, leaves: Iterator[Array]) -> object:
    if isinstance(nested, list | tuple):
        return [_rebuild(each, leaves) for each in nested]
    return np.asarray(next(leaves))


def _stack_nested(nested: object, leaves: Iterator[Array], dtype: DType) -> Array:
    if not isinstance(nested, list | tuple):
        return converted(next(leaves), dtype)
    rows = [_stack_nested(each, leaves, dtype) for each in nested]
    if not rows:
        return zeros(0, dtype)
    if len(shapes := {row.shape for row in rows}) > 1:
        raise TypeError(f"array needs elements of one shape, got shapes {sorted(shapes)}.")
    rows = [layout.reshape(row, shape=(1, *row.shape)) for row in rows]
    return layout.concatenate(*rows, axis=0) if len(rows) > 1 else rows[0]


def _change_dtype(x: Array, dtype: DType) -> Array:
    source, target = x.type.kind, dtypes.KINDS[dtype]
    if "k" in (source, target) and x.dtype != dtype:
        raise ValueError(
            f"Cannot convert {x.dtype} to {dtype}. Use random.key_data or random.wrap_key_data."
        )
    if source == "0" and target != "0":
        return zeros(x.shape, dtype)
    if source == "c" and target == "b":
        return elementwise.not_equal(x, core.constant(0, x.dtype))
    if source == "c" and target != "c":
        message = f"Casting {x.dtype} to {dtype} discards the imaginary part."
        warn(message, np.exceptions.ComplexWarning)
        x = elementwise.real(x)
    return converted(x, dtype)


def astype(
    x: ArrayLike, dtype: DTypeLike | None, /, *, copy: bool = False, device: Placement = None
) -> Array:
    """`x` converted to `dtype`. Floats saturate when they become integers, and NaN becomes 0."""
    dtype = dtypes.default_float() if dtype is None else requested_dtype("astype", dtype)
    source = exact("astype", x)
    if source.type.kind == "c" and dtypes.KINDS[dtype] in "iuf":
        warn("astype will refuse to make complex numbers real: take .real.", DeprecationWarning)
    result = _change_dtype(source, dtype)
    return put_on(layout.unshared(result, x) if copy else result, device)


def copy(a: ArrayLike, order: str | None = None) -> Array:
    """A copy of `a`, which stays valid if `a` is donated or deleted."""
    return layout.unshared(operand("copy", a), a)


def _filled(
    name: str, shape: ShapeLike, number: object, dtype: DTypeLike | None, weak: bool = False
) -> Array:
    dtype = dtypes.default_float() if dtype is None else requested_dtype(name, dtype)
    shape = as_shape(name, shape)
    if dtypes.KINDS[dtype] == "0":
        if any(map(is_symbolic_dim, shape)):
            return elementwise.zeros(ArrayType(shape, dtype))
        return ConcreteArray(ArrayType(shape, dtype), np.zeros(shape, dtype))
    return layout.broadcast_to(core.constant(number, dtype, weak), shape)


def zeros(
    shape: ShapeLike, dtype: DTypeLike | None = None, *, device: Placement = None,
    out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """An array of zeros."""
    return put_on(_filled("zeros", shape, 0, dtype), device, out_sharding)


def ones(
    shape: ShapeLike, dtype: DTypeLike | None = None, *, device: Placement = None,
    out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """An array of ones."""
    return put_on(_filled("ones", shape, 1, dtype), device, out_sharding)


def empty(
    shape: ShapeLike, dtype: DTypeLike | None = None, *, device: Placement = None,
    out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """An array of zeros: there are no uninitialised arrays."""
    return put_on(_filled("empty", shape, 0, dtype), device, out_sharding)


def full(
    shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike | None = None, *,
    device: Placement = None, out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """`fill_value` broadcast to `shape`."""
    fill = operand("full", fill_value) if dtype is None else exact("full", fill_value)
    fill = fill if dtype is None else _change_dtype(fill, requested_dtype("full", dtype))
    return put_on(stretched("full", fill, as_shape("full", shape)), device, out_sharding)


def stretched(name: str, x: Array, shape: tuple[int, ...]) -> Array:
    """`x` broadcast to `shape`, or a ValueError that names the operation."""
    if x.type.shape == shape:
        return x
    extra = len(shape) - x.type.ndim
    if extra < 0 or any(old not in (1, new) for old, new in zip(x.type.shape, shape[extra:])):
        raise ValueError(f"{name}: incompatible shapes for broadcasting {x.shape} to {shape}.")
    return layout.broadcast(x, shape=shape)


def _like(
    name: str, a: object, fill: ArrayLike, dtype: DTypeLike | None, shape: ShapeLike | None,
    device: Placement, out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """Unless told otherwise, an array made like another goes where that one is, and varies."""
    model = core.type_of(a if hasattr(a, "shape") and hasattr(a, "dtype") else operand(name, a))
    weak, sizes = dtype is None and model.weak, model.shape if shape is None else shape
    if name != "full_like":
        dtype = dtypes.canonicalize_dtype(model.dtype) if dtype is None else dtype
        x = _filled(name, sizes, fill, dtype, weak)
    else:
        dtype = model.dtype if dtype is None else requested_dtype(name, dtype)
        value = converted(_change_dtype(exact(name, fill), dtype), dtype, weak)
        x = stretched(name, value, as_shape(name, sizes))
    if device is None and isinstance(a, ConcreteArray) and a.shape == x.shape:
        device = a.placement
    return put_on(varying_over(divided_like(x, model), model.varying), device, out_sharding)


def zeros_like(
    a: object, dtype: DTypeLike | None = None, shape: ShapeLike | None = None, *,
    device: Placement = None, out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """Zeros with the shape and dtype of `a`."""
    return _like("zeros_like", a, 0, dtype, shape, device, out_sharding)


def ones_like(
    a: object, dtype: DTypeLike | None = None, shape: ShapeLike | None = None, *,
    device: Placement = None, out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """Ones with the shape and dtype of `a`."""
    return _like("ones_like", a, 1, dtype, shape, device, out_sharding)


def empty_like(
    prototype: object, dtype: DTypeLike | None = None, shape: ShapeLike | None = None, *,
    device: Placement = None,
) -> Array:  # fmt: skip
    """Zeros with the shape and dtype of `prototype`."""
    return _like("empty_like", prototype, 0, dtype, shape, device)


def full_like(
    a: object, fill_value: ArrayLike, dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None, *, device: Placement = None, out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """`fill_value` with the shape and dtype of `a`."""
    return _like("full_like", a, fill_value, dtype, shape, device, out_sharding)
