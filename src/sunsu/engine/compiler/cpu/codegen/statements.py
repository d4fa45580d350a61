"""Code for a whole procedure: its control flow, its calls to kernels, and its tasks."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

from sunsu.engine.base.dtypes import F32, F64, I32, I64, U8
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Module, Value, Variable
from sunsu.engine.compiler.cpu.codegen.expressions import Evaluator, Point
from sunsu.engine.compiler.cpu.codegen.kernel import Poll, Rows, write_kernel
from sunsu.engine.compiler.cpu.codegen.polling import is_long, polled_axis, return_if_stopped
from sunsu.engine.compiler.cpu.context import emit_host_call, emit_parallel, emit_poll
from sunsu.engine.compiler.ir.expr import Buffer, Const
from sunsu.engine.compiler.ir.statements import (
    Block,
    Branch,
    HostCall,
    HostFunction,
    Kernel,
    Loop,
    Outlined,
    Procedure,
    Repetition,
    Routine,
    RoutineCall,
    Tasks,
    While,
)
from sunsu.engine.compiler.passes.memory import MemoryPlan
from sunsu.engine.compiler.passes.outline import weight

STACK_ARENA_BYTES = 64 << 10  # An arena this small goes on the stack, and costs no allocation.
_TIGHT_LOOP = 1000  # Instructions. In a longer body, long operations are calls to shared code.
_FEW_FUNCTIONS = 8

Address = Callable[[Buffer], Value]


def _may_inline(module: Module, kernel: Kernel) -> bool:
    """Whether to spell out a kernel's long operations. A huge program calls shared code."""
    return kernel.cost <= _TIGHT_LOOP // 4 or len(module.definitions) < _FEW_FUNCTIONS


def _coefficients(kernel: Kernel) -> list[Const]:
    """The float constants whose values LLVM could not exploit: all but 0 and powers of two."""
    floats = (n for n in kernel.nodes if isinstance(n, Const) and n.dtype in (F32, F64))
    return [node for node in floats if 0.5 < abs(math.frexp(node.value)[0]) < 1]


def _call_member(
    caller: Function,
    member: Kernel | Routine,
    address: Address,
    context: Value,
    rows: Rows | None,
    calls: int = 1,
) -> None:
    """Put a kernel or a routine in a function of its own, which its twins share, and call that."""
    callee, arguments = Function(caller.module), []

    def pass_on(value: Value) -> Value:
        if value.number is not None:
            return callee.constant(value.number, value.dtype)
        arguments.append(value)
        return callee.parameter(value.dtype)

    if isinstance(member, Routine):
        evaluator = Evaluator(caller, address, inline=True)
        pointers = [
            address(view.buffer).offset(evaluator.value(view.offset, Point()), view.buffer.dtype)
            for view in member.inputs
        ]
        pointers = [pass_on(each) for each in (*pointers, *map(address, member.outputs))]
        begin, end, _ = rows or (caller.index(0), caller.index(member.rows), 1)
        member.emit(callee, RoutineCall(pointers, pass_on(begin), pass_on(end), pass_on(context)))
    else:
        buffers = {buffer.home: buffer for buffer in (*member.reads, *member.writes)}
        parameters = {home: pass_on(address(buffer)) for home, buffer in buffers.items()}
        rows = rows and Rows(pass_on(rows.begin), pass_on(rows.end), rows.grain)
        evaluator = Evaluator(
            callee, lambda buffer: parameters[buffer.home], _may_inline(caller.module, member)
        )
        for factor in _coefficients(member):  # So that kernels which differ only in them are twins.
            arguments.append(caller.constant(factor.value, factor.dtype))
            evaluator.known[factor] = callee.parameter(factor.dtype)
        axis = polled_axis(member, calls)
        write_kernel(
            evaluator, member, rows, None if axis is None else Poll(axis, pass_on(context))
        )
    caller.call(callee.finish(), None, 1, *arguments)


def pointer_table(function: Function, pointers: Sequence[Value]) -> Value:
    table = function.reserve(f"[{len(pointers)} x ptr]")
    for number, pointer in enumerate(pointers):
        function.store(table.offset(number, POINTER), pointer)
    return table


def _write_task(module: Module, tasks: Tasks, shared: Sequence[Buffer]) -> str:
    """The function for one task. Its closure holds the addresses of `shared`, then the context."""
    function = Function(module)
    closure, number = function.parameter(POINTER), function.parameter(I64)
    slots = {home: slot for slot, home in enumerate(shared)}
    stack = function.scratch(tasks.local_bytes)
    first = number * tasks.step
    last = function.intrinsic("smin", first + tasks.step, tasks.parts)

    def received(slot: int) -> Value:
        return function.load(closure.offset(slot, POINTER), POINTER)

    def address(buffer: Buffer) -> Value:
        home = buffer.home
        if buffer in tasks.partials:
            return received(slots[tasks.partials[buffer]]).offset(number * buffer.nbytes, U8)
        if home in tasks.local:  # Kernels index from row 0, so point to where that would be.
            return stack.offset(tasks.local[home] - first * (home.nbytes // tasks.parts), U8)
        return received(slots[home])

    for member in tasks.members:
        if isinstance(member, Routine):
            per_part = member.rows // tasks.parts
        else:
            assert member.schedule is not None and member.schedule.split is not None
            per_part = member.schedule.split.extent // tasks.parts
        rows = Rows(first * per_part, last * per_part, per_part * math.gcd(tasks.step, tasks.parts))
        _call_member(function, member, address, received(len(shared)), rows, tasks.count)
        if is_long(member, tasks.count):
            return_if_stopped(function, received(len(shared)))
    return function.finish(rough=True)


class ProcedureWriter:
    """Writes the entry point, and keeps what all of its outlined parts share."""

    def __init__(self, module: Module, procedure: Procedure, plan: MemoryPlan) -> None:
        self.module, self.procedure, self.plan = module, procedure, plan
        external = (*procedure.inputs, *procedure.outputs)
        self.slots = {buffer: number for number, buffer in enumerate(external)}
        self.host_functions: list[HostFunction] = module.host_functions

    def write(self, name: str | None = "entry") -> str:
        frame = _Frame(self, inline=False)
        if 0 < self.plan.arena_bytes <= STACK_ARENA_BYTES:
            frame.arena = frame.function.reserve(f"[{self.plan.arena_bytes} x i8]", 64)
        return frame.finish(self.procedure.body, name)


class _Frame:
    """One function `i32 (buffers, arena, context)`, which returns nonzero to stop the program."""

    def __init__(self, writer: ProcedureWriter, inline: bool) -> None:
        self.writer, self.inline = writer, inline
        self.function = function = Function(writer.module)
        self.buffers, self.arena, self.context = (function.parameter(POINTER) for _ in range(3))
        self.stack_slots: dict[Buffer, Value] = {}
        self.swapped: dict[Buffer, Variable] = {}

    def finish(self, block: Block, name: str | None = None) -> str:
        self.block(block)
        return self.function.finish(self.function.constant(0, I32), name)

    def address(self, buffer: Buffer) -> Value:
        home, function, writer = buffer.home, self.function, self.writer
        if home in self.swapped:
            return self.swapped[home].get()
        if home in writer.slots:
            return function.load(self.buffers.offset(writer.slots[home], POINTER), POINTER)
        if home in writer.plan.offsets:
            return self.arena.offset(writer.plan.offsets[home], U8)
        if home not in self.stack_slots:
            if home.role == "constant":
                return writer.module.data(function, home.data)
            self.stack_slots[home] = function.scratch(home.capacity * home.dtype.itemsize)
        return self.stack_slots[home]

    def block(self, block: Block) -> None:
        for statement in block:
            match statement:
                case Kernel(schedule=schedule) if schedule and not schedule.loops:
                    write_kernel(Evaluator(self.function, self.address, self.inline), statement)
                case Kernel() | Routine():
                    _call_member(self.function, statement, self.address, self.context, None)
                    if is_long(statement):
                        self._stop_on(emit_poll(self.function, self.context))
                case Tasks():
                    self._tasks(statement)
                case HostCall():
                    self._host_call(statement)
                case Loop():
                    self._loop(statement)
                case While():
                    self._while(statement)
                case Branch():
                    self._branch(statement)
                case Outlined():
                    name = _Frame(self.writer, self.inline).finish(statement.body)
                    arguments = self.buffers, self.arena, self.context
                    self._stop_on(self.function.call(name, I32, 1, *arguments))

    def _stop_on(self, status: Value) -> None:
        stop, go_on = self.function.label(), self.function.label()
        self.function.branch(status.ne(0), stop, go_on, rare=True)
        self.function.begin(stop)
        self.function.line(f"ret {status}")
        self.function.begin(go_on)

    def _tasks(self, tasks: Tasks) -> None:
        shared = list(dict.fromkeys(buffer.home for buffer in (*tasks.reads, *tasks.writes)))
        closure = pointer_table(self.function, [*map(self.address, shared), self.context])
        task = _write_task(self.writer.module, tasks, shared)
        emit_parallel(self.function, self.context, task, closure, tasks.count)
        self._stop_on(emit_poll(self.function, self.context))

    def _host_call(self, call: HostCall) -> None:
        functions = self.writer.host_functions
        functions.append(call.function)
        table = pointer_table(self.function, [*map(self.address, (*call.inputs, *call.outputs))])
        self._stop_on(emit_host_call(self.function, self.context, len(functions) - 1, table))

    def _branch(self, branch: Branch) -> None:
        function = self.function
        labels, after = [function.label() for _ in branch.options], function.label()
        which = function.load(self.address(branch.which), I32)
        cases = " ".join(
            f"i32 {number}, label %{label}" for number, label in enumerate(labels[1:], 1)
        )
        function.line(f"switch {which}, label %{labels[0]} [{cases}]")
        for label, option in zip(labels, branch.options):
            function.begin(label)
            self.block(option)
            function.jump(after)
        function.begin(after)

    def _loop(self, loop: Loop) -> None:
        with self._repeating(loop), self.function.loop(0, loop.length) as counter:
            self.function.store(self.address(loop.counter), counter)
            self._iteration(loop)

    def _while(self, loop: While) -> None:
        def test() -> Value:
            self.block(loop.test)
            return self.function.load(self.address(loop.proceed), U8).ne(0)

        with self._repeating(loop), self.function.repeat(test):
            self._iteration(loop)

    def _iteration(self, loop: Repetition) -> None:
        self.block(loop.body)
        for pair in loop.swaps:
            first, second = (self.swapped[buffer] for buffer in pair)
            held = first.get()
            first.set(second.get())
            second.set(held)
        self._stop_on(emit_poll(self.function, self.context))

    @contextlib.contextmanager
    def _repeating(self, loop: Repetition) -> Iterator[None]:
        """Reach swapped buffers through variables, and bring each carry home afterwards."""
        outer = self.swapped, self.inline
        homes = {buffer: self.address(buffer) for pair in loop.swaps for buffer in pair}
        self.swapped = self.swapped | {buffer: Variable(home) for buffer, home in homes.items()}
        outlined = any(isinstance(statement, Outlined) for statement in loop.body)
        self.inline = not outlined and weight(loop) <= _TIGHT_LOOP
        yield
        for carry, _ in loop.swaps:
            with self.function.when(self.address(carry).ne(homes[carry])):
                self.function.copy(homes[carry], self.address(carry), carry.nbytes)
        self.swapped, self.inline = outer
