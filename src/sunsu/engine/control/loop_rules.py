"""The rules that `scan` and `while` share. Each renumbers the inputs and outputs of a body."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

from sunsu.engine import core
from sunsu.engine.control import carries
from sunsu.engine.core import Array, ArrayType, Equation, MultiPrimitive, Program, Var
from sunsu.engine.core.records import LoopInputs, LoopOutputs, Scan, While
from sunsu.engine.core.references import apply_discharging
from sunsu.engine.core.rules import Derived, Flags, Tangent
from sunsu.engine.primitives.elementwise import instantiate
from sunsu.engine.transforms.flags import either, invert, merge, nonzero, pick
from sunsu.engine.transforms.jvp import jvp_program, results_and_tangents

Loop = TypeVar("Loop", Scan, While)


@core.memoised
def _rearranged(program: Program, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Program:
    variables = [program.inputs[number] for number in inputs]
    return Program(variables, program.equations, [program.outputs[number] for number in outputs])


def _renumbered(loop: Loop, inputs: LoopInputs[int], outputs: Sequence[int]) -> Loop:
    """A loop with the inputs and outputs that have these numbers in the programs of `loop`."""
    body = _rearranged(loop.body, inputs.flat(), tuple(outputs))
    if isinstance(loop, While):
        return While(_rearranged(loop.condition, inputs.flat(), (0,)), body, len(inputs.constants))
    return loop.with_body(body, inputs.constants, inputs.carry)


def apply_loop(primitive: MultiPrimitive, loop: Loop, args: Sequence[Array]) -> LoopOutputs[Array]:
    """Run a loop, with the parts of the carry that the body only hands on as further constants.

    Gradients need not store those at each step, nor vmap select them.
    """
    body, initial = loop.body, loop.inputs(args).carry
    unchanged: Flags = tuple(map(operator.is_, loop.inputs(body.inputs).carry, body.outputs))
    if any(unchanged):
        numbers: LoopInputs[int] = loop.inputs(range(len(args)))
        constants = [*numbers.constants, *pick(unchanged, numbers.carry)]
        order = LoopInputs(constants, pick(invert(unchanged), numbers.carry), numbers.xs)
        kept = pick(invert(carries.on_carry(loop, unchanged)), itertools.count())
        loop, args = _renumbered(loop, order, kept), [args[number] for number in order.flat()]
    matters = loop.body.outputs or any(program.effects for program in core.programs_in(loop))
    results = loop.outputs(apply_discharging(primitive, args, {"loop": loop}) if matters else [])
    return results._replace(carry=merge(unchanged, results.carry, pick(unchanged, initial)))


@core.memoised
def _ignoring(program: Program, types: tuple[ArrayType, ...]) -> Program:
    return Program([*program.inputs, *map(Var, types)], program.equations, program.outputs)


def _interleaved(
    groups: Callable[[Sequence[int]], Sequence[Sequence[int]]], flags: Flags
) -> list[list[int]]:
    """Number `(*primals, *flagged tangents)`, and put the tangents after their own group."""
    tangents = itertools.count(len(flags))
    return [
        [*group, *(next(tangents) for number in group if flags[number])]
        for group in groups(range(len(flags)))
    ]


def differentiate_loop(
    primitive: MultiPrimitive, primals: Sequence[Array], tangents: Sequence[Tangent], *, loop: Loop
) -> Derived:
    """For the `jvp` rule: one loop in which each group of values is followed by its tangents."""
    given: LoopInputs[bool] = carries.moving_inputs(loop, nonzero(tangents))
    body, produced = jvp_program(loop.body, given.flat(), carries.on_carry(loop, given.carry))
    inputs = LoopInputs(*_interleaved(loop.inputs, given.flat()))
    outputs = LoopOutputs(*_interleaved(loop.outputs, produced)).flat()
    joint = loop._replace(body=body)
    if isinstance(joint, While):
        _, unread = core.cut(body.input_types, len(primals))
        joint = joint._replace(condition=_ignoring(joint.condition, tuple(unread)))
    args = [*primals, *map(instantiate, pick(given.flat(), tangents))]
    joint, args = _renumbered(joint, inputs, outputs), [args[number] for number in inputs.flat()]
    found = dict(zip(outputs, apply_loop(primitive, joint, args).flat()))
    return results_and_tangents(produced, [found[number] for number in sorted(found)])


def prune_loop(equation: Equation, used: Flags) -> Equation:
    """The `prune` rule. Parts of the carry stay if they are wanted at the end or on the way."""
    loop: Scan | While = equation.params["loop"]
    tested = (False,) * len(equation.inputs)
    if isinstance(loop, While):
        condition, tested = core.prune(loop.condition, (True,))
        used = either(used, loop.inputs(tested).carry)
    carry = carries.needed_carry(loop, used)
    used = loop.outputs(used)._replace(carry=carry).flat()
    body, read = core.prune(loop.body, used)
    kept = loop.inputs(either(tested, read))._replace(carry=carry)
    inputs, outputs = loop.inputs(range(len(read))).where(kept), range(len(body.outputs))
    if isinstance(loop, While):
        loop = _renumbered(loop._replace(condition=condition, body=body), inputs, outputs)
    else:
        loop = _renumbered(loop._replace(body=body), inputs, outputs)
    operands, results = pick(kept.flat(), equation.inputs), pick(used, equation.outputs)
    return Equation(equation.primitive, operands, results, {"loop": loop}, equation.source)
