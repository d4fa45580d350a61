"""Reductions over segments: the rows of an array, grouped by an integer label for each."""

from collections.abc import Callable

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, constant
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import elementwise, indexing, reductions, shape
from sunsu.lax.operators import named
from sunsu.lax.scattering import primitive_mode
from sunsu.numpy.aliases import Placement
from sunsu.numpy.indexing import Mode
from sunsu.numpy.operands import converted, countable, operand, require_kind, static_int

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]


def _segment_count(name: str, labels: Array, num_segments: int | Array | None) -> int:
    if num_segments is None:
        num_segments = countable(labels.max()) + 1
    count = static_int(num_segments, f"The result's size (pass num_segments to {name})")
    if count < 0:
        raise ValueError(f"{name} needs num_segments to be at least 0, not {count}.")
    return count


def _reduce_segments(
    operation: str,
    data: Array,
    labels: Array,
    count: int,
    bucket_size: int | None,
    **params: object,
) -> Array:
    row = data.shape[1:]
    start = constant(reductions.identity(operation, data.dtype), data.dtype)
    updates = shape.broadcast_to(converted(data, data.dtype), labels.shape + row)
    if not (count and labels.size):
        return shape.broadcast_to(start, (count, *row))
    indices, extents = [labels], (count, *row)
    if bucket_size is not None:
        positions = shape.reshape_to(shape.iota(dtype=dtypes.I32, size=labels.size), labels.shape)
        indices.insert(0, elementwise.divide(positions, elementwise.like(positions, bucket_size)))
        extents = (-(-labels.size // bucket_size), *extents)
    axes = tuple(range(len(indices)))
    updates = shape.expand_dims(updates, [labels.ndim + axis for axis in axes])
    blank = shape.broadcast_to(start, extents)
    result = indexing.scatter(blank, updates, *indices, axes=axes, combine=operation, **params)
    if bucket_size is None:
        return result
    return reductions.reduce(result, axes=(0,), operation=operation)


def _segment_reduction(name: str, operation: str, noun: str) -> Callable[..., Array]:
    def function(
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: Mode = None,
        out_sharding: Placement = None,
    ) -> Array:
        kinds = "uifc" if operation in ("add", "multiply") else "buifc"
        data = require_kind(name, operand(name, data), kinds)
        labels = require_kind(name, operand(name, segment_ids), "iu")
        if bucket_size is not None and bucket_size < 1:
            raise ValueError(f"{name} needs a positive bucket_size, not {bucket_size}.")
        count = _segment_count(name, labels, num_segments)
        params = {"mode": primitive_mode(mode), "unique": bool(unique_indices)}
        result = _reduce_segments(operation, data, labels, count, bucket_size, **params)
        return sharded_as(result, out_sharding)

    docstring = (
        f"For each segment, the {noun} of the rows of `data` that `segment_ids` assigns to it.\n\n"
        "Labels outside [0, num_segments) are dropped. Under `jit`, `num_segments` must be given.\n"
        "With `bucket_size`, runs of that many rows are reduced first, which limits rounding."
    )
    return named(function, name, docstring)


segment_sum = _segment_reduction("segment_sum", "add", "sum")
segment_prod = _segment_reduction("segment_prod", "multiply", "product")
segment_max = _segment_reduction("segment_max", "maximum", "maximum")
segment_min = _segment_reduction("segment_min", "minimum", "minimum")
