"""Operations that rearrange, repeat, join and split arrays."""

import itertools
import math
from collections.abc import Sequence

from sunsu.engine.base.sizes import any_negative
from sunsu.engine.core import Array, ArrayLike, as_array, type_of
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import shape as shapes
from sunsu.numpy import joining
from sunsu.numpy import shapes as rearranging
from sunsu.numpy.aliases import Placement
from sunsu.numpy.operands import as_shape, one_axis, static_int, static_ints


def broadcast(operand: ArrayLike, sizes: Sequence[int], *, out_sharding: Placement = None) -> Array:
    """`operand`, repeated along new leading axes of these sizes."""
    x = as_array(operand)
    result = shapes.broadcast_to(x, as_shape("lax.broadcast", sizes) + x.shape)
    return sharded_as(result, out_sharding)


def broadcast_in_dim(
    operand: ArrayLike,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
    *,
    out_sharding: Placement = None,
) -> Array:
    """`operand`, repeated to fill `shape`. Its axis i becomes `broadcast_dimensions[i]`."""
    x, shape = as_array(operand), as_shape("lax.broadcast_in_dim", shape)
    places = static_ints(broadcast_dimensions, "The dimensions of a broadcast")
    sizes = dict(zip(places, x.shape))
    fits = all(0 <= axis < len(shape) and size in (1, shape[axis]) for axis, size in sizes.items())
    if not fits or not len(places) == len(sizes) == x.ndim:
        raise TypeError(
            f"lax.broadcast_in_dim cannot place the axes of {x.type} at {places} in {shape}: each "
            "needs a distinct axis of its own size, unless that size is 1."
        )
    if x.ndim:
        x = shapes.permute(x, shapes.inverse_permutation(places))
        x = shapes.reshape_to(x, [sizes.get(axis, 1) for axis in range(len(shape))])
    return sharded_as(shapes.unshared(shapes.broadcast_to(x, shape), operand), out_sharding)


def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    """`arr`, broadcast by NumPy's rule to the shape of `like_arr`."""
    return shapes.broadcast_to(as_array(arr), type_of(like_arr).shape)


def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """`x`, with leading axes of size one until it has `rank` axes."""
    return rearranging.with_rank(as_array(x), rank)


def reshape(
    operand: ArrayLike,
    new_sizes: Sequence[int],
    dimensions: Sequence[int] | None = None,
    *,
    out_sharding: Placement = None,
) -> Array:
    """The elements in another shape, after transposing by `dimensions` if it is given."""
    x = as_array(operand) if dimensions is None else transpose(operand, dimensions)
    result = shapes.unshared(shapes.reshape_to(x, as_shape("lax.reshape", new_sizes)), operand)
    return sharded_as(result, out_sharding)


def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """`operand` with a range of its axes merged into one."""
    x = as_array(operand)
    start, stop, _ = slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise ValueError(f"lax.collapse cannot merge axes {start} to {stop} of {x.type}.")
    return shapes.reshape_to(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """`array` with axes of size one at these positions of the result."""
    return rearranging.expand_dims(array, dimensions)


def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """`array` without these axes, which have size one."""
    return rearranging.squeeze(array, dimensions)


def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """The array whose axis i is the axis `permutation[i]` of `operand`."""
    return shapes.permute(as_array(operand), static_ints(permutation, "A permutation of axes"))


def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """`operand`, reversed along these axes."""
    return shapes.reverse(operand, axes=static_ints(dimensions, "The dimensions of rev"))


def pad(
    operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[Sequence[int]]
) -> Array:
    """Pad each axis by (before, after, between elements). Negative amounts at the ends crop."""
    config = tuple(static_ints(amounts, "An amount of padding") for amounts in padding_config)
    if any(len(amounts) != 3 for amounts in config):
        raise ValueError(f"lax.pad needs (low, high, interior) for each axis, not {config}.")
    return shapes.pad(operand, padding_value, config=config)


def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    """The operands, end to end along an axis."""
    if not len(operands):
        raise ValueError("lax.concatenate needs at least one operand.")
    return shapes.concatenate(*operands, axis=static_int(dimension, "The axis of concatenate"))


def stack(operands: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Operands of one shape, side by side along a new axis."""
    if len({type_of(operand).dtype for operand in operands}) > 1:
        raise TypeError("lax.stack needs operands of one dtype.")
    return joining.stack(operands, axis)


def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """Consecutive pieces of these sizes, which add up to the whole axis."""
    x, sizes = as_array(operand), static_ints(sizes, "The sizes of a split")
    axis = one_axis(axis, x.ndim)
    if sum(sizes) != x.shape[axis] or any_negative(sizes):
        raise ValueError(f"lax.split cannot cut axis {axis} of {x.type} into sizes {sizes}.")
    limits = itertools.accumulate(sizes)
    pieces = (shapes.slice_axis(x, axis, limit - size, limit) for size, limit in zip(sizes, limits))
    return [shapes.unshared(piece, x) for piece in pieces]


def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis, each without that axis."""
    return joining.unstack(x, axis=axis)


def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """`operand`, repeated as a whole `reps[i]` times along each axis i."""
    x, reps = as_array(operand), as_shape("lax.tile", reps)
    if len(reps) != x.ndim:
        raise TypeError(f"lax.tile needs one count for each axis of {x.type}, not {reps}.")
    return rearranging.tile(x, reps)
