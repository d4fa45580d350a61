"""The mass and the quantiles of the normal distribution on an interval, however far out or narrow.

`scipy.stats.truncnorm` shares them with the samplers. Below, Q(t) is the probability above t.
"""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.engine.primitives.elementwise import stop_gradient
from sunsu.engine.primitives.transcendental import erf, erf_inv, erfc
from sunsu.numpy.slopes import is_double, polynomial, with_slopes

_ROOT_TWO, _ROOT_TWO_PI = math.sqrt(2), math.sqrt(2 * math.pi)


def _mills_ratio(t: Array) -> Array:
    """Q(t) over the density at `t >= 0`. Far out it is an asymptotic series (DLMF 7.12.1)."""
    start, terms = (12, 16) if is_double(t) else (6, 8)
    is_far = t > start
    near, inverse = jnp.where(is_far, 0, t), 1 / jnp.where(is_far, t, start)
    series = [(-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in reversed(range(terms))]
    direct = erfc(near / _ROOT_TWO) * jnp.exp(near * near / 2) * (_ROOT_TWO_PI / 2)
    return jnp.where(is_far, inverse * polynomial(series, inverse * inverse), direct)


def log_height(t: Array, anchor: Array) -> Array:
    """The logarithm of the density at `t` over that at `anchor`."""
    return (anchor - t) * (anchor / 2 + t / 2)


def height(t: Array, anchor: Array) -> Array:
    """The density at `t` over that at `anchor`, with zero derivatives where `t` is infinite."""
    endless = jnp.isinf(t)
    return jnp.where(endless, 0, jnp.exp(log_height(jnp.where(endless, anchor, t), anchor)))


def peak(a: Array, b: Array) -> Array:
    """Where in [a, b] the density is highest. As an anchor it cancels, so it has no derivative."""
    return stop_gradient(jnp.clip(0, a, b))


def _narrow_mass(middle: Array, half: Array) -> Array:
    """The integral of the Taylor series about the middle, whose terms are Hermite polynomials."""
    slope, square = middle * half, half * half
    even = total = jnp.ones_like(slope)
    odd = slope
    for n in range(2, 16 if is_double(half) else 8, 2):
        even = slope * odd - (n - 1) * square * even
        odd = slope * even - n * square * odd
        total += even / float(math.factorial(n + 1))
    return 2 * half * total


def relative_mass(a: Array, b: Array) -> Array:
    """The probability of [a, b] over the density at its `peak`, which does not underflow."""
    flip = a < -b
    a, b = jnp.where(flip, -b, a), jnp.where(flip, -a, b)
    anchor = peak(a, b)
    is_narrow = (b - a) * jnp.maximum(b, 1) < 0.5
    # With an offset from `a`, the rounding of the middle does not move the height.
    start, half = jnp.where(is_narrow, a, anchor), jnp.where(is_narrow, (b - a) / 2, 0)
    middle_height = jnp.exp(log_height(start, anchor) - half * (start + half / 2))
    above_b = _mills_ratio(b) * height(b, anchor)
    beyond_a = _mills_ratio(jnp.where(a < 0, -a, a)) * height(a, anchor)
    wide = jnp.where(a < 0, _ROOT_TWO_PI - beyond_a, beyond_a) - above_b
    return jnp.where(is_narrow, middle_height * _narrow_mass(start + half, half), wide)


def _log_tail(t: Array) -> Array:
    """log Q(t)."""
    tail = jnp.log(_mills_ratio(abs(t)) / _ROOT_TWO_PI) - t / 2 * t
    return jnp.where(t < 0, jnp.log1p(-jnp.exp(tail)), tail)


def normal_quantile(signed: Array, log_tail: Array) -> Array:
    """The z with erf(z / sqrt(2)) = `signed`. `log_tail` is log Q(|z|), which keeps the far digits.

    There Newton's method starts from formula 26.2.22 of Abramowitz and Stegun, good to 0.003.
    """
    t = _ROOT_TWO * jnp.sqrt(-log_tail)
    z = t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t))
    for _ in range(3 if is_double(t) else 2):
        ratio = _mills_ratio(z)
        z += ratio * (jnp.log(ratio / _ROOT_TWO_PI) - z / 2 * z - log_tail)
    z = jnp.where(t == math.inf, t, z)
    return jnp.where(abs(signed) < 0.6, _ROOT_TWO * erf_inv(signed), jnp.copysign(z, signed))


def _share_slope(z: Array, below: Array, above: Array, a: Array, b: Array) -> Array:
    return relative_mass(a, b) * jnp.exp(-log_height(z, peak(a, b)))


def _bound_slope(z: Array, bound: Array, share: Array) -> Array:
    return jnp.where(share == 0, 0, share * height(bound, jnp.where(share == 0, bound, z)))


@with_slopes(
    _share_slope,
    None,  # `above` moves only with `below`, whose slope counts for both.
    lambda z, below, above, a, b: _bound_slope(z, a, above),
    lambda z, below, above, a, b: _bound_slope(z, b, below),
)
def quantile(below: Array, above: Array, a: Array, b: Array) -> Array:
    """The point of [a, b] with the shares `below` and `above`, which sum to 1, on its two sides.

    Its tail is the same blend of the tails of `a` and `b`: a sum in which nothing cancels.
    """
    signed = above * erf(a / _ROOT_TWO) + below * erf(b / _ROOT_TWO)
    side = jnp.copysign(1, signed)
    tails = (jnp.log(share) + _log_tail(side * end) for share, end in ((above, a), (below, b)))
    z = normal_quantile(signed, jnp.logaddexp(*tails))
    # Where even the logarithm of the tail overflows, all of the mass is at the nearer bound.
    z = jnp.where(jnp.isinf(z), peak(a, b), jnp.clip(z, a, b))
    return jnp.where(below == 0, a, jnp.where(above == 0, b, z))
