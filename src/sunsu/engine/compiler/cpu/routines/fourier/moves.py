"""Copies between an array and a panel, by the cheapest means that the array's strides allow.

On the way in, a table says where each element goes, so that reordering costs nothing. On the way
out, each is multiplied by a scale. Either way a sign of -1 conjugates it.
"""

import contextlib
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sunsu.engine.base.dtypes import I32, I64, U8
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value
from sunsu.engine.compiler.cpu.routines.fourier.panels import SEGMENT_BYTES, Format, shared
from sunsu.engine.primitives.shape import inverse_permutation


class Pattern(enum.Enum):
    """What is adjacent in the array."""

    ALONG = enum.auto()  # The elements of a line, so squares of them are transposed.
    ACROSS = enum.auto()  # The complex numbers of successive lines.
    BACKWARDS = enum.auto()  # The same, in falling order.
    PLANES = enum.auto()  # The real parts of successive lines, and elsewhere the imaginary ones.
    SCATTERED = enum.auto()

    @property
    def joins_lines(self) -> bool:
        """Whether a vector holds parts of several lines, so that all of them must exist."""
        return self not in (Pattern.ALONG, Pattern.SCATTERED)


class Piece(NamedTuple):
    """Elements `first` to `first + size` of some lines. Strides count real numbers."""

    first: int
    size: int
    line_stride: int
    stride: int
    part_stride: int
    is_conjugate: bool = False

    def pattern(self, form: Format) -> Pattern:
        if self.part_stride == 1 and self.stride == 2 and 2 * self.size >= form.lanes:
            return Pattern.ALONG
        if self.part_stride == 1 and abs(self.line_stride) == 2:
            return Pattern.ACROSS if self.line_stride > 0 else Pattern.BACKWARDS
        return Pattern.PLANES if self.line_stride == 1 else Pattern.SCATTERED


def _zipped(a: Value, b: Value, unit: int, run: int) -> Iterator[Value]:
    """Units of lanes from `a` and `b` in turn: from the low half of each run, then the high."""
    for side in (0, run // 2):
        starts = [lane + side for lane in range(0, a.lanes, unit) if lane % run < run // 2]
        units = [start + other for start in starts for other in (0, a.lanes)]
        yield a.shuffle([start + each for start in units for each in range(unit)], b)


def _transposed(vectors: Sequence[Value]) -> list[Value]:
    """Transpose a square: first within the segments of registers, and then whole segments.

    Zipping the first half of n vectors with the second half, log2(n) times over, transposes them.
    """
    rows, lanes = list(vectors), len(vectors)
    segment = SEGMENT_BYTES // rows[0].dtype.itemsize
    for unit, run in ((1, segment), (segment, lanes)):
        for first in (row for row in range(lanes) if row % run < unit):
            group, half = rows[first : first + run : unit], run // unit // 2
            for _ in range(half.bit_length()):
                pairs = zip(group[:half], group[half:])
                group = [each for a, b in pairs for each in _zipped(a, b, unit, run)]
            rows[first : first + run : unit] = group
    return rows


class _Lines(NamedTuple):
    """A piece at run time, of which `used` lines exist. The other lanes may hold anything."""

    form: Format
    pattern: Pattern
    array: Value
    used: Value
    size: Value
    line_stride: Value
    stride: Value
    part_stride: Value
    pitch: Value  # Bytes from one panel of a bundle to the next.

    def _offset(self, pointer: Value, count: int | Value) -> Value:
        return pointer.offset(count, self.form.dtype)

    @contextlib.contextmanager
    def squares(self) -> Iterator[tuple[Value, list[Value]]]:
        """Loop over squares, of which the last overlaps. Yields an element, and each lane's row.

        Spare lanes get the last line again.
        """
        function, width, last = self.array.function, self.form.lanes // 2, self.used - 1
        lines = (function.intrinsic("smin", last, line) for line in self.form.lines)
        rows = [self._offset(self.array, line * self.line_stride) for line in lines]
        with function.loop(0, self.size, width, entered=True) as step:
            start = function.intrinsic("smin", step, self.size - width)
            reals = 2 * start
            yield start, [self._offset(row, reals) for row in rows]

    @contextlib.contextmanager
    def elements(self) -> Iterator[tuple[Value, Value]]:
        """Loop over the elements. Yields the number of each, and where the first line has it."""
        with self.array.function.loop(0, self.size, entered=True) as number:
            yield number, self._offset(self.array, number * self.stride)

    @contextlib.contextmanager
    def singles(self) -> Iterator[tuple[Value, Value, Pair]]:
        """Loop over every number. Yields its element, its lane, and where its two parts are."""
        function, lines = self.array.function, self.form.lines
        lanes = function.module.table(function, [*map(lines.index, range(len(lines)))], I64)
        with function.loop(0, self.used, entered=True) as line:
            lane = function.load(lanes.offset(line, I64), I64)
            with self.elements() as (number, start):
                real = self._offset(start, line * self.line_stride)
                yield number, lane, Pair(real, self._offset(real, self.part_stride))

    def bundled(self, element: Value, start: Value, bundle: int) -> Iterator[tuple[Value, Value]]:
        """This element of each panel of a bundle, and where that panel's first line has it."""
        yield element, start
        for _ in range(bundle - 1):
            element = element.offset(self.pitch, U8)
            start = self._offset(start, self.line_stride * self.form.lanes)
            yield element, start

    def vectors(self, start: Value) -> tuple[list[Value], list[int]]:
        """Where two vectors hold an element, and which of their lanes each panel lane is."""
        lanes, lines = self.form.lanes, self.form.lines
        if self.pattern is Pattern.PLANES:
            pointers = [start, self._offset(start, self.part_stride)]
            return pointers, [part * lanes + line for part in (0, 1) for line in lines]
        if self.pattern is Pattern.BACKWARDS:
            start, lines = self._offset(start, 2 - 2 * lanes), [lanes - 1 - each for each in lines]
        pointers = [start, self._offset(start, lanes)]
        return pointers, [2 * line + part for part in (0, 1) for line in lines]


def _shuffled(vectors: Sequence[Value], picks: Sequence[int]) -> Pair:
    a, b = vectors
    return Pair(a.shuffle(picks[: a.lanes], b), a.shuffle(picks[a.lanes :], b))


@shared
def _gather(
    function: Function,
    panel: Value,
    places: Value,
    sign: Value,
    *piece: Value,
    form: Format,
    pattern: Pattern,
    bundle: int,
) -> None:
    lines, (dtype, lanes) = _Lines(form, pattern, *piece), form
    sign = sign if pattern is Pattern.SCATTERED else sign.splat(lanes)

    def store(element: Value, z: Pair) -> None:
        form.store(element, Pair(z.first, z.second * sign))

    if pattern is Pattern.ALONG:
        with lines.squares() as (start, rows):
            parts = _transposed([function.load(row, dtype, lanes) for row in rows])
            own = places.offset(start, I32)
            for k, z in enumerate(map(Pair, parts[::2], parts[1::2])):
                store(form.placed(panel, own, k), z)
    elif pattern is Pattern.SCATTERED:
        with lines.singles() as (number, lane, pointers):
            z = Pair(*(function.load(each, dtype) for each in pointers))
            store(form.placed(panel, places, number).offset(lane, dtype), z)
    else:
        with lines.elements() as (number, first):
            for element, start in lines.bundled(form.placed(panel, places, number), first, bundle):
                halves, picks = lines.vectors(start)
                vectors = [function.load(each, dtype, lanes) for each in halves]
                store(element, _shuffled(vectors, picks))


@shared
def _scatter(
    function: Function,
    panel: Value,
    scale: Value,
    sign: Value,
    *piece: Value,
    form: Format,
    pattern: Pattern,
    bundle: int,
) -> None:
    lines, (dtype, lanes) = _Lines(form, pattern, *piece), form
    width = 1 if pattern is Pattern.SCATTERED else lanes
    scales = scale.splat(width), (scale * sign).splat(width)

    def load(element: Value, first: int = 0) -> list[Value]:
        parts = (element.offset((2 * first + part) * lanes, dtype) for part in (0, 1))
        return [function.load(each, dtype, width) * by for each, by in zip(parts, scales)]

    if pattern is Pattern.ALONG:
        with lines.squares() as (start, rows):
            own = form.element(panel, start)
            vectors = _transposed([part for k in range(lanes // 2) for part in load(own, k)])
            # The last line is stored after the spare lanes, which share its row.
            for _, row, vector in sorted(zip(form.lines, rows, vectors), reverse=True):
                function.store(row, vector)
    elif pattern is Pattern.SCATTERED:
        with lines.singles() as (number, lane, pointers):
            parts = load(form.element(panel, number).offset(lane, dtype))
            for pointer, part in zip(pointers, parts):
                function.store(pointer, part)
    else:
        with lines.elements() as (number, first):
            for element, start in lines.bundled(form.element(panel, number), first, bundle):
                halves, picks = lines.vectors(start)
                for pointer, z in zip(halves, _shuffled(load(element), inverse_permutation(picks))):
                    function.store(pointer, z)


class Mover(NamedTuple):
    """Moves `used` lines, out of `total`, for each of `bundle` panels, `pitch` bytes apart."""

    form: Format
    used: Value
    total: int
    bundle: int
    pitch: int

    def gather(self, panel: Value, places: Value, array: Value, piece: Piece) -> None:
        self._call(_gather, panel, places.offset(piece.first, I32), array, piece)

    def scatter(self, panel: Value, scale: float, array: Value, piece: Piece) -> None:
        factor = panel.function.constant(scale, self.form.dtype)
        self._call(_scatter, self.form.element(panel, piece.first), factor, array, piece)

    def _call(
        self, move: Callable[..., None], panel: Value, operand: Value, array: Value, piece: Piece
    ) -> None:
        """Pass `move` its own operand, the sign, and the fields of `_Lines`."""
        function, form, best = array.function, self.form, piece.pattern(self.form)
        sign = function.constant(-1 if piece.is_conjugate else 1, form.dtype)
        strides = piece.line_stride, piece.stride, piece.part_stride, self.pitch

        def call(pattern: Pattern, first: int = 0, bundle: int = 1) -> None:
            start = array.offset(first * form.lanes * piece.line_stride, form.dtype)
            memory, lines = panel.offset(first * self.pitch, U8), (start, self.used, piece.size)
            options = {"form": form, "pattern": pattern, "bundle": bundle}
            move(function, memory, operand, sign, *lines, *strides, **options)

        if not best.joins_lines:
            for number in range(self.bundle):
                call(best, number)
        elif not self.total % form.lanes:
            call(best, 0, self.bundle)
        else:
            if self.total > form.lanes:
                with function.when(self.used.eq(form.lanes)):
                    call(best)
            with function.when(self.used < form.lanes):
                call(Pattern.SCATTERED)
