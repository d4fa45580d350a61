"""1F1 and 2F1 and their derivatives, in as much precision as it takes.

The precision is raised until two results agree (Ziv, 1991), so the last is within a few roundings.
Nothing is divided before the end: all the sums of a recurrence share one growing denominator.
Derivatives by parameters are differences, whose steps shrink as the precision grows.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine.base.dtypes import BOOL, F64, I64
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Value, Variable
from sunsu.engine.compiler.cpu.maths import floats
from sunsu.engine.compiler.cpu.maths.exponentials import LN2, LN2_DOUBLE, exp
from sunsu.engine.compiler.cpu.maths.floats import absolute, at_least, at_most, select
from sunsu.engine.compiler.cpu.routines.special.long_floats import (
    DIGIT_BITS,
    MOST_DIGITS,
    Arithmetic,
    LongFloat,
)

_FIRST_DIGITS = 4
_MOST_WORK = 1 << 26  # Terms times digits, after which the result is NaN. It takes about a second.
_NEARLY_ONE = 2.0**-128  # How far from 1 the path to x = 1 stops.


class _Sums(NamedTuple):
    """A function's value at a point, and its slope times some distance, over a denominator."""

    value: LongFloat
    slope: LongFloat
    denominator: LongFloat


def _product(factors: Sequence[LongFloat]) -> LongFloat:
    return functools.reduce(operator.mul, factors)


def _is_pole(x: Value) -> Value:
    return (x <= 0) & floats.round_with("floor", x).eq(x)


class _Evaluation:
    """The code for one element. The last parameter is the lower one."""

    def __init__(self, operands: Sequence[Value], orders: Sequence[Value]) -> None:
        *self.parameters, self.x = operands
        self.orders, self.x_order = orders[:-1], orders[-1].cast(F64)
        self.f = f = self.x.function
        self.long, self.work = Arithmetic(f), Variable(f.index(0))
        *upper, lower = self.parameters
        self.ends = f.constant(False, BOOL)  # Whether the series is a polynomial.
        for each, order in zip(upper, self.orders):
            self.ends |= _is_pole(each) & (each + self.x_order <= 0) & order.eq(0)
        # Kummer's transformation (DLMF 13.2.39) keeps the terms of 1F1 from alternating.
        self.flipped = (self.x < 0) & ~self.ends & ~_is_pole(lower) & (len(upper) == 1)

    def is_defined(self) -> Value:
        defined = absolute(self.x) < math.inf
        for each in self.parameters:
            defined &= absolute(each) < math.inf
        if len(self.parameters) == 3:
            a, b, c = self.parameters
            is_steady = self.x.eq(1) & (c - a - b >= self.x_order + 0.5)  # DLMF 15.4.20
            defined &= self.ends | (self.x < 1) | is_steady
        return defined

    def _can_go_on(self) -> Value:
        self.work.set(self.work.get() + self.long.precision.get())
        return self.work.get() < _MOST_WORK

    def _terms_shrink(self, k: Value, x: Value) -> Value:
        """Whether each term of the series from this one on is smaller than the one before."""
        *upper, lower = self.parameters
        upper[0] = select(self.flipped, lower - upper[0], upper[0])
        sizes, later = [absolute(each) + self.x_order for each in upper], lower + self.x_order + k
        small, large = at_most(later, k + 1), at_least(later, k + 1)
        ratio = at_least((at_most(sizes[0], sizes[-1]) + k) / small, 1) * absolute(x)
        if len(upper) == 1:
            return (later > 0) & (ratio < large * 0.9)
        return (later > 0) & (ratio * at_least((at_least(*sizes) + k) / large, 1) < 0.9)

    def _series(self, parameters: Sequence[LongFloat], x: Value) -> _Sums:
        """The power series, and `x` times its slope."""
        f, long, point = self.f, self.long, self.long.exactly(x)
        *upper, lower = map(long.variable, parameters)
        term, value, slope, denominator = map(
            long.variable, (long.one, long.one, long.zero, long.one)
        )
        k, goes_on = Variable(f.constant(0, F64)), Variable(f.constant(True, BOOL))
        with f.repeat(lambda: goes_on.get() & self._can_go_on()):
            term.scale(_product([*upper, point]))
            k.set(k.get() + 1)
            with f.when(~term.is_zero):  # A series may end just where it would divide by zero.
                count = long.exactly(k.get())
                divisor = lower * count
                value.scale(divisor, plus=term)
                slope.scale(divisor, plus=term * count)
                denominator.scale(divisor)
            for each in (*upper, lower):
                each.add(long.one)
            is_lost = term.is_lost_in(value) & term.is_lost_in(slope)
            goes_on.set(~(term.is_zero | is_lost & self._terms_shrink(k.get(), x)))
        return _Sums(value, slope, denominator)

    def _taylor_step(
        self, parameters: Sequence[LongFloat], sums: _Sums, x: LongFloat, step: LongFloat
    ) -> None:
        """Follow Gauss's equation (DLMF 15.10.1) from `x`. The slope in `sums` is times `step`."""
        f, long, (value, slope, denominator) = self.f, self.long, sums
        a, b, c = map(long.variable, parameters)
        rest, squared = long.one - x, step * step
        leading, drift, drift_step = (
            x * rest,
            ((a + b + long.one) * x - c) * step,
            (x - rest) * step,
        )
        older, newer = long.variable(value), long.variable(slope)
        value.add(slope)
        k = Variable(f.constant(1, F64))

        def goes_on() -> Value:
            lost = [term.is_lost_in(total) for term in (older, newer) for total in (value, slope)]
            return ~functools.reduce(operator.and_, lost) & self._can_go_on()

        with f.repeat(goes_on):
            count, power = long.exactly(k.get()), long.exactly(k.get() + 1)
            newest = long.multiply_add(older, a * b * squared, newer * (drift * count))
            divisor = leading * (count * power)
            long.multiply_add(newer, divisor, long.zero, into=older)
            newer.set(newest)
            value.scale(divisor, plus=newest)
            slope.scale(divisor, plus=newest * power)
            denominator.scale(divisor)
            for each, growth in ((a, long.one), (b, long.one), (drift, drift_step)):
                each.add(growth)
            k.set(k.get() + 1)

    def _gauss(self, parameters: Sequence[LongFloat]) -> _Sums:
        """The series up to |x| = 1/2, then steps half as long as the way to a singularity."""
        f, long, x = self.f, self.long, self.x
        start = select(self.ends, x, at_most(at_least(x, -0.5), 0.5))
        sums, last_step = self._series(parameters, start), long.variable(start)
        # Points are measured from that singularity, so that floats can tell them apart.
        origin, factor = (x > 0).cast(F64), 1.5 - (x > 0).cast(F64)
        place, goal = Variable(start - origin), select(x.eq(1), -_NEARLY_ONE, x - origin)
        with f.repeat(lambda: start.ne(x) & place.get().ne(goal)):
            here = place.get()
            place.set(select(x > 0, at_most(here * factor, goal), at_least(here * factor, goal)))
            step = long.exactly(place.get() - here)
            for each, scale in zip(sums, (last_step, step, last_step)):
                each.scale(scale)
            self._taylor_step(parameters, sums, long.exactly(here) + origin, step)
            last_step.set(step)
        return sums

    def _slope_by_x(self, parameters: Sequence[LongFloat]) -> tuple[LongFloat, LongFloat]:
        """The derivative of order `x_order` (DLMF 16.3.1), as a fraction. Spoils `parameters`."""
        f, long, (*upper, lower) = self.f, self.long, parameters
        above, below = long.variable(long.one), long.variable(long.one)
        with f.loop(0, self.x_order.cast(I64)):
            above.scale(_product(upper))
            with f.when(~above.is_zero):
                below.scale(lower)
            for each in parameters:
                each.add(long.one)
        with f.when(self.flipped):
            upper[0].scale(long.minus_one, plus=lower)
        if len(upper) == 2:
            sums = self._gauss(parameters)
        else:
            sums = self._series(parameters, select(self.flipped, -self.x, self.x))
        return sums.value * above, sums.denominator * below

    def _difference(self, digits: Value) -> tuple[LongFloat, LongFloat]:
        """The forward difference, with relative steps of `RADIX ** -digits`, as a fraction.

        Each bit of a corner's number says whether one of the steps is taken.
        """
        f, long = self.f, self.long
        steps = [long.variable(at_least(absolute(each), 1)) for each in self.parameters]
        total, common, volume = map(long.variable, (long.zero, long.one, long.one))
        for step, order in zip(steps, self.orders):
            step.shift(-digits)
            with f.loop(0, order):
                volume.scale(step)
        bits = [*itertools.accumulate(self.orders, initial=f.index(0))]
        with f.loop(0, 1 << bits[-1]) as corner:
            parameters, weight = [*map(long.variable, self.parameters)], long.variable(common)
            for parameter, step, span in zip(parameters, steps, itertools.pairwise(bits)):
                with f.loop(*span) as bit:
                    with f.when((corner >> bit & 1).ne(0)):
                        parameter.add(step)
                    with f.when((corner >> bit & 1).eq(0)):
                        weight.scale(long.minus_one)
            value, denominator = self._slope_by_x(parameters)
            total.scale(denominator, plus=value * weight)
            common.scale(denominator)
        return total, common * volume

    def _rounded(self, mantissa: Value, exponent: Value) -> Value:
        """`mantissa * 2 ** exponent`, times the exponential of Kummer's transformation."""
        shift = select(self.flipped, at_least(self.x, -1e12), 0)
        twos, _ = floats.nearest_multiple(shift, 1 / LN2)
        for part in LN2_DOUBLE:
            shift = floats.exact_multiply_add(twos, -part, shift)
        return floats.scale(mantissa * exp(shift), at_most(at_least(exponent + twos, -1200), 1200))

    def value(self) -> Value:
        f, spread = (
            self.f,
            sum(self.orders, self.f.index(1)),
        )  # Each difference cancels `digits` digits.
        result, mantissa, exponent = (Variable(f.constant(math.nan, F64)) for _ in range(3))
        digits, goes_on = Variable(f.index(_FIRST_DIGITS)), Variable(f.constant(True, BOOL))
        with f.repeat(lambda: goes_on.get() & (digits.get() * spread <= MOST_DIGITS)):
            self.long.precision.set(digits.get() * spread)
            above, below = self._difference(digits.get())
            ratio = above.mantissa() / below.mantissa()
            twos = ((above.exponent - below.exponent) * DIGIT_BITS).cast(F64)
            moved = at_most(at_least(exponent.get() - twos, -100), 100)
            agrees = absolute(floats.scale(mantissa.get(), moved) - ratio) <= absolute(ratio) * 1e-6
            rounded = select(self.work.get() < _MOST_WORK, self._rounded(ratio, twos), math.nan)
            # Noise around an exact zero never agrees, but does underflow.
            agrees |= rounded.eq(0) & result.get().eq(0)
            goes_on.set(~agrees & (absolute(ratio) < math.inf) & (self.work.get() < _MOST_WORK))
            for variable, new in ((result, rounded), (mantissa, ratio), (exponent, twos)):
                variable.set(new)
            digits.set(digits.get() + 2 + digits.get() / 3)
        return select(
            goes_on.get() | ~(absolute(mantissa.get()) < math.inf), math.nan, result.get()
        )


def hypergeometric(operands: Sequence[Value], orders: Sequence[int]) -> Value:
    """The function of these parameters and `x`, differentiated `orders` times by each operand.

    One function of the module serves all orders.
    """
    caller, key = operands[0].function, (hypergeometric, len(operands))
    f = caller.module.twins.setdefault(key, Function(caller.module))
    if f.name is None:
        f.workspace, result = f.parameter(POINTER), Variable(f.constant(math.nan, F64))
        evaluation = _Evaluation(*([f.parameter(dtype) for _ in operands] for dtype in (F64, I64)))
        with f.when(evaluation.is_defined()):
            result.set(evaluation.value())
        f.finish(result.get(), rough=True)
    arguments = caller.scratch(f.workspace_bytes), *operands, *map(caller.index, orders)
    return caller.call(str(f.name), F64, 1, *arguments)
