"""The negative binomial distribution: the failures before success number `n`."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, promote_inexact
from sunsu.scipy import special

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability mass."""
    k, n, p, loc = promote_inexact("nbinom.logpmf", k, n, p, loc)
    k = k - loc
    ways = special.gammaln(k + n) - special.gammaln(n) - special.gammaln(k + 1)
    return jnp.where(k < 0, -jnp.inf, ways + special.xlogy(n, p) + special.xlog1py(k, -p))


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability mass."""
    return jnp.exp(logpmf(k, n, p, loc))
