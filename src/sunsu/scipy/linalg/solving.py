"""Linear systems, with SciPy's arguments."""

import functools
from collections.abc import Callable

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.dispatch.jitted import jit
from sunsu.engine.primitives.elementwise import replace_zero
from sunsu.engine.primitives.linalg import elimination
from sunsu.engine.primitives.linalg.matrices import adjoint, conjugated
from sunsu.engine.primitives.linalg.triangular import solve_left
from sunsu.numpy.linalg.factors import matrix
from sunsu.numpy.linalg.solving import solve_broadcasting
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import operand, promote_inexact
from sunsu.scipy.linalg.factors import cholesky, schur

_TRANSPOSITIONS = {0: 0, "N": 0, 1: 1, "T": 1, 2: 2, "C": 2}


def _solve(name: str, solver: Callable[[Array, Array], Array], a: ArrayLike, b: ArrayLike) -> Array:
    a, b = promote_inexact(name, jnp.asarray(a), jnp.asarray(b))
    vectors = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape[-1] == a.shape[-1])
    return solve_broadcasting(name, solver, a, b, vectors)


def _transposition(name: str, trans: int | str) -> int:
    if trans not in _TRANSPOSITIONS:
        raise ValueError(f"{name} takes trans=0, 1 or 2, or 'N', 'T' or 'C', not {trans!r}.")
    return _TRANSPOSITIONS[trans]


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: object = None,
    check_finite: bool = True,
) -> Array:
    """Solve with one triangle of `a`, or with its transpose (`trans=1`) or adjoint (`trans=2`)."""
    kind = _transposition("solve_triangular", trans)
    solver = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=lower)
    solver = functools.partial(
        solver, transpose_a=kind > 0, conjugate_a=kind == 2, unit_diagonal=unit_diagonal
    )
    return _solve("solve_triangular", solver, a, b)


def _cholesky_solve(lower: bool, factor: Array, b: Array) -> Array:
    for transposed in (not lower, lower):
        b = solve_left(conjugated(factor) if transposed else factor, b, lower, transposed)
    return b


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve a system, given the result of `cho_factor`."""
    factor, lower = c_and_lower
    return _solve("cho_solve", functools.partial(_cholesky_solve, bool(lower)), factor, b)


def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve a system, or its transpose (`trans=1`) or adjoint (2), given `lu_factor`'s result."""
    kind = _transposition("lu_solve", trans)
    factors, pivots = matrix("lu_solve", lu_and_piv[0]), operand("lu_solve", lu_and_piv[1])
    order = elimination.pivots_to_permutation(pivots.astype(dtypes.I32), size=factors.shape[-1])

    def solver(factors: Array, b: Array) -> Array:
        rows = jnp.broadcast_to(order, factors.shape[:-1])
        factors = conjugated(factors) if kind == 2 else factors
        return elimination.substitute(factors, rows, b, transposed=kind > 0)

    return _solve("lu_solve", solver, factors, b)


def _positive_solve(lower: bool, a: Array, b: Array) -> Array:
    factor = cholesky(lax.stop_gradient(a), lower)

    def forward(_: object, b: Array) -> Array:
        return _cholesky_solve(lower, factor, b)

    def backward(_: object, b: Array) -> Array:
        return _cholesky_solve(lower, conjugated(factor), b)

    return lax.custom_linear_solve(lambda x: a @ x, b, forward, backward)


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """The x with `a @ x = b`. With `assume_a="pos"`, by Cholesky of the upper or `lower` half."""
    if assume_a not in ("gen", "sym", "her", "pos"):
        raise ValueError(f"solve takes assume_a='gen', 'sym', 'her' or 'pos', not {assume_a!r}.")
    if assume_a != "pos":
        return jnp.linalg.solve(a, b)
    return _solve("solve", functools.partial(_positive_solve, bool(lower)), a, b)


def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The inverse of a matrix."""
    return jnp.linalg.inv(a)


@jit
def _bartels_stewart(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """In the Schur bases of `a` and `b`, each column is one triangular solve."""
    (r, u), (s, v) = schur(a, "complex"), schur(b, "complex")
    target, identity = adjoint(u) @ c @ v, jnp.eye(len(r), dtype=r.dtype)

    def solve_column(k: Array, y: Array) -> Array:
        column = solve_triangular(r + s[k, k] * identity, target[:, k] - y @ s[:, k])
        return y.at[:, k].set(column)

    y = lax.fori_loop(0, len(s), solve_column, jnp.zeros_like(target)) if c.size else target
    return u @ y @ adjoint(v), jnp.diagonal(r)[:, None] + jnp.diagonal(s)[None]


@jit
def _by_eigenvectors(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    (first, u), (second, v) = jnp.linalg.eig(a), jnp.linalg.eig(b)
    sums = first[:, None] + second[None]
    return u @ (jnp.linalg.solve(u, c @ v) / sums) @ inv(v), sums


@standard_modes(promoted=("A", "B", "C"))
def solve_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "schur", tol: float = 1e-8
) -> Array:
    """The X with `A @ X + X @ B = C`; NaN if eigenvalues of A and -B lie within `tol`.

    For matrices whose entries are all below 1, `tol` shrinks with the largest of them.
    """
    if method not in ("schur", "eigen"):
        raise ValueError(f"solve_sylvester has the methods 'schur' and 'eigen', not {method!r}.")
    a, b, c = promote_inexact("solve_sylvester", A, B, C)
    if c.shape[-2:] != tuple(matrix("solve_sylvester", each).shape[-1] for each in (a, b)):
        raise ValueError(f"solve_sylvester cannot combine {a.shape}, {b.shape} and {c.shape}.")

    def solve_one(a: Array, b: Array, c: Array) -> Array:
        solver = _bartels_stewart if method == "schur" else _by_eigenvectors
        x, sums = solver(a, b, c.astype(dtypes.complex_dtype(c.dtype)))
        scale = jnp.minimum(jnp.maximum(*(jnp.abs(each).max(initial=0) for each in (a, b))), 1)
        singular = jnp.any(jnp.abs(sums) / replace_zero(scale) < tol)
        return jnp.where(singular, jnp.nan, x if c.type.kind == "c" else x.real)

    return jnp.vectorize(solve_one, signature="(m,m),(n,n),(m,n)->(m,n)")(a, b, c)
