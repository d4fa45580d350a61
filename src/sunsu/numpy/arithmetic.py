"""Elementwise arithmetic on two operands, and the signs and parts of numbers."""

import math

from sunsu.engine.base import dtypes
from sunsu.engine.control.while_loop import while_loop
from sunsu.engine.core import Array, ArrayLike, ConcreteArray
from sunsu.engine.primitives import elementwise, transcendental
from sunsu.engine.primitives import shape as layout
from sunsu.engine.primitives.elementwise import select
from sunsu.engine.primitives.shape import distinct, unshared
from sunsu.numpy.operands import (
    converted,
    inexact,
    like,
    numeric,
    operand,
    pair,
    promote,
    require_kind,
)

# Every base but 0, 1 and -1 has overflowed by the exponent 64.
_EXPONENT_BITS = 6


def _numeric_pair(name: str, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    x, y = pair(name, x, y)
    return numeric(name, x), numeric(name, y)


def inexact_pair(name: str, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    x, y = pair(name, x, y)
    return (x, y) if x.type.kind in "fc" else (inexact(name, x), inexact(name, y))


def add(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The sum of two arrays; for bools, their `or`."""
    x, y = pair("add", x, y)
    return elementwise.bit_or(x, y) if x.type.kind == "b" else elementwise.add(x, y)


def subtract(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The difference of two arrays."""
    return elementwise.subtract(*pair("subtract", x, y))


def multiply(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The product of two arrays; for bools, their `and`.

    A bool mask of the result's shape gives zero where it is false, even times NaN or infinity.
    XLA computes it so, and programs rely on that.
    """
    a, b = pair("multiply", x, y)
    if (a is not x or b is not y) and a.type.kind in "fc" and a.dtype.itemsize > 2:
        for mask, other in ((x, b), (y, a)):
            if _is_mask_of(mask, other):
                return select(operand("multiply", mask), other, like(other, 0))
    return elementwise.bit_and(a, b) if a.type.kind == "b" else elementwise.multiply(a, b)


def _is_mask_of(mask: object, other: Array) -> bool:
    if mask.__class__ is not bool and getattr(mask, "dtype", None) is not dtypes.BOOL:
        return False
    shape = getattr(mask, "shape", ())
    spare = len(shape) - other.ndim
    return spare >= 0 and all(size in (1, full) for size, full in zip(other.shape, shape[spare:]))


def true_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The quotient of two arrays, in floating point."""
    return elementwise.divide(*inexact_pair("true_divide", x1, x2))


def _rounds_past_zero(rest: Array, divisor: Array) -> Array:
    """Where truncating division, which left `rest`, differs from flooring division."""
    if isinstance(divisor, ConcreteArray) and not divisor.ndim and divisor.buffer > 0:
        return rest < 0
    return ((rest < 0) != (divisor < 0)) & (rest != 0)


def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The quotient, rounded towards minus infinity."""
    x, y = _numeric_pair("floor_divide", x1, x2)
    if require_kind("floor_divide", x, "iuf").type.kind == "u":
        return elementwise.divide(x, y)
    rest = elementwise.remainder(x, y)
    if x.type.kind == "i":
        quotient = elementwise.divide(x, y)
        signs_differ = elementwise.sign(x) != elementwise.sign(y)
        return select(signs_differ & (rest != 0), quotient - 1, quotient)
    quotient = select(y == 0, x, x - rest) / y
    return elementwise.round_away(select(_rounds_past_zero(rest, y), quotient - 1, quotient))


def _safe_divisor(y: Array) -> Array:
    """Dividing integers by 1 in place of 0 gives the remainder 0, as in NumPy."""
    if y.type.kind == "f" or (isinstance(y, ConcreteArray) and y.buffer.all()):
        return y
    return select(y == 0, like(y, 1), y)


def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder of flooring division, which has the sign of the divisor."""
    x, y = _numeric_pair("remainder", x1, x2)
    y = _safe_divisor(require_kind("remainder", y, "iuf"))
    rest = elementwise.remainder(x, y)
    return rest if x.type.kind == "u" else select(_rounds_past_zero(rest, y), rest + y, rest)


def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder of truncating division, which has the sign of the dividend."""
    x, y = _numeric_pair("fmod", x1, x2)
    return elementwise.remainder(x, _safe_divisor(require_kind("fmod", y, "iuf")))


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """The results of `floor_divide` and `remainder`."""
    return floor_divide(x1, x2), remainder(x1, x2)


def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1` to the power `x2`. A known integer exponent is applied by multiplication."""
    if type(x2) is not int:
        exponent = operand("power", x2)
        if exponent.type.kind not in "iu" or exponent.ndim or type(exponent) is not ConcreteArray:
            return _general_power(operand("power", x1), exponent)
    x, count = numeric("power", x1), int(x2 if type(x2) is int else exponent)
    if count < 0 and x.type.kind in "iu":
        raise TypeError(f"Integers cannot be raised to negative powers: got {x.type} ** {count}.")
    return elementwise.integer_power(x, exponent=count)


def _general_power(x: Array, y: Array) -> Array:
    if x.type.kind in "fc" and y.type.kind in "iu":
        x = select(y == 0, like(x, 1), x)  # Or the derivative of 0**0 would be 0 * inf.
        return elementwise.power(x, converted(y, x.dtype, y.weak_type))
    x, y = _numeric_pair("power", x, y)
    if x.type.kind in "fc":
        return elementwise.power(x, y)
    result = select((x == 0) & (y != 0), like(x, 0), like(x, 1))
    for bit in range(_EXPONENT_BITS):
        result = select((y & (1 << bit)) != 0, result * x, result)
        x = x * x
    return converted(result, x.dtype, x.weak_type and y.weak_type)


def float_power(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x` to the power `y`, in floating point."""
    return elementwise.power(*inexact_pair("float_power", x, y))


def maximum(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The larger of two arrays, or NaN if either is."""
    return elementwise.maximum(*pair("maximum", x, y))


def minimum(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The smaller of two arrays, or NaN if either is."""
    return elementwise.minimum(*pair("minimum", x, y))


def fmax(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The larger of two arrays, ignoring a NaN."""
    x, y = pair("fmax", x1, x2)
    return select((x > y) | (y != y), x, y)


def fmin(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The smaller of two arrays, ignoring a NaN."""
    x, y = pair("fmin", x1, x2)
    return select((x < y) | (y != y), x, y)


def clip(
    arr: ArrayLike | None = None, /, min: ArrayLike | None = None, max: ArrayLike | None = None
) -> Array:
    """`arr` limited to the range from `min` to `max`. Either may be None."""
    x = operand("clip", arr)
    for bound, limit in ((min, maximum), (max, minimum)):
        if bound is not None:
            x = limit(x, bound)
    return unshared(require_kind("clip", x, "biuf", ValueError), arr)


def negative(x: ArrayLike, /) -> Array:
    """`x` with its sign changed."""
    return elementwise.negate(operand("negative", x))


def positive(x: ArrayLike, /) -> Array:
    """`x` itself."""
    return unshared(numeric("positive", x, bools=True), x)


def absolute(x: ArrayLike, /) -> Array:
    """The magnitude of `x`."""
    x = operand("absolute", x)
    return distinct(x) if x.type.kind in "bu" else elementwise.absolute(x)


def fabs(x: ArrayLike, /) -> Array:
    """The magnitude of a real `x`, in floating point."""
    return elementwise.absolute(require_kind("fabs", inexact("fabs", x), "f"))


def sign(x: ArrayLike, /) -> Array:
    """-1, 0 or 1 by the sign of `x`; for complex numbers, `x / abs(x)`."""
    return elementwise.sign(operand("sign", x))


def square(x: ArrayLike, /) -> Array:
    """`x` times itself."""
    return elementwise.integer_power(numeric("square", x), exponent=2)


def reciprocal(x: ArrayLike, /) -> Array:
    """One over `x`."""
    return elementwise.integer_power(inexact("reciprocal", x), exponent=-1)


def real(val: ArrayLike, /) -> Array:
    """The real part."""
    x = operand("real", val)
    return elementwise.real(x) if x.type.kind == "c" else distinct(x)


def imag(val: ArrayLike, /) -> Array:
    """The imaginary part."""
    x = operand("imag", val)
    if x.type.kind == "c":
        return elementwise.imag(x)
    return elementwise.zeros(x.type)


def conjugate(x: ArrayLike, /) -> Array:
    """The complex conjugate."""
    x = operand("conjugate", x)
    return elementwise.conjugate(x) if x.type.kind == "c" else distinct(x)


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The argument of a complex number, in radians or degrees."""
    z = operand("angle", z)
    if z.type.kind not in "fc":
        z = converted(z, dtypes.default_float())
    radians = transcendental.atan2(imag(z), real(z))
    return radians * (180 / math.pi) if deg else radians


def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The step function: 0 below zero, 1 above it and `x2` at it."""
    x, y = (inexact("heaviside", z) for z in pair("heaviside", x1, x2, any_ranks=True))
    step = select(x < 0, like(x, 0), select(x > 0, like(x, 1), y))
    return converted(select(x != x, x, step), x.dtype)


def gcd(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greatest common divisor of integers."""
    x, y = (absolute(require_kind("gcd", z, "iu", ValueError)) for z in promote("gcd", x1, x2))

    def euclid(state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, y = state
        return select(y != 0, y, x), select(y != 0, elementwise.remainder(x, y), y)

    shape = elementwise.add(x, y).shape
    start = layout.broadcast_to(x, shape), layout.broadcast_to(y, shape)
    return while_loop(lambda state: (state[1] != 0).any(), euclid, start)[0]


def lcm(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The least common multiple of integers."""
    x, y = (absolute(require_kind("lcm", z, "iu", ValueError)) for z in promote("lcm", x1, x2))
    return x * elementwise.divide(y, _safe_divisor(gcd(x, y)))
