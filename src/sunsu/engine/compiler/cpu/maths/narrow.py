"""Conversions of the narrow dtypes, which in registers are the bytes that ml_dtypes stores.

Floats round to the nearest, with ties to even. Formats differ in what becomes of infinities, NaNs
and signs, and those codes are asked of ml_dtypes, so that compiled code cannot disagree with it.
"""

import functools
from typing import NamedTuple

import numpy as np

from sunsu.engine.base.dtypes import F32, I32, KINDS, U8, WIDER, DType, finfo, itemsize_bits
from sunsu.engine.compiler.cpu.codegen.builder import Value
from sunsu.engine.compiler.cpu.maths.floats import absolute, bits, like, select

_INFINITY = 0x7F800000


def code(number: float, dtype: DType) -> int:
    """The byte that stores a number."""
    with np.errstate(all="ignore"):
        return int(np.array(number, WIDER[dtype]).astype(dtype).view(U8))


class _Format(NamedTuple):
    """A float's layout. Its field is what remains without the sign."""

    mantissa_bits: int
    bias: int
    sign: int  # The bit, or 0 if there is none.
    largest: int  # The field of the largest finite number.
    has_zero: bool  # And with it subnormal numbers.


@functools.cache
def _format(dtype: DType) -> _Format:
    info = finfo(dtype)
    sign = 1 << (info.bits - 1) if float(info.min) < 0 else 0
    bias, largest = code(1, dtype) >> info.nmant, code(float(info.max), dtype)
    return _Format(info.nmant, bias, sign, largest, float(dtype.type(0)) == 0)


def widen(raw: Value, dtype: DType) -> Value:
    """The number that a byte stores, in the dtype in which it is computed."""
    if KINDS[dtype] != "f":
        unused = 8 - itemsize_bits(dtype)
        return raw.bitcast(WIDER[dtype]) << unused >> unused
    layout, word = _format(dtype), raw.cast(I32)
    field = word & (layout.sign - 1)
    size = ((field << (23 - layout.mantissa_bits)) + ((127 - layout.bias) << 23)).bitcast(F32)
    if layout.has_zero:
        spacing = 2.0 ** (1 - layout.bias - layout.mantissa_bits)
        size = select(field < 1 << layout.mantissa_bits, field.cast(F32) * spacing, size)
    else:
        size = select(field.eq(0), 2.0**-layout.bias, size)
    if np.isnan(dtype.type(np.nan)):
        size = select((field > layout.largest) | word.eq(code(np.nan, dtype)), np.nan, size)
    if np.isinf(dtype.type(np.inf)):
        size = select(field.eq(code(np.inf, dtype)), np.inf, size)
    if not layout.sign:
        return size
    return (bits(size) | (word & layout.sign) << (32 - itemsize_bits(dtype))).bitcast(F32)


def _rounded_field(size: Value, layout: _Format) -> Value:
    """The field nearest to a float32 that is not negative, were there no largest one."""
    word, dropped = bits(size), 23 - layout.mantissa_bits
    if not layout.has_zero:  # Only an exponent, which is float32's. Ties go up.
        half = 1 << 22
        return select(word > half, (word + half) >> 23, 0)
    carry = (1 << (dropped - 1)) - 1 + (word >> dropped & 1)
    normal = (word - ((127 - layout.bias) << 23) + carry) >> dropped
    # Floats just above this one are spaced as the subnormal numbers are.
    anchor = like(size, 2.0 ** (dropped + 1 - layout.bias))
    return select(size < 2.0 ** (1 - layout.bias), bits(size + anchor) - bits(anchor), normal)


def narrow(value: Value, dtype: DType) -> Value:
    """Undo `widen`. Integers wrap round."""
    if KINDS[dtype] != "f":
        return value.bitcast(U8) & ((1 << itemsize_bits(dtype)) - 1)
    layout, size, is_negative = _format(dtype), absolute(value), bits(value) < 0

    def signed(number: float) -> Value:
        return select(is_negative, like(field, code(-number, dtype)), code(number, dtype))

    field = _rounded_field(size, layout)
    if layout.sign:
        word = select(field.eq(0), signed(0.0), select(is_negative, field | layout.sign, field))
    else:
        word = select(bits(size).eq(0), signed(0.0), select(is_negative, code(-1, dtype), field))
    word = select(field > layout.largest, signed(np.inf), word)
    return select(bits(size) > _INFINITY, signed(np.nan), word).cast(U8)
