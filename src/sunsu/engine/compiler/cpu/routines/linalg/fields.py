"""Arithmetic on the entries of matrices, so that one routine serves real and complex ones.

Complex numbers stay as memory has them: a vector of twice the lanes, with the parts side by side.
So sums, negation and variables need nothing from here, and nor does a product with one real number.
"""

import functools

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import BOOL, F64, I64, DType
from sunsu.engine.compiler.cpu.codegen.builder import Function, Pair, Value
from sunsu.engine.compiler.cpu.maths import complex_numbers


class Field:
    """The real numbers. `Complexes` overrides what differs."""

    parts = 1

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.real = dtype, dtypes.real_dtype(dtype)

    def zeros(self, f: Function, lanes: int = 1) -> Value:
        return f.constant(0, self.real, lanes * self.parts)

    def load(self, pointer: Value, lanes: int, mask: Value | None = None) -> Value:
        return pointer.function.load(pointer, self.dtype, lanes, mask)

    def store(self, pointer: Value, x: Value, lanes: int, mask: Value | None = None) -> None:
        pointer.function.store(pointer, x.splat(lanes), mask)

    def spread(self, x: Value) -> Value:
        """A real number or a mask for each entry, repeated for each of its parts."""
        return _repeated(x, self.parts)

    def select(self, mask: Value, on_true: Value | float, on_false: Value | float) -> Value:
        return mask.function.select(mask, on_true, on_false)

    def from_real(self, x: Value) -> Value:
        return x

    def real_part(self, x: Value) -> Value:
        return x

    def is_real(self, x: Value) -> Value:
        return x.function.constant(True, BOOL)

    def conjugate(self, x: Value) -> Value:
        return x

    def size(self, x: Value) -> Value:
        """The measure by which LAPACK picks a pivot."""
        return x.function.intrinsic("fabs", x)

    def add_square(self, x: Value, total: Value) -> Value:
        """A real `total`, plus the square of the absolute value."""
        return x.function.multiply_add(x, x, total)

    def multiply(self, weight: Value, x: Value) -> Value:
        return weight * x

    def multiply_add(self, weight: Value, x: Value, total: Value) -> Value:
        return x.function.multiply_add(weight, x, total)

    def reciprocal(self, x: Value) -> Value:
        return 1 / x

    def divide(self, x: Value, divisor: Value) -> Value:
        return x / divisor

    def or_one(self, x: Value) -> Value:
        """`x`, with one in place of zero."""
        return self.select(self.size(x).eq(0), self.one(x.function), x)

    def one(self, f: Function) -> Value:
        return f.vector([1, 0][: self.parts], self.real)


def _repeated(x: Value, times: int) -> Value:
    """Each lane several times over. A scalar needs no repeating."""
    return x if x.lanes == 1 else x.shuffle([lane // times for lane in range(x.lanes * times)])


def _broadcast(x: Value, lanes: int) -> Value:
    """One complex number in so many lanes. A scalar, such as zero, stands for both parts."""
    return x.splat(lanes) if x.lanes in (1, lanes) else x.shuffle([0, 1] * (lanes // 2))


def _parts(x: Value) -> Pair:
    return Pair(x.shuffle(range(0, x.lanes, 2)), x.shuffle(range(1, x.lanes, 2)))


def _joined(real: Value, imaginary: Value) -> Value:
    picks = [lane + side for lane in range(real.lanes) for side in (0, real.lanes)]
    return real.shuffle(picks, imaginary)


class Complexes(Field):
    """A product is quickest if its `weight` stays the same through a loop."""

    parts = 2

    def _words(self, pointer: Value, mask: Value | None) -> tuple[Value, Value | None]:
        """The same access in words of 64 bits, so that a complex64 is gathered whole."""
        words = self.dtype.itemsize // 8
        if pointer.lanes > 1 and words > 1:
            halves = pointer.function.vector([0, 1] * pointer.lanes, I64)
            pointer = _repeated(pointer, 2).offset(halves, F64)
        return pointer, None if mask is None else _repeated(mask, words)

    def load(self, pointer: Value, lanes: int, mask: Value | None = None) -> Value:
        (pointer, mask), count = self._words(pointer, mask), lanes * self.dtype.itemsize // 8
        return pointer.function.load(pointer, F64, count, mask).bitcast(self.real)

    def store(self, pointer: Value, x: Value, lanes: int, mask: Value | None = None) -> None:
        pointer, mask = self._words(pointer, mask)
        pointer.function.store(pointer, _broadcast(x, 2 * lanes).bitcast(F64), mask)

    def select(self, mask: Value, on_true: Value | float, on_false: Value | float) -> Value:
        options = on_true, on_false
        lanes = max(2 * mask.lanes, *(x.lanes for x in options if isinstance(x, Value)))
        wide = (_broadcast(x, lanes) if isinstance(x, Value) else x for x in options)
        return mask.function.select(self.spread(mask), *wide)

    def from_real(self, x: Value) -> Value:
        return _joined(x, x.function.constant(0, x.dtype, x.lanes))

    def real_part(self, x: Value) -> Value:
        return x.shuffle(range(0, x.lanes, 2))

    def is_real(self, x: Value) -> Value:
        return _parts(x).second.eq(0)

    def conjugate(self, x: Value) -> Value:
        return x * x.function.vector([1, -1] * (x.lanes // 2), x.dtype)

    def size(self, x: Value) -> Value:
        real, imaginary = _parts(super().size(x))
        return real + imaginary

    def add_square(self, x: Value, total: Value) -> Value:
        real, imaginary = _parts(x)
        return super().add_square(real, super().add_square(imaginary, total))

    def multiply(self, weight: Value, x: Value) -> Value:
        return self.multiply_add(weight, x, x.function.constant(0, x.dtype))

    def multiply_add(self, weight: Value, x: Value, total: Value) -> Value:
        f, lanes = x.function, range(max(weight.lanes, x.lanes))
        real, imaginary = (
            weight.shuffle([n % weight.lanes & -2 | k for n in lanes]) for k in (0, 1)
        )
        turned = x.shuffle([lane % x.lanes ^ 1 for lane in lanes])
        total = f.multiply_add(real, _broadcast(x, len(lanes)), total)
        return f.multiply_add(
            imaginary * f.vector([-1, 1] * (len(lanes) // 2), x.dtype), turned, total
        )

    def reciprocal(self, x: Value) -> Value:
        one = Pair(*(x.function.constant(part, x.dtype, x.lanes // 2) for part in (1, 0)))
        return _joined(*complex_numbers.divide(one, _parts(x)))

    def divide(self, x: Value, divisor: Value) -> Value:
        return self.multiply(self.reciprocal(divisor), x)


@functools.cache
def field_of(dtype: DType) -> Field:
    return Complexes(dtype) if dtype.kind == "c" else Field(dtype)
