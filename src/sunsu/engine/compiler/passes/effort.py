"""Finds the functions that take so little of a program's time that LLVM need not optimise them.

These are the code that only calls kernels, what comes before and after a long loop, and small
kernels among large ones. A `while` may run for any number of steps, so what is in it must be
negligible beside the rest of its own step.
"""

import collections
from collections.abc import Hashable

from sunsu.engine.compiler.ir.statements import (
    Block,
    Branch,
    Kernel,
    Loop,
    Outlined,
    Routine,
    Statement,
    Tasks,
    While,
)
from sunsu.engine.compiler.passes.outline import weight

SHARE = 1 / 200  # Of the time. It is about three times as much once it is not optimised.
_THREADS = 8  # Work that is divided weighs that much less against work that is not.
_LIKELY_STEPS = 4  # Of a `while`, at the least.
_CALL_CYCLES = 20
_ROUTINE_LENGTH = 150  # Instructions that one which mostly makes calls is as slow to compile as.
_LONGEST_KERNEL = 600  # Instructions. Unoptimised, each value may take a slot on the stack.

# What a function is written for. None is the whole procedure.
Owner = Kernel | Routine | Outlined | None


class _Times:
    """Estimated cycles, within one run of the program or one step of a `while`: a scope."""

    def __init__(self, body: Block) -> None:
        self.own: dict[Owner, dict[Hashable, float]] = collections.defaultdict(dict)
        self.lengths: dict[Owner, int] = collections.Counter()
        self.totals: dict[Hashable, float] = {}
        self.totals[None] = self.block(body, None, None, 1)

    def density(self, owner: Owner) -> float:
        """Cycles for each instruction, which is what optimising one gains."""
        return max(self.own[owner].values()) / (self.lengths[owner] + 1)

    def block(self, block: Block, owner: Owner, scope: Hashable, runs: float) -> float:
        return sum(self.statement(each, owner, scope, runs) for each in block)

    def note(self, owner: Owner, scope: Hashable, cycles: float, length: int) -> float:
        self.own[owner][scope] = self.own[owner].get(scope, 0) + cycles
        self.lengths[owner] += length
        return cycles

    def statement(self, statement: Statement, owner: Owner, scope: Hashable, runs: float) -> float:
        """The least that this many runs are likely to take."""
        if isinstance(statement, Kernel) and statement.is_inline:
            return self.note(owner, scope, runs * weight(statement), weight(statement))
        self.note(owner, scope, runs * _CALL_CYCLES, _CALL_CYCLES)
        match statement:
            case Kernel(schedule=schedule) if schedule is not None:
                return self.note(statement, scope, runs * schedule.cycles, statement.cost)
            case Routine():
                if statement.own_cycles is not None:
                    self.note(statement, scope, runs * statement.own_cycles, _ROUTINE_LENGTH)
                return runs * statement.cycles
            case Tasks():
                runs /= min(statement.count, _THREADS)
                return self.block([*statement.members], owner, scope, runs)
            case Outlined():
                return self.block(statement.body, statement, scope, runs)
            case Loop():
                self.note(owner, scope, runs * statement.length, 0)
                return self.block(statement.body, owner, scope, runs * statement.length)
            case Branch():
                return min(self.block(each, owner, scope, runs) for each in statement.options)
            case While():
                step = self.block([*statement.test, *statement.body], owner, statement, 1)
                self.totals[statement] = step
                return runs * step * min(statement.most_steps, _LIKELY_STEPS)
        return 0


def negligible(body: Block) -> set[Owner]:
    """As much code as fits in a small share of the time."""
    times, found = _Times(body), set[Owner]()
    room = {scope: total * SHARE for scope, total in times.totals.items()}
    for owner in sorted(times.own, key=times.density):
        is_short = not isinstance(owner, Kernel) or owner.cost <= _LONGEST_KERNEL
        if is_short and all(cycles <= room[scope] for scope, cycles in times.own[owner].items()):
            found.add(owner)
            for scope, cycles in times.own[owner].items():
                room[scope] -= cycles
    return found
