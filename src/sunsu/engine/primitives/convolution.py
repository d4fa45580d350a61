"""`convolve`: cross-correlation in one layout, whose gradients and batches are convolutions too.

With G groups of I input and O output channels, the shapes are

    (N, spatial.., G * I)  with a kernel  (spatial.., I, G * O)  gives  (N, spatial.., G * O).

The input is dilated and then padded. The kernel is dilated, and moves over it by `strides`.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Array, ArrayType, Linear, Operand, Primitive, Shape, Tangent, Zero
from sunsu.engine.primitives import elementwise, products, shape, windows
from sunsu.engine.primitives.windows import dilated

# The eager rule copies patches out for a few examples at a time, so that they stay in cache.
_PATCH_ELEMENTS = 1 << 19


class Geometry(NamedTuple):
    """The parameters of `convolve`. The tuples have one entry for each spatial axis."""

    strides: Shape
    padding: tuple[tuple[int, int], ...]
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
        if min(extents, default=0) < 0:
            raise ValueError(f"A convolution's padding {self.padding} crops more than all of {x}.")
        counts = windows.position_counts(extents, kernel[:-2], self.strides, self.kernel_dilations)
        return (x[0], *counts, kernel[-1])

    def spans(self, x: Shape, kernel: Shape, result: Shape) -> Iterator[tuple[int, int, int, int]]:
        """For each spatial axis: the leading padding, and how far each of the three spreads."""
        inputs = map(dilated, x[1:], self.input_dilations)
        window = map(dilated, kernel, self.kernel_dilations)
        results = map(dilated, result[1:], self.strides)
        return zip((low for low, _ in self.padding), inputs, window, results)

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


def _convolve_expanded(x: Array, kernel: Array, **params: Any) -> Array:
    geometry = Geometry(**params)
    result_shape, config = geometry.result_shape(x.shape, kernel.shape), geometry.pad_config()
    if not (math.prod(result_shape) and kernel.size):
        return elementwise.zeros(ArrayType(result_shape, geometry.dtype))
    if any(map(any, config)):
        x = shape.pad(x, elementwise.like(x, 0), config=config)
    view = windows.windows(x, **geometry.window_params(kernel.shape[:-2]))
    # The patches become (N, positions.., [G,] I, offsets..), and the kernel (offsets.., I, [G,] O).
    group = (geometry.groups,) if geometry.groups > 1 else ()
    *offsets, inputs, outputs = kernel.shape
    view = shape.reshape_to(view, (*result_shape[:-1], *group, inputs, *offsets))
    kernel = shape.reshape_to(kernel, (*offsets, inputs, *group, outputs // geometry.groups))
    channel = x.ndim - 1 + len(group)
    contracting = (*range(channel + 1, view.ndim), channel), tuple(range(x.ndim - 1))
    batch = (x.ndim - 1,) * len(group)
    result = products.dot(
        view, kernel, contracting=contracting, batch=(batch, batch), dtype=geometry.dtype
    )
    if group:
        result = shape.move_axis(result, 0, x.ndim - 1)
    return shape.reshape_to(result, result_shape)


def _exchange_channels(x: Array, other: int, groups: int) -> Array:
    """Swap the axis `other` with the channels of each group: (A, G * B) becomes (B, G * A)."""
    order = list(range(x.ndim + 1))
    order[other], order[-1] = order[-1], order[other]
    x = shape.reshape_to(x, (*x.shape[:-1], groups, x.shape[-1] // groups))
    x = shape.permute(x, tuple(order))
    return shape.reshape_to(x, (*x.shape[:-2], groups * x.shape[-1]))


def _input_cotangent(cotangent: Array, x: Linear, kernel: Array, geometry: Geometry) -> Array:
    """Convolve with the mirrored kernel. Strides and input dilations change places."""
    cotangent, kernel = products.same_dtype(cotangent, kernel)
    kernel = shape.reverse(kernel, axes=tuple(range(kernel.ndim - 2)))
    spans = geometry.spans(x.shape, kernel.shape, cotangent.shape)
    padding = [(window - 1 - low, inputs - results + low) for low, inputs, window, results in spans]
    backward = geometry._replace(
        strides=geometry.input_dilations,
        padding=tuple(padding),
        input_dilations=geometry.strides,
        dtype=x.dtype,
    )
    return backward(cotangent, _exchange_channels(kernel, kernel.ndim - 2, geometry.groups))


def _kernel_cotangent(cotangent: Array, x: Array, kernel: Linear, geometry: Geometry) -> Array:
    """Slide the cotangent over the input, summing over examples as if they were channels."""
    cotangent, x = products.same_dtype(cotangent, x)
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
        return [None, _kernel_cotangent(cotangent, x, kernel, Geometry(**params))]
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
