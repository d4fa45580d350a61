"""XLA's general `gather` and `scatter`, translated into the simpler primitives of those names.

XLA packs the start indices along the last axis of one array, leaves some axes of size one out of
each window, and lets the rest mingle with the batch axes. The primitives take one array for each
indexed axis, and put whole windows after the batch axes.
"""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sunsu.engine.base import dtypes
from sunsu.engine.base.settings import active
from sunsu.engine.core import Array, ArrayLike, ArrayType, Shape, as_array
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import elementwise, indexing, shape
from sunsu.engine.primitives.checks import check_index, expects_in_bounds
from sunsu.lax.conversions import full_like
from sunsu.lax.operators import named
from sunsu.numpy.aliases import Placement
from sunsu.numpy.indexing import Mode, bounds_mode, fill_for, fits
from sunsu.numpy.operands import converted, countable, many_axes, static_ints
from sunsu.numpy.updates import applied_repeatedly


class GatherDimensionNumbers(NamedTuple):
    """How `gather` matches the axes of its operand, its indices and its result."""

    offset_dims: Shape  # The axes of the result that run along a slice.
    collapsed_slice_dims: Shape  # The axes of a slice that the result leaves out.
    start_index_map: Shape  # The axis of the operand for each entry of an index vector.
    operand_batching_dims: Shape = ()  # Axes of the operand that go in step with...
    start_indices_batching_dims: Shape = ()  # ...these axes of the indices.


class ScatterDimensionNumbers(NamedTuple):
    """The fields of `GatherDimensionNumbers`, with the updates in the place of the result."""

    update_window_dims: Shape
    inserted_window_dims: Shape
    scatter_dims_to_operand_dims: Shape
    operand_batching_dims: Shape = ()
    scatter_indices_batching_dims: Shape = ()


class GatherScatterMode(enum.Enum):
    """What happens to a window that lies partly or wholly outside the operand."""

    CLIP = enum.auto()
    FILL_OR_DROP = enum.auto()
    PROMISE_IN_BOUNDS = enum.auto()
    ONE_HOT = enum.auto()

    @staticmethod
    def from_any(s: Mode) -> "GatherScatterMode":
        """The mode of this name. None means `FILL_OR_DROP`."""
        if isinstance(s, GatherScatterMode):
            return s
        if s in (None, "fill", "drop"):
            return GatherScatterMode.FILL_OR_DROP
        if s in ("clip", "promise_in_bounds", "one_hot"):
            return GatherScatterMode[str(s).upper()]
        raise ValueError(f'Unknown mode {s!r}: use "clip", "fill", "drop" or "promise_in_bounds".')


def primitive_mode(mode: Mode) -> str:
    """The primitives' name for a `GatherScatterMode`."""
    if (mode := GatherScatterMode.from_any(mode)) is GatherScatterMode.ONE_HOT:
        raise NotImplementedError('The mode "one_hot" is only for jnp.take_along_axis.')
    return bounds_mode(mode, "drop")


class _Translation(NamedTuple):
    """Dimension numbers and an array of index vectors, in the terms of the primitives."""

    batch: Shape
    indices: list[Array]
    axes: Shape
    kept: Shape  # The axes of the operand that a window keeps in XLA's form.
    order: Shape  # The axes of XLA's result or updates: the batch axes, and then the kept ones.


def _translate(name: str, x: Array, vectors: Array, numbers: Sequence[Shape]) -> _Translation:
    fields = [static_ints(tuple(field), "A dimension number") for field in numbers]
    window, omitted, indexed, paired, partners = fields
    if not vectors.ndim or vectors.type.kind not in "iu":
        raise ValueError(f"{name} needs an integer array of index vectors, not {vectors.type}.")
    batch, rank = vectors.shape[:-1], vectors.ndim - 1 + len(window)

    def distinct(axes: Shape, count: int) -> bool:
        return len(set(axes)) == len(axes) and all(0 <= axis < count for axis in axes)

    def require(condition: bool, rule: str) -> None:
        if not condition:
            raise TypeError(f"{name} of {x.type} at {vectors.type} with {numbers}: {rule}.")

    require(distinct(window, rank), f"the window must lie on distinct axes out of {rank}")
    require(list(window) == sorted(window), "the window's axes must be sorted")
    require(list(omitted) == sorted(omitted), "the omitted axes must be sorted")
    require(distinct(omitted + paired, x.ndim), "omitted and batching axes must be distinct")
    require(distinct(indexed + paired, x.ndim), "indexed and batching axes must be distinct")
    require(distinct(partners, len(batch)), "the indices' batching axes must be distinct")
    require(len(indexed) == vectors.shape[-1], "each entry of an index vector needs one axis")
    require(len(window + omitted + paired) == x.ndim, "each axis of the operand needs one role")
    sizes = [x.shape[axis] for axis in paired], [batch[axis] for axis in partners]
    require(sizes[0] == sizes[1], "batching axes must pair up with equal sizes")
    columns = (shape.slice_axis(vectors, len(batch), i, i + 1) for i in range(len(indexed)))
    indices = [shape.reshape_to(column, batch) for column in columns]
    indices += [indexing.positions_along(axis, batch[axis], len(batch)) for axis in partners]
    kept = tuple(axis for axis in range(x.ndim) if axis not in omitted + paired)
    order = (*(axis for axis in range(rank) if axis not in window), *window)
    return _Translation(batch, indices, indexed + paired, kept, order)


def _check_bounds(x: Array, plan: _Translation, window: Sequence[int], mode: Mode) -> None:
    if active.settings.sunsu_check_bounds and expects_in_bounds(mode):
        for index, axis in zip(plan.indices, plan.axes):
            check_index(index, axis, x.shape[axis], window[axis], wraps=False)


def gather(
    operand: ArrayLike,
    start_indices: ArrayLike,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: Mode = None,
    fill_value: ArrayLike | None = None,
    out_sharding: Placement = None,
) -> Array:
    """Slices of `slice_sizes`, one at each index vector. By default the indices are clipped."""
    x, sizes = as_array(operand), static_ints(slice_sizes, "The slice_sizes of gather")
    plan = _translate("lax.gather", x, as_array(start_indices), dimension_numbers)
    omitted = [axis for axis in range(x.ndim) if axis not in plan.kept]
    if len(sizes) != x.ndim or any(sizes[axis] != min(1, x.shape[axis]) for axis in omitted):
        raise TypeError(
            f"lax.gather needs a slice size for each axis of {x.type}, which is 1 on the collapsed "
            f"and batching axes {omitted}, not {sizes}."
        )
    _check_bounds(x, plan, sizes, mode)
    mode = "promise" if mode is None else primitive_mode(mode)
    result = indexing.gather(x, *plan.indices, axes=plan.axes, sizes=sizes, mode=mode)
    if mode == "drop" and plan.indices:
        pairs = zip(plan.indices, plan.axes)
        tests = [fits(index, x.shape[axis] - sizes[axis]) for index, axis in pairs]
        inside = functools.reduce(elementwise.bit_and, tests)
        inside = shape.reshape_to(inside, inside.shape + (1,) * x.ndim)
        result = elementwise.select(inside, result, fill_for(x, fill_value))
    result = shape.broadcast_to(result, plan.batch + sizes)
    result = shape.reshape_to(result, (*plan.batch, *(sizes[axis] for axis in plan.kept)))
    return sharded_as(shape.permute(result, shape.inverse_permutation(plan.order)), out_sharding)


def index_take(src: ArrayLike, idxs: Sequence[ArrayLike], axes: Sequence[int]) -> Array:
    """The slices at vectors of indices along `axes`, stacked on a new first axis. Indices wrap."""
    x = as_array(src)
    axes = many_axes(axes, x.ndim)
    pairs = zip(idxs, axes, strict=True)
    indices = [countable(as_array(index)) % x.shape[axis] for index, axis in pairs]
    sizes = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    result = indexing.gather(x, *indices, axes=axes, sizes=sizes, mode="promise")
    return shape.squeeze(result, [result.ndim - x.ndim + axis for axis in axes])


def _scatter(
    name: str,
    x: Array,
    vectors: Array,
    updates: Array,
    numbers: Sequence[Shape],
    mode: Mode,
    **params: object,
) -> Array:
    name = f"lax.{name}"
    plan = _translate(name, x, vectors, numbers)
    if updates.ndim != len(plan.order):
        raise TypeError(f"{name} needs updates with {len(plan.order)} axes, not {updates.type}.")
    updates = shape.permute(updates, plan.order)
    batch, kept = updates.shape[: len(plan.batch)], updates.shape[len(plan.batch) :]
    if batch != plan.batch or updates.dtype != x.dtype:
        raise TypeError(
            f"{name} needs updates of {x.dtype} whose batch shape is that of the indices, "
            f"{plan.batch}; got {updates.dtype} and {batch}."
        )
    sizes = dict(zip(plan.kept, kept))
    window = [sizes.get(axis, 1) for axis in range(x.ndim)]
    _check_bounds(x, plan, window, mode)
    mode = primitive_mode(mode)
    if not (x.size and updates.size):
        return shape.distinct(x)
    updates = shape.reshape_to(updates, (*batch, *window))
    if indexing.batch_shape(plan.indices) == batch:
        return indexing.scatter(x, updates, *plan.indices, axes=plan.axes, mode=mode, **params)
    # The index vectors are empty. An extra axis, always indexed at 0, carries the batch shape.
    indices = elementwise.zeros(ArrayType(batch, dtypes.I32)), *plan.indices
    x, updates = shape.expand_dims(x, [0]), shape.expand_dims(updates, [len(batch)])
    axes = (0, *shape.shifted(plan.axes))
    return shape.squeeze(
        indexing.scatter(x, updates, *indices, axes=axes, mode=mode, **params), [0]
    )


def _scattering(name: str, combine: str, docstring: str) -> Callable[..., Array]:
    def function(
        operand: ArrayLike,
        scatter_indices: ArrayLike,
        updates: ArrayLike,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
        out_sharding: Placement = None,
    ) -> Array:
        updates = elementwise.negate(updates) if name == "scatter_sub" else as_array(updates)
        arrays = as_array(operand), as_array(scatter_indices), updates
        unique = bool(unique_indices)
        result = _scatter(name, *arrays, dimension_numbers, mode, combine=combine, unique=unique)
        return sharded_as(result, out_sharding)

    return named(function, name, f"{docstring} By default, windows that do not fit are dropped.")


scatter = _scattering("scatter", "set", "Write the updates at the indices; the last one wins.")
scatter_add = _scattering("scatter_add", "add", "Add the updates at the indices.")
scatter_sub = _scattering("scatter_sub", "add", "Subtract the updates at the indices.")
scatter_mul = _scattering("scatter_mul", "multiply", "Multiply by the updates at the indices.")
scatter_min = _scattering("scatter_min", "minimum", "Keep the least value sent to each place.")
scatter_max = _scattering("scatter_max", "maximum", "Keep the greatest value sent to each place.")


def scatter_apply(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    func: Callable[[Array], Array],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Sequence[int] = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: Mode = None,
    out_sharding: Placement = None,
) -> Array:
    """Apply a scalar function to each element, once for every window that covers it."""
    x = as_array(operand)
    zeros, ones = full_like(x, 0, dtypes.I32), full_like(x, 1, dtypes.I32, update_shape)
    counts = scatter_add(zeros, scatter_indices, ones, dimension_numbers, mode=mode)
    result = converted(applied_repeatedly(func, x, counts), x.dtype, x.weak_type)
    return sharded_as(result, out_sharding)
