"""The Cauchy distribution."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.slopes import with_slopes
from sunsu.scipy.stats.common import (
    Continuous,
    log_one_plus_square,
    placed,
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


logpdf = _FAMILY.define("logpdf", _log_density, placed)
pdf = _FAMILY.define("pdf", _log_density, placed)
cdf = _FAMILY.define("cdf", _below, placed)
logcdf = _FAMILY.define("logcdf", _log_below, placed)
sf = _FAMILY.define("sf", lambda z: _below(-z), placed)
logsf = _FAMILY.define("logsf", lambda z: _log_below(-z), placed)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(_quantile, q, loc, scale)


def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    return _FAMILY.quantile(lambda q: -_quantile(q), q, loc, scale)
