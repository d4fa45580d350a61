"""Tools for elementwise functions whose formulas would lose digits or give NaN if differentiated.

Such a function states its slopes, or is computed in float64, or both.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from sunsu.engine.base import dtypes
from sunsu.engine.base.settings import active, override
from sunsu.engine.base.trees import tree_map
from sunsu.engine.core import Array, PyTree
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.custom.rules import SymbolicZero, zero_from_primal
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives.shape import broadcast_to
from sunsu.engine.transforms.derivatives import jvp
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import converted

Result = TypeVar("Result", Array, tuple[Array, Array])
Function: TypeAlias = Callable[..., Result]

_LONG_POLYNOMIAL = 20  # Terms.


def is_double(x: Array) -> bool:
    return dtypes.real_dtype(x.dtype) == dtypes.F64


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's rule, from the highest power down. The even and odd terms of a long polynomial are
    summed apart, as each step of one chain must wait for the one before."""
    if len(coefficients) >= _LONG_POLYNOMIAL:
        square, lowest_first = x * x, coefficients[::-1]
        even, odd = (polynomial(lowest_first[first::2][::-1], square) for first in (0, 1))
        return odd * x + even
    total = elementwise.like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@standard_modes()
def _unrestricted(function: Function[Result], *operands: Array) -> Result:
    """Call `function` under settings that let the operands' own precision through."""
    if active.settings.jax_enable_x64 or not is_double(operands[-1]):
        return function(*operands)
    with override("jax_enable_x64", True):
        return function(*operands)


def widened(function: Function[Result], *operands: Array, double: bool = False) -> Result:
    """`function` of operands of one dtype, computed in at least float32, or else in float64."""
    dtype, weak = operands[0].dtype, all(each.weak_type for each in operands)
    wide = dtypes.F64 if double or is_double(operands[0]) else dtypes.F32
    wide = dtypes.complex_dtype(wide) if dtype.kind == "c" else wide
    shape = elementwise.broadcast_shape("a special function", [each.type for each in operands])
    result = _unrestricted(function, *(broadcast_to(converted(x, wide), shape) for x in operands))
    narrowed: Result = tree_map(lambda each: converted(each, dtype, weak), result)
    return narrowed


def with_slopes(
    *slopes: Callable[..., PyTree] | None,
) -> Callable[[Function[Result]], Function[Result]]:
    """Give an elementwise function its derivatives: one `slope(result, *operands)` an operand."""

    def decorate(function: Function[Result]) -> Function[Result]:
        wrapped: custom_jvp[Result] = custom_jvp(function)

        def rule(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[PyTree, PyTree]:
            result, total = _unrestricted(wrapped, *primals), None
            for slope, tangent in zip(slopes, tangents, strict=True):
                if slope is not None and not isinstance(tangent, SymbolicZero):
                    factor = _unrestricted(functools.partial(slope, result), *primals)
                    term = tree_map(functools.partial(_scaled, tangent), result, factor)
                    total = term if total is None else tree_map(elementwise.add, total, term)
            return result, zero_from_primal(result) if total is None else total

        wrapped.defjvp(rule, symbolic_zeros=True)
        return wrapped

    return decorate


def _scaled(tangent: Array, result: Array, slope: Array) -> Array:
    return broadcast_to(elementwise.multiply(tangent, slope), result.shape)


def forward_slope(function: Function[Array], position: int) -> Function[Array]:
    """The derivative of an elementwise function by one operand, for use in any mode, to any order.

    One forward pass finds all of it. So reverse mode gets through a `while_loop`, keeps a single
    residual, and never multiplies a zero by the slope of a branch that `where` has discarded.
    """

    def derivative(*operands: Array) -> Array:
        def vary(x: Array) -> Array:
            return function(*operands[:position], x, *operands[position + 1 :])

        x = operands[position]
        slope: Array = jvp(vary, (x,), (broadcast_to(elementwise.like(x, 1), x.shape),))[1]
        return slope

    return lambda *operands: with_forward_slopes(derivative, len(operands))(*operands)


def with_forward_slopes(function: Function[Array], count: int = 1) -> Function[Array]:
    """`function`, with a `forward_slope` for each of its `count` operands."""

    def slope(position: int, result: Array, *operands: Array) -> Array:
        return forward_slope(function, position)(*operands)

    return with_slopes(*(functools.partial(slope, each) for each in range(count)))(function)
