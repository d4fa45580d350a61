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
from sunsu.engine.compiler.cpu.routines.fourier.primes import working_length
from sunsu.engine.compiler.lowering.state import row_major
from sunsu.engine.core import Shape

_LONGEST = 4096  # Elements of a panel. Two such panels of the widest vectors fit a workspace.
_FOLDS_TRIED = 5
_PANEL_CYCLES = 100  # For the calls, whatever the length.
_CACHE_BYTES = 32 << 10
_BUNDLE_BYTES = 128 << 10
_CLASHING_BYTES = 512  # Elements that are a multiple of this apart share few sets of a cache.
ENOUGH_STEPS = 16  # To keep many cores busy.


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
    whole: int  # The length of the line that was folded, if the batch has a fold.
    is_twiddled: bool = False
    is_mirrored: bool = False
    across: int = 0  # Which dimension of the batch fills the lanes.
    bundle: int = 1  # How many neighbouring panels are filled together, and written together.

    @property
    def is_inverse(self) -> bool:
        return self.kind.startswith("i")

    @property
    def points(self) -> int:
        """The length of the complex transform. Two real samples make one point."""
        return _points(self.kind, self.line.size)

    @property
    def steps(self) -> list[int]:
        """How many bundles there are along each dimension of the batch."""
        counts = [each.size for each in self.batch]
        counts[self.across] = -(-counts[self.across] // (self.bundle * self.form.lanes))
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
        """A lower estimate, which counts stores and ignores most misses of the cache."""
        lines, lanes = self.batch[self.across].size, self.form.lanes
        whole, ragged = divmod(lines, lanes)
        panels = whole + bool(ragged)
        extras = 3 * self.kind.endswith("rfft") + 4 * self.is_twiddled
        total = panels * (_PANEL_CYCLES + extras * self.points + _cycles(self.form, self.points))
        for piece, _, _ in (*self.pieces(False), *self.pieces(True)):
            vectors = {Pattern.ALONG: 4 * panels, Pattern.SCATTERED: 2 * lines}
            total += piece.size * vectors.get(piece.pattern(self.form), 3 * whole + 2 * ragged)
        return total * math.prod(each.size for each in self.batch) // lines


def _points(kind: str, length: int) -> int:
    return length // 2 if kind.endswith("rfft") else length


def _cycles(form: Format, points: int) -> int:
    """What the arithmetic on one panel takes."""
    length = working_length(points)
    misses = 8 * length * (length * form.element_bytes > _CACHE_BYTES)
    once = butterflies.cycles(length) + misses
    return once if length == points else 2 * once + 6 * length


def _fits(kind: str, length: int) -> bool:
    """Whether one sweep can do it."""
    if kind.endswith("rfft") and length % 2:
        return False
    return working_length(_points(kind, length)) <= _LONGEST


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


def _bundled(sweep: Sweep) -> Sweep:
    """Where the cache cannot keep an element's neighbours for the next panel, take them at once."""
    form, pieces = sweep.form, (sweep.pieces(writes)[0][0] for writes in (False, True))
    gaps = [each.stride * form.dtype.itemsize for each in pieces if each.pattern(form).joins_lines]
    if all(gap % _CLASHING_BYTES for gap in gaps):
        return sweep
    for bundle in (4, 2):
        fits = bundle * working_length(sweep.points) * form.element_bytes <= _BUNDLE_BYTES
        divides = not sweep.batch[sweep.across].size % (bundle * form.lanes)
        if fits and divides and math.prod(sweep.steps) >= bundle * ENOUGH_STEPS:
            return sweep._replace(bundle=bundle)
    return sweep


def _best_across(sweep: Sweep) -> Sweep:
    """With the lanes where they cost least."""
    options = (sweep._replace(across=each) for each in reversed(range(len(sweep.batch))))
    return _bundled(min(options, key=lambda option: option.cycles))


class _Layout(NamedTuple):
    strides: tuple[int, ...]
    reals: int


class Lines(NamedTuple):
    """What is to be transformed: `axis` of an array, whose signals have the lengths in `shape`."""

    form: Format
    kind: str
    shape: Shape
    strides: tuple[int, ...]  # In real numbers.
    axis: int

    def _spliced(self, values: Sequence[int], *middle: int) -> tuple[int, ...]:
        return (*values[: self.axis], *middle, *values[self.axis + 1 :])

    def _layout(self, length: int, parts: int = 2) -> _Layout:
        """Of a row-major array that has this length along the axis."""
        shape = (*self._spliced(self.shape, length), parts)
        return _Layout(row_major(shape)[:-1], math.prod(shape))

    def _result(self) -> _Layout:
        length = self.shape[self.axis]
        kept = length // 2 + 1 if self.kind == "rfft" else length
        return self._layout(kept, 1 if self.kind == "irfft" else 2)

    def _sweep(self, kind: str, to: _Layout, line: Dimension, *fold: Dimension) -> Sweep:
        others = list(map(Dimension, self.shape, self.strides, to.strides))
        del others[self.axis]
        whole = self.shape[self.axis] if fold else 0
        return Sweep(self.form, kind, line, _joined([*others, *fold]), to.reals, whole)

    def direct(self) -> list[Sweep]:
        result, axis = self._result(), self.axis
        line = Dimension(self.shape[axis], self.strides[axis], result.strides[axis])
        return [_best_across(self._sweep(self.kind, result, line))]

    def folded(self, rows: int) -> list[Sweep]:
        """Sample `columns * i + j` is in row i and column j. Frequencies go down the columns.

        The first sweep writes each line's results together, which transposes the matrix.
        """
        step, columns = self.strides[self.axis], self.shape[self.axis] // rows
        kept = rows // 2 + 1 if self.kind.endswith("rfft") else rows
        between = self._layout(kept * columns)
        unit = between.strides[self.axis]
        if self.kind == "irfft":
            line = Dimension(columns, rows * step, unit)
            fold = Dimension(kept, step, columns * unit, is_fold=True)
            first = self._sweep("ifft", between, line, fold)._replace(is_mirrored=True)
            matrix = rows, columns
        else:
            line = Dimension(rows, columns * step, unit)
            fold = Dimension(columns, step, kept * unit, is_fold=True)
            first, matrix = self._sweep(self.kind, between, line, fold), (columns, kept)
        first = _best_across(first._replace(is_twiddled=True))
        if self.kind == "rfft":
            return [first, self._replace(strides=between.strides)._mirrored(rows)]
        strides = self._spliced(between.strides, fold.destination, unit)
        rest = self._replace(shape=self._spliced(self.shape, *matrix), strides=strides)
        return [first, *(rest.direct() if _fits(self.kind, matrix[0]) else plan_sweeps(rest))]

    def _mirrored(self, rows: int) -> Sweep:
        """The second sweep of a real signal, which has only half the rows to transform."""
        result, kept, unit = self._result(), rows // 2 + 1, self.strides[self.axis]
        step = result.strides[self.axis]
        line = Dimension(self.shape[self.axis] // rows, kept * unit, rows * step)
        sweep = self._sweep("fft", result, line, Dimension(kept, unit, step, is_fold=True))
        return _best_across(sweep._replace(is_mirrored=True))


@functools.lru_cache(256)
def plan_sweeps(lines: Lines) -> tuple[Sweep, ...]:
    """The cheapest sweeps. Their result is row-major."""
    length = lines.shape[lines.axis]
    plans = [lines.direct()] if _fits(lines.kind, length) else []
    plans += map(lines.folded, _folds(lines.kind, length))
    return tuple(min(plans, key=lambda sweeps: sum(each.cycles for each in sweeps)))
