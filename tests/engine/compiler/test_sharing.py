"""Equal code is written once, and code that is only nearly equal is not taken for it."""

import numpy as np
import pytest
from engine.compiler.test_structure import generated, kernels

import sunsu
import sunsu.numpy as jnp
from sunsu import lax, random
from sunsu.engine.compiler.cpu.codegen import statements
from sunsu.engine.compiler.generate import generate
from sunsu.engine.compiler.ir.calls import stages
from sunsu.engine.compiler.target import named_target
from sunsu.engine.core import stage, type_of
from sunsu.engine.runtime.machine import host_target

X, Y = np.random.default_rng(0).uniform(1, 2, (2, 300)).astype(np.float32)


def text_of(function, *examples):
    staged = stage(lambda *xs: sunsu.tree.leaves(function(*xs)), list(map(type_of, examples)))
    return generate(staged.program, host_target()).text


def assert_compiles_as_it_runs(function, *args):
    for found, expected in zip(sunsu.jit(function)(*args), function(*args), strict=True):
        np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=1e-5)


def test_more_equal_layers_write_no_more_kernels(monkeypatch):
    written, write_kernel = [], statements.write_kernel

    def counted(evaluator, kernel, *args):
        written[-1] += not kernel.is_inline
        write_kernel(evaluator, kernel, *args)

    def network(x, *scales):
        for scale in scales:
            x = sunsu.nn.softmax(jnp.tanh(x * scale), axis=0)
        return x

    monkeypatch.setattr(statements, "write_kernel", counted)
    for depth in (3, 9):
        written.append(0)
        text_of(network, *[X] * (depth + 1))
    assert written[0] == written[1] > 0


NEAR_TWINS = {
    "offset": (lambda x, y: x[1:201] * y[:200], lambda x, y: x[2:202] * y[:200]),
    "stride": (lambda x, y: x[:200:2] * y[:100], lambda x, y: x[::3] * y[:100]),
    "operation": (jnp.minimum, jnp.maximum),
    "parameter": (lambda x, y: x**2 - y, lambda x, y: x**3 - y),
    "constant": (lambda x, y: 2 * x / y, lambda x, y: 4 * x / y),
    "coefficient": (lambda x, y: 3 * x / y, lambda x, y: 5 * x / y),
    "operand": (lambda x, y: x / y[::-1], lambda x, y: x / x[::-1]),
    "order": (lambda x, y: (x - y) / x, lambda x, y: (x - y) / y),
    "reduction": (lambda x, y: (x / y).max(), lambda x, y: (x / y).min()),
    "dtype": (lambda x, y: (x * y).astype("int8"), lambda x, y: (x * y).astype("int32")),
}


@pytest.mark.parametrize("pair", NEAR_TWINS.values(), ids=NEAR_TWINS)
def test_kernels_that_differ_in_one_thing_get_their_own_code(pair):
    def both(x, y):
        results = []
        for function in pair:  # The loop keeps the two kernels from merging.
            x, y = lax.fori_loop(0, 2, lambda _, xy: (xy[0] + 0.125, xy[1]), (x, y))
            results.append(function(x, y))
        return results

    assert_compiles_as_it_runs(both, jnp.array(X), jnp.array(Y))


@pytest.mark.parametrize("at", [0, 1, 2])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_a_remembered_element_is_read_again_after_any_store_to_it(dtype, at):
    def shuffle(x, at):
        seen = [x[1]]
        for place in (at, 1, slice(0, 3), 2, at):
            x = x.at[place].add(seen[-1])
            seen += [x[at] + 1, x[1] + 1]
        return seen

    assert_compiles_as_it_runs(shuffle, (jnp.arange(100) / 7 + 1).astype(dtype), jnp.int32(at))


def test_many_draws_share_one_cipher():
    def draws(keys, count):
        return sunsu.vmap(lambda key: [random.bits(k) for k in random.split(key, count)])(keys)

    keys = random.split(random.key(0), 256)
    few, many = (text_of(lambda k, n=n: draws(k, n), keys).count("llvm.fshl") for n in (2, 4))
    assert few == many > 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_functions_that_are_called_in_stages_give_the_bits_of_inline_ones(dtype):
    @sunsu.jit
    def chain(x):
        return jnp.log1p(jnp.exp(x)) * jnp.tanh(x / 2)

    x = jnp.linspace(-20, 20, 100_003).astype(dtype)
    np.testing.assert_array_equal(chain(x)[::500], chain(x[::500]))
    kernel = max(kernels(generated(chain, x).report.body), key=lambda each: each.size)
    called = stages(kernel, named_target("haswell", host_target()))
    assert {node.name for node in called} == {"exp", "log1p", "tanh"}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_sine_and_its_cosine_have_the_same_bits_together_as_apart(dtype):
    x = jnp.asarray(np.append(X * 50 - 75, [0, 1e30, np.inf])).astype(dtype)
    together = sunsu.jit(lambda x: (jnp.sin(x), jnp.cos(x)))(x)
    np.testing.assert_array_equal(together, [sunsu.jit(f)(x) for f in (jnp.sin, jnp.cos)])
