"""Each compiled method (unrolled, across a batch, along rows, LAPACK) against eager LAPACK."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from library_checks import normal, positive_definite
from oracle import sample

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import settings
from sunsu.engine.compiler.cpu.routines.linalg.methods import LARGEST_UNBLOCKED as LARGEST

SIZES = [1, 2, 3, 4, 7, LARGEST, 17, 24, 33, 101]
BATCHES = [(), (2,), (5,), (5, 7)]
DTYPES = ["float32", "float64", "complex64"]
SHAPES = [
    (*batch, size, dtype)
    for batch, size, dtype in itertools.product(BATCHES, SIZES, DTYPES)
    if len(batch) < 2 or size < 20
]


def assert_compiles_alike(function, dtype, *operands):
    with settings.override("jax_enable_x64", True):
        arrays = [jnp.asarray(each.astype(dtype)) for each in operands]
        eager, compiled = function(*arrays), sunsu.jit(function)(*arrays)
    tolerance = 3000 * np.finfo(dtype).eps
    for got, want in zip(*map(sunsu.tree.leaves, (compiled, eager)), strict=True):
        assert got.type is want.type
        np.testing.assert_allclose(np.asarray(got), np.asarray(want), tolerance, tolerance)


@pytest.mark.parametrize("case", sample(SHAPES, 14), ids=str)
def test_factorisations_and_solves(case):
    *batch, size, dtype = case
    p = positive_definite(*batch, size, size, complex="complex" in dtype)
    shuffled = np.random.default_rng(0).permutation(p, axis=-2)

    def function(p, a, b):
        factor = lax.linalg.cholesky(p)
        solves = [
            lax.linalg.triangular_solve(matrix, b, left_side=True, **options)
            for matrix, options in [
                (factor, {"lower": True}),
                (factor, {"lower": True, "transpose_a": True}),
                (p, {"unit_diagonal": True}),
            ]
        ]
        return factor, solves, lax.linalg.lu(a), jnp.linalg.solve(a, b[..., :1])

    assert_compiles_alike(function, dtype, p, shuffled, normal(*batch, size, 5))


@pytest.mark.parametrize("size", [3, 9, LARGEST + 1])
@pytest.mark.parametrize("columns", sample([1, 16, 67, 300], 1, seed=1))
def test_many_right_hand_sides(size, columns):
    def function(a, b):
        return jnp.linalg.solve(a, b), sunsu.grad(lambda b: jnp.linalg.solve(a, b).sum())(b)

    assert_compiles_alike(function, "float64", positive_definite(size, size), normal(size, columns))


@pytest.mark.parametrize("dtype", sample(["float32", "float64", "complex64", "complex128"], 1))
@pytest.mark.parametrize("shape", [(1, 1), (2, 6), (5, 9, 4), (40, 21), (2, 30, 130)], ids=str)
def test_rectangular_factorisations(shape, dtype):
    def function(a):
        u, values, vh = jnp.linalg.svd(a, full_matrices=False)
        spectrum, vectors = jnp.linalg.eigh(a @ a.conj().mT / shape[-1])
        rebuilt = (
            (u * values[..., None, :]) @ vh,
            (vectors * spectrum[..., None, :]) @ vectors.conj().mT,
        )
        return rebuilt, jnp.linalg.svdvals(a), jnp.linalg.qr(a, "complete"), lax.linalg.lu(a)

    assert_compiles_alike(function, dtype, normal(*shape, complex="complex" in dtype))


@pytest.mark.parametrize("size", [3, 6, 20, 50])
def test_one_failure_spoils_only_its_own_matrix(size):
    stack = positive_definite(5, size, size)
    stack[1, -1, -1] = -1
    stack[3, :, 1] = stack[3, 1, :] = 0

    def function(a):
        return (
            jnp.linalg.cholesky(a),
            jnp.linalg.slogdet(a),
            jnp.isfinite(jnp.linalg.inv(a)).all((1, 2)),
        )

    assert_compiles_alike(function, "float64", stack)
    factors = np.asarray(sunsu.jit(jnp.linalg.cholesky)(stack))
    assert np.isnan(factors[:, 0, 0]).tolist() == [False, True, False, True, False]


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_an_eager_stack_in_lockstep_matches_its_matrices(dtype):
    stack = normal(40, 4, 4, complex="complex" in dtype).astype(dtype)
    stack[:30] = stack[:30] @ stack[:30].conj().mT + np.eye(4)
    stack[-1, :, 0] = 0

    def function(a):
        back = sunsu.vjp(lambda b: jnp.linalg.solve(a + 9 * jnp.eye(4), b), a)[1](a)
        return jnp.linalg.cholesky(a), lax.linalg.lu(a), lax.linalg.lu(a[..., :3]), back

    singly = [sunsu.tree.leaves(function(each)) for each in stack]
    for got, want in zip(sunsu.tree.leaves(function(stack)), zip(*singly), strict=True):
        np.testing.assert_allclose(got, np.stack(want), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("size", sample([3, 30, LARGEST + 1], 1, seed=1))
def test_values_that_are_not_finite_end_in_nan(size, poison):
    a = positive_definite(size, size)
    a[1, 0] = a[0, 1] = poison
    functions = jnp.linalg.cholesky, jnp.linalg.svdvals, jnp.linalg.eigvalsh, jnp.linalg.eigvals

    def function(a):
        return [each(a) for each in (*functions, lambda a: jnp.linalg.qr(a).R)]

    for results in (function(a), sunsu.jit(function)(a)):
        assert all(np.isnan(np.asarray(each)).any() for each in results)


@pytest.mark.parametrize("size", sample([2, 5, LARGEST + 1], 2))
def test_solves_inside_a_batched_and_differentiated_loop(size):
    def likelihood(a, observations):
        def step(covariance, y):
            factor = jnp.linalg.cholesky(covariance + a)
            surprise = y @ jnp.linalg.solve(covariance + a, y) + jnp.log(factor.diagonal()).sum()
            return factor @ factor.T / 2, surprise

        return lax.scan(step, a, observations)[1].sum()

    def reference(a, observations):
        # The covariance is a fixed point of the step, so every step sees 2 a.
        quadratic = (observations * np.linalg.solve(2 * a, observations.mT).mT).sum((1, 2))
        return quadratic + 1.5 * np.linalg.slogdet(2 * a).logabsdet

    a, observations = positive_definite(6, size, size), normal(6, 3, size)
    with settings.override("jax_enable_x64", True):
        values, slopes = sunsu.jit(sunsu.vmap(sunsu.value_and_grad(likelihood)))(a, observations)
    np.testing.assert_allclose(values, reference(a, observations), rtol=1e-12)
    stretched = reference(a * (1 + 1e-6), observations) - reference(a * (1 - 1e-6), observations)
    np.testing.assert_allclose((np.asarray(slopes) * a).sum((1, 2)), stretched / 2e-6, atol=1e-5)


def test_small_systems_do_not_load_scipy():
    script = (
        "import sys, sunsu, sunsu.numpy as jnp\n"
        "solve = sunsu.jit(lambda a: jnp.linalg.inv(jnp.linalg.cholesky(a)))\n"
        "assert solve(4 * jnp.eye(2))[0, 0] == solve(4 * jnp.eye(30))[0, 0] == 0.5\n"
        "assert 'scipy.linalg' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
