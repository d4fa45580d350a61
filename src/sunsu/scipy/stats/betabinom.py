"""The beta-binomial distribution."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, promote_inexact
from sunsu.scipy import special

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability mass."""
    k, n, a, b, loc = promote_inexact("betabinom.logpmf", k, n, a, b, loc)
    k = jnp.floor(k) - loc
    ways = -jnp.log1p(n) - special.betaln(n - k + 1, k + 1)
    mass = ways + special.betaln(k + a, n - k + b) - special.betaln(a, b)
    mass = jnp.where((k < 0) | (k > n), -jnp.inf, jnp.where(n == 0, 0, mass))
    return jnp.where((n < 0) | (a <= 0) | (b <= 0), jnp.nan, mass)


def pmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability mass."""
    return jnp.exp(logpmf(k, n, a, b, loc))
