"""Moves out of loops the kernels that would write the same thing on every iteration.

Lowering has already hoisted invariant equations. These kernels are the ones that it adds by
itself, such as the packing of a weight matrix for a product.
"""

from collections import Counter

from sunsu.engine.compiler.ir.statements import (
    Block,
    Copy,
    Kernel,
    Loop,
    Repetition,
    Statement,
    add_before_loops,
    flattened,
)


def hoist_invariants(block: Block) -> None:
    add_before_loops(block, _take_invariants)


def _reads_within_bounds(statement: Statement) -> bool:
    """A `while` may have no steps, and an index may be in range only because it has some."""
    loads = statement.loads if isinstance(statement, Kernel) else ()
    ranges = ((*each.index.bounds, each.buffer.size) for each in loads if each.mask is None)
    return all(low >= 0 and high < size for low, high, size in ranges)


def _take_invariants(loop: Repetition) -> Block:
    inside = list(flattened([loop]))
    writers = Counter(buffer for statement in inside for buffer in statement.writes)
    # A buffer that starts an inner carry is better filled again than copied.
    writers.update(
        statement.source
        for statement in inside
        if isinstance(statement, Copy) and writers[statement.source]
    )
    hoisted: Block = []
    staying: Block = []
    for statement in loop.body:
        fixed = isinstance(statement, Kernel) and not any(writers[each] for each in statement.reads)
        is_safe = fixed and (isinstance(loop, Loop) or _reads_within_bounds(statement))
        if is_safe and all(writers[buffer] == 1 for buffer in statement.writes):
            writers.subtract(statement.writes)
            hoisted.append(statement)
        else:
            staying.append(statement)
    loop.body[:] = staying
    return hoisted
