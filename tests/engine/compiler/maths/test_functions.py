"""The compiled elementary functions: their error bounds, and what their results may depend on."""

import re

import jax
import numpy as np
import pytest
from engine.compiler.maths import accuracy
from engine.compiler.maths.kernels import RUNNABLE, TARGETS, assert_same, compiled, kernel_text

import sunsu
from sunsu.engine.base.dtypes import BF16, F16, F32, F64
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.primitives import transcendental
from sunsu.engine.runtime import machine

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

exhaustive = pytest.mark.exhaustive
ARITY = dict.fromkeys([*accuracy.FUNCTIONS, "erf_inv", "bessel_i0e", "bessel_i1e"], 1)
ARITY |= dict.fromkeys(["power", "atan2", "remainder", "zeta", "polygamma"], 2)
ARITY |= {"igamma": 2, "igamma_grad_a": 2, "betainc": 3}


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("name", accuracy.FUNCTIONS)
@pytest.mark.parametrize("count", [150, pytest.param(5000, marks=exhaustive)])
def test_within_four_ulp(name, dtype, count):
    for cpu, target in RUNNABLE.items():
        error, operands = accuracy.worst_error(
            name, dtype, target, count * (20 if dtype == F32 else 1)
        )
        assert error <= 4, f"{error} ulp at {operands} on {cpu}"


@pytest.mark.parametrize("dtype", [F32, pytest.param(F64, marks=exhaustive)])
@pytest.mark.parametrize("name", ARITY)
def test_results_depend_on_neither_lanes_nor_neighbours(name, dtype):
    random = np.random.default_rng(0)
    pool = np.concatenate([accuracy.edges(dtype), random.normal(1, 4, 200), random.random(200)])
    arrays = random.choice(pool, (ARITY[name], 2000)).astype(dtype)
    alone = compiled(name, *arrays, lanes=1)
    assert_same(compiled(name, *arrays, lanes=16, inline=False), alone, *arrays)
    if maths.cost(name, dtype) > 70:  # These loop over whole registers.
        assert_same(compiled(name, *arrays, lanes=32), alone, *arrays)


@pytest.mark.parametrize("cpu", TARGETS)
@pytest.mark.parametrize(
    "name",
    [
        name if name in ("exp", "sin", "remainder") else pytest.param(name, marks=exhaustive)
        for name in [*ARITY, "floor", "round_even", "maximum"]
    ],
)
def test_every_target_gets_code_that_calls_no_library(name, cpu):
    for dtype, lanes in (F16, 1), (F32, 8), (F64, 2):
        text = kernel_text(
            name, [dtype] * ARITY.get(name, 1 + (name == "maximum")), dtype, TARGETS[cpu], lanes
        )
        code = b"".join(machine.object_code(text, TARGETS[cpu]))
        assert b"kernel\0" in code
        assert not re.search(
            rb"\0_?(__\w+[dhst][fi]\d|(fm[a-z]+|floor|trunc|round\w*|sqrt)f?)\0", code
        )


@pytest.mark.parametrize("dtype", [F32, F64])
def test_exact_values_come_out_exactly(dtype):
    bases, exponents = (each.ravel() for each in np.meshgrid(np.arange(-11, 12), np.arange(7)))
    powers = compiled("power", bases.astype(dtype), exponents.astype(dtype))
    np.testing.assert_array_equal(powers, bases**exponents)
    whole = np.arange(1, 120).astype(dtype)
    np.testing.assert_array_equal(compiled("cbrt", whole**3), whole)
    np.testing.assert_array_equal(compiled("exp2", whole), 2.0**whole)
    cases = [(name, 0, 1) for name in ("exp", "cos", "cosh", "erfc")]
    cases += [("tanh", 30, 1), ("logistic", 0, 0.5), ("rsqrt", 4, 0.5), ("erf", 7, 1)]
    for name, x, y in cases:
        assert compiled(name, np.array([x], dtype)) == y, name


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_halves_are_computed_in_float32_and_rounded(dtype):
    x = np.linspace(-5, 5, 500).astype(dtype)
    assert_same(compiled("tanh", x), compiled("tanh", x.astype(F32)).astype(dtype))


@pytest.mark.parametrize("dtype", [F32, F64])
def test_erf_inv_follows_jax_compiled_and_eagerly(dtype):
    random = np.random.default_rng(0)
    tails = 1 - 2 ** random.uniform(-np.finfo(dtype).nmant, 0, 5000)
    x = np.concatenate([random.uniform(-1, 1, 5000), tails, [0, -0.0, 1, -1, 2, np.nan]]).astype(
        dtype
    )
    with jax.enable_x64():
        expected = np.asarray(jax.lax.erf_inv(x))
    # JAX's float64 log1p loses a few bits.
    tolerance = np.finfo(dtype).eps * (4 if dtype == F32 else 32)
    np.testing.assert_allclose(transcendental.erf_inv.evaluate(x), expected, tolerance)
    for target in RUNNABLE.values():
        np.testing.assert_allclose(compiled("erf_inv", x, target=target), expected, tolerance)


@pytest.mark.parametrize("exponent", [-1.5, -0.5, 0.5, 1.5, 2.5])
def test_a_power_of_half_a_whole_number_is_a_root_with_the_edges_of_pow(exponent):
    edges = [0, -0.0, 1, 4, 0.25, -2, 1e-30, 3e-26, 1e30, np.inf, -np.inf, np.nan]
    x = np.array([*edges, *np.linspace(0.1, 50, 500)], F32)
    actual, expected = (
        sunsu.jit(lambda x: x**exponent)(x),
        x.astype(F64) ** np.full(x.shape, exponent),
    )
    expected = np.where(expected < np.finfo(F32).tiny, 0, expected).astype(F32)
    np.testing.assert_allclose(actual, expected, rtol=2 * np.finfo(F32).eps)
    assert_same(np.asarray(actual)[:6], expected[:6])
