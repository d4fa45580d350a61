"""Matrix products and their generalisations."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Array, ArrayLike, DTypeLike, as_array
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import cumulative, elementwise, products, shape
from sunsu.numpy.aliases import Placement
from sunsu.numpy.operands import (
    converted,
    countable,
    refuse_order,
    requested_dtype,
    require_kind,
    static_ints,
)
from sunsu.numpy.precision import PrecisionLike, with_precision

DotDimensionNumbers: TypeAlias = tuple[
    tuple[Sequence[int], Sequence[int]], tuple[Sequence[int], Sequence[int]]
]


class RaggedDotDimensionNumbers(NamedTuple):
    """The axes of a product, the one axis of `lhs` that is cut into groups, and the group axis."""

    dot_dimension_numbers: DotDimensionNumbers
    lhs_ragged_dimensions: Sequence[int]
    rhs_group_dimensions: Sequence[int]


def product_operands(
    name: str, lhs: Array, rhs: Array, preferred: DTypeLike | None
) -> tuple[Array, Array, DType]:
    """Operands of one dtype, and the dtype of their product."""
    common = products.common_dtype(lhs, rhs)
    result = common if preferred is None else requested_dtype(name, preferred)
    kinds = dtypes.KINDS[common], dtypes.KINDS[result]
    if kinds[0] in "iu" and kinds[1] in "iu" and result.itemsize < common.itemsize:
        raise TypeError(f"{name}: preferred_element_type {result} is narrower than {common}.")
    if kinds[0] == "c" != kinds[1]:
        raise TypeError(f"{name}: preferred_element_type {result} cannot hold complex products.")
    if kinds[0] != kinds[1]:
        common = result
    return converted(lhs, common, lhs.type.weak), converted(rhs, common, rhs.type.weak), result


def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    *,
    out_sharding: Placement = None,
    reduction_order: object = None,
) -> Array:
    """Multiply, and sum over pairs of axes.

    `dimension_numbers` is ((lhs contracting, rhs contracting), (lhs batch, rhs batch)). The result
    has the batch axes, then the other axes of `lhs`, then the other axes of `rhs`.
    """
    refuse_order("lax.dot_general", reduction_order)
    lhs, rhs, dtype = product_operands(
        "lax.dot_general", as_array(lhs), as_array(rhs), preferred_element_type
    )
    contracting, batch = (
        (static_ints(left, "A dimension number"), static_ints(right, "A dimension number"))
        for left, right in dimension_numbers
    )
    product = functools.partial(products.dot, contracting=contracting, batch=batch)
    result = with_precision(precision, product, lhs, rhs, dtype)
    return sharded_as(converted(result, dtype, lhs.type.weak and rhs.type.weak), out_sharding)


def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Placement = None,
    reduction_order: object = None,
) -> Array:
    """The product of vectors and matrices; with `dimension_numbers`, `dot_general`."""
    refuse_order("lax.dot", reduction_order)
    lhs, rhs = as_array(lhs), as_array(rhs)
    if dimension_numbers is None:
        if not {lhs.ndim, rhs.ndim} <= {1, 2} or lhs.shape[-1] != rhs.shape[0]:
            raise ValueError(f"lax.dot cannot multiply {lhs.type} by {rhs.type} as matrices.")
        dimension_numbers = ((lhs.ndim - 1,), (0,)), ((), ())
    result = dot_general(lhs, rhs, dimension_numbers, precision, preferred_element_type)
    return sharded_as(result, out_sharding)


def batch_matmul(lhs: ArrayLike, rhs: ArrayLike, precision: PrecisionLike = None) -> Array:
    """The products of two stacks of matrices with the same leading axes."""
    lhs, rhs = as_array(lhs), as_array(rhs)
    if lhs.ndim != rhs.ndim or lhs.ndim < 2:
        raise ValueError(f"lax.batch_matmul needs stacks of one rank, not {lhs.type}, {rhs.type}.")
    stack = tuple(range(lhs.ndim - 2))
    return dot_general(lhs, rhs, (((lhs.ndim - 1,), (lhs.ndim - 2,)), (stack, stack)), precision)


def ragged_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: None = None,
    out_sharding: Placement = None,
    reduction_order: object = None,
) -> Array:
    """Multiply consecutive groups of the rows of `lhs` (m, k), each by its matrix in (g, k, n)."""
    refuse_order("lax.ragged_dot", reduction_order)
    numbers = RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), (0,), (0,))
    result = ragged_dot_general(
        lhs, rhs, group_sizes, numbers, precision, preferred_element_type, group_offset
    )
    return sharded_as(result, out_sharding)


def _masked_by_group(lhs: Array, axis: int, sizes: Array, leading: Sequence[int]) -> Array:
    """One copy of `lhs` for each group, on a new first axis, that is zero outside that group."""
    if sizes.ndim > 1 and sizes.shape[:-1] != tuple(lhs.shape[each] for each in leading):
        raise TypeError(
            f"group_sizes {sizes.type} does not match the axes {leading} of {lhs.type}."
        )
    ends = cumulative.cumulative(sizes, axis=sizes.ndim - 1, operation="add", reverse=False)
    places = (*shape.shifted(leading), 0) if sizes.ndim > 1 else (0,)
    outline = [dict(zip(places, sizes.shape)).get(each, 1) for each in range(lhs.ndim + 1)]
    starts, ends = (
        shape.reshape_to(shape.permute(bound, shape.inverse_permutation(places)), outline)
        for bound in (ends - sizes, ends)
    )
    positions = shape.iota_along(sizes.dtype, (1, *lhs.shape), axis + 1)
    inside = (starts <= positions) & (positions < ends)
    return elementwise.select(inside, lhs, elementwise.like(lhs, 0))


def ragged_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    ragged_dot_dimension_numbers: RaggedDotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: None = None,
    out_sharding: Placement = None,
    reduction_order: object = None,
) -> Array:
    """`dot_general` with one axis of `lhs` cut into groups. It costs a whole product per group.

    If that axis is free, each group meets its own slice of `rhs`. If it is contracted, each group
    has its own result, on a new first axis. If it is a batch axis, the groups change nothing.
    """
    refuse_order("lax.ragged_dot_general", reduction_order)
    if group_offset is not None:
        raise NotImplementedError("lax.ragged_dot does not support group_offset.")
    lhs, sizes = as_array(lhs), require_kind("lax.ragged_dot", as_array(group_sizes), "iu")
    numbers, ragged_axes, group_axes = ragged_dot_dimension_numbers
    if len(ragged_axes) != 1 or not 0 <= (ragged := ragged_axes[0]) < lhs.ndim or not sizes.ndim:
        raise TypeError(f"lax.ragged_dot needs sizes for one axis of lhs, not for {ragged_axes}.")
    (left, right), (left_batch, right_batch) = (map(tuple, pair) for pair in numbers)
    free = products.free_axes(lhs.ndim, left, left_batch)
    if len(group_axes) != (ragged in free):
        raise TypeError("lax.ragged_dot: rhs has a group axis just when the ragged axis is free.")
    if ragged in left_batch:
        result = dot_general(lhs, rhs, numbers, precision, preferred_element_type)
        return sharded_as(result, out_sharding)
    peers = free if ragged in free else left
    leading = left_batch + peers[: peers.index(ragged)]
    masked = _masked_by_group(lhs, ragged, countable(sizes), leading)
    contracting = shape.shifted(left) + (0,) * len(group_axes), (*right, *group_axes)
    numbers = contracting, (shape.shifted(left_batch), right_batch)
    result = dot_general(masked, rhs, numbers, precision, preferred_element_type)
    result = result if group_axes else shape.move_axis(result, len(left_batch), 0)
    return sharded_as(result, out_sharding)
