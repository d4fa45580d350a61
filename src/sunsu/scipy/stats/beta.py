"""The beta distribution."""

import functools
import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy import special
from sunsu.scipy.stats import saddle, tails
from sunsu.scipy.stats.common import (
    Continuous,
    found,
    replaced,
)

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]

_FAMILY = Continuous("beta", lambda a, b: (0, 1, 0.5))


def _near(z: Array, a: Array, b: Array) -> tuple[Array, Array]:
    applies, mass = saddle.near_binomial(a - 1, b - 1, saddle.imbalance(a, b, z) + (2 * z - 1))
    return applies, mass + jnp.log(a + b - 1)


def _log_density(z: Array, a: Array, b: Array, large: bool) -> Array:
    plain = special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - special.betaln(a, b)
    return saddle.refined(plain, _near, z, a, b) if large else plain


def _held_log_density(z: Array, a: Array, b: Array, large: bool) -> Array:
    """The same, with slopes of zero where the density vanishes at an end."""
    vanishes = found(lambda z, a, b: ((z == 0) & (a > 1)) | ((z == 1) & (b > 1)), z, a, b)
    return replaced(_log_density(replaced(z, vanishes, 0.5), a, b, large), vanishes, -math.inf)


def logpdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of the probability density."""
    large = saddle.may_be_large(a) and saddle.may_be_large(b)
    return _FAMILY.apply(
        "logpdf", functools.partial(_log_density, large=large), x, loc, scale, a, b
    )


def pdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The probability density."""
    large = saddle.may_be_large(a) and saddle.may_be_large(b)
    return _FAMILY.apply(
        "pdf", functools.partial(_held_log_density, large=large), x, loc, scale, a, b
    )


def _signature(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> tuple[ArrayLike, ...]:
    return x, loc, scale, a, b


cdf = _FAMILY.define("cdf", lambda z, a, b: special.betainc(a, b, z), _signature)
logcdf = _FAMILY.define("logcdf", functools.partial(tails.log_beta_share, upper=False), _signature)
sf = _FAMILY.define("sf", tails.beta_above, _signature)
logsf = _FAMILY.define("logsf", functools.partial(tails.log_beta_share, upper=True), _signature)
