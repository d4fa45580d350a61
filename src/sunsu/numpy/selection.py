"""Functions that pick, place, insert and delete elements by index or by mask."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, Axis, DTypeLike, Tracer
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import shape as layout
from sunsu.numpy import indexing
from sunsu.numpy.aliases import Placement
from sunsu.numpy.creation import asarray, astype, full, ones, zeros, zeros_like
from sunsu.numpy.joining import stack
from sunsu.numpy.logic import where
from sunsu.numpy.matrices import refuse_in_place
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import (
    as_shape,
    converted,
    countable,
    many_axes,
    operand,
    refuse_out,
    replaced,
    require_kind,
    static_int,
    static_values,
    truth,
)
from sunsu.numpy.ranges import arange
from sunsu.numpy.reductions import flat_or_axis
from sunsu.numpy.shapes import broadcast_arrays, broadcast_to, moveaxis, ravel, resize, with_rank
from sunsu.numpy.updates import write

Fills: TypeAlias = ArrayLike | tuple[ArrayLike | None, ...] | None  # One, or one for each axis.


def _at_axis(axis: int, index: object) -> tuple[object, ...]:
    return (slice(None),) * axis + (index,)


def take(
    a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: None = None,
    mode: str | None = None, unique_indices: bool = False, indices_are_sorted: bool = False,
    fill_value: ArrayLike | None = None, *, out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """Elements along an axis. Out of bounds, `mode` is 'fill' (the default), 'clip' or 'wrap'."""
    refuse_out("take", out)
    x, axis = flat_or_axis(operand("take", a), axis)
    index = require_kind("take", indexing.as_index("take", indices, x.shape), "iu", ValueError)
    if mode not in (None, "fill", "clip", "wrap"):
        error = NotImplementedError if mode == "raise" else ValueError
        raise error(f"take supports the modes 'fill', 'clip' and 'wrap', not {mode!r}.")
    if index.size and not x.shape[axis]:
        raise IndexError(f"take cannot read from axis {axis} of {x.type}, which is empty.")
    indexing.check_bounds(x, _at_axis(axis, index), mode)
    if mode in (None, "fill"):
        return sharded_as(indexing.read(x, _at_axis(axis, index), "drop", fill_value), out_sharding)
    if mode == "wrap":
        index = countable(index) % x.shape[axis]
    return sharded_as(indexing.read(x, _at_axis(axis, index), "clip", wrap=False), out_sharding)


def _along_axis(name: str, x: Array, indices: ArrayLike, axis: int) -> tuple[object, ...]:
    """An index that takes `index` along `axis` and keeps its place along the others."""
    index = require_kind(name, indexing.as_index(name, indices, x.shape), "iu")
    if index.ndim != x.ndim:
        raise ValueError(f"{name} needs as many axes in the indices as in {x.type}: {index.type}.")
    places = [
        indexing.InBounds(layout.iota_along(layout.counter_dtype(x.shape[other]), x.shape, other))
        for other in range(x.ndim)
        if other != axis
    ]
    return (*places[:axis], index, *places[axis:])


def take_along_axis(
    arr: ArrayLike, indices: ArrayLike, axis: int | None = -1, mode: indexing.Mode = None,
    fill_value: ArrayLike | None = None, *, wrap_negative_indices: bool | None = True,
    out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """For each position on the other axes, the elements at `indices` along `axis`."""
    x, axis = flat_or_axis(operand("take_along_axis", arr), axis)
    wrap = wrap_negative_indices is not False
    index = _along_axis("take_along_axis", x, indices, axis)
    indexing.check_bounds(x, index, mode, wrap)
    if mode == "one_hot":
        mode, fill_value = "fill", 0
    result = indexing.read(x, index, indexing.bounds_mode(mode, "drop"), fill_value, wrap)
    return sharded_as(result, out_sharding)


def put_along_axis(
    arr: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: int | None, inplace: bool = True,
    *, mode: str | None = None,
) -> Array:  # fmt: skip
    """A copy of `arr` with `values` where `take_along_axis` would read."""
    refuse_in_place("put_along_axis", inplace)
    whole = operand("put_along_axis", arr)
    x, axis = flat_or_axis(whole, axis)
    index = _along_axis("put_along_axis", x, indices, axis)
    indexing.check_bounds(x, index, mode)
    return write(x, index, values, "set", indexing.bounds_mode(mode, "drop")).reshape(whole.shape)


def put(
    a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str | None = None, *, inplace: bool = True
) -> Array:
    """A copy of `a` with `v`, repeated as needed, at the flat positions `ind`."""
    refuse_in_place("put", inplace)
    x, index, values = operand("put", a), countable(ravel(ind)), ravel(v)
    if mode not in (None, "clip", "wrap"):
        error = NotImplementedError if mode == "raise" else ValueError
        raise error(f"put supports the modes None, 'clip' and 'wrap', not {mode!r}.")
    if not (x.size and values.size):
        return layout.distinct(x)
    if mode is not None:
        index = index.clip(0, x.size - 1) if mode == "clip" else index % x.size
    return ravel(x).at[index].set(resize(values, index.size)).reshape(x.shape)


def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Array:
    """A copy of `arr` with successive `vals`, repeated as needed, where `mask` holds."""
    refuse_in_place("place", inplace)
    x, chosen, values = operand("place", arr), ravel(truth("place", mask)), ravel(vals)
    if x.size != chosen.size or not values.size:
        raise ValueError(f"place needs a mask of {x.size} elements, and at least one value.")
    taken = astype(values, x.dtype)[(chosen.cumsum() - 1) % values.size]
    return where(chosen, taken, ravel(x)).reshape(x.shape)


def choose(
    a: ArrayLike, choices: Array | Sequence[ArrayLike], out: None = None, mode: str = "raise"
) -> Array:
    """At each position, the element of the choice that `a` numbers."""
    refuse_out("choose", out)
    index, count = require_kind("choose", operand("choose", a), "iu", ValueError), len(choices)
    index = _within("choose", countable(index), count, mode)
    index, *options = broadcast_arrays(index, *choices)
    return take_along_axis(stack(options), index[None], 0, "clip")[0]


def _within(name: str, index: Array, size: int, mode: str) -> Array:
    if mode == "raise":
        known = static_values(index, f"{name} with mode='raise', unlike 'wrap' or 'clip',")
        if ((known < 0) | (known >= size)).any():
            raise ValueError(f"invalid entry in the index of {name}: it must lie in [0, {size}).")
        return index
    if mode not in ("wrap", "clip"):
        raise ValueError(f"{name} supports the modes 'raise', 'wrap' and 'clip', not {mode!r}.")
    return index % size if mode == "wrap" else index.clip(0, size - 1)


def result_size(name: str, size: int | None, mask: Array) -> int:
    """The `size` argument of a function whose result would otherwise depend on `mask`."""
    if size is None:
        return int(np.count_nonzero(static_values(mask, f"{name} without size=")))
    size = static_int(size, f"The size of {name}")
    if size < 0:
        raise ValueError(f"{name} needs a size that is not negative, got {size}.")
    return size


def true_positions(mask: Array, size: int) -> Array:
    """The first `size` positions at which a vector is true, padded with its length."""
    layout.check_positions("A search for true elements", mask.size + 1, dtypes.default_int())
    if not isinstance(mask, Tracer):
        found = np.flatnonzero(np.asarray(mask))[:size]
        return asarray(np.pad(found, (0, size - found.size), constant_values=mask.size))
    slots = where(mask, mask.cumsum() - 1, size)
    return full(size, mask.size, int).at[slots].set(arange(mask.size), wrap_negative_indices=False)


def nonzero(
    a: ArrayLike, *, size: int | None = None, fill_value: Fills = None
) -> tuple[Array, ...]:
    """The index of the nonzero elements. `size` fixes their number, padding with `fill_value`."""
    mask = truth("nonzero", a)
    if not mask.ndim:
        raise ValueError("nonzero needs at least one axis. Call atleast_1d first.")
    fills = fill_value if isinstance(fill_value, tuple) else (fill_value,) * mask.ndim
    if len(fills) != mask.ndim or any(np.ndim(each) for each in fills if each is not None):
        raise ValueError(f"fill_value must be a scalar or {mask.ndim} of them, got {fill_value}.")
    flat = true_positions(ravel(mask), result_size("nonzero", size, mask))
    index = unravel_index(flat, mask.shape) if mask.size else (flat,) * mask.ndim
    found = flat < mask.size
    return tuple(
        where(found, each, 0 if fill is None else fill) for each, fill in zip(index, fills)
    )


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Fills = None) -> Array:
    """The positions of the nonzero elements in the flattened array."""
    return nonzero(ravel(a), size=size, fill_value=fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Fills = None) -> Array:
    """The positions of the nonzero elements, one per row."""
    x = operand("argwhere", a)
    return stack(nonzero(with_rank(x, 1), size=size, fill_value=fill_value), 1)[:, : x.ndim]


def compress(
    condition: ArrayLike, a: ArrayLike, axis: int | None = None, *, size: int | None = None,
    fill_value: ArrayLike = 0, out: None = None,
) -> Array:  # fmt: skip
    """The slices along an axis at which `condition` holds. `size` fixes their number."""
    refuse_out("compress", out)
    mask, (x, axis) = truth("compress", condition), flat_or_axis(operand("compress", a), axis)
    length = x.shape[axis]
    if mask.ndim != 1:
        raise ValueError(f"compress needs a vector as its condition, got {mask.type}.")
    if size is None and static_values(mask, "compress without size=")[length:].any():
        raise ValueError(f"The condition of compress selects beyond the {length} elements.")
    mask, x = mask[:length], x[_at_axis(axis, slice(mask.size))]
    size = result_size("compress", size, mask)
    if size > mask.size:
        raise ValueError(f"compress cannot select {size} elements out of {mask.size}.")
    index = _at_axis(axis, true_positions(mask, size))
    return indexing.read(x, index, "drop", fill_value, wrap=False)


def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0
) -> Array:
    """The elements at which `condition` holds, as a vector. `size` fixes their number."""
    return compress(ravel(condition), ravel(arr), size=size, fill_value=fill_value)


@standard_modes()
def unravel_index(indices: ArrayLike, shape: Any) -> tuple[Array, ...]:
    """Flat positions as an index into an array of this shape. Those out of bounds are clamped."""
    flat = require_kind("unravel_index", operand("unravel_index", indices), "iu")
    sizes = list(shape) if isinstance(shape, tuple | list) or np.ndim(shape) else [shape]
    if any(np.ndim(each) for each in sizes):
        raise ValueError(f"unravel_index needs a sequence of scalars as its shape, got {shape}.")
    dtype, weak = dtypes.result_type(flat, *sizes, return_weak_type_flag=True)
    flat, index = countable(flat), list[Array]()
    if any(isinstance(each, int) and each - 1 > dtypes.iinfo(dtype).max for each in sizes):
        dtype = flat.dtype
    for size in reversed(sizes):
        flat, position = divmod(flat, size)
        index.insert(0, position)
    above = flat > 0
    below = flat < -1 if flat.type.kind == "i" else False
    clamped = (where(above, n - 1, where(below, 0, each)) for each, n in zip(index, sizes))
    return tuple(converted(each, dtype, weak) for each in clamped)


def ravel_multi_index(
    multi_index: Sequence[ArrayLike], dims: Sequence[int], mode: str = "raise", order: str = "C", *,
    dtype: DTypeLike | None = None,
) -> Array:  # fmt: skip
    """An index into an array of shape `dims` as flat positions."""
    name, sizes = "ravel_multi_index", as_shape("ravel_multi_index", dims)
    if len(multi_index) != len(sizes) or order not in ("C", "F"):
        raise ValueError(f"{name} needs an index for each of {sizes}, and order 'C' or 'F'.")
    parts = [require_kind(name, operand(name, each), "iu") for each in multi_index]
    if dtype is None:
        dtype = dtypes.result_type(*parts, int)
    if math.prod(sizes) - 1 > dtypes.iinfo(dtypes.canonicalize_dtype(dtype)).max:
        raise ValueError(f"The positions in shape {sizes} do not fit in {np.dtype(dtype)}.")
    flat = zeros((), dtype)
    for part, size in list(zip(parts, sizes))[:: 1 if order == "C" else -1]:
        part = astype(part, dtype)
        flat = flat * size + (part if mode == "ignore" else _within(name, part, size, mode))
    return flat


def delete(
    arr: ArrayLike, obj: ArrayLike | slice, axis: int | None = None, *,
    assume_unique_indices: bool = False,
) -> Array:  # fmt: skip
    """`arr` without some slices along an axis. Traced indices need `assume_unique_indices`."""
    x, axis = flat_or_axis(operand("delete", arr), axis)
    size = x.shape[axis]
    if not isinstance(obj, slice):
        obj = require_kind("delete", operand("delete", obj), "biu", ValueError)
        if assume_unique_indices and obj.type.kind != "b":
            kept = ones(size, bool).at[obj].set(False, mode="clip")
            return x[_at_axis(axis, true_positions(kept, size - obj.size))]
        obj = static_values(obj, "delete without assume_unique_indices")
    return x[_at_axis(axis, np.delete(np.arange(size), obj))]


def insert(
    arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None
) -> Array:
    """`arr` with `values` inserted before the positions `obj` along an axis."""
    x, axis = flat_or_axis(operand("insert", arr), axis)
    size = x.shape[axis]
    places = arange(*obj.indices(size)) if isinstance(obj, slice) else operand("insert", obj)
    if places.ndim > 1 or (places.size and places.type.kind not in "iu"):
        raise ValueError(f"insert needs a slice, an integer or a vector of them: {places.type}.")
    values = with_rank(astype(values, x.dtype), x.ndim)
    if not places.ndim:
        values = moveaxis(values, 0, axis)
    places = indexing.wrapped(astype(ravel(places), int), size).clip(0, size)
    if places.size == 1:
        places = broadcast_to(places, values.shape[axis])
    count = places.size
    places = places.at[places.argsort()].add(arange(count))
    others = true_positions(ones(size + count, bool).at[places].set(False), size)
    result = zeros_like(x, shape=replaced(x.shape, axis, size + count))
    return result.at[_at_axis(axis, places)].set(values).at[_at_axis(axis, others)].set(x)


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axis = None) -> Array:
    """`filt` without the zeros at its front ('f'), its back ('b') or both."""
    x, trim = operand("trim_zeros", filt), trim.lower()
    if trim not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim_zeros needs trim to be 'f', 'b' or 'fb', got {trim!r}.")
    found, index = (
        static_values(x, "trim_zeros").nonzero() if x.ndim else (),
        [slice(None)] * x.ndim,
    )
    for each in many_axes(axis, x.ndim):
        low, high = (found[each].min(), found[each].max() + 1) if found[each].size else (0, 0)
        index[each] = slice(low if "f" in trim else 0, high if "b" in trim or not high else None)
    return x[tuple(index)]
