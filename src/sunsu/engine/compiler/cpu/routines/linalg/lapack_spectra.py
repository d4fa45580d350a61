"""Eigenvalues, singular values and the Schur form, by calls to LAPACK from compiled code.

LAPACK's iterations need not end on infinities, so a matrix that is not finite never gets there. Its
results are NaN, like those of one that does not converge. The exception is `eigh` with vectors,
which always ends, and keeps the finite values that it finds, as eager code and JAX do.
"""

import itertools
import math
from collections.abc import Callable, Sequence

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg.lapack_calls import (
    Argument,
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
    takes_any: bool = False,
) -> Buffer:
    """Emit `call(fortran, matrix, *results, *rooms)`, which says whether it failed.

    `unread` first clears the entries that do not count. With `takes_any`, the matrix need not be
    finite. Gives the copy of `a`, overwritten.
    """
    outputs, count = [lowering.copy(transposed(a)), *results], math.prod(a.shape[:-2])

    def body(fortran: Fortran, *pointers: Value) -> None:
        unread(fortran, pointers[0])
        f, is_taken = fortran.f, fortran.f.constant(True, dtypes.BOOL)
        if not takes_any:
            is_taken = fortran.largest(pointers[0], a.size // count) < math.inf
        failed = Variable(~is_taken)
        with f.when(is_taken):
            failed.set(call(fortran, *pointers))
        with f.when(failed.get(), rare=True):
            for pointer, buffer in zip(pointers, outputs):
                numbers = buffer.nbytes // count // fortran.real.itemsize
                fortran.fill(pointer, numbers, math.nan, real=True)

    for_each_matrix(lowering, name, a.shape, outputs, body, rooms)
    return outputs[0]


def eigh(lowering: Lowering, a: Lazy, types: Sequence[ArrayType], lower: bool) -> list[Lazy]:
    """The vectors, if `types` has them, and then the values."""
    size, job, values = a.shape[-1], "NV"[len(types) - 1], lowering.allocate(types[-1])
    rooms = workspaces("syevd", a.dtype, size, size, job)

    def call(fortran: Fortran, matrix: Value, spectrum: Value, *work: Value) -> Value:
        sized = [each for pointer, (_, room) in zip(work, rooms) for each in (pointer, room)]
        arguments = job, "UL"[lower], size, matrix, size, spectrum, *sized
        finite = fortran.largest(matrix, size * size) < math.inf
        return fortran.lapack("syevd", *arguments, finite=finite)

    def unread(fortran: Fortran, matrix: Value) -> None:
        fortran.clear_triangle(matrix, size, lower=not lower)

    vectors = _attempt(lowering, "eigh", a, [values], call, rooms, unread, takes_any=job == "V")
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


def _spectrum(dtype: DType, values: Value, parts: Value, size: int) -> tuple[list[Value], ...]:
    """The arguments for the eigenvalues, and for a real workspace.

    A real routine writes the two parts of the values apart. A complex one needs that room instead.
    """
    return ([values], [parts]) if dtype.kind == "c" else ([parts, parts.offset(size, dtype)], [])


def schur(lowering: Lowering, a: Lazy, with_vectors: bool) -> list[Lazy]:
    size, vectors = a.shape[-1], lowering.allocate(a)
    rooms = [*workspaces("gees", a.dtype, size, size), Workspace(a.dtype, 2 * size)]

    def call(fortran: Fortran, matrix: Value, basis: Value, work: Value, parts: Value) -> Value:
        spectrum, reals = _spectrum(a.dtype, parts.offset(size, a.dtype), parts, size)
        arguments: list[Argument] = ["NV"[with_vectors], "N", work]  # No selector is ever called.
        arguments += [size, matrix, size, 0, *spectrum, basis, size]
        return fortran.lapack("gees", *arguments, work, rooms[0].size, *reals, work)

    form = _attempt(lowering, "schur", a, [vectors], call, rooms)
    return [by_columns(each, a.shape) for each in (form, vectors)]


def eig(lowering: Lowering, a: Lazy, sides: Sequence[bool]) -> list[Lazy]:
    """The values, and then those of the left and the right vectors that `sides` asks for."""
    size, wide = a.shape[-1], dtypes.complex_dtype(a.dtype)
    results = [Buffer(wide, a.size // size), *(Buffer(wide, a.size * each) for each in sides)]
    rooms = [*workspaces("geev", a.dtype, size, size), Workspace(a.dtype, 2 * size)]

    def call(fortran: Fortran, matrix: Value, values: Value, *rest: Value) -> Value:
        f, (left, right, work, parts), is_real = fortran.f, rest, a.dtype != wide
        unit = _moderate(fortran, matrix, size * size)
        spectrum, reals = _spectrum(a.dtype, values, parts, size)
        arguments: list[Argument] = ["NV"[each] for each in sides]
        arguments += [size, matrix, size, *spectrum, left, size, right, size]
        failed = fortran.lapack("geev", *arguments, work, rooms[0].size, *reals)
        pairs = Matrix(values, fortran.real, 2, 1)
        found = Matrix(parts, fortran.real, 1, size) if is_real else pairs
        for vectors in itertools.compress((left, right), sides) if is_real else ():
            f.copy(matrix, vectors, size * size * a.dtype.itemsize)
            _unpair(f, vectors, Matrix(matrix, a.dtype, size, 1), found.corner(0, 1), size)
        with f.loop(0, size) as i:
            pairs[i, 0], pairs[i, 1] = found[i, 0] * unit, found[i, 1] * unit
        return failed

    _attempt(lowering, "eig", a, results, call, rooms)
    vectors = (by_columns(each, a.shape) for each in itertools.compress(results[1:], sides))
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


def _unpair(f: Function, target: Value, packed: Matrix, heights: Matrix, size: int) -> None:
    """LAPACK stores two conjugate eigenvectors, here rows, as a real and an imaginary one.

    `heights` are the imaginary parts of the eigenvalues.
    """
    real, imaginary = (
        Matrix(target.offset(k, packed.dtype), packed.dtype, 2 * size, 2) for k in (0, 1)
    )
    with f.loop(0, size) as j:
        is_first, is_second = (heights[j] > 0) & (j < size - 1), (heights[j] < 0) & (j > 0)
        first, second = f.select(is_second, j - 1, j), f.select(is_first, j + 1, j)
        with f.loop(0, size) as i:
            real[j, i], part = packed[first, i], packed[second, i]
            imaginary[j, i] = f.select(is_first, part, f.select(is_second, -part, 0))
