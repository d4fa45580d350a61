"""Lowering of reductions. The operand's formula becomes the body of the reducing kernel."""

import functools
import itertools
import math
from collections.abc import Sequence

from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Expr, Op
from sunsu.engine.compiler.ir.statements import Store
from sunsu.engine.compiler.lowering.lanes import lanes_last
from sunsu.engine.compiler.lowering.state import (
    HEAVY,
    SCALARS,
    Lazy,
    Lowering,
    flat_index,
    lowers,
    positions,
    stored,
)
from sunsu.engine.core import Equation
from sunsu.engine.primitives.products import working_dtype
from sunsu.engine.primitives.reductions import identity
from sunsu.engine.primitives.shape import inverse_permutation


def _combined(operation: str, total: Expr, term: Expr) -> Expr:
    product = isinstance(term, Op) and term.name == "multiply" and term.dtype.kind == "f"
    if operation == "add" and product:
        return ex.op("multiply_add", term.dtype, *term.operands, total)
    return ex.op(operation, term.dtype, total, term)


def reduced(lowering: Lowering, x: Lazy, axes: Sequence[int], operation: str) -> Lazy:
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape, count = tuple(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)
    if not count:
        return Lazy(shape, ex.const(identity(operation, x.dtype), x.dtype))
    if count <= SCALARS:
        # So short a reduction is written out, and then fuses like any elementwise operation.
        if x.expr.cost > HEAVY and count > 1 and x.size <= 4 * SCALARS:
            x = lowering.settle(x)
        terms = []
        for point in itertools.product(*(range(x.shape[axis]) for axis in axes)):
            coordinates = dict(zip(kept, positions(shape)))
            coordinates |= {axis: ex.index((), at) for axis, at in zip(axes, point)}
            terms.append(x.at([coordinates[axis] for axis in range(len(x.shape))]))
        return Lazy(shape, functools.reduce(functools.partial(_combined, operation), terms))
    if lowering.turning and list(order := lanes_last(shape)) != sorted(order):
        # The components go outside, and the sum just outside the lanes, as they do in its operand.
        outer = [kept[axis] for axis in order]
        moved = x.permuted([*outer[:-1], *axes, outer[-1]])
        total = _summed(lowering, moved, range(len(kept) - 1, len(x.shape) - 1), operation)
        return total.permuted(inverse_permutation(order))
    return _summed(lowering, x, axes, operation)


def _summed(lowering: Lowering, x: Lazy, axes: Sequence[int], operation: str) -> Lazy:
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape = tuple(x.shape[axis] for axis in kept)
    buffer = lowering.allocate(Lazy(shape, x.expr))
    index = flat_index(shape, [positions(x.shape)[axis] for axis in kept])
    lowering.append(lowering.kernel(x.shape, Store(buffer, index, x.expr, operation), axes))
    return stored(buffer, shape)


@lowers("reduce")
def _reduce(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    wide = Lazy(x.shape, ex.converted(x.expr, working_dtype(x.dtype, x.dtype)))
    # Walk the operand in the order of its memory.
    order, axes = lowering.order_for(wide), equation.params["axes"]
    moved = [number for number, axis in enumerate(order) if axis in axes]
    result = reduced(lowering, wide.permuted(order), moved, equation.params["operation"])
    result = result.permuted(inverse_permutation([axis for axis in order if axis not in axes]))
    return Lazy(result.shape, ex.converted(result.expr, x.dtype))
