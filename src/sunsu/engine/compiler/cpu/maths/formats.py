"""How each dtype is held in memory and in registers, and the conversions between dtypes.

In registers a bool is one bit, a 16-bit float is a float32 that it can represent, and a complex
number or a key is a `Pair`. A narrow number stays the byte that stores it.
"""

from typing import Any, TypeAlias

import numpy as np

from sunsu.engine.base.dtypes import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    I32,
    KINDS,
    NARROW,
    U8,
    U16,
    U32,
    U64,
    WIDER,
    DType,
    iinfo,
    real_dtype,
    storage_dtype,
)
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value
from sunsu.engine.compiler.cpu.maths import narrow
from sunsu.engine.compiler.cpu.maths.floats import (
    absolute,
    at_least,
    bits,
    copy_sign,
    is_nan,
    select,
)

Element: TypeAlias = Any  # A `Value` or a `Pair`, according to the dtype.

HALVES = (F16, BF16)


def memory_dtype(dtype: DType) -> tuple[DType, int]:
    """The machine dtype in which an element is stored, and how many of those it takes."""
    kind = KINDS[dtype]
    if kind == "k":
        return U32 if dtype.itemsize == 8 else U64, 2
    if kind == "c":
        return real_dtype(dtype), 2
    if kind in "b0" or dtype in NARROW:
        return U8, 1
    return U16 if dtype in HALVES else storage_dtype(dtype), 1


def constant(function: Function, value: Any, dtype: DType) -> Element:
    """A number in register form. A key is given as NumPy stores it."""
    kind = KINDS[dtype]
    if kind == "k":
        half = memory_dtype(dtype)[0]
        halves = np.array([value], storage_dtype(dtype)).view(half)
        return Pair(*(function.constant(int(each), half) for each in halves))
    if kind == "c":
        number, part = complex(value), real_dtype(dtype)
        return Pair(constant(function, number.real, part), constant(function, number.imag, part))
    if dtype in NARROW:
        return function.constant(narrow.code(value, dtype), U8)
    if kind == "f":
        dtype = storage_dtype(dtype)
        with np.errstate(over="ignore"):
            rounded = float(dtype.type(value))
        return function.constant(rounded, F32 if dtype in HALVES else dtype)
    if kind == "0":
        return function.constant(0, U8)
    return function.constant(bool(value) if kind == "b" else int(value), dtype)


def decode(raw: Element, dtype: DType) -> Element:
    """From memory form to register form."""
    if dtype == BOOL:
        return raw.ne(0)
    if dtype == BF16:
        return (raw.cast(U32) << 16).bitcast(F32)
    return _widen_float16(raw) if dtype == F16 else raw


def encode(value: Element, dtype: DType) -> Element:
    """From register form to memory form. Any float32 may stand for a 16-bit float."""
    if dtype == BOOL:
        return value.cast(U8)
    if dtype == BF16:
        return (select(is_nan(value), bits(value), _carry_to_bfloat16(value)) >> 16).cast(U16)
    return _narrow_float16(value) if dtype == F16 else value


def round_to(value: Element, dtype: DType, has_short_nans: bool = False) -> Element:
    """Drop the precision that a register has beyond that of `dtype`.

    `has_short_nans` promises that a NaN has no bits beyond it, which might carry into its sign.
    """
    if dtype == BF16:
        word = _carry_to_bfloat16(value)
        if not has_short_nans:
            word = select(is_nan(value), bits(value) | 0x400000, word)
        return (word & -0x10000).bitcast(F32)
    return _widen_float16(_narrow_float16(value)) if dtype == F16 else value


def _carry_to_bfloat16(value: Value) -> Value:
    """A word whose high half is the nearest bfloat16, ties going to even."""
    word = bits(value)
    return word + 0x7FFF + (word >> 16 & 1)


def _half_type(value: Value) -> str | None:
    """LLVM's 16-bit float type for these lanes, if the processor converts it by itself."""
    target = value.function.target
    if target.is_x86 and "f16c" not in target.features:
        return None
    return "half" if value.lanes == 1 else f"<{value.lanes} x half>"


def _widen_float16(raw: Value) -> Value:
    function = raw.function
    if half := _half_type(raw):
        name = function.assign(f"bitcast {raw} to {half}")
        return function.value(
            f"fpext {half} {name} to {half.replace('half', 'float')}", F32, raw.lanes
        )
    word = raw.cast(I32)
    field = word & 0x7FFF
    normal = (field << 13) + select(field >= 0x7C00, 224 << 23, function.constant(112 << 23, I32))
    size = select(field < 0x400, field.cast(F32) * 2.0**-24, normal.bitcast(F32))
    return copy_sign(size, (word << 16).bitcast(F32))


def _narrow_float16(value: Value) -> Value:
    function = value.function
    if half := _half_type(value):
        name = function.assign(f"fptrunc {value} to {half}")
        return function.value(
            f"bitcast {half} {name} to {half.replace('half', 'i16')}", U16, value.lanes
        )
    size = absolute(value)
    word = bits(size)
    normal = (word - (112 << 23) + 0xFFF + (word >> 13 & 1)) >> 13
    subnormal = bits(size + 0.5) & 0x7FF  # Floats near 0.5 are spaced as float16's subnormals are.
    field = select(size < 2.0**-14, subnormal, select(size < 65520, normal, 0x7C00))
    return (select(is_nan(value), 0x7E00, field) | (bits(value) >> 16 & 0x8000)).cast(U16)


def convert(value: Element, source: DType, result: DType) -> Element:
    """Convert a number. Floats saturate on their way to integers, and NaN becomes zero."""
    if source == result:
        return value
    if source in WIDER:
        wide = narrow.widen(value, source) if source in NARROW else value
        return convert(wide, WIDER[source], result)
    kinds = KINDS[source] + KINDS[result]
    if result in WIDER and kinds not in ("fi", "fu", "ci", "cu"):
        rounds_twice = result in NARROW and (source, kinds) == (F64, "ff")
        wide = _round_to_odd(value) if rounds_twice else convert(value, source, WIDER[result])
        return narrow.narrow(wide, result) if result in NARROW else wide
    if kinds == "cc":
        return Pair(*(part.cast(real_dtype(result)) for part in value))
    if kinds == "cb":
        return value.first.ne(0) | value.second.ne(0)
    if kinds[0] == "c":
        return convert(value.first, real_dtype(source), result)
    if kinds[1] == "c":
        real = convert(value, source, real_dtype(result))
        return Pair(real, real.function.constant(0.0, real.dtype, real.lanes))
    if kinds in ("fi", "fu"):
        return _saturate(value, result)
    if result in HALVES:
        single = _round_to_odd(value) if (source, result) == (F64, F16) else value.cast(F32)
        return round_to(single, result)
    return value.cast(result)


def _round_to_odd(value: Value) -> Value:
    """A float32 that rounds to the same shorter float as this float64 does."""
    word, lost = bits(value), (1 << 29) - 1
    return ((word | ((word & lost) + lost)) & ~lost).bitcast(F64).cast(F32)


def _saturate(value: Value, dtype: DType) -> Value:
    limits, wide = iinfo(dtype), WIDER.get(dtype, dtype)
    # Out of range the cast is poison, which is harmless in the arm that a select does not take.
    whole = select(
        value >= float(limits.max + 1), limits.max, at_least(value, limits.min).cast(wide)
    )
    whole = select(is_nan(value), 0, whole)
    return whole if wide == dtype else narrow.narrow(whole, dtype)


def bitcast(value: Element, source: DType, result: DType) -> Element:
    """The same bits as another dtype of the same width."""
    if source == result:
        return value
    raw, (stored, parts) = encode(value, source), memory_dtype(result)
    if isinstance(raw, Pair):
        if parts == 2:
            return Pair(*(part.bitcast(stored) for part in raw))
        low, high = (part.bitcast(U32).cast(U64) for part in raw)
        raw = low | high << 32
    if parts == 2:
        word = raw.bitcast(U64)
        return Pair(word.cast(U32).bitcast(stored), (word >> 32).cast(U32).bitcast(stored))
    return decode(raw.bitcast(stored), result)
