"""Complex arithmetic on pairs of floats."""

import math
from collections.abc import Callable

from sunsu.engine.compiler.cpu.codegen.builder import Pair, Value
from sunsu.engine.compiler.cpu.maths import floats
from sunsu.engine.compiler.cpu.maths.floats import absolute, like, multiply_add, select
from sunsu.engine.primitives.eager import power_by_squaring


def choose(condition: Value, on_true: Pair, on_false: Pair) -> Pair:
    return Pair(*(select(condition, *parts) for parts in zip(on_true, on_false)))


def equal(a: Pair, b: Pair) -> Value:
    return a.first.eq(b.first) & a.second.eq(b.second)


def less(a: Pair, b: Pair) -> Value:
    """The order of the real parts, or of the imaginary parts if those tie."""
    return select(a.first.eq(b.first), a.second < b.second, a.first < b.first)


def add(a: Pair, b: Pair) -> Pair:
    return Pair(a.first + b.first, a.second + b.second)


def multiply(a: Pair, b: Pair) -> Pair:
    # Nothing is fused, so that a number times its conjugate is exactly real.
    return Pair(a.first * b.first - a.second * b.second, a.first * b.second + a.second * b.first)


def divide(a: Pair, b: Pair) -> Pair:
    """Smith's division (CACM 5, 1962), which avoids the overflow of squaring `b`."""
    if b.second.number == 0:  # What the rest comes to for a real divisor.
        zero, size = floats.flip_sign(b.second, floats.bits(b.first)), b.first + 0
        return Pair((a.first + a.second * zero) / size, (a.second - a.first * zero) / size)
    upright = absolute(b.first) >= absolute(b.second)
    large, small = choose(upright, b, Pair(b.second, -b.first))
    real, imaginary = choose(upright, a, Pair(a.second, -a.first))
    ratio = select(large.eq(0), 0, small / large)
    size = select(large.eq(0), 0, large + small * ratio)
    return Pair((real + imaginary * ratio) / size, (imaginary - real * ratio) / size)


def is_infinite(z: Pair) -> Value:
    return absolute(z.first).eq(math.inf) | absolute(z.second).eq(math.inf)


def in_range(z: Pair) -> tuple[Pair, Callable[[Callable[[int], float]], Value]]:
    """The sizes of the parts times `2^shift`, for an even shift that lets them be squared.

    The second result gives any function of the shift, as a choice among constants.
    """
    a, b = absolute(z.first), absolute(z.second)
    large, (limit, shift) = floats.at_least(a, b), floats.pick(a, (2.0**40, 80), (2.0**400, 600))

    def of_shift(function: Callable[[int], float]) -> Value:
        usual = select(large < 1 / limit, function(shift), like(large, function(0)))
        return select(large > limit, function(-shift), usual)

    scale = of_shift(lambda shift: 2.0**shift)
    return Pair(a * scale, b * scale), of_shift


def magnitude(z: Pair) -> Value:
    """The root of the sum of squares. Scaling is only needed where that sum is nearly no float."""

    def by_scaling() -> Value:
        (x, y), of_shift = in_range(z)
        size = floats.sqrt(multiply_add(x, x, y * y)) * of_shift(lambda shift: 2.0**-shift)
        return select(is_infinite(z), math.inf, size)

    x, y = z.first.function.unify(*z)
    square = multiply_add(x, x, y * y)
    is_zero = (floats.bits(x) | floats.bits(y)).bitcast(x.dtype).eq(0)
    is_safe = ((square > floats.pick(x, 2.0**-96, 2.0**-960)) | is_zero) & (square < math.inf)
    return floats.patch(floats.sqrt(square), ~is_safe, by_scaling)


def squared_magnitude(z: Pair) -> Value:
    x, y = z
    return select(is_infinite(z), math.inf, multiply_add(x, x, y * y))


def sign(z: Pair) -> Pair:
    size = magnitude(z)
    return Pair(*(select(size.eq(0), 0, part / size) for part in z))


def integer_power(z: Pair, exponent: int) -> Pair:
    one = Pair(like(z.first, 1), like(z.first, 0))
    if exponent == 0:
        return one
    if exponent == 2:  # Factored, the real part cannot cancel.
        a, b = absolute(z.first), absolute(z.second)
        return Pair(select(a.eq(b), a - b, (a - b) * (a + b)), z.first * z.second * 2)
    # The reciprocal comes first, because an overflowing product would be NaN.
    return power_by_squaring(z if exponent > 0 else divide(one, z), abs(exponent), multiply)


OPERATIONS: dict[str, Callable[..., Value | Pair]] = {
    "add": add,
    "subtract": lambda a, b: Pair(a.first - b.first, a.second - b.second),
    "multiply": multiply,
    "multiply_add": lambda a, b, c: add(multiply(a, b), c),
    "divide": divide,
    "negate": lambda z: Pair(-z.first, -z.second),
    "absolute": magnitude,
    "squared_magnitude": squared_magnitude,
    "sign": sign,
    "integer_power": integer_power,
    "maximum": lambda a, b: choose(less(b, a), a, b),
    "minimum": lambda a, b: choose(less(a, b), a, b),
    "equal": equal,
    "not_equal": lambda a, b: ~equal(a, b),
    "less": less,
    "less_equal": lambda a, b: less(a, b) | equal(a, b),
    "is_finite": lambda z: (absolute(z.first) < math.inf) & (absolute(z.second) < math.inf),
    "real": lambda z: z.first,
    "imag": lambda z: z.second,
    "conjugate": lambda z: Pair(z.first, -z.second),
}
