"""Changes of dtype and precision, and arrays made from nothing but a shape."""

import warnings
from collections.abc import Sequence

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Array, ArrayLike, ArrayType, DTypeLike, as_array, type_of
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import elementwise, limits
from sunsu.engine.primitives import shape as shapes
from sunsu.engine.primitives.placing import divided_like
from sunsu.engine.primitives.varying import varying_over
from sunsu.numpy.aliases import Placement, ShapeLike
from sunsu.numpy.creation import array
from sunsu.numpy.interchange import regrouped
from sunsu.numpy.operands import as_shape, converted, exact, requested_dtype, static_int


def dtype(x: object) -> DType:
    """The dtype that `x` has, or would have as an array."""
    return dtypes.canonicalize_dtype(dtypes.dtype_and_weakness(x)[0])


def convert_element_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """`operand` in another dtype, and no longer weak. Floats saturate on becoming integers."""
    if new_dtype is None:
        raise ValueError("lax.convert_element_type needs a dtype, not None.")
    name = "lax.convert_element_type"
    x, target = exact(name, operand), requested_dtype(name, new_dtype)
    if x.type.kind == "c" and dtypes.KINDS[target] != "c":
        message = "Casting complex values to real discards the imaginary part."
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=2)
    return converted(x, target)


def bitcast_convert_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """The same bits in another dtype.

    A narrower dtype adds a last axis, with the least significant part first. A wider one uses up
    such an axis.
    """
    x, target = as_array(operand), requested_dtype("lax.bitcast_convert_type", new_dtype)
    if x.dtype == target:
        return shapes.unshared(converted(x, target), x)
    if not {x.type.kind, dtypes.KINDS[target]} <= set("uif"):
        raise TypeError(f"lax.bitcast_convert_type needs real numbers, not {x.dtype} and {target}.")
    count = dtypes.itemsize_bits(target) // dtypes.itemsize_bits(x.dtype)
    if count > 1 and x.shape[-1:] != (count,):
        raise ValueError(f"To become {target}, {x.type} needs a last axis of size {count}.")
    return regrouped(x, target)


def reduce_precision(operand: ArrayLike, exponent_bits: int, mantissa_bits: int) -> Array:
    """`operand` rounded to a float format with these fields, though it keeps its dtype."""
    return limits.reduce_precision(
        operand,
        exponent_bits=static_int(exponent_bits, "The exponent_bits of reduce_precision"),
        mantissa_bits=static_int(mantissa_bits, "The mantissa_bits of reduce_precision"),
    )


def _filled(name: str, shape: ShapeLike, value: Array) -> Array:
    if value.ndim:
        raise TypeError(f"{name} needs a scalar fill_value, not {value.type}.")
    return shapes.broadcast_to(value, as_shape(name, shape))


def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    sharding: Placement = None,
) -> Array:
    """An array of `shape` that holds `fill_value` everywhere."""
    value = as_array(fill_value) if dtype is None else convert_element_type(fill_value, dtype)
    return sharded_as(_filled("lax.full", shape, value), sharding)


def full_like(
    x: object,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    shape: ShapeLike | None = None,
    sharding: Placement = None,
) -> Array:
    """`full`, with the shape, dtype and weakness of `x` unless others are given."""
    model = type_of(x)
    shape = model.shape if shape is None else shape
    if dtype is None:
        value = converted(exact("lax.full_like", fill_value), model.dtype, model.weak)
    else:
        value = convert_element_type(fill_value, dtype)
    result = varying_over(_filled("lax.full_like", shape, value), model.varying)
    return sharded_as(divided_like(result, model), sharding)


def empty(shape: ShapeLike, dtype: DTypeLike, *, out_sharding: Placement = None) -> Array:
    """An array whose values do not matter. They are zeros."""
    type = ArrayType(as_shape("lax.empty", shape), requested_dtype("lax.empty", dtype))
    return sharded_as(elementwise.zeros(type), out_sharding)


def iota(dtype: DTypeLike, size: int) -> Array:
    """The vector 0, 1, ..., `size` - 1."""
    return broadcasted_iota(dtype, (size,), 0)


def broadcasted_iota(
    dtype: DTypeLike, shape: ShapeLike, dimension: int, *, out_sharding: Placement = None
) -> Array:
    """An array of `shape` in which each element is its own index along `dimension`."""
    shape, axis = as_shape("lax.iota", shape), static_int(dimension, "The dimension of an iota")
    if not 0 <= axis < len(shape):
        raise ValueError(f"lax.broadcasted_iota: the shape {shape} has no dimension {axis}.")
    counter = shapes.iota_along(requested_dtype("lax.iota", dtype), shape, axis)
    return sharded_as(shapes.broadcast_to(counter, shape), out_sharding)


def shape_as_value(shape: Sequence[int]) -> Array:
    """A shape as a vector of integers."""
    return array(as_shape("lax.shape_as_value", shape), dtypes.default_int())
