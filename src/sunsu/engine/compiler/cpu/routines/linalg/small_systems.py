"""Cholesky, LU and triangular solves of small matrices, as generated loops.

All three subtract multiples of one row from the rows after it. At these sizes that beats working in
blocks, whose set-up costs more than the arithmetic.
"""

import math
from collections.abc import Callable, Sequence

from sunsu.engine.base.dtypes import BOOL, I32, I64
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg.stacks import (
    Job,
    Matrix,
    contents,
    lanes_for,
    new_view,
    result_view,
    transposed,
)
from sunsu.engine.compiler.cpu.routines.linalg.tiles import Chunk, Lanes, Tile
from sunsu.engine.compiler.lowering.state import Lazy, Lowering
from sunsu.engine.core import ArrayType

_PANEL = 4  # Vectors of right-hand sides that are solved together.


def _lanes(lowering: Lowering, a: Lazy, columns: int) -> Lanes:
    """How to fill vectors, for a stack `a` and rows of so many `columns`."""
    if math.prod(a.shape[:-2]) >= 4 and columns <= max(a.shape[-1], 12):
        return Lanes(lanes_for(lowering, a), 1)
    most = lowering.target.vector_bytes // a.dtype.itemsize
    return Lanes(1, min(most, 1 << (columns - 1).bit_length()))


def _run(
    lowering: Lowering,
    name: str,
    inputs: Sequence[Lazy],
    outputs: Sequence[ArrayType],
    lanes: Lanes,
    body: Callable[..., None],
    panels: int = 1,
) -> list[Lazy]:
    """Emit `body(f, panel, *matrices)` for each panel of each vector of the stack's matrices."""
    *batch, _, size = inputs[0].shape
    results = [result_view(each, len(batch), lanes.matrices) for each in outputs]
    cycles = math.prod(outputs[0].shape[-2:]) * (4 + size // 8)
    views = [lowering.view(each) for each in inputs]
    Job(name, tuple(batch), views, results, cycles, lanes.matrices).run(lowering, body, panels)
    return [*map(contents, results)]


def upper_cholesky(lowering: Lowering, a: Lazy) -> Lazy:
    """The upper factor, from the upper triangle.

    Where that costs nothing, memory has the rows of the lower one, so that reshaping it is free.
    """
    size = a.shape[-1]
    lanes = _lanes(lowering, a, size)

    def body(f: Function, panel: Value, source: Matrix, target: Matrix) -> None:
        tile = Tile(f, a.dtype, lanes, size, size)
        tile.fill(source, size, upper=True)
        failed = _factor_symmetric(f, tile)

        def finish(row: Value, chunk: Chunk, value: Value) -> Value:
            value = tile.field.select(failed, math.nan, value)
            return tile.field.select(chunk.columns < row.cast(I32), 0, value)

        tile.drain(target.transposed if lanes.matrices > 1 else target, size, finish)

    (factor,) = _run(lowering, "cholesky", [a], [ArrayType(a.shape, a.dtype)], lanes, body)
    return transposed(factor) if lanes.matrices > 1 else factor


def _factor_symmetric(f: Function, tile: Tile) -> Value:
    """Factorise in place, spoiling the lower triangle. Says if a pivot was not positive."""
    field, failed = tile.field, Variable(f.constant(False, BOOL, tile.lanes.matrices))
    with f.loop(0, tile.rows) as k:
        pivot = field.real_part(tile.entry(k, k))
        failed.set(failed.get() | (pivot <= 0))
        root = f.intrinsic("sqrt", pivot)
        inverse, diagonal = field.spread(1 / root), field.from_real(root)
        with tile.chunks(k) as chunk:
            scaled = tile.load(k, chunk) * inverse
            tile.store(k, chunk, field.select(chunk.columns.eq(k.cast(I32)), diagonal, scaled))
        with f.loop(k + 1, tile.rows) as i:
            weight = -field.conjugate(tile.entry(k, i))
            with tile.chunks(i) as chunk:
                tile.store(
                    i, chunk, field.multiply_add(weight, tile.load(k, chunk), tile.load(i, chunk))
                )
    return failed.get()


def lu(lowering: Lowering, a: Lazy, outputs: Sequence[ArrayType]) -> list[Lazy]:
    """The packed factors, the pivots and the order of the rows."""
    rows, columns = a.shape[-2:]
    lanes = _lanes(lowering, a, columns)

    def body(f: Function, panel: Value, source: Matrix, *targets: Matrix) -> None:
        factors, pivots, order = targets
        tile = Tile(f, a.dtype, lanes, rows, columns)
        numbers = Tile(f, I32, Lanes(lanes.matrices, 1), rows, 1)
        tile.fill(source, columns)
        with f.loop(0, rows) as row:
            numbers.set_entry(row, 0, row.cast(I32))
        with f.loop(0, min(rows, columns)) as k:
            pivot = _find_pivot(f, tile, k)
            pivots[k] = pivot
            for each in (tile, numbers):
                _exchange_rows(f, each, k, pivot)
            _eliminate_below(f, tile, k)
        tile.drain(factors, columns)
        numbers.drain(order, 1)

    return _run(lowering, "lu", [a], outputs, lanes, body)


def permutation(lowering: Lowering, pivots: Lazy, result: ArrayType) -> Lazy:
    """The order of rows after exchanging each with its pivot. Stray pivots exchange nothing."""
    size, view = result.shape[-1], new_view(result)

    def body(f: Function, _: Value, source: Matrix, order: Matrix) -> None:
        with f.loop(0, size) as row:
            order[row] = row.cast(I32)
        with f.loop(0, pivots.shape[-1]) as row:
            pivot = source[row].cast(I64)
            pivot = f.select((pivot >= 0) & (pivot < size), pivot, row)
            order[row], order[pivot] = order[pivot], order[row]

    Job("permutation", result.shape[:-1], [lowering.view(pivots)], [view], 6 * size).run(
        lowering, body
    )
    return contents(view)


def _find_pivot(f: Function, tile: Tile, k: Value) -> Value:
    """The first row from `k` on whose entry in column `k` is the largest."""
    largest = Variable(tile.field.size(tile.entry(k, k)))
    pivot = Variable(k.cast(I32).splat(tile.lanes.matrices))
    with f.loop(k + 1, tile.rows) as i:
        candidate = tile.field.size(tile.entry(i, k))
        better = candidate > largest.get()
        largest.set(f.select(better, candidate, largest.get()))
        pivot.set(f.select(better, i.cast(I32), pivot.get()))
    return pivot.get()


def _exchange_rows(f: Function, tile: Tile, k: Value, pivot: Value) -> None:
    def exchange(other: Value, chosen: Value) -> None:
        with tile.chunks() as chunk:
            above, below = tile.load(k, chunk), tile.load(other, chunk)
            tile.store(k, chunk, tile.field.select(chosen, below, above))
            tile.store(other, chunk, tile.field.select(chosen, above, below))

    if pivot.lanes == 1:
        exchange(pivot.cast(I64), f.constant(True, BOOL))
    else:  # Each lane has a pivot row of its own.
        with f.loop(k + 1, tile.rows) as i:
            exchange(i, pivot.eq(i.cast(I32)))


def _eliminate_below(f: Function, tile: Tile, k: Value) -> None:
    field, column = tile.field, k.cast(I32)
    divisor = field.or_one(tile.entry(k, k))  # Below a zero pivot all is zero, and stays so.
    with f.loop(k + 1, tile.rows) as i:
        weight = field.divide(tile.entry(i, k), divisor)
        first = tile.chunk(k & -tile.lanes.columns)

        def reduced(chunk: Chunk) -> Value:
            return field.multiply_add(-weight, tile.load(k, chunk), tile.load(i, chunk))

        # Up to column k, the row holds the multipliers that make up L.
        kept = field.select(first.columns.eq(column), weight, tile.load(i, first))
        tile.store(i, first, field.select(first.columns > column, reduced(first), kept))
        if tile.pitch > tile.lanes.columns:
            with tile.chunks(k + tile.lanes.columns) as chunk:
                tile.store(i, chunk, reduced(chunk))


def triangular_solve(lowering: Lowering, a: Lazy, b: Lazy, lower: bool, unit: bool) -> Lazy:
    """`inverse(a) @ b`, one panel of the columns of `b` at a time."""
    size, columns = b.shape[-2:]
    lanes = _lanes(lowering, a, columns)
    width = columns if lanes.matrices > 1 else min(columns, _PANEL * lanes.columns)

    def body(f: Function, panel: Value, triangle: Matrix, *sides: Matrix) -> None:
        source, target = (side.corner(0, panel * width) for side in sides)
        present = columns if width == columns else (columns - panel * width).cast(I32)
        tile = Tile(f, a.dtype, lanes, size, width)
        chunks = [tile.chunk(start) for start in range(0, tile.pitch, lanes.columns)]
        tile.fill(source, present)
        with f.loop(0, size) as step:
            k = step if lower else size - 1 - step
            solved = [tile.load(k, chunk) for chunk in chunks]
            if not unit:
                inverse = tile.field.reciprocal(triangle[k, k])
                solved = [tile.field.multiply(inverse, each) for each in solved]
                for chunk, each in zip(chunks, solved):
                    tile.store(k, chunk, each)
            with f.loop(*((k + 1, size) if lower else (0, k))) as i:
                weight = -triangle[i, k]
                for chunk, each in zip(chunks, solved):
                    total = tile.field.multiply_add(weight, each, tile.load(i, chunk))
                    tile.store(i, chunk, total)
        tile.drain(target, present)

    results = [ArrayType(b.shape, b.dtype)]
    return _run(lowering, "triangular_solve", [a, b], results, lanes, body, -(-columns // width))[0]
