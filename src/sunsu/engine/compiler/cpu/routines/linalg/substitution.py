"""Triangular solves for single vectors, with the lanes along the triangle's rows or its columns.

Which of the two is as memory has it. Each is compiled once, for all sizes and both triangles.
"""

import contextlib
from collections.abc import Iterator

from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg.blocks import Tiling, lane_numbers
from sunsu.engine.compiler.cpu.routines.linalg.stacks import (
    Job,
    Matrix,
    contents,
    new_view,
    subroutine,
)
from sunsu.engine.compiler.lowering.state import Lazy, Lowering
from sunsu.engine.core import ArrayType


def triangular_solve(lowering: Lowering, a: Lazy, b: Lazy, lower: bool, unit: bool) -> Lazy:
    (size, columns), view = b.shape[-2:], lowering.view(a)
    if 1 not in view.strides[-2:]:
        view = lowering.view(a, contiguous=True)
    by_rows, lanes = view.strides[-1] == 1, Tiling.of(lowering.target, a.dtype).width
    result = new_view(ArrayType(b.shape, b.dtype))

    def body(f: Function, column: Value, triangle: Matrix, side: Matrix, target: Matrix) -> None:
        x = Matrix.scratch(f, a.dtype, 1, size + 2 * lanes).corner(lanes)
        solve, lines = (_by_rows, triangle) if by_rows else (_by_columns, triangle.transposed)
        solve(
            f,
            x,
            lines,
            side.corner(0, column),
            target.corner(0, column),
            size,
            int(lower),
            int(unit),
        )

    inputs, cycles = [view, lowering.view(b)], columns * size * (40 + size // lanes)
    job = Job("triangular_solve", a.shape[:-2], inputs, [result], cycles, calls=columns)
    job.run(lowering, body, columns)
    return contents(result)


@contextlib.contextmanager
def _steps(f: Function, x: Matrix, side: Matrix, size: Value, lower: Value) -> Iterator[Value]:
    """Copy `side` to `x`, and loop over the unknowns in the order in which they are found."""
    with f.loop(0, size, entered=True) as i:
        x[i] = side[i]
    with f.loop(0, size, entered=True) as step:
        yield f.select(lower.ne(0), step, size - 1 - step)


def _divided(f: Function, x: Value, diagonal: Matrix, unit: Value) -> Value:
    quotient = Variable(x)
    with f.when(unit.eq(0)):
        quotient.set(diagonal.field.divide(x, diagonal[0]))
    return quotient.get()


@subroutine
def _by_rows(
    f: Function,
    x: Matrix,
    rows: Matrix,
    side: Matrix,
    target: Matrix,
    size: Value,
    lower: Value,
    unit: Value,
) -> None:
    with _steps(f, x, side, size, lower) as k:
        known = _Line(rows.corner(k), x, k, size, before=lower.ne(0)).dot()
        x[k] = target[k] = _divided(f, x[k] - known, rows.corner(k, k), unit)


@subroutine
def _by_columns(
    f: Function,
    x: Matrix,
    columns: Matrix,
    side: Matrix,
    target: Matrix,
    size: Value,
    lower: Value,
    unit: Value,
) -> None:
    with _steps(f, x, side, size, lower) as k:
        target[k] = solved = _divided(f, x[k], columns.corner(k, k), unit)
        _Line(columns.corner(k), x, k, size, before=lower.eq(0)).subtract(solved)


class _Line:
    """The entries of a triangle's line before the diagonal, or after it, and their partners in `x`.

    Vectors are counted from the matrix's edge. The one that meets the diagonal is masked, and may
    reach into the margins of `x`.
    """

    def __init__(
        self, line: Matrix, x: Matrix, diagonal: Value, size: Value, before: Value
    ) -> None:
        self.f = f = diagonal.function
        lanes = Tiling.of(f.target, x.dtype).width
        self.line, self.x = line.wide(lanes), x.wide(lanes)
        whole = f.select(before, diagonal, size - 1 - diagonal) & -lanes
        start = f.select(before, 0, size - whole)
        self.span, self.edge = (start, start + whole), f.select(before, whole, start - lanes)
        distance = lane_numbers(f, self.edge - diagonal, x.dtype, lanes)
        self.inside = f.select(before, -distance, distance) > 0
        self.ragged = x.field.load(self.line.at(0, self.edge), lanes, self.inside)

    @contextlib.contextmanager
    def _vectors(self) -> Iterator[tuple[Value, Value]]:
        with self.f.loop(*self.span, self.x.lanes) as j:
            yield j, self.line[0, j]

    def dot(self) -> Value:
        x, field = self.x, self.x.field
        partial = Variable(field.zeros(self.f, x.lanes))
        with self._vectors() as (j, entries):
            partial.set(field.multiply_add(entries, x[0, j], partial.get()))
        rest = field.multiply(self.ragged, x[0, self.edge])
        total = partial.get() + field.select(self.inside, rest, 0)
        while (half := total.lanes // 2) >= field.parts:
            total = total.shuffle(range(half)) + total.shuffle(range(half, 2 * half))
        return total

    def subtract(self, weight: Value) -> None:
        """Lanes beyond the diagonal are spoilt, and are never read again."""
        x, field = self.x, self.x.field
        x[0, self.edge] = field.multiply_add(-weight, self.ragged, x[0, self.edge])
        with self._vectors() as (j, entries):
            x[0, j] = field.multiply_add(-weight, entries, x[0, j])
