"""Associated Legendre functions, with the Condon-Shortley phase, and spherical harmonics.

All come from the recurrence in the degree (DLMF 14.10.3), which is stable upwards on [-1, 1].
"""

import math

import numpy as np

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array, ArrayLike, as_array
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import static_int, static_values
from sunsu.scipy.special.tools import reals


def _table(orders: int, degrees: int, z: Array, sine: Array, normalised: bool) -> Array:
    """The functions by order, degree and point. With ones for `sine`, their polynomial factors."""
    n, m = np.ogrid[: degrees + 1, : orders + 1]
    if normalised:
        step = -np.sqrt(1 + 0.5 / np.maximum(n, 1))
        weight = np.sqrt(abs(4 * n * n - 1) / np.maximum(n * n - m * m, 1))
        memory = weight * np.sqrt(np.maximum((n - 1) ** 2 - m * m, 0) / abs(4 * (n - 1) ** 2 - 1))
    else:
        step = 1 - 2 * n
        weight, memory = (2 * n - 1) / np.maximum(n - m, 1), (n + m - 1) / np.maximum(n - m, 1)

    def raise_degree(state: tuple[Array, ...], row: list[Array]) -> tuple[tuple[Array, ...], Array]:
        (older, newer, sectoral), (starts, step, weight, memory) = state, row
        sectoral = step[0] * sine * sectoral
        newest = jnp.where(starts > 0, sectoral, weight * z * newer - memory * older)
        return (newer, newest, sectoral), newest

    sectoral = jnp.full_like(z, 1 / math.sqrt(4 * math.pi) if normalised else 1)
    first = jnp.where(m.T == 0, sectoral, 0)
    rows = [jnp.asarray(each[1:, :, None], z.dtype) for each in (n == m, step, weight, memory)]
    _, rest = lax.scan(raise_degree, (jnp.zeros_like(first), first, sectoral), rows)
    return jnp.concatenate([first[None], rest]).swapaxes(0, 1)


def _checked(name: str, m: int, n: int, z: ArrayLike) -> tuple[int, int, Array]:
    m, n, z = static_int(m, f"The m of {name}"), static_int(n, f"The n of {name}"), as_array(z)
    if z.dtype not in (np.float32, np.float64):
        raise TypeError(f"{name} takes points of float32 or float64, not {z.dtype}.")
    if z.ndim != 1 or not 0 <= m <= n:
        raise ValueError(f"{name} needs 0 <= m <= n and a vector, not {m}, {n} and {z.type}.")
    return m, n, z


def _sine(z: Array) -> Array:
    return jnp.sqrt((1 - z) * (1 + z))


@standard_modes()
def lpmn_values(m: int, n: int, z: ArrayLike, is_normalized: bool) -> Array:
    """The functions up to order `m` and degree `n`, with the shape `(m + 1, n + 1, len(z))`.

    `is_normalized` scales them as the orthonormal spherical harmonics are.
    """
    m, n, z = _checked("lpmn_values", m, n, z)
    return _table(m, n, z, _sine(z), is_normalized)


@standard_modes()
def lpmn(m: int, n: int, z: ArrayLike) -> tuple[Array, Array]:
    """`lpmn_values` without normalisation, and the derivatives with respect to `z`."""
    m, n, z = _checked("lpmn", m, n, z)
    # A function is `sine ** order` times a polynomial whose slope is minus that of the next order.
    # Differentiating this product stays finite at 1 and -1, wherever the derivative is.
    polynomials, sine = _table(m + 1, n, z, jnp.ones_like(z), False), _sine(z)
    factors, order = polynomials[:-1], jnp.arange(m + 1, dtype=z.dtype)[:, None, None]
    lowered = sine ** jnp.where((order == 0) | (factors == 0) & (sine == 0), 0, order - 2)
    return sine**order * factors, -(sine**order) * polynomials[1:] - order * z * lowered * factors


def _legendre(n: Array, m: Array, theta: Array, highest: int) -> Array:
    """The normalised associated Legendre function of `cos(theta)`, for `m >= 0`."""
    cosine, sine = jnp.cos(theta), abs(jnp.sin(theta))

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


@standard_modes()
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
