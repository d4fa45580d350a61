"""Training that can be killed at any moment, and ends with the same bits as if it never was.

Everything that the next step depends on, the random key included, is in one pytree. It is saved
after each round of steps, and loaded at the start if the file exists.
"""

import argparse
import hashlib
import os

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, optim, random

SIZES = 2, 32, 32, 1
optimizer = optim.adam(3e-3)


def initial_state(seed):
    key, *layer_keys = random.split(random.key(seed), len(SIZES))
    params = [
        {"w": random.normal(each, (m, n)) / m**0.5, "b": jnp.zeros(n)}
        for each, m, n in zip(layer_keys, SIZES, SIZES[1:])
    ]
    return {"params": params, "optimizer": optimizer.init(params), "key": key}


def loss(params, key):
    """The error of a small network in fitting sin(x y), on a fresh batch."""
    hidden = points = random.uniform(key, (128, 2), minval=-2, maxval=2)
    for layer in params[:-1]:
        hidden = jnp.tanh(hidden @ layer["w"] + layer["b"])
    predictions = (hidden @ params[-1]["w"] + params[-1]["b"])[:, 0]
    return jnp.mean((predictions - jnp.sin(points.prod(axis=1))) ** 2)


def step(state, _):
    key, batch_key = random.split(state["key"])
    value, gradients = sunsu.value_and_grad(loss)(state["params"], batch_key)
    updates, moments = optimizer.update(gradients, state["optimizer"])
    params = optim.apply_updates(state["params"], updates)
    return {"params": params, "optimizer": moments, "key": key}, value


@sunsu.jit
def train_round(state):
    state, losses = lax.scan(step, state, length=200)
    return state, losses.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100, help="rounds of 200 steps")
    parser.add_argument("--checkpoint", default="resumable_training.safetensors")
    options = parser.parse_args()

    run = {"round": 0, "state": initial_state(seed=0)}
    if os.path.exists(options.checkpoint):
        run = sunsu.load(options.checkpoint, like=run)
        print(f"resuming after round {run['round']}")
    while run["round"] < options.size:
        state, mean_loss = train_round(run["state"])
        run = {"round": run["round"] + 1, "state": state}
        print(f"round {run['round']}: loss {mean_loss:.6f}", flush=True)
        sunsu.save(options.checkpoint, run)

    weights = b"".join(leaf.tobytes() for leaf in sunsu.tree.leaves(run["state"]["params"]))
    print(f"weights {hashlib.sha256(weights).hexdigest()[:16]}")


if __name__ == "__main__":
    main()
