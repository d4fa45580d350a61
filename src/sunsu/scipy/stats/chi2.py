"""The chi-squared distribution, with `df` degrees of freedom."""

from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.operands import operand
from sunsu.scipy.stats import gamma

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _as_gamma(df: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> tuple[ArrayLike, ...]:
    """The same distribution's parameters as a gamma one. Python numbers stay known."""
    df, scale = (
        each if isinstance(each, int | float) else operand("chi2", each) for each in (df, scale)
    )
    return df / 2, loc, 2 * scale


def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the probability density."""
    return gamma.logpdf(x, *_as_gamma(df, loc, scale))


def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability density."""
    return gamma.pdf(x, *_as_gamma(df, loc, scale))


def cdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value of at most `x`."""
    return gamma.cdf(x, *_as_gamma(df, loc, scale))


def logcdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return gamma.logcdf(x, *_as_gamma(df, loc, scale))


def sf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return gamma.sf(x, *_as_gamma(df, loc, scale))


def logsf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return gamma.logsf(x, *_as_gamma(df, loc, scale))
