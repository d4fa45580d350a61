"""The generalised normal distribution, whose density falls as `exp(-abs(x) ** beta)`."""

import math

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives.elementwise import stop_gradient
from sunsu.scipy import special
from sunsu.scipy.stats.common import (
    Continuous,
)

__all__ = ["cdf", "logpdf", "pdf"]

_FAMILY = Continuous("gennorm")


def _log_density(z: Array, beta: Array) -> Array:
    return -(math.log(2) + special.gammaln(1 + 1 / beta)) - abs(z) ** beta


def _held(z: Array, beta: Array) -> Array:
    """`z`, stopped where the density and the tail are zero, and its power has not overflowed."""
    limit = stop_gradient((2000 + 2 / beta) ** (1 / beta))
    return jnp.where(abs(z) > limit, jnp.sign(z) * limit, z)


def _below(z: Array, beta: Array) -> Array:
    # A large `beta` makes the power underflow over most of the distribution. There it is linear.
    power = jnp.where(z == 0, 0, abs(_held(jnp.where(z == 0, 1, z), beta)) ** beta)
    is_flat = power < float(dtypes.finfo(z.dtype).eps)
    share = (
        jnp.where(is_flat, z, 0)
        * (1 - power / (1 + beta))
        * jnp.exp(-special.gammaln(1 + 1 / beta))
    )
    tail = special.gammaincc(1 / beta, jnp.where(is_flat, 1, power)) / 2
    return jnp.where(is_flat, 0.5 + share / 2, jnp.where(z < 0, tail, 1 - tail))


def _signature(x: ArrayLike, beta: ArrayLike) -> tuple[ArrayLike, ...]:
    return x, 0, 1, beta


logpdf = _FAMILY.define("logpdf", _log_density, _signature)
pdf = _FAMILY.define("pdf", lambda z, beta: _log_density(_held(z, beta), beta), _signature)
cdf = _FAMILY.define("cdf", _below, _signature)
