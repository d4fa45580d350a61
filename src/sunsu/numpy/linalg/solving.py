"""Linear systems, inverses and least squares."""

import math
from collections.abc import Callable, Sequence

from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import max_dim
from sunsu.engine.core import Array, ArrayLike
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.elementwise import stop_gradient
from sunsu.engine.primitives.linalg import elimination, matrices
from sunsu.engine.primitives.linalg.least_squares import Truncated, least_squares
from sunsu.numpy.creation import asarray, zeros
from sunsu.numpy.linalg.factors import matrix, svd
from sunsu.numpy.logic import where
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import many_axes, operand, promote_inexact
from sunsu.numpy.shapes import broadcast_shapes


def solve_broadcasting(
    name: str, solver: Callable[[Array, Array], Array], a: Array, b: Array, vectors: bool
) -> Array:
    """Apply a solver of equal stacks to stacks that only broadcast together.

    With `vectors`, each right-hand side has one axis. Where all share a single matrix they become
    its columns, so that it is factorised once.
    """
    columns = matrices.as_column(b) if vectors else b
    if columns.ndim < 2 or columns.shape[-2] != matrix(name, a).shape[-1]:
        raise ValueError(f"{name} cannot solve with shapes {a.shape} and {b.shape}.")
    if a.ndim == 2 and columns.ndim > 2:
        moved = shape.move_axis(columns, columns.ndim - 2, 0)
        x = solver(a, shape.reshape_to(moved, (a.shape[0], math.prod(moved.shape[1:]))))
        x = shape.move_axis(shape.reshape_to(x, moved.shape), 0, columns.ndim - 2)
    else:
        batch = broadcast_shapes(a.shape[:-2], columns.shape[:-2])
        x = solver(*(shape.broadcast_to(each, batch + each.shape[-2:]) for each in (a, columns)))
    return shape.reshape_to(x, x.shape[:-1]) if vectors else x


def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The x with `a @ x = b`. `b` is one vector, or a stack of matrices."""
    a, b = promote_inexact("solve", a, b)
    return solve_broadcasting("solve", elimination.solve, a, b, vectors=b.ndim == 1)


def inv(a: ArrayLike) -> Array:
    """The inverse of a matrix. That of a singular one holds infinities or NaN."""
    a = matrix("inv", a)
    return elimination.solve(a, matrices.identity_like(a))


@standard_modes()
def pinv(
    a: ArrayLike,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rcond: ArrayLike | None = None,
) -> Array:
    """The pseudo-inverse, taking singular values up to `rtol` times the largest as zero."""
    if rtol is not None and rcond is not None:
        raise ValueError("pinv takes rtol or its older name rcond, but not both.")
    a = matrix("pinv", a, square=hermitian)
    rtol = rcond if rtol is None else rtol
    if rtol is None:
        rtol = 10 * max_dim(*a.shape[-2:]) * float(dtypes.finfo(a.dtype).eps)
    if not a.size:
        return matrices.adjoint(a)
    a = matrices.hermitian_part(a) if hermitian else a
    u, values, vh = svd(stop_gradient(a), full_matrices=False, hermitian=hermitian)
    kept = values > asarray(rtol, values.dtype)[..., None] * values[..., :1]
    if kept.shape != values.shape:  # There are more tolerances than matrices.
        return pinv(shape.broadcast_to(a, kept.shape[:-1] + a.shape[-2:]), rtol, hermitian)
    system, tall = Truncated(a, u, values, vh, kept), a.shape[-2] > a.shape[-1]
    if tall:  # The identity is then as small as the short side.
        return matrices.adjoint(system.adjoint().solve(matrices.identity_like(vh)))
    return system.solve(matrices.identity_like(u))


@standard_modes(promoted=("a", "b"))
def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The least-squares solution, its squared residuals, and the rank and singular values of `a`.

    With `numpy_resid` the residuals are empty unless the system is overdetermined and of full rank,
    which cannot be decided under `jit`.
    """
    a, b = promote_inexact("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise TypeError(f"lstsq needs a matrix and a vector or matrix, not {a.type} and {b.type}.")
    if a.shape[0] != b.shape[0]:
        raise ValueError(f"lstsq needs as many rows in {a.type} as in {b.type}.")
    columns = matrices.as_column(b) if b.ndim == 1 else b
    epsilon = float(dtypes.finfo(a.dtype).eps)
    cutoff = epsilon * max_dim(*a.shape) if rcond is None else where(rcond < 0, epsilon, rcond)
    u, values, vh = svd(a, full_matrices=False)
    kept = (values > 0) & (values >= asarray(cutoff, values.dtype) * values[:1])
    if a.size:
        x = least_squares(a, *map(stop_gradient, (u, values, vh)), kept, columns)
    else:
        x = zeros((a.shape[1], columns.shape[1]), a.dtype)
    rank, error = kept.sum(), columns - a @ x
    residuals = (error * error.conj()).real.sum(0)
    if numpy_resid and (a.shape[0] <= a.shape[1] or rank < a.shape[1]):
        residuals = zeros(0)
    return x[:, 0] if b.ndim == 1 else x, residuals, rank, values


def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a` under `tensordot(..., ind)`."""
    a = operand("tensorinv", a)
    rows, columns = a.shape[:ind], a.shape[ind:]
    if ind <= 0 or math.prod(rows) != math.prod(columns):
        raise ValueError(f"tensorinv needs ind={ind} to cut {a.shape} into parts of equal size.")
    return inv(a.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The x with `tensordot(a, x, x.ndim) = b`, after moving `axes` of `a` to the end."""
    a, b = operand("tensorsolve", a), operand("tensorsolve", b)
    if axes is not None:
        last = many_axes(axes, a.ndim)
        a = a.transpose([axis for axis in range(a.ndim) if axis not in last] + list(last))
    unknown = a.shape[b.ndim :]
    if a.shape[: b.ndim] != b.shape or math.prod(unknown) != b.size:
        raise ValueError(f"tensorsolve cannot make a square system of {a.shape} and {b.shape}.")
    return solve(a.reshape(b.size, b.size), b.ravel()).reshape(unknown)
