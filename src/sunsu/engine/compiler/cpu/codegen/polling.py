"""Where long kernels and loops look for Ctrl-C. The pool also looks between tasks."""

import math

from sunsu.engine.compiler.cpu.codegen.builder import Function, Value
from sunsu.engine.compiler.cpu.context import Request, emit_host_call, null, signals_are_due
from sunsu.engine.compiler.ir.expr import Axis
from sunsu.engine.compiler.ir.statements import (
    Declare,
    Kernel,
    Loop,
    Repetition,
    Routine,
    Statement,
    While,
)

# About 10 ms. Estimates ignore cache misses, so the truth can be tens of times more.
_LONG_CYCLES = 30_000_000


def is_long(member: Kernel | Routine, calls: int = 1) -> bool:
    """Whether one of `calls` equal parts of the work takes long enough to poll after it."""
    estimate = member if isinstance(member, Routine) else member.schedule
    return estimate is not None and estimate.cycles // calls >= _LONG_CYCLES


def is_brief(loop: Repetition) -> bool:
    """Whether a whole loop is over so soon that it can leave polling to what is around it."""
    return _cycles(loop) < _LONG_CYCLES // 16


def _cycles(statement: Statement) -> float:
    if isinstance(statement, Kernel) and statement.schedule is not None:
        return statement.schedule.cycles or statement.size * statement.cost
    if not statement.blocks:  # Routines and Python may take any time.
        return 1 if isinstance(statement, Declare) else math.inf
    step = 1 + sum(_cycles(each) for block in statement.blocks for each in block)
    if isinstance(statement, While):
        return step * statement.most_steps
    return step * statement.length if isinstance(statement, Loop) else step


def polled_axis(kernel: Kernel, calls: int) -> Axis | None:
    """The outermost loop of a long kernel whose steps are short."""
    if kernel.schedule is None or not is_long(kernel, calls):
        return None
    cycles = kernel.schedule.cycles
    for axis in kernel.schedule.loops:
        cycles //= axis.extent
        if cycles < _LONG_CYCLES // 16:  # One step may do a tile or a vector of positions.
            return axis
    return None


def return_if_stopped(function: Function, context: Value, with_status: bool = False) -> None:
    """Poll. If the function returns no status, its caller must then poll too."""
    with function.when(signals_are_due(function, context), rare=True):
        status = emit_host_call(function, context, Request.CHECK_SIGNALS, null(function))
        function.return_if(status.ne(0), status if with_status else None)
