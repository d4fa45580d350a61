"""Convolutions in any layout of axes, translated into the primitive's channels-last layout."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from sunsu.engine.core import Array, ArrayLike, DTypeLike, Shape, as_array
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import convolution, elementwise, shape, windows
from sunsu.engine.primitives.windows import dilated
from sunsu.lax.padding import Padding, PerAxis, padding_pairs, per_axis
from sunsu.lax.products import dot_general, product_operands
from sunsu.numpy.aliases import Placement
from sunsu.numpy.operands import converted, requested_dtype, static_int
from sunsu.numpy.precision import PrecisionLike, check_precision


class ConvDimensionNumbers(NamedTuple):
    """Where each role lies among the axes of a convolution's arrays."""

    lhs_spec: Sequence[int]  # Batch, channel, and then the spatial axes.
    rhs_spec: Sequence[int]  # Output channel, input channel, and then the spatial axes.
    out_spec: Sequence[int]  # Batch, channel, and then the spatial axes.


ConvGeneralDilatedDimensionNumbers: TypeAlias = tuple[str, str, str] | ConvDimensionNumbers | None


def conv_general_permutations(dimension_numbers: Sequence[str]) -> tuple[Shape, Shape, Shape]:
    """The fields of `ConvDimensionNumbers` for layouts such as ("NHWC", "HWIO", "NHWC")."""
    spatial = "".join(letter for letter in dimension_numbers[1] if letter not in "OI")
    found = []
    for layout, roles in zip(dimension_numbers, ("NC", "OI", "NC")):
        if sorted(layout) != sorted(set(roles + spatial)) or len(layout) != len(spatial) + 2:
            raise TypeError(
                f"The convolution layout {layout!r} in {dimension_numbers} must have each of the "
                f"letters {roles + spatial} once."
            )
        found.append(tuple(map(layout.index, roles + spatial)))
    return found[0], found[1], found[2]


def conv_dimension_numbers(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], dimension_numbers: Any
) -> ConvDimensionNumbers:
    """Any description of a convolution's layouts, as `ConvDimensionNumbers`. None means NCHW."""
    axes = tuple(range(len(lhs_shape)))
    if len(rhs_shape) != len(axes):
        raise TypeError(f"A convolution needs arrays of one rank, not {lhs_shape} and {rhs_shape}.")
    if dimension_numbers is None:
        return ConvDimensionNumbers(axes, axes, axes)
    numbers = dimension_numbers
    if not isinstance(numbers, ConvDimensionNumbers):
        if len(numbers) != 3 or not all(isinstance(layout, str) for layout in numbers):
            raise TypeError(f"A convolution needs three strings as its layouts, not {numbers!r}.")
        numbers = ConvDimensionNumbers(*conv_general_permutations(numbers))
    if any(tuple(sorted(spec)) != axes for spec in numbers):
        raise TypeError(f"The layouts {dimension_numbers} do not describe {len(axes)} axes.")
    return numbers


def _channels_last(spec: Sequence[int]) -> Shape:
    return (spec[0], *spec[2:], spec[1])


def _kernel_order(spec: Sequence[int]) -> Shape:
    return (*spec[2:], spec[1], spec[0])


def _laid_out(result: Array, numbers: ConvDimensionNumbers) -> Array:
    return shape.permute(result, shape.inverse_permutation(_channels_last(numbers.out_spec)))


def _geometry(
    x: Array,
    sizes: Shape,
    strides: PerAxis,
    padding: Padding,
    lhs_dilation: PerAxis,
    rhs_dilation: PerAxis,
) -> convolution.Geometry:
    """The parameters for one group, from a channels-last input and the kernel's spatial sizes."""
    strides = per_axis("window_strides", strides, len(sizes), ValueError)
    spread = per_axis("lhs_dilation", lhs_dilation, len(sizes), ValueError)
    holes = per_axis("rhs_dilation", rhs_dilation, len(sizes), ValueError)
    if isinstance(padding, str) and max(spread, default=1) > 1:
        raise ValueError(
            f"Padding {padding!r} is ambiguous with lhs_dilation. Give the amounts, or use "
            "lax.conv_transpose."
        )
    pairs = padding_pairs(padding, x.shape[1:-1], tuple(map(dilated, sizes, holes)), strides)
    return convolution.Geometry(strides, pairs, spread, holes, 1, x.dtype)


def _batch_groups_as_channels(x: Array, groups: int) -> Array:
    examples, *spatial, channels = x.shape
    if examples % groups:
        raise ValueError(f"batch_group_count={groups} does not divide a batch of {examples}.")
    x = shape.reshape_to(x, (groups, examples // groups, *spatial, channels))
    x = shape.move_axis(x, 0, x.ndim - 2)
    return shape.reshape_to(x, (examples // groups, *spatial, groups * channels))


def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: PerAxis = None,
    rhs_dilation: PerAxis = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Placement = None,
) -> Array:
    """Cross-correlate the input `lhs` with the kernel `rhs`, over any number of spatial axes.

    `padding` is "SAME", "SAME_LOWER", "VALID" or a (low, high) pair for each spatial axis. The
    output channels form groups, each of which sees only its share of the input channels
    (`feature_group_count`) or of the batch (`batch_group_count`).
    """
    check_precision(precision)
    x, kernel, name = as_array(lhs), as_array(rhs), "lax.conv_general_dilated"
    if x.ndim != kernel.ndim and isinstance(dimension_numbers, ConvDimensionNumbers):
        raise ValueError(f"{name} needs arrays of one rank, not {x.type} and {kernel.type}.")
    numbers = conv_dimension_numbers(x.shape, kernel.shape, dimension_numbers)
    if x.dtype != kernel.dtype:
        raise TypeError(f"{name} needs the same dtypes, got {x.dtype} and {kernel.dtype}.")
    counts = [
        static_int(each, "A group count") for each in (feature_group_count, batch_group_count)
    ]
    if min(counts) != 1:
        raise ValueError(f"{name} needs positive group counts, one of which is 1, not {counts}.")
    x, kernel, dtype = product_operands(name, x, kernel, preferred_element_type)
    x = shape.permute(x, _channels_last(numbers.lhs_spec))
    kernel = shape.permute(kernel, _kernel_order(numbers.rhs_spec))
    if counts[1] > 1:
        x = _batch_groups_as_channels(x, counts[1])
    geometry = _geometry(x, kernel.shape[:-2], window_strides, padding, lhs_dilation, rhs_dilation)
    result = geometry._replace(groups=max(counts), dtype=dtype)(x, kernel)
    result = _laid_out(converted(result, dtype, x.type.weak and kernel.type.weak), numbers)
    return sharded_as(result, out_sharding)


def conv_with_general_padding(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: PerAxis,
    rhs_dilation: PerAxis,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`conv_general_dilated` in the layouts NCHW and OIHW, without groups."""
    geometry = window_strides, padding, lhs_dilation, rhs_dilation
    return conv_general_dilated(lhs, rhs, *geometry, None, 1, 1, precision, preferred_element_type)


def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """`conv_general_dilated` in the layouts NCHW and OIHW, without groups or dilation."""
    return conv_with_general_padding(
        lhs, rhs, window_strides, padding, None, None, precision, preferred_element_type
    )


def _transposed_padding(span: int, stride: int, padding: str | tuple[int, int]) -> tuple[int, int]:
    """The padding that undoes, along one axis, a forward convolution's."""
    if not isinstance(padding, str):
        return span - 1 - padding[0], span - 1 - padding[1]
    total = span + stride - 2
    if padding.upper() == "VALID":
        return span - 1, max(span, stride) - 1
    if padding.upper() != "SAME":
        raise ValueError(f'A transposed convolution pads by "SAME" or "VALID", not {padding!r}.')
    low = span - 1 if stride >= span else (total + 1) // 2
    return low, total - low


def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: PerAxis = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    transpose_kernel: bool = False,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    use_consistent_padding: bool = False,
) -> Array:
    """A convolution that spreads its input by `strides`. The default layouts are NHWC and HWIO.

    With `transpose_kernel`, it is the gradient of the convolution with this kernel. Explicit
    padding applies to the spread input, or with `use_consistent_padding` to that convolution.
    """
    x, kernel = as_array(lhs), as_array(rhs)
    if dimension_numbers is None:
        spec, last = (0, x.ndim - 1, *range(1, x.ndim - 1)), x.ndim - 1
        dimension_numbers = ConvDimensionNumbers(spec, (last, last - 1, *range(last - 1)), spec)
    numbers = conv_dimension_numbers(x.shape, kernel.shape, dimension_numbers)
    outputs, inputs, *spatial = numbers.rhs_spec
    strides = per_axis("strides", strides, len(spatial), ValueError)
    holes = per_axis("rhs_dilation", rhs_dilation, len(spatial), ValueError)
    if isinstance(padding, str) or use_consistent_padding:
        spans = [dilated(kernel.shape[axis], hole) for axis, hole in zip(spatial, holes)]
        modes: list[str | tuple[int, int]]
        modes = [padding] * len(spatial) if isinstance(padding, str) else [*padding]
        padding = [_transposed_padding(*each) for each in zip(spans, strides, modes, strict=True)]
    if transpose_kernel:
        kernel = shape.reverse(kernel, axes=tuple(spatial))
        numbers = numbers._replace(rhs_spec=(inputs, outputs, *spatial))
    geometry = (1,) * len(spatial), padding, strides, holes, numbers
    return conv_general_dilated(x, kernel, *geometry, 1, 1, precision, preferred_element_type)


def _patches(
    x: Array, numbers: ConvDimensionNumbers, filter_shape: PerAxis, *options: Any
) -> Array:
    """Every patch, as (N, positions.., channels * offsets)."""
    x = shape.permute(x, _channels_last(numbers.lhs_spec))
    sizes = per_axis("filter_shape", filter_shape, x.ndim - 2, ValueError)
    geometry = _geometry(x, sizes, *options)
    x = shape.pad(x, elementwise.like(x, 0), config=geometry.pad_config())
    view = windows.windows(x, **geometry.window_params(sizes))
    return shape.reshape_to(view, (*view.shape[: x.ndim - 1], x.shape[-1] * math.prod(sizes)))


def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: PerAxis = None,
    rhs_dilation: PerAxis = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """What a kernel of `filter_shape` would see at each position, flattened into the channels."""
    check_precision(precision)
    x = as_array(lhs)
    numbers = conv_dimension_numbers(x.shape, x.shape, dimension_numbers)
    dtype = x.dtype if preferred_element_type is None else preferred_element_type
    x = converted(x, requested_dtype("lax.conv_general_dilated_patches", dtype))
    patches = _patches(
        x, numbers, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation
    )
    return _laid_out(patches, numbers)


def conv_general_dilated_local(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    filter_shape: Sequence[int],
    lhs_dilation: PerAxis = None,
    rhs_dilation: PerAxis = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    precision: PrecisionLike = None,
) -> Array:
    """A convolution with other weights at each position.

    The spatial axes of `rhs` are those of the result, and its input channels are a whole patch.
    """
    x, weights = as_array(lhs), as_array(rhs)
    numbers = conv_dimension_numbers(x.shape, weights.shape, dimension_numbers)
    patches = _patches(
        x, numbers, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation
    )
    weights = shape.permute(weights, _kernel_order(numbers.rhs_spec))
    contracting, batch = ((x.ndim - 1,), (x.ndim - 2,)), (range(1, x.ndim - 1), range(x.ndim - 2))
    result = dot_general(patches, weights, (contracting, batch), precision)
    return _laid_out(shape.move_axis(result, x.ndim - 2, 0), numbers)


def conv_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    strides: Sequence[int],
    pads: Padding,
    batch_group_count: int = 1,
) -> Shape:
    """The shape of a convolution's result, in the layouts NCHW and OIHW."""
    extents, sizes, strides = tuple(lhs_shape[2:]), tuple(rhs_shape[2:]), tuple(strides)
    pairs = padding_pairs(pads, extents, sizes, strides)
    extents = tuple(extent + sum(pair) for extent, pair in zip(extents, pairs))
    counts = windows.position_counts(extents, sizes, strides, (1,) * len(sizes))
    return (lhs_shape[0] // batch_group_count, rhs_shape[0], *counts)


def _in_layouts(
    rule: Callable[[Shape, Shape], Shape],
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    dimension_numbers: Any,
) -> Shape:
    numbers = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    result = rule(
        tuple(lhs_shape[i] for i in numbers.lhs_spec), tuple(rhs_shape[i] for i in numbers.rhs_spec)
    )
    return tuple(result[axis] for axis in shape.inverse_permutation(numbers.out_spec))


def conv_general_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers,
) -> Shape:
    """`conv_shape_tuple` in any layouts."""
    rule = functools.partial(conv_shape_tuple, strides=window_strides, pads=padding)
    return _in_layouts(rule, lhs_shape, rhs_shape, dimension_numbers)


def conv_transpose_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers,
) -> Shape:
    """The shape of the result of `conv_transpose`."""

    def rule(lhs: Shape, rhs: Shape) -> Shape:
        pairs = padding
        if isinstance(padding, str):
            pairs = [_transposed_padding(*each, padding) for each in zip(rhs[2:], window_strides)]
        spread = (*lhs[:2], *map(dilated, lhs[2:], window_strides))
        return conv_shape_tuple(spread, rhs, (1,) * len(window_strides), pairs)

    return _in_layouts(rule, lhs_shape, rhs_shape, dimension_numbers)
