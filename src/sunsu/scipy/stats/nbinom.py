"""The negative binomial distribution: the failures before success number `n`."""

import functools

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.lax.gamma_ratios import digamma_difference, log_gamma_ratio
from sunsu.numpy.slopes import with_slopes
from sunsu.scipy import special
from sunsu.scipy.stats import saddle
from sunsu.scipy.stats.common import (
    Discrete,
    is_probability,
    mass_at_any_chance,
)

__all__ = ["logpmf", "pmf"]

_FAMILY = Discrete("nbinom", lambda n, p: (n > 0) & is_probability(p))


def _near(count: Array, n: Array, p: Array) -> tuple[Array, Array]:
    applies, mass = saddle.near_binomial(n, count, saddle.imbalance(n, count, p))
    return applies, mass - jnp.log1p(count / n)


@with_slopes(
    lambda _, count, n: digamma_difference(count + 1, n - 1),
    lambda _, count, n: digamma_difference(n, count),
)
def _log_ways(count: Array, n: Array) -> Array:
    # Of the two gamma functions that divide that of `n + count`, the larger cancels most of it.
    larger, smaller = (jnp.where(n > count, *pair) for pair in ((n, count + 1), (count + 1, n)))
    return jnp.where(count == 0, 0, log_gamma_ratio(larger, smaller - 1) - special.gammaln(smaller))


def _log_mass(count: Array, n: Array, p: Array, large: bool) -> Array:
    plain = _log_ways(count, n) + special.xlogy(n, p) + special.xlog1py(count, -p)
    return saddle.refined(plain, _near, count, n, p) if large else plain


def _mass(count: Array, n: Array, p: Array, large: bool) -> Array:
    log_mass = functools.partial(_log_mass, count, n, large=large)
    return mass_at_any_chance(log_mass, p, count, 1 - p, n, n, n * (n + 1) / 2)


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability mass."""
    large = saddle.may_be_large(k) and saddle.may_be_large(n)
    return _FAMILY.log_mass(functools.partial(_log_mass, large=large), k, loc, n, p)


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability mass."""
    large = saddle.may_be_large(k) and saddle.may_be_large(n)
    return _FAMILY.mass(functools.partial(_mass, large=large), k, loc, n, p)
