"""`fft`: discrete Fourier transforms over the trailing axes, whose real lengths are `lengths`.

`kind` is "fft" or "ifft" between complex arrays, "rfft" from a real array to the half of its
spectrum that is not redundant, or "irfft" back. The inverses divide by the number of points.
"""

import math

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayType, Linear, Primitive, Shape, from_buffer
from sunsu.engine.core.background import interruptible
from sunsu.engine.primitives import elementwise, shape

KINDS = ("fft", "ifft", "rfft", "irfft")


def half_spectrum(lengths: Shape) -> Shape:
    """The shape of the transform of a real array of this shape."""
    return (*lengths[:-1], lengths[-1] // 2 + 1 if lengths[-1] else 0)


def _fft_type(x: ArrayType, *, kind: str, lengths: Shape) -> ArrayType:
    if kind not in KINDS:
        raise ValueError(f"The kind of a Fourier transform is one of {KINDS}, not {kind!r}.")
    if not 0 < len(lengths) <= x.ndim:
        raise ValueError(f"{kind} cannot transform {len(lengths)} axes of {x}.")
    allowed = (dtypes.F32, dtypes.F64) if kind == "rfft" else (dtypes.C64, dtypes.C128)
    if x.dtype not in allowed:
        raise ValueError(f"{kind} needs {allowed[0]} or {allowed[1]}, not {x}.")
    given = half_spectrum(lengths) if kind == "irfft" else lengths
    if x.shape[-len(lengths) :] != given:
        raise ValueError(f"{kind} of lengths {lengths} needs trailing axes of {given}, not {x}.")
    made = half_spectrum(lengths) if kind == "rfft" else lengths
    dtype = dtypes.real_dtype(x.dtype) if kind == "irfft" else dtypes.complex_dtype(x.dtype)
    return ArrayType(x.shape[: -len(lengths)] + made, dtype)


def _fft_values(x: np.ndarray, *, kind: str, lengths: Shape) -> np.ndarray:
    if not x.size:
        result = _fft_type(ArrayType(x.shape, x.dtype), kind=kind, lengths=lengths)
        return np.zeros(result.shape, result.dtype)
    import scipy.fft  # Slow to import, and often not needed.

    name, size = (kind, lengths[0]) if len(lengths) == 1 else (kind + "n", lengths)
    return getattr(scipy.fft, name)(x, size)


def _fft_transpose(cotangent: Array, x: Linear, *, kind: str, lengths: Shape) -> list[Array]:
    if not cotangent.size:
        return [elementwise.zeros(x.type)]
    if kind == "rfft":  # It is a complex transform, which is symmetric, and then a slice.
        config = tuple((0, full - kept, 0) for full, kept in zip(x.shape, cotangent.shape))
        padded = shape.pad(cotangent, elementwise.like(cotangent, 0), config=config)
        return [elementwise.real(fft(padded, kind="fft", lengths=lengths))]
    if kind == "irfft":  # Each frequency that is not its own mirror image stands for two.
        weights = np.full(x.shape[-1], 1 / math.prod(lengths), x.dtype)
        weights[1 : (lengths[-1] + 1) // 2] *= 2
        spectrum = elementwise.conjugate(fft(cotangent, kind="rfft", lengths=lengths))
        scale = from_buffer(ArrayType(weights.shape, x.dtype), weights)
        return [elementwise.multiply(spectrum, scale)]
    return [fft(cotangent, kind=kind, lengths=lengths)]


fft: Primitive = shape.linear(
    "fft",
    infer=_fft_type,
    evaluate=interruptible(_fft_values, elements=1 << 22),
    transpose=_fft_transpose,
    batch=lambda size, batched, x, **params: fft(x, **params),
)
