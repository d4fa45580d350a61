"""Removes copies by giving their two sides the same memory, as a register allocator would.

This one pass is why results are computed straight into the caller's buffers, and why loop carries,
scatters and donated arguments are updated in place. Two buffers can share memory unless one is
written while the other is live (Chaitin, "Register allocation via coloring", 1981).
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import SMALL, Buffer
from sunsu.engine.compiler.ir.statements import (
    Block,
    Branch,
    Copy,
    Kernel,
    Procedure,
    Repetition,
    Statement,
    Store,
    While,
    flattened,
)
from sunsu.engine.compiler.lowering.state import flat_index, positions

_SWAP_FROM = 2048  # Bytes. A smaller carry is quicker to copy than to reach through a pointer.


def _may_overwrite(statement: Statement, written: Buffer, source: Buffer) -> bool:
    """Whether each element of `source` is read only just before the same one is written."""
    if not isinstance(statement, Kernel) or statement.ordered:
        return False
    stores = [store for store in statement.stores if store.buffer is written]
    place = stores[0].index
    if len(stores) > 1 or stores[0].combine or len(place.axes) < len(statement.axes):
        return False
    return all(load.index is place for load in statement.loads if load.buffer is source)


class _Interference:
    """A backward liveness analysis of the `candidates`, which records who must stay apart."""

    def __init__(self, procedure: Procedure, candidates: set[Buffer]) -> None:
        self.candidates = candidates
        self.conflicts: dict[Buffer, set[Buffer]] = defaultdict(set)
        self.live_after: dict[Statement, set[Buffer]] = {}
        self.births: dict[Buffer, Statement] = {}
        for statement in flattened(procedure.body):
            for buffer in statement.writes:
                self.births.setdefault(buffer, statement)
        self.live_before(procedure.body, candidates.intersection(procedure.outputs))

    def live_before(self, block: Block, live: set[Buffer]) -> set[Buffer]:
        live = set(live)
        for statement in reversed(block):
            if isinstance(statement, Branch):
                live = set().union(*(self.live_before(each, live) for each in statement.options))
            elif isinstance(statement, Repetition):
                live = self._around(statement, live, self._around(statement, live, live))
            else:
                self._step(statement, live)
        return live

    def _around(self, loop: Repetition, after: set[Buffer], at_head: set[Buffer]) -> set[Buffer]:
        live = after | self.live_before(loop.body, at_head)
        return self.live_before(loop.test, live) if isinstance(loop, While) else live

    def _step(self, statement: Statement, live: set[Buffer]) -> None:
        reads = self.candidates.intersection(statement.reads)
        writes = self.candidates.intersection(statement.writes)
        for buffer in writes:
            others = live | writes
            if isinstance(statement, Copy):
                if buffer.role == "temporary":  # Perhaps a loop's carry.
                    self.live_after[statement] = set(live)
                others.discard(statement.source)
            else:
                others.update(each for each in reads if not _may_overwrite(statement, buffer, each))
            for other in others:
                if other is not buffer and other.nbytes == buffer.nbytes:
                    self.conflicts[buffer].add(other)
                    self.conflicts[other].add(buffer)
        for buffer in writes:
            whole = isinstance(statement, Copy) or self.births[buffer] is statement
            (live.discard if whole else live.add)(buffer)
        live |= reads


class _Classes:
    """Sets of buffers that share a home."""

    def __init__(self, interference: _Interference) -> None:
        self.conflicts = interference.conflicts
        self.members = {buffer: {buffer} for buffer in interference.candidates}

    def unite(self, first: Buffer, second: Buffer) -> bool:
        """Move the class of `second` into the home of `first`, if nothing forbids it."""
        home, other = first.home, second.home
        if home is other or not self.conflicts[home].isdisjoint(self.members[other]):
            return False
        for buffer in self.members[other]:
            buffer.home = home
        self.members[home] |= self.members.pop(other)
        self.conflicts[home] |= self.conflicts[other]
        return True


def _copies_innermost_first(block: Block, depth: int = 0) -> Iterable[tuple[int, Copy]]:
    for statement in block:
        if isinstance(statement, Copy):
            yield -depth, statement
        for inner in statement.blocks:
            yield from _copies_innermost_first(inner, depth + isinstance(statement, Repetition))


def _write_results_directly(procedure: Procedure, copies: list[Copy], donating: bool) -> None:
    """Join each result that is copied nowhere else to its output. That needs no analysis."""
    involved = Counter(buffer for copy in copies for buffer in (copy.destination, copy.source))
    computed = {b for each in procedure.body if isinstance(each, Kernel) for b in each.writes}
    for copy in copies:
        source, output = copy.source, copy.destination
        alone = output.role == "output" and source in computed and involved[source] == 1
        if alone and not (donating and source.size > SMALL):
            source.home = output


def coalesce(procedure: Procedure, donated: Sequence[int]) -> dict[int, int]:
    """Share memory and remove all `Copy`s. Returns the donated input that each output reuses."""
    ranked = sorted(_copies_innermost_first(procedure.body), key=lambda pair: pair[0])
    gifts = [number for number in donated if procedure.inputs[number].size > SMALL]
    _write_results_directly(procedure, [copy for _, copy in ranked], bool(gifts))
    # Small buffers are better off in registers, where LLVM removes the copies.
    copies = [c for _, c in ranked if c.source.size > SMALL and c.source.home is c.source]
    candidates = {buffer for copy in copies for buffer in (copy.destination, copy.source)}
    candidates = {buffer for buffer in candidates if buffer.role in ("temporary", "output")}
    candidates.update(procedure.inputs[number] for number in gifts)
    interference = _Interference(procedure, candidates)
    classes = _Classes(interference)
    for copy in copies:
        first, second = sorted((copy.destination, copy.source), key=_is_temporary)
        if _is_temporary(second) and first.home.role in ("temporary", "output"):
            classes.unite(first, second)
    aliases: dict[int, int] = {}
    for gift in gifts:
        given = procedure.inputs[gift]
        for number, output in enumerate(procedure.outputs):
            fits = (output.dtype, output.size) == (given.dtype, given.size)
            if fits and number not in aliases and classes.unite(output, given):
                aliases[number] = gift
                break
    _remove_copies(procedure.body, None, interference)
    return aliases


def _is_temporary(buffer: Buffer) -> bool:
    return buffer.home.role == "temporary"


def _remove_copies(block: Block, loop: Repetition | None, interference: _Interference) -> None:
    """Drop the copies that do nothing, and turn the rest into swaps or kernels."""
    remaining: Block = []
    last_work = max((n for n, each in enumerate(block) if not isinstance(each, Copy)), default=-1)
    for number, statement in enumerate(block):
        for inner in statement.blocks:
            is_body = isinstance(statement, Repetition) and inner is statement.body
            owner = statement if is_body and isinstance(statement, Repetition) else None
            _remove_copies(inner, owner, interference)
        if not isinstance(statement, Copy):
            remaining.append(statement)
        elif statement.destination.home is statement.source.home:
            continue
        elif loop is not None and number > last_work and _can_swap(statement, loop, interference):
            loop.swaps.append((statement.destination.home, statement.source.home))
        else:
            remaining.append(_copying_kernel(statement))
    block[:] = remaining


def _can_swap(copy: Copy, loop: Repetition, interference: _Interference) -> bool:
    """Whether the source of a copy that ends an iteration is dead, and free to be next target."""
    source = copy.source
    if source.nbytes < _SWAP_FROM or source.role != "temporary":
        return False
    taken = {buffer for pair in loop.swaps for buffer in pair}
    busy = taken | {buffer.home for buffer in interference.live_after[copy]}
    return source.home not in busy and copy.destination.home not in taken


def _copying_kernel(copy: Copy) -> Kernel:
    shape = (copy.source.size,)
    place = flat_index(shape)
    axes = tuple(axis for axis in positions(shape) if isinstance(axis, ex.Axis))
    return Kernel(axes, (Store(copy.destination, place, ex.load(copy.source, place)),))
