"""The von Mises distribution of angles, with concentration `kappa`."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, promote_inexact
from sunsu.scipy import special

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, kappa: ArrayLike) -> Array:
    """The logarithm of the probability density."""
    x, kappa = promote_inexact("vonmises.logpdf", x, kappa)
    density = kappa * (jnp.cos(x) - 1) - jnp.log(2 * math.pi * special.i0e(kappa))
    return jnp.where(kappa > 0, density, jnp.nan)


def pdf(x: ArrayLike, kappa: ArrayLike) -> Array:
    """The probability density."""
    return jnp.exp(logpdf(x, kappa))
