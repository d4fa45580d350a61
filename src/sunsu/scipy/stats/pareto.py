"""The Pareto distribution, of shape `b`."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy.stats.common import (
    Continuous,
    log_one_minus_exp,
)

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]

_FAMILY = Continuous("pareto", lambda b: (1, math.inf, 2))


def _log_density(z: Array, b: Array) -> Array:
    return jnp.log(b) - (b + 1) * jnp.log(z)


def _log_above(z: Array, b: Array) -> Array:
    return -b * jnp.log(z)


def logpdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    return _FAMILY.log_density(_log_density, x, loc, scale, b)


def pdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return _FAMILY.density(_log_density, x, loc, scale, b)


def cdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    return _FAMILY.below(lambda z, b: -jnp.expm1(_log_above(z, b)), x, loc, scale, b)


def logcdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return _FAMILY.log_below(lambda z, b: log_one_minus_exp(_log_above(z, b)), x, loc, scale, b)


def sf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return _FAMILY.above(lambda z, b: z**-b, x, loc, scale, b)


def logsf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return _FAMILY.log_above(_log_above, x, loc, scale, b)


def ppf(q: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(lambda q, b: jnp.exp(-jnp.log1p(-q) / b), q, loc, scale, b)
