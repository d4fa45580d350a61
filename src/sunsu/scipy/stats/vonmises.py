"""The von Mises distribution of angles, with concentration `kappa`."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.scipy import special
from sunsu.scipy.stats.common import (
    Continuous,
)

__all__ = ["logpdf", "pdf"]

_FAMILY = Continuous("vonmises", valid=lambda kappa: kappa >= 0)


def _log_density(z: Array, kappa: Array) -> Array:
    # The derivative of i0e has a jump at zero, where the one from the right is wanted.
    scaled = jnp.where(kappa == 0, kappa * (kappa / 4 - 1), jnp.log(special.i0e(kappa)))
    return -2 * jnp.sin(z / 2) ** 2 * kappa - (scaled + math.log(2 * math.pi))


def _signature(x: ArrayLike, kappa: ArrayLike) -> tuple[ArrayLike, ...]:
    return x, 0, 1, kappa


logpdf = _FAMILY.define("logpdf", _log_density, _signature)
pdf = _FAMILY.define("pdf", _log_density, _signature)
