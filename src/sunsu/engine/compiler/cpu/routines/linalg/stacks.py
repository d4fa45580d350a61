"""Matrices as generated code sees them, and routines that go over a stack of them."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from sunsu.engine.base.dtypes import I64, DType
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Value
from sunsu.engine.compiler.cpu.routines.linalg.fields import Field, field_of
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Buffer, Load
from sunsu.engine.compiler.ir.statements import Copy, Declare, Loop, Routine, RoutineCall, View
from sunsu.engine.compiler.lowering.state import Lazy, Lowering, positions, row_major
from sunsu.engine.core import ArrayType, Shape

Position: TypeAlias = int | Value

LINE = 64  # Bytes.
_SHARED_CYCLES = 400_000  # Less work on one matrix does not repay moving it between cores.
_CALL_CYCLES = 30  # For a subroutine's arguments.
_ENOUGH_MATRICES = 16  # So many keep the threads busy, with a whole matrix each.


@dataclass(frozen=True)
class Matrix:
    """Strided memory: `m[i, j]` loads an entry and `m[i, j] = x` stores one. `m[i]` is `m[i, 0]`.

    An entry is a vector of the `lanes` elements that start there, or of one at each of many
    pointers. They may belong to neighbouring columns, or to neighbouring matrices.
    """

    pointer: Value
    dtype: DType
    row_stride: Position
    column_stride: Position
    lanes: int = 1
    is_conjugated: bool = False  # Such a matrix is only read.

    @property
    def field(self) -> Field:
        return field_of(self.dtype)

    @staticmethod
    def scratch(f: Function, dtype: DType, lanes: int, rows: int, columns: int = 1) -> "Matrix":
        """Working memory, with a matrix for each lane."""
        memory = f.scratch(rows * columns * lanes * dtype.itemsize)
        return Matrix(memory, dtype, columns * lanes, lanes, lanes)

    def at(self, row: Position, column: Position = 0) -> Value:
        pointer = self.pointer
        for position, stride in ((row, self.row_stride), (column, self.column_stride)):
            if isinstance(position, Value) or position:
                pointer = pointer.offset(position * stride, self.dtype)
        return pointer

    def __getitem__(self, place: Position | tuple[Position, Position]) -> Value:
        pointer = self.at(*place) if isinstance(place, tuple) else self.at(place)
        entry = self.field.load(pointer, self.lanes)
        return self.field.conjugate(entry) if self.is_conjugated else entry

    def __setitem__(self, place: Position | tuple[Position, Position], x: Value | float) -> None:
        pointer = self.at(*place) if isinstance(place, tuple) else self.at(place)
        value = x if isinstance(x, Value) else pointer.function.constant(x, self.field.real)
        self.field.store(pointer, value, self.lanes)

    def corner(self, row: Position, column: Position = 0) -> "Matrix":
        """The part from this entry on."""
        return replace(self, pointer=self.at(row, column))

    @property
    def transposed(self) -> "Matrix":
        return replace(self, row_stride=self.column_stride, column_stride=self.row_stride)

    @property
    def conjugated(self) -> "Matrix":
        return replace(self, is_conjugated=not self.is_conjugated and self.dtype.kind == "c")

    def upside_down(self, rows: Position) -> "Matrix":
        return replace(self.corner(rows - 1), row_stride=-self.row_stride)

    def half_turned(self, size: Position) -> "Matrix":
        """A square matrix, with both its rows and its columns reversed."""
        return self.upside_down(size).transposed.upside_down(size).transposed

    def wide(self, lanes: int) -> "Matrix":
        """A matrix whose columns are adjacent, read and written so many at a time."""
        return replace(self, column_stride=1, lanes=lanes)


def subroutine(body: Callable[..., None]) -> Callable[..., None]:
    """Make `body(f, *matrices_and_positions)` a function, compiled once for all shapes."""

    @functools.wraps(body)
    def call(f: Function, *arguments: Matrix | Position) -> None:
        def received(callee: Function, like: Matrix | Position) -> Matrix | Value:
            if not isinstance(like, Matrix):
                return callee.parameter(I64)
            pointer, *strides = map(callee.parameter, (POINTER, I64, I64))
            return Matrix(
                pointer, like.dtype, strides[0], strides[1], like.lanes, like.is_conjugated
            )

        passed: list[Position] = []
        for x in arguments:
            passed += [x.pointer, x.row_stride, x.column_stride] if isinstance(x, Matrix) else [x]
        kinds = [(x.dtype, x.lanes, x.is_conjugated) for x in arguments if isinstance(x, Matrix)]
        name = f.module.shared(
            (body, *kinds), lambda callee: body(callee, *(received(callee, x) for x in arguments))
        )
        f.call(name, None, 1, *map(f.index, passed))

    return call


def transposed(a: Lazy) -> Lazy:
    rank = len(a.shape)
    return a.permuted((*range(rank - 2), rank - 1, rank - 2))


def new_view(type: ArrayType, pitch: int | None = None) -> View:
    """Memory for an array in row-major order, with its rows `pitch` elements apart."""
    padded = (*type.shape[:-1], pitch or type.shape[-1])
    return View(Buffer(type.dtype, math.prod(padded)), ex.index(()), type.shape, row_major(padded))


def staggered(pitch: int, itemsize: int, step: int) -> int:
    """A distance between rows, one `step` longer if it would map them to few sets of the cache."""
    return pitch + step * (pitch * itemsize % (8 * LINE) == 0)


def result_view(type: ArrayType, batch_rank: int, lanes: int) -> View:
    """Memory for a result. Matrices that share a vector stay side by side."""
    view, (batch, core) = new_view(type), (type.shape[:batch_rank], type.shape[batch_rank:])
    if lanes == 1:
        return view
    pitch = staggered(math.prod(batch), type.dtype.itemsize, LINE // type.dtype.itemsize)
    strides = *row_major(batch), *row_major((*core, pitch))[:-1]
    return view._replace(buffer=Buffer(type.dtype, math.prod(core) * pitch), strides=strides)


def _place(view: View) -> ex.Expr:
    return ex.index([(view.offset, 1), *zip(positions(view.shape), view.strides)])


def contents(view: View) -> Lazy:
    return Lazy(view.shape, ex.load(view.buffer, _place(view)))


def copied(lowering: Lowering, value: Lazy, pitch: int) -> View:
    """`value` in memory that may be overwritten. What lies between its rows is undefined."""
    view = new_view(ArrayType(value.shape, value.dtype), pitch)
    source = value.expr.buffer if isinstance(value.expr, Load) else view.buffer
    if source.size == view.buffer.size and value.expr is ex.load(source, _place(view)):
        lowering.append(Copy(view.buffer, source))  # Which vanishes if nothing else reads that.
    else:
        lowering.write(view.buffer, _place(view), value)
    return view


def batch_offset(f: Function, shape: Sequence[int], strides: Sequence[int], number: Value) -> Value:
    """Where the matrix of this `number` starts, in a stack with such a batch shape and strides."""
    axes = [(size, stride) for size, stride in zip(shape, strides) if size > 1]
    offset = f.constant(0, I64, number.lanes)
    for position, (size, stride) in enumerate(axes):
        inner = math.prod(size for size, _ in axes[position + 1 :])
        coordinate = number / inner if inner > 1 else number
        offset += (coordinate % size if position else coordinate) * stride
    return offset


class Job(NamedTuple):
    """Work on each matrix of a stack. The views have the `batch` axes, and then one or two."""

    name: str
    batch: Shape
    inputs: Sequence[View]
    outputs: Sequence[View]
    cycles: int  # For one matrix.
    lanes: int = 1  # Matrices that go side by side in a vector. The stack has at least so many.
    calls: int = 0  # If the body only calls subroutines: about how often, for one matrix.

    def _matrix(self, pointer: Value, view: View, first: Value) -> Matrix:
        f, dtype, rank = pointer.function, view.buffer.dtype, len(self.batch)
        steps = zip(self.batch, view.strides, row_major(self.batch))
        if all(size == 1 or stride == adjacent for size, stride, adjacent in steps):
            start = first
        else:
            numbers = first + f.vector(range(self.lanes), I64)
            start = batch_offset(f, self.batch, view.strides, numbers)
        row_stride, column_stride = (*view.strides[rank:], 1)[:2]
        return Matrix(pointer.offset(start, dtype), dtype, row_stride, column_stride, self.lanes)

    def _routine(
        self, lowering: Lowering, body: Callable[..., None], tasks: int, *counters: View
    ) -> Routine:
        count, views = math.prod(self.batch), (*self.inputs, *self.outputs)

        def emit(f: Function, call: RoutineCall) -> None:
            steps = [f.load(each, I64) for each in call.pointers[: len(counters)]]
            with f.loop(call.begin, call.end, entered=True) as row:
                # A ragged last vector starts early, and gives some matrices the same results again.
                first = f.intrinsic("smin", row / tasks * self.lanes, count - self.lanes)
                pairs = zip(call.pointers[len(counters) :], views)
                body(f, *steps, row % tasks, *(self._matrix(*pair, first) for pair in pairs))

        return Routine(
            self.name,
            [*counters, *self.inputs],
            [view.buffer for view in self.outputs],
            emit,
            -(-count // self.lanes) * tasks,
            count * self.cycles,
            sources=(lowering.source,),
            own_cycles=count * self.calls * _CALL_CYCLES or None,
        )

    def run(self, lowering: Lowering, body: Callable[..., None], tasks: int = 1) -> None:
        """Emit `body(f, task, *inputs, *outputs)`, for so many independent tasks on each matrix."""
        lowering.append(self._routine(lowering, body, tasks))

    def run_in_steps(
        self, lowering: Lowering, body: Callable[..., None], steps: int, tasks: int
    ) -> None:
        """Emit `body(f, step, task, *inputs, *outputs)`. A step waits for all of the one before.

        The first output holds the operand, and the others start undefined.
        """

        def alone(f: Function, _: Value, *matrices: Matrix) -> None:
            with f.loop(0, steps) as step, f.loop(0, tasks) as task:
                body(f, step, task, *matrices)

        if self.cycles < _SHARED_CYCLES or math.prod(self.batch) >= _ENOUGH_MATRICES or tasks < 3:
            self.run(lowering, alone)
            return
        for view in self.outputs[1:]:
            lowering.append(Declare(view.buffer))
        counter = View(Buffer(I64, 1), ex.index(()), (), ())
        step = self._replace(cycles=self.cycles // steps, calls=self.calls // steps)
        lowering.append(
            Loop([step._routine(lowering, body, tasks, counter)], counter.buffer, steps)
        )


def lanes_for(lowering: Lowering, a: Lazy) -> int:
    """How many of a stack's matrices go side by side. Complex ones take two registers."""
    most = lowering.target.vector_bytes // field_of(a.dtype).real.itemsize
    count = min(math.prod(a.shape[:-2]), most)
    return 1 << count.bit_length() - 1


def across_stack(
    lowering: Lowering,
    name: str,
    operands: Sequence[Lazy],
    types: Sequence[ArrayType],
    body: Callable[..., None],
    cycles: int,
) -> list[Lazy]:
    """Emit `body(f, *operands, *results)` with a matrix to a lane. `cycles` are for a vector."""
    batch, lanes = operands[0].shape[:-2], lanes_for(lowering, operands[0])
    results = [result_view(each, len(batch), lanes) for each in types]
    job = Job(name, batch, [*map(lowering.view, operands)], results, cycles // lanes, lanes)
    job.run(lowering, lambda f, _, *matrices: body(f, *matrices))
    return [*map(contents, results)]
