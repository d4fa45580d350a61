"""Turns the counters that a scan carries into inputs of its steps, whose ranges are then known.

The index of a `fori_loop` is one. As `start + stride * step` it is an affine index, so a table that
it indexes needs no wrapping of negative positions, no clamp and no mask.
"""

from collections.abc import Sequence

from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ConcreteArray, Literal, LoopInputs, Primitive, Program, Scan
from sunsu.engine.primitives import elementwise, shape


def _strides(loop: Scan) -> dict[int, int]:
    """By their place in the carry, the integers to which each step only adds a constant."""
    carry, advanced = loop.inputs(loop.body.inputs).carry, loop.outputs(loop.body.outputs).carry
    sums = {e.outputs[0]: e.inputs for e in loop.body.equations if e.primitive is elementwise.add}
    strides = {}
    for number, (old, new) in enumerate(zip(carry, advanced)):
        is_scalar = old.dtype in (dtypes.I32, dtypes.I64) and not (old.shape or old.type.varying)
        if is_scalar and old in sums.get(new, ()):
            for term in sums[new]:
                if isinstance(term, Literal):
                    strides[number] = int(term.value)
    return strides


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
