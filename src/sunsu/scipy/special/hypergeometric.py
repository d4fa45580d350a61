"""Kummer's and Gauss's hypergeometric functions of real arguments.

They are summed in float64. Where the terms cancel, long floats take over.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.dispatch.jitted import jit
from sunsu.engine.primitives.special import precise_hypergeometric
from sunsu.numpy.slopes import Function, forward_slope, with_slopes
from sunsu.scipy.special.gammas import gammasgn
from sunsu.scipy.special.tools import apply_widened, is_pole

_MOST_TERMS = 4000
_ASYMPTOTIC_FROM = 1000
_RESCALE = 2.0**40
_SERIES_UP_TO = 0.75
_MOST_LOSS = 1e5  # By how much cancellation may magnify the rounding errors.


class _Sum(NamedTuple):
    """A partial sum. Its real value is `total * _RESCALE**rescalings`."""

    k: Array
    total: Array
    term: Array
    bound: Array  # What the term would be without zero factors, whose derivatives are not zero.
    magnitudes: Array  # The sum of the terms without their signs.
    rescalings: Array
    active: Array


def _series(upper: Sequence[Array], lower: Sequence[Array], x: Array) -> tuple[Array, Array]:
    """The hypergeometric series, as a sum and the logarithm of a factor taken out of it.

    The sum is NaN if it has not converged, or has cancelled.
    """
    epsilon = float(dtypes.finfo(x.dtype).eps) / 16
    # Terms can grow again until every denominator has passed zero.
    least = 4 + sum(jnp.maximum(-each, 0) for each in lower)

    def add_term(state: _Sum) -> _Sum:
        ratio = x / (state.k + 1)
        for each in lower:
            ratio /= jnp.where(each + state.k == 0, 1, each + state.k)
        growth = jnp.abs(ratio)
        for each in upper:
            ratio *= each + state.k
            growth *= jnp.maximum(jnp.abs(each + state.k), 1)
        term = jnp.where(state.active, state.term * ratio, 0)
        total, bound = state.total + term, lax.stop_gradient(state.bound * growth)
        magnitudes = state.magnitudes + lax.stop_gradient(abs(term))
        huge = magnitudes > _RESCALE
        total, term, bound, magnitudes = (
            jnp.where(huge, each / _RESCALE, each) for each in (total, term, bound, magnitudes)
        )
        active = state.active & ((bound > epsilon * jnp.abs(total)) | (state.k < least))
        return _Sum(state.k + 1, total, term, bound, magnitudes, state.rescalings + huge, active)

    one = jnp.ones_like(x)
    start = _Sum(jnp.zeros((), x.dtype), one, one, one, one, jnp.zeros_like(x), one > 0)
    end = lax.while_loop(
        lambda state: state.active.any() & (state.k < _MOST_TERMS), add_term, start
    )
    settled = (~end.active | (end.term == 0)) & (end.magnitudes < _MOST_LOSS * abs(end.total))
    return jnp.where(settled, end.total, jnp.nan), end.rescalings * jnp.log(_RESCALE)


def _meets_pole(upper: Sequence[Array], lower: Array) -> Array:
    """Whether the series divides by zero before any of its numerators has ended it."""
    meets = is_pole(lower)
    for each in upper:
        meets &= ~(is_pole(each) & (each >= lower))
    return meets


def _kummer(a: Array, b: Array, x: Array, polynomials: bool) -> Array:
    # Kummer's transformation makes x positive, so that the terms do not alternate.
    flipped = (x < 0) & ~(is_pole(a) & (polynomials | is_pole(b)))
    c, y, shift = jnp.where(flipped, b - a, a), jnp.where(flipped, -x, x), jnp.where(flipped, x, 0)
    far = (y > _ASYMPTOTIC_FROM) & ~is_pole(c)
    total, scale = _series([c], [b], jnp.where(far, 0, y))
    near = total * jnp.exp((scale + shift) / 2) * jnp.exp((scale + shift) / 2)
    c, d, y = jnp.where(far, c, 1), jnp.where(far, b, 1), jnp.where(far, y, _ASYMPTOTIC_FROM)
    total, scale = _series([d - c, 1 - c], [], 1 / y)
    growth = jnp.where(flipped, 0, y) + jnp.where(flipped | (y < math.inf), (c - d) * jnp.log(y), 0)
    scale += lax.lgamma(d) - lax.lgamma(c) + growth
    result = jnp.where(far, gammasgn(d) * gammasgn(c) * total * jnp.exp(scale), near)
    return jnp.where(_meets_pole([a], b), jnp.inf, result)


def _continue_towards_one(
    a: Array, b: Array, c: Array, gap: Array, value: Array, slope: Array
) -> Array:
    """Follow the hypergeometric equation from `_SERIES_UP_TO` to `1 - gap`.

    Each Taylor step goes at most half of the way to the singularity at 1, so it gains a bit a term.
    Unlike the connection formulas, this has no exceptions where `c - a - b` is an integer.
    """

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, value, slope = state
        remaining = jnp.where(gap >= left / 2, gap, left / 2)
        fraction, x = 1 - remaining / left, 1 - left

        def add_term(k: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            older, newer, power, value, slope = sums
            drift = (k + 1) * ((1 - 2 * x) * k + c - (a + b + 1) * x)
            newest = ((k + a) * (k + b) * left * older - drift * newer) / (x * (k + 1) * (k + 2))
            value, slope = value + newer * power * fraction, slope + (k + 1) * newer * power
            return newer, newest, power * fraction, value, slope

        start = value, slope * left, jnp.ones_like(x), value, jnp.zeros_like(x)
        *_, moved, turned = lax.fori_loop(0, 128, add_term, start)
        going = left > gap
        return remaining, jnp.where(going, moved, value), jnp.where(going, turned / left, slope)

    start = jnp.full_like(gap, 1 - _SERIES_UP_TO), value, slope
    return lax.while_loop(lambda state: (state[0] > gap).any(), step, start)[1]


def _gauss_series(a: Array, b: Array, c: Array, x: Array) -> Array:
    total, scale = _series([a, b], [c], x)
    return total * jnp.exp(scale)


def _gauss_at_one(a: Array, b: Array, c: Array) -> Array:
    above, below = (c, c - a - b), (c - a, c - b)
    logarithm = sum(map(lax.lgamma, above)) - sum(map(lax.lgamma, below))
    signs = [gammasgn(each) for each in (c, *below)]
    result = signs[0] * signs[1] * signs[2] * jnp.exp(logarithm)
    return jnp.where(is_pole(below[0]) | is_pole(below[1]), 0, result)


def _gauss(a: Array, b: Array, c: Array, x: Array, polynomials: bool) -> Array:
    finite = (is_pole(a) | is_pole(b)) & (polynomials | is_pole(c) | (x >= 1))
    # Pfaff's transformation takes negative x into (0, 1).
    flipped = (x < 0) & ~finite
    stretch = 1 - jnp.where(flipped, x, 0)
    first, second = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    second, z = jnp.where(flipped, c - second, second), jnp.where(flipped, -x / stretch, x)
    # Large parameters would make the Taylor steps cancel, so then the series goes all the way.
    modest = abs(first) + abs(second) + abs(c) <= 30
    beyond = (z > _SERIES_UP_TO) & ~finite & (modest | (x >= 1))
    start = jnp.where(beyond, _SERIES_UP_TO, z)
    value = _gauss_series(first, second, c, start)
    slope = first * second / c * _gauss_series(first + 1, second + 1, c + 1, start * beyond)
    gap = jnp.where(beyond & (x < 1), jnp.where(flipped, 1 / stretch, 1 - x), 1 - _SERIES_UP_TO)
    result = _continue_towards_one(first, second, c, gap, value, slope)
    lost = abs(value) > _MOST_LOSS * abs(result)  # Errors do not shrink with the solution.
    result = jnp.where(beyond & lost, jnp.nan, result * stretch**-first)
    at_one = (x == 1) & (c - a - b > 0) & ~finite
    result = jnp.where(at_one, _gauss_at_one(a, b, c), result)
    return jnp.where(_meets_pole([a, b], c) | ((x >= 1) & ~finite & ~at_one), jnp.inf, result)


def _hypergeometric(series: Callable[..., Array], count: int) -> Function[Array]:
    """A function of `count` parameters, of which the last is the lower one, and of `x`."""

    def by_x(result: Array, *operands: Array) -> Array:
        *parameters, x = operands  # DLMF 16.3.1
        factor = math.prod(parameters[:-1], start=1 / parameters[-1])
        shifted: Array = wrapped(*(each + 1 for each in parameters), x)
        return factor * jnp.where((factor == 0) & ~jnp.isfinite(shifted), 0, shifted)

    def checked(*operands: Array, polynomials: bool) -> Array:
        """A series that ends is best left as it is, but its slopes by parameters do not end."""
        result = series(*operands, polynomials)
        failed = jnp.isnan(result) & jnp.isfinite(jnp.stack(operands)).all(0)

        def mended() -> Array:
            wanted = (jnp.where(failed, each, jnp.nan) for each in operands)
            precise = precise_hypergeometric(*wanted, orders=(0,) * len(operands))
            return jnp.where(failed, precise, result)

        found: Array = lax.cond(failed.any(), mended, lambda: result)
        return found

    def by_parameter(position: int) -> Function[Array]:
        slope = jit(forward_slope(functools.partial(checked, polynomials=False), position))
        return lambda _, *operands: slope(*operands)

    slopes = with_slopes(*map(by_parameter, range(count)), by_x)
    wrapped: Function[Array] = jit(slopes(lambda *xs: checked(*xs, polynomials=True)))
    return wrapped


_hyp1f1 = _hypergeometric(_kummer, 2)
_hyp2f1 = _hypergeometric(_gauss, 3)


def hyp1f1(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """Kummer's confluent hypergeometric function."""
    return apply_widened("hyp1f1", _hyp1f1, a, b, x, double=True)


def hyp2f1(a: ArrayLike, b: ArrayLike, c: ArrayLike, x: ArrayLike) -> Array:
    """Gauss's hypergeometric function. Beyond `x = 1`, where it is not real, it is infinite."""
    return apply_widened("hyp2f1", _hyp2f1, a, b, c, x, double=True)
