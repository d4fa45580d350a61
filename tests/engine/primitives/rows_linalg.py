"""The rows for linear algebra. A factorisation that is not unique is multiplied out again."""

from functools import partial

import numpy as np
import scipy.linalg
from engine.primitives.rows import LAPACK, Operand, Row, each

from sunsu.engine.primitives import elementwise, shape
from sunsu.engine.primitives.linalg import elimination, orthogonal, spectral, triangular
from sunsu.engine.primitives.linalg.matrices import triangle
from sunsu.engine.primitives.linalg.norms import euclidean_norm
from sunsu.engine.primitives.products import matmul
from sunsu.numpy.linalg import pinv
from sunsu.numpy.linalg.determinants import singular_cofactors
from sunsu.numpy.linalg.extremes import anywhere
from sunsu.scipy.linalg import expm

# Tiny matrices are unrolled by the compiler, and the others go to routines or to LAPACK.
SQUARE = [(0, 0), (0, 2, 2), (1, 1), (3, 3), (19, 2, 2), (2, 11, 11)]
TALL = [(1, 1), (5, 3), (2, 11, 11)]


def dominant(a):
    return a + 4 * a.shape[-1] * np.eye(a.shape[-1])


def hermitian(a):
    return a + a.conj().mT


def adjoint(a):
    swapped = shape.move_axis(a, a.ndim - 1, a.ndim - 2)
    return elementwise.conjugate(swapped) if a.type.kind == "c" else swapped


def scale_columns(a, values):
    return elementwise.multiply(
        a, shape.expand_dims(elementwise.cast(values, a.dtype), [a.ndim - 2])
    )


def symmetrised(a):
    return elementwise.add(a, adjoint(a))


def stacked(function):
    """Apply a function of one non-empty matrix to a stack."""

    def reference(a):
        results = [function(matrix) for matrix in a.reshape(-1, *a.shape[-2:])]
        return [np.reshape(each, a.shape[:-2] + each[0].shape) for each in zip(*results)]

    return reference


def spectrum(a):
    vectors, values = spectral.eigh(symmetrised(a), lower=True)
    return [values, matmul(scale_columns(vectors, values), adjoint(vectors))]


def singular(a):
    values, left, right = spectral.svd(a, full_matrices=False, compute_uv=True)
    return [values, matmul(scale_columns(left, values), right)]


def eigen_residual(a):
    values, vectors = spectral.eig(a, left=False, right=True, differentiable=True)
    mapped = matmul(elementwise.cast(a, vectors.dtype), vectors)
    return elementwise.subtract(mapped, scale_columns(vectors, values))


def schur_product(a):
    form, vectors = spectral.schur(a)
    return matmul(matmul(vectors, form), adjoint(vectors))


def exchanged(pivots):
    order = np.tile(np.arange(7), (*pivots.shape[:-1], 1))
    for *position, step in np.ndindex(pivots.shape):
        row, pair = order[tuple(position)], [step, pivots[(*position, step)]]
        row[pair] = row[pair[::-1]]
    return order


def banded_solve(bands, b):
    size = b.shape[-2]
    dense = sum(bands[..., k, None] * np.eye(size, k=k - 1) for k in range(3))
    return np.linalg.solve(dense, b)


def tridiagonal_bands(a):
    """The diagonal, and the size of the entries beside it, which only their phases leave open."""
    _, diagonal, beside, _ = orthogonal.tridiagonal(symmetrised(a), lower=True)
    return [diagonal, elementwise.absolute(beside)]


def hessenberg_bands(a):
    form = scipy.linalg.hessenberg(hermitian(a))
    return form.diagonal().real, abs(form.diagonal(-1))


def upper_hessenberg(a):
    rows, columns = (shape.iota_along(np.dtype("int32"), a.shape, axis) for axis in (-2, -1))
    kept = elementwise.less_equal(rows, elementwise.add(columns, elementwise.like(columns, 1)))
    return elementwise.select(kept, orthogonal.hessenberg(a)[0], elementwise.like(a, 0))


def band_eigenvalues(bands):
    return [scipy.linalg.eigvalsh_tridiagonal(bands[:, 0], bands[:-1, 1])]


def row(name, function, reference, operands, wrt=None):
    return Row(name, function, reference, operands, LAPACK, wrt, slack=64)


SYSTEMS = [[Operand(size, adjust=dominant), Operand((*size[:-1], 3))] for size in SQUARE]
ROWS = [
    row(
        "cholesky",
        lambda a: triangular.cholesky(symmetrised(a)),
        lambda a: np.linalg.cholesky(hermitian(a)),
        each(*SQUARE, adjust=dominant),
    ),
    row(
        "triangular_solve",
        partial(triangular.triangular_solve, lower=True, transposed=False, unit=False),
        lambda a, b: np.linalg.solve(np.tril(a), b),
        SYSTEMS,
    ),
    row(
        "triangular_solve upper, transposed",
        partial(triangular.triangular_solve, lower=False, transposed=True, unit=False),
        lambda a, b: np.linalg.solve(np.triu(a).mT, b),
        SYSTEMS,
    ),
    row(
        "lower_product",
        lambda a, b: [
            triangular.lower_product(triangle(a, lower=True), b, transposed=each)
            for each in (False, True)
        ],
        lambda a, b: [np.tril(each @ np.tril(b)) for each in (np.tril(a), np.tril(a).mT)],
        [[Operand(size, low=-1, high=1)] * 2 for size in [(0, 0), (2, 3, 3), (53, 53)]],
    ),
    row(
        "tridiagonal_solve",
        partial(triangular.tridiagonal_solve, perturb=False),
        banded_solve,
        [
            [Operand((*size, 3), adjust=lambda bands: bands + [0, 9, 0]), Operand((*size, 2))]
            for size in [(0, 2), (1,), (19,), (2, 5)]
        ],
    ),
    row(
        "lu",
        lambda a: elimination.lu(a)[:2],
        stacked(scipy.linalg.lu_factor),
        each(*SQUARE[2:], (5, 3), (3, 5)),
    ),
    row("lu_solve", elimination.solve, np.linalg.solve, SYSTEMS),
    Row(
        "pivots_to_permutation",
        partial(elimination.pivots_to_permutation, size=7),
        exchanged,
        each((0,), (1,), (3, 5), low=0, high=6),
        ["int32"],
    ),
    row(
        "reflectors",
        partial(orthogonal.reflectors, pivoting=False),
        stacked(lambda a: scipy.linalg.qr(a, mode="raw")[0]),
        each(*TALL, (3, 5)),
        wrt=(),
    ),
    row(
        "householder_product",
        lambda a: orthogonal.householder_product(*orthogonal.reflectors(a, pivoting=False)),
        lambda a: np.linalg.qr(a).Q,
        each(*TALL),
        wrt=(),
    ),
    row(
        "qr",
        partial(orthogonal.qr, full_matrices=False, pivoting=False),
        np.linalg.qr,
        each((0, 2, 2), *TALL),
    ),
    row(
        "hessenberg",
        upper_hessenberg,
        stacked(lambda a: [scipy.linalg.hessenberg(a)]),
        each((1, 1), (3, 3), (2, 7, 7)),
        wrt=(),
    ),
    row("tridiagonal", tridiagonal_bands, stacked(hessenberg_bands), each((1, 1), (2, 7, 7)), ()),
    row(
        "eigh", spectrum, lambda a: [np.linalg.eigvalsh(hermitian(a)), hermitian(a)], each(*SQUARE)
    ),
    row(
        "eigvalsh",
        lambda a: spectral.eigvalsh(symmetrised(a), lower=False),
        lambda a: [np.linalg.eigvalsh(hermitian(a))],
        each((0, 2, 2), (1, 1), (2, 11, 11)),
    ),
    row("svd", singular, lambda a: [np.linalg.svdvals(a), a], each((0, 2, 2), (3, 5), *TALL)),
    Row(
        "tridiagonal_eigenvalues",
        spectral.tridiagonal_eigenvalues,
        stacked(band_eigenvalues),
        each((1, 2), (2, 7, 2)),
        LAPACK[:2],
        slack=64,
    ),
    row(
        "euclidean_norm",
        partial(euclidean_norm, axes=(1,)),
        partial(np.linalg.norm, axis=1),
        each((0, 3), (5, 19), (3, 2, 67)),
    ),
    row("least_squares", pinv, np.linalg.pinv, each((2, 5), (2, 7, 3))),
    row("matrix_exponential", expm, scipy.linalg.expm, each((2, 5, 5), low=-1, high=1)),
    row(
        "singular_cofactors",
        singular_cofactors,
        lambda a: np.linalg.det(a)[..., None, None] * np.linalg.inv(a).mT,
        each((2, 4, 4), low=-1, high=1),
    ),
    row("eig", eigen_residual, np.zeros_like, each(*SQUARE)),
    Row("anywhere", anywhere, lambda flags: [flags.any()], each((0,), (67,)), ["bool"]),
    row("schur", schur_product, lambda a: a, each(*SQUARE), wrt=()),
]
