"""The Laplace distribution."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike
from sunsu.scipy.stats.common import standardise

__all__ = ["cdf", "logpdf", "pdf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    z, scale = standardise("laplace.logpdf", x, loc, scale)
    return -jnp.abs(z) - jnp.log(2 * scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return jnp.exp(logpdf(x, loc, scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    z, _ = standardise("laplace.cdf", x, loc, scale)
    tail = jnp.exp(jnp.where(z <= 0, z, -z)) / 2
    return jnp.where(z <= 0, tail, 1 - tail)
