"""The Poisson distribution, of mean `mu`."""

import functools
import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives.elementwise import stop_gradient
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.slopes import polynomial
from sunsu.scipy import special
from sunsu.scipy.stats import saddle
from sunsu.scipy.stats.common import (
    Discrete,
    evaluate,
    found,
    mass_at_any_chance,
    replaced,
)

__all__ = ["cdf", "entropy", "logpmf", "pmf"]

_FAMILY = Discrete("poisson", lambda mu: mu >= 0)


# The entropy's series in 1 / mu, from the highest power: Gregory's coefficients times factorials.
_ENTROPY = (33953 / 5040, 1375 / 1008, 863 / 2520, 9 / 80, 19 / 360, 1 / 24, 1 / 12, 0)


def _log_mass(count: Array, mu: Array, large: bool) -> Array:
    return replaced(
        saddle.log_poisson(count, mu, large), found(lambda mu: mu == math.inf, mu), -math.inf
    )


def _mass(count: Array, mu: Array, large: bool) -> Array:
    return mass_at_any_chance(lambda mu: _log_mass(count, mu, large), mu, count, mu, 1, 1, 0.5)


def logpmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability mass."""
    return _FAMILY.log_mass(functools.partial(_log_mass, large=saddle.may_be_large(k)), k, loc, mu)


def pmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability mass."""
    return _FAMILY.mass(functools.partial(_mass, large=saddle.may_be_large(k)), k, loc, mu)


def cdf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of a value of at most `k`."""

    def below(k: Array, mu: Array, loc: Array) -> Array:
        count = jnp.floor(stop_gradient(k - loc))
        before, after = count < 0, count == math.inf
        share = special.gammaincc(replaced(count, before | after, 0) + 1, mu)
        return replaced(replaced(replaced(share, before, 0), after, 1), ~(mu >= 0), math.nan)

    return evaluate("poisson", below, k, mu, loc)


@standard_modes("mu", "loc")
def entropy(mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The entropy, in nats."""

    def nats(mu: Array, loc: Array) -> Array:
        large = mu > 100
        counts = jnp.arange(220, dtype=mu.dtype).reshape(-1, *[1] * mu.ndim)
        terms = saddle.log_poisson(counts, jnp.where(large | (mu <= 0), 1, mu))
        far = jnp.where(large, mu, 100)
        asymptotic = (jnp.log(far) + math.log(2 * math.pi) + 1) / 2 - polynomial(_ENTROPY, 1 / far)
        result = jnp.where(large, asymptotic, -(jnp.exp(terms) * terms).sum(0))
        result = jnp.where(mu > 0, result, jnp.where(mu == 0, 0, jnp.nan))
        return jnp.broadcast_to(result, jnp.broadcast_shapes(mu.shape, loc.shape))

    return evaluate("poisson", nats, mu, loc)
