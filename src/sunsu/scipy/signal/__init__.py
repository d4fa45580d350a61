"""Convolution and spectral estimation, as in `jax.scipy.signal`."""

from sunsu.scipy.signal.convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve
from sunsu.scipy.signal.spectra import csd, detrend, istft, stft, welch

__all__ = [
    "convolve", "convolve2d", "correlate", "correlate2d", "csd", "detrend", "fftconvolve", "istft",
    "stft", "welch",
]  # fmt: skip
