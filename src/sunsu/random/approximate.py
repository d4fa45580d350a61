"""The samplers of `method="approximate"`, which transform normal numbers and have no loop."""

import math

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array
from sunsu.engine.primitives.transcendental import erfc
from sunsu.numpy.slopes import polynomial
from sunsu.random.basic import standard_normal, subkeys, unit_uniform

# Goldstein, "Algorithm 451: chi-square quantiles", CACM 16(8), 1973. Each row is a polynomial in
# 1 / df, and is the coefficient of a power of z / sqrt(df). The highest powers come first.
_CUBE_ROOT = (
    (0.001565326, -0.001450117, 0.00009780499),
    (0.001060438, 0.00253001, -0.0008426812),
    (-0.006950356, 0.005169654, 0.00312558),
    (-0.01323293, -0.01153761, -0.008553069),
    (0.02277679, 0.01128186, 0.0001348028),
    (-0.008986007, 0.02607083, 0.4713941),
    (-0.01513904, -0.2237368, 1.0),
)
_BOOSTS = 4


def is_approximate(name: str, method: str) -> bool:
    if method not in ("exact", "approximate"):
        raise ValueError(f"The method of {name} must be 'exact' or 'approximate', not {method!r}.")
    return method == "approximate"


def log_gamma(key: Array, alpha: Array) -> Array:
    """Draw for a larger shape, where the series is good, and scale down by uniform numbers."""
    normal_key, boost_key = subkeys(key)
    df = 2 * (alpha + _BOOSTS)
    scaled = standard_normal(normal_key, alpha.shape, alpha.dtype) / jnp.sqrt(df)
    root = jnp.zeros_like(alpha)
    for row in _CUBE_ROOT:
        root = root * scaled + polynomial(row, 1 / df)
    drawn = jnp.log(df / 2) + 3 * jnp.log(jnp.maximum(root, float(dtypes.finfo(df.dtype).tiny)))
    boosts = jnp.log1p(-unit_uniform(boost_key, (_BOOSTS, *alpha.shape), alpha.dtype))
    return drawn + sum(boosts[i] / (alpha + i) for i in range(_BOOSTS))


def asymptotic_poisson(normal: Array, rate: Array) -> Array:
    """The count at the quantile of a normal number, which errs with a chance of about 0.05 / rate.

    Giles, "Algorithm 955", ACM TOMS 42(1), 2016.
    """
    root, square = jnp.sqrt(rate), normal * normal
    return jnp.floor(rate + (root * normal + (2 + square) / 6 - normal * (2 + square) / 72 / root))


def _normal_score(count: Array, rate: Array) -> Array:
    """The normal quantile of the chance of at most `count` (Peizer and Pratt, JASA 63, 1968)."""
    ratio = (count + 0.5) / rate
    excess = ratio - 1
    series = excess * polynomial(
        [2 * (-1) ** k / (k + 1) / (k + 2) for k in range(9, 0, -1)], excess
    )
    direct = (1 - ratio * ratio + 2 * ratio * jnp.log(ratio)) / (excess * excess)
    spread = jnp.sqrt((1 + jnp.where(abs(excess) < 0.25, series, direct)) / rate)
    return jnp.where(count < 0, -math.inf, (count - rate + 2 / 3 + 0.02 / (count + 1)) * spread)


def poisson(normal: Array, rate: Array) -> Array:
    """Invert the distribution function: by its first terms below a rate of 7, else by a score."""
    level, mass = erfc(-normal / math.sqrt(2)) / 2, jnp.exp(-rate)
    small = total = jnp.zeros_like(normal)
    for count in range(1, 20):
        total, mass = total + mass, mass * (rate / count)
        small = jnp.where(total < level, count, small)
    guess = asymptotic_poisson(normal, rate)
    short = (_normal_score(each, rate) < normal for each in (guess - 1, guess))
    large = jnp.maximum(guess - 1 + sum(each.astype(rate.dtype) for each in short), 0)
    return jnp.where((rate >= 0) & (rate < math.inf), jnp.where(rate < 7, small, large), -1)
