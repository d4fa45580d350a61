"""The discrete cosine transform of type 2, as in `jax.scipy.fft`.

Each is one real Fourier transform of the same length: Makhoul, "A fast cosine transform in one
and two dimensions" (1980).
"""

from collections.abc import Callable, Sequence

import numpy as np

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.operands import inexact, many_axes, static_ints

__all__ = ["dct", "dctn", "idct", "idctn"]


def _twiddles(size: int, norm: str | None) -> np.ndarray:
    """What multiplies each Fourier coefficient, with the scaling of `norm`."""
    k = np.arange(size // 2 + 1)
    scales = {"ortho": np.sqrt(np.where(k, 2, 1) / size), "forward": 1 / size}
    return scales.get(norm or "", 2) * np.exp(-0.5j * np.pi * k / size)


def _times(z: Array, factors: np.ndarray) -> Array:
    return z * jnp.broadcast_to(jnp.asarray(factors, z.dtype), z.shape)


def _forward(x: Array, norm: str | None) -> Array:
    """Frequency k holds coefficient k as its real part, and minus coefficient -k as the other."""
    size = x.shape[-1]
    there_and_back = jnp.concatenate([x[..., ::2], jnp.flip(x[..., 1::2], -1)], -1)
    z = _times(jnp.fft.rfft(there_and_back), _twiddles(size, norm))
    return jnp.concatenate([z.real, -jnp.flip(z.imag[..., 1 : (size + 1) // 2], -1)], -1)


def _backward(x: Array, norm: str | None) -> Array:
    size = x.shape[-1]
    x, half = x.astype(dtypes.real_dtype(dtypes.complex_dtype(x.dtype))), size // 2
    opposite = _padded(jnp.flip(x[..., size - half :], -1), 1, 0)
    z = _times(lax.complex(x[..., : half + 1], -opposite), 1 / _twiddles(size, norm))
    k = np.arange(size)
    return jnp.fft.irfft(z, size)[..., np.where(k % 2, size - 1 - k // 2, k // 2)]


def _padded(x: Array, before: int, after: int) -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)])


def _transform(
    along_last: Callable[[Array, str | None], Array],
    x: ArrayLike,
    type: int,
    s: Sequence[int] | None,
    axes: Sequence[int] | None,
    norm: str | None,
) -> Array:
    x = inexact("A cosine transform", x)
    if type != 2:
        raise NotImplementedError(f"Only the cosine transform of type 2 is supported, not {type}.")
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"The norm is 'backward', 'ortho' or 'forward', not {norm!r}.")
    if x.type.kind == "c":
        parts = (_transform(along_last, each, type, s, axes, norm) for each in (x.real, x.imag))
        return lax.complex(*parts)
    sizes = None if s is None else static_ints(s, "The length of a cosine transform")
    axes = many_axes(range(-len(sizes), 0) if axes is None and sizes else axes, x.ndim)
    sizes = tuple(x.shape[axis] for axis in axes) if sizes is None else sizes
    if len(sizes) != len(axes) or min(sizes, default=1) < 1:
        raise ValueError(f"Each of the axes {axes} needs a positive length, and has {sizes}.")
    for axis, size in zip(axes, sizes):
        x = jnp.moveaxis(x, axis, -1)[..., :size]
        x = _padded(x, 0, size - x.shape[-1])
        x = jnp.moveaxis(along_last(x, norm), -1, axis)
    return x


def dct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Array:
    """The discrete cosine transform along one axis."""
    return _transform(_forward, x, type, None if n is None else (n,), (axis,), norm)


def idct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Array:
    """The inverse of `dct`."""
    return _transform(_backward, x, type, None if n is None else (n,), (axis,), norm)


def dctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> Array:
    """The discrete cosine transform along several axes; by default all."""
    return _transform(_forward, x, type, s, axes, norm)


def idctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> Array:
    """The inverse of `dctn`."""
    return _transform(_backward, x, type, s, axes, norm)
