"""`pad`, in each of NumPy's modes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sunsu.engine.base.sizes import as_size, is_symbolic_dim, min_dim
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives import shape as layout
from sunsu.numpy.creation import asarray
from sunsu.numpy.joining import concatenate, stack
from sunsu.numpy.mapping import apply_along_axis
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import converted, exact, one_axis, operand, replaced, static_values
from sunsu.numpy.ranges import linspace
from sunsu.numpy.shapes import flip, tile
from sunsu.numpy.statistics import median

Widths = list[tuple[int, int]]

_STATISTICS: dict[str, Callable[..., Array]] = {
    "maximum": Array.max, "minimum": Array.min, "mean": Array.mean, "median": median,
}  # fmt: skip
# The one keyword that each mode takes, and its default.
_OPTIONS: dict[str, tuple[str | None, object]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(("reflect", "symmetric"), ("reflect_type", "even")),
    **dict.fromkeys(("edge", "wrap", "empty"), (None, 0)),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
}


def _pairs(name: str, values: Array | np.ndarray, ndim: int) -> list[Any]:
    """A (before, after) pair for each axis, from one value, one pair or a pair per axis."""
    if values.size == 1 and values.ndim <= 2:
        return [(values.reshape(()),) * 2] * ndim
    if values.shape in ((2,), (1, 2)):
        return [tuple(values.reshape(2))] * ndim
    if values.shape != (ndim, 2):
        raise ValueError(f"pad: {name} has shape {values.shape}, not (), (2,) or ({ndim}, 2).")
    return [tuple(row) for row in values]


def _counts(name: str, values: object, ndim: int) -> Widths:
    if isinstance(values, dict):
        given = {one_axis(axis, ndim): _counts(name, each, 1)[0] for axis, each in values.items()}
        return [given.get(axis, (0, 0)) for axis in range(ndim)]
    known = static_values(values, f"The {name} of pad")
    if known.dtype.kind not in "iu" and not any(map(is_symbolic_dim, known.flat)):
        raise TypeError(f"pad needs integers for {name}, got {values}.")
    if (known < 0).any():
        raise ValueError(f"pad needs a {name} that is not negative, got {values}.")
    return [(as_size(before), as_size(after)) for before, after in _pairs(name, known, ndim)]


def _fills(values: object, x: Array) -> Array:
    """Nested values in the dtype of `x`, without passing through a narrower one."""
    if isinstance(values, tuple | list):
        return stack([_fills(each, x) for each in values])
    return converted(exact("pad", values), x.dtype)


def _constant(x: Array, widths: Widths, values: object) -> Array:
    if not isinstance(values, tuple | list) and not getattr(values, "ndim", 0):
        fill = converted(exact("pad", values), x.dtype, x.weak_type)
        return layout.pad(x, fill, config=tuple((*each, 0) for each in widths))
    for axis, fills in enumerate(_pairs("constant_values", _fills(values, x), x.ndim)):
        for amounts, fill in zip(((widths[axis][0], 0), (0, widths[axis][1])), fills):
            x = _constant(x, list(replaced([(0, 0)] * x.ndim, axis, amounts)), fill)
    return x


def _lead(x: Array, axis: int, count: int, mode: str, option: Any) -> Array:
    """The `count` slices that go before `x`."""
    size, first = x.shape[axis], layout.slice_axis(x, axis, 0, 1)
    if mode == "linear_ramp":
        edge = layout.squeeze(first, [axis])
        return linspace(option, edge, count, endpoint=False, dtype=x.dtype, axis=axis)
    if mode in _STATISTICS:
        if option == 0 and mode in ("maximum", "minimum"):
            raise ValueError(f"pad cannot take the {mode} over a stat_length of 0.")
        sample = layout.slice_axis(x, axis, 0, size if option is None else min_dim(option, size))
        first = _STATISTICS[mode](sample, axis, keepdims=True)
        first = first.round() if x.type.kind in "iu" else first
        first = converted(first, x.dtype, x.weak_type)
    elif mode == "wrap":
        copies = tile(x, replaced((1,) * x.ndim, axis, -(-count // size)))
        return layout.slice_axis(copies, axis, copies.shape[axis] - count, copies.shape[axis])
    elif mode != "edge" and size > 1:
        return _reflections(x, axis, count, mode == "reflect", option == "odd")
    return layout.broadcast_to(first, replaced(x.shape, axis, count))


def _trail(x: Array, axis: int, count: int, mode: str, option: Any) -> Array:
    """The slices that go after `x`: the lead of its mirror image, or of as much as that reads."""
    size = x.shape[axis]
    if mode != "wrap" and mode not in _STATISTICS and not is_symbolic_dim(size + count):
        x = layout.slice_axis(x, axis, max(size - count - 1, 0), size)
    return flip(_lead(flip(x, axis), axis, count, mode, option), axis)


def _reflections(x: Array, axis: int, count: int, skip_edge: bool, odd: bool) -> Array:
    size, missing = x.shape[axis], count
    while missing:
        step = min(missing, size - skip_edge)
        image = flip(layout.slice_axis(x, axis, int(skip_edge), skip_edge + step), axis)
        if odd:
            image = 2 * layout.slice_axis(x, axis, 0, 1) - image
        if step == count:
            return image
        x, missing = concatenate([image, x], axis), missing - step
    return layout.slice_axis(x, axis, 0, count)


def _per_side(mode: str, option: object, ndim: int) -> list[Any]:
    if mode == "linear_ramp":
        return _pairs("end_values", asarray(option), ndim)
    if mode in _STATISTICS and option is not None:
        return _counts("stat_length", option, ndim)
    if mode in ("reflect", "symmetric") and option not in ("even", "odd"):
        raise ValueError(f"pad needs reflect_type 'even' or 'odd', got {option!r}.")
    return [(option, option)] * ndim


@standard_modes(callbacks=["mode"])
def pad(
    array: ArrayLike, pad_width: object, mode: str | Callable[..., Array] = "constant",
    **kwargs: object,
) -> Array:  # fmt: skip
    """`array` extended on each axis by `pad_width` (before, after), filled according to `mode`.

    A function as `mode` gets `(zero-padded vector, widths, axis, kwargs)` and returns the vector.
    """
    x = operand("pad", array)
    widths = _counts("pad_width", pad_width, x.ndim) if x.ndim else []
    if callable(mode):
        x = _constant(x, widths, 0)
        for axis in range(x.ndim):
            x = apply_along_axis(mode, axis, x, widths[axis], axis, kwargs)
        return x
    if mode not in _OPTIONS:
        raise NotImplementedError(f"pad has no mode {mode!r}. Use one of {list(_OPTIONS)}.")
    keyword, option = _OPTIONS[mode]
    if unknown := kwargs.keys() - {keyword}:
        raise ValueError(f"pad does not take {sorted(unknown)} in the mode {mode!r}.")
    option = kwargs.get(keyword or "", option)
    if mode in ("constant", "empty"):
        return _constant(x, widths, option) if any(map(any, widths)) else layout.distinct(x)
    for axis, (left, right) in enumerate(_per_side(mode, option, x.ndim)):
        before, after = widths[axis]
        if (before or after) and not x.shape[axis]:
            raise ValueError(f"pad cannot extend the empty axis {axis} in the mode {mode!r}.")
        parts = [_lead(x, axis, before, mode, left), x] if before else [x]
        if after:
            parts.append(_trail(x, axis, after, mode, right))
        x = concatenate(parts, axis)
    return layout.unshared(x, array)
