"""Eager rules for many small matrices: NumPy takes each step on the whole stack at once.

A call to LAPACK from Python costs microseconds, which dwarfs the work on a small matrix. These take
stacks with one batch axis, and otherwise agree with their namesakes in `lapack`.
"""

import numpy as np

_LARGEST = 10


def pays(count: int, rows: int, columns: int) -> bool:
    """Whether a stack is better done in lockstep than one matrix at a time."""
    return count >= 32 and max(rows, columns) <= _LARGEST


def cholesky(a: np.ndarray) -> list[np.ndarray]:
    factor, failed = np.tril(a), np.zeros(len(a), bool)
    for k in range(a.shape[-1]):
        column = factor[:, k:, k]
        column -= np.einsum("bij,bj->bi", factor[:, k:, :k], factor[:, k, :k].conj())
        failed |= column[:, 0].real <= 0
        column[:, 0] = np.sqrt(column[:, 0].real)
        column[:, 1:] /= column[:, :1]
    factor[failed] = np.tril(factor[failed] * np.nan)
    return [factor]


def triangular_solve(
    a: np.ndarray, b: np.ndarray, lower: bool, transposed: bool, unit: bool
) -> list[np.ndarray]:
    x, a = b.copy(), a.mT if transposed else a
    a, rows = (a, x) if lower != transposed else (a[:, ::-1, ::-1], x[:, ::-1])
    for k in range(a.shape[-1]):
        rows[:, k] -= np.einsum("bj,bjc->bc", a[:, k, :k], rows[:, :k])
        if not unit:
            rows[:, k] /= a[:, k, k, None]
    return [x]


def lu(a: np.ndarray) -> list[np.ndarray]:
    factors, each, pivots = a.copy(), np.arange(len(a)), []
    order = np.tile(np.arange(a.shape[1]), (len(a), 1))
    for k in range(min(a.shape[1:])):
        column = factors[:, k:, k]
        pivots.append(k + np.argmax(np.abs(column.real) + np.abs(column.imag), axis=1))
        for rows in (factors, order):
            rows[:, k], rows[each, pivots[k]] = rows[each, pivots[k]], rows[:, k].copy()
        column[:, 1:] /= np.where(column[:, :1] == 0, 1, column[:, :1])
        factors[:, k + 1 :, k + 1 :] -= column[:, 1:, None] * factors[:, None, k, k + 1 :]
    return [factors, np.stack(pivots, axis=1), order]


def lu_solve(*operands: np.ndarray, transposed: bool) -> list[np.ndarray]:
    a, factors, order, b = operands
    each = np.arange(len(a))[:, None]
    x = b if transposed else b[each, order]
    for lower in (not transposed, transposed):
        (x,) = triangular_solve(factors, x, lower, transposed, unit=lower)
    return [x[each, np.argsort(order)] if transposed else x]
