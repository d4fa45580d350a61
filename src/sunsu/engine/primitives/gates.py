"""The activations `x * gate(x)`, where the gate rises from 0 to 1: SiLU, GELU and Mish.

As one primitive they are quick to trace, leave one residual, and have their limits at infinity.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, Primitive
from sunsu.engine.primitives.elementwise import (
    INEXACT,
    cast,
    elementwise,
    like,
    maximum,
    minimum,
    multiply,
)
from sunsu.engine.primitives.transcendental import erfc, exp, logistic, sech_squared, tanh

_SCALE, _CUBIC = math.sqrt(8 / math.pi), 0.044715  # Hendrycks and Gimpel (2016).


class _Gate(NamedTuple):
    """A gate, which is exactly 0 or 1 beyond `limit`, and its derivatives within that."""

    limit: float
    value: Callable[[Array], Array]
    slope: Callable[[Array, Array], Array]  # From `x` and the value. May cancel as that nears 1.
    tail_slope: Callable[[Array], Array]  # The same, accurate there too.
    bend: Callable[[Array], Array]  # The derivative of the slope's logarithm.


def _cubic(x: Array) -> Array:
    """GELU's usual (1 + tanh(u)) / 2 cancels on the left. It is the sigmoid of this, 2u."""
    return x * (_SCALE + _SCALE * _CUBIC * (x * x))


def _cubic_slope(x: Array) -> Array:
    return _SCALE + 3 * _SCALE * _CUBIC * (x * x)


def _density(x: Array) -> Array:
    return exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def _mish(x: Array) -> Array:
    """`tanh(softplus(x))`, which is a rational function of `exp(x)`."""
    grown = exp(minimum(x, like(x, 20)))
    excess = grown * (grown + 2)
    return excess / (excess + 2)


def _mish_slope(x: Array) -> Array:
    """`sech(softplus(x))**2 * sigmoid(x)`, in terms of `sigmoid(-x)`, which is `exp(-softplus)`."""
    rest = logistic(-x)
    return (2 * rest / (1 + rest * rest)) ** 2 * logistic(x)


_GATES = {
    "sigmoid": _Gate(
        800,
        logistic,
        lambda x, y: y * (1 - y),
        lambda x: sech_squared(x / 2) / 4,
        lambda x: -tanh(x / 2),
    ),
    "cubic": _Gate(
        30,
        lambda x: logistic(_cubic(x)),
        lambda x, y: y * (1 - y) * _cubic_slope(x),
        lambda x: sech_squared(_cubic(x) / 2) / 4 * _cubic_slope(x),
        lambda x: 6 * _SCALE * _CUBIC * x / _cubic_slope(x) - tanh(_cubic(x) / 2) * _cubic_slope(x),
    ),
    "normal": _Gate(
        40,
        lambda x: 0.5 * erfc(-math.sqrt(0.5) * x),
        lambda x, y: _density(x),
        _density,
        lambda x: -x,
    ),
    "mish": _Gate(
        800,
        _mish,
        lambda x, y: _mish_slope(x),
        _mish_slope,
        lambda x: logistic(-x) - 2 * _mish(x) * logistic(x),
    ),
}


def _above(x: Array, limit: float) -> Array:
    """`x` in at least float32, and finite where the gate is zero."""
    wide = cast(x, dtypes.F32) if x.itemsize == 2 else x
    return maximum(wide, like(wide, -limit))


def _expand(x: Array, *, gate: str, slope: bool) -> Array:
    rules = _GATES[gate]
    above = _above(x, rules.limit)
    value = rules.value(above)
    if not slope:
        return cast(above * value, x.dtype, x.weak_type)
    within = minimum(above, like(above, rules.limit))
    return cast(value + within * rules.slope(within, value), x.dtype, x.weak_type)


def _partial(tangent: Array, result: Array, x: Array, *, gate: str, slope: bool) -> Array:
    if not slope:
        return multiply(tangent, gated(x, gate=gate, slope=True))
    rules = _GATES[gate]
    above = _above(x, rules.limit)
    within = minimum(above, like(above, rules.limit))
    curvature = rules.tail_slope(within) * (2 + within * rules.bend(within))
    return multiply(tangent, cast(curvature, x.dtype, x.weak_type))


# The activation, or with `slope` its derivative.
gated: Primitive = elementwise("gated", None, INEXACT, _partial, expand=_expand)
