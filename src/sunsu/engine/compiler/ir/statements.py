"""The loop IR: statements that read and write buffers.

    Statement = Kernel | Routine | HostCall | Copy | Declare | Loop | While | Branch | Tasks

Lowering gives every value a buffer of its own. Later passes merge kernels, let buffers share
memory, and gather kernels into `Tasks` for the thread pool.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from sunsu.engine.compiler.cpu.codegen.builder import Function, Value
from sunsu.engine.compiler.ir.expr import (
    Axis,
    Buffer,
    Expr,
    Load,
    extent_of,
    load,
    substitute,
    walk,
)
from sunsu.engine.core import ArrayType, Params, Primitive, Shape, Source
from sunsu.engine.core.forking import cached_property

Block: TypeAlias = list["Statement"]


class Statement:
    """The base of all statements. A buffer that is written twice is read by the second write."""

    @property
    def reads(self) -> Sequence[Buffer]:
        return ()

    @property
    def writes(self) -> Sequence[Buffer]:
        return ()

    @property
    def blocks(self) -> Sequence[Block]:
        return ()

    @property
    def buffers(self) -> Sequence[Buffer]:
        return (*self.reads, *self.writes)

    def accesses(self) -> tuple[set[Buffer], set[Buffer]]:
        """The homes of all that is read and all that is written, in nested blocks too."""
        nested = list(flattened([self])) if self.blocks else [self]
        return (
            {buffer.home for each in nested for buffer in each.reads},
            {buffer.home for each in nested for buffer in each.writes},
        )


def flattened(block: Sequence[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in statement.blocks:
            yield from flattened(inner)


def add_before_loops(block: Block, prelude: "Callable[[Repetition], Sequence[Statement]]") -> None:
    """Put what `prelude` gives for each loop just before that loop. Inner loops go first."""
    result: Block = []
    for statement in block:
        for inner in statement.blocks:
            add_before_loops(inner, prelude)
        if isinstance(statement, Repetition):
            result += prelude(statement)
        result.append(statement)
    block[:] = result


def leaves(block: Sequence[Statement]) -> Iterator[Statement]:
    """Like `flattened`, with the members of `Tasks` in their place."""
    for statement in flattened(block):
        yield from statement.members if isinstance(statement, Tasks) else [statement]


def all_leaves(block: Sequence[Statement]) -> Iterator[Statement]:
    """Like `leaves`, and then into the procedures of `Blocks`, which have buffers of their own."""
    for statement in leaves(block):
        yield from (
            all_leaves(statement.procedure.body) if isinstance(statement, Blocks) else [statement]
        )


class Store(NamedTuple):
    """`buffer[index] = value`, at every position of a kernel where `mask` holds.

    With `combine`, the name of an elementwise primitive, values are combined instead: over the
    kernel's reduce axes if it has any, and otherwise with what the buffer holds. A store that is
    not `kept` only names a value for the later stores of its kernel.
    """

    buffer: Buffer
    index: Expr  # type: ignore[assignment]
    value: Expr
    combine: str | None = None
    mask: Expr | None = None
    kept: bool = True

    @property
    def expressions(self) -> tuple[Expr, ...]:
        place, value, mask = self.index, self.value, self.mask
        return (place, value) if mask is None else (place, value, mask)

    def substituted(self, moved: Mapping[Axis, Expr]) -> "Store":
        index, value = substitute(self.index, moved), substitute(self.value, moved)
        mask = self.mask and substitute(self.mask, moved)
        return Store(self.buffer, index, value, self.combine, mask, self.kept)


class Schedule(NamedTuple):
    """How a kernel's axes become loops and vectors."""

    loops: tuple[Axis, ...] = ()  # Outermost first. Reduce axes come last.
    unrolled: tuple[Axis, ...] = ()
    vector: tuple[Axis, ...] = ()  # A loop that steps by `width`, or axes that fill the lanes.
    width: int = 1
    tile: tuple[Axis, int] | None = None  # A loop that does several iterations side by side.
    overlaps: bool = False  # A ragged last step starts early and redoes some work, with no mask.
    split: Axis | None = None  # The loop whose range can be divided among tasks.
    outer: tuple[Axis, ...] = ()  # Loops around that one, through which its rows are numbered on.
    least_rows: int = 1  # Fewer rows than this make a wasteful task.
    cycles: int = 0  # A rough estimate for the whole kernel.

    @property
    def divided(self) -> tuple[Axis, ...]:
        """The axes whose positions are the rows that tasks take, outermost first."""
        return () if self.split is None else (*self.outer, self.split)


@dataclass(eq=False, repr=False)
class Kernel(Statement):
    """A nest of loops over `axes` that makes its stores, in order, at each position.

    A load of the very element that an earlier store wrote gets the value without using memory.
    Steps along the `ordered` axes may store to one place twice, so they must run in order.
    """

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    sources: tuple[Source, ...] = ()
    reduce_axes: frozenset[Axis] = frozenset()
    ordered: frozenset[Axis] = frozenset()
    schedule: Schedule | None = None

    def with_schedule(self, schedule: Schedule) -> "Kernel":
        """A copy, which keeps all that has been found out about the stores."""
        kernel = copy.copy(self)
        kernel.schedule = schedule
        return kernel

    @property
    def size(self) -> int:
        return extent_of(self.axes)

    @property
    def is_inline(self) -> bool:
        """Whether it is straight-line code in its caller, and no function of its own."""
        return self.schedule is not None and not self.schedule.loops

    @cached_property
    def nodes(self) -> list[Expr]:
        return walk([expr for store in self.stores for expr in store.expressions])

    @cached_property
    def forwarded(self) -> dict[Expr, Store]:
        """The loads that this kernel's own stores can answer."""
        plain = [store for store in self.stores if store.combine is None and store.mask is None]
        return {} if self.ordered else {load(each.buffer, each.index): each for each in plain}

    @cached_property
    def loads(self) -> list[Load]:
        loads = [node for node in self.nodes if isinstance(node, Load)]
        written = [store.buffer for store in self.stores]
        return [each for each in loads if each.buffer not in written or each not in self.forwarded]

    @property
    def memory_accesses(self) -> list[Load | Store]:
        return [*self.loads, *[store for store in self.stores if store.kept]]

    @cached_property
    def cost(self) -> int:
        """Instructions at each position."""
        return len(self.stores) + sum([node.own_cost for node in self.nodes])

    @cached_property
    def reads(self) -> Sequence[Buffer]:
        return [each.buffer for each in self.loads]

    @cached_property
    def writes(self) -> Sequence[Buffer]:
        return [store.buffer for store in self.stores if store.kept]


class View(NamedTuple):
    """An array laid out in a buffer with constant strides, counted in elements."""

    buffer: Buffer
    offset: Expr  # Depends on no axis, but perhaps on a loop counter.
    shape: Shape
    strides: tuple[int, ...]


class RoutineCall(NamedTuple):
    """What a routine's code is given: its inputs then its outputs, and the rows to do."""

    pointers: list[Value]
    begin: Value
    end: Value
    context: Value


@dataclass(eq=False, repr=False)
class Routine(Statement):
    """Hand-scheduled code, such as a sort or a call to LAPACK, over `rows` independent rows."""

    name: str
    inputs: Sequence[View]
    outputs: Sequence[Buffer]
    emit: Callable[[Function, RoutineCall], None]
    rows: int = 1
    cycles: int = 0
    by_rows: bool = False  # Row r touches only the r-th equal part of each input and output.
    sources: tuple[Source, ...] = ()
    grain: int = 1  # It does so many rows at a time, and fewer take as long.
    own_cycles: int | None = None  # If it leaves the work to shared functions: what calling takes.

    @property
    def reads(self) -> Sequence[Buffer]:
        nodes = walk(view.offset for view in self.inputs)
        counters = [node.buffer for node in nodes if isinstance(node, Load)]
        return [view.buffer for view in self.inputs] + counters

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.outputs


@dataclass(eq=False, repr=False)
class Blocks(Routine):
    """A routine that runs `procedure` once for each block of a batch's members."""

    procedure: "Procedure" = field(kw_only=True)


class HostFunction(NamedTuple):
    """A primitive whose NumPy rule compiled code calls back."""

    primitive: Primitive
    params: Params
    input_types: Sequence[ArrayType]
    output_types: Sequence[ArrayType]


class HostCall(Statement):
    def __init__(self, function: HostFunction, inputs: list[Buffer], outputs: list[Buffer]) -> None:
        self.function, self.inputs, self.outputs = function, inputs, outputs

    @property
    def reads(self) -> Sequence[Buffer]:
        return self.inputs

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.outputs


class Copy(Statement):
    """Copy a whole buffer. Most copies vanish when their two sides come to share memory."""

    def __init__(self, destination: Buffer, source: Buffer) -> None:
        self.destination, self.source = destination, source

    @property
    def reads(self) -> Sequence[Buffer]:
        return (self.source,)

    @property
    def writes(self) -> Sequence[Buffer]:
        return (self.destination,)


class Declare(Statement):
    """Start the life of a buffer that a loop fills piece by piece."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer

    @property
    def writes(self) -> Sequence[Buffer]:
        return (self.buffer,)


class Repetition(Statement):
    """A loop. After each iteration, the two buffers of each of `swaps` trade their memory.

    Within the loop they are reached through `addresses`, which has a pointer for each.
    """

    def __init__(self, body: Block) -> None:
        self.body = body
        self.swaps: list[tuple[Buffer, Buffer]] = []
        self.addresses: Buffer | None = None

    @property
    def swapped(self) -> list[Buffer]:
        return [buffer for pair in self.swaps for buffer in pair]

    @property
    def writes(self) -> Sequence[Buffer]:
        return () if self.addresses is None else (self.addresses, *self.swapped)


class Loop(Repetition):
    """Run `body` with `counter` holding 0, 1, ..., length - 1."""

    def __init__(self, body: Block, counter: Buffer, length: int) -> None:
        super().__init__(body)
        self.counter, self.length = counter, length

    @property
    def writes(self) -> Sequence[Buffer]:
        return (self.counter, *super().writes)

    @property
    def blocks(self) -> Sequence[Block]:
        return (self.body,)


class While(Repetition):
    """Run `test`, and while that leaves `proceed` true, run `body` and test again."""

    def __init__(
        self, body: Block, test: Block, proceed: Buffer, most_steps: float = math.inf
    ) -> None:
        super().__init__(body)
        self.test, self.proceed, self.most_steps = test, proceed, most_steps

    @property
    def reads(self) -> Sequence[Buffer]:
        return (self.proceed,)

    @property
    def blocks(self) -> Sequence[Block]:
        return (self.test, self.body)


class Branch(Statement):
    """Run the block numbered by `which`, an int32 that is known to be in range."""

    def __init__(self, which: Buffer, options: list[Block]) -> None:
        self.which, self.options = which, options

    @property
    def reads(self) -> Sequence[Buffer]:
        return (self.which,)

    @property
    def blocks(self) -> Sequence[Block]:
        return self.options


class Tasks(Statement):
    """Kernels that run one after another on each block of rows, while it is in the cache.

    Every member's split loop is cut into `parts` equal parts, and a task does `step` of them. A
    `local` buffer lives in the task's scratch, at the given offset, and only holds the task's rows.
    A reduction over the split axis writes to the task's own slice of its buffer in `partials`.
    """

    def __init__(self, members: list[Kernel | Routine], parts: int, step: int) -> None:
        self.members, self.parts, self.step = members, parts, step
        self.partials: dict[Buffer, Buffer] = {}
        self.local: dict[Buffer, int] = {}
        self.local_bytes = 0
        self.planes: dict[Buffer, int] = {}  # Of local buffers, if several.

    @property
    def count(self) -> int:
        return -(-self.parts // self.step)

    @property
    def reads(self) -> Sequence[Buffer]:
        return [each for m in self.members for each in m.reads if each.home not in self.local]

    @property
    def writes(self) -> Sequence[Buffer]:
        written = (each for m in self.members for each in m.writes if each.home not in self.local)
        return [self.partials.get(each, each) for each in written]


class Outlined(Statement):
    """A run of statements in a function of its own, as LLVM is slow on very long functions."""

    def __init__(self, body: Block) -> None:
        self.body = body

    @property
    def blocks(self) -> Sequence[Block]:
        return (self.body,)


class Procedure(NamedTuple):
    """A whole lowered program."""

    inputs: list[Buffer]
    outputs: list[Buffer]
    body: Block
