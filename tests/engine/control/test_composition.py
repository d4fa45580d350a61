"""Random nests of transformations and loops, against plain Python and finite differences.

Each layer turns a function `f(x, n)` of a 2-vector and an integer into another such function, once
with Sunsu and once with NumPy. Predicates read only `n`, so every function is smooth in `x`.
"""

import functools
import random

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax

WEIGHTS = np.array([0.7, -0.4])
ROWS = np.array([[0.1, 0.5], [-0.3, 0.2], [0.4, -0.6]])


def difference(function, x, direction, h=4e-3):
    near, far = (function(x + k * h * direction) - function(x - k * h * direction) for k in (1, 2))
    return (8 * near - far) / (12 * h)


def jit(f, g):
    return sunsu.jit(f), g


def checkpoint(f, g):
    return sunsu.checkpoint(f), g


def grad(f, g):
    def reference(x, n):
        return np.array([difference(lambda x: g(x, n) @ WEIGHTS, x, each) for each in np.eye(2)])

    return sunsu.grad(lambda x, n: jnp.sum(f(x, n) * WEIGHTS)), reference


def jvp(f, g):
    return (
        lambda x, n: sum(sunsu.jvp(lambda x: f(x, n), (x,), (jnp.cos(x),))),
        lambda x, n: g(x, n) + difference(lambda x: g(x, n), x, np.cos(x)),
    )


def vmap_values(f, g):
    return (
        lambda x, n: sunsu.vmap(f, (1, None))((x + ROWS).T, n).mean(0),
        lambda x, n: np.mean([g(x + row, n) for row in ROWS], 0),
    )


def vmap_predicates(f, g):
    return (
        lambda x, n: sunsu.vmap(lambda m: f(x, m))(n + jnp.arange(3)).mean(0),
        lambda x, n: np.mean([g(x, n + step) for step in range(3)], 0),
    )


def scan(f, g, length=3, reverse=False):
    """Carries a float, an integer and a part that never changes, and closes over `x`."""

    def staged(x, n):
        def step(carry, row):
            y, count, held = carry
            return (0.5 * f(y, count) + row * held, count + 1, held), y * jnp.sin(x)

        (y, _, _), ys = lax.scan(step, (jnp.zeros(2), n, x), ROWS[:length] * x, reverse=reverse)
        return y + x / 2 + jnp.sum(ys * ROWS[:length], 0)

    def reference(x, n):
        y, total = np.zeros(2), x / 2
        for count, row in enumerate(ROWS[:length][:: -1 if reverse else 1], n):
            y, total = 0.5 * g(y, count) + row * x * x, total + y * np.sin(x) * row
        return y + total

    return staged, reference


def reverse_scan(f, g):
    return scan(f, g, 2, True)


def zero_length_scan(f, g):
    empty, reference = scan(f, g, 0)
    return lambda x, n: f(empty(x, n), n), lambda x, n: g(reference(x, n), n)


def empty_carry(f, g):
    return (
        lambda x, n: lax.scan(lambda _, row: ((), f(x * row, n)), (), ROWS)[1].mean(0),
        lambda x, n: np.mean([g(x * row, n) for row in ROWS], 0),
    )


def noisy_step(key):
    key, sub = sunsu.random.split(key)
    return key, sunsu.random.uniform(sub, (2,))


@functools.cache
def noises():
    key, first = noisy_step(sunsu.random.key(3))
    return np.array([first, noisy_step(key)[1]])


def key_carry(f, g):
    def staged(x, n):
        def step(_, carry):
            key, noise = noisy_step(carry[0])
            return key, f(carry[1], n) * noise

        return lax.fori_loop(0, 2, step, (sunsu.random.key(3), x))[1]

    return staged, lambda x, n: g(g(x, n) * noises()[0], n) * noises()[1]


def cond(f, g):
    return (
        lambda x, n: lax.cond(n % 2 == 0, lambda y: f(y, n) * x, lambda y: f(jnp.cos(x), n), x / 2),
        lambda x, n: g(x / 2, n) * x if n % 2 == 0 else g(np.cos(x), n),
    )


def switch(f, g):
    return (
        lambda x, n: lax.switch(n % 4, [lambda: jnp.ones(2), lambda: x, lambda: f(x, n)]),
        lambda x, n: [np.ones(2), x][n % 4] if n % 4 < 2 else g(x, n),
    )


def while_loop(f, g):
    def staged(x, n):
        def step(carry):
            return carry[0] + 1, f(carry[1], carry[0]) * jnp.cos(x)

        return lax.while_loop(lambda carry: carry[0] <= n % 3, step, (0, jnp.full(2, 0.3)))[1]

    def reference(x, n):
        y = np.full(2, 0.3)
        for count in range(n % 3 + 1):
            y = g(y, count) * np.cos(x)
        return y

    return staged, reference


LAYERS = [
    jit, checkpoint, grad, grad, jvp, vmap_values, vmap_predicates, scan, reverse_scan,
    zero_length_scan, empty_carry, key_carry, cond, switch, while_loop,
]  # fmt: skip


def innermost(library):
    return lambda x, n: library.sin(x[::-1] + 0.3 * n) * library.cos(x)


def nest(seed):
    """Three layers, innermost first, and then a derivative. None takes grad through a while."""
    generator, layers = random.Random(seed), []
    for options in (LAYERS, LAYERS, LAYERS, [grad, grad, jvp]):
        layer = generator.choice(options)
        layers.append(jvp if layer is grad and while_loop in layers else layer)
    return layers


def case(seed):
    name = "-".join(layer.__name__ for layer in nest(seed))
    return pytest.param(seed, id=name, marks=[pytest.mark.exhaustive] if seed >= 24 else [])


@pytest.mark.parametrize("seed", [case(seed) for seed in range(400)])
def test_random_nest(seed, run, x64):
    f, g = innermost(jnp), innermost(np)
    layers = nest(seed)
    for layer in layers[:-1]:
        f, g = layer(f, g)
    df, dg = layers[-1](f, g)
    x, n = np.array([0.4, -0.7]), seed % 4
    value, derivative = run(lambda x, n: (f(x, n), df(x, n)))(x, n)
    order = sum(layer in (grad, jvp) for layer in layers)
    tolerance = 1e-6 * 10 ** (order - 1)  # Each nested difference loses digits.
    np.testing.assert_allclose(value, g(x, n), rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(derivative, dg(x, n), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("layer", [scan, key_carry, cond, switch, while_loop])
def test_outside_jit(layer, x64):
    f, g = innermost(jnp), innermost(np)
    for each in (layer, vmap_predicates, jvp if layer is while_loop else grad):
        f, g = each(f, g)
    x = np.array([0.4, -0.7])
    np.testing.assert_allclose(f(jnp.asarray(x), 2), g(x, 2), atol=1e-6)
