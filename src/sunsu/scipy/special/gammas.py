"""The gamma function and its relatives."""

import math

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives.special import scipy_special
from sunsu.lax import incomplete
from sunsu.lax.gamma_ratios import (
    HALF_LOG_TWO_PI,
    STIRLING_FROM,
    bernoulli_number,
    digamma_difference,
    log_gamma_ratio,
    stirling_remainder,
)
from sunsu.numpy.maths import sinpi
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import inexact, operand, static_int
from sunsu.numpy.slopes import Function, forward_slope, widened, with_forward_slopes, with_slopes
from sunsu.scipy.special.tools import apply_widened, is_pole, reals, strong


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


def _gamma(x: Array) -> Array:
    return jnp.exp(loggamma(x)) if x.type.kind == "c" else gammasgn(x) * jnp.exp(lax.lgamma(x))


def gamma(x: ArrayLike) -> Array:
    """The gamma function, of real or complex `x`."""
    return widened(_gamma, strong(inexact("gamma", x)), double=True)


def loggamma(x: ArrayLike) -> Array:
    """The principal branch of `log(gamma(x))`. For real `x` it is NaN below zero."""
    x = inexact("loggamma", x)
    if x.type.kind != "c":
        return jnp.where(x >= 0, lax.lgamma(x), jnp.nan)
    return widened(_complex_loggamma, x, double=True)


@with_forward_slopes
def _complex_loggamma(x: Array) -> Array:
    below = jnp.signbit(x.imag)
    z = jnp.where(below, x.conj(), x)
    reflected = z.real < 0
    w = jnp.where(reflected, 1 - z, z)
    far = w + STIRLING_FROM
    result = (far - 0.5) * jnp.log(far) - far + HALF_LOG_TWO_PI + stirling_remainder(far)
    for k in range(STIRLING_FROM):
        result -= jnp.log(w + k)
    # Written so, log(2 sin(pi z)) is continuous in the upper half plane and cannot overflow.
    v = jnp.where(reflected, z, 0.5)
    turned = jnp.expm1(2j * math.pi * (v - jnp.round(v.real)))
    log_sine = jnp.log(-turned) + 1j * math.pi * (0.5 - v)
    result = jnp.where(reflected, math.log(2 * math.pi) - log_sine - result, result)
    result = jnp.where(below, result.conj(), result)
    return jnp.where(is_pole(x.real) & (x.imag == 0), complex(math.nan, math.nan), result)


def digamma(x: ArrayLike) -> Array:
    """The derivative of `gammaln`."""
    return lax.digamma(*reals("digamma", x))


@standard_modes()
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


def _gamma_quantile(name: str, sign: int) -> Function[Array]:
    """The inverse of P or Q. Its values are SciPy's, and its slopes are implicit."""

    def by_probability(x: Array, a: Array, p: Array) -> Array:
        return sign / incomplete.gamma_density(a, x)

    slopes = with_slopes(lambda x, a, p: lax.random_gamma_grad(a, x), by_probability)
    return slopes(lambda a, p: scipy_special(a, p, function=name))


def gammaincinv(a: ArrayLike, y: ArrayLike) -> Array:
    """The `x` at which `gammainc(a, x)` is `y`."""
    return apply_widened("gammaincinv", _gamma_quantile("gammaincinv", 1), a, y, double=True)


def gammainccinv(a: ArrayLike, y: ArrayLike) -> Array:
    """The `x` at which `gammaincc(a, x)` is `y`."""
    return apply_widened("gammainccinv", _gamma_quantile("gammainccinv", -1), a, y, double=True)


def _beta_quantile_by_shape(position: int) -> Function[Array]:
    def slope(x: Array, a: Array, b: Array, p: Array) -> Array:
        inside = (x != 0) & (x != 1)
        x = jnp.where(inside, x, 0.5)
        moved = incomplete.betainc_by_shapes(position)(a, b, x)
        return jnp.where(inside, -moved / incomplete.beta_density(a, b, x), 0)

    return slope


@with_slopes(
    _beta_quantile_by_shape(0),
    _beta_quantile_by_shape(1),
    lambda x, a, b, p: 1 / incomplete.beta_density(a, b, x),
)
def _beta_quantile(a: Array, b: Array, p: Array) -> Array:
    return scipy_special(a, b, p, function="betaincinv")


def betaincinv(a: ArrayLike, b: ArrayLike, y: ArrayLike) -> Array:
    """The `x` at which `betainc(a, b, x)` is `y`."""
    return apply_widened("betaincinv", _beta_quantile, a, b, y, double=True)


def _without_cancelling_poles(a: Array, b: Array) -> tuple[Array, Array]:
    """Where the poles of `gamma(a)` and `gamma(a + b)` cancel, and `a`, reflected there."""
    cancel = is_pole(a) & is_pole(a + b) & (b > 0) & jnp.isfinite(a)
    return cancel, jnp.where(cancel, 1 - a - b, a)


@with_slopes(lambda _, a, b: -digamma_difference(a, b), lambda _, a, b: -digamma_difference(b, a))
def _betaln(a: Array, b: Array) -> Array:
    low, high = jnp.minimum(a, b), jnp.maximum(a, b)
    result = lax.lgamma(low) - log_gamma_ratio(high, low)
    pole = is_pole(low) | is_pole(high)
    return jnp.where(low == math.inf, -math.inf, jnp.where(pole, math.inf, result))


def _reflected_operands(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Operands with the same magnitude of the beta function, and the sign that it has lost."""
    (first, x), (second, y) = _without_cancelling_poles(a, b), _without_cancelling_poles(b, a)
    return x, y, 1 - 2 * (jnp.where(first, b, jnp.where(second, a, 0)) % 2 == 1).astype(a.dtype)


def betaln(a: ArrayLike, b: ArrayLike) -> Array:
    """The logarithm of the magnitude of the beta function, accurate for large arguments too."""
    return widened(lambda a, b: _betaln(*_reflected_operands(a, b)[:2]), *reals("betaln", a, b))


def _beta(a: Array, b: Array) -> Array:
    a, b, sign = _reflected_operands(a, b)
    sign *= gammasgn(a) * gammasgn(b) * gammasgn(a + b)
    return jnp.where(jnp.isnan(sign), 1, sign) * jnp.exp(_betaln(a, b))


def beta(a: ArrayLike, b: ArrayLike) -> Array:
    """The beta function, `gamma(a) * gamma(b) / gamma(a + b)`."""
    return apply_widened("beta", _beta, a, b, double=True)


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
    result = widened(lambda n: _gamma(n + 1), strong(jnp.where(n < 0, 0, n)), double=True)
    return jnp.where(n < 0, 0, result)


def _comb(n: Array, k: Array) -> Array:
    outside = (k > n) | (k < 0)
    n, k = jnp.where(outside, 0, n), jnp.where(outside, 0, k)
    k = jnp.where(k > n - k, n - k, k)
    logarithm = log_gamma_ratio(n - k + 1, k) - lax.lgamma(k + 1)
    return jnp.where(outside, 0, jnp.exp(logarithm))


def _comb_with_repetition(n: Array, k: Array) -> Array:
    return jnp.where((k == 0) & (n >= 0), 1, _comb(n + k - 1, k))


def comb(N: ArrayLike, k: ArrayLike, *, repetition: bool = False) -> Array:
    """The number of ways to choose `k` things of `N`, as a float."""
    function = _comb_with_repetition if repetition else _comb
    return widened(function, *reals("comb", N, k), double=True)


def _rising(z: Array, m: Array) -> Array:
    """Each gamma function of a negative number is reflected, which puts its poles into a sine."""
    end = z + m
    low, high = z <= 0, end <= 0
    start = jnp.where(low, 1 - end, z)
    one_side = log_gamma_ratio(jnp.where(low == high, start, 1), jnp.where(low == high, m, 0))
    across = lax.lgamma(jnp.where(low, 1 - z, z)) + lax.lgamma(jnp.where(high, 1 - end, end))
    size = jnp.exp(jnp.where(low == high, one_side, jnp.where(low, across, -across)))
    above = jnp.where(low, sinpi(z) / math.pi, 1)
    below = jnp.where(high, sinpi(end) / math.pi, 1)
    poles = is_pole(z) & is_pole(end)
    sines = jnp.where(poles, 1 - 2 * lax.stop_gradient(m % 2), above / below)
    size = jnp.where((sines == 0) & (size == math.inf), 1, size)
    return jnp.where(is_pole(end) & ~poles, math.inf, size * sines)


def poch(z: ArrayLike, m: ArrayLike) -> Array:
    """The rising factorial, `gamma(z + m) / gamma(z)`."""
    return apply_widened("poch", with_forward_slopes(_rising, 2), z, m, double=True)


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


def _mixed_slope(result: Array, s: Array, q: Array) -> Array:
    return -_zeta(s + 1, q) - s * _zeta_by_exponent(s + 1, q)


def _zeta_by_shift(result: Array, s: Array, q: Array) -> Array:
    return -s * _zeta(s + 1, q)


@with_slopes(lambda _, s, q: forward_slope(forward_slope(_hurwitz, 0), 0)(s, q), _mixed_slope)
def _zeta_by_exponent(s: Array, q: Array) -> Array:
    return forward_slope(_hurwitz, 0)(s, q)


@with_slopes(lambda _, s, q: widened(_zeta_by_exponent, s, q, double=True), _zeta_by_shift)
def _zeta(s: Array, q: Array) -> Array:
    return lax.zeta(s, q)


def _riemann(s: Array) -> Array:
    """Left of 1 the sum diverges. Its continuation is the same formula, or DLMF 25.4.2."""
    left, right, one = s < -0.5, s >= 1, jnp.ones_like(s)
    direct = _zeta(jnp.where(left, 1 - s, jnp.where(right, s, 2)), one)
    t = jnp.where(left, s, -1)
    factor = 2 * sinpi(t / 2) * jnp.exp(lax.lgamma(1 - t) + (t - 1) * math.log(2 * math.pi))
    middle = _hurwitz(jnp.where(left | right, 0, s), one)
    return jnp.where(left, factor * direct, jnp.where(right, direct, middle))


def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """Hurwitz's zeta function, the sum of `(k + q) ** -x` from k = 0. Without `q`, Riemann's."""
    if q is None:
        return apply_widened("zeta", _riemann, x, double=True)
    return apply_widened("zeta", _zeta, x, q)
