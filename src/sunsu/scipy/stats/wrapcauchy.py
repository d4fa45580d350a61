"""The wrapped Cauchy distribution on [0, 2 pi]."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, promote_inexact

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The logarithm of the probability density."""
    x, c = promote_inexact("wrapcauchy.logpdf", x, c)
    density = jnp.log((1 - c * c) / (2 * math.pi * (1 + c * c - 2 * c * jnp.cos(x))))
    density = jnp.where((x >= 0) & (x <= 2 * math.pi), density, -jnp.inf)
    return jnp.where((c > 0) & (c < 1), density, jnp.nan)


def pdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The probability density."""
    return jnp.exp(logpdf(x, c))
