"""Trains a linen LSTM through TrainState. nn.RNN and lazy_init need partial evaluation."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import serialization
from flax.training.train_state import TrainState


class Summer(nn.Module):
    @nn.compact
    def __call__(self, x, training=False):
        hidden = nn.RNN(nn.LSTMCell(8))(x)[:, -1]
        return nn.Dense(1)(nn.Dropout(0.1, deterministic=not training)(hidden))


@jax.jit
def train_step(state, x, key):
    def loss(variables):
        rngs = {"dropout": jax.random.fold_in(key, state.step)}
        return jnp.mean((state.apply_fn(variables, x, True, rngs=rngs) - x.sum(1)) ** 2)

    value, grads = jax.value_and_grad(loss)(state.params)
    return state.apply_gradients(grads=grads), value


data_key, init_key, dropout_key = jax.random.split(jax.random.key(0), 3)
x = jax.random.uniform(data_key, (16, 5, 1), minval=-1)
variables = Summer().lazy_init(init_key, jax.ShapeDtypeStruct(x.shape, x.dtype))
state = TrainState.create(apply_fn=Summer().apply, params=variables, tx=optax.adam(0.05))
losses = []
for _ in range(30):
    state, value = train_step(state, x, dropout_key)
    losses.append(float(value))
assert losses[-1] < losses[0] / 4, losses

restored = serialization.from_bytes(state, serialization.to_bytes(state))
assert jax.tree.all(jax.tree.map(jnp.array_equal, restored.params, state.params))
print(json.dumps(losses[::6]))
