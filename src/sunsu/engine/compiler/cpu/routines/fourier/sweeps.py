"""The code of a sweep: fill a panel, transform it, and write it out, for each run of lines."""

import functools
import math

import numpy as np

from sunsu.engine.base.dtypes import I32, U8
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value
from sunsu.engine.compiler.cpu.routines.fourier import primes
from sunsu.engine.compiler.cpu.routines.fourier.moves import Mover, Pattern, clear
from sunsu.engine.compiler.cpu.routines.fourier.panels import (
    Format,
    conjugate,
    each_step,
    minus,
    plus,
    plus_multiple,
    roots,
    shared,
    times,
)
from sunsu.engine.compiler.cpu.routines.fourier.plan import Sweep
from sunsu.engine.compiler.ir.statements import RoutineCall

_LONG_BUNDLE = 1500  # Cycles, beside which the calls that take a bundle through cost nothing.
_DIGIT_BITS = 13  # So that no table of twiddles is long, whatever the transform.


@shared
def _exchange(
    function: Function, panel: Value, places: Value, turns: Value, points: Value, *, form: Format
) -> None:
    """Between the spectrum of a real signal and that of its even samples plus i times its odd ones.

    Either way, frequencies k and `points - k` make each other (Cooley, Lewis and Welch, 1970).
    """
    with function.loop(0, (points >> 1) + 1, entered=True) as k:
        low, high = form.placed(panel, places, k), form.placed(panel, places, points - k)
        a, b = form.load(low), conjugate(form.load(high))
        total, turned = plus(a, b), times(minus(a, b), form.factor(turns, k))
        form.store(high, plus_multiple(Pair(-turned.first, turned.second), 0.5, conjugate(total)))
        form.store(low, plus_multiple(turned, 0.5, total))


@shared
def _hartley(
    function: Function, panel: Value, places: Value, points: Value, *, form: Format
) -> None:
    """From half the spectrum of a real signal to its Hartley transform, which is real too.

    That transform is its own inverse, so a real transform between two of these passes undoes one
    (Bracewell, "Discrete Hartley transform", 1983).
    """
    zero = function.constant(0, form.dtype, form.lanes)
    with function.loop(0, (points >> 1) + 1, entered=True) as k:
        low, high = form.placed(panel, places, k), form.placed(panel, places, points - k)
        real, imaginary = form.load(low)
        form.store(high, Pair(real + imaginary, zero))
        form.store(low, Pair(real - imaginary, zero))


@shared
def _twiddle(
    function: Function,
    panel: Value,
    count: Value,
    step: Value,
    bits: Value,
    *tables: Value,
    form: Format,
    digits: int,
) -> None:
    """Multiply element k by a root to the power `k * step`.

    The root is a product of numbers from `tables`, one for each of the `digits` of that power,
    which have so many `bits`. A further table is a panel, by which this one is multiplied too.
    """
    with function.loop(0, count, entered=True) as k:
        power, element = k * step, form.element(panel, k)
        parts = [power >> (bits * digit) & ((1 << bits) - 1) for digit in range(digits)]
        factors = [form.factor(table, part) for table, part in zip(tables, parts)]
        factors += [form.load(form.element(table, k)) for table in tables[digits:]]
        form.store(element, times(form.load(element), functools.reduce(times, factors)))


class _Panel:
    """The code for the panel in `memory`, whose `used` lines begin at `position` in the batch."""

    def __init__(self, sweep: Sweep, memory: Value, position: list[Value], used: Value) -> None:
        self.sweep, self.memory, self.position, self.used = sweep, memory, position, used
        self.function, self.form = memory.function, sweep.form
        self.sign = -1 if sweep.is_inverse else 1

    def transform(self, order: np.ndarray) -> None:
        """The elements start in this order, and end in natural order."""
        sweep, natural = self.sweep, np.arange(len(order))
        if sweep.is_inverse:
            self._make_ends_real(order)
            self._exchange(order)
        primes.transform(self.form, self.memory, sweep.points, sweep.is_odd_real)
        if not sweep.is_inverse:
            self._exchange(natural)
            self._make_ends_real(natural)
        elif sweep.is_odd_real:
            self._exchange(natural)
        if sweep.is_twiddled:
            self._twiddle()

    def _fold(self) -> tuple[Value, bool]:
        """The panel's first line in the matrix of a fold, and whether the lanes hold the next."""
        (number,) = (n for n, each in enumerate(self.sweep.batch) if each.is_fold)
        return self.position[number], number == self.sweep.across

    def move_extra(self, mover: Mover, array: Value, writes: bool) -> None:
        """Move the number that only the first lines of a fold have."""
        side = self.sweep.side(writes)
        if side.extra:
            ((piece, _, strides),) = self.sweep.pieces(writes)
            first, fills_lanes = self._fold()
            left = side.extra - first
            if fills_lanes:
                used = self.function.intrinsic("smin", left, self.used)
            else:
                used = self.function.select(left > 0, self.used, 0)
            start = _start(self.form, array, self.position, side.size * piece.stride, strides)
            piece = piece._replace(first=side.size, size=1)
            mover.move_as(Pattern.SCATTERED, self.memory, start, piece, used)

    def _exchange(self, order: np.ndarray) -> None:
        """The extra pass of a real transform, while the panel has its frequencies in this order."""
        function, form, points = self.function, self.form, self.sweep.points
        if self.sweep.is_packed:
            if not self.sweep.is_inverse:
                form.store(form.element(self.memory, points), form.load(self.memory))
            turns = -0.5j * self.sign * roots(self.sign * np.arange(points // 2 + 1), 2 * points)
            tables = form.places(function, 2 * order), form.factors(function, turns)
            _exchange(function, self.memory, *tables, points, form=form)
        elif self.sweep.kind == "irfft":
            _hartley(function, self.memory, form.places(function, 2 * order), points, form=form)

    def _make_ends_real(self, order: np.ndarray) -> None:
        """The lowest and highest frequencies of a real signal have +0 for an imaginary part."""
        function, sweep, (dtype, lanes) = self.function, self.sweep, self.form

        def imaginary(k: int) -> Value:
            return self.form.element(self.memory, int(order[k])).offset(lanes, dtype)

        if sweep.kind.endswith("rfft"):
            for k in (0, sweep.points) if sweep.is_packed else (0,):
                function.store(imaginary(k), function.constant(0, dtype, lanes))
        elif sweep.is_mirrored:
            first, fills_lanes = self._fold()
            lines = function.vector(self.form.lines if fills_lanes else [0], I32) + first.cast(I32)
            for frequency in (0,) if sweep.whole % 2 else (0, sweep.whole // 2):
                k, line = divmod(frequency, sweep.whole // sweep.points)
                zero = -0.0 if 2 * k >= sweep.points else 0.0  # That half is conjugated.
                part = function.load(pointer := imaginary(k), dtype, lanes)
                function.store(pointer, function.select(lines.eq(line), zero, part))

    def _twiddle(self) -> None:
        """Element k of line j needs a root to the power `j * k`, of which j's lane adds a part."""
        function, form, whole = self.function, self.form, self.sweep.whole
        count, (line, fills_lanes) = self.sweep.written.size, self._fold()
        unit = form.lanes if fills_lanes else 1
        all_bits = max((whole - 1) // unit, 1).bit_length()
        digits = -(-all_bits // _DIGIT_BITS)
        bits = -(-all_bits // digits)
        places = (unit << bits * digit for digit in range(digits))
        powers = (np.arange(0, min(whole, place << bits), place) for place in places)
        tables = [form.factors(function, roots(self.sign * each, whole)) for each in powers]
        if fills_lanes:
            turns = roots(self.sign * np.outer(np.arange(count), form.lines), whole)
            parts = np.stack([turns.real, turns.imag], 1).astype(form.dtype)
            tables.append(function.module.data(function, parts.tobytes()))
        _twiddle(function, self.memory, count, line / unit, bits, *tables, form=form, digits=digits)


def _start(
    form: Format, array: Value, position: list[Value], offset: int, strides: list[int]
) -> Value:
    for coordinate, stride in zip(position, strides):
        array = array.offset(coordinate * stride, form.dtype)
    return array.offset(offset, form.dtype)


def _starting_order(sweep: Sweep) -> np.ndarray:
    """The element in which each point starts. A real signal may have one frequency more."""
    order = primes.starting_places(sweep.points)
    if sweep.is_inverse and not sweep.is_odd_real:
        order = order[-np.arange(sweep.points)]  # The forward transform then is the inverse.
    return np.append(order, sweep.points)


def _vectors(sweep: Sweep, order: np.ndarray, writes: bool) -> np.ndarray:
    """Which vector has each real number of a line, if the points are in this order."""
    is_paired = sweep.is_packed and writes == sweep.is_inverse
    return (2 * order[:, None] + np.arange(2 if is_paired else sweep.side(writes).parts)).ravel()


def _zeros(sweep: Sweep, order: np.ndarray) -> np.ndarray:
    """The vectors that the transform reads, and that the source does not fill in every lane."""
    is_zero = np.zeros((len(order), 2), bool)
    is_zero[order[: sweep.line.size // 2 + 1 if sweep.kind == "irfft" else sweep.points]] = True
    is_zero.flat[_vectors(sweep, order, writes=False)[: sweep.read.size * sweep.read.parts]] = False
    return np.flatnonzero(is_zero)


def _mover(sweep: Sweep, order: np.ndarray, writes: bool) -> Mover:
    """Successive numbers of an array with channels belong to successive panels."""
    own = _vectors(sweep, order, writes).reshape(-1, 1, sweep.side(writes).parts)
    starts = np.arange(sweep.channels)[:, None] * (sweep.pitch // sweep.form.vector_bytes)
    scale = 1 / sweep.points if sweep.is_inverse else 1
    return Mover(sweep.form, (own + starts).ravel(), sweep.pitch, scale if writes else None)


def _write_bundle(
    sweep: Sweep, position: list[Value], used: Value, source: Value, destination: Value
) -> None:
    function, form, panels = source.function, sweep.form, sweep.bundle * sweep.channels
    memory, order = function.scratch(panels * sweep.pitch), _starting_order(sweep)
    reader, writer = _mover(sweep, order, False), _mover(sweep, np.arange(len(order)), True)
    lines = used, sweep.batch[sweep.across].size, sweep.bundle

    def move(mover: Mover, array: Value, writes: bool) -> None:
        for piece, offset, strides in sweep.pieces(writes):
            if piece.size:
                mover.move(memory, _start(form, array, position, offset, strides), piece, *lines)

    move(reader, source, writes=False)
    with each_step(function, panels) as number:
        own = position.copy()
        if sweep.bundle > 1:
            own[sweep.across] += number * form.lanes
        panel = _Panel(sweep, memory.offset(number * sweep.pitch, U8), own, used)
        clear(form, panel.memory, _zeros(sweep, order))
        panel.move_extra(reader, source, writes=False)
        panel.transform(order)
        panel.move_extra(writer, destination, writes=True)
    move(writer, destination, writes=True)


def write_sweep(sweep: Sweep, by_rows: bool, function: Function, call: RoutineCall) -> None:
    """The code of a routine whose rows are the bundles, or `by_rows` the outermost dimension."""
    function.is_rough = sweep.cycles >= _LONG_BUNDLE * math.prod(sweep.steps)
    begin, end, grain = call.begin, call.end, sweep.grain
    if by_rows:
        begin, end = (
            function.index(0),
            (end - begin + (grain - 1)) / grain * math.prod(sweep.steps[1:]),
        )
    with function.loop(begin, end, entered=True) as number:
        position: list[Value] = []
        for count in sweep.steps[:0:-1]:
            position.insert(0, number % count)
            number = number / count
        position.insert(0, number)
        position[sweep.across] *= sweep.bundle * sweep.form.lanes
        if by_rows:
            position[0] += call.begin
        stop = call.end if by_rows and not sweep.across else sweep.batch[sweep.across].size
        used = function.intrinsic("smin", stop - position[sweep.across], sweep.form.lanes)
        _write_bundle(sweep, position, used, *call.pointers)
