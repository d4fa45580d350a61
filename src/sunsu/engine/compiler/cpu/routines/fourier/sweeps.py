"""The code of a sweep: fill a panel, transform it, and write it out, for each run of lines."""

import functools
import math

import numpy as np

from sunsu.engine.base.dtypes import I32, U8
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value
from sunsu.engine.compiler.cpu.routines.fourier import primes
from sunsu.engine.compiler.cpu.routines.fourier.moves import Mover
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

_DIGIT_BITS = 12  # So that no table of twiddles is long, whatever the transform.
_BASE = 1 << _DIGIT_BITS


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
    step: Value,
    *tables: Value,
    form: Format,
    digits: int,
) -> None:
    """Multiply element k by a root to the power `k * step`.

    The root is a product of numbers from `tables`, one for each of the `digits` of that power.
    A further table is a panel, by which this one is multiplied too.
    """
    with function.loop(0, count, entered=True) as k:
        power, element = k * step, form.element(panel, k)
        parts = [power >> (_DIGIT_BITS * digit) & (_BASE - 1) for digit in range(digits)]
        factors = [form.factor(table, part) for table, part in zip(tables, parts)]
        factors += [form.load(form.element(table, k)) for table in tables[digits:]]
        form.store(element, times(form.load(element), functools.reduce(times, factors)))


class _Panel:
    """The code for the panel in `memory`, whose first line is at `position` in the batch."""

    def __init__(self, sweep: Sweep, memory: Value, position: list[Value]) -> None:
        self.sweep, self.memory, self.position = sweep, memory, position
        self.function, self.form = memory.function, sweep.form
        self.sign = -1 if sweep.is_inverse else 1

    def transform(self, order: np.ndarray) -> None:
        """The elements start in this order, and end in natural order."""
        sweep, natural = self.sweep, np.arange(len(order))
        if sweep.is_inverse:
            self._make_ends_real(order)
            self._exchange(order)
        primes.transform(self.form, self.memory, sweep.points)
        if not sweep.is_inverse:
            self._exchange(natural)
            self._make_ends_real(natural)
        if sweep.is_twiddled:
            self._twiddle()

    def _fold(self) -> tuple[Value, bool]:
        """The panel's first line in the matrix of a fold, and whether the lanes hold the next."""
        (number,) = (n for n, each in enumerate(self.sweep.batch) if each.is_fold)
        return self.position[number], number == self.sweep.across

    def _exchange(self, order: np.ndarray) -> None:
        """The extra pass of a real transform, while the panel has its frequencies in this order."""
        function, form, points = self.function, self.form, self.sweep.points
        if self.sweep.kind == "rfft":
            form.store(form.element(self.memory, points), form.load(self.memory))
        if self.sweep.kind.endswith("rfft"):
            turns = -0.5j * self.sign * roots(self.sign * np.arange(points // 2 + 1), 2 * points)
            tables = form.places(function, order), form.factors(function, turns)
            _exchange(function, self.memory, *tables, points, form=form)

    def _make_ends_real(self, order: np.ndarray) -> None:
        """The lowest and highest frequencies of a real signal have +0 for an imaginary part."""
        function, sweep, (dtype, lanes) = self.function, self.sweep, self.form

        def imaginary(k: int) -> Value:
            return self.form.element(self.memory, int(order[k])).offset(lanes, dtype)

        if sweep.kind.endswith("rfft"):
            for k in (0, sweep.points):
                function.store(imaginary(k), function.constant(0, dtype, lanes))
        elif sweep.is_mirrored:
            first, fills_lanes = self._fold()
            lines = function.vector(self.form.lines if fills_lanes else [0], I32) + first.cast(I32)
            for frequency in (0, sweep.whole // 2):
                k, line = divmod(frequency, sweep.whole // sweep.points)
                zero = -0.0 if 2 * k >= sweep.points else 0.0  # That half is conjugated.
                part = function.load(pointer := imaginary(k), dtype, lanes)
                function.store(pointer, function.select(lines.eq(line), zero, part))

    def _twiddle(self) -> None:
        """Element k of line j needs a root to the power `j * k`, of which j's lane adds a part."""
        function, form, whole = self.function, self.form, self.sweep.whole
        count = self.sweep.points + (self.sweep.kind == "rfft")
        line, fills_lanes = self._fold()
        unit = form.lanes if fills_lanes else 1
        tables, place = list[Value](), unit
        while place < whole or not tables:
            powers = np.arange(0, min(whole, place * _BASE), place)
            tables.append(form.factors(function, roots(self.sign * powers, whole)))
            place *= _BASE
        digits = len(tables)
        if fills_lanes:
            turns = roots(self.sign * np.outer(np.arange(count), form.lines), whole)
            parts = np.stack([turns.real, turns.imag], 1).astype(form.dtype)
            tables.append(function.module.data(function, parts.tobytes()))
        _twiddle(function, self.memory, count, line / unit, *tables, form=form, digits=digits)


def _write_bundle(sweep: Sweep, position: list[Value], source: Value, destination: Value) -> None:
    function, form, points, across = source.function, sweep.form, sweep.points, sweep.across
    pitch = max(points + 1, primes.working_length(points)) * form.element_bytes
    memory, lines = function.scratch(sweep.bundle * pitch), sweep.batch[across].size
    used = function.intrinsic("smin", lines - position[across], form.lanes)
    mover, order = Mover(form, used, lines, sweep.bundle, pitch), primes.starting_places(points)
    if sweep.is_inverse:  # It is the forward transform of the elements in the opposite order.
        order = order[-np.arange(points)]
    order = np.append(order, points)  # A real signal has one frequency more than it has points.

    def start(array: Value, offset: int, strides: list[int]) -> Value:
        for coordinate, stride in zip(position, strides):
            array = array.offset(coordinate * stride, form.dtype)
        return array.offset(offset, form.dtype)

    for piece, offset, strides in sweep.pieces(writes=False):
        mover.gather(memory, form.places(function, order), start(source, offset, strides), piece)
    with each_step(function, sweep.bundle) as number:
        own = position.copy()
        own[across] += number * form.lanes
        _Panel(sweep, memory.offset(number * pitch, U8), own).transform(order)
    scale = 1 / points if sweep.is_inverse else 1
    for piece, offset, strides in sweep.pieces(writes=True):
        mover.scatter(memory, scale, start(destination, offset, strides), piece)


def write_sweep(sweep: Sweep, rows: int, function: Function, call: RoutineCall) -> None:
    """The code of a routine whose `rows` share the bundles equally."""
    per_row = math.prod(sweep.steps) // rows
    with function.loop(call.begin * per_row, call.end * per_row) as number:
        position: list[Value] = []
        for count in sweep.steps[:0:-1]:
            position.insert(0, number % count)
            number = number / count
        position.insert(0, number)
        position[sweep.across] *= sweep.bundle * sweep.form.lanes
        _write_bundle(sweep, position, *call.pointers)
