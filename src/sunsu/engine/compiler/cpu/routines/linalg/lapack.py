"""Calls to LAPACK from compiled code, for the factorisations that we do not generate."""

import math
from collections.abc import Sequence

import numpy as np

from sunsu.engine.base.dtypes import I32
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg.lapack_calls import (
    Fortran,
    by_columns,
    for_each_matrix,
)
from sunsu.engine.compiler.cpu.routines.linalg.stacks import Matrix, transposed
from sunsu.engine.compiler.lowering.state import Lazy, Lowering, stored
from sunsu.engine.core import ArrayType
from sunsu.engine.primitives.linalg.fortran import workspaces


def _count_from_zero(f: Function, pointer: Value, count: int) -> None:
    numbers = Matrix(pointer, I32, 1, 1)
    with f.loop(0, count) as i:
        numbers[i] -= 1


def lu(lowering: Lowering, a: Lazy, types: Sequence[ArrayType]) -> list[Lazy]:
    """The packed factors and the pivots."""
    rows, columns = a.shape[-2:]
    factors, exchanges = lowering.copy(transposed(a)), lowering.allocate(types[1])

    def body(fortran: Fortran, matrix: Value, pivots: Value) -> None:
        fortran.lapack("getrf", rows, columns, matrix, rows, pivots)
        _count_from_zero(fortran.f, pivots, min(rows, columns))

    for_each_matrix(lowering, "lu", a.shape, [factors, exchanges], body)
    return [by_columns(factors, a.shape), stored(exchanges, types[1].shape)]


def tridiagonal_solve(lowering: Lowering, bands: Lazy, b: Lazy, perturb: bool) -> Lazy:
    (size, columns), operands = b.shape[-2:], [transposed(b), transposed(bands)]
    originals = [lowering.view(each, contiguous=True) for each in operands if perturb]
    outputs = [lowering.copy(each) for each in operands]

    def body(fortran: Fortran, *pointers: Value) -> None:
        f, (side, packed) = fortran.f, pointers[-2:]
        diagonals = [packed.offset(start, b.dtype) for start in (1, size, 2 * size)]
        failed = Variable(fortran.lapack("gtsv", size, columns, *diagonals, side, size))
        if perturb and size > 1:
            with f.when(failed.get(), rare=True):
                f.copy(side, pointers[0], size * columns * b.dtype.itemsize)
                f.copy(packed, pointers[1], 3 * size * b.dtype.itemsize)
                largest = fortran.largest(packed, 3 * size)
                nudge = f.select(largest.eq(0), 1, largest) * float(np.finfo(b.dtype).eps)
                middle = Matrix(diagonals[1], fortran.real, fortran.parts, 1)
                with f.loop(0, size) as i:
                    middle[i] += nudge
                failed.set(fortran.lapack("gtsv", size, columns, *diagonals, side, size))
        with f.when(failed.get(), rare=True):
            fortran.fill(side, size * columns, math.nan)

    for_each_matrix(lowering, "tridiagonal_solve", b.shape, outputs, body, inputs=originals)
    return by_columns(outputs[0], b.shape)


def _reduce(
    lowering: Lowering, name: str, a: Lazy, types: Sequence[ArrayType], *leading: int | str
) -> list[Lazy]:
    """Call a routine that overwrites a matrix, and fills vectors of the other `types`."""
    (rows, columns), rooms = a.shape[-2:], workspaces(name, a.dtype, *a.shape[-2:])
    packed, vectors = lowering.copy(transposed(a)), [lowering.allocate(t) for t in types[1:]]

    def body(fortran: Fortran, matrix: Value, *rest: Value) -> None:
        f, results, (work, *more) = fortran.f, rest[: len(vectors)], rest[len(vectors) :]
        if name == "geqp3":  # A column marked with zero is free to move.
            with f.loop(0, columns) as j:
                f.store(results[0].offset(j, I32), f.constant(0, I32))
        fortran.lapack(name, *leading, matrix, rows, *results, work, rooms[0].size, *more)
        if name == "geqp3":
            _count_from_zero(f, results[0], columns)

    for_each_matrix(lowering, name, a.shape, [packed, *vectors], body, rooms)
    return [by_columns(packed, a.shape), *(stored(x, t.shape) for x, t in zip(vectors, types[1:]))]


def reflectors(lowering: Lowering, a: Lazy, types: Sequence[ArrayType]) -> list[Lazy]:
    """The packed QR, its scales, and the order of the columns if `types` has that."""
    name = "geqp3" if len(types) > 2 else "geqrf"
    packed, *vectors = _reduce(lowering, name, a, [types[0], *types[:0:-1]], *a.shape[-2:])
    return [packed, *reversed(vectors)]


def hessenberg(lowering: Lowering, a: Lazy, types: Sequence[ArrayType]) -> list[Lazy]:
    return _reduce(lowering, "gehrd", a, types, a.shape[-1], 1, a.shape[-1])


def tridiagonal(lowering: Lowering, a: Lazy, types: Sequence[ArrayType], lower: bool) -> list[Lazy]:
    return _reduce(lowering, "sytrd", a, types, "UL"[lower], a.shape[-1])


def householder_product(lowering: Lowering, a: Lazy, scales: Lazy) -> Lazy:
    (rows, columns), rooms = a.shape[-2:], workspaces("orgqr", a.dtype, *a.shape[-2:])
    q, inputs = lowering.copy(transposed(a)), [lowering.view(scales, contiguous=True)]

    def body(fortran: Fortran, taus: Value, matrix: Value, work: Value) -> None:
        fortran.lapack(
            "orgqr", rows, columns, scales.shape[-1], matrix, rows, taus, work, rooms[0].size
        )

    for_each_matrix(lowering, "householder_product", a.shape, [q], body, rooms, inputs)
    return by_columns(q, a.shape)
