"""Functions that few programs call give what JAX, NumPy or SciPy gives."""

import functools
import importlib

import jax
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import sunsu
from sunsu import lax, pallas
from sunsu import numpy as jnp
from sunsu.compat.adapters import hints
from sunsu.experimental.ode import optimal_step_size
from sunsu.experimental.random import stateful_rng
from sunsu.experimental.serialize_executable import deserialize_and_load, serialize
from sunsu.scipy import special

POINTS = np.array([-1, -0.9, -0.3, 0, 0.55, 0.999, 1], "float32")


@pytest.mark.parametrize(("m", "n"), [(0, 0), (2, 6), (9, 9)])
def test_legendre_functions(m, n):
    tables = scipy.special.assoc_legendre_p_all(n, m, POINTS.astype(float), diff_n=1)
    values, slopes = tables[:, :, : m + 1].swapaxes(1, 2)
    found = sunsu.jit(special.lpmn, static_argnums=(0, 1))(m, n, POINTS)
    for ours, theirs in zip(
        [*found, special.lpmn_values(m, n, POINTS, False)], [values, slopes] * 2
    ):
        size = 1 + np.abs(np.nan_to_num(theirs, posinf=0, neginf=0)).max(-1, keepdims=True)
        assert_allclose(np.asarray(ours) / size, theirs / size, atol=2e-5)


def test_normalised_legendre_functions_do_not_overflow():
    expected = scipy.special.sph_legendre_p_all(60, 60, np.arccos(POINTS.astype(float)))[0, :, :61]
    found = special.lpmn_values(60, 60, POINTS, True)
    assert_allclose(found, expected.swapaxes(0, 1), atol=3e-4)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: special.lpmn(3, 2, POINTS), ValueError),
        (lambda: special.lpmn(2, 2, POINTS[None]), ValueError),
        (lambda: special.lpmn_values(2, 2, np.arange(2), True), TypeError),
        (lambda: lax.scaled_dot(POINTS, POINTS), TypeError),
        (lambda: lax.scaled_dot(np.eye(4), np.eye(4), lhs_scale=np.ones((4, 3))), TypeError),
        (lambda: lax.scaled_dot(np.eye(4), np.eye(4), rhs_scale=np.ones((4, 2))), TypeError),
        (lambda: sunsu.jit(lambda: stateful_rng().random())(), TypeError),
        (lambda: stateful_rng(0).split(2).random(), ValueError),
    ],
)
def test_bad_arguments(call, error):
    with pytest.raises(error, match="lpmn|scaled_dot|seed|vmap"):
        call()


def draws(library):
    rng = importlib.import_module(f"{library.__name__}.experimental.random").stateful_rng(7)
    compiled = library.jit(lambda: (rng.normal(1, POINTS), rng.integers(9, size=(2, 3))))
    mapped = library.vmap(lambda each: each.uniform(-1, 2))(rng.split(3))
    return [*compiled(), *compiled(), mapped, rng.spawn(2)[1].random(2)]


def test_a_stateful_generator_has_the_stream_of_jax():
    for ours, theirs in zip(draws(sunsu), draws(jax), strict=True):
        assert ours.dtype == theirs.dtype
        assert_allclose(ours, theirs, 1e-5)
    assert stateful_rng().random(4).tolist() != stateful_rng().random(4).tolist()


def test_a_compiled_function_is_stored_and_loaded():
    function = sunsu.jit(lambda x, n, *, by: {"y": x["a"] ** n * by + POINTS}, static_argnums=1)
    loaded = deserialize_and_load(*serialize(function.lower({"a": POINTS}, 3, by=2.0).compile()))
    assert_allclose(loaded({"a": -POINTS}, by=5.0)["y"], POINTS - 5 * POINTS**3, 1e-6)
    with pytest.raises(TypeError, match="compiled with"):
        loaded({"a": POINTS[1:]}, by=5.0)


def test_tokens_pass_through_loops():
    @sunsu.jit
    def run(token):
        return lax.fori_loop(0, 3, lambda _, x: lax.after_all(x, lax.create_token()), token)

    assert run(lax.create_token()).size == 0


@pytest.mark.parametrize("kept", [False, True])
def test_a_sink_keeps_a_computation(kept):
    calls = []

    def run(x):
        lax.dce_sink(
            sunsu.pure_callback(lambda x: calls.append(x) or x, x, x), prevent_mlir_dce=kept
        )

    sunsu.jit(run)(POINTS)
    assert len(calls) == kept


def test_the_next_step_of_an_ode():
    found = optimal_step_size(2.0, np.array([0, 1e-9, 0.01, 0.99, 32, 1e9]))
    assert_allclose(found, [20, 20, 1.8 * 100**0.2, 2, 0.9, 0.4], 1e-6)


def test_the_cost_of_a_kernel():
    x = sunsu.ShapeDtypeStruct((4, 4), "float32")
    assert pallas.estimate_cost(lambda x: jnp.exp(x @ x), x) == pallas.CostEstimate(128, 16, 128)
    assert pallas.reciprocal(jnp.float32(4), approx=True) == 0.25


@pytest.mark.parametrize(
    "decorator",
    [
        hints.fuse_limit(),
        hints.must_fuse_call(1),
        hints.set_xla_metadata(a=1),
        hints.xla_metadata_call(a=1),
        hints.compute_on(compute_type="device_host", out_memory_spaces=None),
        functools.partial(hints.compute_on, compute_type="device"),
    ],
)
def test_hints_change_nothing(decorator):
    assert_array_equal(decorator(lambda x: hints.set_xla_metadata(-x, a=1))(POINTS), -POINTS)
