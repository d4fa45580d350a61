"""The logistic distribution."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.slopes import with_slopes
from sunsu.scipy import special
from sunsu.scipy.stats.common import Continuous, placed

__all__ = ["cdf", "isf", "logpdf", "pdf", "ppf", "sf"]

_FAMILY = Continuous("logistic", signed=True)


@with_slopes(lambda _, z: -jnp.tanh(z / 2))
def _log_density(z: Array) -> Array:
    return -abs(z) - 2 * jnp.log1p(jnp.exp(-abs(z)))


logpdf = _FAMILY.define("logpdf", _log_density, placed)
pdf = _FAMILY.define("pdf", _log_density, placed)
cdf = _FAMILY.define("cdf", special.expit, placed)
sf = _FAMILY.define("sf", lambda z: special.expit(-z), placed)


def ppf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(special.logit, x, loc, scale)


def isf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    return _FAMILY.quantile(lambda q: -special.logit(q), x, loc, scale)
