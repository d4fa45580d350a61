"""The ranges of integer expressions, which prove that an index needs no wrapping and no clamp."""

from collections.abc import Sequence
from typing import TypeAlias

from sunsu.engine.compiler.ir.nodes import Expr, Terms

Bounds: TypeAlias = tuple[int, int]  # Inclusive.


def of_sum(terms: Terms, offset: int) -> Bounds:
    """The range of `offset + sum(stride * term)`."""
    low = high = offset
    has_limits = False
    for term, stride in terms:
        low += stride * term.bounds[stride < 0]
        high += stride * term.bounds[stride > 0]
        has_limits |= term.limits is not None
    plain = low, high
    if len(terms) < 2 or not has_limits:
        return plain
    low, high = -_highest({t: -s for t, s in terms}, -offset), _highest(dict(terms), offset)
    return (low, high) if low <= high else plain  # A loop that never runs has an empty range.


def _highest(strides: dict[Expr, int], offset: int) -> int:
    """Replace each counter by its limit, the innermost first, so that `i + j < n` if `j < n - i`.

    This is Fourier-Motzkin elimination, with one inequality on each side of a variable.
    """
    while strides:
        term = max(strides, key=lambda each: each.serial)  # Its limits were made before it.
        stride = strides.pop(term)
        end = int(stride > 0)
        terms, constant = term.limits[end].affine if term.limits else ((), term.bounds[end])
        offset += stride * constant
        for inner, factor in terms:
            strides[inner] = strides.get(inner, 0) + stride * factor
    return offset


def of_operation(name: str, operands: Sequence[Expr]) -> Bounds | None:
    """The range of an operation that commonly makes an index, if it does not overflow."""
    first, last = operands[0].bounds, operands[-1].bounds
    match name:
        case "maximum":
            return max(first[0], last[0]), max(first[1], last[1])
        case "minimum":
            return min(first[0], last[0]), min(first[1], last[1])
        case "add":
            return first[0] + last[0], first[1] + last[1]
        case "subtract":
            return first[0] - last[1], first[1] - last[0]
        case "remainder" if last[0] > 0:
            return 0 if first[0] >= 0 else 1 - last[1], last[1] - 1
        case "bit_and" if last[0] >= 0:
            return 0, last[1]
        case "convert" if operands[0].dtype.kind in "biu":
            return (0, 1) if operands[0].dtype.kind == "b" else first
        case "select":
            return min(operands[1].bounds[0], last[0]), max(operands[1].bounds[1], last[1])
    return None
