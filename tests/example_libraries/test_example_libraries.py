"""`example_libraries.optimizers` and `stax` against JAX's."""

import importlib

import numpy as np
import pytest
from oracle import check, sample

from sunsu.example_libraries import optimizers, stax

VALUES = np.random.default_rng(0).normal(size=(2, 4, 4, 3)).astype(np.float32)

OPTIMIZERS = [
    "sgd(exponential_decay(0.1, 2, 0.5))",
    "momentum(inverse_time_decay(0.1, 2, 0.5, staircase=True), 0.8)",
    "nesterov(polynomial_decay(0.1, 2, 0.01, power=2.0), 0.8)",
    "adagrad(piecewise_constant([1], [0.1, 0.05]))",
    "rmsprop(inverse_time_decay(0.1, 2, 0.5))",
    "rmsprop_momentum(0.1, momentum=0.5)",
    "adam(0.1)",
    "adamax(0.1, b1=0.5)",
    "sm3(0.1)",
]
LAYERS = [
    "serial(Flatten, Dense(5), Relu, Dropout(0.7), Dense(2), LogSoftmax)",
    "serial(Conv(2, (3, 2), (2, 1), 'SAME'), BatchNorm(), Gelu)",
    "serial(GeneralConv(('NCHW', 'OIHW', 'NHWC'), 2, (2, 2)), BatchNorm(0, scale=False))",
    "ConvTranspose(2, (2, 2), (2, 2))",
    "serial(MaxPool((2, 2)), AvgPool((2, 2), (2, 2), 'SAME'), SumPool((1, 2), spec='NCHW'))",
    "serial(FanOut(2), parallel(Dense(3), Identity), FanInSum, Tanh)",
    "serial(FanOut(2), parallel(Elu, shape_dependent(lambda s: Dense(s[1]))), FanInConcat())",
]


def module(library, name):
    return importlib.import_module(f"{library.__name__}.example_libraries.{name}")


@pytest.mark.parametrize("expression", sample(OPTIMIZERS, 5))
def test_three_steps_of_an_optimizer(expression):
    def case(jax, x):
        api = module(jax, "optimizers")
        init, update, get_params = eval(expression, dict(vars(api)))
        state = init({"matrix": x, "scalar": x[0, 0]})
        for step in range(3):
            gradients = api.clip_grads(jax.tree.map(jax.numpy.sin, get_params(state)), 2.0)
            state = update(step, gradients, state)
        return get_params(api.pack_optimizer_state(api.unpack_optimizer_state(state)))

    check(case, x=VALUES[0, 0])


@pytest.mark.parametrize("expression", sample(LAYERS, 2))
def test_a_network(expression):
    def case(jax, x):
        init, apply = eval(expression, dict(vars(module(jax, "stax"))))
        shape, params = init(jax.random.key(0), (-1, *x.shape[1:]))
        return jax.numpy.array(shape[1:]), params, apply(params, x, rng=jax.random.key(1))

    check(case, x=VALUES, tolerance=1e-4)


def test_misuse_is_refused():
    init, update, _ = optimizers.sgd(0.1)
    with pytest.raises(TypeError, match="structure"):
        update(0, [1.0], init({"x": 1.0}))
    with pytest.raises(ValueError, match="one more value"):
        optimizers.piecewise_constant([1], [0.1])
    with pytest.raises(ValueError, match="needs a key"):
        stax.Dropout(0.5)[1]((), VALUES)
