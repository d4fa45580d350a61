"""A small model in each of PyMC, Dynamax, GPJax, tinygp and OTT."""

import cases
import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)

X = np.linspace(0, 3, 8)
Y = np.sin(2 * X)


def case_pymc():
    import pymc as pm
    from pymc.sampling.jax import get_jaxified_logp

    with pm.Model() as model:
        weights, scale = pm.Dirichlet("weights", np.ones(2)), pm.HalfCauchy("scale", 1)
        pm.NormalMixture("y", weights, mu=[-1, 1], sigma=scale, observed=Y)
    return jax.jit(jax.value_and_grad(get_jaxified_logp(model)))([jnp.array([0.3]), jnp.array(0.1)])


def case_dynamax():
    from dynamax.hidden_markov_model import hmm_posterior_mode, parallel_hmm_filter

    model = jnp.array([0.5, 0.5]), jnp.array([[0.9, 0.1], [0.2, 0.8]]), jnp.stack([Y, -Y], 1)
    return parallel_hmm_filter(*model).filtered_probs, hmm_posterior_mode(*model)


def case_gpjax():
    import gpjax as gpx

    prior = gpx.gps.Prior(kernel=gpx.kernels.Matern32(), mean_function=gpx.mean_functions.Zero())
    prediction = prior.predict(X[:3, None])
    return prediction.log_prob(Y[:3]), prediction.covariance()


def case_tinygp():
    import tinygp

    def likelihood(scale):
        kernel = tinygp.kernels.quasisep.Matern32(scale)
        return tinygp.GaussianProcess(kernel, X, diag=0.1).log_probability(Y)

    return jax.jit(jax.value_and_grad(likelihood))(1.5)


def case_ott():
    from ott.geometry import pointcloud
    from ott.solvers import linear

    geometry = pointcloud.PointCloud(X[:, None], Y[:5, None], epsilon=0.5)
    return jax.jit(linear.solve)(geometry).matrix


cases.run(globals())
