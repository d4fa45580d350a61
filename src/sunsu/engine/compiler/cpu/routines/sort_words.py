"""Sorting signed 32- and 64-bit integers: a vector quicksort, down to pieces that a network takes.

Partitions go back and forth between the destination and a spare array, so they need no branches.
"""

from typing import NamedTuple

import numpy as np

from sunsu.engine.base.dtypes import I64, DType
from sunsu.engine.compiler.cpu.codegen.access import load_run, store_run
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Value, Variable
from sunsu.engine.compiler.cpu.maths.floats import UNSIGNED, select
from sunsu.engine.compiler.cpu.routines.compaction import grouped, grouping_lanes, mask_bits
from sunsu.engine.compiler.cpu.routines.sort_network import (
    REGISTERS,
    block_size,
    sort_blocks,
    sort_vectors,
)

_PATIENCE = 48  # From this depth on, pivots halve the range of values, which ends within 64 more.


def sort_words(
    source: Value, destination: Value, spare: Value, count: int | Value, most: int, dtype: DType
) -> None:
    """Sort from 1 to `most` words into `destination`. The `spare` array is as long.

    `spare` is not touched if `most` is within `leaf_size`.
    """
    function = source.function
    if isinstance(count, int) and count <= block_size(function, dtype):
        _sort_in_registers(source, destination, count, dtype)
        return
    build = _quicksort if most > leaf_size(function, dtype) else _sort_leaf
    callee = function.module.shared((build, dtype), lambda body: build(body, dtype))
    function.call(callee, None, 1, source, destination, spare, function.index(count))


def leaf_size(function: Function, dtype: DType) -> int:
    """The measured length above which a partition is cheaper than a level of merging."""
    return block_size(function, dtype) * (32 if function.target.vector_bytes == 64 else 8)


def _sort_in_registers(source: Value, destination: Value, count: int, dtype: DType) -> None:
    function, size = source.function, max(1 << (count - 1).bit_length(), 2)
    lanes = min(size // 2, block_size(function, dtype) // REGISTERS)
    padding, vectors = np.iinfo(dtype).max, []
    for start in range(0, size, lanes):
        present = min(count - start, lanes)
        if present <= 0:
            vectors.append(function.constant(padding, dtype, lanes))
            continue
        vector = load_run(source.offset(start, dtype), dtype, present, padding)
        if vector.lanes < lanes:
            picks = [min(at, vector.lanes) for at in range(lanes)]
            vector = vector.shuffle(picks, function.constant(padding, dtype, vector.lanes))
        vectors.append(vector)
    for start, vector in zip(range(0, count, lanes), sort_vectors(vectors)):
        store_run(destination.offset(start, dtype), vector, min(count - start, lanes))


def _parameters(function: Function) -> list[Value]:
    return [function.parameter(each) for each in (POINTER, POINTER, POINTER, I64)]


def _sort_leaf(function: Function, dtype: DType) -> None:
    source, destination, _, count = _parameters(function)
    size = block_size(function, dtype)
    blocks, lanes = (count + (size - 1)) >> (size.bit_length() - 1), size // REGISTERS
    data = function.scratch(leaf_size(function, dtype) * dtype.itemsize)
    last, padding = data.offset((blocks - 1) * size, dtype), np.iinfo(dtype).max
    for at in range(0, size, lanes):
        function.store(last.offset(at, dtype), function.constant(padding, dtype, lanes))
    function.copy(data, source, count * dtype.itemsize)
    sort_blocks(function, data, blocks, dtype)
    function.copy(destination, data, count * dtype.itemsize)


class _Piece(NamedTuple):
    """A range that remains to be sorted, the array that holds it, and bounds on its values."""

    array: Value
    start: Value
    size: Value
    lowest: Value
    highest: Value
    depth: Value


def _quicksort(function: Function, dtype: DType) -> None:
    source, destination, spare, count = _parameters(function)
    limits, zero = np.iinfo(dtype), function.index(0)
    lowest, highest = (function.constant(each, dtype) for each in (limits.min, limits.max))
    whole = _Piece(source, zero, count, lowest, highest, zero)
    stack, height = function.scratch(8 * len(whole) * (_PATIENCE + 68)), Variable(zero)

    def push(piece: _Piece) -> None:
        frame = stack.offset(height.get() * len(piece), I64)
        for at, field in enumerate(piece):
            function.store(frame.offset(at, I64), field)
        height.set(height.get() + (piece.size > 0).cast(I64))

    push(whole)
    with function.repeat(lambda: height.get() > 0):
        height.set(height.get() - 1)
        frame = stack.offset(height.get() * len(whole), I64)
        piece = _Piece(
            *(function.load(frame.offset(at, I64), each.dtype) for at, each in enumerate(whole))
        )
        words, final = (
            piece.array.offset(piece.start, dtype),
            destination.offset(piece.start, dtype),
        )
        small = piece.size <= leaf_size(function, dtype)
        uniform = piece.lowest.eq(piece.highest)
        with function.when(small):
            sort_words(words, final, spare, piece.size, 1, dtype)
        with function.when(~small & uniform & words.ne(final)):
            function.copy(final, words, piece.size * dtype.itemsize)
        with function.when(~(small | uniform)):
            other = select(piece.array.eq(destination), spare, destination)
            pivot = _pivot(words, piece)
            below = _partition(words, other.offset(piece.start, dtype), piece.size, pivot)
            piece = piece._replace(array=other, depth=piece.depth + 1)
            push(piece._replace(start=piece.start + below, size=piece.size - below, lowest=pivot))
            push(piece._replace(size=below, highest=pivot - 1))


def _pivot(words: Value, piece: _Piece) -> Value:
    """A median of medians of nine samples, kept above `lowest` so that the bounds narrow."""
    function, dtype, step = words.function, piece.lowest.dtype, piece.size / 9

    def median(a: Value, b: Value, c: Value) -> Value:
        low, high = function.intrinsic("smin", a, b), function.intrinsic("smax", a, b)
        return function.intrinsic("smax", low, function.intrinsic("smin", high, c))

    samples = [function.load(words.offset(step * at + at, dtype), dtype) for at in range(9)]
    sampled = median(*(median(*samples[at::3]) for at in range(3)))
    middle = (
        piece.lowest + ((piece.highest - piece.lowest).bitcast(UNSIGNED[dtype.itemsize]) >> 1) + 1
    )
    return function.intrinsic(
        "smax", select(piece.depth < _PATIENCE, sampled, middle), piece.lowest + 1
    )


def _partition(source: Value, destination: Value, count: Value, pivot: Value) -> Value:
    """Copy the words below `pivot` to the front and the others to the back. Counts the former.

    A whole vector is stored at each end. Its unwanted lanes fall in the gap between them.
    """
    function, dtype = source.function, pivot.dtype
    lanes = grouping_lanes(function.target, dtype)
    front, back, pivots = Variable(function.index(0)), Variable(count - lanes), pivot.splat(lanes)

    def distribute(at: Value, present: Value | None = None) -> None:
        vector = function.load(source.offset(at, dtype), dtype, lanes)
        goes_first = vector < pivots
        if present is not None:  # Spare lanes follow the words that go first, and are not counted.
            goes_first |= function.vector(range(lanes), dtype) >= present.cast(dtype)
        vector = grouped(vector, goes_first)
        later = lanes - function.intrinsic("ctpop", mask_bits(goes_first))
        function.store(destination.offset(front.get(), dtype), vector)
        function.store(destination.offset(back.get(), dtype), vector)
        front.set(front.get() + ((lanes if present is None else present) - later))
        back.set(back.get() - later)

    odd = count & (lanes - 1)
    distribute(function.index(0), odd)
    with function.loop(odd, count, lanes, entered=True) as at:
        distribute(at)
    return front.get()
