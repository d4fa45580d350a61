"""Matrices in stack memory, laid out so that every operation on a row is a vector operation.

A lone matrix puts neighbouring columns in the lanes of a vector. A batch puts neighbouring matrices
there, which wastes no lane however small they are. Code that walks a row by `chunks` serves both.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from sunsu.engine.base.dtypes import I32, I64, DType
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value

Position: TypeAlias = int | Value


class Lanes(NamedTuple):
    """What one vector holds: this many matrices, or this many columns. The other is 1."""

    matrices: int
    columns: int


class Chunk(NamedTuple):
    """One vector's worth of a row: its first column, and each lane's column as an int32."""

    start: Value
    columns: Value


def batch_offset(f: Function, shape: Sequence[int], strides: Sequence[int], number: Value) -> Value:
    """Where the matrix of this `number` starts, in a stack with such a batch shape and strides."""
    axes = [(size, stride) for size, stride in zip(shape, strides) if size > 1]
    offset = f.constant(0, I64, number.lanes)
    for position, (size, stride) in enumerate(axes):
        inner = math.prod(size for size, _ in axes[position + 1 :])
        coordinate = number / inner if inner > 1 else number
        offset += (coordinate % size if position else coordinate) * stride
    return offset


class Strided(NamedTuple):
    """A matrix in a buffer. For a batch, `pointer` has a lane for each matrix."""

    pointer: Value
    dtype: DType
    row_stride: int
    column_stride: int

    def at(self, row: Position, column: Position) -> Value:
        return self.pointer.offset(row * self.row_stride + column * self.column_stride, self.dtype)

    def across(self, row: Value, chunk: Chunk) -> Value:
        """The address of a chunk: one pointer if its elements are adjacent, otherwise many."""
        adjacent = self.column_stride == 1 or chunk.columns.lanes == 1
        return self.at(row, chunk.start if adjacent else chunk.columns.cast(I64))


class Tile:
    """A working matrix, or one for each lane. Its rows are padded to whole vectors."""

    def __init__(self, f: Function, dtype: DType, lanes: Lanes, rows: int, columns: int) -> None:
        self.f, self.dtype, self.lanes, self.rows, self.columns = f, dtype, lanes, rows, columns
        self.width = lanes.matrices * lanes.columns
        self.pitch = -(-columns // lanes.columns) * lanes.columns
        self.memory = f.scratch(rows * self.pitch * lanes.matrices * dtype.itemsize)

    def _at(self, row: Position, column: Position) -> Value:
        return self.memory.offset((row * self.pitch + column) * self.lanes.matrices, self.dtype)

    def entry(self, row: Position, column: Position) -> Value:
        return self.f.load(self._at(row, column), self.dtype, self.lanes.matrices)

    def set_entry(self, row: Position, column: Position, value: Value) -> None:
        self.f.store(self._at(row, column), value.splat(self.lanes.matrices))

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
        return self.f.load(self._at(row, chunk.start), self.dtype, self.width)

    def store(self, row: Position, chunk: Chunk, value: Value) -> None:
        self.f.store(self._at(row, chunk.start), value.splat(self.width))

    def _inside(self, chunk: Chunk, columns: Position) -> Value | None:
        whole = isinstance(columns, int) and columns == self.pitch
        return None if whole else chunk.columns < columns

    def fill(self, source: Strided, columns: Position) -> None:
        """Copy in this many columns (an int or an int32), and clear the others."""
        with self.f.loop(0, self.rows) as row, self.chunks() as chunk:
            mask = self._inside(chunk, columns)
            value = self.f.load(source.across(row, chunk), self.dtype, self.width, mask)
            self.store(row, chunk, value)

    def drain(
        self,
        target: Strided,
        columns: Position,
        finish: Callable[[Value, Chunk, Value], Value] = lambda row, chunk, value: value,
    ) -> None:
        """Copy out this many columns, each chunk as `finish(row, chunk, value)`."""
        with self.f.loop(0, self.rows) as row, self.chunks() as chunk:
            value = finish(row, chunk, self.load(row, chunk))
            self.f.store(target.across(row, chunk), value, self._inside(chunk, columns))
