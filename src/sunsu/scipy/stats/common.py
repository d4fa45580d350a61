"""What the distributions share."""

import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, promote_inexact


def standardise(
    name: str, x: ArrayLike, loc: ArrayLike, scale: ArrayLike, *shapes: ArrayLike
) -> list[Array]:
    """`(x - loc) / scale`, then the scale and the shape parameters, all of one dtype."""
    x, loc, scale, *parameters = promote_inexact(name, x, loc, scale, *shapes)
    return [(x - loc) / scale, scale, *parameters]


def log_one_minus_exp(x: Array) -> Array:
    """`log(1 - exp(x))` for `x <= 0`, accurate at both ends (Maechler, 2012)."""
    near = x > -math.log(2)
    small, large = jnp.where(near, x, -1), jnp.where(near, -1, x)
    return jnp.where(near, jnp.log(-jnp.expm1(small)), jnp.log1p(-jnp.exp(large)))
