"""The steps that floating-point functions are built from: bits, rounding, exact products.

Each step gives the same bits in every lane, whatever the number of lanes, so the functions do too.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

from sunsu.engine.base.dtypes import BOOL, F32, F64, I32, I64, U8, U16, U32, U64, DType
from sunsu.engine.compiler.cpu.codegen.builder import Value, Variable

T = TypeVar("T")

INTEGERS = {F32: I32, F64: I64}
UNSIGNED = {1: U8, 2: U16, 4: U32, 8: U64}  # By size in bytes.
FRACTION_BITS = {F32: 23, F64: 52}
EXPONENT_BIAS = {F32: 127, F64: 1023}
SMALLEST_NORMAL = {F32: 2.0**-126, F64: 2.0**-1022}
LARGEST = {F32: (2 - 2.0**-23) * 2.0**127, F64: (2 - 2.0**-52) * 2.0**1023}

_CURRENT_ROUNDING = 4  # The operand with which AVX-512 instructions use the thread's mode.


def pick(x: Value, single: T, double: T) -> T:
    """Whichever of two things suits the precision of `x`."""
    return single if x.dtype == F32 else double


def fitted(table: Mapping[str, Sequence[float]], x: Value, short: bool = False) -> Sequence[float]:
    """The polynomial from a table in `coefficients` that suits the precision of `x`."""
    return table["short" if short else pick(x, "single", "double")]


def select(condition: Value, on_true: Value | float, on_false: Value | float) -> Value:
    return condition.function.select(condition, on_true, on_false)


def like(x: Value, number: float) -> Value:
    return x.function.constant(number, x.dtype, x.lanes)


def bits(x: Value) -> Value:
    return x.bitcast(INTEGERS[x.dtype])


def sign_bit(x: Value) -> int:
    return 1 << (8 * x.dtype.itemsize - 1)


def absolute(x: Value) -> Value:
    return x.function.intrinsic("fabs", x)


def sqrt(x: Value) -> Value:
    return x.function.intrinsic("sqrt", x)


def copy_sign(magnitude: Value | float, sign: Value) -> Value:
    return sign.function.intrinsic("copysign", magnitude, sign)


def flip_sign(x: Value, word: Value) -> Value:
    """`x`, negated where the top bit of an integer is set."""
    return (bits(x) ^ (word & sign_bit(x))).bitcast(x.dtype)


def is_nan(x: Value) -> Value:
    return x.function.value(f"fcmp uno {x}, {x.text}", BOOL, x.lanes)


def at_most(x: Value, limit: Value | float) -> Value:
    """The lesser of the two. A NaN in `x` stays. On x86 this is one instruction."""
    return select(x > limit, limit, x)


def at_least(x: Value, limit: Value | float) -> Value:
    return select(x < limit, limit, x)


def multiply_add(a: Value, b: Value | float, c: Value | float) -> Value:
    return a.function.multiply_add(a, b, c)


def exact_multiply_add(a: Value, b: Value | float, c: Value | float) -> Value:
    """`a * b + c` from the unrounded product, on any processor. For sums that cancel."""
    if a.function.target.has_fma:
        return multiply_add(a, b, c)
    a, b, c = a.function.unify(a, b, c)
    if a.dtype == F32:
        return (a.cast(F64) * b.cast(F64) + c.cast(F64)).cast(F32)
    # Dekker's product: the halves are short enough to multiply exactly.
    a_high, b_high = ((bits(each) & -(1 << 27)).bitcast(F64) for each in (a, b))
    a_low, b_low = a - a_high, b - b_high
    product = a * b
    excess = product - a_high * b_high - a_high * b_low - a_low * b_high - a_low * b_low
    return product + c - excess


def exact_product(a: Value, b: Value | float) -> tuple[Value, Value]:
    """The rounded product, and what the rounding lost."""
    product = a * b
    return product, exact_multiply_add(a, b, -product)


def exact_sum(larger: Value | float, smaller: Value) -> tuple[Value, Value]:
    """The rounded sum, and what the rounding lost."""
    total = larger + smaller
    return total, larger - total + smaller


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """A polynomial, constant term first, in the fewest instructions."""
    total = like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(x, total, coefficient)
    return total


def polynomial(x: Value, coefficients: Sequence[float], square: Value | None = None) -> Value:
    """A polynomial as its even and odd parts, which halves the latency for one product more."""
    if len(coefficients) < 4:
        return horner(x, coefficients)
    square = x * x if square is None else square
    part = polynomial if len(coefficients) > 12 else horner
    return multiply_add(x, part(square, coefficients[1::2]), part(square, coefficients[::2]))


def nearest_multiple(x: Value, factor: float, offset: int = 0) -> tuple[Value, Value]:
    """The integer nearest to a small `x * factor`, and a word that ends in it plus `offset`.

    Adding 1.5 * 2^23 (or 2^52) pushes the fraction out of a float.
    """
    shifter = 1.5 * 2 ** FRACTION_BITS[x.dtype] + offset
    shifted = x + shifter if factor == 1 else multiply_add(x, factor, shifter)
    return shifted - shifter, bits(shifted)


def from_exponent(biased: Value, dtype: DType) -> Value:
    """The power of two whose exponent field is the low bits of an integer."""
    return (biased << FRACTION_BITS[dtype]).bitcast(dtype)


def round_with(mode: str, x: Value) -> Value:
    """Round to an integer. `mode` is LLVM's name: floor, ceil, trunc or roundeven."""
    target = x.function.target
    if not target.is_x86 or "sse4.1" in target.features:
        return x.function.intrinsic(mode, x)
    shifter, size = 2.0 ** FRACTION_BITS[x.dtype], absolute(x)
    rounded = select(size < shifter, size + shifter - shifter, size)
    if mode == "trunc":
        rounded = select(rounded > size, rounded - 1, rounded)
    elif mode != "roundeven":
        rounded = copy_sign(rounded, x)
        wrong_way, step = (rounded > x, -1) if mode == "floor" else (rounded < x, 1)
        rounded = select(wrong_way, rounded + step, rounded)
    return copy_sign(rounded, x)


def patch(usual: Value, where: Value, compute: Callable[[], Value], rare: bool = True) -> Value:
    """`usual`, with `compute()` in the lanes of a mask. Skips the work if there are none."""
    result = Variable(usual)
    with usual.function.when(where.any(), rare):
        result.set(select(where, compute(), usual))
    return result.get()


def outlined(key: Hashable, compute: Callable[..., Value], *operands: Value) -> Value:
    """`compute(*operands)` as a call, so that a module holds its code once for each `key`.

    The result has the type of the first operand.
    """
    function, first = operands[0].function, operands[0]
    name = function.module.shared(
        (key, *(each.type for each in operands)),
        lambda body: compute(*[body.parameter(each.dtype, each.lanes) for each in operands]),
    )
    return function.call(name, first.dtype, first.lanes, *operands)


def register_by_register(compute: Callable[..., Value], *operands: Value) -> Value:
    """`compute(*operands)` as a loop over single registers, so that long code is not repeated.

    The operands and the result have one type.
    """
    function, dtype, lanes = operands[0].function, operands[0].dtype, operands[0].lanes
    width = function.target.vector_bytes // dtype.itemsize
    if lanes <= width or lanes % width:
        return compute(*operands)
    arrays = [function.scratch(lanes * dtype.itemsize) for _ in operands]
    for array, operand in zip(arrays, operands):
        function.store(array, operand)
    with function.loop(0, lanes, width) as at:
        parts = [
            function.load(array.offset(at, dtype), dtype, width)
            if operand.number is None
            else function.constant(operand.number, dtype, width)
            for array, operand in zip(arrays, operands)
        ]
        function.store(arrays[0].offset(at, dtype), compute(*parts))
    return function.load(arrays[0], dtype, lanes)


def has_avx512(x: Value) -> bool:
    return "avx512vl" in x.function.target.features


def avx512(instruction: str, *operands: Value, immediate: int | None = None) -> Value:
    """Apply scalef, getexp, getmant or rsqrt14 to any number of lanes, a register at a time."""
    lanes, size = operands[0].lanes, operands[0].dtype.itemsize
    width = min(max(1 << (lanes - 1).bit_length(), 16 // size), 64 // size)
    parts = []
    for start in range(0, lanes, width):
        # Spare lanes repeat the last one: stale register contents could be slow subnormals.
        picks = [min(lane, lanes - 1) for lane in range(start, start + width)]
        registers = [each if lanes == width else each.shuffle(picks) for each in operands]
        parts.append(_on_register(instruction, registers, immediate))
    whole = join(parts)
    return whole if whole.lanes == lanes else whole.shuffle(range(lanes))


def _on_register(instruction: str, operands: list[Value], immediate: int | None) -> Value:
    first = operands[0]
    function, width = first.function, 8 * first.lanes * first.dtype.itemsize
    if immediate is not None:
        operands.append(function.constant(immediate, I32))
    operands += [first, function.constant(-1, U16 if first.lanes == 16 else U8)]
    if instruction != "rsqrt14":
        instruction = f"mask.{instruction}"
        operands += [function.constant(_CURRENT_ROUNDING, I32)] * (width == 512)
    name = f"llvm.x86.avx512.{instruction}.{pick(first, 'ps', 'pd')}.{width}"
    return function.call_external(name, first.dtype, first.lanes, *operands)


def join(parts: Sequence[Value]) -> Value:
    """Vectors of one length, end to end. Their count is rounded up to a power of two."""
    while len(parts) > 1:
        picks = range(2 * parts[0].lanes)
        parts = [
            parts[at].shuffle(picks, parts[min(at + 1, len(parts) - 1)])
            for at in range(0, len(parts), 2)
        ]
    return parts[0]


def scale(x: Value, exponent: Value) -> Value:
    """`x * 2^exponent`, for a whole-numbered float within twice the range of exponents."""
    if has_avx512(x):
        return avx512("scalef", x, exponent)
    # Two factors, because the power itself may not be a normal number.
    _, doubly_biased = nearest_multiple(exponent, 1, 2 * EXPONENT_BIAS[x.dtype])
    half = doubly_biased.bitcast(_unsigned(x)) >> 1
    rest = doubly_biased - half.bitcast(doubly_biased.dtype)
    return x * from_exponent(half, x.dtype) * from_exponent(rest, x.dtype)


def _unsigned(x: Value) -> DType:
    return UNSIGNED[x.dtype.itemsize]


def decompose(x: Value) -> tuple[Value, Value]:
    """`m` in [0.75, 1.5) and a whole `k`, such that `m = x * 2^k`.

    `k` is infinite for 0 and infinity, and one of the two is NaN if `x` is NaN or negative.
    """
    if has_avx512(x):
        mantissa = avx512("getmant", x, immediate=0b1111)
        return mantissa, avx512("getexp", mantissa) - avx512("getexp", x)
    fraction_bits, bias = FRACTION_BITS[x.dtype], EXPONENT_BIAS[x.dtype]
    biased = (bits(x) + (1 << (fraction_bits - 1))).bitcast(_unsigned(x)) >> fraction_bits
    mantissa = (bits(x) - ((biased - bias) << fraction_bits)).bitcast(x.dtype)
    # The field becomes a float by lying in the fraction of 2^23 (or 2^52).
    floating = (biased | ((bias + fraction_bits) << fraction_bits)).bitcast(x.dtype)
    shift = select(x < math.inf, (2.0**fraction_bits + bias) - floating, -x)
    unusual = select(x < 0, math.nan, like(x, math.inf))
    return mantissa, select(x < SMALLEST_NORMAL[x.dtype], unusual, shift)
