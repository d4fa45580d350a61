"""Linear algebra in compiled code: the choice of method by size, and the calls to LAPACK.

LAPACK reads matrices by columns and overwrites them. So each operand is copied in transposed, which
fuses with whatever computes it, and each result is read transposed, which is free.
"""

import math

from sunsu.engine.base.dtypes import I32, I64
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines import small_matrices
from sunsu.engine.compiler.cpu.routines.lapack_calls import Fortran, for_each_matrix
from sunsu.engine.compiler.cpu.routines.matrix_tiles import batch_offset
from sunsu.engine.compiler.ir.expr import Buffer
from sunsu.engine.compiler.ir.statements import Routine, RoutineCall
from sunsu.engine.compiler.lowering.state import Lazy, Lowering, lowers, result_type, stored
from sunsu.engine.core import ArrayType, Equation, Shape
from sunsu.engine.primitives.linalg.fortran import workspaces
from sunsu.engine.primitives.linalg.lapack import svd_job
from sunsu.engine.primitives.linalg.unrolled import is_tiny

_PANEL = 256  # The most right-hand sides in one task of a large triangular solve.


def _transposed(a: Lazy) -> Lazy:
    rank = len(a.shape)
    return a.permuted((*range(rank - 2), rank - 1, rank - 2))


def _by_columns(buffer: Buffer, shape: Shape) -> Lazy:
    return _transposed(stored(buffer, (*shape[:-2], shape[-1], shape[-2])))


def _filled(*types: ArrayType, **params: object) -> bool:
    return all(each.size for each in types)


def _beyond_tiny(*types: ArrayType, **params: object) -> bool:
    return _filled(*types) and not is_tiny(types[0])


@lowers("cholesky", when=_beyond_tiny)
def _cholesky(lowering: Lowering, equation: Equation, a: Lazy) -> Lazy:
    if small_matrices.is_small(a):
        return _transposed(small_matrices.upper_cholesky(lowering, _transposed(a)))
    size, factor = a.shape[-1], lowering.copy(_transposed(a))

    def body(fortran: Fortran, matrix: Value) -> None:
        with fortran.f.when(fortran.lapack("potrf", "L", size, matrix, size), rare=True):
            fortran.fill(matrix, size * size, math.nan)
        with fortran.f.loop(0, size) as column:
            fortran.fill(matrix.offset(column * size, a.dtype), column, 0)

    for_each_matrix(lowering, "cholesky", a.shape, [factor], body)
    return _by_columns(factor, a.shape)


@lowers("triangular_solve", when=_beyond_tiny)
def _triangular_solve(lowering: Lowering, equation: Equation, a: Lazy, b: Lazy) -> Lazy:
    lower, unit = equation.params["lower"], equation.params["unit"]
    a = lowering.in_memory(a)  # Before any transposition, so that both directions share it.
    if equation.params["transposed"]:
        a, lower = _transposed(a), not lower
    if small_matrices.is_small(a):
        return small_matrices.triangular_solve(lowering, a, b, lower, unit)
    (size, columns), view, x = b.shape[-2:], lowering.view(a), lowering.copy(b)
    if min(view.strides[-2:]) != 1 or max(view.strides[-2:]) < size:
        view = lowering.view(a, contiguous=True)
    by_rows, panels = view.strides[-1] == 1, -(-columns // _PANEL)
    even = -(-columns // panels)
    triangle, diagonal = "L" if lower != by_rows else "U", "U" if unit else "N"

    def emit(f: Function, call: RoutineCall) -> None:
        fortran = Fortran(f, call.context, a.dtype)
        with f.loop(call.begin, call.end) as task:
            number, first = task / panels, task % panels * even
            start = batch_offset(f, a.shape[:-2], view.strides, number)
            matrix = call.pointers[0].offset(start, a.dtype), max(view.strides[-2:])
            side = call.pointers[1].offset(number * (size * columns) + first, a.dtype)
            if columns == 1:
                fortran.blas("trsv", triangle, "NT"[by_rows], diagonal, size, *matrix, side, 1)
            else:  # Read by columns, x is transposed, and so is the equation: x' a' = b'.
                width = f.intrinsic("smin", columns - first, even).cast(I32)
                options = "R", triangle, "TN"[by_rows], diagonal
                fortran.blas("trsm", *options, width, size, 1.0, *matrix, side, columns)

    rows, cycles = math.prod(a.shape[:-2]) * panels, b.size * (4 + size // 16)
    routine = Routine(
        "triangular_solve", [view], [x], emit, rows, cycles, sources=(lowering.source,)
    )
    lowering.append(routine)
    return stored(x, b.shape)


def _emit_permutation(f: Function, pivots: Value, count: int, order: Value, size: int) -> None:
    with f.loop(0, size) as row:
        f.store(order.offset(row, I32), row.cast(I32))
    with f.loop(0, count) as row:
        pivot = f.load(pivots.offset(row, I32), I32).cast(I64)
        pivot = f.select((pivot >= 0) & (pivot < size), pivot, row)
        places = order.offset(row, I32), order.offset(pivot, I32)
        for place, value in zip(places, [f.load(each, I32) for each in reversed(places)]):
            f.store(place, value)


@lowers("lu", when=_beyond_tiny)
def _lu(lowering: Lowering, equation: Equation, a: Lazy) -> list[Lazy]:
    types = [var.type for var in equation.outputs]
    if small_matrices.is_small(a):
        return small_matrices.lu(lowering, a, types)
    rows, columns = a.shape[-2:]
    factors, integers = lowering.copy(_transposed(a)), [lowering.allocate(t) for t in types[1:]]

    def body(fortran: Fortran, matrix: Value, pivots: Value, order: Value) -> None:
        f = fortran.f
        fortran.lapack("getrf", rows, columns, matrix, rows, pivots)
        with f.loop(0, min(rows, columns)) as row:  # Fortran counts from one.
            f.store(pivots.offset(row, I32), f.load(pivots.offset(row, I32), I32) - 1)
        _emit_permutation(f, pivots, min(rows, columns), order, rows)

    for_each_matrix(lowering, "lu", a.shape, [factors, *integers], body)
    pivots, order = map(stored, integers, (each.shape for each in types[1:]))
    return [_by_columns(factors, a.shape), pivots, order]


@lowers("pivots_to_permutation", when=_filled)
def _permutation(lowering: Lowering, equation: Equation, pivots: Lazy) -> Lazy:
    result = result_type(equation)
    order, inputs = lowering.allocate(result), [lowering.view(pivots, contiguous=True)]

    def body(fortran: Fortran, source: Value, target: Value) -> None:
        _emit_permutation(fortran.f, source, pivots.shape[-1], target, result.shape[-1])

    for_each_matrix(lowering, "permutation", (*result.shape, 1), [order], body, inputs=inputs)
    return stored(order, result.shape)


@lowers("tridiagonal_solve", when=lambda bands, b, perturb: _filled(b) and not perturb)
def _tridiagonal_solve(lowering: Lowering, equation: Equation, bands: Lazy, b: Lazy) -> Lazy:
    (size, columns), x = b.shape[-2:], lowering.copy(_transposed(b))

    def body(fortran: Fortran, side: Value, packed: Value) -> None:
        diagonals = [packed.offset(start, b.dtype) for start in (1, size, 2 * size)]
        with fortran.f.when(
            fortran.lapack("gtsv", size, columns, *diagonals, side, size), rare=True
        ):
            fortran.fill(side, size * columns, math.nan)

    outputs = [x, lowering.copy(_transposed(bands))]
    for_each_matrix(lowering, "tridiagonal_solve", b.shape, outputs, body)
    return _by_columns(x, b.shape)


@lowers("reflectors", when=lambda a, pivoting: _filled(a) and not pivoting)
def _reflectors(lowering: Lowering, equation: Equation, a: Lazy) -> list[Lazy]:
    (rows, columns), rooms = a.shape[-2:], workspaces("geqrf", a.dtype, *a.shape[-2:])
    packed, scales = lowering.copy(_transposed(a)), lowering.allocate(equation.outputs[1].type)

    def body(fortran: Fortran, matrix: Value, taus: Value, work: Value) -> None:
        fortran.lapack("geqrf", rows, columns, matrix, rows, taus, work, rooms[0].size)

    for_each_matrix(lowering, "qr", a.shape, [packed, scales], body, rooms)
    return [_by_columns(packed, a.shape), stored(scales, equation.outputs[1].shape)]


@lowers("householder_product", when=_filled)
def _householder_product(lowering: Lowering, equation: Equation, a: Lazy, scales: Lazy) -> Lazy:
    (rows, columns), rooms = a.shape[-2:], workspaces("orgqr", a.dtype, *a.shape[-2:])
    q, inputs = lowering.copy(_transposed(a)), [lowering.view(scales, contiguous=True)]

    def body(fortran: Fortran, taus: Value, matrix: Value, work: Value) -> None:
        fortran.lapack(
            "orgqr", rows, columns, scales.shape[-1], matrix, rows, taus, work, rooms[0].size
        )

    for_each_matrix(lowering, "householder_product", a.shape, [q], body, rooms, inputs)
    return _by_columns(q, a.shape)


@lowers("eigh", when=_filled)
def _eigh(lowering: Lowering, equation: Equation, a: Lazy) -> list[Lazy]:
    size, triangle = a.shape[-1], "L" if equation.params["lower"] else "U"
    vectors, values = lowering.copy(_transposed(a)), lowering.allocate(equation.outputs[1].type)
    rooms = workspaces("syevd", a.dtype, size, size)

    def body(fortran: Fortran, matrix: Value, spectrum: Value, *work: Value) -> None:
        sized = [each for pointer, (_, room) in zip(work, rooms) for each in (pointer, room)]
        arguments = "V", triangle, size, matrix, size, spectrum, *sized
        failed = fortran.lapack("syevd", *arguments, finite=fortran.all_finite(matrix, size * size))
        with fortran.f.when(failed, rare=True):
            fortran.fill(matrix, size * size, math.nan)
            fortran.fill(spectrum, size, math.nan, real=True)

    for_each_matrix(lowering, "eigh", a.shape, [vectors, values], body, rooms)
    return [_by_columns(vectors, a.shape), stored(values, a.shape[:-1])]


@lowers("svd", when=_filled)
def _svd(lowering: Lowering, equation: Equation, a: Lazy) -> list[Lazy]:
    (rows, columns), shapes = a.shape[-2:], [var.shape for var in equation.outputs]
    results = [lowering.allocate(var.type) for var in equation.outputs]
    job = svd_job(**equation.params)
    rooms = workspaces("gesdd", a.dtype, rows, columns, job)
    vh_rows = 1 if job == "N" else shapes[2][-2]

    def body(fortran: Fortran, matrix: Value, spectrum: Value, *rest: Value) -> None:
        f, vectors, (work, *more) = fortran.f, rest[: -len(rooms)], rest[-len(rooms) :]
        u, vh = vectors or (work, work)
        failed = Variable(~fortran.all_finite(matrix, rows * columns))
        with f.when(~failed.get()):  # LAPACK's iterations need not end on infinities.
            factors = matrix, rows, spectrum, u, rows, vh, vh_rows
            failed.set(
                fortran.lapack("gesdd", job, rows, columns, *factors, work, rooms[0].size, *more)
            )
        with f.when(failed.get(), rare=True):
            fortran.fill(spectrum, shapes[0][-1], math.nan, real=True)
            for pointer, shape in zip(vectors, shapes[1:]):
                fortran.fill(pointer, shape[-2] * shape[-1], math.nan)

    outputs = [lowering.copy(_transposed(a)), *results]
    for_each_matrix(lowering, "svd", a.shape, outputs, body, rooms)
    return [stored(results[0], shapes[0]), *map(_by_columns, results[1:], shapes[1:])]
