"""The chi-squared distribution, with `df` degrees of freedom."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike
from sunsu.scipy import special
from sunsu.scipy.stats.common import standardise

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    z, scale, df = standardise("chi2.logpdf", x, loc, scale, df)
    y = jnp.where(z < 0, 1, z / 2)
    density = special.xlogy(df / 2 - 1, y) - y - special.gammaln(df / 2) - jnp.log(2 * scale)
    return jnp.where(z < 0, -jnp.inf, density)


def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return jnp.exp(logpdf(x, df, loc, scale))


def cdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    z, _, df = standardise("chi2.cdf", x, loc, scale, df)
    return special.gammainc(df / 2, jnp.maximum(z / 2, 0))


def logcdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return jnp.log(cdf(x, df, loc, scale))


def sf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    z, _, df = standardise("chi2.sf", x, loc, scale, df)
    return special.gammaincc(df / 2, jnp.maximum(z / 2, 0))


def logsf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return jnp.log(sf(x, df, loc, scale))
