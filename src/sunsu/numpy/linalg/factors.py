"""Matrix factorisations."""

from typing import Any, NamedTuple

from sunsu.engine.base.sizes import min_dim
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives.linalg import orthogonal, spectral, triangular
from sunsu.engine.primitives.linalg.matrices import adjoint, hermitian_part, transposed
from sunsu.numpy.logic import where
from sunsu.numpy.operands import inexact
from sunsu.numpy.selection import take_along_axis
from sunsu.numpy.sorting import argsort


class EigResult(NamedTuple):
    """Eigenvalues, and the eigenvectors as columns."""

    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    """Ascending real eigenvalues, and the eigenvectors as columns."""

    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    """Orthonormal columns and an upper triangle."""

    Q: Array
    R: Array


class SVDResult(NamedTuple):
    """The factors of `U @ diag(S) @ Vh`."""

    U: Array
    S: Array
    Vh: Array


def matrix(name: str, value: ArrayLike, square: bool = True) -> Array:
    """`value` as a stack of floating-point or complex matrices."""
    a = inexact(name, value)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        wanted = "[..., n, n]" if square else "[..., m, n]"
        raise ValueError(f"{name} needs an argument of shape {wanted}, and got {a.shape}.")
    return a


def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The triangle L with `a = L @ L.conj().T`, or NaN if `a` is not positive definite."""
    a = matrix("cholesky", a)
    factor = triangular.cholesky(hermitian_part(a) if symmetrize_input else a)
    return adjoint(factor) if upper else factor


def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """The QR factorisation. `mode` is "reduced", "complete", "r" or LAPACK's packed "raw"."""
    a = matrix("qr", a, square=False)
    if mode == "raw":
        packed, scales = orthogonal.reflectors(a, pivoting=False)
        return QRResult(transposed(packed), scales)
    if mode not in ("reduced", "full", "complete", "r"):
        raise ValueError(f"qr has the modes 'reduced', 'complete', 'r' and 'raw', not {mode!r}.")
    q, r = orthogonal.qr(a, full_matrices=mode == "complete", pivoting=False)
    return r if mode == "r" else QRResult(q, r)


def _hermitian(a: ArrayLike, UPLO: str | None, symmetrize_input: bool) -> Array:
    if UPLO not in (None, "L", "U"):
        raise ValueError(f"eigh needs UPLO to be None, 'L' or 'U', not {UPLO!r}.")
    a = matrix("eigh", a)
    return hermitian_part(a) if symmetrize_input else a


def eigh(a: ArrayLike, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The ascending eigenvalues, and the eigenvectors, of a Hermitian matrix."""
    vectors, values = spectral.eigh(_hermitian(a, UPLO, symmetrize_input), lower=UPLO != "U")
    return EighResult(values, vectors)


def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The ascending eigenvalues of a Hermitian matrix."""
    return spectral.eigvalsh(_hermitian(a, UPLO, symmetrize_input), lower=UPLO != "U")[0]


def eig(a: ArrayLike) -> EigResult:
    """The complex eigenvalues and right eigenvectors of a general matrix."""
    return EigResult(*spectral.eig(matrix("eig", a), left=False, right=True, differentiable=False))


def eigvals(a: ArrayLike) -> Array:
    """The complex eigenvalues of a general matrix."""
    return spectral.eig(matrix("eigvals", a), left=False, right=False, differentiable=False)[0]


def check_subset(name: str, subset_by_index: tuple[int, int] | None, count: int) -> None:
    """Refuse a request for only some of `count` values, which LAPACK's drivers here lack."""
    if subset_by_index is not None and tuple(subset_by_index) != (0, count):
        raise NotImplementedError(f"{name} does not support subset_by_index. Slice its results.")


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """The singular value decomposition, or without `compute_uv` only the descending values."""
    a = matrix("svd", a, square=hermitian)
    check_subset("svd", subset_by_index, min_dim(*a.shape[-2:]))
    if hermitian:
        return _hermitian_svd(a, compute_uv)
    options = {"full_matrices": bool(full_matrices), "compute_uv": bool(compute_uv)}
    values, *vectors = spectral.svd(a, **options)
    return SVDResult(vectors[0], values, vectors[1]) if compute_uv else values


def _hermitian_svd(a: Array, compute_uv: bool) -> SVDResult | Array:
    values, vectors = eigh(a)
    order = argsort(abs(values), axis=-1)[..., ::-1]
    values = take_along_axis(values, order, -1)
    if not compute_uv:
        return abs(values)
    u = take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(values), adjoint(where(values[..., None, :] < 0, -u, u)))


def svdvals(x: ArrayLike, /) -> Array:
    """The singular values, in descending order."""
    return svd(x, compute_uv=False)
