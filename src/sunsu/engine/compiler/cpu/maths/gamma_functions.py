"""The logarithm of the gamma function, and its derivative.

Both are computed in float64, with shorter polynomials for a float32 result. Large arguments take
an asymptotic series. Smaller ones step down to a polynomial that has the zeros factored out, and
negative ones are reflected. A range that no lane is in is skipped.
"""

import math
from collections.abc import Callable

from sunsu.engine.base.dtypes import F32, F64
from sunsu.engine.compiler.cpu.codegen.builder import Value, Variable
from sunsu.engine.compiler.cpu.maths import coefficients, floats, trigonometry
from sunsu.engine.compiler.cpu.maths.floats import (
    absolute,
    fitted,
    like,
    multiply_add,
    outlined,
    polynomial,
    select,
)
from sunsu.engine.compiler.cpu.maths.logarithms import log

_PI_LOW = 1.2246467991473532e-16  # What `math.pi` lacks.
_DIGAMMA_ROOT = (1.4616321449683622, 9.549995429965697e-17)


def _reduce_turns(x: Value) -> tuple[Value, Value, Value]:
    """`pi x` modulo pi, as quarter turns and the large and small parts of the rest."""
    fraction = x - floats.round_with("roundeven", x)
    n, quadrant = floats.nearest_multiple(fraction, 2)
    rest = multiply_add(n, -0.5, fraction)
    r, lost = floats.exact_product(rest, math.pi)
    return quadrant, r, select(absolute(r) < 2.0**-500, 0, multiply_add(rest, _PI_LOW, lost))


def _start_of_series(short: bool) -> float:
    return 2.5 if short else 9.5


def _step_down(
    x: Value, where: Value, initial: float, combine: Callable[[Value, Value], Value]
) -> tuple[Value, Value]:
    """Lower the chosen lanes by ones to below 2.5, folding each new value into a total.

    All the steps that a lane could need are taken, as an exit would often be mispredicted.
    """
    start, total = select(where, x, 2), Variable(like(x, initial))
    with x.function.when((start >= 2.5).any()):
        folded = total.get()
        for step in range(1, int(_start_of_series(short=False) - 1.5)):
            folded = select(start >= step + 1.5, combine(folded, start - step), folded)
        total.set(folded)
    return start - floats.at_least(floats.round_with("floor", start - 1.5), 0), total.get()


def positive_lgamma(x: Value, short: bool = False) -> Value:
    low, high = x < 1.5, x >= _start_of_series(short)
    middle = ~(low | high)
    lowered, product = (x, like(x, 1)) if short else _step_down(x, middle, 1, Value.__mul__)
    tiny = x < 0.5
    logarithm = log(select(high | tiny, x, product), short)

    def near_one() -> Value:
        z = select(tiny, x, x - 1)
        series = polynomial(z, fitted(coefficients.LGAMMA_AT_1, x, short))
        return multiply_add(multiply_add(z, z, -z), series, 0 - logarithm)

    def near_two() -> Value:
        z = lowered - 2
        return multiply_add(z, polynomial(z, fitted(coefficients.LGAMMA_AT_2, x, short)), logarithm)

    result = multiply_add(
        x - 0.5, logarithm - 1, stirling_error(x, short) + (math.log(2 * math.pi) - 1) / 2
    )
    result = floats.patch(result, middle, near_two, rare=False)
    return floats.patch(result, low, near_one, rare=False)


def stirling_error(x: Value, short: bool = False) -> Value:
    """What Stirling's formula lacks of `lgamma(x)`, for `x` from 9.5 (if `short`, from 2.5)."""
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, fitted(coefficients.STIRLING, x, short))


def _negative_lgamma(x: Value) -> Value:
    # Never short, because the two terms cancel near the zeros.
    quadrant, r, _ = _reduce_turns(x)
    size, sine = absolute(x), absolute(trigonometry.sine_in_quadrant(r, quadrant))
    return select(sine > 0, -log(size * sine * (1 / math.pi)) - positive_lgamma(size), math.inf)


def lgamma(x: Value) -> Value:
    def compute(wide: Value) -> Value:
        result = positive_lgamma(absolute(wide), short=x.dtype == F32)
        negative = wide < -(2.0**-60)  # Nearer to zero the function is even.
        return floats.patch(result, negative, lambda: outlined("lgamma", _negative_lgamma, wide))

    return floats.register_by_register(compute, x.cast(F64)).cast(x.dtype)


def positive_digamma(x: Value, short: bool = False) -> Value:
    inverse = 1 / x
    square = inverse * inverse
    series = polynomial(square, fitted(coefficients.DIGAMMA_TAIL, x, short))
    far = log(x, short) - multiply_add(square, series, inverse * 0.5)
    near = x < _start_of_series(short)

    def by_polynomial() -> Value:
        lowered, total = x, like(x, 0)
        if not short:
            lowered, total = _step_down(x, near, 0, lambda total, value: total + 1 / value)
        below_one = x < 1
        shift = below_one.cast(F64)
        distance = lowered - (_DIGAMMA_ROOT[0] - shift) - _DIGAMMA_ROOT[1]
        series = polynomial(lowered - (1.75 - shift), fitted(coefficients.DIGAMMA, x, short))
        return multiply_add(distance, series, select(below_one, -inverse, total))

    return floats.patch(far, near, by_polynomial, rare=False)


def _negative_digamma(x: Value) -> Value:
    quadrant, r, lost = _reduce_turns(x)
    even, tangent = (quadrant & 1).eq(0), trigonometry.reduced_tan(r, lost)
    value = positive_digamma(1 - x) + select(even, -math.pi / tangent, tangent * math.pi)
    return select(x.eq(0), -1 / x, select(even & r.eq(0), math.nan, value))


def digamma(x: Value) -> Value:
    """The poles give NaN, except at zero, whose sign tells from which side it comes."""

    def compute(wide: Value) -> Value:
        result = positive_digamma(wide, short=x.dtype == F32)
        return floats.patch(result, wide <= 0, lambda: outlined("digamma", _negative_digamma, wide))

    return floats.register_by_register(compute, x.cast(F64)).cast(x.dtype)
