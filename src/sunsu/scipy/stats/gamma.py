"""The gamma distribution, of shape `a`."""

import functools
import math

from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy import special
from sunsu.scipy.stats import saddle, tails
from sunsu.scipy.stats.common import (
    Continuous,
    found,
    positive_half,
    replaced,
)

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]

_FAMILY = Continuous("gamma", positive_half)


def _log_density(z: Array, a: Array, large: bool) -> Array:
    def near(z: Array, a: Array) -> tuple[Array, Array]:
        return saddle.near_poisson(a - 1, a - z - 1)

    plain = special.xlogy(a - 1, z) - z - special.gammaln(a)
    return saddle.refined(plain, near, z, a) if large else plain


def _held_log_density(z: Array, a: Array, large: bool) -> Array:
    """The same, with slopes of zero where the density vanishes at the origin."""
    vanishes = found(lambda z, a: (z == 0) & (a > 1), z, a)
    return replaced(_log_density(replaced(z, vanishes, 1), a, large), vanishes, -math.inf)


def logpdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    return _FAMILY.apply(
        "logpdf", functools.partial(_log_density, large=saddle.may_be_large(a)), x, loc, scale, a
    )


def pdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return _FAMILY.apply(
        "pdf", functools.partial(_held_log_density, large=saddle.may_be_large(a)), x, loc, scale, a
    )


def _signature(
    x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> tuple[ArrayLike, ...]:
    return x, loc, scale, a


cdf = _FAMILY.define("cdf", lambda z, a: special.gammainc(a, z), _signature)
logcdf = _FAMILY.define("logcdf", functools.partial(tails.log_gamma_share, upper=False), _signature)
sf = _FAMILY.define("sf", lambda z, a: special.gammaincc(a, z), _signature)
logsf = _FAMILY.define("logsf", functools.partial(tails.log_gamma_share, upper=True), _signature)
