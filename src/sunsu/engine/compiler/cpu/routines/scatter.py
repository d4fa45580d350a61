"""Code for a scatter of many updates, which computes them as it goes, a block at a time.

An update's key is where its window starts in the target. A task lists the updates of a block whose
keys are its own, and applies those in order. Single elements are computed in vectors first, and
where neighbours share a key, as in a segment sum, each run of them is combined in registers.
`lowering/scatters.py` decides which blocks and keys each task has.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sunsu.engine.base.dtypes import BOOL, F32, F64, I32, I64, U32
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.cpu.codegen import access
from sunsu.engine.compiler.cpu.codegen.access import Position
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.codegen.expressions import Evaluator, Point
from sunsu.engine.compiler.cpu.maths.formats import Element
from sunsu.engine.compiler.cpu.routines.compaction import grouped, grouping_lanes, mask_bits
from sunsu.engine.compiler.ir.expr import Axis, Buffer, Expr
from sunsu.engine.primitives.reductions import identity

BLOCK = 512  # Updates. What a task notes about a block stays in the first cache.
DROPPED = -1  # The key of an update that is out of bounds.
_UNROLLED = 4
_SAMPLE = 32  # The keys of a block that decide whether it has runs.
_SHORTEST_RUN = 3  # On average. Shorter ones are quicker to apply one by one.
_STRETCH = 16  # The values of a run that are combined in one step.


class Updates(NamedTuple):
    """`target[key + sum(stride * axis)] = combine(that, value)`, for each `number` in turn."""

    target: Buffer
    number: Axis
    key: Expr  # An int32 that depends on no other axis. Windows with different keys are disjoint.
    value: Expr
    window: Sequence[tuple[Axis, int]]  # Axes with their strides, the longest stride first.
    combine: str | None

    @property
    def row_length(self) -> int:
        """How many elements of a window are consecutive in the target."""
        return self.window[-1][0].extent if self.window and self.window[-1][1] == 1 else 1

    @property
    def is_wide(self) -> bool:
        """Whether a row fills a cache line."""
        return self.row_length * self.value.dtype.itemsize >= 64

    @property
    def planes(self) -> int:
        """The extent of the window's first axis, unless that is the row."""
        return self.window[0][0].extent if len(self.window) > (self.row_length > 1) else 1

    @property
    def may_regroup(self) -> bool:
        """Whether the order of combining them only changes the rounding, and that slightly."""
        dtype = self.value.dtype
        if dtype.kind == "c":
            return self.combine == "add"
        return self.combine is not None and (dtype.itemsize >= 4 or dtype.kind in "biu")

    def neutral(self, function: Function) -> Element:
        dtype = self.value.dtype
        keeps_signs = self.combine == "add" and dtype.kind == "f"
        number = -0.0 if keeps_signs else identity(str(self.combine), dtype)
        return maths.constant(function, number, dtype)


class Share(NamedTuple):
    """The keys that a task applies, and the memory that stands for the target."""

    lowest: Value
    span: Value
    destination: Value
    planes: tuple[Value, Value] | None = None  # Its range on the first axis of the window.

    def has(self, keys: Value) -> Value:
        return (keys - self.lowest).bitcast(U32) < self.span.bitcast(U32)


class BlockWriter:
    """Emits the work on one block."""

    def __init__(self, evaluator: Evaluator, updates: Updates, share: Share, block: Value) -> None:
        self.evaluator, self.function = evaluator, evaluator.function
        self.updates, self.share = updates, share
        self.lanes = self.function.target.vector_bytes // I32.itemsize
        # The last block starts early, so as to be whole. It skips what the one before has done.
        self.start = self.function.intrinsic("smin", block * BLOCK, updates.number.extent - BLOCK)
        self.skipped = (block * BLOCK - self.start).cast(I32)
        self.chosen = self.function.scratch((BLOCK + self.lanes) * I32.itemsize)

    def write(self) -> None:
        if self.updates.row_length > 1:
            self._rows()
        else:
            self._elements()

    def _computed(self, expr: Expr, point: Point, at: Value, lanes: int = 1) -> Element:
        """`expr` for the updates from `at` on, counted within the block."""
        position = _run(self.start + at, lanes)
        with self.evaluator.scope():
            return self.evaluator.value(expr, point.at(self.updates.number, position))

    def _choose(self, wanted: Callable[[Value, Value], Value]) -> Value:
        """List and count the updates for which `wanted(first, numbers)` holds in its lane."""
        function, lanes = self.function, grouping_lanes(self.function.target, I32)
        count, numbers = Variable(function.index(0)), Variable(function.vector(range(lanes), I32))
        with function.loop(0, BLOCK, lanes) as at:
            mask = wanted(at, numbers.get())
            function.store(self.chosen.offset(count.get(), I32), grouped(numbers.get(), mask))
            count.set(count.get() + function.intrinsic("ctpop", mask_bits(mask)))
            numbers.set(numbers.get() + lanes)
        return count.get()

    def _nest(
        self,
        window: Sequence[tuple[Axis, int]],
        point: Point,
        pointer: Value,
        body: Callable[[Point, Value], None],
    ) -> None:
        """Loops over axes of the window, which move `pointer` along."""
        with self.evaluator.scope():
            self.evaluator.hoist([self.updates.value], [point])
            if not window:
                return body(point, pointer)
            (axis, stride), dtype = window[0], self.updates.target.dtype
            planes = self.share.planes if axis is self.updates.window[0][0] else None
            with self.function.loop(*planes or (0, axis.extent)) as at:
                moved = pointer.offset(at * stride, dtype)
                self._nest(window[1:], point.at(axis, Position(at)), moved, body)

    def _apply(self, pointer: Value, position: Position, value: Element) -> None:
        target, combine = self.updates.target, self.updates.combine
        if combine is not None:
            old = access.read(pointer, target, position, None)
            value = self.evaluator.apply(combine, target.dtype, old, value)
        access.write(pointer, target, position, value, None)

    # Windows with rows, along which the lanes lie

    def _rows(self) -> None:
        function, updates = self.function, self.updates

        def wanted(at: Value, numbers: Value) -> Value:
            keys = self._computed(updates.key, Point(), at, numbers.lanes)
            return self.share.has(keys) & (numbers >= self.skipped)

        with function.loop(0, self._choose(wanted)) as entry:
            at = _entry(self.chosen, entry)
            key = self._computed(updates.key, Point(), at)
            point = Point().at(updates.number, Position(self.start + at))
            pointer = self.share.destination.offset(key, updates.target.dtype)
            self._nest(updates.window[:-1], point, pointer, self._row)

    def _row(self, point: Point, pointer: Value) -> None:
        """Whole steps of two vectors, and then the rest in powers of two, so as to need no mask."""
        axis = self.updates.window[-1][0]

        def piece(start: Value, lanes: int) -> None:
            position = _run(start, lanes)
            with self.evaluator.scope():
                value = self.evaluator.value(self.updates.value, point.at(axis, position))
            self._apply(pointer, position, value)

        width = 2 * self.function.target.vector_bytes // max(self.updates.value.dtype.itemsize, 4)
        done = axis.extent - axis.extent % width if axis.extent >= 2 * width else 0
        if done:
            with self.function.loop(0, done, width) as start:
                piece(start, width)
        while done < axis.extent:
            lanes = 1 << ((axis.extent - done).bit_length() - 1)
            piece(self.function.index(done), lanes)
            done += lanes

    # Single elements, with the lanes across updates

    def _elements(self) -> None:
        function, updates, lanes = self.function, self.updates, self.lanes
        held = Buffer(updates.value.dtype, BLOCK + _STRETCH)
        values = function.scratch(held.nbytes)
        all_keys = function.scratch(BLOCK * I32.itemsize)
        keys, takes_all = self._own_keys(all_keys)
        has_runs = self._has_runs(all_keys)  # Not of its own, or bits would depend on the share.
        takes_all &= ~has_runs
        count = Variable(function.index(0))
        with function.when(~takes_all):
            count.set(self._choose_ends(keys, has_runs))

        def apply_one(pointer: Value, at: Value) -> None:
            place = Position(_entry(keys, at))
            self._apply(pointer, place, access.read(values, held, Position(at), None))

        def apply_all(point: Point, pointer: Value) -> None:
            with function.loop(0, BLOCK, lanes) as at:
                value = self._computed(updates.value, point, at, lanes)
                access.write(values, held, _run(at, lanes), value, None)
            with function.when(takes_all), function.loop(0, BLOCK, _UNROLLED) as at:
                for step in range(_UNROLLED):
                    apply_one(pointer, at + step)
            with function.when(~has_runs), function.loop(0, count.get()) as entry:
                apply_one(pointer, _entry(self.chosen, entry))
            if has_runs.number is None:
                with function.when(has_runs):
                    self._apply_runs(pointer, keys, values, count.get())

        self._nest(updates.window, Point(), self.share.destination, apply_all)

    def _own_keys(self, all_keys: Value) -> tuple[Value, Value]:
        """The block's keys, with those of others dropped, and whether it has none of those."""
        function, lanes = self.function, self.lanes
        keys = function.scratch((BLOCK + 1) * I32.itemsize)
        dropped, signs = function.constant(DROPPED, I32), Variable(function.constant(0, I32, lanes))
        with function.loop(0, BLOCK, lanes) as at:
            found = self._computed(self.updates.key, Point(), at, lanes)
            function.store(all_keys.offset(at, I32), found.splat(lanes))
            own = function.select(self.share.has(found), found, dropped).splat(lanes)
            function.store(keys.offset(at, I32), own)
            signs.set(signs.get() | own)
        function.store(keys.offset(BLOCK, I32), dropped)
        if self.updates.number.extent % BLOCK:
            with function.loop(0, self.skipped.cast(I64)) as at:
                function.store(keys.offset(at, I32), dropped)
        return keys, ~(signs.get() < 0).any() & self.skipped.eq(0)

    def _has_runs(self, keys: Value) -> Value:
        """Whether it pays to combine the neighbours that share a key, judging by the last few."""
        # Integers combine so quickly that waiting for the one before costs little.
        if self.updates.combine is None or self.updates.value.dtype not in (F32, F64):
            return self.function.constant(False, BOOL)
        last = (keys.offset(BLOCK - _SAMPLE - n, I32) for n in (0, 1))
        own, earlier = (self.function.load(each, I32, _SAMPLE) for each in last)
        changes = mask_bits(own.ne(earlier) | own.eq(DROPPED))
        return self.function.intrinsic("ctpop", changes) <= _SAMPLE // _SHORTEST_RUN

    def _choose_ends(self, keys: Value, has_runs: Value) -> Value:
        """Choose the last update of each run, or else all that are not dropped."""
        function = self.function
        hidden = function.select(has_runs, function.constant(0, I32), DROPPED)  # Has all bits set.

        def wanted(at: Value, numbers: Value) -> Value:
            own, following = (
                function.load(keys.offset(at + n, I32), I32, numbers.lanes) for n in (0, 1)
            )
            return own.ne(following | hidden)

        return self._choose(wanted)

    def _apply_runs(self, pointer: Value, keys: Value, values: Value, count: Value) -> None:
        function, dtype = self.function, self.updates.value.dtype
        combine = functools.partial(self.evaluator.apply, str(self.updates.combine), dtype)
        start, neutral = Variable(function.index(0)), self.updates.neutral(function)
        with function.loop(0, count) as entry:
            last = _entry(self.chosen, entry)
            key, total = _entry(keys, last), Variable(neutral.splat(_STRETCH // 2))
            with function.loop(start.get(), last + 1, _STRETCH, entered=True) as at:
                beyond = function.vector(range(_STRETCH), I32) > (last - at).cast(I32)
                stretch = function.load(values.offset(at, dtype), dtype, _STRETCH)
                parts = halves(function.select(beyond, neutral, stretch))
                total.set(combine(total.get(), combine(*parts)))
            result = total.get()
            while result.lanes > 1:
                result = combine(*halves(result))
            with function.when(key >= 0):
                self._apply(pointer, Position(key), result)
            start.set(last + 1)


def _run(start: Value, lanes: int) -> Position:
    return Position(start, lanes=tuple(range(lanes)) if lanes > 1 else None)


def _entry(numbers: Value, at: Value) -> Value:
    return numbers.function.load(numbers.offset(at, I32), I32).cast(I64)


def halves(vector: Value) -> tuple[Value, Value]:
    middle = vector.lanes // 2
    return vector.shuffle(range(middle)), vector.shuffle(range(middle, vector.lanes))
