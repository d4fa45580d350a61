"""Gathers kernels that work on the same rows into tasks for the thread pool.

A task takes one block of rows through all the kernels of its group, while those rows are in the
cache. Arrays that never leave the group shrink to one block each. That is how a softmax, or a
layer of a network with its activation, makes a single pass over memory.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import SMALL, Axis, Buffer, Expr
from sunsu.engine.compiler.ir.rewriting import rewriter
from sunsu.engine.compiler.ir.statements import (
    Block,
    Kernel,
    Routine,
    Statement,
    Store,
    Tasks,
    flattened,
)
from sunsu.engine.compiler.passes.memory import Allocator
from sunsu.engine.compiler.passes.schedule import scheduled
from sunsu.engine.compiler.target import Target
from sunsu.engine.core.forking import cached_property

_TASK_CYCLES = 16_000  # Less work than twice this does not pay for waking another thread.
_LONG_TASK_CYCLES = 8 * _TASK_CYCLES  # A member with few rows may not make tasks longer than this.
_MOST_TASKS = 64  # Unless the cache needs more.
_TASK_BYTES = 192 << 10
_LOCAL_BYTES = 768 << 10
_TWIN_BYTES = 2 << 20
_MOST_DEFERRED = 24
_MANY_ROWS = 32
_MANY_STEPS = 4  # Beside which one more, with some of its lanes idle, costs little.
_MOST_MEMBERS = 48


class _Accesses(NamedTuple):
    reads: set[Buffer]
    writes: set[Buffer]

    def add(self, other: "_Accesses") -> None:
        self.reads.update(other.reads)
        self.writes.update(other.writes)

    def hazards(self, other: "_Accesses") -> set[Buffer]:
        """The buffers that make the order of the two matter."""
        return self.writes & other.reads | self.writes & other.writes | self.reads & other.writes


class _Member:
    """A kernel or routine, and the buffers of which row r touches only the r-th part.

    A buffer may be several planes, as the components of a field are, that are each divided so.
    `planes` has their number, or 0 for a buffer that is used in any other way.
    """

    def __init__(self, statement: Kernel | Routine) -> None:
        self.statement = statement
        self.accesses = _Accesses(*statement.accesses())
        self.homes = self.accesses.reads | self.accesses.writes
        self.planes: dict[Buffer, int] = {}
        self.reductions: list[Store] = []  # Those that run over the split axis.
        self.may_be_ragged = True  # Whether a task can end within a step of `grain` rows.
        if isinstance(statement, Routine):
            self.rows, self.cycles = statement.rows, statement.cycles
            self.least, self.grain = 1, statement.grain
            whole = [v.buffer for v in statement.inputs if math.prod(v.shape) == v.buffer.size]
            partial = {view.buffer.home for view in statement.inputs if view.buffer not in whole}
            for buffer in (*whole, *statement.outputs):
                self.planes[buffer.home] = int(statement.by_rows and buffer.home not in partial)
            return
        schedule = statement.schedule
        assert schedule is not None and schedule.split is not None
        self.axis = axis = schedule.split
        self.rows = ex.extent_of(schedule.divided)
        self.cycles, self.least = schedule.cycles, schedule.least_rows
        self.grain = schedule.width if axis in schedule.vector else 1
        if schedule.tile and schedule.tile[0] is axis:
            self.grain = schedule.tile[1]
        self.may_be_ragged = type(statement) is Kernel and not schedule.tile
        if axis in statement.reduce_axes:
            self.reductions = [store for store in statement.stores if store.combine]
        if schedule.overlaps and axis.extent % self.grain:
            return  # Its last step reaches back into the rows of another task.
        for access in statement.memory_accesses:
            home = access.buffer.home
            _note(self.planes, home, _planes_of(access.index, schedule.divided, home.size))

    def touched_bytes(self) -> dict[Buffer, int]:
        """What its tasks together touch of each buffer. A loop's step may use only a slice."""
        if isinstance(self.statement, Routine):
            return {home: home.nbytes for home, count in self.planes.items() if count}
        touched = dict.fromkeys(self.homes, 0)
        for access in self.statement.memory_accesses:
            home = access.buffer.home
            touched[home] += ex.extent_of(access.index.axes) * home.dtype.itemsize
        return {home: min(nbytes, home.nbytes) for home, nbytes in touched.items()}

    def from_outermost(self) -> "_Member":
        """The same kernel with its rows numbered through the outer loops, if it allows that."""
        kernel = self.statement
        if isinstance(kernel, Routine) or kernel.ordered or self.reductions or self.least > 1:
            return self
        schedule = kernel.schedule
        if schedule is None or schedule.tile:
            return self
        outer = schedule.loops[: schedule.loops.index(self.axis)]
        if not outer or not {*outer, self.axis}.isdisjoint(schedule.vector):
            return self
        return _Member(kernel.with_schedule(schedule._replace(outer=outer)))

    def variants(self) -> Iterator["_Member"]:
        """Itself, and then the same kernel divided in each other way that it allows."""
        yield self
        kernel = self.statement
        if isinstance(kernel, Routine) or kernel.ordered or self.reductions or self.least > 1:
            return
        schedule = kernel.schedule
        if schedule is None or schedule.tile and not schedule.overlaps:
            return
        if (whole := self.from_outermost()) is not self:
            yield whole
        if self.rows >= _MANY_ROWS and self.axis not in schedule.vector:
            return  # A long outer loop keeps its rows whole.
        for axis in schedule.loops:
            if axis is not self.axis and axis not in kernel.reduce_axes:
                yield _Member(kernel.with_schedule(schedule._replace(split=axis)))


@ex.remembered
def _planes_of(index: Expr, axes: tuple[Axis, ...], size: int) -> int:
    """How many planes an index sees in `size` elements, each divided into rows by `axes`, or 0."""
    stride = plane = ex.stride_of(index, axes[-1]) or 0
    for axis in axes[::-1]:
        plane *= axis.extent * (ex.stride_of(index, axis) == plane)
    if plane <= 0 or size % plane:
        return 0
    terms, offset = index.affine
    in_row = [(term, step) for term, step in terms if step % plane and term not in axes]
    low, high = ex.index(in_row, offset % plane).bounds
    return size // plane if low >= 0 and high < stride else 0


def _note(planes: dict[Buffer, int], buffer: Buffer, count: int) -> None:
    planes[buffer] = count if planes.get(buffer, count) == count else 0


class _Waiting:
    """A statement that has no place yet. Many groups in turn may consider it."""

    def __init__(self, statement: Statement) -> None:
        self.statement, self.member = statement, None
        if isinstance(statement, Kernel) and statement.schedule and statement.schedule.split:
            self.member = _Member(statement)
        if isinstance(statement, Routine) and statement.rows > 1:
            self.member = _Member(statement)
        self.may_move = isinstance(statement, Kernel | Routine)

    @property
    def is_tiled_sum(self) -> bool:
        each = self.statement
        return isinstance(each, Kernel) and bool(
            each.reduce_axes and each.schedule and each.schedule.tile
        )

    @cached_property
    def accesses(self) -> _Accesses:
        return self.member.accesses if self.member else _Accesses(*self.statement.accesses())


class _Group:
    def __init__(self, first: _Member) -> None:
        self.members: list[_Member] = []
        self.parts = first.rows
        self.accesses = _Accesses(set(), set())
        self.planes: dict[Buffer, int] = {}
        self.add(first)

    def add(self, member: _Member) -> None:
        self.members.append(member)
        self.parts = math.gcd(self.parts, member.rows)
        self.accesses.add(member.accesses)
        for home in member.homes:
            _note(self.planes, home, member.planes.get(home, 0))

    def accepts(self, member: _Member) -> bool:
        def aligned(buffer: Buffer) -> bool:
            return 0 < self.planes.get(buffer, 0) == member.planes.get(buffer, 0)

        if len(self.members) >= _MOST_MEMBERS:
            return False
        hazards = self.accesses.hazards(member.accesses)
        if not all(map(aligned, hazards)) or not any(map(aligned, member.planes)):
            return False
        parts = math.gcd(self.parts, member.rows)
        cycles = sum(each.cycles for each in self.members)
        are_plain = type(member.statement) is type(self.members[0].statement) is Kernel
        if are_plain and self.parts < min(member.rows, 16):  # It would have more tasks by itself.
            cycles += member.cycles
            return parts == self.parts and cycles <= parts * _LONG_TASK_CYCLES
        if parts >= min(self.parts, 16):
            return True
        return parts == member.rows and cycles <= parts * _LONG_TASK_CYCLES

    def has_twin_of(self, member: _Member) -> bool:
        """Whether it repeats the latest routine on other arrays, as the components of a field do.

        Together they wait for the threads once, and a kernel that reads them all can follow them.
        Their results then exist at the same time, so they must be small.
        """
        last, new = self.members[-1].statement, member.statement
        if not isinstance(last, Routine) or not isinstance(new, Routine):
            return False
        alike = (last.name, last.rows, last.cycles) == (new.name, new.rows, new.cycles)
        is_small = sum(each.nbytes for each in self.accesses.writes) <= _TWIN_BYTES
        has_room = is_small and len(self.members) < _MOST_MEMBERS
        return alike and has_room and not self.accesses.hazards(member.accesses)

    def step(self) -> int:
        """How many parts one task takes."""
        cycles = sum(member.cycles for member in self.members)
        count = min(cycles // _TASK_CYCLES, _MOST_TASKS)
        count = max(count, self._working_set() // _TASK_BYTES, 1)
        step, grain = -(-self.parts >> (count.bit_length() - 1)), 1
        for member in self.members:
            rows_per_part = member.rows // self.parts
            step = max(step, min(-(-member.least // rows_per_part), -(-self.parts // 2)))
            whole = member.grain // math.gcd(member.grain, rows_per_part)
            is_long = rows_per_part >= _MANY_STEPS * member.grain
            if not (member.may_be_ragged and is_long and whole > step):  # Tasks matter more.
                grain = math.lcm(grain, whole)
        return -(-step // grain) * grain

    def _working_set(self) -> int:
        """The most bytes that two neighbouring members touch, counting all rows."""
        touched = [member.touched_bytes() for member in self.members]
        return max(
            sum([max(x.get(home, 0), y.get(home, 0)) for home in x | y])
            for x, y in zip(touched, [{}, *touched])
        )

    def statements(self, mentions: Counter[Buffer], target: Target) -> Iterator[Statement]:
        tasks = Tasks([member.statement for member in self.members], self.parts, self.step())
        if tasks.count == 1:
            yield from tasks.members
            return
        self._keep_local(tasks, mentions)
        yield tasks
        for store in (store for member in self.members for store in member.reductions):
            # A small result is stored as a whole vector, which must not reach the next task's.
            partial = Buffer(store.buffer.dtype, tasks.count * store.buffer.capacity)
            tasks.partials[store.buffer] = partial
            yield scheduled(_combine_partials(store, partial, tasks.count), target)

    def _keep_local(self, tasks: Tasks, mentions: Counter[Buffer]) -> None:
        """Move to the task's own memory the buffers that only this group uses, and only by rows."""
        uses = Counter(home for member in self.members for home in member.homes)
        remaining, memory = uses.copy(), Allocator()
        for member in self.members:
            for home in dict.fromkeys(each.home for each in member.statement.writes):
                private = home.role == "temporary" and uses[home] == mentions[home]
                fresh = remaining[home] == uses[home] and home not in member.accesses.reads
                nbytes = home.nbytes // self.parts * tasks.step
                fits = memory.peak + nbytes <= _LOCAL_BYTES or memory.has_room(nbytes)
                if private and fresh and fits and home.size > SMALL and self.planes[home]:
                    tasks.local[home] = memory.take(home, nbytes)
            remaining.subtract(member.homes)
            for home in member.homes.intersection(tasks.local):
                if not remaining[home]:
                    memory.release(home)
        tasks.local_bytes = memory.peak
        tasks.planes = {home: self.planes[home] for home in tasks.local if self.planes[home] > 1}
        for number, member in enumerate(self.members):
            if isinstance(member.statement, Kernel) and not member.homes.isdisjoint(tasks.planes):
                tasks.members[number] = _with_short_planes(member.statement, tasks)


def _with_short_planes(kernel: Kernel, tasks: Tasks) -> Kernel:
    """`kernel`, for local buffers in which each plane is only as long as one task's part of it."""

    def moved(buffer: Buffer, index: Expr) -> Expr:
        if buffer.home not in tasks.planes:
            return index
        plane = buffer.size // tasks.planes[buffer.home]
        lost, (terms, offset) = plane - plane // tasks.parts * tasks.step, index.affine
        steps = [
            (term, step if step % plane else step - step // plane * lost) for term, step in terms
        ]
        return ex.index(steps, offset - offset // plane * lost)

    def reloaded(node: Expr) -> Expr:
        if not isinstance(node, ex.Load):
            return node
        return ex.load(node.buffer, moved(node.buffer, node.index), node.mask)

    rewritten = rewriter(reloaded)
    stores = (
        store._replace(
            index=moved(store.buffer, rewritten(store.index)),
            value=rewritten(store.value),
            mask=store.mask and rewritten(store.mask),
        )
        for store in kernel.stores
    )
    return replace(kernel, stores=tuple(stores))


def _combine_partials(store: Store, partial: Buffer, count: int) -> Kernel:
    size = store.buffer.size
    axes = (ex.axis(1, count), ex.axis(0, size)) if size > 1 else (ex.axis(0, count),)
    value = ex.load(partial, ex.index(zip(axes, (partial.size // count, 1))))
    total = Store(store.buffer, ex.index((axis, 1) for axis in axes[1:]), value, store.combine)
    return Kernel(axes, (total,), reduce_axes=frozenset(axes[:1]))


def _grow(group: _Group, pending: list[_Waiting], done: Block) -> None:
    """Add the following statements that fit. The rest go before the group, or wait until after."""
    deferred: list[_Waiting] = []
    later = _Accesses(set(), set())
    while pending and len(deferred) < _MOST_DEFERRED and pending[-1].may_move:
        waiting = pending.pop()
        own, member = waiting.accesses, waiting.member
        free = not later.hazards(own)
        related = free and member and not member.homes.isdisjoint(group.planes)
        is_brief = not member or not related and member.cycles < _TASK_CYCLES // 4  # As a mask is.
        if related and member and (fit := next(filter(group.accepts, member.variants()), None)):
            group.add(fit)
        elif free and member and group.has_twin_of(member):
            group.add(member)
        elif free and is_brief and not group.accesses.hazards(own):
            done.append(waiting.statement)
        else:
            deferred.append(waiting)
            later.add(own)
    pending.extend(reversed(deferred))


def _group_block(block: Block, mentions: Counter[Buffer], target: Target) -> None:
    pending, done = list(map(_Waiting, reversed(block))), list[Statement]()
    # A product gives each thread one range of its arrays. Kernels that do the same with them, and
    # with what they make of them, find their data in that thread's cache.
    products = (each.member for each in pending if each.member and each.is_tiled_sum)
    in_ranges = {home for each in products for home, count in each.planes.items() if count < 2}
    while pending:
        waiting = pending.pop()
        for inner in waiting.statement.blocks:
            _group_block(inner, mentions, target)
        if waiting.member:
            first = waiting.member
            if not in_ranges.isdisjoint(first.homes):
                first = first.from_outermost()
                in_ranges |= first.accesses.writes
            group = _Group(first)
            _grow(group, pending, done)
            done.extend(group.statements(mentions, target))
        else:
            done.append(waiting.statement)
    block[:] = done


def group_kernels(block: Block, target: Target) -> None:
    homes = ({buffer.home for buffer in each.buffers} for each in flattened(block))
    mentions = Counter(home for each in homes for home in each)
    _group_block(block, mentions, target)
