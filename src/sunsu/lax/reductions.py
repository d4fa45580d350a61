"""Reductions over axes with the common operations, and their cumulative forms."""

from collections.abc import Callable, Sequence

from sunsu.engine.base import dtypes
from sunsu.engine.base.settings import active
from sunsu.engine.control.associative_scan import prefixes
from sunsu.engine.core import Array, ArrayLike, DTypeLike, as_array, user_source
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import cumulative, reductions
from sunsu.engine.primitives.shape import unshared
from sunsu.lax.operators import named
from sunsu.numpy.aliases import Placement
from sunsu.numpy.maths import logaddexp
from sunsu.numpy.operands import (
    converted,
    refuse_order,
    requested_dtype,
    require_kind,
    static_int,
    static_ints,
)


def _reduce(operation: str, operand: ArrayLike, axes: Sequence[int]) -> Array:
    axes = static_ints(axes, "The axes of a reduction")
    return reductions.reduce(operand, axes=axes, operation=operation)


def _reduction(
    name: str, operation: str, docstring: str
) -> Callable[[ArrayLike, Sequence[int]], Array]:
    def function(operand: ArrayLike, axes: Sequence[int]) -> Array:
        return _reduce(operation, operand, axes)

    return named(function, name, docstring)


reduce_prod = _reduction("reduce_prod", "multiply", "The product over `axes`.")
reduce_and = _reduction("reduce_and", "bit_and", "The bitwise AND over `axes`.")
reduce_or = _reduction("reduce_or", "bit_or", "The bitwise OR over `axes`.")
reduce_xor = _reduction("reduce_xor", "bit_xor", "The bitwise exclusive OR over `axes`.")


def reduce_sum(
    operand: ArrayLike, axes: Sequence[int], *, out_sharding: Placement = None,
    reduction_order: object = None,
) -> Array:  # fmt: skip
    """The sum over `axes`, in the operand's own dtype."""
    refuse_order("lax.reduce_sum", reduction_order)
    x = as_array(operand)
    total = _reduce("add", x, axes)
    is_short = x.dtype in (dtypes.F16, dtypes.BF16)
    if is_short and not active.settings.jax_allow_f16_reductions and total.size != x.size:
        raise ValueError(
            f"{user_source()}: summing a {x.type} is not allowed while jax_allow_f16_reductions "
            "is False. Convert it to float32 first."
        )
    return sharded_as(total, out_sharding)


def reduce_max(
    operand: ArrayLike, axes: Sequence[int], *, out_sharding: Placement = None,
    reduction_order: object = None,
) -> Array:  # fmt: skip
    """The maximum over `axes`, which is the same in any order."""
    return sharded_as(_reduce("maximum", operand, axes), out_sharding)


def reduce_min(operand: ArrayLike, axes: Sequence[int], *, out_sharding: Placement = None) -> Array:
    """The minimum over `axes`."""
    return sharded_as(_reduce("minimum", operand, axes), out_sharding)


def _position_of(operation: str, operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    name = f"lax.arg{operation[:3]}"
    dtype, axis = requested_dtype(name, index_dtype), static_int(axis, f"The axis of {name}")
    if dtypes.KINDS[dtype] not in "iu":
        raise TypeError(f"{name} needs an integer index_dtype, not {dtype}.")
    return reductions.arg_reduce(operand, axis=axis, operation=operation, dtype=dtype)


def argmax(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The first position of the maximum along `axis`."""
    return _position_of("maximum", operand, axis, index_dtype)


def argmin(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The first position of the minimum along `axis`."""
    return _position_of("minimum", operand, axis, index_dtype)


def _running(name: str, operation: str, docstring: str) -> Callable[..., Array]:
    def function(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
        x, axis = require_kind(name, as_array(operand), "uifc"), static_int(axis, "An axis")
        return cumulative.cumulative(x, axis=axis, operation=operation, reverse=bool(reverse))

    return named(function, name, docstring)


cumsum = _running("cumsum", "add", "The running sum along `axis`.")
cumprod = _running("cumprod", "multiply", "The running product along `axis`.")
cummax = _running("cummax", "maximum", "The running maximum along `axis`.")
cummin = _running("cummin", "minimum", "The running minimum along `axis`.")


def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """`log(cumsum(exp(operand)))`, without overflow."""
    x, axis = require_kind("cumlogsumexp", as_array(operand), "fc"), static_int(axis, "An axis")
    if not 0 <= axis < x.ndim:
        raise ValueError(f"cumlogsumexp cannot run along axis {axis} of {x.type}.")
    (result,) = prefixes(lambda a, b: [logaddexp(*a, *b)], [x], axis, bool(reverse))
    return unshared(converted(result, x.dtype, x.type.weak), x)
