"""`ref[index]`: how the indexing of a reference differs from that of the array that it holds.

As in JAX, a Python integer out of bounds is an error, a traced one is clamped even in a write, and
a value must have the dtype of the reference. Here the value may also broadcast.
"""

import numpy as np

from sunsu.engine import core
from sunsu.engine.core import Array, ArrayLike, ConcreteArray, Shape, Tracer, user_source
from sunsu.engine.core.concrete import with_placement
from sunsu.numpy.creation import stretched
from sunsu.numpy.indexing import check_bounds, expand, getitem, select
from sunsu.numpy.operands import converted, exact
from sunsu.numpy.updates import write

# For each kind of Python scalar or weak value, the kinds of reference that can take it.
_TAKERS = {"b": "biufc", "i": "iufc", "u": "iufc", "f": "fc", "c": "c"}


class OutOfBoundsError(IndexError, ValueError):
    """A Python integer lies outside the axis of a reference that it indexes."""


def is_whole(index: object) -> bool:
    """Whether `index` is one of the ways to name all elements."""
    return index is ... or index is None or (type(index) is tuple and not index)


def _checked_entries(shape: Shape, index: object) -> list[object]:
    sizes, entries, _ = expand(index, shape)
    written = [x for x in (index if type(index) is tuple else [index]) if type(x) is int]
    for entry, size in zip((each for each in entries if each is not None), sizes):
        if type(entry) is int and not -size <= entry < size and entry in written:
            raise OutOfBoundsError(
                f"{user_source()}: the index {entry} is out of bounds for an axis of size {size}, "
                f"in a reference of shape {shape}."
            )
    return entries


def shape_of_part(shape: Shape, index: object) -> Shape:
    """The shape of what `index` picks."""
    _checked_entries(shape, index)
    return select(expand(index, shape)).shape


def part(contents: Array, index: object) -> Array:
    """The elements at `index`. Sharing their buffer would make the next write copy all of it."""
    if is_whole(index):
        return contents
    _checked_entries(contents.shape, index)
    found = getitem(contents, index)
    if (
        type(found) is ConcreteArray
        and found.size < contents.size
        and found.buffer.base is not None
    ):
        return with_placement(found.type, np.require(found.buffer, None, "O"), found.placement)
    return found


def _of_dtype(contents: Array, value: ArrayLike) -> Array:
    given = exact("A write to a reference", value)
    adapts = given.type.weak or type(value) is bool
    if given.dtype != contents.dtype and not (
        adapts and contents.type.kind in _TAKERS[given.type.kind]
    ):
        raise ValueError(
            f"{user_source()}: a {core.type_of(value)} cannot be written to a reference of dtype "
            f"{contents.dtype}. Convert it with astype."
        )
    return converted(given, contents.dtype)


def updated_part(contents: Array, index: object, value: ArrayLike, combine: str) -> Array:
    """`contents`, with `value` combined into the elements at `index`."""
    value = _of_dtype(contents, value)
    if is_whole(index):
        value = stretched("A write to a reference", value, contents.shape)
        if combine == "set":
            return value
        if isinstance(contents, Tracer) and contents.type.kind != "b":
            return contents + value  # Of a gradient, the compiler adds only the rows that it has.
        index = ...
    entries = _checked_entries(contents.shape, index)
    check_bounds(contents, index)
    has_arrays = any(isinstance(entry, Array) and entry.ndim for entry in entries)
    return write(contents, index, value, combine, "drop" if has_arrays else "clip")
