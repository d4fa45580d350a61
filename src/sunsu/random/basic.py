"""From random bits to uniform and normal numbers, on which every other sampler builds.

The helpers that are not `keyed` also take arrays of keys, whose axes lead the result's.
"""

import math
from typing import Any

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Array, Shape, constant
from sunsu.engine.primitives import elementwise, transcendental
from sunsu.engine.primitives import random as primitives
from sunsu.engine.primitives.elementwise import cast, like
from sunsu.engine.primitives.shape import reshape_to, slice_axis
from sunsu.random.checks import converted, float_parameters, result_dtype, result_shape
from sunsu.random.entry import keyed


def rows(stacked: Array) -> list[Array]:
    """The slices of an array along its first axis."""
    count, *rest = stacked.shape
    return [reshape_to(slice_axis(stacked, 0, i, i + 1), tuple(rest)) for i in range(count)]


def subkeys(key: Array, count: int = 2) -> list[Array]:
    """`split`, as a list."""
    return rows(primitives.random_split(key, shape=(count,)))


def unit_uniform(key: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform in [0, 1): random bits are the mantissa of a number in [1, 2), less one."""
    mantissa_bits = int(dtypes.finfo(dtype).nmant)
    width = 8 if mantissa_bits < 8 else 8 * dtype.itemsize
    unsigned = primitives.UNSIGNED[8 * dtype.itemsize]
    drawn = cast(primitives.random_bits(key, shape=shape, width=width), unsigned)
    mantissa = elementwise.shift_right_logical(drawn, constant(width - mantissa_bits, unsigned))
    one = constant(np.ones((), dtype).view(unsigned).item(), unsigned)
    above_one = elementwise.bitcast(elementwise.bit_or(mantissa, one), dtype=dtype)
    return elementwise.subtract(above_one, constant(1, dtype))


def uniform_between(key: Array, shape: Shape, dtype: DType, low: Any, high: Any) -> Array:
    """Uniform in [low, high), for bounds that are arrays of `dtype` or Python numbers."""
    low, high = (x if isinstance(x, Array) else constant(float(x), dtype) for x in (low, high))
    scaled = elementwise.multiply(unit_uniform(key, shape, dtype), elementwise.subtract(high, low))
    return elementwise.maximum(low, elementwise.add(scaled, low))


def _normal_quantile(signed: Array) -> Array:
    """The standard normal quantile of (signed + 1) / 2."""
    return elementwise.multiply(like(signed, math.sqrt(2)), transcendental.erf_inv(signed))


def standard_normal(key: Array, shape: Shape, dtype: DType) -> Array:
    """Normal with mean 0 and variance 1, by inverting the distribution function."""
    if dtypes.KINDS[dtype] == "c":
        parts = [standard_normal(each, shape, dtypes.real_dtype(dtype)) for each in subkeys(key)]
        return elementwise.make_complex(*(part / math.sqrt(2) for part in parts))
    above_minus_one = float(dtypes.finfo(dtype).epsneg) - 1
    return _normal_quantile(uniform_between(key, shape, dtype, above_minus_one, 1))


@keyed(prefixes=True)
def bits(key: Array, shape: Shape = (), dtype: Any = None) -> Array:
    """Unsigned integers of which every bit is random."""
    width = 8 * result_dtype("bits", dtype, "u").itemsize
    return primitives.random_bits(key, shape=shape, width=width)


@keyed("minval", "maxval", prefixes=True)
def uniform(
    key: Array, shape: Shape = (), dtype: Any = None, minval: Any = 0.0, maxval: Any = 1.0
) -> Array:
    """Uniform numbers in [minval, maxval)."""
    dtype = result_dtype("uniform", dtype)
    if not isinstance(minval, Array) and not isinstance(maxval, Array):  # Neither was given.
        return unit_uniform(key, shape, dtype)
    return uniform_between(key, shape, dtype, *converted(dtype, minval, maxval))


@keyed(prefixes=True)
def normal(key: Array, shape: Shape = (), dtype: Any = None) -> Array:
    """Standard normal numbers, real or complex."""
    return standard_normal(key, shape, result_dtype("normal", dtype, "fc"))


@keyed("lower", "upper", prefixes=True)
def truncated_normal(
    key: Array, lower: Any, upper: Any, shape: Shape | None = None, dtype: Any = None
) -> Array:
    """Standard normal numbers, restricted to the open interval (lower, upper)."""
    shape, dtype, lower, upper = float_parameters("truncated_normal", shape, dtype, lower, upper)
    low, high = (transcendental.erf(bound / math.sqrt(2)) for bound in (lower, upper))
    drawn = _normal_quantile(uniform_between(key, shape, dtype, low, high))
    # Rounding may have carried a value onto a bound.
    least, greatest = (
        elementwise.next_after(elementwise.stop_gradient(bound), like(bound, inwards))
        for bound, inwards in ((lower, math.inf), (upper, -math.inf))
    )
    return jnp.clip(drawn, least, greatest)


@keyed("p", prefixes=True)
def bernoulli(key: Array, p: Any = 0.5, shape: Shape | None = None, mode: str = "low") -> Array:
    """Booleans that are true with probability `p`. Mode "high" resolves very small `p`."""
    p = jnp.asarray(p)
    if p.type.kind != "f":
        raise TypeError(f"The probability `p` of bernoulli must be a float, not {p.dtype}.")
    shape = result_shape("bernoulli", shape, p.shape)
    if mode == "low":
        return elementwise.less(unit_uniform(key, shape, p.dtype), p)
    if mode != "high":
        raise ValueError(f"The mode of bernoulli must be 'low' or 'high', not {mode!r}.")
    coarse, fine = rows(unit_uniform(key, (2, *shape), p.dtype))
    return fine * float(dtypes.finfo(p.dtype).eps) < p - coarse


@keyed(prefixes=True)
def rademacher(key: Array, shape: Shape = (), dtype: Any = None) -> Array:
    """-1 or 1, with equal probability."""
    heads = unit_uniform(key, shape, dtypes.default_float()) < 0.5
    return 2 * cast(heads, result_dtype("rademacher", dtype, "iufc")) - 1


def _clipped(bound: Array, least: int, greatest: int, dtype: DType) -> Array:
    """`bound` held within [least, greatest], then converted to `dtype`."""
    own = dtypes.iinfo(bound.dtype)
    if least > own.min:
        bound = elementwise.maximum(bound, like(bound, least))
    if greatest < own.max:
        bound = elementwise.minimum(bound, like(bound, greatest))
    return cast(bound, dtype)


def _integers(key: Array, shape: Shape, low: Array, high: Array, dtype: DType) -> Array:
    """Twice as many bits as `dtype` has, modulo the span: the bias is then negligible."""
    limits, width = dtypes.iinfo(dtype), 8 * dtype.itemsize
    unsigned, one = primitives.UNSIGNED[width], constant(1, primitives.UNSIGNED[width])
    beyond = high > like(high, limits.max) if dtypes.iinfo(high.dtype).max > limits.max else None
    low, high = (_clipped(bound, limits.min, limits.max, dtype) for bound in (low, high))
    span = cast(high - low, unsigned)
    if beyond is not None:
        span = span + cast(beyond, unsigned)  # The whole range wraps to 0, and x % 0 is x.
    span = elementwise.select(high <= low, one, span)
    upper, lower = (primitives.random_bits(k, shape=shape, width=width) for k in subkeys(key))
    root = elementwise.remainder(constant(2 ** (width // 2), unsigned), span)
    weight = elementwise.remainder(root * root, span)
    offset = elementwise.remainder(upper, span) * weight + elementwise.remainder(lower, span)
    return low + cast(elementwise.remainder(offset, span), dtype)


@keyed("minval", "maxval", prefixes=True)
def randint(key: Array, shape: Shape, minval: Any, maxval: Any, dtype: Any = None) -> Array:
    """Uniform integers in [minval, maxval)."""
    dtype = dtypes.canonicalize_dtype(int if dtype is None else dtype)
    if dtypes.KINDS[dtype] not in "iu":
        raise TypeError(f"The dtype of randint must be an integer dtype, not {dtype}.")
    shape = result_shape("randint", shape, minval.shape, maxval.shape)
    low, high = (x if x.type.kind in "iu" else x.astype(int) for x in (minval, maxval))
    if dtype.itemsize >= 4:
        return _integers(key, shape, low, high, dtype)
    limits = dtypes.iinfo(dtype)
    low = _clipped(low, limits.min, limits.max, dtypes.I32)
    high = _clipped(high, limits.min, limits.max + 1, dtypes.I32)
    return cast(_integers(key, shape, low, high, dtypes.I32), dtype)
