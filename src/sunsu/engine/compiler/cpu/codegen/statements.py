"""Code for a whole procedure: its control flow, its calls to kernels, and its tasks."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Sequence

from sunsu.engine.base.dtypes import F32, F64, I32, I64, U8
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Module, Value
from sunsu.engine.compiler.cpu.codegen.expressions import Evaluator, Point
from sunsu.engine.compiler.cpu.codegen.kernel import Poll, write_kernel
from sunsu.engine.compiler.cpu.codegen.polling import (
    is_brief,
    is_long,
    polled_axis,
    return_if_stopped,
)
from sunsu.engine.compiler.cpu.codegen.rows import Rows
from sunsu.engine.compiler.cpu.codegen.twins import form_of
from sunsu.engine.compiler.cpu.context import (
    BLOCK_BYTES,
    WORKSPACE_BYTES,
    Slot,
    emit_host_call,
    emit_parallel,
    null,
    read,
    write,
)
from sunsu.engine.compiler.ir.expr import Buffer, Const, Op, extent_of
from sunsu.engine.compiler.ir.products import Product
from sunsu.engine.compiler.ir.statements import (
    Block,
    Branch,
    HostCall,
    Kernel,
    Loop,
    Outlined,
    Procedure,
    Repetition,
    Routine,
    RoutineCall,
    Tasks,
    While,
    leaves,
)
from sunsu.engine.compiler.passes.memory import STACK_SLOT_BYTES, MemoryPlan
from sunsu.engine.compiler.passes.outline import weight

_STACK_ARENA_BYTES = 64 << 10  # An arena this small goes on the stack, and costs no allocation.
_TIGHT_LOOP = 1000  # Instructions. In a longer body, long operations are calls to shared code.
_FEW_FUNCTIONS = 8
_LONG_CALL = 16_000  # Cycles, beside which an unoptimised caller adds under 1%.
_ARITHMETIC = re.compile("<|load|store")  # A vector, or an access to an array.
_SHORTER_WITH_CONSTANTS = ("maximum", "minimum")
_FEW_SWAPS = STACK_SLOT_BYTES // 16  # The table of more than these is always in the arena.

Address = Callable[[Buffer], Value]


def _may_inline(module: Module, kernel: Kernel) -> bool:
    """Whether to spell out a kernel's long operations. A huge program calls shared code."""
    return kernel.cost <= _TIGHT_LOOP // 4 or len(module.definitions) < _FEW_FUNCTIONS


def _coefficients(kernel: Kernel) -> list[Const]:
    """The float constants whose values are of no use: all but 0, powers of two and limits."""
    floats = [n for n in kernel.nodes if isinstance(n, Const) and n.dtype in (F32, F64)]
    users = [n for n in kernel.nodes if isinstance(n, Op) and n.name in _SHORTER_WITH_CONSTANTS]
    useful = {operand for node in users for operand in node.operands}
    return [n for n in floats if 0.5 < abs(math.frexp(n.value)[0]) < 1 and n not in useful]


def _only_directs(member: Kernel | Routine, function: Function) -> bool:
    """Whether it is a product that leaves all arithmetic to long calls of shared code."""
    if not isinstance(member, Product) or member.form.is_inline or member.schedule is None:
        return False
    blocks = math.prod(-(-axis.extent // length) for axis, length in member.cuts.lengths.items())
    is_long = member.schedule.cycles >= blocks * _LONG_CALL
    return is_long and not _ARITHMETIC.search("".join(function.lines))


class _Call:
    """A function for one kernel or routine, which its twins share, and a call to it."""

    def __init__(self, caller: Function, address: Address, context: Value) -> None:
        self.caller, self.address, self.context = caller, address, context
        self.callee = Function(caller.module)
        self.arguments: list[Value] = []

    def _passed(self, value: Value) -> Value:
        if value.number is not None:
            return self.callee.constant(value.number, value.dtype)
        self.arguments.append(value)
        return self.callee.parameter(value.dtype)

    def write(
        self, member: Kernel | Routine, workspace: Value, rows: Rows | None = None, calls: int = 1
    ) -> int:
        """Emit both, and return how many bytes of the workspace they use."""
        if isinstance(member, Routine):
            self._routine(member, workspace, rows)
        else:
            if isinstance(member, Product):
                self.callee.workspace = self._passed(workspace)
            self._kernel(member, rows, calls)
        name = self.callee.name or self.callee.finish(
            rough=member in self.caller.module.negligible or _only_directs(member, self.callee)
        )
        self.caller.call(name, None, 1, *self.arguments)
        return self.callee.workspace_bytes

    def _routine(self, routine: Routine, workspace: Value, rows: Rows | None) -> None:
        caller, address, passed = self.caller, self.address, self._passed
        evaluator = Evaluator(caller, address, inline=True)
        pointers = [
            address(view.buffer).offset(evaluator.value(view.offset, Point()), view.buffer.dtype)
            for view in routine.inputs
        ]
        pointers = [passed(each) for each in (*pointers, *map(address, routine.outputs))]
        begin, end, _ = rows or (caller.index(0), caller.index(routine.rows), 1)
        call = RoutineCall(pointers, passed(begin), passed(end), passed(self.context))
        self.callee.workspace = passed(workspace)
        routine.emit(self.callee, call)

    def _kernel(self, kernel: Kernel, rows: Rows | None, calls: int) -> None:
        buffers = {buffer.home: buffer for buffer in kernel.buffers}
        parameters = {home: self._passed(self.address(each)) for home, each in buffers.items()}
        rows = rows and Rows(self._passed(rows.begin), self._passed(rows.end), rows.grain)
        inline = _may_inline(self.caller.module, kernel)
        evaluator = Evaluator(self.callee, lambda buffer: parameters[buffer.home], inline)
        for factor in _coefficients(kernel):  # So that kernels which differ only in them are twins.
            self.arguments.append(self.caller.constant(factor.value, factor.dtype))
            evaluator.known[factor] = self.callee.parameter(factor.dtype)
        axis = polled_axis(kernel, calls)
        poll = None if axis is None else Poll(axis, self._passed(self.context))
        known_rows = rows and (rows.begin.number, rows.end.number, rows.grain)
        module, form = self.caller.module, (form_of(kernel), known_rows, axis)
        optimised, own = (form, False), (form, kernel in module.negligible)
        self.callee = module.twins.get(optimised) or module.twins.setdefault(own, self.callee)
        if self.callee.name is None and isinstance(kernel, Product):
            # Programs without products start sooner without it.
            from sunsu.engine.compiler.cpu.codegen.product import write_product

            write_product(evaluator, kernel, rows, poll)
        elif self.callee.name is None:
            write_kernel(evaluator, kernel, rows, poll)


def pointer_table(function: Function, pointers: Sequence[Value]) -> Value:
    table = function.reserve(f"[{len(pointers)} x ptr]")
    for number, pointer in enumerate(pointers):
        write(function, table, number, pointer)
    return table


def _fixed_entry(function: Function, table: Value, number: int) -> Value:
    """A pointer from a table that never changes, which therefore is loaded only once."""
    return function.formula(f"load ptr, {table.offset(number, POINTER)}", POINTER)


def _write_rows(module: Module, tasks: Tasks, shared: Sequence[Buffer]) -> tuple[str, int]:
    """The function for one task, and the bytes of workspace that it needs.

    Its closure holds the addresses of `shared`, then the context.
    """
    function = Function(module)
    closure, number = function.parameter(POINTER), function.parameter(I64)
    workspace = function.workspace = function.parameter(POINTER)
    slots = {home: slot for slot, home in enumerate(shared)}
    local = function.scratch(tasks.local_bytes) if tasks.local else workspace
    rest, rest_bytes = workspace.offset(function.workspace_bytes, U8), 0
    first = number * tasks.step
    last = function.intrinsic("smin", first + tasks.step, tasks.parts)

    def received(slot: int) -> Value:
        return _fixed_entry(function, closure, slot)

    def address(buffer: Buffer) -> Value:
        home = buffer.home
        if buffer in tasks.partials:
            partial = tasks.partials[buffer]
            return received(slots[partial]).offset(number * (partial.nbytes // tasks.count), U8)
        if home in tasks.local:  # Kernels index from row 0, so point to where that would be.
            part_bytes = home.nbytes // tasks.parts // tasks.planes.get(home, 1)
            return local.offset(tasks.local[home] - first * part_bytes, U8)
        return received(slots[home])

    for member in tasks.members:
        if isinstance(member, Routine):
            per_part = member.rows // tasks.parts
        else:
            assert member.schedule is not None
            per_part = extent_of(member.schedule.divided) // tasks.parts
        rows = Rows(first * per_part, last * per_part, per_part * math.gcd(tasks.step, tasks.parts))
        call = _Call(function, address, received(len(shared)))
        rest_bytes = max(rest_bytes, call.write(member, rest, rows, tasks.count))
        if is_long(member, tasks.count):
            return_if_stopped(function, received(len(shared)))
    return function.finish(rough=True), function.workspace_bytes + rest_bytes


def _write_task(module: Module, tasks: Tasks, shared: Sequence[Buffer]) -> tuple[str, int]:
    """Like `_write_rows`. The program's own thread finds its workspace last in the closure."""
    rows, nbytes = _write_rows(module, tasks, shared)
    assert nbytes <= WORKSPACE_BYTES + BLOCK_BYTES, "a task needs more scratch than a worker has"
    if not nbytes:
        return rows, 0
    function = Function(module)
    closure, number, given = map(function.parameter, (POINTER, I64, POINTER))
    callers = read(function, closure, len(shared) + 1)
    workspace = function.select(given.eq(null(function)), callers, given)
    function.call(rows, None, 1, closure, number, workspace)
    return function.finish(rough=True), nbytes


class ProcedureWriter:
    """Writes a procedure, and keeps what all of its outlined parts share.

    The stack only holds what is small. The rest lies in the arena, which the plan divides, or in
    the workspace, which one routine or task after another has to itself.
    """

    def __init__(
        self, module: Module, procedure: Procedure, plan: MemoryPlan, arena_on_stack: bool = True
    ) -> None:
        self.module, self.procedure, self.plan = module, procedure, plan
        external = (*procedure.inputs, *procedure.outputs)
        self.slots = {buffer: number for number, buffer in enumerate(external)}
        # Routines, and Python above all, need their share of a small stack.
        goes_deep = any(isinstance(each, Routine | HostCall) for each in leaves(procedure.body))
        room = _STACK_ARENA_BYTES // 2 if goes_deep else _STACK_ARENA_BYTES
        self.arena_bytes = plan.arena_bytes if plan.arena_bytes > room * arena_on_stack else 0
        self.workspace_bytes = 0  # Known once the code is written.
        self.swapped: dict[Buffer, tuple[Buffer, int]] = {}  # Where their addresses are now.

    def write(self, name: str | None = None) -> str:
        """Define `i32 (buffers, arena, context, workspace)`.

        With a `name` it is exported, and its workspace is no parameter but follows its arena.
        """
        frame = _Frame(self, inline=False, has_workspace=name is None)
        if self.plan.arena_bytes != self.arena_bytes:
            frame.arena = frame.function.reserve(f"[{self.plan.arena_bytes} x i8]", 64)
        is_rough = name is not None and None in self.module.negligible
        return frame.finish(self.procedure.body, is_rough, name)


class _Frame:
    """One function of a procedure, which returns nonzero to stop the program."""

    def __init__(self, writer: ProcedureWriter, inline: bool, has_workspace: bool = True) -> None:
        self.writer, self.inline = writer, inline
        self.function = function = Function(writer.module)
        self.buffers, self.arena, self.context = (function.parameter(POINTER) for _ in range(3))
        if has_workspace:
            self.workspace = function.parameter(POINTER)
        else:
            self.workspace = self.arena.offset(writer.arena_bytes, U8)
        self.stack_slots: dict[Buffer, Value] = {}

    def finish(self, block: Block, is_rough: bool, name: str | None = None) -> str:
        self.block(block)
        return self.function.finish(self.function.constant(0, I32), name, is_rough)

    @property
    def arguments(self) -> tuple[Value, ...]:
        return self.buffers, self.arena, self.context, self.workspace

    def _need_workspace(self, nbytes: int) -> None:
        self.writer.workspace_bytes = max(self.writer.workspace_bytes, nbytes)

    def address(self, buffer: Buffer) -> Value:
        home, function, writer = buffer.home, self.function, self.writer
        if home in writer.swapped:
            table, number = writer.swapped[home]
            return read(function, self.address(table), number)
        if home in writer.slots:
            return _fixed_entry(function, self.buffers, writer.slots[home])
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
                case Kernel(is_inline=True):
                    write_kernel(Evaluator(self.function, self.address, self.inline), statement)
                case Kernel() | Routine():
                    call = _Call(self.function, self.address, self.context)
                    self._need_workspace(call.write(statement, self.workspace))
                    if is_long(statement):
                        self._poll()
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
                    is_rough = statement in self.writer.module.negligible
                    name = _Frame(self.writer, self.inline).finish(statement.body, is_rough)
                    self._stop_on(self.function.call(name, I32, 1, *self.arguments))

    def _stop_on(self, status: Value) -> None:
        self.function.return_if(status.ne(0), self.function.constant(1, I32))

    def _poll(self) -> None:
        return_if_stopped(self.function, self.context, with_status=True)

    def _tasks(self, tasks: Tasks) -> None:
        shared = list(dict.fromkeys(buffer.home for buffer in tasks.buffers))
        task, nbytes = _write_task(self.writer.module, tasks, shared)
        self._need_workspace(nbytes)
        pointers = [*map(self.address, shared), self.context] + [self.workspace] * bool(nbytes)
        closure = pointer_table(self.function, pointers)
        emit_parallel(self.function, self.context, task, closure, tasks.count)
        self._stop_on(read(self.function, self.context, Slot.FAILED, I64))  # The pool has polled.

    def _host_call(self, call: HostCall) -> None:
        functions = self.writer.module.host_functions
        functions.append(call.function)
        table = pointer_table(self.function, [*map(self.address, call.buffers)])
        self._stop_on(emit_host_call(self.function, self.context, len(functions) - 1, table))

    def _branch(self, branch: Branch) -> None:
        function = self.function
        labels, after = [function.label() for _ in branch.options], function.label()
        which = function.load(self.address(branch.which), I32)
        cases = " ".join(f"i32 {n}, label %{label}" for n, label in enumerate(labels[1:], 1))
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
        self._for_swaps(loop, _Frame._swap)
        if not is_brief(loop):
            self._poll()

    @contextlib.contextmanager
    def _repeating(self, loop: Repetition) -> Iterator[None]:
        """Reach swapped buffers through their table, and bring each carry home afterwards."""
        outer = self.writer.swapped, self.inline
        outlined = any(isinstance(statement, Outlined) for statement in loop.body)
        self.inline = not outlined and weight(loop) <= _TIGHT_LOOP
        self._for_swaps(loop, _Frame._note_homes)
        if table := loop.addresses:
            self.writer.swapped = outer[0] | {b: (table, n) for n, b in enumerate(loop.swapped)}
        yield
        self.writer.swapped, self.inline = outer
        self._for_swaps(loop, _Frame._bring_home)

    def _for_swaps(
        self, loop: Repetition, action: Callable[["_Frame", Value, tuple[Buffer, Buffer]], None]
    ) -> None:
        """Emit `action` on each pair and its two entries. Many go to an unoptimised function."""
        if loop.addresses is None:
            return
        frame = self if len(loop.swaps) <= _FEW_SWAPS else _Frame(self.writer, inline=False)
        for number, pair in enumerate(loop.swaps):
            action(frame, frame.address(loop.addresses).offset(2 * number, POINTER), pair)
        if frame is not self:
            self.function.call(frame.function.finish(rough=True), None, 1, *self.arguments)

    def _note_homes(self, entries: Value, pair: tuple[Buffer, Buffer]) -> None:
        for side, buffer in enumerate(pair):
            write(self.function, entries, side, self.address(buffer))

    def _swap(self, entries: Value, pair: tuple[Buffer, Buffer]) -> None:
        for side, held in enumerate([read(self.function, entries, other) for other in (1, 0)]):
            write(self.function, entries, side, held)

    def _bring_home(self, entries: Value, pair: tuple[Buffer, Buffer]) -> None:
        home, last = self.address(pair[0]), read(self.function, entries, 0)
        with self.function.when(last.ne(home)):
            self.function.copy(home, last, pair[0].nbytes)
