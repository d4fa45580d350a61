"""Trains a network on several devices, or on several machines, with the same result on any number.

    JAX_NUM_CPU_DEVICES=4 python examples/data_parallel.py
    mpiexec -n 4 python examples/data_parallel.py

Each example's key is folded from the step and the example's number in the whole batch. So no draw
depends on which device makes it, and only the order of the gradient's sum changes.
"""

import argparse

import numpy as np

import sunsu
import sunsu.numpy as jnp
from sunsu import P, lax, nn, optim, random

FEATURES, HIDDEN, BATCH, KEPT = 8, 64, 256, 0.9


def example_loss(params, key):
    """The squared error on one fresh example, under dropout, and a word of its random stream."""
    data_key, dropout_key, witness_key = random.split(key, 3)
    x = random.normal(data_key, (FEATURES,))
    hidden = nn.gelu(x @ params["up"] + params["bias"])
    hidden = hidden * random.bernoulli(dropout_key, KEPT, (HIDDEN,)) / KEPT
    error = hidden @ params["down"] - (jnp.sin(x[0]) + x[1] * x[2])
    return error**2, random.bits(witness_key)


def block_loss(params, key, numbers):
    """What each device runs, on its own block of example numbers."""
    keys = sunsu.vmap(random.fold_in, (None, 0))(key, numbers)
    losses, words = sunsu.vmap(example_loss, (None, 0))(params, keys)
    return lax.pmean(losses.mean(), "batch"), lax.psum(words.sum(), "batch")


def train(steps, devices):
    """The loss at each step, and the wrapping sum of the random words drawn in it."""
    mesh = sunsu.make_mesh((len(devices),), ("batch",), devices=devices)
    loss = sunsu.shard_map(block_loss, mesh=mesh, in_specs=(P(), P(), P("batch")), out_specs=P())
    optimizer = optim.adam(0.02)

    @sunsu.jit
    def step(params, state, key, numbers):
        report, gradients = sunsu.value_and_grad(loss, has_aux=True)(params, key, numbers)
        updates, state = optimizer.update(gradients, state)
        return optim.apply_updates(params, updates), state, report

    # Every process makes the same weights, and only its own blocks of the batch.
    up_key, down_key, key = random.split(random.key(0), 3)
    params = {
        "up": random.normal(up_key, (FEATURES, HIDDEN)) / FEATURES**0.5,
        "bias": jnp.zeros(HIDDEN),
        "down": random.normal(down_key, (HIDDEN,)) / HIDDEN,
    }
    by_batch = sunsu.NamedSharding(mesh, P("batch"))
    numbers = sunsu.make_array_from_callback((BATCH,), by_batch, lambda at: np.arange(BATCH)[at])
    state, history = optimizer.init(params), []
    for number in range(steps):
        params, state, (value, words) = step(params, state, random.fold_in(key, number), numbers)
        history.append((float(value), int(words)))
    return history


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=400)
    steps = parser.parse_args().steps
    sunsu.distributed.initialize()
    history = train(steps, sunsu.devices())
    if sunsu.process_index() == 0:
        print(f"devices: {sunsu.device_count()}, processes: {sunsu.process_count()}")
        for number in range(0, steps, max(steps // 10, 1)):
            print("step {:4}  loss {:.6f}  draws {:08x}".format(number, *history[number]))


if __name__ == "__main__":
    main()
