"""The multivariate normal distribution. Points lie along the last axis."""

import functools
import math

import sunsu.numpy as jnp
from sunsu.engine.core import Array
from sunsu.engine.primitives.linalg.triangular import solve_left
from sunsu.numpy.linalg.solving import solve_broadcasting
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import ArrayLike, promote_inexact
from sunsu.scipy.stats.common import replaced

__all__ = ["logpdf", "pdf"]


@standard_modes(promoted=("x", "mean", "cov"))
def logpdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: None = None) -> Array:
    """The logarithm of the probability density. A scalar `cov` multiplies the identity."""
    name = "multivariate_normal.logpdf"
    if allow_singular is not None:
        raise NotImplementedError(f"{name} does not support allow_singular.")
    x, mean, cov = promote_inexact(name, x, mean, cov)
    offset = x - mean
    if not mean.ndim:
        return -(offset * offset / cov + jnp.log(2 * math.pi * cov)) / 2
    size = mean.shape[-1]
    if not cov.ndim:
        return -((offset * offset).sum(-1) / cov + size * jnp.log(2 * math.pi * cov)) / 2
    if cov.shape[-2:] != (size, size):
        raise ValueError(f"{name} cannot pair a mean of shape {mean.shape} with cov {cov.shape}.")
    factor = jnp.linalg.cholesky(cov)
    white = solve_broadcasting(
        name, functools.partial(solve_left, lower=True), factor, offset, True
    )
    volume = jnp.log(jnp.linalg.diagonal(factor)).sum(-1)
    distance = (white * white).sum(-1)
    # Solving for an infinite offset subtracts infinities.
    distance = replaced(distance, abs(offset).sum(-1) == math.inf, math.inf)
    return -(distance + size * math.log(2 * math.pi)) / 2 - volume


def pdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
    """The probability density."""
    return jnp.exp(logpdf(x, mean, cov))
