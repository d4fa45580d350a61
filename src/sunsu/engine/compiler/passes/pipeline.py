"""The order of the passes over the loop IR."""

from collections.abc import Callable, Sequence

from sunsu.engine.compiler.ir.expr import Op
from sunsu.engine.compiler.ir.statements import Kernel, Procedure, Statement, flattened
from sunsu.engine.compiler.passes.coalesce import coalesce
from sunsu.engine.compiler.passes.group import group_kernels
from sunsu.engine.compiler.passes.hoist import hoist_invariants
from sunsu.engine.compiler.passes.memory import MemoryPlan, plan_memory
from sunsu.engine.compiler.passes.merge import drop_dead_stores, merge_kernels
from sunsu.engine.compiler.passes.outline import outline
from sunsu.engine.compiler.passes.recurrences import carry_recurrences
from sunsu.engine.compiler.passes.schedule import schedule_kernels
from sunsu.engine.compiler.target import Target


def _may_be_a_product(statement: Statement) -> bool:
    """Whether it sums products, and uses each element of some factor more than once."""
    if not isinstance(statement, Kernel) or not statement.reduce_axes or statement.schedule:
        return False
    term = statement.stores[0].value
    is_product = isinstance(term, Op) and term.name == "multiply"
    return is_product and any(len(each.axes) < len(statement.axes) for each in term.operands)


def run_passes(
    procedure: Procedure,
    target: Target,
    donated: Sequence[int] = (),
    edit: Callable[[Procedure], None] | None = None,
) -> tuple[MemoryPlan, dict[int, int]]:
    """Make a procedure ready to be written. Also returns which outputs reuse which inputs."""
    hoist_invariants(procedure.body)
    merge_kernels(procedure.body)
    drop_dead_stores(procedure.body, set(procedure.outputs))
    aliases = coalesce(procedure, donated)
    carry_recurrences(procedure.body)
    if any(map(_may_be_a_product, flattened(procedure.body))):
        from sunsu.engine.compiler.passes import products  # Other programs start sooner without it.

        products.schedule_products(procedure.body, target)
    schedule_kernels(procedure.body, target)
    group_kernels(procedure.body, target)
    if edit is not None:
        edit(procedure)
    outline(procedure.body)
    return plan_memory(procedure.body), aliases
