"""The elementary functions of complex numbers, from real ones on the two parts.

Branch cuts, signs of zero and infinities are those of C99's Annex G, which NumPy has too. The
inverse functions follow Kahan ("Branch cuts for complex elementary functions", 1987), whose forms
do not cancel. Each part is within a few ulp of the result's magnitude: see `docs/accuracy.md`.
"""

import math
from collections.abc import Callable

from sunsu.engine.base.dtypes import I32
from sunsu.engine.compiler.cpu.codegen.builder import Pair, Value, Variable
from sunsu.engine.compiler.cpu.maths import exponentials, floats, logarithms
from sunsu.engine.compiler.cpu.maths.complex_numbers import (
    add,
    choose,
    divide,
    in_range,
    is_infinite,
    magnitude,
    multiply,
)
from sunsu.engine.compiler.cpu.maths.exponentials import LN2
from sunsu.engine.compiler.cpu.maths.floats import absolute, copy_sign, is_nan, like, pick, select
from sunsu.engine.compiler.cpu.maths.trigonometry import atan2, sine_and_cosine

_LARGEST_WHOLE_POWER = 99  # Up to this, NumPy multiplies.


def _real(z: Pair, number: float) -> Pair:
    return Pair(like(z.first, number), like(z.first, 0))


def _times_i(z: Pair) -> Pair:
    return Pair(-z.second, z.first)


def _over_i(z: Pair) -> Pair:
    return Pair(z.second, -z.first)


def _swapped(z: Pair) -> Pair:
    return Pair(z.second, z.first)


def _is_huge(z: Pair) -> Value:
    """Whether 1 is lost beside a part, whose square may soon overflow."""
    return (absolute(z.first) > 2.0**60) | (absolute(z.second) > 2.0**60)


# Roots and logarithms


def _root(z: Pair) -> Pair:
    """The square root, where the sign of a zero tells the side of the cut."""
    x, y = z
    (a, b), of_shift = in_range(z)
    size = select(is_infinite(z), math.inf, floats.sqrt(floats.multiply_add(a, a, b * b)) + a)
    larger = floats.sqrt(size * 0.5) * of_shift(lambda shift: 2.0 ** (-shift / 2))
    smaller = select(larger.eq(0), 0, absolute(y) / (larger + larger))
    smaller = select(absolute(y).eq(math.inf), math.inf, smaller)
    real, imaginary = choose(x < 0, Pair(smaller, larger), Pair(larger, smaller))
    return Pair(real, copy_sign(imaginary, y))


def sqrt(z: Pair) -> Pair:
    return _root(Pair(z.first, z.second + 0))  # As in JAX, the root of -1 - 0j is +1j.


def rsqrt(z: Pair) -> Pair:
    return divide(_real(z, 1), _root(z))


def _log_size(z: Pair, u: Value, v: Value) -> Value:
    """`log|z|`. Near the unit circle `|z|` is `|1 + u + iv|`, whose square's excess is exact."""
    (a, b), of_shift = in_range(z)
    square = select(is_infinite(z), math.inf, floats.multiply_add(a, a, b * b))
    (uu, uu_lost), (vv, vv_lost) = floats.exact_product(u, u), floats.exact_product(v, v)
    head, head_lost = floats.exact_sum(u + u, uu)
    excess = (head + vv) + (head_lost + uu_lost + vv_lost)
    return logarithms.scaled_log(square, of_shift(lambda shift: 2 * shift), excess) * 0.5


def log(z: Pair) -> Pair:
    a, b = absolute(z.first), absolute(z.second)
    larger, smaller = choose(a < b, Pair(b, a), Pair(a, b))
    return Pair(_log_size(z, larger - 1, smaller), atan2(z.second, z.first))


def log1p(z: Pair) -> Pair:
    moved = Pair(z.first + 1, z.second)
    return Pair(_log_size(moved, *z), atan2(z.second, moved.first))


# Exponentials


def _polar(grow: Callable[[Value], Value], x: Value, angle: Value, turn: Pair) -> Pair:
    """`grow(x)` in the direction of `angle`, whose sine and cosine are `turn`."""
    # The size is applied as two factors, since it may overflow where a part does not.
    large = x > 64
    size = grow(select(large, x * 0.5, x))
    imaginary, real = (size * part * select(large, size, 1) for part in turn)
    lost = absolute(x).eq(math.inf) & is_nan(turn.first)  # The size is known, but no direction.
    imaginary = select(angle.eq(0), angle, select(lost & (x < 0), 0, imaginary))
    return Pair(select(lost, size, real), imaginary)


def exp(z: Pair) -> Pair:
    """A mere phase, as in `exp(1j * x)`, skips the real exponential."""
    x, angle = z.first.function.unify(*z)
    turn = sine_and_cosine(angle)
    parts = Variable(turn.second), Variable(turn.first)
    with x.function.when(x.ne(0).any()):
        for part, value in zip(parts, _polar(exponentials.exp, x, angle, turn)):
            part.set(value)
    return Pair(*(part.get() for part in parts))


def exp2(z: Pair) -> Pair:
    angle = z.second * LN2
    return _polar(exponentials.exp2, z.first, angle, sine_and_cosine(angle))


def expm1(z: Pair) -> Pair:
    sine, cosine = turn = sine_and_cosine(z.second)
    real, imaginary = _polar(exponentials.exp, *z, turn)
    versine = select(cosine > 0, sine * sine / (1 + cosine), 1 - cosine)
    near = exponentials.expm1(z.first) * cosine - versine
    return Pair(select(z.first > 1, real - 1, near), imaginary)


def _decay(z: Pair) -> Pair:
    """The smaller of `exp(z)` and `exp(-z)`."""
    return exp(choose(z.first < 0, z, Pair(-z.first, -z.second)))


def logistic(z: Pair) -> Pair:
    decay, one = _decay(z), _real(z, 1)
    return divide(choose(z.first < 0, decay, one), add(one, decay))


def sech_squared(z: Pair) -> Pair:
    decay = _decay(z)
    square = multiply(decay, decay)
    half = Pair((square.first + 1) * 0.5, square.second * 0.5)
    return divide(square, multiply(half, half))


def _whole_power(z: Pair, exponent: Value) -> Pair:
    """By repeated squaring, for exponents of at most `_LARGEST_WHOLE_POWER`."""
    function, count = exponent.function, absolute(exponent).cast(I32)
    totals, squares = ([Variable(part) for part in start] for start in (_real(z, 1), z))
    with function.loop(0, _LARGEST_WHOLE_POWER.bit_length()) as bit:
        total, square = (Pair(*map(Variable.get, each)) for each in (totals, squares))
        wanted = ((count >> bit.cast(I32)) & 1).eq(1)
        total = choose(wanted, multiply(total, square), total)
        for variable, part in zip([*totals, *squares], [*total, *multiply(square, square)]):
            variable.set(part)
    total = Pair(*map(Variable.get, totals))
    return choose(exponent < 0, divide(_real(z, 1), total), total)


def power(z: Pair, w: Pair) -> Pair:
    function = z.first.function
    x, y, real, imaginary = function.unify(*z, *w)
    z, is_real = Pair(x, y), imaginary.eq(0)
    whole = is_real & floats.round_with("trunc", real).eq(real)
    whole &= absolute(real) <= _LARGEST_WHOLE_POWER
    parts = [Variable(part) for part in _real(z, 1)]
    for wanted, compute in (
        (~whole, lambda: exp(multiply(w, log(z)))),
        (whole, lambda: _whole_power(z, select(whole, real, 0))),
    ):
        with function.when(wanted.any()):
            for variable, part in zip(parts, compute()):
                variable.set(select(wanted, part, variable.get()))
    of_zero = select(real > 0, like(x, 0), math.nan)
    is_zero = x.eq(0) & y.eq(0) & ~(is_real & real.eq(0))
    return choose(is_zero, Pair(of_zero, of_zero), Pair(*map(Variable.get, parts)))


# Hyperbolic functions. The circular ones are these, turned by a right angle.


def _hyperbolic(z: Pair, odd: bool) -> Pair:
    """`sinh` if `odd`, and otherwise `cosh`."""
    x, y = z
    sine, cosine = sine_and_cosine(y)
    large = absolute(x) > 64  # Then both real functions are half the square of `exp(|x| / 2)`.
    grown = exponentials.expm1(absolute(select(large, x * 0.5, x)))
    size = grown + 1
    sinh = copy_sign((grown + select(large, 1, grown / size)) * 0.5, x)
    cosh, again = (size + 1 / size) * 0.5, select(large, size, 1)
    real, imaginary = (sinh * cosine, cosh * sine) if odd else (cosh * cosine, sinh * sine)
    # A zero stays zero, and an infinity infinite, beside a factor that is unknown.
    real = select(absolute(x).eq(math.inf) & is_nan(cosine), math.inf, real * again)
    imaginary = imaginary * again
    if odd:
        return Pair(select(x.eq(0) & is_nan(real), 0, real), select(y.eq(0), y, imaginary))
    imaginary = select(x.eq(0) & is_nan(imaginary), 0, imaginary)
    return Pair(real, select(y.eq(0), floats.flip_sign(y, floats.bits(x)), imaginary))


def sinh(z: Pair) -> Pair:
    return _hyperbolic(z, odd=True)


def cosh(z: Pair) -> Pair:
    return _hyperbolic(z, odd=False)


def tanh(z: Pair) -> Pair:
    """`(sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y)`, times `4 exp(-2|x|)` throughout."""
    x, y = z
    sine, cosine = sine_and_cosine(y)
    exponent = absolute(x) * -2
    decay, loss = exponentials.exp(exponent), exponentials.expm1(exponent)
    weight = decay * 4 * cosine
    divisor = floats.multiply_add(loss, loss, weight * cosine)
    real, imaginary = loss * (1 + decay) / divisor, weight * sine / divisor
    saturated = absolute(x).eq(math.inf)
    real = select(saturated, 1, select(x.eq(0), 0, real))
    imaginary = select(y.eq(0), y, select(saturated & is_nan(sine), 0, imaginary))
    return Pair(copy_sign(real, x), imaginary)


# Inverses


def _arc(z: Pair) -> tuple[Pair, Pair, Value]:
    """The roots of `1 - z` and `1 + z`, and the imaginary part of `asin z`."""
    x, y = z
    below, above, huge = _root(Pair(1 - x, -y)), _root(Pair(1 + x, y)), _is_huge(z)
    cross = absolute(below.first * above.second - below.second * above.first)
    height = logarithms.asinh(select(huge, magnitude(Pair(x * 0.5, y * 0.5)), cross))
    return below, above, copy_sign(select(huge, height + LN2, height), y)


def asin(z: Pair) -> Pair:
    below, above, height = _arc(z)
    width = below.first * above.first - below.second * above.second
    angle = atan2(z.first, select(_is_huge(z), absolute(z.second), width))
    return Pair(select(z.first.eq(0), z.first, angle), height)


def acos(z: Pair) -> Pair:
    (below, above, height), huge = _arc(z), _is_huge(z)
    angle = atan2(*choose(huge, Pair(absolute(z.second), z.first), Pair(below.first, above.first)))
    return Pair(select(z.first.eq(0), math.pi / 2, select(huge, angle, angle + angle)), -height)


def acosh(z: Pair) -> Pair:
    angle, height = acos(z)
    return Pair(absolute(height), copy_sign(angle, z.second))


def atanh(z: Pair) -> Pair:
    x, y = z
    size = absolute(x)
    distance = magnitude(Pair(1 - size, y))
    at_pole = distance < pick(x, 2.0**-40, 2.0**-400)  # Where its square could underflow.
    ratio = select(at_pole, 2, size / distance * 4) / distance
    real = logarithms.log1p(ratio) * select(at_pole, like(ratio, 0.5), 0.25)
    angle = atan2(y + y, (1 - size) * (1 + size) - y * y) * 0.5
    angle = select(_is_huge(z) & ~is_nan(y), copy_sign(math.pi / 2, y), angle)
    real = select(is_infinite(z) | x.eq(0), 0, real)
    return Pair(copy_sign(real, x), select(is_nan(x) & ~is_infinite(z), x, angle))


def complex_atan2(y: Pair, x: Pair) -> Pair:
    length = _root(add(multiply(x, x), multiply(y, y)))
    return _over_i(log(divide(add(x, _times_i(y)), length)))


# Each function, with roughly how many instructions it takes in complex64.
FUNCTIONS: dict[str, tuple[Callable[..., Pair], int]] = {
    "sqrt": (sqrt, 40),
    "rsqrt": (rsqrt, 60),
    "log": (log, 75),
    "log1p": (log1p, 75),
    "exp": (exp, 52),
    "exp2": (exp2, 52),
    "expm1": (expm1, 75),
    "logistic": (logistic, 80),
    "sech_squared": (sech_squared, 90),
    "power": (power, 150),
    "sinh": (sinh, 70),
    "cosh": (cosh, 70),
    "tanh": (tanh, 75),
    "sin": (lambda z: _over_i(sinh(_times_i(z))), 70),
    "cos": (lambda z: cosh(_times_i(z)), 70),
    "tan": (lambda z: _over_i(tanh(_times_i(z))), 75),
    "asin": (asin, 170),
    "acos": (acos, 170),
    "acosh": (acosh, 170),
    "atanh": (atanh, 90),
    "asinh": (lambda z: _swapped(asin(_swapped(z))), 170),
    "atan": (lambda z: _swapped(atanh(_swapped(z))), 90),
    "atan2": (complex_atan2, 150),
}
