"""Operations that rearrange, repeat, join and split arrays."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sunsu.engine.core import Array, Shape, as_array, type_of
from sunsu.engine.primitives import shape as shapes
from sunsu.numpy.operands import (
    ArrayLike,
    as_shape,
    many_axes,
    one_axis,
    replaced,
    static_int,
    static_ints,
)


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """The shape to which NumPy's rule broadcasts all of these."""
    sizes = [as_shape("lax.broadcast_shapes", each) for each in shapes]
    try:
        return np.broadcast_shapes(*sizes)
    except ValueError:
        raise ValueError(f"Incompatible shapes for broadcasting: {sizes}.") from None


def broadcast(operand: ArrayLike, sizes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """`operand`, repeated along new leading axes of these sizes."""
    x = as_array(operand)
    return shapes.broadcast_to(x, as_shape("lax.broadcast", sizes) + x.shape)


def broadcast_in_dim(
    operand: ArrayLike,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
    *,
    out_sharding: Any = None,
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
    return shapes.unshared(shapes.broadcast_to(x, shape), operand)


def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    """`arr`, broadcast by NumPy's rule to the shape of `like_arr`."""
    return shapes.broadcast_to(as_array(arr), type_of(like_arr).shape)


def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """`x`, with leading axes of size one until it has `rank` axes."""
    x = as_array(x)
    return shapes.reshape_to(x, (1,) * (rank - x.ndim) + x.shape)


def reshape(
    operand: ArrayLike,
    new_sizes: Sequence[int],
    dimensions: Sequence[int] | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The elements in another shape, after transposing by `dimensions` if it is given."""
    x = as_array(operand) if dimensions is None else transpose(operand, dimensions)
    return shapes.unshared(shapes.reshape_to(x, as_shape("lax.reshape", new_sizes)), operand)


def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """`operand` with a range of its axes merged into one."""
    x = as_array(operand)
    start, stop, _ = slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise ValueError(f"lax.collapse cannot merge axes {start} to {stop} of {x.type}.")
    return shapes.reshape_to(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """`array` with axes of size one at these positions of the result."""
    x = as_array(array)
    axes = many_axes(dimensions, x.ndim + len(dimensions))
    return shapes.unshared(shapes.expand_dims(x, axes), x)


def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """`array` without these axes, which have size one."""
    x = as_array(array)
    axes = many_axes(dimensions, x.ndim)
    if any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"lax.squeeze cannot remove axes {axes} of {x.type}: a size is not one.")
    return shapes.squeeze(x, axes)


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
    arrays = [as_array(operand) for operand in operands]
    if len({array.shape for array in arrays}) != 1:
        raise ValueError(f"lax.stack needs arrays of one shape, got {[x.shape for x in arrays]}.")
    axis = one_axis(axis, arrays[0].ndim + 1)
    return shapes.concatenate(*(shapes.expand_dims(array, [axis]) for array in arrays), axis=axis)


def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """Consecutive pieces of these sizes, which add up to the whole axis."""
    x, sizes = as_array(operand), static_ints(sizes, "The sizes of a split")
    axis = one_axis(axis, x.ndim)
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"lax.split cannot cut axis {axis} of {x.type} into sizes {sizes}.")
    limits = itertools.accumulate(sizes)
    pieces = (shapes.slice_axis(x, axis, limit - size, limit) for size, limit in zip(sizes, limits))
    return [shapes.unshared(piece, x) for piece in pieces]


def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis, each without that axis."""
    x = as_array(x)
    axis = one_axis(axis, x.ndim)
    pieces = split(x, [1] * x.shape[axis], axis)
    return tuple(shapes.reshape_to(piece, replaced(x.shape, axis)) for piece in pieces)


def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """`operand`, repeated as a whole `reps[i]` times along each axis i."""
    x, reps = as_array(operand), as_shape("lax.tile", reps)
    if len(reps) != x.ndim:
        raise TypeError(f"lax.tile needs one count for each axis of {x.type}, not {reps}.")
    blocks = shapes.expand_dims(x, range(0, 2 * x.ndim, 2))
    blocks = shapes.broadcast_to(blocks, [size for pair in zip(reps, x.shape) for size in pair])
    sizes = [count * size for count, size in zip(reps, x.shape)]
    return shapes.unshared(shapes.reshape_to(blocks, sizes), x)
