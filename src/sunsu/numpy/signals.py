"""Convolution of vectors, and window functions."""

import math

from sunsu.engine.core import Array, ArrayLike, DTypeLike
from sunsu.engine.primitives import convolution
from sunsu.numpy.bessel import i0, i0e
from sunsu.numpy.logic import where
from sunsu.numpy.maths import cos, exp, sqrt
from sunsu.numpy.operands import inexact, promote_inexact, requested_dtype, static_int
from sunsu.numpy.precision import PrecisionLike
from sunsu.numpy.ranges import arange


def _slide(name: str, a: ArrayLike, v: ArrayLike, mode: str, dtype: DTypeLike | None) -> Array:
    x, kernel = promote_inexact(name, a, v)
    if x.ndim != 1 or kernel.ndim != 1 or not x.size or not kernel.size:
        raise ValueError(f"{name} needs two vectors with elements, got {x.type} and {kernel.type}.")
    if name == "correlate":
        kernel = kernel.conj()[::-1]
    swapped = kernel.size > x.size
    if swapped:
        x, kernel = kernel, x
    reach = kernel.size - 1
    before = reach // 2 if swapped and name == "correlate" else reach - reach // 2
    paddings = {"full": (reach, reach), "same": (before, reach - before), "valid": (0, 0)}
    if mode not in paddings:
        raise ValueError(f"{name} has the modes {list(paddings)}, not {mode!r}.")
    return convolution.convolve(
        x[None, :, None], kernel[::-1, None, None], strides=(1,), padding=(paddings[mode],),
        input_dilations=(1,), kernel_dilations=(1,), groups=1,
        dtype=x.dtype if dtype is None else requested_dtype(name, dtype),
    ).ravel()  # fmt: skip


def convolve(
    a: ArrayLike, v: ArrayLike, mode: str = "full", *, precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:  # fmt: skip
    """The convolution of two vectors."""
    return _slide("convolve", a, v, mode, preferred_element_type)


def correlate(
    a: ArrayLike, v: ArrayLike, mode: str = "valid", *, precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:  # fmt: skip
    """The cross-correlation of two vectors."""
    return _slide("correlate", a, v, mode, preferred_element_type)


def _positions(name: str, count: int) -> Array:
    """Points from -1 to 1 across a window. A single point is in the middle."""
    count = static_int(count, f"The length of {name}")
    return (2 * arange(count, dtype=float) - (count - 1)) / max(count - 1, 1)


def bartlett(M: int) -> Array:
    """The triangular window of `M` points."""
    return 1 - abs(_positions("bartlett", M))


def hanning(M: int) -> Array:
    """The Hann window of `M` points."""
    return 0.5 + 0.5 * cos(math.pi * _positions("hanning", M))


def hamming(M: int) -> Array:
    """The Hamming window of `M` points."""
    return 0.54 + 0.46 * cos(math.pi * _positions("hamming", M))


def blackman(M: int) -> Array:
    """The Blackman window of `M` points."""
    cosine = cos(math.pi * _positions("blackman", M))
    return (1 + cosine) * (0.34 + 0.16 * cosine)  # Factorised, its ends are exactly zero.


def kaiser(M: int, beta: ArrayLike) -> Array:
    """The Kaiser window of `M` points. A larger `beta` makes it narrower."""
    positions = _positions("kaiser", M)
    beta = inexact("kaiser", beta)
    shares = sqrt((1 - positions) * (1 + positions))
    # `i0` overflows for a sharp window, and `i0e` has a kink at zero.
    is_sharp = abs(beta) > 8
    mild, sharp = where(is_sharp, 0, beta), where(is_sharp, abs(beta), 8)
    scaled = i0e(sharp * shares) / i0e(sharp) * exp(sharp * (shares - 1))
    return where(is_sharp, scaled, i0(mild * shares) / i0(mild))
