"""Where a kernel that runs for long looks for Ctrl-C. Loops and the pool look between kernels."""

from sunsu.engine.compiler.cpu.codegen.builder import Function, Value
from sunsu.engine.compiler.cpu.context import emit_poll
from sunsu.engine.compiler.ir.expr import Axis
from sunsu.engine.compiler.ir.statements import Kernel, Routine

# About 10 ms. Estimates ignore cache misses, so the truth can be tens of times more.
_LONG_CYCLES = 30_000_000


def is_long(member: Kernel | Routine, calls: int = 1) -> bool:
    """Whether one of `calls` equal parts of the work takes long enough to poll after it."""
    estimate = member if isinstance(member, Routine) else member.schedule
    return estimate is not None and estimate.cycles // calls >= _LONG_CYCLES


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


def return_if_stopped(function: Function, context: Value) -> None:
    """Poll, in a function that returns nothing. Its caller must then poll too."""
    function.return_if(emit_poll(function, context).ne(0))
