"""Haiku: modules with state, its own control flow, and its tools that interpret a program."""

import cases
import haiku as hk
import jax
import jax.numpy as jnp

KEYS = jax.random.split(jax.random.key(0), 3)
X = jnp.linspace(-1, 1, 48).reshape(3, 4, 4)


def network(x):
    x = hk.BatchNorm(True, True, 0.9)(hk.Conv1D(4, 2)(x), is_training=True)
    core = hk.LSTM(4)
    x, _ = hk.dynamic_unroll(core, x, core.initial_state(4))
    x = hk.layer_stack(2)(lambda x: jnp.tanh(hk.Linear(4)(x)))(x)
    return hk.dropout(hk.next_rng_key(), 0.1, hk.remat(hk.Linear(2))(x)).sum()


def case_gradients_with_state():
    model = hk.transform_with_state(network)
    params, state = jax.jit(model.init)(KEYS[0], X)
    return jax.jit(jax.grad(model.apply, has_aux=True))(params, state, KEYS[1], X)


def case_tools():
    model = hk.transform(lambda x: hk.nets.MLP([3, 2], activation=jnp.tanh)(x))
    params = model.init(KEYS[2], X[0])
    graph = hk.to_dot(model.apply)(params, None, X[0])
    info = hk.experimental.jaxpr_info.make_model_info(model.apply)(params, None, X[0])
    return (
        graph.count("dot_general"),
        "linear_1" in hk.experimental.tabulate(model)(X[0]),
        hk.experimental.jaxpr_info.format_module(info).count("dot_general"),
    )


cases.run(globals())
