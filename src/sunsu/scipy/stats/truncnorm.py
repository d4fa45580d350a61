"""The normal distribution, truncated to between `a` and `b` standard deviations."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike
from sunsu.scipy import special
from sunsu.scipy.stats.common import log_one_minus_exp, standardise

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _log_mass(a: Array, b: Array) -> Array:
    """The logarithm of the standard normal probability of [a, b]."""
    low, high = jnp.where(a > 0, -b, a), jnp.where(a > 0, -a, b)  # The left tail keeps its digits.
    unbounded = low == -jnp.inf
    top = jnp.where(high == jnp.inf, 0, special.log_ndtr(jnp.where(high == jnp.inf, 0, high)))
    bottom = special.log_ndtr(jnp.where(unbounded, 0, low))
    return top + log_one_minus_exp(jnp.where(unbounded, -jnp.inf, bottom - top))


def _log_share_below(z: Array, a: Array, b: Array) -> Array:
    outside = (z <= a) | (z >= b)
    total = _log_mass(a, b)
    below = _log_mass(a, jnp.where(outside, b, z)) - total
    above = _log_mass(jnp.where(outside, a, z), b) - total
    # Near one, the share is best known through its complement.
    share = jnp.where(above < -1, log_one_minus_exp(jnp.minimum(above, -1)), below)
    return jnp.where(a >= b, jnp.nan, jnp.where(z <= a, -jnp.inf, jnp.where(z >= b, 0, share)))


def logpdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of the probability density."""
    z, scale, a, b = standardise("truncnorm.logpdf", x, loc, scale, a, b)
    density = -(z * z + math.log(2 * math.pi)) / 2 - jnp.log(scale) - _log_mass(a, b)
    return jnp.where(a >= b, jnp.nan, jnp.where((z < a) | (z > b), -jnp.inf, density))


def pdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The probability density."""
    return jnp.exp(logpdf(x, a, b, loc, scale))


def cdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The probability of a value of at most `x`."""
    return jnp.exp(logcdf(x, a, b, loc, scale))


def logcdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of `cdf`."""
    z, _, a, b = standardise("truncnorm.logcdf", x, loc, scale, a, b)
    return _log_share_below(z, a, b)


def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return jnp.exp(logsf(x, a, b, loc, scale))


def logsf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of `sf`."""
    z, _, a, b = standardise("truncnorm.logsf", x, loc, scale, a, b)
    return _log_share_below(-z, -b, -a)
