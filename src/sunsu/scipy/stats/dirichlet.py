"""The Dirichlet distribution. Points lie along the first axis, and may omit their last part."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, promote_inexact
from sunsu.scipy import special

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the probability density."""
    x, alpha = promote_inexact("dirichlet.logpdf", x, alpha)
    if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
        raise ValueError(f"dirichlet cannot take points {x.shape} with alpha {alpha.shape}.")
    if len(x) < len(alpha):
        x = jnp.concatenate([x, 1 - x.sum(0, keepdims=True)])
    constant = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
    density = special.xlogy(alpha.reshape(-1, *[1] * (x.ndim - 1)) - 1, x).sum(0) + constant
    return jnp.where((x > 0).all(0) & (jnp.abs(x.sum(0) - 1) < 1e-6), density, -jnp.inf)


def pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The probability density."""
    return jnp.exp(logpdf(x, alpha))
