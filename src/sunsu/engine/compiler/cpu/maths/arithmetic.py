"""Arithmetic on bools, integers and real floats, defined for every operand as JAX defines it."""

import math
import operator
from collections.abc import Callable
from typing import Any

from sunsu.engine.base.dtypes import BOOL, F32, F64, I8, I16, I32, I64, DType
from sunsu.engine.compiler.cpu.codegen.builder import Value, Variable, type_suffix
from sunsu.engine.compiler.cpu.maths import floats, formats
from sunsu.engine.compiler.cpu.maths.floats import absolute, bits, copy_sign, is_nan, like, select
from sunsu.engine.primitives.eager import power_by_squaring

_Table = dict[str, Callable[..., Value]]
_SIGNED = {1: I8, 2: I16, 4: I32, 8: I64}


def divide_integers(a: Value, b: Value) -> Value:
    """Truncating division. `x / 0` has all bits set, and the one quotient that overflows wraps."""
    if b.number is not None:
        return like(a, -1) if b.number == 0 else -a if b.number == -1 else a / b
    quotient = _quotient(a, _safe_divisor(b))
    if a.dtype.kind == "i":
        quotient = select(b.eq(-1), -a, quotient)
    return select(b.eq(0), -1, quotient)


def integer_remainder(a: Value, b: Value) -> Value:
    """The remainder with the sign of `a`. `x % 0` is `x`."""
    if b.number is not None:
        return a if b.number == 0 else like(a, 0) if b.number == -1 else a % b
    divisor = _safe_divisor(b)
    return select(b.eq(0), a, a - _quotient(a, divisor) * divisor)


def _safe_divisor(b: Value) -> Value:
    """`b`, with 1 in place of the divisors that can trap: 0 and -1."""
    traps = (
        b.eq(0) if b.dtype.kind == "u" else (b + 1).bitcast(floats.UNSIGNED[b.dtype.itemsize]) < 2
    )
    return select(traps, 1, b)


def _quotient(a: Value, b: Value) -> Value:
    if max(a.lanes, b.lanes) == 1 or a.dtype.itemsize == 8:
        return a / b
    # No vector unit divides integers, but a float twice as wide truncates to the same quotient.
    wide = F64 if a.dtype.itemsize == 4 else F32
    return (a.cast(wide) / b.cast(wide)).cast(a.dtype)


def float_remainder(a: Value, b: Value) -> Value:
    """C's `fmod`, which is exact: long division, of which one step is nearly always enough."""
    a, b = a.function.unify(a, b)
    fraction_bits = floats.FRACTION_BITS[a.dtype]
    size, divisor = absolute(a), absolute(b)
    defined = (size < math.inf) & (divisor >= floats.SMALLEST_NORMAL[a.dtype])
    rest = Variable(select(defined, size, math.nan))
    with a.function.repeat(lambda: (rest.get() >= divisor).any()):
        dividend = rest.get()
        # Scale the divisor up until the quotient is a small integer.
        excess = (bits(dividend) - bits(divisor) - (21 << fraction_bits)) & -(1 << fraction_bits)
        step = (bits(divisor) + select(dividend > divisor * 2.0**22, excess, 0)).bitcast(a.dtype)
        left = floats.exact_multiply_add(
            -floats.round_with("trunc", dividend / step), step, dividend
        )
        rest.set(select(dividend >= divisor, select(left < 0, left + step, left), dividend))
    return copy_sign(rest.get(), a)


def float_maximum(a: Value, b: Value) -> Value:
    """IEEE's maximum: NaN wins, and 0 is above -0."""
    if not a.function.target.is_x86:
        return a.function.intrinsic("maximum", a, b)
    a, b = (b, a) if b.number is None else (a, b)
    if _is_ordinary(b):
        return floats.at_least(a, b)
    if b.number == 0 and math.copysign(1, b.number) > 0:
        return select(a <= b, b, a)
    if max(a.lanes, b.lanes) == 1:  # LLVM would move the longer bit logic to integer registers.
        return -float_minimum(-a, -b)
    # x86 gives its second operand for a tie or a NaN, so take both orders and merge the bits.
    first, second = bits(select(a > b, a, b)), bits(select(b > a, b, a))
    return ((first | second) ^ ((first ^ second) & floats.sign_bit(a))).bitcast(a.dtype)


def float_minimum(a: Value, b: Value) -> Value:
    if not a.function.target.is_x86:
        return a.function.intrinsic("minimum", a, b)
    a, b = (b, a) if b.number is None else (a, b)
    if _is_ordinary(b):
        return floats.at_most(a, b)
    return (bits(select(a < b, a, b)) | bits(select(b < a, b, a))).bitcast(a.dtype)


def _is_ordinary(x: Value) -> bool:
    """Whether this is known to be neither a zero nor NaN."""
    return x.number is not None and abs(x.number) > 0


def round_away(x: Value) -> Value:
    just_under_half = 0.5 - 2.0 ** -(floats.FRACTION_BITS[x.dtype] + 2)
    return floats.round_with("trunc", x + copy_sign(just_under_half, x))


def next_after(x: Value, toward: Value, dtype: DType) -> Value:
    """The neighbour of `x` among the values of `dtype`."""
    signed = _SIGNED[dtype.itemsize]
    word, goal = (formats.encode(each, dtype).bitcast(signed) for each in (x, toward))
    # Integers are compared, because floating-point comparisons take subnormals for zero.
    sign = 1 << (8 * dtype.itemsize - 1)
    size, goal_size = word & (sign - 1), goal & (sign - 1)
    shrinks = (size > goal_size) | ((word ^ goal) < 0)
    moved = select(size.eq(0), goal & sign | 1, select(shrinks, word - 1, word + 1))
    moved = select(word.eq(goal) | (size | goal_size).eq(0), goal, moved)
    return select(is_nan(x) | is_nan(toward), math.nan, formats.bitcast(moved, signed, dtype))


def integer_power(x: Value, exponent: int) -> Value:
    if exponent == 0:
        return like(x, 1)
    result = power_by_squaring(x, abs(exponent), operator.mul)
    if exponent > 0:
        return result
    return 1 / result if x.dtype.kind == "f" else divide_integers(like(x, 1), result)


def _logical_shift(shift: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def emit(x: Value, count: Value) -> Value:
        width, unsigned = 8 * x.dtype.itemsize, floats.UNSIGNED[x.dtype.itemsize]
        if count.number is not None and not 0 <= count.number < width:
            return like(x, 0)
        shifted = shift(x.bitcast(unsigned), count).bitcast(x.dtype)
        if count.number is not None:
            return shifted
        return select(count.bitcast(unsigned) < width, shifted, 0)

    return emit


def shift_right_arithmetic(x: Value, count: Value) -> Value:
    size = x.dtype.itemsize
    count = x.function.intrinsic("umin", count, 8 * size - 1)
    return (x.bitcast(_SIGNED[size]) >> count).bitcast(x.dtype)


def _defined_everywhere(intrinsic: str, x: Value) -> Value:
    """Call an intrinsic that has a flag to make one operand poison, with the flag off."""
    name = f"llvm.{intrinsic}.{type_suffix(x.dtype, x.lanes)}"
    return x.function.call_external(name, x.dtype, x.lanes, x, x.function.constant(False, BOOL))


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda *operands: operands[0].function.intrinsic(name, *operands)


def _identity(x: Value) -> Value:
    return x


_COMPARISONS: _Table = {
    "equal": Value.eq,
    "not_equal": Value.ne,
    "less": operator.lt,
    "less_equal": operator.le,
}
_BITWISE: _Table = {
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
    "bit_not": operator.invert,
}
_RING: _Table = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "integer_power": integer_power,
    "real": _identity,
    "conjugate": _identity,
    "imag": lambda x: like(x, 0),
}
_INTEGERS: _Table = {
    **_COMPARISONS,
    **_BITWISE,
    **_RING,
    "multiply_add": lambda a, b, c: a * b + c,
    "divide": divide_integers,
    "remainder": integer_remainder,
    "shift_left": _logical_shift(operator.lshift),
    "shift_right_logical": _logical_shift(operator.rshift),
    "shift_right_arithmetic": shift_right_arithmetic,
    "population_count": _intrinsic("ctpop"),
    "leading_zeros": lambda x: _defined_everywhere("ctlz", x),
}

# By kind of dtype, then by primitive.
OPERATIONS: dict[str, dict[str, Any]] = {
    "b": {
        **_COMPARISONS,
        **_BITWISE,
        "add": operator.or_,
        "multiply": operator.and_,
        "multiply_add": lambda a, b, c: a & b | c,
        "maximum": operator.or_,
        "minimum": operator.and_,
        "absolute": _identity,
    },
    "u": {
        **_INTEGERS,
        "maximum": _intrinsic("umax"),
        "minimum": _intrinsic("umin"),
        "absolute": _identity,
        "sign": lambda x: x.ne(0).cast(x.dtype),
    },
    "i": {
        **_INTEGERS,
        "maximum": _intrinsic("smax"),
        "minimum": _intrinsic("smin"),
        "absolute": lambda x: _defined_everywhere("abs", x),
        "sign": lambda x: x.function.intrinsic("smax", x.function.intrinsic("smin", x, 1), -1),
    },
    "f": {
        **_COMPARISONS,
        **_RING,
        "multiply_add": floats.multiply_add,
        "fma": _intrinsic("fma"),
        "divide": operator.truediv,
        "remainder": float_remainder,
        "maximum": float_maximum,
        "minimum": float_minimum,
        "absolute": absolute,
        "sign": lambda x: select(absolute(x) > 0, copy_sign(1, x), x),
        "floor": lambda x: floats.round_with("floor", x),
        "ceil": lambda x: floats.round_with("ceil", x),
        "round_even": lambda x: floats.round_with("roundeven", x),
        "round_away": round_away,
        "is_finite": lambda x: absolute(x) < math.inf,
        "sqrt": floats.sqrt,
    },
}
