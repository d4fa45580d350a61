"""Expressions: one element of an array, as a function of its position.

    Expr  = Const | Load(buffer, index, mask) | Op(name, operands) | Choice(index, options) | Index
    Index = offset + sum(stride * (Axis | Expr))

Expressions are hash-consed, so equal ones are one object and are computed once. Build them with
the functions below, which also fold what can be folded. An `Axis` only ever appears as a term of
an `Index`; any other term makes a load a gather.
"""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, TypeVarTuple

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import BOOL, I64, KINDS, DType
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.ir import bounds as ranges
from sunsu.engine.core import ArrayType, Params
from sunsu.engine.primitives import elementwise

Terms: TypeAlias = tuple[tuple["Expr", int], ...]
Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
SMALL = 64  # An array of up to this many elements can stay in vector registers.
_PYTHON_TYPES: dict[str, type] = {"b": bool, "f": float, "c": complex}
_NOTHING: frozenset["Axis"] = frozenset()
_RANGES = {d: (int(np.iinfo(d).min), int(np.iinfo(d).max)) for d in KINDS if d.kind in "iu"}


class _Table(threading.local):
    known: dict[Hashable, Any]  # The key begins with the kind of its node.
    answers: dict[Hashable, Any]  # The key begins with a `remembered` function.


_table = _Table()


@contextlib.contextmanager
def expression_table() -> Iterator[None]:
    """The span of one compilation, within which equal expressions are identical."""
    outer = vars(_table).get("known", {}), vars(_table).get("answers", {})
    _table.known, _table.answers = {}, {}
    try:
        yield
    finally:
        _table.known, _table.answers = outer


def remembered(function: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
    """Keep the results of a function that builds expressions, until the compilation ends."""

    @functools.wraps(function)
    def answer(*args: *Arguments) -> Result:
        found: Result | None = _table.answers.get((function, args))
        if found is None:
            found = _table.answers[function, args] = function(*args)
        return found

    return answer


class Buffer:
    """Flat memory for `size` elements.

    `role` is "input", "output", "constant" (with `data`) or "temporary". Buffers that come to
    share their memory have the same `home`.
    """

    def __init__(self, dtype: DType, size: int, role: str = "temporary") -> None:
        self.dtype, self.size, self.role = dtype, size, role
        self.nbytes: int = size * dtype.itemsize
        self.home = self
        self.bounds: tuple[int, int] | None = None  # Of its values, if they are positions.
        self.limits: tuple[Expr, Expr] | None = None  # A counter's bounds, in outer counters.
        self.data = b""

    @property
    def capacity(self) -> int:
        """The elements that it has room for: a whole vector, if it is to be held in one."""
        padded = self.home.role == "temporary" and 0 < self.size <= SMALL
        return power_of_two_above(self.size) if padded else self.size


def power_of_two_above(number: int) -> int:
    return 1 << (number - 1).bit_length()


class Expr:
    """The base of all expressions. `cost` counts instructions and `size` nodes, as in a tree."""

    __slots__ = ("axes", "bounds", "cost", "dtype", "limits", "operands", "serial", "size")
    dtype: DType
    operands: tuple["Expr", ...]
    axes: frozenset["Axis"]
    bounds: tuple[int, int]  # Inclusive, and only meaningful for integers.
    limits: tuple["Expr", "Expr"] | None
    cost: int
    size: int
    serial: int

    def _register(
        self, key: Hashable, dtype: DType, operands: Sequence["Expr"] = (), cost: int = 0
    ) -> None:
        axes, size = _NOTHING, 1
        for operand in operands:
            axes = axes | operand.axes if axes else operand.axes
            cost, size = cost + operand.cost, size + operand.size
        self.dtype, self.operands, self.axes = dtype, tuple(operands), axes
        self.cost, self.size, self.serial = cost, size, len(_table.known)
        self.bounds, self.limits = _RANGES.get(dtype, (0, 0)), None
        _table.known[key] = self

    @property
    def affine(self) -> tuple[Terms, int]:
        """This integer as terms and an offset."""
        return ((self, 1),), 0

    def rebuilt(self, operands: Sequence["Expr"]) -> "Expr":
        """The same expression over other operands."""
        return self


class Const(Expr):
    __slots__ = ("value",)
    value: Any

    @property
    def affine(self) -> tuple[Terms, int]:
        return (), int(self.value)


class Axis(Expr):
    """A position that runs from 0 to `extent`. Axes are numbered from the right, from zero."""

    __slots__ = ("extent", "number")
    number: int
    extent: int


class Index(Expr):
    __slots__ = ("offset", "terms")
    terms: Terms
    offset: int

    @property
    def affine(self) -> tuple[Terms, int]:
        return self.terms, self.offset

    def rebuilt(self, operands: Sequence[Expr]) -> Expr:
        strides = (stride for _, stride in self.terms)
        return index(zip(operands, strides), self.offset, self.dtype)


class Load(Expr):
    """An element of a buffer. Where `mask` is false nothing is read, and the value is zero."""

    __slots__ = ("buffer", "index", "mask")
    buffer: Buffer
    index: Expr
    mask: Expr | None

    def rebuilt(self, operands: Sequence[Expr]) -> Expr:
        return load(self.buffer, *operands)


class Op(Expr):
    """An elementwise primitive, or one of the compiler's own: `within` or `wrapped`."""

    __slots__ = ("name", "params")
    name: str
    params: Params

    def rebuilt(self, operands: Sequence[Expr]) -> Expr:
        if self.name == "within":
            return within(operands[0], **self.params)
        if self.name == "wrap":
            return wrapped(operands[0], self.params["extent"])
        return op(self.name, self.dtype, *operands, **self.params)


class Choice(Expr):
    """`options[index]`: a short axis whose elements have unrelated formulas, as after `stack`."""

    __slots__ = ()

    def rebuilt(self, operands: Sequence[Expr]) -> Expr:
        return choice(operands[0], operands[1:])


def const(value: Any, dtype: DType) -> Const:
    if KINDS[dtype] == "k":  # An integer, or for a wide key a pair of them.
        value = np.array(value, dtypes.storage_dtype(dtype)).item()
    else:
        value = _PYTHON_TYPES.get(KINDS[dtype], int)(value)
    key = (Const, dtype, repr(value))  # Unlike `==`, the text tells 0.0 from -0.0.
    if (node := _table.known.get(key)) is None:
        node = Const()
        node._register(key, dtype)
        node.value = value
        if dtype in _RANGES:
            node.bounds = value, value
    return node


def axis(number: int, extent: int) -> Axis:
    key = (Axis, number, extent)
    if (node := _table.known.get(key)) is None:
        node = Axis()
        node._register(key, I64)
        node.number, node.extent = number, extent
        node.axes, node.bounds = frozenset({node}), (0, extent - 1)
    return node


def extent_of(axes: Iterable[Axis]) -> int:
    return math.prod(each.extent for each in axes)


def index(terms: Iterable[tuple[Expr, int]], offset: int = 0, dtype: DType = I64) -> Expr:
    """`offset + sum(stride * term)`. The caller knows that this does not overflow `dtype`."""
    return _index(tuple(terms), offset, dtype)


@remembered
def _index(terms: Terms, offset: int, dtype: DType) -> Expr:
    strides: dict[Expr, int] = {}
    for term, stride in terms:
        inner_terms, inner_offset = term.affine
        offset += stride * inner_offset
        for inner, inner_stride in inner_terms:
            strides[inner] = strides.get(inner, 0) + stride * inner_stride
    flat = tuple(sorted((pair for pair in strides.items() if pair[1]), key=lambda p: p[0].serial))
    if not flat:
        return const(offset, dtype)
    key = (Index, dtype, flat, offset)
    if (node := _table.known.get(key)) is None:
        node = Index()
        node._register(key, dtype, [term for term, _ in flat])
        node.terms, node.offset = flat, offset
        node.bounds = ranges.of_sum(flat, offset)
    return node


def load(buffer: Buffer, position: Expr, mask: Expr | None = None) -> Expr:
    if isinstance(mask, Const):
        if not mask.value:
            return const(0, buffer.dtype)
        mask = None
    key = (Load, buffer, position, mask)
    if (node := _table.known.get(key)) is None:
        node = Load()
        operands = [position] if mask is None else [position, mask]
        node._register(key, buffer.dtype, operands, cost=1 if is_regular(position) else 6)
        node.buffer, node.index, node.mask = buffer, position, mask
        node.bounds, node.limits = buffer.bounds or node.bounds, buffer.limits
    return node


def choice(position: Expr, options: Sequence[Expr]) -> Expr:
    if isinstance(position, Const):  # It is out of range only where a mask hides the result.
        return options[min(max(position.value, 0), len(options) - 1)]
    if len(set(options)) == 1:
        return options[0]
    key = (Choice, position, *options)
    if (node := _table.known.get(key)) is None:
        node = Choice()
        node._register(key, options[0].dtype, [position, *options])
        node.cost = position.cost + max(option.cost for option in options)
    return node


def source_dtype(name: str, operands: Sequence[Expr] | Sequence[ArrayType]) -> DType:
    """The dtype that an operation works on."""
    return operands[1 if name == "select" else 0].dtype


def op(name: str, dtype: DType, /, *operands: Expr, **params: Hashable) -> Expr:
    key = (name, dtype, operands, *params.items())
    if (node := _table.known.get(key)) is None:
        node = _folded(name, dtype, operands, params)
        if node is not None:
            return node
        node = Op()
        node._register(key, dtype, operands, maths.cost(name, source_dtype(name, operands)))
        node.name, node.params = name, params
        if dtype in _RANGES and (found := _bounds(name, operands)) and fits(found, dtype):
            node.bounds = found
    return node


def _bounds(name: str, operands: Sequence[Expr]) -> tuple[int, int] | None:
    if name == "select" and (size := _size_added(*operands)):
        low, high = operands[2].bounds
        return min(low + size, 0), max(high, size - 1)
    return ranges.of_operation(name, operands)


def _size_added(test: Expr, negative: Expr, x: Expr) -> int:
    """`n`, if these make `select(x < 0, x + n, x)`, as a floored remainder does. Otherwise 0."""
    if isinstance(test, Op) and isinstance(negative, Op) and negative.name == "add":
        base, size = negative.operands
        is_sign = test.name == "less" and test.operands == (x, const(0, x.dtype))
        return max(size.value, 0) if is_sign and base is x and isinstance(size, Const) else 0
    return 0


def within(position: Expr, extent: int) -> Expr:
    """Whether `0 <= position < extent`."""
    low, high = position.bounds
    if high < 0 or low >= extent or (low >= 0 and high < extent):
        return const(low >= 0 and high < extent, BOOL)
    if isinstance(position, Index) and fits(position.bounds, dtypes.I32):
        position = index([(position, 1)], dtype=dtypes.I32)  # Twice the lanes to a register.
    return op("within", BOOL, position, extent=min(extent, _RANGES[position.dtype][1] + 1))


def wrapped(position: Expr, extent: int) -> Expr:
    """`position % extent`, as after a roll. Its operand is kept in the lowest positive range."""
    terms, offset = position.affine
    if len(terms) == 1 and terms[0][1] == 1 and wrap_extent(terms[0][0]) == extent:
        position = index([(terms[0][0].operands[0], 1)], offset)
    first, last = (end // extent for end in position.bounds)
    position = index([(position, 1)], -first * extent)
    if first == last:
        return position
    node = op("wrap", I64, position, extent=extent, once=last == first + 1)
    node.bounds = 0, extent - 1
    return node


def wrap_extent(node: Expr) -> int:
    """The extent at which a result of `wrapped` starts again, and 0 for any other node."""
    return node.params["extent"] if isinstance(node, Op) and node.name == "wrap" else 0


def clamped(position: Expr, highest: int) -> Expr:
    if not highest:
        return const(0, position.dtype)
    if position.bounds[0] < 0:
        position = op("maximum", position.dtype, position, const(0, position.dtype))
    if position.bounds[1] > highest:
        position = op("minimum", position.dtype, position, const(highest, position.dtype))
    return position


def all_of(conditions: Iterable[Expr | None]) -> Expr:
    result: Expr = const(True, BOOL)
    for condition in conditions:
        result = result if condition is None else op("bit_and", BOOL, result, condition)
    return result


def converted(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype == dtype else op("convert", dtype, value, dtype=dtype, weak=False)


def fits(bounds: tuple[int, int], dtype: DType) -> bool:
    return dtype in _RANGES and _RANGES[dtype][0] <= bounds[0] and bounds[1] <= _RANGES[dtype][1]


def is_bounded(node: Expr) -> bool:
    """Whether more is known about an integer than its dtype says."""
    return node.dtype in _RANGES and node.bounds != _RANGES[node.dtype]


# Folding. Nothing here changes a result, except that `x + 0.0` keeps the sign of a zero.

_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "bit_or": 0, "bit_xor": 0}
_EXACT = {"convert", "negate", "equal", "not_equal", "less", "less_equal", "bit_not", "absolute"}


def _folded(name: str, dtype: DType, operands: Sequence[Expr], params: Params) -> Expr | None:
    first, last = operands[0], operands[-1]
    if name == "select":
        if isinstance(first, Const):
            return operands[1] if first.value else last
        return last if operands[1] is last else None
    if name == "key_word" and isinstance(first, Op) and first.name == "join_words":
        return first.operands[params["which"]]
    if name == "join_words" and len(operands) == 2 and _are_words_of_one_key(first, last, dtype):
        return first.operands[0]
    if name in _EXACT and isinstance(first, Const) and isinstance(last, Const):
        values = [np.array(each.value, dtypes.storage_dtype(each.dtype)) for each in (first, last)]
        with np.errstate(all="ignore"):
            result = getattr(elementwise, name).evaluate(*values[: len(operands)], **params)
            return const(np.asarray(result).item(), dtype)
    for one, other in ((last, first), (first, last)):
        if isinstance(one, Const):
            if name == "bit_and" and dtype == BOOL:
                return other if one.value else one
            commutes = one is last or name not in ("subtract", "divide")
            if commutes and _NEUTRAL.get(name) == one.value:
                return other
    return _folded_integers(name, dtype, first, last) if first.dtype in _RANGES else None


def _are_words_of_one_key(first: Expr, second: Expr, dtype: DType) -> bool:
    return first.operands == second.operands and all(
        isinstance(word, Op)
        and (word.name, word.params) == ("key_word", {"which": which})
        and word.operands[0].dtype == dtype
        for which, word in enumerate((first, second))
    )


def _is_position(node: Expr) -> bool:
    is_counter = isinstance(node, Load) and node.buffer.bounds is not None and not node.axes
    return is_counter or isinstance(node, Index | Const)


def _folded_integers(name: str, dtype: DType, first: Expr, last: Expr) -> Expr | None:
    """Keep arithmetic on positions affine, and decide comparisons from bounds."""
    if name in ("less", "less_equal"):
        slack = name == "less_equal"
        if first.bounds[1] < last.bounds[0] + slack:
            return const(True, BOOL)
        return const(False, BOOL) if first.bounds[0] >= last.bounds[1] + slack else None
    if not (_is_position(first) and _is_position(last)):
        return None
    if name in ("add", "subtract"):
        result = index([(first, 1), (last, 1 if name == "add" else -1)])
    elif name == "multiply" and isinstance(last, Const):
        result = index([(first, last.value)])
    elif name == "multiply" and isinstance(first, Const):
        result = index([(last, first.value)])
    elif name == "convert":
        result = first
    else:
        return None
    return index([(result, 1)], dtype=dtype) if fits(result.bounds, dtype) else None


# Traversal


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every distinct node, each before its operands, in an order that depends on structure only."""
    seen: dict[Expr, None] = {}
    pending = list(roots)[::-1]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen[node] = None
            pending.extend(node.operands)
    return list(seen)


def substitute(root: Expr, replacements: Mapping[Axis, Expr], mask: Expr | None = None) -> Expr:
    """Replace axes, all at once. With `mask`, a load that could leave its buffer obeys it."""
    done: dict[Expr, Expr] = dict(replacements.items())

    def visit(node: Expr) -> Expr:
        if node.axes.isdisjoint(replacements):
            return node
        result = done.get(node)
        if result is None:
            operands = [visit(operand) for operand in node.operands]
            if mask is not None and isinstance(node, Load):
                low, high = operands[0].bounds
                if low < 0 or high >= node.buffer.size:
                    operands = [operands[0], all_of([mask, *operands[1:]])]
            result = done[node] = node.rebuilt(operands)
        return result

    return visit(root)


def stride_of(position: Expr, along: Axis) -> int | None:
    """How far one step along an axis moves an index, or None if that is not a constant."""
    result = 0
    for term, stride in position.affine[0]:
        if term is along:
            result = stride
        elif along in term.axes:
            return None
    return result


def step_of(position: Expr, along: Axis) -> int | None:
    """Like `stride_of`, but overlooks the rare step at which an index wraps round."""
    result = 0
    for term, stride in position.affine[0]:
        if along in term.axes:
            inner = step_of(term.operands[0], along) if wrap_extent(term) else int(term is along)
            if not inner:
                return None
            result += stride * inner
    return result


def is_regular(position: Expr) -> bool:
    """Whether an index moves by constant steps, except where it wraps round."""
    return all(
        isinstance(term, Axis) or not term.axes or wrap_extent(term) and is_regular(*term.operands)
        for term, _ in position.affine[0]
    )


def can_fuse(nodes: Iterable[Expr], outer: Axis, inner: Axis) -> bool:
    """Whether these nodes use two axes only through `outer * inner.extent + inner`."""
    for node in nodes:
        if isinstance(node, Index):
            strides = dict(node.terms)
            if strides.get(outer, 0) != strides.get(inner, 0) * inner.extent:
                return False
    return True
