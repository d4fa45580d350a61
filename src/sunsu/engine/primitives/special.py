"""Special functions of statistics: more rows of the table in `elementwise`.

Eagerly they are SciPy's, with JAX's values at the edges of their domains.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, Primitive, Rule
from sunsu.engine.primitives import incomplete_gamma
from sunsu.engine.primitives.elementwise import (
    REAL,
    absolute,
    add,
    divide,
    elementwise,
    less,
    like,
    log,
    multiply,
    negate,
    select,
    sign,
    subtract,
)
from sunsu.engine.primitives.incomplete_gamma import Sum
from sunsu.engine.primitives.transcendental import exp, from_scipy, lgamma, log1p


def _in_double_precision(function: Rule) -> Rule:
    return lambda *operands: function(*(each.astype(np.float64) for each in operands))


def _no_derivative(name: str, operand: str, error: type[Exception] = ValueError) -> Rule:
    def partial(*_: Any) -> NoReturn:
        raise error(f"{name} has no derivative with respect to {operand}. Use stop_gradient.")

    return partial


def _plus(x: Array, number: float) -> Array:
    return add(x, like(x, number))


# Zeta and polygamma


def _zeta_values(s: np.ndarray, q: np.ndarray) -> np.ndarray:
    s = np.where(s == np.inf, np.nan, s)
    values = np.where((q == np.inf) & (s > 1), 0, from_scipy("zeta")(s, q))
    # At a pole an odd power has opposite limits on the two sides.
    pole = (q <= 0) & (q == np.floor(q)) & (s != 1)
    return np.where(pole, np.where((s > 1) & (s % 2 == 0), np.inf, np.nan), values)


def _polygamma_values(n: np.ndarray, x: np.ndarray) -> np.ndarray:
    higher = (2 * (n % 2) - 1) * from_scipy("gamma")(n + 1) * _zeta_values(n + 1, x)
    values = np.where(n == 0, np.where(x == 0, np.nan, from_scipy("digamma")(x)), higher)
    return np.where((n < 0) | (n != np.floor(n)), np.nan, values)


zeta: Primitive = elementwise(
    "zeta",
    _in_double_precision(_zeta_values),
    REAL,
    _no_derivative("zeta", "the exponent", NotImplementedError),
    lambda tangent, _, s, q: multiply(tangent, multiply(negate(s), zeta(_plus(s, 1), q))),
)
polygamma: Primitive = elementwise(
    "polygamma",
    _in_double_precision(_polygamma_values),
    REAL,
    _no_derivative("polygamma", "its order"),
    lambda tangent, _, n, x: multiply(tangent, polygamma(_plus(n, 1), x)),
)


# The regularised incomplete gamma functions


def _converged_sum(state: Sum, step: Callable[[int, Sum], Sum]) -> Sum:
    k = 0
    while np.any(
        (abs(state.term) > 1e-17 * abs(state.total))
        | (abs(state.term_slope) > 1e-17 * abs(state.total_slope))
    ):
        k += 1
        state = step(k, state)
    return state


def _igamma_grad_a_values(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    a, x = np.broadcast_arrays(a, x)
    result = np.where((a > 0) & (x >= 0), 0, np.nan)
    inside = (a > 0) & (x > 0) & (x < np.inf) & (a < np.inf)
    huge, upper = a >= incomplete_gamma.HUGE_SHAPE, (x > 1) & (x > a)
    result[inside & huge] = _huge_shape_slope(a[inside & huge], x[inside & huge])
    for is_upper in (False, True):
        chosen = inside & ~huge & (upper == is_upper)
        result[chosen] = _expansion_slope(a[chosen], x[chosen], is_upper)
    return result


def _expansion_slope(a: np.ndarray, x: np.ndarray, upper: bool) -> np.ndarray:
    if upper:
        start, step = incomplete_gamma.fraction_start(a, x), incomplete_gamma.fraction_step
    else:
        start, step = incomplete_gamma.series_start(np.ones_like(a)), incomplete_gamma.series_step
    state, shifted = _converged_sum(start, functools.partial(step, a, x)), a + (not upper)
    factor = np.exp(a * np.log(x) - x - from_scipy("gammaln")(shifted))
    slope = state.total * (np.log(x) - from_scipy("digamma")(shifted)) + state.total_slope
    return -factor * slope if upper else factor * slope


def _huge_shape_slope(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    excess = np.clip((x - a) / a, -0.05, 0.05)
    series = sum((-excess) ** k / (k + 2) for k in range(12))
    density = np.exp(-a * excess * excess * series) / np.sqrt(2 * math.pi * a)
    return -density * (1 - excess * series + 1 / (12 * a))


def _gamma_density(a: Array, x: Array) -> Array:
    return exp(subtract(subtract(multiply(_plus(a, -1), log(x)), x), lgamma(a)))


igamma_grad_a: Primitive = elementwise(
    "igamma_grad_a",
    _in_double_precision(_igamma_grad_a_values),
    REAL,
    _no_derivative("igamma_grad_a", "a", NotImplementedError),
    _no_derivative("igamma_grad_a", "x", NotImplementedError),
)
igamma: Primitive = elementwise(
    "igamma",
    from_scipy("gammainc"),
    REAL,
    lambda tangent, _, a, x: multiply(tangent, igamma_grad_a(a, x)),
    lambda tangent, _, a, x: multiply(tangent, _gamma_density(a, x)),
)
igammac: Primitive = elementwise(
    "igammac",
    from_scipy("gammaincc"),
    REAL,
    lambda tangent, _, a, x: multiply(tangent, negate(igamma_grad_a(a, x))),
    lambda tangent, _, a, x: multiply(tangent, negate(_gamma_density(a, x))),
)


# The regularised incomplete beta function


def _betainc_values(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    # An extreme parameter puts all of the distribution's mass at one end.
    at_zero, at_one = (a == 0) | (b == np.inf), (b == 0) | (a == np.inf)
    values = np.where(at_zero, x > 0, np.where(at_one, x == 1, from_scipy("betainc")(a, b, x)))
    return np.where((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(at_zero & at_one), values, np.nan)


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    log_beta = subtract(add(lgamma(a), lgamma(b)), lgamma(add(a, b)))
    powers = add(multiply(_plus(a, -1), log(x)), multiply(_plus(b, -1), log1p(negate(x))))
    return exp(subtract(powers, log_beta))


betainc: Primitive = elementwise(
    "betainc",
    _in_double_precision(_betainc_values),
    REAL,
    _no_derivative("betainc", "a"),
    _no_derivative("betainc", "b"),
    lambda tangent, _, a, b, x: multiply(tangent, _beta_density(a, b, x)),
)


# Modified Bessel functions, times exp(-|x|)


def _i1e_partial(tangent: Array, y: Array, x: Array) -> Array:
    # Near zero the formula is 0 / 0, also in its own derivative, so it is given another operand.
    epsilon = like(x, dtypes.finfo(x.dtype).eps)
    ordinary = less(epsilon, absolute(x))
    safe = select(ordinary, x, epsilon)
    slope = subtract(bessel_i0e(safe), multiply(y, add(sign(safe), divide(like(x, 1), safe))))
    return multiply(tangent, select(ordinary, slope, like(x, 0.5)))


bessel_i0e: Primitive = elementwise(
    "bessel_i0e",
    from_scipy("i0e"),
    REAL,
    lambda tangent, y, x: multiply(tangent, subtract(bessel_i1e(x), multiply(sign(x), y))),
)
bessel_i1e: Primitive = elementwise("bessel_i1e", from_scipy("i1e"), REAL, _i1e_partial)
