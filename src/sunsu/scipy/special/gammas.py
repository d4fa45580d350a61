"""The gamma function and its relatives."""

import functools
import math
from fractions import Fraction

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array
from sunsu.engine.transforms.derivatives import jvp
from sunsu.numpy.operands import ArrayLike, inexact, operand, static_int
from sunsu.scipy.special.tools import apply_widened, is_pole, polynomial, reals, with_slopes

_STIRLING_FROM = 8  # From here on, eight terms of Stirling's series err by under 1e-16.


@functools.cache
def bernoulli_number(n: int) -> Fraction:
    """The exact Bernoulli number, with B(1) = -1/2."""
    if n > 1 and n % 2:
        return Fraction(0)
    earlier = sum(math.comb(n + 1, k) * bernoulli_number(k) for k in range(n))
    return (n == 0) - Fraction(earlier, n + 1)


def bernoulli(n: int) -> Array:
    """The Bernoulli numbers from B(0) to B(n)."""
    n = static_int(n, "The argument of bernoulli")
    if n < 0:
        raise ValueError(f"bernoulli needs a non-negative integer, not {n}.")
    overflows = (-math.inf, 0.0, math.inf, 0.0)  # From B(260) on, the even ones exceed float64.
    numbers = [float(bernoulli_number(k)) if k < 260 else overflows[k % 4] for k in range(n + 1)]
    return jnp.array(numbers, float)


def gammaln(x: ArrayLike) -> Array:
    """The logarithm of the magnitude of the gamma function."""
    return lax.lgamma(*reals("gammaln", x))


def gammasgn(x: ArrayLike) -> Array:
    """The sign of the gamma function; NaN at the negative integers."""
    x = inexact("gammasgn", x)
    if x.type.kind == "c":
        raise ValueError(f"gammasgn needs real input, not {x.dtype}.")
    negative = jnp.where(x == 0, jnp.signbit(x), (x < 0) & (jnp.floor(x) % 2 != 0))
    sign = jnp.where(negative, -1, 1).astype(x.dtype)
    return jnp.where(jnp.isnan(x) | (is_pole(x) & (x != 0)), jnp.nan, sign)


def gamma(x: ArrayLike) -> Array:
    """The gamma function, of real or complex `x`."""
    x = inexact("gamma", x)
    return jnp.exp(loggamma(x)) if x.type.kind == "c" else gammasgn(x) * jnp.exp(lax.lgamma(x))


def _stirling_remainder(x: Array) -> Array:
    """What `log(gamma(x))` exceeds `(x - 1/2) log(x) - x + log(2 pi) / 2` by, for large `x`."""
    coefficients = [float(bernoulli_number(k) / (k * (k - 1))) for k in range(16, 0, -2)]
    inverse = 1 / x
    return polynomial(coefficients, inverse * inverse) * inverse


def loggamma(x: ArrayLike) -> Array:
    """The principal branch of `log(gamma(x))`. For real `x` it is NaN unless `x` is positive."""
    x = inexact("loggamma", x)
    if x.type.kind != "c":
        return jnp.where(x > 0, lax.lgamma(x), jnp.nan)
    below = jnp.signbit(x.imag)
    z = jnp.where(below, x.conj(), x)
    reflected = z.real < 0
    w = jnp.where(reflected, 1 - z, z)
    far = w + _STIRLING_FROM
    result = (far - 0.5) * jnp.log(far) - far + math.log(2 * math.pi) / 2 + _stirling_remainder(far)
    for k in range(_STIRLING_FROM):
        result -= jnp.log(w + k)
    # Written so, log(2 sin(pi z)) is continuous in the upper half plane and cannot overflow.
    v = jnp.where(reflected, z, 0.5)
    log_sine = jnp.log(-jnp.expm1(2j * math.pi * (v - jnp.round(v.real)))) + 1j * math.pi * (
        0.5 - v
    )
    result = jnp.where(reflected, math.log(2 * math.pi) - log_sine - result, result)
    result = jnp.where(below, result.conj(), result)
    return jnp.where(is_pole(x.real) & (x.imag == 0), complex(math.nan, math.nan), result)


def digamma(x: ArrayLike) -> Array:
    """The derivative of `gammaln`."""
    return lax.digamma(*reals("digamma", x))


def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of order `n` of `digamma`."""
    if operand("polygamma", n).type.kind not in "iu":
        raise ValueError(f"polygamma needs an integer order, not {operand('polygamma', n).dtype}.")
    return lax.polygamma(*jnp.broadcast_arrays(*reals("polygamma", n, x)))


def gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function."""
    return lax.igamma(*jnp.broadcast_arrays(*reals("gammainc", a, x)))


def gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised upper incomplete gamma function, `1 - gammainc(a, x)`."""
    return lax.igammac(*jnp.broadcast_arrays(*reals("gammaincc", a, x)))


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function."""
    return lax.betainc(*jnp.broadcast_arrays(*reals("betainc", a, b, x)))


def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithm of the magnitude of the beta function, accurate for large arguments too."""
    a, b = reals("betaln", a, b)
    a, b = jnp.minimum(a, b), jnp.maximum(a, b)
    large = (b >= _STIRLING_FROM) & (a > 0)
    x, y = jnp.where(large, a, 1), jnp.where(large, b, _STIRLING_FROM)
    # In lgamma(y) - lgamma(x + y), the leading terms of Stirling's series cancel exactly.
    difference = _stirling_remainder(y) - _stirling_remainder(x + y)
    difference += x - (y - 0.5) * jnp.log1p(x / y) - x * jnp.log(x + y)
    return lax.lgamma(a) + jnp.where(large, difference, lax.lgamma(b) - lax.lgamma(a + b))


def beta(a: ArrayLike, b: ArrayLike) -> Array:
    """The beta function, `gamma(a) * gamma(b) / gamma(a + b)`."""
    a, b = reals("beta", a, b)
    return gammasgn(a) * gammasgn(b) * gammasgn(a + b) * jnp.exp(betaln(a, b))


def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the multivariate gamma function in `d` dimensions."""
    d = static_int(d, "The dimension given to multigammaln")
    (a,) = reals("multigammaln", a)
    halves = jnp.expand_dims(jnp.arange(d, dtype=a.dtype) / 2, tuple(range(a.ndim)))
    return lax.lgamma(a[..., None] - halves).sum(-1) + d * (d - 1) / 4 * math.log(math.pi)


def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """`gamma(n + 1)`, and zero for negative `n`."""
    if exact:
        raise NotImplementedError("factorial does not support exact=True. Use math.factorial.")
    (n,) = reals("factorial", n)
    return jnp.where(n < 0, 0, jnp.exp(lax.lgamma(n + 1)))


def comb(N: ArrayLike, k: ArrayLike, *, repetition: bool = False) -> Array:
    """The number of ways to choose `k` things of `N`, as a float."""
    n, k = reals("comb", N, k)
    if repetition:
        return jnp.where((k == 0) & (n >= 0), 1, comb(n + k - 1, k))
    logarithm = lax.lgamma(n + 1) - lax.lgamma(k + 1) - lax.lgamma(n - k + 1)
    return jnp.where((k > n) | (k < 0), 0, jnp.exp(logarithm))


@with_slopes(
    lambda result, z, m: result * (lax.digamma(z + m) - lax.digamma(z)),
    lambda result, z, m: result * lax.digamma(z + m),
)
def _rising(z: Array, m: Array) -> Array:
    # Between two poles the ratio is finite, and is that of the reflected arguments.
    poles = is_pole(z) & is_pole(z + m)
    top, bottom = jnp.where(poles, 1 - z, z + m), jnp.where(poles, 1 - z - m, z)
    sign = jnp.where(poles, 1 - 2 * (m % 2), gammasgn(top) * gammasgn(bottom))
    ratio = jnp.where(is_pole(bottom), 0, sign * jnp.exp(lax.lgamma(top) - lax.lgamma(bottom)))
    return jnp.where(m == 0, 1, ratio)


def poch(z: ArrayLike, m: ArrayLike) -> Array:
    """The rising factorial, `gamma(z + m) / gamma(z)`."""
    return _rising(*reals("poch", z, m))


def _hurwitz(s: Array, q: Array) -> Array:
    """The Euler-Maclaurin formula, after summing the first terms directly."""
    steps = jnp.expand_dims(jnp.arange(12, dtype=s.dtype), tuple(range(s.ndim)))
    total = ((q[..., None] + steps) ** -s[..., None]).sum(-1)
    edge = q + 12
    power = edge**-s
    total += power * (edge / (s - 1) + 0.5)
    term = power * s / edge
    for k in range(2, 20, 2):
        total += float(bernoulli_number(k) / math.factorial(k)) * term
        term *= (s + (k - 1)) / edge * (s + k) / edge
    return total


@with_slopes(
    lambda _, s, q: jvp(lambda s: _hurwitz(s, q), (s,), (jnp.ones_like(s),))[1],
    lambda _, s, q: -s * _zeta(s + 1, q),
)
def _zeta(s: Array, q: Array) -> Array:
    return lax.zeta(s, q)


def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """The Hurwitz zeta function, the sum of `(k + q) ** -x` from k = 0. By default `q` is 1."""
    return apply_widened("zeta", _zeta, x, 1 if q is None else q)
