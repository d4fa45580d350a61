"""Hands the element that one step of a loop stores to the next step in a register.

Each cell of a table, as in an edit distance or a tridiagonal sweep, waits for the one before it.
The way through memory takes longer than the arithmetic between them.
"""

import functools
from collections import Counter
from dataclasses import replace

from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import SMALL, Buffer, Expr, Load
from sunsu.engine.compiler.ir.statements import (
    Block,
    Kernel,
    Loop,
    Repetition,
    Statement,
    Store,
    add_before_loops,
    flattened,
)


def carry_recurrences(block: Block) -> None:
    add_before_loops(block, _carry_in)


def _carry_in(loop: Repetition) -> list[Kernel]:
    """Rewrite a loop's body, and return the kernels that fetch what its first step needs."""
    # From the last, since each that is rewritten becomes two statements.
    cells = [n for n, each in enumerate(loop.body) if _stores_a_cell(each)][::-1]
    if not cells or not isinstance(loop, Loop):
        return []
    writers = Counter(buffer.home for each in flattened([loop]) for buffer in each.writes)
    count, origin, starts = ex.load(loop.counter, ex.index(())), ex.index(()), []
    for number in cells:
        kernel = loop.body[number]
        assert isinstance(kernel, Kernel)
        table, place = kernel.stores[0].buffer, kernel.stores[0].index
        stride = dict(place.affine[0]).get(count, 0)
        before = ex.index([(place, 1)], -stride)
        first = ex.index([(before, 1), (count, -stride)])
        moves = any(isinstance(n, Load) and writers[n.buffer.home] for n in ex.walk([first]))
        if not moves and writers[table.home] == 1:
            held = Buffer(table.dtype, 1)
            if _read_from(held, loop.body, kernel, before):
                store = Store(held, origin, ex.load(table, first))
                starts.append(Kernel((), (store,), kernel.sources))
    return starts


def _stores_a_cell(statement: Statement) -> bool:
    if not isinstance(statement, Kernel) or statement.axes:
        return False
    store, *others = statement.stores
    return store.mask is None and store.combine is None and not others and store.buffer.size > SMALL


def _read_from(held: Buffer, body: Block, writer: Kernel, before: Expr) -> bool:
    """Make `held` stand for the element at `before`, up to the store of `writer`, if it is read."""
    home, origin = writer.stores[0].buffer.home, ex.index(())

    def is_wanted(node: Expr) -> bool:
        is_plain = isinstance(node, Load) and node.buffer.home is home and node.mask is None
        return is_plain and node.operands[0] is before

    @functools.cache
    def rewritten(node: Expr) -> Expr:
        if is_wanted(node):
            return ex.load(held, origin)
        return ex.rebuilt(node, list(map(rewritten, node.operands)))

    last, is_read = body.index(writer), False
    for number, kernel in enumerate(body[: last + 1]):
        if isinstance(kernel, Kernel) and not kernel.axes and any(map(is_wanted, kernel.loads)):
            stores = tuple(each._replace(value=rewritten(each.value)) for each in kernel.stores)
            body[number], is_read = replace(kernel, stores=stores), True
    if is_read:
        store = writer.stores[0]
        computing = Store(held, origin, rewritten(store.value))
        storing = store._replace(value=ex.load(held, origin))
        body[last : last + 1] = [replace(writer, stores=(each,)) for each in (computing, storing)]
    return is_read
