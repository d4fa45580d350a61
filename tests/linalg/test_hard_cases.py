"""Singular, stiff, defective and long thin matrices, where mathematics is the oracle."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.linalg
from library_checks import normal, positive_definite
from oracle import sample

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import settings
from sunsu.scipy import linalg
from sunsu.scipy.sparse.linalg import bicgstab, cg, gmres


def both_ways(function, *operands):
    return function(*operands), sunsu.jit(function)(*operands)


def cofactors(a):
    def minor(i, j):
        return (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))

    return np.array([[minor(i, j) for j in range(len(a))] for i in range(len(a))])


@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64"])
def test_a_small_determinant_loses_no_more_than_its_condition(dtype):
    big = 3e7 if dtype == "float64" else 9001.7
    a = (np.full((3, 3), big) + np.diag([1.0, 2.0, 0.5])).astype(dtype)
    with mpmath.workdps(40), settings.override("jax_enable_x64", True):
        want = complex(mpmath.det(mpmath.matrix(a.tolist())))
        for got in both_ways(jnp.linalg.det, a):
            np.testing.assert_allclose(got, want, rtol=1e-7)


def test_determinants_of_small_integers_are_exact():
    matrices = [[[1, 2], [3, 4]], np.arange(1, 10).reshape(3, 3), 2 * np.eye(5)]
    assert [float(jnp.linalg.det(jnp.array(each))) for each in matrices] == [-2, 0, 32]


def test_a_determinant_survives_partial_products_that_overflow():
    a = jnp.diag(jnp.array([1e30, 1e30, -1e-30, 1e-30, 3.0]))
    np.testing.assert_allclose(both_ways(jnp.linalg.det, a), -3, rtol=1e-4)


@pytest.mark.parametrize("case", sample(itertools.product([3, 5], [False, True]), 1), ids=str)
def test_a_singular_determinant_has_two_derivatives(case):
    size, is_complex = case
    whole = np.round(3 * normal(size, size, complex=is_complex))
    no_first_column, twice = whole * (np.arange(size) > 0), whole[[0, *range(size - 1)]]
    thinned = [np.diag(np.arange(size) // k) @ whole for k in (2, 3, 4, 9)]
    stack = np.stack([np.eye(size, k=1), no_first_column, twice, whole, *thinned])
    direction = normal(size, size, seed=1, complex=is_complex)

    def derivatives(a):
        slopes = sunsu.grad(jnp.linalg.det, holomorphic=is_complex)
        return sunsu.jvp(slopes, (a,), (jnp.asarray(direction),))

    with settings.override("jax_enable_x64", True):
        runs = [*both_ways(sunsu.vmap(derivatives), stack), zip(*map(derivatives, stack))]
    changes = [cofactors(a + 1e-5 * direction) - cofactors(a - 1e-5 * direction) for a in stack]
    for first, second in runs:
        np.testing.assert_allclose(first, list(map(cofactors, stack)), rtol=1e-9, atol=1e-8)
        np.testing.assert_allclose(second, np.stack(changes) / 2e-5, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_norm_is_right_at_the_ends_of_its_dtype(dtype):
    with settings.override("jax_enable_x64", True):
        info = jnp.finfo(dtype)
        scales = np.array([float(info.tiny), 1, float(info.max) / 8, 0, np.inf, np.nan])
        x = jnp.asarray(scales[:, None] * [3, -4], dtype)
        for got in both_ways(lambda x: jnp.linalg.norm(x, axis=1), x):
            assert got.dtype == x.dtype
            np.testing.assert_allclose(np.asarray(got, float), 5 * scales, rtol=2 * float(info.eps))


STIFF = {
    "stable": [[-5e6, 2e6], [1e6, -4e6]],
    "two rates": [[-1e9, 0], [0, -1]],
    "decay chain": [[-1e12, 0], [1e12, -2]],
    "shear": [[1, 1e8], [0, -1]],
    "nilpotent": [[0, 1e30], [0, 0]],
    "decayed": [[-60, 1], [0, -59]],
}


def test_the_exponential_of_a_stiff_matrix():
    stack = np.array(list(STIFF.values()), np.float32)
    with mpmath.workdps(60):
        want = np.array([mpmath.expm(each.tolist()).tolist() for each in stack], float)
    for got in (linalg.expm(stack), sunsu.jit(sunsu.vmap(linalg.expm))(stack)):
        np.testing.assert_allclose(got, want, rtol=2e-4, atol=1e-37)
    assert np.isnan(linalg.expm(stack[0], max_squarings=16)).all()
    assert np.isnan(linalg.expm(jnp.array([[1.0, np.inf], [0, 1]]))).any()


@pytest.mark.exhaustive
def test_the_exponential_inside_a_device_map():
    a, slope = normal(1, 3, 3), sunsu.grad(lambda a: linalg.expm(a).sum())
    mesh = sunsu.sharding.Mesh(np.array(sunsu.devices()[:1]), ("i",))
    spec = sunsu.sharding.PartitionSpec("i")
    mapped = sunsu.jit(sunsu.shard_map(slope, mesh=mesh, in_specs=spec, out_specs=spec))
    np.testing.assert_allclose(mapped(a), slope(a), rtol=1e-5)


@pytest.mark.exhaustive
def test_the_exponential_has_reverse_derivatives_of_any_order():
    a, weights = normal(3, 3, complex=True) * 4, normal(3, 3, seed=1)

    def along(t):
        return (weights * linalg.expm(t * a)).sum().real

    with settings.override("jax_enable_x64", True):
        got = sunsu.grad(sunsu.grad(along))(0.7)
        slope = sunsu.jit(sunsu.grad(lambda a: linalg.expm(a)[1, 1]))(np.diag([-1e12, -1.0]))
    np.testing.assert_allclose(got, (weights * (a @ a @ scipy.linalg.expm(0.7 * a))).sum().real)
    np.testing.assert_allclose(slope, [[0, 0], [0, np.exp(-1)]], atol=1e-12)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["exp", "log", "sqrt"])
def test_a_function_of_a_defective_matrix(name):
    jordan = scipy.linalg.block_diag(2 * np.eye(3) + np.eye(3, k=1), 3)
    basis = np.linalg.qr(normal(4, 4)).Q
    for a in (jordan, basis @ jordan @ basis.T, np.diag([2.0, 2, 2, 3])):
        want = getattr(scipy.linalg, name + "m")(a)
        np.testing.assert_allclose(linalg.funm(a, getattr(jnp, name)), want, atol=2e-4)


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_generalised_eigenvectors(kind):
    a, b = positive_definite(2, 4, 4, complex=True) - 2 * np.eye(4), positive_definite(4, 4)
    values, vectors = linalg.eigh(a, b, type=kind)
    for number, each in enumerate(a):
        want = scipy.linalg.eigh(each, b, type=kind)
        np.testing.assert_allclose(values[number], want[0], atol=1e-5)
        np.testing.assert_allclose(abs(vectors[number]), abs(want[1]), atol=1e-4)


def test_the_polar_factor_of_a_singular_stack_is_unitary():
    a = np.stack([np.zeros((3, 3)), np.diag([2.0, 1.0, 0.0]), normal(3, 3)])
    u, p = linalg.polar(a)
    np.testing.assert_allclose(u.mT @ u, np.broadcast_to(np.eye(3), a.shape), atol=1e-6)
    np.testing.assert_allclose(u @ p, a, atol=1e-5)


def test_a_stack_of_real_schur_forms_becomes_complex():
    a = normal(2, 4, 4)
    form, basis = linalg.rsf2csf(*linalg.schur(a))
    np.testing.assert_allclose(basis @ form @ basis.conj().mT, a, atol=1e-5)
    want = scipy.linalg.rsf2csf(*scipy.linalg.schur(a[0].astype(np.float32)))
    np.testing.assert_allclose([form[0], basis[0]], want, atol=1e-5)


def slope_of_sum(function):
    return sunsu.grad(lambda a: sum(each.sum() for each in sunsu.tree.leaves(function(a))))


LONG = {
    "pinv": slope_of_sum(jnp.linalg.pinv),
    "pinv, wide": slope_of_sum(lambda a: jnp.linalg.pinv(a.T)),
    "lstsq": slope_of_sum(lambda a: jnp.linalg.lstsq(a, a[:, 0])[:2]),
    "lstsq, wide": slope_of_sum(lambda a: jnp.linalg.lstsq(a.T, a[0])[0]),
    "lu": slope_of_sum(lambda a: linalg.lu(a, permute_l=True)),
    "lu, wide": slope_of_sum(lambda a: linalg.lu_factor(a.T)[0]),
    "qr": slope_of_sum(lambda a: (linalg.qr(a, mode="r"), jnp.linalg.qr(a), jnp.linalg.qr(a.T))),
    "svd": slope_of_sum(lambda a: (jnp.linalg.svd(a, False), jnp.linalg.cond(a.T))),
    "polar": slope_of_sum(lambda a: (linalg.polar(a), linalg.polar(a.T, "left"))),
    "ormqr": lambda a: lax.linalg.ormqr(a, a[0], a),
    "eigh_tridiagonal": lambda a: linalg.eigh_tridiagonal(a[:, 0], a[1:, 1], eigvals_only=True),
}


@pytest.mark.parametrize("name", LONG)
def test_nothing_is_square_in_the_long_side(name):
    program = sunsu.jit(LONG[name]).lower(jnp.ones((1009, 2))).as_text()
    assert "1009,2]" in program
    assert "1009,1009]" not in program


def test_eigenvalues_of_a_long_tridiagonal_matrix():
    size = 300
    options = {"eigvals_only": True, "select": "i", "select_range": (0, 9)}
    got = linalg.eigh_tridiagonal(jnp.full(size, 2.0), -jnp.ones(size - 1), **options)
    np.testing.assert_allclose(
        got, 2 - 2 * np.cos(np.arange(1, 11) * np.pi / (size + 1)), atol=2e-6
    )


@pytest.mark.parametrize("solver", sample([cg, bicgstab], 1))
def test_iterating_far_past_convergence_does_no_harm(solver):
    diagonal = jnp.geomspace(1, 300, 20)
    x, _ = solver(lambda v: diagonal * v, diagonal, tol=0.0, maxiter=5000)
    np.testing.assert_allclose(x, 1, rtol=1e-4)


@pytest.mark.parametrize("solver", sample([cg, bicgstab, gmres], 1))
def test_krylov_solvers_at_every_scale_of_the_problem(solver):
    a, b = positive_definite(5, 5), normal(5)
    want = np.linalg.solve(a, b)

    @sunsu.jit
    def solve(gain, size, guess, weight):
        return solver(a * gain, b * size, want * guess, M=lambda v: v * weight)[0]

    for gain, size, guess, weight in [
        (1, 1e-30, 0, 1),
        (1, 1e30, 5e29, 1),
        (1e25, 1e25, 2, 1e-25),
        (1e-25, 1e-25, 0, 1e25),
        (1e7, 1, 0, 1e-7),
        (1, 1e-12, 1, 1),
    ]:
        got = solve(*map(float, (gain, size, guess, weight)))
        np.testing.assert_allclose(np.asarray(got, float) * gain / size, want, atol=1e-4)
    assert not solve(1.0, 0.0, 0.0, 1.0).any()
    assert np.isnan(solve(1.0, np.nan, 0.0, 1.0)).all()
    assert np.isnan(solve(np.nan, 1.0, 0.0, 1.0)).all()
