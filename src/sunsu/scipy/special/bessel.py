"""Bessel functions and spherical harmonics."""

import math

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array
from sunsu.numpy.operands import ArrayLike, inexact, static_int, static_values
from sunsu.scipy.special.tools import reals


def i0e(x: ArrayLike) -> Array:
    """`i0(x) * exp(-abs(x))`."""
    return lax.bessel_i0e(*reals("i0e", x))


def i1e(x: ArrayLike) -> Array:
    """`i1(x) * exp(-abs(x))`."""
    return lax.bessel_i1e(*reals("i1e", x))


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of order zero."""
    (x,) = reals("i0", x)
    return jnp.exp(jnp.abs(x)) * lax.bessel_i0e(x)


def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of order one."""
    (x,) = reals("i1", x)
    return jnp.exp(jnp.abs(x)) * lax.bessel_i1e(x)


def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions of the first kind of orders 0 to `v`, along a new first axis.

    Miller's backward recurrence starts at order `n_iter`, which must be well above `v` and `z`.
    It runs on the ratios of successive orders, which cannot overflow.
    """
    z = inexact("bessel_jn", z)
    v, n_iter = (static_int(each, "An order given to bessel_jn") for each in (v, n_iter))
    if z.type.kind == "c":
        raise ValueError("bessel_jn does not support complex input.")
    if not 0 <= v <= n_iter:
        raise ValueError(f"bessel_jn needs 0 <= v <= n_iter, and got v={v} and n_iter={n_iter}.")

    def descend(above: Array, order: Array) -> tuple[Array, Array]:
        ratio = z / (2 * order - z * above)
        return ratio, ratio

    orders = jnp.arange(1, n_iter + 1, dtype=z.dtype)
    _, ratios = lax.scan(descend, jnp.zeros(z.shape, z.dtype), orders, reverse=True)
    relative = jnp.cumprod(jnp.concatenate([jnp.ones_like(z)[None], ratios]), axis=0)
    return relative[: v + 1] / (2 * relative[::2].sum(0, keepdims=True) - 1)


def _legendre(n: Array, m: Array, theta: Array, highest: int) -> Array:
    """The normalised associated Legendre function of `cos(theta)`, for `m >= 0`."""
    cosine, sine = jnp.cos(theta), jnp.abs(jnp.sin(theta))

    def raise_degree(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], None]:
        older, newer = state
        sectoral = -jnp.sqrt(1 + 1 / (2 * k)) * sine * newer
        weight = jnp.sqrt((4 * k * k - 1) / jnp.maximum(k * k - m * m, 1))
        memory = jnp.sqrt(jnp.maximum((k - 1) ** 2 - m * m, 0) / jnp.abs(4 * (k - 1) ** 2 - 1))
        newest = jnp.where(k <= m, sectoral, weight * (cosine * newer - memory * older))
        return (newer, jnp.where(k <= n, newest, newer)), None

    start = jnp.zeros_like(theta), jnp.full_like(theta, 1 / math.sqrt(4 * math.pi))
    (_, result), _ = lax.scan(raise_degree, start, jnp.arange(1, highest + 1, dtype=theta.dtype))
    return jnp.where(m > n, 0, jnp.where(n > highest, jnp.nan, result))


def sph_harm_y(
    n: ArrayLike,
    m: ArrayLike,
    theta: ArrayLike,
    phi: ArrayLike,
    diff_n: int | None = None,
    n_max: int | None = None,
) -> Array:
    """The spherical harmonic of degree `n` and order `m`, at polar angle `theta` and azimuth `phi`.

    Under `jit`, `n_max` must bound the degrees.
    """
    if diff_n is not None:
        raise NotImplementedError("sph_harm_y does not support diff_n. Differentiate it with jvp.")
    if n_max is None:
        n_max = int(static_values(n, "sph_harm_y without n_max").max())
    n, m, theta, phi = jnp.broadcast_arrays(*reals("sph_harm_y", n, m, theta, phi))
    size = _legendre(n, jnp.abs(m), theta, static_int(n_max, "The n_max of sph_harm_y"))
    size = jnp.where((m < 0) & (m % 2 == 1), -size, size)
    return lax.complex(size * jnp.cos(m * phi), size * jnp.sin(m * phi))
