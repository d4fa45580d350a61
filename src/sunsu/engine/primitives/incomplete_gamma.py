"""The two expansions of the incomplete gamma function, with their derivatives in `a`.

The steps use only operators, so they serve NumPy arrays and generated values alike.

    P(a, x) = x^a exp(-x) / Gamma(a + 1) * series        (DLMF 8.7.1), for small x
    Q(a, x) = x^a exp(-x) / Gamma(a) * fraction          (DLMF 8.9.2), for large x
"""

from typing import Any, NamedTuple

# From here on both expansions are slow near x = a, and Temme's (DLMF 8.12) takes over.
HUGE_SHAPE = 1e6


class Sum(NamedTuple):
    """A partial sum, its last term, and the last ratio of denominators if it is a fraction."""

    total: Any
    term: Any
    ratio: Any
    total_slope: Any
    term_slope: Any
    ratio_slope: Any


def series_start(one: Any) -> Sum:
    zero = one - 1
    return Sum(one, one, zero, zero, zero, zero)


def series_step(a: Any, x: Any, k: Any, old: Sum) -> Sum:
    inverse = 1 / (a + k)
    term = old.term * (x * inverse)
    slope = (old.term_slope * x - term) * inverse
    return Sum(old.total + term, term, old.ratio, old.total_slope + slope, slope, old.ratio_slope)


def fraction_start(a: Any, x: Any) -> Sum:
    first = 1 / (x - a + 1)
    slope = first * first
    return Sum(first, first, first, slope, slope, slope)


def fraction_step(a: Any, x: Any, k: Any, old: Sum) -> Sum:
    """Steed's method, which turns the continued fraction into a sum."""
    numerator, denominator = k * (a - k), x - a + (k * 2 + 1)
    ratio = 1 / (denominator + numerator * old.ratio)
    ratio_slope = ratio * ratio * (1 - k * old.ratio - numerator * old.ratio_slope)
    factor = -(numerator * old.ratio * ratio)
    term = old.term * factor
    slope = old.term * (denominator * ratio_slope - ratio) + old.term_slope * factor
    return Sum(old.total + term, term, ratio, old.total_slope + slope, slope, ratio_slope)
