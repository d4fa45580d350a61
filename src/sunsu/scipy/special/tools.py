"""How the special functions take their operands."""

import sunsu.numpy as jnp
from sunsu.engine.core import Array, ArrayLike
from sunsu.numpy.operands import check_ranks, converted, promote_inexact, require_kind
from sunsu.numpy.slopes import Function, Result, widened


def reals(name: str, *values: ArrayLike) -> list[Array]:
    """The values as arrays of one floating-point dtype."""
    operands = [require_kind(name, each, "f") for each in promote_inexact(name, *values)]
    check_ranks(name, operands)
    return operands


def strong(x: Array) -> Array:
    return converted(x, x.dtype)


def apply_widened(
    name: str, function: Function[Result], *values: ArrayLike, double: bool = False
) -> Result:
    """`function` of real operands of one shape, computed as by `widened`. It is never weak."""
    return widened(function, *map(strong, reals(name, *values)), double=double)


def is_pole(x: Array) -> Array:
    """Where the gamma function has a pole: at zero and the negative integers."""
    return (x <= 0) & (x == jnp.floor(x))
