"""Copies between an array and a panel, by the cheapest means that the array's strides allow.

A table says where the panel has each number of a line, so that reordering costs nothing. On the way
out, each is multiplied by a scale. Either way a sign of -1 conjugates it.
"""

import contextlib
import enum
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from sunsu.engine.base.dtypes import I32, I64, U8
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value
from sunsu.engine.compiler.cpu.routines.fourier.panels import (
    SEGMENT_BYTES,
    Format,
    each_step,
    shared,
)
from sunsu.engine.primitives.shape import inverse_permutation


class Pattern(enum.Enum):
    """What is adjacent in the array."""

    ALONG = enum.auto()  # The elements of a line, so squares of them are transposed.
    ACROSS = enum.auto()  # The complex numbers of successive lines.
    BACKWARDS = enum.auto()  # The same, in falling order.
    PLANES = enum.auto()  # The real numbers of successive lines.
    SCATTERED = enum.auto()

    @property
    def joins_lines(self) -> bool:
        """Whether a vector holds parts of several lines, so that all of them must exist."""
        return self not in (Pattern.ALONG, Pattern.SCATTERED)


class Piece(NamedTuple):
    """Numbers `first` to `first + size` of some lines. Strides count real numbers."""

    first: int
    size: int
    parts: int  # One if the numbers are real, and two if they are complex.
    line_stride: int
    stride: int
    is_conjugate: bool = False

    def pattern(self, form: Format) -> Pattern:
        is_run = self.stride == self.parts and not self.is_conjugate
        if is_run and self.size * self.parts >= form.lanes:
            return Pattern.ALONG
        if self.line_stride == self.parts:
            return Pattern.ACROSS if self.parts == 2 else Pattern.PLANES
        return Pattern.BACKWARDS if self.parts == -self.line_stride == 2 else Pattern.SCATTERED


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


class _Way(NamedTuple):
    """All that the code of a move depends on."""

    form: Format
    pattern: Pattern
    parts: int
    bundle: int

    @property
    def width(self) -> int:
        return 1 if self.pattern is Pattern.SCATTERED else self.form.lanes

    @property
    def has_sign(self) -> bool:
        return self.parts == 2 and self.pattern is not Pattern.ALONG

    def picks(self) -> list[int]:
        """For each lane of the panel's vectors, the lane of the array's that it holds."""
        lines = self.form.lines
        if self.pattern is Pattern.BACKWARDS:
            lines = [self.form.lanes - 1 - each for each in lines]
        return [self.parts * line + part for part in range(self.parts) for line in lines]

    def rearranged(self, vectors: list[Value], writes: bool) -> list[Value]:
        """The vectors of one step, as the panel has them, or as the array does if it `writes`."""
        if self.pattern is Pattern.SCATTERED:
            return vectors
        if self.pattern is Pattern.ALONG:
            return _transposed(vectors)
        picks, lanes = inverse_permutation(self.picks()) if writes else self.picks(), self.width
        first, *second = vectors
        return [first.shuffle(picks[n : n + lanes], *second) for n in range(0, len(picks), lanes)]


Step: TypeAlias = tuple[list[Value], list[Value]]  # Pointers into the panel, and into the array.


class _Lines(NamedTuple):
    """A piece at run time, of which `used` lines exist. The other lanes may hold anything."""

    way: _Way
    panel: Value
    places: Value
    array: Value
    size: Value
    line_stride: Value
    stride: Value
    used: Value
    pitch: Value  # Bytes from one panel of a bundle to the next.

    def steps(self) -> Iterator[Step]:
        """Write the loops, and within them yield each set of vectors that moves together."""
        if self.way.pattern is Pattern.ALONG:
            return self._squares()
        return self._bundles() if self.way.pattern.joins_lines else self._singles()

    def _offset(self, pointer: Value, count: int | Value) -> Value:
        return pointer.offset(count, self.way.form.dtype)

    def _parts(self, pointer: Value, distance: int) -> list[Value]:
        return [self._offset(pointer, part * distance) for part in range(self.way.parts)]

    def _squares(self) -> Iterator[Step]:
        """The last square overlaps the one before it. Spare lanes get the last line again."""
        function, form, last = self.array.function, self.way.form, self.used - 1
        lines = (function.intrinsic("smin", last, line) for line in form.lines)
        rows = [self._offset(self.array, line * self.line_stride) for line in lines]
        width = form.lanes // self.way.parts
        with function.loop(0, self.size, width, entered=True) as step:
            start = function.intrinsic("smin", step, self.size - width)
            own, reals = self.places.offset(start, I32), start * self.way.parts
            numbers = (
                self._parts(form.placed(self.panel, own, n), form.lanes) for n in range(width)
            )
            yield [*itertools.chain(*numbers)], [self._offset(row, reals) for row in rows]

    @contextlib.contextmanager
    def _numbers(self, array: Value) -> Iterator[tuple[Value, Value]]:
        """Loop along a line. Yields where the panel has each number, and where the array does."""
        with array.function.loop(0, self.size, entered=True) as number:
            vector = self.way.form.placed(self.panel, self.places, number)
            yield vector, self._offset(array, number * self.stride)

    def _singles(self) -> Iterator[Step]:
        function, lines = self.array.function, self.way.form.lines
        lanes = function.module.table(function, inverse_permutation(lines), I64)
        with self._numbers(self.array) as (vector, start), function.loop(0, self.used) as line:
            lane = self._offset(vector, function.load(lanes.offset(line, I64), I64))
            own = self._offset(start, line * self.line_stride)
            yield self._parts(lane, len(lines)), self._parts(own, 1)

    def _bundles(self) -> Iterator[Step]:
        lanes, run = self.way.form.lanes, self.way.form.lanes * self.way.parts
        lowest, step = (2 - run, -run) if self.way.pattern is Pattern.BACKWARDS else (0, run)
        with self._numbers(self._offset(self.array, lowest)) as (vector, start):
            for number in range(self.way.bundle):
                vector = vector.offset(self.pitch, U8) if number else vector
                own = self._offset(start, number * step)
                yield self._parts(vector, lanes), self._parts(own, lanes)


@shared
def _gather(function: Function, sign: Value, *piece: Value, way: _Way) -> None:
    for places, pointers in _Lines(way, *piece).steps():
        loaded = [function.load(each, way.form.dtype, way.width) for each in pointers]
        vectors = way.rearranged(loaded, writes=False)
        if way.has_sign:
            vectors[1] *= sign
        for place, vector in zip(places, vectors):
            function.store(place, vector)


@shared
def _scatter(function: Function, scale: Value, sign: Value, *piece: Value, way: _Way) -> None:
    scales = [scale, scale * sign] if way.has_sign else [scale] * way.form.lanes
    for places, pointers in _Lines(way, *piece).steps():
        loaded = (function.load(each, way.form.dtype, way.width) for each in places)
        vectors = way.rearranged([each * by for each, by in zip(loaded, scales)], writes=True)
        stores = list(zip(pointers, vectors))
        if way.pattern is Pattern.ALONG:  # The last line follows the spare lanes into its row.
            stores = [stores[lane] for lane in inverse_permutation(way.form.lines)[::-1]]
        for pointer, vector in stores:
            function.store(pointer, vector)


@shared
def _clear(function: Function, panel: Value, places: Value, count: Value, *, form: Format) -> None:
    with function.loop(0, count, entered=True) as number:
        zeros = function.constant(0, form.dtype, form.lanes)
        function.store(form.placed(panel, places, number), zeros)


def clear(form: Format, panel: Value, vectors: np.ndarray) -> None:
    if len(vectors):
        _clear(panel.function, panel, form.places(panel.function, vectors), len(vectors), form=form)


class Mover(NamedTuple):
    """Moves numbers out of panels if it has a `scale`, and otherwise into them."""

    form: Format
    vectors: np.ndarray  # Which of a panel's holds each real number of a line.
    pitch: int  # Bytes from one panel of a bundle to the next.
    scale: float | None = None

    def move(
        self, panel: Value, array: Value, piece: Piece, used: Value, total: int, bundle: int
    ) -> None:
        """Move `used` lines, out of `total`, for each of `bundle` panels."""
        function, lanes, best = array.function, self.form.lanes, piece.pattern(self.form)
        if not best.joins_lines:
            with each_step(function, bundle) as number:
                start = array.offset(number * (lanes * piece.line_stride), self.form.dtype)
                self.move_as(best, panel.offset(number * self.pitch, U8), start, piece, used)
        elif not total % lanes:
            self.move_as(best, panel, array, piece, used, bundle)
        else:
            if total > lanes:
                with function.when(used.eq(lanes)):
                    self.move_as(best, panel, array, piece, used)
            with function.when(used < lanes):
                self.move_as(Pattern.SCATTERED, panel, array, piece, used)

    def move_as(
        self,
        pattern: Pattern,
        panel: Value,
        array: Value,
        piece: Piece,
        used: Value,
        bundle: int = 1,
    ) -> None:
        function, form, parts = array.function, self.form, piece.parts
        vectors = self.vectors[piece.first * parts :][: piece.size * parts]
        if pattern is Pattern.ALONG:  # Real samples can move in pairs, if the panel has them so.
            parts = 2 if np.array_equal(vectors[::2] + 1, vectors[1::2]) else 1
        places, size = form.places(function, vectors[::parts]), len(vectors) // parts
        sign = function.constant(-1 if piece.is_conjugate else 1, form.dtype)
        lines = panel, places, array, size, piece.line_stride, piece.stride, used, self.pitch
        way = _Way(form, pattern, parts, bundle)
        if self.scale is None:
            _gather(function, sign, *lines, way=way)
        else:
            _scatter(function, function.constant(self.scale, form.dtype), sign, *lines, way=way)
