"""Code for one kernel: the loops of its schedule around its stores."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from sunsu.engine.base.dtypes import BOOL, F32, F64, I32, I64, KINDS, U64
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.cpu.codegen import contents
from sunsu.engine.compiler.cpu.codegen.access import Position
from sunsu.engine.compiler.cpu.codegen.builder import Pair, Value, Variable
from sunsu.engine.compiler.cpu.codegen.expressions import Evaluator, Point
from sunsu.engine.compiler.cpu.codegen.interior import Interior, interior_of
from sunsu.engine.compiler.cpu.codegen.polling import return_if_stopped
from sunsu.engine.compiler.cpu.codegen.rows import Rows, runs
from sunsu.engine.compiler.cpu.codegen.wrapping import WrappingEvaluator
from sunsu.engine.compiler.cpu.maths.floats import join
from sunsu.engine.compiler.cpu.maths.formats import Element
from sunsu.engine.compiler.ir.calls import better_called
from sunsu.engine.compiler.ir.expr import (
    Axis,
    Buffer,
    Expr,
    Op,
    load,
    power_of_two_above,
    stride_of,
)
from sunsu.engine.compiler.ir.statements import Kernel, Store
from sunsu.engine.primitives.reductions import identity

_SHORT_BODY = 12  # Instructions. A longer body is not written twice just to save it a mask.

Part = TypeVar("Part", Value, Variable)
Body = Callable[[list[Point]], None]
Emit = Callable[[], None]


class Poll(NamedTuple):
    """The loop that looks for Ctrl-C at each step."""

    axis: Axis
    context: Value


class _Write(NamedTuple):
    """A store that is ready to be made."""

    store: Store
    value: Element
    point: Point


def _parts(element: Element) -> Sequence[Value]:
    return element if isinstance(element, Pair) else (element,)


def _map_parts(function: Callable[[Part], Value], parts: Sequence[Part]) -> Element:
    values = [function(part) for part in parts]
    return Pair(*values) if len(values) == 2 else values[0]


def _is_harmless(node: Expr) -> bool:
    """Whether undefined lanes can pass through: it neither branches, divides nor gathers."""
    return node.own_cost <= 2


def _angles(kernel: Kernel) -> set[tuple[Expr, ...]]:
    """The operands of both a sine and a cosine, which take nearly all the same steps."""
    long = [
        n for n in kernel.nodes if n.own_cost > 2 and n.dtype in (F32, F64) and isinstance(n, Op)
    ]
    sines, cosines = ({n.operands for n in long if n.name == name} for name in ("sin", "cos"))
    return sines & cosines


class _KernelWriter(WrappingEvaluator):
    def __init__(
        self, outer: Evaluator, kernel: Kernel, rows: Rows | None, poll: Poll | None
    ) -> None:
        super().__init__(outer.function, outer.address, outer.inline)
        self.known, self.poll = outer.known, poll
        self.called, self.angles = better_called(kernel, outer.function.target), _angles(kernel)
        assert kernel.schedule is not None
        self.kernel, self.schedule = kernel, kernel.schedule
        self.ranges = {} if rows is None else {self.schedule.split: rows}
        self.roots = [expr for store in kernel.stores for expr in store.expressions]
        self.sums = [store for store in kernel.stores if store.combine and kernel.reduce_axes]
        self.totals: dict[tuple[Buffer, int], list[Variable]] = {}
        self.is_whole: Value | None = None  # Whether a step that has a mask uses all its lanes.
        self.tail: list[int] = []  # The lanes that it uses otherwise, if those are known.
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
        if not (schedule.outer and self.ranges):
            return self._nest(kept_loops, points, self._reduce)
        with runs(schedule, self.ranges[schedule.split]) as run, self.scope():
            if self.poll is not None and self.poll.axis in schedule.outer:
                return_if_stopped(self.function, self.poll.context)
            self.ranges[schedule.split] = run.rows
            for axis, place in run.places.items():
                points = [point.at(axis, Position(place)) for point in points]
            self._nest(kept_loops[len(schedule.outer) :], points, self._reduce)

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
        lanes, starts = self._lane_order(axis), range(0, width, self.lanes)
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
        can_redo = ragged and is_static and axis.extent > width and self._may_redo(axis)
        if self.schedule.overlaps or can_redo:
            with function.loop(rows.begin, rows.end, width, entered=True) as counter:
                return step(Position(self._held_back(counter, axis, width)))
        avoids_masks = not function.target.has_cheap_masks
        if avoids_masks and is_static and len(starts) == 1:
            self.tail = [number for number, lane in enumerate(lanes) if lane < ragged]
        has_tail = ragged and self._has_short_body() and not interior_of(self.kernel, False)
        if is_static and (axis.extent <= width or has_tail):
            if axis.extent - ragged == width:
                step(Position())
            elif axis.extent > width:
                with function.loop(0, axis.extent - ragged, width) as counter:
                    step(Position(counter))
            if ragged:
                step(Position(offset=axis.extent - ragged), ragged)
            return
        with function.loop(rows.begin, rows.end, width, entered=True) as counter:
            left = (rows.end - counter).cast(dtype) if ragged else None
            if left is not None and avoids_masks:
                self.is_whole = left >= width
            step(Position(counter), left)
        self.is_whole = None

    def _lane_order(self, axis: Axis) -> tuple[int, ...]:
        """The position that each lane takes. It is in order, unless the kernel is mostly complex.

        AVX2 parts two registers of complex numbers with one shuffle each, if the halves of the
        result may stay crossed. The first and the last lane keep their places.
        """
        accesses = [each for each in self.kernel.memory_accesses if axis in each.index.axes]
        pairs = [each.buffer.dtype.itemsize for each in accesses if KINDS[each.buffer.dtype] == "c"]
        plain = all(stride_of(each.index, axis) == 1 for each in accesses)
        crosses = self.function.target.vector_bytes == 32 and 2 * len(pairs) > len(accesses)
        if (
            self.schedule.tile
            or not (plain and crosses)
            or self.lanes < 4 * (run := 16 // max(pairs))
        ):
            return tuple(range(self.lanes))
        firsts = (first + run * k for first in range(0, self.lanes, 4 * run) for k in (0, 2, 1, 3))
        return tuple(first + lane for first in firsts for lane in range(run))

    def _may_redo(self, axis: Axis) -> bool:
        """Whether a ragged last step can start early instead, and do some positions again."""
        kernel = self.kernel
        if axis in kernel.reduce_axes or kernel.ordered:
            return False
        adds = any(store.combine for store in kernel.stores) and not kernel.reduce_axes
        return not adds and set.isdisjoint(*kernel.accesses())

    def _held_back(self, counter: Value, axis: Axis, step: int) -> Value:
        ragged = axis.extent % step
        return self.function.intrinsic("smin", counter, axis.extent - step) if ragged else counter

    def _has_short_body(self) -> bool:
        limit = _SHORT_BODY if self.function.target.has_cheap_masks else 4 * _SHORT_BODY
        return self.kernel.cost <= limit and not self.schedule.tile

    def _tile_loop(self, axis: Axis, rows: Rows, points: list[Point], body: Body) -> None:
        """Several rows at once, so that loads can be transposed. The last step starts early."""
        assert self.schedule.tile is not None
        self.tile, height = self.schedule.tile, self.schedule.tile[1]
        with self.function.loop(rows.begin, rows.end, height, entered=True) as counter:
            first = self._held_back(counter, axis, height)
            places = [Position(first, row) for row in range(height)]
            body([each.at(axis, place, row) for row, place in enumerate(places) for each in points])

    # Stores

    def _reduce(self, points: list[Point]) -> None:
        """All that happens at one position of the axes that are not reduced."""
        reduce_axes = self.kernel.reduce_axes
        for store, number in itertools.product(self.sums, range(len(points))):
            start = _parts(self._identity(store))
            self.totals[store.buffer, number] = [Variable(each.splat(self.lanes)) for each in start]
        summed = [axis for axis in self.schedule.loops if axis in reduce_axes]
        self._nest(summed, points, self._body)
        for store, (number, point) in itertools.product(self.sums, enumerate(points)):
            total = _map_parts(Variable.get, self.totals[store.buffer, number])
            if not reduce_axes.isdisjoint(self.schedule.vector):
                total = self._across_lanes(store, total)
            self._store([_Write(store._replace(combine=None), total, point)])

    def _body(self, points: list[Point]) -> None:
        interior = interior_of(self.kernel, self.is_whole is not None)
        inside = None if interior is None else self._is_inside(interior, points[0])
        if interior is None or inside is None:
            return self._evaluate(self.kernel.stores, points)

        def without_masks() -> None:
            self.unbroken, whole = interior.wraps, self.is_whole is not None
            self._evaluate(interior.stores, [p._replace(mask=None) if whole else p for p in points])
            self.unbroken = ()

        self._either(inside, without_masks, lambda: self._evaluate(self.kernel.stores, points))

    def _either(self, condition: Value, usual: Emit, rare: Emit) -> None:
        function = self.function
        *labels, after = (function.label() for _ in range(3))
        function.branch(~condition, labels[1], labels[0], rare=True)
        for label, emit in zip(labels, (usual, rare)):
            function.begin(label)
            with self.scope():
                emit()
            function.jump(after)
        function.begin(after)

    def _is_inside(self, interior: Interior, point: Point) -> Value | None:
        """Whether all lanes of this step are in the interior. None if there is nothing to test."""
        tests = [] if self.is_whole is None else [self.is_whole]
        for index, allowed in interior.ranges.items():
            place = self.position(index, point)
            low, high = min(place.lanes or (0,)), max(place.lanes or (0,))
            lowest = Position(place.base, place.offset + low - allowed.start)
            room = max(len(allowed) - (high - low), 0)
            tests.append(lowest.value(self.function, I64).bitcast(U64) < room)
        for wrap in interior.wraps:
            place = self.unwrapped(wrap, point)
            last = Position(place.base, place.offset + (place.lanes or (0,))[-1])
            tests.append(last.value(self.function, I64).bitcast(U64) < wrap.params["extent"])
        return functools.reduce(operator.and_, tests) if tests else None

    def _evaluate(self, stores: Sequence[Store], points: list[Point]) -> None:
        summed = [axis for axis in self.schedule.unrolled if axis in self.kernel.reduce_axes]
        woven: dict[Store, list[_Write]] = {}
        for number, start in enumerate(points):
            for point in self._unroll([start], summed):
                # Every load precedes every store, as a buffer may be updated in place.
                pending = []
                for store in stores:
                    if totals := self.totals.get((store.buffer, number)):
                        self._accumulate(store, totals, point)
                        continue
                    pending.append(_Write(store, self.value(store.value, point), point))
                    if (name := load(store.buffer, store.index)) in self.kernel.forwarded:
                        self.known[point.key(name)] = pending[-1].value
                for each in (each for each in pending if each.store.kept):
                    if self._interleaves(each.store):
                        woven.setdefault(each.store, []).append(each)
                    else:
                        self._store([each])
        for writes in woven.values():
            self._store(writes)

    def _interleaves(self, store: Store) -> bool:
        """Whether the unrolled copies of a store fill the gaps between each other's lanes."""
        schedule = self.schedule
        if store.combine or store.mask or schedule.tile or not (schedule.loops and schedule.vector):
            return False
        span = 1
        for axis in schedule.unrolled[::-1]:
            if stride_of(store.index, axis) != span:
                return False
            span *= axis.extent
        return 1 < span == stride_of(store.index, schedule.vector[0]) and not self.kernel.ordered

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

    def _store(self, writes: Sequence[_Write]) -> None:
        """Make one store, or several that `_interleaves` allows as one of whole vectors."""
        store, value, point = writes[0]
        position, pointer = self.position(store.index, point), self.address(store.buffer)
        mask = self.mask(store.mask, position, point)
        is_ragged = mask is not None and mask is point.mask
        if len(writes) > 1:
            value, position, mask = self._woven(writes, position, mask)

        def write(
            mask: Value | None, result: Element = value, position: Position = position
        ) -> None:
            if store.combine:
                old = contents.read(pointer, store.buffer, position, mask)
                result = self.apply(store.combine, store.buffer.dtype, old, result)
            contents.write(pointer, store.buffer, position, result, mask)

        def write_part() -> None:
            if self.tail and position.lanes and not position.vectors:
                return write(None, *self._without_spare_lanes(value, position))
            write(mask)

        # Without mask registers, a masked store takes as long as dozens of plain ones.
        if mask is not None and mask.lanes == 1:
            with self.function.when(mask):
                write(None)
        elif is_ragged and self.is_whole is not None:
            self._either(self.is_whole, lambda: write(None), write_part)
        elif is_ragged:
            write_part()
        else:
            write(mask)

    def _without_spare_lanes(self, value: Element, position: Position) -> tuple[Element, Position]:
        """A store of the ragged step, in which the lanes past the end repeat one that is not."""
        lanes = position.lanes or ()
        picks = [n if n % self.lanes in self.tail else 0 for n in range(len(lanes))]
        value = _map_parts(lambda part: part.splat(len(lanes)).shuffle(picks), _parts(value))
        return value, position._replace(lanes=tuple(lanes[pick] for pick in picks))

    def _woven(
        self, writes: Sequence[_Write], first: Position, mask: Value | None
    ) -> tuple[Element, Position, Value | None]:
        """The copies of a store as one long vector. The last is repeated up to a power of two."""
        last, count = len(writes) - 1, power_of_two_above(len(writes))
        numbers = [min(number, last) for number in range(count)]
        columns = list(zip(*(_parts(writes[number].value) for number in numbers)))
        joined = [join([part.splat(self.lanes) for part in column]) for column in columns]
        lanes = tuple(lane + number for number in numbers for lane in first.lanes or ())
        value = Pair(*joined) if len(joined) == 2 else joined[0]
        return value, first._replace(lanes=lanes), None if mask is None else join([mask] * count)


def write_kernel(
    evaluator: Evaluator, kernel: Kernel, rows: Rows | None = None, poll: Poll | None = None
) -> None:
    """Emit `kernel`, or one task's rows of it, into the evaluator's function."""
    _KernelWriter(evaluator, kernel, rows, poll).write()
