"""Quotients of gamma functions, without the cancellation of their large logarithms."""

import functools
import math
from typing import TYPE_CHECKING

from sunsu.engine.core import Array
from sunsu.engine.primitives.elementwise import like
from sunsu.engine.primitives.transcendental import digamma, lgamma, log, log1p
from sunsu.numpy.logic import where
from sunsu.numpy.slopes import is_double, polynomial, with_slopes

if TYPE_CHECKING:
    from fractions import Fraction

STIRLING_FROM = 8  # From here on, eight terms of Stirling's series err by under 1e-16.
HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


@functools.cache
def bernoulli_number(n: int) -> "Fraction":
    """The exact Bernoulli number, with B(1) = -1/2."""
    from fractions import Fraction  # It loads `decimal`, for which every start would wait.

    if n > 1 and n % 2:
        return Fraction(0)
    earlier = sum(math.comb(n + 1, k) * bernoulli_number(k) for k in range(n))
    return (n == 0) - Fraction(earlier, n + 1)


def stirling_remainder(x: Array) -> Array:
    """What `log(gamma(x))` exceeds `(x - 1/2) log(x) - x + log(2 pi) / 2` by, for large `x`."""
    orders = range(16 if is_double(x) else 6, 0, -2)
    inverse = 1 / x
    coefficients = [float(bernoulli_number(k) / (k * (k - 1))) for k in orders]
    return polynomial(coefficients, inverse * inverse) * inverse


def digamma_difference(z: Array, m: Array) -> Array:
    """`digamma(z + m) - digamma(z)`, also where `m` is small beside `z`."""
    close = (abs(m) < z / 2) & (z < math.inf)
    x, step = where(close, z, 1), where(close, m, 0)
    # The recurrence (DLMF 5.5.2) moves both up to where the series (DLMF 5.11.2) is short.
    shifts, highest = (10, 14) if is_double(z) else (4, 6)
    u, v = 1 / (x + shifts), 1 / (x + step + shifts)
    # Horner's rule for a polynomial at u^2, and for its divided difference between u^2 and v^2.
    value = divided = like(x, 0)
    for k in range(highest, 0, -2):
        value = value * u * u + float(bernoulli_number(k) / k)
        divided = divided * v * v + value
    total = log1p(step * u) + step * u * v * (0.5 + divided * (u + v))
    for k in range(shifts):
        total += step / (x + k) / (x + step + k)
    return where(close, total, digamma(z + m) - digamma(z))


@with_slopes(lambda _, z, m: digamma_difference(z, m), lambda _, z, m: digamma(z + m))
def log_gamma_ratio(z: Array, m: Array) -> Array:
    """`lgamma(z + m) - lgamma(z)`. The leading terms of Stirling's series cancel exactly."""
    end = z + m
    series = (z - 0.5) * log1p(m / z) + m * (log(end) - 1)
    series += stirling_remainder(end) - stirling_remainder(z)
    series = where(end == math.inf, where(m == 0, 0, m * end), series)
    return where((z >= STIRLING_FROM) & (end >= STIRLING_FROM), series, lgamma(end) - lgamma(z))


def log_peak(a: Array) -> Array:
    """The logarithm of `x**a * exp(-x) / gamma(a)` at `x = a`."""
    series = log(a) / 2 - HALF_LOG_TWO_PI - stirling_remainder(a)
    return where(a >= STIRLING_FROM, series, a * log(a) - a - lgamma(a))


def deviance(a: Array, x: Array) -> Array:
    """How far that logarithm is below its peak at another `x` (Loader, 2000)."""
    excess = x - a
    return excess - a * where(abs(excess) < a / 2, log1p(excess / a), log(x) - log(a))
