"""Fit a regression with an offset for each group, by NumPyro's NUTS.

This is an ordinary JAX program. Run it with `sunsu run examples/numpyro_regression.py`.
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

ROWS, GROUPS = 400, 10
WEIGHTS = jnp.array([1.5, -2.0, 0.0, 0.5, 1.0])


def model(x, group, y):
    weights = numpyro.sample("weights", dist.Normal(0, 2).expand([x.shape[1]]))
    spread = numpyro.sample("spread", dist.HalfCauchy(1))
    with numpyro.plate("groups", GROUPS):
        offsets = numpyro.sample("offsets", dist.Normal(0, spread))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(x @ weights + offsets[group], noise), obs=y)


def main():
    x_key, offset_key, noise_key, chain_key = jax.random.split(jax.random.key(0), 4)
    x, group = jax.random.normal(x_key, (ROWS, len(WEIGHTS))), jnp.arange(ROWS) % GROUPS
    offsets = jax.random.normal(offset_key, (GROUPS,))
    y = x @ WEIGHTS + offsets[group] + 0.5 * jax.random.normal(noise_key, (ROWS,))

    mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=1000, progress_bar=False)
    mcmc.run(chain_key, x, group, y)
    draws = mcmc.get_samples()["weights"]
    for true, mean, deviation in zip(WEIGHTS, draws.mean(0), draws.std(0)):
        print(f"true weight {true:5.2f}, estimate {mean:5.2f} +- {deviation:.2f}")


if __name__ == "__main__":
    main()
