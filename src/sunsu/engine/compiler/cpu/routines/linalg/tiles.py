"""Matrices in stack memory, laid out so that every operation on a row is a vector operation.

A lone matrix puts neighbouring columns in the lanes of a vector. A batch puts neighbouring matrices
there, which wastes no lane however small they are. Code that walks a row by `chunks` serves both.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sunsu.engine.base.dtypes import I32, I64, DType
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value
from sunsu.engine.compiler.cpu.routines.linalg.fields import field_of
from sunsu.engine.compiler.cpu.routines.linalg.stacks import Matrix, Position


class Lanes(NamedTuple):
    """What one vector holds: this many matrices, or this many columns. The other is 1."""

    matrices: int
    columns: int


class Chunk(NamedTuple):
    """One vector's worth of a row: its first column, and each lane's column as an int32."""

    start: Value
    columns: Value


def _across(matrix: Matrix, row: Value, chunk: Chunk) -> Value:
    """The address of a chunk: one pointer if its elements are adjacent, otherwise many."""
    adjacent = isinstance(matrix.column_stride, int) and matrix.column_stride == 1
    return matrix.at(
        row, chunk.start if adjacent or chunk.columns.lanes == 1 else chunk.columns.cast(I64)
    )


class Tile:
    """A working matrix, or one for each lane. Its rows are padded to whole vectors."""

    def __init__(self, f: Function, dtype: DType, lanes: Lanes, rows: int, columns: int) -> None:
        self.f, self.dtype, self.lanes, self.rows, self.columns = f, dtype, lanes, rows, columns
        self.field, self.width = field_of(dtype), lanes.matrices * lanes.columns
        self.pitch = -(-columns // lanes.columns) * lanes.columns
        self.memory = f.scratch(rows * self.pitch * lanes.matrices * dtype.itemsize)

    def _at(self, row: Position, column: Position) -> Value:
        return self.memory.offset((row * self.pitch + column) * self.lanes.matrices, self.dtype)

    def entry(self, row: Position, column: Position) -> Value:
        return self.field.load(self._at(row, column), self.lanes.matrices)

    def set_entry(self, row: Position, column: Position, value: Value) -> None:
        self.field.store(self._at(row, column), value, self.lanes.matrices)

    def chunk(self, start: Position) -> Chunk:
        start = self.f.index(start)
        return Chunk(start, start.cast(I32) + self.f.vector(range(self.lanes.columns), I32))

    @contextlib.contextmanager
    def chunks(self, first: Position = 0) -> Iterator[Chunk]:
        """Loop over a row from column `first` on. The first chunk may begin before it."""
        if self.pitch == self.lanes.columns:
            yield self.chunk(0)
            return
        with self.f.loop(first & -self.lanes.columns, self.pitch, self.lanes.columns) as start:
            yield self.chunk(start)

    def load(self, row: Position, chunk: Chunk) -> Value:
        return self.field.load(self._at(row, chunk.start), self.width)

    def store(self, row: Position, chunk: Chunk, value: Value) -> None:
        self.field.store(self._at(row, chunk.start), value, self.width)

    def _inside(self, chunk: Chunk, columns: Position) -> Value | None:
        whole = isinstance(columns, int) and columns == self.pitch
        return None if whole else chunk.columns < columns

    def fill(self, source: Matrix, columns: Position, upper: bool = False) -> None:
        """Copy in this many columns (an int or an int32), and clear the others.

        With `upper`, what lies before the diagonal may be left undefined.
        """
        with self.f.loop(0, self.rows) as row, self.chunks(row if upper else 0) as chunk:
            mask = self._inside(chunk, columns)
            value = self.field.load(_across(source, row, chunk), self.width, mask)
            self.store(row, chunk, value)

    def drain(
        self,
        target: Matrix,
        columns: Position,
        finish: Callable[[Value, Chunk, Value], Value] = lambda row, chunk, value: value,
    ) -> None:
        """Copy out this many columns, each chunk as `finish(row, chunk, value)`."""
        with self.f.loop(0, self.rows) as row, self.chunks() as chunk:
            value = finish(row, chunk, self.load(row, chunk))
            self.field.store(
                _across(target, row, chunk), value, self.width, self._inside(chunk, columns)
            )
