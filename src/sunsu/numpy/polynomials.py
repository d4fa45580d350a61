"""Polynomials as vectors of coefficients, highest power first."""

from typing import Any

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.control.scan import scan
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives.elementwise import replace_zero
from sunsu.engine.primitives.linalg.norms import euclidean_norm
from sunsu.engine.primitives.shape import unshared
from sunsu.numpy.creation import asarray, full, ones, zeros
from sunsu.numpy.joining import concatenate, stack
from sunsu.numpy.logic import isfinite, where
from sunsu.numpy.matrices import eye, vander
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import inexact, promote, promote_inexact, static_int, static_values
from sunsu.numpy.products import outer
from sunsu.numpy.ranges import arange
from sunsu.numpy.selection import trim_zeros
from sunsu.numpy.shapes import broadcast_shapes, roll, with_rank
from sunsu.numpy.signals import convolve


def _eigenvalues(a: Array) -> Array:
    from sunsu.numpy.linalg.factors import eigvals  # Linear algebra would slow every start.

    return eigvals(a)


@standard_modes(promoted=("p", "x"))
def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int | None = None) -> Array:
    """The polynomial's value at `x`, by Horner's rule. Over `unroll` terms (16) run in a loop."""
    p, x = promote("polyval", p, x)
    shape = broadcast_shapes(p.shape[1:], x.shape)
    if not len(p):
        return zeros(shape, x.dtype)
    value = full(shape, p[0], x.dtype)  # Starting from zero would make 0 * inf of it.
    if len(p) > (unroll or 16):
        return scan(lambda value, coefficient: (value * x + coefficient, None), value, p[1:])[0]
    for coefficient in p[1:]:
        value = value * x + coefficient
    return value


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The sum of two polynomials."""
    short, long = sorted(promote("polyadd", a1, a2), key=len)
    return unshared(long.at[len(long) - len(short) :].add(short), long)


def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The difference of two polynomials."""
    first, second = promote("polysub", a1, a2)
    return polyadd(first, -second)


def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> Array:
    """The product of two polynomials."""
    factors = promote_inexact("polymul", a1, a2)
    if trim_leading_zeros:
        factors = [trim_zeros(each, "f") for each in factors]
    first, second = (each if each.size else zeros(1, each.dtype) for each in factors)
    return convolve(first, second)


def polydiv(u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """The quotient and remainder of two polynomials, by long division."""
    rest, divisor = promote_inexact("polydiv", u, v)
    terms, dividend = [], rest
    for start in range(len(rest) - len(divisor) + 1):
        terms.append(rest[start] / divisor[0])
        rest = rest.at[start : start + len(divisor)].subtract(terms[-1] * divisor)
    if trim_leading_zeros:
        # An entry is zero if it is within the rounding of all that was subtracted.
        sizes = abs(dividend) + (convolve(abs(stack(terms)), abs(divisor)) if terms else 0)
        rounding = 4 * len(rest) * float(dtypes.finfo(rest.dtype).eps) * sizes
        kept = static_values((abs(rest) > rounding) | ~isfinite(rest), "polydiv")
        rest = rest[kept.argmax() if kept.any() else len(rest) :]
    return stack(terms) if terms else zeros(1, rest.dtype), unshared(rest, dividend)


def _order(name: str, m: int) -> int:
    m = static_int(m, f"The order of {name}")
    if m < 0:
        raise ValueError(f"{name} needs an order that is not negative, got {m}.")
    return m


def _powers(p: Array) -> Array:
    """The numbers from `len(p)` down to 1, along the first axis of `p`."""
    return arange(len(p), 0, -1).astype(p.dtype).reshape(len(p), *[1] * (p.ndim - 1))


def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The mth derivative of a polynomial."""
    p = given = inexact("polyder", p)
    for _ in range(_order("polyder", m)):
        p = p[:-1] * _powers(p[:-1])
    return unshared(p, given)


@standard_modes(promoted=("p", "k"))
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """The mth antiderivative of a polynomial, with `k` as the constants of integration."""
    m = _order("polyint", m)
    p, constants = promote_inexact("polyint", p, 0 if k is None else k)
    if constants.shape not in ((), (1,), (m,)):
        raise ValueError(f"polyint needs one constant or {m} of them, got {constants.type}.")
    given = p
    for constant in full(m, constants):
        p = concatenate([p / _powers(p), constant[None]])
    return unshared(p, given)


@standard_modes()
def poly(seq_of_zeros: ArrayLike) -> Array:
    """The monic polynomial with these roots, or the characteristic polynomial of a matrix."""
    found = with_rank(inexact("poly", seq_of_zeros), 1)
    if found.ndim == 2 and found.shape[0] == found.shape[1] > 0:
        found = _eigenvalues(found)
    if found.ndim != 1:
        raise ValueError(f"poly needs a vector or a square matrix, got {found.type}.")
    result, zero = ones(1, found.dtype), zeros(1, found.dtype)
    for root in found:
        result = concatenate([result, zero]) - root * concatenate([zero, result])
    return result if found.size else result[0]


@standard_modes()
def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Array:
    """The complex roots. Under jit, pass `strip_zeros=False`: a leading zero then gives a NaN."""
    p = with_rank(inexact("roots", p), 1)
    if p.ndim != 1:
        raise ValueError(f"roots needs a vector of coefficients, got {p.type}.")
    if strip_zeros:
        p = trim_zeros(p, "f")
    if p.size < 2:
        return zeros(0, dtypes.complex_dtype(p.dtype))
    leading = where((p == 0).all(), p.size, (p != 0).argmax())
    p = where(leading == p.size, 1, roll(p, -leading))  # Leading zeros turn into roots at zero.
    found = _eigenvalues(eye(p.size - 1, k=-1, dtype=p.dtype).at[0].set(-p[1:] / p[0]))
    if strip_zeros:
        return found
    genuine = arange(found.size) < found.size - leading
    return where(genuine, found[(found == 0).argsort()], complex(np.nan, np.nan))


@standard_modes(promoted=("x", "y"))
def polyfit(
    x: ArrayLike, y: ArrayLike, deg: int, rcond: float | None = None, full: bool = False,
    w: ArrayLike | None = None, cov: bool | str = False,
) -> Any:  # fmt: skip
    """The polynomial of a given degree that fits the points with the least squared error."""
    from sunsu.numpy.linalg.solving import inv, lstsq  # Linear algebra would slow every start.

    terms, (x, y) = _order("polyfit", deg) + 1, promote_inexact("polyfit", x, y)
    weights = ones(x.shape, x.dtype) if w is None else inexact("polyfit", w)
    if x.ndim != 1 or not x.size or y.ndim > 2 or not y.shape[:1] == weights.shape == x.shape:
        raise TypeError(f"polyfit needs a y and a weight for each x: got {x.type} and {y.type}.")
    rcond = len(x) * float(dtypes.finfo(x.dtype).eps) if rcond is None else rcond
    design = vander(x, terms) * weights[:, None]
    scale = replace_zero(euclidean_norm(design, axes=(0,)))  # Equal norms condition it better.
    design = design / scale[None]
    solution, residuals, rank, singular = lstsq(design, (y.T * weights).T, rcond)
    coefficients = (solution.T / scale).T
    if full:
        return coefficients, residuals, rank, singular, asarray(rcond)
    if not cov:
        return coefficients
    covariance = inv(design.T @ design) / outer(scale, scale)
    if cov == "unscaled":
        return coefficients, covariance if y.ndim == 1 else covariance[..., None]
    if len(x) <= terms:
        raise ValueError(f"polyfit needs more than {terms} points to scale the covariance.")
    covariance = covariance[..., None] * (residuals / (len(x) - terms))
    return coefficients, covariance[..., 0] if y.ndim == 1 else covariance
