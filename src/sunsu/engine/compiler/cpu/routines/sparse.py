"""Code for products with a sparse matrix, in tasks that have equal shares of its elements.

| Elements | Each task takes |
|---|---|
| In compressed rows | Whole rows, which it sums in registers |
| Listed, and sorted by row | Whole rows, which it finds by bisection |
| Otherwise | A range of elements, into a copy of the result that is its own |

A list is first taken to be sorted. A task that meets a row out of order gives up, which in an
unsorted list happens at once, and then the copies are used. So no promise of order is needed.

Bisection is monotonic in its key whatever it searches, so ranges never overlap, even if pointers
are nonsense. `lowering/sparse.py` chooses among these.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from sunsu.engine.base.dtypes import I32, I64, U64, DType
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines.scatter import halves

_ACCUMULATORS = 8  # Vectors.


class Vector(NamedTuple):
    """The data, the indices or the pointers of a sparse matrix."""

    pointer: Value
    dtype: DType
    stride: int

    def at(self, number: Value) -> Value:
        value = number.function.load(
            self.pointer.offset(number * self.stride, self.dtype), self.dtype
        )
        return value.cast(I64) if self.dtype.kind == "i" else value


class _Piece(NamedTuple):
    """Neighbouring columns of a dense matrix, which make one vector."""

    first: Value
    lanes: int


def _below(index: Value, limit: "Value | int") -> Value:
    """Whether `0 <= index < limit`."""
    return index.bitcast(U64) < (limit if isinstance(limit, int) else limit.bitcast(U64))


@contextlib.contextmanager
def _unless_padding(index: Value, size: int) -> Iterator[Value]:
    """Run the block with the position that `index` stands for, if it has one."""
    function, position = index.function, Variable(index)
    outside, body, after = function.label(), function.label(), function.label()
    function.branch(~_below(index, size), outside, body, rare=True)
    function.begin(outside)
    position.set(index + size)
    function.branch(_below(index + size, size), body, after)
    function.begin(body)
    yield position.get()
    function.jump(after)
    function.begin(after)


def _first_reaching(key: Value, count: int, entry: Callable[[Value], Value]) -> Value:
    """The first of `count` rising entries that is at least `key`, or else `count`."""
    function = key.function
    low, high = Variable(function.index(0)), Variable(function.index(count))
    with function.repeat(lambda: low.get() < high.get()):
        middle = (low.get() + high.get()) >> 1
        is_before = entry(middle) < key
        low.set(function.select(is_before, middle + 1, low.get()))
        high.set(function.select(is_before, high.get(), middle))
    return low.get()


def _kept_if(condition: Value, vector: Value) -> Value:
    """`vector` or zeros. The mask comes from a table, as LLVM would make a select a branch."""
    function, words = vector.function, vector.bitcast(I32)
    masks = function.module.table(function, [0, -1], I32)
    mask = function.load(masks.offset(condition.cast(I64), I32), I32)
    return (words & mask).bitcast(vector.dtype)


class Task(NamedTuple):
    """Emits the work of one of `tasks`. The sparse matrix is `height` by `length`."""

    rows: Vector
    columns: Vector
    dtype: DType
    elements: int
    height: int
    length: int
    width: int  # Of the dense matrices.
    number: Value
    tasks: int

    @property
    def function(self) -> Function:
        return self.number.function

    # Dense matrices

    def _in_strips(self, work: Callable[[Sequence[_Piece]], None]) -> None:
        """Do `work` for as many columns at a time as the registers hold. Nothing is masked."""
        lanes = self.function.target.vector_bytes // self.dtype.itemsize
        rest = self.width % (step := _ACCUMULATORS * lanes)
        if self.width >= step:
            with self.function.loop(0, self.width - rest, step) as first:
                work([_Piece(first, step)])
        if rest:  # Its binary digits are the lengths of the vectors.
            digits = [1 << bit for bit in range(rest.bit_length()) if rest >> bit & 1]
            work([_Piece(self.function.index(self.width - rest % (2 * n)), n) for n in digits])

    def _place(self, matrix: Value, row: Value, piece: _Piece) -> Value:
        return matrix.offset(row * self.width + piece.first if self.width > 1 else row, self.dtype)

    def _load(self, matrix: Value, row: Value, pieces: Sequence[_Piece]) -> list[Value]:
        return [
            self.function.load(self._place(matrix, row, p), self.dtype, p.lanes) for p in pieces
        ]

    def _add(self, matrix: Value, row: Value, pieces: Sequence[_Piece], terms: list[Value]) -> None:
        for piece, old, term in zip(pieces, self._load(matrix, row, pieces), terms):
            self.function.store(self._place(matrix, row, piece), old + term)

    def _clear(self, matrix: Value, first: Value, last: Value) -> None:
        start = matrix.offset(first * self.width, self.dtype)
        self.function.clear(start, (last - first) * (self.width * self.dtype.itemsize))

    def _own_copy(self, copies: Value, spacing: int) -> Value:
        copy = copies.offset(self.number * spacing, self.dtype)
        self._clear(copy, self.function.index(0), self.function.index(self.height))
        return copy

    def _zeros(self, lengths: Iterable[int]) -> list[Variable]:
        return [Variable(self.function.constant(0, self.dtype, lanes)) for lanes in lengths]

    # Compressed rows or columns

    @contextlib.contextmanager
    def _segments(self, pointers: Vector, size: int) -> Iterator[tuple[Value, Value, Value]]:
        """Loop over the task's share of `size` segments, each with its range of elements.

        A segment counts as much as an element, so that empty ones are shared out too.
        """
        function = self.function

        def start_of(segment: Value, least: Value | int = 0) -> Value:
            start = function.intrinsic("smax", pointers.at(segment), least)
            return function.intrinsic("smin", start, self.elements)

        first, last = function.index(0), function.index(size)
        if self.tasks > 1:
            share = -(-(self.elements + size) // self.tasks)
            first, last = (
                _first_reaching(task * share, size, lambda at: start_of(at) + at)
                for task in (self.number, self.number + 1)
            )
        done = Variable(start_of(first))
        with function.loop(first, last) as segment:
            start = done.get()
            done.set(end := start_of(segment + 1, start))
            yield segment, start, end

    def compressed_rows(self, data: Vector, x: Value, result: Value) -> None:
        def strip(pieces: Sequence[_Piece]) -> None:
            with self._segments(self.rows, self.height) as (row, start, end):
                totals = self._zeros(each.lanes for each in pieces)
                with (
                    self.function.loop(start, end) as at,
                    _unless_padding(self.columns.at(at), self.length) as column,
                ):
                    value = data.at(at)
                    for total, factor in zip(totals, self._load(x, column, pieces)):
                        total.set(total.get() + value * factor)
                for piece, total in zip(pieces, totals):
                    self.function.store(self._place(result, row, piece), total.get())

        self._in_strips(strip)

    def compressed_columns(self, data: Vector, x: Value, copies: Value, spacing: int) -> None:
        result = self._own_copy(copies, spacing)

        def strip(pieces: Sequence[_Piece]) -> None:
            with self._segments(self.columns, self.length) as (column, start, end):
                factors = self._load(x, column, pieces)
                with (
                    self.function.loop(start, end) as at,
                    _unless_padding(self.rows.at(at), self.height) as row,
                ):
                    value = data.at(at)
                    self._add(result, row, pieces, [value * factor for factor in factors])

        self._in_strips(strip)

    # Lists of coordinates

    def _equal_share(self) -> tuple[Value, Value]:
        return self.number * self.elements / self.tasks, (
            self.number + 1
        ) * self.elements / self.tasks

    def listed(self, data: Vector, x: Value, copies: Value, spacing: int) -> None:
        result, (start, end) = self._own_copy(copies, spacing), self._equal_share()

        def strip(pieces: Sequence[_Piece]) -> None:
            with (
                self.function.loop(start, end) as at,
                _unless_padding(self.rows.at(at), self.height) as row,
                _unless_padding(self.columns.at(at), self.length) as column,
            ):
                value, factors = data.at(at), self._load(x, column, pieces)
                self._add(result, row, pieces, [value * factor for factor in factors])

        self._in_strips(strip)

    def _boundary(self, task: Value) -> tuple[Value, Value]:
        """The first row and the first element of a task, in a list that is taken to be sorted."""
        function, select = self.function, self.function.select
        highest = Variable(function.index(0))
        with function.loop(1, function.intrinsic("smin", task + 1, self.tasks)) as earlier:
            sample = self.rows.at(earlier * (self.elements // self.tasks))
            highest.set(function.intrinsic("smax", highest.get(), sample))
        row, is_end = function.intrinsic("smin", highest.get(), self.height), task.eq(self.tasks)
        element = select(task > 0, _first_reaching(row, self.elements, self.rows.at), 0)
        return select(is_end, self.height, row), select(is_end, self.elements, element)

    @contextlib.contextmanager
    def _in_order(self, row: Value, least: Value, limit: Value, give_up: str) -> Iterator[None]:
        """Run the block for a row in this range, skip it for padding, and else go to `give_up`."""
        function = self.function
        stray, body, after = function.label(), function.label(), function.label()
        function.branch(~_below(row - least, limit - least), stray, body, rare=True)
        function.begin(stray)
        function.branch(row < self.height, give_up, after)
        function.begin(body)
        yield
        function.jump(after)
        function.begin(after)

    def sorted_list(self, data: Vector, x: Value, result: Value, failures: Value) -> None:
        """Each element stores its row's sum so far, since the ends of rows cannot be predicted."""
        function, failed = self.function, failures.offset(self.number, I32)
        (first, start), (last, end) = map(self._boundary, (self.number, self.number + 1))
        function.store(failed, function.constant(1, I32))
        self._clear(result, first, last)
        done = function.label()

        def strip(pieces: Sequence[_Piece]) -> None:
            previous = Variable(first)
            # Masking a scalar would move it to an integer register and back.
            totals = self._zeros(4 if each.lanes == 1 else each.lanes for each in pieces)
            with function.loop(start, end) as at:
                row, before = self.rows.at(at), previous.get()
                with (
                    self._in_order(row, before, last, done),
                    _unless_padding(self.columns.at(at), self.length) as column,
                ):
                    previous.set(row)
                    value, factors = data.at(at), self._load(x, column, pieces)
                    for piece, total, factor in zip(pieces, totals, factors):
                        total.set(so_far := _kept_if(row.eq(before), total.get()) + value * factor)
                        place = self._place(result, row, piece)
                        function.store(place, so_far.shuffle(range(piece.lanes)))

        self._in_strips(strip)
        function.store(failed, function.constant(0, I32))
        function.jump(done)
        function.begin(done)

    # Elements of a dense product

    def _row_finder(self, start: Value) -> Callable[[Value], Value]:
        """What gives the row of each element in turn, from compressed rows."""
        function = self.function
        passed = Variable(_first_reaching(start + 1, self.height + 1, self.rows.at))

        def is_behind(at: Value) -> Value:
            next_start = self.rows.at(function.intrinsic("smin", passed.get(), self.height))
            return (next_start <= at) & (passed.get() <= self.height)

        def row_of(at: Value) -> Value:
            with function.repeat(lambda: is_behind(at)):
                passed.set(passed.get() + 1)
            return function.select(passed.get() > 0, passed.get() - 1, self.height)

        return row_of

    def sampled(self, left: Value, right: Value, result: Value, is_compressed: bool) -> None:
        function, (start, end) = self.function, self._equal_share()
        row_of = self._row_finder(start) if is_compressed else self.rows.at
        with function.loop(start, end) as at:
            total = Variable(function.constant(0, self.dtype))
            with (
                _unless_padding(row_of(at), self.height) as row,
                _unless_padding(self.columns.at(at), self.length) as column,
            ):

                def strip(pieces: Sequence[_Piece]) -> None:
                    factors = self._load(left, row, pieces), self._load(right, column, pieces)
                    total.set(total.get() + _sum_of_lanes(list(map(operator.mul, *factors))))

                self._in_strips(strip)
            function.store(result.offset(at, self.dtype), total.get())


def _sum_of_lanes(vectors: Sequence[Value]) -> Value:
    """The sum over vectors of rising lengths, each a power of two."""

    def folded(vector: Value, lanes: int) -> Value:
        while vector.lanes > lanes:
            vector = operator.add(*halves(vector))
        return vector

    return folded(functools.reduce(lambda a, b: folded(a, b.lanes) + b, vectors[::-1]), 1)
