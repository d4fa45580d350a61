"""The normal distribution."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy import special
from sunsu.scipy.stats.common import (
    Continuous,
    evaluate,
    placed,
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


pdf = _FAMILY.define("pdf", _log_density, placed)
cdf = _FAMILY.define("cdf", special.ndtr, placed)
logcdf = _FAMILY.define("logcdf", special.log_ndtr, placed)
sf = _FAMILY.define("sf", lambda z: special.ndtr(-z), placed)
logsf = _FAMILY.define("logsf", lambda z: special.log_ndtr(-z), placed)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(special.ndtri, q, loc, scale)


def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    return _FAMILY.quantile(lambda q: -special.ndtri(q), q, loc, scale)
