"""The Faddeeva function `w(z) = exp(-z**2) erfc(-iz)`, and those that are slices of it.

All rest on one rational approximation in the upper half plane: Weideman, "Computation of the
complex error function" (1994). With 40 terms its relative error is about 1e-15. Its own
derivatives are used, since the differential equation's `2 x erfcx(x) - 2 / sqrt(pi)` cancels.
"""

import functools
import math

import numpy as np

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.maths import cospi, sinpi
from sunsu.numpy.operands import converted, inexact
from sunsu.numpy.slopes import is_double, polynomial, widened, with_forward_slopes, with_slopes
from sunsu.scipy.special.tools import apply_widened, strong

_ROOT_PI = math.sqrt(math.pi)


@functools.cache
def _expansion(terms: int) -> tuple[float, list[float]]:
    """Weideman's scale, and his Fourier coefficients from the highest down."""
    scale = math.sqrt(terms / math.sqrt(2))
    angles = np.arange(1 - 2 * terms, 2 * terms) * math.pi / (2 * terms)
    t = scale * np.tan(angles / 2)
    samples = np.exp(-t * t) * (scale * scale + t * t) / (4 * terms)
    return scale, (np.cos(np.outer(np.arange(terms, 0, -1), angles)) @ samples).tolist()


def scaled_complement(x: Array) -> Array:
    """`exp(x**2) erfc(x)`, where the real part of `x` is not negative."""
    scale, coefficients = _expansion(40 if is_double(x) else 20)
    inverse = jnp.where(jnp.isinf(x), 0, 1 / (scale + x))
    series = polynomial(coefficients, 2 * scale * inverse - 1)
    return (2 * series * inverse + 1 / _ROOT_PI) * inverse


@with_forward_slopes
def _erfcx(x: Array) -> Array:
    left = x.real < 0
    mirrored = scaled_complement(jnp.where(left, -x, x))
    return jnp.where(left, 2 * jnp.exp(x * x) - mirrored, mirrored)


def erfcx(x: ArrayLike) -> Array:
    """`exp(x**2) * erfc(x)`, without overflow for large `x`."""
    return widened(_erfcx, strong(inexact("erfcx", x)))


def wofz(z: ArrayLike) -> Array:
    """The Faddeeva function, `exp(-z**2) * erfc(-1j * z)`."""
    z = inexact("wofz", z)
    z = converted(z, dtypes.complex_dtype(z.dtype))
    return widened(_erfcx, lax.complex(z.imag, -z.real), double=True)


@with_forward_slopes
def _dawson(x: Array) -> Array:
    return _ROOT_PI / 2 * scaled_complement(lax.complex(jnp.zeros_like(x), -x)).imag


def dawsn(x: ArrayLike) -> Array:
    """Dawson's integral: `exp(-x**2)` times the integral of `exp(t**2)` from 0 to `x`."""
    return apply_widened("dawsn", _dawson, x, double=True)


def _fresnel_integrands(x: Array) -> tuple[Array, Array]:
    half_turns = jnp.where(abs(x) < 2.0**53, x, 0) ** 2 / 2  # Larger numbers are all even.
    return sinpi(half_turns), cospi(half_turns)


@with_slopes(lambda _, x: _fresnel_integrands(x))
def _fresnel(x: Array) -> tuple[Array, Array]:
    # Near zero the closed form cancels, so the Taylor series takes over.
    angle = math.pi / 2 * x * x
    taylor = [(-1) ** (k // 2) / (math.factorial(k) * (2 * k + 1)) for k in range(23, -1, -1)]
    near = x * angle * polynomial(taylor[::2], angle**2), x * polynomial(taylor[1::2], angle**2)
    scaled, (sine, cosine) = _ROOT_PI / 2 * abs(x), _fresnel_integrands(x)
    rest = lax.complex(cosine, sine) * scaled_complement(lax.complex(scaled, -scaled))
    far = jnp.sign(x) * (0.5 + 0.5j) * (1 - rest)
    small = abs(x) < 1
    return jnp.where(small, near[0], far.imag), jnp.where(small, near[1], far.real)


def fresnel(x: ArrayLike) -> tuple[Array, Array]:
    """The integrals from 0 to `x` of the sine, and of the cosine, of `pi * t**2 / 2`."""
    if inexact("fresnel", x).type.kind == "c":
        raise NotImplementedError("fresnel does not support complex input.")
    return apply_widened("fresnel", _fresnel, x, double=True)
