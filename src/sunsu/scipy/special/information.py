"""Logarithmic functions of statistics and information theory."""

import math

import sunsu.numpy as jnp
from sunsu import lax, nn
from sunsu.engine.core import Array, ArrayLike, Axis
from sunsu.lax import incomplete
from sunsu.numpy.operands import inexact, promote_inexact
from sunsu.numpy.slopes import Function, forward_slope, is_double, polynomial, widened, with_slopes
from sunsu.scipy.special.tools import reals

logsumexp = nn.logsumexp


def softmax(x: ArrayLike, /, *, axis: Axis = None) -> Array:
    """`exp(x)`, scaled to sum to one along `axis`; by default over all elements."""
    return nn.softmax(x, axis=axis)


def log_softmax(x: ArrayLike, /, *, axis: Axis = None) -> Array:
    """The logarithm of `softmax`, without its underflow."""
    return nn.log_softmax(x, axis=axis)


def expit(x: ArrayLike) -> Array:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return lax.logistic(inexact("expit", x))


@with_slopes(lambda result, p: (2 * p - 1) * result * result)
def _logit_slope(p: Array) -> Array:
    return 1 / (p * (1 - p))


@with_slopes(lambda _, p: _logit_slope(p))
def _logit(p: Array) -> Array:
    if p.type.kind == "c":
        return jnp.log(p / (1 - p))
    # The odds themselves would round to 1 near p = 1/2.
    lead = 2 * p - 1
    central = abs(lead) < 0.5
    return jnp.where(central, 2 * jnp.arctanh(lead), jnp.log(p / (1 - p)))


def logit(x: ArrayLike) -> Array:
    """The log-odds, `log(x / (1 - x))`."""
    return _logit(inexact("logit", x))


def _quotient(x: Array, y: Array) -> Array:
    """The slope by `y` of `x * log(y)`, which is constant where `x` is zero."""
    return x / jnp.where((x == 0) & (y == 0), 1, y)


@with_slopes(lambda _, x, y: jnp.log(y), lambda _, x, y: _quotient(x, y))
def _xlogy(x: Array, y: Array) -> Array:
    return jnp.where((x == 0) & ~jnp.isnan(y), 0, x * jnp.log(y))


@with_slopes(lambda _, x, y: jnp.log1p(y), lambda _, x, y: _quotient(x, 1 + y))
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


@with_slopes(lambda _, p, q: 1 / p, lambda _, p, q: -1 / q)
def _log_ratio(p: Array, q: Array) -> Array:
    """`log(p / q)`, also where the ratio is near 1 or out of range."""
    low, high = jnp.minimum(p, q), jnp.maximum(p, q)
    excess = (high - low) / low
    size = jnp.where(excess < math.inf, jnp.log1p(excess), jnp.log(high) - jnp.log(low))
    return jnp.where(p < q, -size, size)


@with_slopes(lambda _, p, q: _log_ratio(p, q) + 1, lambda _, p, q: -p / q)
def _relative_entropy(p: Array, q: Array) -> Array:
    return p * _log_ratio(p, q)


@with_slopes(lambda _, p, q: -1 / q, lambda _, p, q: p / q / q)
def _shortfall(p: Array, q: Array) -> Array:
    """`1 - p / q`."""
    return (q - p) / q


@with_slopes(lambda _, p, q: _log_ratio(p, q), lambda _, p, q: _shortfall(p, q))
def _divergence(p: Array, q: Array) -> Array:
    """Near `p = q` the terms cancel twice over, and a series takes their place (Loader, 2000)."""
    v = (p - q) / 2 / (p / 2 + q / 2)
    terms = [2 / k for k in range(27 if is_double(p) else 13, 1, -2)]
    series = v * (p - q) + p * (v * v * v * polynomial(terms, v * v))
    result = jnp.where(abs(v) < 0.25, series, p * (_log_ratio(p, q) - 1) + q)
    return jnp.where(q == math.inf, q, result)


def _of_probabilities(name: str, p: ArrayLike, q: ArrayLike, generalised: bool) -> Array:
    """Where `p` is zero its slope is taken as zero, so that a vanished term gives no NaN."""
    p, q = reals(name, p, q)
    outside = (p <= 0) | (q <= 0)
    function = _divergence if generalised else _relative_entropy
    inside = widened(function, jnp.where(outside, 1, p), jnp.where(outside, 1, q))
    edge = jnp.where((p == 0) & (q >= 0), q - p if generalised else 0, math.inf)
    return jnp.where(outside & (p == p) & (q == q), edge, jnp.where(outside, math.nan, inside))


def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """`p * log(p / q)`, the terms of a relative entropy; infinite outside its domain."""
    return _of_probabilities("rel_entr", p, q, generalised=False)


def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """`p * log(p / q) - p + q`, the terms of a generalised Kullback-Leibler divergence."""
    return _of_probabilities("kl_div", p, q, generalised=True)


def expm1_over(x: Array, power: Array) -> Array:
    """`expm1(power * x) / power`. Near zero, only the series has accurate derivatives."""
    exponent = jnp.where(power == 0, jnp.where(jnp.isinf(x), 0, x), x) * power
    near = abs(exponent) < 0.5
    terms = [1 / math.factorial(k) for k in range(18, 0, -1)]
    series = x * polynomial(terms, jnp.where(near, exponent, 0))
    return jnp.where(near, series, jnp.expm1(exponent) / jnp.where(near, 1, power))


def _power_transform(shift: int) -> Function[Array]:
    """The Box-Cox transform of `shift + x`."""
    logarithm = jnp.log1p if shift else jnp.log

    def by_x(result: Array, x: Array, power: Array) -> Array:
        at_zero = shift + x == 0
        inside = jnp.exp((power - 1) * logarithm(jnp.where(at_zero, 1, x)))
        return jnp.where(at_zero, incomplete.power_at_zero(power - 1, 1), inside)

    def by_power(result: Array, x: Array, power: Array) -> Array:
        at_zero = (shift + x == 0) & (power > 0)
        inside = forward_slope(expm1_over, 1)(logarithm(jnp.where(at_zero, 1, x)), power)
        return jnp.where(at_zero, jnp.where(at_zero, power, 1) ** -2, inside)

    return with_slopes(by_x, by_power)(lambda x, power: expm1_over(logarithm(x), power))


def boxcox(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """The Box-Cox transform `(x**lmbda - 1) / lmbda`, which is `log(x)` at `lmbda = 0`."""
    return widened(_power_transform(0), *reals("boxcox", x, lmbda), double=True)


def boxcox1p(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """`boxcox(1 + x, lmbda)`, accurate for small `x`."""
    return widened(_power_transform(1), *reals("boxcox1p", x, lmbda), double=True)


@with_slopes(lambda _, x: -jnp.sin(x))
def _cosm1(x: Array) -> Array:
    return -2 * jnp.sin(x / 2) ** 2


def cosm1(x: ArrayLike) -> Array:
    """`cos(x) - 1`, accurate near zero."""
    return widened(_cosm1, inexact("cosm1", x))
