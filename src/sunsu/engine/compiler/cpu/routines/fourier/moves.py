"""Copies between an array and a panel, by the cheapest means that the array's strides allow.

On the way in, a table says where each element goes, so that reordering costs nothing. On the way
out, each is multiplied by a scale.
"""

import contextlib
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sunsu.engine.base.dtypes import I32, I64
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value
from sunsu.engine.compiler.cpu.routines.fourier.panels import (
    SEGMENT_BYTES,
    Format,
    conjugate,
    shared,
)
from sunsu.engine.primitives.shape import inverse_permutation


class Pattern(enum.Enum):
    """What is adjacent in the array."""

    ALONG = enum.auto()  # The elements of a line, so squares of them are transposed.
    ACROSS = enum.auto()  # The complex numbers of successive lines.
    BACKWARDS = enum.auto()  # The same, in falling order.
    PLANES = enum.auto()  # The real parts of successive lines, and elsewhere the imaginary ones.
    SCATTERED = enum.auto()


class Piece(NamedTuple):
    """Elements `first` to `first + count` of some lines. Strides count real numbers."""

    first: int
    count: int
    line_stride: int
    stride: int
    part_stride: int
    is_conjugate: bool = False

    def pattern(self, form: Format) -> Pattern:
        if self.part_stride == 1 and self.stride == 2 and 2 * self.count >= form.lanes:
            return Pattern.ALONG
        if self.part_stride == 1 and abs(self.line_stride) == 2:
            return Pattern.ACROSS if self.line_stride > 0 else Pattern.BACKWARDS
        return Pattern.PLANES if self.line_stride == 1 else Pattern.SCATTERED


def _transposed(vectors: Sequence[Value]) -> list[Value]:
    """Transpose a square: first within the segments of registers, and then whole segments."""
    rows, lanes = list(vectors), len(vectors)
    segment = SEGMENT_BYTES // rows[0].dtype.itemsize

    def zipped(a: Value, b: Value, unit: int, run: int, side: int) -> Value:
        """Units from `a` and `b` in turn, out of one half of each `run` lanes."""
        starts = [s + side * run // 2 for s in range(0, lanes, run)]
        units = [
            s + u + other for s in starts for u in range(0, run // 2, unit) for other in (0, lanes)
        ]
        return a.shuffle([start + each for start in units for each in range(unit)], b)

    for unit, run in ((1, segment), (segment, lanes)):
        count = run // unit
        for group in {(row - row % run + row % unit) for row in range(lanes)}:
            members = rows[group : group + run : unit]
            for _ in range(count.bit_length() - 1):
                pairs = zip(members[: count // 2], members[count // 2 :])
                members = [zipped(a, b, unit, run, side) for a, b in pairs for side in (0, 1)]
            rows[group : group + run : unit] = members
    return rows


class _Lines(NamedTuple):
    """A piece at run time, of which `used` lines exist. The other lanes may hold anything."""

    form: Format
    pattern: Pattern
    array: Value
    used: Value
    count: Value
    line_stride: Value
    stride: Value
    part_stride: Value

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
        with function.loop(0, self.count, width, entered=True) as step:
            start = function.intrinsic("smin", step, self.count - width)
            reals = 2 * start
            yield start, [self._offset(row, reals) for row in rows]

    @contextlib.contextmanager
    def elements(self) -> Iterator[tuple[Value, Value]]:
        """Loop over the elements. Yields the number of each, and where the first line has it."""
        with self.array.function.loop(0, self.count, entered=True) as number:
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
    *piece: Value,
    form: Format,
    pattern: Pattern,
    is_conjugate: bool,
) -> None:
    lines, (dtype, lanes) = _Lines(form, pattern, *piece), form

    def store(element: Value, z: Pair) -> None:
        form.store(element, conjugate(z) if is_conjugate else z)

    if pattern is Pattern.ALONG:
        with lines.squares() as (start, rows):
            parts = _transposed([function.load(row, dtype, lanes) for row in rows])
            own = places.offset(start, I32)
            for number, z in enumerate(map(Pair, parts[::2], parts[1::2])):
                store(form.placed(panel, own, number), z)
    elif pattern is Pattern.SCATTERED:
        with lines.singles() as (number, lane, pointers):
            z = Pair(*(function.load(each, dtype) for each in pointers))
            store(form.placed(panel, places, number).offset(lane, dtype), z)
    else:
        with lines.elements() as (number, start):
            halves, picks = lines.vectors(start)
            z = _shuffled([function.load(each, dtype, lanes) for each in halves], picks)
            store(form.placed(panel, places, number), z)


@shared
def _scatter(
    function: Function,
    panel: Value,
    scale: Value,
    *piece: Value,
    form: Format,
    pattern: Pattern,
    is_conjugate: bool,
) -> None:
    lines, (dtype, lanes) = _Lines(form, pattern, *piece), form
    width = 1 if pattern is Pattern.SCATTERED else lanes
    scales = [(-scale if is_conjugate and part else scale).splat(width) for part in (0, 1)]

    def load(element: Value) -> list[Value]:
        parts = element, element.offset(lanes, dtype)
        return [function.load(each, dtype, width) * by for each, by in zip(parts, scales)]

    if pattern is Pattern.ALONG:
        with lines.squares() as (start, rows):
            own = form.element(panel, start)
            parts = [
                part for number in range(lanes // 2) for part in load(form.element(own, number))
            ]
            vectors = _transposed(parts)
            # The last line is stored after the spare lanes, which share its row.
            for lane in sorted(range(lanes), key=form.lines.__getitem__, reverse=True):
                function.store(rows[lane], vectors[lane])
    elif pattern is Pattern.SCATTERED:
        with lines.singles() as (number, lane, pointers):
            for pointer, part in zip(
                pointers, load(form.element(panel, number).offset(lane, dtype))
            ):
                function.store(pointer, part)
    else:
        with lines.elements() as (number, start):
            halves, picks = lines.vectors(start)
            z = _shuffled(load(form.element(panel, number)), inverse_permutation(picks))
            for pointer, vector in zip(halves, z):
                function.store(pointer, vector)


class Mover(NamedTuple):
    """Moves the `used` lines that a panel holds, out of `total`."""

    form: Format
    used: Value
    total: int

    def gather(self, panel: Value, places: Value, array: Value, piece: Piece) -> None:
        self._call(_gather, piece, panel, places.offset(piece.first, I32), array)

    def scatter(self, panel: Value, scale: float, array: Value, piece: Piece) -> None:
        factor = panel.function.constant(scale, self.form.dtype)
        self._call(_scatter, piece, self.form.element(panel, piece.first), factor, array)

    def _call(self, move: Callable[..., None], piece: Piece, *leading: Value) -> None:
        function, form, best = self.used.function, self.form, piece.pattern(self.form)
        sizes = self.used, piece.count, piece.line_stride, piece.stride, piece.part_stride

        def call(pattern: Pattern) -> None:
            move(
                function,
                *leading,
                *sizes,
                form=form,
                pattern=pattern,
                is_conjugate=piece.is_conjugate,
            )

        if best in (Pattern.ALONG, Pattern.SCATTERED) or not self.total % form.lanes:
            call(best)
            return
        if self.total > form.lanes:
            with function.when(self.used.eq(form.lanes)):
                call(best)
        with function.when(self.used < form.lanes):
            call(Pattern.SCATTERED)
