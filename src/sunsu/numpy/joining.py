"""Joining arrays together and cutting them apart."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from sunsu.engine.base.sizes import is_symbolic_dim, max_dim, min_dim
from sunsu.engine.core import Array, ArrayLike, DTypeLike
from sunsu.engine.guards import keys as key_guard
from sunsu.engine.primitives import shape as layout
from sunsu.numpy.creation import astype
from sunsu.numpy.operands import one_axis, operand, promote, refuse_out, replaced, static_values
from sunsu.numpy.shapes import atleast_3d, ravel, with_rank

Arrays: TypeAlias = Iterable[ArrayLike]  # Or one array, for its slices along the first axis.
Cuts: TypeAlias = ArrayLike | Sequence[ArrayLike]


def _parts(name: str, arrays: Arrays, dtype: DTypeLike | None = None) -> list[Array]:
    parts = [operand(name, each) for each in arrays]
    if not parts:
        raise ValueError(f"{name} needs at least one array.")
    if dtype is not None:
        return [astype(each, dtype) for each in parts]
    return parts if len({each.type.dtype for each in parts}) == 1 else promote(name, *parts)


def concatenate(arrays: Arrays, axis: int | None = 0, dtype: DTypeLike | None = None) -> Array:
    """The arrays joined along an axis that they have, or flattened and then joined."""
    if isinstance(arrays, Array | np.ndarray) and axis is not None and arrays.ndim > 1:
        x = operand("concatenate", arrays) if dtype is None else astype(arrays, dtype)
        axis, shape = one_axis(axis, x.ndim - 1), x.shape[1:]
        return layout.move_axis(x, 0, axis).reshape(replaced(shape, axis, x.shape[0] * shape[axis]))
    parts = _parts("concatenate", arrays, dtype)
    if axis is None:
        parts, axis = list(map(ravel, parts)), 0
    if not parts[0].ndim:
        raise ValueError("Zero-dimensional arrays cannot be concatenated. Use stack.")
    axis = one_axis(axis, parts[0].ndim)
    result = layout.concatenate(*parts, axis=axis) if len(parts) > 1 else layout.distinct(parts[0])
    return key_guard.joined(parts, axis, result)


def concat(arrays: Sequence[ArrayLike], /, *, axis: int | None = 0) -> Array:
    """The array API's name for `concatenate`."""
    return concatenate(arrays, axis)


def stack(arrays: Arrays, axis: int = 0, out: None = None, dtype: DTypeLike | None = None) -> Array:
    """Arrays of one shape, joined along a new axis."""
    refuse_out("stack", out)
    if isinstance(arrays, Array | np.ndarray):
        x = operand("stack", arrays) if dtype is None else astype(arrays, dtype)
        return layout.unshared(layout.move_axis(x, 0, one_axis(axis, x.ndim)), arrays)
    parts = _parts("stack", arrays, dtype)
    shape = parts[0].shape
    if len(shapes := {each.type.shape for each in parts}) > 1:
        raise ValueError(f"stack needs arrays of one shape, got shapes {sorted(shapes)}.")
    axis = one_axis(axis, len(shape) + 1)
    rows = [layout.reshape(each, shape=(*shape[:axis], 1, *shape[axis:])) for each in parts]
    result = layout.concatenate(*rows, axis=axis) if len(rows) > 1 else rows[0]
    return key_guard.joined(parts, axis, result)


def vstack(tup: Arrays, dtype: DTypeLike | None = None) -> Array:
    """The arrays joined along the first axis, with vectors as rows."""
    return concatenate([with_rank(each, 2) for each in _parts("vstack", tup, dtype)])


def hstack(tup: Arrays, dtype: DTypeLike | None = None) -> Array:
    """The arrays joined along the second axis, or end to end if they are vectors."""
    parts = [with_rank(each, 1) for each in _parts("hstack", tup, dtype)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def dstack(tup: Arrays, dtype: DTypeLike | None = None) -> Array:
    """The arrays joined along the third axis."""
    return concatenate([atleast_3d(each) for each in _parts("dstack", tup, dtype)], 2)


def column_stack(tup: Arrays) -> Array:
    """The arrays joined along the second axis, with vectors as columns."""
    parts = _parts("column_stack", tup)
    return concatenate([x.reshape(x.size, 1) if x.ndim < 2 else x for x in parts], 1)


def _block(arrays: object) -> tuple[Array, int]:
    if isinstance(arrays, tuple):
        raise ValueError("block takes nested lists, not tuples.")
    if not isinstance(arrays, list):
        return operand("block", arrays), 0
    if not arrays:
        raise ValueError("block cannot take an empty list.")
    parts, depths = zip(*map(_block, arrays))
    if len(set(depths)) > 1:
        raise ValueError("block needs its lists nested to the same depth throughout.")
    depth = depths[0] + 1
    rank = max(depth, *(each.ndim for each in parts))
    return concatenate([with_rank(each, rank) for each in parts], -depth), depth


def block(arrays: object) -> Array:
    """An array assembled from nested lists of blocks."""
    return layout.unshared(_block(arrays)[0], arrays)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` with `values` joined to its end."""
    return concatenate([arr, values], axis)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along an axis."""
    x = operand("unstack", x)
    return tuple(layout.move_axis(x, one_axis(axis, x.ndim), 0))


def _split(name: str, ary: ArrayLike, cuts: Cuts, axis: int) -> list[Array]:
    x = operand(name, ary)
    axis = one_axis(axis, x.ndim)
    size = x.shape[axis]
    if isinstance(cuts, tuple | list) or getattr(cuts, "ndim", isinstance(cuts, range)):
        known = static_values(cuts, f"The indices of {name}")
        given = (each if is_symbolic_dim(each) else int(each) for each in known)
        ends = (min_dim(at, size) if at >= 0 else max_dim(at + size, 0) for at in given)
        bounds = [0, *ends, size]
        if any(stop < start for start, stop in itertools.pairwise(bounds)):
            raise ValueError(f"{name} needs indices that do not fall, got {cuts}.")
    else:
        count = int(static_values(cuts, f"The number of sections of {name}"))
        if count <= 0 or (size % count and name != "array_split"):
            raise ValueError(f"{name} does not result in an equal division: {size} by {count}.")
        bounds = [part * (size // count) + min_dim(part, size % count) for part in range(count + 1)]
    return [
        layout.unshared(layout.slice_axis(x, axis, *cut), x) for cut in itertools.pairwise(bounds)
    ]


def split(ary: ArrayLike, indices_or_sections: Cuts, axis: int = 0) -> list[Array]:
    """`ary` cut at some indices, or into a number of equal parts."""
    return _split("split", ary, indices_or_sections, axis)


def array_split(ary: ArrayLike, indices_or_sections: Cuts, axis: int = 0) -> list[Array]:
    """Like `split`, but the parts may differ in size by one."""
    return _split("array_split", ary, indices_or_sections, axis)


def vsplit(ary: ArrayLike, indices_or_sections: Cuts) -> list[Array]:
    """`split` along the first axis."""
    return _split("vsplit", ary, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Cuts) -> list[Array]:
    """`split` along the second axis, or the only one."""
    x = operand("hsplit", ary)
    return _split("hsplit", x, indices_or_sections, 0 if x.ndim == 1 else 1)


def dsplit(ary: ArrayLike, indices_or_sections: Cuts) -> list[Array]:
    """`split` along the third axis."""
    return _split("dsplit", ary, indices_or_sections, 2)
