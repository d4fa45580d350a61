"""`x[index]`: NumPy's indexing rules, translated to slices and gathers.

An index is first expanded to one entry per axis: a `Span`, an int, an integer array, or None
for a new axis. If nothing in it is an array, it is a slice. Otherwise it becomes a `Selection`,
which describes a gather, and equally the scatter that `updates` needs.
"""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sunsu.engine import core
from sunsu.engine.base import dtypes, errors
from sunsu.engine.base.settings import active
from sunsu.engine.base.sizes import (
    as_size,
    broadcast_shapes,
    is_symbolic_dim,
    max_dim,
    min_dim,
    step_count,
    surely_at_least,
)
from sunsu.engine.core import Array, ArrayLike, ArrayType, ConcreteArray, Shape, Tracer
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives import shape as layout
from sunsu.engine.primitives.checks import check_index, expects_in_bounds
from sunsu.engine.primitives.indexing import gather
from sunsu.numpy.creation import asarray, astype
from sunsu.numpy.operands import converted, operand, static_int

Mode: TypeAlias = str | enum.Enum | None  # The enumeration is `lax.GatherScatterMode`.

# JAX's names for what happens out of bounds, and the mode of the primitives for each.
_MODES = {
    "promise_in_bounds": "promise", "clip": "clip", "drop": "drop", "fill": "drop",
    "PROMISE_IN_BOUNDS": "promise", "CLIP": "clip", "FILL_OR_DROP": "drop", "ONE_HOT": "drop",
}  # fmt: skip


def bounds_mode(mode: Mode, default: str) -> str:
    """The primitives' name for a mode given as a string or a `lax.GatherScatterMode`."""
    if mode is None:
        return default
    found = _MODES.get(mode.name if isinstance(mode, enum.Enum) else mode)
    if found is None:
        raise ValueError(f"Unknown mode {mode!r}: use 'promise_in_bounds', 'clip', 'drop', 'fill'.")
    return found


class Span:
    """A `range` that holds its length, which may therefore be symbolic."""

    __slots__ = ("length", "start", "step")

    def __init__(self, start: int, length: int, step: int) -> None:
        self.start, self.length, self.step = start, length, step


class Slice:
    """A slice whose size is static, and whose start may be traced."""

    def __init__(self, start: object, size: int, stride: int = 1) -> None:
        self.start, self.size, self.stride = start, size, stride

    @property
    def offsets(self) -> Span:
        return Span(0, self.size, self.stride)


def ds(
    start: ArrayLike | None, size: int | None = None, stride: int | None = None
) -> Slice | slice:
    """A dynamic slice: the index of `size` elements from `start`. Alone, `start` is the size."""
    stride = 1 if stride is None else static_int(stride, "The stride of a dynamic slice")
    if stride < 1:
        raise ValueError(f"The stride of a dynamic slice must be positive, got {stride}.")
    if start is None or size is None:
        return slice(start)
    if np.ndim(start):
        raise TypeError(f"A dynamic slice needs a scalar start, got shape {np.shape(start)}.")
    return Slice(_entry(start), static_int(size, "The size of a dynamic slice"), stride)


class InBounds:
    """Marks an index array that needs neither wrapping nor a bounds check."""

    def __init__(self, positions: Array) -> None:
        self.positions, self.shape = positions, positions.shape


_PLAIN = (int, slice, Slice, InBounds)


class Expanded(NamedTuple):
    """An index with an entry for every axis."""

    shape: Shape  # Of the operand, with an axis of size 1 for each True or False in the index.
    entries: list[Any]
    adjacent: bool  # Whether the ints and arrays stood together, with nothing between them.


def as_index(name: str, value: object, shape: Shape) -> Array:
    """Positions in an array of `shape`. NumPy's keep their 64 bits if that shape needs them."""
    if not isinstance(value, Array) and any(surely_at_least(size, 2**31) for size in shape):
        values = np.array(value)
        return core.from_buffer(ArrayType(values.shape, values.dtype), values)
    return operand(name, value)


def _entry(item: object, shape: Shape = ()) -> int | Array | np.ndarray:
    """An item of an index as an int or an array. A mask becomes a NumPy array."""
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, str):
        raise TypeError(f"Arrays cannot be indexed with a string, got {item!r}.")
    if isinstance(item, list | tuple | range):
        item = asarray(item, None if len(item) else int)
    index = as_index("Indexing", item, shape)
    if index.type.kind == "b":
        if (known := index.known_value()) is None:
            raise errors.NonConcreteBooleanIndexError(
                f"A traced mask {index.type} cannot be an index: the result's shape would depend "
                "on its values. Use jnp.where(mask, x, y), or the where= argument of a reduction."
            )
        return np.asarray(known)
    if index.type.kind not in "iu":
        raise TypeError(f"An index must have an integer or boolean dtype, got {index.type}.")
    return int(index) if not index.type.ndim and isinstance(index, ConcreteArray) else index


def _symbolic_span(item: slice, size: int) -> Span:
    """`slice.indices` for symbolic sizes. The sign of each bound must be certain."""
    step = 1 if item.step is None else as_size(item.step)
    if not step:
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: object, default: int) -> int:
        if given is None:
            return default
        at = as_size(given)
        return min_dim(at, high) if at >= 0 else max_dim(at + size, low)

    start, stop = map(bound, (item.start, item.stop), (low, high) if step > 0 else (high, low))
    return Span(start, step_count(start, stop, step), step)


def _span(item: slice, size: int) -> Span:
    try:
        start, stop, step = item.indices(size)
        return Span(start, len(range(start, stop, step)), step)
    except errors.InconclusiveDimensionOperation:
        return _symbolic_span(item, size)
    except TypeError:
        if not any(isinstance(each, Tracer) for each in (item.start, item.stop, item.step)):
            raise TypeError(f"A slice needs integer bounds, got {item}.") from None
        raise IndexError(
            f"Slice bounds must be static, as they decide the result's shape; got {item}. "
            "Use lax.dynamic_slice for a window of fixed size at a traced position."
        ) from None


def expand(index: object, shape: Shape) -> Expanded:
    """Resolve the ellipsis, slices and masks in an index."""
    if isinstance(index, list):
        raise TypeError("A list cannot be an index. Write x[jnp.array(list)] or x[tuple(list)].")
    items = [
        item if item is None or item is ... or type(item) in _PLAIN else _entry(item, shape)
        for item in (index if isinstance(index, tuple) else (index,))
    ]
    used, ellipses, picks = 0, [], []
    for position, item in enumerate(items):
        if item is ...:
            ellipses.append(position)
        elif item is not None:
            used += item.ndim if type(item) is np.ndarray else 1
            if type(item) not in (slice, Slice):
                picks.append(position)
    if len(ellipses) > 1:
        raise IndexError("An index can have only one ellipsis ('...').")
    if used > len(shape):
        raise IndexError(f"Too many indices: {used}, for an array of shape {shape}.")
    rest = ellipses[0] if ellipses else len(items)
    items[rest : rest + 1] = [slice(None)] * (len(shape) - used)
    adjacent = not picks or picks[-1] - picks[0] < len(picks)
    return Expanded(*_per_axis(items, shape), adjacent)


def _per_axis(items: list[Any], shape: Shape) -> tuple[Shape, list[Any]]:
    entries: list[Any] = []
    axis = 0
    for item in items:
        if type(item) is np.ndarray:
            if not item.ndim:
                item, shape = item[None], (*shape[:axis], 1, *shape[axis:])
            if item.shape != shape[axis : axis + item.ndim] and item.size:
                raise IndexError(
                    f"A boolean index of shape {item.shape} did not match the array's shape "
                    f"{shape} at axis {axis}."
                )
            entries.extend(as_index("A mask", each, shape) for each in item.nonzero())
            axis += item.ndim
        else:
            entries.append(_span(item, shape[axis]) if type(item) is slice else item)
            axis += item is not None
    return shape, entries


def check_bounds(x: Array, index: object, mode: Mode = None, wrap: bool = True) -> None:
    """Under `sunsu_check_bounds`, refuse positions out of range, unless `mode` allows for them."""
    if active.settings.sunsu_check_bounds and expects_in_bounds(mode):
        shape, entries, _ = expand(index, x.type.shape)
        for axis, entry in enumerate(entry for entry in entries if entry is not None):
            if type(entry) not in (Span, InBounds):
                check_index(entry, axis, shape[axis], wraps=wrap)


def _is_inside(index: int, size: int) -> bool:
    return surely_at_least(size, index + 1 if index >= 0 else -index)


def _covered(span: Span) -> tuple[int, int, int]:
    """The start, limit and stride that pick the elements of `span` in ascending order."""
    start, length, step = span.start, span.length, span.step
    if not length:
        return 0, 0, 1
    if step == 1:
        return start, start + length, 1
    reach = (length - 1) * abs(step) + 1
    reach = reach if type(reach) is int else max_dim(0, reach)  # A symbolic length may be zero.
    start = start if step > 0 else start + 1 - reach
    return start, start + reach, abs(step)


def _sliced(x: Array, entries: Sequence[Any]) -> Array | None:
    """The result of an index of ranges, new axes and ints in bounds; None for any other."""
    bounds: list[tuple[int, int, int]] = []
    shape, backwards, sizes = [], [], x.type.shape
    for entry in entries:
        if entry is None:
            shape.append(1)
        elif type(entry) is Span:
            shape.append(entry.length)
            if entry.step < 0 and entry.length not in (0, 1):
                backwards.append(len(bounds))
            bounds.append(_covered(entry))
        elif type(entry) is int and _is_inside(entry, size := sizes[len(bounds)]):
            bounds.append((entry % size, entry % size + 1, 1))
        else:
            return None
    starts, limits, strides = zip(*bounds) if bounds else ((), (), ())
    if limits != sizes or any(starts) or strides.count(1) != len(strides):
        x = layout.slice_(x, starts=starts, limits=limits, strides=strides)
    return layout.reshape_to(layout.reverse(x, axes=tuple(backwards)) if backwards else x, shape)


def wrapped(index: Array, size: int) -> Array:
    """An index in which negative positions, which count from the end, have had `size` added."""
    if index.type.kind == "u":
        return index
    if index.itemsize < 4 or surely_at_least(size, 2**31):
        index = converted(index, layout.counter_dtype(size))
    if not isinstance(index, ConcreteArray) or is_symbolic_dim(size):
        return elementwise.select(index < 0, index + size, index)
    values = index.known_value().buffer
    if not values.size or values.min() >= 0:
        return index
    return core.from_buffer(index.type, values + (values < 0) * np.array(size, values.dtype))


class Selection(NamedTuple):
    """The windows of an operand that an index picks, and how they make up the result."""

    axes: tuple[int, ...]
    starts: list[Array]  # For each of `axes`. Together they broadcast to `batch`.
    batch: Shape
    window: Shape
    picked: Shape  # `batch`, then the window's axes that survive.
    order: tuple[int, ...]  # The permutation that takes `picked` to the result's order.
    shape: Shape  # Of the result, with its new axes.
    unique: bool  # Whether it is certain that no element is picked twice.

    def arranged(self, windows: Array) -> Array:
        """The result, from what `gather` gives."""
        if self.order != tuple(range(len(self.order))):
            windows = layout.permute(layout.reshape_to(windows, self.picked), self.order)
        return layout.reshape_to(windows, self.shape)

    def as_windows(self, values: Array) -> Array:
        """The inverse of `arranged`."""
        if self.order != tuple(range(len(self.order))):
            values = layout.reshape_to(values, [self.picked[axis] for axis in self.order])
            values = layout.permute(values, layout.inverse_permutation(self.order))
        return layout.reshape_to(values, self.batch + self.window)


def _index_shape(entries: Sequence[Any]) -> Shape:
    shapes = [entry.shape for entry in entries if isinstance(entry, Array | InBounds)]
    try:
        return shapes[0] if len(set(shapes)) == 1 else broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"Incompatible shapes for broadcasting in an index: {shapes}.") from None


def _position(number: int) -> Array:
    if not is_symbolic_dim(number):
        number = max(-(2**62), min(number, 2**62))  # Out of bounds all the same.
    return core.constant(number, layout.counter_dtype(abs(number)))


def _start(entry: Any, size: int, wrap: bool, trailing: int) -> Array:
    """An entry as window starts, followed by `trailing` axes of size 1."""
    if type(entry) is int:
        return _position(entry + size if wrap and entry < 0 else entry)
    if type(entry) is Span:
        start = (
            layout.iota(dtype=_position(size).dtype, size=entry.length) * entry.step + entry.start
        )
    elif type(entry) is Slice:
        start = _start(entry.offsets, size, wrap, 0)
        start = start + _start(entry.start, size, wrap, 0)
    elif type(entry) is InBounds:
        start = entry.positions
    else:
        start = wrapped(entry, size) if wrap else entry
    return layout.reshape_to(start, start.shape + (1,) * trailing) if start.ndim else start


def select(index: Expanded, wrap: bool = True) -> Selection:
    """Plan the gather. A strided range gets a batch axis of its own; other ranges are windows."""
    common = _index_shape(index.entries)
    spans = [entry.offsets if type(entry) is Slice else entry for entry in index.entries]
    ranges = [span for span in spans if type(span) is Span]
    strided = [entry.length for entry in ranges if entry.step != 1]
    batch = (*common, *strided)
    starts: dict[int, Array] = {}
    window: list[int] = []
    result: list[int | None] = []  # Axis of `picked`; None for a new axis.
    next_strided, next_window, first_pick = len(common), len(batch), None
    for entry, span in zip(index.entries, spans):
        axis = len(window)
        if entry is None:
            result.append(None)
        elif type(span) is not Span:
            first_pick = len(result) if first_pick is None else first_pick
            starts[axis] = _start(entry, index.shape[axis], wrap, len(strided))
            window.append(1)
        elif span.step != 1:
            starts[axis] = _start(entry, index.shape[axis], wrap, len(batch) - next_strided - 1)
            window.append(1)
            result.append(next_strided)
            next_strided += 1
        else:
            if span is not entry or span.start:
                starts[axis] = (
                    _position(span.start)
                    if span is entry
                    else _start(entry.start, index.shape[axis], wrap, 0)
                )
            window.append(span.length)
            result.append(next_window)
            next_window += 1
    place = (first_pick or 0) if index.adjacent else 0
    result[place:place] = range(len(common))
    picked = (*batch, *[entry.length for entry in ranges if entry.step == 1])
    order = tuple([axis for axis in result if axis is not None])
    shape = tuple([1 if axis is None else picked[axis] for axis in result])
    return Selection(
        tuple(starts), list(starts.values()), batch, tuple(window), picked, order, shape, not common
    )


def fill_for(x: Array, fill_value: ArrayLike | None) -> Array:
    """What a read of `x` out of bounds gives: by default, a value that is hard to overlook."""
    if fill_value is not None:
        if np.ndim(fill_value):
            raise ValueError(f"fill_value must be a scalar, got shape {np.shape(fill_value)}.")
        return converted(astype(fill_value, x.dtype), x.dtype, x.weak_type)
    default = {"b": True, "k": 2**64 - 1}.get(x.type.kind, np.nan)
    if x.type.kind in "iu":
        default = dtypes.iinfo(x.dtype).min or dtypes.iinfo(x.dtype).max
    return core.constant(default, x.dtype, x.weak_type)


def fits(start: Array, last: int) -> Array:
    """Where `start` lies between 0 and `last`."""
    last = min_dim(last, dtypes.iinfo(start.dtype).max)
    return (start >= 0) & (start <= last) if start.type.kind == "i" else start <= last


def _filled(
    x: Array, windows: Array, index: Expanded, selection: Selection, fill_value: ArrayLike | None
) -> Array:
    """`windows`, with `fill_value` in those that lie outside `x`."""
    fill = fill_for(x, fill_value)
    entries = [entry for entry in index.entries if entry is not None]
    for axis, start in zip(selection.axes, selection.starts):
        if type(entries[axis]) in (Span, InBounds):
            continue
        inside = fits(start, x.shape[axis] - selection.window[axis])
        inside = layout.reshape_to(inside, start.shape + (1,) * x.ndim) if start.ndim else inside
        windows = elementwise.select(inside, windows, fill)
    return windows


def read(
    x: Array, index: object, mode: str = "promise", fill_value: ArrayLike | None = None,
    wrap: bool = True,
) -> Array:  # fmt: skip
    """`x[index]`, with one of the primitives' modes for positions out of bounds."""
    expanded = expand(index, x.type.shape)
    x = layout.reshape_to(x, expanded.shape)
    if wrap and (result := _sliced(x, expanded.entries)) is not None:
        return layout.unshared(result, x)
    selection = select(expanded, wrap)
    if 0 in selection.shape:
        return elementwise.zeros(x.type.with_shape(selection.shape))
    if not x.size:
        if mode != "drop":
            raise IndexError(f"index is out of bounds for axis {x.shape.index(0)} with size 0.")
        return layout.broadcast_to(converted(fill_for(x, fill_value), x.dtype), selection.shape)
    # As in JAX, the derivative of a single window follows it when it is clamped.
    clamping = "clip" if mode == "clip" or not selection.batch else "promise"
    windows = gather(
        x, *selection.starts, axes=selection.axes, sizes=selection.window, mode=clamping
    )
    if mode == "drop":
        windows = _filled(x, windows, expanded, selection, fill_value)
    return selection.arranged(windows)


def getitem(x: Array, index: object) -> Array:
    """`x[index]`. Positions out of bounds are clamped."""
    shape = x.type.shape
    if type(index) is int and shape and _is_inside(index, shape[0]):
        start = index % shape[0]
        return layout.reshape(layout.slice_axis(x, 0, start, start + 1), shape=shape[1:])
    check_bounds(x, index)
    return read(x, index)
