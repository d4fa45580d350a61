"""Complex arithmetic on pairs of floats."""

import math
from collections.abc import Callable

from sunsu.engine.compiler.cpu.codegen.builder import Pair, Value
from sunsu.engine.compiler.cpu.maths import exponentials, floats, trigonometry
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
    upright = absolute(b.first) >= absolute(b.second)
    large, small = choose(upright, b, Pair(b.second, -b.first))
    real, imaginary = choose(upright, a, Pair(a.second, -a.first))
    ratio = select(large.eq(0), 0, small / large)
    size = select(large.eq(0), 0, large + small * ratio)
    return Pair((real + imaginary * ratio) / size, (imaginary - real * ratio) / size)


def magnitude(z: Pair) -> Value:
    """`hypot`, with the parts scaled by a power of two if their squares would be out of range."""
    a, b = absolute(z.first), absolute(z.second)
    large = floats.at_least(a, b)
    limit, factor = floats.pick(a, (2.0**40, 2.0**80), (2.0**400, 2.0**600))
    scale = select(large > limit, 1 / factor, select(large < 1 / limit, factor, like(a, 1)))
    x, y = a * scale, b * scale
    size = floats.sqrt(multiply_add(x, x, y * y)) / scale
    return select(a.eq(math.inf) | b.eq(math.inf), math.inf, size)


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


def exp(z: Pair) -> Pair:
    # The size is applied as two factors, since it may overflow where a part does not.
    large = z.first > 64
    size = exponentials.exp(select(large, z.first * 0.5, z.first))
    again = select(large, size, 1)
    real, imaginary = (
        size * turn(z.second) * again for turn in (trigonometry.cos, trigonometry.sin)
    )
    vanishes = z.first.eq(-math.inf)
    return Pair(
        select(vanishes, 0, real), select(vanishes, 0, select(z.second.eq(0), z.second, imaginary))
    )


OPERATIONS: dict[str, Callable[..., Value | Pair]] = {
    "add": add,
    "subtract": lambda a, b: Pair(a.first - b.first, a.second - b.second),
    "multiply": multiply,
    "multiply_add": lambda a, b, c: add(multiply(a, b), c),
    "divide": divide,
    "negate": lambda z: Pair(-z.first, -z.second),
    "absolute": magnitude,
    "sign": sign,
    "exp": exp,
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
