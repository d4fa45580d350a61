"""Cuts long blocks into functions of bounded size, as LLVM's time grows faster than the size."""

from sunsu.engine.compiler.ir.expr import extent_of
from sunsu.engine.compiler.ir.statements import Block, Kernel, Outlined, Repetition, Statement

_BUDGET = 1200  # Instructions in a function that runs once; a loop's body may have more.
_CALL = 6


def weight(statement: Statement) -> int:
    """Roughly the instructions that a statement adds to the function that holds it."""
    if isinstance(statement, Kernel) and statement.schedule and statement.is_inline:
        return statement.cost * extent_of(statement.schedule.unrolled)
    if isinstance(statement, Outlined):
        return _CALL
    return _CALL + sum(weight(each) for block in statement.blocks for each in block)


def outline(block: Block, budget: int = _BUDGET) -> None:
    for statement in block:
        for inner in statement.blocks:
            outline(inner, 3 * _BUDGET if isinstance(statement, Repetition) else budget)
    weights = [weight(statement) for statement in block]
    if sum(weights) <= budget or len(block) == 1:
        return
    parts: list[Block] = [[]]
    room = _BUDGET
    for statement, size in zip(block, weights):
        if size > room and parts[-1]:
            parts.append([])
            room = _BUDGET
        parts[-1].append(statement)
        room -= size
    block[:] = map(Outlined, parts)
