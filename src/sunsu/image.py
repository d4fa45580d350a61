"""Resampling of images. Pixel i covers [i, i + 1), so its value belongs at i + 0.5.

Each resized axis is one product with a matrix of weights, so resizing is linear and differentiable.
"""

import enum
import functools
import math
from collections.abc import Callable, Sequence

from sunsu import numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import typical_size
from sunsu.engine.core import Array, ArrayLike, Shape
from sunsu.engine.primitives import indexing
from sunsu.engine.primitives.shape import move_axis, unshared
from sunsu.lax.products import dot_general
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import as_shape, converted, inexact, many_axes, operand
from sunsu.numpy.precision import Precision, PrecisionLike

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]

_NEGLIGIBLE_TOTAL = 1000 * float(dtypes.finfo(dtypes.F32).eps)


class ResizeMethod(enum.Enum):
    """The filter that weighs nearby pixels."""

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4
    CUBIC_PYTORCH = 5
    AREA = 6

    @staticmethod
    def from_string(s: str) -> "ResizeMethod":
        """The method of this name, such as "nearest", "bilinear" or "lanczos3"."""
        if s not in _METHODS:
            raise ValueError(f"Unknown resize method {s!r}: use one of {', '.join(_METHODS)}.")
        return _METHODS[s]


_METHODS = {each.name.lower().replace("_", "-"): each for each in ResizeMethod}
_METHODS |= dict.fromkeys(("bilinear", "trilinear", "triangle"), ResizeMethod.LINEAR)
_METHODS |= dict.fromkeys(("bicubic", "tricubic"), ResizeMethod.CUBIC)
_METHODS["bicubic-pytorch"] = ResizeMethod.CUBIC_PYTORCH


def _cubic(distance: Array, slope: float = -0.5) -> Array:
    """The filter of Keys, "Cubic Convolution Interpolation for Digital Image Processing", 1981."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = slope * (((distance - 5) * distance + 8) * distance - 4)
    return jnp.where(distance >= 2, 0, jnp.where(distance >= 1, far, near))


def _lanczos(radius: int, distance: Array) -> Array:
    angle = math.pi * jnp.where(distance > 1e-3, distance, 1)
    weight = radius * jnp.sin(angle) * jnp.sin(angle / radius) / (angle * angle)
    return jnp.where(distance > radius, 0, jnp.where(distance > 1e-3, weight, 1))


_FILTERS: dict[ResizeMethod, Callable[[Array], Array]] = {
    ResizeMethod.LINEAR: lambda distance: jnp.maximum(0, 1 - distance),
    ResizeMethod.LANCZOS3: functools.partial(_lanczos, 3),
    ResizeMethod.LANCZOS5: functools.partial(_lanczos, 5),
    ResizeMethod.CUBIC: _cubic,
    ResizeMethod.CUBIC_PYTORCH: _cubic,
}


def _pytorch_cubic(samples: Array, size: int) -> Array:
    """PyTorch's sharper cubic filter, for which the image repeats its border pixels."""
    taps = jnp.arange(-2, size + 2, dtype=samples.dtype)[:, None]
    weights = _cubic(jnp.abs(samples - taps), -0.75)
    return weights[2:-2].at[0].add(weights[:2].sum(0)).at[-1].add(weights[-2:].sum(0))


def _weights(
    size: int,
    new_size: int,
    scale: Array | float,
    translation: Array | float,
    method: ResizeMethod,
    antialias: bool,
) -> Array:
    """The (size, new_size) matrix that resamples one axis."""
    dtype, step = jnp.result_type(scale, translation), 1 / scale
    samples = (jnp.arange(new_size, dtype=dtype) + 0.5) * step - translation * step - 0.5
    pixels = jnp.arange(size, dtype=dtype)[:, None]
    if method is ResizeMethod.AREA:
        ends = jnp.minimum(samples + step / 2, pixels + 0.5)
        weights = jnp.maximum(0, ends - jnp.maximum(samples - step / 2, pixels - 0.5))
    elif method is ResizeMethod.CUBIC_PYTORCH and not antialias:
        weights = _pytorch_cubic(samples, size)
    else:
        # A filter as wide as an output pixel removes detail that the output could not hold.
        width = jnp.maximum(step, 1.0) if antialias else 1.0
        weights = _FILTERS[method](jnp.abs(samples - pixels) / width)
    total = weights.sum(0)
    usable = (jnp.abs(total) > _NEGLIGIBLE_TOTAL) & (samples >= -0.5) & (samples <= size - 0.5)
    return jnp.where(usable, weights / jnp.where(usable, total, 1), 0)


def _resample(x: Array, axis: int, weights: Array, precision: PrecisionLike) -> Array:
    numbers = ((axis,), (0,)), ((), ())
    return move_axis(dot_general(x, converted(weights, x.dtype), numbers, precision), -1, axis)


def _arguments(
    name: str, image: ArrayLike, shape: Sequence[int], method: str | ResizeMethod
) -> tuple[Array, Shape, ResizeMethod]:
    x, shape = operand(name, image), as_shape(name, shape)
    if len(shape) != x.ndim:
        raise ValueError(f"{name} needs a size for each axis of {x.type}, not {shape}.")
    method = method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method)
    return x, shape, method


@standard_modes()
def scale_and_translate(
    image: ArrayLike,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: ArrayLike,
    translation: ArrayLike,
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: PrecisionLike = Precision.HIGHEST,
) -> Array:
    """Resample so that position p on each of `spatial_dims` moves to `p * scale + translation`.

    Output pixels whose centres fall outside the image are zero.
    """
    name = "image.scale_and_translate"
    x, shape, method = _arguments(name, image, shape, method)
    if method is ResizeMethod.NEAREST:
        raise ValueError(f"{name} does not support nearest-neighbour resampling; resize does.")
    x, scale, translation = (inexact(name, each) for each in (x, scale, translation))
    axes = many_axes(spatial_dims, x.ndim)
    if not scale.shape == translation.shape == (len(axes),):
        raise ValueError(f"{name} needs a scale and a translation for each of the axes {axes}.")
    for axis, factor, shift in zip(axes, scale, translation):
        weights = _weights(x.shape[axis], shape[axis], factor, shift, method, antialias)
        x = _resample(x, axis, weights, precision)
    return unshared(x, image)


@standard_modes()
def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: PrecisionLike = Precision.HIGHEST,
) -> Array:
    """Resample an array to `shape`, which has a size for every axis, batch and channels too."""
    x, shape, method = _arguments("image.resize", image, shape, method)
    if method is not ResizeMethod.NEAREST:
        x = inexact("image.resize", x)
    # Shrinking first leaves less for the other axes to do.
    growth = [typical_size(new) / max(typical_size(old), 1) for old, new in zip(x.shape, shape)]
    for axis in sorted(range(x.ndim), key=growth.__getitem__):
        size, new_size = x.shape[axis], shape[axis]
        if size == new_size:
            continue
        if method is ResizeMethod.NEAREST:
            centres = (jnp.arange(new_size, dtype=dtypes.F32) + 0.5) * size / new_size
            x = indexing.take(x, converted(centres, dtypes.I32), axis)
        else:
            scale = new_size / size if size and new_size else 1.0
            x = _resample(
                x, axis, _weights(size, new_size, scale, 0.0, method, antialias), precision
            )
    return unshared(x, image)
