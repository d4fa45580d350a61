"""Chains of wide arrays, such as attention, run in blocks, against eager code."""

import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, nn
from sunsu.engine.compiler.blocks import fusion
from sunsu.engine.compiler.generate import generate
from sunsu.engine.compiler.ir.expr import is_regular
from sunsu.engine.compiler.ir.statements import Blocks, Kernel, Tasks, all_leaves, leaves
from sunsu.engine.compiler.ir.verifier import verify
from sunsu.engine.compiler.target import named_target
from sunsu.engine.core import ArrayType, stage
from sunsu.engine.runtime.machine import host_target, object_code


def gradient(function):
    def run(*args):
        result, pull = sunsu.vjp(function, *args)
        return result, *pull(jnp.cos(result))

    return run


def attention(q, k, v):
    return nn.softmax(q @ k.mT) @ v


def causal(q, k, v):
    return nn.dot_product_attention(q, k, v, is_causal=True)


def with_bias(q, k, v, bias):
    return nn.dot_product_attention(q, k, v, bias, key_value_seq_lengths=jnp.array([200, 77]))


def regression(x, y, values):
    weights = jnp.exp(-jnp.sum((x[:, None] - y) ** 2, -1))
    return weights @ values / weights.sum(1, keepdims=True)


def two_layers(x, w):
    for _ in range(2):
        sunsu.debug.callback(lambda _: None, x[0, 0])
        x = x + attention(x @ w, x, x)
    return x


def balanced(x, y):
    weights = jnp.exp(x @ y.T)
    weights /= weights.sum(1, keepdims=True)
    return weights / weights.sum(0) @ y


def with_weights(q, k, v):
    weights = nn.softmax(q @ k.mT)
    return weights @ v, weights


def with_normaliser(q, k, v):
    return nn.dot_product_attention(q, k, v, return_residual=True)


def in_a_loop(x):
    return lax.fori_loop(0, 2, lambda _, x: attention(x, x, x) + x.mean(0), x)


def filtered(x, taps):
    windows = x[jnp.arange(len(x) - 49)[:, None] + jnp.arange(50)]
    return jnp.tanh(windows).reshape(len(windows), -1) @ taps


# A function, the shapes of its arguments, and how many chains run in blocks.
CASES = {
    "forward": (attention, [(3, 500, 8), (3, 401, 8), (3, 401, 5)], 1),
    "many small heads": (attention, [(61, 3, 60, 4)] * 3, 1),
    "gradient over a prime length": (gradient(attention), [(1931, 3), (301, 3), (301, 5)], 2),
    "grouped queries": (gradient(causal), [(1, 331, 6, 4), (1, 331, 2, 4), (1, 331, 2, 4)], 2),
    "learnt bias": (gradient(with_bias), [(2, 270, 4, 4)] * 3 + [(1, 1, 270, 270)], 2),
    "kernel regression": (regression, [(900, 3), (700, 3), (700, 2)], 1),
    "one operand in two roles": (gradient(two_layers), [(800, 4), (4, 4)], 4),
    "normaliser": (with_normaliser, [(1, 400, 4, 4)] * 3, 1),
    "in a loop": (in_a_loop, [(730, 4)], 1),
    "sliding windows": (filtered, [(20_000, 2), (100,)], 1),
    "sums along both axes": (balanced, [(800, 4), (700, 4)], 0),
    "the weights are wanted": (with_weights, [(800, 4)] * 3, 0),
    "small": (attention, [(300, 4)] * 3, 0),
}


def generated(function, shapes, target=None):
    types = [ArrayType(shape, np.dtype("float32")) for shape in shapes]
    program = stage(lambda *args: sunsu.tree.leaves(function(*args)), types).program
    result = generate(program, target or host_target())
    verify(result.report)
    return result


def chains_in(code):
    return sum(isinstance(each, Blocks) for each in leaves(code.report.body))


@pytest.mark.parametrize("name", CASES)
def test_chains_in_blocks_agree_with_eager_code(name, monkeypatch):
    monkeypatch.setattr(fusion, "_RECOMPUTED_BYTES", 0)
    function, shapes, count = CASES[name]
    rng = np.random.default_rng(0)
    args = [jnp.asarray(rng.normal(0, 0.7, shape), "float32") for shape in shapes]
    assert chains_in(generated(function, shapes)) == count
    for pair in zip(*map(sunsu.tree.leaves, (sunsu.jit(function)(*args), function(*args)))):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5 * float(abs(pair[1]).max()))


def test_a_block_knows_that_its_windows_slide_evenly():
    kernels = all_leaves(generated(filtered, [(20_000, 2), (100,)]).report.body)
    loads = [load for each in kernels if isinstance(each, Kernel) for load in each.loads]
    assert loads and all(is_regular(load.index) for load in loads)


def test_a_gradient_reads_back_scores_that_fit_the_caches():
    assert not chains_in(generated(gradient(attention), [(1000, 16)] * 3))


@pytest.mark.parametrize("function", [causal, gradient(causal)])
def test_memory_grows_with_the_length_and_not_its_square(function):
    short, long = (generated(function, [(1, n, 2, 16)] * 3).arena_bytes for n in (1 << 15, 1 << 17))
    assert long < 4.5 * short and long < 4 << 30


def test_each_task_has_a_whole_vector_for_its_part_of_a_short_sum():
    def total(x):
        return jnp.sin(x).sum(0) + 1

    body = generated(total, [(40_000, 5)]).report.body
    (tasks,) = (each for each in body if isinstance(each, Tasks) and each.partials)
    assert [each.size for each in tasks.partials.values()] == [8 * tasks.count]
    x = jnp.ones((40_000, 5)) * jnp.arange(5)
    np.testing.assert_allclose(sunsu.jit(total)(x), 40_000 * np.sin(np.arange(5)) + 1, rtol=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("cpu", ["x86-64", "skylake-avx512", "aarch64"])
def test_chains_compile_for_other_processors(cpu):
    target = named_target(cpu, host_target())
    code = generated(gradient(causal), [(1, 1999, 2, 16)] * 3, target)
    assert chains_in(code) == 2 and object_code(code.text, target)
