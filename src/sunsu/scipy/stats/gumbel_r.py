"""The right-skewed Gumbel distribution, of maxima."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy.stats.common import Continuous
from sunsu.scipy.stats.gumbel_l import above, below, held, log_below, log_density

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]

_FAMILY = Continuous("gumbel_r")


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    return _FAMILY.log_density(lambda z: log_density(-z), x, loc, scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return _FAMILY.density(lambda z: log_density(held(-z)), x, loc, scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    return _FAMILY.below(lambda z: above(-z), x, loc, scale)


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return _FAMILY.log_below(lambda z: -jnp.exp(-z), x, loc, scale)


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return _FAMILY.above(lambda z: below(-z), x, loc, scale)


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return _FAMILY.log_above(lambda z: log_below(-z), x, loc, scale)


def ppf(p: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(lambda p: -jnp.log(-jnp.log(p)), p, loc, scale)
