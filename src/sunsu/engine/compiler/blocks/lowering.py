"""Lowering of `blocks`: the program of one block is a procedure of its own, which tasks call.

Its arena lies in the workspace of the thread, so each block finds the memory of the one before in
the cache. It reads its members straight from the operands, and copies its results out at the end.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sunsu.engine.base.dtypes import BOOL, I32, I64, U8
from sunsu.engine.compiler.blocks.resize import with_extent
from sunsu.engine.compiler.blocks.sizing import Blocking, Cut
from sunsu.engine.compiler.blocks.ties import SUMMED, Place
from sunsu.engine.compiler.blocks.widen import ForAllLanes, Widening
from sunsu.engine.compiler.cpu.codegen.blocks import weighted_sum
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value
from sunsu.engine.compiler.cpu.codegen.polling import return_if_stopped
from sunsu.engine.compiler.cpu.codegen.statements import ProcedureWriter, pointer_table
from sunsu.engine.compiler.cpu.context import BLOCK_BYTES
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Buffer, Expr
from sunsu.engine.compiler.ir.statements import Blocks, Copy, Procedure, RoutineCall, Store, View
from sunsu.engine.compiler.lowering.lanes import Layouts
from sunsu.engine.compiler.lowering.program import lower_call, nothing
from sunsu.engine.compiler.lowering.reductions import reduced
from sunsu.engine.compiler.lowering.state import (
    Lazy,
    Lowering,
    flat_index,
    lowers,
    positions,
    result_type,
    row_major,
    stored,
)
from sunsu.engine.compiler.passes.hoist import hoist_invariants
from sunsu.engine.compiler.passes.memory import MemoryPlan
from sunsu.engine.compiler.passes.merge import drop_dead_stores, merge_kernels
from sunsu.engine.compiler.passes.pipeline import run_passes
from sunsu.engine.core import Equation, Program, Shape

_MOST_ARENAS = 16  # If they are too large for the workspace, each task has its own.


def _scalar(buffer: Buffer) -> Expr:
    return ex.load(buffer, ex.index(()))


class _BlockLowering(Lowering):
    """`first` holds the number of the first member that the code is for."""

    first: Buffer


def _number(count: int, role: str = "temporary") -> Buffer:
    buffer = Buffer(I32 if count < 2**31 else I64, 1, role)
    buffer.bounds = 0, count - 1
    return buffer


@lowers("numbering")
def _numbering(lowering: Lowering, equation: Equation) -> Lazy:
    assert isinstance(lowering, _BlockLowering)
    result, params = result_type(equation), equation.params
    terms = [
        *zip(positions(result.shape), params["strides"]),
        (_scalar(lowering.first), params["leap"]),
    ]
    value = ex.index(terms)
    value = ex.index([(value, 1)], dtype=I32) if ex.fits(value.bounds, I32) else value
    return Lazy(result.shape, ex.converted(value, result.dtype))


# Members on the lanes


def _members_last(rank: int, axis: int) -> list[int]:
    return [*(each for each in range(rank) if each != axis), axis]


def _of_all_lanes(widening: Widening, buffer: Buffer, shape: Shape, axis: Place) -> Lazy:
    """What a member's buffer holds for the whole block, with the members on `axis`."""
    if axis is None:  # Its kernel may have been merged with one that differs between lanes.
        step = widening.width if buffer in widening.wide else 1
        return _strided(
            widening.wide.get(buffer, buffer), shape, [step * n for n in row_major(shape)]
        )
    whole = with_extent(shape, axis, widening.width)
    if buffer not in widening.wide:
        return Lazy(whole, stored(buffer, shape).expr)
    return stored(widening.wide[buffer], whole, _members_last(len(shape), axis))


@lowers("across_lanes")
def _across_lanes(lowering: Lowering, equation: Equation, *operands: Lazy) -> list[Lazy]:
    inputs = [lowering.dense(each) for each in operands]
    outputs = [lowering.allocate(var.type) for var in equation.outputs]

    def lower(widening: Widening) -> None:
        sides = zip(inputs, operands, equation.params["axes"])
        wide = [_of_all_lanes(widening, buffer, x.shape, axis) for buffer, x, axis in sides]
        results = lower_call(lowering, equation.params["program"], wide)
        for buffer, result in zip(outputs, results):
            if buffer.nbytes:
                lowering.append(Copy(widening.wide[buffer], lowering.dense(result)))

    lowering.append(ForAllLanes(inputs, outputs, lower))
    return [stored(buffer, var.shape) for buffer, var in zip(outputs, equation.outputs)]


def _lower_on_lanes(
    lowering: _BlockLowering, equation: Equation, operands: list[Lazy]
) -> list[Lazy]:
    """The results for a block, from the program of one member. Terms get a last axis."""
    program: Program = equation.params["program"]
    blocking: Blocking = equation.params["blocking"]
    first, member, narrow = lowering.first, _number(blocking.members), []
    numbers = ex.index([(_scalar(first), 1), (positions([blocking.size])[0], 1)], dtype=first.dtype)
    inputs = {member: lowering.copy(Lazy((blocking.size,), numbers))}
    for var, x, axis in zip(program.inputs, operands, equation.params["axes"]):
        if axis is not None and x.size:
            inputs[buffer := lowering.allocate(var.type)] = lowering.copy(
                x, _members_last(len(x.shape), axis)
            )
            x = stored(buffer, var.shape)
        narrow.append(x)
    lowering.first = member
    with lowering.nested() as block:
        results = [lowering.dense(each) for each in lower_call(lowering, program, narrow)]
    lowering.first = first
    hoist_invariants(block)
    merge_kernels(block)
    drop_dead_stores(block, set(results))
    widening = Widening(lowering, blocking.size, block, inputs)
    widening.block(block)
    wide = []
    for buffer, type, axis in zip(results, program.output_types, equation.params["result_axes"]):
        shape, axis = ((*type.shape, 1), type.ndim) if axis == SUMMED else (type.shape, axis)
        wide.append(_of_all_lanes(widening, buffer, shape, axis))
    return wide


def _sum_of_lanes(lowering: Lowering, terms: Lazy, repeated: Buffer) -> Lazy:
    """The last block leaves out the members that the one before it has counted."""
    lane = ex.index([(positions(terms.shape)[-1], 1)], dtype=repeated.dtype)
    is_old, zero = ex.op("less", BOOL, lane, _scalar(repeated)), ex.const(0, terms.dtype)
    fresh = Lazy(terms.shape, ex.op("select", terms.dtype, is_old, zero, terms.expr))
    return reduced(lowering, fresh, [len(terms.shape) - 1], "add")


# The procedure, and the loop that calls it


def _strided(buffer: Buffer, shape: Shape, strides: Sequence[int]) -> Lazy:
    return Lazy(shape, ex.load(buffer, ex.index(zip(positions(shape), strides))))


class _Part(NamedTuple):
    """A block's part of an operand or a result.

    It moves by one of `leaps` for each step along the stack, and by the last for each member, or
    for each run if it holds terms.
    """

    buffer: Buffer
    value: Lazy
    leaps: list[int]
    has_terms: bool


def _part(view: View, places: Sequence[Place], size: int, role: str) -> _Part:
    sums, leaps = places.count(SUMMED), []
    shape, strides, terms = view.shape[sums:], view.strides[sums:], iter(view.strides)
    for place, extent in zip(places, [*[1] * (len(places) - 1), size]):
        shape = with_extent(shape, place, extent)
        leaps.append(0 if place is None else next(terms) if place == SUMMED else strides[place])
    span = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides))
    buffer = Buffer(view.buffer.dtype, span if math.prod(shape) else 0, role)
    return _Part(buffer, _strided(buffer, shape, strides), leaps, places[-1] == SUMMED)


def _in_block(whole: Lazy, places: Sequence[Place], part: _Part, first: Buffer) -> Lazy:
    """A block's part of an operand. Positions stay a formula, so that they index with no gather."""
    *stacked, place = places
    terms = whole.expr.terms if isinstance(whole.expr, ex.Index) else ()
    if not terms or {*stacked} - {None} or not all(isinstance(t, ex.Axis) for t, _ in terms):
        return part.value
    coordinates = positions(part.value.shape)
    if place is not None:
        coordinates[place] = ex.index([(coordinates[place], 1), (_scalar(first), 1)])
    return Lazy(part.value.shape, whole.at(coordinates))


def _procedure(
    outer: Lowering,
    equation: Equation,
    given: Iterable[tuple[Lazy, Sequence[Place]]],
    inputs: list[_Part],
    outputs: list[_Part],
) -> Procedure:
    """Its last inputs are the first member's number, and how many members it does a second time."""
    blocking: Blocking = equation.params["blocking"]
    lowering = _BlockLowering(outer.target, outer.notes_lines)
    first, repeated = (_number(blocking.members, "input") for _ in range(2))
    first.bounds = 0, blocking.members - blocking.size
    lowering.first, lowering.source, lowering.is_nested = first, equation.source, True
    operands = [_in_block(*pair, part, first) for pair, part in zip(given, inputs)]
    if blocking.on_lanes:
        lowering.layouts = Layouts(wanted=False)  # The members fill the lanes, whatever the order.
        results = _lower_on_lanes(lowering, equation, operands)
    else:
        results = lower_call(lowering, equation.params["program"], operands)
    for part, result in zip(outputs, results):
        if part.has_terms and blocking.on_lanes and result.size:
            result = _sum_of_lanes(lowering, result, repeated)
        place = part.value.expr
        assert isinstance(place, ex.Load)
        if part.has_terms and blocking.shares_terms:
            store = Store(part.buffer, place.index, result.expr, "add")
            lowering.append(lowering.kernel(result.shape, store))
        else:
            lowering.write(part.buffer, place.index, result)
    buffers = [[part.buffer for part in parts] for parts in (inputs, outputs)]
    return Procedure([*buffers[0], first, repeated], buffers[1], lowering.block)


def _scaled(number: Value, numerator: int, denominator: int) -> Value:
    """In lowest terms, as the two are often equal, and a division is slow to compile."""
    common = math.gcd(numerator, denominator)
    return number * (numerator // common) / (denominator // common)


class _Caller(NamedTuple):
    """The code of the routine. Each of its `rows` has some of the runs, for the whole stack."""

    procedure: Procedure
    plan: MemoryPlan
    blocking: Blocking
    stack: Shape
    parts: list[_Part]
    rows: int

    @property
    def arena_bytes(self) -> int:
        return -(-self.plan.arena_bytes // 64) * 64

    def emit(self, f: Function, call: RoutineCall) -> None:
        writer = ProcedureWriter(f.module, self.procedure, self.plan, arena_on_stack=False)
        body, blocks, runs = writer.write(), self.blocking.blocks, self.blocking.runs
        all_runs = math.prod(self.stack) * runs
        is_shared = self.arena_bytes > BLOCK_BYTES
        memory = f.scratch(writer.workspace_bytes + (0 if is_shared else self.arena_bytes) + 256)
        arena = memory.offset(-(-writer.workspace_bytes // 64) * 64, U8)
        with f.loop(call.begin, call.end) as row:
            if is_shared:
                arena = call.pointers[-1].offset(row * self.arena_bytes, U8)
            begin, end = (
                _scaled(_scaled(n, all_runs, self.rows), blocks, runs) for n in (row, row + 1)
            )
            with f.loop(begin, end) as number:
                table = pointer_table(f, self._pointers(f, call, number))
                f.return_if(f.call(body, I32, 1, table, arena, call.context, memory).ne(0))
                return_if_stopped(f, call.context)  # A block's own loops may be too brief to poll.

    def _pointers(self, f: Function, call: RoutineCall, number: Value) -> list[Value]:
        (count, size, *_), blocks, runs = self.blocking, self.blocking.blocks, self.blocking.runs
        within = (step * blocks for step in row_major(self.stack))
        position = [number / step % extent for step, extent in zip(within, self.stack)]
        block = number % blocks if self.stack else number
        first = f.intrinsic("smin", block * size, count - size)
        run = block if runs == blocks else ((block + 1) * runs - 1) / blocks
        pointers = []
        for pointer, part in zip(call.pointers, self.parts):
            offset = weighted_sum(*zip([*position, run if part.has_terms else first], part.leaps))
            pointers.append(pointer.offset(offset, part.buffer.dtype))
        scalars = [f.scratch(8), f.scratch(8)]
        for slot, value in zip(scalars, (first, block * size - first)):
            f.store(slot, value.cast(self.procedure.inputs[-1].dtype))
        inputs = len(self.procedure.inputs) - len(scalars)
        return [*pointers[:inputs], *scalars, *pointers[inputs:]]


def _forward_view(lowering: Lowering, x: Lazy, places: Sequence[Place]) -> View:
    view = lowering.view(x, contiguous=set(places) == {None})
    return view if min(view.strides, default=0) >= 0 else lowering.view(x, contiguous=True)


@lowers("blocks")
def _blocks(lowering: Lowering, equation: Equation, *operands: Lazy) -> list[Lazy]:
    blocking: Blocking = equation.params["blocking"]
    stack: Sequence[Cut] = equation.params["stack"]
    axes = list(zip(*(cut.axes for cut in stack), equation.params["axes"]))
    result_axes = zip(*(cut.result_axes for cut in stack), equation.params["result_axes"])
    views = list(map(functools.partial(_forward_view, lowering), operands, axes))
    inputs = [_part(view, axis, blocking.size, "input") for view, axis in zip(views, axes)]
    buffers, outputs = [lowering.allocate(var.type) for var in equation.outputs], []
    for buffer, var, axis in zip(buffers, equation.outputs, result_axes):
        whole = View(buffer, ex.index(()), var.shape, row_major(var.shape))
        outputs.append(_part(whole, axis, blocking.size, "output"))
        if outputs[-1].has_terms and blocking.shares_terms:
            zeros = Lazy(var.shape, ex.const(0, var.dtype))
            lowering.write(buffer, flat_index(var.shape), zeros)
    procedure = _procedure(lowering, equation, zip(operands, axes), inputs, outputs)
    plan, _ = run_passes(procedure, lowering.target)
    extents = tuple(cut.extent for cut in stack)
    rows = math.prod(extents) * blocking.runs
    caller = _Caller(procedure, plan, blocking, extents, [*inputs, *outputs], rows)
    arenas = []
    if caller.arena_bytes > BLOCK_BYTES:
        caller = caller._replace(rows=min(rows, _MOST_ARENAS))
        arenas = [Buffer(U8, caller.rows * caller.arena_bytes)]
    counts = " x ".join(map(str, (*extents, blocking.blocks)))
    name = f"{counts} blocks of {blocking.size} members" + ", on the lanes" * blocking.on_lanes
    written, sources = [*buffers, *arenas], (equation.source,)
    lowering.append(
        Blocks(
            name,
            views,
            written,
            caller.emit,
            caller.rows,
            blocking.cycles,
            sources=sources,
            procedure=procedure,
        )
    )
    return [
        stored(buffer, var.shape) if var.type.nbytes else nothing(var.type)
        for buffer, var in zip(buffers, equation.outputs)
    ]
