"""Eigenvalues, singular values and the Schur form, by calls to LAPACK from compiled code.

LAPACK's iterations need not end on infinities, so a matrix that is not finite never gets there. Its
results are NaN, like those of one that does not converge.
"""

import math
from collections.abc import Callable, Sequence

from sunsu.engine.base import dtypes
from sunsu.engine.compiler.cpu.codegen.builder import Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg.lapack_calls import (
    Fortran,
    by_columns,
    for_each_matrix,
)
from sunsu.engine.compiler.cpu.routines.linalg.reflections import unit_of
from sunsu.engine.compiler.cpu.routines.linalg.stacks import Matrix, transposed
from sunsu.engine.compiler.ir.expr import Buffer
from sunsu.engine.compiler.lowering.state import Lazy, Lowering, stored
from sunsu.engine.core import ArrayType
from sunsu.engine.primitives.linalg.fortran import Workspace, workspaces
from sunsu.engine.primitives.linalg.lapack import ORDINARY_SIZE, svd_job


def _attempt(
    lowering: Lowering,
    name: str,
    a: Lazy,
    results: Sequence[Buffer],
    call: Callable[..., Value],
    rooms: Sequence[Workspace] = (),
    unread: Callable[[Fortran, Value], None] = lambda fortran, matrix: None,
) -> Buffer:
    """Emit `call(fortran, matrix, *results, *rooms)`, which says whether it failed.

    `unread` first clears the entries that do not count. Gives the copy of `a`, overwritten.
    """
    outputs, count = [lowering.copy(transposed(a)), *results], math.prod(a.shape[:-2])

    def body(fortran: Fortran, *pointers: Value) -> None:
        unread(fortran, pointers[0])
        f, is_finite = fortran.f, fortran.largest(pointers[0], a.size // count) < math.inf
        failed = Variable(~is_finite)
        with f.when(is_finite):
            failed.set(call(fortran, *pointers))
        with f.when(failed.get(), rare=True):
            for pointer, buffer in zip(pointers, outputs):
                fortran.fill(
                    pointer, buffer.nbytes // count // fortran.real.itemsize, math.nan, True
                )

    for_each_matrix(lowering, name, a.shape, outputs, body, rooms)
    return outputs[0]


def eigh(lowering: Lowering, a: Lazy, types: Sequence[ArrayType], lower: bool) -> list[Lazy]:
    """The vectors, if `types` has them, and then the values."""
    size, job, values = a.shape[-1], "NV"[len(types) - 1], lowering.allocate(types[-1])
    rooms = workspaces("syevd", a.dtype, size, size, job)

    def call(fortran: Fortran, matrix: Value, spectrum: Value, *work: Value) -> Value:
        sized = [each for pointer, (_, room) in zip(work, rooms) for each in (pointer, room)]
        return fortran.lapack("syevd", job, "UL"[lower], size, matrix, size, spectrum, *sized)

    def unread(fortran: Fortran, matrix: Value) -> None:
        fortran.clear_triangle(matrix, size, lower=not lower)

    vectors = _attempt(lowering, "eigh", a, [values], call, rooms, unread)
    return [by_columns(vectors, a.shape), stored(values, a.shape[:-1])][-len(types) :]


def tridiagonal_eigenvalues(lowering: Lowering, bands: Lazy) -> Lazy:
    size, real = bands.shape[-2], bands.dtype
    values = Buffer(real, bands.size // 2)

    def call(fortran: Fortran, packed: Value, spectrum: Value) -> Value:
        fortran.f.copy(spectrum, packed, size * real.itemsize)
        return fortran.lapack("sterf", size, spectrum, packed.offset(size, real))

    _attempt(lowering, "eigh_tridiagonal", bands, [values], call)
    return stored(values, bands.shape[:-1])


def svd(lowering: Lowering, a: Lazy, types: Sequence[ArrayType]) -> list[Lazy]:
    """The values, and then U and the adjoint of V if `types` has them."""
    (rows, columns), results = a.shape[-2:], [lowering.allocate(each) for each in types]
    are_square = all(each.shape[-1] == each.shape[-2] for each in types[1:])
    job = svd_job(full_matrices=are_square, compute_uv=len(types) > 1)
    rooms = workspaces("gesdd", a.dtype, rows, columns, job)
    vh_rows = 1 if job == "N" else types[2].shape[-2]

    def call(fortran: Fortran, matrix: Value, spectrum: Value, *rest: Value) -> Value:
        vectors, (work, *more) = rest[: -len(rooms)], rest[-len(rooms) :]
        u, vh = vectors or (work, work)
        factors = matrix, rows, spectrum, u, rows, vh, vh_rows
        return fortran.lapack("gesdd", job, rows, columns, *factors, work, rooms[0].size, *more)

    _attempt(lowering, "svd", a, results, call, rooms)
    vectors = (by_columns(buffer, each.shape) for buffer, each in zip(results[1:], types[1:]))
    return [stored(results[0], types[0].shape), *vectors]


def schur(lowering: Lowering, a: Lazy, with_vectors: bool) -> list[Lazy]:
    size, is_complex, vectors = a.shape[-1], a.dtype.kind == "c", lowering.allocate(a)
    rooms = [*workspaces("gees", a.dtype, size, size), Workspace(a.dtype, 2 * size)]

    def call(fortran: Fortran, matrix: Value, basis: Value, work: Value, values: Value) -> Value:
        more = values.offset(size, a.dtype)  # The imaginary parts, or else a real workspace.
        spectrum, reals = ([values], [more]) if is_complex else ([values, more], [])
        options = "NV"[with_vectors], "N", work  # Nothing is sorted, so no selector is called.
        results = 0, *spectrum, basis, size
        return fortran.lapack(
            "gees", *options, size, matrix, size, *results, work, rooms[0].size, *reals, work
        )

    form = _attempt(lowering, "schur", a, [vectors], call, rooms)
    return [by_columns(each, a.shape) for each in (form, vectors)]


def eig(lowering: Lowering, a: Lazy, sides: Sequence[bool]) -> list[Lazy | None]:
    """The values, and the left and the right vectors or None, as `sides` says."""
    size, wide = a.shape[-1], dtypes.complex_dtype(a.dtype)
    results = [Buffer(wide, a.size // size), *(Buffer(wide, a.size * each) for each in sides)]
    rooms = [*workspaces("geev", a.dtype, size, size), Workspace(a.dtype, 2 * size)]

    def call(fortran: Fortran, matrix: Value, values: Value, *rest: Value) -> Value:
        (left, right, work, parts), is_real = rest, a.dtype != wide
        unit = _moderate(fortran, matrix, size * size)
        spectrum, reals = (
            ([parts, parts.offset(size, a.dtype)], []) if is_real else ([values], [parts])
        )
        arguments = size, matrix, size, *spectrum, left, size, right, size, work, rooms[0].size
        failed = fortran.lapack("geev", *("NV"[each] for each in sides), *arguments, *reals)
        pairs = Matrix(values, fortran.real, 2, 1)
        found = Matrix(parts, fortran.real, 1, size) if is_real else pairs
        with fortran.f.loop(0, size) as i:
            pairs[i, 0], pairs[i, 1] = found[i, 0] * unit, found[i, 1] * unit
        for vectors, is_wanted in zip((left, right), sides):
            if is_real and is_wanted:
                fortran.f.copy(matrix, vectors, size * size * a.dtype.itemsize)
                _unpair(
                    Matrix(vectors, a.dtype, 2 * size, 2),
                    Matrix(matrix, a.dtype, size, 1),
                    found,
                    size,
                )
        return failed

    _attempt(lowering, "eig", a, results, call, rooms)
    vectors = (by_columns(each, a.shape) if each.size else None for each in results[1:])
    return [stored(results[0], a.shape[:-1]), *vectors]


def _moderate(fortran: Fortran, matrix: Value, count: int) -> Value:
    """Divide an extreme matrix by a power of two, for the eager rule's reason, and give that."""
    f, largest = fortran.f, fortran.largest(matrix, count)
    is_ordinary = (largest > 1 / ORDINARY_SIZE) & (largest < ORDINARY_SIZE)
    unit, shrink = unit_of(f, f.select(is_ordinary, 1, largest))
    numbers = Matrix(matrix, fortran.real, 1, 1)
    with f.loop(0, count * fortran.parts) as i:
        numbers[i] *= shrink
    return unit


def _unpair(target: Matrix, packed: Matrix, values: Matrix, size: int) -> None:
    """LAPACK stores two conjugate eigenvectors, here rows, as a real and an imaginary one."""
    f = target.pointer.function
    with f.loop(0, size) as j:
        is_first, is_second = (values[j, 1] > 0) & (j < size - 1), (values[j, 1] < 0) & (j > 0)
        real, imaginary = f.select(is_second, j - 1, j), f.select(is_first, j + 1, j)
        with f.loop(0, size) as i:
            part = f.select(is_second, -packed[imaginary, i], packed[imaginary, i])
            target[j, i] = packed[real, i]
            f.store(
                target.at(j, i).offset(1, target.dtype), f.select(is_first | is_second, part, 0)
            )
