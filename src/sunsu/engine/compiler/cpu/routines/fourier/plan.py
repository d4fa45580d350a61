"""Plans the transform along one axis as sweeps over memory, by a rough count of cycles.

A sweep takes lines of the array through a panel, one line to a lane. Where the lines are too long
for the cache, or too few to fill the lanes, each is folded into a matrix: one sweep transforms its
columns and multiplies by twiddles, and another transforms its rows (Bailey, "FFTs in external or
hierarchical memory", 1990).
"""

import functools
import math
from collections.abc import Iterator, Sequence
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
_PAGE_BYTES = 4096
ENOUGH_STEPS = 16  # To keep many cores busy.


class Dimension(NamedTuple):
    """An axis, with its strides in the source and in the destination, counted in real numbers."""

    size: int
    source: int
    destination: int
    is_fold: bool = False  # It is the other axis of the matrix into which a line was folded.


class Side(NamedTuple):
    """What an array holds of each line. Beyond that, a source has zeros and no result is wanted."""

    size: int
    parts: int = 2  # One for real numbers, or for the real parts alone.
    extra: int = 0  # So many lines of a fold have one number more.

    def folded(self, lines: int) -> "Side":
        """Dealt out to so many lines in turn."""
        return Side(self.size // lines, self.parts, self.size % lines)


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
    read: Side
    written: Side
    reals: int  # In the whole destination.
    whole: int  # The length of the line before any fold.
    is_twiddled: bool = False
    is_mirrored: bool = False
    across: int = 0  # Which dimension of the batch fills the lanes.
    bundle: int = 1  # How many neighbouring panels are filled together, and written together.
    channels: int = 1  # So many lines alternate in both arrays. Each goes to its own panel.

    @property
    def is_inverse(self) -> bool:
        return self.kind.startswith("i")

    @property
    def points(self) -> int:
        """The length of the complex transform."""
        return _points(self.kind, self.line.size)

    @property
    def is_packed(self) -> bool:
        """Whether two real samples make one point."""
        return self.points < self.line.size

    @property
    def is_odd_real(self) -> bool:
        return self.kind.endswith("rfft") and not self.is_packed

    @property
    def keeps_places(self) -> bool:
        """Whether each number is written where one of its own line was read."""
        same = all(each.source == each.destination for each in (self.line, *self.batch))
        return same and self.read == self.written and not self.is_mirrored

    @property
    def steps(self) -> list[int]:
        """How many bundles there are along each dimension of the batch."""
        counts = [each.size for each in self.batch]
        counts[self.across] = -(-counts[self.across] // (self.bundle * self.form.lanes))
        return counts

    @property
    def grain(self) -> int:
        """How many steps along the outermost dimension a bundle takes."""
        return 1 if self.across else self.bundle * self.form.lanes

    @property
    def pitch(self) -> int:
        """The bytes of a panel."""
        return max(self.points + 1, working_length(self.points)) * self.form.element_bytes

    @property
    def joins_lines(self) -> bool:
        sides = (self.pieces(writes) for writes in (False, True))
        return any(piece.pattern(self.form).joins_lines for each in sides for piece, _, _ in each)

    def side(self, writes: bool) -> Side:
        return self.written if writes else self.read

    def pieces(self, writes: bool) -> list[tuple[Piece, int, list[int]]]:
        """The parts of the source or the destination, each with its offset and batch strides.

        They leave out the `extra` numbers.
        """
        stride, *strides = (
            each.destination if writes else each.source for each in (self.line, *self.batch)
        )
        side, lanes = self.side(writes), strides[self.across]
        if not self.is_mirrored or writes == self.is_inverse:
            size, step = side.size * self.channels, stride // self.channels
            return [(Piece(0, size, side.parts, lanes, step), 0, strides)]
        rest, half = self.points // 2, (self.points + 1) // 2
        opposite = [-s if each.is_fold else s for s, each in zip(strides, self.batch)]
        return [
            (Piece(0, half, 2, lanes, stride), 0, strides),
            (Piece(half, rest, 2, opposite[self.across], -stride, True), rest * stride, opposite),
        ]

    @property
    def cycles(self) -> int:
        """A lower estimate, which counts stores and ignores most misses of the cache."""
        lines, lanes = self.batch[self.across].size, self.form.lanes
        whole, ragged = divmod(lines, lanes)
        panels = whole + bool(ragged)
        extras = 3 * self.is_packed * self.points + 4 * self.is_twiddled * self.written.size
        passes = _cycles(self.form, self.points, self.is_odd_real)
        total = panels * self.channels * (_PANEL_CYCLES + extras + passes)
        for piece, _, _ in (*self.pieces(False), *self.pieces(True)):
            pattern = piece.pattern(self.form)
            costs = {Pattern.ALONG: 4 * panels, Pattern.SCATTERED: 2 * lines}
            clashes = panels * (_clash(self.form, piece) // (2 * _CLASHING_BYTES))
            pair = costs.get(pattern, 3 * whole + 2 * ragged + clashes)
            total += piece.size * piece.parts * pair // 2
        return total * math.prod(each.size for each in self.batch) // lines


def _clash(form: Format, piece: Piece) -> int:
    """The power of two, up to a page, by whose multiples the numbers of a line lie apart."""
    return math.gcd(piece.stride * form.dtype.itemsize, _PAGE_BYTES)


def _points(kind: str, length: int) -> int:
    return length // 2 if kind.endswith("rfft") and not length % 2 else length


def _cycles(form: Format, points: int, is_real: bool) -> int:
    """What the arithmetic on one panel takes."""
    length = working_length(points)
    nbytes = length * form.element_bytes
    # A panel that leaves the first cache is slower, and again if it crowds the second.
    misses = length * (8 * (nbytes > _CACHE_BYTES) + 4 * (nbytes >= 2 * _BUNDLE_BYTES))
    once = butterflies.cycles(length) + misses
    if length != points:
        return 2 * once + 6 * length
    return 2 * once // 3 if is_real else once


def _fits(kind: str, length: int) -> bool:
    """Whether one sweep can do it."""
    return working_length(_points(kind, length)) <= _LONGEST


def _folds(kind: str, length: int) -> list[int]:
    """The best few numbers of rows for the matrix. A complex row may be folded again."""
    divisors = {1}
    for prime in butterflies.prime_factors(length):
        divisors |= {each * prime for each in divisors if each * prime <= 2 * _LONGEST}
    usable = [rows for rows in divisors if 1 < rows < length and _fits(kind, rows)]
    if kind.endswith("rfft"):
        usable = [n for n in usable if n % 2 == length % 2 and _fits("fft", length // n)]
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
    clashes = [_clash(form, each) for each in pieces if each.pattern(form).joins_lines]
    if max(clashes, default=0) < _CLASHING_BYTES or sweep.channels > 1:
        return sweep
    for bundle in (4, 2):
        fits = bundle * working_length(sweep.points) * form.element_bytes <= _BUNDLE_BYTES
        divides = not sweep.batch[sweep.across].size % (bundle * form.lanes)
        if fits and divides and math.prod(sweep.steps) >= bundle * ENOUGH_STEPS:
            return sweep._replace(bundle=bundle)
    return sweep


def _arrangements(sweep: Sweep) -> Iterator[Sweep]:
    """The sweep, and the same with its innermost dimension as channels, as colours are."""
    yield sweep
    *outer, (size, *strides, _) = sweep.batch
    parts = [sweep.read.parts, sweep.written.parts]
    alternates = [sweep.line.source, sweep.line.destination] == [size * each for each in parts]
    fits = size * sweep.pitch <= 2 * _BUNDLE_BYTES and not any(each.is_fold for each in sweep.batch)
    if outer and alternates and strides == parts and fits:
        yield sweep._replace(batch=tuple(outer), channels=size)


def _best_across(sweep: Sweep) -> Sweep:
    """With the lanes where they cost least."""
    options = (
        each._replace(across=across)
        for each in _arrangements(sweep)
        for across in reversed(range(len(each.batch)))
    )
    return _bundled(min(options, key=lambda option: option.cycles))


class _Layout(NamedTuple):
    strides: tuple[int, ...]
    reals: int


class Plan(NamedTuple):
    """Sweeps whose result is row-major, and has `size` numbers in a line: at least those wanted."""

    sweeps: tuple[Sweep, ...]
    size: int


class Lines(NamedTuple):
    """What is to be transformed: `axis` of an array, as signals of this `length`.

    The array may be shorter, and is then padded with zeros. But a plan whose first sweep
    `is_mirrored` needs the whole of a spectrum.
    """

    form: Format
    kind: str
    length: int
    shape: Shape
    strides: tuple[int, ...]  # In real numbers.
    axis: int
    parts: int  # Of each number in the array.
    wanted: Side

    def _spliced(self, values: Sequence[int], *middle: int) -> tuple[int, ...]:
        return (*values[: self.axis], *middle, *values[self.axis + 1 :])

    def _layout(self, side: Side) -> _Layout:
        """Of a row-major array that has this much along the axis."""
        shape = (*self._spliced(self.shape, side.size), side.parts)
        return _Layout(row_major(shape)[:-1], math.prod(shape))

    def _sweep(
        self, kind: str, sides: tuple[Side, Side], to: _Layout, line: Dimension, *fold: Dimension
    ) -> Sweep:
        others = list(map(Dimension, self.shape, self.strides, to.strides))
        del others[self.axis]
        batch = _joined([*others, *fold])
        return Sweep(self.form, kind, line, batch, *sides, to.reals, self.length)

    @property
    def _given(self) -> Side:
        return Side(self.shape[self.axis], self.parts)

    def direct(self) -> Plan:
        result = self._layout(self.wanted)
        line = Dimension(self.length, self.strides[self.axis], result.strides[self.axis])
        sweep = self._sweep(self.kind, (self._given, self.wanted), result, line)
        return Plan((_best_across(sweep),), self.wanted.size)

    def folded(self, rows: int) -> Plan:
        """Sample `columns * i + j` is in row i and column j. Frequencies go down the columns.

        The first sweep writes each line's results together, which transposes the matrix.
        """
        step, columns = self.strides[self.axis], self.length // rows
        kept = rows // 2 + 1 if self.kind.endswith("rfft") else rows
        between = self._layout(Side(kept * columns))
        unit = between.strides[self.axis]
        if self.kind == "irfft":
            line = Dimension(columns, rows * step, unit)
            fold = Dimension(kept, step, columns * unit, is_fold=True)
            first = self._sweep("ifft", (Side(columns), Side(columns)), between, line, fold)
            first, length = first._replace(is_mirrored=True), rows
        else:
            line = Dimension(rows, columns * step, unit)
            fold = Dimension(columns, step, kept * unit, is_fold=True)
            sides = self._given.folded(columns), Side(kept)
            first, length = self._sweep(self.kind, sides, between, line, fold), columns
        rest = self._replace(strides=between.strides)._finish(length, fold.size, first.written.size)
        return rest._replace(sweeps=(_best_across(first._replace(is_twiddled=True)), *rest.sweeps))

    def _finish(self, length: int, given: int, lines: int) -> Plan:
        """The rest of a fold, whose matrix has `given` numbers for each line of `length`."""
        unit, is_mirrored = self.strides[self.axis], self.kind == "rfft"
        kind = "fft" if is_mirrored else self.kind
        if not _fits(kind, length):
            shape = self._spliced(self.shape, given, lines)
            strides = self._spliced(self.strides, lines * unit, unit)
            whole = Side(length, self.wanted.parts)
            again = Lines(self.form, kind, length, shape, strides, self.axis, 2, whole)
            return plan_sweeps(again)._replace(size=self.length)
        wanted = Side(self.length // 2 + 1) if is_mirrored else self.wanted
        gap = self.length // length
        result, written = self._layout(wanted), Side(length) if is_mirrored else wanted.folded(gap)
        step = result.strides[self.axis]
        line = Dimension(length, lines * unit, gap * step)
        fold = Dimension(lines, unit, step, is_fold=is_mirrored or written.extra > 0)
        sweep = self._sweep(kind, (Side(given), written), result, line, fold)
        return Plan((_best_across(sweep._replace(is_mirrored=is_mirrored)),), wanted.size)


@functools.lru_cache(256)
def plan_sweeps(lines: Lines) -> Plan:
    """The cheapest plan."""
    plans = [lines.direct()] if _fits(lines.kind, lines.length) else []
    plans += map(lines.folded, _folds(lines.kind, lines.length))
    return min(plans, key=lambda plan: sum(each.cycles for each in plan.sweeps))
