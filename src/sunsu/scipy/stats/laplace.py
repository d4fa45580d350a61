"""The Laplace distribution."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy.stats.common import (
    Continuous,
)

__all__ = ["cdf", "logpdf", "pdf"]

_FAMILY = Continuous("laplace")


def _log_density(z: Array) -> Array:
    return -abs(z) - math.log(2)


def _below(z: Array) -> Array:
    tail = jnp.exp(jnp.where(z <= 0, z, -z)) / 2
    return jnp.where(z <= 0, tail, 1 - tail)


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    return _FAMILY.log_density(_log_density, x, loc, scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return _FAMILY.density(_log_density, x, loc, scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    return _FAMILY.below(_below, x, loc, scale)
