"""Discrete Fourier transforms, as in `jax.numpy.fft`."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.placement import devices, shardings
from sunsu.engine.base.sizes import any_negative
from sunsu.engine.core import Array, ArrayLike, Axis, DTypeLike, Shape
from sunsu.engine.primitives import elementwise, shape
from sunsu.engine.primitives import fft as primitive
from sunsu.numpy import operands
from sunsu.numpy.modes import standard_modes

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

Integers: TypeAlias = Sequence[int] | None
Norm: TypeAlias = str | None
Device: TypeAlias = devices.Device | shardings.Sharding | None

# The power of the length by which each convention divides a forward transform.
_FORWARD_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}
_SWAPPED = {None: "forward", "backward": "forward", "forward": "backward"}


def _transform(kind: str, a: ArrayLike, s: Integers, axes: Integers, norm: Norm) -> Array:
    """Crop or pad `axes` to the lengths `s`, and transform along them."""
    x = operands.inexact(kind, a)
    if norm not in _FORWARD_POWERS:
        raise ValueError(f"{kind} takes norm='backward', 'ortho' or 'forward', not {norm!r}.")
    if kind == "rfft" and x.type.kind == "c":
        raise ValueError(f"rfft needs real input, not {x.dtype}. Use fft for complex input.")
    lengths = None if s is None else operands.static_ints(s, f"The length given to {kind}")
    chosen = operands.many_axes(
        range(-len(lengths), 0) if axes is None and lengths else axes, x.ndim
    )
    if not chosen:
        return shape.unshared(operands.converted(x, dtypes.complex_dtype(x.dtype)), x)
    if lengths is None:
        lengths = tuple(x.shape[axis] for axis in chosen)
        lengths = (*lengths[:-1], 2 * (lengths[-1] - 1)) if kind == "irfft" else lengths
    if len(lengths) != len(chosen) or any_negative(lengths):
        raise ValueError(
            f"{kind} needs one non-negative length for each of {chosen}, not {lengths}."
        )
    dtype = dtypes.complex_dtype(x.dtype)
    x = operands.converted(x, dtypes.real_dtype(dtype) if kind == "rfft" else dtype)
    result = _padded_transform(kind, x, lengths, tuple(chosen))
    power = _FORWARD_POWERS[norm] * (1 if kind.startswith("i") else -1)
    return result * math.prod(lengths) ** power if power and result.size else result


def _padded_transform(kind: str, x: Array, lengths: Shape, axes: Shape) -> Array:
    """If most lines would hold only padding, each axis is padded when its turn comes."""
    sizes = primitive.half_spectrum(lengths) if kind == "irfft" else lengths
    steps = primitive.one_by_one(kind, lengths)
    given = math.prod(x.shape[axes[n]] for _, n in steps[1:])
    if 0 < 2 * given <= math.prod(sizes[n] for _, n in steps[1:]):
        for each, n in steps:
            x = _padded_transform(each, x, (lengths[n],), (axes[n],))
        return x
    last = tuple(range(-len(axes), 0))
    x = _resized(jnp.moveaxis(x, axes, last), sizes)
    return jnp.moveaxis(primitive.fft(x, kind=kind, lengths=lengths), last, axes)


def _resized(x: Array, sizes: tuple[int, ...]) -> Array:
    wanted = x.shape[: x.ndim - len(sizes)] + sizes
    if wanted == x.shape:
        return x
    config = tuple((0, new - old, 0) for new, old in zip(wanted, x.shape))
    return shape.pad(x, elementwise.like(x, 0), config=config)


def _along_one(kind: str, a: ArrayLike, n: int | None, axis: int, norm: Norm) -> Array:
    if axis is None or isinstance(axis, list | tuple):
        raise ValueError(f"{kind} works along one axis, not {axis}. Use {kind}n for several.")
    return _transform(kind, a, None if n is None else (n,), (axis,), norm)


def _along_two(kind: str, a: ArrayLike, s: Integers, axes: Sequence[int], norm: Norm) -> Array:
    if len(axes) != 2:
        raise ValueError(f"{kind}2 works along two axes, not {axes}.")
    return _transform(kind, a, s, axes, norm)


def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The discrete Fourier transform along one axis."""
    return _along_one("fft", a, n, axis, norm)


def fft2(
    a: ArrayLike, s: Integers = None, axes: Sequence[int] = (-2, -1), norm: Norm = None
) -> Array:
    """The discrete Fourier transform along two axes."""
    return _along_two("fft", a, s, axes, norm)


def fftn(a: ArrayLike, s: Integers = None, axes: Integers = None, norm: Norm = None) -> Array:
    """The discrete Fourier transform along any axes."""
    return _transform("fft", a, s, axes, norm)


def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The inverse discrete Fourier transform along one axis."""
    return _along_one("ifft", a, n, axis, norm)


def ifft2(
    a: ArrayLike, s: Integers = None, axes: Sequence[int] = (-2, -1), norm: Norm = None
) -> Array:
    """The inverse discrete Fourier transform along two axes."""
    return _along_two("ifft", a, s, axes, norm)


def ifftn(a: ArrayLike, s: Integers = None, axes: Integers = None, norm: Norm = None) -> Array:
    """The inverse discrete Fourier transform along any axes."""
    return _transform("ifft", a, s, axes, norm)


def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The non-negative frequencies of the transform of real input, along one axis."""
    return _along_one("rfft", a, n, axis, norm)


def rfft2(
    a: ArrayLike, s: Integers = None, axes: Sequence[int] = (-2, -1), norm: Norm = None
) -> Array:
    """The non-negative frequencies of the transform of real input, along two axes."""
    return _along_two("rfft", a, s, axes, norm)


def rfftn(a: ArrayLike, s: Integers = None, axes: Integers = None, norm: Norm = None) -> Array:
    """The non-negative frequencies of the transform of real input, along any axes."""
    return _transform("rfft", a, s, axes, norm)


def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The real signal with these non-negative frequencies, along one axis."""
    return _along_one("irfft", a, n, axis, norm)


def irfft2(
    a: ArrayLike, s: Integers = None, axes: Sequence[int] = (-2, -1), norm: Norm = None
) -> Array:
    """The real signal with these non-negative frequencies, along two axes."""
    return _along_two("irfft", a, s, axes, norm)


def irfftn(a: ArrayLike, s: Integers = None, axes: Integers = None, norm: Norm = None) -> Array:
    """The real signal with these non-negative frequencies, along any axes."""
    return _transform("irfft", a, s, axes, norm)


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The real spectrum of a signal with Hermitian symmetry, given its first half."""
    return irfft(jnp.conj(a), n, axis, _SWAPPED.get(norm, norm))


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The inverse of `hfft`."""
    return jnp.conj(rfft(a, n, axis, _SWAPPED.get(norm, norm)))


@standard_modes()
def _frequencies(name: str, n: int, d: ArrayLike, dtype: DTypeLike | None, device: Device) -> Array:
    if isinstance(n, list | tuple) or isinstance(d, list | tuple):
        raise ValueError(f"{name} takes one length and one spacing, not {n} and {d}.")
    n = operands.static_int(n, f"The length given to {name}")
    if n < 1:
        raise ValueError(f"{name} needs a positive length, not {n}.")
    dtype = operands.requested_dtype(name, float if dtype is None else dtype)
    cycles = jnp.arange(n // 2 + 1 if name == "rfftfreq" else n, device=device)
    if name == "fftfreq":
        cycles = jnp.where(cycles < (n + 1) // 2, cycles, cycles - n)
    return cycles.astype(dtype) / jnp.asarray(d * n, dtype)


def fftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Device = None
) -> Array:
    """The frequency of each element of `fft`, for `n` samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, dtype, device)


def rfftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Device = None
) -> Array:
    """The frequency of each element of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device)


def _roll_half(x: Array, axes: Axis, direction: int) -> Array:
    chosen = operands.many_axes(axes, x.ndim)
    shifts = [direction * (x.shape[axis] // 2) for axis in chosen]
    return jnp.roll(x, shifts, chosen) if chosen else shape.unshared(x, x)


def fftshift(x: ArrayLike, axes: Axis = None) -> Array:
    """Move the zero frequency to the middle."""
    return _roll_half(operands.operand("fftshift", x), axes, 1)


def ifftshift(x: ArrayLike, axes: Axis = None) -> Array:
    """The inverse of `fftshift`."""
    return _roll_half(operands.operand("ifftshift", x), axes, -1)
