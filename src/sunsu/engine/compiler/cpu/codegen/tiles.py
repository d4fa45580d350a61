"""Code that multiplies one block of a product, a register tile at a time.

Ragged edges need no masks. Rows past the end repeat the last row, and a last vector starts early.
Each tile's sums start from zero, and are added to what earlier stretches of the sum left.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sunsu.engine.base.dtypes import I32, DType
from sunsu.engine.compiler.cpu.codegen import blocks
from sunsu.engine.compiler.cpu.codegen.blocks import (
    Level,
    Number,
    larger,
    smaller,
    steps,
    weighted_sum,
)
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.codegen.words import in_pairs, multiply_words
from sunsu.engine.compiler.cpu.maths.formats import memory_dtype
from sunsu.engine.compiler.ir.products import Tile


class Multiplier(NamedTuple):
    """All that the code for a block depends on. The factors are given by their conversions."""

    tile: Tile
    left: tuple[DType, ...]
    right: tuple[DType, ...]
    has_ragged_sum: bool = False  # For lanes along the sum.
    subtracts: bool = False  # The product, from a result of whole tiles. For lanes along columns.
    conjugates_left: bool = False  # Likewise.
    packed: DType | None = None  # If each element is a word of several terms, their dtype.

    @property
    def dtype(self) -> DType:
        return self.left[-1]


class Block(NamedTuple):
    """Where a block lies, with strides in elements."""

    rows: Number
    columns: Number  # Enough to reach the tile's last vector, if the lanes are columns.
    left: Value
    left_row: Number
    right: Value
    right_column: Number  # Zero if it is packed.
    right_panel: Number  # If it is packed, the size of a panel over its width.
    result: Value
    result_row: Number
    result_column: Number  # One, unless the lanes lie along the sum.
    earlier: Number  # Nonzero if the result already holds a part of the sum.

    def below(self, row: Number, left: DType, result: DType) -> "Block":
        """The block without its first rows."""
        return self._replace(
            rows=self.rows - row,
            left=self.left.offset(weighted_sum((row, self.left_row)), left),
            result=self.result.offset(weighted_sum((row, self.result_row)), result),
        )


class _Rows(NamedTuple):
    """Where each row of a tile begins."""

    lefts: list[Value]
    results: list[Value]


def multiply_block(f: Function, kind: Multiplier, block: Block, levels: Sequence[Level]) -> None:
    """Emit the product of a block. Each level steps through the left and the right factor."""
    tile = kind.tile
    with steps(f, 0, block.rows, tile.height) as top:
        rows = _clamped(f, top, tile.height, block.rows)
        lefts = [block.left.offset(weighted_sum((r, block.left_row)), kind.left[0]) for r in rows]
        results = [
            block.result.offset(weighted_sum((row, block.result_row)), kind.dtype) for row in rows
        ]
        with steps(f, 0, block.columns, tile.width) as column:
            emit = _inner_products if tile.along_sum else _outer_products
            emit(kind, block, levels, _Rows(lefts, results), column)


def _clamped(f: Function, first: Number, count: int, stop: Number) -> list[Number]:
    later = (first + number for number in range(1, count))
    if isinstance(stop, int) and not stop % count:
        return [first, *later]
    last = stop - 1
    return [first, *(smaller(f, each, last) for each in later)]


def _multiply_add(kind: Multiplier, total: Variable, left: Value, right: Value) -> None:
    if kind.packed is not None:
        return total.set(multiply_words(kind.packed, left, right, total.get()))
    if total.dtype.kind == "f":
        return total.set(total.function.multiply_add(left, right, total.get()))
    terms = left * right
    total.set(total.get() + (terms if terms.lanes == total.lanes else in_pairs(terms)))


def _swapped(vector: Value) -> Value:
    return vector.shuffle([lane ^ 1 for lane in range(vector.lanes)])


def _signs(vector: Value, even: int, odd: int) -> Value:
    return vector * vector.function.vector([even, odd] * (vector.lanes // 2), vector.dtype)


def _outer_products(
    kind: Multiplier, block: Block, levels: Sequence[Level], rows: _Rows, column: Number
) -> None:
    """A tile with lanes along its columns. Each part of a complex row has sums of its own."""
    f, tile, (raw, parts) = block.left.function, kind.tile, memory_dtype(kind.dtype)
    if kind.subtracts:
        first, starts = column, blocks.vector_starts(f, tile.width, tile.lanes, tile.width)
        for result in rows.results:
            blocks.prefetch(result.offset(column, kind.dtype))
    else:
        first = larger(f, smaller(f, column, block.columns - tile.width), 0)
        starts = blocks.vector_starts(f, tile.width, tile.lanes, block.columns)
    place = weighted_sum((first, block.right_column), (column, block.right_panel))
    panel, zero = block.right.offset(place, kind.right[0]), f.constant(0, raw, tile.lanes * parts)
    rights = [panel.offset(start, kind.right[0]) for start in starts]
    sums = [[Variable(zero) for _ in starts] for _ in range(tile.height * parts)]
    with blocks.nested(f, levels) as (along_left, along_right):
        pointers = (each.offset(along_right, kind.right[0]) for each in rights)
        vectors = [blocks.read(each, kind.right, tile.lanes, tile.width) for each in pointers]
        for (left, part), totals in zip(itertools.product(rows.lefts, range(parts)), sums):
            pointer = left.offset(along_left, kind.left[0]).offset(part, raw)
            scalar = blocks.read(pointer, kind.left if parts == 1 else [raw], 1).splat(zero.lanes)
            for total, vector in zip(totals, vectors):
                _multiply_add(kind, total, scalar, vector)
    sign = 1 if kind.conjugates_left else -1
    for pair in zip(sums[::2], sums[1::2]) if parts == 2 else ():
        for real, imaginary in zip(*pair):
            real.set(real.get() + _signs(_swapped(imaginary.get()), sign, -sign))
    places = [weighted_sum((first, 1), (start, 1)) for start in starts]
    _store_vectors(kind, block, rows, dict(zip(places, zip(*sums[::parts]))), column)


def _store_vectors(
    kind: Multiplier,
    block: Block,
    rows: _Rows,
    sums: Mapping[Number, Sequence[Variable]],
    new: Number,
) -> None:
    """Store each row's sums at their columns. The tile before has done those up to `new`."""
    f, tile, parts = block.left.function, kind.tile, memory_dtype(kind.dtype)[1]
    pointers = {place: [row.offset(place, kind.dtype) for row in rows.results] for place in sums}
    if kind.subtracts:
        for place, totals in sums.items():
            for pointer, total in zip(pointers[place], totals):
                total.set(blocks.read(pointer, [kind.dtype], tile.lanes) - total.get())
    elif isinstance(block.earlier, Value):
        with f.when(block.earlier.ne(0)):
            lanes = f.vector([lane // parts for lane in range(tile.lanes * parts)], I32)
            for place, totals in sums.items():
                is_new = lanes >= f.index(new - place).cast(I32)
                for pointer, total in zip(pointers[place], totals):
                    held = blocks.read(pointer, [kind.dtype], tile.lanes, tile.width)
                    total.set(held + f.select(is_new, total.get(), 0))
    for row in range(tile.height):
        for place, totals in sums.items():
            blocks.write(pointers[place][row], totals[row].get(), kind.dtype, tile.width)


def _inner_products(
    kind: Multiplier, block: Block, levels: Sequence[Level], rows: _Rows, column: Number
) -> None:
    """A tile with lanes along the last level, on which both factors are consecutive."""
    f, tile, (raw, parts) = block.left.function, kind.tile, memory_dtype(kind.dtype)
    columns = _clamped(f, column, tile.width, block.columns)
    rights = [
        block.right.offset(weighted_sum((c, block.right_column)), kind.right[0]) for c in columns
    ]
    zero = f.constant(0, raw, min(tile.lanes * parts, f.target.vector_bytes // raw.itemsize))
    sums = [[Variable(zero) for _ in range(tile.width * parts)] for _ in rows.lefts]
    *outer, (length, _, _) = levels
    with blocks.nested(f, outer) as moves:
        lefts = [each.offset(moves[0], kind.left[0]) for each in rows.lefts]
        rights = [each.offset(moves[1], kind.right[0]) for each in rights]
        with f.loop(0, length - (tile.lanes - 1), tile.lanes) as term:
            _add_terms(kind, sums, lefts, rights, term)
        if kind.has_ragged_sum:
            done = f.index(-length & (tile.lanes - 1))
            with f.when(done.ne(0)):
                fresh = f.vector([n // parts for n in range(tile.lanes * parts)], I32) >= done.cast(
                    I32
                )
                _add_terms(kind, sums, lefts, rights, length - tile.lanes, fresh)

    offsets = [weighted_sum((each, block.result_column)) for each in columns]
    pointers = [
        result.offset(offset, kind.dtype).offset(part, raw)
        for result, offset, part in itertools.product(rows.results, offsets, range(parts))
    ]
    totals = [Variable(each) for each in _sums_of_lanes([s.get() for row in sums for s in row])]
    if isinstance(block.earlier, Value):
        with f.when(block.earlier.ne(0)):
            for pointer, total in zip(pointers, totals):
                total.set(f.load(pointer, raw) + total.get())
    for pointer, total in zip(pointers, totals):
        f.store(pointer, total.get())


def _add_terms(
    kind: Multiplier,
    sums: list[list[Variable]],
    lefts: list[Value],
    rights: list[Value],
    term: Number,
    fresh: Value | None = None,
) -> None:
    """Add one vector of terms to each sum: all of them, or those in the `fresh` lanes."""

    def read(pointer: Value, dtypes: Sequence[DType]) -> Value:
        vector = blocks.read(pointer.offset(term, dtypes[0]), dtypes, kind.tile.lanes)
        return vector if fresh is None else vector.function.select(fresh, vector, 0)

    def partners(pointer: Value) -> list[Value]:
        """What a left vector is multiplied by, for each part of the result."""
        vector = read(pointer, kind.right)
        return [_signs(vector, 1, -1), _swapped(vector)] if kind.dtype.kind == "c" else [vector]

    # The side with fewer vectors stays in registers, while the other passes through one.
    if len(sums) < len(sums[0]):
        held = [read(left, kind.left) for left in lefts]
        passing = (vector for right in rights for vector in partners(right))
        groups = [list(totals) for totals in zip(*sums)]
    else:
        held = [vector for right in rights for vector in partners(right)]
        passing, groups = (read(left, kind.left) for left in lefts), sums
    for vector, totals in zip(passing, groups):
        for other, total in zip(held, totals):
            _multiply_add(kind, total, vector, other)


def _sums_of_lanes(vectors: list[Value]) -> list[Value]:
    """Add up each vector by halving it. The halves of two vectors share one addition."""
    lanes = span = vectors[0].lanes
    count, owners = len(vectors), [[number] for number in range(len(vectors))]
    while span > 1:
        span //= 2
        low = [
            side + start + lane
            for start in range(0, lanes, 2 * span)
            for side in (0, lanes)
            for lane in range(span)
        ]
        if len(vectors) % 2:
            vectors, owners = [*vectors, vectors[-1]], [*owners, owners[-1]]
        vectors = [
            a.shuffle(low, b) + a.shuffle([pick + span for pick in low], b)
            for a, b in zip(vectors[::2], vectors[1::2])
        ]
        owners = [list(itertools.chain(*zip(a, b))) for a, b in zip(owners[::2], owners[1::2])]
    places = {n: (v, lane) for v, group in zip(vectors, owners) for lane, n in enumerate(group)}
    return [places[number][0].lane(places[number][1]) for number in range(count)]
