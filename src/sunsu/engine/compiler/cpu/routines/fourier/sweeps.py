"""The code of a sweep: fill a panel, transform it, and write it out, for each run of lines."""

import math

import numpy as np

from sunsu.engine.base.dtypes import I32
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value
from sunsu.engine.compiler.cpu.routines.fourier import butterflies
from sunsu.engine.compiler.cpu.routines.fourier.moves import Mover
from sunsu.engine.compiler.cpu.routines.fourier.panels import (
    Format,
    conjugate,
    minus,
    plus,
    plus_multiple,
    roots,
    shared,
    times,
)
from sunsu.engine.compiler.cpu.routines.fourier.plan import Sweep, padded_length
from sunsu.engine.compiler.ir.statements import RoutineCall


@shared
def _weigh(
    function: Function,
    destination: Value,
    places: Value,
    source: Value,
    weights: Value,
    count: Value,
    *,
    form: Format,
) -> None:
    with function.loop(0, count, entered=True) as k:
        z = times(form.load(form.element(source, k)), form.factor(weights, k))
        form.store(form.placed(destination, places, k), z)


def _convolve(form: Format, panel: Value, points: int) -> None:
    """Transform any number of points, in natural order, as a convolution of a smooth length.

    Bluestein (1970): `j k = (j^2 + k^2 - (k - j)^2) / 2`.
    """
    function, length, numbers = panel.function, padded_length(points), np.arange(points)
    chirp, response = roots(numbers**2, 2 * points), np.zeros(length, complex)
    response[numbers] = response[-numbers] = chirp.conj()
    spectrum = form.factors(function, np.fft.fft(response) / length)
    order, weights = butterflies.digit_reversal(length), form.factors(function, chirp)
    spare, zero = (
        function.scratch(length * form.element_bytes),
        function.constant(0, form.dtype, form.lanes),
    )
    with function.loop(0, length) as k:
        form.store(form.element(spare, k), Pair(zero, zero))
    _weigh(function, spare, form.places(function, order), panel, weights, points, form=form)
    butterflies.transform(form, spare, length)
    opposite = form.places(function, order[-np.arange(length)])
    _weigh(function, panel, opposite, spare, spectrum, length, form=form)
    butterflies.transform(form, panel, length)
    _weigh(function, panel, form.places(function, numbers), panel, weights, points, form=form)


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
def _twiddle(
    function: Function,
    panel: Value,
    count: Value,
    line: Value,
    coarse: Value,
    fine: Value,
    bits: Value,
    *by_lane: Value,
    form: Format,
) -> None:
    """Multiply element k by a root to the power `k * line`, and by element k of `by_lane`.

    The root is the product of two from tables, for the high and the low `bits` of the power.
    """
    mask = (1 << bits) - 1
    with function.loop(0, count, entered=True) as k:
        power, element = k * line, form.element(panel, k)
        root = times(form.factor(coarse, power >> bits), form.factor(fine, power & mask))
        for table in by_lane:
            root = times(root, form.load(form.element(table, k)))
        form.store(element, times(form.load(element), root))


class _Panel:
    """The code for the panel whose first line is at `position` in the batch."""

    def __init__(self, function: Function, sweep: Sweep, position: list[Value]) -> None:
        self.function, self.sweep, self.form, self.position = function, sweep, sweep.form, position
        self.length = padded_length(sweep.points)
        self.memory = function.scratch((self.length + 1) * self.form.element_bytes)
        self.sign = -1 if sweep.is_inverse else 1

    def write(self, source: Value, destination: Value) -> None:
        function, sweep, form, points = self.function, self.sweep, self.form, self.sweep.points
        lines, is_smooth = sweep.batch[sweep.across].size, self.length == points
        used = function.intrinsic("smin", lines - self.position[sweep.across], form.lanes)
        mover, natural = Mover(form, used, lines), np.arange(points + 1)
        order = butterflies.digit_reversal(points) if is_smooth else natural[:-1]
        # An inverse transform is the forward one of the elements in the opposite order.
        order = np.append(order[self.sign * natural[:-1]], points)
        places = form.places(function, order)
        for piece, offset, strides in sweep.pieces(writes=False):
            mover.gather(self.memory, places, self._start(source, offset, strides), piece)
        if sweep.is_inverse:
            self._real_spectrum(order)
        (butterflies.transform if is_smooth else _convolve)(form, self.memory, points)
        if not sweep.is_inverse:
            self._real_spectrum(natural)
        if sweep.is_twiddled:
            self._twiddle()
        scale = 1 / points if sweep.is_inverse else 1
        for piece, offset, strides in sweep.pieces(writes=True):
            mover.scatter(self.memory, scale, self._start(destination, offset, strides), piece)

    def _start(self, array: Value, offset: int, strides: list[int]) -> Value:
        for coordinate, stride in zip(self.position, strides):
            array = array.offset(coordinate * stride, self.form.dtype)
        return array.offset(offset, self.form.dtype)

    def _fold(self) -> tuple[Value, bool]:
        """The panel's first line in the matrix of a fold, and whether the lanes hold the next."""
        (number,) = (n for n, each in enumerate(self.sweep.batch) if each.is_fold)
        return self.position[number], number == self.sweep.across

    def _real_spectrum(self, order: np.ndarray) -> None:
        """Do what a real signal needs, while the panel holds frequencies in this order."""
        function, sweep, form, points = self.function, self.sweep, self.form, self.sweep.points
        if sweep.is_mirrored:
            rows = sweep.whole // points
            for frequency in (0, sweep.whole // 2):
                self._make_real(int(order[frequency // rows]), frequency % rows)
        elif sweep.kind == "rfft":
            form.store(form.element(self.memory, points), form.load(self.memory))
        elif sweep.kind == "irfft":
            self._make_real(0)
            self._make_real(points)
        if sweep.kind.endswith("rfft"):
            turns = -0.5j * self.sign * roots(self.sign * np.arange(points // 2 + 1), 2 * points)
            tables = form.places(function, order), form.factors(function, turns)
            _exchange(function, self.memory, *tables, points, form=form)

    def _make_real(self, element: int, line: int | None = None) -> None:
        """Clear an imaginary part: in one line of a fold, or else in all."""
        function, (dtype, lanes) = self.function, self.form
        pointer = self.form.element(self.memory, element).offset(lanes, dtype)
        part = function.constant(0, dtype, lanes)
        if line is not None:
            first, fills_lanes = self._fold()
            own = (
                function.vector(self.form.lines, I32) if fills_lanes else function.constant(0, I32)
            )
            part = function.select(
                own.eq((line - first).cast(I32)), part, function.load(pointer, dtype, lanes)
            )
        function.store(pointer, part)

    def _twiddle(self) -> None:
        function, form, whole = self.function, self.form, self.sweep.whole
        count, bits = self.sweep.points + (self.sweep.kind == "rfft"), whole.bit_length() // 2
        powers = np.arange(0, whole, 1 << bits), np.arange(1 << bits)
        tables = [form.factors(function, roots(self.sign * each, whole)) for each in powers]
        line, fills_lanes = self._fold()
        by_lane = []
        if fills_lanes:
            turns = roots(self.sign * np.outer(np.arange(count), form.lines), whole)
            parts = np.stack([turns.real, turns.imag], 1).astype(form.dtype)
            by_lane.append(function.module.data(function, parts.tobytes()))
        _twiddle(function, self.memory, count, line, *tables, bits, *by_lane, form=form)


def write_sweep(sweep: Sweep, rows: int, function: Function, call: RoutineCall) -> None:
    """The code of a routine whose `rows` share the panels equally."""
    per_row = math.prod(sweep.panels) // rows
    with function.loop(call.begin * per_row, call.end * per_row) as number:
        position: list[Value] = []
        for count in sweep.panels[:0:-1]:
            position.insert(0, number % count)
            number = number / count
        position.insert(0, number)
        position[sweep.across] *= sweep.form.lanes
        _Panel(function, sweep, position).write(*call.pointers)
