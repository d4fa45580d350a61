"""When each buffer holds a value that is still needed, as spans of the program's text.

Statement number n reads at time 2n and writes at time 2n + 1. Spans take room in proportion to the
program, where a table of who is live beside whom would be square in a loop's carries.
"""

import bisect
import operator
from collections import Counter
from typing import NamedTuple

from sunsu.engine.compiler.ir.expr import Buffer
from sunsu.engine.compiler.ir.statements import (
    Block,
    Branch,
    Copy,
    Kernel,
    Procedure,
    Repetition,
    Statement,
    flattened,
)

_first = operator.itemgetter(0)


class Write(NamedTuple):
    time: int
    copied: Buffer | None  # The source, if the statement is a `Copy`.


class Life:
    """The times at which some memory is written, and the inclusive spans in which it is needed."""

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.spans: list[tuple[int, int]] = []  # In order, and disjoint.

    def covers(self, time: int) -> bool:
        number = bisect.bisect_right(self.spans, time, key=_first)
        return number > 0 and time <= self.spans[number - 1][1]

    def writes_within(self, start: int, end: int) -> range:
        """The positions in `writes` of those from `start` to `end`."""
        return range(
            bisect.bisect_left(self.writes, start, key=_first),
            bisect.bisect_right(self.writes, end, key=_first),
        )

    def add_write(self, write: Write) -> None:
        bisect.insort(self.writes, write, key=_first)

    def add_span(self, start: int, end: int) -> None:
        low = bisect.bisect_left(self.spans, start, key=operator.itemgetter(1))
        high = bisect.bisect_right(self.spans, end, key=_first)
        if low < high:
            start, end = min(start, self.spans[low][0]), max(end, self.spans[high - 1][1])
        self.spans[low:high] = [(start, end)]


def _may_overwrite(statement: Statement, written: Buffer, source: Buffer) -> bool:
    """Whether each element of `source` is read only just before the same one is written."""
    if not isinstance(statement, Kernel) or statement.ordered:
        return isinstance(statement, Copy)
    stores = [store for store in statement.stores if store.buffer is written]
    place = stores[0].index
    if len(stores) > 1 or stores[0].combine or len(place.axes) < len(statement.axes):
        return False
    return all(load.index is place for load in statement.loads if load.buffer is source)


class Liveness:
    """The `lives` of some of a procedure's buffers, found in one walk from its end to its start."""

    def __init__(self, procedure: Procedure, buffers: set[Buffer]) -> None:
        self.buffers = buffers
        self.lives = {buffer: Life() for buffer in buffers}
        self.times = {each: 2 * number for number, each in enumerate(flattened(procedure.body))}
        self._births: dict[Buffer, int] = {}
        for statement, time in self.times.items():
            for buffer in statement.writes:
                self._births.setdefault(buffer, time)
        self._now = 2 * len(self.times)
        self._open: dict[Buffer, int] = {}  # What is live now, and where its span ends.
        self._revive(buffers.intersection(procedure.outputs))
        self._walk(procedure.body)
        self._kill(set(self._open), -1)

    def _revive(self, buffers: set[Buffer]) -> None:
        for buffer in buffers:
            self._open.setdefault(buffer, self._now)

    def _kill(self, buffers: set[Buffer], start: int) -> None:
        for buffer in buffers:
            if (end := self._open.pop(buffer)) >= start:
                self.lives[buffer].add_span(start, end)

    def _live_among(self, buffers: set[Buffer]) -> set[Buffer]:
        return {buffer for buffer in buffers if buffer in self._open}

    def _mentioned(self, block: Block) -> set[Buffer]:
        return self.buffers.intersection(b for each in flattened(block) for b in each.buffers)

    def _walk(self, block: Block) -> None:
        for statement in reversed(block):
            if isinstance(statement, Branch):
                self._branch(statement)
            elif isinstance(statement, Repetition):
                self._loop(statement)
            else:
                self._step(statement)
            self._now = self.times[statement] - 1

    def _branch(self, branch: Branch) -> None:
        """Each option starts from what is live after the branch. Only one will run."""
        wanted: set[Buffer] = set()
        replaced: Counter[Buffer] = Counter()
        for option in reversed(branch.options):
            mentioned = self._mentioned(option)
            after = self._live_among(mentioned)
            self._walk(option)
            before = self._live_among(mentioned)
            wanted |= before
            replaced.update(after - before)
            self._kill(before - after, self._now + 1)
            self._revive(after)
        always = {each for each, count in replaced.items() if count == len(branch.options)}
        self._kill(always, self._now + 1)
        self._revive(wanted)

    def _loop(self, loop: Repetition) -> None:
        """What comes from outside is needed by the next iteration, or after the last."""
        start = self.times[loop]
        outside = {each for each in self._mentioned([loop]) if self._births.get(each, -1) < start}
        for block in reversed(loop.blocks):
            self._revive(outside)
            self._walk(block)
        self._revive(outside)

    def _step(self, statement: Statement) -> None:
        time, is_copy = self.times[statement], isinstance(statement, Copy)
        writes = self.buffers.intersection(statement.writes)
        self._now = time + 1
        self._revive(writes)
        for buffer in writes:
            self.lives[buffer].add_write(Write(time + 1, statement.reads[0] if is_copy else None))
        self._kill({each for each in writes if is_copy or self._births[each] == time}, time + 1)
        for source in self.buffers.intersection(statement.reads):
            rivals = (each for each in writes if each.nbytes == source.nbytes)
            is_over = all(_may_overwrite(statement, each, source) for each in rivals)
            self._open.setdefault(source, time if is_over else time + 1)
