"""Lowering of `cumulative`, in one pass over memory, or in two for a long vector.

Along the last axis, each vector is scanned in logarithmically many steps and then combined with
the total so far. Along another axis, each lane has a total of its own. Sums of narrow floats are
kept in float64, so their error does not grow with the length.
"""

import math
from typing import NamedTuple

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import BOOL, F32, F64, KINDS, U8, DType
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.cpu.codegen import access
from sunsu.engine.compiler.cpu.codegen.access import Position, load_run, store_run
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value, Variable
from sunsu.engine.compiler.cpu.maths import formats
from sunsu.engine.compiler.cpu.maths.formats import Element
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Buffer, power_of_two_above
from sunsu.engine.compiler.ir.statements import Routine, RoutineCall
from sunsu.engine.compiler.lowering.reductions import reduced
from sunsu.engine.compiler.lowering.state import Lazy, Lowering, lowers, positions, stored
from sunsu.engine.core import Equation
from sunsu.engine.primitives.reductions import identity

_COLUMNS = 1024  # The totals that one task keeps, when the axis is not the last.
_PIECES = 32
_LONG_ROW = 1 << 19  # A lone row of this length repays being read twice, for the sake of threads.


class _Scan(NamedTuple):
    """An operation over the middle axis of an array of shape (rows, length, width)."""

    operation: str
    reverse: bool
    dtype: DType
    length: int
    width: int
    piece: int = 0  # If a lone row is cut up, the length of all its pieces but the last.

    @property
    def working(self) -> DType:
        if KINDS[self.dtype] != "f":
            return self.dtype
        return F64 if self.operation == "add" or self.dtype == F64 else F32

    def lanes(self, function: Function) -> int:
        return min(function.target.vector_bytes // self.working.itemsize, 16)

    def identity(self, function: Function, lanes: int) -> Value:
        number = -0.0 if self.operation == "add" else identity(self.operation, self.dtype)
        return function.constant(number, self.working, lanes)

    def combine(self, a: Element, b: Element) -> Element:
        function = (a.first if isinstance(a, Pair) else a).function
        return maths.apply(function, self.operation, [a, b], self.working, self.working, {})

    def load(self, array: Value, at: Value, count: int) -> Value:
        raw = load_run(array.offset(at, self.dtype), maths.memory_dtype(self.dtype)[0], count)
        return maths.decode(raw, self.dtype).cast(self.working)

    def store(self, array: Value, at: Value, value: Value, count: int) -> None:
        narrow = formats.convert(value, self.working, self.dtype)
        store_run(array.offset(at, self.dtype), maths.encode(narrow, self.dtype), count)

    def along(self, function: Function, call: RoutineCall) -> None:
        """Scan rows of consecutive elements, or the pieces of one row."""
        source, *totals, destination = call.pointers
        lanes = self.lanes(function)
        whole = self.length - self.length % lanes

        def step(row: Value, done: Value, count: int, total: Value) -> Value:
            """Write the next `count` results, and give the combination of their own elements."""
            at = row * self.length + (self.length - count - done if self.reverse else done)
            vector, sign = self.load(source, at, count), 1 if self.reverse else -1
            size = vector.lanes  # Those from `count` on are spare, and no other lane reads them.
            for level in range((count - 1).bit_length()):
                picks = [lane + (sign << level) for lane in range(size)]
                picks = [pick if 0 <= pick < count else size + n for n, pick in enumerate(picks)]
                vector = self.combine(vector.shuffle(picks, self.identity(function, size)), vector)
            self.store(destination, at, self.combine(total.shuffle(range(size)), vector), count)
            return vector.shuffle([0 if self.reverse else count - 1] * lanes)

        with function.loop(call.begin, call.end) as number:
            total = Variable(self.identity(function, lanes))
            row, first, last = number, function.index(0), function.index(whole)
            if self.piece:
                row, first = first, number * self.piece
                last = function.select(number.eq(_PIECES - 1), last, first + self.piece)
                with function.loop(0, number) as earlier:
                    own = function.load(totals[0].offset(earlier, self.working), self.working)
                    total.set(self.combine(total.get(), own))
            if whole:
                with function.loop(first, last, lanes, entered=True) as done:
                    total.set(self.combine(total.get(), step(row, done, lanes, total.get())))
            if whole < self.length:
                with function.when(last.eq(whole)):
                    step(row, last, self.length - whole, total.get())

    def across(self, function: Function, call: RoutineCall) -> None:
        """Scan columns side by side. A task's row is a strip of them."""
        source, destination = call.pointers
        lanes, strips = self.lanes(function), -(-self.width // _COLUMNS)
        odd = self.width % lanes
        totals = function.scratch(min(self.width, _COLUMNS) * self.working.itemsize)

        def step(at: Value, total: Value, count: int = lanes) -> Value:
            total = self.combine(total, self.load(source, at, count))
            self.store(destination, at, total, count)
            return total

        with function.loop(call.begin, call.end) as strip:
            first = strip % strips * _COLUMNS
            whole = function.intrinsic("smin", self.width - odd - first, _COLUMNS)
            with function.loop(0, whole, lanes) as column:
                function.store(totals.offset(column, self.working), self.identity(function, lanes))
            odd_total = Variable(self.identity(function, power_of_two_above(max(odd, 1))))
            with function.loop(0, self.length) as done:
                position = self.length - 1 - done if self.reverse else done
                start = (strip / strips * self.length + position) * self.width + first
                with function.loop(0, whole, lanes) as column:
                    place = totals.offset(column, self.working)
                    function.store(
                        place, step(start + column, function.load(place, self.working, lanes))
                    )
                if odd:
                    with function.when(whole < _COLUMNS):
                        odd_total.set(step(start + whole, odd_total.get(), odd))

    def singly(self, function: Function, call: RoutineCall) -> None:
        """Scan one element at a time. This is for complex numbers, whose parts interact."""
        source, destination = call.pointers
        array, count = Buffer(self.dtype, self.length * self.width), self.length * self.width
        back = self.width if self.reverse else -self.width
        with function.loop(call.begin, call.end) as row, function.loop(0, count) as done:
            at = row * count + (count - 1 - done if self.reverse else done)
            element = access.read(source, array, Position(at), None)
            with function.when(done < self.width):
                access.write(destination, array, Position(at), element, None)
            with function.when(done >= self.width):
                total = access.read(destination, array, Position(at, back), None)
                access.write(destination, array, Position(at), self.combine(total, element), None)


def _in_pieces(lowering: Lowering, scan: _Scan, x: Lazy) -> Lazy:
    """Scan a long vector in tasks, each of which starts from the totals of the pieces before."""
    scan = scan._replace(piece=scan.length // (64 * _PIECES) * 64)
    source, output, shape = lowering.dense(x), lowering.allocate(x), (_PIECES - 1, scan.piece)
    number, offset = positions(shape)
    stride, start = (-scan.piece, x.size - scan.piece) if scan.reverse else (scan.piece, 0)
    terms = ex.converted(
        ex.load(source, ex.index([(number, stride), (offset, 1)], start)), scan.working
    )
    totals = reduced(lowering, Lazy(shape, terms), [1], scan.operation)
    inputs = [lowering.view(each, contiguous=True) for each in (stored(source, x.shape), totals)]
    sources = (lowering.source,)
    lowering.append(
        Routine("cumulative", inputs, [output], scan.along, _PIECES, x.size, False, sources)
    )
    return stored(output, x.shape)


@lowers("cumulative")
def _cumulative(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    axis, operation, dtype = equation.params["axis"], equation.params["operation"], x.dtype
    length, width = x.shape[axis], math.prod(x.shape[axis + 1 :])
    if length == 1:
        return x
    if dtype == BOOL:
        dtype, operation = U8, {"add": "maximum", "multiply": "minimum"}.get(operation, operation)
    elif KINDS[dtype] == "c" and operation == "add":  # The two parts are summed as two columns.
        dtype, width = dtypes.real_dtype(dtype), 2 * width
    scan = _Scan(operation, equation.params["reverse"], dtype, length, width)
    if x.size == length >= _LONG_ROW and dtype == x.dtype and KINDS[dtype] != "c":
        return _in_pieces(lowering, scan, x)
    inputs, output = [lowering.view(x, contiguous=True)], lowering.allocate(x)
    emit, strips = scan.along if width == 1 else scan.across, -(-width // _COLUMNS)
    if KINDS[dtype] == "c":
        emit, strips = scan.singly, 1
    rows, sources = math.prod(x.shape[:axis]) * strips, (lowering.source,)
    lowering.append(
        Routine("cumulative", inputs, [output], emit, rows, x.size // 2, strips == 1, sources)
    )
    return stored(output, x.shape)
