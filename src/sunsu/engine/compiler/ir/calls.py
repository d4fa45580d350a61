"""Which long operations of a kernel are better off as calls to shared functions."""

from collections import Counter

from sunsu.engine.base.dtypes import KINDS
from sunsu.engine.compiler.ir.expr import Expr, Op
from sunsu.engine.compiler.ir.statements import Kernel
from sunsu.engine.compiler.target import Target

_LONG = 13  # Instructions of one operation, as of `exp`.
_VERY_LONG = 64
_MOST_BESIDES = 96  # Instructions that stay in the kernel, and are compiled for each vector.
_LARGE = 1 << 16  # Positions.
_MUCH_WORK = 1 << 21  # Instructions, for all positions.


def stages(kernel: Kernel, target: Target) -> set[Expr]:
    """The elementary functions that four vectors should pass together, one after another.

    Where registers are few, LLVM takes one vector at a time through a long formula, and each step
    then waits for the last. It cannot do so across calls. Functions of one operand stay where they
    are, since they may share steps, as `tanh` and its slope do.
    """
    if target.vector_registers > 16 or kernel.size * kernel.cost < _MUCH_WORK:
        return set()
    long = [node for node in _operations(kernel, _LONG) if KINDS[node.dtype] == "f"]
    uses = Counter(node.operands for node in long)
    found: set[Expr] = {node for node in long if uses[node.operands] == 1}
    saved = sum(node.own_cost for node in found)
    pays = len(found) > 1 and kernel.cost - saved <= min(_MOST_BESIDES, 2 * saved)
    return found if pays else set()


def better_called(kernel: Kernel, target: Target) -> set[Expr]:
    """The stages, and very long operations such as ciphers, which LLVM then compiles only once.

    A call adds a few percent at most, and that only shows in a large kernel that does little else.
    """
    if kernel.cost < 2 * _LONG:
        return set()
    long = _operations(kernel, _VERY_LONG)
    is_bare = len(long) == 1 and kernel.cost < _VERY_LONG * 2 and kernel.size >= _LARGE
    return stages(kernel, target).union([] if is_bare else long)


def _operations(kernel: Kernel, cost: int) -> list[Op]:
    """Those on vectors that take at least this many instructions."""
    return [n for n in kernel.nodes if n.own_cost >= cost and n.axes and isinstance(n, Op)]
