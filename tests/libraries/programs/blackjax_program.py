"""Tunes BlackJAX's NUTS on a Gaussian, then runs four vectorised chains."""

import json

import blackjax
import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)
MEAN, SCALE = jnp.array([1.0, -2.0]), jnp.array([0.5, 3.0])


def log_density(position):
    return jax.scipy.stats.norm.logpdf(position["x"], MEAN, SCALE).sum()


tuning_key, sampling_key = jax.random.split(jax.random.key(0))
adaptation = blackjax.window_adaptation(blackjax.nuts, log_density)
(start, parameters), _ = adaptation.run(tuning_key, {"x": jnp.zeros(2)}, num_steps=60)
nuts = blackjax.nuts(log_density, **parameters)


def chain(key):
    def step(state, key):
        state, _ = nuts.step(key, state)
        return state, state.position["x"]

    return jax.lax.scan(step, start, jax.random.split(key, 300))[1]


draws = jax.jit(jax.vmap(chain))(jax.random.split(sampling_key, 4))
assert (abs(draws.mean((0, 1)) - MEAN) < 0.2 * SCALE).all()
assert (abs(draws.std((0, 1)) / SCALE - 1) < 0.15).all()
assert (blackjax.diagnostics.potential_scale_reduction(draws) < 1.05).all()
print(json.dumps([*draws.mean((0, 1)).tolist(), float(parameters["step_size"])]))
