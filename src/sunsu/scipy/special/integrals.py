"""The exponential, sine and cosine integrals, and the dilogarithm.

The formulas are those of Abramowitz and Stegun, chapters 5 and 27: a power series near zero and a
continued fraction or asymptotic series beyond, each of a fixed length that reaches full precision.
"""

import math

import numpy as np

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.dispatch.jitted import jit
from sunsu.lax.gamma_ratios import bernoulli_number
from sunsu.numpy.maths import cardinal_sine
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import inexact
from sunsu.numpy.slopes import is_double, polynomial, with_forward_slopes, with_slopes
from sunsu.scipy.special.information import expm1_over
from sunsu.scipy.special.tools import apply_widened


def _continued_fraction(n: Array | int, x: Array) -> Array:
    """The exponential integral of order `n`, for real `x >= 1` or imaginary `|x| >= 2`."""
    depth = 120 if is_double(x) else 32

    def level(done: Array, below: Array) -> Array:
        k = jnp.asarray(depth - done, x.dtype)
        return k * (n + k - 1) / (x + n + 2 * k - below)

    return jnp.exp(-x) / (x + n - lax.fori_loop(0, depth, level, jnp.zeros_like(x)))


def _expn_slope(result: Array, n: Array, x: Array) -> Array:
    # The recurrence between orders carries the derivative below order zero.
    low = n <= 0
    by_recurrence = ((1 - n) * result + jnp.exp(-x)) / jnp.where(low, x, 1)
    return -jnp.where(low, by_recurrence, _expn(jnp.maximum(n - 1, 0), x))


@with_slopes(None, _expn_slope)
@jit
def _expn(n: Array, x: Array) -> Array:
    logarithmic = lax.digamma(n) - jnp.log(x)

    def add_term(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        total, power = state
        weight = jnp.where(n == k + 1, logarithmic, 1 / (n - k - 1))
        return total + power * weight, -power * x / (k + 1)

    series, _ = lax.fori_loop(0, 20, add_term, (jnp.zeros_like(x), jnp.ones_like(x)))
    result = jnp.where(x > 1, _continued_fraction(n, x), series)
    result = jnp.where(n == 0, jnp.exp(-x) / x, result)
    return jnp.where(x == 0, jnp.where(n > 1, 1 / (n - 1), jnp.inf), result)


def _checked_expn(n: Array, x: Array) -> Array:
    return jnp.where((n < 0) | (n != jnp.floor(n)) | (x < 0), jnp.nan, _expn(n, x))


@standard_modes()
def expn(n: ArrayLike, x: ArrayLike) -> Array:
    """The integral of `exp(-x * t) / t**n` over `t > 1`, for an integer `n`."""
    return apply_widened("expn", _checked_expn, n, x)


def exp1(x: ArrayLike) -> Array:
    """The integral of `exp(-t) / t` over `t > x`."""
    return apply_widened("exp1", _exp1, x)


@with_slopes(lambda _, x: -jnp.exp(-x) / x)
def _exp1(x: Array) -> Array:
    return _checked_expn(jnp.ones_like(x), x)


def _expi_slope(result: Array, x: Array) -> Array:
    half = jnp.exp(x / 2)
    return jnp.where(x == jnp.inf, x, half / x * half)


@with_slopes(_expi_slope)
@jit
def _expi(x: Array) -> Array:
    edge, terms = 40, 110

    def series_level(done: Array, inner: Array) -> Array:
        k = jnp.asarray(terms - done, x.dtype)
        return x / k * (1 / k + inner)

    series = lax.fori_loop(0, terms, series_level, jnp.zeros_like(x)) + np.euler_gamma + jnp.log(x)
    divergent = lax.fori_loop(
        0, edge, lambda k, inner: 1 + (edge - k) / x * inner, jnp.ones_like(x)
    )
    half = jnp.exp(x / 2)
    large = jnp.where(x == jnp.inf, x, half / x * divergent * half)
    return jnp.where(x < 0, -_exp1(-x), jnp.where(x > edge, large, series))


def expi(x: ArrayLike) -> Array:
    """The principal value of the integral of `exp(t) / t` over `t < x`."""
    return apply_widened("expi", _expi, x, double=True)


def _sici_slopes(result: tuple[Array, Array], x: Array) -> tuple[Array, Array]:
    return cardinal_sine(x, 1, jnp.sin), jnp.cos(jnp.where(jnp.isinf(x), 0, x)) / x


@with_slopes(_sici_slopes)
@jit
def _sici(x: Array) -> tuple[Array, Array]:
    size, square = jnp.abs(x), x * x
    taylor = [(-1) ** (k // 2) / (k * math.factorial(k)) for k in range(24, 0, -1)]
    sine = size * polynomial(taylor[1::2], square)
    cosine = np.euler_gamma + jnp.log(size) + square * polynomial(taylor[::2], square)
    far = _continued_fraction(1, lax.complex(jnp.zeros_like(x), size))
    far = jnp.where(jnp.isinf(x), 0, far)
    sine = jnp.where(size > 2, math.pi / 2 + far.imag, sine)
    cosine = jnp.where(size > 2, 0 - far.real, cosine)
    return jnp.copysign(sine, x), jnp.where(x == -jnp.inf, jnp.nan, cosine)


def sici(x: ArrayLike) -> tuple[Array, Array]:
    """The sine integral Si and the cosine integral Ci."""
    if inexact("sici", x).type.kind == "c":
        raise ValueError("sici does not support complex input.")
    return apply_widened("sici", _sici, x, double=True)


@with_forward_slopes
def _spence_slope(x: Array) -> Array:
    """`log(x) / (1 - x)`, written so that it is smooth at 1."""
    logarithm = jnp.log(x)
    near = -1 / expm1_over(jnp.ones_like(x), logarithm)
    return jnp.where(abs(logarithm) < 1, near, jnp.where(x == jnp.inf, 0, logarithm / (1 - x)))


@with_slopes(lambda _, x: _spence_slope(x))
def _spence(x: Array) -> Array:
    # Inversion and reflection bring x into [1/2, 1], where the series in log(x) is short.
    y = jnp.where(x > 1, 1 / x, x)
    u = jnp.where(y < 0.5, -jnp.log1p(-y), jnp.abs(jnp.log(x)))
    even = [float(bernoulli_number(k) / math.factorial(k + 1)) for k in range(16, -1, -2)]
    result = u * (polynomial(even, u * u) - u / 4)
    reflected = math.pi**2 / 6 + jnp.where(y == 0, 0, u * jnp.log(y)) - result
    result = jnp.where(y < 0.5, reflected, result)
    return jnp.where(x > 1, -result - jnp.log(x) ** 2 / 2, result)


def spence(x: ArrayLike) -> Array:
    """The dilogarithm of `1 - x`: the integral of `log(t) / (1 - t)` from 1 to `x`."""
    return apply_widened("spence", _spence, x)
