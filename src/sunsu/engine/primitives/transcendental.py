"""Elementary functions, `erf` and the gamma family: more rows of the table in `elementwise`.

Each slope is written so that it keeps its relative accuracy at tiny, huge and saturated operands,
and so that its own derivative does too.
"""

import math
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from sunsu.engine.core import Array, Primitive, Rule
from sunsu.engine.primitives.eager import in_pieces
from sunsu.engine.primitives.elementwise import (
    INEXACT,
    NUMBERS,
    REAL,
    absolute,
    add,
    cast,
    divide,
    elementwise,
    equal,
    imag,
    integer_power,
    less,
    like,
    log,
    make_complex,
    maximum,
    multiply,
    negate,
    real,
    select,
    stop_gradient,
    subtract,
)
from sunsu.engine.primitives.extensions import function_of
from sunsu.engine.primitives.inverse_erf import erf_inv_values
from sunsu.engine.primitives.limits import clamp

__all__ = ["log"]  # Declared beside `power`, whose derivative needs it.


# Eager rules


def in_single_precision(function: Rule) -> Rule:
    """Evaluate 16-bit floats in float32, as compiled code does."""

    def evaluate(*operands: np.ndarray) -> object:
        if operands[0].itemsize == 2:
            operands = tuple(each.astype(np.float32) for each in operands)
        return function(*operands)

    return in_pieces(evaluate)


def in_double_precision(function: Rule) -> Rule:
    return lambda *operands: function(*(each.astype(np.float64) for each in operands))


def from_scipy(name: str) -> Rule:
    """A function of `scipy.special`, in double precision. Only its last operand is complex."""

    def evaluate(*operands: np.ndarray) -> object:
        function = function_of("scipy.special", "scipy.special._special_ufuncs", name)
        *parameters, x = operands
        x = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
        return function(*(p.real.astype(np.float64) for p in parameters), x)

    return evaluate


def _sqrt_values(x: np.ndarray) -> np.ndarray:
    # As in JAX, the root of -1 - 0j is +1j: adding zero clears the sign of a zero.
    return np.sqrt(x + 0 if x.dtype.kind == "c" else x)


def _log1p_values(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy rounds 1 + x first, which loses the real part of a small complex number.
    z = x.astype(np.complex128)
    result, excess = np.array(np.log1p(z)), z.real * (2 + z.real) + z.imag * z.imag
    result.real = np.where(abs(z) < 0.5, np.log1p(excess) / 2, result.real)
    return result


def _atan2_values(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.arctan2(y, x)
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))


def _expm1_values(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.expm1(x)
    return np.where(x.real > 1, np.exp(x) - 1, np.expm1(x))  # NumPy's overflows to NaN.


def _exp2_values(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.exp2(x)
    exponent = x.astype(np.complex128)  # Scaled part by part, so that no infinity meets a zero.
    exponent.real, exponent.imag = exponent.real * math.log(2), exponent.imag * math.log(2)
    return np.exp(exponent)


def _logistic_values(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.reciprocal(x.dtype.type(1) + np.exp(-x))  # 16-bit floats round at each step.
    decay = np.exp(np.where(x.real < 0, x, -x))
    return np.where(x.real < 0, decay, 1) / (1 + decay)


def _sech_squared_values(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "c":
        return np.reciprocal(np.square(np.cosh(x)))
    decay = np.square(np.exp(np.where(x.real < 0, x, -x)))
    return 4 * decay / np.square(1 + decay)


def _lgamma_values(x: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(x), np.inf, from_scipy("gammaln")(x))


def _zeta_values(s: np.ndarray, q: np.ndarray) -> np.ndarray:
    values = np.where((q == np.inf) & (s > 1), 0, from_scipy("zeta")(s, q))
    values = np.where(s == np.inf, np.where(q > 0, q**-s, np.nan), values)
    # At a pole an odd power has opposite limits on the two sides.
    pole = (q <= 0) & (q == np.floor(q)) & (s != 1)
    return np.where(pole, np.where((s > 1) & (s % 2 == 0), np.inf, np.nan), values)


def _polygamma_values(n: np.ndarray, x: np.ndarray) -> np.ndarray:
    higher = (2 * (n % 2) - 1) * from_scipy("gamma")(n + 1) * _zeta_values(n + 1, x)
    values = np.where(n == 0, from_scipy("psi")(x), higher)
    return np.where((n < 0) | (n != np.floor(n)), np.nan, values)


# Slopes


def no_derivative(name: str, operand: str, error: type[Exception] = ValueError) -> Rule:
    def partial(*_: Array, **params: object) -> NoReturn:
        raise error(f"{name} has no derivative with respect to {operand}. Use stop_gradient.")

    return partial


def _unary(
    name: str, function: Rule, slope: Callable[[Array, Array], Array], kinds: str = INEXACT
) -> Primitive:
    """A row whose derivative is `slope(x, y)`, where y is the function's value at x."""
    return elementwise(
        name,
        in_single_precision(function),
        kinds,
        lambda tangent, y, x: multiply(tangent, slope(x, y)),
    )


def _scaled(factor: float, x: Array) -> Array:
    return multiply(like(x, factor), x)


def _one_plus(x: Array) -> Array:
    return add(like(x, 1), x)


def _one_minus(x: Array) -> Array:
    return subtract(like(x, 1), x)


def _square(x: Array) -> Array:
    return integer_power(x, exponent=2)


def _reciprocal(x: Array) -> Array:
    return divide(like(x, 1), x)


def _times_i(z: Array) -> Array:
    return make_complex(negate(imag(z)), real(z))


def _has_minus_sign(x: Array) -> Array:
    """Also for -0.0, which tells the side of a branch cut."""
    return less(add(x, _reciprocal(x)), like(x, 0))


def _folded(x: Array) -> tuple[Array, Array]:
    """Where `|x|` exceeds 1, and `x` with its reciprocal there, whose square is in range."""
    size = absolute(x)
    large = less(like(size, 1), size)
    return large, select(large, _reciprocal(select(large, x, like(x, 1))), x)


def _atan_slope(x: Array) -> Array:
    large, u = _folded(x)
    return divide(select(large, _square(u), like(u, 1)), _one_plus(_square(u)))


def _asinh_slope(x: Array) -> Array:
    large, u = _folded(x)
    left = _has_minus_sign(real(x)) if x.type.kind == "c" else less(x, like(x, 0))
    factor = select(large, select(left, negate(u), u), like(u, 1))
    return multiply(factor, rsqrt(_one_plus(_square(u))))


def _asin_slope(x: Array) -> Array:
    return _asinh_slope(_times_i(x)) if x.type.kind == "c" else rsqrt(one_minus_square(x))


def _acosh_slope(x: Array) -> Array:
    if x.type.kind != "c":
        return multiply(rsqrt(subtract(x, like(x, 1))), rsqrt(_one_plus(x)))
    slope = _times_i(_asin_slope(x))
    return select(_has_minus_sign(imag(x)), slope, negate(slope))


def _atanh_slope(x: Array) -> Array:
    return _atan_slope(_times_i(x)) if x.type.kind == "c" else _reciprocal(one_minus_square(x))


def _tan_slope(x: Array, y: Array) -> Array:
    return sech_squared(_times_i(x)) if x.type.kind == "c" else _one_plus(_square(y))


def _over_square_length(x: Array, y: Array) -> Array:
    """`x / (x * x + y * y)`. Every scale gives the same, so the scale needs no derivative."""
    scale = cast(stop_gradient(maximum(absolute(x), absolute(y))), x.dtype, x.type.weak)
    infinite = equal(scale, like(scale, math.inf))
    x, y = (divide(each, select(infinite, like(scale, 1), scale)) for each in (x, y))
    x, y = (select(infinite, like(each, 1), each) for each in (x, y))
    return divide(divide(x, add(_square(x), _square(y))), scale)


def _erf_slope(x: Array, sign: int) -> Array:
    x = clamp(like(x, -28), x, like(x, 28))  # Beyond, it is zero, and 2x could overflow.
    return _scaled(sign * _ERF_SLOPE, exp(negate(_square(x))))


_ERF_SLOPE = 2 / math.sqrt(math.pi)

exp: Primitive = _unary("exp", np.exp, lambda x, y: y)
exp2: Primitive = _unary("exp2", _exp2_values, lambda x, y: _scaled(math.log(2), y))
expm1: Primitive = _unary("expm1", _expm1_values, lambda x, y: exp(x))
log1p: Primitive = elementwise(
    "log1p", in_single_precision(_log1p_values), INEXACT, lambda t, y, x: divide(t, _one_plus(x))
)
sqrt: Primitive = _unary("sqrt", _sqrt_values, lambda x, y: divide(like(y, 0.5), y))
rsqrt: Primitive = _unary(
    "rsqrt", lambda x: 1 / np.sqrt(x), lambda x, y: _scaled(-0.5, divide(y, x))
)
cbrt: Primitive = _unary(
    "cbrt", np.cbrt, lambda x, y: _scaled(1 / 3, integer_power(y, exponent=-2)), REAL
)

# The factors keep their digits near 1, but their slopes would cancel near 0.
one_minus_square: Primitive = elementwise(
    "one_minus_square",
    None,
    NUMBERS,
    lambda tangent, y, x: multiply(tangent, negate(add(x, x))),
    expand=lambda x: multiply(_one_plus(x), _one_minus(x)),
)

# The slope of `tanh` and of `logistic`. Their results have lost it by the time they round to 1.
sech_squared: Primitive = elementwise(
    "sech_squared",
    in_single_precision(_sech_squared_values),
    INEXACT,
    lambda tangent, y, x: multiply(tangent, multiply(_scaled(-2, tanh(x)), y)),
)
tanh: Primitive = _unary("tanh", np.tanh, lambda x, y: sech_squared(x))
logistic: Primitive = elementwise(
    "logistic",
    _logistic_values,
    INEXACT,
    lambda tangent, y, x: multiply(tangent, _scaled(0.25, sech_squared(_scaled(0.5, x)))),
)

sin: Primitive = _unary("sin", np.sin, lambda x, y: cos(x))
cos: Primitive = _unary("cos", np.cos, lambda x, y: negate(sin(x)))
tan: Primitive = _unary("tan", np.tan, _tan_slope)
asin: Primitive = _unary("asin", np.arcsin, lambda x, y: _asin_slope(x))
acos: Primitive = _unary("acos", np.arccos, lambda x, y: negate(_asin_slope(x)))
atan: Primitive = _unary("atan", np.arctan, lambda x, y: _atan_slope(x))
atan2: Primitive = elementwise(
    "atan2",
    in_single_precision(_atan2_values),
    INEXACT,
    lambda tangent, _, y, x: multiply(tangent, _over_square_length(x, y)),
    lambda tangent, _, y, x: multiply(tangent, negate(_over_square_length(y, x))),
)

sinh: Primitive = _unary("sinh", np.sinh, lambda x, y: cosh(x))
cosh: Primitive = _unary("cosh", np.cosh, lambda x, y: sinh(x))
asinh: Primitive = _unary("asinh", np.arcsinh, lambda x, y: _asinh_slope(x))
acosh: Primitive = _unary("acosh", np.arccosh, lambda x, y: _acosh_slope(x))
atanh: Primitive = _unary("atanh", np.arctanh, lambda x, y: _atanh_slope(x))

erf: Primitive = _unary("erf", from_scipy("erf"), lambda x, y: _erf_slope(x, 1), REAL)
erfc: Primitive = _unary("erfc", from_scipy("erfc"), lambda x, y: _erf_slope(x, -1), REAL)
erf_inv: Primitive = _unary(
    "erf_inv", erf_inv_values, lambda x, y: _scaled(1 / _ERF_SLOPE, exp(_square(y))), REAL
)

lgamma: Primitive = _unary("lgamma", _lgamma_values, lambda x, y: digamma(x), REAL)
digamma: Primitive = _unary(
    "digamma", from_scipy("psi"), lambda x, y: polygamma(like(x, 1), x), REAL
)
polygamma: Primitive = elementwise(
    "polygamma",
    in_double_precision(_polygamma_values),
    REAL,
    no_derivative("polygamma", "its order"),
    lambda tangent, _, n, x: multiply(tangent, polygamma(_one_plus(n), x)),
)
zeta: Primitive = elementwise(
    "zeta",
    in_double_precision(_zeta_values),
    REAL,
    no_derivative("zeta", "the exponent", NotImplementedError),
    lambda tangent, _, s, q: multiply(tangent, multiply(negate(s), zeta(_one_plus(s), q))),
)
