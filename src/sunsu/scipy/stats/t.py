"""The t distribution of Student, with `df` degrees of freedom."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike
from sunsu.scipy import special
from sunsu.scipy.stats.common import standardise

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    z, scale, df = standardise("t.logpdf", x, loc, scale, df)
    constant = special.gammaln((df + 1) / 2) - special.gammaln(df / 2)
    constant -= jnp.log(math.pi * df * scale * scale) / 2
    return constant - (df + 1) / 2 * jnp.log1p(z * z / df)


def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return jnp.exp(logpdf(x, df, loc, scale))
