"""Lowering of the per-device map and of collectives, onto `teams` and `exchange`.

The per-device program is compiled like any other, as one more function of the same module.
"""

import contextlib
import contextvars
import json
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import BOOL, I32, I64, KINDS, U8, DType
from sunsu.engine.base.placement.mesh import Mesh
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Value, Variable
from sunsu.engine.compiler.cpu.codegen.statements import ProcedureWriter, pointer_table
from sunsu.engine.compiler.cpu.context import emit_external, read
from sunsu.engine.compiler.ir.expr import Buffer
from sunsu.engine.compiler.ir.statements import Routine, RoutineCall
from sunsu.engine.compiler.lowering.program import lower, nothing
from sunsu.engine.compiler.lowering.state import Lazy, Lowering, lowers, stored
from sunsu.engine.compiler.passes.memory import ALIGNMENT
from sunsu.engine.compiler.passes.pipeline import run_passes
from sunsu.engine.core import ArrayType, Equation
from sunsu.engine.primitives.collectives import (
    Axes,
    Groups,
    destinations,
    group_size,
    reduces_in_one_round,
)
from sunsu.engine.spmd.exchange import Group, Mode, own_group


class _Map(NamedTuple):
    """The per-device map whose program is being lowered."""

    mesh: Mesh
    turn: Buffer  # Every collective writes it, so no pass can change their order.


_enclosing: contextvars.ContextVar[_Map] = contextvars.ContextVar("enclosing")


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def _entry(f: Function, numbers: Sequence[int], index: Value) -> Value:
    return f.load(f.module.table(f, numbers, I64).offset(index, I64), I64)


@lowers("launch")
def _launch(lowering: Lowering, equation: Equation, *operands: Lazy) -> list[Lazy]:
    program, mesh = equation.params["program"], equation.params["mesh"]
    reads, writes = equation.params["reads"], equation.params["writes"]
    token = _enclosing.set(_Map(mesh, Buffer(U8, 1)))
    try:
        procedure = lower(program, lowering.target)
    finally:
        _enclosing.reset(token)
    plan, _ = run_passes(procedure, lowering.target, ())
    # Each device's scratch memory holds its arena, then the results that another device provides.
    starts = [_aligned(plan.arena_bytes)]
    for result, blocks in zip(program.output_types, writes):
        starts.append(starts[-1] + (_aligned(result.nbytes) if -1 in blocks else 0))
    count = len(mesh.local_devices)

    def write_device(f: Function, body: str, workspace_bytes: int) -> str:
        closure, index, context = f.parameter(POINTER), f.parameter(I64), f.parameter(POINTER)
        *bases, scratch, workspaces = (read(f, closure, n) for n in range(len(reads + writes) + 2))
        scratch, pointers = scratch.offset(index * starts[-1], U8), []
        types, spare = program.input_types + program.output_types, [0] * len(reads) + starts
        for base, block, blocks, start in zip(bases, types, reads + writes, spare):
            number = _entry(f, blocks, index)
            own = base.offset(number * block.nbytes, U8)
            pointers.append(f.select(number < 0, scratch.offset(start, U8), own))
        workspace = workspaces.offset(index * workspace_bytes, U8)
        f.call(body, I32, 1, pointer_table(f, pointers), scratch, context, workspace)
        return f.finish()

    def emit(f: Function, call: RoutineCall) -> None:
        writer = ProcedureWriter(f.module, procedure, plan)
        body = writer.write()
        task = write_device(Function(f.module), body, writer.workspace_bytes)
        closure = pointer_table(f, [*call.pointers, f.scratch(count * writer.workspace_bytes)])
        teams = emit_external(f, call.context, "devices:teams")
        args = call.context, teams, f.index(count), Value(f, task, POINTER), closure
        f.call(emit_external(f, call.context, "devices:launch"), None, 1, *args)

    inputs = [lowering.view(x, contiguous=True) for x in operands]
    outputs = [lowering.allocate(var.type) for var in equation.outputs]
    written = [*outputs, Buffer(U8, count * starts[-1])]
    lowering.append(Routine("per_device", inputs, written, emit, sources=(lowering.source,)))
    return [
        stored(buffer, var.shape) if var.type.nbytes else nothing(var.type)
        for buffer, var in zip(outputs, equation.outputs)
    ]


def _groups_name(equation: Equation) -> str:
    """What the runtime calls the groups that a collective's parameters describe."""
    names, groups = [axis.name for axis in equation.params["axes"]], equation.params.get("groups")
    enclosing = _enclosing.get(None)
    if enclosing is None or not all(name in enclosing.mesh.shape for name in names):
        raise NameError(f"{equation.source}: Found an unbound axis name among {names}.")
    mesh = enclosing.mesh
    others = [name for name in mesh.axis_names if name not in names]
    order = [mesh.axis_names.index(name) for name in others + names]
    rows = mesh.devices.transpose(order).reshape(-1, group_size(equation.params["axes"]))
    found = [row[list(group)] for row in rows for group in groups or [range(len(row))]]
    local = set(mesh.local_devices)
    members = [
        [(d.id, d.process_index) for d in each] for each in found if local.intersection(each)
    ]
    return f"devices:groups:{json.dumps([[each.id for each in mesh.local_devices], members])}"


class _Collective:
    """The code of one collective, for one device."""

    def __init__(self, f: Function, call: RoutineCall, groups_name: str, size: int) -> None:
        self.f, self.context, self.pointers, self.size = f, call.context, call.pointers, size
        self.groups = emit_external(f, self.context, groups_name)
        self.table = f.reserve(f"[{size} x ptr]")

    def position(self) -> Value:
        return read(self.f, own_group(self.f, self.context, self.groups), Group.POSITION, I64)

    def source(self, member: Value) -> Value:
        return self.f.load(self.table.offset(member, POINTER), POINTER)

    @contextlib.contextmanager
    def exchange(
        self, nbytes: int, mode: Mode, ends: Sequence[int | Value] = (-1, -1)
    ) -> Iterator[None]:
        """In this block, which is skipped after a failure, the members' data can be read."""
        f, who = self.f, (self.context, self.groups)
        args = *who, self.pointers[0], *map(f.index, (nbytes, int(mode), *ends)), self.table
        with f.when(f.call(emit_external(f, who[0], "devices:exchange"), I32, 1, *args).ne(0)):
            yield
            f.call(emit_external(f, who[0], "devices:release"), None, 1, *who)

    def collect(self, nbytes: int, mode: Mode) -> None:
        with self.exchange(nbytes, mode), self.f.loop(0, self.size) as member:
            self.f.copy(self.pointers[1].offset(member * nbytes, U8), self.source(member), nbytes)

    def reduce(self, count: int, dtype: DType, operation: str, mode: Mode) -> None:
        if dtype == BOOL:
            dtype = U8
        elif KINDS[dtype] == "c":
            dtype, count = dtypes.real_dtype(dtype), 2 * count
        f, raw = self.f, maths.memory_dtype(dtype)[0]
        lanes = min(f.target.vector_bytes // dtype.itemsize, 16)

        def step(at: Value, lanes: int) -> None:
            def load(member: Value) -> Value:
                return maths.decode(f.load(self.source(member).offset(at, raw), raw, lanes), dtype)

            total = Variable(load(f.index(0)))
            with f.loop(1, self.size) as member:
                total.set(maths.apply(f, operation, [total.get(), load(member)], dtype, dtype, {}))
            f.store(self.pointers[1].offset(at, raw), maths.encode(total.get(), dtype))

        with self.exchange(count * dtype.itemsize, mode):
            with f.loop(0, count - count % lanes, lanes) as at:
                step(at, lanes)
            with f.loop(count - count % lanes, count) as at:
                step(at, 1)

    def permute(self, nbytes: int, sources: Sequence[int]) -> None:
        f, result = self.f, self.pointers[1]
        ends = [_entry(f, each, self.position()) for each in (sources, destinations(sources))]
        with self.exchange(nbytes, Mode.PAIRS, ends):
            with f.when(ends[0] >= 0):
                f.copy(result, self.source(ends[0]), nbytes)
            with f.when(ends[0] < 0):
                f.clear(result, nbytes)


def _lower(
    lowering: Lowering,
    equation: Equation,
    operands: Sequence[Lazy],
    write: Callable[[_Collective], None],
) -> Lazy:
    name, result = _groups_name(equation), equation.outputs[0].type
    size = group_size(equation.params["axes"], equation.params.get("groups"))

    def emit(f: Function, call: RoutineCall) -> None:
        write(_Collective(f, call, name, size))

    inputs = [lowering.view(x, contiguous=True) for x in operands]
    outputs = [lowering.allocate(result), _enclosing.get().turn]
    sources = (lowering.source,)
    lowering.append(Routine(equation.primitive.name, inputs, outputs, emit, sources=sources))
    return stored(outputs[0], result.shape)


@lowers("axis_index")
def _axis_index(lowering: Lowering, equation: Equation) -> Lazy:
    return _lower(
        lowering, equation, (), lambda c: c.f.store(c.pointers[0], c.position().cast(I32))
    )


def _is_one_message(*xs: ArrayType, axes: Axes, groups: Groups, operation: str) -> bool:
    return len(xs) == 1 and reduces_in_one_round(xs[0].nbytes, group_size(axes, groups))


@lowers("all_reduce", when=_is_one_message)
def _all_reduce(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    args = x.size, x.dtype, equation.params["operation"], Mode.WHOLE
    return _lower(lowering, equation, [x], lambda code: code.reduce(*args))


@lowers("reduce_scatter")
def _reduce_scatter(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    args = x.size // x.shape[0], x.dtype, equation.params["operation"], Mode.SHARES
    return _lower(lowering, equation, [x], lambda code: code.reduce(*args))


@lowers("all_gather")
def _all_gather(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    nbytes = equation.inputs[0].type.nbytes
    return _lower(lowering, equation, [x], lambda code: code.collect(nbytes, Mode.WHOLE))


@lowers("all_to_all")
def _all_to_all(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    nbytes = equation.inputs[0].type.nbytes // x.shape[0]
    return _lower(lowering, equation, [x], lambda code: code.collect(nbytes, Mode.SHARES))


@lowers("permute")
def _permute(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    nbytes, sources = equation.inputs[0].type.nbytes, equation.params["sources"]
    return _lower(lowering, equation, [x], lambda code: code.permute(nbytes, sources))
