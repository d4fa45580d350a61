"""Gives each temporary buffer a place: a stack slot that can become registers, or part of an arena.

Buffers whose lives do not overlap share their part of the arena.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from sunsu.engine.compiler.ir.expr import Axis, Buffer
from sunsu.engine.compiler.ir.statements import (
    Block,
    Branch,
    Kernel,
    Outlined,
    Repetition,
    Statement,
    flattened,
)

ALIGNMENT = 64
STACK_SLOT_BYTES = 512


class Allocator:
    """Hands out offsets, always the lowest that fits."""

    def __init__(self) -> None:
        self.peak = 0
        self._gaps: list[tuple[int, int]] = []  # (start, end), in order and never adjacent.
        self._taken: dict[Buffer, tuple[int, int]] = {}

    def has_room(self, nbytes: int) -> bool:
        return any(end - start >= nbytes for start, end in self._gaps)

    def take(self, owner: Buffer, nbytes: int) -> int:
        nbytes = -(-nbytes // ALIGNMENT) * ALIGNMENT
        start = self.peak
        for number, (low, high) in enumerate(self._gaps):
            if high - low >= nbytes or high == self.peak:
                start = low
                self._gaps[number : number + 1] = [(low + nbytes, high)] * (low + nbytes < high)
                break
        self.peak = max(self.peak, start + nbytes)
        self._taken[owner] = start, start + nbytes
        return start

    def release(self, owner: Buffer) -> None:
        start, end = self._taken.pop(owner)
        number = bisect.bisect(self._gaps, (start, end))
        if number < len(self._gaps) and self._gaps[number][0] == end:
            end = self._gaps.pop(number)[1]
        if number and self._gaps[number - 1][1] == start:
            number -= 1
            start = self._gaps.pop(number)[0]
        self._gaps.insert(number, (start, end))


class MemoryPlan(NamedTuple):
    """Temporaries that have no offset live on the stack, where LLVM can make them registers."""

    offsets: dict[Buffer, int]
    arena_bytes: int


def _addressed(statement: Statement) -> Iterable[Buffer]:
    """What LLVM cannot keep in registers: buffers passed to a call, or indexed by data."""
    if isinstance(statement, Repetition) and statement.addresses:
        is_divided = any(isinstance(each, Outlined) for each in flattened([statement]))
        return [statement.addresses] * is_divided
    if isinstance(statement, Branch | Repetition):
        return ()
    if not (isinstance(statement, Kernel) and statement.is_inline):
        return statement.buffers
    return (
        access.buffer
        for access in statement.memory_accesses
        if not all(isinstance(term, Axis) for term, _ in access.index.affine[0])
    )


class _Lifetimes:
    def __init__(self, block: Block) -> None:
        self.time = 0
        self.first: dict[Buffer, int] = {}
        self.last: dict[Buffer, int] = {}
        self.functions: dict[Buffer, set[Statement | None]] = defaultdict(set)
        self.addressed: set[Buffer] = set()
        self._visit(block, None)

    def _touch(self, statement: Statement, function: Statement | None) -> set[Buffer]:
        self.time += 1
        temporaries = [each.home for each in statement.buffers if each.home.role == "temporary"]
        for home in temporaries:
            self.first.setdefault(home, self.time)
            self.last[home] = self.time
            self.functions[home].add(function)
        self.addressed.update(buffer.home for buffer in _addressed(statement))
        return set(temporaries)

    def _visit(self, block: Block, function: Statement | None) -> set[Buffer]:
        seen: set[Buffer] = set()
        for statement in block:
            touched, start = self._touch(statement, function), self.time
            holder = statement if isinstance(statement, Outlined) else function
            for inner in statement.blocks:
                touched |= self._visit(inner, holder)
            if isinstance(statement, Repetition):
                # The next iteration needs what came from outside.
                self.last.update((home, self.time) for home in touched if self.first[home] <= start)
            seen |= touched
        return seen

    def fits_registers(self, buffer: Buffer) -> bool:
        is_local = len(self.functions[buffer]) == 1 and buffer not in self.addressed
        return is_local and buffer.nbytes <= STACK_SLOT_BYTES


def plan_memory(block: Block) -> MemoryPlan:
    lives, arena, offsets = _Lifetimes(block), Allocator(), {}
    events = [
        (time, ends, number, buffer)
        for number, buffer in enumerate(lives.first)
        if not lives.fits_registers(buffer)
        for ends, time in enumerate((lives.first[buffer], lives.last[buffer]))
    ]
    for _, ends, _, buffer in sorted(events):
        if ends:
            arena.release(buffer)
        else:
            offsets[buffer] = arena.take(buffer, max(buffer.capacity * buffer.dtype.itemsize, 1))
    return MemoryPlan(offsets, arena.peak)
