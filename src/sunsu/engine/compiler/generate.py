"""The compiler's pipeline, from a `Program` to LLVM text."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sunsu.engine.base.settings import config
from sunsu.engine.compiler.cpu.codegen.builder import Module
from sunsu.engine.compiler.cpu.codegen.statements import ProcedureWriter
from sunsu.engine.compiler.ir.expr import expression_table
from sunsu.engine.compiler.ir.statements import (
    Blocks,
    HostFunction,
    Procedure,
    Routine,
    Tasks,
    all_leaves,
    flattened,
)
from sunsu.engine.compiler.lowering import lower
from sunsu.engine.compiler.lowering.lanes import lane_axis
from sunsu.engine.compiler.passes import effort
from sunsu.engine.compiler.passes.pipeline import run_passes
from sunsu.engine.compiler.rewrite.chains import may_hold_chains
from sunsu.engine.compiler.rewrite.simplify import simplify
from sunsu.engine.compiler.target import Target
from sunsu.engine.core import Program

_LARGEST_BUFFER = 1 << 60
_SHORT_PROGRAM = 100  # Equations.


class Generated(NamedTuple):
    """A module that defines `i32 entry(ptr buffers, ptr arena, ptr context)`.

    `buffers` holds the addresses of the inputs and then of the outputs. A nonzero result means
    that a host call raised, or that the user interrupted.
    """

    module: Module
    arena_bytes: int  # Scratch memory that the caller supplies, aligned to 64 bytes.
    host_calls: list[HostFunction]
    externals: list[str]
    aliases: dict[int, int]  # Outputs that must be given the memory of a donated input.
    parallel: bool
    report: Procedure  # The final IR, for `printer` and `explain`.

    @property
    def text(self) -> str:
        return str(self.module)

    @property
    def has_long_routine(self) -> bool:
        """Whether one row of a routine, in which nothing looks for Ctrl-C, takes 0.1 s or so."""
        routines = (each for each in all_leaves(self.report.body) if isinstance(each, Routine))
        return any(each.cycles // each.rows > 2e8 for each in routines)


def _may_have_members(program: Program) -> bool:
    """Whether it has loops, or is long and works on a batch of small arrays."""
    equations = program.equations
    if any(each.primitive.holds_programs for each in equations):
        return True
    shapes = {var.shape for each in equations for var in each.outputs}
    return len(equations) >= _SHORT_PROGRAM and 0 in map(lane_axis, shapes)


def _rewritten(program: Program, target: Target) -> Program:
    """These passes load only for programs that they may change. The others start sooner."""
    program = simplify(program)
    if _may_have_members(program):
        from sunsu.engine.compiler.blocks.regions import in_blocks

        program = in_blocks(program, target)
    if may_hold_chains(program):
        from sunsu.engine.compiler.blocks.fusion import with_fused_chains

        program = with_fused_chains(program, target)
    return program


def generate(
    program: Program,
    target: Target,
    donated: Sequence[int] = (),
    edit: Callable[[Procedure], None] | None = None,
    listener: Callable[[Module], None] | None = None,
) -> Generated:
    """Run every pass.

    `edit` may add statements once the kernels are settled, as `profile` does. `listener` is called
    whenever another function has been written.
    """
    with expression_table():
        procedure = lower(_rewritten(program, target), target, notes_lines=edit is not None)
        plan, aliases = run_passes(procedure, target, donated, edit)
        if config.jax_enable_checks:
            from sunsu.engine.compiler.ir.verifier import verify  # Start-up would wait for it.

            verify(procedure)
        if plan.arena_bytes > _LARGEST_BUFFER:
            raise MemoryError(f"This program needs {plan.arena_bytes} bytes for its intermediates.")
        writer = ProcedureWriter(Module(target, listener), procedure, plan)
        writer.module.negligible = effort.negligible(procedure.body)
        writer.write("entry")
    return Generated(
        module=writer.module,
        arena_bytes=writer.arena_bytes + writer.workspace_bytes,
        host_calls=writer.module.host_functions,
        externals=writer.module.externals,
        aliases=aliases,
        parallel=any(isinstance(each, Tasks | Blocks) for each in flattened(procedure.body)),
        report=procedure,
    )
