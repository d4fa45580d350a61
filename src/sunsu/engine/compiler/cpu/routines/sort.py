"""Lowering of `sort`. Ordinary kernels turn keys into integers, and a routine sorts those.

A lone operand is sorted as its ranks, from which it can be rebuilt. Otherwise the keys' bits are
packed above each element's position, which makes the sort stable and yields the order in which to
gather every operand. Keys that do not fit one word take several sorts, the last key first.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import BOOL, I8, I16, I32, I64, KINDS, U32, U64, DType
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.maths.floats import UNSIGNED, select
from sunsu.engine.compiler.cpu.routines.sort_words import leaf_size, sort_words
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Buffer, Expr
from sunsu.engine.compiler.ir.statements import Routine, RoutineCall
from sunsu.engine.compiler.lowering.state import Lazy, Lowering, lowers, positions, stored
from sunsu.engine.core import ArrayType, Equation
from sunsu.engine.primitives.shape import inverse_permutation

SCRATCH_BYTES = 1 << 18  # Up to this size, a task uses the same spare row again and again.

_SIGNED = {1: I8, 2: I16, 4: I32, 8: I64}


class Field(NamedTuple):
    """Part of a key: an unsigned integer of at most 32 bits."""

    value: Expr
    width: int


def operate(name: str, x: Expr, y: Expr | int) -> Expr:
    y = ex.const(y, x.dtype) if isinstance(y, int) else y
    return ex.op(name, BOOL if name in ("less", "equal") else x.dtype, x, y)


def _bitcast(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype == dtype else ex.op("bitcast", dtype, x, dtype=dtype)


def _sign_bit(dtype: DType) -> int:
    return 1 << (8 * dtype.itemsize - 1)


def _fraction_mask(dtype: DType) -> int:
    return (1 << dtypes.finfo(dtype).nmant) - 1


def _flip_negatives(word: Expr) -> Expr:
    """Between sign-and-magnitude order and two's complement order, in either direction."""
    signs = operate("shift_right_arithmetic", word, 8 * word.dtype.itemsize - 1)
    return operate("bit_xor", word, operate("bit_and", signs, _sign_bit(word.dtype) - 1))


def ranks(x: Expr) -> Expr:
    """Signed integers of the same width and order. Floats are in IEEE 754's total order."""
    kind, signed = KINDS[x.dtype], _SIGNED[x.dtype.itemsize]
    if kind == "f":
        return _flip_negatives(_bitcast(x, signed))
    if kind == "u":
        return operate("bit_xor", _bitcast(x, signed), -_sign_bit(signed))
    return ex.converted(x, signed)


def _from_ranks(word: Expr, dtype: DType) -> Expr:
    if KINDS[dtype] == "f":
        return _bitcast(_flip_negatives(word), dtype)
    if KINDS[dtype] == "u":
        return _bitcast(operate("bit_xor", word, -_sign_bit(dtype)), dtype)
    return ex.converted(word, dtype)


def widened(word: Expr) -> Expr:
    return ex.converted(word, I64 if word.dtype == I64 else I32)


def _tied_ranks(x: Expr) -> Expr:
    """Ranks in which the two zeros are equal, and so are all NaNs, which come last."""
    if KINDS[x.dtype] != "f":
        return ranks(x)
    word, largest = _bitcast(x, _SIGNED[x.dtype.itemsize]), _sign_bit(x.dtype) - 1
    size = operate("bit_and", word, largest)
    signed = ex.op(
        "select", word.dtype, operate("less", word, 0), ex.op("negate", word.dtype, size), size
    )
    is_nan = operate("less", ex.const(largest - _fraction_mask(x.dtype), word.dtype), size)
    return ex.op("select", word.dtype, is_nan, ex.const(largest, word.dtype), signed)


def fields(rank: Expr) -> list[Field]:
    """A signed integer as unsigned pieces, the most significant first."""
    size = rank.dtype.itemsize
    word = _bitcast(operate("bit_xor", rank, -_sign_bit(rank.dtype)), UNSIGNED[size])
    if size < 8:
        return [Field(word, 8 * size)]
    halves = operate("shift_right_logical", word, 32), word
    return [Field(ex.converted(half, U32), 32) for half in halves]


def _sorted_rows(lowering: Lowering, words: Lazy, floats: DType = None) -> Lazy:
    """Sort words along the last axis. They may be the shifted ranks of `floats`."""
    length, dtype = words.shape[-1], words.dtype
    outputs, row_bytes = [lowering.allocate(words)], length * dtype.itemsize
    if row_bytes > SCRATCH_BYTES:
        outputs.append(Buffer(dtype, words.size))

    def emit(function: Function, call: RoutineCall) -> None:
        is_private = len(outputs) == 1 and length > leaf_size(function, dtype)
        with function.loop(call.begin, call.end) as row:
            source, destination, *rest = (
                each.offset(row * length, dtype) for each in call.pointers
            )
            spare = function.scratch(row_bytes) if is_private else [destination, *rest][-1]
            sort_words(source, destination, spare, length, length, dtype)
        if floats is not None:
            _restore_ties(function, call, length, floats)

    inputs = [lowering.view(words, contiguous=True)]
    cycles = words.size * length.bit_length() * dtype.itemsize // 16
    rows, sources = words.size // length, (lowering.source,)
    lowering.append(Routine("sort", inputs, outputs, emit, rows, cycles, True, sources))
    return stored(outputs[0], words.shape)


def _restore_ties(function: Function, call: RoutineCall, length: int, floats: DType) -> None:
    """Put zeros, and NaNs, back in their first order. They tie although their bits differ."""
    dtype, (source, destination) = I64 if floats.itemsize == 8 else I32, call.pointers[:2]
    negative_zero = -1 - _fraction_mask(floats)
    infinity = _sign_bit(floats) - 1 - 2 * _fraction_mask(floats)
    lanes = min(function.target.vector_bytes // dtype.itemsize, 1 << (length.bit_length() - 1))
    stop = call.end * length
    found = Variable(function.constant(False, BOOL, lanes))
    with function.loop(call.begin * length, stop, lanes) as at:
        start = function.intrinsic("smin", at, stop - lanes)
        words = function.load(source.offset(start, dtype), dtype, lanes)
        found.set(found.get() | words.eq(negative_zero) | (words > infinity))

    def count(mask: Value, counter: Variable) -> None:
        counter.set(counter.get() + mask.cast(I64))

    with function.when(found.get().any(), rare=True), function.loop(call.begin, call.end) as row:
        first = row * length
        zeros, nans = Variable(first), Variable(first)
        with function.loop(first, first + length) as at:
            word = function.load(source.offset(at, dtype), dtype)
            count(word < negative_zero, zeros)
            count(word <= infinity, nans)
        with function.loop(first, first + length) as at:
            word = function.load(source.offset(at, dtype), dtype)
            is_nan, is_zero = word > infinity, (word >= negative_zero) & (word <= negative_zero + 1)
            with function.when(is_nan | is_zero):
                function.store(
                    destination.offset(select(is_nan, nans.get(), zeros.get()), dtype), word
                )
            count(is_zero, zeros)
            count(is_nan, nans)


def _sorted_alone(lowering: Lowering, x: Lazy) -> Lazy:
    rank, floating = ranks(x.expr), KINDS[x.dtype] == "f"
    # With this taken off, the ranks of the negative NaNs wrap around to the top.
    shift = _fraction_mask(x.dtype) if floating else 0
    words = Lazy(x.shape, widened(operate("subtract", rank, shift)))
    result = _sorted_rows(lowering, words, x.dtype if floating else None).expr
    return Lazy(
        x.shape, _from_ranks(operate("add", ex.converted(result, rank.dtype), shift), x.dtype)
    )


def taken(x: Lazy, order: Lazy) -> Lazy:
    """The elements of `x` that `order` names on the last axis."""
    *rows, _ = positions(order.shape)
    return Lazy(
        order.shape, x.at([*rows, ex.index([(ex.clamped(order.expr, x.shape[-1] - 1), 1)])])
    )


def stable_order(lowering: Lowering, shape: Sequence[int], key: list[Field]) -> Lazy:
    """The positions, as int32, that sort the last axis by these fields."""
    shape, remaining, order = tuple(shape), list(key), None
    position_bits = (shape[-1] - 1).bit_length()
    while remaining:
        digit, width = [], position_bits
        while remaining and width + remaining[-1].width <= 64:
            digit.append((remaining[-1].value, width))
            width += remaining.pop().width
        unsigned, signed = (U32, I32) if width <= 32 else (U64, I64)
        word: Expr = ex.const(0, unsigned)
        for value, shift in digit:
            word = operate(
                "bit_or", word, operate("shift_left", ex.converted(value, unsigned), shift)
            )
        if order is not None:
            word = taken(Lazy(shape, word), order).expr
        word = operate(
            "bit_or", word, ex.converted(ex.index([(positions(shape)[-1], 1)]), unsigned)
        )
        word = operate("bit_xor", _bitcast(word, signed), -_sign_bit(signed))
        word = _sorted_rows(lowering, Lazy(shape, word)).expr
        moves = Lazy(shape, operate("bit_and", ex.converted(word, I32), (1 << position_bits) - 1))
        order = moves if order is None else lowering.settle(taken(order, moves))
    assert order is not None
    return order


def _key_fields(key: Expr) -> list[Field]:
    if KINDS[key.dtype] != "c":
        return fields(_tied_ranks(key))
    parts = (ex.op(name, dtypes.real_dtype(key.dtype), key) for name in ("real", "imag"))
    return [field for part in parts for field in fields(_tied_ranks(part))]


def _is_indexable(x: ArrayType, *_: ArrayType, axis: int, key_count: int) -> bool:
    return x.shape[axis] < 2**31


@lowers("sort", when=_is_indexable)
def _sort(lowering: Lowering, equation: Equation, *operands: Lazy) -> list[Lazy]:
    axis, shape = equation.params["axis"], operands[0].shape
    if shape[axis] == 1:
        return list(operands)
    permutation = [*(each for each in range(len(shape)) if each != axis), axis]
    if len(operands) == 1 and KINDS[operands[0].dtype] != "c":
        results = [_sorted_alone(lowering, operands[0].permuted(permutation))]
    else:
        rows = [lowering.settle(x).permuted(permutation) for x in operands]
        keys = rows[: equation.params["key_count"]]
        order = stable_order(
            lowering, rows[0].shape, [f for x in keys for f in _key_fields(x.expr)]
        )
        results = [taken(x, order) for x in rows]
    return [x.permuted(inverse_permutation(permutation)) for x in results]
