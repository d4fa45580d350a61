"""The error function, and the normal distribution's integral and its inverse."""

import math
from collections.abc import Sequence

import numpy as np

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives.inverse_erf import DOUBLE_PIECES, SINGLE_PIECES
from sunsu.lax.gamma_ratios import HALF_LOG_TWO_PI
from sunsu.numpy.slopes import is_double, polynomial, widened, with_forward_slopes, with_slopes
from sunsu.scipy.special.faddeeva import scaled_complement
from sunsu.scipy.special.tools import apply_widened, reals

# The numerators and denominators of Wichura's algorithm AS 241 (1988), good to 1e-16.
_CENTRE = (
    (2509.0809287301227, 33430.57558358813, 67265.7709270087, 45921.95393154987,
     13731.69376550946, 1971.5909503065513, 133.14166789178438, 3.3871328727963665),
    (5226.495278852854, 28729.085735721943, 39307.89580009271, 21213.794301586597,
     5394.196021424751, 687.1870074920579, 42.31333070160091, 1.0),
)  # fmt: skip
_SHOULDER = (
    (0.0007745450142783414, 0.022723844989269184, 0.2417807251774506, 1.2704582524523684,
     3.6478483247632045, 5.769497221460691, 4.630337846156546, 1.4234371107496835),
    (1.0507500716444169e-09, 0.0005475938084995345, 0.015198666563616457, 0.14810397642748008,
     0.6897673349851, 1.6763848301838038, 2.053191626637759, 1.0),
)  # fmt: skip
_TAIL = (
    (2.0103343992922881e-07, 2.7115555687434876e-05, 0.0012426609473880784, 0.026532189526576124,
     0.29656057182850487, 1.7848265399172913, 5.463784911164114, 6.657904643501103),
    (2.0442631033899397e-15, 1.421511758316446e-07, 1.8463183175100548e-05, 0.0007868691311456133,
     0.014875361290850615, 0.1369298809227358, 0.599832206555888, 1.0),
)  # fmt: skip


def erf(x: ArrayLike) -> Array:
    """The error function."""
    return lax.erf(*reals("erf", x))


def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate for large `x`."""
    return lax.erfc(*reals("erfc", x))


@with_slopes(lambda y, _: math.sqrt(math.pi) / 2 * jnp.exp(y * y))
def _erfinv(x: Array) -> Array:
    """Giles's polynomials, as in `lax.erf_inv`, but without rounding `x * x` on the way."""
    central, *outer = DOUBLE_PIECES if is_double(x) else SINGLE_PIECES
    w = -jnp.log((1 - x) * (1 + x))
    root, result = jnp.sqrt(abs(w)), w
    for piece in reversed(outer):
        value = polynomial(piece.coefficients[::-1], root - piece.centre)
        result = jnp.where(w < piece.limit, value, result)
    usual = polynomial(central.coefficients[::-1], w - central.centre)
    return x * jnp.where(w < central.limit, usual, result)


def erfinv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""
    return widened(_erfinv, *reals("erfinv", x))


def erfcinv(y: ArrayLike) -> Array:
    """The inverse of `erfc`."""
    return apply_widened("erfcinv", lambda y: 0 - math.sqrt(0.5) * _ndtri(y / 2), y)


def _ndtr(x: Array) -> Array:
    return 0.5 * lax.erfc(-math.sqrt(0.5) * x)


def ndtr(x: ArrayLike) -> Array:
    """The probability that a standard normal variable is below `x`."""
    return apply_widened("ndtr", _ndtr, x)


def _log_density(x: Array) -> Array:
    return -0.5 * x * x - HALF_LOG_TWO_PI


def _scaled_tail(x: Array) -> Array:
    """The smaller of `ndtr(x)` and `1 - ndtr(x)`, over `exp(-x * x / 2)`."""
    return scaled_complement(math.sqrt(0.5) * abs(x)) / 2


@with_forward_slopes
def _log_ndtr_slope(x: Array) -> Array:
    """The ratio of the density to the probability. On the left their Gaussians cancel exactly."""
    scaled, gaussian = _scaled_tail(x), jnp.exp(-0.5 * jnp.minimum(x, 40) ** 2)
    ratio = jnp.where(x < 0, 1 / scaled, gaussian / (1 - scaled * gaussian))
    return jnp.where(x < -1e8, -x, ratio / math.sqrt(2 * math.pi))


@with_slopes(lambda _, x: _log_ndtr_slope(x))
def _log_ndtr(x: Array) -> Array:
    scaled, exponent = _scaled_tail(x), -0.5 * x * x
    return jnp.where(x < 0, jnp.log(scaled) + exponent, jnp.log1p(-scaled * jnp.exp(exponent)))


def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """`log(ndtr(x))`. It has full precision whatever the `series_order`, as it cuts no series."""
    if not isinstance(series_order, int):
        raise TypeError(f"log_ndtr needs a Python integer for series_order, not {series_order!r}.")
    if not 0 <= series_order <= 30:
        raise ValueError(f"log_ndtr needs a series_order from 0 to 30, not {series_order}.")
    return apply_widened("log_ndtr", _log_ndtr, x)


def _rational(parts: Sequence[Sequence[float]], x: Array) -> Array:
    return polynomial(parts[0], x) / polynomial(parts[1], x)


@with_slopes(lambda x, _: jnp.exp(-_log_density(x)))
def _ndtri(p: Array) -> Array:
    offset = p - 0.5
    centre = offset * _rational(_CENTRE, 0.180625 - offset * offset)
    r = jnp.sqrt(-jnp.log(jnp.minimum(p, 1 - p)))
    tail = jnp.where(r <= 5, _rational(_SHOULDER, r - 1.6), _rational(_TAIL, r - 5))
    tail = jnp.where(r == jnp.inf, r, tail)
    return jnp.where(jnp.abs(offset) <= 0.425, centre, jnp.copysign(tail, offset))


def ndtri(p: ArrayLike) -> Array:
    """The inverse of `ndtr`."""
    return apply_widened("ndtri", _ndtri, p)


@with_slopes(lambda x, _: 1 / _log_ndtr_slope(x))
def _ndtri_exp(y: Array) -> Array:
    near = jnp.where(y > -0.5, -_ndtri(-jnp.expm1(y)), _ndtri(jnp.exp(y)))
    # Where exp(y) would underflow, x * x / 2 is -y less a logarithm that hardly depends on x.
    far = -math.sqrt(2) * jnp.sqrt(-y)
    for _ in range(5):
        far = -math.sqrt(2) * jnp.sqrt(jnp.log(_scaled_tail(far)) - y)
    return jnp.where(y == -jnp.inf, y, jnp.where(y < -600, far, near))


def ndtri_exp(y: ArrayLike) -> Array:
    """The inverse of `log_ndtr`."""
    return apply_widened("ndtri_exp", _ndtri_exp, y, double=True)


def _owens_quadrature(h: Array, a: Array) -> Array:
    """The defining integral for `a` in [0, 1], cut off where its integrand falls below 1e-17."""
    rule = np.polynomial.legendre.leggauss(32)
    nodes, weights = (jnp.asarray(each, h.dtype).reshape(-1, *[1] * h.ndim) for each in rule)
    end = jnp.minimum(a, 9 / h)
    spread = 1 + (end[None] * (nodes + 1) / 2) ** 2
    return (weights * jnp.exp(-0.5 * (h * h)[None] * spread) / spread).sum(0) * end / (4 * math.pi)


def _owens_slopes(h: Array, a: Array) -> tuple[Array, Array]:
    h = jnp.clip(h, -40, 40)  # Beyond, both are zero.
    product = jnp.clip(jnp.clip(a, -1e300, 1e300) * h, -40, 40)
    by_h = -jnp.exp(_log_density(h)) * lax.erf(math.sqrt(0.5) * product) / 2
    by_a = jnp.exp(_log_density(h) + _log_density(product)) / (1 + jnp.clip(a, -1e160, 1e160) ** 2)
    return by_h, by_a


@with_slopes(lambda _, h, a: _owens_slopes(h, a)[0], lambda _, h, a: _owens_slopes(h, a)[1])
def _owens_t(h: Array, a: Array) -> Array:
    h, slope = jnp.abs(h), jnp.abs(a)
    steep, other = slope > 1, jnp.where(h == 0, 0, slope * h)
    integral = _owens_quadrature(jnp.where(steep, other, h), jnp.where(steep, 1 / slope, slope))
    first, second = _ndtr(-h), _ndtr(-other)
    mirrored = (first + second) / 2 - first * second - integral
    return jnp.sign(a) * jnp.where(steep, mirrored, integral)


def owens_t(h: ArrayLike, a: ArrayLike) -> Array:
    """Owen's T: the probability that standard normals have `x > h` and `0 < y < a x`."""
    return apply_widened("owens_t", _owens_t, h, a, double=True)
