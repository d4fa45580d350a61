"""Transposition: running a linear program backwards, from cotangents of outputs to inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from sunsu.engine.core import Array, Atom, Equation, Linear, Literal, Program, Zero, memoised
from sunsu.engine.core.source import replay
from sunsu.engine.primitives.collectives import conform
from sunsu.engine.primitives.elementwise import add_tangents, instantiate
from sunsu.engine.transforms.closing import stage_closed
from sunsu.engine.transforms.flags import Flags, merge, nonzero, partition, pick, with_zeros


class _Summed(Linear):
    """A linear operand that knows where its cotangent is being summed."""

    __slots__ = ("atom", "state")

    def __init__(self, atom: Atom, state: "_BackwardPass") -> None:
        self.type, self.atom, self.state = atom.type, atom, state


def take_total(operand: Linear) -> Any:
    """For a transpose rule: remove the operand's cotangent so far, to return it with more added.

    A loop or a branch can then update that sum in place. Starting from its own zeros would cost
    the size of the operand, however little of it was read.
    """
    if isinstance(operand, _Summed):
        return operand.state.take(operand.atom)
    return Zero(operand.type.tangent())


class _BackwardPass:
    """`values` has the variables that are not linear; `totals` the cotangents of the others."""

    def __init__(self, values: dict[Atom, Array]) -> None:
        self.values = values
        self.totals: dict[Atom, Array] = {}

    def read(self, atom: Atom) -> Any:
        if isinstance(atom, Literal):
            return atom.value
        value = self.values.get(atom)
        return _Summed(atom, self) if value is None else value

    def accumulate(self, atom: Atom, cotangent: Any) -> None:
        if cotangent is None or isinstance(cotangent, Zero):
            return
        if not isinstance(atom, Literal) and atom not in self.values:
            if cotangent.type.varying != atom.type.varying:
                cotangent = conform(cotangent, atom.type)
            earlier = self.totals.get(atom)
            self.totals[atom] = cotangent if earlier is None else add_tangents(earlier, cotangent)

    def take(self, atom: Atom) -> Any:
        total = self.totals.pop(atom, None)
        return Zero(atom.type.tangent()) if total is None else total

    def evaluate(self, equation: Equation) -> bool:
        """Apply the equation unless it reads a linear variable, and say whether it was applied."""
        for atom in equation.inputs:
            if atom not in self.values and not isinstance(atom, Literal):
                return False
        replay.source = equation.source
        results = equation.primitive(*map(self.read, equation.inputs), **equation.params)
        results = results if equation.primitive.multiple_results else [results]
        self.values.update(zip(equation.outputs, results, strict=True))
        return True

    def pull_back(self, equation: Equation) -> None:
        primitive = equation.primitive
        if self.totals.keys().isdisjoint(equation.outputs):
            return
        if primitive.transpose is None:
            raise NotImplementedError(
                f"{equation.source}: Transpose rule (for reverse-mode differentiation) for "
                f"'{primitive.name}' not implemented. A custom_jvp rule must be linear in its "
                "tangents, and so must a function given to linear_transpose."
            )
        if primitive.multiple_results:
            cotangent: Any = list(map(self.take, equation.outputs))
        else:
            cotangent = self.totals.pop(equation.outputs[0])
        replay.source = equation.source
        found = primitive.transpose(cotangent, *map(self.read, equation.inputs), **equation.params)
        for atom, each in zip(equation.inputs, found, strict=True):
            self.accumulate(atom, each)


def backward(
    program: Program,
    operands: Sequence[Any],
    cotangents: Sequence[Any],
    totals: Mapping[Any, Array] | None = None,
) -> list[Any]:
    """The cotangents of the operands given as `Linear`, with None for the others.

    Cotangents in and out may be `Zero`. `totals` has sums to add to, by linear input variable.
    """
    inputs = list(zip(program.inputs, operands, strict=True))
    state = _BackwardPass({var: each for var, each in inputs if not isinstance(each, Linear)})
    state.totals.update(totals or {})
    outer_source = replay.source
    try:
        linear = [equation for equation in program.equations if not state.evaluate(equation)]
        for atom, cotangent in zip(program.outputs, cotangents, strict=True):
            state.accumulate(atom, cotangent)
        for equation in reversed(linear):
            state.pull_back(equation)
    finally:
        replay.source = outer_source
    return [state.take(var) if isinstance(each, Linear) else None for var, each in inputs]


@memoised
def transpose_program(
    program: Program, linear: Flags, given: Flags, force: Flags | None
) -> tuple[Program, Flags]:
    """The program `(*other inputs, *output cotangents) -> (*cotangents of linear inputs)`.

    Zero cotangents are left out: `given` flags the outputs that have one, and the flags returned
    say which of the linear inputs do. Those include every one flagged in `force`.
    """
    fixed_types, linear_types = partition(linear, program.input_types)
    produced: list[bool] = []

    def transposed(*args: Array) -> list[Array]:
        operands = merge(linear, args[: len(fixed_types)], map(Linear, linear_types))
        cotangents = with_zeros(given, args[len(fixed_types) :], program.output_types)
        results = pick(linear, backward(program, operands, cotangents))
        if force:
            results = [instantiate(each) if flag else each for flag, each in zip(force, results)]
        produced.extend(nonzero(results))
        return pick(produced, results)

    cotangent_types = [each.tangent() for each in pick(given, program.output_types)]
    return stage_closed(transposed, fixed_types + cotangent_types), tuple(produced)
