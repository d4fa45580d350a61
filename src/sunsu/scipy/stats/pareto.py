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


def _signature(
    x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> tuple[ArrayLike, ...]:
    return x, loc, scale, b


logpdf = _FAMILY.define("logpdf", _log_density, _signature)
pdf = _FAMILY.define("pdf", _log_density, _signature)
cdf = _FAMILY.define("cdf", lambda z, b: -jnp.expm1(_log_above(z, b)), _signature)
logcdf = _FAMILY.define("logcdf", lambda z, b: log_one_minus_exp(_log_above(z, b)), _signature)
sf = _FAMILY.define("sf", lambda z, b: z**-b, _signature)
logsf = _FAMILY.define("logsf", _log_above, _signature)


def ppf(q: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(lambda q, b: jnp.exp(-jnp.log1p(-q) / b), q, loc, scale, b)
