"""The error function, and the normal distribution's integral and its inverse."""

import math
from collections.abc import Sequence

import numpy as np

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike
from sunsu.scipy.special.tools import apply_widened, is_double, polynomial, reals, with_slopes

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2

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


def erfinv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""
    return lax.erf_inv(*reals("erfinv", x))


def _ndtr(x: Array) -> Array:
    return 0.5 * lax.erfc(-math.sqrt(0.5) * x)


def ndtr(x: ArrayLike) -> Array:
    """The probability that a standard normal variable is below `x`."""
    return apply_widened("ndtr", _ndtr, x)


def _log_density(x: Array) -> Array:
    return -0.5 * x * x - HALF_LOG_TWO_PI


def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """`log(ndtr(x))`. Far to the left it takes `series_order` terms of an asymptotic series."""
    if not isinstance(series_order, int):
        raise TypeError(f"log_ndtr needs a Python integer for series_order, not {series_order!r}.")
    if not 0 <= series_order <= 30:
        raise ValueError(f"log_ndtr needs a series_order from 0 to 30, not {series_order}.")
    terms = [(-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in range(series_order, -1, -1)]

    def far_left(x: Array) -> tuple[Array, Array]:
        """Where the series is used, and the ratio of the density to the probability there."""
        far = x < (-20 if is_double(x) else -10)
        x = jnp.where(far, x, -20)
        return far, -x / polynomial(terms, 1 / (x * x))

    def slope(result: Array, x: Array) -> Array:
        far, ratio = far_left(x)
        return jnp.where(far, ratio, jnp.exp(jnp.where(far, 0, _log_density(x) - result)))

    def value(x: Array) -> Array:
        far, ratio = far_left(x)
        tail = _ndtr(-jnp.abs(x))
        near = jnp.where(x > 0, jnp.log1p(-tail), jnp.log(tail))
        return jnp.where(far, _log_density(x) - jnp.log(ratio), near)

    return apply_widened("log_ndtr", with_slopes(slope)(value), x)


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


def _owens_quadrature(h: Array, a: Array) -> Array:
    """The defining integral for `a` in [0, 1], cut off where its integrand falls below 1e-17."""
    rule = np.polynomial.legendre.leggauss(32 if is_double(h) else 16)
    nodes, weights = (jnp.asarray(each, h.dtype).reshape(-1, *[1] * h.ndim) for each in rule)
    end = jnp.minimum(a, 9 / h)
    spread = 1 + (end[None] * (nodes + 1) / 2) ** 2
    return (weights * jnp.exp(-0.5 * (h * h)[None] * spread) / spread).sum(0) * end / (4 * math.pi)


@with_slopes(
    lambda _, h, a: -jnp.exp(_log_density(h)) * lax.erf(math.sqrt(0.5) * a * h) / 2,
    lambda _, h, a: jnp.exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a)),
)
def _owens_t(h: Array, a: Array) -> Array:
    h, slope = jnp.abs(h), jnp.abs(a)
    steep, other = slope > 1, jnp.where(h == 0, 0, slope * h)
    integral = _owens_quadrature(jnp.where(steep, other, h), jnp.where(steep, 1 / slope, slope))
    first, second = _ndtr(-h), _ndtr(-other)
    mirrored = (first + second) / 2 - first * second - integral
    return jnp.sign(a) * jnp.where(steep, mirrored, integral)


def owens_t(h: ArrayLike, a: ArrayLike) -> Array:
    """Owen's T: the probability that standard normals have `x > h` and `0 < y < a x`."""
    return apply_widened("owens_t", _owens_t, h, a)
