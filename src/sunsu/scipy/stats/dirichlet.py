"""The Dirichlet distribution. Points lie along the first axis, and may omit their last part."""

import functools
import math

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import promote_inexact
from sunsu.scipy import special
from sunsu.scipy.stats import saddle
from sunsu.scipy.stats.common import evaluate, replaced

__all__ = ["logpdf", "pdf"]


def _near(x: Array, alpha: Array) -> tuple[Array, Array]:
    total, counts = alpha.sum(), jnp.broadcast_to(alpha, x.shape)
    density = saddle.log_multinomial(counts, x, 0) + jnp.log(counts / x).sum(0) - jnp.log(total)
    return (total >= saddle.LARGE * len(x)) & jnp.isfinite(density), density


def _log_density(x: Array, alpha: Array, tolerance: float, large: bool) -> Array:
    if len(x) < len(alpha):
        x = jnp.concatenate([x, 1 - x.sum(0, keepdims=True)])
    alpha = alpha.reshape(-1, *[1] * (x.ndim - 1))
    outside = jnp.where(alpha < 1, x <= 0, x < 0).any(0) | (abs(x.sum(0) - 1) >= tolerance)
    x = replaced(x, outside, 1 / len(x))
    constant = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
    density = special.xlogy(alpha - 1, x).sum(0) + constant
    density = saddle.refined(density, _near, x, alpha) if large else density
    return replaced(replaced(density, outside, -math.inf), ~(alpha > 0).all(), math.nan)


@standard_modes(promoted=("x", "alpha"))
def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the probability density."""
    large = saddle.may_be_large(alpha)
    x, alpha = promote_inexact("dirichlet.logpdf", x, alpha)
    if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
        raise ValueError(f"dirichlet cannot take points {x.shape} with alpha {alpha.shape}.")
    # How far rounding may have moved a point off the simplex.
    tolerance = max(1e-6, float(dtypes.finfo(x.dtype).eps) * min(len(alpha) ** 0.5, 32))
    density = functools.partial(_log_density, tolerance=tolerance, large=large)
    return evaluate("dirichlet", density, x, alpha)


def pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The probability density."""
    return jnp.exp(logpdf(x, alpha))
