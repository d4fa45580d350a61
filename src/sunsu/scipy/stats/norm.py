"""The normal distribution."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, promote_inexact
from sunsu.scipy import special
from sunsu.scipy.stats.common import standardise

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    z, scale = standardise("norm.logpdf", x, loc, scale)
    return -(jnp.log(2 * math.pi * scale * scale) + z * z) / 2


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return jnp.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    z, _ = standardise("norm.cdf", x, loc, scale)
    return special.ndtr(z)


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    z, _ = standardise("norm.logcdf", x, loc, scale)
    return special.log_ndtr(z)


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    z, _ = standardise("norm.sf", x, loc, scale)
    return special.ndtr(-z)


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _ = standardise("norm.logsf", x, loc, scale)
    return special.log_ndtr(-z)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    q, loc, scale = promote_inexact("norm.ppf", q, loc, scale)
    return special.ndtri(q) * scale + loc


def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    q, loc, scale = promote_inexact("norm.isf", q, loc, scale)
    return loc - special.ndtri(q) * scale
