"""The Poisson distribution, of mean `mu`."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, promote_inexact
from sunsu.scipy import special

__all__ = ["cdf", "entropy", "logpmf", "pmf"]


def logpmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability mass."""
    k, mu, loc = promote_inexact("poisson.logpmf", k, mu, loc)
    count = k - loc
    mass = special.xlogy(count, mu) - special.gammaln(count + 1) - mu
    return jnp.where((count < 0) | (jnp.round(k) != k), -jnp.inf, mass)


def pmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability mass."""
    return jnp.exp(logpmf(k, mu, loc))


def cdf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of a value of at most `k`."""
    k, mu, loc = promote_inexact("poisson.cdf", k, mu, loc)
    return jnp.where(k < loc, 0, special.gammaincc(jnp.floor(1 + k - loc), mu))


def entropy(mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The entropy, in nats."""
    mu, loc = promote_inexact("poisson.entropy", mu, loc)
    large = mu > 100
    counts = jnp.arange(200, dtype=mu.dtype).reshape(-1, *[1] * mu.ndim)
    terms = logpmf(counts, jnp.where(large | (mu <= 0), 1, mu)[None])
    inverse = 1 / jnp.where(large, mu, 1)
    series = inverse * (1 / 12 + inverse * (1 / 24 + inverse * (19 / 360 + inverse * 9 / 80)))
    asymptotic = jnp.log(2 * math.pi * math.e / inverse) / 2 - series
    result = jnp.where(large, asymptotic, -(jnp.exp(terms) * terms).sum(0))
    result = jnp.where(mu > 0, result, jnp.where(mu == 0, 0, jnp.nan))
    return jnp.broadcast_to(result, jnp.broadcast_shapes(mu.shape, loc.shape))
