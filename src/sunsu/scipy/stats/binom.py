"""The binomial distribution: the successes in `n` trials."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, promote_inexact
from sunsu.scipy import special

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability mass."""
    k, n, p, loc = promote_inexact("binom.logpmf", k, n, p, loc)
    k = k - loc
    ways = special.gammaln(n + 1) - (special.gammaln(k + 1) + special.gammaln(n - k + 1))
    mass = ways + special.xlogy(k, p) + special.xlog1py(n - k, -p)
    return jnp.where((k >= 0) & (k < n + 1), mass, -jnp.inf)


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability mass."""
    return jnp.exp(logpmf(k, n, p, loc))
