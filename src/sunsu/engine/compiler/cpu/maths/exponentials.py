"""The exponential function, and those that are built on it.

All write `x = n log(2) + r` with a whole `n` and `|r| <= log(2) / 2`, so that `exp(x)` is a short
polynomial in `r`, times `2^n`.
"""

import math

from sunsu.engine.compiler.cpu.codegen.builder import Value
from sunsu.engine.compiler.cpu.maths import coefficients, floats
from sunsu.engine.compiler.cpu.maths.floats import (
    absolute,
    at_least,
    at_most,
    copy_sign,
    fitted,
    multiply_add,
    pick,
    polynomial,
    scale,
    select,
)

LN2 = math.log(2)

# log(2) in two parts. The first is short, so its product with an exponent is exact.
LN2_SINGLE = (0.693145751953125, 1.4286068203094173e-06)
LN2_DOUBLE = (0.6931471803691238, 1.9082149292705877e-10)


def clamp(x: Value) -> Value:
    """Limit `x` to a little beyond where `exp` reaches zero and infinity."""
    limit = pick(x, 128, 1024)
    return at_least(at_most(x, limit), -limit)


def _remainder(x: Value, n: Value) -> Value:
    high, low = pick(x, LN2_SINGLE, LN2_DOUBLE)
    return multiply_add(n, -low, multiply_add(n, -high, x))


def reduce(x: Value) -> tuple[Value, Value]:
    """`n` and `r`, for a clamped `x`."""
    n, _ = floats.nearest_multiple(x, 1 / LN2)
    return n, _remainder(x, n)


def vanishing_point(x: Value) -> float:
    """`exp` of minus this is below all normal numbers, and there `2^n` is built as zero."""
    return floats.EXPONENT_BIAS[x.dtype] * LN2


def split(x: Value) -> tuple[Value, Value]:
    """`2^n` and `r`, for an `x` no further from zero than the vanishing point."""
    n, biased = floats.nearest_multiple(x, 1 / LN2, floats.EXPONENT_BIAS[x.dtype])
    return floats.from_exponent(biased, x.dtype), _remainder(x, n)


def _split_any(x: Value) -> tuple[Value, Value]:
    """Like `split`, for any `x`. Where `2^n` is just too large, `exp(x)` may not be. So the largest
    float stands for it, which costs results in the last half of the last binade one more ulp."""
    limit = vanishing_point(x)
    power, r = split(at_least(at_most(x, limit + 1.25 * LN2), -limit))
    return at_most(power, floats.LARGEST[x.dtype]), r


def reduced_expm1(r: Value) -> Value:
    square = r * r
    return multiply_add(square, polynomial(r, fitted(coefficients.EXPM1, r), square), r)


def _reduced_exp(r: Value) -> Value:
    return multiply_add(r, polynomial(r, fitted(coefficients.EXP, r)), 1)


def exp(x: Value) -> Value:
    if floats.has_avx512(x):  # It scales by any power of two in one instruction.
        n, r = reduce(clamp(x))
        return scale(_reduced_exp(r), n)
    power, r = _split_any(x)
    return _reduced_exp(r) * power


def _reduced_exp2(r: Value, short: bool = False) -> Value:
    return multiply_add(r, polynomial(r, fitted(coefficients.EXP2, r, short)), 1)


def exp2(x: Value) -> Value:
    limit = pick(x, 192, 1536)
    x = at_least(at_most(x, limit), -limit)
    n, _ = floats.nearest_multiple(x, 1)
    return scale(_reduced_exp2(x - n), n)


def bounded_exp2(x: Value, short: bool = False) -> Value:
    """`exp2` where the result is far from overflow and underflow."""
    n, biased = floats.nearest_multiple(x, 1, floats.EXPONENT_BIAS[x.dtype])
    return _reduced_exp2(x - n, short) * floats.from_exponent(biased, x.dtype)


def expm1(x: Value) -> Value:
    power, r = _split_any(x)
    return select(absolute(x) < 2.0**-60, x, multiply_add(power, reduced_expm1(r), power - 1))


def _odds_against(x: Value) -> Value:
    """`exp(-x)`, but finite: where it is not, its reciprocal is too small to be a normal number."""
    limit = vanishing_point(x)
    power, r = split(-at_least(at_most(x, limit), -limit))
    return (reduced_expm1(r) + 1) * power


def logistic(x: Value) -> Value:
    return 1 / (_odds_against(x) + 1)


def sech_squared_of_half(x: Value) -> Value:
    """Four times the slope of `logistic`. LLVM computes the steps that the two share only once."""
    y = logistic(x)
    return (_odds_against(x) * y) * (y * 4)


def _decay(x: Value) -> tuple[Value, Value]:
    """`exp(-2|x|)`, and half of what that lacks of 1. The factors of two are in the constants.

    `tanh` and its slope both start here, so LLVM computes it once for the two.
    """
    size = at_most(absolute(x), vanishing_point(x) / 2)
    n, biased = floats.nearest_multiple(size, -2 / LN2, floats.EXPONENT_BIAS[x.dtype])
    high, low = pick(x, LN2_SINGLE, LN2_DOUBLE)
    r = multiply_add(n, low / 2, multiply_add(n, high / 2, size))
    terms = [each * (-2) ** (at + 1) for at, each in enumerate(fitted(coefficients.EXPM1, x))]
    square, power = r * r, floats.from_exponent(biased, x.dtype)
    reduced = multiply_add(square, polynomial(r, terms, square), r)
    lack = multiply_add(power, reduced, multiply_add(power, -0.5, 0.5))
    return multiply_add(reduced, -2, 1) * power, lack


def tanh(x: Value) -> Value:
    _, lack = _decay(x)
    return copy_sign(lack / (1 - lack), x)


def sech_squared(x: Value) -> Value:
    """`exp(-2|x|) (1 + tanh|x|)^2`, which keeps its digits where `tanh` has rounded to 1."""
    decay, lack = _decay(x)
    rise = lack / (1 - lack) + 1
    return decay * (rise * rise)


def sinh(x: Value) -> Value:
    size = absolute(x)
    n, r = reduce(at_most(size, pick(x, 128, 1024)))
    reduced, power = reduced_expm1(r), scale(floats.like(x, 1), n)
    grown = multiply_add(power, reduced, power - 1)
    small = (grown + grown / (grown + 1)) * 0.5
    return copy_sign(select(size < 20, small, scale(reduced + 1, n - 1)), x)


def cosh(x: Value) -> Value:
    n, r = reduce(at_most(absolute(x), pick(x, 128, 1024)))
    half = scale(reduced_expm1(r) + 1, n - 1)
    return half + 0.25 / half
