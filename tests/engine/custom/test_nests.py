"""Rules that are no true derivatives, in random nests, against the same nests in plain Python.

Finite differences cannot see when such a rule is skipped, or is given a sum of cotangents. Each
layer turns a function `f(x, n)` of a scalar and an integer into another, with and without Sunsu.
"""

import random

import numpy as np
import pytest
from oracle import sample

import sunsu
import sunsu.numpy as jnp
from sunsu import checkpoint_policies as policies
from sunsu import lax

WEIGHTS = np.array([3.0, -0.5, 0.25])


def innermost(optimize_remat):
    clipped = sunsu.custom_vjp(lambda x, n: jnp.sin(x) + n)
    clipped.defvjp(
        lambda x, n: (jnp.sin(x) + n, None),
        lambda _, g: (jnp.tanh(g), None),
        optimize_remat=optimize_remat,
    )
    steep = sunsu.custom_jvp(jnp.cos)
    steep.defjvp(lambda primals, tangents: (steep(*primals), primals[0] * tangents[0]))
    return lambda x, n: clipped(x, n) * steep(x)


def each_example(g):
    return lambda x, n: sum(w * g(x, n + i) for i, w in enumerate(WEIGHTS))


def vmap(f, g):
    return lambda x, n: sunsu.vmap(f, (None, 0))(x, n + jnp.arange(3)) @ WEIGHTS, each_example(g)


def batches(f, g):
    def ours(x, n):
        return lax.map(lambda m: f(x, m), n + jnp.arange(3), batch_size=2) @ WEIGHTS

    return ours, each_example(g)


def scan(f, g):
    return (
        lambda x, n: lax.fori_loop(0, 2, lambda i, y: f(y, n + i) / 2, x),
        lambda x, n: g(g(x, n) / 2, n + 1) / 2,
    )


def cond(f, g):
    return (
        lambda x, n: lax.cond(n % 2, f, lambda x, n: 2 * x, x, n),
        lambda x, n: g(x, n) if n % 2 else 2 * x,
    )


def checkpoint(policy):
    return lambda f, g: (sunsu.checkpoint(f, policy=policy), g)


LAYERS = [
    vmap,
    vmap,
    batches,
    scan,
    cond,
    lambda f, g: (sunsu.jit(f), g),
    checkpoint(None),
    checkpoint(policies.everything_saveable),
    checkpoint(lambda primitive, *types, **params: primitive in (lax.sin_p, lax.mul_p)),
]


@pytest.mark.parametrize("seed", sample(range(40), 3))
def test_gradients_of_a_random_nest(seed, run, x64):
    f = g = innermost(optimize_remat=seed % 3 == 0)
    for layer in random.Random(seed).choices(LAYERS, k=4):
        f, g = layer(f, g)
    found = run(sunsu.value_and_grad(f))(np.float64(0.3), seed % 2)
    np.testing.assert_allclose(found, sunsu.value_and_grad(g)(0.3, seed % 2), rtol=1e-9)
