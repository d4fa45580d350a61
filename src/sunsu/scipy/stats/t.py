"""The t distribution of Student, with `df` degrees of freedom."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.slopes import polynomial
from sunsu.scipy import special
from sunsu.scipy.stats.common import (
    Continuous,
    found,
    log_one_plus_square,
    replaced,
)

__all__ = ["logpdf", "pdf"]

_FAMILY = Continuous("t")


def _log_constant(df: Array) -> Array:
    """Less the normal density's. For a large `df` its terms cancel: use DLMF 5.11.8."""
    many = found(lambda df: df > (50 if df.dtype.itemsize == 8 else 8), df)
    half = replaced(df, many, 1) / 2
    plain = special.gammaln(half + 0.5) - special.gammaln(half) - jnp.log(half) / 2
    if many is None:
        return plain
    inverse = 1 / jnp.where(many, df, 50)
    series = polynomial([-31 / 36, 17 / 112, -1 / 20, 1 / 24, -1 / 4], inverse * inverse)
    return jnp.where(many, inverse * series, plain)


def _log_density(z: Array, df: Array) -> Array:
    endless = found(lambda df: df == math.inf, df)
    finite = replaced(df, endless, 1)
    spread = (finite + 1) / 2 * log_one_plus_square(z / jnp.sqrt(finite))
    if endless is not None:
        spread = jnp.where(endless, z / 2 * z, spread)
    return _log_constant(df) - math.log(2 * math.pi) / 2 - spread


def _signature(
    x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> tuple[ArrayLike, ...]:
    return x, loc, scale, df


logpdf = _FAMILY.define("logpdf", _log_density, _signature)
pdf = _FAMILY.define("pdf", _log_density, _signature)
