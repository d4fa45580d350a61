"""Neural network layers as pairs of functions.

`init(key, input_shape)` gives the output shape and the parameters, and
`apply(params, inputs, **kwargs)` runs the layer. A batch size of -1 in a shape stands for any.
"""

# ruff: noqa: N802, N803

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from sunsu import lax, random
from sunsu import numpy as jnp
from sunsu.engine.core import Array, PyTree, Shape
from sunsu.engine.transforms.abstract import ShapeDtypeStruct, eval_shape
from sunsu.nn import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    selu,
    sigmoid,
    softmax,
    softplus,
    standardize,
)
from sunsu.nn.initializers import glorot_normal, normal, ones, zeros

Shapes: TypeAlias = PyTree  # One shape, or between `FanOut` and a join one for each branch.
Initializer: TypeAlias = Callable[[Array, Shape], Array]
Padding: TypeAlias = str | Sequence[tuple[int, int]]
Layer: TypeAlias = tuple[Callable[[Array, Shapes], tuple[Shapes, PyTree]], Callable[..., PyTree]]

glorot, randn, logsoftmax = glorot_normal, normal, log_softmax

_GLOROT, _SMALL, _TINY = glorot_normal(), normal(), normal(1e-6)


def _result_shape(
    function: Callable[[Array], Array], shape: Shape, batch: tuple[int, ...]
) -> Shape:
    """The shape of `function(x)`. `batch` is the pair of the batch axes of `x` and the result."""
    known = [1 if axis == batch[0] else size for axis, size in enumerate(shape)]
    result = list(eval_shape(function, ShapeDtypeStruct(known, jnp.result_type(float))).shape)
    result[batch[1]] = shape[batch[0]]
    return tuple(result)


def _without_parameters(
    function: Callable[[PyTree], PyTree], shape: Callable[[Shapes], Shapes]
) -> Layer:
    return (
        lambda rng, input_shape: (shape(input_shape), ()),
        lambda params, inputs, **kwargs: function(inputs),
    )


def Dense(out_dim: int, W_init: Initializer = _GLOROT, b_init: Initializer = _SMALL) -> Layer:
    """A fully connected layer."""

    def init(rng: Array, input_shape: Shapes) -> tuple[Shapes, PyTree]:
        weight_key, bias_key = random.split(rng)
        params = W_init(weight_key, (input_shape[-1], out_dim)), b_init(bias_key, (out_dim,))
        return (*input_shape[:-1], out_dim), params

    return init, lambda params, inputs, **kwargs: jnp.dot(inputs, params[0]) + params[1]


def _convolution(
    convolve: Callable[..., Array],
    dimension_numbers: Sequence[str],
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    W_init: Initializer | None = None,
    b_init: Initializer = _TINY,
) -> Layer:
    """A convolution with a bias. `dimension_numbers` names the axes of input, kernel and output."""
    inputs, kernel, outputs = dimension_numbers
    strides = strides or (1,) * len(filter_shape)
    W_init = W_init or glorot_normal(kernel.index("I"), kernel.index("O"))

    def apply(params: PyTree, x: Array, **kwargs: object) -> Array:
        weights, bias = params
        return convolve(x, weights, strides, padding, dimension_numbers=dimension_numbers) + bias

    def init(rng: Array, input_shape: Shapes) -> tuple[Shapes, PyTree]:
        channels, sizes = {"I": input_shape[inputs.index("C")], "O": out_chan}, iter(filter_shape)
        kernel_shape = tuple(channels[axis] if axis in channels else next(sizes) for axis in kernel)
        bias_shape = tuple(out_chan if axis == "C" else 1 for axis in outputs)
        weight_key, bias_key = random.split(rng)
        params = W_init(weight_key, kernel_shape), b_init(bias_key, bias_shape)
        batch = inputs.index("N"), outputs.index("N")
        shape = _result_shape(
            lambda x: apply(params, x.astype(params[0].dtype)), input_shape, batch
        )
        return shape, params

    return init, apply


GeneralConv = functools.partial(_convolution, lax.conv_general_dilated)
GeneralConvTranspose = functools.partial(_convolution, lax.conv_transpose)
Conv = functools.partial(GeneralConv, ("NHWC", "HWIO", "NHWC"))
ConvTranspose = functools.partial(GeneralConvTranspose, ("NHWC", "HWIO", "NHWC"))
Conv1DTranspose = functools.partial(GeneralConvTranspose, ("NHC", "HIO", "NHC"))


def BatchNorm(
    axis: int | Sequence[int] = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: Initializer = zeros,
    gamma_init: Initializer = ones,
) -> Layer:
    """Standardize over `axis` with the statistics of the batch, then scale and shift."""
    axes = tuple(axis) if isinstance(axis, Sequence) else (axis,)

    def init(rng: Array, input_shape: Shapes) -> tuple[Shapes, PyTree]:
        shape = tuple(size for at, size in enumerate(input_shape) if at not in axes)
        shift_key, scale_key = random.split(rng)
        beta = beta_init(shift_key, shape) if center else ()
        return input_shape, (beta, gamma_init(scale_key, shape) if scale else ())

    def apply(params: PyTree, x: Array, **kwargs: object) -> Array:
        beta, gamma = params
        x = standardize(x, axes, epsilon=epsilon)
        x = x * jnp.expand_dims(gamma, axes) if scale else x
        return x + jnp.expand_dims(beta, axes) if center else x

    return init, apply


def elementwise(fun: Callable[..., Array], **fun_kwargs: object) -> Layer:
    """A layer that applies a function which keeps shapes."""
    return _without_parameters(functools.partial(fun, **fun_kwargs), lambda shape: shape)


Tanh, Exp = elementwise(jnp.tanh), elementwise(jnp.exp)
Relu, Softplus, Sigmoid = elementwise(relu), elementwise(softplus), elementwise(sigmoid)
Elu, LeakyRelu, Selu, Gelu = map(elementwise, (elu, leaky_relu, selu, gelu))
LogSoftmax, Softmax = elementwise(log_softmax, axis=-1), elementwise(softmax, axis=-1)
Identity = elementwise(lambda x: x)
Flatten = _without_parameters(
    lambda x: jnp.reshape(x, (x.shape[0], -1)), lambda shape: (shape[0], math.prod(shape[1:]))
)
FanInSum = _without_parameters(sum, lambda shapes: shapes[0])


def _pooling(
    operation: Callable[[Array, Array], Array],
    start: float,
    averaged: bool,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    spec: str | None = None,
) -> Layer:
    """Pool over the spatial axes. `spec` names the axes; by default they are like "NHWC"."""
    spec = spec or "N" + "S" * len(window_shape) + "C"

    def on_every_axis(spatial: Sequence[int]) -> tuple[int, ...]:
        sizes = iter(spatial)
        return tuple(1 if axis in "NC" else next(sizes) for axis in spec)

    window, steps = on_every_axis(window_shape), on_every_axis(strides or [1] * len(window_shape))

    def pool(x: Array) -> Array:
        pooled = lax.reduce_window(x, start, operation, window, steps, padding)
        if not averaged:
            return pooled
        present = jnp.ones([1 if axis in "NC" else n for axis, n in zip(spec, x.shape)], x.dtype)
        return pooled / lax.reduce_window(present, 0.0, lax.add, window, steps, padding)

    batch = (spec.index("N"),) * 2
    return _without_parameters(pool, lambda shape: _result_shape(pool, shape, batch))


MaxPool = functools.partial(_pooling, lax.max, -math.inf, False)
SumPool = functools.partial(_pooling, lax.add, 0.0, False)
AvgPool = functools.partial(_pooling, lax.add, 0.0, True)


def FanOut(num: int) -> Layer:
    """Give the same input to each of `num` branches."""
    return _without_parameters(lambda x: [x] * num, lambda shape: [shape] * num)


def FanInConcat(axis: int = -1) -> Layer:
    """Join the outputs of several branches along an axis."""

    def joined(shapes: Sequence[Shape]) -> Shape:
        shape = list(shapes[0])
        shape[axis] = sum(each[axis] for each in shapes)
        return tuple(shape)

    return _without_parameters(lambda inputs: jnp.concatenate(inputs, axis), joined)


def Dropout(rate: float, mode: str = "train") -> Layer:
    """In training, keep each value with probability `rate`, and scale up those that are kept."""

    def apply(params: PyTree, inputs: PyTree, rng: Array | None = None, **kwargs: object) -> PyTree:
        if rng is None:
            raise ValueError("A Dropout layer needs a key: call apply(params, inputs, rng=key).")
        if mode != "train":
            return inputs
        return jnp.where(random.bernoulli(rng, rate, inputs.shape), inputs / rate, 0)

    return Identity[0], apply


def _keys(rng: Array | None, count: int) -> PyTree:
    return [None] * count if rng is None else random.split(rng, count)


def serial(*layers: Layer) -> Layer:
    """Apply layers one after another."""

    def init(rng: Array, input_shape: Shapes) -> tuple[Shapes, PyTree]:
        params = []
        for init_layer, _ in layers:
            rng, key = random.split(rng)
            input_shape, own = init_layer(key, input_shape)
            params.append(own)
        return input_shape, params

    def apply(params: PyTree, inputs: PyTree, rng: Array | None = None, **kwargs: object) -> PyTree:
        for (_, apply_layer), own, key in zip(layers, params, _keys(rng, len(layers)), strict=True):
            inputs = apply_layer(own, inputs, rng=key, **kwargs)
        return inputs

    return init, apply


def parallel(*layers: Layer) -> Layer:
    """Apply one layer to each of a list of inputs."""

    def init(rng: Array, input_shape: Shapes) -> tuple[Shapes, PyTree]:
        rows = zip(layers, _keys(rng, len(layers)), input_shape, strict=True)
        shapes, params = zip(*[layer[0](key, shape) for layer, key, shape in rows])
        return shapes, params

    def apply(params: PyTree, inputs: PyTree, rng: Array | None = None, **kwargs: object) -> PyTree:
        rows = zip(layers, params, inputs, _keys(rng, len(layers)), strict=True)
        return [layer[1](own, x, rng=key, **kwargs) for layer, own, x, key in rows]

    return init, apply


def shape_dependent(make_layer: Callable[[Shape], Layer]) -> Layer:
    """A layer that `make_layer(input_shape)` builds once the shape is known."""
    return (
        lambda rng, input_shape: make_layer(input_shape)[0](rng, input_shape),
        lambda params, inputs, **kwargs: make_layer(inputs.shape)[1](params, inputs, **kwargs),
    )
