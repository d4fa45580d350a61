"""The binomial distribution: the successes in `n` trials."""

import functools

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.lax.gamma_ratios import log_gamma_ratio
from sunsu.scipy import special
from sunsu.scipy.stats import saddle
from sunsu.scipy.stats.common import (
    Discrete,
    is_probability,
    mass_at_any_chance,
)

__all__ = ["logpmf", "pmf"]

_FAMILY = Discrete(
    "binom", lambda n, p: (n >= 0) & is_probability(p), lambda count, n, p: count - n >= 1
)


def _near(count: Array, n: Array, p: Array) -> tuple[Array, Array]:
    return saddle.near_binomial(count, n - count, saddle.excess(count, n, p))


def _log_mass(count: Array, n: Array, p: Array, large: bool) -> Array:
    fewer = jnp.where(count < n / 2, count, n - count)
    rising = (
        log_gamma_ratio(n - fewer + 1, fewer)
        if large
        else special.gammaln(n + 1) - special.gammaln(n - fewer + 1)
    )
    plain = (
        rising
        - special.gammaln(fewer + 1)
        + special.xlogy(count, p)
        + special.xlog1py(n - count, -p)
    )
    return saddle.refined(plain, _near, count, n, p) if large else plain


def _mass(count: Array, n: Array, p: Array, large: bool) -> Array:
    rare, chance = jnp.where(p == 0, count, n - count), jnp.where(p == 0, p, 1 - p)
    log_mass = functools.partial(_log_mass, count, n, large=large)
    return mass_at_any_chance(log_mass, p, rare, chance, n, n - 1, n * (n - 1) / 2)


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability mass."""
    return _FAMILY.log_mass(
        functools.partial(_log_mass, large=saddle.may_be_large(n)), k, loc, n, p
    )


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability mass."""
    return _FAMILY.mass(functools.partial(_mass, large=saddle.may_be_large(n)), k, loc, n, p)
