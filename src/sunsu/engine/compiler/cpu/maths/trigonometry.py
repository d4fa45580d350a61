"""The circular functions and their inverses.

Arguments are written as `x = n pi/2 + r`, with a whole `n` and `|r| <= pi/4`. Three products
do that for moderate `x` (Cody and Waite). The rare huge `x` takes the digits of 2/pi that matter
at its exponent (Payne and Hanek).
"""

import functools
import math
from collections.abc import Mapping, Sequence

from sunsu.engine.base.dtypes import F32, F64, I64, U8, U64, DType
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Pair, Value, Variable
from sunsu.engine.compiler.cpu.maths import coefficients, floats
from sunsu.engine.compiler.cpu.maths.floats import (
    absolute,
    copy_sign,
    exact_multiply_add,
    fitted,
    multiply_add,
    pick,
    polynomial,
    select,
)

_HALF_PI = math.pi / 2
_TABLE_BITS = 190 + 8 * 121  # Enough of 2/pi for the largest float64.


@functools.cache
def _scaled_pi() -> int:
    """pi * 2^1280, to within a few thousand, by Machin's formula."""

    def arc_cotangent(x: int) -> int:
        return sum((-1) ** k * ((1 << 1280) // x ** (2 * k + 1) // (2 * k + 1)) for k in range(280))

    return 16 * arc_cotangent(5) - 4 * arc_cotangent(239)


@functools.cache
def _half_pi_parts(dtype: DType) -> list[float]:
    """pi/2 as three floats. Each is cut short and not rounded, so that -0 keeps its sign."""
    rest, parts = _scaled_pi(), []
    for _ in range(3):
        dropped = rest.bit_length() - floats.FRACTION_BITS[dtype] - 1
        parts.append(math.ldexp(rest >> dropped, dropped - 1281))
        rest &= (1 << dropped) - 1
    return parts


def _reduce_one(x: Value) -> tuple[Value, Value]:
    """`r`, and a word that ends in `n`, for a scalar float64 of at least 1."""
    function = x.function
    digits = ((2 << (1280 + _TABLE_BITS)) // _scaled_pi()).to_bytes(160, "little")
    table = function.module.table(function, list(digits), U8)
    word = absolute(x).bitcast(U64)
    # x = m * 2^(8 * bytes - 56), and digits of 2/pi above this window only add multiples of 4.
    exponent = (word >> 52) - (1075 - 56)
    mantissa = (word & (2**52 - 1) | 2**52) << (exponent & 7)
    window = function.assign(f"load i192, {table.offset(128 - (exponent >> 3), U8)}, align 1")
    product = function.assign(f"mul i192 {window}, {function.assign(f'zext {mantissa} to i192')}")

    def word_at(position: int) -> Value:
        shifted = function.assign(f"lshr i192 {product}, {position}")
        return function.value(f"trunc i192 {shifted} to i64", I64)

    # The product has two bits of quadrant. Its fraction is read as signed, 43 bits at a time.
    quadrant = (word_at(128) + 2**61) >> 62
    top = (word_at(126) >> 21).cast(F64) * 2.0**-43
    middle, bottom = ((word_at(190 - at) & (2**43 - 1)).cast(F64) * 2.0**-at for at in (86, 129))
    fraction, lost = floats.exact_sum(top, middle)
    high, low, _ = _half_pi_parts(F64)
    r = exact_multiply_add(fraction, high, fraction * low + (lost + bottom) * high)
    return floats.flip_sign(r, floats.bits(x)) + (x - x), select(x < 0, -quadrant, quadrant)


def _reduce_many(function: Function) -> None:
    """`void(double *x, i64 *quadrants, i64 count)`, which replaces each `x` with its `r`."""
    values, quadrants = function.parameter(POINTER), function.parameter(POINTER)
    with function.loop(0, function.parameter(I64), entered=True) as at:
        x = function.load(values.offset(at, F64), F64)
        with function.when(absolute(x) > 1):
            r, quadrant = _reduce_one(x)
            function.store(values.offset(at, F64), r)
            function.store(quadrants.offset(at, I64), quadrant)


def _reduce_singles(x: Value) -> tuple[Value, Value]:
    """`r` and `n` for a float32, whose product with 24 digits of 2/pi is exact in float64."""
    function, digits = x.function, (2 << (1280 + 192)) // _scaled_pi()
    pieces = [math.ldexp(digits >> (192 - at) & 0xFFFFFF, -at) for at in range(24, 193, 24)]
    table, wide = function.module.table(function, pieces, F64), x.cast(F64)
    fraction, turns = Variable(floats.like(wide, 0)), Variable(floats.like(wide, 0))
    with function.loop(0, len(pieces)) as at:
        product = wide * function.load(table.offset(at, F64), F64)
        total = fraction.get() + multiply_add(
            floats.round_with("roundeven", product * 0.25), -4, product
        )
        whole = floats.round_with("roundeven", total)
        fraction.set(total - whole)
        turns.set(turns.get() + whole)
    return (fraction.get() * _HALF_PI).cast(F32), floats.nearest_multiple(turns.get().cast(F32), 1)[
        1
    ]


def _reduce_doubles(x: Value) -> tuple[Value, Value]:
    function = x.function
    values, words = function.scratch(8 * x.lanes), function.scratch(8 * x.lanes)
    function.store(values, x)
    callee = function.module.shared("reduce by pi/2", _reduce_many)
    function.call(callee, None, 1, values, words, function.index(x.lanes))
    return function.load(values, F64, x.lanes), function.load(words, I64, x.lanes)


def _mend_huge(x: Value, r: Value, quadrant: Value) -> tuple[Value, Value, Value]:
    """Reduce again the lanes that are too large for three products. Also gives their mask."""
    function, huge = x.function, absolute(x) > pick(x, 2.0**16, 2.0**30)
    reduced, quadrants = Variable(r), Variable(quadrant)
    with function.when(huge.any(), rare=True):
        exact_r, exact_quadrant = pick(x, _reduce_singles, _reduce_doubles)(x)
        reduced.set(select(huge, exact_r, r))
        quadrants.set(select(huge, exact_quadrant, quadrant))
    return reduced.get(), quadrants.get(), huge


def _reduced(x: Value) -> tuple[Value, Value]:
    """`r`, and a word that ends in `n`."""
    n, quadrant = floats.nearest_multiple(x, 1 / _HALF_PI)
    r = x
    for part in _half_pi_parts(x.dtype):
        r = exact_multiply_add(n, -part, r)
    return _mend_huge(x, r, quadrant)[:2]


def _reduced_sine(r: Value) -> Value:
    return r * floats.horner(r * r, (1, *fitted(coefficients.SIN, r)))


def _reduced_cosine(r: Value) -> Value:
    return floats.horner(r * r, (1, *fitted(coefficients.COS, r)))


def sine_in_quadrant(r: Value, quadrant: Value) -> Value:
    """`sin(quadrant * pi/2 + r)`."""
    value = select((quadrant & 1).eq(0), _reduced_sine(r), _reduced_cosine(r))
    return floats.flip_sign(value, quadrant << (8 * r.dtype.itemsize - 2))


def _turned_sine(x: Value, quarters: int) -> Value:
    """`sin(x + quarters * pi/2)`, for 0 or 1 quarters.

    A scalar is a link in a chain, such as the steps of an ODE. If it needs no reduction it skips
    that, which halves the wait and changes no bits.
    """

    def in_general() -> Value:
        r, quadrant = _reduced(x)
        return sine_in_quadrant(r, quadrant + 1 if quarters else quadrant)

    if x.lanes > 1:
        return in_general()
    result = Variable((_reduced_cosine if quarters else _reduced_sine)(x))
    with x.function.when(~(absolute(x) < 0.785)):
        result.set(in_general())
    return result.get()


def sin(x: Value) -> Value:
    return _turned_sine(x, 0)


def cos(x: Value) -> Value:
    return _turned_sine(x, 1)


def sine_and_cosine(x: Value) -> Pair:
    r, quadrant = _reduced(x)
    return Pair(sine_in_quadrant(r, quadrant), sine_in_quadrant(r, quadrant + 1))


def _odd_series(x: Value, table: Mapping[str, Sequence[float]]) -> Value:
    square = x * x
    return multiply_add(x * square, polynomial(square, fitted(table, x)), x)


def tan(x: Value) -> Value:
    size = absolute(x)
    n, quadrant = floats.nearest_multiple(size, 1 / _HALF_PI)
    first, second, third = _half_pi_parts(x.dtype)
    rough = exact_multiply_add(n, -first, size)
    r = exact_multiply_add(n, -third, exact_multiply_add(n, -second, rough))
    # The slope reaches 2, so what the roundings took from r is put back.
    lost = multiply_add(n, -third, exact_multiply_add(n, -second, rough - r))
    r, quadrant, huge = _mend_huge(size, r, quadrant)
    value = reduced_tan(r, select(huge | (absolute(r) < 1 / 16), 0, lost))
    return floats.flip_sign(select((quadrant & 1).eq(0), value, -1 / value), floats.bits(x))


def reduced_tan(r: Value, lost: Value) -> Value:
    """`tan(r + lost)`, where `lost` is below the last place of `r`."""
    square = r * r
    series = polynomial(square, fitted(coefficients.TAN, r))
    return r + multiply_add(r * square, series, multiply_add(lost, square, lost))


def _arc(x: Value) -> tuple[Value, Value]:
    """Whether `|x|` is above a half, and then half of `acos|x|`, or otherwise `asin|x|`."""
    size = absolute(x)
    far = size > 0.5
    square = select(far, multiply_add(size, -0.5, 0.5), size * size)
    root = select(far, floats.sqrt(square), size)
    return far, multiply_add(root * square, polynomial(square, fitted(coefficients.ASIN, x)), root)


def asin(x: Value) -> Value:
    far, arc = _arc(x)
    return copy_sign(select(far, multiply_add(arc, -2, _HALF_PI), arc), x)


def acos(x: Value) -> Value:
    far, arc = _arc(x)
    outer = select(x < 0, multiply_add(arc, -2, math.pi), arc + arc)
    return select(far, outer, _HALF_PI - copy_sign(arc, x))


def atan(x: Value) -> Value:
    size = absolute(x)
    steep = size > 1
    arc = _odd_series(select(steep, 1 / size, size), coefficients.ATAN)
    return copy_sign(select(steep, _HALF_PI - arc, arc), x)


def atan2(y: Value, x: Value) -> Value:
    height, width = absolute(y), absolute(x)
    steep = height > width
    ratio = select(steep, width, height) / select(steep, height, width)
    # Equal sizes include 0/0 and inf/inf.
    ratio = select(height.eq(width), (height > 0).cast(x.dtype), ratio)
    arc = _odd_series(ratio, coefficients.ATAN)
    arc = select(steep, _HALF_PI - arc, arc)
    return copy_sign(select(floats.bits(x) < 0, math.pi - arc, arc), y)
