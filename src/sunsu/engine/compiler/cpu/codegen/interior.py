"""The interior of a kernel: the positions at which it needs no masks.

Pads, concatenations and updates of a window make conditions on the position, which have one value
everywhere but at the edges. A roll makes an index that wraps round, in one vector of each row. A
kernel for which it pays has a second body without any of that, and each step picks one of the two.
"""

from collections.abc import Mapping
from typing import NamedTuple

from sunsu.engine.base.dtypes import BOOL
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Axis, Expr, Load, Op
from sunsu.engine.compiler.ir.rewriting import rewriter
from sunsu.engine.compiler.ir.statements import Kernel, Store

_FEWEST_STEPS = 3  # In a shorter row, most vectors touch an edge.
_SMALLEST = 512  # Positions.
_WORK_PER_MASK = 12  # Instructions. Beside more than this, a mask is not worth a second body.


class Interior(NamedTuple):
    """`stores` do the kernel's work wherever each index is in its range and no wrap breaks."""

    ranges: Mapping[Expr, range]
    wraps: tuple[Op, ...]
    stores: tuple[Store, ...]


def _usual_side(condition: Op, moving: Expr) -> tuple[bool, range]:
    """The value that a `within` has over most of the range of its moving part, and where."""
    (low, high), start = moving.bounds, -condition.operands[0].affine[1]
    stop = start + condition.params["extent"]
    inside = range(max(low, start), min(high + 1, stop))
    sides = (True, inside), (False, range(low, start)), (False, range(stop, high + 1))
    return max(sides, key=lambda side: len(side[1]))


def interior_of(kernel: Kernel, is_ragged: bool) -> Interior | None:
    """None unless a second body pays. `is_ragged` says that the lanes are masked at every step."""
    schedule = kernel.schedule
    if schedule is None or schedule.tile or not schedule.loops or kernel.size < _SMALLEST:
        return None
    if not schedule.vector or schedule.vector[0].extent < _FEWEST_STEPS * schedule.width:
        return None
    (vector,), ranges, wraps = schedule.vector, dict[Expr, range](), []
    decided: dict[Expr, Expr] = {}
    for node in kernel.nodes:
        if not isinstance(node, Op) or not node.axes or not node.axes.isdisjoint(schedule.unrolled):
            continue
        terms = node.operands[0].affine[0] if node.name in ("within", "wrap") else ()
        if node.name == "wrap" and ex.stride_of(node.operands[0], vector):
            wraps.append(node)
        elif node.name == "within" and all(isinstance(term, Axis) for term, _ in terms):
            moving = ex.index(terms)
            value, side = _usual_side(node, moving)
            held = ranges.get(moving, side)
            if common := range(max(held.start, side.start), min(held.stop, side.stop)):
                ranges[moving], decided[node] = common, ex.const(value, BOOL)
    edges = {*decided, *wraps}
    loads = (node for node in kernel.nodes if isinstance(node, Load))
    masks = sum(not edges.isdisjoint(ex.walk(load.operands)) for load in loads) + len(edges)
    if kernel.cost > _WORK_PER_MASK * (masks + is_ragged):
        return None
    simplified = rewriter(lambda node: decided.get(node, node))
    stores = (store._replace(value=simplified(store.value)) for store in kernel.stores)
    return Interior(ranges, tuple(wraps), tuple(stores))
