"""Divides a scatter of many updates among tasks, so that no two write to one place.

- **By updates.** Each task takes some of the blocks into a private copy of the target, and the
  copies are combined at the end. This suits a small target, such as a histogram.
- **By planes.** Where many arrays share the indices, as under `vmap`, each task takes some of them.
- **By keys.** Each task owns a part of the target, and visits the blocks whose range of keys meets
  it. That is little extra work if the keys are nearly sorted, or if the rows are wide.

The choice depends on shapes and on the indices, and never on the number of threads. Whether indices
are sorted is measured, so no promise about them can change a result.

A large target with keys in no order affords no copies, and each part of it costs a pass over all
the keys. So unless its rows are costly, it has only as many parts as there are threads. That
changes no bits, as each element still gets its updates in their order.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from sunsu.engine.base.dtypes import BOOL, I32, I64, U32
from sunsu.engine.compiler.cpu.codegen import access
from sunsu.engine.compiler.cpu.codegen.access import Position
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value
from sunsu.engine.compiler.cpu.codegen.expressions import Evaluator, Point
from sunsu.engine.compiler.cpu.context import started_threads
from sunsu.engine.compiler.cpu.routines.scatter import BLOCK, DROPPED, BlockWriter, Share, Updates
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Buffer, Expr
from sunsu.engine.compiler.ir.statements import Branch, Routine, RoutineCall, Store, View
from sunsu.engine.compiler.lowering.layout import reshaped
from sunsu.engine.compiler.lowering.reductions import reduced
from sunsu.engine.compiler.lowering.state import (
    CHEAP,
    Lazy,
    Lowering,
    axes_of,
    loaded_buffers,
    positions,
)
from sunsu.engine.core import Shape

_FEWEST_ELEMENTS = 1 << 13  # Fewer do not repay the longer code, unless a loop repeats it.
_MOST_KEYS = 1 << 24
_TASK_CYCLES = 40_000
_MOST_TASKS = 64
_MOST_COPIES = 16  # Also the most tasks that may each look at every key.
_PASS_CYCLES = 12  # The work on an update beside which one more look at its key is negligible.
_SPACING = 32  # Elements. The parts of tasks are multiples of this, so as to share no cache line.

# By planes or by updates; by keys; or by keys if they turn out nearly sorted, and else by updates.
_Way: TypeAlias = Literal["fixed", "keys", "measured"]


class _Ranges(NamedTuple):
    """The least and the greatest key of each block, and 1 if tasks should divide the keys."""

    lowest: Buffer
    highest: Buffer
    by_keys: Buffer


class _Division(NamedTuple):
    """A scatter's tasks. With one copy and no `ranges`, they divide the planes."""

    updates: Updates
    tasks: int
    copies: int  # The target itself is the first.
    passes: int = 1  # The fewest parts of the target. Small ones stay in the cache.
    ranges: _Ranges | None = None
    threads: Buffer | None = None  # Their number, if keys in no order are divided among them.

    @property
    def blocks(self) -> int:
        return -(-self.updates.number.extent // BLOCK)

    @property
    def keys(self) -> int:
        window = sum((axis.extent - 1) * stride for axis, stride in self.updates.window)
        return self.updates.target.size - window

    @property
    def keys_each(self) -> int:
        return spaced(-(-self.keys // self.tasks))

    @property
    def inputs(self) -> list[Buffer]:
        nodes = ex.walk([self.updates.key, self.updates.value])
        loaded = (node.buffer for node in nodes if isinstance(node, ex.Load))
        return list(dict.fromkeys([*loaded, *(self.ranges or ()), *filter(None, [self.threads])]))

    def emit(self, function: Function, call: RoutineCall) -> None:
        inputs = self.inputs
        evaluator = Evaluator(function, dict(zip(inputs, call.pointers)).__getitem__, inline=True)
        evaluator.hoist([self.updates.key, self.updates.value], [Point()])
        is_alone = call.begin.number is not None  # One call does all the tasks, as in a block.
        with function.loop(call.begin, call.end) as task:
            if self.ranges is None and self.copies == 1:
                share, first, last = self._by_planes(task, call.pointers[-2])
            elif self.copies == 1:
                parts = function.index(1) if is_alone else self._parts(evaluator)
                share, first, last = self._by_keys(task, call.pointers[-2], parts)
            else:
                share, first, last = self._by_copies(evaluator, task, *call.pointers[-2:])
            with (
                function.loop(first, last) as block,
                function.when(self._meets(evaluator, share, block)),
            ):
                BlockWriter(evaluator, self.updates, share, block).write()

    def _by_planes(self, task: Value, target: Value) -> tuple[Share, Value, Value]:
        function = task.function
        first, last = (each * self.updates.planes / self.tasks for each in (task, task + 1))
        lowest, span = (function.constant(each, I32) for each in (0, self.keys))
        share = Share(lowest, span, target, (first, last) if self.tasks > 1 else None)
        return share, function.index(0), function.index(self.blocks)

    def _divides_keys(self, evaluator: Evaluator) -> Value:
        if self.ranges is None:
            return evaluator.function.constant(False, BOOL)
        return evaluator.function.load(evaluator.address(self.ranges.by_keys), I32).ne(0)

    def _parts(self, evaluator: Evaluator) -> Value:
        function = evaluator.function
        if self.threads is None:
            return function.index(self.tasks)
        threads = function.load(evaluator.address(self.threads), I64)
        wanted = function.intrinsic("smax", threads, self.passes)
        passes = function.intrinsic("smin", wanted, min(self.tasks, _MOST_COPIES))
        return function.select(self._divides_keys(evaluator), self.tasks, passes)

    def _by_keys(self, task: Value, target: Value, parts: Value) -> tuple[Share, Value, Value]:
        """If there are fewer parts than tasks, the busy tasks are evenly spread among the idle."""
        function = task.function
        part, following = (each * parts / self.tasks for each in (task, task + 1))
        span = ((self.keys - 1) / (parts * _SPACING) + 1) * _SPACING
        share = Share((part * span).cast(I32), span.cast(I32), target)
        return share, function.index(0), (following - part) * self.blocks

    def _by_copies(
        self, evaluator: Evaluator, task: Value, target: Value, spare: Value
    ) -> tuple[Share, Value, Value]:
        """A task's share and its range of blocks. Its copy, if it has one, is cleared."""
        function, select = evaluator.function, evaluator.function.select
        by_keys = self._divides_keys(evaluator)
        copy, following = (each * self.copies / self.tasks for each in (task, task + 1))
        first, last = (each * self.blocks / self.copies for each in (copy, following))
        is_private = ~by_keys & (copy > 0) & copy.ne(following)
        size, dtype = spaced(self.updates.target.size), self.updates.target.dtype
        target = select(is_private, spare.offset((copy - 1) * size, dtype), target)
        with function.when(is_private), function.loop(0, size, _SPACING) as at:
            place = Position(at, lanes=tuple(range(_SPACING)))
            access.write(target, Buffer(dtype, size), place, self.updates.neutral(function), None)
        lowest = select(by_keys, task.cast(I32) * self.keys_each, 0)
        span = select(by_keys, function.constant(self.keys_each, I32), self.keys)
        share = Share(lowest, span, target)
        return share, select(by_keys, 0, first), select(by_keys, self.blocks, last)

    def _meets(self, evaluator: Evaluator, share: Share, block: Value) -> Value:
        """Whether a block may have keys in `share`."""
        if self.ranges is None:
            return evaluator.function.constant(True, BOOL)
        lowest, highest = (
            evaluator.function.load(evaluator.address(each).offset(block, I32), I32)
            for each in (self.ranges.lowest, self.ranges.highest)
        )
        return (highest >= share.lowest) & (lowest < share.lowest + share.span)


def spaced(size: int) -> int:
    return -(-size // _SPACING) * _SPACING


def power_of_two_within(number: int, most: int) -> int:
    return 1 << (min(max(number, 1), most).bit_length() - 1)


def _measured_ranges(lowering: Lowering, division: _Division, always: bool) -> _Ranges:
    """These are plain kernels, so they leave a loop in which the indices do not change."""
    updates, shape = division.updates, (division.blocks, BLOCK)
    block, offset = positions(shape)
    start = ex.clamped(ex.index([(block, BLOCK)]), updates.number.extent - BLOCK)
    key = ex.substitute(updates.key, {updates.number: ex.index([(start, 1), (offset, 1)])})
    # Without its sign, a dropped key is never the least.
    unsigned = reduced(lowering, Lazy(shape, ex.converted(key, U32)), [1], "minimum")
    highest = reduced(lowering, Lazy(shape, key), [1], "maximum")
    by_keys: Expr = ex.const(1, I32)
    if not always:
        span = ex.op("subtract", I32, highest.expr, ex.converted(unsigned.expr, I32))
        total = reduced(lowering, Lazy(highest.shape, ex.converted(span, I64)), [0], "add")
        # Each part of the target that a block spans costs another visit.
        allowed = (division.blocks // 2 + division.tasks) * division.keys_each
        by_keys = ex.converted(ex.op("less", BOOL, total.expr, ex.const(allowed, I64)), I32)
    return _Ranges(*map(lowering.dense, (unsigned, highest, Lazy((), by_keys))))


def _counted_threads(lowering: Lowering) -> Buffer:
    """They are counted before the tasks start, so that all of those see one number."""

    def emit(function: Function, call: RoutineCall) -> None:
        function.store(call.pointers[0], started_threads(function, call.context))

    lowering.append(Routine("count threads", [], [count := Buffer(I64, 1)], emit))
    return count


def _combine_copies(lowering: Lowering, division: _Division, spare: Buffer) -> None:
    target, combine = division.updates.target, str(division.updates.combine)
    shape = (division.copies - 1, target.size)
    copies = ex.load(spare, ex.index(zip(positions(shape), (spaced(target.size), 1))))
    with lowering.nested() as block:
        total = reduced(lowering, Lazy(shape, copies), [0], combine)
        place = ex.index([(positions(total.shape)[0], 1)])
        lowering.append(lowering.kernel(total.shape, Store(target, place, total.expr, combine)))
    if division.ranges is None:
        lowering.block.extend(block)
    else:
        lowering.append(Branch(division.ranges.by_keys, [block, []]))


def _flattened(lowering: Lowering, shape: Shape, batch_rank: int, store: Store) -> Updates:
    """A store over `shape`, with one axis for the whole batch."""
    batch, count = shape[:batch_rank], math.prod(shape[:batch_rank])
    key = ex.index([(store.index, 1)], dtype=I32)
    if store.mask is not None:
        key = ex.op("select", I32, store.mask, key, ex.const(DROPPED, I32))
    corner = [*positions(batch), *[ex.index(())] * (len(shape) - batch_rank)]
    keys = reshaped(lowering, Lazy(batch, Lazy(shape, key).at(corner)), (count,))
    values = reshaped(lowering, Lazy(shape, store.value), (count, *shape[batch_rank:]))
    number, *window = axes_of(values.shape)
    strides = sorted(((a, ex.stride_of(store.index, a) or 0) for a in window), key=lambda p: -p[1])
    return Updates(store.buffer, number, keys.at([number]), values.expr, strides, store.combine)


def suits_blocks(lowering: Lowering, operand: Lazy, updates: Lazy, starts: Sequence[Lazy]) -> bool:
    """Whether `scatter_in_blocks` should take these updates."""
    count = math.prod(updates.shape[: len(updates.shape) - len(operand.shape)])
    is_few = updates.size < _FEWEST_ELEMENTS and not lowering.is_nested
    if count <= BLOCK or is_few or operand.size >= 2**30:
        return False
    # Keys may have to be stored, which must not take far more memory than the program has in use.
    sizes = (buffer.size for each in (updates, *starts) for buffer in loaded_buffers(each.expr))
    return count <= _MOST_KEYS or count <= max(sizes, default=0)


def _cycles(updates: Updates, lanes: int) -> int:
    size = updates.number.extent * ex.extent_of(axis for axis, _ in updates.window)
    rows = size // updates.row_length
    vectors, rest = divmod(updates.row_length, lanes)
    pieces = vectors + rest.bit_count()
    return rows * (1 + 2 * pieces) + size * updates.value.cost // (2 * lanes)


def _divided(updates: Updates, cycles: int) -> tuple[_Division, _Way]:
    tasks = power_of_two_within(cycles // _TASK_CYCLES, _MOST_TASKS)
    enough = min(tasks, _MOST_COPIES)
    if updates.planes >= enough:
        return _Division(updates, min(tasks, updates.planes), 1), "fixed"
    # Clearing and combining an element of a copy takes about half a cycle.
    affordable = cycles // (8 * updates.target.size) if updates.may_regroup else 1
    copies = power_of_two_within(min(affordable, updates.number.extent // BLOCK), enough)
    if copies == enough:
        return _Division(updates, copies, copies), "fixed"
    if updates.is_wide:
        passes = power_of_two_within(cycles // updates.number.extent // _PASS_CYCLES, enough)
        return _Division(updates, enough, 1, passes), "keys" if passes == enough else "measured"
    return _Division(updates, tasks, copies), "measured"


def _settled_keys(lowering: Lowering, updates: Updates) -> Expr:
    count = updates.number.extent
    keys = Lazy((count,), ex.substitute(updates.key, {updates.number: ex.axis(0, count)}))
    return lowering.settle(keys).at([updates.number])


def scatter_in_blocks(lowering: Lowering, shape: Shape, batch_rank: int, store: Store) -> None:
    """Make a store at each position of `shape`. Its windows must coincide or be disjoint."""
    updates, target = _flattened(lowering, shape, batch_rank, store), store.buffer
    lanes = lowering.target.vector_bytes // max(target.dtype.itemsize, 4)
    cycles, row = _cycles(updates, lanes), updates.row_length
    division, way = _divided(updates, cycles)

    # Long formulas are better off in a kernel, if here they would lack threads or lanes.
    may_be_serial = way == "measured" and division.copies < 4 and not updates.is_wide
    if updates.value.cost > 4 * CHEAP and (may_be_serial or row > 1 and row % lanes):
        values = Lazy((updates.number.extent, *shape[batch_rank:]), updates.value)
        updates = updates._replace(value=lowering.settle(values).expr)
    is_long = updates.key.cost > 3 * CHEAP
    if is_long and updates.window or way != "fixed" and (is_long or updates.is_wide):
        updates = updates._replace(key=_settled_keys(lowering, updates))  # They are read often.
    division = division._replace(updates=updates)
    if way != "fixed":
        division = division._replace(ranges=_measured_ranges(lowering, division, way == "keys"))
    if way == "measured" and division.copies == 1:
        division = division._replace(threads=_counted_threads(lowering))

    spare = Buffer(target.dtype, (division.copies - 1) * spaced(target.size))
    inputs = [View(each, ex.index(()), (each.size,), (1,)) for each in division.inputs]
    routine = Routine("scatter", inputs, [target, spare], division.emit, division.tasks, cycles)
    routine.sources = tuple(lowering.fused | {lowering.source})
    lowering.append(routine)
    if division.copies > 1:
        _combine_copies(lowering, division, spare)
