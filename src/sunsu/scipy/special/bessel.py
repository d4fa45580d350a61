"""Bessel functions."""

import functools
import math

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives.special import scipy_special
from sunsu.numpy import bessel
from sunsu.numpy.operands import inexact, static_int
from sunsu.numpy.slopes import Function, widened, with_slopes
from sunsu.scipy.special.tools import reals, strong


def i0e(x: ArrayLike) -> Array:
    """`i0(x) * exp(-abs(x))`."""
    return bessel.i0e(*reals("i0e", x))


def i1e(x: ArrayLike) -> Array:
    """`i1(x) * exp(-abs(x))`."""
    return bessel.i1e(*reals("i1e", x))


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of order zero."""
    return widened(bessel.order_zero, *reals("i0", x))


def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of order one."""
    return widened(bessel.order_one, *reals("i1", x))


# By SciPy's name, the weights of the orders below and above in a slope (DLMF 10.6.1 and 10.29.1).
_NEIGHBOURS = {"jv": (0.5, -0.5), "yv": (0.5, -0.5), "iv": (0.5, 0.5), "kv": (-0.5, -0.5)}


@functools.cache
def _cylinder(kind: str, order: int) -> Function[Array]:
    """A Bessel function of one whole order. Its values are SciPy's."""
    below, above = _NEIGHBOURS[kind]

    def slope(result: Array, z: Array) -> Array:
        return below * _cylinder(kind, order - 1)(z) + above * _cylinder(kind, order + 1)(z)

    @with_slopes(slope)
    def function(z: Array) -> Array:
        values = scipy_special(jnp.full_like(z, abs(order)), z, function=kind)
        if z.type.kind == "f":
            endless = jnp.sign(z) ** abs(order) * math.inf if kind == "iv" else 0
            values = jnp.where(
                abs(z) == math.inf if kind[0] in "ij" else z == math.inf, endless, values
            )
        return -values if order < 0 and order % 2 and kind in ("jv", "yv") else values

    return function


def _of_whole_order(name: str, kind: str, order: int, z: ArrayLike) -> Array:
    function = _cylinder(kind, static_int(order, f"The order of {name}"))
    return widened(function, strong(inexact(name, z)), double=True)


def jn(n: int, z: ArrayLike) -> Array:
    """The Bessel function of the first kind, of a fixed whole order."""
    return _of_whole_order("jn", "jv", n, z)


def yn(n: int, z: ArrayLike) -> Array:
    """The Bessel function of the second kind, of a fixed whole order."""
    return _of_whole_order("yn", "yv", n, z)


def iv(v: int, z: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of a fixed whole order."""
    return _of_whole_order("iv", "iv", v, z)


def kn(n: int, z: ArrayLike) -> Array:
    """The modified Bessel function of the second kind, of a fixed whole order."""
    return _of_whole_order("kn", "kv", n, z)


def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions of the first kind of orders 0 to `v`, along a new first axis.

    Miller's backward recurrence starts at order `n_iter`. It runs on the ratios of successive
    orders, which cannot overflow. Where `v` or `z` is too near `n_iter`, `jn` takes over.
    """
    z = inexact("bessel_jn", z)
    v, n_iter = (static_int(each, "An order given to bessel_jn") for each in (v, n_iter))
    if z.type.kind == "c":
        raise ValueError("bessel_jn does not support complex input.")
    if not 0 <= v <= n_iter:
        raise ValueError(f"bessel_jn needs 0 <= v <= n_iter, and got v={v} and n_iter={n_iter}.")

    return widened(functools.partial(_first_orders, v, n_iter), z, double=True)


def _first_orders(highest: int, start: int, z: Array) -> Array:
    def descend(above: Array, order: Array) -> tuple[Array, Array]:
        ratio = near / (2 * order - near * above)
        return ratio, ratio

    # J_n(z) is at most (z/2)^n / n! (DLMF 10.14.4). It must be negligible where the ratios start.
    reach = 2 * math.exp((math.lgamma(start + 2) - 37) / (start + 1))
    reach = min(reach, 2 * (start + 1) * 1e-8 ** (1 / (start + 1 - highest)) / 1.5)
    far = abs(z) > reach
    near = jnp.where(far, 0, z)
    orders = jnp.arange(1, start + 1, dtype=z.dtype)
    _, ratios = lax.scan(descend, jnp.zeros(z.shape, z.dtype), orders, reverse=True)
    relative = jnp.cumprod(jnp.concatenate([jnp.ones_like(z)[None], ratios]), axis=0)
    result = relative[: highest + 1] / (2 * relative[::2].sum(0, keepdims=True) - 1)

    def mended() -> Array:
        return jnp.where(far, jnp.stack([jn(n, z) for n in range(highest + 1)]), result)

    mended_result: Array = lax.cond(far.any(), mended, lambda: result)
    return mended_result
