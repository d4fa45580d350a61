"""The discrete Fourier transform over trailing axes."""

import enum
from collections.abc import Sequence

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, as_array
from sunsu.engine.primitives import fft as transforms
from sunsu.engine.primitives.shape import unshared
from sunsu.numpy.operands import converted, numeric, static_ints


class FftType(enum.IntEnum):
    """Forward or inverse, between complex arrays or between a real one and half its spectrum."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """Transform the last `len(fft_lengths)` axes, whose lengths as real signals these are."""
    kind = (fft_type.name if isinstance(fft_type, FftType) else str(fft_type)).lower()
    if kind not in transforms.KINDS:
        raise ValueError(f"Unknown FFT type {fft_type!r}: use one of {transforms.KINDS}.")
    x, lengths = numeric("lax.fft", as_array(x), True), static_ints(fft_lengths, "fft_lengths")
    widen = dtypes.inexact_dtype if kind == "rfft" else dtypes.complex_dtype
    x = converted(x, widen(x.dtype))
    return transforms.fft(x, kind=kind, lengths=lengths) if lengths else unshared(x, x)
