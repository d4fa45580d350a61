"""From random bits to uniform and normal numbers, on which every other sampler builds.

The helpers that are not `keyed` also take arrays of keys, whose axes lead the result's.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.control.cond import cond
from sunsu.engine.core import Array, ArrayLike, DTypeLike, Shape, as_array, constant
from sunsu.engine.primitives import elementwise, streams, transcendental
from sunsu.engine.primitives import random as primitives
from sunsu.engine.primitives.elementwise import cast, like
from sunsu.engine.primitives.shape import reshape_to, slice_axis
from sunsu.random.checks import converted, result_dtype, result_shape
from sunsu.random.entry import keyed


def rows(stacked: Array) -> list[Array]:
    """The slices of an array along its first axis."""
    count, *rest = stacked.shape
    return [reshape_to(slice_axis(stacked, 0, i, i + 1), tuple(rest)) for i in range(count)]


def subkeys(key: Array, count: int = 2) -> list[Array]:
    """`split`, as a list."""
    return rows(primitives.split_keys(key, (count,)))


def amended(drawn: Array, wrong: Array, redraw: Callable[[], Array]) -> Array:
    """`drawn`, with `redraw()` in its place where it is `wrong`. That runs only if any is."""
    result: Array = cond(wrong.any(), lambda: jnp.where(wrong, redraw(), drawn), lambda: drawn)
    return result


def _used_bits(dtype: DType) -> int:
    """How many of a word's last bits a uniform number of this dtype is made from."""
    return 8 if dtype == dtypes.BF16 else 8 * dtype.itemsize


def _as_fraction(drawn: Array, width: int, dtype: DType) -> Array:
    """The first of `width` random bits are the mantissa of a number in [1, 2), less one."""
    unused = constant(width - int(dtypes.finfo(dtype).nmant), drawn.dtype)
    one = constant(np.ones((), dtype).view(drawn.dtype).item(), drawn.dtype)
    above_one = elementwise.bit_or(elementwise.shift_right_logical(drawn, unused), one)
    return elementwise.subtract(elementwise.bitcast(above_one, dtype=dtype), constant(1, dtype))


def unit_uniform(key: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform in [0, 1)."""
    width = _used_bits(dtype)
    drawn = primitives.draw_bits(key, shape, width)
    return _as_fraction(cast(drawn, streams.UNSIGNED[8 * dtype.itemsize]), width, dtype)


def fine_uniform(key: Array, shape: Shape, dtype: DType) -> Array:
    """`unit_uniform` in the working dtype, where the unused bits give a 16-bit number more digits.

    With only 128 or 1,024 levels, a distribution would lose its tails. With the same leading
    digits, a draw stays as close to JAX's as a right one can be.
    """
    if dtype.itemsize >= 4:
        return unit_uniform(key, shape, dtype)
    word, used = primitives.draw_bits(key, shape, 32), _used_bits(dtype)
    if key.dtype is streams.THREEFRY and not primitives.is_partitionable():
        # In this layout a narrow number is not the end of a wide one.
        word = word >> used << used | cast(primitives.draw_bits(key, shape, used), dtypes.U32)
    return _as_fraction(word << (32 - used) | word >> used, 32, dtypes.F32)


def positive_uniform(key: Array, shape: Shape, dtype: DType) -> Array:
    """`fine_uniform` with half a step in place of zero, so that its logarithm is no outlier."""
    level = fine_uniform(key, shape, dtype)
    return elementwise.maximum(level, like(level, float(dtypes.finfo(level.dtype).eps) / 2))


def scaled(level: Array, low: Array | float, high: Array | float) -> Array:
    """A level in [0, 1) carried to [low, high], for bounds of its dtype or Python numbers."""
    low, high = (x if isinstance(x, Array) else constant(x, level.dtype) for x in (low, high))
    offset = elementwise.multiply(level, elementwise.subtract(high, low))
    return elementwise.maximum(low, elementwise.add(offset, low))


def signed_level(level: Array) -> Array:
    """A level in [0, 1) carried to (-1, 1)."""
    return scaled(level, float(dtypes.finfo(level.dtype).epsneg) - 1, 1)


def signed_quantile(signed: Array) -> Array:
    """The standard normal quantile of (signed + 1) / 2."""
    return elementwise.multiply(like(signed, math.sqrt(2)), transcendental.erf_inv(signed))


def standard_normal(key: Array, shape: Shape, dtype: DType) -> Array:
    """Normal with mean 0 and variance 1, by inverting the distribution function."""
    if dtypes.KINDS[dtype] == "c":
        parts = [standard_normal(each, shape, dtypes.real_dtype(dtype)) for each in subkeys(key)]
        return elementwise.make_complex(*(part / math.sqrt(2) for part in parts))
    return signed_quantile(signed_level(unit_uniform(key, shape, dtype)))


def fine_normal(key: Array, shape: Shape, dtype: DType) -> Array:
    """`standard_normal` in the working dtype, from `fine_uniform`."""
    if dtype.itemsize >= 4:
        return standard_normal(key, shape, dtype)
    return signed_quantile(signed_level(fine_uniform(key, shape, dtype)))


def bit_streams(key: Array, shape: Shape, width: int, count: int) -> list[Array]:
    """`count` independent arrays of random bits. They share blocks as far as those reach."""
    if count == 1:
        return [primitives.draw_bits(key, shape, width)]
    if key.dtype.implementation.endswith("rbg") or key.dtype.generator:
        raise NotImplementedError(f"Keys of {key.dtype} give only one stream of bits at a time.")
    needed = count * (2 if width == 64 else 1)
    blocks = needed // (4 if key.dtype.implementation.endswith("4x32") else 2)
    keys, partitionable = (
        subkeys(key, blocks) if blocks > 1 else [key],
        primitives.is_partitionable(),
    )
    words = [word for each in keys for word in streams.block_words(each, shape, partitionable)]
    words = streams.folded(words, needed)
    if width == 64:
        return list(map(streams.long_word, words[::2], words[1::2]))
    return [cast(word, streams.UNSIGNED[width]) for word in words]


@keyed(prefixes=True)
def bits(
    key: Array,
    shape: Shape = (),
    dtype: DTypeLike | None = None,
    *,
    num_streams: int | None = None,
    order: str | None = None,
) -> Any:
    """Unsigned integers of which every bit is random, or a tuple of `num_streams` such arrays."""
    if num_streams not in (None, 1, 2, 4) or order not in (None, "unordered"):
        raise ValueError("bits takes 1, 2 or 4 as num_streams, and 'unordered' as order.")
    streams = bit_streams(
        key, shape, 8 * result_dtype("bits", dtype, "u").itemsize, num_streams or 1
    )
    return streams[0] if num_streams is None else tuple(streams)


@keyed("minval", "maxval", prefixes=True)
def uniform(
    key: Array,
    shape: Shape = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
) -> Array:
    """Uniform numbers in [minval, maxval)."""
    dtype = result_dtype("uniform", dtype)
    level = unit_uniform(key, shape, dtype)
    if not isinstance(minval, Array) and not isinstance(maxval, Array):  # Neither was given.
        return level
    low, high = converted(dtype, minval, maxval)
    # Halving is exact, and keeps the distance between huge bounds finite.
    stretch = elementwise.select(jnp.isinf(high - low), constant(2, dtype), constant(1, dtype))
    drawn = scaled(level, low / stretch, high / stretch) * stretch
    # Rounding may have carried a value onto the upper bound. It keeps its derivative.
    step = elementwise.stop_gradient(high)
    step -= elementwise.next_after(step, elementwise.stop_gradient(jnp.minimum(low, high)))
    return elementwise.select((drawn >= high) & (step < math.inf), drawn - step, drawn)


@keyed("p", prefixes=True)
def bernoulli(
    key: Array, p: ArrayLike = 0.5, shape: Shape | None = None, mode: str = "low"
) -> Array:
    """Booleans that are true with probability `p`. Mode "high" resolves very small `p`."""
    p = jnp.asarray(p)
    if p.type.kind != "f":
        raise TypeError(f"The probability `p` of bernoulli must be a float, not {p.dtype}.")
    shape = result_shape("bernoulli", shape, p.shape)
    if mode == "low":
        level = fine_uniform(key, shape, p.dtype)
        return elementwise.less(level, cast(p, level.dtype))
    if mode != "high":
        raise ValueError(f"The mode of bernoulli must be 'low' or 'high', not {mode!r}.")
    coarse, fine = rows(fine_uniform(key, (2, *shape), p.dtype))
    return fine * float(dtypes.finfo(fine.dtype).eps) < cast(p, fine.dtype) - coarse


@keyed(prefixes=True)
def rademacher(key: Array, shape: Shape = (), dtype: DTypeLike | None = None) -> Array:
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
    unsigned, one = streams.UNSIGNED[width], constant(1, streams.UNSIGNED[width])
    beyond = high > like(high, limits.max) if dtypes.iinfo(high.dtype).max > limits.max else None
    low, high = (_clipped(bound, limits.min, limits.max, dtype) for bound in (low, high))
    span = cast(high - low, unsigned)
    if beyond is not None:
        span = span + cast(beyond, unsigned)  # The whole range wraps to 0, and x % 0 is x.
    span = elementwise.select(high <= low, one, span)
    upper, lower = (primitives.draw_bits(k, shape, width) for k in subkeys(key))
    root = elementwise.remainder(constant(2 ** (width // 2), unsigned), span)
    weight = elementwise.remainder(root * root, span)
    offset = elementwise.remainder(upper, span) * weight + elementwise.remainder(lower, span)
    return low + cast(elementwise.remainder(offset, span), dtype)


@keyed("minval", "maxval", prefixes=True)
def randint(
    key: Array, shape: Shape, minval: ArrayLike, maxval: ArrayLike, dtype: DTypeLike | None = None
) -> Array:
    """Uniform integers in [minval, maxval)."""
    dtype = dtypes.canonicalize_dtype(int if dtype is None else dtype)
    if dtypes.KINDS[dtype] not in "iu":
        raise TypeError(f"The dtype of randint must be an integer dtype, not {dtype}.")
    bounds = as_array(minval), as_array(maxval)
    low, high = (x if x.type.kind in "iu" else x.astype(int) for x in bounds)
    shape = result_shape("randint", shape, low.shape, high.shape)
    if dtype.itemsize >= 4:
        return _integers(key, shape, low, high, dtype)
    limits = dtypes.iinfo(dtype)
    low = _clipped(low, limits.min, limits.max, dtypes.I32)
    high = _clipped(high, limits.min, limits.max + 1, dtypes.I32)
    return cast(_integers(key, shape, low, high, dtypes.I32), dtype)
