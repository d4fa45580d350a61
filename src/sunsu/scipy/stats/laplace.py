"""The Laplace distribution."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.scipy.stats.common import (
    Continuous,
    placed,
)

__all__ = ["cdf", "logpdf", "pdf"]

_FAMILY = Continuous("laplace")


def _log_density(z: Array) -> Array:
    return -abs(z) - math.log(2)


def _below(z: Array) -> Array:
    tail = jnp.exp(jnp.where(z <= 0, z, -z)) / 2
    return jnp.where(z <= 0, tail, 1 - tail)


logpdf = _FAMILY.define("logpdf", _log_density, placed)
pdf = _FAMILY.define("pdf", _log_density, placed)
cdf = _FAMILY.define("cdf", _below, placed)
