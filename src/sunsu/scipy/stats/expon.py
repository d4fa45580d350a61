"""The exponential distribution."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy.stats.common import Continuous, log_one_minus_exp, positive_half

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]

_FAMILY = Continuous("expon", positive_half)


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    return _FAMILY.log_density(jnp.negative, x, loc, scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return _FAMILY.density(jnp.negative, x, loc, scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    return _FAMILY.below(lambda z: -jnp.expm1(-z), x, loc, scale)


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return _FAMILY.log_below(lambda z: log_one_minus_exp(-z), x, loc, scale)


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return _FAMILY.above(lambda z: jnp.exp(-z), x, loc, scale)


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return _FAMILY.log_above(jnp.negative, x, loc, scale)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(lambda q: -jnp.log1p(-q), q, loc, scale)
