"""Densities whose large logarithms of gamma functions cancel, in Loader's saddle-point form.

Loader, "Fast and accurate computation of binomial probabilities", 2000. Far from its peak a density
is so small that the plain formula serves, and the derivatives of that formula serve everywhere.
"""

import math
from collections.abc import Callable

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, ConcreteArray, Tracer
from sunsu.engine.primitives.elementwise import cast, multiply, stop_gradient, subtract
from sunsu.lax.gamma_ratios import stirling_remainder
from sunsu.numpy.slopes import is_double, polynomial, with_slopes
from sunsu.scipy import special

LARGE = 16  # Below this, the plain formulas lose under two digits.


def may_be_large(value: ArrayLike) -> bool:
    """False if an argument is known, and nowhere `LARGE`. Then the plain formula is enough."""
    if isinstance(value, int | float):
        return value >= LARGE
    known = value.buffer if isinstance(value, ConcreteArray) else value
    return not isinstance(known, np.ndarray | np.generic) or bool((known >= LARGE).any())


@with_slopes(None, lambda result, *_: jnp.ones_like(result))
def _with_derivatives_of(value: Array, other: Array) -> Array:
    """`value`. A gradient needs neither it nor the value of `other`, so computes neither."""
    return value


def refined(plain: Array, accurate: Callable[..., tuple[Array, Array]], *operands: Array) -> Array:
    """`plain`, with its own derivatives but another value: `accurate` gives where, and that."""
    applies, value = accurate(*map(stop_gradient, operands))
    if not isinstance(plain, Tracer):
        return jnp.where(applies, value, plain)
    return _with_derivatives_of(jnp.where(applies, value, stop_gradient(plain)), plain)


def excess(count: Array, total: Array, share: Array) -> Array:
    """`count - total * share`, without rounding the product of two float32 numbers."""
    count_, total_, share_ = (cast(each, dtypes.F64) for each in (count, total, share))
    return cast(subtract(count_, multiply(total_, share_)), count.dtype, count.weak_type)


def _shortfall(count: Array, surplus: Array) -> tuple[Array, Array]:
    """Where a count is large and within a factor 2 of its mean, `count - surplus`, and a series.

    That is how far `log(sqrt(2 pi count))` plus the log of its Poisson mass is below zero.
    """
    v = surplus / 2 / (count - surplus / 2)
    series = polynomial([2 / k for k in range(35 if is_double(v) else 17, 2, -2)], v * v)
    deviance = v * (surplus + count * v * v * series)
    return (count >= LARGE - 1) & (abs(v) < 1 / 3), deviance + stirling_remainder(count)


def near_poisson(count: Array, surplus: Array) -> tuple[Array, Array]:
    """Where it applies, and the log Poisson mass of a real count `surplus` above the mean."""
    applies, shortfall = _shortfall(count, surplus)
    return applies, -shortfall - (jnp.log(count) + math.log(2 * math.pi)) / 2


def _slope_by_mean(result: Array, count: Array, mean: Array) -> Array:
    near, divisor = (count > mean / 2) & (count < 2 * mean), jnp.where(count == 0, 1, mean)
    return jnp.where(near, count - mean, count) / divisor - jnp.where(near, 0, jnp.ones_like(mean))


@with_slopes(lambda _, count, mean: jnp.log(mean) - special.digamma(count + 1), _slope_by_mean)
def _plain_poisson(count: Array, mean: Array) -> Array:
    return special.xlogy(count, mean) - special.gammaln(count + 1) - mean


def log_poisson(count: Array, mean: Array, large: bool = True) -> Array:
    """`log(mean**count * exp(-mean) / gamma(count + 1))`."""
    plain = _plain_poisson(count, mean)
    return refined(plain, lambda k, m: near_poisson(k, k - m), count, mean) if large else plain


def near_binomial(successes: Array, failures: Array, surplus: Array) -> tuple[Array, Array]:
    """Where it applies, and the log of the binomial mass of successes `surplus` above the mean."""
    total = successes + failures
    (first, good), (second, bad) = _shortfall(successes, surplus), _shortfall(failures, -surplus)
    width = jnp.log(successes / total * failures) + math.log(2 * math.pi)
    return first & second, stirling_remainder(total) - good - bad - width / 2


def imbalance(successes: Array, failures: Array, chance: Array) -> Array:
    """The surplus of the successes, without rounding the total of the trials."""
    good, bad, p = (cast(each, dtypes.F64) for each in (successes, failures, chance))
    surplus = subtract(subtract(good, multiply(good, p)), multiply(bad, p))
    return cast(surplus, chance.dtype, chance.weak_type)


def log_multinomial(counts: Array, shares: Array, axis: int) -> Array:
    """The log of the mass of real counts along `axis`, for shares that sum to 1 but for rounding.

    It is that of independent Poisson counts, over that of their total.
    """
    total = counts.sum(axis, keepdims=True)
    applies, near = near_poisson(counts, excess(counts, total, shares))
    each = jnp.where(applies, near, log_poisson(counts, total * shares, large=False))
    return each.sum(axis) - log_poisson(total, total).squeeze(axis)
