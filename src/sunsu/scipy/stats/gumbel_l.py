"""The left-skewed Gumbel distribution, of minima."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.slopes import polynomial, with_slopes
from sunsu.scipy.stats.common import (
    Continuous,
    log_one_minus_exp,
    placed,
    replaced,
)

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]

_FAMILY = Continuous("gumbel_l")


@with_slopes(lambda _, z: -jnp.expm1(z))
def log_density(z: Array) -> Array:
    return z - jnp.exp(z)


def held(z: Array) -> Array:
    """`z`, stopped where the density and the tail are zero and `exp(z)` has not yet overflowed."""
    return replaced(z, z > 10, 10)


@with_slopes(lambda _, z: jnp.exp(log_density(held(z))))
def below(z: Array) -> Array:
    return -jnp.expm1(-jnp.exp(z))


@with_slopes(lambda _, z: -jnp.exp(log_density(held(z))))
def above(z: Array) -> Array:
    return jnp.exp(-jnp.exp(z))


def log_below(z: Array) -> Array:
    """Far to the left, where `exp(z)` underflows, this is `z` and a series in that."""
    is_far, hazard = z < -3, jnp.exp(held(z))
    small = jnp.where(is_far, hazard, 0)
    series = z + small * (small * polynomial([1 / 181440, -1 / 2880, 1 / 24], small * small) - 0.5)
    return jnp.where(is_far, series, log_one_minus_exp(-jnp.where(is_far, 1, hazard)))


logpdf = _FAMILY.define("logpdf", log_density, placed)
pdf = _FAMILY.define("pdf", lambda z: log_density(held(z)), placed)
cdf = _FAMILY.define("cdf", below, placed)
logcdf = _FAMILY.define("logcdf", log_below, placed)
sf = _FAMILY.define("sf", above, placed)
logsf = _FAMILY.define("logsf", lambda z: -jnp.exp(z), placed)


def ppf(p: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(lambda p: jnp.log(-jnp.log1p(-p)), p, loc, scale)
