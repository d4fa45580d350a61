"""The logistic distribution."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.slopes import with_slopes
from sunsu.scipy import special
from sunsu.scipy.stats.common import Continuous

__all__ = ["cdf", "isf", "logpdf", "pdf", "ppf", "sf"]

_FAMILY = Continuous("logistic", signed=True)


@with_slopes(lambda _, z: -jnp.tanh(z / 2))
def _log_density(z: Array) -> Array:
    return -abs(z) - 2 * jnp.log1p(jnp.exp(-abs(z)))


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    return _FAMILY.log_density(_log_density, x, loc, scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return _FAMILY.density(_log_density, x, loc, scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    return _FAMILY.below(special.expit, x, loc, scale)


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return _FAMILY.above(lambda z: special.expit(-z), x, loc, scale)


def ppf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(special.logit, x, loc, scale)


def isf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    return _FAMILY.quantile(lambda q: -special.logit(q), x, loc, scale)
