"""Floats whose precision is chosen at run time, for sums that cancel in float64.

A number is a sum of `digit[i] * RADIX ** (exponent - i)`. Digits have signs of their own, and are
at most half the radix in size, so subtraction is no special case. Neither end has zeros, so
short numbers are quick at any precision. The only operation is `a * b + c`, whose error is about
`RADIX ** (2 - precision)` of the larger term.
"""

from typing import TypeAlias

from sunsu.engine.base.dtypes import F64, I32, I64
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Value, Variable

DIGIT_BITS = 26
RADIX = 1 << DIGIT_BITS
MOST_DIGITS = 1024  # Sums of so many products of digits are far from overflowing an int64.
_ZERO_EXPONENT = -(1 << 29)

Number: TypeAlias = "LongFloat | Value | float"


class _Words:
    """Integers in memory, which are read as int64."""

    def __init__(self, pointer: Value, is_wide: bool = False) -> None:
        self.f, self.pointer, self.dtype = pointer.function, pointer, I64 if is_wide else I32

    def __getitem__(self, place: int | Value) -> Value:
        return self.f.load(self.pointer.offset(place, self.dtype), self.dtype).cast(I64)

    def __setitem__(self, place: int | Value, word: int | Value) -> None:
        self.f.store(self.pointer.offset(place, self.dtype), self.f.index(word).cast(self.dtype))


class _Digits(_Words):
    """A number in memory. Its exponent and its length lie before its digits."""

    @property
    def exponent(self) -> Value:
        return self[-2]

    @property
    def length(self) -> Value:
        return self[-1]


def _round(f: Function) -> None:
    """Carry along the columns of a sum, and store them without the zeros at their ends."""
    result, sums = _Digits(f.parameter(POINTER)), _Words(f.parameter(POINTER), is_wide=True)
    exponent, width = f.parameter(I64), f.parameter(I64)
    carry, first, end = (Variable(f.index(0)) for _ in range(3))
    with f.loop(0, width) as back:
        column = width - 1 - back
        total = sums[column] + carry.get()
        carry.set((total + RADIX // 2) >> DIGIT_BITS)
        sums[column] = digit = total - (carry.get() << DIGIT_BITS)
        first.set(f.select(digit.ne(0), column, first.get()))
        end.set(f.select(digit.ne(0) & end.get().eq(0), column + 1, end.get()))
    result[-1] = length = end.get() - first.get()
    result[-2] = f.select(length.eq(0), _ZERO_EXPONENT, exponent - first.get())
    with f.loop(0, length) as i:
        result[i] = sums[first.get() + i]


def _multiply_add(f: Function) -> None:
    """`a * b + c`, in at most `precision` columns. It is quickest if `b` is the shorter factor."""
    result, a, b, c = (_Digits(f.parameter(POINTER)) for _ in range(4))
    sums, precision = _Words(f.parameter(POINTER), is_wide=True), f.parameter(I64)
    exponent = f.intrinsic("smax", a.exponent + b.exponent, c.exponent) + 1
    product_start, c_start = exponent - a.exponent - b.exponent, exponent - c.exponent
    product_end = f.select((a.length * b.length).eq(0), 0, product_start + a.length + b.length)
    c_end = f.select(c.length.eq(0), 0, c_start + c.length)
    width = f.intrinsic("smin", f.intrinsic("smax", product_end, c_end), precision)
    with f.loop(0, width) as column:
        sums[column] = 0
    with f.loop(0, f.intrinsic("smin", c.length, width - c_start)) as i:
        sums[c_start + i] = c[i]
    with f.loop(0, b.length) as i:
        start, factor = product_start + i, b[i]
        with f.when(factor.ne(0)), f.loop(0, f.intrinsic("smin", a.length, width - start)) as j:
            sums[start + j] += factor * a[j]
    f.call(f.module.shared(_round, _round), None, 1, result.pointer, sums.pointer, exponent, width)


def _convert(f: Function) -> None:
    """A finite float64, exactly. A subnormal one counts as zero."""
    result, bits = f.parameter(POINTER), f.parameter(F64).bitcast(I64)
    sums, biased = _Words(f.scratch(4 * I64.itemsize), is_wide=True), (bits >> 52) & 0x7FF
    size = f.select(biased.eq(0), 0, (bits & (1 << 52) - 1) | 1 << 52)
    whole = f.select(bits < 0, -size, size)  # It is multiplied by 2 ** (biased - 1075).
    raised = biased + (42 * DIGIT_BITS - 1075)  # Positive, so that division rounds down.
    shift = raised % DIGIT_BITS
    columns = 0, 0, (whole >> DIGIT_BITS) << shift, (whole & RADIX - 1) << shift
    for column, total in enumerate(columns):
        sums[column] = total
    arguments = result, sums.pointer, raised / DIGIT_BITS + (3 - 42), f.index(4)
    f.call(f.module.shared(_round, _round), None, 1, *arguments)


class Arithmetic:
    """Makes the long floats of one function. They keep `precision` digits, which may change."""

    def __init__(self, f: Function) -> None:
        self.f, self.precision = f, Variable(f.index(MOST_DIGITS))
        self._sums = f.scratch(MOST_DIGITS * I64.itemsize)
        self.zero, self.one, self.minus_one = (self.exactly(each) for each in (0, 1, -1))

    def _new(self, digits: int) -> "LongFloat":
        return LongFloat(self, self.f.scratch((2 + digits) * I32.itemsize).offset(2, I32))

    def exactly(self, number: Number) -> "LongFloat":
        """A float64 as a long float, which must not be changed."""
        if isinstance(number, LongFloat):
            return number
        f, result = self.f, self._new(4)
        value = number if isinstance(number, Value) else f.constant(number, F64)
        f.call(f.module.shared(_convert, _convert), None, 1, result.pointer, value)
        return result

    def variable(self, initial: Number) -> "LongFloat":
        return self.multiply_add(initial, self.one, self.zero)

    def multiply_add(
        self, a: Number, b: Number, c: Number, into: "LongFloat | None" = None
    ) -> "LongFloat":
        f, result = self.f, into or self._new(MOST_DIGITS)
        pointers = [each.pointer for each in (result, *map(self.exactly, (a, b, c)))]
        function = f.module.shared(_multiply_add, _multiply_add)
        f.call(function, None, 1, *pointers, self._sums, self.precision.get())
        return result


class LongFloat(_Digits):
    """Each operator emits a call, whose result has memory of its own."""

    def __init__(self, arithmetic: Arithmetic, pointer: Value) -> None:
        super().__init__(pointer)
        self.arithmetic = arithmetic

    def __add__(self, other: Number) -> "LongFloat":
        return self.arithmetic.multiply_add(self, self.arithmetic.one, other)

    def __sub__(self, other: Number) -> "LongFloat":
        return self.arithmetic.multiply_add(other, self.arithmetic.minus_one, self)

    def __mul__(self, other: Number) -> "LongFloat":
        return self.arithmetic.multiply_add(self, other, self.arithmetic.zero)

    def set(self, value: Number) -> None:
        self.arithmetic.multiply_add(value, self.arithmetic.one, self.arithmetic.zero, into=self)

    def add(self, term: Number) -> None:
        self.scale(self.arithmetic.one, plus=term)

    def scale(self, factor: Number, plus: "Number | None" = None) -> None:
        """Multiply in place, and perhaps add."""
        addend = self.arithmetic.zero if plus is None else plus
        self.arithmetic.multiply_add(self, factor, addend, into=self)

    def shift(self, digits: Value) -> None:
        """Multiply in place by a power of the radix."""
        self[-2] = self.exponent + digits

    @property
    def is_zero(self) -> Value:
        return self.length.eq(0)

    def is_lost_in(self, total: "LongFloat") -> Value:
        """Whether adding this number to `total` would change nothing."""
        return self.is_zero | (self.exponent + self.arithmetic.precision.get() < total.exponent)

    def mantissa(self) -> Value:
        """This number over `RADIX ** exponent`, as a float64."""
        f = self.f
        total, count = Variable(f.constant(0, F64)), f.intrinsic("smin", self.length, 4)
        with f.loop(0, count) as back:
            total.set(total.get() * (1 / RADIX) + self[count - 1 - back].cast(F64))
        return total.get()
