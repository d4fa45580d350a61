"""Elementwise operations. Unlike NumPy's, they neither promote dtypes nor add axes.

Operands have one dtype. They are scalars or have one rank, and axes of size one broadcast.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, DTypeLike, as_array
from sunsu.engine.primitives import elementwise, limits, transcendental
from sunsu.engine.primitives.shape import unshared
from sunsu.numpy.operands import converted, requested_dtype, require_kind, static_int

Function = TypeVar("Function", bound=Callable[..., object])
Unary = Callable[[ArrayLike], Array]
Binary = Callable[[ArrayLike, ArrayLike], Array]


class RoundingMethod(enum.IntEnum):
    """Where `round` sends a value that lies halfway between two integers."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


class AccuracyMode(enum.Enum):
    """A request for an implementation of a function. Sunsu has one of each, within a few ulp."""

    HIGHEST = 1
    DEFAULT = 2


class Tolerance(NamedTuple):
    """A bound on the error of a function, which no CPU implementation is chosen by."""

    atol: float = 0.0
    rtol: float = 0.0
    ulps: int = 0


def same_rank(name: str, *values: ArrayLike) -> list[Array]:
    """The values as arrays, if those that are not scalars agree in rank."""
    arrays = [as_array(value) for value in values]
    if len({array.type.ndim for array in arrays} - {0}) > 1:
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise TypeError(
            f"lax.{name} needs operands with the same number of dimensions, got shapes {shapes}. "
            "Add axes with expand_dims, or use the jnp function, which broadcasts."
        )
    return arrays


def named(function: Function, name: str, docstring: str) -> Function:
    """`function`, with the name and docstring of the row that made it."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = docstring
    return function


def unary(name: str, primitive: Callable[[Array], Array], docstring: str) -> Unary:
    """The public form of a primitive with one operand."""

    def function(x: ArrayLike) -> Array:
        return primitive(as_array(x))

    return named(function, name, docstring)


def binary(name: str, primitive: Callable[[Array, Array], Array], docstring: str) -> Binary:
    """The public form of a primitive with two operands."""

    def function(x: ArrayLike, y: ArrayLike) -> Array:
        return primitive(*same_rank(name, x, y))

    return named(function, name, docstring)


def _ordering(name: str, compare: Callable[[Array, Array], Array], docstring: str) -> Binary:
    """Unlike NumPy, `lax` gives complex numbers no order."""
    return binary(name, lambda x, y: compare(require_kind(f"lax.{name}", x, "biuf"), y), docstring)


def _approximated(name: str, docstring: str) -> Callable[..., Array]:
    primitive: Unary = getattr(transcendental, name)

    def function(x: ArrayLike, *, accuracy: AccuracyMode | Tolerance | None = None) -> Array:
        if accuracy is not None and not isinstance(accuracy, AccuracyMode):
            raise NotImplementedError(
                f"lax.{name} has one implementation, so it cannot honour accuracy={accuracy!r}."
            )
        return primitive(x)

    return named(function, name, docstring)


add = binary("add", elementwise.add, "`x + y`.")
sub = binary("sub", elementwise.subtract, "`x - y`.")
div = binary("div", elementwise.divide, "`x / y`. Integers round towards zero.")
rem = binary("rem", elementwise.remainder, "The remainder of `div`, with the sign of `x`.")
max = binary("max", elementwise.maximum, "The larger of `x` and `y`; NaN if either is.")
min = binary("min", elementwise.minimum, "The smaller of `x` and `y`; NaN if either is.")
atan2 = binary("atan2", transcendental.atan2, "The angle of the point (y, x).")
complex = binary("complex", elementwise.make_complex, "`x + y * 1j`.")
eq = binary("eq", elementwise.equal, "`x == y`.")
ne = binary("ne", elementwise.not_equal, "`x != y`.")
lt = _ordering("lt", elementwise.less, "`x < y`.")
le = _ordering("le", elementwise.less_equal, "`x <= y`.")
gt = _ordering("gt", elementwise.greater, "`x > y`.")
ge = _ordering("ge", elementwise.greater_equal, "`x >= y`.")
bitwise_and = binary("bitwise_and", elementwise.bit_and, "`x & y`.")
bitwise_or = binary("bitwise_or", elementwise.bit_or, "`x | y`.")
bitwise_xor = binary("bitwise_xor", elementwise.bit_xor, "`x ^ y`.")
shift_left = binary("shift_left", elementwise.shift_left, "`x << y`.")
shift_right_logical = binary(
    "shift_right_logical", elementwise.shift_right_logical, "`x >> y`, filling with zeros."
)
shift_right_arithmetic = binary(
    "shift_right_arithmetic", elementwise.shift_right_arithmetic, "`x >> y`, copying the top bit."
)

neg = unary("neg", elementwise.negate, "`-x`.")
sign = unary("sign", elementwise.sign, "`x / abs(x)`, with zeros and NaN unchanged.")
floor = unary("floor", elementwise.floor, "The largest whole number that is not above `x`.")
ceil = unary("ceil", elementwise.ceil, "The smallest whole number that is not below `x`.")
is_finite = unary("is_finite", elementwise.is_finite, "Whether `x` is neither infinite nor NaN.")
real = unary("real", elementwise.real, "The real part of a complex array.")
imag = unary("imag", elementwise.imag, "The imaginary part of a complex array.")
bitwise_not = unary("bitwise_not", elementwise.bit_not, "`~x`.")
clz = unary("clz", elementwise.leading_zeros, "The number of zero bits above the highest one.")
population_count = unary("population_count", elementwise.population_count, "The number of 1 bits.")
asin = unary("asin", transcendental.asin, "The inverse sine.")
acos = unary("acos", transcendental.acos, "The inverse cosine.")
atan = unary("atan", transcendental.atan, "The inverse tangent.")
sinh = unary("sinh", transcendental.sinh, "The hyperbolic sine.")
cosh = unary("cosh", transcendental.cosh, "The hyperbolic cosine.")
asinh = unary("asinh", transcendental.asinh, "The inverse hyperbolic sine.")
acosh = unary("acosh", transcendental.acosh, "The inverse hyperbolic cosine.")
atanh = unary("atanh", transcendental.atanh, "The inverse hyperbolic tangent.")

exp = _approximated("exp", "`e ** x`.")
exp2 = _approximated("exp2", "`2 ** x`.")
expm1 = _approximated("expm1", "`exp(x) - 1`, accurate near zero.")
log = _approximated("log", "The natural logarithm.")
log1p = _approximated("log1p", "`log(1 + x)`, accurate near zero.")
sqrt = _approximated("sqrt", "The square root.")
rsqrt = _approximated("rsqrt", "`1 / sqrt(x)`.")
cbrt = _approximated("cbrt", "The cube root.")
sin = _approximated("sin", "The sine.")
cos = _approximated("cos", "The cosine.")
tan = _approximated("tan", "The tangent.")
tanh = _approximated("tanh", "The hyperbolic tangent.")
logistic = _approximated("logistic", "`1 / (1 + exp(-x))`.")


def mul(x: ArrayLike, y: ArrayLike, *, out_dtype: DTypeLike | None = None) -> Array:
    """`x * y`, computed in `out_dtype` if one is given."""
    operands = same_rank("mul", x, y)
    if out_dtype is not None:
        dtype = requested_dtype("lax.mul", out_dtype)
        operands = [converted(each, dtype) for each in operands]
    return elementwise.multiply(*operands)


def mulhi(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The upper half of the double-width product of two integers."""
    x, y = same_rank("mulhi", x, y)
    result = elementwise.common_type("mulhi", elementwise.INTEGERS, [x.type, y.type])
    if x.itemsize == 8:
        return converted(_high_word(x, y), result.dtype, result.weak)
    wide = np.dtype(f"{result.kind}{2 * x.itemsize}")
    product = elementwise.multiply(converted(x, wide), converted(y, wide))
    high = shift_right_logical(product, elementwise.like(product, 8 * x.itemsize))
    return converted(high, result.dtype, result.weak)


def _high_word(x: Array, y: Array) -> Array:
    """Long multiplication in 32-bit digits (Warren, "Hacker's Delight", section 8-2)."""
    half, mask = elementwise.like(x, 32), elementwise.like(x, 0xFFFFFFFF)
    shift = shift_right_arithmetic if x.type.kind == "i" else shift_right_logical
    (x_low, x_high), (y_low, y_high) = ((bitwise_and(z, mask), shift(z, half)) for z in (x, y))
    middle = add(mul(x_high, y_low), shift_right_logical(mul(x_low, y_low), half))
    carry = add(mul(x_low, y_high), bitwise_and(middle, mask))
    return add(mul(x_high, y_high), add(shift(middle, half), shift(carry, half)))


def abs(x: ArrayLike) -> Array:
    """The magnitude of a signed integer, a float or a complex number."""
    return elementwise.absolute(require_kind("lax.abs", as_array(x), "ifc"))


def conj(x: ArrayLike) -> Array:
    """The complex conjugate. A real array becomes complex."""
    x = require_kind("lax.conj", as_array(x), "fc")
    if x.type.kind == "f":
        return converted(x, dtypes.complex_dtype(x.dtype), x.type.weak)
    return elementwise.conjugate(x)


def nextafter(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The float next to `x1` in the direction of `x2`."""
    return elementwise.next_after(*same_rank("nextafter", x1, x2))


def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """The nearest whole number."""
    to_even = RoundingMethod(rounding_method) == RoundingMethod.TO_NEAREST_EVEN
    return elementwise.round_even(x) if to_even else elementwise.round_away(x)


def pow(x: ArrayLike, y: ArrayLike) -> Array:
    """`x ** y`, for an inexact `x` and a `y` that has its dtype or is an integer."""
    x, y = same_rank("pow", x, y)
    if y.type.kind in "iu" and x.type.kind in "fc":
        # With a base of 1 under a zero exponent, the derivative there is 0 even where x is.
        x = elementwise.select(eq(y, elementwise.like(y, 0)), elementwise.like(x, 1), x)
        y = converted(y, x.dtype, y.type.weak)
    return elementwise.power(x, y)


def integer_pow(x: ArrayLike, y: int) -> Array:
    """`x ** y` by repeated multiplication, for a fixed integer `y`."""
    return elementwise.integer_power(x, exponent=static_int(y, "The exponent of integer_pow"))


def square(x: ArrayLike) -> Array:
    """`x * x`."""
    return elementwise.integer_power(x, exponent=2)


def reciprocal(x: ArrayLike) -> Array:
    """`1 / x`."""
    return elementwise.integer_power(x, exponent=-1)


def _scalar_or_shaped(name: str, role: str, value: Array, model: Array) -> None:
    if value.shape not in ((), model.shape):
        raise TypeError(
            f"lax.{name} needs its {role} to be a scalar or to have the shape {model.shape}, "
            f"not {value.shape}."
        )


def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x`, raised to `min` and then lowered to `max`."""
    low, x, high = as_array(min), as_array(x), as_array(max)
    _scalar_or_shaped("clamp", "min", low, x)
    _scalar_or_shaped("clamp", "max", high, x)
    return limits.clamp(low, x, high)


def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """`on_true` where `pred` holds, otherwise `on_false`. The two have one shape and dtype."""
    return select_n(pred, on_false, on_true)


def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """For each element, the case that `which` numbers. Numbers out of range are clipped."""
    if not cases:
        raise ValueError("lax.select_n needs at least one case.")
    which, arrays = require_kind("lax.select_n", as_array(which), "bui"), list(map(as_array, cases))
    if not all(each.type.matches(arrays[0].type) for each in arrays):
        listed = ", ".join(str(each.type) for each in arrays)
        raise TypeError(
            f"lax.select needs cases of the same shapes and same dtypes, got {listed}. "
            "jnp.where broadcasts and promotes them."
        )
    _scalar_or_shaped("select", "predicate", which, arrays[0])
    if which.type.kind != "b":
        return unshared(_bisect(which, arrays[: int(np.iinfo(which.dtype).max) + 1], 0), arrays[0])
    if len(arrays) > 2:
        raise TypeError(f"A boolean cannot select among {len(arrays)} cases.")
    return elementwise.select(which, arrays[-1], arrays[0])


def _bisect(which: Array, cases: list[Array], first: int) -> Array:
    if len(cases) == 1:
        return cases[0]
    half = len(cases) // 2
    lower = elementwise.less(which, elementwise.like(which, first + half))
    return elementwise.select(
        lower, _bisect(which, cases[:half], first), _bisect(which, cases[half:], first + half)
    )
