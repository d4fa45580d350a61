"""Powers and roots."""

import functools
import math
import operator

from sunsu.engine.base.dtypes import F32, F64, U32, U64
from sunsu.engine.compiler.cpu.codegen.builder import Value
from sunsu.engine.compiler.cpu.maths import coefficients, exponentials, floats, logarithms
from sunsu.engine.compiler.cpu.maths.floats import absolute, multiply_add, pick, select


def rsqrt(x: Value) -> Value:
    if not floats.has_avx512(x):
        return 1 / floats.sqrt(x)
    # A 14-bit estimate, corrected by the series of (1 - error)^(-1/2).
    guess = floats.avx512("rsqrt14", x)
    error = multiply_add(-(x * guess), guess, 1)
    error = select(error < 1, error, 1)  # NaN for 0 and infinity, whose estimates are exact.
    if x.dtype == F32:
        return multiply_add(guess * 0.5, error, guess)
    series = floats.polynomial(error, (1 / 2, 3 / 8, 5 / 16, 35 / 128))
    return multiply_add(guess * error, series, guess)


def cbrt(x: Value) -> Value:
    """Newton's iteration. A third of the bits, rebiased, is within 4% of the root."""
    size = absolute(x)
    if x.dtype == F32:
        root = (size.bitcast(U32) / 3 + int((127 * 2 / 3 - 0.033) * 2**23)).bitcast(F32)
    else:
        high = (size.bitcast(U64) >> 32).cast(U32) / 3 + int((1023 * 2 / 3 - 0.033) * 2**20)
        root = (high.cast(U64) << 32).bitcast(F64)
    for _ in range(pick(x, 3, 4)):
        root = multiply_add(size / (root * root) - root, 1 / 3, root)
    ordinary = (size >= floats.SMALLEST_NORMAL[x.dtype]) & (size < math.inf)
    return select(ordinary, floats.copy_sign(root, x), x)


def power(x: Value, y: Value) -> Value:
    """C's `pow`. A result that a float holds exactly comes out exactly."""
    if y.number in (1, 2):
        return x * x if y.number == 2 else x
    size = absolute(x)
    result = _single_power(size, y) if x.dtype == F32 else _double_power(size, y)
    unusual = (floats.bits(x) < 0) | floats.is_nan(result)
    return floats.patch(result, unusual, lambda: _unusual_power(x, y, result), rare=False)


def _unusual_power(x: Value, y: Value, result: Value) -> Value:
    """Mend `exp(y log|x|)` for a negative `x`, and where that product is zero times infinity."""
    whole = floats.round_with("trunc", y).eq(y)
    half = y * 0.5
    odd = whole & floats.round_with("trunc", half).ne(half)
    result = select(absolute(x).eq(1) & ~floats.is_nan(y), 1, result)
    result = select(odd, floats.copy_sign(result, x), result)
    result = select((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
    return select(x.eq(1) | y.eq(0), 1, result)


def half_power(x: Value, halves: int) -> Value:
    """`power` for an exponent of `halves / 2`, which is odd. Within 2 ulp, and exact like it."""
    base = select(x.eq(-math.inf), math.inf, x + 0)  # Adding zero clears the sign of a zero.
    root, whole = floats.sqrt(base), [base] * (abs(halves) // 2)
    if halves > 0:
        return functools.reduce(operator.mul, whole, root)
    return functools.reduce(operator.truediv, [*whole, root], floats.like(x, 1))


def _single_power(x: Value, y: Value) -> Value:
    k, rest = logarithms.log_in_parts(x, short=True)
    exponent = multiply_add(rest, 1 / exponentials.LN2, -k) * y.cast(F64)
    exponent = floats.at_least(floats.at_most(exponent, 256), -256)
    return exponentials.bounded_exp2(exponent, short=True).cast(F32)


def _double_power(x: Value, y: Value) -> Value:
    high, low = logarithms.extended_log(x)
    product, lost = floats.exact_product(high, y)
    lost = select(absolute(product) < 1024, multiply_add(low, y, lost), 0)
    product = exponentials.clamp(product)
    n, _ = floats.nearest_multiple(product, 1 / exponentials.LN2)
    ln2_high, ln2_low = exponentials.LN2_DOUBLE
    r, r_low = floats.exact_sum(
        multiply_add(n, -ln2_high, product), multiply_add(n, -ln2_low, lost)
    )
    square = r * r
    tail = square * floats.polynomial(r, coefficients.EXPM1["double"], square)
    head, head_low = floats.exact_sum(1, r)
    return floats.scale(head + (multiply_add(r_low, head, head_low) + tail), n)
