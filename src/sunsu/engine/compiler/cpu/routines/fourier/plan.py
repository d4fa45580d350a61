"""Plans the transform along one axis as sweeps over memory, by a rough count of cycles.

A sweep takes lines of the array through a panel, one line to a lane. Where the lines are too long
for the cache, or too few to fill the lanes, each is folded into a matrix: one sweep transforms its
columns and multiplies by twiddles, and another transforms its rows (Bailey, "FFTs in external or
hierarchical memory", 1990).
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine.compiler.cpu.routines.fourier import butterflies
from sunsu.engine.compiler.cpu.routines.fourier.moves import Pattern, Piece
from sunsu.engine.compiler.cpu.routines.fourier.panels import Format
from sunsu.engine.compiler.lowering.state import row_major
from sunsu.engine.core import Shape
from sunsu.engine.primitives.fft import fast_length

_LONGEST = 4096  # Elements of a panel. Two such panels of the widest vectors fit a workspace.
_LARGEST_RADIX = 61  # A longer butterfly costs more than a convolution does.
_FOLDS_TRIED = 5
_PANEL_CYCLES = 100  # For the calls, whatever the length.
_CACHE_BYTES = 32 << 10


class Dimension(NamedTuple):
    """An axis, with its strides in the source and in the destination, counted in real numbers."""

    size: int
    source: int
    destination: int
    is_fold: bool = False  # It is the other axis of the matrix into which a line was folded.


class Sweep(NamedTuple):
    """A transform along `line`, at each position of `batch`, which is outermost first.

    Of the two sweeps of a fold, the first `is_twiddled`. If the signal is real, the one that
    touches its spectrum `is_mirrored`: the second half of each line stands for the conjugates of
    the opposite frequencies, since only those are stored.
    """

    form: Format
    kind: str
    line: Dimension
    batch: tuple[Dimension, ...]
    reals: int  # In the whole destination.
    is_twiddled: bool = False
    is_mirrored: bool = False
    whole: int = 0  # The length of the line that was folded.
    across: int = 0  # Which dimension of the batch fills the lanes.

    @property
    def is_inverse(self) -> bool:
        return self.kind.startswith("i")

    @property
    def points(self) -> int:
        """The length of the complex transform. Two real samples make one point."""
        return _points(self.kind, self.line.size)

    @property
    def panels(self) -> list[int]:
        """How many panels there are along each dimension of the batch."""
        counts = [each.size for each in self.batch]
        counts[self.across] = -(-counts[self.across] // self.form.lanes)
        return counts

    def pieces(self, writes: bool) -> list[tuple[Piece, int, list[int]]]:
        """The parts of the source or the destination, each with its offset and batch strides."""
        stride, *strides = (
            each.destination if writes else each.source for each in (self.line, *self.batch)
        )
        is_spectrum, lanes = writes != self.is_inverse, strides[self.across]
        if self.kind.endswith("rfft"):
            steps = (stride, 1) if is_spectrum else (2 * stride, stride)
            return [(Piece(0, self.points + is_spectrum, lanes, *steps), 0, strides)]
        if not (self.is_mirrored and is_spectrum):
            return [(Piece(0, self.points, lanes, stride, 1), 0, strides)]
        rest, half = self.points // 2, (self.points + 1) // 2
        opposite = [-s if each.is_fold else s for s, each in zip(strides, self.batch)]
        return [
            (Piece(0, half, lanes, stride, 1), 0, strides),
            (Piece(half, rest, opposite[self.across], -stride, 1, True), rest * stride, opposite),
        ]

    @property
    def cycles(self) -> int:
        lines, lanes = self.batch[self.across].size, self.form.lanes
        whole, ragged = divmod(lines, lanes)
        panels = whole + bool(ragged)
        extras = 3 * self.kind.endswith("rfft") + 4 * self.is_twiddled
        total = panels * (_PANEL_CYCLES + extras * self.points + _cycles(self.form, self.points))
        for piece, _, _ in (*self.pieces(False), *self.pieces(True)):
            vectors = {Pattern.ALONG: 4 * panels, Pattern.SCATTERED: 2 * lines}
            total += piece.count * vectors.get(piece.pattern(self.form), 3 * whole + 2 * ragged)
        return total * math.prod(self.panels) // panels


def _points(kind: str, length: int) -> int:
    return length // 2 if kind.endswith("rfft") else length


def padded_length(points: int) -> int:
    """The elements of a panel: `points`, or those of the convolution that stands in for them."""
    is_smooth = max(butterflies.radices(points), default=1) <= _LARGEST_RADIX
    return points if is_smooth else fast_length(2 * points - 1)


@functools.lru_cache(256)
def _cycles(form: Format, points: int) -> int:
    """What the arithmetic on one panel takes."""
    length = padded_length(points)
    unrolled = butterflies.LARGEST_UNROLLED
    each = sum(r if r > unrolled else max(2, r // 2) for r in butterflies.radices(length))
    each += 8 * (length * form.element_bytes > _CACHE_BYTES)
    return length * (each if length == points else 2 * each + 6)


def _fits(kind: str, length: int) -> bool:
    """Whether one sweep can do it."""
    if kind.endswith("rfft") and length % 2:
        return False
    return padded_length(_points(kind, length)) <= _LONGEST


def _folds(kind: str, length: int) -> list[int]:
    """The best few numbers of rows for the matrix. A complex row may be folded again."""
    divisors = {1}
    for prime in butterflies.prime_factors(length):
        divisors |= {each * prime for each in divisors if each * prime <= 2 * _LONGEST}
    usable = [rows for rows in divisors if 1 < rows < length and _fits(kind, rows)]
    if kind.endswith("rfft"):
        usable = [rows for rows in usable if _fits("fft", length // rows)]
    square = min(math.sqrt(length * (1 + kind.endswith("rfft"))), _LONGEST // 4)
    return sorted(usable, key=lambda rows: (abs(math.log(rows / square)), rows))[:_FOLDS_TRIED]


def can_plan(kind: str, length: int) -> bool:
    if kind.endswith("rfft"):
        return _fits(kind, length) or bool(_folds(kind, length))
    return all(_fits(kind, prime) for prime in butterflies.prime_factors(length))


def _joined(dimensions: Sequence[Dimension]) -> tuple[Dimension, ...]:
    """As few dimensions as can describe the same positions, outermost first."""
    joined: list[Dimension] = []
    for inner in sorted(dimensions, key=lambda each: -each.destination):
        steps = inner.size * inner.source, inner.size * inner.destination, False
        if joined and not inner.is_fold and joined[-1][1:] == steps:
            joined[-1] = inner._replace(size=inner.size * joined[-1].size)
        elif inner.size > 1:
            joined.append(inner)
    return tuple(joined) or (Dimension(1, 0, 0),)


class Lines(NamedTuple):
    """What is to be transformed: `axis` of an array, whose signals have the lengths in `shape`."""

    form: Format
    kind: str
    shape: Shape
    strides: tuple[int, ...]  # In real numbers.
    axis: int

    def _with(self, values: Sequence[int], *middle: int) -> tuple[int, ...]:
        return (*values[: self.axis], *middle, *values[self.axis + 1 :])

    def _layout(self, length: int, parts: int = 2) -> tuple[tuple[int, ...], int]:
        """The strides and the size of a row-major array that has this length along the axis."""
        shape = (*self._with(self.shape, length), parts)
        return row_major(shape)[:-1], math.prod(shape)

    def _sweep(
        self, kind: str, layout: tuple[Shape, int], line: Dimension, *fold: Dimension, **flags: int
    ) -> Sweep:
        """With the lanes where they cost least."""
        others = list(map(Dimension, self.shape, self.strides, layout[0]))
        del others[self.axis]
        sweep = Sweep(self.form, kind, line, _joined([*others, *fold]), layout[1], **flags)
        options = (sweep._replace(across=each) for each in reversed(range(len(sweep.batch))))
        return min(options, key=lambda option: option.cycles)

    def _result(self) -> tuple[Shape, int]:
        length = self.shape[self.axis]
        kept = length // 2 + 1 if self.kind == "rfft" else length
        return self._layout(kept, 1 if self.kind == "irfft" else 2)

    def _direct(self) -> list[Sweep]:
        layout, axis = self._result(), self.axis
        line = Dimension(self.shape[axis], self.strides[axis], layout[0][axis])
        return [self._sweep(self.kind, layout, line)]

    def _folded(self, rows: int) -> list[Sweep]:
        """Sample `columns * i + j` is in row i and column j. Frequencies go down the columns."""
        axis, whole, step = self.axis, self.shape[self.axis], self.strides[self.axis]
        columns, kept = whole // rows, rows // 2 + 1 if self.kind.endswith("rfft") else rows
        # The first sweep transposes, so that its results are written along their lines.
        if self.kind == "irfft":
            kind, lengths, made, later = "ifft", (columns, kept), columns, rows
            steps = rows * step, step
        else:
            kind, lengths, made, later = self.kind, (rows, columns), kept, columns
            steps = columns * step, step
        strides, _ = layout = self._layout(columns * kept)
        unit = strides[axis]
        line = Dimension(lengths[0], steps[0], unit)
        fold = Dimension(lengths[1], steps[1], made * unit, is_fold=True)
        mirrored = self.kind == "irfft"
        first = self._sweep(
            kind, layout, line, fold, is_twiddled=True, is_mirrored=mirrored, whole=whole
        )
        if self.kind == "rfft":
            result = self._result()
            line = Dimension(columns, kept * unit, rows * result[0][axis])
            fold = Dimension(kept, unit, result[0][axis], is_fold=True)
            rest = self._replace(strides=strides)
            return [first, rest._sweep("fft", result, line, fold, is_mirrored=True, whole=whole)]
        shape, strides = self._with(self.shape, later, made), self._with(strides, made * unit, unit)
        rest = self._replace(shape=shape, strides=strides)
        return [first, *(rest._direct() if _fits(self.kind, later) else rest.sweeps())]

    def sweeps(self) -> list[Sweep]:
        """The cheapest plan. Its result is row-major."""
        length = self.shape[self.axis]
        plans = [self._direct()] if _fits(self.kind, length) else []
        plans += map(self._folded, _folds(self.kind, length))
        return min(plans, key=lambda plan: sum(sweep.cycles for sweep in plan))
