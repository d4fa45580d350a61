"""Turns the statements of one member into those of a block, with a member to each lane.

Element i of a buffer that differs between members becomes the vector from `i * width` on, and each
kernel gains the lanes as one more axis. What members share stays scalar, and so does control flow:
a `while` goes on until no lane wants to, and its body already spares those that have finished.
This is how ispc compiles (Pharr and Mark, "ispc: a SPMD compiler for high-performance CPU
programming", 2012).
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from sunsu.engine.base.dtypes import BOOL, I64
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Axis, Buffer, Choice, Expr, Load, extent_of
from sunsu.engine.compiler.ir.statements import (
    Block,
    Branch,
    Copy,
    Declare,
    Kernel,
    Loop,
    Schedule,
    Statement,
    Store,
    While,
    flattened,
)
from sunsu.engine.compiler.lowering.state import Lowering, axes_of, flat_index
from sunsu.engine.core.dependence import reachable

_SHORT = 4  # An axis this short can be unrolled.
_FEW_ENTRIES = 8  # Choosing among this many loads beats a gather.
_UNROLLED_COST = 64  # Instructions that a kernel may grow to, to save its loops.
_CHOSEN_COST = 2000  # The same, to save evaluating every option of a `Choice` at each position.
_MOST_INLINE = 8  # Elements of a member. More would not stay in registers anyway.
_SUMS_IN_FLIGHT = 8  # Vectors.
_LIGHT_TERM = 16  # Instructions. A sum of heavier terms does not wait for its additions.


class ForAllLanes(Statement):
    """Work that is not widened, but that `lower` appends once it is given the widened buffers."""

    def __init__(
        self, inputs: list[Buffer], outputs: list[Buffer], lower: Callable[["Widening"], None]
    ) -> None:
        self.inputs, self.outputs, self.lower = inputs, outputs, lower

    @property
    def reads(self) -> Sequence[Buffer]:
        return self.inputs

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.outputs


def _varying(block: Block, sources: Iterable[Buffer]) -> set[Buffer]:
    """All that a statement writes differs between members, if any of its buffers does."""
    edges: dict[Buffer | Statement, list[Buffer | Statement]] = defaultdict(list)
    starts: list[Buffer | Statement] = list(sources)
    for statement in flattened(block):
        if not statement.blocks:
            stores = statement.stores if isinstance(statement, Kernel) else ()
            edges[statement] += [*statement.writes, *(store.buffer for store in stores)]
            for buffer in statement.buffers:
                edges[buffer].append(statement)
            starts += [statement] * isinstance(statement, ForAllLanes)
    return {each for each in reachable(starts, edges.__getitem__) if isinstance(each, Buffer)}


class Widening:
    """Appends to `lowering` the statements for `width` members. `wide` has their buffers."""

    def __init__(
        self, lowering: Lowering, width: int, block: Block, inputs: dict[Buffer, Buffer]
    ) -> None:
        self.lowering, self.width, self.lane = lowering, width, ex.axis(-1, width)
        self.wide = dict(inputs)
        for buffer in _varying(block, inputs).difference(inputs):
            self.wide[buffer] = Buffer(buffer.dtype, buffer.size * width)
        for buffer, wide in self.wide.items():
            wide.bounds = buffer.bounds
        self._widened: dict[Expr, Expr] = {}

    def block(self, block: Block) -> None:
        for statement in block:
            if statement.blocks:
                self._control(statement)
            elif isinstance(statement, ForAllLanes):
                statement.lower(self)
            elif self.wide.keys().isdisjoint(statement.buffers):
                self.lowering.append(statement)
            elif isinstance(statement, Kernel) and statement.schedule is None:
                self._kernel(statement)
            elif isinstance(statement, Copy):
                self._copy(statement)
            elif isinstance(statement, Declare):
                self.lowering.append(Declare(self.wide[statement.buffer]))
            else:
                self._lane_by_lane(statement)

    def _control(self, statement: Statement) -> None:
        for inner in statement.blocks:
            with self.lowering.nested() as widened:
                self.block(inner)
            inner[:] = widened
        if isinstance(statement, Branch):  # The members agree, so the first lane speaks for all.
            statement.which = self.wide.get(statement.which, statement.which)
        elif isinstance(statement, While) and statement.proceed in self.wide:
            wanted = self._expr(ex.load(statement.proceed, ex.index(())))
            statement.proceed, lanes = Buffer(BOOL, 1), (self.lane,)
            store = Store(statement.proceed, ex.index(()), wanted, "bit_or")
            schedule = Schedule(vector=lanes, width=self.width)
            statement.test.append(Kernel(lanes, (store,), (), frozenset(lanes), schedule=schedule))
        self.lowering.append(statement)

    def _copy(self, copy: Copy) -> None:
        source = copy.source
        if source not in self.wide:
            source, place = Buffer(source.dtype, source.size), flat_index([source.size])
            self.wide[source] = Buffer(source.dtype, source.size * self.width)
            store = Store(source, place, ex.load(copy.source, place))
            self._kernel(Kernel(tuple(axes_of([source.size])), (store,)))
        self.lowering.append(Copy(self.wide[copy.destination], self.wide[source]))

    def _lane_by_lane(self, statement: Statement) -> None:
        """Code with a schedule of its own runs for each member in turn, on its narrow buffers."""
        counter = Buffer(I64, 1)
        counter.bounds = 0, self.width - 1

        def move(buffer: Buffer, inwards: bool) -> None:
            place, lane = flat_index([buffer.size]), ex.load(counter, ex.index(()))
            ends = [
                (buffer, place),
                (self.wide[buffer], ex.index([(place, self.width), (lane, 1)])),
            ]
            destination, source = ends if inwards else ends[::-1]
            store = Store(*destination, ex.load(*source))
            self.lowering.append(Kernel(tuple(axes_of([buffer.size])), (store,)))

        self.lowering.block += [Declare(self.wide[buffer]) for buffer in statement.writes]
        with self.lowering.nested() as body:
            for buffer in filter(self.wide.__contains__, dict.fromkeys(statement.buffers)):
                move(buffer, inwards=True)
            self.lowering.append(statement)
            for buffer in statement.writes:
                move(buffer, inwards=False)
        self.lowering.append(Loop(body, counter, self.width))

    def _kernel(self, kernel: Kernel) -> None:
        stores = tuple(
            store._replace(
                buffer=self.wide[store.buffer],
                index=self._on_lanes(self._expr(store.index)),
                value=self._expr(store.value),
                mask=None if store.mask is None else self._expr(store.mask),
            )
            for store in kernel.stores
        )
        axes = (*kernel.axes, self.lane)
        wide = Kernel(axes, stores, kernel.sources, kernel.reduce_axes, kernel.ordered)
        register = self.lowering.target.vector_bytes // min(stores[0].buffer.dtype.itemsize, 8)
        registers = self.width // register
        wide.schedule = _schedule(wide, self.lane, max(registers, 1))
        self.lowering.append(wide)

    def _on_lanes(self, position: Expr) -> Expr:
        return ex.index([(position, self.width), (self.lane, 1)])

    def _expr(self, node: Expr) -> Expr:
        if node not in self._widened:
            operands = [self._expr(each) for each in node.operands]
            if isinstance(node, Load):
                self._widened[node] = self._load(node.buffer, *operands)
            else:
                changed = any(new is not old for new, old in zip(operands, node.operands))
                self._widened[node] = ex.rebuilt(node, operands) if changed else node
        return self._widened[node]

    def _load(self, buffer: Buffer, position: Expr, mask: Expr | None = None) -> Expr:
        own = [(term, stride) for term, stride in position.affine[0] if self.lane in term.axes]
        if mask is None and len(own) == 1:
            (term, stride), (low, high) = own[0], own[0][0].bounds
            if low == 0 and high < _FEW_ENTRIES:
                places = (
                    ex.index([(position, 1), (term, -stride)], n * stride) for n in range(high + 1)
                )
                return ex.choice(term, [self._load(buffer, place) for place in places])
        if buffer in self.wide:
            return ex.load(self.wide[buffer], self._on_lanes(position), mask)
        return ex.load(buffer, position, mask)


def _unrolled(kernel: Kernel, lane: Axis) -> list[Axis]:
    """The axes of a `Choice` first, and then others from the innermost, while the code is short."""
    choices = (node.operands[0].axes for node in kernel.nodes if isinstance(node, Choice))
    chosen = {axis for axes in choices if lane not in axes for axis in axes}
    unrolled: list[Axis] = []
    for axis in sorted(kernel.axes[-2::-1], key=lambda each: each not in chosen):
        copies = extent_of([*unrolled, axis])
        if axis in chosen and axis.extent <= _SHORT:
            is_affordable = copies * kernel.cost <= _CHOSEN_COST
        else:
            is_affordable = copies * kernel.cost <= _UNROLLED_COST and copies <= _MOST_INLINE
        if is_affordable and axis not in kernel.ordered:
            unrolled.append(axis)
    return [axis for axis in kernel.axes if axis in unrolled]


def _schedule(kernel: Kernel, lane: Axis, registers: int) -> Schedule:
    """The lanes are the vector, of so many `registers`. A kernel without loops is inlined."""
    # An unrolled position would make a mask constant, which LLVM mishandles.
    is_masked = any(load.mask is not None for load in kernel.loads)
    unrolled = [] if is_masked else _unrolled(kernel, lane)
    loops = [axis for axis in kernel.axes if axis not in unrolled]
    if loops == [lane] and extent_of(unrolled) <= _MOST_INLINE:
        return Schedule(unrolled=tuple(unrolled), vector=(lane,), width=lane.extent)
    loops.sort(key=kernel.reduce_axes.__contains__)
    copies = extent_of(axis for axis in unrolled if axis not in kernel.reduce_axes)
    width, tile = lane.extent, None
    kept = [axis for axis in loops if axis is not lane and axis not in kernel.reduce_axes]
    if not kernel.reduce_axes and copies >= _SHORT:  # The copies hide each other's latency.
        width //= registers
    elif kept and all(store.combine for store in kernel.stores) and kernel.cost <= _LIGHT_TERM:
        height = min(_SUMS_IN_FLIGHT // (registers * copies), kept[-1].extent)
        tile = (kept[-1], height) if height > 1 and kernel.reduce_axes else None
    cycles = kernel.size * kernel.cost * registers // (2 * lane.extent)
    return Schedule(tuple(loops), tuple(unrolled), (lane,), width, tile, cycles=cycles)
