"""Lowering of `dot`, and so of convolution, which is a dot with overlapping windows.

A product is an ordinary reducing kernel. A large one is scheduled as Goto and van de Geijn
describe ("Anatomy of high-performance matrix multiplication", 2008): a tile of the result stays in
registers, while one operand is broadcast an element at a time and the other is read in vectors
from a packed panel. The first may have any strides, so transposes and windows are never copied.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from sunsu.engine.base import dtypes
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Axis, Buffer, Expr, Load
from sunsu.engine.compiler.ir.statements import Kernel, Schedule, Store
from sunsu.engine.compiler.lowering.reductions import reduced
from sunsu.engine.compiler.lowering.state import (
    SCALARS,
    Lazy,
    Lowering,
    flat_index,
    lanes_last,
    lowers,
    positions,
    result_type,
    stored,
)
from sunsu.engine.compiler.passes.schedule import fuse_axes, transposing, with_split
from sunsu.engine.compiler.target import Target
from sunsu.engine.core import Equation
from sunsu.engine.primitives.products import working_dtype
from sunsu.engine.primitives.shape import inverse_permutation

_SMALLEST_TILED = 1024  # Multiplications.
_STRETCH_BYTES = 2048
_PANEL_FROM = 128 << 10  # Bytes of the vector operand at which packing it starts to pay.


def _dimensions(
    rank: int, batch: Sequence[int], summed: Sequence[int], free: int, first: int
) -> list[int]:
    """Where each axis of an operand lies among the result's axes and then the contracted ones."""
    places = {axis: number for number, axis in enumerate(batch)}
    places |= {axis: first + number for number, axis in enumerate(summed)}
    others = [axis for axis in range(rank) if axis not in places]
    places |= {axis: free + number for number, axis in enumerate(others)}
    return [places[axis] for axis in range(rank)]


def _layout(lowering: Lowering, equation: Equation, lhs: Lazy) -> list[int]:
    """The order in which to store the result's axes. The last of them becomes the vector."""
    rank, summed = result_type(equation).ndim, equation.params["contracting"]
    user = lowering.scope.sole_user(equation.outputs[0])
    if len(lhs.shape) > 1 and lhs.memory_order()[-1] == 0 and 0 not in summed[0]:
        shape = result_type(equation).shape
        if shape[0] == lhs.shape[0] and (order := lanes_last(shape)) != sorted(order):
            return order  # The operand's first axis is already the lanes.
    if user is None or user.primitive.name != "transpose":
        return list(range(rank))
    # Spare the transpose that follows, unless the vectors would come from overlapping windows.
    order = list(user.params["permutation"])
    from_lhs = order[-1] < len(lhs.shape) - len(summed[0])
    windows = isinstance(lhs.expr, Load) and lhs.size > lhs.expr.buffer.size
    return list(range(rank)) if from_lhs and windows else order


@lowers("dot")
def _dot(lowering: Lowering, equation: Equation, lhs: Lazy, rhs: Lazy) -> Lazy:
    result, rank = result_type(equation), result_type(equation).ndim
    summed, batch = equation.params["contracting"], equation.params["batch"]
    if not lhs.size:
        return Lazy(result.shape, ex.const(0, result.dtype))
    order = _layout(lowering, equation, lhs)
    space = (*(result.shape[axis] for axis in order), *(lhs.shape[axis] for axis in summed[0]))
    axes = positions(space)
    axes[:rank] = [axes[axis] for axis in inverse_permutation(order)]
    frees = len(batch[0]), len(lhs.shape) - len(summed[0])
    sides = zip((len(lhs.shape), len(rhs.shape)), batch, summed, frees)
    coordinates = [[axes[place] for place in _dimensions(*side, rank)] for side in sides]

    dtype = working_dtype(lhs.dtype, result.dtype)
    tiled = dtypes.KINDS[dtype] in "uif" and _is_worth_tiling(space, rank, coordinates)
    factors = []
    for operand, where in zip((lhs, rhs), coordinates):
        operand = Lazy(operand.shape, ex.converted(operand.expr, dtype))
        if tiled:
            operand = lowering.in_memory(operand)
        elif operand.size < math.prod(space):
            operand = lowering.settle(operand)
        factors.append(operand.at(where))
    times, plus = ("bit_and", "bit_or") if dtype == dtypes.BOOL else ("multiply", "add")
    terms = Lazy(space, ex.op(times, dtype, *factors))
    if tiled:
        total = _tiled_product(lowering, terms, rank)
    else:
        total = reduced(lowering, terms, range(rank, len(space)), plus)
    total = Lazy(total.shape, ex.converted(total.expr, result.dtype))
    return total.permuted(inverse_permutation(order))


def _is_worth_tiling(space: Sequence[int], rank: int, coordinates: list[list[Expr]]) -> bool:
    kept = [axis for axis in positions(space)[:rank] if isinstance(axis, Axis)]
    if not kept or math.prod(space) < _SMALLEST_TILED or math.prod(space[rank:]) <= SCALARS:
        return False
    broadcast = [axes for axes in coordinates if kept[-1] not in axes]
    vectors = [axes for axes in coordinates if kept[-1] in axes]
    wide = bool(broadcast) and kept[-1].extent > SCALARS
    return wide and any(axis not in vectors[0] for axis in kept)


def _tile_shape(rows: int, columns: int, lanes: int, target: Target) -> tuple[int, int]:
    """The rows and vectors of the register tile that wastes the fewest cycles."""

    def cycles(shape: tuple[int, int]) -> float:
        height, vectors = shape
        # Eight sums in flight hide the latency, and a vector from the L2 cache takes two slots.
        step = max(height * vectors, 8, height + 3 * vectors) + 0.5 * vectors + 0.2 * height + 0.5
        ragged = 1.1 if rows % height else 1
        return -(-rows // height) * -(-columns // (vectors * lanes)) * step * ragged

    def fits(height: int, vectors: int) -> bool:
        masks = vectors if columns % (vectors * lanes) else 0
        registers = (height + 1) * vectors + masks + 1
        return height <= rows and registers <= min(target.vector_registers - 1, 29)

    shapes = itertools.product(range(1, 17), range(1, 5))
    return min((shape for shape in shapes if fits(*shape)), key=cycles)


def _tiled_product(lowering: Lowering, terms: Lazy, rank: int) -> Lazy:
    shape, target = terms.shape[:rank], lowering.target
    buffer = lowering.allocate(Lazy(shape, terms.expr))
    store = Store(buffer, flat_index(shape, positions(terms.shape)[:rank]), terms.expr, "add")
    kernel = fuse_axes(lowering.kernel(terms.shape, store, range(rank, len(terms.shape))))
    (store,) = kernel.stores
    *outer, column = (axis for axis in kernel.axes if axis not in kernel.reduce_axes)
    scalars, vectors = sorted(store.value.operands, key=lambda factor: column in factor.axes)
    own_rows = [axis for axis in outer if axis not in vectors.axes]
    if column in scalars.axes or not own_rows or not isinstance(vectors, Load):
        lowering.append(kernel)  # Broadcasting made this something other than a matrix product.
        return stored(buffer, shape)

    lanes = target.vector_bytes // max(buffer.dtype.itemsize, 4)
    row = max(own_rows[-2:], key=lambda axis: (min(axis.extent, 6), -axis.number))
    height, count = _tile_shape(row.extent, column.extent, lanes, target)
    width = min(count * lanes, ex.power_of_two_above(column.extent))
    reuse = ex.extent_of(own_rows)
    footprint = ex.extent_of(vectors.axes.difference(outer)) * buffer.dtype.itemsize
    sprawls = footprint >= _PANEL_FROM and reuse >= 8 * height and column.extent > width
    if ex.stride_of(vectors.index, column) != 1 or sprawls:
        vectors = _packed(lowering, kernel, vectors, column, width)
    store = store._replace(value=ex.op("multiply", buffer.dtype, scalars, vectors))

    summed = [axis for axis in kernel.axes if axis in kernel.reduce_axes]
    loops = (*(axis for axis in outer if axis is not row), column, row, *summed)
    cycles = kernel.size // (2 * min(lanes, column.extent))
    schedule = Schedule(loops, (), (column,), width, (row, height), cycles=cycles)
    kernel = replace(kernel, stores=(store,))
    # The larger the vector operand, the more rows a task needs to repay reading it. Where those
    # rows would overflow the L2 cache, the sum is made in stretches.
    stretches = summed[0].extent * buffer.dtype.itemsize // _STRETCH_BYTES
    most_rows = 256 if stretches > 2 else 64
    kernel = with_split(kernel, schedule, reuse=min(max(footprint >> 14, 1), most_rows))
    if stretches > 2 and kernel.schedule and summed[0] is not kernel.schedule.split:
        stretch = summed[0], -(-summed[0].extent // stretches)
        kernel.schedule = kernel.schedule._replace(stretch=stretch)
    lowering.append(kernel)
    return stored(buffer, shape)


def _rearranged(lowering: Lowering, operand: Load, axes: Sequence[Axis]) -> Expr:
    """Copy `operand` so that it lies in row-major order over `axes`."""
    shape = tuple(axis.extent for axis in axes)
    value = Lazy(shape, ex.substitute(operand, dict(zip(axes, positions(shape)))))
    return stored(lowering.dense(value), shape).at(axes)


def _packed(lowering: Lowering, product: Kernel, operand: Load, column: Axis, width: int) -> Expr:
    """Copy `operand` into panels of `width` columns, each contiguous in the order it is read."""
    others = [axis for axis in product.axes if axis in operand.axes and axis is not column]
    kept = [axis for axis in others if axis not in product.reduce_axes]
    summed = [axis for axis in others if axis in product.reduce_axes]
    panel, panels = ex.panel(column, width), -(-column.extent // width)
    extents = [*(axis.extent for axis in kept), panels, *(axis.extent for axis in summed), width]
    lane = ex.index([(column, 1), (panel, -width)])
    place = flat_index(extents, [*kept, panel, *summed, lane])
    if panels == 1:
        place = flat_index(extents, [*kept, ex.index(()), *summed, column])
    buffer = Buffer(operand.dtype, math.prod(extents))

    kernel = Kernel((*kept, *summed, column), (Store(buffer, place, operand),), product.sources)
    schedule = Schedule(kernel.axes, (), (column,), width, cycles=kernel.size // 4)
    if ex.stride_of(operand.index, column) != 1:
        lanes = math.gcd(width, lowering.target.vector_bytes // max(operand.dtype.itemsize, 4))
        if column.extent % lanes:  # A step across the edge of a panel is not contiguous.
            return _rearranged(lowering, operand, kernel.axes)
        gathering = schedule._replace(width=lanes, cycles=kernel.size)
        schedule = transposing(kernel, column, lanes) or gathering
    lowering.append(with_split(kernel, schedule))
    return ex.load(buffer, place)
