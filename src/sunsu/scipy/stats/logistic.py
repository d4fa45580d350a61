"""The logistic distribution."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, promote_inexact
from sunsu.scipy import special
from sunsu.scipy.stats.common import standardise

__all__ = ["cdf", "isf", "logpdf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    z, scale = standardise("logistic.logpdf", x, loc, scale)
    return -2 * jnp.logaddexp(z / 2, -z / 2) - jnp.log(scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return jnp.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    z, _ = standardise("logistic.cdf", x, loc, scale)
    return special.expit(z)


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    z, _ = standardise("logistic.sf", x, loc, scale)
    return special.expit(-z)


def ppf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    x, loc, scale = promote_inexact("logistic.ppf", x, loc, scale)
    return loc + scale * special.logit(x)


def isf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    x, loc, scale = promote_inexact("logistic.isf", x, loc, scale)
    return loc - scale * special.logit(x)
