"""Train a small convolutional network on scikit-learn's digits with Flax NNX and Optax.

This is an ordinary JAX program, and nothing in it names Sunsu. Run it on either system:

    sunsu run examples/flax_digits.py
    python examples/flax_digits.py
"""

import argparse

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from sklearn.datasets import load_digits

HELD_OUT = 397
BATCH_SIZE = 50


class Network(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Conv(1, 16, (3, 3), use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(16, momentum=0.9, rngs=rngs)
        self.second = nnx.Conv(16, 32, (3, 3), rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)
        self.head = nnx.Linear(2 * 2 * 32, 10, rngs=rngs)

    def __call__(self, x):
        x = nnx.max_pool(nnx.relu(self.norm(self.first(x))), (2, 2), strides=(2, 2))
        x = nnx.avg_pool(nnx.relu(self.second(x)), (2, 2), strides=(2, 2))
        return self.head(self.dropout(x.reshape(len(x), -1)))


@nnx.jit
def train_step(model, optimizer, images, labels):
    def loss(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

    value, grads = nnx.value_and_grad(loss)(model)
    optimizer.update(model, grads)
    return value


@nnx.jit
def accuracy(model, images, labels):
    return jnp.mean(model(images).argmax(axis=1) == labels)


def main(epochs):
    rngs = nnx.Rngs(0)
    digits = load_digits()
    images, labels = jnp.asarray(digits.images[..., None] / 16), jnp.asarray(digits.target)
    held_out, training = jnp.split(jax.random.permutation(rngs(), len(labels)), [HELD_OUT])
    model = Network(rngs)
    schedule = optax.cosine_decay_schedule(1e-2, epochs * len(training) // BATCH_SIZE)
    optimizer = nnx.Optimizer(model, optax.adamw(schedule), wrt=nnx.Param)
    for epoch in range(1, epochs + 1):
        model.train()
        batches = jax.random.permutation(rngs(), training).reshape(-1, BATCH_SIZE)
        losses = [train_step(model, optimizer, images[rows], labels[rows]) for rows in batches]
        model.eval()
        score = accuracy(model, images[held_out], labels[held_out])
        print(f"Epoch {epoch}: loss {sum(losses) / len(losses):.4f}, held-out accuracy {score:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--epochs", type=int, default=8)
    main(parser.parse_args().epochs)
