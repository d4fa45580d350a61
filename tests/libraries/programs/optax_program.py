"""Fits a line with AdamW on a schedule, then with L-BFGS and its line search."""

import json

import jax
import jax.numpy as jnp
import optax

x = jnp.linspace(-1, 1, 16)
start = {"slope": jnp.zeros(()), "offset": jnp.zeros(())}


def loss(params):
    return optax.l2_loss(params["slope"] * x + params["offset"], 3 * x - 1).mean()


def fit(optimizer, steps):
    def step(carry, _):
        params, state = carry
        value, grads = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(
            grads, state, params, value=value, grad=grads, value_fn=loss
        )
        return (optax.apply_updates(params, updates), state), None

    (params, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), length=steps)
    assert abs(params["slope"] - 3) < 0.05 and abs(params["offset"] + 1) < 0.05, params
    return [float(params["slope"]), float(params["offset"])]


adamw = optax.adamw(optax.cosine_decay_schedule(0.3, 100))
found = fit(optax.chain(optax.clip_by_global_norm(1.0), adamw), 100) + fit(optax.lbfgs(), 4)
print(json.dumps(found))
