"""Flax: NNX's layers and lifted transformations, linen's, and the bridge between the two."""

import cases
import jax
import jax.numpy as jnp
import optax
from flax import linen, nnx, serialization

X = jnp.linspace(-1, 1, 48).reshape(2, 6, 4)


class Block(nnx.Module):
    def __init__(self, rngs):
        self.linear = nnx.Linear(4, 4, rngs=rngs)
        self.norm = nnx.BatchNorm(4, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        return self.dropout(nnx.gelu(self.norm(self.linear(x))))


def case_training_a_scanned_stack():
    blocks = nnx.vmap(lambda key: Block(nnx.Rngs(key)))(jax.random.split(jax.random.key(0), 3))
    optimizer = nnx.Optimizer(blocks, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
    metrics = nnx.MultiMetric(loss=nnx.metrics.Average())
    apply = nnx.scan(nnx.remat(lambda x, block: block(x)), out_axes=nnx.Carry)

    @nnx.jit
    def step(blocks, optimizer, metrics):
        loss, grads = nnx.value_and_grad(lambda blocks: jnp.mean(apply(X, blocks) ** 2))(blocks)
        optimizer.update(blocks, grads)
        metrics.update(values=loss)

    for _ in range(3):
        step(blocks, optimizer, metrics)
    return metrics.compute(), nnx.state(blocks, nnx.BatchStat)


def case_sequence_layers():
    rngs = nnx.Rngs(0)
    attention = nnx.MultiHeadAttention(2, 4, decode=True, rngs=rngs)
    attention.init_cache(X.shape)
    decoded = [attention(X[:, step : step + 1]) for step in range(2)]
    recurrent = nnx.RNN(nnx.LSTMCell(4, 3, rngs=rngs))(X, seq_lengths=jnp.array([6, 3]))
    return decoded, recurrent, nnx.LoRALinear(4, 2, lora_rank=1, rngs=rngs)(X)


def case_control_flow_and_summaries():
    block = nnx.eval_shape(lambda: Block(nnx.Rngs(0)))
    nnx.update(block, nnx.state(Block(nnx.Rngs(1))))
    _, x = nnx.fori_loop(0, 2, lambda i, carry: (carry[0], carry[0](carry[1])), (block, X))
    chosen = nnx.cond(x.sum() > 0, lambda m: m(x), lambda m: -m(x), block)
    return chosen, "BatchNorm" in nnx.tabulate(block, X), "Param" in repr(block)


class Recurrent(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.remat(linen.Conv)(3, (3,))(x)
        self.sow("intermediates", "mean", x.mean())
        return linen.Bidirectional(linen.RNN(linen.GRUCell(2)), linen.RNN(linen.GRUCell(2)))(x)


def case_linen_and_the_bridge():
    variables = Recurrent().lazy_init(jax.random.key(0), jax.ShapeDtypeStruct(X.shape, X.dtype))
    variables = serialization.from_bytes(variables, serialization.to_bytes(variables))
    bridged = nnx.bridge.ToNNX(linen.Dense(2), rngs=nnx.Rngs(0)).lazy_init(X)
    return Recurrent().apply(variables, X, mutable="intermediates"), bridged(X)


def case_a_sharded_layer():
    mesh = jax.make_mesh((2,), ("model",), (jax.sharding.AxisType.Auto,))
    initializer = nnx.with_partitioning(nnx.initializers.lecun_normal(), (None, "model"))
    with jax.set_mesh(mesh):
        layer = nnx.Linear(4, 6, kernel_init=initializer, rngs=nnx.Rngs(0))
        return nnx.jit(lambda m: m(X))(layer), layer.kernel[...].addressable_data(1)


cases.run(globals())
