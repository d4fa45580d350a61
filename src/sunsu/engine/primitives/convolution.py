"""`convolve`: cross-correlation in one layout, whose gradients and batches are convolutions too.

With G groups of I input and O output channels, the shapes are

    (N, spatial.., G * I)  with a kernel  (spatial.., I, G * O)  gives  (N, spatial.., G * O).

The input is dilated and then padded. The kernel is dilated, and moves over it by `strides`. The
zeros of a dilated input are not multiplied: such a convolution is computed by its `phases`.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sunsu.engine.base.dtypes import DType
from sunsu.engine.base.sizes import any_negative
from sunsu.engine.core import Array, ArrayType, Linear, Operand, Primitive, Shape, Tangent, Zero
from sunsu.engine.primitives import elementwise, products, shape, windows
from sunsu.engine.primitives.phases import Polyphase, Run
from sunsu.engine.primitives.windows import dilated

# The eager rule copies patches out for a few examples at a time, so that they stay in cache.
_PATCH_ELEMENTS = 1 << 19
_MOST_PRODUCTS = 27  # Each needs code. Only a dilation beside an odd stride or gap asks for more.

Padding: TypeAlias = tuple[tuple[int, int], ...]


class Geometry(NamedTuple):
    """The parameters of `convolve`. The tuples have one entry for each spatial axis."""

    strides: Shape
    padding: Padding
    input_dilations: Shape
    kernel_dilations: Shape
    groups: int
    dtype: DType

    def pad_config(self) -> tuple[tuple[int, int, int], ...]:
        spatial = [(*pair, each - 1) for pair, each in zip(self.padding, self.input_dilations)]
        return ((0, 0, 0), *spatial, (0, 0, 0))

    def window_params(self, sizes: Shape) -> dict[str, Shape]:
        return {
            "sizes": (1, *sizes, 1),
            "strides": (1, *self.strides, 1),
            "dilations": (1, *self.kernel_dilations, 1),
        }

    def result_shape(self, x: Shape, kernel: Shape) -> Shape:
        extents = tuple(
            dilated(size, dilation) + sum(pair)
            for size, dilation, pair in zip(x[1:-1], self.input_dilations, self.padding)
        )
        if any_negative(extents):
            raise ValueError(f"A convolution's padding {self.padding} crops more than all of {x}.")
        counts = windows.position_counts(extents, kernel[:-2], self.strides, self.kernel_dilations)
        return (x[0], *counts, kernel[-1])

    def spans(self, x: Shape, kernel: Shape, result: Shape) -> Iterator[tuple[int, int, int, int]]:
        """For each spatial axis: the leading padding, and how far each of the three spreads."""
        inputs = map(dilated, x[1:], self.input_dilations)
        window = map(dilated, kernel, self.kernel_dilations)
        results = map(dilated, result[1:], self.strides)
        return zip((low for low, _ in self.padding), inputs, window, results)

    def polyphases(self, kernel: Shape) -> list[Polyphase]:
        lows = (low for low, _ in self.padding)
        steps = self.strides, self.input_dilations, self.kernel_dilations
        return list(map(Polyphase, kernel, lows, *steps))

    def undilated(self, axes: Sequence[Polyphase], padding: Padding) -> "Geometry":
        """The geometry of a phase."""
        strides, gaps = tuple(each.step for each in axes), tuple(each.gap for each in axes)
        return Geometry(strides, padding, (1,) * len(axes), gaps, self.groups, self.dtype)

    def adjoint(self, x: ArrayType, kernel: Shape, result: Shape) -> "Geometry":
        """The way back to `x`, for the mirrored kernel. Strides and dilations change places."""
        spans = self.spans(x.shape, kernel, result)
        padding = tuple((window - 1 - low, ins - outs + low) for low, ins, window, outs in spans)
        swapped = self._replace(strides=self.input_dilations, input_dilations=self.strides)
        return swapped._replace(padding=padding, dtype=x.dtype)

    def __call__(self, x: Array, kernel: Array) -> Array:
        return convolve(x, kernel, **self._asdict())


def _convolve_type(x: ArrayType, kernel: ArrayType, **params: Any) -> ArrayType:
    geometry = Geometry(**params)
    operands = f"the input {x} (channels last) and the kernel {kernel} (inputs, outputs last)"
    if x.dtype != kernel.dtype or x.kind in "k0":
        raise TypeError(f"A convolution needs one numeric dtype for {operands}.")
    if x.ndim != kernel.ndim or x.ndim < 2:
        raise ValueError(f"A convolution needs one rank, of at least 2, for {operands}.")
    for role in ("strides", "padding", "input_dilations", "kernel_dilations"):
        entries = params[role]
        if len(entries) != x.ndim - 2:
            raise ValueError(f"The {role} {entries} do not match the spatial axes of {operands}.")
        if role != "padding" and min(entries, default=1) < 1:
            raise ValueError(f"A convolution's {role} must be positive, not {entries}.")
    groups = geometry.groups
    if groups < 1 or x.shape[-1] != groups * kernel.shape[-2] or kernel.shape[-1] % groups:
        raise ValueError(
            f"A convolution in {groups} group(s) cannot match the channels of {operands}: the "
            "input needs the kernel's for each group, and the outputs must divide among the groups."
        )
    weak = x.weak and kernel.weak and x.dtype == geometry.dtype
    return ArrayType(geometry.result_shape(x.shape, kernel.shape), geometry.dtype, weak)


def _convolve_values(x: np.ndarray, kernel: np.ndarray, **params: Any) -> np.ndarray:
    geometry = Geometry(**params)
    groups, rank, config = geometry.groups, x.ndim, geometry.pad_config()
    result = np.zeros(geometry.result_shape(x.shape, kernel.shape), geometry.dtype)
    if not (result.size and kernel.size):
        return result
    if math.prod(geometry.input_dilations) > 1:
        _fill_phases(result, x, kernel, geometry)
        return result
    working = products.working_dtype(x.dtype, geometry.dtype)
    x = x.astype(working, copy=False)
    if any(map(any, config)):
        x = shape.pad.rule("evaluate")(x, np.zeros((), working), config=config)
    view = windows.window_view(x, **geometry.window_params(kernel.shape[:-2]))
    view = view.reshape(*result.shape[:-1], groups, kernel.shape[-2], *kernel.shape[:-2])
    view = view.transpose(rank - 1, *range(rank - 1), *range(rank + 1, view.ndim), rank)
    depth = math.prod(kernel.shape[:-1])
    weights = kernel.astype(working, copy=False).reshape(depth, groups, -1).swapaxes(0, 1)
    step = max(1, _PATCH_ELEMENTS * len(x) // view.size)
    for start in range(0, len(x), step):
        patches = view[:, start : start + step].reshape(groups, -1, depth)
        part = result[start : start + step]
        part[...] = products.multiply_matrices(patches, weights).swapaxes(0, 1).reshape(part.shape)
    return result


def _fill_phases(result: np.ndarray, x: np.ndarray, kernel: np.ndarray, geometry: Geometry) -> None:
    axes = geometry.polyphases(kernel.shape)
    firsts = (range(min(axis.period, count)) for axis, count in zip(axes, result.shape[1:]))
    for first in itertools.product(*firsts):
        phases = list(map(Polyphase.phase, axes, first))
        if all(phase.taps for phase in phases):
            part = result[(slice(None), *(slice(n, None, a.period) for n, a in zip(first, axes)))]
            padding = tuple(map(Polyphase.padding, axes, zip(phases), part.shape[1:], x.shape[1:]))
            taps = kernel[np.ix_(*(phase.taps for phase in phases))]
            part[...] = _convolve_values(x, taps, **geometry.undilated(axes, padding)._asdict())


def _patches(x: Array, sizes: Shape, geometry: Geometry) -> Array:
    """The windows of the padded input, as (N, positions.., [G,] I, offsets..)."""
    config, groups = geometry.pad_config(), geometry.groups
    if any(map(any, config)):
        x = shape.pad(x, elementwise.like(x, 0), config=config)
    view = windows.windows(x, **geometry.window_params(sizes))
    channels = (groups,) * (groups > 1) + (x.shape[-1] // groups,)
    return shape.reshape_to(view, (*view.shape[: x.ndim - 1], *channels, *sizes))


def _product(patches: Array, kernel: Array, geometry: Geometry, phases: Shape = ()) -> Array:
    """The result as (N, positions.., [G,] O). With `phases`, each position has its own beside it.

    The kernel is (offsets.., I, phases.. * G * O).
    """
    *offsets, inputs, outputs = kernel.shape
    rank, group = len(offsets), (geometry.groups,) * (geometry.groups > 1)
    outputs //= geometry.groups * math.prod(phases)
    kernel = shape.reshape_to(kernel, (*offsets, inputs, *phases, *group, outputs))
    channel = patches.ndim - rank - 1
    contracting = (*range(channel + 1, patches.ndim), channel), tuple(range(rank + 1))
    batch = (channel - 1,) * len(group), (kernel.ndim - 2,) * len(group)
    result = products.dot(
        patches, kernel, contracting=contracting, batch=batch, dtype=geometry.dtype
    )
    positions = range(len(group) + 1, len(group) + 1 + rank)  # After the groups and the examples.
    spatial = [each for axis in positions for each in (axis, axis + rank)] if phases else positions
    return shape.permute(result, (len(group), *spatial, *range(len(group)), result.ndim - 1))


def _kernel_of_runs(kernel: Array, runs: Sequence[Run], strides: Shape) -> Array:
    """The taps of some phases, as (offsets.., I, phases.. * G * O)."""
    rank, counts = len(runs), tuple(len(run.taps) for run in runs)
    for axis, (run, stride) in enumerate(zip(runs, strides)):
        end = run.taps[-1] + (run.phases - 1) * stride + 1
        kernel = shape.slice_axis(kernel, axis, run.taps[0], end)
    apart = (*(run.taps.step for run in runs), 1, 1)
    view = windows.windows(kernel, sizes=(*counts, 1, 1), strides=(*strides, 1, 1), dilations=apart)
    view = shape.reverse(shape.reshape_to(view, view.shape[:-2]), axes=tuple(range(rank)))
    view = shape.permute(view, (*range(rank + 2, view.ndim), rank, *range(rank), rank + 1))
    return shape.reshape_to(view, (*counts, kernel.shape[-2], math.prod(view.shape[rank + 1 :])))


def _by_phases(x: Array, kernel: Array, geometry: Geometry, result: Shape) -> Array | None:
    """One product for each combination of runs, unless there are too many."""
    axes = geometry.polyphases(kernel.shape)
    earlies, runs = zip(*(axis.runs() for axis in axes))
    if math.prod(map(len, runs)) > _MOST_PRODUCTS:
        return None
    periods = [-(-(early + n) // axis.period) for axis, early, n in zip(axes, earlies, result[1:])]
    # One view serves all the runs, so that the input is padded only once.
    padding = tuple(map(Polyphase.padding, axes, runs, periods, x.shape[1:]))
    sizes = tuple(len(axis.span(each)) for axis, each in zip(axes, runs))
    dense = geometry.undilated(axes, padding)
    patches = _patches(x, sizes, dense._replace(kernel_dilations=(1,) * len(axes)))
    channels = (geometry.groups,) * (geometry.groups > 1) + (result[-1] // geometry.groups,)

    def part(chosen: Sequence[Run]) -> Array:
        if len(chosen) < len(axes):
            parts = [part([*chosen, run]) for run in runs[len(chosen)]]
            return shape.concatenate(*parts, axis=2 * len(chosen) + 2) if parts[1:] else parts[0]
        phases, view = tuple(run.phases for run in chosen), patches
        if not all(run.taps for run in chosen):
            spatial = itertools.chain(*zip(periods, phases))
            return elementwise.zeros(ArrayType((result[0], *spatial, *channels), geometry.dtype))
        for number, (axis, run, (low, _)) in enumerate(zip(axes, chosen, padding), -len(axes)):
            own = axis.span([run])
            view = shape.slice_axis(
                view, view.ndim + number, own.start + low, own.stop + low, axis.gap
            )
        return _product(view, _kernel_of_runs(kernel, chosen, geometry.strides), geometry, phases)

    extents = (count * axis.period for count, axis in zip(periods, axes))
    whole = shape.reshape_to(part([]), (result[0], *extents, result[-1]))
    for number, early in enumerate(earlies, 1):
        whole = shape.slice_axis(whole, number, early, early + result[number])
    return whole


def _convolve_expanded(x: Array, kernel: Array, **params: Any) -> Array:
    geometry = Geometry(**params)
    result = geometry.result_shape(x.shape, kernel.shape)
    if not (math.prod(result) and kernel.size):
        return elementwise.zeros(ArrayType(result, geometry.dtype))
    is_dilated = math.prod(geometry.input_dilations) > 1
    if is_dilated and (whole := _by_phases(x, kernel, geometry, result)) is not None:
        return whole
    patches = _patches(x, kernel.shape[:-2], geometry)
    return shape.reshape_to(_product(patches, kernel, geometry), result)


def _exchange_channels(x: Array, other: int, groups: int) -> Array:
    """Swap the axis `other` with the channels of each group: (A, G * B) becomes (B, G * A)."""
    order = list(range(x.ndim + 1))
    order[other], order[-1] = order[-1], order[other]
    x = shape.reshape_to(x, (*x.shape[:-1], groups, x.shape[-1] // groups))
    x = shape.permute(x, tuple(order))
    return shape.reshape_to(x, (*x.shape[:-2], groups * x.shape[-1]))


def _mirrored(kernel: Array, groups: int) -> Array:
    """The kernel of the adjoint convolution. Mirroring twice changes nothing."""
    kernel = shape.reverse(kernel, axes=tuple(range(kernel.ndim - 2)))
    return _exchange_channels(kernel, kernel.ndim - 2, groups)


def _input_cotangent(cotangent: Array, x: Linear, kernel: Array, geometry: Geometry) -> Array:
    cotangent, kernel = products.same_dtype(cotangent, kernel)
    adjoint = geometry.adjoint(x.type, kernel.shape, cotangent.shape)
    return adjoint(cotangent, _mirrored(kernel, geometry.groups))


def _depthwise_kernel_cotangent(
    cotangent: Array, x: Array, kernel: ArrayType, geometry: Geometry
) -> Array:
    """As a convolution, this would have to move the examples of both operands inside each group."""
    patches, group = _patches(x, kernel.shape[:-2], geometry), x.ndim - 1
    cotangent = shape.reshape_to(
        cotangent, (*patches.shape[:group], geometry.groups, kernel.shape[-1] // geometry.groups)
    )
    summed, batch = tuple(range(group)), (group,)
    result = products.dot(
        patches, cotangent, contracting=(summed, summed), batch=(batch, batch), dtype=kernel.dtype
    )
    result = shape.permute(result, (*range(2, group + 1), 1, 0, group + 1))
    return shape.reshape_to(result, kernel.shape)


def _kernel_cotangent(cotangent: Array, x: Array, kernel: ArrayType, geometry: Geometry) -> Array:
    """Slide the cotangent over the input, summing over examples as if they were channels."""
    cotangent, x = products.same_dtype(cotangent, x)
    if math.prod(geometry.input_dilations) > math.prod(geometry.strides):
        # The adjoint has the same gradient, mirrored, and strides over what this one dilates.
        adjoint = geometry.adjoint(x.type, kernel.shape, cotangent.shape)
        channels = kernel.shape[-1] // geometry.groups, x.shape[-1]
        mirror = kernel.with_shape((*kernel.shape[:-2], *channels))
        return _mirrored(_kernel_cotangent(x, cotangent, mirror, adjoint), geometry.groups)
    if 1 < geometry.groups == x.shape[-1] and math.prod(geometry.input_dilations) == 1:
        return _depthwise_kernel_cotangent(cotangent, x, kernel, geometry)
    spans = geometry.spans(x.shape, kernel.shape, cotangent.shape)
    padding = [(low, results + window - 1 - inputs - low) for low, inputs, window, results in spans]
    backward = geometry._replace(
        strides=geometry.kernel_dilations,
        padding=tuple(padding),
        kernel_dilations=geometry.strides,
        dtype=kernel.dtype,
    )
    inner = x.ndim - 2
    result = backward(
        _exchange_channels(x, 0, geometry.groups), shape.move_axis(cotangent, 0, inner)
    )
    return shape.move_axis(result, 0, inner)


def _convolve_transpose(
    cotangent: Array, x: Operand, kernel: Operand, **params: Any
) -> list[Tangent | None]:
    if cotangent.size and x.type.size and kernel.type.size:
        if isinstance(x, Linear) and isinstance(kernel, Array):
            return [_input_cotangent(cotangent, x, kernel, Geometry(**params)), None]
        assert isinstance(x, Array) and isinstance(kernel, Linear), "Only one factor is linear."
        return [None, _kernel_cotangent(cotangent, x, kernel.type, Geometry(**params))]
    return [Zero(each.type) if isinstance(each, Linear) else None for each in (x, kernel)]


def _into_channels(x: Array, groups: int) -> Array:
    """Fold the leading axis into the channels, inside each group: G * C becomes G * size * C."""
    size, *middle, channels = x.shape
    x = shape.reshape_to(x, (size, *middle, groups, channels // groups))
    return shape.reshape_to(shape.move_axis(x, 0, x.ndim - 2), (*middle, size * channels))


def _convolve_batch(
    size: int, batched: Sequence[bool], x: Array, kernel: Array, **params: Any
) -> Array:
    geometry = Geometry(**params)
    types = [each.type.with_shape(each.shape[flag:]) for each, flag in zip((x, kernel), batched)]
    result = _convolve_type(*types, **params)
    if not size:
        return elementwise.zeros(result.with_shape((0, *result.shape)))
    if not batched[1]:
        stacked = geometry(shape.reshape_to(x, (size * x.shape[1], *x.shape[2:])), kernel)
        return shape.reshape_to(stacked, (size, *result.shape))
    groups = geometry.groups
    if batched[0]:  # Each example is then a group, or several, of its own.
        x, geometry, groups = _into_channels(x, 1), geometry._replace(groups=size * groups), 1
    wide = geometry(x, _into_channels(kernel, groups))
    wide = shape.reshape_to(wide, (*result.shape[:-1], groups, size, result.shape[-1] // groups))
    return shape.reshape_to(shape.move_axis(wide, wide.ndim - 2, 0), (size, *result.shape))


convolve: Primitive = Primitive(
    "convolve",
    infer=_convolve_type,
    evaluate=_convolve_values,
    expand=_convolve_expanded,
    jvp=lambda *args, **params: products.bilinear_jvp(convolve, *args, **params),
    transpose=_convolve_transpose,
    batch=_convolve_batch,
)
