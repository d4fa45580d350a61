"""The multinomial distribution: the counts, along the last axis, of `n` trials."""

import math

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import operand
from sunsu.scipy import special
from sunsu.scipy.stats import saddle
from sunsu.scipy.stats.common import evaluate, replaced

__all__ = ["logpmf", "pmf"]


def _near(x: Array, p: Array) -> tuple[Array, Array]:
    x, p = jnp.broadcast_arrays(x, p)
    total, gap = x.sum(-1), p.sum(-1) - 1
    # As in JAX, `p` is taken as it is. But many trials must not multiply its rounding error.
    gap = jnp.where(abs(gap) > 4 * float(dtypes.finfo(p.dtype).eps), gap, 0)
    mass = saddle.log_multinomial(x, p, -1) + total * gap
    return (total >= saddle.LARGE) & (x.max(-1, initial=0) < total), mass


@standard_modes()
def logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The logarithm of the probability mass."""
    counts, total = (operand("multinomial.logpmf", each) for each in (x, n))
    if counts.type.kind not in "iu" or total.type.kind not in "iu":
        raise ValueError("multinomial.logpmf needs integers for x and n.")
    outside = (counts.sum(-1) != total) | (counts < 0).any(-1)

    def log_mass(x: Array, total: Array, p: Array) -> Array:
        x = jnp.maximum(x, 0)
        mass = (
            special.gammaln(total + 1)
            - special.gammaln(x + 1).sum(-1)
            + special.xlogy(x, p).sum(-1)
        )
        mass = saddle.refined(mass, _near, x, p) if saddle.may_be_large(n) else mass
        return replaced(mass, outside, -math.inf)

    return evaluate("multinomial", log_mass, counts, total, p)


def pmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The probability mass."""
    return jnp.exp(logpmf(x, n, p))
