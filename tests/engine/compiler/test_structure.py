"""What the compiler makes of typical programs: how they fuse, and what memory they need."""

import itertools
import tracemalloc

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, random
from sunsu.engine.compiler.generate import generate
from sunsu.engine.compiler.ir.printer import describe
from sunsu.engine.compiler.ir.statements import (
    HostCall,
    Kernel,
    Loop,
    Repetition,
    flattened,
    leaves,
)
from sunsu.engine.compiler.ir.verifier import verify
from sunsu.engine.compiler.target import named_target
from sunsu.engine.core import stage, type_of
from sunsu.engine.runtime.machine import host_target, object_code


def floats(*shape):
    return sunsu.ShapeDtypeStruct(shape, jnp.float32)


KEY = random.key(0)


def generated(function, *examples, donated=(), target=None):
    staged = stage(lambda *xs: sunsu.tree.leaves(function(*xs)), list(map(type_of, examples)))
    result = generate(staged.program, target or host_target(), donated)
    verify(result.report)
    return result


def kernels(block):
    return [each for each in leaves(block) if isinstance(each, Kernel)]


def loops(result):
    return [each for each in flattened(result.report.body) if isinstance(each, Repetition)]


def largest_in_loops(result):
    return max(kernel.size for loop in loops(result) for kernel in kernels(loop.body))


def diamond(x):
    shared = jnp.tanh(x)
    return jnp.exp(shared) * jnp.sin(shared) + shared


@pytest.mark.parametrize(
    "function",
    [
        sunsu.nn.gelu,
        diamond,
        lambda x: jnp.pad(x, 1)[2:, 1:-1] + x[::-1],
        lambda x: jnp.roll(x, 1, 0) - jnp.roll(x, -1, 1),
        lambda x: jnp.exp(x).reshape(-1, 10)[:, None] * 2,
    ],
)
def test_a_chain_is_one_kernel_with_no_scratch(function):
    result = generated(function, floats(700, 900))
    assert (len(kernels(result.report.body)), result.arena_bytes) == (1, 0)


@pytest.mark.parametrize(
    "function",
    [
        sunsu.nn.softmax,
        sunsu.grad(lambda x: jnp.tanh(sunsu.nn.standardize(x)).sum()),
        lambda x: jnp.argmax(jnp.sin(x), 1),
        lambda x: random.normal(random.key(1), x.shape).sum(1),
    ],
)
def test_row_wise_work_needs_no_array_of_intermediates(function):
    assert generated(function, floats(3000, 500)).arena_bytes < 3000 * 500 * 4 / 20


def read_modify_write(x):
    return lax.fori_loop(0, 1000, lambda i, x: x.at[i].set(x[i - 1] * 2), x)


def conditional_write(x):
    def step(i, x):
        return lax.cond(x[i] > 0, lambda x: x.at[i + 1].add(1), lambda x: x, x)

    return lax.fori_loop(0, 1000, step, x)


def read_after_write(x):
    def step(x, i):
        updated = x.at[i].set(0)
        return updated, x[i + 1]

    return lax.scan(step, x, jnp.arange(1000))


def indexed_sum(x):
    return lax.fori_loop(0, 1000, lambda i, total: total + x[i] * x[2 * i] + x[0] * i, 0.0)


def looked_up(x):
    def step(i, total):
        rows = i * jnp.arange(9) % 7
        return total + (x[rows] * x[rows + 1]).sum()

    return lax.fori_loop(0, 1000, step, jnp.zeros((), x.dtype))


@pytest.mark.parametrize(
    "function",
    [
        read_modify_write,
        conditional_write,
        read_after_write,
        sunsu.grad(indexed_sum),
        sunsu.grad(looked_up),
        lambda x: sunsu.grad(looked_up)(x.astype(jnp.bfloat16)),
        sunsu.grad(lambda x: read_modify_write(x).sum()),
    ],
)
def test_a_loop_that_touches_a_few_elements_never_copies_the_array(function):
    assert largest_in_loops(generated(function, floats(50_000))) < 10


def test_a_stencil_swaps_its_buffers():
    def step(_, u):
        return u.at[1:-1].set(u[:-2] + u[2:])

    (loop,) = loops(generated(lambda u: lax.fori_loop(0, 9, step, u), floats(5000)))
    assert (len(loop.swaps), len(kernels(loop.body))) == (1, 1)


def test_invariant_work_leaves_the_loop():
    def run(weights, x):
        return lax.scan(lambda x, _: (x @ jnp.tanh(weights).T, None), x, length=9)[0]

    (loop,) = loops(generated(run, floats(64, 64), floats(8, 64)))
    assert all(kernel.size != 64 * 64 for kernel in kernels(loop.body))


def walk(key, steps):
    def step(state, _):
        key, draw = random.split(state[1])
        position = 0.5 * state[0] + random.normal(draw, (3,))
        return (position, key), position

    return lax.scan(step, (jnp.zeros(3), key), length=steps)[1]


def test_draws_are_made_ahead_of_a_loop_in_bounded_memory():
    short, long = (generated(lambda key, n=n: walk(key, n), KEY) for n in (1000, 4_000_000))
    assert "erf_inv" not in describe(short.report._replace(body=loops(short)))
    assert long.arena_bytes < 4 << 20


@pytest.mark.parametrize(("meet", "steps"), [(True, 20), (True, 600), (True, 601), (False, 20)])
def test_large_draws_are_made_ahead_if_the_members_meet(meet, steps):
    def draw(key):
        return random.bits(key, (1000,), "uint32")

    def run(keys):
        def step(x, key):
            return (x.cumsum() if meet else 3 * x) + draw(key), None

        return lax.scan(step, jnp.zeros(1000, "uint32"), keys)[0]

    keys, expected = random.split(KEY, steps), np.zeros(1000, "uint32")
    for noise in np.asarray(sunsu.jit(sunsu.vmap(draw))(random.clone(keys))):
        expected = (expected.cumsum(dtype="uint32") if meet else 3 * expected) + noise
    np.testing.assert_array_equal(sunsu.jit(run)(keys), expected)
    result = generated(run, keys)
    innermost = [each for each in flattened(result.report.body) if isinstance(each, Loop)][-1:]
    is_ahead = innermost and "cipher" not in describe(result.report._replace(body=innermost))
    assert bool(is_ahead) == (meet and steps != 601)  # A prime length cannot be cut up.
    assert result.arena_bytes < 3 << 20


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("steps", [15, 16, 200_000, 200_003])
def test_draws_made_ahead_are_the_same_draws_to_the_last_step(steps, reverse):
    def draw(count):
        return random.bits(random.fold_in(KEY, count), (3,), "uint32")

    def step(state, x):
        total = state[0] + draw(state[1]) * x
        return (total, state[1] + 1), total

    counts, xs = np.arange(steps, dtype="uint32"), np.arange(steps, dtype="uint32") % 5
    order = slice(None, None, -1 if reverse else 1)
    terms = np.asarray(sunsu.jit(sunsu.vmap(draw))(counts)) * xs[order, None]
    (_, count), totals = lax.scan(step, (jnp.zeros(3, "uint32"), counts[0]), xs, reverse=reverse)
    assert count == steps
    np.testing.assert_array_equal(totals, terms.cumsum(0, dtype="uint32")[order])


@pytest.mark.parametrize("reverse", [False, True])
def test_the_terms_of_a_likelihood_are_computed_after_its_loop(reverse):
    def terms(scale, xs):
        def step(variance, x):
            new = 0.1 * x * x + 0.5 * variance
            return new, (jnp.log(variance * jnp.exp(scale)) + x, new, new, 1.0)

        return lax.scan(step, 1.0, xs, reverse=reverse)[1]

    xs, order = np.sin(np.arange(2000, dtype="float32")), slice(None, None, -1 if reverse else 1)
    variances = np.float32(
        [*itertools.accumulate(xs[order], lambda v, x: 0.1 * x * x + v / 2, initial=1)]
    )
    old, new = variances[:-1][order], variances[1:][order]
    for found, expected in zip(sunsu.jit(terms)(5.0, xs), (np.log(old) + 5 + xs, new, new, 1)):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-5)
    result = generated(terms, 5.0, xs)
    assert "log" not in describe(result.report._replace(body=loops(result)))


def test_code_does_not_grow_with_the_number_of_steps():
    def run(x, steps):
        return lax.fori_loop(0, steps, lambda _, x: jnp.sin(x[::-1]), x)

    texts = [generated(lambda x, n=n: run(x, n), floats(4)).text for n in (99, 10**6, 10**9)]
    brief, long, longer = (text.count("\n") for text in texts)
    assert brief < long == longer  # A brief loop does not look for Ctrl-C.


def test_code_grows_linearly_with_the_program():
    def chain(x, length):
        for step in range(length):
            x = jnp.sin(x) * (1 + step / 999) + x.sum()
        return x

    short, long = (generated(lambda x, n=n: chain(x, n), floats(1000)).text for n in (30, 300))
    assert len(long) < 10 * len(short)


def test_a_donated_input_is_updated_in_place_only_when_that_is_safe():
    assert generated(lambda x: x * 2, floats(999), donated=(0,)).aliases == {0: 0}
    assert generated(lambda x: x.at[3].add(1), floats(999), donated=(0,)).aliases == {0: 0}
    assert generated(lambda x: x[::-1] * 2, floats(999), donated=(0,)).aliases == {}


def test_every_donated_leaf_is_reused_whatever_the_order_of_the_results():
    def run(*leaves):
        return [x * 2 for x in leaves][::-1]

    assert len(generated(run, *[floats(100)] * 40, donated=range(40)).aliases) == 40


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "function",
    [
        lambda *xs: [x * 0.5 + 1 for x in xs],
        lambda *xs: lax.fori_loop(0, 9, lambda _, xs: (xs[-1] * 2, *xs[:-1]), xs),
    ],
)
def test_the_memory_for_compiling_is_linear_in_donated_and_carried_leaves(function):
    def peak(count):
        tracemalloc.start()
        try:
            generated(function, *[floats(600)] * count, donated=range(count))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(400) < 8 * peak(100)  # Halfway between linear and square.


@pytest.mark.exhaustive
def test_positions_past_two_to_the_31_do_not_wrap():
    size = 2**31 + 5
    with sunsu.enable_x64(True):
        find = sunsu.jit(lambda k: jnp.argmax(lax.iota("int64", size) == k))
        take = sunsu.jit(lambda at: jnp.pad(lax.iota("uint32", size), 3)[at])
        assert find(size - 2) == size - 2
        assert take(jnp.array([size - 2, -4, 5])).tolist() == [size - 5, size - 1, 2]


def test_small_kernels_do_not_use_the_pool():
    assert not generated(sunsu.nn.softmax, floats(32, 100)).parallel
    assert generated(sunsu.nn.softmax, floats(3200, 100)).parallel


def training_step(key, weights, images):
    def loss(weights):
        features = lax.conv(images, weights, (1, 1), "SAME")
        pooled = lax.reduce_window(features, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        flat = pooled.reshape(len(images), -1)
        flat = jnp.where(random.bernoulli(key, 0.5, flat.shape), jnp.sort(flat), 0)
        return lax.scan(lambda c, row: (c + jnp.tanh(row[:3]).sum(), None), 0.0, flat @ flat.T)[0]

    return sunsu.grad(loss)(weights)


@pytest.mark.parametrize("cpu", ["x86-64", "haswell", "skylake-avx512", "aarch64"])
def test_every_target_gets_native_code(cpu):
    target = named_target(cpu, host_target())
    result = generated(training_step, KEY, floats(9, 3, 3, 3), floats(5, 3, 10, 10), target=target)
    statements = list(flattened(result.report.body))
    assert not any(isinstance(each, HostCall) for each in statements)
    assert any(isinstance(each, Loop) for each in statements)
    assert object_code(result.text, target)


def test_a_converted_mask_hides_infinities_as_it_does_in_compiled_jax():
    masked = sunsu.jit(lambda x, keep: x * keep.astype(x.dtype))
    assert masked(jnp.array([-jnp.inf, 2.0]), jnp.array([False, True])).tolist() == [0, 2]
