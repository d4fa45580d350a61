"""Initializers: functions from a key, a shape and a dtype to a layer's first weights."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import sunsu.numpy as jnp
from sunsu import random
from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Array, ArrayLike, DTypeLike, Shape
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.numpy.aliases import Placement
from sunsu.numpy.modes import standard_modes
from sunsu.random.entry import static_shape

__all__ = [
    "Initializer", "constant", "delta_orthogonal", "glorot_normal", "glorot_uniform", "he_normal",
    "he_uniform", "kaiming_normal", "kaiming_uniform", "lecun_normal", "lecun_uniform", "normal",
    "ones", "orthogonal", "truncated_normal", "uniform", "variance_scaling", "xavier_normal",
    "xavier_uniform", "zeros",
]  # fmt: skip

Axes = int | Sequence[int]
_Maker = Callable[[Array, Shape, DType], Array]
_Dtype = DTypeLike | None


@runtime_checkable
class Initializer(Protocol):
    """Makes an array of weights."""

    def __call__(
        self,
        key: Array,
        shape: Sequence[int],
        dtype: _Dtype = None,
        out_sharding: Placement = None,
    ) -> Array: ...


def _initializer(make: _Maker, default_dtype: _Dtype) -> Initializer:
    def init(
        key: Array,
        shape: Sequence[int],
        dtype: _Dtype = default_dtype,
        out_sharding: Placement = None,
    ) -> Array:
        dtype = dtypes.canonicalize_dtype(float if dtype is None else dtype)
        return sharded_as(make(key, static_shape("an initializer", shape), dtype), out_sharding)

    return init


def zeros(
    key: Array, shape: Sequence[int], dtype: _Dtype = None, out_sharding: Placement = None
) -> Array:
    """An array of zeros. The key is not used."""
    return jnp.zeros(shape, dtype, out_sharding=out_sharding)


def ones(
    key: Array, shape: Sequence[int], dtype: _Dtype = None, out_sharding: Placement = None
) -> Array:
    """An array of ones. The key is not used."""
    return jnp.ones(shape, dtype, out_sharding=out_sharding)


def constant(value: ArrayLike, dtype: _Dtype = None) -> Initializer:
    """Arrays filled with `value`."""
    return _initializer(lambda key, shape, dtype: jnp.full(shape, value, dtype), dtype)


def _scaled(sampler: _Maker, scale: ArrayLike, dtype: _Dtype) -> Initializer:
    return _initializer(
        lambda key, shape, dtype: sampler(key, shape, dtype) * jnp.asarray(scale, dtype), dtype
    )


def uniform(scale: ArrayLike = 1e-2, dtype: _Dtype = None) -> Initializer:
    """Weights uniform in [0, scale)."""
    return _scaled(random.uniform, scale, dtype)


def normal(stddev: ArrayLike = 1e-2, dtype: _Dtype = None) -> Initializer:
    """Normal weights with mean 0."""
    return _scaled(random.normal, stddev, dtype)


def truncated_normal(
    stddev: ArrayLike = 1e-2, dtype: _Dtype = None, lower: ArrayLike = -2.0, upper: ArrayLike = 2.0
) -> Initializer:
    """Standard normal numbers within (lower, upper), times `stddev`."""
    return _scaled(
        lambda key, shape, dtype: random.truncated_normal(key, lower, upper, shape, dtype),
        stddev,
        dtype,
    )


def _fans(shape: Shape, in_axis: Axes, out_axis: Axes, batch_axis: Axes) -> tuple[float, float]:
    """How many inputs feed a unit, and how many units an input feeds."""
    if in_axis == -2 and len(shape) < 2:
        raise ValueError(
            f"Weights of shape {shape} have no separate input and output axes. "
            "Say which is which with in_axis and out_axis."
        )
    inputs, outputs, batch = (
        shape[axes] if isinstance(axes, int) else math.prod(shape[axis] for axis in axes)
        for axes in (in_axis, out_axis, batch_axis)
    )
    field = math.prod(shape) / (inputs * outputs * batch) if math.prod(shape) else 0
    return inputs * field, outputs * field


def _in_disc(key: Array, shape: Shape, dtype: DType, squared_radius: Callable[..., Array]) -> Array:
    """Complex numbers of uniform angle, whose squared radius is a function of a uniform number."""
    level, turn = (random.uniform(k, shape, dtypes.real_dtype(dtype)) for k in random.split(key))
    return jnp.sqrt(squared_radius(level)) * jnp.exp(2j * math.pi * turn)


@standard_modes()
def _with_variance(
    key: Array, shape: Shape, dtype: DType, distribution: str, variance: Array
) -> Array:
    real = dtypes.KINDS[dtype] != "c"
    if distribution == "normal":
        return random.normal(key, shape, dtype) * jnp.sqrt(variance)
    if distribution == "uniform" and real:
        return random.uniform(key, shape, dtype, -1) * jnp.sqrt(3 * variance)
    if distribution == "uniform":
        return _in_disc(key, shape, dtype, lambda level: 2 * level) * jnp.sqrt(variance)
    # Each divisor is the standard deviation of a standard normal that is cut off at radius 2.
    if real:
        deviation = jnp.sqrt(variance) / 0.87962566103423978
        return random.truncated_normal(key, -2, 2, shape, dtype) * deviation
    drawn = _in_disc(key, shape, dtype, lambda level: -jnp.log1p(math.expm1(-4) * level))
    return drawn * (jnp.sqrt(variance) / 0.95311164380491208)


_FAN_MODES: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: math.sqrt(fan_in * fan_out),
}
_DISTRIBUTIONS = ["truncated_normal", "normal", "uniform"]


def variance_scaling(
    scale: ArrayLike,
    mode: str,
    distribution: str,
    in_axis: Axes = -2,
    out_axis: Axes = -1,
    batch_axis: Axes = (),
    dtype: _Dtype = None,
) -> Initializer:
    """Weights with mean 0 and variance `scale / fan`, where `mode` says which fan is meant.

    Axes that are none of input, output and batch are a receptive field, and count in both fans.
    """

    def make(key: Array, shape: Shape, dtype: DType) -> Array:
        if mode not in _FAN_MODES:
            raise ValueError(f"The mode must be one of {list(_FAN_MODES)}, not {mode!r}.")
        if distribution not in _DISTRIBUTIONS:
            raise ValueError(f"The distribution must be in {_DISTRIBUTIONS}, not {distribution!r}.")
        fan = _FAN_MODES[mode](*_fans(shape, in_axis, out_axis, batch_axis))
        variance = jnp.asarray(scale / (fan if isinstance(fan, Array) else fan or 1), dtype)
        return _with_variance(key, shape, dtype, distribution, variance)

    return _initializer(make, dtype)


def _preset(name: str, scale: float, mode: str, distribution: str) -> Callable[..., Initializer]:
    def preset(
        in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: _Dtype = None
    ) -> Initializer:
        return variance_scaling(scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)

    preset.__name__ = preset.__qualname__ = name
    preset.__doc__ = f"`variance_scaling({scale}, {mode!r}, {distribution!r})`."
    return preset


glorot_uniform = xavier_uniform = _preset("glorot_uniform", 1.0, "fan_avg", "uniform")
glorot_normal = xavier_normal = _preset("glorot_normal", 1.0, "fan_avg", "truncated_normal")
he_uniform = kaiming_uniform = _preset("he_uniform", 2.0, "fan_in", "uniform")
he_normal = kaiming_normal = _preset("he_normal", 2.0, "fan_in", "truncated_normal")
lecun_uniform = _preset("lecun_uniform", 1.0, "fan_in", "uniform")
lecun_normal = _preset("lecun_normal", 1.0, "fan_in", "truncated_normal")


def orthogonal(scale: ArrayLike = 1.0, column_axis: int = -1, dtype: _Dtype = None) -> Initializer:
    """A uniformly random orthogonal matrix, times `scale`. All other axes form its rows."""

    def make(key: Array, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal weights need two axes or more, not shape {shape}.")
        rows = list(shape)
        columns = rows.pop(column_axis)
        matrix = random.orthogonal(key, math.prod(rows), (), dtype, columns)
        weights = jnp.moveaxis(matrix.reshape(*rows, columns), -1, column_axis)
        return jnp.asarray(scale, dtype) * weights

    return _initializer(make, dtype)


def delta_orthogonal(
    scale: ArrayLike = 1.0, column_axis: int = -1, dtype: _Dtype = None
) -> Initializer:
    """A convolution kernel that is zero but for an orthogonal matrix at its centre."""

    def make(key: Array, shape: Shape, dtype: DType) -> Array:
        if not 3 <= len(shape) <= 5 or shape[-1] < shape[-2]:
            raise ValueError(
                "A delta-orthogonal kernel has one to three spatial axes, then no more inputs "
                f"than outputs; shape {shape} does not."
            )
        centre = tuple((size - 1) // 2 for size in shape[:-2])
        matrix = orthogonal(scale, column_axis, dtype)(key, shape[-2:])
        return jnp.zeros(shape, dtype).at[centre].set(matrix)

    return _initializer(make, dtype)
