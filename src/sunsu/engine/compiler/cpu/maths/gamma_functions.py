"""The logarithm of the gamma function, and its derivative.

Both are computed in float64, with shorter polynomials for a float32 result. Large arguments take
a fit in the form of the asymptotic series, small ones a polynomial that has the zeros factored out,
and negative ones are reflected. A range that no lane is in is skipped.
"""

import math
from collections.abc import Sequence

from sunsu.engine.base.dtypes import F32, F64
from sunsu.engine.compiler.cpu.codegen.builder import Value
from sunsu.engine.compiler.cpu.maths import coefficients, floats, trigonometry
from sunsu.engine.compiler.cpu.maths.exponentials import LN2
from sunsu.engine.compiler.cpu.maths.floats import (
    absolute,
    fitted,
    like,
    multiply_add,
    outlined,
    polynomial,
    select,
)
from sunsu.engine.compiler.cpu.maths.logarithms import log, log_in_parts

_PI_LOW = 1.2246467991473532e-16  # What `math.pi` lacks.
_DIGAMMA_ROOT = (1.4616321449683622, 9.549995429965697e-17)


def _reduce_turns(x: Value) -> tuple[Value, Value, Value]:
    """`pi x` modulo pi, as quarter turns and the large and small parts of the rest."""
    fraction = x - floats.round_with("roundeven", x)
    n, quadrant = floats.nearest_multiple(fraction, 2)
    rest = multiply_add(n, -0.5, fraction)
    r, lost = floats.exact_product(rest, math.pi)
    return quadrant, r, select(absolute(r) < 2.0**-500, 0, multiply_add(rest, _PI_LOW, lost))


def _series(z: Value, terms: Sequence[float]) -> Value:
    """A polynomial whose even and odd parts may cancel, so its first terms take Horner's rule."""
    return multiply_add(z, multiply_add(z, polynomial(z, terms[2:]), terms[1]), terms[0])


def positive_lgamma(x: Value, short: bool = False) -> Value:
    k, rest = log_in_parts(x, short)

    def near_one() -> Value:
        tiny = x < 0.5
        z, step = select(tiny, x, x - 1), select(tiny, multiply_add(k, LN2, -rest), 0)
        series = _series(z, fitted(coefficients.LGAMMA_AT_1, x, short))
        return multiply_add(multiply_add(z, z, -z), series, step)

    def near_two() -> Value:
        return (x - 2) * _series(x - 2, fitted(coefficients.LGAMMA_AT_2, x, short))

    # The 1 leaves the logarithm before that is rounded, as little remains of it for a small `x`.
    excess = multiply_add(k, -LN2, -1) + rest
    tail = stirling_error(x, short) + (math.log(2 * math.pi) - 1) / 2
    result = multiply_add(x - 0.5, excess, tail)
    result = floats.patch(result, (x >= 1.5) & (x < 3.5), near_two, rare=False)
    return floats.patch(result, x < 1.5, near_one, rare=False)


def stirling_error(x: Value, short: bool = False) -> Value:
    """What Stirling's formula lacks of `lgamma(x)`, for `x` from 3.5."""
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
    k, rest = log_in_parts(x, short)
    far = multiply_add(k, -LN2, rest - multiply_add(square, series, inverse * 0.5))

    def by_polynomial() -> Value:
        below_one = x < 1
        shift = select(below_one, like(x, 1), 0)
        distance = x - (_DIGAMMA_ROOT[0] - shift) - _DIGAMMA_ROOT[1]
        series = polynomial(x - (1.75 - shift), fitted(coefficients.DIGAMMA, x, short))
        return multiply_add(distance, series, select(below_one, -inverse, 0))

    return floats.patch(far, x < 2.5, by_polynomial, rare=False)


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
