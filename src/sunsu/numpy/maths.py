"""Elementary functions, rounding, and the anatomy of floating-point numbers."""

import math
from collections.abc import Callable

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, Primitive, constant
from sunsu.engine.primitives import elementwise, transcendental
from sunsu.engine.primitives.elementwise import select
from sunsu.engine.primitives.shape import distinct
from sunsu.numpy.arithmetic import inexact_pair
from sunsu.numpy.logic import isfinite, isinf
from sunsu.numpy.operands import (
    converted,
    inexact,
    like,
    numeric,
    operand,
    refuse_out,
    require_kind,
    static_int,
)
from sunsu.numpy.slopes import is_double, with_slopes


def _function(name: str, primitive: Primitive, summary: str) -> Callable[[ArrayLike], Array]:
    def function(x: ArrayLike, /) -> Array:
        return primitive(inexact(name, x))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return function


exp = _function("exp", transcendental.exp, "e to the power `x`.")
exp2 = _function("exp2", transcendental.exp2, "2 to the power `x`.")
expm1 = _function("expm1", transcendental.expm1, "`exp(x) - 1`, accurate near zero.")
log = _function("log", transcendental.log, "The natural logarithm.")
log1p = _function("log1p", transcendental.log1p, "`log(1 + x)`, accurate near zero.")
sqrt = _function("sqrt", transcendental.sqrt, "The square root.")
cbrt = _function("cbrt", transcendental.cbrt, "The cube root.")
sin = _function("sin", transcendental.sin, "The sine.")
cos = _function("cos", transcendental.cos, "The cosine.")
tan = _function("tan", transcendental.tan, "The tangent.")
arcsin = _function("arcsin", transcendental.asin, "The inverse sine.")
arccos = _function("arccos", transcendental.acos, "The inverse cosine.")
arctan = _function("arctan", transcendental.atan, "The inverse tangent.")
sinh = _function("sinh", transcendental.sinh, "The hyperbolic sine.")
cosh = _function("cosh", transcendental.cosh, "The hyperbolic cosine.")
tanh = _function("tanh", transcendental.tanh, "The hyperbolic tangent.")
arcsinh = _function("arcsinh", transcendental.asinh, "The inverse hyperbolic sine.")
arccosh = _function("arccosh", transcendental.acosh, "The inverse hyperbolic cosine.")
arctanh = _function("arctanh", transcendental.atanh, "The inverse hyperbolic tangent.")


def arctan2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The angle of the point (`x2`, `x1`), between -pi and pi."""
    return transcendental.atan2(*inexact_pair("arctan2", x1, x2))


def log2(x: ArrayLike, /) -> Array:
    """The logarithm to base 2."""
    x = inexact("log2", x)
    return log(x) / constant(math.log(2), x.dtype)


def log10(x: ArrayLike, /) -> Array:
    """The logarithm to base 10."""
    x = inexact("log10", x)
    return log(x) / constant(math.log(10), x.dtype)


def _log_of_sum(x: Array, y: Array, log_base: float) -> Array:
    """Choosing the larger operand by `select` keeps every derivative right where they tie."""
    larger = x > y
    high, low = select(larger, x, y), select(larger, y, x)
    gap = low - high
    undefined = (gap != gap) & (x == y)  # Two infinities of one sign.
    gap = select(undefined, like(gap, 0), gap)
    excess = log1p(exp(gap)) if log_base == 1 else log1p(exp2(gap)) / log_base
    result = select(undefined, x + y, high + excess)
    if result.type.kind != "c":
        return result
    half_turn = math.pi / log_base
    phase = (result.imag + half_turn) % (2 * half_turn) - half_turn
    return elementwise.make_complex(result.real, phase)


def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return _log_of_sum(*inexact_pair("logaddexp", x1, x2), 1)


def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log2(2**x1 + 2**x2)`, without overflow."""
    return _log_of_sum(*inexact_pair("logaddexp2", x1, x2), math.log(2))


def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`sqrt(x1**2 + x2**2)`, without overflow."""
    x, y = (require_kind("hypot", z, "f", ValueError) for z in inexact_pair("hypot", x1, x2))
    return _length(x, y)


def _direction(length: Array, x: Array, y: Array) -> Array:
    """`x / length`, from the ratio of the smaller operand to the larger, which stays in range."""
    leads = abs(x) > abs(y)
    larger = select(leads, x, y)
    ratio = select(leads, y, x) / elementwise.replace_zero(larger)
    share = elementwise.sign(larger) * transcendental.rsqrt(1 + ratio * ratio)
    return select(leads, share, share * ratio)


@with_slopes(_direction, lambda length, x, y: _direction(length, y, x))
def _length(x: Array, y: Array) -> Array:
    high, low = elementwise.maximum(abs(x), abs(y)), elementwise.minimum(abs(x), abs(y))
    ratio = low / elementwise.replace_zero(high)
    return select(isinf(x) | isinf(y), like(x, np.inf), high * sqrt(1 + ratio * ratio))


def _half_turns(x: Array) -> tuple[Array, Array]:
    """The exact distance from `x` to the nearest whole number, and -1 to the power of that."""
    whole = elementwise.round_even(x)
    return x - whole, 1 - 2 * abs(whole - 2 * elementwise.round_even(whole / 2))


def _sinpi_slope(result: Array, x: Array) -> Array:
    return math.pi * cospi(x)


@with_slopes(_sinpi_slope)
def sinpi(x: Array) -> Array:
    """`sin(pi x)` for real `x`, with exact zeros."""
    rest, sign = _half_turns(x)
    return select(rest == 0, x * 0, sign * sin(math.pi * rest))


@with_slopes(lambda _, x: -math.pi * sinpi(x))
def cospi(x: Array) -> Array:
    """`cos(pi x)` for real `x`, with exact zeros."""
    rest, sign = _half_turns(x)
    return sin(math.pi * (0.5 * sign - abs(rest) * sign))


def cardinal_sine(x: Array, scale: float, sine: Callable[[Array], Array]) -> Array:
    """`sine(x) / (scale * x)`, where `sine(x)` is `sin(scale * x)`."""
    # Near zero the quotient's derivatives cancel, and those of the Taylor series do not.
    near, infinite = abs(x) < 1 / scale, isinf(x.real)
    squared, series = (scale * select(near, x, like(x, 0))) ** 2, like(x, 1)
    for order in range(20 if is_double(x) else 12, 0, -2):
        series = 1 - squared * series * (1 / (order * (order + 1)))
    far = select(near | infinite, like(x, 1), x)
    return select(near, series, select(infinite, like(x, 0), sine(far) / scale / far))


def _angles(name: str, value: ArrayLike) -> Array:
    """The operand of a function with pi in it. As in JAX, only a scalar stays weakly typed."""
    x = inexact(name, value)
    return converted(x, x.dtype) if x.ndim else x


def sinc(x: ArrayLike, /) -> Array:
    """`sin(pi x) / (pi x)`, which is 1 at zero."""
    x = _angles("sinc", x)
    return cardinal_sine(x, math.pi, sinpi if x.type.kind == "f" else lambda z: sin(math.pi * z))


def deg2rad(x: ArrayLike, /) -> Array:
    """Degrees converted to radians."""
    return _angles("deg2rad", x) * (math.pi / 180)


def rad2deg(x: ArrayLike, /) -> Array:
    """Radians converted to degrees."""
    return _angles("rad2deg", x) * (180 / math.pi)


def floor(x: ArrayLike, /) -> Array:
    """The largest whole number that is not above `x`."""
    x = operand("floor", x)
    return distinct(x) if x.type.kind in "biu" else elementwise.floor(x)


def ceil(x: ArrayLike, /) -> Array:
    """The smallest whole number that is not below `x`."""
    x = operand("ceil", x)
    return distinct(x) if x.type.kind in "biu" else elementwise.ceil(x)


def trunc(x: ArrayLike) -> Array:
    """`x` rounded towards zero."""
    x = operand("trunc", x)
    return distinct(x) if x.type.kind in "biu" else select(x < 0, ceil(x), floor(x))


def rint(x: ArrayLike, /) -> Array:
    """The nearest whole number, in floating point. Halves go to the even one."""
    x = operand("rint", x)
    return converted(x, dtypes.default_float()) if x.type.kind in "biu" else round(x)


def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """`a` rounded to a number of decimal places. Halves go to the even digit."""
    refuse_out("round", out)
    x = require_kind("round", operand("round", a), "iufc", ValueError)
    decimals = static_int(decimals, "The decimals of round")
    if x.type.kind in "iu":
        if decimals < 0:
            raise NotImplementedError("round does not support negative decimals for integers.")
        return distinct(x)
    if x.type.kind == "c":
        return elementwise.make_complex(round(x.real, decimals), round(x.imag, decimals))
    if not decimals:
        return elementwise.round_even(x)
    wide = converted(x, dtypes.F32) if x.dtype == dtypes.F16 else x  # Scaling could overflow.
    scale = 10.0**decimals
    whole = elementwise.round_even(wide * scale)
    # What is too large to scale has no decimals to lose.
    rounded = select(isfinite(whole), whole / scale, elementwise.stop_gradient(wide))
    return converted(rounded, x.dtype, x.weak_type)


def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """The fractional and whole parts of `x`."""
    refuse_out("modf", out)
    x = inexact("modf", x)
    whole = trunc(x)
    finite = select(isinf(x), elementwise.sign(x), x)
    return elementwise.remainder(finite, like(x, 1)), whole


def _bits(x: Array) -> Array:
    return elementwise.bitcast(x, dtype=np.dtype(f"int{8 * x.itemsize}"))


def signbit(x: ArrayLike, /) -> Array:
    """Where the sign bit is set, as it is for -0.0."""
    x = require_kind("signbit", numeric("signbit", x), "iuf", ValueError)
    return (_bits(x) if x.type.kind == "f" else x) < 0


def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The magnitude of `x1` with the sign of `x2`."""
    x, y = inexact_pair("copysign", x1, x2)
    magnitude = abs(require_kind("copysign", x, "f"))
    return converted(select(signbit(y), -magnitude, magnitude), x.dtype, x.weak_type & y.weak_type)


def nextafter(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The floating-point number next to `x` in the direction of `y`."""
    return elementwise.next_after(*inexact_pair("nextafter", x, y))


def spacing(x: ArrayLike, /) -> Array:
    """The step from `x` to the next number away from zero. In float16, NumPy's goes upwards."""
    x = require_kind("spacing", inexact("spacing", x), "f", ValueError)
    if x.dtype == dtypes.F16:
        return select(isinf(x), like(x, np.nan), nextafter(x, like(x, np.inf)) - x)
    gap = nextafter(x, copysign(like(x, np.inf), x)) - x
    smallest = float(dtypes.finfo(x.dtype).smallest_subnormal)  # Compiled, the gap is flushed to 0.
    return select(gap == 0, select(signbit(x), like(x, -smallest), like(x, smallest)), gap)


def _power_of_two(exponent: Array, model: Array) -> Array:
    """An exact power of two in the normal range, built from its bits."""
    limits = dtypes.finfo(model.dtype)
    biased = converted(exponent + (limits.maxexp - 1), np.dtype(f"int{limits.bits}"))
    return elementwise.bitcast(biased << int(limits.nmant), dtype=model.dtype)


def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * 2**x2`, for an integer `x2`."""
    x = require_kind("ldexp", inexact("ldexp", x1), "f", ValueError)
    exponent = require_kind("ldexp", numeric("ldexp", x2), "iu", ValueError)
    exponent, reach = converted(exponent, dtypes.I32), int(dtypes.finfo(x.dtype).maxexp) - 2
    for _ in range(3):  # Three normal factors span the distance between any two floats.
        step = exponent.clip(-reach, reach)
        x, exponent = x * _power_of_two(step, x), exponent - step
    return x


def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """A mantissa, of magnitude in [0.5, 1), and an exponent, with `x == mantissa * 2**exponent`."""
    x = require_kind("frexp", inexact("frexp", x), "f")
    limits = dtypes.finfo(x.dtype)
    digits, subnormal = int(limits.nmant), abs(x) < float(limits.tiny)
    normal = select(subnormal, x * 2.0**digits, x)
    biased = converted((_bits(normal) >> digits) & (2 ** int(limits.nexp) - 1), dtypes.I32)
    exponent = biased - (int(limits.maxexp) - 2)
    exponent = select(subnormal, exponent - digits, exponent)
    exponent = select(isfinite(x) & (x != 0), exponent, like(exponent, 0))
    return ldexp(x, -exponent), exponent
