"""Trains an Equinox model that has state, and uses each filtered transformation and `error_if`."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp


class Network(eqx.Module):
    first: eqx.nn.Linear
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    last: eqx.nn.MLP

    def __init__(self, key):
        first, last = jax.random.split(key)
        self.first = eqx.nn.Linear(1, 8, key=first)
        self.norm = eqx.nn.BatchNorm(8, axis_name="batch", mode="batch")
        self.dropout = eqx.nn.Dropout(0.05)
        self.last = eqx.nn.MLP(8, "scalar", 8, 1, key=last)

    def __call__(self, x, state, key):
        x, state = self.norm(self.first(x), state)
        return self.last(self.dropout(x, key=key)), state


@eqx.filter_jit
def step(model, state, x, key):
    @eqx.filter_value_and_grad(has_aux=True)
    def loss(model):
        mapped = eqx.filter_vmap(model, in_axes=(0, None, 0), out_axes=(0, None), axis_name="batch")
        y, updated = mapped(x, state, jax.random.split(key, len(x)))
        return jnp.mean((y - x[:, 0] ** 2) ** 2), updated

    (value, state), gradients = loss(model)
    return eqx.apply_updates(model, jax.tree.map(lambda g: -0.1 * g, gradients)), state, value


model_key, dropout_key = jax.random.split(jax.random.key(0))
model, state = eqx.nn.make_with_state(Network)(model_key)
x, losses = jnp.linspace(-1, 1, 16)[:, None], []
for key in jax.random.split(dropout_key, 60):
    model, state, value = step(model, state, x, key)
    losses.append(float(value))
assert losses[-1] < losses[0] / 3, losses

point = jnp.ones(8)
(value, label), (slope, none) = eqx.filter_jvp(lambda x: (model.last(x), "text"), [point], [point])
assert label == "text" and none is None
assert jnp.allclose(slope, eqx.filter_vjp(model.last, point)[1](1.0)[0].sum(), atol=1e-6)
closed = eqx.filter_closure_convert(lambda x: eqx.filter_checkpoint(model.last)(x), point)
assert jnp.allclose(closed(point), value) and eqx.filter_eval_shape(closed, point).shape == ()
assert jnp.allclose(eqx.filter_jit(model.last).lower(point).compile()(point), value)


@eqx.filter_jit
@eqx.filter_vmap
@eqx.filter_grad
def logarithmic_slope(x):
    return jnp.log(eqx.error_if(x, x <= 0, "x must be positive"))


assert logarithmic_slope(jnp.array([1.0, 4.0])).tolist() == [1, 0.25]
try:
    logarithmic_slope(jnp.array([1.0, -4.0]))
except eqx.EquinoxRuntimeError as error:
    assert "x must be positive" in str(error)
else:
    raise AssertionError("error_if did not raise")
print(json.dumps([*losses[::20], float(value), float(slope)]))
