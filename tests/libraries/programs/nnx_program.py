"""Trains a stack of NNX blocks, made with nnx.vmap and applied with nnx.scan."""

import json

import jax
import jax.numpy as jnp
import optax
from flax import errors, nnx


class Block(nnx.Module):
    def __init__(self, rngs):
        self.linear = nnx.Linear(4, 4, rngs=rngs)
        self.norm = nnx.BatchNorm(4, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x):
        return x + self.dropout(nnx.gelu(self.norm(self.linear(x))))


@nnx.jit
def train_step(blocks, optimizer, x):
    def loss(blocks):
        y = nnx.scan(lambda x, block: block(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
        return jnp.mean((y(x, blocks) - 2 * x) ** 2)

    value, grads = nnx.value_and_grad(loss)(blocks)
    optimizer.update(blocks, grads)
    return value


blocks = nnx.vmap(Block)(nnx.Rngs(0).split(2))
optimizer = nnx.Optimizer(blocks, optax.adam(0.05), wrt=nnx.Param)
x = jax.random.normal(jax.random.key(1), (32, 4))
losses = [float(train_step(blocks, optimizer, x)) for _ in range(30)]
assert losses[-1] < losses[0] / 2 and optimizer.step[...] == 30, losses

copy = nnx.merge(*nnx.split(blocks))
assert jnp.array_equal(copy.norm.mean[...], blocks.norm.mean[...]) and copy.norm.mean[...].any()

try:
    jax.jit(lambda: optimizer.step.set_value(0))()
except errors.TraceContextError:
    print(json.dumps(losses[::6]))
else:
    raise AssertionError("Flax did not notice a change to a variable from another trace.")
