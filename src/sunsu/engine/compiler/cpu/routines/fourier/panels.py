"""The panel: scratch memory in which each lane of a vector belongs to a transform of its own.

An element of a panel is a vector of real parts and then a vector of imaginary parts. So the
arithmetic of a transform never moves anything between lanes, and every lane meets the same factor.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sunsu.engine.base.dtypes import I32, U8, DType, complex_dtype
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value

SEGMENT_BYTES = 16  # A shuffle is cheap if no lane leaves its segment of a register.


class Format(NamedTuple):
    """The real dtype of a panel, and its number of lanes."""

    dtype: DType
    lanes: int

    @property
    def vector_bytes(self) -> int:
        return self.lanes * self.dtype.itemsize

    @property
    def element_bytes(self) -> int:
        return 2 * self.vector_bytes

    @property
    def lines(self) -> list[int]:
        """Which line each lane holds: the order in which complex numbers are cheapest to split."""
        run, half = SEGMENT_BYTES // (2 * self.dtype.itemsize), self.lanes // 2
        starts = (start + side for start in range(0, half, run) for side in (0, half))
        return [start + each for start in starts for each in range(run)]

    def element(self, panel: Value, number: int | Value) -> Value:
        return panel.offset(number * self.element_bytes, U8)

    def placed(self, panel: Value, places: Value, number: int | Value) -> Value:
        """The element or the vector that a table made by `places` names."""
        return panel.offset(panel.function.load(places.offset(number, I32), I32), U8)

    def load(self, element: Value) -> Pair:
        parts = element, element.offset(self.lanes, self.dtype)
        return Pair(*(element.function.load(each, self.dtype, self.lanes) for each in parts))

    def store(self, element: Value, z: Pair) -> None:
        element.function.store(element, z.first)
        element.function.store(element.offset(self.lanes, self.dtype), z.second)

    def factor(self, factors: Value, number: int | Value) -> Pair:
        """One number of a table made by `factors`, in every lane."""
        real = factors.offset(number, complex_dtype(self.dtype))
        parts = real, real.offset(1, self.dtype)
        return Pair(*(real.function.load(each, self.dtype).splat(self.lanes) for each in parts))

    def factors(self, function: Function, numbers: np.ndarray) -> Value:
        return function.module.data(function, numbers.astype(complex_dtype(self.dtype)).tobytes())

    def places(self, function: Function, vectors: np.ndarray) -> Value:
        """A table of these vectors. Element k begins with vector 2 k."""
        return function.module.data(function, (vectors * self.vector_bytes).astype(I32).tobytes())


def shared(write: Callable[..., None]) -> Callable[..., None]:
    """Turn `write(function, *values, **options)` into a call of the function that it writes.

    A module has one for each set of options, whatever the lengths and strides of its transforms.
    """

    @functools.wraps(write)
    def call(caller: Function, *arguments: int | Value, **options: object) -> None:
        values = [caller.index(each) for each in arguments]

        def build(callee: Function) -> None:
            write(callee, *(callee.parameter(each.dtype) for each in values), **options)

        key = write, len(values), *options.items()
        caller.call(caller.module.shared(key, build), None, 1, *values)

    return call


def each_step(
    function: Function, stop: int, step: int = 1
) -> contextlib.AbstractContextManager[int | Value]:
    """A loop from 0, unless there is one step. No pass would take that loop away."""
    return function.loop(0, stop, step) if stop > step else contextlib.nullcontext(0)


def plus(a: Pair, b: Pair) -> Pair:
    return Pair(a.first + b.first, a.second + b.second)


def minus(a: Pair, b: Pair) -> Pair:
    return Pair(a.first - b.first, a.second - b.second)


def times(a: Pair, b: Pair) -> Pair:
    fused = a.first.function.multiply_add
    return Pair(
        fused(a.first, b.first, -(a.second * b.second)),
        fused(a.first, b.second, a.second * b.first),
    )


def plus_multiple(total: Pair, factor: float | Value, z: Pair) -> Pair:
    """`total + factor * z`, for a real factor."""
    return Pair(*(part.function.multiply_add(part, factor, base) for base, part in zip(total, z)))


def conjugate(z: Pair) -> Pair:
    return Pair(z.first, -z.second)


def times_minus_i(z: Pair) -> Pair:
    return Pair(z.second, -z.first)


def roots(powers: np.ndarray, order: int) -> np.ndarray:
    """`exp(-2 pi i * powers / order)` to an ulp, as whole quarter turns are taken out exactly."""
    quarters = (8 * powers + order) // (2 * order)
    angles = (4 * powers - quarters * order) * (-np.pi / 2) / order
    return np.exp(1j * angles) * np.array([1, -1j, -1, 1j])[quarters % 4]
