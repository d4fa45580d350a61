"""Merges kernels over the same axes, so that values pass between them in registers.

A kernel joins an earlier one that it reads from, or that reads the same elements. It only ever
moves up, and never past a statement that it depends on.
"""

from collections import defaultdict
from dataclasses import replace

from sunsu.engine.compiler.ir.expr import Buffer, Expr, extent_of
from sunsu.engine.compiler.ir.statements import Block, Kernel, Routine, Statement

_MOST_INSTRUCTIONS = 400
_MOST_STREAMS = 16  # More arrays than this at once overwhelm the registers and the prefetcher.
_MOST_STORES = 12
_FEW_ROWS = 32  # As the components of a field are.
_TINY = 4  # Kernels of this many positions become a few inline instructions anyway.


def _merged(first: Statement, second: Kernel) -> Kernel | None:
    if not isinstance(first, Kernel) or first.axes != second.axes:
        return None
    if first.schedule or first.ordered or second.schedule or second.ordered:
        return None
    if any(s.combine and not k.reduce_axes or s.mask for k in (first, second) for s in k.stores):
        return None
    if len(first.stores) >= _MOST_STORES:
        return None
    reduce_axes = first.reduce_axes or second.reduce_axes
    if second.reduce_axes not in (reduce_axes, frozenset()):
        return None
    # A reduction down the columns would make its partner walk memory in that order too.
    down_columns = first.axes[-1] not in reduce_axes and extent_of(reduce_axes) > _FEW_ROWS
    if first.reduce_axes != second.reduce_axes and down_columns:
        return None
    written = set(first.writes)
    if any(load.buffer in written and load not in first.forwarded for load in second.loads):
        return None
    if not written.union(first.reads).isdisjoint(second.writes):
        return None
    sources = tuple(dict.fromkeys(first.sources + second.sources))
    both = Kernel(first.axes, first.stores + second.stores, sources, reduce_axes)
    streams = len({load.buffer for load in both.loads if load.axes})
    return both if both.cost <= _MOST_INSTRUCTIONS and streams <= _MOST_STREAMS else None


def merge_kernels(block: Block) -> None:
    # Each slot holds one statement, then the tiny kernels that can run as soon as it has.
    slots: list[Block] = [[]]
    written: dict[Buffer, int] = defaultdict(int)  # The latest time, where slot n starts at 2n.
    read: dict[Buffer, int] = defaultdict(int)
    loaded: dict[Expr, int] = {}
    for statement in block:
        for inner in statement.blocks:
            merge_kernels(inner)
        reads, writes = statement.accesses()
        ready = max([0, *map(written.__getitem__, reads | writes), *map(read.__getitem__, writes)])
        time = None
        if isinstance(statement, Kernel) and statement.size <= _TINY:
            time = ready | 1
            slots[ready // 2].append(statement)
        elif isinstance(statement, Kernel):
            whole = [load for load in statement.loads if len(load.axes) == len(statement.axes)]
            for candidate in sorted({ready, *(loaded.get(load, 0) for load in whole)}):
                if candidate >= ready and candidate and not candidate % 2:
                    slot = slots[candidate // 2]
                    if both := _merged(slot[0], statement):
                        slot[0], time = both, candidate
                        break
            loaded.update(dict.fromkeys(whole, 2 * len(slots) if time is None else time))
        if time is None:
            time = 2 * len(slots)
            slots.append([statement])
        for buffer in reads:
            read[buffer] = max(read[buffer], time)
        written.update(dict.fromkeys(writes, time))
    block[:] = [statement for slot in slots for statement in slot]


def drop_dead_stores(block: Block, needed: set[Buffer]) -> None:
    """Remove the stores that nothing later reads. `needed` grows to hold all that is read."""
    survivors = []
    for statement in reversed(block):
        if isinstance(statement, Kernel) and not needed.issuperset(statement.writes):
            if needed.isdisjoint(statement.writes):
                continue
            stores = (store._replace(kept=store.buffer in needed) for store in statement.stores)
            statement = replace(
                statement, stores=tuple(s for s in stores if s.kept or not s.combine)
            )
        needed.update(statement.reads)
        if isinstance(statement, Routine):  # It may work in place, on a copy nothing else reads.
            needed.update(statement.writes)
        for inner in reversed(statement.blocks):
            drop_dead_stores(inner, needed)
        survivors.append(statement)
    block[:] = survivors[::-1]
