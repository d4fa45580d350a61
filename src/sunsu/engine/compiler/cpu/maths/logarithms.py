"""The logarithm, and the functions that are built on it.

All write `x = (1 + f) / 2^k` with a whole `k` and `f` in [-1/4, 1/2), so that `log(x)` is
`log1p(f) - k log(2)`.
"""

import math

from sunsu.engine.base.dtypes import F32, F64
from sunsu.engine.compiler.cpu.codegen.builder import Value
from sunsu.engine.compiler.cpu.maths import coefficients, floats
from sunsu.engine.compiler.cpu.maths.exponentials import LN2, LN2_DOUBLE
from sunsu.engine.compiler.cpu.maths.floats import (
    absolute,
    copy_sign,
    multiply_add,
    polynomial,
    select,
)


def _reduced_log1p(f: Value, short: bool = False) -> Value:
    """`log1p` of a float64, as `2 atanh(s)`. Only a small term feels the rounding of `s`."""
    s = f / (f + 2)
    square = s * s
    terms = [-2 * each for each in floats.fitted(coefficients.ATANH, f, short)]
    excess = multiply_add(square, polynomial(square, terms), f)
    return multiply_add(-s, excess, f)  # 2s is f - sf.


def _assemble(f: Value, k: Value) -> Value:
    """`log1p(f) - k log(2)`. A zero keeps the sign of `f`."""
    if f.dtype == F32:
        square = f * f
        tail = polynomial(f, coefficients.LOG1P["single"], square)
        return multiply_add(square, tail, multiply_add(k, -LN2, f))
    return multiply_add(k, -LN2, _reduced_log1p(f))


def log(x: Value) -> Value:
    mantissa, k = floats.decompose(x)
    return _assemble(mantissa - 1, k)


def log_in_parts(x: Value, short: bool = False) -> tuple[Value, Value]:
    """`k` and `log1p(f)`, in float64 whatever `x` is. If `short`, they are good to 40 bits."""
    mantissa, k = floats.decompose(x)
    return k.cast(F64), _reduced_log1p((mantissa - 1).cast(F64), short)


def log1p(x: Value) -> Value:
    """The rounding of `1 + x` only matters while `k` is zero, and there `f` is `x` itself."""
    mantissa, k = floats.decompose(x + 1)
    if x.dtype == F32:
        return _assemble(select(k.eq(0), x, mantissa - 1), k)
    return select(x.eq(0), x, _assemble(select(k.eq(0), x, mantissa - 1), k))


def scaled_log(x: Value, shift: Value, excess: Value) -> Value:
    """The logarithm of `x / 2^shift`, which near 1 is known more exactly as `1 + excess`."""
    mantissa, k = floats.decompose(x)
    k += shift
    return _assemble(select(k.eq(0), excess, mantissa - 1), k)


def _careful_log1p(x: Value) -> Value:
    """`log1p` with the rounding of `1 + x` made up for, where `x` already has errors of its own."""
    total = x + 1
    lost = select(x < 2.0**20, (x - (total - 1)) / total, 0)
    return log(total) + lost


def asinh(x: Value) -> Value:
    size = absolute(x)
    huge, square = size > 2.0**28, size * size
    near = size + square / (floats.sqrt(square + 1) + 1)
    result = _careful_log1p(select(huge, size - 1, near))
    return copy_sign(select(huge, result + LN2, result), x)


def acosh(x: Value) -> Value:
    huge, t = x > 2.0**28, x - 1
    near = t + floats.sqrt(multiply_add(t, t, t + t))
    result = _careful_log1p(select(huge, t, near))
    return select(x < 1, math.nan, select(huge, result + LN2, result))


def atanh(x: Value) -> Value:
    size = absolute(x)
    # 2x / (1 - x), arranged so that the division only touches the smaller term.
    twice = size + size
    ratio = select(size > 1, math.nan, multiply_add(twice, size / (1 - size), twice))
    return copy_sign(_careful_log1p(ratio) * 0.5, x)


def extended_log(x: Value) -> tuple[Value, Value]:
    """The logarithm of a float64 to about 64 bits, as the sum of a large and a small part."""
    mantissa, k = floats.decompose(x)
    f = mantissa - 1
    divisor, divisor_low = floats.exact_sum(2, f)
    s = f / divisor
    s_low = (floats.exact_multiply_add(-s, divisor, f) - s * divisor_low) / divisor
    square, square_low = floats.exact_product(s, s)
    cube, cube_low = floats.exact_product(square, s)
    third, third_low = floats.exact_product(cube, 1 / 3)
    # The series of atanh beyond s + s^3 / 3, with all that rounding took from those two terms.
    series = multiply_add(
        square, polynomial(square, coefficients.ATANH_TAIL["double"]), 2.0**-54 / 3
    )
    low = multiply_add(multiply_add(square_low, s, cube_low), 1 / 3, third_low)
    low = multiply_add(cube, series, low + s_low / (1 - square))
    half, half_low = floats.exact_sum(s, third)
    high, high_low = floats.exact_sum(k * -LN2_DOUBLE[0], half + half)
    low = multiply_add(low + half_low, 2, multiply_add(k, -LN2_DOUBLE[1], high_low))
    return floats.exact_sum(high, select(absolute(k) < math.inf, low, 0))
