"""Generated factorisations against LAPACK: residual bounds, signs, and independence of bits."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from library_checks import normal, positive_definite
from oracle import sample
from processes import output_of

import sunsu
import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import settings
from sunsu.engine.compiler.generate import generate
from sunsu.engine.compiler.ir.printer import describe
from sunsu.engine.compiler.ir.verifier import verify
from sunsu.engine.compiler.target import named_target
from sunsu.engine.core import stage
from sunsu.engine.runtime.machine import host_target, object_code

L = jnp.linalg
REAL, COMPLEX = ["float32", "float64"], ["complex64", "complex128"]


@pytest.fixture(autouse=True)
def wide_types():
    with settings.override("jax_enable_x64", True):
        yield


def results_of(function, *operands):
    return [np.asarray(each) for each in sunsu.tree.leaves(function(*operands))]


def generated(function, a):
    program = stage(lambda a: sunsu.tree.leaves(function(a)), [sunsu.typeof(a)]).program
    return generate(program, host_target())


def awkward(shape, dtype):
    """Matrices that are plain, of low rank, of repeated values, graded, tiny, huge and zero."""
    rows, columns = shape
    rank, info = min(shape), np.finfo(dtype)
    u, v = (np.linalg.qr(normal(n, rank, seed=n)).Q for n in shape)
    plain, grades = normal(*shape), np.geomspace(1, info.eps**2, columns)
    spectra = np.ones(rank), np.arange(rank) // 2, np.arange(rank) == 0, grades[:rank]
    sparse = [np.round(normal(*shape, seed=k) * 0.4) for k in range(5)]
    stack = np.array(
        [
            *((u * each) @ v.T for each in spectra),
            *(plain * each for each in (1, grades, grades[::-1], 0)),
            *(plain * each for each in (float(info.tiny / info.eps**1.5), float(info.max) / 1e4)),
            *sparse,
            np.ones(shape),
            np.eye(rows, columns)[::-1],
        ]
    )
    if dtype in COMPLEX:  # Phases for the rows and the columns keep the singular values.
        stack = stack * np.exp(1j * (normal(rows, 1) + normal(columns)))
    return stack.astype(dtype)


def widened(a):
    return a.astype(np.promote_types(a.dtype, float))


def assert_near(got, want, like, units):
    """Within so many roundings of the 1-norm of `like`, for each matrix, as in LAPACK's tests."""
    error = np.abs(got - want).reshape(len(like), -1).max(1)
    sizes = np.linalg.norm(widened(like), 1, axis=(1, 2))
    assert (error <= units * np.finfo(like.dtype).eps * sizes).all(), (error, sizes)


def assert_orthonormal(q, units):
    gram = widened(q).conj().mT @ q
    assert_near(gram, np.eye(q.shape[-1]), np.ones_like(q[:, :1]), units)


SPECTRAL = [(1, 1), (2, 2), (3, 3), (7, 7), (12, 12), (5, 4), (4, 5), (9, 3), (2, 11), (1, 4)]


@pytest.mark.parametrize("case", sample(itertools.product(SPECTRAL, REAL), 4), ids=str)
def test_singular_values_across_a_stack(case):
    a, rank = awkward(*case), min(case[0])
    u, values, vh = results_of(sunsu.jit(L.svd), a)
    units = 30 * max(case[0])  # LAPACK's iteration drops what is below a hundred roundings.
    assert_near((u[..., :rank] * values[:, None].astype(float)) @ vh[:, :rank], a, a, units)
    for found in (values, *results_of(sunsu.jit(L.svdvals), a)):
        assert_near(found, np.linalg.svdvals(a.astype(float)), a, units)
    assert_orthonormal(u, units)
    assert_orthonormal(vh, units)


@pytest.mark.parametrize(
    "case", sample(itertools.product([1, 2, 12], REAL + COMPLEX, "LU"), 5), ids=str
)
def test_eigenvalues_across_a_stack(case):
    size, dtype, side = case
    a = awkward((size, size), dtype)
    a = np.tril(a, -1) + np.tril(a, -1).conj().mT + a.real * np.eye(size, dtype=dtype)
    given = np.where(
        np.tri(size, dtype=bool) if side == "L" else np.tri(size, dtype=bool).T, a, np.nan
    )
    values, vectors = results_of(sunsu.jit(lambda a: L.eigh(a, side, False)), given)
    assert_near((vectors * values[:, None].astype(float)) @ vectors.conj().mT, a, a, 8 * size)
    alone = sunsu.jit(lambda a: L.eigvalsh(a, side, symmetrize_input=False))(given)
    assert_near(np.asarray(alone), np.linalg.eigvalsh(widened(a)), a, 8 * size)
    assert_orthonormal(vectors, 8 * size)


@pytest.mark.parametrize("shape", sample(SPECTRAL, 3, seed=2), ids=str)
def test_vectors_have_the_signs_and_order_of_lapack(shape):
    ties = np.random.default_rng(0).integers(-2, 3, (30, 1, shape[1])) * np.eye(*shape)
    a = np.concatenate([normal(70, *shape), ties])
    square = a[:, : min(shape), : min(shape)]

    def function(a, square):
        return L.svd(a, full_matrices=False), L.eigh(square), L.eigh(square, "U", False), L.qr(a)

    for got, want in zip(*(results_of(f, a, square) for f in (sunsu.jit(function), function))):
        np.testing.assert_allclose(got, want, atol=1e-9)


def test_a_matrix_does_not_depend_on_its_neighbours():
    function = sunsu.jit(lambda a: (L.svd(a), L.eigh(a), L.qr(a), L.inv(a), L.cholesky(a)))
    a = np.concatenate([awkward((5, 5), "float32"), normal(9, 5, 5).astype("float32")])
    a[-1, 2, 1], a[-2, 0, 0] = np.nan, np.inf
    order = np.random.default_rng(0).permutation(len(a))
    results = results_of(function, a)
    for straight, shuffled in zip(results, results_of(function, a[order])):
        assert straight[order].tobytes() == shuffled.tobytes()
    assert all(np.isnan(each[-2:]).all() and np.isfinite(each[:-2]).all() for each in results[:5])


OBLONG = [(6, 6), (20, 9), (3, 30), (45, 45), (150, 37), (37, 70), (600, 3)]


@pytest.mark.parametrize(
    "case", sample(itertools.product(OBLONG, REAL + COMPLEX), 5, seed=1), ids=str
)
def test_qr_and_lu_meet_their_residual_bounds(case):
    (rows, columns), a = case[0], awkward(*case)
    rank, units = min(rows, columns), 2 * max(rows, columns)
    q, r, packed, _, order = results_of(sunsu.jit(lambda a: (L.qr(a), lax.linalg.lu(a))), a)
    assert_near(widened(q) @ r, a, a, units)
    assert_orthonormal(q, units)
    lower, upper = np.tril(packed[..., :rank], -1) + np.eye(rows, rank), np.triu(packed[:, :rank])
    assert np.abs(lower).max() <= (1 if case[1] in REAL else 2**0.5)  # Pivots go by |re| + |im|.
    assert_near(lower @ upper, np.take_along_axis(a, order[..., None], 1), a, units)


@pytest.mark.parametrize("is_complex", [False, True])
def test_large_factorisations_match_lapack(is_complex):
    def function(p, a, b):
        solves = [L.solve(p, each) for each in (b, b[:, 0], b[:, :5])]
        slopes = sunsu.jvp(L.cholesky, (p,), (p * p,)), sunsu.vjp(L.cholesky, p)[1](p)
        return slopes, solves, lax.linalg.lu(a), L.qr(a.T)

    operands = [positive_definite(260, 260, complex=is_complex)]
    operands += [normal(*shape, complex=is_complex) for shape in [(230, 301), (260, 70)]]
    for got, want in zip(*(results_of(f, *operands) for f in (sunsu.jit(function), function))):
        np.testing.assert_allclose(got, want, atol=1e-10)


@pytest.mark.parametrize(
    "shape", sample([(5, 5), (12, 12), (19, 6, 6), (9, 20, 20), (2, 37, 37)], 2), ids=str
)
def test_small_complex_matrices_match_lapack(shape):
    def function(p, a):
        solves = [L.solve(p, each) for each in (a, a[..., :1])]
        adjoint = sunsu.scipy.linalg.solve_triangular(p, a[..., :3], trans="C")
        return L.cholesky(p), L.cholesky(a), solves, adjoint, lax.linalg.lu(a), L.qr(a), L.eigh(a)

    operands = positive_definite(*shape, complex=True), normal(*shape, complex=True)
    for got, want in zip(*(results_of(f, *operands) for f in (sunsu.jit(function), function))):
        np.testing.assert_allclose(got, want, atol=1e-10)


@pytest.mark.parametrize(
    "case", sample(itertools.product([(2100, 100), (100, 2100)], [False, True]), 1), ids=str
)
def test_an_oblong_svd_keeps_the_signs_of_lapack(case):
    def function(a):
        return L.svd(a, full_matrices=False), L.svdvals(a)

    a = normal(*case[0], complex=case[1])
    assert "qr" in describe(generated(function, a).report)
    for got, want in zip(*(results_of(f, a) for f in (sunsu.jit(function), function))):
        np.testing.assert_allclose(got, want, atol=1e-10)


@pytest.mark.parametrize("row", [0, 130, 259])
def test_a_large_matrix_that_is_not_positive_definite_gives_nan(row):
    p = positive_definite(260, 260)
    p[row, row] = -1
    np.testing.assert_array_equal(sunsu.jit(L.cholesky)(p), np.tril(p * np.nan))


@pytest.mark.exhaustive
def test_bits_do_not_depend_on_the_number_of_threads():
    code = """
        import hashlib, numpy as np, sunsu, sunsu.numpy as jnp
        L, a = jnp.linalg, np.random.default_rng(0).normal(size=(400, 400)).astype("float32")
        f = lambda a: (L.cholesky(a + a.T + 99 * jnp.eye(400)), L.inv(a + 1j), L.qr(a))
        results = sunsu.tree.leaves(sunsu.jit(f)(a))
        print(hashlib.sha256(b"".join(each.tobytes() for each in results)).hexdigest())
    """
    assert output_of(code, SUNSU_THREADS=1) == output_of(code, SUNSU_THREADS=3)


@pytest.mark.parametrize("shape", sample([(40, 1), (9, 3), (7, 37), (11, 30, 2), (9, 2, 20)], 2))
def test_tridiagonal_systems_that_need_exchanges(shape):
    bands, b = normal(3, *shape[:-1]), normal(*shape)
    bands[1, ..., 0], bands[0, ..., 0], bands[2, ..., -1] = 0, np.nan, np.nan  # Two are not read.
    if len(shape) > 2:
        bands[0, 4, 1] = 0  # Which makes that matrix singular.
    got, want = (
        sunsu.jit(lax.linalg.tridiagonal_solve)(*bands, b),
        lax.linalg.tridiagonal_solve(*bands, b),
    )
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-11)


def other_routines(a):
    bands = jnp.stack([a[..., 0], a[..., 1], a[..., 2]]).at[:, ..., 0].set(0).at[0, ..., 1].set(0)
    return (
        lax.linalg.eig(a),
        L.eigvals(a * 2.0**80) * 2.0**-80,
        lax.linalg.eig(a)[2],
        lax.linalg.schur(a),
        lax.linalg.schur(a / 2, compute_schur_vectors=False),
        lax.linalg.hessenberg(a),
        lax.linalg.tridiagonal(a, lower=False),
        lax.linalg.qr(a[..., 1:], pivoting=True),
        lax.linalg.tridiagonal_solve(*bands, a, perturb_singular=True),
        sunsu.scipy.linalg.eigh_tridiagonal(jnp.arange(130.0), jnp.ones(129), eigvals_only=True),
    )


@pytest.mark.parametrize("dtype", sample([*REAL, "complex64", "complex128"], 2))
def test_the_rest_of_lapack_is_called_without_python(dtype):
    a = jnp.asarray(normal(2, 6, 6, complex="complex" in dtype).astype(dtype))
    assert not generated(other_routines, a).host_calls
    tolerance = 1000 * np.finfo(dtype).eps
    for got, want in zip(*(results_of(f, a) for f in (sunsu.jit(other_routines), other_routines))):
        np.testing.assert_allclose(got, want, tolerance, tolerance)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_values_of_a_large_matrix_need_no_vectors(dtype):
    a = positive_definite(40, 40, complex="complex" in dtype).astype(dtype)
    found = results_of(sunsu.jit(lambda a: (L.eigh(a).eigenvalues, L.svd(a).S[::-1])), a)
    for values in (*found, L.eigvalsh(a)):
        np.testing.assert_allclose(values, scipy.linalg.eigvalsh(a), 200 * np.finfo(dtype).eps)
    assert (
        generated(lambda a: L.eigh(a)[0], np.ones((1000, 1000), dtype)).arena_bytes
        < 2.5e6 * a.itemsize
    )


def test_lapack_is_reached_without_the_rest_of_scipy():
    code = """
        import sys, sunsu, sunsu.numpy as jnp
        print(sunsu.jit(jnp.linalg.svdvals)(jnp.eye(40))[0], "scipy.linalg" in sys.modules)
        import scipy.linalg
        print(scipy.linalg.cython_lapack.__name__, scipy.linalg.lu([[2.0]])[2])
    """
    assert output_of(code).split() == ["1.0", "False", "scipy.linalg.cython_lapack", "[[2.]]"]


@pytest.mark.parametrize("dtype", sample([*REAL, "complex64"], 1))
def test_the_exponential_is_exact_at_every_degree(dtype):
    a, e = (normal(33, 33, seed=k, complex="complex" in dtype) for k in range(2))
    norms = np.array([0, 0.0105, 0.19, 0.29, 0.77, 1.44, 3.9, 5.3, 7, 10, 40])
    stack = (norms[:, None, None] * a / np.linalg.norm(a, 1)).astype(dtype)
    function = sunsu.jit(sunsu.scipy.linalg.expm_frechet)
    together = results_of(function, stack, e.astype(dtype))
    wanted = zip(*(scipy.linalg.expm_frechet(each.astype(a.dtype), e) for each in stack))
    for got, want in zip(together, map(np.array, wanted)):
        assert_near(got, want, np.abs(got), 4)
    for number in (1, 4):  # Small matrices skip products, which must change nothing.
        alike = results_of(function, stack[[number] * len(stack)], e.astype(dtype))
        assert all((x[0] == y[number]).all() for x, y in zip(alike, together))


@pytest.mark.parametrize("dtype", sample([*REAL, "complex64"], 1))
def test_the_slope_of_a_singular_determinant_needs_no_python(dtype):
    a = np.round(3 * normal(4, 5, 5)).astype(dtype)
    a[0, 3], a[1, :, 2], a[2, 2:] = a[0, 1], 0, a[2, 0]
    others = [np.delete(np.arange(5), k) for k in range(5)]
    minors = np.array([[np.linalg.det(a[:, i][..., j]) for j in others] for i in others])
    want = np.moveaxis(minors, -1, 0) * (-1) ** np.add.outer(range(5), range(5))
    slope = sunsu.vmap(sunsu.grad(L.det, holomorphic="complex" in dtype))
    np.testing.assert_allclose(sunsu.jit(slope)(a), want, atol=1e4 * np.finfo(dtype).eps)
    assert not generated(slope, a).host_calls


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("cpu", ["x86-64", "skylake-avx512", "aarch64"])
def test_other_processors(cpu, dtype):
    def function(a, stack):
        large = L.cholesky(a), L.inv(a), L.solve(a, a[0]), L.qr(a)
        return sunsu.tree.leaves((large, L.svd(stack.real), L.eigh(stack), L.inv(stack)))

    types = [sunsu.typeof(np.ones(shape, dtype)) for shape in [(400, 400), (20, 5, 5)]]
    target = named_target(cpu, host_target())
    code = generate(stage(function, types).program, target)
    verify(code.report)
    assert not code.externals and object_code(code.text, target)


def test_a_jaxpr_shows_only_primitives_that_jax_has():
    def function(a):
        return L.eigvalsh(a), sunsu.vjp(L.cholesky, a)[1](a), sunsu.jvp(L.cholesky, (a,), (a,))

    a = positive_definite(4, 4)
    closed = sunsu.make_jaxpr(function)(a)
    assert all(hasattr(lax, f"{each.primitive.name}_p") for each in closed.eqns)
