"""The normal distribution."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy import special
from sunsu.scipy.stats.common import (
    Continuous,
    evaluate,
)

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]

_FAMILY = Continuous("norm", signed=True)


def _log_density(z: Array) -> Array:
    return -0.5 * z * z - math.log(2 * math.pi) / 2


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""

    def bare(x: Array, loc: Array, scale: Array) -> Array:
        # This is the commonest density of all, and needs no guard: it is right at infinity too.
        z = (x - loc) / scale
        return -0.5 * z * z - (jnp.log(abs(scale)) + math.log(2 * math.pi) / 2)

    return evaluate("norm", bare, x, loc, scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return _FAMILY.density(_log_density, x, loc, scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    return _FAMILY.below(special.ndtr, x, loc, scale)


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return _FAMILY.log_below(special.log_ndtr, x, loc, scale)


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return _FAMILY.above(lambda z: special.ndtr(-z), x, loc, scale)


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return _FAMILY.log_above(lambda z: special.log_ndtr(-z), x, loc, scale)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(special.ndtri, q, loc, scale)


def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    return _FAMILY.quantile(lambda q: -special.ndtri(q), q, loc, scale)
