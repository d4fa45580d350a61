"""The normal distribution, truncated to between `a` and `b` standard deviations."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.random import truncated
from sunsu.scipy.stats.common import Continuous, replaced

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]

_FAMILY = Continuous("truncnorm", lambda a, b: (a, b, _inner(a, b)), lambda a, b: a < b)


def _inner(a: Array, b: Array) -> Array:
    margin = jnp.minimum(1, (b - a) / 4)
    return truncated.peak(a + margin, b - margin)


def _log_density(z: Array, a: Array, b: Array) -> Array:
    z = z.astype(z.dtype)  # JAX's results are never weak.
    return truncated.log_height(z, truncated.peak(a, b)) - jnp.log(truncated.relative_mass(a, b))


def _log_below(z: Array, a: Array, b: Array) -> Array:
    at_start, at_end = z == a, z == b
    z = replaced(z, at_start | at_end, _inner(a, b)).astype(z.dtype)
    whole, anchor = jnp.log(truncated.relative_mass(a, b)), truncated.peak(a, b)
    below, above = (
        jnp.log(truncated.relative_mass(*ends))
        - whole
        + truncated.log_height(truncated.peak(*ends), anchor)
        for ends in ((a, z), (z, b))
    )
    # Near one, the share is best known through its complement.
    share = jnp.where(above < -1, jnp.log1p(-jnp.exp(jnp.minimum(above, -1))), below)
    return replaced(replaced(share, at_start, -math.inf), at_end, 0)


def _signature(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> tuple[ArrayLike, ...]:
    return x, loc, scale, a, b


logpdf = _FAMILY.define("logpdf", _log_density, _signature)
pdf = _FAMILY.define("pdf", _log_density, _signature)
cdf = _FAMILY.define("cdf", lambda z, a, b: jnp.exp(_log_below(z, a, b)), _signature)
logcdf = _FAMILY.define("logcdf", _log_below, _signature)
sf = _FAMILY.define("sf", lambda z, a, b: jnp.exp(_log_below(-z, -b, -a)), _signature)
logsf = _FAMILY.define("logsf", lambda z, a, b: _log_below(-z, -b, -a), _signature)


def ppf(
    q: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return _FAMILY.quantile(lambda q, a, b: truncated.quantile(q, 1 - q, a, b), q, loc, scale, a, b)


def isf(
    q: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The inverse of `sf`."""
    return _FAMILY.quantile(
        lambda q, a, b: -truncated.quantile(q, 1 - q, -b, -a), q, loc, scale, a, b
    )
