"""Normal numbers, whole and truncated, in each mode of precision."""

import math

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Array, ArrayLike, DTypeLike, Shape
from sunsu.engine.primitives import elementwise, transcendental
from sunsu.engine.primitives.elementwise import cast, like
from sunsu.engine.primitives.random import draw_bits
from sunsu.random import truncated
from sunsu.random.basic import (
    amended,
    bit_streams,
    fine_uniform,
    signed_quantile,
    standard_normal,
    subkeys,
    unit_uniform,
)
from sunsu.random.checks import converted, result_dtype, result_shape, working_dtype
from sunsu.random.entry import keyed

# JAX draws between erf at the two bounds. When those are closer than this share of their size, too
# few floats lie between them to give the distribution. The keys are sizes of dtypes.
_LEAST_SPAN = {1: 2**-1, 2: 2**-2, 4: 2**-15, 8: 2**-30}


def _signed_level(words: list[Array], dtype: DType) -> tuple[Array, Array]:
    """A level in (-1, 1) and its distance from the nearer end.

    The first bit is the sign, and the others, with a 1 after them, are the binary digits.
    """
    width = 8 * dtype.itemsize
    carried = [*(each >> (width - 1) for each in words[1:]), 1]
    digits = [word << 1 | carry for word, carry in zip(words, carried)]
    flipped = [*(~each for each in digits[:-1]), ~digits[-1] | 1]
    size, rest = (
        sum(cast(word, dtype) * 2.0 ** (-width * place) for place, word in enumerate(each, 1))
        for each in (digits, flipped)
    )
    return jnp.where(words[0] >> (width - 1) == 1, -size, size), jnp.asarray(rest)


def _precise_normal(key: Array, shape: Shape, dtype: DType, count: int) -> Array:
    """Invert at a level of `count` whole words."""
    if dtypes.KINDS[dtype] == "c":
        real = dtypes.real_dtype(dtype)
        parts = (_precise_normal(each, shape, real, count) / math.sqrt(2) for each in subkeys(key))
        return elementwise.make_complex(*parts)
    wide = working_dtype(dtype)
    level, rest = _signed_level(bit_streams(key, shape, 8 * wide.itemsize, count), wide)
    return cast(truncated.normal_quantile(level, jnp.log(rest / 2)), dtype)


@keyed(prefixes=True)
def normal(
    key: Array, shape: Shape = (), dtype: DTypeLike | None = None, *, mode: str | None = None
) -> Array:
    """Standard normal numbers, real or complex. Modes "high" and "highest" reach further out."""
    dtype = result_dtype("normal", dtype, "fc")
    if mode in (None, "low"):
        return standard_normal(key, shape, dtype)
    if mode not in ("high", "highest"):
        raise ValueError(f"The mode of normal must be 'low', 'high' or 'highest', not {mode!r}.")
    return _precise_normal(key, shape, dtype, 1 if mode == "high" else 2)


def _just_inside(lower: Array, upper: Array) -> list[Array]:
    return [
        elementwise.next_after(elementwise.stop_gradient(bound), like(bound, inwards))
        for bound, inwards in ((lower, math.inf), (upper, -math.inf))
    ]


def _precise_truncated(key: Array, shape: Shape, lower: Array, upper: Array) -> Array:
    wide = working_dtype(lower.dtype)
    level, rest = _signed_level([draw_bits(key, shape, 8 * wide.itemsize)], wide)
    is_low = (level < 0) ^ (lower > -upper)  # JAX counts from the end that is further out.
    below, above = (jnp.where(side, rest / 2, 1 - rest / 2) for side in (is_low, ~is_low))
    # Half a step inside each bound is where numbers stop rounding onto it.
    a, b = (
        cast(bound, wide) / 2 + cast(inner, wide) / 2 if wide != bound.dtype else bound
        for bound, inner in zip((lower, upper), _just_inside(lower, upper))
    )
    return cast(truncated.quantile(below, above, a, b), lower.dtype)


def _plain_truncated(key: Array, shape: Shape, lower: Array, upper: Array, extreme: bool) -> Array:
    dtype, limits = lower.dtype, dtypes.finfo(lower.dtype)
    low, high = (transcendental.erf(bound / math.sqrt(2)) for bound in (lower, upper))
    # A level that has rounded to 1 would give an infinite number, and then the bound.
    largest = 1 - float(limits.epsneg)
    level = unit_uniform(key, shape, dtype) * (high - low) + low
    drawn = signed_quantile(jnp.minimum(jnp.maximum(jnp.maximum(low, -largest), level), largest))
    if not extreme:
        return drawn

    def invert() -> Array:
        level = jnp.maximum(fine_uniform(key, shape, dtype), 2.0**-60)
        bounds = (cast(bound, level.dtype) for bound in (lower, upper))
        return cast(truncated.quantile(level, 1 - level, *bounds), dtype)

    is_coarse = high - low < _LEAST_SPAN[dtype.itemsize] * jnp.maximum(-low, high)
    return amended(drawn, is_coarse & (lower < upper), invert)


@keyed("lower", "upper", prefixes=True, extreme=lambda lower, upper: (lower > 0) | (upper < 0))
def truncated_normal(
    key: Array,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    mode: str = "low",
    _extreme: bool = True,
) -> Array:
    """Standard normal numbers, restricted to the open interval (lower, upper)."""
    lower, upper = converted(result_dtype("truncated_normal", dtype), lower, upper)
    shape = result_shape("truncated_normal", shape, lower.shape, upper.shape)
    if mode == "low":
        drawn = _plain_truncated(key, shape, lower, upper, _extreme)
    elif mode == "high":
        drawn = _precise_truncated(key, shape, lower, upper)
    else:
        raise ValueError(f"The mode of truncated_normal must be 'low' or 'high', not {mode!r}.")
    # Rounding may have carried a value onto a bound.
    return jnp.clip(drawn, *_just_inside(lower, upper))
