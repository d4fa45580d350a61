"""`fft`: discrete Fourier transforms over the trailing axes, whose real lengths are `lengths`.

`kind` is "fft" or "ifft" between complex arrays, "rfft" from a real array to the half of its
spectrum that is not redundant, or "irfft" back. The inverses divide by the number of points.
"""

import math

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayType, Linear, Primitive, Shape, constant
from sunsu.engine.core.background import interruptible
from sunsu.engine.primitives import elementwise, shape, transcendental

KINDS = ("fft", "ifft", "rfft", "irfft")
_FEW = 1 << 13  # Elements, up to which NumPy is as quick as SciPy.


def half_spectrum(lengths: Shape) -> Shape:
    """The shape of the transform of a real array of this shape."""
    return (*lengths[:-1], lengths[-1] // 2 + 1 if lengths[-1] else 0)


def fast_length(least: int) -> int:
    """The smallest length from `least` on that is a power of two times 1, 3, 5, 9 or 15."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))


def one_by_one(kind: str, lengths: Shape) -> list[tuple[str, int]]:
    """The kind and the axis, counted from the end, of each transform along a single axis.

    An inverse takes them backwards, so that it starts on the axis where a forward transform ends.
    """
    others = [(kind.replace("r", ""), axis) for axis in range(-2, -len(lengths) - 1, -1)]
    return [*others[::-1], (kind, -1)] if kind.startswith("i") else [(kind, -1), *others]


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
    result = _fft_type(ArrayType(x.shape, x.dtype), kind=kind, lengths=lengths)
    if not x.size:
        return np.zeros(result.shape, result.dtype)
    name, size = (kind, lengths[0]) if len(lengths) == 1 else (kind + "n", lengths)
    if x.size <= _FEW:
        axes = -1 if len(lengths) == 1 else range(-len(lengths), 0)
        return getattr(np.fft, name)(x, size, axes).astype(result.dtype, copy=False)
    import scipy.fft  # Slow to import, and often not needed.

    return getattr(scipy.fft, name)(x, size)


def _weighted_conjugate(spectrum: Array, length: int, points: int, divides: bool) -> Array:
    """Scaled by `points` or by its inverse. Frequencies that mirror others stand for two."""
    count = constant(points, dtypes.real_dtype(spectrum.dtype))
    single, paired = (1 / count, 2 / count) if divides else (count, count / 2)
    frequency = shape.iota(dtype=shape.counter_dtype(length), size=spectrum.shape[-1])
    is_paired = (frequency > 0) & (frequency < (length + 1) // 2)
    scale = elementwise.select(is_paired, paired, single)
    real, imag = (part(spectrum) for part in (elementwise.real, elementwise.imag))
    parts = real, elementwise.negate(imag)
    return elementwise.make_complex(*(elementwise.multiply(part, scale) for part in parts))


def _fft_transpose(cotangent: Array, x: Linear, *, kind: str, lengths: Shape) -> list[Array]:
    if not cotangent.size:
        return [elementwise.zeros(x.type)]
    points = math.prod(lengths)
    if kind == "rfft":
        spectrum = _weighted_conjugate(cotangent, lengths[-1], points, divides=False)
        return [fft(spectrum, kind="irfft", lengths=lengths)]
    if kind == "irfft":
        spectrum = fft(cotangent, kind="rfft", lengths=lengths)
        return [_weighted_conjugate(spectrum, lengths[-1], points, divides=True)]
    return [fft(cotangent, kind=kind, lengths=lengths)]


def _padded(x: Array, before: int, after: int) -> Array:
    config = ((0, 0, 0),) * (x.ndim - 1) + ((before, after, 0),)
    return shape.pad(x, elementwise.like(x, 0), config=config)


def _as_convolution(x: Array) -> Array:
    """The forward transform along the last axis, from transforms of a fast length.

    Bluestein (1970): `j k = (j^2 + k^2 - (k - j)^2) / 2`. The squares are reduced as integers.
    """
    points, length = x.shape[-1], fast_length(2 * x.shape[-1] - 1)
    numbers = shape.iota(dtype=dtypes.I64, size=points)
    squares = elementwise.multiply(numbers, numbers)
    turns = elementwise.remainder(squares, elementwise.like(squares, 2 * points))
    turns = elementwise.cast(turns, dtypes.F64)
    angles = elementwise.multiply(turns, elementwise.like(turns, -math.pi / points))
    chirp = elementwise.make_complex(transcendental.cos(angles), transcendental.sin(angles))
    chirp = elementwise.cast(chirp, x.dtype)
    negative = shape.reverse(shape.slice_axis(chirp, 0, 1, points), axes=(0,))
    both = shape.concatenate(chirp, _padded(negative, length - 2 * points + 1, 0), axis=0)
    signal = _padded(elementwise.multiply(x, chirp), 0, length - points)
    operands = signal, elementwise.conjugate(both)
    product = elementwise.multiply(*(fft(each, kind="fft", lengths=(length,)) for each in operands))
    result = fft(product, kind="ifft", lengths=(length,))
    return elementwise.multiply(shape.slice_axis(result, x.ndim - 1, 0, points), chirp)


def _half_of(spectrum: Array, length: int) -> Array:
    """The frequencies that a real signal needs. Those that mirror themselves are made real."""
    last, kept, paired = spectrum.ndim - 1, length // 2 + 1, (length + 1) // 2
    real = shape.slice_axis(elementwise.real(spectrum), last, 0, kept)
    imag = shape.slice_axis(elementwise.imag(spectrum), last, 1, paired)
    return elementwise.make_complex(real, _padded(imag, 1, kept - paired))


def _through_complex(x: Array, kind: str, length: int) -> Array:
    """A real transform along the last axis as a complex one, which does twice the work."""
    if kind == "rfft":
        signal = elementwise.cast(x, dtypes.complex_dtype(x.dtype))
        return _half_of(fft(signal, kind="fft", lengths=(length,)), length)
    half = _weighted_conjugate(_half_of(x, length), length, length, divides=True)
    whole = _padded(half, 0, length - half.shape[-1])
    return elementwise.real(fft(whole, kind="fft", lengths=(length,)))


def _fft_expand(x: Array, *, kind: str, lengths: Shape) -> Array:
    """For what a back end cannot do at once: lengths with huge prime factors."""
    if len(lengths) > 1:
        for each, axis in one_by_one(kind, lengths):
            swap = list(range(x.ndim))
            swap[axis], swap[-1] = swap[-1], swap[axis]
            x = fft(shape.permute(x, swap), kind=each, lengths=(lengths[axis],))
            x = shape.permute(x, swap)
        return x
    if kind.endswith("rfft"):
        return _through_complex(x, kind, lengths[0])
    if kind == "fft":
        return _as_convolution(x)
    conjugates = _as_convolution(elementwise.conjugate(x))  # So both ways share one filter.
    return elementwise.multiply(
        elementwise.conjugate(conjugates), elementwise.like(x, 1 / lengths[0])
    )


fft: Primitive = shape.linear(
    "fft",
    infer=_fft_type,
    evaluate=interruptible(_fft_values, elements=1 << 22),
    transpose=_fft_transpose,
    expand=_fft_expand,
    batch=lambda size, batched, x, **params: fft(x, **params),
)
