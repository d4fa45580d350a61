"""Complex products and Fourier transforms, written as real matrix products.

A transform of length `p * q` is one of length `p`, a twiddle, and one of length `q` (Cooley and
Tukey, 1965). With factors of a few dozen, each is a product with a small constant matrix. That does
more arithmetic than radix 2 would, but all of it in full vectors, and it never leaves a loop.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Array, ArrayType, Shape, from_buffer
from sunsu.engine.primitives import shape as layout
from sunsu.engine.primitives.elementwise import (
    add,
    imag,
    like,
    make_complex,
    multiply,
    negate,
    real,
    subtract,
    zeros,
)
from sunsu.engine.primitives.products import dot

_DIRECT = 32  # A transform this short is one product.
_LARGEST_FACTOR = 128
_LONGEST = 1 << 16  # The twiddles are a table in the code. Longer transforms call SciPy.
_FEW_ELEMENTS = 512


class _Split(NamedTuple):
    """A complex array as two real ones. `imag` is None where it is known to be zero."""

    real: Array
    imag: Array | None

    @classmethod
    def of(cls, x: Array) -> "_Split":
        return cls(real(x), imag(x)) if x.type.kind == "c" else cls(x, None)

    def map(self, function: Callable[..., Array], *args: object) -> "_Split":
        return _Split(
            function(self.real, *args),
            self.imag if self.imag is None else function(self.imag, *args),
        )

    def times(self, other: "_Split", product: Callable[[Array, Array], Array]) -> "_Split":
        (a, b), (c, d) = self, other
        assert d is not None
        if b is None:
            return _Split(product(a, c), product(a, d))
        return _Split(subtract(product(a, c), product(b, d)), add(product(a, d), product(b, c)))

    def joined(self) -> Array:
        return make_complex(self.real, zeros(self.real.type) if self.imag is None else self.imag)


def complex_dot(
    lhs: Array, rhs: Array, *, dtype: DType, **axes: tuple[Shape, Shape]
) -> Array | None:
    if lhs.type.kind != "c" or dtypes.KINDS[dtype] != "c" or lhs.size + rhs.size < _FEW_ELEMENTS:
        return None
    parts = dtypes.real_dtype(dtype)
    return (
        _Split.of(lhs).times(_Split.of(rhs), lambda a, b: dot(a, b, dtype=parts, **axes)).joined()
    )


def _factors(length: int) -> list[int]:
    """Few factors of similar size, or else primes that are too large to split."""
    if length <= _DIRECT:
        return [length]
    count = math.ceil(math.log(length, _DIRECT) - 1e-9)
    divisors = [n for n in range(2, min(length, _LARGEST_FACTOR + 1)) if not length % n]
    if not divisors:
        return [length]
    # A multiple of 16 fills the vectors of the step that follows.
    first = min(divisors, key=lambda n: abs(math.log(n**count / length)) + bool(n % 16))
    return [first, *_factors(length // first)]


def _roots(rows: int, columns: int, length: int, sign: int, dtype: DType) -> _Split:
    """The matrix of `exp(sign * 2 pi i * row * column / length)`, exact where it is 0 or 1."""
    turns = np.outer(np.arange(rows), np.arange(columns)) % length
    values = np.exp(sign * 2j * np.pi * turns / length)
    values = np.where(4 * turns % length, values, values.round())
    type = ArrayType((rows, columns), dtype)
    return _Split(from_buffer(type, values.real), from_buffer(type, values.imag))


def _transform(x: _Split, sign: int) -> _Split:
    """Along the middle axis of three."""
    (before, length, after), dtype = x.real.shape, x.real.dtype
    first = _factors(length)[0]
    rest = length // first
    x = x.map(layout.reshape_to, (before, first, rest, after))

    def product(values: Array, roots: Array) -> Array:
        if after == 1:
            result = dot(values, roots, contracting=((1,), (0,)), batch=((), ()), dtype=dtype)
            return layout.reshape_to(result, (before, rest, first, 1))
        result = dot(roots, values, contracting=((0,), (1,)), batch=((), ()), dtype=dtype)
        return layout.permute(result, (1, 2, 0, 3))

    x = x.times(_roots(first, first, first, sign, dtype), product)
    if rest > 1:
        twiddles = _roots(rest, first, length, sign, dtype).map(layout.expand_dims, [2])
        x = x.times(twiddles, multiply).map(layout.reshape_to, (before, rest, first * after))
        x = _transform(x, sign)
    return x.map(layout.reshape_to, (before, length, after))


def _along(x: _Split, axis: int, sign: int) -> _Split:
    shape = x.real.shape
    grouped = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    return _transform(x.map(layout.reshape_to, grouped), sign).map(layout.reshape_to, shape)


def _whole_spectrum(half: _Split, length: int) -> _Split:
    """Add the frequencies that mirror those given, on the last axis."""
    axis = half.real.ndim - 1
    mirror = half.map(layout.slice_axis, axis, 1, (length + 1) // 2)
    mirror = mirror.map(lambda part: layout.reverse(part, axes=(axis,)))
    assert mirror.imag is not None
    return _Split(
        layout.concatenate(half.real, mirror.real, axis=axis),
        layout.concatenate(half.imag, negate(mirror.imag), axis=axis),
    )


def fourier_transform(x: Array, *, kind: str, lengths: Shape) -> Array | None:
    if not x.size or any(n > _LONGEST or max(_factors(n)) > _LARGEST_FACTOR for n in lengths):
        return None
    sign, last = 1 if kind.startswith("i") else -1, x.ndim - 1
    values = _Split.of(x)
    if kind != "irfft":
        values = _along(values, last, sign)
    if kind == "rfft":
        values = values.map(layout.slice_axis, last, 0, lengths[-1] // 2 + 1)
    for axis in range(x.ndim - len(lengths), last):
        values = _along(values, axis, sign)
    if kind == "irfft":
        values = _along(_whole_spectrum(values, lengths[-1]), last, sign)
    if sign > 0:
        values = values.map(multiply, like(values.real, 1 / math.prod(lengths)))
    return values.real if kind == "irfft" else values.joined()
