"""The multinomial distribution: the counts, along the last axis, of `n` trials."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, operand, promote_inexact
from sunsu.scipy import special

__all__ = ["logpmf", "pmf"]


def logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The logarithm of the probability mass."""
    if any(operand("multinomial.logpmf", each).type.kind not in "iu" for each in (x, n)):
        raise ValueError("multinomial.logpmf needs integers for x and n.")
    x, n, p = promote_inexact("multinomial.logpmf", x, n, p)
    mass = special.gammaln(n + 1) + (special.xlogy(x, p) - special.gammaln(x + 1)).sum(-1)
    return jnp.where(x.sum(-1) == n, mass, -jnp.inf)


def pmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The probability mass."""
    return jnp.exp(logpmf(x, n, p))
