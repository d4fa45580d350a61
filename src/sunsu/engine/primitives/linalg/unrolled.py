"""The tiniest factorisations and solves, written out element by element.

These are `expand` rules. They leave only elementwise arithmetic, which the compiler keeps in
registers inside a loop, and runs across vector lanes for a batch. Each declines a matrix that is
too large for that to pay.
"""

from typing import TypeAlias

import numpy as np

from sunsu.engine.base.dtypes import I32
from sunsu.engine.core import Array, ArrayType, constant
from sunsu.engine.primitives import elementwise as ew
from sunsu.engine.primitives import shape, transcendental
from sunsu.engine.primitives.linalg.matrices import block, conjugated, real_part

LARGEST = 3

Entries: TypeAlias = list[list[Array]]  # Each is a stack of 1 x 1 matrices.


def is_tiny(a: Array | ArrayType) -> bool:
    return a.size != 0 and a.shape[-1] == a.shape[-2] and a.shape[-1] in range(LARGEST + 1)


def _entries(a: Array) -> Entries:
    span = range(a.shape[-1])
    return [[block(a, (i, i + 1), (j, j + 1)) for j in span] for i in span]


def _rows(b: Array) -> list[Array]:
    return [block(b, (i, i + 1), (0, b.shape[-1])) for i in range(b.shape[-2])]


def _join(parts: list[Array], axis: int, like: Array) -> Array:
    """Concatenate along the rows (-2) or the columns (-1), broadcasting scalars to `like`."""
    parts = [shape.broadcast_to(part, like.shape) for part in parts]
    return shape.concatenate(*parts, axis=like.ndim + axis) if len(parts) > 1 else parts[0]


def _assemble(entries: Entries) -> Array:
    rows = [_join(row, -1, entries[0][0]) for row in entries]
    return _join(rows, -2, rows[0])


def _minus_product(total: Array, first: Array, second: Array) -> Array:
    return ew.subtract(total, ew.multiply(first, second))


def cholesky(a: Array) -> Array:
    if not is_tiny(a):
        return NotImplemented
    entries, size = _entries(a), a.shape[-1]
    failed: Array = constant(False, np.dtype(bool))
    for j in range(size):
        for i in range(j, size):
            for k in range(j):
                term = entries[i][k], conjugated(entries[j][k])
                entries[i][j] = _minus_product(entries[i][j], *term)
        pivot = real_part(entries[j][j])
        failed = ew.bit_or(failed, ew.less_equal(pivot, ew.like(pivot, 0)))
        entries[j][j] = ew.cast(transcendental.sqrt(pivot), a.dtype)
        for i in range(j + 1, size):
            entries[i][j] = ew.divide(entries[i][j], entries[j][j])
    nan = ew.like(a, complex(np.nan, np.nan) if a.type.kind == "c" else np.nan)
    return _assemble(
        [
            [ew.select(failed, nan, x) if j <= i else ew.like(a, 0) for j, x in enumerate(row)]
            for i, row in enumerate(entries)
        ]
    )


def _substitute(
    entries: Entries, rows: list[Array], lower: bool, transposed: bool, unit: bool
) -> list[Array]:
    order = list(range(len(rows)))[:: 1 if lower != transposed else -1]
    rows = list(rows)
    for done, i in enumerate(order):
        for j in order[:done]:
            weight = entries[j][i] if transposed else entries[i][j]
            rows[i] = _minus_product(rows[i], weight, rows[j])
        rows[i] = rows[i] if unit else ew.divide(rows[i], entries[i][i])
    return rows


def triangular_solve(a: Array, b: Array, lower: bool, transposed: bool, unit: bool) -> Array:
    if not is_tiny(a):
        return NotImplemented
    rows = _substitute(_entries(a), _rows(b), lower, transposed, unit)
    return _join(rows, -2, rows[0])


def _magnitude(x: Array) -> Array:
    """The measure by which LAPACK picks a pivot."""
    if x.type.kind == "c":
        return ew.add(ew.absolute(ew.real(x)), ew.absolute(ew.imag(x)))
    return ew.absolute(x)


def _exchange(rows: Entries, k: int) -> Array:
    """Bring the row with the largest entry in column `k` up to row `k`, and give its number."""
    pivot: Array = constant(k, I32)
    largest = _magnitude(rows[k][k])
    for i in range(k + 1, len(rows)):
        candidate = _magnitude(rows[i][k])
        better = ew.less(largest, candidate)
        largest = ew.select(better, candidate, largest)
        pivot = ew.select(better, constant(i, I32), pivot)
    for i in range(k + 1, len(rows)):
        chosen = ew.equal(pivot, constant(i, I32))
        pairs = list(zip(rows[k], rows[i]))
        rows[k] = [ew.select(chosen, below, above) for above, below in pairs]
        rows[i] = [ew.select(chosen, above, below) for above, below in pairs]
    return pivot


def lu(a: Array) -> list[Array]:
    if not is_tiny(a):
        return NotImplemented
    size = a.shape[-1]
    rows = [[*row, constant(i, I32)] for i, row in enumerate(_entries(a))]  # With its number.
    pivots = []
    for k in range(size):
        pivots.append(_exchange(rows, k))
        for i in range(k + 1, size):
            # Below a zero pivot all is zero, and stays so.
            divisor = ew.select(ew.equal(rows[k][k], ew.like(a, 0)), ew.like(a, 1), rows[k][k])
            rows[i][k] = ew.divide(rows[i][k], divisor)
            for j in range(k + 1, size):
                rows[i][j] = _minus_product(rows[i][j], rows[i][k], rows[k][j])
    vectors = pivots, [row.pop() for row in rows]
    integers = [shape.reshape_to(_join(each, -1, rows[0][0]), a.shape[:-1]) for each in vectors]
    return [_assemble(rows), *integers]


def lu_solve(factors: Array, order: Array, b: Array, transposed: bool) -> Array:
    entries, rows = _entries(factors), _rows(b)
    sources = _rows(shape.reshape_to(order, (*order.shape, 1)))

    def permuted(rows: list[Array]) -> list[Array]:
        result = [rows[0]] * len(rows)
        for i in range(len(rows)):
            for j in range(1, len(rows)):
                place, source = (j, i) if transposed else (i, j)
                chosen = ew.equal(sources[place], constant(source, I32))
                result[i] = ew.select(chosen, rows[j], result[i])
        return result

    rows = rows if transposed else permuted(rows)
    for lower in (not transposed, transposed):
        rows = _substitute(entries, rows, lower, transposed, unit=lower)
    return _join(permuted(rows) if transposed else rows, -2, rows[0])
