"""Rearranging one array: reshaping, permuting, broadcasting, flipping and repeating it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sunsu.engine.base.sizes import any_negative, as_size, is_symbolic_dim
from sunsu.engine.base.sizes import broadcast_shapes as common_shape
from sunsu.engine.core import Array, ArrayLike, Axis, Shape, Tracer, as_array
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.guards import keys as key_guard
from sunsu.engine.primitives import indexing
from sunsu.engine.primitives import shape as layout
from sunsu.numpy.aliases import Placement, ShapeLike
from sunsu.numpy.creation import stretched, zeros
from sunsu.numpy.operands import (
    as_shape,
    converted,
    countable,
    many_axes,
    one_axis,
    operand,
    replaced,
    static_int,
    static_ints,
    static_values,
)
from sunsu.numpy.reductions import flat_or_axis


def reshape(
    a: ArrayLike, shape: ShapeLike, order: str = "C", *, copy: bool | None = None,
    out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """The same elements in another shape. One size may be -1, to be worked out.

    As in JAX, a NumPy array stays one, so that its values are still known under `jit`.
    """
    if isinstance(a, np.ndarray | np.generic) and out_sharding is None:
        return a.reshape(shape, order=order)  # type: ignore[call-overload]
    x, sizes = operand("reshape", a), as_shape("reshape", shape, inferred=True)
    if -1 in sizes:
        known = -math.prod(sizes)
        if sizes.count(-1) > 1 or known <= 0 or x.type.size % known:
            raise TypeError(f"cannot reshape array of shape {x.shape} (size {x.size}) to {sizes}.")
        sizes = replaced(sizes, sizes.index(-1), x.type.size // known)
    if order == "C":
        result = layout.unshared(layout.reshape_to(x, sizes), a)
        result = key_guard.reshaped(x, result) if x.type.kind in "ku" else result
        return sharded_as(result, out_sharding)
    if order == "F":
        return sharded_as(transpose(layout.reshape_to(transpose(x), sizes[::-1])), out_sharding)
    error = NotImplementedError if order in ("A", "K") else ValueError
    raise error(f"Arrays have no memory order to follow: order must be 'C' or 'F', not {order!r}.")


def ravel(a: ArrayLike, order: str = "C", *, out_sharding: Placement = None) -> Array:
    """The elements as a vector."""
    x = operand("ravel", a)
    return sharded_as(reshape(x, x.type.size, order), out_sharding)


def resize(a: ArrayLike, new_shape: ShapeLike) -> Array:
    """The elements in another shape, repeated or cut off as needed."""
    x, shape = ravel(a), as_shape("resize", new_shape, inferred=True)
    if any_negative(shape):
        raise ValueError(f"resize needs sizes that are not negative, got {shape}.")
    size = math.prod(shape)
    if not x.size:
        return zeros(shape, x.dtype)
    return tile(x, -(-size // x.size))[:size].reshape(shape)


def squeeze(a: ArrayLike, axis: Axis = None) -> Array:
    """`a` without some axes of size 1, or without all of them."""
    x = operand("squeeze", a)
    if axis is None:
        # An order comparison, which raises for a symbolic size that only may be 1.
        axis = [each for each, size in enumerate(x.shape) if size and size <= 1]
    axes = many_axes(axis, x.ndim)
    if any(x.shape[each] != 1 for each in axes):
        raise ValueError(f"squeeze cannot remove axis {axis} of {x.type}: its size is not 1.")
    return key_guard.reshaped(x, layout.unshared(layout.squeeze(x, axes), a))


def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Array:
    """`a` with axes of size 1 at these positions of the result."""
    x, axes = operand("expand_dims", a), static_ints(axis, "The axis of expand_dims")
    expanded = layout.expand_dims(x, many_axes(axes, x.ndim + len(axes)))
    return key_guard.reshaped(x, layout.unshared(expanded, a))


def with_rank(x: Array, rank: int) -> Array:
    """`x` with leading axes of size 1, until it has at least `rank` axes."""
    return key_guard.reshaped(x, layout.reshape_to(x, (1,) * (rank - x.ndim) + x.shape))


def _one_or_all(results: list[Array]) -> Any:
    results = list(map(layout.distinct, results))
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: ArrayLike) -> Any:
    """Each argument with at least one axis."""
    return _one_or_all([with_rank(operand("atleast_1d", each), 1) for each in arys])


def atleast_2d(*arys: ArrayLike) -> Any:
    """Each argument with at least two axes."""
    return _one_or_all([with_rank(operand("atleast_2d", each), 2) for each in arys])


def atleast_3d(*arys: ArrayLike) -> Any:
    """Each argument with at least three axes. The third is added last."""
    planes = [with_rank(operand("atleast_3d", each), 2) for each in arys]
    return _one_or_all([x[..., None] if x.ndim == 2 else x for x in planes])


def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """`a` with its axes permuted, or reversed."""
    x = operand("transpose", a)
    rank = x.type.ndim
    order = range(rank - 1, -1, -1) if axes is None else [one_axis(each, rank) for each in axes]
    return layout.unshared(layout.permute(x, order), a)


def permute_dims(a: ArrayLike, /, axes: Sequence[int]) -> Array:
    """`a` with its axes permuted."""
    return transpose(a, axes)


def matrix_transpose(x: ArrayLike, /) -> Array:
    """`x` with its last two axes swapped."""
    x = operand("matrix_transpose", x)
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose needs at least two axes, got {x.type}.")
    return swapaxes(x, -1, -2)


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """`a` with two axes swapped."""
    x = operand("swapaxes", a)
    order, first, second = list(range(x.ndim)), one_axis(axis1, x.ndim), one_axis(axis2, x.ndim)
    order[first], order[second] = second, first
    return layout.unshared(layout.permute(x, order), a)


def moveaxis(a: ArrayLike, source: Axis, destination: Axis) -> Array:
    """`a` with some axes moved, and the others in their order."""
    x = operand("moveaxis", a)
    sources, destinations = many_axes(source, x.ndim), many_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis needs one destination per source: got {source}, {destination}.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources)):
        order.insert(position, axis)
    return layout.unshared(layout.permute(x, order), a)


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """`a` with an axis moved to just before `start`."""
    x = operand("rollaxis", a)
    axis = one_axis(axis, x.ndim)
    start = start if start == x.ndim else one_axis(start, x.ndim)
    return moveaxis(x, axis, start - 1 if start > axis else start)


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape to which these shapes broadcast."""
    found = [as_shape("broadcast_shapes", each) for each in shapes]
    if len(set(found)) == 1:
        return found[0]
    try:
        return common_shape(*found)
    except ValueError:
        raise ValueError(f"Incompatible shapes for broadcasting: {found}.") from None


def broadcast_to(array: ArrayLike, shape: ShapeLike, *, out_sharding: Placement = None) -> Array:
    """`array` repeated along new axes, and along those of size 1, to fill `shape`."""
    x = operand("broadcast_to", array)
    return sharded_as(stretched("broadcast_to", x, as_shape("broadcast_to", shape)), out_sharding)


def broadcast_arrays(*args: ArrayLike) -> list[Array]:
    """The arguments, broadcast to one shape."""
    arrays = [operand("broadcast_arrays", each) for each in args]
    shape = broadcast_shapes(*[each.shape for each in arrays])
    return [layout.unshared(layout.broadcast_to(each, shape), each) for each in arrays]


def flip(m: ArrayLike, axis: Axis = None) -> Array:
    """`m` reversed along some axes, or all of them."""
    x = operand("flip", m)
    axes = tuple(sorted(each for each in many_axes(axis, x.ndim) if x.shape[each] not in (0, 1)))
    return layout.reverse(x, axes=axes) if axes else layout.unshared(x, m)


def fliplr(m: ArrayLike) -> Array:
    """`m` reversed along its second axis."""
    return flip(m, 1)


def flipud(m: ArrayLike) -> Array:
    """`m` reversed along its first axis."""
    return flip(m, 0)


def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """`m` turned by `k` right angles, from the first of `axes` towards the second."""
    x = operand("rot90", m)
    first, second = many_axes(axes, x.ndim)
    turns = static_int(k, "The k of rot90") % 4
    flipped = flip(x, [[], [second], [first, second], [first]][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


def _roll_axis(x: Array, shift: Any, axis: int) -> Array:
    size = x.shape[axis]
    if size and (isinstance(shift, Tracer) or is_symbolic_dim(shift) or is_symbolic_dim(size)):
        steps = converted(countable(as_array(shift)) % size, layout.counter_dtype(2 * size))
        starts = replaced([as_array(0)] * x.ndim, axis, size - steps)
        return indexing.dynamic_slice(layout.concatenate(x, x, axis=axis), starts, x.shape)
    cut = -int(shift) % size if size else 0
    if not cut:
        return x
    parts = layout.slice_axis(x, axis, cut, size), layout.slice_axis(x, axis, 0, cut)
    return layout.concatenate(*parts, axis=axis)


def roll(a: ArrayLike, shift: Any, axis: Axis = None) -> Array:
    """`a` shifted along axes, with the elements that leave one end entering the other."""
    x = operand("roll", a)
    if axis is None:
        return roll(ravel(x), shift, 0).reshape(x.shape)
    shifts = list(shift) if isinstance(shift, tuple | list) or np.ndim(shift) else [shift]
    axes = static_ints(axis, "The axis of roll")
    (count,) = broadcast_shapes(len(shifts), len(axes))
    for step in range(count):
        x = _roll_axis(x, shifts[step % len(shifts)], one_axis(axes[step % len(axes)], x.ndim))
    return layout.unshared(x, a)


def tile(A: ArrayLike, reps: ShapeLike) -> Array:
    """Copies of `A` laid side by side, `reps` times along each axis."""
    counts = as_shape("tile", reps)
    x = with_rank(operand("tile", A), len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape))
    if all(count == 1 for count in counts):
        return layout.unshared(x, A)
    spaced = layout.expand_dims(x, range(0, 2 * x.ndim, 2))
    copies = layout.broadcast_to(spaced, [size for each in pairs for size in each])
    return layout.reshape_to(copies, [count * size for count, size in pairs])


def repeat(
    a: ArrayLike, repeats: ArrayLike, axis: int | None = None, *,
    total_repeat_length: int | None = None, out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """Each element repeated. Traced `repeats` need `total_repeat_length`, the result's size."""
    x, axis = flat_or_axis(operand("repeat", a), axis)
    size = x.shape[axis]
    if total_repeat_length is not None:
        length = static_int(total_repeat_length, "total_repeat_length")
        if not size:
            return sharded_as(zeros(replaced(x.shape, axis, length), x.dtype), out_sharding)
        counts = broadcast_to(countable(ravel(repeats)), size)
        marks = zeros(length, int).at[counts.cumsum()[:-1]].add(1)
        return sharded_as(indexing.take(x, marks.cumsum(), axis), out_sharding)
    if is_symbolic_dim(repeats):
        return sharded_as(_repeat_evenly(x, as_size(repeats), axis), out_sharding)
    known = static_values(repeats, "repeat without total_repeat_length")
    if known.dtype.kind not in "biu" or (known < 0).any():
        raise TypeError(f"repeat needs integer counts that are not negative, got {repeats}.")
    if known.size != 1:
        result = x[(slice(None),) * axis + (np.repeat(np.arange(size), known),)]
        return sharded_as(result, out_sharding)
    return sharded_as(_repeat_evenly(x, int(known.item()), axis), out_sharding)


def _repeat_evenly(x: Array, count: int, axis: int) -> Array:
    size = x.shape[axis]
    spaced = layout.expand_dims(x, [axis + 1])
    copies = layout.broadcast_to(spaced, replaced(x.shape, axis, size, count))
    return layout.reshape_to(copies, replaced(x.shape, axis, size * count))
