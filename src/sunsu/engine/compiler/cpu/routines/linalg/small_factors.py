"""QR, `eigh` and `svd` of small real matrices, with a matrix to a lane.

Each goes by the reductions that LAPACK makes of a matrix of that shape, since other methods give
vectors of other signs. A lane's result depends on no other lane.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg import bidiagonal, tridiagonal
from sunsu.engine.compiler.cpu.routines.linalg.reflections import (
    clear_column,
    factorise,
    larger,
    multiply_by_q,
    reflect,
    unit_of,
)
from sunsu.engine.compiler.cpu.routines.linalg.rotations import Bands, Vectors, size_of
from sunsu.engine.compiler.cpu.routines.linalg.stacks import Matrix, across_stack
from sunsu.engine.compiler.lowering.state import Lazy, Lowering
from sunsu.engine.core import ArrayType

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
    most, poison = (Variable(f.constant(0, a.dtype, a.lanes)) for _ in range(2))
    with f.loop(0, count) as i:
        most.set(larger(f, size_of(a[0, i]), most.get()))
        poison.set(f.multiply_add(a[0, i], 0, poison.get()))
    unit, scale = unit_of(f, most.get() * 2.0 ** (12 - np.finfo(a.dtype).maxexp // 2))
    failed = poison.get().ne(0)
    _copy(f, a, a, 1, count, lambda x: f.select(failed, 0, x * scale))
    return unit, failed


def _deliver(
    f: Function, target: Matrix, source: Matrix, shape: Sequence[int], failed: Value, unit: Value
) -> None:
    """Copy out a result. Adding zero makes the signs of zeros the same whatever other lanes did."""
    factor = f.select(failed, math.nan, unit)
    _copy(f, target, source, *shape, change=lambda x: f.multiply_add(x, factor, 0))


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
    size = a.shape[-1]

    def oriented(m: Matrix, rows: int) -> Matrix:
        """An upper triangle is reduced from its last column, as a lower one is from its first."""
        return m if lower else m.upside_down(rows)

    def body(f: Function, source: Matrix, *targets: Matrix) -> None:
        m, taus = (Matrix.scratch(f, a.dtype, source.lanes, size, n) for n in (size, 1))
        source = oriented(oriented(source, size).transposed, size).transposed
        with f.loop(0, size) as i, f.loop(0, i + 1, entered=True) as j:
            m[i, j] = m[j, i] = source[i, j]
        (unit, failed), bands = _rescale(f, m, size * size), Bands(f, a.dtype, m.lanes, size)
        with f.loop(0, size - 1) as k:
            rest, v = size - 1 - k, m.corner(k + 1, k)
            clear_column(f, v, taus.corner(k), rest, rest + 1)
            reflect(f, m.corner(k + 1, k + 1).transposed, v, taus.corner(k), rest, rest)
            oriented(bands.e, size - 1)[k] = v[0]
        with f.loop(0, size) as k:
            oriented(bands.d, size)[k] = m[k, k]
        z = Vectors.identity(f, m, size, size, size) if len(targets) > 1 else None
        failed |= tridiagonal.diagonalise(bands, z)
        _deliver(f, targets[-1], bands.d, [size], failed, unit)
        if z:
            below = oriented(z.matrix, size).corner(1)
            multiply_by_q(f, below, m.corner(1), taus, size - 1, size, size - 2)
            _deliver(f, targets[0], z.matrix, [size, size], failed, f.constant(1, a.dtype))

    return across_stack(lowering, "eigh", [a], types, body, size * size * (200 + 8 * size))


def svd(lowering: Lowering, a: Lazy, types: Sequence[ArrayType]) -> list[Lazy]:
    """The values, and then U and the transpose of V if `types` has them."""
    (short, long), is_wide = sorted(a.shape[-2:]), a.shape[-1] > a.shape[-2]
    is_oblong = long >= short * 11 // 6 and long > 1  # Then LAPACK starts with a QR factorisation.

    def body(f: Function, source: Matrix, values: Matrix, *targets: Matrix) -> None:
        tall = _loaded(f, source.transposed if is_wide else source, long, short)
        unit, failed = _rescale(f, tall, long * short)
        scales, bands = (
            Matrix.scratch(f, a.dtype, tall.lanes, short, 3),
            Bands(f, a.dtype, tall.lanes, short),
        )
        core, rows = tall, short if is_oblong else long
        if is_oblong:
            core = _triangular_factor(f, tall, scales.corner(0, 2), long, short, is_wide)
        _bidiagonalise(f, core, scales, bands, rows)

        sides = bidiagonal.Sides(None, None)
        if targets:
            u_columns, v_columns = types[1].shape[-1], types[2].shape[-2]
            shapes = (a.shape[-2], u_columns), (a.shape[-1], v_columns)
            u, v = (Vectors.identity(f, tall, short, *shape) for shape in shapes)
            sides = bidiagonal.Sides(u, v)
        is_lower = is_wide and not is_oblong  # It is the transpose that was reduced.
        if is_lower:
            bidiagonal.make_upper(bands, sides.left)
        failed |= bidiagonal.diagonalise(bands, sides)
        _deliver(f, values, bands.d, [short], failed, unit)
        if not targets:
            return
        left, right = (v.matrix, u.matrix) if is_lower else (u.matrix, v.matrix)
        width = short if is_oblong else max(u_columns, v_columns)
        multiply_by_q(f, left, core, scales, rows, width, min(short, rows - 1))
        beside = core.transposed.corner(1), scales.corner(0, 1)
        multiply_by_q(f, right.corner(1), *beside, short - 1, short, short - 2)
        if is_oblong:
            outer, width = (v if is_wide else u).matrix, max(u_columns, v_columns)
            multiply_by_q(f, outer, tall, scales.corner(0, 2), long, width, short)
        for target, side, shape in zip((targets[0], targets[1].transposed), (u, v), shapes):
            _deliver(f, target, side.matrix, shape, failed, f.constant(1, a.dtype))

    cycles = short * (400 * short + 16 * long * short) + sum(each.size for each in types) // a.size
    return across_stack(lowering, "svd", [a], types, body, cycles)


def _triangular_factor(
    f: Function, tall: Matrix, scales: Matrix, rows: int, size: int, transposed: bool
) -> Matrix:
    """Factorise `tall` in place, and give a copy of R, or of its transpose."""
    factorise(f, tall, scales, rows, size)
    r = Matrix.scratch(f, tall.dtype, tall.lanes, size, size)
    with f.loop(0, size) as i, f.loop(0, size) as j:
        r[i, j] = f.select(j < i, 0, tall[i, j])
    return r.transposed if transposed else r


def _bidiagonalise(f: Function, a: Matrix, scales: Matrix, bands: Bands, rows: int) -> None:
    """Clear a column and a row in turn. Their scales go to the first two columns of `scales`."""
    size = bands.size
    with f.loop(0, size) as k:
        clear_column(f, a.corner(k, k), scales.corner(k), rows - k, size - k)
        bands.d[k] = a[k, k]
        with f.when(k < size - 1):
            row = a.corner(k, k + 1).transposed
            clear_column(f, row, scales.corner(k, 1), size - 1 - k, rows - k)
            bands.e[k] = row[0]
