"""A direct solver for sparse systems, and an iterative one for the largest eigenvalues."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array, ArrayLike, user_source
from sunsu.engine.debugging.callbacks import pure_callback
from sunsu.engine.dispatch.jitted import jit
from sunsu.experimental.sparse.base import JAXSparse
from sunsu.experimental.sparse.bcsr import BCSR
from sunsu.numpy.modes import standard_modes

__all__ = ["lobpcg_standard", "spsolve"]

Operator: TypeAlias = Callable[[Array], Array]


def _solve_on_host(*operands: ArrayLike, transposed: bool) -> np.ndarray:
    from scipy.sparse import csr_array, linalg  # Start-up would wait for it.

    data, columns, pointers, b = map(np.asarray, operands)
    size, counts = len(b), np.subtract(pointers[1:], pointers[:-1], dtype=np.int64)
    if counts.min(initial=0) < 0 or not 0 <= pointers[0] <= pointers[-1] <= len(data):
        raise ValueError(f"spsolve needs an indptr that never falls, between 0 and {len(data)}.")
    stored = slice(pointers[0], pointers[-1])
    data, columns = data[stored], columns[stored].astype(np.int64)
    kept, rows = (-size <= columns) & (columns < size), np.repeat(np.arange(size), counts)
    coordinates = rows[kept].astype(np.int32), (columns[kept] % max(size, 1)).astype(np.int32)
    working = np.promote_types(b.dtype, np.float32)
    matrix = csr_array((data[kept].astype(working), coordinates), shape=(size, size))
    return linalg.spsolve(matrix.T if transposed else matrix, b.astype(working)).astype(b.dtype)


def spsolve(
    data: ArrayLike, indices: ArrayLike, indptr: ArrayLike, b: ArrayLike, tol: float = 1e-6,
    reorder: int = 1,
) -> Array:  # fmt: skip
    """The solution of `A @ x = b`, for a square matrix in CSR form, by SciPy's SuperLU.

    It has derivatives with respect to `data` and `b`. `tol` and `reorder` only concern GPUs.
    """
    data, indices, indptr, b = map(jnp.asarray, (data, indices, indptr, b))
    if data.dtype != b.dtype or b.type.kind not in "fc" or b.ndim != 1 or indices.ndim != 1:
        raise ValueError(
            f"{user_source()}: spsolve needs vectors, of which data and b have one floating dtype, "
            f"not data={data.type}, indices={indices.type} and b={b.type}."
        )
    if reorder not in range(4):
        raise ValueError(f"spsolve needs reorder to be 0, 1, 2 or 3, not {reorder!r}.")
    matrix = BCSR((data, indices, indptr), shape=b.shape * 2)

    def solve(transposed: bool, matvec: Operator, b: Array) -> Array:
        callback = functools.partial(_solve_on_host, transposed=transposed)
        return pure_callback(callback, b.type, data, indices, indptr, b, vmap_method="sequential")

    forwards, backwards = (functools.partial(solve, transposed) for transposed in (False, True))
    return lax.custom_linear_solve(matrix.__matmul__, b.astype(b.dtype), forwards, backwards)


# LOBPCG (Knyazev 2001), with the orthonormal bases of Duersch, Shao, Yang and Gu (2018). Shapes are
# fixed, so a direction that is lost to rounding stays in its basis as a column of zeros.


def _lengths(vectors: Array) -> Array:
    return jnp.linalg.norm(vectors, axis=0)


def _normalised(vectors: Array) -> Array:
    lengths = _lengths(vectors)
    return vectors / jnp.where(lengths > 0, lengths, 1)


def _largest_first(symmetric: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(symmetric)
    return values[::-1], vectors[:, ::-1]


def _orthonormal(vectors: Array) -> Array:
    """Two rounds of SVQB (Stathopoulos and Wu 2002), which diagonalises the Gram matrix."""
    for _ in range(2):
        vectors = _normalised(vectors)
        weights, rotation = _largest_first(vectors.T @ vectors)
        significant = weights > jnp.finfo(vectors.dtype).eps * weights[0]
        vectors = _normalised(vectors @ jnp.where(significant, rotation, 0))
    return vectors


def _beyond(basis: Array, vectors: Array) -> Array:
    """Orthonormal columns for the part of `vectors` that is orthogonal to `basis`."""

    def projected(vectors: Array) -> Array:
        return vectors - basis @ (basis.T @ vectors)

    vectors = lax.fori_loop(0, 2, lambda _, each: _orthonormal(projected(each)), vectors)
    vectors = projected(projected(vectors))
    return jnp.where(_lengths(vectors) >= 0.99, vectors, 0)  # The others were rounding errors.


def _complement(basis: Array) -> Array:
    """As many further orthonormal columns, from a block reflector (Schreiber and Parlett 1988)."""
    size, count = basis.shape
    left, cosines, right = jnp.linalg.svd(basis[:count])
    normals = (basis @ right.T).at[:count].add(left) / jnp.sqrt(1 + cosines)
    return jnp.eye(size, count, -count, basis.dtype) - normals @ normals[count : 2 * count].T


class _Search(NamedTuple):
    values: Array
    vectors: Array
    directions: Array  # Of the last step, orthogonal to `vectors`.
    residuals: Array
    steps: ArrayLike = 0
    has_converged: ArrayLike = False


def _step(multiply: Operator, tolerance: ArrayLike, search: _Search) -> _Search:
    size, count = search.vectors.shape
    known = jnp.hstack([search.vectors, search.directions])
    basis = jnp.hstack([known, _beyond(known, search.residuals)])
    values, rotation = _largest_first(basis.T @ multiply(basis))
    values, wanted, others = values[:count], rotation[:, :count], rotation[:, count:]
    vectors = _normalised(basis @ wanted)
    # What the old vectors have outside the new ones spans the step that was taken.
    directions = _normalised(basis @ (others @ jnp.linalg.qr(others[:count].T)[0]))
    images = multiply(vectors)
    residuals = images - values * vectors
    allowed = 10 * size * tolerance * (_lengths(images) + values)
    has_converged = (_lengths(residuals) < allowed).all()
    return _Search(values, vectors, directions, residuals, search.steps + 1, has_converged)


@standard_modes(callbacks=["multiply"])
def _lobpcg(
    multiply: Operator, start: Array, most_steps: ArrayLike, tolerance: ArrayLike
) -> tuple[Array, Array, Array]:
    vectors = _orthonormal(start)
    images = multiply(vectors)
    if images.shape != start.shape or images.dtype != start.dtype:
        raise ValueError(
            f"{user_source()}: in lobpcg_standard, A must be square and have the dtype of X, but "
            f"it turned {start.type} into {images.type}."
        )
    values = (vectors * images).sum(0)
    search = lax.while_loop(
        lambda search: (search.steps < most_steps) & ~search.has_converged,
        functools.partial(_step, multiply, tolerance),
        _Search(values, vectors, _complement(vectors), images - values * vectors),
    )
    return search.values, search.vectors, search.steps


_for_function = jit(_lobpcg, static_argnums=0)
_for_matrix = jit(lambda matrix, *others: _lobpcg(matrix.__matmul__, *others))


def lobpcg_standard(
    A: ArrayLike | JAXSparse | Operator, X: ArrayLike, m: int = 100, tol: ArrayLike | None = None
) -> tuple[Array, Array, Array]:
    """The `k` largest eigenvalues of a real symmetric matrix, their vectors, and the steps taken.

    Args:
        A: the matrix, dense or sparse, or a function that multiplies a matrix by it.
        X: `k` independent vectors to start from, of shape `(n, k)` with `5 * k < n`.
        m: the most steps to take.
        tol: a pair has converged when its residual is below `10 * n * tol * (|A v| + value)`.
            The default is the dtype's epsilon.
    """
    start = jnp.asarray(X)
    if start.ndim != 2 or not 0 < 5 * start.shape[1] < len(start) or start.type.kind != "f":
        raise ValueError(
            f"{user_source()}: lobpcg_standard needs a real X of shape (n, k), where the search "
            f"dim k is positive and 5 * k < n, not {start.type}."
        )
    tolerance = float(jnp.finfo(start.dtype).eps) if tol is None else tol
    return (_for_function if callable(A) else _for_matrix)(A, start, m, tolerance)
