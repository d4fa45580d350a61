"""Removes copies by giving their two sides the same memory, as a register allocator would.

This one pass is why results are computed straight into the caller's buffers, and why loop carries,
scatters and donated arguments are updated in place. Two buffers can share memory unless one is
written while the other is live (Chaitin, "Register allocation via coloring", 1981).
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from sunsu.engine.base.dtypes import I64, DType
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import SMALL, Buffer
from sunsu.engine.compiler.ir.statements import (
    Block,
    Copy,
    Kernel,
    Procedure,
    Repetition,
    Store,
    flattened,
)
from sunsu.engine.compiler.lowering.state import axes_of, flat_index
from sunsu.engine.compiler.passes.liveness import Liveness

_SWAP_FROM = 2048  # Bytes. A smaller carry is quicker to copy than to reach through a pointer.


class _Homes:
    """Sets of buffers that share memory. Each set has one life, which is filed under its home."""

    def __init__(self, liveness: Liveness) -> None:
        self.times, self.lives = liveness.times, liveness.lives
        self.members = {buffer: [buffer] for buffer in liveness.buffers}

    def _clash(self, small: Buffer, large: Buffer) -> bool:
        """Whether one is written while the other is live, but by a copy that would vanish."""
        few, many = self.lives[small], self.lives[large]
        suspects = itertools.chain(
            (write for write in few.writes if many.covers(write.time)),
            (many.writes[number] for span in few.spans for number in many.writes_within(*span)),
        )
        return any(not copied or copied.home not in (small, large) for _, copied in suspects)

    def unite(self, first: Buffer, second: Buffer) -> bool:
        """Give two sets one home, if nothing forbids it. An output stays the home of its set."""
        small, large = sorted((first.home, second.home), key=lambda home: len(self.members[home]))
        if small is large or self._clash(small, large):
            return False
        absorbed, life = self.lives.pop(small), self.lives.pop(large)
        for write in absorbed.writes:
            life.add_write(write)
        for span in absorbed.spans:
            life.add_span(*span)
        home, other = (small, large) if small.role == "output" else (large, small)
        for buffer in self.members[other]:
            buffer.home = home
        self.members[home] += self.members.pop(other)
        self.lives[home] = life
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
    gifts = {procedure.inputs[n]: n for n in donated if procedure.inputs[n].size > SMALL}
    _write_results_directly(procedure, [copy for _, copy in ranked], bool(gifts))
    # Small buffers are better off in registers, where LLVM removes the copies.
    copies = [c for _, c in ranked if c.source.size > SMALL and c.source.home is c.source]
    candidates = {buffer for copy in copies for buffer in (copy.destination, copy.source)}
    candidates = {buffer for buffer in candidates if buffer.role in ("temporary", "output")}
    homes = _Homes(Liveness(procedure, candidates.union(gifts)))
    for copy in copies:
        roles = {copy.destination.home.role, copy.source.home.role}
        if roles in ({"temporary"}, {"temporary", "output"}):
            homes.unite(copy.destination, copy.source)
    donors = _donate(procedure, list(gifts), homes) if gifts else {}
    _remove_copies(procedure.body, homes)
    return {n: gifts[donors[each]] for n, each in enumerate(procedure.outputs) if each in donors}


def _donate(procedure: Procedure, gifts: list[Buffer], homes: _Homes) -> dict[Buffer, Buffer]:
    """Give outputs the memory of donated inputs. Only likely pairs are tried, to stay linear."""
    donors: dict[Buffer, Buffer] = {}
    unused = set(gifts)

    def offer(gift: Buffer, output: Buffer) -> None:
        free = gift in unused and output.role == "output" and output not in donors
        fits = (output.dtype, output.size) == (gift.dtype, gift.size)
        if free and fits and homes.unite(output, gift):
            donors[output] = gift
            unused.remove(gift)

    # Best is an output that starts as a copy of the input, and next one that is computed from it.
    # A kernel that updates several pairs them in order, so that a reference keeps its own memory.
    order = {buffer: n for n, buffer in enumerate((*gifts, *procedure.outputs))}
    for kind in (Copy, Kernel):
        for statement in (each for each in flattened(procedure.body) if isinstance(each, kind)):
            written = sorted(
                {each.home for each in statement.writes} & order.keys(), key=order.__getitem__
            )
            for gift in sorted(unused.intersection(statement.reads), key=order.__getitem__):
                for output in written:
                    offer(gift, output)
    # Otherwise the input that dies first goes to the first output that is born after that.
    waiting: dict[tuple[DType, int], list[Buffer]] = defaultdict(list)
    ends = {g: max((end for _, end in homes.lives[g].spans), default=-1) for g in unused}
    for gift in sorted((gift for gift in gifts if gift in unused), key=lambda g: -ends[g]):
        waiting[gift.dtype, gift.size].append(gift)
    outputs = [each for each in procedure.outputs if each in homes.lives and each not in donors]
    for output in sorted(outputs, key=lambda each: homes.lives[each].spans[0]):
        if queue := waiting[output.dtype, output.size]:
            offer(queue[-1], output)
            if output in donors:
                queue.pop()
    return donors


def _remove_copies(block: Block, homes: _Homes) -> None:
    """Drop the copies that do nothing, and turn the rest into swaps or kernels."""
    block[:] = [s for s in block if not isinstance(s, Copy) or not _is_idle(s)]
    for number, statement in enumerate(block):
        if isinstance(statement, Copy):
            block[number] = _copying_kernel(statement)
        elif isinstance(statement, Repetition):
            _swap_carries(statement, homes)
        for inner in statement.blocks:
            _remove_copies(inner, homes)


def _is_idle(copy: Copy) -> bool:
    return copy.destination.home is copy.source.home


def _swap_carries(loop: Repetition, homes: _Homes) -> None:
    """Replace copies that end an iteration by trading the memory of their two sides.

    A swap spoils the source, which must therefore be dead. It also happens after the whole body,
    so no copy that it moves past may touch either side.
    """
    ending: list[Copy] = []
    while loop.body and isinstance(last := loop.body[-1], Copy):
        ending += [last] * (not _is_idle(last))
        loop.body.pop()
    ending.reverse()
    final_use = {side.home: copy for copy in ending for side in (copy.destination, copy.source)}
    for copy in ending:
        carry, source = copy.destination.home, copy.source.home
        worthwhile = source.nbytes >= _SWAP_FROM and copy.source.role == "temporary"
        is_dead = worthwhile and not homes.lives[source].covers(homes.times[copy] + 1)
        if is_dead and final_use[carry] is final_use[source] is copy:
            loop.swaps.append((carry, source))
        else:
            loop.body.append(copy)
    if loop.swaps:
        loop.addresses = Buffer(I64, len(loop.swapped))


def _copying_kernel(copy: Copy) -> Kernel:
    place, axes = flat_index([copy.source.size]), tuple(axes_of([copy.source.size]))
    return Kernel(axes, (Store(copy.destination, place, ex.load(copy.source, place)),))
