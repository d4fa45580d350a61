"""The exponential distribution."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy.stats.common import Continuous, log_one_minus_exp, placed, positive_half

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]

_FAMILY = Continuous("expon", positive_half)


logpdf = _FAMILY.define("logpdf", jnp.negative, placed)
pdf = _FAMILY.define("pdf", jnp.negative, placed)
cdf = _FAMILY.define("cdf", lambda z: -jnp.expm1(-z), placed)
logcdf = _FAMILY.define("logcdf", lambda z: log_one_minus_exp(-z), placed)
sf = _FAMILY.define("sf", lambda z: jnp.exp(-z), placed)
logsf = _FAMILY.define("logsf", jnp.negative, placed)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(lambda q: -jnp.log1p(-q), q, loc, scale)
