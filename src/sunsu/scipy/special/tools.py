"""What the special functions share: their operands, polynomials, and derivative rules."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.custom.rules import SymbolicZero
from sunsu.engine.transforms.derivatives import jvp
from sunsu.numpy.operands import ArrayLike, converted, promote_inexact, require_kind

Function: TypeAlias = Callable[..., Any]


def reals(name: str, *values: ArrayLike) -> list[Array]:
    """The values as arrays of one floating-point dtype."""
    return [require_kind(name, each, "f") for each in promote_inexact(name, *values)]


def apply_widened(name: str, function: Function, *values: ArrayLike) -> Any:
    """Apply `function` to real operands of one shape, in float32 if their own dtype is narrower."""
    operands = reals(name, *values)
    dtype = operands[0].dtype
    wide = dtypes.F64 if dtype == dtypes.F64 else dtypes.F32
    result = function(*jnp.broadcast_arrays(*(converted(each, wide) for each in operands)))
    if isinstance(result, tuple):
        return tuple(converted(each, dtype) for each in result)
    return converted(result, dtype)


def is_double(x: Array) -> bool:
    return dtypes.real_dtype(x.dtype) == dtypes.F64


def is_pole(x: Array) -> Array:
    """Where the gamma function has a pole: at zero and the negative integers."""
    return (x <= 0) & (x == jnp.floor(x))


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's rule, from the highest power down."""
    total: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def with_slopes(*slopes: Function | None) -> Callable[[Function], Function]:
    """Give an elementwise function its derivatives: one `slope(result, *operands)` an operand."""

    def decorate(function: Function) -> Function:
        wrapped: Any = custom_jvp(function)

        def rule(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
            result = wrapped(*primals)
            terms = [
                slope(result, *primals) * tangent
                for slope, tangent in zip(slopes, tangents, strict=True)
                if slope is not None and not isinstance(tangent, SymbolicZero)
            ]
            total = functools.reduce(operator.add, terms) if terms else jnp.zeros_like(result)
            return result, jnp.broadcast_to(total, result.shape)

        wrapped.defjvp(rule, symbolic_zeros=True)
        return wrapped

    return decorate


def differentiable_loop(function: Function, count: int) -> Function:
    """Let reverse mode, to any order, through an elementwise function that runs a `while_loop`.

    Each of its `count` slopes is elementwise too, so one forward pass finds all of it.
    """

    def slope(position: int, result: Array, *operands: Array) -> Array:
        def derivative(*args: Array) -> Array:
            def vary(x: Array) -> Array:
                return function(*args[:position], x, *args[position + 1 :])

            return jvp(vary, (args[position],), (jnp.ones_like(args[position]),))[1]

        return differentiable_loop(derivative, count)(*operands)

    return with_slopes(*(functools.partial(slope, each) for each in range(count)))(function)
