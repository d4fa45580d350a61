"""The geometric distribution: the trials up to the first success."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy import special
from sunsu.scipy.stats.common import Discrete, is_probability, mass_at_any_chance

__all__ = ["logpmf", "pmf"]

_FAMILY = Discrete("geom", is_probability, first=1)


def _log_mass(count: Array, p: Array) -> Array:
    return special.xlog1py(count, -p) + jnp.log(p)


def _mass(count: Array, p: Array) -> Array:
    def log_failures(p: Array) -> Array:
        return special.xlog1py(count, -p)

    return p * mass_at_any_chance(log_failures, p, count, 1 - p, 1, 0, 1)


def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability mass."""
    return _FAMILY.log_mass(_log_mass, k, loc, p)


def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability mass."""
    return _FAMILY.mass(_mass, k, loc, p)
