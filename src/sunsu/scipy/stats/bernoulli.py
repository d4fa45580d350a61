"""The Bernoulli distribution."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.operands import promote_inexact
from sunsu.scipy import special
from sunsu.scipy.stats.common import Discrete, is_probability

__all__ = ["cdf", "logpmf", "pmf", "ppf"]

_FAMILY = Discrete("bernoulli", is_probability, lambda count, p: count > 1)


def _log_mass(count: Array, p: Array) -> Array:
    return special.xlogy(count, p) + special.xlog1py(1 - count, -p)


def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability mass."""
    return _FAMILY.log_mass(_log_mass, k, loc, p)


def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability mass."""
    return _FAMILY.mass(lambda count, p: count * p + (1 - count) * (1 - p), k, loc, p)


def cdf(k: ArrayLike, p: ArrayLike) -> Array:
    """The probability of a value of at most `k`."""
    k, p = promote_inexact("bernoulli.cdf", k, p)
    below = jnp.where(k < 0, 0, jnp.where(k < 1, 1 - p, 1))
    return jnp.where(jnp.isnan(k) | ~is_probability(p), jnp.nan, below)


def ppf(q: ArrayLike, p: ArrayLike) -> Array:
    """The quantile function: the inverse of `cdf`."""
    q, p = promote_inexact("bernoulli.ppf", q, p)
    valid = is_probability(q) & is_probability(p)
    return jnp.where(valid, jnp.where(q <= 1 - p, 0, jnp.ones_like(q)), jnp.nan)
