"""The Cauchy distribution."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.slopes import with_slopes
from sunsu.scipy.stats.common import (
    Continuous,
    log_one_plus_square,
)

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]

_FAMILY = Continuous("cauchy")


def _log_density(z: Array) -> Array:
    return -math.log(math.pi) - log_one_plus_square(z)


def _below(z: Array) -> Array:
    return jnp.arctan2(1, -z) / math.pi


@with_slopes(lambda result, z: jnp.exp(_log_density(z) - result))
def _log_below(z: Array) -> Array:
    tail = _below(jnp.where(z > 0, -z, z))
    return jnp.where(z > 0, jnp.log1p(-tail), jnp.log(tail))


def _quantile(q: Array) -> Array:
    """Each angle is measured from the nearest of 0, 1/2 and 1, so that it keeps its digits."""
    central = abs(q - 0.5) < 0.25
    tangent = jnp.tan(math.pi * jnp.where(central, q - 0.5, jnp.where(q < 0.5, q, 1 - q)))
    outer = jnp.sign(q - 0.5) / jnp.where(central, 1, tangent)
    return jnp.where(central, tangent, outer)


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    return _FAMILY.log_density(_log_density, x, loc, scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return _FAMILY.density(_log_density, x, loc, scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    return _FAMILY.below(_below, x, loc, scale)


def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return _FAMILY.log_below(_log_below, x, loc, scale)


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return _FAMILY.above(lambda z: _below(-z), x, loc, scale)


def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return _FAMILY.log_above(lambda z: _log_below(-z), x, loc, scale)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(_quantile, q, loc, scale)


def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    return _FAMILY.quantile(lambda q: -_quantile(q), q, loc, scale)
