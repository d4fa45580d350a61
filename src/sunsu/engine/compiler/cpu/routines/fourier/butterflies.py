"""The transform of a panel, in place, by decimation in time (Cooley and Tukey, 1965).

The elements start in digit-reversed order, and end in natural order. Each pass joins `radix`
neighbouring transforms into one. With accurate roots, the relative error in the 2-norm is
O(eps log n) (Higham, "Accuracy and Stability of Numerical Algorithms", section 24.1).

If the samples are real, so are those of every shorter transform on the way. For an odd length the
passes then make only the first half of each, as the rest is its conjugate (Sorensen, Jones,
Heideman and Burrus, "Real-valued fast Fourier transform algorithms", 1987).
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from sunsu.engine.base.dtypes import U8, complex_dtype
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value, Variable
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
    times_minus_i,
)

_LARGEST_UNROLLED = 13
_BLOCK_BYTES = 16 << 10  # So much of a panel stays in the first cache through several passes.

Results: TypeAlias = Iterator[tuple[int, Pair]]  # Each frequency, as soon as it is known.


def prime_factors(number: int) -> list[int]:
    found, trial = [], 2
    while trial * trial <= number:
        if number % trial:
            trial += 1
        else:
            found.append(trial)
            number //= trial
    return found + [number] * (number > 1)


@functools.lru_cache(256)
def radices(length: int) -> tuple[int, ...]:
    """The radix of each pass. The largest is first, where it needs no twiddles.

    An even one is last, which keeps the highest frequency of a real signal exactly real.
    """
    primes = prime_factors(length)
    fours, odd = divmod(primes.count(2), 2)
    even = [8] + [4] * (fours - 1) if fours and odd else [4] * fours + [2] * odd
    return (*sorted(even[:-1] + [each for each in primes if each > 2], reverse=True), *even[-1:])


def cycles(length: int) -> int:
    """Roughly what all the passes over one panel take."""
    return length * sum(n if n > _LARGEST_UNROLLED else max(2, n // 2) for n in radices(length))


def digit_reversal(length: int) -> np.ndarray:
    """Where in the panel each sample must start."""
    return np.arange(length).reshape(radices(length)[::-1]).T.ravel()


def _even_butterfly(load: Callable[[int], Pair], samples: range) -> Results:
    """A transform of 1, 2, 4 or 8 points. It loads as late as it can, to need few registers."""
    if len(samples) == 1:
        yield 0, load(samples[0])
        return
    half = len(samples) // 2
    evens, odds = (dict(_even_butterfly(load, samples[side::2])) for side in (0, 1))
    for k in range(half):
        quarters, eighth = divmod(4 * k // half, 2)
        odd = times_minus_i(odds[k]) if quarters else odds[k]
        if eighth:
            odd = plus(odd, times_minus_i(odd))
            yield k, plus_multiple(evens[k], math.sqrt(0.5), odd)
            yield k + half, plus_multiple(evens[k], -math.sqrt(0.5), odd)
        else:
            yield k, plus(evens[k], odd)
            yield k + half, minus(evens[k], odd)


def _odd_butterfly(load: Callable[[int], Pair], samples: range) -> Results:
    """Opposite samples share their cosines and sines, and so do opposite frequencies."""
    radix, first, sums, differences = len(samples), load(0), [], []
    half = np.arange(1, radix // 2 + 1)
    for q in half.tolist():
        a, b = load(q), load(radix - q)
        sums.append(plus(a, b))
        differences.append(minus(a, b))
    yield 0, functools.reduce(plus, sums, first)
    for k, row in enumerate(roots(-np.outer(half, half), radix).tolist(), 1):
        even, odd = first, Pair(*(part * row[0].imag for part in differences[0]))
        for root, term in zip(row, sums):
            even = plus_multiple(even, root.real, term)
        for root, term in zip(row[1:], differences[1:]):
            odd = plus_multiple(odd, root.imag, term)
        odd = times_minus_i(odd)
        yield k, plus(even, odd)
        yield radix - k, minus(even, odd)


class _Butterfly(NamedTuple):
    """Elements that lie `stride` bytes apart, and the twiddles of all but the first."""

    form: Format
    first: Value
    stride: Value
    twiddles: Value | None = None
    mirror: Value | None = None  # For real samples: where minus the first frequency would be.

    def element(self, number: int | Value) -> Value:
        return self.first.offset(self.stride * number, U8)

    def load(self, number: int | Value) -> Pair:
        z = self.form.load(self.element(number))
        if self.twiddles is None or isinstance(number, int) and not number:
            return z
        return times(z, self.form.factor(self.twiddles, number - 1))

    def store(self, number: int | Value, z: Pair) -> None:
        self.form.store(self.element(number), z)

    def store_negative(self, number: int | Value, radix: int | Value, z: Pair) -> None:
        """Store result `radix - number`."""
        if self.mirror is None:
            self.store(radix - number, z)
        else:
            self.form.store(self.mirror.offset(self.stride * number, U8), conjugate(z))

    def transform(self, radix: int) -> None:
        for k, z in (_odd_butterfly if radix % 2 else _even_butterfly)(self.load, range(radix)):
            if 2 * k > radix:
                self.store_negative(radix - k, radix, z)
            else:
                self.store(k, z)


class _Runs(NamedTuple):
    """So many `groups` of transforms of length `span`. A pass joins those of each group."""

    panel: Value
    groups: Value
    span: Value
    twiddles: Value

    @contextlib.contextmanager
    def butterflies(self, form: Format, radix: int | Value, is_real: bool) -> Iterator[_Butterfly]:
        function, stride = self.panel.function, self.span * form.element_bytes
        count = (self.span + 1) >> 1 if is_real else self.span
        with function.loop(0, self.groups, entered=True) as group:
            start = self.panel.offset(group * (stride * radix), U8)
            with function.loop(0, count, entered=True) as k:
                own = self.twiddles.offset(k * (radix - 1), complex_dtype(form.dtype))
                mirror = form.element(start, -k) if is_real else None
                yield _Butterfly(form, form.element(start, k), stride, own, mirror)


@shared
def _first_pass(
    function: Function, panel: Value, groups: Value, *, form: Format, radix: int
) -> None:
    with function.loop(0, groups, entered=True) as group:
        stride = function.index(form.element_bytes)
        _Butterfly(form, form.element(panel, group * radix), stride).transform(radix)


@shared
def _later_pass(function: Function, *runs: Value, form: Format, radix: int, is_real: bool) -> None:
    with _Runs(*runs).butterflies(form, radix, is_real) as butterfly:
        butterfly.transform(radix)


class _Total:
    """A complex vector to which a loop adds."""

    def __init__(self, initial: Pair) -> None:
        self.parts = [Variable(part) for part in initial]

    def get(self) -> Pair:
        return Pair(*(part.get() for part in self.parts))

    def add(self, factor: float | Value, z: Pair) -> None:
        for part, value in zip(self.parts, plus_multiple(self.get(), factor, z)):
            part.set(value)


@shared
def _looped_pass(
    function: Function,
    radix: Value,
    matrix: Value,
    spare: Value,
    *runs: Value,
    form: Format,
    is_real: bool,
) -> None:
    """`_odd_butterfly` as loops, for any odd radix. `spare` has room for that many elements."""
    half, zero = (radix + 1) >> 1, function.constant(0, form.dtype, form.lanes)
    with _Runs(*runs).butterflies(form, radix, is_real) as butterfly:
        first = butterfly.load(0)
        with function.loop(1, half, entered=True) as q:
            a, b = butterfly.load(q), butterfly.load(radix - q)
            form.store(form.element(spare, 2 * q - 1), plus(a, b))
            form.store(form.element(spare, 2 * q), minus(a, b))
        with function.loop(0, half, entered=True) as k:
            even, odd = _Total(first), _Total(Pair(zero, zero))
            with function.loop(1, half, entered=True) as q:
                cosine, sine = form.factor(matrix, k * half + q)
                even.add(cosine, form.load(form.element(spare, 2 * q - 1)))
                odd.add(sine, form.load(form.element(spare, 2 * q)))
            turned = times_minus_i(odd.get())
            butterfly.store(k, plus(even.get(), turned))
            with function.when(k > 0):
                butterfly.store_negative(k, radix, minus(even.get(), turned))


def _pass(form: Format, panel: Value, length: int, span: int, radix: int, is_real: bool) -> None:
    """Join the transforms of length `span` that make up `length` elements."""
    function, groups = panel.function, length // (span * radix)
    if span == 1 and radix <= _LARGEST_UNROLLED:
        _first_pass(function, panel, groups, form=form, radix=radix)
        return
    powers = np.outer(np.arange(span), np.arange(1, radix))
    runs = panel, groups, span, form.factors(function, roots(powers, span * radix))
    if radix <= _LARGEST_UNROLLED:
        _later_pass(function, *runs, form=form, radix=radix, is_real=is_real)
        return
    half = np.arange(radix // 2 + 1)
    matrix = form.factors(function, roots(-np.outer(half, half), radix))
    spare = function.scratch(radix * form.element_bytes)
    _looped_pass(function, radix, matrix, spare, *runs, form=form, is_real=is_real)


def transform(form: Format, panel: Value, length: int, is_real: bool = False) -> None:
    """Run every pass, the early ones a block at a time. Only an odd length may be `is_real`."""
    spans = np.cumprod([1, *radices(length)]).tolist()
    block = max(span for span in spans if span * form.element_bytes <= _BLOCK_BYTES)
    passes = list(zip(spans, radices(length)))
    with each_step(panel.function, length, block) as start:
        for span, radix in passes[: spans.index(block)]:
            _pass(form, form.element(panel, start), block, span, radix, is_real)
    for span, radix in passes[spans.index(block) :]:
        _pass(form, panel, length, span, radix, is_real)
