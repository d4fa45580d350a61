"""Loads and stores of a vector of elements, by the cheapest means that their pattern allows.

Every vector here has a power of two lanes. LLVM 22 accepts other lengths, but compiles some loads
and stores of them wrongly.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine.base.dtypes import BOOL, I32, I64, KINDS, DType
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value
from sunsu.engine.compiler.cpu.codegen.gathers import gather, load_or_gather
from sunsu.engine.compiler.cpu.maths.formats import Element
from sunsu.engine.compiler.ir.expr import Buffer, power_of_two_above

_WIDEST_SPAN = 4  # Vectors. Elements further apart than this are gathered, not shuffled.
_FEW_LANES = 8  # Up to this many, single loads and stores beat a gather or a scatter.


class Position(NamedTuple):
    """An index, in parts: `base + offset + lanes[l] + sum(vector[l] * stride)` for lane l."""

    base: Value | None = None
    offset: int = 0
    lanes: tuple[int, ...] | None = None
    vectors: tuple[tuple[Value, int], ...] = ()
    wanted: int | None = None  # If given, a load may leave the lanes from here on undefined.
    in_runs: bool = False  # Whether `vectors` is likely to make the lanes consecutive.

    @property
    def is_uniform(self) -> bool:
        return self.lanes is None and not self.vectors

    def value(self, function: Function, dtype: DType) -> Value:
        constant = function.vector([self.offset + each for each in self.lanes or (0,)], dtype)
        terms = [] if self.base is None else [self.base.cast(dtype)]
        terms += [scaled(vector.cast(dtype), stride) for vector, stride in self.vectors]
        if not terms or constant.number != 0:
            terms.append(constant)
        return sum(terms[1:], terms[0])


def scaled(value: Value, stride: int) -> Value:
    return value if stride == 1 else value * stride


def _joined(vectors: list[Value], count: int) -> list[Value]:
    """Concatenate neighbours until `count` vectors are left."""
    while len(vectors) > count:
        vectors = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(vectors[::2], vectors[1::2])]
    return vectors


@functools.lru_cache(1024)
def _pattern(lanes: tuple[int, ...]) -> tuple[int, tuple[int, ...], int, bool]:
    """The lowest offset, the others from it, how many differ, and whether they count up by one."""
    lowest = min(lanes)
    steps = tuple(lane - lowest for lane in lanes)
    return lowest, steps, len(set(steps)), steps == tuple(range(len(steps)))


def _plain_address(pointer: Value, buffer: Buffer, position: Position) -> Value | None:
    """Where the elements begin, if they are single numbers in a row. Most accesses are such."""
    lanes = position.lanes or (0,)
    if position.vectors or KINDS[buffer.dtype] in "ck" or not _pattern(lanes)[3]:
        return None
    return _start(pointer, buffer, position, lanes[0])


def _start(pointer: Value, buffer: Buffer, position: Position, lane: int) -> Value:
    if position.base is not None:
        pointer = pointer.offset(position.base, buffer.dtype)
    return pointer.offset(position.offset + lane, buffer.dtype)


class _Elements:
    """Some elements of a buffer, as the raw parts that memory holds: one each, or two."""

    def __init__(self, pointer: Value, buffer: Buffer, position: Position) -> None:
        self.function, self.buffer, self.position = pointer.function, buffer, position
        self.raw, self.parts = maths.memory_dtype(buffer.dtype)
        lowest, self.lanes, distinct, _ = _pattern(position.lanes or (0,))
        self.pointer = _start(pointer, buffer, position, lowest)
        highest = max(self.lanes)
        self.span = (highest + 1) * self.parts
        self.masked_span = power_of_two_above(self.span)
        self.is_near = not position.vectors and highest < _WIDEST_SPAN * len(self.lanes)
        self.is_few = not position.vectors and len(self.lanes) <= _FEW_LANES
        self.is_solid = self.is_near and distinct * self.parts == self.span
        at_start = position.base is None and not position.offset + lowest
        fills = (
            self.span == buffer.size * self.parts
            and self.masked_span == buffer.capacity * self.parts
        )
        self.is_whole = self.is_solid and at_start and fills

    def offsets(self, part: int) -> list[int]:
        return [lane * self.parts + part for lane in self.lanes]

    def picks(self, offsets: Sequence[int]) -> list[int]:
        wanted = len(offsets) if self.position.wanted is None else self.position.wanted
        return [*offsets[:wanted], *[-1] * (len(offsets) - wanted)]

    def steps(self) -> Value:
        dtype = I32 if self.buffer.nbytes < 2**31 else I64
        lanes = None if self.position.lanes is None else self.lanes
        return Position(None, 0, lanes, self.position.vectors).value(self.function, dtype)

    def pointers(self, part: int) -> Value:
        return self.pointer.offset(part, self.raw).offset(self.steps(), self.buffer.dtype)

    def spread(self, mask: Value | None, length: int) -> Value:
        """A mask over the whole span, that is set where an enabled lane lies."""
        lane_at = {place: lane for lane, place in enumerate(self.lanes)}
        owners = [lane_at.get(offset // self.parts) for offset in range(length)]
        if mask is None:
            unused = self.function.vector([owner is None for owner in owners], I32)
            return unused < self.function.opaque(1, I32)
        count = len(self.lanes)
        picks = [count if owner is None else owner for owner in owners]
        return mask.splat(count).shuffle(picks, self.function.constant(False, BOOL, count))

    def read(self, mask: Value | None) -> list[Value]:
        function, parts = self.function, range(self.parts)
        if self.position.is_uniform:
            return [
                function.load(self.pointer.offset(p, self.raw), self.raw, 1, mask) for p in parts
            ]
        if self.is_whole and mask is None:
            whole = function.load(self.pointer, self.raw, self.masked_span)
            return [whole.shuffle(self.picks(self.offsets(part))) for part in parts]
        if self.is_near and mask is None:
            return self._read_span()
        if self.is_near and len(set(self.lanes)) == len(self.lanes):
            spread = self.spread(mask, self.masked_span)
            whole = function.load(self.pointer, self.raw, self.masked_span, spread)
            return [whole.shuffle(self.offsets(part)) for part in parts]
        is_fixed = not (self.position.vectors or function.target.has_fast_gathers)
        if (self.is_few or is_fixed) and mask is None:
            return [self._read_singly(self.offsets(part)) for part in parts]
        steps = self.steps()
        mask = None if mask is None else mask.splat(steps.lanes)
        if self.position.in_runs and self.parts == 1:
            return [load_or_gather(self.pointer, steps, self.raw, mask)]
        starts = (self.pointer.offset(part, self.raw) for part in parts)
        return [gather(start, steps, self.buffer.dtype, self.raw, mask) for start in starts]

    def _read_span(self) -> list[Value]:
        """Load whole registers, of which the last overlaps the others so as to end in time."""
        register = self.function.target.vector_bytes // self.raw.itemsize
        length = min(register, 1 << (self.span.bit_length() - 1))
        starts = [min(start, self.span - length) for start in range(0, self.span, length)]
        pieces = [
            self.function.load(self.pointer.offset(s, self.raw), self.raw, length) for s in starts
        ]
        while len(pieces) < power_of_two_above(len(starts)):
            pieces.append(Value(self.function, "poison", self.raw, length))
        whole, last = _joined(pieces, 1)[0], (len(starts) - 1) * length
        moved = [at if at < last else at - starts[-1] + last for at in range(self.span)]
        wanted = ([moved[at] for at in self.offsets(part)] for part in range(self.parts))
        parts = [whole.shuffle(self.picks(each)) for each in wanted]
        if self.raw.itemsize > 2 or self.position.wanted is None:
            return parts
        # LLVM 22 can rewrite `x + x` for ever if the last of such narrow lanes are undefined.
        return [self.function.value(f"freeze {part}", self.raw, part.lanes) for part in parts]

    def _read_singly(self, offsets: Sequence[int]) -> Value:
        vector = Value(self.function, "poison", self.raw, len(offsets))
        for lane, offset in enumerate(offsets):
            vector = vector.with_lane(
                lane, self.function.load(self.pointer.offset(offset, self.raw), self.raw)
            )
        return vector

    def write(self, values: Sequence[Value], mask: Value | None) -> None:
        function, count = self.function, len(self.lanes)
        if self.position.wanted and self.position.lanes and not self.is_solid:
            # Spare lanes write the last element again, so they must hold it.
            picks = [min(lane, self.position.wanted - 1) for lane in range(count)]
            values = [value.splat(count).shuffle(picks) for value in values]
        if self.position.is_uniform:
            for part, value in enumerate(values):
                function.store(self.pointer.offset(part, self.raw), value, mask)
        elif self.is_whole and mask is None:
            function.store(self.pointer, self._arranged(values, self.masked_span))
        elif self.is_solid and mask is None:
            store_run(self.pointer, self._arranged(values, self.masked_span), self.span)
        elif self.is_few and mask is None:
            for part, value in enumerate(values):
                for lane, offset in enumerate(self.offsets(part)):
                    function.store(self.pointer.offset(offset, self.raw), value.lane(lane))
        elif self.is_solid or self.is_near and function.target.has_cheap_masks:
            length = self.masked_span
            function.store(self.pointer, self._arranged(values, length), self.spread(mask, length))
        else:
            for part, value in enumerate(values):
                function.store(self.pointers(part), value, mask)

    def _arranged(self, values: Sequence[Value], length: int) -> Value:
        """The parts of all lanes, in the order that they have in memory."""
        count, picks = len(self.lanes), [-1] * length
        for part in range(self.parts):
            for lane, offset in reversed(list(enumerate(self.offsets(part)))):
                picks[offset] = part * count + lane
        first, *second = (value.splat(count) for value in values)
        return first.shuffle(picks, *second)


def read(pointer: Value, buffer: Buffer, position: Position, mask: Value | None) -> Element:
    """The elements at `position`, or zeros where `mask` is false."""
    if mask is not None and mask.number is not None:
        if not mask.number:
            return maths.constant(pointer.function, 0, buffer.dtype)
        mask = None
    if position.is_uniform and mask is not None and mask.lanes > 1:
        parts = _Elements(pointer, buffer, position).read(mask.any())
        parts = [pointer.function.select(mask, part, 0) for part in parts]
    elif (start := _plain_address(pointer, buffer, position)) is not None:
        raw = maths.memory_dtype(buffer.dtype)[0]
        parts = [pointer.function.load(start, raw, len(position.lanes or (0,)), mask)]
    else:
        parts = _Elements(pointer, buffer, position).read(mask)
    return maths.decode(Pair(*parts) if len(parts) == 2 else parts[0], buffer.dtype)


def write(
    pointer: Value, buffer: Buffer, position: Position, value: Element, mask: Value | None
) -> None:
    if mask is not None and mask.number is not None:
        if not mask.number:
            return
        mask = None
    raw = maths.encode(value, buffer.dtype)
    if (start := _plain_address(pointer, buffer, position)) is not None:
        pointer.function.store(start, raw.splat(len(position.lanes or ()) or raw.lanes), mask)
    else:
        _Elements(pointer, buffer, position).write(raw if isinstance(raw, Pair) else [raw], mask)


def load_run(pointer: Value, dtype: DType, count: int, padding: float = 0) -> Value:
    """`count` consecutive raw elements, and then `padding` up to a power of two lanes."""
    function, lanes = pointer.function, power_of_two_above(count)
    if count == lanes:
        return function.load(pointer, dtype, lanes)
    half = lanes // 2
    first, last = (
        function.load(pointer.offset(at, dtype), dtype, half) for at in (0, count - half)
    )
    joined = first.shuffle(
        [*range(half), *range(half + lanes - count, lanes)] + [-1] * (lanes - count), last
    )
    return joined.shuffle(
        [*range(count), *range(lanes + count, 2 * lanes)], function.constant(padding, dtype, lanes)
    )


def store_run(pointer: Value, vector: Value, count: int) -> None:
    """Store the first `count` lanes, in pieces of a power of two."""
    start = 0
    while start < count:
        length = 1 << ((count - start).bit_length() - 1)
        piece = vector.shuffle(range(start, start + length))
        pointer.function.store(pointer.offset(start, vector.dtype), piece)
        start += length


def read_transposed(pointer: Value, buffer: Buffer, position: Position, rows: int) -> list[Element]:
    """The vectors at `position` and at the next `rows - 1` offsets, for lanes that lie far apart.

    Each lane's run of elements is loaded whole. Taking even and odd lanes log2(rows) times over
    then transposes them.
    """
    elements = _Elements(pointer, buffer, position)
    starts = (elements.pointer.offset(lane, elements.raw) for lane in elements.lanes)
    vectors = _joined([pointer.function.load(each, elements.raw, rows) for each in starts], rows)
    for _ in range(rows.bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2]))
        vectors = [a.shuffle(range(odd, 2 * a.lanes, 2), b) for odd in (0, 1) for a, b in pairs]
    return [maths.decode(vector, buffer.dtype) for vector in vectors]
