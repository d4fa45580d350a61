"""Elementary and special functions: more rows of the table in `elementwise`."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sunsu.engine.core import Array, Primitive, Rule
from sunsu.engine.primitives.elementwise import (
    INEXACT,
    REAL,
    add,
    divide,
    elementwise,
    integer_power,
    like,
    log,
    multiply,
    negate,
    subtract,
)
from sunsu.engine.primitives.inverse_erf import erf_inv_values

__all__ = ["log"]  # Declared beside `power`, whose derivative needs it.


def in_single_precision(function: Rule) -> Rule:
    """Evaluate 16-bit floats in float32, as compiled code does."""

    def evaluate(*operands: np.ndarray) -> Any:
        if operands[0].itemsize == 2:
            operands = tuple(each.astype(np.float32) for each in operands)
        return function(*operands)

    return evaluate


def from_scipy(name: str) -> Rule:
    """A function of `scipy.special` in double precision. SciPy loads when it is first called."""

    def evaluate(*operands: np.ndarray) -> Any:
        function = getattr(importlib.import_module("scipy.special"), name)
        return function(*(each.astype(np.float64) for each in operands))

    return evaluate


def _sqrt_values(x: np.ndarray) -> np.ndarray:
    # As in JAX, the root of -1 - 0j is +1j: adding zero clears the sign of a zero.
    return np.sqrt(x + 0 if x.dtype.kind == "c" else x)


def _tanh_partial(tangent: Array, y: Array, x: Array) -> Array:
    if y.type.dtype.itemsize == 2:  # With so few bits, only JAX's own order gives its values.
        return multiply(add(tangent, multiply(tangent, y)), _one_minus(y))
    return multiply(tangent, multiply(_one_plus(y), _one_minus(y)))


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


def _digamma_values(x: np.ndarray) -> np.ndarray:
    return np.where(x == 0, np.nan, from_scipy("digamma")(x))


def _lgamma_values(x: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(x), np.inf, from_scipy("gammaln")(x))


def _trigamma(x: Array, _: Array) -> Array:
    # `special` is built on this module, and is only needed for second derivatives of lgamma.
    return importlib.import_module("sunsu.engine.primitives.special").polygamma(like(x, 1), x)


_ERF_SLOPE = 2 / math.sqrt(math.pi)

exp: Primitive = _unary("exp", np.exp, lambda x, y: y)
exp2: Primitive = _unary("exp2", np.exp2, lambda x, y: _scaled(math.log(2), y))
expm1: Primitive = _unary("expm1", np.expm1, lambda x, y: _one_plus(y))
log1p: Primitive = elementwise(
    "log1p", in_single_precision(np.log1p), INEXACT, lambda t, y, x: divide(t, _one_plus(x))
)
sqrt: Primitive = _unary("sqrt", _sqrt_values, lambda x, y: divide(like(y, 0.5), y))
rsqrt: Primitive = _unary(
    "rsqrt", lambda x: 1 / np.sqrt(x), lambda x, y: _scaled(-0.5, divide(y, x))
)
cbrt: Primitive = _unary(
    "cbrt", np.cbrt, lambda x, y: _scaled(1 / 3, integer_power(y, exponent=-2)), REAL
)
logistic: Primitive = elementwise(
    "logistic",
    lambda x: np.reciprocal(x.dtype.type(1) + np.exp(-x)),  # 16-bit floats round at each step.
    INEXACT,
    lambda tangent, y, x: multiply(tangent, multiply(y, _one_minus(y))),
)

sin: Primitive = _unary("sin", np.sin, lambda x, y: cos(x))
cos: Primitive = _unary("cos", np.cos, lambda x, y: negate(sin(x)))
tan: Primitive = _unary("tan", np.tan, lambda x, y: _one_plus(_square(y)))
asin: Primitive = _unary("asin", np.arcsin, lambda x, y: rsqrt(_one_minus(_square(x))))
acos: Primitive = _unary("acos", np.arccos, lambda x, y: negate(rsqrt(_one_minus(_square(x)))))
atan: Primitive = _unary("atan", np.arctan, lambda x, y: _reciprocal(_one_plus(_square(x))))
atan2: Primitive = elementwise(
    "atan2",
    in_single_precision(np.arctan2),
    REAL,
    lambda t, _, y, x: multiply(t, divide(x, add(_square(x), _square(y)))),
    lambda t, _, y, x: multiply(t, divide(negate(y), add(_square(x), _square(y)))),
)

sinh: Primitive = _unary("sinh", np.sinh, lambda x, y: cosh(x))
cosh: Primitive = _unary("cosh", np.cosh, lambda x, y: sinh(x))
tanh: Primitive = elementwise("tanh", in_single_precision(np.tanh), INEXACT, _tanh_partial)
asinh: Primitive = _unary("asinh", np.arcsinh, lambda x, y: rsqrt(_one_plus(_square(x))))
acosh: Primitive = _unary("acosh", np.arccosh, lambda x, y: rsqrt(subtract(_square(x), like(x, 1))))
atanh: Primitive = _unary(
    "atanh", np.arctanh, lambda x, y: _reciprocal(multiply(_one_plus(x), _one_minus(x)))
)

erf: Primitive = _unary(
    "erf", from_scipy("erf"), lambda x, y: _scaled(_ERF_SLOPE, exp(negate(_square(x)))), REAL
)
erfc: Primitive = _unary(
    "erfc", from_scipy("erfc"), lambda x, y: _scaled(-_ERF_SLOPE, exp(negate(_square(x)))), REAL
)
erf_inv: Primitive = _unary(
    "erf_inv", erf_inv_values, lambda x, y: _scaled(1 / _ERF_SLOPE, exp(_square(y))), REAL
)
lgamma: Primitive = _unary("lgamma", _lgamma_values, lambda x, y: digamma(x), REAL)
digamma: Primitive = _unary("digamma", _digamma_values, _trigamma, REAL)
