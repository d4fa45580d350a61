"""The logarithms of the incomplete gamma and beta functions, near 1 and where they underflow.

Where a tail underflows, it is so far out that a few levels of its continued fraction are exact.
"""

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ConcreteArray
from sunsu.numpy.slopes import widened
from sunsu.scipy import special
from sunsu.scipy.stats.common import Formula
from sunsu.scipy.stats.saddle import imbalance, log_poisson, near_binomial, refined

_LEVELS = 8


def _amended(result: Array, mask: Array, formula: Formula, *pairs: tuple[Array, float]) -> Array:
    """`result`, or where `mask` holds the formula. Each operand comes with a cheap stand-in."""
    if isinstance(mask, ConcreteArray) and not mask.buffer.any():
        return result
    return jnp.where(mask, formula(*(jnp.where(mask, *pair) for pair in pairs)), result)


def _is_vanishing(share: Array) -> Array:
    return share < float(dtypes.finfo(share.dtype).tiny) ** 0.8


def _far_gamma_below(a: Array, x: Array) -> Array:
    """The even part of DLMF 8.9.1."""
    rest = jnp.zeros_like(x)
    for k in range(_LEVELS, 0, -1):
        rest = k * (x / (a - x + k + rest))
    return log_poisson(a, x) - jnp.log((a - x + rest) / a)


def _far_gamma_above(a: Array, x: Array) -> Array:
    """The even part of DLMF 8.9.2."""
    rest = jnp.zeros_like(x)
    for k in range(_LEVELS, 0, -1):
        rest = k * ((a - k) / (x - a + (2 * k + 1) + rest))
    return log_poisson(a, x) + jnp.log(a) - jnp.log(x - a + 1 + rest)


def log_gamma_share(x: Array, a: Array, upper: bool) -> Array:
    """The logarithm of `gammainc(a, x)`, or if `upper` of `gammaincc(a, x)`."""
    own, other = (special.gammainc, special.gammaincc)[:: -1 if upper else 1]
    share = own(a, x)
    is_most, is_far = share > 0.5, _is_vanishing(share) & (x > (a + 10 if upper else 0))
    result = jnp.log(jnp.where(is_far, 1, share))
    result = _amended(result, is_most, lambda a, x: jnp.log1p(-other(a, x)), (a, 1), (x, 2**-10))
    far = _far_gamma_above if upper else _far_gamma_below
    return _amended(result, is_far, far, (a, 1), (x, 100 if upper else 2**-10))


def beta_above(x: Array, a: Array, b: Array) -> Array:
    """`1 - betainc(a, b, x)`. For a tiny `x`, the mirror image at `1 - x` would lose its digits."""

    def share(x: Array, a: Array, b: Array) -> Array:
        is_tiny = x * (1 + b) < 1e-3
        found = special.betainc(
            *(jnp.where(is_tiny, *each) for each in ((a, b), (b, a), (x, 1 - x)))
        )
        return jnp.where(is_tiny, 1 - found, found)

    return widened(share, x, a, b, double=True)


def _beta_below(x: Array, a: Array, b: Array) -> Array:
    return special.betainc(a, b, x)


def _log_beta_kernel(x: Array, a: Array, b: Array) -> Array:
    """The logarithm of `x**a * (1 - x)**b / beta(a, b)`."""

    def near(x: Array, a: Array, b: Array) -> tuple[Array, Array]:
        applies, mass = near_binomial(a, b, imbalance(a, b, x))
        return applies, mass + jnp.log(a / (a + b) * b)

    return refined(a * jnp.log(x) + b * jnp.log1p(-x) - special.betaln(a, b), near, x, a, b)


def _log_beta_fraction(x: Array, a: Array, b: Array) -> Array:
    """The logarithm of the kernel over `betainc(a, b, x)`, far to the left (DLMF 8.17.22)."""
    rest = jnp.zeros_like(x)
    for k in range(_LEVELS, 0, -1):
        even = k * x * ((b - k) / (a + (2 * k - 1))) / (a + 2 * k) / (1 + rest)
        share = (a + (k - 1)) / (a + (2 * k - 2)) if k > 1 else 1
        rest = -share * x * ((a + b + (k - 1)) / (a + (2 * k - 1))) / (1 + even)
    return jnp.log(a) + jnp.log1p(rest)


def log_beta_share(x: Array, a: Array, b: Array, upper: bool) -> Array:
    """The logarithm of `betainc(a, b, x)`, or if `upper` of 1 less that."""
    own, other = (_beta_below, beta_above)[:: -1 if upper else 1]

    def far(x: Array, a: Array, b: Array) -> Array:
        fraction = _log_beta_fraction(1 - x, b, a) if upper else _log_beta_fraction(x, a, b)
        return _log_beta_kernel(x, a, b) - fraction

    def logarithm(x: Array, a: Array, b: Array) -> Array:
        share = own(x, a, b)
        is_far = _is_vanishing(share) & (x > 0) & (x < 1)
        result, pairs = jnp.log(jnp.where(is_far, 1, share)), ((x, 0.5), (a, 1), (b, 1))
        result = _amended(result, share > 0.5, lambda *each: jnp.log1p(-other(*each)), *pairs)
        return _amended(result, is_far, far, *pairs)

    return widened(logarithm, x, a, b, double=True)
