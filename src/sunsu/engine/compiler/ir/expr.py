"""Builds expressions, folding what can be folded, and goes through them.

Expressions are hash-consed, so equal ones are one object and are computed once. `nodes` has their
classes, which only the functions here may instantiate.
"""

import contextlib
import functools
import math
import operator
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import BOOL, I64, KINDS, DType
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.ir import bounds as ranges
from sunsu.engine.compiler.ir.nodes import (
    RANGES,
    SMALL,
    Axis,
    Buffer,
    Choice,
    Const,
    Expr,
    Index,
    Load,
    Op,
    Terms,
    power_of_two_above,
)
from sunsu.engine.core import ArrayType, Params
from sunsu.engine.primitives import elementwise

__all__ = ["SMALL", "Axis", "Buffer", "Choice", "Const", "Expr", "Index", "Load", "Op"]
__all__ += ["power_of_two_above"]

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
_PYTHON_TYPES: dict[str, type] = {"b": bool, "f": float, "c": complex}
_serial = operator.attrgetter("serial")


class _Table(threading.local):
    known: dict[Hashable, Any]  # The key begins with the kind of its node.
    answers: dict[Hashable, Any]  # The key begins with the function that was asked.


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


def const(value: Any, dtype: DType) -> Const:
    if KINDS[dtype] == "k":  # An integer, or for a wide key a pair of them.
        value = np.array(value, dtypes.storage_dtype(dtype)).item()
    else:
        value = _PYTHON_TYPES.get(KINDS[dtype], int)(value)
    key = (Const, dtype, repr(value))  # Unlike `==`, the text tells 0.0 from -0.0.
    if (node := _table.known.get(key)) is None:
        node = _table.known[key] = Const(dtype)
        node.value = value
        if dtype in RANGES:
            node.bounds = value, value
    return node


def axis(number: int, extent: int) -> Axis:
    key = (Axis, number, extent)
    if (node := _table.known.get(key)) is None:
        node = _table.known[key] = Axis(I64)
        node.number, node.extent = number, extent
        node.axes, node.bounds = frozenset({node}), (0, extent - 1)
    return node


def extent_of(axes: Iterable[Axis]) -> int:
    extent = 1
    for each in axes:
        extent *= each.extent
    return extent


def index(terms: Iterable[tuple[Expr, int]], offset: int = 0, dtype: DType = I64) -> Expr:
    """`offset + sum(stride * term)`. The caller knows that this does not overflow `dtype`."""
    terms, answers = tuple(terms), _table.answers
    key = (index, terms, offset, dtype)
    found: Expr | None = answers.get(key)
    if found is None:
        found = answers[key] = _index(terms, offset, dtype)
    return found


def _index(terms: Terms, offset: int, dtype: DType) -> Expr:
    strides: dict[Expr, int] = {}
    for term, stride in terms:
        inner_terms, inner_offset = term.affine
        offset += stride * inner_offset
        for inner, inner_stride in inner_terms:
            strides[inner] = strides.get(inner, 0) + stride * inner_stride
    operands = [term for term, stride in strides.items() if stride]
    if not operands:
        return const(offset, dtype)
    operands.sort(key=_serial)
    flat = tuple([(term, strides[term]) for term in operands])
    key = (Index, dtype, flat, offset)
    if (node := _table.known.get(key)) is None:
        node = _table.known[key] = Index(dtype, tuple(operands))
        node.terms, node.offset, node.affine = flat, offset, (flat, offset)
        node.bounds = ranges.of_sum(flat, offset)
    return node


def load(buffer: Buffer, position: Expr, mask: Expr | None = None) -> Expr:
    if isinstance(mask, Const):
        if not mask.value:
            return const(0, buffer.dtype)
        mask = None
    key = (Load, buffer, position, mask)
    if (node := _table.known.get(key)) is None:
        operands = (position,) if mask is None else (position, mask)
        node = _table.known[key] = Load(buffer.dtype, operands, 1 if is_regular(position) else 6)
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
        node = _table.known[key] = Choice(options[0].dtype, (position, *options))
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
        cost = maths.cost(name, source_dtype(name, operands))
        node = _table.known[key] = Op(dtype, operands, cost)
        node.name, node.params = name, params
        if dtype in RANGES and (found := _bounds(name, operands)) and fits(found, dtype):
            node.bounds = found
    return node


def _bounds(name: str, operands: Sequence[Expr]) -> tuple[int, int] | None:
    if name == "select" and (size := _size_added(*operands)):
        low, high = operands[2].bounds
        return min(low + size, 0), max(high, size - 1)
    return ranges.of_operation(name, operands)


def _size_added(test: Expr, negative: Expr, x: Expr) -> int:
    """`n`, if these make `select(x < 0, x + n, x)`, as a floored remainder does. Otherwise 0."""
    if not isinstance(test, Op) or (test.name, test.operands) != ("less", (x, const(0, x.dtype))):
        return 0
    if isinstance(negative, Op) and negative.name == "add":
        base, size = negative.operands
        return max(size.value, 0) if base is x and isinstance(size, Const) else 0
    terms, offset = negative.affine  # The sum is an `Index` once `x` depends on no axis.
    return max(offset, 0) if terms == ((x, 1),) else 0


def within(position: Expr, extent: int) -> Expr:
    """Whether `0 <= position < extent`."""
    low, high = position.bounds
    if high < 0 or low >= extent or (low >= 0 and high < extent):
        return const(low >= 0 and high < extent, BOOL)
    if isinstance(position, Index) and fits(position.bounds, dtypes.I32):
        position = index([(position, 1)], dtype=dtypes.I32)  # Twice the lanes to a register.
    return op("within", BOOL, position, extent=min(extent, RANGES[position.dtype][1] + 1))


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
    return dtype in RANGES and RANGES[dtype][0] <= bounds[0] and bounds[1] <= RANGES[dtype][1]


def is_bounded(node: Expr) -> bool:
    """Whether more is known about an integer than its dtype says."""
    return node.dtype in RANGES and node.bounds != RANGES[node.dtype]


# Folding. Nothing here changes a result, except that `x + 0.0` keeps the sign of a zero.

_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "bit_or": 0, "bit_xor": 0}
_NEUTRAL_FLOATS = {"maximum": -math.inf, "minimum": math.inf}
_EXACT = {"convert", "negate", "equal", "not_equal", "less", "less_equal", "bit_not", "absolute"}
_EXACT |= {"next_after"}


def _folded(name: str, dtype: DType, operands: Sequence[Expr], params: Params) -> Expr | None:
    first, last = operands[0], operands[-1]
    if name == "select":
        if isinstance(first, Const):
            return operands[1] if first.value else last
        return last if operands[1] is last else None
    if name in ("real", "convert") and _is_made_complex(first, dtype):
        return first.operands[0]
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
            if KINDS[dtype] == "f" and _NEUTRAL_FLOATS.get(name) == one.value:
                return other
    return _folded_integers(name, dtype, first, last) if first.dtype in RANGES else None


def _is_made_complex(z: Expr, real: DType) -> bool:
    """Whether `z` is a number of this dtype that was converted, and lost nothing by that."""
    converts = isinstance(z, Op) and z.name == "convert" and z.operands[0].dtype == real
    return converts and z.dtype.kind == "c" and dtypes.real_dtype(z.dtype) == real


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


def rebuilt(node: Expr, operands: Sequence[Expr]) -> Expr:
    """The same expression over other operands."""
    if isinstance(node, Op):
        if node.name == "within":
            return within(operands[0], **node.params)
        if node.name == "wrap":
            return wrapped(operands[0], node.params["extent"])
        return op(node.name, node.dtype, *operands, **node.params)
    if isinstance(node, Load):
        return load(node.buffer, *operands)
    if isinstance(node, Index):
        return index(zip(operands, [stride for _, stride in node.terms]), node.offset, node.dtype)
    return choice(operands[0], operands[1:]) if isinstance(node, Choice) else node


def substitute(root: Expr, replacements: Mapping[Axis, Expr], mask: Expr | None = None) -> Expr:
    """Replace axes, all at once. With `mask`, a load that could leave its buffer obeys it."""
    # Arrays of one shape share their indices, and meet the same replacements again and again.
    key = (substitute, mask, *replacements.items())
    if (done := _table.answers.get(key)) is None:
        done = _table.answers[key] = dict(replacements)
    return done.get(root) or _substituted(root, frozenset(replacements), mask, done)


def _substituted(
    node: Expr, axes: frozenset[Axis], mask: Expr | None, done: dict[Expr, Expr]
) -> Expr:
    if node.axes.isdisjoint(axes):
        return node
    operands = [done.get(each) or _substituted(each, axes, mask, done) for each in node.operands]
    if mask is not None and isinstance(node, Load):
        low, high = operands[0].bounds
        if low < 0 or high >= node.buffer.size:
            operands = [operands[0], all_of([mask, *operands[1:]])]
    result = done[node] = rebuilt(node, operands)
    return result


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
    for term, _ in position.affine[0]:
        is_even = isinstance(term, Axis) or not term.axes
        if not (is_even or wrap_extent(term) and is_regular(*term.operands)):
            return False
    return True


def can_fuse(nodes: Iterable[Expr], outer: Axis, inner: Axis) -> bool:
    """Whether these nodes use two axes only through `outer * inner.extent + inner`."""
    for node in nodes:
        if isinstance(node, Index):
            strides = dict(node.terms)
            if strides.get(outer, 0) != strides.get(inner, 0) * inner.extent:
                return False
    return True
