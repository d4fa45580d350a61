"""The uniform distribution on [loc, loc + scale]."""

from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy.stats.common import Continuous

__all__ = ["cdf", "logpdf", "pdf", "ppf"]

_FAMILY = Continuous("uniform", lambda: (0, 1, 0.5))


def _log_density(z: Array) -> Array:
    return 0 * z  # A NaN stays one.


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    return _FAMILY.log_density(_log_density, x, loc, scale)


def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return _FAMILY.density(_log_density, x, loc, scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    return _FAMILY.below(lambda z: z, x, loc, scale)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(lambda q: q, q, loc, scale)
