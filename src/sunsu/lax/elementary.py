"""The operations of IEEE 754 beyond the everyday ones: half turns, base 2, and one rounding."""

import math
from collections.abc import Sequence

from sunsu.engine.core import Array, ArrayLike, as_array
from sunsu.engine.primitives import elementwise, fused, shape, transcendental
from sunsu.lax.operators import AccuracyMode, Tolerance, log, same_rank
from sunsu.numpy import maths
from sunsu.numpy.operands import converted, require_kind
from sunsu.numpy.slopes import Function, widened, with_slopes

_LN2 = math.log(2)


def _of_reals(name: str, function: Function[Array], *values: ArrayLike) -> Array:
    operands = same_rank(name, *values)
    elementwise.common_type(name, elementwise.REAL, [each.type for each in operands])
    return widened(function, *operands)


def sinpi(x: ArrayLike) -> Array:
    """`sin(pi * x)`, which is exactly zero at whole numbers."""
    return _of_reals("sinpi", maths.sinpi, x)


def cospi(x: ArrayLike) -> Array:
    """`cos(pi * x)`, which is exactly zero halfway between whole numbers."""
    return _of_reals("cospi", maths.cospi, x)


@with_slopes(lambda y, x: math.pi * (1 + y * y))
def _tanpi(x: Array) -> Array:
    return maths.sinpi(x) / maths.cospi(x)


def tanpi(x: ArrayLike) -> Array:
    """`tan(pi * x)`."""
    return _of_reals("tanpi", _tanpi, x)


def asinpi(x: ArrayLike) -> Array:
    """`asin(x) / pi`."""
    return _of_reals("asinpi", lambda x: transcendental.asin(x) / math.pi, x)


def acospi(x: ArrayLike) -> Array:
    """`acos(x) / pi`."""
    return _of_reals("acospi", lambda x: transcendental.acos(x) / math.pi, x)


def atanpi(x: ArrayLike) -> Array:
    """`atan(x) / pi`."""
    return _of_reals("atanpi", lambda x: transcendental.atan(x) / math.pi, x)


def atan2pi(x: ArrayLike, y: ArrayLike) -> Array:
    """`atan2(x, y) / pi`."""
    return _of_reals("atan2pi", lambda x, y: transcendental.atan2(x, y) / math.pi, x, y)


@with_slopes(lambda _, x: _LN2 * transcendental.exp2(x))
def _exp2m1(x: Array) -> Array:
    return elementwise.select(abs(x) < 1, maths.expm1(_LN2 * x), maths.exp2(x) - 1)


def exp2m1(x: ArrayLike) -> Array:
    """`2 ** x - 1`, accurate near zero."""
    return _of_reals("exp2m1", _exp2m1, x)


def log2(x: ArrayLike, *, accuracy: AccuracyMode | Tolerance | None = None) -> Array:
    """The logarithm to base 2."""
    x = require_kind("lax.log2", as_array(x), "fc")
    return widened(lambda x: log(x, accuracy=accuracy) / _LN2, x)


def log2p1(x: ArrayLike) -> Array:
    """`log2(1 + x)`, accurate near zero."""
    return _of_reals("log2p1", lambda x: transcendental.log1p(x) / _LN2, x)


def one_minus_square(x: ArrayLike) -> Array:
    """`1 - x * x`, accurate near 1 and -1."""
    return transcendental.one_minus_square(x)


def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """`a * b + c`, rounded once, in float32 or float64."""
    return fused.fma(*same_rank("fma", a, b, c))


def fmuladd(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """`a * b + c`, rounded once or twice, whichever is faster."""
    return _of_reals("fmuladd", lambda a, b, c: a * b + c, a, b, c)


def polynomial(x: ArrayLike, coeffs: Sequence[ArrayLike], *, unroll: int | None = None) -> Array:
    """The polynomial with these coefficients, constant term first. It is always unrolled."""
    if unroll is not None and unroll < 1:
        raise ValueError(f"lax.polynomial needs a positive unroll, not {unroll}.")
    x, *terms = same_rank("polynomial", x, *coeffs)
    terms = [converted(each, x.dtype, True) if each.weak_type else each for each in terms]
    result = elementwise.common_type("polynomial", "iufc", [each.type for each in (x, *terms)])
    total = terms.pop() if terms else elementwise.like(x, 0)
    for term in reversed(terms):
        total = elementwise.add(elementwise.multiply(total, x), term)
    return shape.broadcast_to(converted(total, result.dtype, result.weak), result.shape)
