"""Comparisons, logical and bitwise operations, and choosing between arrays by a condition."""

from collections.abc import Sequence
from typing import overload

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, constant
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives import shape as layout
from sunsu.numpy.creation import asarray
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import (
    converted,
    exact,
    filled_like,
    inexact,
    numeric,
    operand,
    pair,
    promote,
    refuse_out,
    require_kind,
    truth,
)


def equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Where `x == y`."""
    return elementwise.equal(*pair("equal", x, y))


def not_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Where `x != y`."""
    return elementwise.not_equal(*pair("not_equal", x, y))


def less(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Where `x < y`."""
    return elementwise.less(*pair("less", x, y))


def less_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Where `x <= y`."""
    return elementwise.less_equal(*pair("less_equal", x, y))


def greater(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Where `x > y`."""
    return elementwise.less(*pair("greater", y, x))


def greater_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Where `x >= y`."""
    return elementwise.less_equal(*pair("greater_equal", y, x))


def logical_and(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Where both are nonzero."""
    return bitwise_and(truth("logical_and", x), truth("logical_and", y))


def logical_or(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Where either is nonzero."""
    return bitwise_or(truth("logical_or", x), truth("logical_or", y))


def logical_xor(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Where exactly one is nonzero."""
    return bitwise_xor(truth("logical_xor", x), truth("logical_xor", y))


def logical_not(x: ArrayLike, /) -> Array:
    """Where `x` is zero."""
    return elementwise.bit_not(truth("logical_not", x))


def bitwise_and(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The bits that are set in both."""
    return elementwise.bit_and(*pair("bitwise_and", x, y))


def bitwise_or(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The bits that are set in either."""
    return elementwise.bit_or(*pair("bitwise_or", x, y))


def bitwise_xor(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The bits that are set in exactly one."""
    return elementwise.bit_xor(*pair("bitwise_xor", x, y))


def invert(x: ArrayLike, /) -> Array:
    """`x` with every bit flipped."""
    return elementwise.bit_not(operand("invert", x))


def left_shift(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The bits of `x` moved up by `y` places."""
    x, y = pair("left_shift", x, y)
    return elementwise.shift_left(numeric("left_shift", x), numeric("left_shift", y))


def right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The bits of `x1` moved down by `x2` places, keeping its sign."""
    x, y = (numeric("right_shift", each) for each in pair("right_shift", x1, x2))
    if x.type.kind == "u":
        return elementwise.shift_right_logical(x, y)
    return elementwise.shift_right_arithmetic(x, y)


def bitwise_count(x: ArrayLike, /) -> Array:
    """The number of bits set in the magnitude of `x`."""
    x = require_kind("bitwise_count", numeric("bitwise_count", x), "iu")
    return converted(elementwise.population_count(abs(x)), dtypes.U8)


def _everywhere(x: Array, answer: bool) -> Array:
    return filled_like(x, answer, dtypes.BOOL, x.shape)


def isnan(x: ArrayLike, /) -> Array:
    """Where `x` is not a number."""
    x = numeric("isnan", x, bools=True)
    return elementwise.not_equal(x, x)


def isfinite(x: ArrayLike, /) -> Array:
    """Where `x` is neither infinite nor NaN."""
    x = numeric("isfinite", x, bools=True)
    if x.type.kind == "c":
        return isfinite(x.real) & isfinite(x.imag)
    return elementwise.is_finite(x) if x.type.kind == "f" else _everywhere(x, True)


def isinf(x: ArrayLike, /) -> Array:
    """Where `x` is infinite."""
    x = numeric("isinf", x, bools=True)
    if x.type.kind == "c":
        return isinf(x.real) | isinf(x.imag)
    return abs(x) == np.inf if x.type.kind == "f" else _everywhere(x, False)


def _is_infinity(name: str, x: ArrayLike, infinity: float, out: None) -> Array:
    refuse_out(name, out)
    x = require_kind(name, operand(name, x), "biuf", ValueError)
    return x == infinity if x.type.kind == "f" else _everywhere(x, False)


def isposinf(x: ArrayLike, /, out: None = None) -> Array:
    """Where `x` is plus infinity."""
    return _is_infinity("isposinf", x, np.inf, out)


def isneginf(x: ArrayLike, /, out: None = None) -> Array:
    """Where `x` is minus infinity."""
    return _is_infinity("isneginf", x, -np.inf, out)


def iscomplex(x: ArrayLike) -> Array:
    """Where `x` has an imaginary part."""
    return operand("iscomplex", x).imag != 0


def isreal(x: ArrayLike) -> Array:
    """Where `x` has no imaginary part."""
    return operand("isreal", x).imag == 0


@standard_modes("a", "b")
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:  # fmt: skip
    """Where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    a, b = pair("isclose", a, b)
    if a.type.kind == "k":
        return a == b
    a, b = inexact("isclose", a), inexact("isclose", b)
    rtol, atol = (converted(operand("isclose", each), b.real.dtype) for each in (rtol, atol))
    close = (a == b) | (isfinite(b) & (abs(a - b) <= atol + rtol * abs(b)))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-05, atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:  # fmt: skip
    """Whether `isclose` holds everywhere."""
    return isclose(a, b, rtol, atol, equal_nan).all()


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether two arrays have the same shape and elements."""
    x, y = asarray(a1), asarray(a2)
    if x.shape != y.shape:
        return constant(False, dtypes.BOOL)
    equal_nan = equal_nan and x.type.kind in "fc"
    return ((x == y) | (isnan(x) & isnan(y)) if equal_nan else x == y).all()


@standard_modes(promoted=("a1", "a2"))
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Whether two arrays broadcast together and then have the same elements."""
    x, y = asarray(a1), asarray(a2)
    if any(m != n and 1 not in (m, n) for m, n in zip(x.shape[::-1], y.shape[::-1])):
        return constant(False, dtypes.BOOL)
    return (x == y).all()


@overload
def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /) -> Array: ...
@overload
def where(
    condition: ArrayLike, /, *, size: int | None = None, fill_value: object = None
) -> tuple[Array, ...]: ...
def where(
    condition: ArrayLike, x: ArrayLike | None = None, y: ArrayLike | None = None, /, *,
    size: int | None = None, fill_value: object = None,
) -> Array | tuple[Array, ...]:  # fmt: skip
    """`x` where `condition` holds and `y` elsewhere. With neither, `nonzero(condition)`."""
    if x is None and y is None:
        return operand("where", condition).nonzero(size=size, fill_value=fill_value)
    if x is None or y is None:
        raise TypeError("where needs both x and y, or neither of them.")
    if size is not None or fill_value is not None:
        raise ValueError("where takes size and fill_value only when it has no x and y.")
    return elementwise.select(truth("where", condition), *pair("where", x, y, any_ranks=True))


def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    """At each position, the choice of the first condition that holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            "select needs as many choices as conditions, and at least one: "
            f"got {len(choicelist)} and {len(condlist)}."
        )
    result, *choices = promote("select", default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = where(condition, choice, result)
    return result


def nan_to_num(
    x: ArrayLike, copy: bool = True, nan: ArrayLike = 0.0, posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:  # fmt: skip
    """`x` with NaN replaced by `nan`, and infinities by the largest finite numbers."""
    x = operand("nan_to_num", x)
    if x.type.kind == "c":
        parts = (nan_to_num(part, copy, nan, posinf, neginf) for part in (x.real, x.imag))
        return elementwise.make_complex(*parts)
    if x.type.kind != "f":
        return layout.distinct(x)
    limits = dtypes.finfo(x.dtype)
    posinf = limits.max if posinf is None else posinf
    neginf = limits.min if neginf is None else neginf
    for found, value in ((isnan(x), nan), (isposinf(x), posinf), (isneginf(x), neginf)):
        x = elementwise.select(found, converted(exact("nan_to_num", value), x.dtype), x)
    return x
