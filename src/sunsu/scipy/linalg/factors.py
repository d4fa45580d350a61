"""Matrix factorisations, with SciPy's arguments."""

import functools
from typing import Any

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.dispatch.jitted import jit
from sunsu.engine.primitives.linalg import elimination, matrices, orthogonal, spectral, triangular
from sunsu.engine.primitives.linalg.matrices import adjoint
from sunsu.numpy.linalg.factors import matrix
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import promote_inexact

_LARGEST_DENSE = 128  # Up to here, `eigh_tridiagonal` gains less than a call to Python costs.


def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper or `lower` Cholesky factor, reading only that triangle of `a`."""
    a = matrix("cholesky", a)
    return triangular.cholesky(a) if lower else adjoint(triangular.cholesky(adjoint(a)))


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The Cholesky factor and `lower`, as `cho_solve` takes them."""
    return cholesky(a, lower), lower


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinant."""
    return jnp.linalg.det(a)


def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Array]:
    """L and U packed in one matrix, and the row exchanges, as `lu_solve` takes them."""
    factors, pivots, _ = elimination.lu(matrix("lu_factor", a, square=False))
    return factors, pivots


def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """The factors of `a = P @ L @ U`, or with `permute_l` just `P @ L` and U."""
    factors, _, order = elimination.lu(matrix("lu", a, square=False))
    rank = min(factors.shape[-2:])
    lower = jnp.tril(factors[..., :rank], -1) + matrices.identity_like(factors[..., :rank])
    upper = jnp.triu(factors[..., :rank, :])
    if permute_l:
        return elimination.place_rows(lower, order), upper
    rows = lax.broadcasted_iota(order.dtype, (*order.shape, 1), order.ndim - 1)
    return (rows == order[..., None, :]).astype(dtypes.real_dtype(factors.dtype)), lower, upper


def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: object = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """Q (unless `mode` is "r"), R, and with `pivoting` the order of the columns."""
    if mode not in ("full", "r", "economic"):
        raise ValueError(f"qr has the modes 'full', 'r' and 'economic', not {mode!r}.")
    a = matrix("qr", a, square=False)
    q, r, *order = orthogonal.qr(a, full_matrices=mode == "full", pivoting=bool(pivoting))
    return (matrices.extended(r, *a.shape[-2:]), *order) if mode == "r" else (q, r, *order)


@standard_modes(promoted=("a", "c"))
def qr_multiply(
    a: ArrayLike,
    c: ArrayLike,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> tuple[Array, ...]:
    """An economic `qr`, with `c @ Q` in place of Q; or `Q @ c` if `mode` is "left"."""
    if mode not in ("left", "right"):
        raise ValueError(f"qr_multiply has the modes 'left' and 'right', not {mode!r}.")
    a, c = promote_inexact("qr_multiply", a, c)
    q, *rest = qr(a, mode="economic", pivoting=pivoting)
    q = q.conj() if conjugate else q
    first, second = (q, c) if mode == "left" else (c, q)
    if not c.ndim or first.shape[-1] != second.shape[max(second.ndim - 2, 0)]:
        raise ValueError(f"qr_multiply cannot multiply shapes {first.shape} and {second.shape}.")
    return first @ second, *rest


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """U, the singular values and the adjoint of V; without `compute_uv`, only the values."""
    if lapack_driver not in ("gesdd", "gesvd"):
        raise ValueError(f"svd has the drivers 'gesdd' and 'gesvd', not {lapack_driver!r}.")
    return lax.linalg.svd(a, full_matrices=full_matrices, compute_uv=compute_uv)


def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """The ascending eigenvalues and, unless `eigvals_only`, the eigenvectors of a Hermitian `a`.

    With a positive definite `b`, they solve `a v = w b v`, `a b v = w v` or `b a v = w v`, for
    `type` 1, 2 or 3.
    """
    if eigvals is not None:
        raise NotImplementedError("eigh does not support eigvals. Slice its results.")
    if type not in (1, 2, 3):
        raise ValueError(f"eigh has the types 1, 2 and 3, not {type!r}.")
    if b is None:
        vectors, values = lax.linalg.eigh(a, lower=lower)
    else:
        vectors, values = _generalised_eigh(a, b, lower, type)
    return values if eigvals_only else (values, vectors)


@standard_modes(promoted=("a", "b"))
def _generalised_eigh(a: ArrayLike, b: ArrayLike, lower: bool, type: int) -> tuple[Array, Array]:
    """The Cholesky factor of `b` reduces it to the ordinary problem, as in LAPACK's sygv."""
    a, b = (matrix("eigh", each) for each in promote_inexact("eigh", a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"eigh needs matrices of one size, not {a.shape} and {b.shape}.")
    a, factor = jnp.broadcast_arrays(a, jnp.linalg.cholesky(b))
    if type == 1:
        reduced = triangular.solve_right(adjoint(factor), a, lower=False)
        reduced = triangular.solve_left(factor, reduced, lower=True)
    else:
        reduced = adjoint(factor) @ a @ factor
    vectors, values = lax.linalg.eigh(reduced, lower=lower)
    if type == 3:
        return factor @ vectors, values
    return triangular.solve_left(adjoint(factor), vectors, lower=False), values


@standard_modes(promoted=("d", "e"))
def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    tol: float | None = None,
    key: object = None,
) -> Any:
    """`eigh` of the matrix with diagonal `d` and off-diagonal `e`, always to full precision.

    With `select="i"`, only those numbered in the inclusive `select_range`.
    """
    d, e = promote_inexact("eigh_tridiagonal", jnp.asarray(d), jnp.asarray(e))
    if d.ndim != 1 or e.shape != (max(len(d) - 1, 0),):
        raise ValueError(f"eigh_tridiagonal needs shapes (n,), (n - 1,), not {d.shape}, {e.shape}.")
    if select == "v":
        raise NotImplementedError("eigh_tridiagonal does not support select='v'.")
    if select != "a" and (select != "i" or not select_range or select_range[0] > select_range[1]):
        raise ValueError("eigh_tridiagonal needs select='a', or 'i' with a select_range.")
    first, last = select_range if select == "i" and select_range else (0, len(d))
    chosen = slice(first, last + 1)
    if eigvals_only and len(d) > _LARGEST_DENSE:
        beside = jnp.abs(e) if e.type.kind == "c" else e  # Its phases change only the vectors.
        bands = jnp.stack([d.real, jnp.pad(beside, (0, 1))], -1)
        return spectral.tridiagonal_eigenvalues(bands)[0][chosen]
    dense = jnp.diag(d) + jnp.diag(e, -1) + jnp.diag(e.conj(), 1) if len(e) else jnp.diag(d)
    vectors, values = spectral.eigh(dense, lower=True)
    return values[chosen] if eigvals_only else (values[chosen], vectors[:, chosen])


def schur(a: ArrayLike, output: str = "real") -> list[Array]:
    """T and Z with `a = Z @ T @ Z.conj().T`. A "real" T may have 2 x 2 blocks on its diagonal."""
    if output not in ("real", "complex"):
        raise ValueError(f"schur gives output 'real' or 'complex', not {output!r}.")
    a = matrix("schur", a)
    return spectral.schur(a if output == "real" else a.astype(dtypes.complex_dtype(a.dtype)))


@standard_modes(promoted=("T", "Z"))
def rsf2csf(T: ArrayLike, Z: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """Turn a real Schur form into a complex one, by one rotation of each 2 x 2 block."""
    form, basis = (matrix("rsf2csf", each) for each in promote_inexact("rsf2csf", T, Z))
    if form.shape[-1] != basis.shape[-1]:
        raise ValueError(f"rsf2csf needs matrices of one size, not {form.shape}, {basis.shape}.")
    dtype = dtypes.complex_dtype(form.dtype)
    form, basis = jnp.broadcast_arrays(form.astype(dtype), basis.astype(dtype))
    if form.shape[-1] < 2:
        return form.copy(), basis.copy()
    return _complex_schur_forms(form, basis)


@jit
@functools.partial(jnp.vectorize, signature="(n,n),(n,n)->(n,n),(n,n)")
def _complex_schur_forms(form: Array, basis: Array) -> tuple[Array, Array]:
    """From the bottom up, as SciPy does, and with its choice of which eigenvalue comes first."""

    def rotate(step: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        (form, basis), top = pair, len(pair[0]) - 2 - step
        both, places = top + jnp.arange(2), jnp.arange(len(form))
        block = form[both][:, both]
        below, epsilon = block[1, 0], float(dtypes.finfo(form.dtype).eps)
        turn = jnp.stack([jnp.linalg.eigvals(block)[0] - block[1, 1], below])
        is_paired = jnp.abs(below) > epsilon * jnp.abs(jnp.diagonal(block)).sum()
        turn = jnp.where(is_paired, turn, jnp.array([1, 0]))
        cosine, sine = turn / jnp.linalg.norm(turn)
        rotation = jnp.array([[cosine.conj(), sine], [-sine, cosine]])
        rows = form[both]
        form = form.at[both].set(jnp.where(places >= top, rotation @ rows, rows))
        columns = form[:, both]
        columns = jnp.where(places[:, None] <= top + 1, columns @ adjoint(rotation), columns)
        form = form.at[:, both].set(columns).at[top + 1, top].set(0)
        return form, basis.at[:, both].set(basis[:, both] @ adjoint(rotation))

    return lax.fori_loop(0, len(form) - 1, rotate, (form, basis))


def hessenberg(
    a: ArrayLike, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The upper Hessenberg form H, and with `calc_q` the Q of `a = Q @ H @ Q.conj().T`."""
    packed, scales = orthogonal.hessenberg(matrix("hessenberg", a))
    form = jnp.triu(packed, -1)
    if not calc_q:
        return form
    inner = orthogonal.householder_product(packed[..., 1:, :-1], scales)
    return form, matrices.identity_like(form).at[..., 1:, 1:].set(inner)
