"""The rules that the loop IR obeys, as a check that the tests apply."""

from sunsu.engine.compiler.ir.expr import Axis, Buffer, Index, Load
from sunsu.engine.compiler.ir.statements import (
    Blocks,
    Kernel,
    Procedure,
    Statement,
    Store,
    Tasks,
    While,
    flattened,
)


def _verify_access(access: Load | Store) -> None:
    """An access without a mask is within its buffer, for any values of its index's terms."""
    low, high = access.index.bounds
    assert access.mask or 0 <= low <= high < access.buffer.size, "out of bounds"


def _verify_kernel(kernel: Kernel) -> None:
    for node in kernel.nodes:
        assert node.axes <= set(kernel.axes), "an expression uses an axis of another kernel"
        bare = any(isinstance(operand, Axis) for operand in node.operands)
        assert isinstance(node, Index) or not bare, "an axis stands outside an index"
    for store in kernel.stores:
        assert store.value.dtype == store.buffer.dtype, "a store changes the dtype"
        assert not (store.combine and store.index.axes & kernel.reduce_axes), "a sum moves"
    for access in kernel.memory_accesses:
        _verify_access(access)
    if (schedule := kernel.schedule) is not None:
        placed = {*schedule.loops, *schedule.unrolled, *schedule.vector}
        assert placed == set(kernel.axes), "the schedule leaves out an axis"
        assert kernel.ordered.isdisjoint([*schedule.vector, schedule.split]), "stores may race"


def verify(procedure: Procedure) -> None:
    """Raise AssertionError unless kernels are well formed and read only what has been written."""
    written: set[Buffer] = {buffer.home for buffer in procedure.inputs}
    for outer in flattened(procedure.body):
        members: list[Statement] = [*outer.members] if isinstance(outer, Tasks) else [outer]
        for statement in members:
            if isinstance(statement, Kernel):
                _verify_kernel(statement)
            elif isinstance(statement, Blocks):
                verify(statement.procedure)
            # A while loop reads its condition only after its own first block has run.
            for buffer in () if isinstance(statement, While) else statement.reads:
                known = buffer.home in written or buffer.role == "constant" or not buffer.nbytes
                assert known, "a buffer is read before it is written"
            written.update(buffer.home for buffer in statement.writes)
        written.update(buffer.home for buffer in outer.writes)
    assert all(b.home in written or not b.nbytes for b in procedure.outputs), "an output is unset"
