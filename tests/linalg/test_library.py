"""`numpy.linalg`, `lax.linalg` and `scipy.linalg` against JAX."""

import numpy as np
import pytest
from library_checks import check_coverage, check_transformed, lines, normal, positive_definite
from oracle import check, check_error, sample

REAL = {
    "a": normal(5, 5) + np.eye(5),
    "tiny": normal(3, 3),
    "two": normal(2, 2),
    "stack": normal(2, 4, 4),
    "tall": normal(5, 3),
    "wide": normal(3, 5),
    "p": positive_definite(5, 5),
    "ps": positive_definite(2, 3, 3),
    "v": normal(5),
    "u": normal(3),
    "bs": normal(2, 4, 3),
    "cube": normal(2, 3, 6),
}
COMPLEX = {
    "z": normal(4, 4, complex=True),
    "zt": normal(4, 3, complex=True),
    "h": positive_definite(4, 4, complex=True),
}
INPUTS = REAL | COMPLEX
INPUTS |= {
    "ints": np.array([[2, 1], [1, 3]]),
    "singular": np.array([[1.0, 2.0], [2.0, 4.0]]),
    "deficient": np.array([[1.0, 0, 0, 2], [0, 1, 0, 0], [0, 0, 4, 0], [2, 0, 0, 4]]),
    "indefinite": np.array([[1.0, 2.0], [2.0, 1.0]]),
    "spoiled": np.array([[1.0, 0.0], [0.0, np.nan]]),
    "infinite": np.array([[1.0, 2.0], [3.0, np.inf]]),
    "none": np.zeros((0, 0)),
    "flat": np.zeros((2, 0)),
}

DIFFERENTIABLE = lines("""
    jnp.linalg.cholesky(p)
    jnp.linalg.cholesky(h, upper=True)
    jnp.linalg.cholesky(ps, symmetrize_input=False)
    [jnp.linalg.cond(a, order) for order in (None, -2, 1, 'fro')]
    jnp.linalg.cross(tall, u[None])
    jnp.linalg.det(a), jnp.linalg.det(tiny), jnp.linalg.det(two)
    jnp.linalg.det(z), jnp.linalg.det(stack)
    jnp.linalg.det(deficient * two[0, 0])
    jnp.linalg.diagonal(stack, offset=1), jnp.linalg.trace(stack, offset=-1)
    jnp.linalg.eigh(p)
    jnp.linalg.eigh(h, 'U')
    jnp.linalg.eigvals(a), jnp.linalg.eigvals(z)
    jnp.linalg.eigvalsh(ps)
    jnp.linalg.inv(a), jnp.linalg.inv(tiny)
    jnp.linalg.inv(stack), jnp.linalg.inv(z)
    jnp.linalg.lstsq(tall, v)
    jnp.linalg.lstsq(zt, z, rcond=-1)
    jnp.linalg.lstsq(wide, tiny)[0]
    jnp.linalg.matmul(stack, bs), jnp.linalg.matrix_transpose(bs)
    [jnp.linalg.matrix_norm(bs, ord=order) for order in ('fro', 'nuc', 2, -2, 1, -np.inf)]
    [jnp.linalg.matrix_power(stack, n) for n in (0, 1, 5, -2)]
    jnp.linalg.multi_dot([v, tall, wide, a]), jnp.linalg.multi_dot([wide, a, v])
    [jnp.linalg.norm(v, order) for order in (None, 0, 1, 2, 3, -1.5, np.inf, -np.inf)]
    jnp.linalg.norm(cube), jnp.linalg.norm(z, axis=0), jnp.linalg.norm(cube, keepdims=True)
    [jnp.linalg.norm(cube, order, (2, 0), True) for order in (None, 1, np.inf, 2)]
    jnp.linalg.outer(u, v), jnp.linalg.vecdot(z, h), jnp.linalg.tensordot(tall, wide, axes=1)
    jnp.linalg.pinv(tall), jnp.linalg.pinv(wide), jnp.linalg.pinv(zt)
    jnp.linalg.pinv(ps, hermitian=True)
    jnp.linalg.qr(tall), jnp.linalg.qr(stack)
    jnp.linalg.qr(wide), jnp.linalg.qr(a, 'r')
    jnp.linalg.qr(zt), jnp.linalg.qr(zt.T)
    jnp.linalg.qr(tall, 'complete'), jnp.linalg.qr(zt[:, :2], 'complete')
    jnp.linalg.slogdet(a), jnp.linalg.slogdet(z), jnp.linalg.slogdet(ps)
    jnp.linalg.solve(a, v), jnp.linalg.solve(tiny, wide)
    jnp.linalg.solve(stack, bs), jnp.linalg.solve(z, zt)
    jnp.linalg.solve(stack[0], bs), jnp.linalg.solve(ps, u), jnp.linalg.solve(ps, wide)
    jnp.linalg.svd(tall, full_matrices=False), jnp.linalg.svd(stack)
    jnp.linalg.svd(wide, full_matrices=False)
    jnp.linalg.svd(zt, full_matrices=False)
    jnp.linalg.svd(a + a.T, hermitian=True)
    jnp.linalg.svdvals(bs), jnp.linalg.svd(h, compute_uv=False, hermitian=True)
    jnp.linalg.tensorinv(cube), jnp.linalg.tensorsolve(cube, wide[:2, :3])
    jnp.linalg.tensorsolve(cube.transpose(2, 0, 1), wide[:2, :3], axes=(0,))
    jnp.linalg.vector_norm(cube, axis=(0, 2), ord=1), jnp.linalg.vector_norm(z, keepdims=True)
    lax.linalg.cholesky(p)
    lax.linalg.eig(a, enable_eigvec_derivs=True)
    lax.linalg.eig(z, compute_left_eigenvectors=False, enable_eigvec_derivs=True)
    lax.linalg.eigh(p, lower=False, symmetrize_input=False)
    lax.linalg.lu(a), lax.linalg.lu(tiny), lax.linalg.lu(z)
    lax.linalg.lu(tall), lax.linalg.lu(wide), lax.linalg.lu(bs)
    lax.linalg.qr(tall, pivoting=True, full_matrices=False)
    lax.linalg.svd(a), lax.linalg.svd(tall, compute_uv=False)
    lax.linalg.triangular_solve(p, wide), lax.linalg.triangular_solve(p, v, left_side=True)
    lax.linalg.triangular_solve(h, zt, left_side=True, transpose_a=True, conjugate_a=True)
    lax.linalg.triangular_solve(z, h, lower=True, unit_diagonal=True, transpose_a=True)
    lax.linalg.tridiagonal_solve(a[0], a[1] + 3, a[2], tall)
    jsp.linalg.block_diag(tall, u, two)
    jsp.linalg.cho_solve(jsp.linalg.cho_factor(p), tall)
    jsp.linalg.cho_solve(jsp.linalg.cho_factor(h, lower=True), zt[:, 0])
    jsp.linalg.cho_solve((ps, True), wide[:2, :3])
    jsp.linalg.cholesky(h), jsp.linalg.cholesky(ps, lower=True)
    jsp.linalg.circulant(v), jsp.linalg.companion(wide), jsp.linalg.fiedler(wide)
    [jsp.linalg.convolution_matrix(v, n, m) for n in (2, 7) for m in ('full', 'same', 'valid')]
    jsp.linalg.det(a), jsp.linalg.inv(a)
    jsp.linalg.eigh(p), jsp.linalg.eigh(h, lower=False, eigvals_only=True)
    jsp.linalg.expm(a * 3)
    jsp.linalg.expm(stack), jsp.linalg.expm(z / 8)
    jsp.linalg.expm(jnp.triu(tiny), upper_triangular=True)
    jsp.linalg.expm_frechet(tiny, ps[0])
    [jsp.linalg.fiedler_companion(cube[0, 0, :n]) for n in (2, 3, 4, 5, 6)]
    jsp.linalg.hankel(v), jsp.linalg.hankel(v, u), jsp.linalg.leslie(v, a[0, 1:])
    jsp.linalg.lu(tall), jsp.linalg.lu(wide, permute_l=True), jsp.linalg.lu(z)
    [jsp.linalg.lu_solve(jsp.linalg.lu_factor(z), zt, trans) for trans in (0, 1, 2)]
    jsp.linalg.lu_solve(jsp.linalg.lu_factor(a), v)
    jsp.linalg.polar(tall, method='svd'), jsp.linalg.polar(zt, 'left', method='svd')
    jsp.linalg.qr(tall, mode='economic'), jsp.linalg.qr(a, mode='r', pivoting=True)
    jsp.linalg.solve(a, tall), jsp.linalg.solve(p, v, assume_a='pos')
    jsp.linalg.solve(ps, bs.mT, lower=True, assume_a='pos')
    [jsp.linalg.solve_triangular(h, zt, trans, lower=True) for trans in 'NTC']
    jsp.linalg.solve_triangular(p, v), jsp.linalg.solve_triangular(ps, wide[:2, :3])
    jsp.linalg.solve_triangular(stack, bs, 1, unit_diagonal=True)
    jsp.linalg.svd(a), jsp.linalg.svd(wide, compute_uv=False)
    jsp.linalg.toeplitz(zt[0]), jsp.linalg.toeplitz(v, u), jsp.linalg.toeplitz(wide, tiny)
""")

VALUES = lines("""
    jnp.linalg.eig(a), jnp.linalg.eig(stack), jnp.linalg.eig(z)
    jnp.linalg.qr(tall, 'raw'), jnp.linalg.slogdet(stack, method='qr')
    jnp.linalg.pinv(stack, rtol=0.3), jnp.linalg.pinv(stack, rtol=jnp.array([0.1, 0.5]))
    jnp.linalg.svd(tall), jnp.linalg.svd(zt.T)
    jnp.linalg.matrix_rank(deficient), jnp.linalg.matrix_rank(stack), jnp.linalg.matrix_rank(v)
    jnp.linalg.matrix_rank(a * 10, rtol=0.5), jnp.linalg.matrix_rank(p, hermitian=True)
    jnp.linalg.matrix_rank(a * 10, tol=0.5)
    jnp.linalg.inv(ints), jnp.linalg.det(ints), jnp.linalg.norm(ints), jnp.linalg.eigh(ints)
    jnp.linalg.matrix_power(ints, 3), jnp.linalg.solve(ints, ints[0]), jnp.linalg.cholesky(ints)
    [f(jnp.full((1, 1), 2.0)) for f in (jnp.linalg.cholesky, jnp.linalg.inv, jnp.linalg.norm)]
    jnp.linalg.cholesky(indefinite), jnp.linalg.cholesky(spoiled), jnp.linalg.cholesky(-p)
    jnp.linalg.cholesky(jnp.stack([p, -p, p, p, -p])), jnp.linalg.cholesky(-h)
    jnp.linalg.inv(singular), jnp.linalg.slogdet(singular), jnp.linalg.cond(singular, 1)
    jnp.linalg.slogdet(deficient), lax.linalg.lu(deficient), jnp.linalg.pinv(deficient)
    jnp.linalg.svd(spoiled), jnp.linalg.eig(spoiled), jnp.linalg.eigh(spoiled)
    jnp.linalg.eigvals(infinite), jnp.linalg.det(spoiled), lax.linalg.lu(spoiled)
    jnp.linalg.cholesky(none), jnp.linalg.inv(none), jnp.linalg.det(none), jnp.linalg.eigh(none)
    jnp.linalg.svd(flat), jnp.linalg.qr(flat, 'complete'), jnp.linalg.pinv(flat)
    jnp.linalg.solve(two, flat), jnp.linalg.norm(flat[0], np.inf), lax.linalg.lu(flat)
    lax.linalg.cholesky_update(jnp.linalg.cholesky(p).T, v)
    lax.linalg.hessenberg(stack), lax.linalg.tridiagonal(p), lax.linalg.tridiagonal(h, lower=False)
    lax.linalg.householder_product(tall, u), lax.linalg.householder_product(z, zt[0, :2])
    lax.linalg.lu_pivots_to_permutation(jnp.array([[2, 1, 3], [0, 2, 2]], 'int32'), 4)
    lax.linalg.ormqr(tall, u, a), lax.linalg.ormqr(zt, z[0, :3], h, left=False, transpose=True)
    lax.linalg.qdwh(tall)[:2], lax.linalg.qdwh(z)[3]
    lax.linalg.schur(a), lax.linalg.schur(z, compute_schur_vectors=False)
    lax.linalg.symmetric_product(tall, a, alpha=2.0, beta=0.5, symmetrize_output=True)
    lax.linalg.triangular_solve(singular.astype('float16'), ints.astype('float16'))
    lax.linalg.tridiagonal_solve(singular[0], singular.diagonal(), singular[1], two)
    jsp.linalg.block_diag(), jsp.linalg.block_diag(ints, 2.5), jsp.linalg.toeplitz(ints[0])
    jsp.linalg.dft(5), jsp.linalg.dft(4, 'sqrtn'), jsp.linalg.hadamard(8), jsp.linalg.hilbert(3)
    jsp.linalg.helmert(4), jsp.linalg.helmert(3, True), jsp.linalg.invhilbert(4)
    [jsp.linalg.pascal(4, kind).round() for kind in (None, 'lower', 'upper')]
    [jsp.linalg.invpascal(4, kind).round() for kind in (None, 'lower', 'upper')]
    jsp.linalg.eigh_tridiagonal(v, a[0, 1:], eigvals_only=True, select='i', select_range=(1, 3))
    abs(jsp.linalg.eigh_tridiagonal(v, a[0, 1:])[1])
    jsp.linalg.expm(two * 1e7, max_squarings=16), jsp.linalg.expm(two * 0), jsp.linalg.expm(ints)
    jsp.linalg.funm(a, jnp.sin), jsp.linalg.funm(p, jnp.log, disp=False)
    jsp.linalg.hessenberg(a, calc_q=True), jsp.linalg.hessenberg(z)
    jsp.linalg.polar(tall), jsp.linalg.polar(wide, 'left')
    jsp.linalg.qr(tall), jsp.linalg.qr_multiply(tall, v), jsp.linalg.qr_multiply(tall, wide, 'left')
    jsp.linalg.qr_multiply(zt, z, pivoting=True, conjugate=True)
    jsp.linalg.rsf2csf(*jsp.linalg.schur(a)), jsp.linalg.schur(a, 'complex')
    jsp.linalg.solve_sylvester(a, tiny, tall), jsp.linalg.solve_sylvester(z, h, z, method='eigen')
    jsp.linalg.solve_sylvester(indefinite, -indefinite, two)
    jsp.linalg.sqrtm(p), jsp.linalg.sqrtm(z), jsp.linalg.sqrtm(two * 0)
""")

ERRORS = lines("""
    jnp.linalg.inv(tall)
    jnp.linalg.det(v)
    jnp.linalg.solve(a, wide)
    jnp.linalg.cholesky(p.astype('float16'))
    jnp.linalg.norm(v, 'fro')
    jnp.linalg.norm(cube, 2)
    jnp.linalg.norm(a, 3)
    jnp.linalg.norm([1.0, 2.0])
    jnp.linalg.qr(a, 'thin')
    jnp.linalg.eigh(p, 'X')
    jnp.linalg.matrix_power(tall, 2)
    jnp.linalg.lstsq(tall, u)
    jnp.linalg.tensorinv(cube, 1)
    jax.grad(lambda x: jnp.linalg.svd(x)[0].sum())(tall)
    jax.grad(lambda x: jnp.linalg.eig(x)[1].real.sum())(a)
    lax.linalg.triangular_solve(a, tall)
    lax.linalg.eigh(p, subset_by_index=(0, 2))
    jsp.linalg.solve(a, v, assume_a='odd')
    jsp.linalg.hadamard(6)
""")


@pytest.mark.parametrize("case", sample(DIFFERENTIABLE + VALUES, 6, seed=2))
def test_values_match_in_single_precision(case):
    check(case, tolerance=2e-4, **INPUTS)


@pytest.mark.parametrize("case", sample(DIFFERENTIABLE + VALUES, 2, seed=1))
def test_values_match_in_double_precision(case):
    check(case, x64=True, tolerance=1e-10, **INPUTS)


@pytest.mark.parametrize("case", sample(DIFFERENTIABLE, 1, seed=1))
def test_derivatives_and_batches_match(case):
    check_transformed(case, REAL | COMPLEX, **INPUTS)


@pytest.mark.parametrize("case", ERRORS)
def test_bad_arguments_raise_what_jax_raises(case):
    check_error(case, **INPUTS)


@pytest.mark.parametrize(
    ("module", "alias"), [("numpy.linalg", "jnp"), ("lax.linalg", "lax"), ("scipy.linalg", "jsp")]
)
def test_every_function_has_a_case(module, alias):
    check_coverage(
        module, f"{alias}.linalg", DIFFERENTIABLE + VALUES, lambda name: name[0].isupper()
    )
