"""Finds the counters that loops carry, such as the index of a `fori_loop`.

With a counter's range known, a table that it indexes needs no wrapping of negative positions, and
often no clamp and no mask. A scan's counters become inputs of its steps, `start + stride * step`.
A while loop's has the range that its test allows.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.core import (
    Array,
    Atom,
    ConcreteArray,
    Equation,
    Literal,
    LoopInputs,
    Primitive,
    Program,
    Scan,
    While,
)
from sunsu.engine.core.dependence import must_stay_in_loop
from sunsu.engine.primitives import elementwise, shape


def _strides(loop: Scan | While) -> dict[int, int]:
    """By their place in the carry, the integers to which each step only adds a constant."""
    carry, advanced = loop.inputs(loop.body.inputs).carry, loop.outputs(loop.body.outputs).carry
    adding = (each for each in loop.body.equations if each.primitive is elementwise.add)
    sums = dict[Atom, Sequence[Atom]]((each.outputs[0], each.inputs) for each in adding)
    strides = {}
    for number, (old, new) in enumerate(zip(carry, advanced)):
        is_scalar = old.dtype in (dtypes.I32, dtypes.I64) and not (old.shape or old.type.varying)
        if is_scalar and old in sums.get(new, ()):
            for term in sums[new]:
                if isinstance(term, Literal):
                    strides[number] = int(term.value)
    return strides


class Counter(NamedTuple):
    """A part of the carry that rises, and stops a while loop at a limit that does not change."""

    number: int
    stride: int
    limit: Atom  # In the loop's condition.
    is_strict: bool  # Whether the body never sees the limit itself.


def limited_counter(loop: While) -> Counter | None:
    condition = loop.condition
    producers = dict[Atom, Equation]((v, e) for e in condition.equations for v in e.outputs)
    carry = loop.inputs(condition.inputs).carry
    changing = core.dependents(condition, carry, must_stay_in_loop)
    rising = {carry[n]: (n, stride) for n, stride in _strides(loop).items() if stride > 0}
    tests = list(condition.outputs)
    while tests:
        if (test := producers.pop(tests.pop(), None)) is None:
            continue
        if test.primitive is elementwise.bit_and:
            tests += test.inputs
        elif test.primitive in (elementwise.less, elementwise.less_equal):
            value, limit = test.inputs
            if value in rising and limit not in changing:
                return Counter(*rising[value], limit, test.primitive is elementwise.less)
    return None


@core.memoised
def _given_counters(body: Program, constants: int, carries: int, moved: tuple[int, ...]) -> Program:
    """`body`, with those parts of its carry as the last inputs of each step."""
    fixed, carry, xs = core.cut(body.inputs, constants, carries)
    staying = [var for number, var in enumerate(carry) if number not in moved]
    outputs = [atom for number, atom in enumerate(body.outputs) if number not in moved]
    return Program([*fixed, *staying, *xs, *(carry[n] for n in moved)], body.equations, outputs)


def _sequence(start: Array, counts: range) -> Array:
    steps = shape.iota(dtype=start.dtype, size=len(counts))
    scaled = elementwise.multiply(steps, elementwise.like(start, counts.step))
    return elementwise.add(scaled, elementwise.like(start, counts.start))


def counted_scan(scan: Primitive, args: Sequence[Array], loop: Scan) -> list[Array] | None:
    """The results of a scan, or None if it has no counter with a known start."""
    operands, counters = loop.inputs(args), dict[int, range]()
    for number, stride in _strides(loop).items():
        start, reach = operands.carry[number], stride * loop.length
        known = reach and isinstance(start, ConcreteArray)
        if known and abs(int(start)) + abs(reach) <= dtypes.iinfo(start.dtype).max:
            counters[number] = range(int(start), int(start) + reach, stride)
    if not counters:
        return None
    direction = -1 if loop.reverse else 1
    xs = [_sequence(operands.carry[n], counts[::direction]) for n, counts in counters.items()]
    carry = [value for number, value in enumerate(operands.carry) if number not in counters]
    body = _given_counters(loop.body, loop.constant_count, loop.carry_count, tuple(counters))
    inputs = LoopInputs(operands.constants, carry, [*operands.xs, *xs])
    results = scan.apply(inputs.flat(), {"loop": loop.with_body(body, inputs.constants, carry)})
    for number, counts in counters.items():
        results.insert(number, elementwise.like(operands.carry[number], counts.stop))
    return results
