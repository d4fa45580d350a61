"""Distrax, which inverts a function by walking its jaxpr, on TensorFlow Probability, and RLax."""

import cases
import distrax
import jax
import jax.numpy as jnp
import rlax
from tensorflow_probability.substrates import jax as tfp

KEYS = jax.random.split(jax.random.key(0), 3)
X = jnp.linspace(0.1, 0.9, 6).reshape(2, 3)


def case_a_function_is_inverted():
    bijector = distrax.Lambda(lambda x: jnp.tanh(jnp.exp(x / 2) / 3 - 1))
    flow = distrax.Transformed(distrax.Normal(X[0], 1.0), bijector)
    samples = flow.sample(seed=KEYS[0], sample_shape=2)
    return samples, flow.log_prob(samples), distrax.Lambda(lambda x: 2 * x).is_constant_jacobian


def case_distributions():
    mixture = distrax.MixtureSameFamily(distrax.Categorical(X[0]), distrax.Gamma(X[1] + 1, 2.0))
    first, second = (distrax.MultivariateNormalDiag(row, row + 1) for row in X)
    return mixture.sample_and_log_prob(seed=KEYS[1], sample_shape=3), first.kl_divergence(second)


def case_tensorflow_probability():
    def chain(key):
        target = tfp.distributions.StudentT(4.0, X[0], 1.0)
        kernel = tfp.mcmc.HamiltonianMonteCarlo(target.log_prob, 0.3, 3)
        return tfp.mcmc.sample_chain(4, X[1], kernel=kernel, trace_fn=None, seed=key)

    slope = jax.grad(lambda a: tfp.distributions.Beta(a, 2.0).log_prob(0.3))(1.5)
    return jax.jit(chain)(KEYS[2]), slope


def case_rlax():
    returns = rlax.lambda_returns(X[0], jnp.full(3, 0.9), X[1], 0.8)
    loss = jax.grad(lambda q: rlax.q_learning(q, 1, 0.5, 0.9, X[1]) ** 2)(X[0])
    return returns, loss, rlax.transform_to_2hot(X[0], 0.0, 1.0, 4)


cases.run(globals())
