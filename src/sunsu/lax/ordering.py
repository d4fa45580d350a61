"""Sorting, and selecting the largest or smallest elements."""

from collections.abc import Sequence
from typing import Any

from sunsu.engine.core import Array, ArrayLike, as_array
from sunsu.engine.primitives import elementwise, shape, sorting
from sunsu.numpy.operands import converted, one_axis, require_kind, static_int


def sort(
    operand: ArrayLike | Sequence[ArrayLike],
    dimension: int = -1,
    is_stable: bool = True,
    num_keys: int = 1,
) -> Any:
    """Sort an array, or several together in the dictionary order of the first `num_keys`.

    The sort is always stable. The two zeros are equal, and NaNs come last.
    """
    arrays = list(map(as_array, operand if isinstance(operand, tuple | list) else [operand]))
    if not arrays:
        raise TypeError("lax.sort needs at least one operand.")
    axis, key_count = one_axis(dimension, arrays[0].ndim), static_int(num_keys, "num_keys")
    results = sorting.sort(*arrays, axis=axis, key_count=key_count)
    return tuple(results) if isinstance(operand, tuple | list) else results[0]


def sort_key_val(
    keys: ArrayLike, values: ArrayLike, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    """The sorted keys, and the values in the same order."""
    return sort((keys, values), dimension)


def top_k(operand: ArrayLike, k: int, *, axis: int = -1, is_stable: bool = True) -> list[Array]:
    """The `k` largest values along `axis` in descending order, and their indices.

    Of equal values, the one with the lower index comes first.
    """
    x, k = as_array(operand), static_int(k, "The k of top_k")
    axis, last = one_axis(axis, x.ndim), x.ndim - 1
    results = sorting.top_k(shape.move_axis(x, axis, last), k=k)
    return [converted(shape.move_axis(y, last, axis), y.dtype, x.type.weak) for y in results]


def approx_max_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Array]:
    """The `k` largest values and their indices. They are exact, which meets any recall target."""
    x = require_kind("lax.approx_max_k", as_array(operand), "f", ValueError)
    if static_int(k, "The k of approx_max_k") < 1 or not 0 < recall_target <= 1:
        raise ValueError(f"Need k > 0 and 0 < recall_target <= 1, not {k} and {recall_target}.")
    return top_k(converted(x, x.dtype), k, axis=reduction_dimension)


def approx_min_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Array]:
    """The `k` smallest values and their indices. They are exact, which meets any recall target."""
    x = require_kind("lax.approx_min_k", as_array(operand), "f", ValueError)
    values, indices = approx_max_k(elementwise.negate(x), k, reduction_dimension, recall_target)
    return [elementwise.negate(values), indices]
