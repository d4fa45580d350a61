"""Code for one kernel: the loops of its schedule around its stores."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from sunsu.engine.base.dtypes import BOOL, F32, F64, I32, I64
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.cpu.codegen import access
from sunsu.engine.compiler.cpu.codegen.access import Position
from sunsu.engine.compiler.cpu.codegen.builder import Pair, Value, Variable
from sunsu.engine.compiler.cpu.codegen.expressions import Evaluator, Point
from sunsu.engine.compiler.cpu.codegen.polling import return_if_stopped
from sunsu.engine.compiler.cpu.maths.formats import Element
from sunsu.engine.compiler.ir.expr import Axis, Expr, Op
from sunsu.engine.compiler.ir.statements import Kernel, Store
from sunsu.engine.primitives.reductions import identity

_SHORT_BODY = 12  # Instructions. A longer body is not written twice just to save it a mask.

Part = TypeVar("Part", Value, Variable)
Body = Callable[[list[Point]], None]


class Rows(NamedTuple):
    """A task's part of the split axis. Its length is a multiple of `grain`."""

    begin: Value
    end: Value
    grain: int


class Poll(NamedTuple):
    """The loop that looks for Ctrl-C at each step."""

    axis: Axis
    context: Value


def _parts(element: Element) -> Sequence[Value]:
    return element if isinstance(element, Pair) else (element,)


def _map_parts(function: Callable[[Part], Value], parts: Sequence[Part]) -> Element:
    values = [function(part) for part in parts]
    return Pair(*values) if len(values) == 2 else values[0]


def _is_harmless(node: Expr) -> bool:
    """Whether undefined lanes can pass through: it neither branches, divides nor gathers."""
    return node.cost - sum(operand.cost for operand in node.operands) <= 2


class _KernelWriter(Evaluator):
    def __init__(
        self, outer: Evaluator, kernel: Kernel, rows: Rows | None, poll: Poll | None
    ) -> None:
        super().__init__(outer.function, outer.address, outer.inline)
        self.known, self.poll = outer.known, poll
        assert kernel.schedule is not None
        self.kernel, self.schedule = kernel, kernel.schedule
        self.ranges = {} if rows is None else {self.schedule.split: rows}
        self.resumed: Value | None = None  # Whether the sums go on from what is in memory.
        self.roots = [expr for store in kernel.stores for expr in store.expressions]
        self.sums = [store for store in kernel.stores if store.combine and kernel.reduce_axes]
        self.names = {store: load for load, store in kernel.forwarded.items()}
        self.totals: dict[tuple[Store, int], list[Variable]] = {}
        # LLVM takes apart any vector whose length is no power of two. A loop that steps by 48
        # therefore uses three vectors of 16.
        self.lanes = self.live_lanes = self.schedule.width & -self.schedule.width

    def write(self) -> None:
        schedule, start = self.schedule, Point()
        if not schedule.loops and schedule.vector:
            grid = list(itertools.product(*(range(axis.extent) for axis in schedule.vector)))
            self.live_lanes = len(grid)
            if all(map(_is_harmless, self.kernel.nodes)) and self._has_fixed_stores():
                self.wanted_lanes = len(grid)
            grid += grid[-1:] * (self.lanes - len(grid))  # Spare lanes repeat the last position.
            for axis, lanes in zip(schedule.vector, zip(*grid)):
                start = start.at(axis, Position(lanes=lanes))
        kept_loops, kept_copies = (
            [axis for axis in axes if axis not in self.kernel.reduce_axes]
            for axes in (schedule.loops, schedule.unrolled)
        )
        points = self._unroll([start], kept_copies)
        if schedule.stretch is None:
            return self._nest(kept_loops, points, self._reduce)
        axis, length = schedule.stretch
        with self.function.loop(0, axis.extent, length) as begin:
            end = self.function.intrinsic("smin", begin + length, axis.extent)
            self.ranges[axis], self.resumed = Rows(begin, end, 1), begin > 0
            self._nest(kept_loops, points, self._reduce)

    def _has_fixed_stores(self) -> bool:
        terms = (term for store in self.kernel.stores for term, _ in store.index.affine[0])
        plain = all(store.mask is None for store in self.kernel.stores)
        return plain and all(isinstance(term, Axis) or not term.axes for term in terms)

    def _unroll(self, points: list[Point], axes: Sequence[Axis]) -> list[Point]:
        for axis in axes:
            points = [p.at(axis, Position(offset=k), k) for p in points for k in range(axis.extent)]
        return points

    # Loops

    def _nest(self, axes: Sequence[Axis], points: list[Point], body: Body) -> None:
        if not axes:
            return body(points)
        axis = axes[0]
        self.hoist(self.roots, points)
        whole = Rows(self.function.index(0), self.function.index(axis.extent), axis.extent)
        rows = self.ranges.get(axis, whole)

        def inner(moved: list[Point]) -> None:
            if self.poll is not None and axis is self.poll.axis:
                return_if_stopped(self.function, self.poll.context)
            with self.scope():
                self._nest(axes[1:], moved, body)

        if axis in self.schedule.vector:
            self._vector_loop(axis, rows, points, inner)
        elif self.schedule.tile and axis is self.schedule.tile[0]:
            self._tile_loop(axis, rows, points, inner)
        else:
            with self.function.loop(rows.begin, rows.end, entered=True) as counter:
                inner([point.at(axis, Position(counter)) for point in points])

    def _vector_loop(self, axis: Axis, rows: Rows, points: list[Point], body: Body) -> None:
        function, width = self.function, self.schedule.width
        lanes, starts = tuple(range(self.lanes)), range(0, width, self.lanes)
        dtype = I32 if axis.extent < 2**31 else I64

        def step(position: Position, left: int | Value | None = None) -> None:
            """One iteration, in which only `left` positions remain if that is given."""
            moved = []
            for start in starts:
                mask = None
                if isinstance(left, Value):
                    mask = function.vector([start + lane for lane in lanes], dtype) < left
                elif left is not None and left < start + self.lanes:
                    mask = function.vector(lanes, I32) < function.opaque(left - start, I32)
                here = Position(position.base, position.offset + start, lanes)
                copy = start if len(starts) > 1 else None
                moved += [point._replace(mask=mask).at(axis, here, copy) for point in points]
            body(moved)

        ragged, is_static = rows.grain % width, rows.end.number is not None
        if self.schedule.overlaps:
            with function.loop(rows.begin, rows.end, width, entered=True) as counter:
                return step(Position(self._held_back(counter, axis, width)))
        if is_static and (axis.extent <= width or ragged and self._has_short_body()):
            if axis.extent - ragged == width:
                step(Position())
            elif axis.extent > width:
                with function.loop(0, axis.extent - ragged, width) as counter:
                    step(Position(counter))
            if ragged:
                step(Position(offset=axis.extent - ragged), ragged)
            return
        with function.loop(rows.begin, rows.end, width, entered=True) as counter:
            step(Position(counter), (rows.end - counter).cast(dtype) if ragged else None)

    def _held_back(self, counter: Value, axis: Axis, step: int) -> Value:
        ragged = axis.extent % step
        return self.function.intrinsic("smin", counter, axis.extent - step) if ragged else counter

    def _has_short_body(self) -> bool:
        limit = _SHORT_BODY if self.function.target.has_cheap_masks else 4 * _SHORT_BODY
        return self.kernel.cost <= limit and not self.schedule.tile

    def _tile_loop(self, axis: Axis, rows: Rows, points: list[Point], body: Body) -> None:
        """Several rows at once. Those past the end repeat the last, which only wastes work."""
        assert self.schedule.tile is not None
        height = self.schedule.tile[1]
        ragged = rows.grain % height and not self.schedule.overlaps
        self.tile = self.schedule.tile if self.schedule.overlaps else None
        with self.function.loop(rows.begin, rows.end, height, entered=True) as counter:
            first = self._held_back(counter, axis, height) if self.schedule.overlaps else counter
            places = [Position(first, row) for row in range(height)]
            if ragged:
                last = rows.end - 1
                places[1:] = [
                    Position(self.function.intrinsic("smin", counter + row, last))
                    for row in range(1, height)
                ]
            # Row by row, so that few broadcast elements are live at once.
            body([each.at(axis, place, row) for row, place in enumerate(places) for each in points])

    # Stores

    def _reduce(self, points: list[Point]) -> None:
        """All that happens at one position of the axes that are not reduced."""
        reduce_axes = self.kernel.reduce_axes
        for store, (number, point) in itertools.product(self.sums, enumerate(points)):
            start = _parts(self._identity(store))
            if self.resumed is not None:
                mask = self.resumed if point.mask is None else self.resumed & point.mask
                position = self.position(store.index, point)
                held = access.read(self.address(store.buffer), store.buffer, position, mask)
                start = _parts(held)
            self.totals[store, number] = [Variable(each.splat(self.lanes)) for each in start]
        summed = [axis for axis in self.schedule.loops if axis in reduce_axes]
        self._nest(summed, points, self._body)
        for store, (number, point) in itertools.product(self.sums, enumerate(points)):
            total = _map_parts(Variable.get, self.totals[store, number])
            if not reduce_axes.isdisjoint(self.schedule.vector):
                total = self._across_lanes(store, total)
            self._store(store._replace(combine=None), total, point)

    def _body(self, points: list[Point]) -> None:
        summed = [axis for axis in self.schedule.unrolled if axis in self.kernel.reduce_axes]
        for number, start in enumerate(points):
            for point in self._unroll([start], summed):
                # Every load precedes every store, as a buffer may be updated in place.
                pending = []
                for store in self.kernel.stores:
                    if (store, number) in self.totals:
                        self._accumulate(store, self.totals[store, number], point)
                        continue
                    pending.append((store, self.value(store.value, point)))
                    if store in self.names:
                        self.known[point.key(self.names[store])] = pending[-1][1]
                for store, value in pending:
                    if store.kept:
                        self._store(store, value, point)

    def _accumulate(self, store: Store, variables: list[Variable], point: Point) -> None:
        term, dtype, total = store.value, store.value.dtype, _map_parts(Variable.get, variables)
        product = isinstance(term, Op) and term.name == "multiply" and dtype in (F32, F64)
        if product and store.combine == "add":
            factors = [self.value(factor, point) for factor in term.operands]
            updated = self.function.multiply_add(factors[0], factors[1], total)
        else:
            updated = self.apply(str(store.combine), dtype, total, self.value(term, point))
        if point.mask is not None and not self.kernel.reduce_axes.isdisjoint(self.schedule.vector):
            updated = self.apply("select", dtype, point.mask, updated, total)
        for variable, part in zip(variables, _parts(updated)):
            variable.set(part)

    def _across_lanes(self, store: Store, total: Element) -> Element:
        """Combine the lanes by halving, in an order that depends on their number alone."""

        def lanes(picks: range) -> Element:
            return _map_parts(lambda part: part.shuffle(picks), _parts(total))

        operation, dtype, count = str(store.combine), store.value.dtype, self.lanes
        if self.live_lanes < count:
            live = self.function.vector([lane < self.live_lanes for lane in range(count)], BOOL)
            total = self.apply("select", dtype, live, total, self._identity(store))
        while count > 1:
            count //= 2
            halves = lanes(range(count)), lanes(range(count, 2 * count))
            total = self.apply(operation, dtype, *halves)
        return total

    def _identity(self, store: Store) -> Element:
        dtype = store.value.dtype
        return maths.constant(self.function, identity(str(store.combine), dtype), dtype)

    def _store(self, store: Store, value: Element, point: Point) -> None:
        position, pointer = self.position(store.index, point), self.address(store.buffer)
        mask = self.mask(store.mask, position, point)

        def write(mask: Value | None) -> None:
            result = value
            if store.combine:
                old = access.read(pointer, store.buffer, position, mask)
                result = self.apply(store.combine, store.buffer.dtype, old, value)
            access.write(pointer, store.buffer, position, result, mask)

        if mask is not None and mask.lanes == 1:
            with self.function.when(mask):
                write(None)
        else:
            write(mask)


def write_kernel(
    evaluator: Evaluator, kernel: Kernel, rows: Rows | None = None, poll: Poll | None = None
) -> None:
    """Emit `kernel`, or one task's rows of it, into the evaluator's function."""
    _KernelWriter(evaluator, kernel, rows, poll).write()
