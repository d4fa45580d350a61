"""QR and `eigh` of small matrices, and `svd` of real ones, with a matrix to a lane.

Each goes by the reductions that LAPACK makes of a matrix of that shape, since other methods give
vectors of other signs. A lane's result depends on no other lane.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg import bidiagonal, tridiagonal
from sunsu.engine.compiler.cpu.routines.linalg.fields import field_of
from sunsu.engine.compiler.cpu.routines.linalg.reflections import (
    clear_column,
    factorise,
    larger,
    multiply_by_q,
    reflect,
    unit_of,
)
from sunsu.engine.compiler.cpu.routines.linalg.rotations import Bands, Vectors
from sunsu.engine.compiler.cpu.routines.linalg.stacks import Matrix, across_stack
from sunsu.engine.compiler.lowering.state import Lazy, Lowering
from sunsu.engine.core import ArrayType, Shape

LONGEST = 512  # Rows or columns. Sums run along them in order, so their errors grow with them.


def _copy(
    f: Function,
    target: Matrix,
    source: Matrix,
    rows: int,
    columns: int = 1,
    change: Callable[[Value], Value] = lambda x: x,
) -> None:
    with f.loop(0, rows) as i, f.loop(0, columns) as j:
        target[i, j] = change(source[i, j])


def _loaded(f: Function, source: Matrix, rows: int, columns: int = 1) -> Matrix:
    a = Matrix.scratch(f, source.dtype, source.lanes, rows, columns)
    _copy(f, a, source, rows, columns)
    return a


def _rescale(f: Function, a: Matrix, count: int) -> tuple[Value, Value]:
    """Scale by a power of two, to as large as lets squares be summed. Gives what undoes that, and
    the lanes that were not finite, which are now zero.
    """
    field = a.field
    most, poison = (Variable(f.constant(0, field.real, a.lanes)) for _ in range(2))
    with f.loop(0, count) as i:
        size = field.size(a[0, i])
        most.set(larger(f, size, most.get()))
        poison.set(f.multiply_add(size, 0, poison.get()))
    unit, scale = unit_of(f, most.get() * 2.0 ** (12 - np.finfo(a.dtype).maxexp // 2))
    failed = poison.get().ne(0)
    _copy(f, a, a, 1, count, lambda x: field.select(failed, 0, x * field.spread(scale)))
    return unit, failed


def _deliver(
    f: Function, target: Matrix, source: Matrix, shape: Shape, failed: Value, unit: Value
) -> None:
    """Copy out a result. Adding zero makes the signs of zeros the same whatever other lanes did."""
    factor = source.field.spread(f.select(failed, math.nan, unit))
    _copy(f, target, source, shape[0], shape[1], lambda x: f.multiply_add(x, factor, 0))


def reflectors(lowering: Lowering, a: Lazy, types: Sequence[ArrayType]) -> list[Lazy]:
    rows, columns = a.shape[-2:]

    def body(f: Function, source: Matrix, packed: Matrix, scales: Matrix) -> None:
        m, taus = _loaded(f, source, rows, columns), Matrix.scratch(f, a.dtype, source.lanes, rows)
        factorise(f, m, taus, rows, columns)
        _copy(f, packed, m, rows, columns)
        _copy(f, scales, taus, min(rows, columns))

    cycles = 2 * rows * columns * (8 + min(rows, columns))
    return across_stack(lowering, "qr", [a], types, body, cycles)


def householder_product(lowering: Lowering, a: Lazy, scales: Lazy) -> Lazy:
    (rows, columns), count = a.shape[-2:], scales.shape[-1]

    def body(f: Function, packed: Matrix, taus: Matrix, target: Matrix) -> None:
        v, taus = _loaded(f, packed, rows, count), _loaded(f, taus, count)
        q = Vectors.identity(f, v, columns, rows, columns).matrix
        with f.loop(0, count) as step:  # From the last, so that earlier columns are untouched.
            k = count - 1 - step
            reflect(f, q.corner(k, k), v.corner(k, k), taus.corner(k), rows - k, columns - k)
        _copy(f, target, q, rows, columns)

    types, cycles = [ArrayType(a.shape, a.dtype)], 2 * rows * columns * (8 + count)
    return across_stack(lowering, "householder_product", [a, scales], types, body, cycles)[0]


def eigh(lowering: Lowering, a: Lazy, types: Sequence[ArrayType], lower: bool) -> list[Lazy]:
    """The vectors, if `types` has them, and then the values."""
    size, field = a.shape[-1], field_of(a.dtype)

    def oriented(m: Matrix, rows: int) -> Matrix:
        """An upper triangle is reduced from its last column, as a lower one is from its first."""
        return m if lower else m.upside_down(rows)

    def body(f: Function, source: Matrix, *targets: Matrix) -> None:
        m, taus = (Matrix.scratch(f, a.dtype, source.lanes, size, n) for n in (size, 1))
        source = source if lower else source.half_turned(size)
        with f.loop(0, size) as i, f.loop(0, i + 1, entered=True) as j:
            m[j, i], m[i, j] = source.conjugated[i, j], source[i, j]
        if field.parts > 1:
            with f.loop(0, size) as i:
                m[i, i] = field.from_real(field.real_part(m[i, i]))
        (unit, failed), bands = _rescale(f, m, size * size), Bands(f, field.real, m.lanes, size)
        with f.loop(0, size - 1) as k:
            rest, v = size - 1 - k, m.corner(k + 1, k)
            clear_column(f, v, taus.corner(k), rest, rest + 1)
            reflect(f, m.corner(k + 1, k + 1).transposed, v.conjugated, taus.corner(k), rest, rest)
            oriented(bands.e, size - 1)[k] = field.real_part(v[0])
        with f.loop(0, size) as k:
            oriented(bands.d, size)[k] = field.real_part(m[k, k])
        z = Vectors.identity(f, bands.d, size, size, size) if len(targets) > 1 else None
        failed |= tridiagonal.diagonalise(bands, z)
        _deliver(f, targets[-1], bands.d, (size, 1), failed, unit)
        if z:
            vectors, count = z.matrix, size - 2
            if field.parts > 1:  # The last reflector, of one entry, is what makes that entry real.
                vectors, count = Matrix.scratch(f, a.dtype, m.lanes, size, size), size - 1
                _copy(f, vectors, z.matrix, size, size, field.from_real)
            below = oriented(vectors, size).corner(1)
            multiply_by_q(f, below, m.corner(1), taus, size - 1, size, count)
            _deliver(f, targets[0], vectors, (size, size), failed, f.constant(1, field.real))

    return across_stack(lowering, "eigh", [a], types, body, size * size * (200 + 8 * size))


def svd(lowering: Lowering, a: Lazy, types: Sequence[ArrayType]) -> list[Lazy]:
    """The values, and then U and the transpose of V if `types` has them."""
    short, long = sorted(a.shape[-2:])

    def body(f: Function, source: Matrix, values: Matrix, *targets: Matrix) -> None:
        reduced, sides = _Bidiagonalised(f, source, *a.shape[-2:]), bidiagonal.Sides(None, None)
        if targets:
            shapes = types[1].shape[-2:], types[2].shape[:-3:-1]
            u, v = (Vectors.identity(f, source, short, *shape) for shape in shapes)
            sides = bidiagonal.Sides(u, v)
        if reduced.is_lower:
            bidiagonal.make_upper(reduced.bands, sides.left)
        failed = reduced.failed | bidiagonal.diagonalise(reduced.bands, sides)
        _deliver(f, values, reduced.bands.d, (short, 1), failed, reduced.unit)
        if targets:
            reduced.reflect_back(u.matrix, v.matrix, max(shape[1] for shape in shapes))
            for target, side, shape in zip((targets[0], targets[1].transposed), (u, v), shapes):
                _deliver(f, target, side.matrix, shape, failed, f.constant(1, a.dtype))

    cycles = short * (400 * short + 16 * long * short) + long * long * (len(types) > 1)
    return across_stack(lowering, "svd", [a], types, body, cycles)


class _Bidiagonalised:
    """A matrix, reduced to `bands` by reflections from both sides as LAPACK's gesdd would.

    A wide matrix is transposed first. An oblong one is factorised, and its triangle is reduced.
    """

    def __init__(self, f: Function, source: Matrix, rows: int, columns: int) -> None:
        self.f, self.is_wide = f, columns > rows
        self.short, self.long = short, long = sorted((rows, columns))
        self.is_oblong = long >= short * 11 // 6 and long > 1
        self.is_lower = self.is_wide and not self.is_oblong
        self.tall = _loaded(f, source.transposed if self.is_wide else source, long, short)
        self.unit, self.failed = _rescale(f, self.tall, long * short)
        self.column_scales, self.row_scales, self.qr_scales = (
            Matrix.scratch(f, source.dtype, source.lanes, short) for _ in range(3)
        )
        self.core, self.rows = (self._triangle(), short) if self.is_oblong else (self.tall, long)
        self.bands = Bands(f, source.dtype, source.lanes, short)
        with f.loop(0, short) as k:
            column, row = self.core.corner(k, k), self.core.corner(k, k + 1).transposed
            clear_column(f, column, self.column_scales.corner(k), self.rows - k, short - k)
            self.bands.d[k] = column[0]
            with f.when(k < short - 1):
                clear_column(f, row, self.row_scales.corner(k), short - 1 - k, self.rows - k)
                self.bands.e[k] = row[0]

    def _triangle(self) -> Matrix:
        """R of the matrix's QR factorisation, or L of a wide one's LQ."""
        f, size = self.f, self.short
        factorise(f, self.tall, self.qr_scales, self.long, size)
        r = Matrix.scratch(f, self.tall.dtype, self.tall.lanes, size, size)
        with f.loop(0, size) as i, f.loop(0, size) as j:
            r[i, j] = f.select(j < i, 0, self.tall[i, j])
        return r.transposed if self.is_wide else r

    def reflect_back(self, u: Matrix, v: Matrix, columns: int) -> None:
        """Turn the vectors of the bands into the matrix's. The longer have so many `columns`."""
        f, short, rows = self.f, self.short, self.rows
        left, right = (v, u) if self.is_lower else (u, v)
        width = short if self.is_oblong else columns
        multiply_by_q(f, left, self.core, self.column_scales, rows, width, min(short, rows - 1))
        beside = self.core.transposed.corner(1)
        multiply_by_q(f, right.corner(1), beside, self.row_scales, short - 1, short, short - 2)
        if self.is_oblong:
            longer = v if self.is_wide else u
            multiply_by_q(f, longer, self.tall, self.qr_scales, self.long, columns, short)
