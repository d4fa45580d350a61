"""Code for expressions, at the positions that a kernel's loops, lanes and unrolling give."""

import contextlib
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import NamedTuple

from sunsu.engine.base.dtypes import BOOL, I32, I64, KINDS, DType, complex_dtype
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.cpu.codegen import access, contents
from sunsu.engine.compiler.cpu.codegen.access import Position
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value
from sunsu.engine.compiler.cpu.maths.floats import UNSIGNED
from sunsu.engine.compiler.cpu.maths.formats import Element
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Axis, Buffer, Choice, Const, Expr, Index, Load, Op

_SHIFTS = frozenset({"add", "subtract", "remainder", "minimum", "maximum", "convert", "bit_and"})


def _counts_up(position: Expr) -> bool:
    """Whether an index is an axis that has only been shifted, wrapped or clamped, by any amount."""
    if isinstance(position, Index):
        return any(stride == 1 and _counts_up(term) for term, stride in position.terms)
    if isinstance(position, Op) and position.name == "select":
        return _counts_up(position.operands[2])
    if isinstance(position, Op) and position.name in _SHIFTS:
        moving = [each for each in position.operands if each.axes]
        return len(moving) == 1 and _counts_up(moving[0])
    return isinstance(position, Axis) and not position.number


def _may_be_zero(load: Load) -> bool:
    """Whether a load stays in its buffer if the terms of its index that have axes become zero."""
    terms = (term for term, _ in load.index.affine[0] if term.axes)
    low, high = load.index.bounds
    is_inside = low >= 0 and high < load.buffer.size
    return is_inside and all(term.bounds[0] <= 0 <= term.bounds[1] for term in terms)


class Point(NamedTuple):
    """Where the axes stand for one copy of a kernel's body."""

    axes: dict[Axis, Position] = {}
    copies: tuple[tuple[Axis, int], ...] = ()  # Which copy it is, along each unrolled axis.
    mask: Value | None = None  # The lanes that are inside the vector axis.

    def at(self, axis: Axis, position: Position, copy: int | None = None) -> "Point":
        copies = self.copies if copy is None else (*self.copies, (axis, copy))
        return Point(self.axes | {axis: position}, copies, self.mask)

    def key(self, expr: Expr) -> Hashable:
        """Copies of the body share the expressions that do not depend on how they differ."""
        if not self.copies or not expr.axes:
            return expr
        return expr, *[pair for pair in self.copies if pair[0] in expr.axes]


class Evaluator:
    """Emits each expression once, and remembers its value for as long as that stays in scope.

    Without `inline`, long operations such as `sin` become calls to shared functions.
    """

    def __init__(
        self, function: Function, address: Callable[[Buffer], Value], inline: bool
    ) -> None:
        self.function, self.address, self.inline = function, address, inline
        self.known: dict[Hashable, Element] = {}
        self.called: Container[Expr] = ()  # Operations that are calls even with `inline`.
        self.angles: Container[tuple[Expr, ...]] = ()  # Those whose sine and cosine are both used.
        self.wanted_lanes: int | None = None  # Set if the values of the others cannot matter.
        self.tile: tuple[Axis, int] | None = None  # Set while a tile's rows are consecutive.

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        outer, self.known = self.known, dict(self.known)
        yield
        self.known = outer

    def hoist(self, roots: Iterable[Expr], points: list[Point]) -> None:
        """Before a loop, emit all that depends only on the axes that are already fixed."""
        bound, pending, seen = points[0].axes.keys(), list(roots), set()
        while pending:
            node = pending.pop()
            if node in seen or not node.operands:
                continue
            seen.add(node)
            if isinstance(node, Index) or not bound >= node.axes:
                pending.extend(node.operands)
            else:
                for point in points:
                    self.value(node, point)

    def value(self, expr: Expr, point: Point) -> Element:
        key = point.key(expr) if point.copies else expr
        if (value := self.known.get(key)) is None:
            value = self.known[key] = self._emit(expr, point)
        return value

    def _emit(self, expr: Expr, point: Point) -> Element:
        if isinstance(expr, Load):
            return self._load(expr, point)
        if isinstance(expr, Op):
            return self._operation(expr, point)
        if isinstance(expr, Const):
            return maths.constant(self.function, expr.value, expr.dtype)
        if isinstance(expr, Choice):
            return self._choice(expr, point)
        return self.position(expr, point).value(self.function, expr.dtype)

    def position(self, expr: Expr, point: Point) -> Position:
        terms, offset = expr.affine
        base, lanes, vectors = None, None, []
        for term, stride in terms:
            part = point.axes[term] if isinstance(term, Axis) else self._term(term, point)
            offset += stride * part.offset
            for vector, _ in part.vectors:
                vectors.append((vector, stride))
            if part.lanes is not None:
                steps = part.lanes if stride == 1 else [stride * each for each in part.lanes]
                lanes = tuple(steps if lanes is None else map(int.__add__, lanes, steps))
            if part.base is not None:
                key = (base, part.base, stride)
                if key not in self.known:
                    step = access.scaled(part.base, stride)
                    self.known[key] = step if base is None else base + step
                base = self.known[key]
        return Position(base, offset, lanes, tuple(vectors), self.wanted_lanes)

    def _term(self, term: Expr, point: Point) -> Position:
        value = self.value(term, point)
        if value.number is not None:
            return Position(offset=int(value.number))
        return Position(value.cast(I64)) if value.lanes == 1 else Position(vectors=((value, 1),))

    def mask(self, condition: Expr | None, position: Position, point: Point) -> Value | None:
        """Which lanes of an access happen: those inside the axis for which `condition` holds."""
        mask = None if condition is None else self.value(condition, point)
        if point.mask is None or (position.is_uniform and (mask is None or mask.lanes == 1)):
            return mask
        return point.mask if mask is None else mask & point.mask

    def _load(self, load: Load, point: Point) -> Element:
        position, pointer = self.position(load.index, point), self.address(load.buffer)
        mask = self.mask(load.mask, position, point)
        if self.tile and mask is None and position.lanes and not position.vectors:
            axis, rows = self.tile
            far = abs(position.lanes[1]) >= rows and KINDS[load.dtype] not in "ck"
            if far and ex.stride_of(load.index, axis) == 1 and (axis, 0) in point.copies:
                block = access.read_transposed(pointer, load.buffer, position, rows)
                for row, value in enumerate(block):
                    copies = tuple((a, row if a is axis else k) for a, k in point.copies)
                    self.known[point._replace(copies=copies).key(load)] = value
                return block[0]
        if position.vectors and not position.lanes and _counts_up(load.index):
            position = position._replace(in_runs=True)
        elif mask is not None and load.mask is None and not position.lanes and _may_be_zero(load):
            # Spare lanes read a place that is always there, which is quicker than masking them.
            vectors = tuple((self.function.select(mask, v, 0), n) for v, n in position.vectors)
            position, mask = position._replace(vectors=vectors), None
        return contents.read(pointer, load.buffer, position, mask)

    def apply(self, name: str, dtype: DType, *operands: Element) -> Element:
        """An operation whose result has the dtype of its (last) operands."""
        return maths.apply(self.function, name, operands, dtype, dtype, {}, self.inline)

    def _operation(self, expr: Op, point: Point) -> Element:
        operands = [self.value(each, point) for each in expr.operands]
        if expr.name == "within":
            return self._within(operands[0], expr.params["extent"])
        source = ex.source_dtype(expr.name, expr.operands)
        inline = self.inline and expr not in self.called
        if expr.name in ("sin", "cos") and expr.operands in self.angles and operands[0].lanes > 1:
            both = ex.op("sine_and_cosine", complex_dtype(source), *expr.operands)
            return self.value(both, point)[expr.name == "cos"]
        return maths.apply(
            self.function, expr.name, operands, source, expr.dtype, expr.params, inline
        )

    def _within(self, position: Value, extent: int) -> Value:
        """Every mask is made of these. Each is either decided here, or hidden from LLVM."""
        if position.number is not None:
            return self.function.constant(0 <= position.number < extent, BOOL, position.lanes)
        unsigned = position.bitcast(UNSIGNED[position.dtype.itemsize])
        return unsigned < self.function.opaque(extent, unsigned.dtype)

    def _choice(self, expr: Choice, point: Point) -> Element:
        which, *options = expr.operands
        position = self.position(which, point)
        if position.base is None and position.is_uniform:
            return self.value(options[min(max(position.offset, 0), len(options) - 1)], point)
        result = self.value(options[0], point)
        for number, option in enumerate(options[1:], 1):
            if position.base is None and position.lanes and not position.vectors:
                flags = [position.offset + lane == number for lane in position.lanes]
                picked = self.function.vector(flags, BOOL)
            else:
                picked = position.value(self.function, I32).eq(number)
            result = self.apply("select", expr.dtype, picked, self.value(option, point), result)
        return result
