"""The right-skewed Gumbel distribution, of maxima."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy.stats.common import Continuous, placed
from sunsu.scipy.stats.gumbel_l import above, below, held, log_below, log_density

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]

_FAMILY = Continuous("gumbel_r")


logpdf = _FAMILY.define("logpdf", lambda z: log_density(-z), placed)
pdf = _FAMILY.define("pdf", lambda z: log_density(held(-z)), placed)
cdf = _FAMILY.define("cdf", lambda z: above(-z), placed)
logcdf = _FAMILY.define("logcdf", lambda z: -jnp.exp(-z), placed)
sf = _FAMILY.define("sf", lambda z: below(-z), placed)
logsf = _FAMILY.define("logsf", lambda z: log_below(-z), placed)


def ppf(p: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(lambda p: -jnp.log(-jnp.log(p)), p, loc, scale)
