"""The wrapped Cauchy distribution on [0, 2 pi]."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy.stats.common import (
    Continuous,
)

__all__ = ["logpdf", "pdf"]

_FAMILY = Continuous("wrapcauchy", lambda c: (0, 2 * math.pi, 1), lambda c: (c > 0) & (c < 1))


def _log_density(z: Array, c: Array) -> Array:
    distance = (1 - c) ** 2 + 4 * c * jnp.sin(z / 2) ** 2
    return jnp.log1p(-c) + jnp.log1p(c) - jnp.log(2 * math.pi * distance)


def _signature(x: ArrayLike, c: ArrayLike) -> tuple[ArrayLike, ...]:
    return x, 0, 1, c


logpdf = _FAMILY.define("logpdf", _log_density, _signature)
pdf = _FAMILY.define("pdf", _log_density, _signature)
