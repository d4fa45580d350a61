"""The state of lowering, and its one decision: which values get memory.

A value is `Lazy`: an expression over its axes, which consumers build into their own. That is all
there is to fusion. A value is stored only if it would otherwise be computed more than once, or if
something needs it in memory.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from sunsu.engine.base.dtypes import DType
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import SMALL, Axis, Buffer, Choice, Expr, Index, Load, Op
from sunsu.engine.compiler.ir.statements import Block, Kernel, Statement, Store, View
from sunsu.engine.compiler.lowering.lanes import LONG, Layouts, Order, lane_axis, lanes_last
from sunsu.engine.compiler.target import Target
from sunsu.engine.core import ArrayType, Atom, Equation, Shape
from sunsu.engine.core.source import UNKNOWN, Source
from sunsu.engine.primitives.shape import inverse_permutation

if TYPE_CHECKING:
    from sunsu.engine.compiler.lowering.program import Scope

SCALARS = 4  # An array of up to this many elements is kept as separate scalars.
CHEAP = 6  # Instructions that cost less to repeat than a trip through memory.
HEAVY = 16  # Instructions beyond which even two lanes of a vector beat two scalars.


class Lazy(NamedTuple):
    """An array as a formula for one element, over the axes that `positions` gives its shape."""

    shape: Shape
    expr: Expr

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    def at(self, coordinates: Sequence[Expr], mask: Expr | None = None) -> Expr:
        """The element at these coordinates, which may lie outside where `mask` is false."""
        pairs = zip(_positions(*self.shape), coordinates, strict=True)
        moved = {old: new for old, new in pairs if isinstance(old, Axis) and old is not new}
        return ex.substitute(self.expr, moved, mask) if moved else self.expr

    def permuted(self, permutation: Sequence[int]) -> "Lazy":
        if [*permutation] == [*range(len(permutation))]:
            return self
        shape = tuple(self.shape[axis] for axis in permutation)
        new = positions(shape)
        return Lazy(shape, self.at([new[axis] for axis in inverse_permutation(permutation)]))

    def memory_order(self) -> list[int]:
        """The order of the axes in the largest array that this reads, outermost first."""
        order, axes = list(range(len(self.shape))), positions(self.shape)
        if len(self.expr.axes) < 2 or self.size <= SMALL:
            return order
        loads = [
            n for n in ex.walk([self.expr]) if isinstance(n, Load) and n.axes == self.expr.axes
        ]
        if not loads:
            return order
        place = max(loads, key=lambda load: load.buffer.size).index
        strides = {n: ex.step_of(place, a) for n, a in enumerate(axes) if isinstance(a, Axis)}
        if not all(strides.values()):
            return order
        ranked = iter(sorted(strides, key=lambda number: -abs(strides[number] or 0)))
        return [next(ranked) if number in strides else number for number in order]


def positions(shape: Sequence[int]) -> list[Expr]:
    """An axis for each dimension, or the constant 0 for one of size 1.

    Numbering axes from the right makes NumPy's broadcasting come out by itself.
    """
    return _positions(*shape).copy()


@ex.remembered
def _positions(*shape: int) -> list[Expr]:
    numbered = zip(range(len(shape) - 1, -1, -1), shape)
    return [ex.index(()) if size == 1 else ex.axis(number, size) for number, size in numbered]


@ex.remembered
def _squeezed(*shape: int) -> tuple[dict[int, Axis], dict[Axis, Expr]]:
    """The axis for each dimension once those of size 1 are gone, and the axes that this changes."""
    kept = [number for number, size in enumerate(shape) if size != 1]
    new = axes_of([shape[number] for number in kept])
    return dict(zip(kept, new)), {a: b for a, b in zip(axes_of(shape), new) if a is not b}


def axes_of(shape: Sequence[int]) -> list[Axis]:
    return [each for each in _positions(*shape) if isinstance(each, Axis)]


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def flat_index(shape: Sequence[int], coordinates: Sequence[Expr] | None = None) -> Expr:
    if coordinates is None:
        return _own_index(tuple(shape), None)
    return ex.index(zip(coordinates, row_major(shape)))


@ex.remembered
def _own_index(shape: Shape, order: Order | None) -> Expr:
    """Where each element of an array lies, if the array fills its buffer."""
    return ordered_index(shape, range(len(shape)) if order is None else order, positions(shape))


def ordered_index(shape: Shape, order: Sequence[int], coordinates: Sequence[Expr]) -> Expr:
    """Like `flat_index`, with the axes laid out in `order`, outermost first."""
    return flat_index([shape[axis] for axis in order], [coordinates[axis] for axis in order])


def stored(buffer: Buffer, shape: Shape, order: Sequence[int] | None = None) -> Lazy:
    """The array that fills `buffer`, in row-major order unless another is given."""
    index = _own_index(tuple(shape), None if order is None else tuple(order))
    return Lazy(shape, ex.load(buffer, index))


def elements(value: Lazy) -> list[Expr]:
    """The formula of each element, in row-major order."""
    grid = itertools.product(*map(range, value.shape))
    return [value.at([ex.index((), each) for each in point]) for point in grid]


def is_free(expr: Expr) -> bool:
    """Whether evaluating `expr` costs no more than loading a stored copy of it would."""
    if isinstance(expr, Choice):
        return all(map(is_free, expr.operands))
    if isinstance(expr, Load):
        fixed = [term for term, _ in expr.index.affine[0] if not term.axes]
        return expr.mask is None and ex.is_regular(expr.index) and all(map(is_free, fixed))
    return not expr.operands or (isinstance(expr, Index) and expr.cost <= 1)


def real_part_of_conversion(expr: Expr) -> Expr | None:
    """The real number that `expr` makes complex, which takes half the room and divides faster."""
    converts = isinstance(expr, Op) and expr.name == "convert" and expr.dtype.kind == "c"
    return expr.operands[0] if converts and expr.operands[0].dtype.kind == "f" else None


def _reads_one_stream(value: Lazy) -> bool:
    """Whether it reads no more memory than a copy would: one array, or neighbours in one."""
    nodes = ex.walk([value.expr])
    loads = [node for node in nodes if isinstance(node, Load) and node.buffer.size >= value.size]
    return len(loads) < 2 or all(
        each.buffer is loads[0].buffer and each.buffer.size < 2 * value.size and is_free(each)
        for each in loads
    )


def _is_lookup_of_rows(value: Lazy) -> bool:
    """Long rows that are picked from a table are as quick to read there as from a copy.

    So are shorter ones if the copy would be the larger, as for the edges of a graph.
    """
    expr, axes = value.expr, axes_of(value.shape)
    if len(expr.axes) < 2:
        return False
    if isinstance(expr, Op) and expr.name == "select":  # Whole rows may be filled instead.
        test, found, filling = expr.operands
        if axes[-1] not in test.axes and test.cost <= CHEAP and is_free(filling):
            expr = found
    if not isinstance(expr, Load) or expr.mask is not None or expr.index.cost > 2 * CHEAP:
        return False
    shortest = LONG if expr.buffer.size < value.size else 2 * LONG
    return axes[-1].extent >= shortest and ex.stride_of(expr.index, axes[-1]) == 1


def loaded_buffers(expr: Expr) -> set[Buffer]:
    return {node.buffer for node in ex.walk([expr]) if isinstance(node, Load)}


class Lowering:
    """Collects the statements of the block that is being lowered."""

    scope: "Scope"  # That holds the equation which is being lowered.

    def __init__(self, target: Target, notes_lines: bool) -> None:
        self.target, self.notes_lines = target, notes_lines
        self.block: Block = []
        self.source = UNKNOWN  # Of the equation that is being lowered.
        self.fused: frozenset[Source] = frozenset()  # Of the formulas that it reads, if noted.
        self.is_nested = False  # Whether the block belongs to a loop or a branch.
        self.layouts = Layouts()
        self.turning = False  # Whether the plan gives this equation's arrays their lanes last.
        self._copies: dict[Lazy, Buffer] = {}

    def append(self, statement: Statement) -> None:
        self.block.append(statement)

    @contextlib.contextmanager
    def nested(self) -> Iterator[Block]:
        """Collect statements in a new block. What is stored there is forgotten afterwards."""
        outer = self.block, self._copies, self.is_nested
        self.block, self._copies, self.is_nested = [], {}, True
        yield self.block
        self.block, self._copies, self.is_nested = outer

    def forget_copies(self) -> None:
        """Make later statements compute values again, rather than keep old buffers alive."""
        self._copies = {}

    def order(self, atom: Atom) -> Order:
        """The order in which the plan stores a variable."""
        return self.layouts.order(atom)

    def order_for(self, value: Lazy) -> Order:
        """The order for a value of the current equation: as planned, or else its operands'."""
        own, lanes = value.memory_order(), lane_axis(value.shape)
        if not self.turning or lanes is None or own[-1] < lanes and value.shape[own[-1]] >= LONG:
            return tuple(own)
        return lanes_last(value.shape)

    def allocate(self, type: ArrayType | Lazy) -> Buffer:
        return Buffer(type.dtype, type.size)

    def kernel(
        self,
        shape: Sequence[int],
        store: Store,
        reduced: Sequence[int] = (),
        ordered: Sequence[int] = (),
    ) -> Kernel:
        """A kernel over `shape`, with axes of size 1 left out so that like kernels can merge."""
        axes, moved = _squeezed(*shape)
        return Kernel(
            tuple(axes.values()),
            (store.substituted(moved) if moved else store,),
            tuple(self.fused | {self.source}),
            frozenset([axes[number] for number in reduced if number in axes]),
            frozenset([axes[number] for number in ordered if number in axes]),
        )

    def write(
        self, buffer: Buffer, index: Expr, value: Lazy, order: Sequence[int] | None = None
    ) -> None:
        """Store each element of `value` at an `index` of its own, taking the axes in `order`."""
        if order is not None:
            index, value = Lazy(value.shape, index).permuted(order).expr, value.permuted(order)
        if value.size and buffer.nbytes:
            self.append(self.kernel(value.shape, Store(buffer, index, value.expr)))

    def copy(self, value: Lazy, order: Sequence[int] = ()) -> Buffer:
        """A new buffer with `value`, row-major or in `order`, which the caller may overwrite."""
        value = value.permuted(order)
        buffer = self.allocate(value)
        self.write(buffer, flat_index(value.shape), value)
        return buffer

    def dense(self, value: Lazy, order: Sequence[int] = ()) -> Buffer:
        """A buffer that holds just `value`, row-major or in `order`. It must not be overwritten."""
        value = value.permuted(order)
        expr = value.expr
        whole = isinstance(expr, Load) and expr.buffer.size == value.size and expr.mask is None
        if whole and isinstance(expr, Load) and expr.index is flat_index(value.shape):
            return expr.buffer
        if value not in self._copies:
            self._copies[value] = buffer = self.copy(value)
            if value.size == 1 and ex.is_bounded(expr):
                buffer.bounds = expr.bounds
            elif value.size > SMALL and ex.is_bounded(expr):  # A masked load gives zero.
                buffer.bounds = min(expr.bounds[0], 0), max(expr.bounds[1], 0)
        return self._copies[value]

    def view(self, value: Lazy, contiguous: bool = False) -> View:
        """`value` in memory, with any strides or with row-major ones. Copies only if it must."""
        expr, axes = value.expr, positions(value.shape)
        if isinstance(expr, Load) and expr.mask is None and value not in self._copies:
            found = [ex.stride_of(expr.index, a) if isinstance(a, Axis) else 0 for a in axes]
            pairs = zip(found, row_major(value.shape), value.shape)
            packed = all(size == 1 or stride == wanted for stride, wanted, size in pairs)
            if packed or (None not in found and not contiguous):
                offset = Lazy(value.shape, expr.index).at([ex.index(())] * len(axes))
                strides = row_major(value.shape) if packed else tuple(s or 0 for s in found)
                return View(expr.buffer, offset, value.shape, strides)
        if contiguous or value in self._copies or not value.size:
            return View(self.dense(value), ex.index(()), value.shape, row_major(value.shape))
        return self.view(self._in_its_own_order(value))

    def in_memory(self, value: Lazy) -> Lazy:
        """`value` as a plain load with constant strides."""
        view = self.view(value)
        terms = [(view.offset, 1), *zip(positions(view.shape), view.strides)]
        return Lazy(value.shape, ex.load(view.buffer, ex.index(terms)))

    def settle(self, value: Lazy) -> Lazy:
        """Compute `value` now, so that reading it costs nothing more."""
        if is_free(value.expr) or not value.size:
            return value
        if (real := real_part_of_conversion(value.expr)) is not None:
            settled = self.settle(Lazy(value.shape, real))
            return Lazy(value.shape, ex.converted(settled.expr, value.dtype))
        # A broadcast stays a broadcast: store only along the axes that matter.
        used = zip(positions(value.shape), value.shape)
        core = Lazy(tuple(n if axis in value.expr.axes else 1 for axis, n in used), value.expr)
        scalars = isinstance(core.expr, Choice) or core.expr.cost <= HEAVY
        if 1 < core.size <= SCALARS and scalars:
            parts = [self.settle(Lazy((), each)).expr for each in elements(core)]
            return Lazy(value.shape, ex.choice(flat_index(core.shape), parts))
        return Lazy(value.shape, self._in_its_own_order(core).expr)

    def _in_its_own_order(self, value: Lazy) -> Lazy:
        order = self.order_for(value)
        return stored(self.dense(value, order), value.shape, order)

    def share(self, value: Lazy) -> Lazy:
        """Prepare `value` for being read more than once."""
        is_cheap = value.size > SMALL and value.expr.cost <= CHEAP and value.expr.axes
        if is_cheap and _reads_one_stream(value) or _is_lookup_of_rows(value):
            return value
        return self.settle(value)


Rule: TypeAlias = Callable[..., Lazy | Sequence[Lazy]]
RULES: dict[str, Rule] = {}
CONDITIONS: dict[str, Callable[..., bool]] = {}


def lowers(name: str, when: Callable[..., bool] | None = None) -> Callable[[Rule], Rule]:
    """Register `rule(lowering, equation, *operands)`, which returns a `Lazy` or a list of them.

    With `when(*operand_types, **params)`, other cases go to the primitive's `expand` rule or, if
    it has none, to its NumPy rule. A rule is not called if all results are empty.
    """

    def register(rule: Rule) -> Rule:
        RULES[name] = rule
        if when is not None:
            CONDITIONS[name] = when
        return rule

    return register


def result_type(equation: Equation) -> ArrayType:
    return equation.outputs[0].type
