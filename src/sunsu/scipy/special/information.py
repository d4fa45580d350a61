"""Logarithmic functions of statistics and information theory."""

from typing import Any

import sunsu.numpy as jnp
from sunsu import lax, nn
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, Axes, inexact, promote_inexact
from sunsu.scipy.special.tools import reals, with_slopes

logsumexp = nn.logsumexp


def softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """`exp(x)`, scaled to sum to one along `axis`; by default over all elements."""
    return nn.softmax(x, axis=axis)


def log_softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    """The logarithm of `softmax`, without its underflow."""
    return nn.log_softmax(x, axis=axis)


def expit(x: ArrayLike) -> Array:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return lax.logistic(inexact("expit", x))


@with_slopes(lambda _, p: 1 / (p * (1 - p)))
def _logit(p: Array) -> Array:
    return jnp.log(p / (1 - p))


def logit(x: ArrayLike) -> Array:
    """The log-odds, `log(x / (1 - x))`."""
    return _logit(inexact("logit", x))


@with_slopes(lambda _, x, y: jnp.log(y), lambda _, x, y: x / y)
def _xlogy(x: Array, y: Array) -> Array:
    return jnp.where((x == 0) & ~jnp.isnan(y), 0, x * jnp.log(y))


@with_slopes(lambda _, x, y: jnp.log1p(y), lambda _, x, y: x / (1 + y))
def _xlog1py(x: Array, y: Array) -> Array:
    return jnp.where((x == 0) & ~jnp.isnan(y), 0, x * jnp.log1p(y))


def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log(y)`, and zero where `x` is zero."""
    return _xlogy(*promote_inexact("xlogy", x, y))


def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """`x * log1p(y)`, and zero where `x` is zero."""
    return _xlog1py(*promote_inexact("xlog1py", x, y))


@with_slopes(lambda _, x: jnp.log(x) + 1)
def _xlogx(x: Array) -> Array:
    return _xlogy(x, x)


def entr(x: ArrayLike) -> Array:
    """`-x * log(x)`, the terms of an entropy; minus infinity for negative `x`."""
    (x,) = reals("entr", x)
    return jnp.where(x < 0, -jnp.inf, -_xlogx(x))


def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """`p * log(p / q)`, the terms of a relative entropy; infinite outside its domain."""
    p, q = reals("rel_entr", p, q)
    positive = (p > 0) & (q > 0)
    safe_p, safe_q = jnp.where(positive, p, 1), jnp.where(positive, q, 1)
    inside = safe_p * (jnp.log(safe_p) - jnp.log(safe_q))
    return jnp.where(positive | ((p == 0) & (q >= 0)), inside, jnp.inf)


def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """`p * log(p / q) - p + q`, the terms of a generalised Kullback-Leibler divergence."""
    p, q = reals("kl_div", p, q)
    return rel_entr(p, q) - p + q


def _power_transform(logarithm: Array, power: Array) -> Any:
    flat = power == 0
    divisor = jnp.where(flat, 1, power)
    # The second term is zero, and is there for its derivative by the power.
    limit = logarithm + power * jnp.where(flat & jnp.isfinite(logarithm), logarithm, 0) ** 2 / 2
    return jnp.where(flat, limit, jnp.expm1(divisor * logarithm) / divisor)


def boxcox(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """The Box-Cox transform `(x**lmbda - 1) / lmbda`, which is `log(x)` at `lmbda = 0`."""
    x, lmbda = reals("boxcox", x, lmbda)
    return _power_transform(jnp.log(x), lmbda)


def boxcox1p(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """`boxcox(1 + x, lmbda)`, accurate for small `x`."""
    x, lmbda = reals("boxcox1p", x, lmbda)
    return _power_transform(jnp.log1p(x), lmbda)
