"""The beta-binomial distribution."""

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike
from sunsu.lax.gamma_ratios import digamma_difference
from sunsu.numpy.slopes import with_slopes
from sunsu.scipy.stats import beta, binom
from sunsu.scipy.stats.common import (
    Discrete,
    are_positive,
)

__all__ = ["logpmf", "pmf"]

_FAMILY = Discrete(
    "betabinom", lambda n, a, b: (n >= 0) & are_positive(a, b), lambda count, n, a, b: count > n
)


@with_slopes(
    lambda _, k, n, a, b: digamma_difference(k + 1, a - 1) - digamma_difference(n - k + 1, b - 1),
    lambda _, k, n, a, b: (
        digamma_difference(n - k + 1, b - 1) - digamma_difference(n + 1, a + b - 1)
    ),
    lambda _, k, n, a, b: digamma_difference(a, k) - digamma_difference(a + b, n),
    lambda _, k, n, a, b: digamma_difference(b, n - k) - digamma_difference(a + b, n),
)
def _log_mass(count: Array, n: Array, a: Array, b: Array) -> Array:
    """By Bayes's rule at the posterior's mean, where none of the three densities is extreme."""
    flip = count + a > n - count + b
    count, a, b = (jnp.where(flip, *pair) for pair in ((n - count, count), (b, a), (a, b)))
    p = jnp.maximum((count + a) / (n + a + b), float(dtypes.finfo(n.dtype).tiny))
    evidence = beta.logpdf(p, a, b) - beta.logpdf(p, count + a, n - count + b)
    return binom.logpmf(count, n, p) + evidence


def logpmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability mass."""
    return _FAMILY.log_mass(_log_mass, k, loc, n, a, b)


def pmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability mass."""
    return jnp.exp(logpmf(k, n, a, b, loc))
