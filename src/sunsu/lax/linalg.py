"""The factorisations and solves of `jax.lax.linalg`, on stacks of matrices."""

import enum
import math
from typing import Any

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.control.scan import scan
from sunsu.engine.control.while_loop import while_loop
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives.linalg import elimination, matrices, orthogonal, spectral, triangular
from sunsu.engine.primitives.linalg.matrices import adjoint, hermitian_part
from sunsu.numpy.linalg.factors import check_subset, matrix
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import inexact, operand, promote_inexact

__all__ = [
    "EigImplementation", "EighImplementation", "SvdAlgorithm", "cholesky", "cholesky_update", "eig",
    "eigh", "hessenberg", "householder_product", "lu", "lu_pivots_to_permutation", "ormqr", "qdwh",
    "qr", "schur", "svd", "symmetric_product", "triangular_solve", "tridiagonal",
    "tridiagonal_solve",
]  # fmt: skip


class EigImplementation(enum.Enum):
    """The libraries that JAX can use for `eig`. Sunsu has LAPACK."""

    CUSOLVER = "cusolver"
    MAGMA = "magma"
    LAPACK = "lapack"


class EighImplementation(enum.Enum):
    """The algorithms that JAX can use for `eigh`. Sunsu has LAPACK's, which goes by QR."""

    QR = "qr"
    JACOBI = "jacobi"
    QDWH = "qdwh"


class SvdAlgorithm(enum.Enum):
    """The algorithms that JAX can use for `svd`. Sunsu's divide and conquer serves for QR too."""

    DEFAULT = "default"
    QR = "QR"
    JACOBI = "Jacobi"
    POLAR = "polar"
    DIVIDE_AND_CONQUER = "divide_and_conquer"


def _check_choice(name: str, choice: object, *supported: enum.Enum) -> None:
    if choice is not None and choice not in supported:
        raise NotImplementedError(f"{name} cannot use {choice}; Sunsu has {supported[0]}.")


def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower Cholesky factor, or NaN if `x` is not positive definite."""
    return jnp.linalg.cholesky(x, symmetrize_input=symmetrize_input)


@standard_modes()
def cholesky_update(r_matrix: ArrayLike, w_vector: ArrayLike) -> Array:
    """The upper Cholesky factor of `r.T @ r + outer(w, w)`, by one Givens rotation a row."""
    r, w = matrix("cholesky_update", r_matrix), inexact("cholesky_update", w_vector)
    if r.ndim != 2 or w.shape != r.shape[:1]:
        raise ValueError(f"cholesky_update needs shapes (n, n) and (n,), not {r.shape}, {w.shape}.")

    def rotate(w: Array, numbered: tuple[Array, Array]) -> tuple[Array, Array]:
        k, row = numbered
        length = jnp.hypot(row[k], w[k])
        divisor = jnp.where(length == 0, 1, length)
        cosine, sine = jnp.where(length == 0, 1, row[k] / divisor), w[k] / divisor
        return cosine * w - sine * row, cosine * row + sine * w

    return jnp.triu(scan(rotate, w.astype(r.dtype), (jnp.arange(len(r)), r))[1])


def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """The x with `x @ a = b`, or with `left_side` `a @ x = b`, reading one triangle of `a`."""
    a, b = operand("triangular_solve", a), operand("triangular_solve", b)
    options = bool(lower), bool(transpose_a), bool(unit_diagonal)
    vectors = b.ndim == a.ndim - 1
    if a.dtype == b.dtype and a.dtype in (dtypes.F16, dtypes.BF16):
        given, a, b = b.dtype, a.astype(dtypes.F32), b.astype(dtypes.F32)
    else:
        given = b.dtype
    if vectors:
        b = matrices.as_column(b) if left_side else matrices.as_row(b)
    solve = triangular.solve_left if left_side else triangular.solve_right
    x = solve(matrices.conjugated(a) if conjugate_a else a, b, *options)
    x = x.reshape(a.shape[:-1]) if vectors else x
    return x if x.dtype == given else x.astype(given)


def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """Solve with the diagonals below, on and above. `dl[0]` and `du[-1]` are not read.

    A singular system gives NaN, unless `perturb_singular` lets its diagonal move by a rounding.
    """
    diagonals = [operand("tridiagonal_solve", each) for each in (dl, d, du)]
    if not all(each.type.matches(diagonals[0].type) for each in diagonals):
        found = ", ".join(str(each.type) for each in diagonals)
        raise TypeError(f"tridiagonal_solve needs three diagonals of one type, not {found}.")
    bands = jnp.stack(diagonals, axis=-1)
    return triangular.tridiagonal_solve(bands, b, perturb=bool(perturb_singular))


def lu(x: ArrayLike) -> list[Array]:
    """L and U packed in one matrix, the row exchanges, and the order of rows that they make."""
    return elimination.lu(x)


def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order of rows after each has been exchanged, in turn, with its pivot."""
    return elimination.pivots_to_permutation(pivots, size=permutation_size)


def qr(
    x: ArrayLike, *, pivoting: bool = False, full_matrices: bool = True, use_magma: object = None
) -> tuple[Array, ...]:
    """Q and R, and with `pivoting` the order of the columns that they factorise."""
    return tuple(orthogonal.qr(x, full_matrices=bool(full_matrices), pivoting=bool(pivoting)))


def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """The leading columns of the product of the reflectors below the diagonal of `a`."""
    return orthogonal.householder_product(a, taus)


@standard_modes(promoted=("a", "taus", "c"))
def ormqr(
    a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """`c` multiplied by the Q of these reflectors, or with `transpose` by its adjoint.

    Q is never formed: it is `I - V @ T @ V.conj().T` with a small triangle T (Schreiber and Van
    Loan, "A storage-efficient WY representation for products of Householder transformations").
    """
    a, taus, c = promote_inexact("ormqr", matrix("ormqr", a, square=False), taus, c)
    if taus.ndim != a.ndim - 1 or taus.shape[-1] > min(a.shape[-2:]):
        raise ValueError(f"ormqr cannot take reflectors {a.shape} with scales {taus.shape}.")
    v = a[..., : taus.shape[-1]]
    v = jnp.tril(v, -1) + matrices.identity_like(v)
    overlaps = taus[..., None] * (adjoint(v) @ v)
    scales = taus[..., None] * matrices.identity_like(overlaps)
    t = triangular.solve_left(overlaps, scales, lower=False, unit=True)
    t = adjoint(t) if transpose else t
    return c - (v @ (t @ (adjoint(v) @ c)) if left else c @ v @ t @ adjoint(v))


def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Array, Array]:
    """The eigenvectors, then the ascending eigenvalues, of a Hermitian matrix."""
    x = matrix("eigh", x)
    check_subset("eigh", subset_by_index, x.shape[-1])
    _check_choice("eigh", implementation, EighImplementation.QR)
    vectors, values = spectral.eigh(hermitian_part(x) if symmetrize_input else x, lower=bool(lower))
    return vectors, values


def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: object = None,
) -> list[Array]:
    """The eigenvalues of a general matrix, then its left and its right eigenvectors if wanted."""
    _check_choice("eig", implementation, EigImplementation.LAPACK)
    left, right = bool(compute_left_eigenvectors), bool(compute_right_eigenvectors)
    return spectral.eig(x, left=left, right=right, differentiable=bool(enable_eigvec_derivs))


def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Any:
    """U, the descending singular values and the adjoint of V; without `compute_uv`, the values."""
    _check_choice(
        "svd", algorithm, SvdAlgorithm.DIVIDE_AND_CONQUER, SvdAlgorithm.DEFAULT, SvdAlgorithm.QR
    )
    result = jnp.linalg.svd(x, full_matrices, compute_uv, subset_by_index=subset_by_index)
    return tuple(result) if compute_uv else result


def schur(
    x: ArrayLike,
    *,
    compute_schur_vectors: bool = True,
    sort_eig_vals: bool = False,
    select_callable: object = None,
) -> list[Array]:
    """The Schur form T, and if wanted the unitary Z with `x = Z @ T @ Z.conj().T`."""
    if sort_eig_vals:
        raise NotImplementedError("schur does not support sort_eig_vals.")
    return spectral.schur(x)[: 2 if compute_schur_vectors else 1]


def hessenberg(a: ArrayLike) -> list[Array]:
    """The upper Hessenberg form with the reflectors packed below it, and their scales."""
    return orthogonal.hessenberg(a)


def tridiagonal(a: ArrayLike, *, lower: bool = True) -> list[Array]:
    """Reduce a Hermitian matrix: the packed reflectors, two real diagonals, and the scales."""
    return orthogonal.tridiagonal(a, lower=bool(lower))


def symmetric_product(
    a_matrix: ArrayLike,
    c_matrix: ArrayLike,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    symmetrize_output: bool = False,
) -> Array:
    """`alpha * a @ a.T + beta * c`. With `symmetrize_output`, its lower triangle mirrored."""
    a = matrix("symmetric_product", a_matrix, square=False)
    result = alpha * (a @ a.mT) + beta * operand("symmetric_product", c_matrix)
    return jnp.tril(result) + jnp.tril(result, -1).mT if symmetrize_output else result


@standard_modes()
def qdwh(
    x: ArrayLike,
    *,
    is_hermitian: bool = False,
    max_iterations: int | None = None,
    eps: float | None = None,
    dynamic_shape: object = None,
) -> tuple[Array, Array, Array, Array]:
    """The polar factors u and h of a tall matrix, the iterations taken, and whether they settled.

    Nakatsukasa, Bai and Gygi, "Optimizing Halley's iteration for computing the matrix polar
    decomposition" (2010).
    """
    x = matrix("qdwh", x, square=False)
    if dynamic_shape is not None:
        raise NotImplementedError("qdwh does not support dynamic_shape.")
    if x.ndim != 2 or x.shape[0] < x.shape[1]:
        raise ValueError(f"qdwh needs one matrix with no more columns than rows, not {x.shape}.")
    eps = float(dtypes.finfo(x.dtype).eps) if eps is None else eps
    limit = 10 if max_iterations is None else max_iterations
    size = jnp.linalg.norm(x)
    u, bound, count = x / jnp.where(size == 0, 1, size), eps, 0
    while bound + 5 * eps < 1 and count < limit:
        weights, bound = _halley_weights(bound)
        u, count = _halley_step(u, *weights), count + 1

    def refine(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        following = _halley_step(state[0], 3.0, 1.0, 3.0)
        settled = jnp.linalg.norm(following - state[0]) <= (5 * eps) ** (1 / 3)
        return following, state[1] + 1, settled

    settled = (jnp.linalg.norm(_defect(u)) < eps**0.5) & (bound + 5 * eps >= 1)
    state = u, jnp.asarray(count), settled
    u, steps, settled = while_loop(lambda state: ~state[2] & (state[1] < limit), refine, state)
    u = u - u @ _defect(u) / 2  # One Newton-Schulz step restores the last bits.
    return u, hermitian_part(adjoint(u) @ x), steps, settled


def _defect(u: Array) -> Array:
    return adjoint(u) @ u - jnp.eye(u.shape[1], dtype=u.dtype)


def _halley_weights(bound: float) -> tuple[tuple[float, float, float], float]:
    """The best step for singular values in [bound, 1], and their lower bound after it."""
    square = bound * bound
    d = (4 * (1 - square) / square**2) ** (1 / 3)
    root = math.sqrt(1 + d)
    a = root + math.sqrt(2 - d + 2 * (2 - square) / (square * root))
    b = (a - 1) ** 2 / 4
    c = a + b - 1
    return (a, b, c), min(bound * (a + b * square) / (1 + c * square), 1.0)


def _halley_step(u: Array, a: float, b: float, c: float) -> Array:
    stack = jnp.concatenate([math.sqrt(c) * u, jnp.eye(u.shape[1], dtype=u.dtype)])
    q, _ = qr(stack, full_matrices=False)
    return b / c * u + (a - b / c) / math.sqrt(c) * (q[: len(u)] @ adjoint(q[len(u) :]))


def __getattr__(name: str) -> object:
    import sunsu.lax  # It has every primitive, and imports them when the first is asked for.

    if not name.endswith("_p"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(sunsu.lax, name)
