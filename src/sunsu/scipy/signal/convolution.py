"""Convolution and correlation of arrays of any rank."""

from collections.abc import Callable, Sequence

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives.fft import fast_length
from sunsu.engine.primitives.shape import pad_axis
from sunsu.engine.primitives.windows import windows
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import many_axes, promote_inexact
from sunsu.numpy.precision import PrecisionLike

_SHORTEST_BLOCK = 256
_MANY_BLOCKS = 6  # Fewer save less than it costs to cut the signal up and join the results.


def _operands(name: str, in1: ArrayLike, in2: ArrayLike, mode: str) -> list[Array]:
    first, second = promote_inexact(name, in1, in2)
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"{name} has the modes 'full', 'same' and 'valid', not {mode!r}.")
    if first.ndim != second.ndim or not first.size or not second.size:
        shapes = f"{first.shape} and {second.shape}"
        raise ValueError(f"{name} needs non-empty arrays of one rank, not {shapes}.")
    return [first, second]


def _kept(first: int, second: int, mode: str) -> tuple[int, int]:
    """The start and the length of the part of a full convolution that `mode` keeps."""
    if mode == "full":
        return 0, first + second - 1
    if mode == "same":
        return (second - 1) // 2, first
    return min(first, second) - 1, abs(first - second) + 1


def _check_nested(name: str, first: Sequence[int], second: Sequence[int]) -> None:
    if any(a < b for a, b in zip(first, second)) and any(a > b for a, b in zip(first, second)):
        raise ValueError(f"{name} needs one of {first} and {second} to fit inside the other.")


def _direct(name: str, first: Array, second: Array, mode: str, precision: PrecisionLike) -> Array:
    if mode == "valid":
        _check_nested(name, first.shape, second.shape)
    kept = [_kept(a, b, mode) for a, b in zip(first.shape, second.shape)]
    signal, kernel = (first, second) if first.size >= second.size else (second, first)
    padding = [
        (taps - 1 - start, start + length - size)
        for (start, length), size, taps in zip(kept, signal.shape, kernel.shape)
    ]
    operands = signal[None, None], jnp.flip(kernel)[None, None]
    result = lax.conv_general_dilated(*operands, (1,) * first.ndim, padding, precision=precision)
    return result[0, 0]


def _transforms(x: Array) -> tuple[Callable[..., Array], Callable[..., Array]]:
    return (jnp.fft.fftn, jnp.fft.ifftn) if x.type.kind == "c" else (jnp.fft.rfftn, jnp.fft.irfftn)


def _block_length(taps: int) -> int:
    """Three quarters or more of each block are new."""
    return max(1 << (4 * taps - 1).bit_length(), _SHORTEST_BLOCK)


def _in_blocks(first: Array, second: Array, axis: int, mode: str) -> Array:
    """A short kernel needs only short transforms, of overlapping blocks (Stockham, 1966).

    A block's cyclic correlation with the reversed kernel is right until the kernel wraps round.
    """
    start, size = _kept(first.shape[axis], second.shape[axis], mode)
    moved = (jnp.moveaxis(each, axis, -1) for each in (first, second))
    kernel, signal = sorted(moved, key=lambda each: each.shape[-1])
    *batch, samples = signal.shape
    overlap, length = kernel.shape[-1] - 1, _block_length(kernel.shape[-1])
    hop, before, ones = length - overlap, overlap - start, (1,) * len(batch)
    count = -(-size // hop)
    signal = pad_axis(signal, len(batch), before, count * hop + start - samples)
    blocks = windows(signal, sizes=(*ones, length), strides=(*ones, hop), dilations=(*ones, 1))
    forward, backward = _transforms(signal)
    response = forward(jnp.flip(kernel.conj(), -1)[..., None, :], [length]).conj()
    spectra = forward(blocks.reshape(*batch, count, length), [length]) * response
    result = backward(spectra, [length])[..., :hop]
    return jnp.moveaxis(result.reshape(*result.shape[:-2], -1)[..., :size], -1, axis)


@standard_modes(promoted=("in1", "in2"))
def fftconvolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Sequence[int] | None = None
) -> Array:
    """Convolve along `axes` (by default all) by Fourier transforms. Other axes broadcast."""
    first, second = _operands("fftconvolve", in1, in2, mode)
    axes = many_axes(axes, first.ndim)
    sizes = [[each.shape[axis] for axis in axes] for each in (first, second)]
    pairs = [pair for pair in zip(*sizes) if 1 not in pair]
    if mode == "valid" and pairs:
        _check_nested("fftconvolve", *zip(*pairs))
    others = (pair for axis, pair in enumerate(zip(first.shape, second.shape)) if axis not in axes)
    if any(a != b and 1 not in (a, b) for a, b in others):
        raise ValueError(f"fftconvolve cannot broadcast {first.shape} with {second.shape}.")
    if len(axes) == 1 and _block_length(min(*sizes)[0]) * _MANY_BLOCKS <= max(*sizes)[0]:
        return _in_blocks(first, second, axes[0], mode).astype(first.dtype)
    lengths = [fast_length(a + b - 1) for a, b in zip(*sizes)]
    forward, backward = _transforms(first)
    result = backward(forward(first, lengths, axes) * forward(second, lengths, axes), lengths, axes)
    for axis, a, b in zip(axes, *sizes):
        start, length = _kept(a, b, mode)
        result = lax.slice_in_dim(result, start, start + length, axis=axis)
    return result.astype(first.dtype)


def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    precision: PrecisionLike = None,
) -> Array:
    """The convolution of two arrays. `method` is "fft", or "direct", which "auto" also means."""
    if method == "fft":
        return fftconvolve(in1, in2, mode)
    if method not in ("auto", "direct"):
        raise ValueError(f"convolve has the methods 'auto', 'direct' and 'fft', not {method!r}.")
    first, second = _operands("convolve", in1, in2, mode)
    return _direct("convolve", first, second, mode, precision)


def correlate(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    precision: PrecisionLike = None,
) -> Array:
    """The cross-correlation of two arrays."""
    return convolve(in1, jnp.flip(jnp.conj(in2)), mode, method, precision)


def _check_images(name: str, in1: ArrayLike, in2: ArrayLike, boundary: str, fill: float) -> None:
    if boundary != "fill" or fill != 0:
        raise NotImplementedError(f"{name} supports only boundary='fill' with fillvalue=0.")
    if jnp.ndim(in1) != 2 or jnp.ndim(in2) != 2:
        raise ValueError(f"{name} needs two matrices, not {jnp.shape(in1)} and {jnp.shape(in2)}.")


def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: PrecisionLike = None,
) -> Array:
    """The convolution of two matrices."""
    _check_images("convolve2d", in1, in2, boundary, fillvalue)
    return convolve(in1, in2, mode, precision=precision)


def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: PrecisionLike = None,
) -> Array:
    """The cross-correlation of two matrices. As in SciPy, "same" centres unlike `correlate`."""
    _check_images("correlate2d", in1, in2, boundary, fillvalue)
    return jnp.flip(convolve(jnp.flip(in1), jnp.conj(in2), mode, precision=precision))
