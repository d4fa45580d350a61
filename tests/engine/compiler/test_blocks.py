"""Loops over independent members, cut into blocks, against the same loops left whole."""

import re
from unittest import mock

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, random, vmap
from sunsu.engine.compiler import generate as generator
from sunsu.engine.compiler.ir.statements import Blocks, Tasks, leaves
from sunsu.engine.compiler.ir.verifier import verify
from sunsu.engine.compiler.target import named_target
from sunsu.engine.core import stage
from sunsu.engine.runtime.machine import host_target, object_code

STEPS = 60


def data(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 1, shape).astype(np.float32)


def iterate(step, x, length=STEPS):
    return lax.scan(lambda x, _: (step(x), None), x, length=length)[0]


def collatz(n):
    def step(state):
        n, count = state
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


def walk(seed, pushes):
    def step(state, push):
        key, x, clock = state
        key, draw = random.split(key)
        x = jnp.stack([x[1], 0.5 * x[0] + push + random.uniform(draw), jnp.sin(clock)])
        return (key, x, clock + 0.1), (x, clock)

    (_, x, clock), stacked = lax.scan(step, (random.key(seed), jnp.zeros(3), 0.0), pushes)
    return x, clock, *stacked


def tables(start, shared):
    def step(state, t):
        at, counts = state
        at = (at * 5 + shared[at % 6] + shared[(at + t) % 40] + counts[(at + 3) % 20]) % 97
        return (at, counts.at[at % 23].add(1, mode="drop")), jnp.pad(counts, 1)[2:] - counts

    return lax.scan(step, (start, jnp.zeros(20, int)), jnp.arange(STEPS), reverse=True)


def routines(x):
    def step(x):
        matrix = jnp.outer(x, x) + jnp.eye(len(x))
        return jnp.tanh(jnp.linalg.solve(matrix, jnp.cumsum(jnp.sort(x))) + lax.top_k(x, 2)[0][1])

    return iterate(lambda x: step(jnp.fft.irfft(jnp.fft.rfft(x), len(x))), x, 10)


def recurrent_loss(weights, xs, loss=jnp.mean):
    def member(x):
        return lax.scan(lambda h, u: (jnp.tanh(h @ weights * 0.05 + u), h.sum()), x[0], x)[1]

    return loss(vmap(member)(xs))


def by_hand(x):
    def step(state):
        key, x = state
        key, draw = random.split(key)
        return key, jnp.sin(x) + random.uniform(draw, x.shape) * jnp.arange(len(x))[:, None] / 99

    return iterate(step, (random.key(1), x))[1]


def switching(x, choices):
    def step(x, which):
        def inner(x):
            return lax.fori_loop(0, which + 2, lambda _, x: jnp.cos(x), x)

        return lax.switch(which, [jnp.sin, inner, lambda x: x[::-1]], x), None

    return lax.scan(step, x, choices)[0]


def until_all_are_small(x):
    """Members that are small already go on shrinking, so none may stop early."""

    def step(s):
        return (jnp.sin(s[0]) * 0.9, s[0] > 0.01)

    return lax.while_loop(lambda s: s[1].any(), step, (x, x > 0))[0]


def training(weights, xs):
    return iterate(lambda w: w - 0.1 * sunsu.grad(recurrent_loss)(w, xs), weights, 2)


def priced(rates, noise):
    """The gradient of each rate starts from that of the penalty."""

    def path(noise):
        def step(x, z):
            return x + 0.01 * (rates[0] * x.sum() + jnp.sin(rates[1] * z)), x

        return lax.scan(step, jnp.full(2, rates[1]), noise)[1].mean()

    return vmap(path)(noise).mean() + (rates**2).sum()


def picking(scores, table):
    def step(x):
        best = x[jnp.arange(len(x)), x.argmax(1)]
        running = jnp.cumsum(x, 1) + lax.cummax(x, 1, reverse=True)
        return jnp.cos(running + (best + table[(best * 9).astype(int)])[:, None])

    return iterate(step, scores, 4)


def chain(angles, shared):
    """No loop, and in the middle a mean over the members."""

    def links(pose, angles):
        for angle in [*angles] * 3:
            c, s = jnp.cos(angle), jnp.sin(angle)
            pose = jnp.tanh(pose @ jnp.array([[c, -s], [s, c]]) + shared) * 0.5 + pose.T
        return pose

    poses = vmap(links, (None, 0))(shared, angles)
    return poses, vmap(links)(poses - poses.mean(0), angles)


def mapped(xs):
    return lax.map(lambda x: (iterate(lambda x: jnp.sin(x - x.mean()), x), x.max()), xs)


LANES, ROWS, WHOLE = "on the lanes", "members$", None
numbers = np.arange(1, 700, dtype=np.int32)
CASES = {
    "while": (vmap(collatz), [numbers], LANES),
    "nested vmaps": (vmap(vmap(collatz)), [numbers[:600].reshape(200, 3)], LANES),
    "while in scan": (vmap(lambda n: iterate(lambda n: collatz(n) + 2, n, 3)), [numbers], LANES),
    "shared results": (vmap(walk, (0, 1)), [numbers[:37], data(STEPS, 37)], LANES),
    "few members": (vmap(walk), [numbers[:3], data(3, 400)], ROWS),
    "tables": (vmap(tables, (0, None)), [numbers[:77], numbers[:40]], LANES),
    "routines": (vmap(routines), [data(70, 5)], LANES),
    "by hand": (by_hand, [data(131, 3)], LANES),
    "branches": (vmap(switching, (0, None)), [data(45, 2), numbers[:STEPS] % 3], LANES),
    "summed gradient": (sunsu.grad(recurrent_loss, (0, 1)), [data(3, 3), data(99, 30, 3)], LANES),
    "products": (recurrent_loss, [data(20, 20), data(70, 30, 20)], LANES),
    "large members": (sunsu.grad(recurrent_loss), [data(96, 96), data(12, 20, 96)], ROWS),
    "coupled loss": (
        sunsu.grad(lambda w, xs: recurrent_loss(w, xs, jnp.var)),
        [data(2, 2), data(150, 30, 2)],
        LANES,
    ),
    "inside a whole loop": (training, [data(3, 3), data(99, 30, 3)], LANES),
    "long history": (
        vmap(lambda x: lax.scan(lambda x, _: (jnp.cos(x), x), x, length=40_000)[1][::999]),
        [data(130)],
        LANES,
    ),
    "a sum that has begun": (sunsu.grad(priced), [data(2), data(301, 20, 2)], LANES),
    "a table as long as the batch": (picking, [data(300, 3), data(300)], LANES),
    "no loop": (chain, [data(203, 3), data(2, 2)], LANES),
    "steps": (mapped, [data(131, 9)], ROWS),
    "mean field": (lambda x: iterate(lambda x: jnp.sin(x - x.mean()), x), [data(900)], WHOLE),
    "neighbours": (lambda x: iterate(lambda x: jnp.sin(jnp.roll(x, 1)), x), [data(900)], WHOLE),
    "transposed": (lambda x: iterate(lambda x: jnp.sin(x + 2 * x.T), x), [data(40, 40)], WHOLE),
    "resampled": (
        lambda x: iterate(lambda x: jnp.cos(x[(x * 800).astype(int)]), x, 5 * STEPS),
        [data(900)],
        WHOLE,
    ),
    "streaming": (lambda xs: lax.scan(lambda h, x: (h + x, h), xs[0], xs), [data(99, 999)], WHOLE),
    "a common exit": (until_all_are_small, [data(900) ** 4], WHOLE),
}


def staged(function, args):
    return stage(lambda *args: sunsu.tree.leaves(function(*args)), list(map(sunsu.typeof, args)))


def blocks_in(generated):
    return [each.name for each in leaves(generated.report.body) if isinstance(each, Blocks)]


@pytest.mark.parametrize("name", CASES)
def test_blocks_give_the_results_of_the_whole_loop(name):
    function, args, kind = CASES[name]
    program, captured = staged(function, args)
    generated = generator.generate(program, host_target())
    verify(generated.report)
    found = blocks_in(generated)
    if kind is WHOLE:
        assert not found
        return
    assert found and all(re.search(kind, each) for each in found)
    got = sunsu.jit(program)(*captured, *args)
    with mock.patch.object(generator, "_rewritten", lambda program, _: generator.simplify(program)):
        # One more result makes it another program, which is in no cache.
        *wanted, _ = sunsu.jit(lambda *args: [*program(*args), jnp.int8(1)])(*captured, *args)
    for pair in zip(got, wanted, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "shapes"), [(vmap(collatz), [(10**6,)]), (picking, [(10**6, 3), (9,)])]
)
def test_a_large_batch_makes_many_tasks(function, shapes):
    dtype = np.float32 if function is picking else np.int32
    program, _ = staged(function, [np.zeros(shape, dtype) for shape in shapes])
    report = generator.generate(program, host_target()).report
    (tasks,) = (each for each in report.body if isinstance(each, Tasks))
    assert tasks.count >= 16 and isinstance(tasks.members[0], Blocks)


def test_a_loop_with_effects_stays_whole():
    def step(x):
        sunsu.debug.callback(lambda: None)
        return jnp.sin(x)

    program, _ = staged(vmap(lambda x: iterate(step, x)), [data(900)])
    assert not blocks_in(generator.generate(program, host_target()))


@pytest.mark.parametrize("cpu", ["x86-64", "skylake-avx512", "aarch64"])
def test_blocks_compile_for_other_processors(cpu):
    target = named_target(cpu, host_target())
    generated = generator.generate(staged(*CASES["while"][:2]).program, target)
    assert blocks_in(generated) and object_code(generated.text, target)
