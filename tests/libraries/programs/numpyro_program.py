"""Fits a regression with NumPyro: NUTS with each kind of chains, SVI, and predictions."""

import json

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.inspect import get_dependencies

numpyro.set_host_device_count(2)
numpyro.enable_x64()
noise_key, chain_key, fit_key, predict_key = jax.random.split(jax.random.key(0), 4)
x = jnp.linspace(-1, 1, 30)
y = 2 * x + 0.3 * jax.random.normal(noise_key, x.shape)


def model(x, y=None):
    slope = numpyro.sample("slope", dist.Normal(0, 5))
    noise = numpyro.sample("noise", dist.Gamma(2, 4))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(slope * x, noise), obs=y)


means = []
for method, key in zip(("sequential", "vectorized", "parallel"), jax.random.split(chain_key, 3)):
    options = {"num_chains": 2, "chain_method": method, "progress_bar": False}
    mcmc = MCMC(NUTS(model), num_warmup=40, num_samples=150, **options)
    mcmc.run(key, x, y)
    assert mcmc.get_samples(group_by_chain=True)["slope"].shape == (2, 150)
    means.append(float(mcmc.get_samples()["slope"].mean()))

svi = SVI(model, AutoNormal(model), numpyro.optim.Adam(0.03), Trace_ELBO())
means.append(float(svi.run(fit_key, 400, x, y, progress_bar=False).params["slope_auto_loc"]))
predicted = Predictive(model, mcmc.get_samples())(predict_key, jnp.ones(1))["y"]
means.append(float(predicted.mean()))

assert all(abs(mean - x @ y / (x @ x)) < 0.15 for mean in means), means
assert set(get_dependencies(model, (x, y))["prior_dependencies"]["y"]) == {"slope", "noise", "y"}
print(json.dumps(means))
