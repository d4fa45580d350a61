"""Cholesky, LU and triangular solves of large matrices, in blocks and on all cores.

A factorisation cuts its matrix into strips. In step s, one task for each later strip subtracts what
strip s - 1 contributes to it. The task of strip s goes on to factorise it, so that no thread waits
for that (the look-ahead of Strazdins, 1998). Strips depend on the shape alone, and so do the bits.
The error bounds are those of LAPACK's blocked algorithms, since no block is ever inverted.
"""

import math
from collections.abc import Sequence

from sunsu.engine.base.dtypes import I32, I64
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.maths.floats import INTEGERS
from sunsu.engine.compiler.cpu.routines.linalg.blocks import (
    Tiling,
    clear,
    eliminate,
    finish_row,
    lane_numbers,
    least,
    solve_block,
    subtract_product,
)
from sunsu.engine.compiler.cpu.routines.linalg.stacks import (
    Job,
    Matrix,
    contents,
    copied,
    new_view,
    subroutine,
)
from sunsu.engine.compiler.lowering.state import Lazy, Lowering
from sunsu.engine.core import ArrayType


def upper_cholesky(lowering: Lowering, a: Lazy) -> Lazy:
    """The upper factor, from the upper triangle. Its strips are rows."""
    batch, size, tiling = a.shape[:-2], a.shape[-1], Tiling.of(lowering.target, a.dtype)
    block, factor = tiling.block(size), copied(lowering, a, tiling.pitch(size))
    strips = -(-size // block)

    def body(f: Function, step: Value, task: Value, u: Matrix, failed: Matrix) -> None:
        top = (step + task) * block
        rows, depth = least(f, block, size - top), least(f, block, step * block)
        with f.when(top < size):
            above = u.corner(step * block - depth, top)
            _subtract_gram(f, u.corner(top, top), above, rows, size - top, depth)
        with f.when(task.eq(0)):
            failed[0] = f.select(step.eq(0), 0, failed[0])
            _factor_rows(f, u, failed, top, top + rows, size)
            has_failed = (top + rows).eq(size) & failed[0].ne(0)
            with f.when(has_failed, rare=True), f.loop(0, size) as i, f.loop(i, size) as j:
                u[i, j] = math.nan

    outputs = factor, new_view(ArrayType((*batch, 1), I32))
    cycles, calls = tiling.cycles(size**3 // 6) + 60 * size, strips * size // tiling.height
    job = Job("cholesky", batch, (), outputs, cycles, calls=calls)
    job.run_in_steps(lowering, body, strips, strips)
    return contents(factor)


def _subtract_gram(
    f: Function, target: Matrix, above: Matrix, rows: Value, columns: Value, depth: Value
) -> None:
    """`target -= above.H @ above`, on and after the diagonal, give or take a tile."""
    height, width, _ = Tiling.of(f.target, target.dtype)
    square = (rows + width - 1) & -width
    with f.loop(0, rows + height, height, entered=True) as i:
        is_rest = i >= rows  # The last turn does all rows, to the right of the leading square.
        top, left = f.select(is_rest, 0, i), f.select(is_rest, square, i & -width)
        bottom = f.select(is_rest, rows, least(f, i + height, rows))
        factors = above.corner(0, top).transposed.conjugated, above.corner(0, left)
        sizes = bottom - top, f.select(is_rest, columns, square) - left, depth
        subtract_product(f, target.corner(top, left), *factors, *sizes)


@subroutine
def _factor_rows(
    f: Function, u: Matrix, failed: Matrix, first: Value, last: Value, size: Value
) -> None:
    """Finish a strip that earlier ones have been subtracted from, and clear its lower triangle."""
    (height, width, _), field = Tiling.of(f.target, u.dtype), u.field
    with f.loop(first, last, height, entered=True) as top:
        bottom, left = least(f, top + height, last), top & -width
        factors = u.corner(first, top).transposed.conjugated, u.corner(first, left)
        subtract_product(f, u.corner(top, left), *factors, bottom - top, size - left, top - first)
        with f.loop(top, bottom, entered=True) as i:
            negated = Variable(-field.real_part(u[i, i]))
            with f.loop(top, i) as k:
                negated.set(field.add_square(u[k, i], negated.get()))
            failed[0] |= (negated.get() >= 0).cast(I32)
            root = f.intrinsic("sqrt", -negated.get())
            weights, scale = u.corner(0, i).conjugated, field.from_real(1 / root)
            finish_row(f, u.corner(0, left), weights, top, i, scale, size - left)
            row, edge = u.corner(i).wide(width), i & -width
            with f.loop(0, edge, width) as j:
                row[0, j] = 0
            distance = lane_numbers(f, edge - i, u.dtype, width)
            diagonal = field.select(distance < 0, 0, field.from_real(root))
            row[0, edge] = field.select(distance > 0, row[0, edge], diagonal)


def lower_product(lowering: Lowering, a: Lazy, b: Lazy, transposed: bool) -> Lazy:
    """The product of triangles in the factor's derivative, less its blocks of zeros."""
    size, tiling = a.shape[-1], Tiling.of(lowering.target, a.dtype)
    block, result = (
        tiling.block(size, most=96),
        new_view(ArrayType(a.shape, a.dtype), tiling.pitch(size)),
    )

    def body(f: Function, task: Value, first: Matrix, second: Matrix, c: Matrix) -> None:
        left, negated = task * block, Matrix.scratch(f, a.dtype, 1, block, block)
        width = least(f, block, size - left)
        clear(f, c.corner(0, left), size, width)
        with f.loop(left, size, block, entered=True) as k:
            depth = least(f, block, size - k)
            with f.loop(0, depth, entered=True) as i, f.loop(0, width, entered=True) as j:
                negated[i, j] = f.select(k + i < left + j, 0, -second[k + i, left + j])
            top, bottom = (left, k + depth) if transposed else (k, f.index(size))
            factor = (first.transposed if transposed else first).corner(top, k)
            subtract_product(f, c.corner(top, left), factor, negated, bottom - top, width, depth)
        with f.loop(0, width) as j, f.loop(0, j) as i:
            c[left + i, left + j] = 0

    inputs, cycles = [lowering.view(a), lowering.view(b)], tiling.cycles(size**3 // 5)
    Job("lower_product", a.shape[:-2], inputs, [result], cycles).run(
        lowering, body, -(-size // block)
    )
    return contents(result)


def lu(lowering: Lowering, a: Lazy, types: Sequence[ArrayType]) -> list[Lazy]:
    """The packed factors and the pivots. The strips are columns."""
    (rows, columns), tiling = a.shape[-2:], Tiling.of(lowering.target, a.dtype)
    rank, block = min(rows, columns), tiling.block(min(rows, columns))
    outputs = copied(lowering, a, tiling.pitch(columns)), new_view(types[1])
    strips = -(-columns // block)

    def body(f: Function, step: Value, task: Value, m: Matrix, pivots: Matrix) -> None:
        left, first = (step + task) % strips * block, (step - 1) * block
        width, last = least(f, block, columns - left), least(f, step * block, rank)
        with f.when((step > 0) & left.ne(first)):
            _exchange(f, m.corner(0, left), pivots, first, last, width, 0)
            with f.when(left > first):
                parts = m.corner(first, left), m.corner(first, first)
                eliminate(f, *parts, rows - first, width, last - first, unit=True)
        with f.when(left.eq(step * block) & (left < rank)):
            _factor_columns(f, m.corner(left, left), pivots.corner(left), rows - left, width, left)

    cycles = tiling.cycles(rows * columns * rank // 3) + 3 * rows * rank
    job = Job("lu", a.shape[:-2], (), outputs, cycles, calls=2 * strips**2)
    job.run_in_steps(lowering, body, -(-rank // block) + 1, strips)
    return [*map(contents, outputs)]


@subroutine
def _exchange(
    f: Function, m: Matrix, pivots: Matrix, first: Value, last: Value, columns: Value, origin: Value
) -> None:
    """Exchange each of these rows with its pivot, which counts from `origin`."""
    m = m.wide(Tiling.of(f.target, m.dtype).width)
    with f.loop(first, last) as row:
        other = pivots[row].cast(I64) - origin
        with f.when(other.ne(row)), f.loop(0, columns, m.lanes, entered=True) as j:
            m[row, j], m[other, j] = m[other, j], m[row, j]


@subroutine
def _factor_columns(
    f: Function, m: Matrix, pivots: Matrix, rows: Value, columns: Value, origin: Value
) -> None:
    """Factorise a strip from the left, a tile's width at a time. Pivots count from `origin`."""
    width, field = Tiling.of(f.target, m.dtype).width, m.field
    with f.loop(0, columns, width, entered=True) as left:
        narrow = m.corner(0, left).wide(width)
        eliminate(f, m.corner(0, left), m, rows, width, least(f, left, rows), unit=True)
        with f.loop(left, least(f, left + width, least(f, rows, columns))) as k:
            column = m.corner(0, k)
            pivots[k] = (origin + _largest(f, column, k, rows)).cast(I32)
            _exchange(f, m, pivots, k, k + 1, columns, origin)
            divisor = field.or_one(column[k])  # Below a zero pivot all is zero.
            above = field.select(lane_numbers(f, left - k, m.dtype, width) > 0, narrow[k], 0)
            with f.loop(k + 1, rows) as i:
                weight = field.divide(column[i], divisor)
                narrow[i] = field.multiply_add(-weight, above, narrow[i])
                column[i] = weight


def _largest(f: Function, column: Matrix, first: Value, rows: Value) -> Value:
    """The first of the rows from `first` on whose entry is the largest."""
    # Sizes are ordered as their bits are, and integers are the quicker to compare and to choose.
    integer = INTEGERS[column.field.real]
    largest, found = Variable(f.constant(-1, integer)), Variable(first)
    with f.loop(first, rows, entered=True) as i:
        size = column.field.size(column[i]).bitcast(integer)
        found.set(f.select(size > largest.get(), i, found.get()))
        largest.set(f.intrinsic("smax", size, largest.get()))
    return found.get()


def triangular_solve(lowering: Lowering, a: Lazy, b: Lazy, lower: bool, unit: bool) -> Lazy:
    """`inverse(a) @ b`. Many columns are divided among the tasks, and otherwise the rows are."""
    (size, columns), tiling = b.shape[-2:], Tiling.of(lowering.target, a.dtype)
    view, x = lowering.view(a), copied(lowering, b, tiling.pitch(columns))
    tiles, block = -(-columns // tiling.width), tiling.block(size, most=96)
    strip = tiling.width * min(max(tiles // 16, 1 + (tiles > 3)), 16)
    strips, steps = -(-columns // strip), -(-size // block)

    def oriented(triangle: Matrix, side: Matrix) -> tuple[Matrix, Matrix]:
        """Read from its last entry, an upper triangle is a lower one."""
        return (triangle, side) if lower else (triangle.half_turned(size), side.upside_down(size))

    def by_columns(f: Function, task: Value, *matrices: Matrix) -> None:
        (triangle, side), left = oriented(*matrices), task * strip
        with f.loop(0, size, block) as k:
            sizes = size - k, least(f, strip, columns - left), least(f, block, size - k)
            eliminate(f, side.corner(k, left), triangle.corner(k, k), *sizes, unit)

    def by_rows(f: Function, step: Value, task: Value, *matrices: Matrix) -> None:
        (triangle, side), top = oriented(*matrices), (step + task) * block
        rows, depth = least(f, block, size - top), least(f, block, step * block)
        factors = triangle.corner(top, step * block - depth), side.corner(step * block - depth)
        subtract_product(f, side.corner(top), *factors, rows, columns, depth)
        with f.when(task.eq(0)):
            solve_block(f, side.corner(top), triangle.corner(top, top), rows, columns, int(unit))

    cycles = tiling.cycles((size + 30) * size * tiles * tiling.width // 2)
    job = Job(
        "triangular_solve", a.shape[:-2], [view], [x], cycles, calls=steps * max(steps, 2 * strips)
    )
    if 2 * strips < steps:
        job.run_in_steps(lowering, by_rows, steps, steps)
    else:
        job.run(lowering, by_columns, strips)
    return contents(x)
