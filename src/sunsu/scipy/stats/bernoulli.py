"""The Bernoulli distribution."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, promote_inexact
from sunsu.scipy import special

__all__ = ["cdf", "logpmf", "pmf", "ppf"]


def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability mass."""
    k, p, loc = promote_inexact("bernoulli.logpmf", k, p, loc)
    k = k - loc
    return jnp.where((k < 0) | (k > 1), -jnp.inf, special.xlogy(k, p) + special.xlog1py(1 - k, -p))


def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability mass."""
    return jnp.exp(logpmf(k, p, loc))


def cdf(k: ArrayLike, p: ArrayLike) -> Array:
    """The probability of a value of at most `k`."""
    k, p = promote_inexact("bernoulli.cdf", k, p)
    below = jnp.where(k < 0, 0, jnp.where(k < 1, 1 - p, 1))
    return jnp.where(jnp.isnan(k) | ~((p >= 0) & (p <= 1)), jnp.nan, below)


def ppf(q: ArrayLike, p: ArrayLike) -> Array:
    """The quantile function: the inverse of `cdf`."""
    q, p = promote_inexact("bernoulli.ppf", q, p)
    valid = (q >= 0) & (q <= 1) & (p >= 0) & (p <= 1)
    return jnp.where(valid, jnp.where(q <= 1 - p, 0, jnp.ones_like(q)), jnp.nan)
