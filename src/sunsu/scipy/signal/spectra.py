"""Short-time Fourier transforms, and the spectral densities that average them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, DTypeLike
from sunsu.engine.primitives.windows import overlap_add
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import inexact, one_axis, promote_inexact, static_int

Window: TypeAlias = str | tuple[str | float, ...] | ArrayLike
Trend: TypeAlias = Callable[[Array], Array] | str | bool | None

_EXTENSIONS: dict[str, dict[str, str]] = {
    "zeros": {"mode": "constant"},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


class _Framing(NamedTuple):
    """How a signal is cut: each segment's window, the hop between them, and their FFT length."""

    window: Array
    hop: int
    nfft: int


def _window(window: Window, length: int | None, samples: int, dtype: DTypeLike) -> Array:
    """A named window of `length` (by default 256) but at most `samples`, or the given one."""
    if length is not None and static_int(length, "nperseg") < 1:
        raise ValueError(f"nperseg must be positive, not {length}.")
    if not isinstance(window, str | tuple):
        given = jnp.asarray(window)
        if given.ndim != 1 or len(given) > samples or length not in (None, len(given)):
            raise ValueError(f"A window {given.shape} must be nperseg long, and fit the signal.")
        return given if given.type.kind == "c" else given.astype(dtype)
    length = min(256 if length is None else int(length), samples)
    if window == "hann" and length > 1:  # The default spares importing SciPy.
        return jnp.asarray(np.sin(np.pi * np.arange(length) / length) ** 2, dtype)
    import scipy.signal

    return jnp.asarray(scipy.signal.get_window(window, length), dtype)


def _framing(window: Array, noverlap: int | None, nfft: int | None) -> _Framing:
    overlap = len(window) // 2 if noverlap is None else static_int(noverlap, "noverlap")
    nfft = len(window) if nfft is None else static_int(nfft, "nfft")
    if not overlap < len(window) <= nfft:
        raise ValueError(f"noverlap < nperseg <= nfft fails for {overlap}, {len(window)}, {nfft}.")
    return _Framing(window, len(window) - overlap, nfft)


def _positions(count: int, framing: _Framing) -> Array:
    return jnp.arange(count)[:, None] * framing.hop + jnp.arange(len(framing.window))[None]


def _pad_last(x: Array, before: int, after: int, **options: Any) -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)], **options)


def _overlapped(segments: Array, hop: int) -> Array:
    """The sum of segments that start `hop` apart, taken a whole hop at a time."""
    *batch, count, length = segments.shape
    hops, ones = -(-length // hop), (1,) * (len(batch) + 2)
    pieces = _pad_last(segments, 0, hops * hop - length).reshape(*batch, count, hops, hop)
    pieces = jnp.swapaxes(pieces, -1, -2).reshape(*batch, count, hop, *ones[2:], hops, 1)
    total = overlap_add(pieces, shape=(*batch, count + hops - 1, hop), strides=ones, dilations=ones)
    return total.reshape(*batch, (count + hops - 1) * hop)


def _segment_spectra(
    x: Array, framing: _Framing, trend: Trend, axis: int, one_sided: bool
) -> Array:
    """The transform of each segment of the last axis, with shape (..., segments, frequencies)."""
    count = (x.shape[-1] - len(framing.window)) // framing.hop + 1
    segments = x[..., _positions(count, framing)]
    if callable(trend):  # As in SciPy, it finds a segment's samples on the caller's `axis`.
        segments = jnp.moveaxis(trend(jnp.moveaxis(segments, -1, axis)), axis, -1)
    elif trend:
        segments = detrend(segments, type=str(trend))
    segments = segments * framing.window
    if one_sided:
        return jnp.fft.rfft(segments.real, framing.nfft)
    return jnp.fft.fft(segments, framing.nfft)


def _frequencies(framing: _Framing, fs: ArrayLike, one_sided: bool, dtype: DTypeLike) -> Array:
    return (jnp.fft.rfftfreq if one_sided else jnp.fft.fftfreq)(framing.nfft, 1 / fs, dtype=dtype)


@standard_modes()
def detrend(
    data: ArrayLike,
    axis: int = -1,
    type: str = "linear",
    bp: int | Sequence[int] = 0,
    overwrite_data: None = None,
) -> Array:
    """Subtract the mean ("constant"), or a "linear" fit between each pair of breakpoints `bp`."""
    if overwrite_data is not None:
        raise NotImplementedError("detrend does not support overwrite_data: arrays are immutable.")
    if type not in ("constant", "linear"):
        raise ValueError(f"A trend is 'constant' or 'linear', not {type!r}.")
    x = inexact("detrend", jnp.asarray(data))
    if type == "constant":
        return x - x.mean(axis, keepdims=True)
    x = jnp.moveaxis(x, axis, -1)
    edges = np.unique(np.r_[0, bp, x.shape[-1]]).astype(int).tolist()
    if edges[0] < 0 or edges[-1] > x.shape[-1]:
        raise ValueError(f"The breakpoints {bp} must lie between 0 and {x.shape[-1]}.")
    pieces = []
    for start, stop in zip(edges, edges[1:]):
        piece = detrend(x[..., start:stop], type="constant")
        ramp = np.arange(stop - start) - (stop - start - 1) / 2
        unit = jnp.asarray(ramp / (np.linalg.norm(ramp) or 1), x.dtype)
        pieces.append(piece - (piece * unit).sum(-1, keepdims=True) * unit)
    return jnp.moveaxis(jnp.concatenate(pieces or [x], -1), -1, axis)


@standard_modes(callbacks=("detrend",))
def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Trend = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """The frequencies, the times, and the short-time Fourier transform, with time last."""
    x = inexact("stft", x)
    place, dtype = one_axis(axis, x.ndim), dtypes.real_dtype(dtypes.complex_dtype(x.dtype))
    if boundary is not None and boundary not in _EXTENSIONS:
        raise ValueError(f"stft takes a boundary of None or {list(_EXTENSIONS)}, not {boundary!r}.")
    if not x.size:
        return jnp.zeros(x.shape, dtype), jnp.zeros(x.shape, dtype), x + 0j
    framing = _framing(_window(window, nperseg, x.shape[axis], dtype), noverlap, nfft)
    x, length = jnp.moveaxis(x, axis, -1), len(framing.window)
    if boundary is not None:
        x = _pad_last(x, length // 2, length // 2, **_EXTENSIONS[boundary])
    if padded:
        x = _pad_last(x, 0, (length - x.shape[-1]) % framing.hop % length)
    one_sided = return_onesided and x.type.kind != "c"
    scale = 1 / jnp.sqrt(framing.window.sum() ** 2)
    spectra = _segment_spectra(x, framing, detrend, axis, one_sided) * scale
    starts = jnp.arange(spectra.shape[-2], dtype=dtype) * framing.hop
    times = (starts + (length / 2 if boundary is None else 0)) / fs
    return _frequencies(framing, fs, one_sided, dtype), times, jnp.moveaxis(spectra, -1, place)


@standard_modes()
def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[Array, Array]:
    """The times, and the signal whose `stft` is closest to `Zxx`."""
    z = inexact("istft", Zxx)
    frequency, time = one_axis(freq_axis, z.ndim), one_axis(time_axis, z.ndim)
    if frequency == time:
        raise ValueError("istft needs different axes for time and for frequency.")
    dtype = dtypes.real_dtype(dtypes.complex_dtype(z.dtype))
    implied = 2 * (z.shape[frequency] - 1) if input_onesided else z.shape[frequency]
    length = implied if nperseg is None else nperseg
    if nfft is None:
        nfft = implied + (input_onesided and length == implied + 1)
    framing = _framing(_window(window, length, length, dtype), noverlap, nfft)
    z = jnp.moveaxis(z, (time, frequency), (-2, -1))
    segments = (jnp.fft.irfft if input_onesided else jnp.fft.ifft)(z, nfft)[..., :length]
    segments *= framing.window * framing.window.sum()
    total = length + (z.shape[-2] - 1) * framing.hop
    squares = jnp.broadcast_to(framing.window**2, segments.shape[-2:])
    x, cover = (_overlapped(each, framing.hop)[..., :total] for each in (segments, squares))
    x /= jnp.where(cover > 1e-10, cover, 1)
    x = x[..., length // 2 : total - length // 2] if boundary else x
    times = jnp.arange(x.shape[-1], dtype=dtype) / fs
    return times, jnp.moveaxis(x, -1, time - (frequency < time))


def _average(products: Array, average: str) -> Array:
    """Combine the segments, which lie along the last axis but one."""
    if average == "mean":
        return products.mean(-2)
    if average != "median":
        raise ValueError(f"The average is 'mean' or 'median', not {average!r}.")
    bias = 1 + sum(1 / (k + 1) - 1 / k for k in range(2, products.shape[-2], 2))
    return (jnp.median(products.real, -2) + 1j * jnp.median(products.imag, -2)) / bias


@standard_modes(promoted=("x", "y"), callbacks=("detrend",))
def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Trend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies, and the cross spectral density of two signals by Welch's method."""
    if scaling not in ("density", "spectrum"):
        raise ValueError(f"The scaling is 'density' or 'spectrum', not {scaling!r}.")
    signals = promote_inexact("csd", x, *([] if y is None else [y]))
    dtype = dtypes.real_dtype(dtypes.complex_dtype(signals[0].dtype))
    if empty := [each for each in signals if not each.size]:
        return jnp.zeros(empty[0].shape, dtype), empty[0] + 0j
    signals = [jnp.moveaxis(each, axis, -1) for each in signals]
    samples = max(each.shape[-1] for each in signals)
    framing = _framing(_window(window, nperseg, samples, dtype), noverlap, nfft)
    one_sided = return_onesided and signals[0].type.kind != "c"
    padded = (_pad_last(each, 0, samples - each.shape[-1]) for each in signals)
    spectra = [_segment_spectra(each, framing, detrend, axis, one_sided) for each in padded]
    power = fs * (framing.window**2).sum() if scaling == "density" else framing.window.sum() ** 2
    density = _average(spectra[0].conj() * spectra[-1], average) / power
    if one_sided:  # Each frequency but zero and Nyquist's stands for its negative too.
        density = density.at[..., 1 : (framing.nfft + 1) // 2].multiply(2)
    return _frequencies(framing, fs, one_sided, dtype), jnp.moveaxis(density, -1, axis)


def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Trend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies, and the power spectral density averaged over overlapping segments."""
    options = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average
    frequencies, density = csd(x, None, *options)
    return frequencies, density.real
