"""The regularised incomplete gamma and beta functions, with derivatives of every order.

Those by `x` are densities. Those by a shape parameter come from differentiating a continued
fraction for the smaller tail. All the slopes are computed in float64.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from sunsu.engine.control.while_loop import while_loop
from sunsu.engine.core import Array
from sunsu.engine.dispatch.jitted import jit
from sunsu.engine.primitives import special
from sunsu.engine.primitives.elementwise import like, maximum, stop_gradient
from sunsu.engine.primitives.transcendental import digamma, exp, log, log1p
from sunsu.lax.gamma_ratios import deviance, digamma_difference, log_peak
from sunsu.numpy.logic import where
from sunsu.numpy.slopes import Function, forward_slope, widened, with_slopes

_MOST_STEPS = 100_000

# A partial numerator as two factors, of which only the first may vanish, and its denominator.
_Level: TypeAlias = tuple[Array, Array, Array]


class _Convergent(NamedTuple):
    k: Array
    total: Array
    term: Array
    ratio: Array
    bound: Array  # What the term would be without zero factors, whose derivatives are not zero.
    active: Array


def _continued_fraction(
    first: Array, levels: Callable[[Array], tuple[_Level, _Level]], active: Array
) -> Array:
    """`1 / (first + n1 / (d1 + n2 / ...))` by Steed's method. `levels(k)` gives the next two."""

    def advance(state: _Convergent) -> _Convergent:
        k, total, term, ratio, bound, active = state
        moved = like(total, 0)
        for vanishing, rest, denominator in levels(k):
            weight = rest * ratio
            ratio = 1 / (denominator + vanishing * weight)
            term = term * -(vanishing * weight * ratio)
            bound = stop_gradient(bound * maximum(abs(vanishing), like(k, 1)) * abs(weight * ratio))
            total, moved = where(active, total + term, total), moved + bound
        return _Convergent(k + 1, total, term, ratio, bound, active & (moved > 1e-19 * abs(total)))

    start = 1 / first
    state = _Convergent(like(start, 0), start, start, start, abs(start), active)
    end = while_loop(lambda each: each.active.any() & (each.k < _MOST_STEPS), advance, state)
    return where(end.active, math.nan, end.total)


def _in_double(slope: Function[Array]) -> Function[Array]:
    return lambda result, *operands: widened(slope, *operands, double=True)


def _times(density: Array, factor: Array) -> Array:
    """A density vanishes faster than the factors in its derivatives grow."""
    return density * where(density == 0, 0, factor)


def power_at_zero(exponent: Array, coefficient: Array | float) -> Array:
    """The limit of `coefficient * x**exponent`."""
    return where(exponent > 0, 0, where(exponent == 0, coefficient, math.inf))


# The gamma function


def _gamma_density_by_x(density: Array, a: Array, x: Array) -> Array:
    at_zero = where(a == 1, -1, where(a < 1, -math.inf, power_at_zero(a - 2, 1)))
    return where(x == 0, at_zero, _times(density, (a - 1 - x) / where(x == 0, 1, x)))


def _gamma_density_by_a(density: Array, a: Array, x: Array) -> Array:
    return _times(density, log(where(x == 0, 1, x)) - digamma(a))


@with_slopes(_gamma_density_by_a, _gamma_density_by_x)
def gamma_density(a: Array, x: Array) -> Array:
    """`x**(a - 1) * exp(-x) / gamma(a)`."""
    inside = exp(log_peak(a) - deviance(a, x) - log(x))
    density = where(x == 0, power_at_zero(a - 1, 1), inside)
    return where((x == math.inf) | (a == math.inf), 0, density)


@jit
def _gamma_tail(a: Array, x: Array) -> Array:
    """P, or far enough to the right -Q, which has the same derivatives (DLMF 8.9.1 and 8.9.2)."""
    upper = x > a + 1

    def level(j: Array, vanishing: Array, rest: Array) -> _Level:
        denominator = where(upper, x - a + 2 * j + 1, 1)
        return where(upper, a - j, vanishing), where(upper, j, rest), denominator

    def levels(k: Array) -> tuple[_Level, _Level]:
        share = where(k == 0, 1, (a + k) / (a + 2 * k))
        odd = level(2 * k + 1, like(a, -1), share * x / (a + 2 * k + 1))
        return odd, level(2 * k + 2, k + 1, x / (a + 2 * k + 1) / (a + 2 * k + 2))

    factor = gamma_density(a + 1, x)
    fraction = _continued_fraction(where(upper, x - a + 1, 1), levels, factor > 0)
    return _times(factor, where(upper, -a * fraction, fraction))


def _gamma_density_slope(a: Array, x: Array) -> Array:
    return _gamma_density_by_a(gamma_density(a, x), a, x)


@with_slopes(
    _in_double(forward_slope(forward_slope(_gamma_tail, 0), 0)), _in_double(_gamma_density_slope)
)
def igamma_grad_a(a: Array, x: Array) -> Array:
    return special.igamma_grad_a(a, x)


@with_slopes(lambda _, a, x: igamma_grad_a(a, x), _in_double(gamma_density))
def igamma(a: Array, x: Array) -> Array:
    return special.igamma(a, x)


@with_slopes(lambda _, a, x: -igamma_grad_a(a, x), _in_double(lambda a, x: -gamma_density(a, x)))
def igammac(a: Array, x: Array) -> Array:
    return special.igammac(a, x)


# The beta function. Here `y` is `1 - x`, and whichever of the two is smaller is exact.


def _logarithm(x: Array, y: Array) -> Array:
    return where(x < 0.5, log(where(x == 0, 1, x)), log1p(-where(x < 0.5, 0, y)))


def _log_beta_kernel(a: Array, b: Array, x: Array, y: Array) -> Array:
    """The logarithm of `x**a * y**b / beta(a, b)`."""
    n = a + b
    return log_peak(a) + log_peak(b) - log_peak(n) - deviance(a, n * x) - deviance(b, n * y)


def _beta_density_by_x(density: Array, a: Array, b: Array, x: Array) -> Array:
    def at_end(a: Array, b: Array) -> Array:
        return where(a < 1, -math.inf, where(a == 1, b - b * b, power_at_zero(a - 2, b + b * b)))

    inner = where((x == 0) | (x == 1), 0.5, x)
    inside = _times(density, (a - 1) / inner - (b - 1) / (1 - inner))
    return where(x == 0, at_end(a, b), where(x == 1, -at_end(b, a), inside))


@with_slopes(
    lambda density, a, b, x: _times(density, _logarithm(x, 1 - x) + digamma_difference(a, b)),
    lambda density, a, b, x: _times(density, _logarithm(1 - x, x) + digamma_difference(b, a)),
    _beta_density_by_x,
)
def beta_density(a: Array, b: Array, x: Array) -> Array:
    """`x**(a - 1) * (1 - x)**(b - 1) / beta(a, b)`."""
    inside = exp(_log_beta_kernel(a, b, x, 1 - x) - log(x) - log1p(-x))
    return where(x == 0, power_at_zero(a - 1, b), where(x == 1, power_at_zero(b - 1, a), inside))


@with_slopes(
    lambda factor, a, b, x, y: _times(factor, _logarithm(x, y) + digamma_difference(a + 1, b - 1)),
    lambda factor, a, b, x, y: _times(factor, _logarithm(y, x) + digamma_difference(b, a)),
    None,
    None,
)
def _beta_factor(a: Array, b: Array, x: Array, y: Array) -> Array:
    return exp(_log_beta_kernel(a, b, x, y) - log(a))


@jit
def _beta_tail(a: Array, b: Array, x: Array) -> Array:
    """The function, or far enough to the right the function less 1 (DLMF 8.17.22).

    It is only ever differentiated by `a` and `b`.
    """
    upper = x * (a + b + 2) > a + 1
    a, b, x, y = (where(upper, *each) for each in ((b, a), (a, b), (1 - x, x), (x, 1 - x)))

    def levels(k: Array) -> tuple[_Level, _Level]:
        middle, one = a + 2 * k + 1, like(a, 1)
        share = where(k == 0, 1, (a + k) / (a + 2 * k))
        odd = -(a + b + k), share * x / middle, one
        return odd, (b - k - 1, (k + 1) * x / middle / (middle + 1), one)

    factor = _beta_factor(a, b, x, y)
    tail = _times(factor, _continued_fraction(where(upper, like(a, 1), 1), levels, factor > 0))
    return where(upper, -tail, tail)


def betainc_by_shapes(*positions: int) -> Function[Array]:
    """A derivative of `betainc` by `a` and `b`. Its derivative by `x` is that of the density."""

    def derivative(function: Function[Array]) -> Function[Array]:
        return functools.reduce(forward_slope, positions, function)

    return with_slopes(
        lambda _, *operands: betainc_by_shapes(*positions, 0)(*operands),
        lambda _, *operands: betainc_by_shapes(*positions, 1)(*operands),
        lambda _, *operands: derivative(beta_density)(*operands),
    )(derivative(_beta_tail))


@with_slopes(
    _in_double(betainc_by_shapes(0)), _in_double(betainc_by_shapes(1)), _in_double(beta_density)
)
def betainc(a: Array, b: Array, x: Array) -> Array:
    return special.betainc(a, b, x)
