"""Transforms whose length has a large prime factor, as cyclic convolutions of a smooth length."""

import functools

import numpy as np

from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value
from sunsu.engine.compiler.cpu.routines.fourier import butterflies
from sunsu.engine.compiler.cpu.routines.fourier.panels import Format, plus, roots, shared, times
from sunsu.engine.primitives.fft import fast_length

_LARGEST_RADIX = 61  # A longer butterfly costs more than a convolution does.


def _is_smooth(length: int) -> bool:
    return max(butterflies.radices(length), default=1) <= _LARGEST_RADIX


@functools.lru_cache(256)
def working_length(points: int) -> int:
    """The length at which the passes run. It tells the three methods apart."""
    if _is_smooth(points):
        return points
    padded = fast_length(2 * points - 1)
    if butterflies.radices(points) == (points,) and _is_smooth(points - 1):
        return min(points - 1, padded, key=butterflies.cycles)
    return padded


def _generated(prime: int) -> np.ndarray:
    """Every nonzero residue, in the order of the powers of a primitive root."""
    exponents = [(prime - 1) // factor for factor in butterflies.prime_factors(prime - 1)]
    root = next(n for n in range(2, prime) if all(pow(n, each, prime) != 1 for each in exponents))
    return np.array([pow(root, power, prime) for power in range(prime - 1)])


def starting_places(points: int) -> np.ndarray:
    """Where in the panel each sample must be for `transform`."""
    length, places = working_length(points), np.arange(points)
    if length == points:
        return butterflies.digit_reversal(points)
    if length < points:
        places[_generated(points)], places[0] = butterflies.digit_reversal(length), length
    return places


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


def _move(form: Format, source: Value, weights: np.ndarray, to: Value, places: np.ndarray) -> None:
    """`to[places[k]] = source[k] * weights[k]`."""
    function = source.function
    table, factors = form.places(function, 2 * places), form.factors(function, weights)
    _weigh(function, to, table, source, factors, len(weights), form=form)


def _filter(form: Format, spectrum: Value, response: np.ndarray, to: Value) -> None:
    """Multiply by the spectrum of `response`, and order the product for the way back."""
    length = len(response)
    opposite = butterflies.digit_reversal(length)[-np.arange(length)]
    _move(form, spectrum, np.fft.fft(response) / length, to, opposite)


def _by_residues(form: Format, panel: Value, spare: Value, prime: int) -> None:
    """Rader (1968): with indices as powers of a primitive root, their products become sums."""
    length = prime - 1
    falling = _generated(prime)[-np.arange(length)]
    butterflies.transform(form, panel, length)
    _filter(form, panel, roots(falling, prime), spare)
    first_sample = form.load(form.element(panel, length))  # It adds to every frequency.
    for each in (panel, spare):
        form.store(each, plus(form.load(each), first_sample))
    butterflies.transform(form, spare, length)
    _move(form, spare, np.ones(length), panel, falling)


def _by_chirps(form: Format, panel: Value, spare: Value, points: int) -> None:
    """Bluestein (1970): `j k = (j^2 + k^2 - (k - j)^2) / 2`."""
    function, length, numbers = panel.function, working_length(points), np.arange(points)
    chirp, response = roots(numbers**2, 2 * points), np.zeros(length, complex)
    response[numbers] = response[-numbers] = chirp.conj()
    zero = function.constant(0, form.dtype, form.lanes)
    with function.loop(0, length) as k:
        form.store(form.element(spare, k), Pair(zero, zero))
    _move(form, panel, chirp, spare, butterflies.digit_reversal(length)[:points])
    butterflies.transform(form, spare, length)
    _filter(form, spare, response, panel)
    butterflies.transform(form, panel, length)
    _move(form, panel, chirp, panel, numbers)


def transform(form: Format, panel: Value, points: int, is_real: bool) -> None:
    """Like `butterflies.transform`, for any length. The panel has room for its working length."""
    length = working_length(points)
    if length == points:
        butterflies.transform(form, panel, points, is_real)
        return
    spare = panel.function.scratch(length * form.element_bytes)
    (_by_residues if length < points else _by_chirps)(form, panel, spare, points)
