"""The modified Bessel functions of orders 0 and 1, plain and scaled by `exp(-|x|)`."""

import functools
import math

from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives import special
from sunsu.engine.primitives.elementwise import select, sign
from sunsu.engine.primitives.transcendental import exp, rsqrt
from sunsu.numpy.operands import inexact, like, require_kind
from sunsu.numpy.slopes import polynomial, widened, with_slopes

# I1(x) / x in powers of x * x (DLMF 10.25.2), from the highest down. For |x| < 1.
_I1_OVER_X = [0.5 / (4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(10, -1, -1)]
_ASYMPTOTIC_FROM = 30


def _i1_over_x(x: Array, value: Array, scaled: bool) -> Array:
    """`value / x`, where `value` is I1. Near zero, only the series has accurate derivatives."""
    near = abs(x) < 1
    small = select(near, x, like(x, 0))
    series = polynomial(_I1_OVER_X, small * small)
    series = series * exp(-sign(small) * small) if scaled else series
    return select(near, series, value / select(near, like(x, 1), x))


@functools.cache
def _asymptotic_slope(order: int) -> list[float]:
    """The terms of DLMF 10.40.1, differentiated, from the highest power of 1/x down."""
    terms, term = [], 1 / math.sqrt(2 * math.pi)
    for k in range(20):
        terms.append(-(k + 0.5) * term)
        term *= ((2 * k + 1) ** 2 - 4 * order**2) / (8 * (k + 1))
    return terms[::-1]


def _scaled_slope(order: int, x: Array) -> Array:
    """The recurrence loses a factor of 2|x| to cancellation, so far out a series replaces it."""
    far = abs(x) > _ASYMPTOTIC_FROM
    size = select(far, abs(x), like(x, _ASYMPTOTIC_FROM))
    asymptotic = polynomial(_asymptotic_slope(order), 1 / size) * rsqrt(size) / size
    even, odd = i0e(x), i1e(x)
    if order == 0:
        return select(far, sign(x) * asymptotic, odd - sign(x) * even)
    return select(far, asymptotic, even - sign(x) * odd - _i1_over_x(x, odd, scaled=True))


@with_slopes(lambda _, x: widened(functools.partial(_scaled_slope, 0), x, double=True))
def i0e(x: Array) -> Array:
    return special.bessel_i0e(x)


@with_slopes(lambda _, x: widened(functools.partial(_scaled_slope, 1), x, double=True))
def i1e(x: Array) -> Array:
    return special.bessel_i1e(x)


def _unscaled(scaled: Array, x: Array) -> Array:
    """`exp(|x|)` overflows before the product does, so it is applied in halves."""
    half = exp(abs(x) / 2)
    return select(abs(x) == math.inf, sign(1 / scaled) * half, scaled * half * half)


def _order_zero_slope(result: Array, x: Array) -> Array:
    return order_one(x)


@with_slopes(_order_zero_slope)
def order_zero(x: Array) -> Array:
    return _unscaled(i0e(x), x)


def _order_one_slope(result: Array, x: Array) -> Array:
    even = order_zero(x)
    return select(even == math.inf, even, even - _i1_over_x(x, result, scaled=False))


@with_slopes(_order_one_slope)
def order_one(x: Array) -> Array:
    return _unscaled(i1e(x), x)


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of order zero."""
    return widened(order_zero, require_kind("i0", inexact("i0", x), "f", ValueError))
