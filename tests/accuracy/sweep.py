"""Checks an elementwise function and its first and second derivatives against mpmath.

    ROWS = [Row("tanh", jnp.tanh, mpmath.tanh, grid(SIGNED), {(inf,): (1, 0, 0)})]

    @cases(ROWS)
    def test_accuracy(row, dtype, compiled):
        check(row, dtype, compiled)

A row gives only the function's value. Its derivatives are central differences, taken with as many
bits as it needs to resolve them.
"""

import functools
import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import mpmath
import numpy as np
import pytest

import sunsu
import sunsu.numpy as jnp

REAL, COMPLEX = ("float32", "float64"), ("complex64", "complex128")
_STEP_BITS = 80  # The step of a difference is this far below the operand, and below 1.
_PRECISIONS = (300, 600, 1500, 4500)


@dataclass(frozen=True, eq=False)
class Row:
    """One function, and where to check it.

    Attributes:
        function: takes one vector for each operand, and works element by element.
        reference: takes mpmath numbers. A complex result for real operands stands for NaN.
        points: tuples of finite operands around which the reference is smooth. A dtype leaves out
            those that it cannot hold.
        edges: for other operands (infinite, on a boundary, off the support), the value or a tuple
            that starts with it and goes on in the order of `derivatives`. None is not checked.
        wrt: the operands to differentiate by. By default, all.
        order: the highest derivative.
        units: the relative error allowed, in epsilons. A derivative has four times that of the
            order below.
        backward: also allow what moving each operand in `wrt` by so many epsilons would change.
        absolute: also allow this many epsilons of absolute error.
    """

    name: str
    function: Callable
    reference: Callable
    points: Sequence[tuple]
    edges: Mapping[tuple, object] = field(default_factory=dict)
    wrt: Sequence[int] | None = None
    order: int = 2
    units: float = 8
    backward: float = 0
    absolute: float = 0
    dtypes: Sequence[str] = REAL

    @property
    def moving(self):
        return range(len([*self.points, *self.edges][0])) if self.wrt is None else self.wrt

    @property
    def derivatives(self):
        """By which operands each result is differentiated: (), (0,), (1,), (0, 0), (0, 1), ..."""
        choose = itertools.combinations_with_replacement
        return [by for order in range(self.order + 1) for by in choose(self.moving, order)]


def grid(*axes):
    """Every combination of one value from each axis."""
    return list(itertools.product(*axes))


def signed(sizes):
    return [sign * size for size in sizes for sign in (1, -1)]


TINY = [1e-300, 1e-170, 1e-36, 1e-21, 1e-9, 3e-5]
MODERATE = [0.003, 0.06, 0.3, 0.7, 1.3, 2.9, 5.3]
SATURATED = [9.7, 19.1, 41.3, 83.1, 89.2, 350.3, 710.1]
HUGE = [12345.6, 3e9, 2e21, 3e38, 1e170, 1e308]
POSITIVE = TINY + MODERATE + SATURATED + HUGE
SIGNED = signed(POSITIVE)
NEAR_ONE = [0.9, 0.9993, 1 - 2e-7, 1 - 3e-13]
UNIT = TINY + [0.003, 0.06, 0.3, 0.49997, 0.7] + NEAR_ONE


# The reference


def _difference(value_at, point, by):
    """A central difference, and the size of the rounding error in it."""
    steps = {at: mpmath.ldexp(min(abs(point[at]), 1) or 1, -_STEP_BITS) for at in by}
    total, largest = 0, 0
    for signs in itertools.product((1, -1), repeat=len(by)):
        moved = list(point)
        for at in steps:
            moved[at] += steps[at] * sum(sign for sign, each in zip(signs, by) if each == at)
        value = value_at(tuple(moved), mpmath.mp.prec)
        total, largest = total + math.prod(signs) * value, max(largest, abs(value))
    width = mpmath.fprod(2 * steps[at] for at in by)
    return total / width, mpmath.ldexp(largest / width, 16 - mpmath.mp.prec)


@functools.cache
def exact(reference, point, by, negligible):
    """A derivative of the reference to 60 bits, or to within `negligible`."""
    size = max([1, *(abs(point[at]) for at in by)])
    for bits in _PRECISIONS:
        with mpmath.workprec(bits + math.ceil(math.log2(size))):
            operands = tuple(map(mpmath.mpmathify, point))
            found, noise = _difference(_remembered(reference), operands, by)
        if not mpmath.isfinite(found) or noise < max(abs(found) * 2.0**-60, negligible):
            break
    at_zero = any(point[at] == 0 for at in by)
    if by and (abs(found) < noise or (at_zero and abs(found) < 2.0 ** (20 - 2 * _STEP_BITS))):
        return 0.0
    if any(isinstance(each, complex) for each in point):
        return complex(found)
    return float(found.real) if found.imag == 0 else math.nan


@functools.cache
def _remembered(reference):
    return functools.cache(lambda operands, bits: mpmath.mpmathify(reference(*operands)))


def _sensitivity(row, point, by, epsilon, negligible):
    """How far a result moves when each operand in turn moves towards zero by one epsilon."""
    centre = exact(row.reference, point, by, negligible)
    moved = ((*point[:at], point[at] * (1 - epsilon), *point[at + 1 :]) for at in row.moving)
    return sum(abs(exact(row.reference, each, by, negligible) - centre) for each in moved)


# The function


def _reverse(function, at):
    def derivative(*operands):
        result, pullback = sunsu.vjp(_of_one(function, at, operands), operands[at])
        return pullback(jnp.ones_like(result))[0]

    return derivative


def _forward(function, at):
    def derivative(*operands):
        tangent = jnp.ones_like(operands[at])
        return sunsu.jvp(_of_one(function, at, operands), (operands[at],), (tangent,))[1]

    return derivative


def _of_one(function, at, operands):
    return lambda x: function(*operands[:at], x, *operands[at + 1 :])


def _results(row, operands, compiled):
    """Eagerly all is in reverse mode. Compiled, the last derivative taken is in forward mode.

    Compiling is slow, so there the only second derivative is that by the last operand.
    """
    wanted = [
        by for by in row.derivatives if not compiled or len(by) < 2 or by == row.derivatives[-1]
    ]

    def every(*operands):
        results = {}
        for by in wanted:
            function = row.function
            for count, at in enumerate(by, 1):
                function = (_forward if compiled and count == len(by) else _reverse)(function, at)
            results[by] = function(*operands)
        return results

    return (sunsu.jit(every) if compiled else every)(*map(jnp.asarray, operands))


# The comparison


def _held(points, dtype):
    """The points, rounded, without those that overflow, underflow or become whole numbers."""
    limits = np.finfo(dtype)
    for point in points:
        parts = [part for each in point for part in (each.real, each.imag) if part]
        if all(float(limits.tiny) <= abs(part) <= float(limits.max) for part in parts):
            rounded = tuple(np.array(point, dtype).tolist())
            pairs = zip(point, rounded)
            if not any(abs(x) < 1e6 and x.real % 1 and not y.real % 1 for x, y in pairs):
                yield rounded


def _expectations(row, points, limits):
    """For each result to check: its place among the points, its derivative, and its value."""
    for index, point in enumerate(points):
        for by in row.derivatives:
            want = exact(row.reference, point, by, float(limits.tiny))
            yield index, by, want
            if not by and not abs(want) <= float(limits.max):
                break
    for index, given in enumerate(row.edges.values(), len(points)):
        for by, want in zip(row.derivatives, given if isinstance(given, tuple) else (given,)):
            if want is not None:
                yield index, by, want


def _allowed(row, by, want, limits):
    """Compiled code flushes subnormals, and each derivative's intermediates meet that sooner."""
    floor = float(limits.tiny) ** (0.95, 0.85, 0.6)[len(by)]
    return (row.units * 4 ** len(by) * abs(want) + row.absolute) * float(limits.eps) + floor


def faults(row, dtype, compiled):
    """A line for each result that is further from the reference than the row allows."""
    limits, points = np.finfo(dtype), list(_held(row.points, dtype))
    everywhere = [*points, *row.edges]
    with sunsu.enable_x64(limits.bits == 64):
        results = _results(row, np.array(everywhere, dtype).T, compiled)
    assert np.finfo(results[()].dtype).bits == limits.bits, f"{row.name} gave {results[()].dtype}"
    found = {by: np.asarray(each).tolist() for by, each in results.items()}
    for index, by, want in _expectations(row, points, limits):
        if by not in found:
            continue
        got, point = found[by][index], everywhere[index]
        if got == want or (got != got and want != want):
            continue
        if abs(want) > float(limits.max):
            beyond = isinstance(want, complex) or got == math.copysign(math.inf, want)
            error, allowed = float(not beyond), 0
        else:
            error, allowed = abs(got - want), _allowed(row, by, want, limits)
        if error > allowed > 0 and row.backward and index < len(points):
            scales = float(limits.eps), float(limits.tiny)
            allowed += row.backward * 4 ** len(by) * _sensitivity(row, point, by, *scales)
        if not error <= allowed:
            yield f"{row.name}{point} by {by}: {got!r}, not {want!r}"


def check(row, dtype, compiled):
    found = list(faults(row, dtype, compiled))
    assert not found, f"{len(found)} wrong in {dtype}:\n" + "\n".join(found[:30])


def cases(rows, count=4, seed=0):
    """Parametrise over `row`, `dtype` and `compiled`. All but `count` rows are `exhaustive`."""
    chosen = random.Random(seed).sample(list(rows), min(count, len(rows)))
    return pytest.mark.parametrize(
        ("row", "dtype", "compiled"),
        [
            pytest.param(
                row,
                dtype,
                compiled,
                id=f"{row.name}-{dtype}-{'compiled' if compiled else 'eager'}",
                marks=() if row in chosen and dtype == row.dtypes[0] else pytest.mark.exhaustive,
            )
            for row in rows
            for dtype in row.dtypes
            for compiled in (False, True)
        ],
    )


def assert_covered(names, rows, exempt=()):
    """Each name is the first word of a row's name, or is exempt, and not both."""
    covered = {row.name.split()[0] for row in rows}
    assert not covered & set(exempt), "these have rows, and need no exemption"
    assert not (missing := set(names) - covered - set(exempt)), f"no row for {sorted(missing)}"
