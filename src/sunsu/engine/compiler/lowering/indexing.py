"""Lowering of gather, scatter and overlap_add. No index, however wild, leaves its buffer."""

import math
from collections.abc import Sequence

from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import SMALL, Buffer, Const, Expr, Load
from sunsu.engine.compiler.ir.statements import Copy, Store
from sunsu.engine.compiler.lowering.lanes import Order
from sunsu.engine.compiler.lowering.layout import placed, reshaped, sliced
from sunsu.engine.compiler.lowering.state import (
    CHEAP,
    SCALARS,
    Lazy,
    Lowering,
    flat_index,
    is_free,
    loaded_buffers,
    lowers,
    ordered_index,
    positions,
    result_type,
    stored,
)
from sunsu.engine.core import Equation, Shape
from sunsu.engine.primitives.reductions import identity

_WIDE_ROW = 64


class _Windows:
    """Where each element of a batch of windows lies in the operand."""

    def __init__(
        self,
        lowering: Lowering,
        equation: Equation,
        operand: Shape,
        shape: Shape,
        starts: Sequence[Lazy],
    ) -> None:
        self.batch_rank = len(shape) - len(operand)
        self.coordinates = positions(shape)[self.batch_rank :]
        self.starts: dict[int, Expr] = {}
        fits = []
        for axis, start in zip(equation.params["axes"], starts):
            if start.size < math.prod(shape) and start.expr.cost > CHEAP or not start.expr.axes:
                start = lowering.settle(start)
            first = start.at(positions(shape)[self.batch_rank - len(start.shape) : self.batch_rank])
            highest = operand[axis] - shape[self.batch_rank + axis]
            fits.append(ex.within(first, highest + 1))
            self.starts[axis] = ex.clamped(first, highest)
            self.coordinates[axis] = ex.index([(self.starts[axis], 1), (self.coordinates[axis], 1)])
        self.fit = ex.all_of(fits)


@lowers("gather")
def _gather(lowering: Lowering, equation: Equation, operand: Lazy, *starts: Lazy) -> Lazy:
    result = result_type(equation)
    zero = ex.const(0, result.dtype)
    if not operand.size:
        return Lazy(result.shape, zero)
    if result.size > operand.size or operand.expr.size > 4 * CHEAP:
        operand = lowering.settle(operand)
    windows = _Windows(lowering, equation, operand.shape, result.shape, starts)
    element = operand.at(windows.coordinates)
    if equation.params["mode"] == "drop":
        element = ex.op("select", result.dtype, windows.fit, element, zero)
    return Lazy(result.shape, element)


def _writable_copy(lowering: Lowering, operand: Lazy, order: Order, inputs: list[Lazy]) -> Buffer:
    """A buffer that starts as `operand`, arranged so that the copy can usually be left out.

    That takes the old contents to be dead, so whatever reads them, `inputs` too, is computed now.
    """
    if not isinstance(operand.expr, Load):
        return lowering.copy(operand, order)
    old = lowering.dense(operand, order)
    for number, value in enumerate(inputs):
        if old in loaded_buffers(value.expr):
            inputs[number] = stored(lowering.copy(value), value.shape)
    lowering.scope.finish_reading(old)
    new = lowering.allocate(operand)
    lowering.append(Copy(new, old))
    return new


def _scatter_as_formula(
    operand: Lazy, updates: Lazy, windows: _Windows, combine: str | None
) -> Lazy:
    """One update of a tiny array, as a select on each element, so that it stays in registers."""
    starts = [windows.starts.get(axis, ex.index(())) for axis in range(len(operand.shape))]
    relative = [
        ex.index([(a, 1), (start, -1)]) for a, start in zip(positions(operand.shape), starts)
    ]
    inside = ex.all_of([windows.fit, *map(ex.within, relative, updates.shape)])
    new = updates.at([ex.clamped(each, size - 1) for each, size in zip(relative, updates.shape)])
    if combine is not None:
        new = ex.op(combine, operand.dtype, operand.expr, new)
    return Lazy(operand.shape, ex.op("select", operand.dtype, inside, new, operand.expr))


def _one_window(
    lowering: Lowering, equation: Equation, operand: Lazy, updates: Lazy, starts: Sequence[Lazy]
) -> Lazy | None:
    """A scatter of a single window as a formula, if that is better than an update in place."""
    windows = _Windows(lowering, equation, operand.shape, updates.shape, starts)
    combine = _combine(equation)
    if equation.params["mode"] == "clip":
        windows.fit = ex.all_of([])
    fixed = [windows.starts.get(axis, ex.index(())) for axis in range(len(operand.shape))]
    if operand.size <= (SMALL // 4 if updates.size == 1 else SCALARS):
        parts = lowering.settle(operand), lowering.settle(updates)
        return _scatter_as_formula(*parts, windows, combine)
    # An update of most of the array, as in a stencil, is one pass that writes a new one.
    most = operand.size > SMALL and 2 * updates.size > operand.size
    if not (most and windows.fit is ex.all_of([]) and all(isinstance(s, Const) for s in fixed)):
        return None
    corner = [start.affine[1] for start in fixed]
    if combine is not None:
        if loaded_buffers(updates.expr).isdisjoint(loaded_buffers(operand.expr)):
            return None  # They can be combined in place, without being stored first.
        old = sliced(operand, [range(at, at + size) for at, size in zip(corner, updates.shape)])
        updates = Lazy(updates.shape, ex.op(combine, operand.dtype, old.expr, updates.expr))
    return placed(updates, corner, *operand)


def _combine(equation: Equation) -> str | None:
    """The elementwise operation that joins an update to what is there, unless it replaces that."""
    combine: str = equation.params["combine"]
    if result_type(equation).kind == "b":
        combine = {"add": "bit_or", "multiply": "bit_and"}.get(combine, combine)
    return None if combine == "set" else combine


@lowers("scatter")
def _scatter(
    lowering: Lowering, equation: Equation, operand: Lazy, updates: Lazy, *starts: Lazy
) -> Lazy:
    from sunsu.engine.compiler.lowering import scatters  # Gathers start sooner without it.

    if not updates.size:
        return operand
    window = updates.shape[len(updates.shape) - len(operand.shape) :]
    count = updates.size // math.prod(window)
    may_overlap = any(s.size > 1 and window[a] > 1 for a, s in zip(equation.params["axes"], starts))
    in_blocks = not may_overlap and scatters.suits_blocks(lowering, operand, updates, starts)
    if count == 1:
        updates = reshaped(lowering, updates, window)
        starts = tuple(Lazy((), start.expr) for start in starts)
        if (formula := _one_window(lowering, equation, operand, updates, starts)) is not None:
            return formula
    elif not in_blocks and updates.expr.cost > CHEAP and updates.shape[-1] % _WIDE_ROW:
        # Colliding stores run on one thread and often one lane, unless their rows are wide.
        updates = lowering.settle(updates)

    inputs, order = [updates, *starts], lowering.order(equation.outputs[0])
    buffer = _writable_copy(lowering, operand, order, inputs)
    windows = _Windows(lowering, equation, operand.shape, updates.shape, inputs[1:])
    dropping = equation.params["mode"] != "clip" and windows.fit is not ex.all_of([])
    index = ordered_index(operand.shape, order, windows.coordinates)
    store = Store(buffer, index, inputs[0].expr, _combine(equation))
    store = store._replace(mask=windows.fit if dropping else None)
    if in_blocks and _colliding(updates, windows):
        scatters.scatter_in_blocks(lowering, updates.shape, windows.batch_rank, store)
    else:
        lowering.append(lowering.kernel(updates.shape, store, ordered=_colliding(updates, windows)))
    return stored(buffer, operand.shape, order)


def _colliding(updates: Lazy, windows: _Windows) -> list[int]:
    """The axes of `updates` that do not, by themselves, tell the operand's elements apart."""
    apart = set()
    for coordinate in windows.coordinates:
        moving = [term for term, _ in coordinate.affine[0] if term.axes]
        if len(moving) == 1:
            apart.add(moving[0])
    axes = enumerate(positions(updates.shape))
    return [number for number, axis in axes if axis.axes and axis not in apart]


@lowers("overlap_add")
def _overlap_add(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    shape, params = result_type(equation).shape, equation.params
    rank, zeros = len(shape), Lazy(shape, ex.const(identity("add", x.dtype), x.dtype))
    if not x.size:
        return zeros
    counts, sizes = x.shape[:rank], x.shape[rank:]
    x = x.permuted([axis + shift for axis in range(rank) for shift in (0, rank)])
    geometry = list(zip(counts, sizes, params["strides"], params["dilations"]))
    tiles = all(size == stride and (gap == 1 or size == 1) for _, size, stride, gap in geometry)
    if tiles and x.size == zeros.size:
        return reshaped(lowering, x, shape)
    x = x if is_free(x.expr) or x.expr.cost <= 2 * CHEAP else lowering.settle(x)
    axes, ordered, coordinates = positions(x.shape), [], []
    for number, (count, size, stride, gap) in enumerate(geometry):
        coordinates.append(ex.index([(axes[2 * number], stride), (axes[2 * number + 1], gap)]))
        if count > 1 and (size - 1) * gap >= stride:
            ordered += [2 * number, 2 * number + 1]
    buffer = lowering.copy(zeros)
    store = Store(buffer, flat_index(shape, coordinates), x.expr, "add")
    lowering.append(lowering.kernel(x.shape, store, ordered=ordered))
    return stored(buffer, shape)
