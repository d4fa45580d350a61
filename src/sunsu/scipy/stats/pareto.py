"""The Pareto distribution, of shape `b`."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, promote_inexact
from sunsu.scipy.stats.common import log_one_minus_exp, standardise

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    z, scale, b = standardise("pareto.logpdf", x, loc, scale, b)
    density = jnp.log(b / scale) - (b + 1) * jnp.log(jnp.where(z < 1, 1, z))
    return jnp.where(z < 1, -jnp.inf, density)


def pdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return jnp.exp(logpdf(x, b, loc, scale))


def cdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    z, _, b = standardise("pareto.cdf", x, loc, scale, b)
    return -jnp.expm1(-b * jnp.log(jnp.where(z < 1, 1, z)))


def logcdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    z, _, b = standardise("pareto.logcdf", x, loc, scale, b)
    return jnp.where(z < 1, -jnp.inf, log_one_minus_exp(-b * jnp.log(jnp.where(z < 1, 2, z))))


def sf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return jnp.exp(logsf(x, b, loc, scale))


def logsf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _, b = standardise("pareto.logsf", x, loc, scale, b)
    return jnp.where(z < 1, 0, -b * jnp.log(jnp.where(z < 1, 1, z)))


def ppf(q: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    q, b, loc, scale = promote_inexact("pareto.ppf", q, b, loc, scale)
    return jnp.where((q < 0) | (q > 1), jnp.nan, loc + scale * (1 - q) ** (-1 / b))
