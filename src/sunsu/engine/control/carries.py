"""Which parts of a loop's carry a transformation affects, or a result needs.

What one step makes nonzero, unknown or batched, the next step receives so. The answer is therefore
a fixpoint, and each round of the search transforms the whole body. Most loops need two. But a carry
whose parts are shifted by one place would need a round for each, so later rounds also follow single
values through the body, which takes them as far as they can go at once.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from sunsu.engine.control.call import prune_program_call
from sunsu.engine.core import BatchAxis, Flags, LoopInputs, Scan, While, memoised, prune, reachable
from sunsu.engine.core.program import Equation, Literal, Program, Var
from sunsu.engine.transforms.batch import batch_program
from sunsu.engine.transforms.flags import either, fixpoint, pick
from sunsu.engine.transforms.jvp import jvp_program
from sunsu.engine.transforms.split import split_program

# `(program, flagged inputs, outputs to flag in any case) -> flagged outputs`.
Propagate: TypeAlias = Callable[[Program, Flags, Flags | None], Sequence[bool]]

_PLAIN_ROUNDS = 2


class _Value:
    """A value in a loop, with those that it is computed from and those that it becomes."""

    def __init__(self, sources: Sequence["_Value"] = ()) -> None:
        self.sources = list(sources)
        self.copies: list[_Value] = []
        self.readers: list[tuple[Equation, int, list[_Value]]] = []

    def becomes(self, other: "_Value") -> None:
        self.copies.append(other)
        other.sources.append(self)


def _follow(program: Program, inputs: Sequence[_Value]) -> list[_Value]:
    return program.interpret(inputs, _connect, lambda _: _Value())


def _connect(equation: Equation, operands: list[_Value]) -> Sequence[_Value]:
    """The results of an equation. Those of a call, a loop or a branch come from inside it."""
    params = equation.params
    if equation.primitive.prune is prune_program_call:
        return _follow(params["program"], operands)
    if isinstance(params.get("loop"), Scan | While):
        return _around(params["loop"], operands)
    results = [_Value() for _ in equation.outputs]
    if equation.primitive.name == "cond":
        shared = params["choice"].inputs(operands).operands
        for branch in params["choice"].branches:
            for output, result in zip(_follow(branch, shared), results):
                output.becomes(result)
        return results
    for position, operand in enumerate(operands):
        operand.readers.append((equation, position, results))
    if equation.primitive.prune is None:  # Otherwise a result may need only some operands.
        joint = _Value(operands)
        for result in results:
            result.sources.append(joint)
    return results


def _around(loop: Scan | While, operands: Sequence[_Value]) -> Sequence[_Value]:
    """The results of a loop. One value stands for a part of the carry at every step."""
    inputs = loop.inputs(operands)
    carry = [_Value() for _ in inputs.carry]
    outputs = loop.outputs(_follow(loop.body, inputs._replace(carry=carry).flat()))
    for initial, later, value in zip(inputs.carry, outputs.carry, carry):
        initial.becomes(value)
        later.becomes(value)
    return outputs._replace(carry=carry).flat()


@memoised
def _graph(body: Program, loop: Scan | While) -> tuple[list[_Value], Sequence[_Value]]:
    operands = [_Value() for _ in body.inputs]
    return operands, _around(loop, operands)


def _alone(equation: Equation) -> Program:
    """The equation as a program, with one input for each operand."""
    inputs, outputs = [Var(atom.type) for atom in equation.inputs], equation.outputs
    operands = [
        old if isinstance(old, Literal) else new for old, new in zip(equation.inputs, inputs)
    ]
    copy = Equation(equation.primitive, operands, outputs, equation.params, equation.source)
    return Program(inputs, [copy], outputs)


def _settled(
    step: Callable[[Flags], Sequence[bool]],
    leap: Callable[[Flags], Sequence[bool]],
    carry: Sequence[bool],
) -> Flags:
    """The fixpoint of `step`. `leap` flags nothing that `step` would not come to in the end."""
    rounds = itertools.count()

    def advance(flags: Flags) -> Sequence[bool]:
        wider = either(flags, step(flags))
        return wider if wider == flags or next(rounds) < _PLAIN_ROUNDS else leap(wider)

    return fixpoint(advance, carry)


def on_carry(loop: Scan | While, carry: Sequence[bool]) -> Flags:
    """Flags over all outputs, from those over the carry."""
    return (*carry, *(False for _ in loop.outputs(loop.body.outputs).ys))


def _affected(loop: Scan | While, given: Sequence[bool], propagate: Propagate) -> LoopInputs[bool]:
    """The flags `given` for the operands, with every part of the carry that they come to reach."""
    start = loop.inputs(given)

    def step(carry: Flags) -> Sequence[bool]:
        inputs = start._replace(carry=carry).flat()
        return loop.outputs(propagate(loop.body, inputs, on_carry(loop, carry))).carry

    def leap(carry: Flags) -> list[bool]:
        operands, results = _graph(loop.body, loop)
        seen: set[_Value] = set()

        def successors(value: _Value) -> Iterator[_Value]:
            yield from value.copies
            for equation, position, outputs in value.readers:
                if not seen.issuperset(outputs):
                    flags = tuple(each == position for each in range(len(equation.inputs)))
                    seen.update(found := pick(propagate(_alone(equation), flags, None), outputs))
                    yield from found

        reached = reachable(pick(start._replace(carry=carry).flat(), operands), successors)
        return [value in reached for value in loop.outputs(results).carry]

    return start._replace(carry=_settled(step, leap, start.carry))


def moving_inputs(loop: Scan | While, given: Flags) -> LoopInputs[bool]:
    """The inputs that have a tangent at some step, if the flagged operands have one."""
    return _affected(loop, given, lambda *args: jvp_program(*args)[1])


def unknown_inputs(loop: Scan | While, given: Flags) -> LoopInputs[bool]:
    """The inputs that are unknown at some step, if the flagged operands are."""
    return _affected(loop, given, lambda *args: split_program(*args).unknown_outputs)


def batched_inputs(loop: Scan | While, axis: BatchAxis, given: Flags) -> LoopInputs[bool]:
    """The inputs that are batched at some step, if the flagged operands are."""
    return _affected(loop, given, lambda body, *flags: batch_program(body, axis, *flags)[1])


def needed_carry(loop: Scan | While, used: Sequence[bool]) -> Flags:
    """The parts of the carry that are `used` at the end, or read on the way to a result that is."""
    start = loop.outputs(used)

    def step(carry: Flags) -> Sequence[bool]:
        return loop.inputs(prune(loop.body, (*carry, *start.ys))[1]).carry

    def leap(carry: Flags) -> list[bool]:
        _, results = _graph(loop.body, loop)
        reached = reachable(pick((*carry, *start.ys), results), lambda value: value.sources)
        return [value in reached for value in loop.outputs(results).carry]

    return _settled(step, leap, start.carry)
