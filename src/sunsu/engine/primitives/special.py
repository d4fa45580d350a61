"""Special functions whose derivatives need series and loops, and so are given in `sunsu.lax`.

Eagerly they are SciPy's, with JAX's values at the edges of their domains.
"""

import contextlib
import functools
import math
from collections.abc import Callable

import numpy as np

from sunsu.engine.core import Array, Primitive, Rule
from sunsu.engine.primitives import incomplete_gamma
from sunsu.engine.primitives.elementwise import INEXACT, REAL, elementwise, multiply
from sunsu.engine.primitives.incomplete_gamma import Sum
from sunsu.engine.primitives.transcendental import from_scipy, in_double_precision

# A series that cancels by more than `zeroprec` bits counts as zero. Equal parameters are kept,
# since a negative whole one ends the series.
_PATIENCE = {"zeroprec": 20_000, "maxprec": 50_000, "maxterms": 100_000, "eliminate": False}


def _values_only(name: str, evaluate: Rule, kinds: str = REAL) -> Primitive:
    primitive = elementwise(name, evaluate, kinds)
    primitive.jvp = None  # A row without partials would have the derivative zero.
    return primitive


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


def _log_kernel(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The logarithm of `x^a exp(-x) / Gamma(a)`; for large `a`, a peak less a deviance."""
    stirling = np.polyval([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], a**-2) / a
    ratio = np.where(abs(x - a) < a / 2, np.log1p((x - a) / a), np.log(x / a))
    saddle = np.log(a / (2 * math.pi)) / 2 - stirling - (x - a - a * ratio)
    return np.where(a >= 20, saddle, a * np.log(x) - x - from_scipy("gammaln")(a))


def _expansion_slope(a: np.ndarray, x: np.ndarray, upper: bool) -> np.ndarray:
    if upper:
        start, step = incomplete_gamma.fraction_start(a, x), incomplete_gamma.fraction_step
    else:
        start, step = incomplete_gamma.series_start(np.ones_like(a)), incomplete_gamma.series_step
    state, shifted = _converged_sum(start, functools.partial(step, a, x)), a + (not upper)
    factor = np.exp(_log_kernel(a, x) - (0 if upper else np.log(a)))
    slope = state.total * (np.log(x) - from_scipy("digamma")(shifted)) + state.total_slope
    return -factor * slope if upper else factor * slope


def _huge_shape_slope(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    excess = np.clip((x - a) / a, -0.05, 0.05)
    series = sum((-excess) ** k / (k + 2) for k in range(12))
    density = np.exp(-a * excess * excess * series) / np.sqrt(2 * math.pi * a)
    return -density * (1 - excess * series + 1 / (12 * a))


def _betainc_values(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    # An extreme parameter puts all of the distribution's mass at one end.
    at_zero, at_one = (a == 0) | (b == np.inf), (b == 0) | (a == np.inf)
    values = np.where(at_zero, x > 0, np.where(at_one, x == 1, from_scipy("betainc")(a, b, x)))
    return np.where((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(at_zero & at_one), values, np.nan)


def _hypergeometric_values(*operands: np.ndarray, orders: tuple[int, ...]) -> np.ndarray:
    import mpmath  # Slow to load, and rarely needed.

    context = mpmath.mp.clone()  # The precision of the shared one is neither ours nor per thread.
    context.prec = 64

    def function(*numbers: float) -> object:
        return context.hyper(numbers[:-2], numbers[-2:-1], numbers[-1], **_PATIENCE)

    points = np.stack(np.broadcast_arrays(*operands), -1)
    result, wanted = np.full(points.shape[:-1], np.nan), np.isfinite(points).all(-1)
    for index in map(tuple, np.argwhere(wanted)):
        with contextlib.suppress(ValueError, ZeroDivisionError, context.NoConvergence):
            value = complex(context.diff(function, points[index].tolist(), orders))
            result[index] = math.nan if value.imag else value.real
    return result


def _hypergeometric_partial(position: int) -> Rule:
    def partial(tangent: Array, result: Array, *operands: Array, orders: tuple[int, ...]) -> Array:
        raised = tuple(order + (at == position) for at, order in enumerate(orders))
        return multiply(tangent, precise_hypergeometric(*operands, orders=raised))

    return partial


igamma = _values_only("igamma", from_scipy("gammainc"))
igammac = _values_only("igammac", from_scipy("gammaincc"))
igamma_grad_a = _values_only("igamma_grad_a", in_double_precision(_igamma_grad_a_values))
betainc = _values_only("betainc", in_double_precision(_betainc_values))
bessel_i0e = _values_only("bessel_i0e", from_scipy("i0e"))
bessel_i1e = _values_only("bessel_i1e", from_scipy("i1e"))

# A function of `scipy.special`. Compiled programs call the C function behind it.
scipy_special = _values_only(
    "scipy_special", lambda *operands, function: from_scipy(function)(*operands), INEXACT
)

# 1F1 or 2F1, differentiated `orders` times by each operand. It is NaN where no value is found.
precise_hypergeometric: Primitive = elementwise(
    "precise_hypergeometric", _hypergeometric_values, REAL, *map(_hypergeometric_partial, range(4))
)
