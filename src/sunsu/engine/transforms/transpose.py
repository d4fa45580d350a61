"""Transposition: running a linear program backwards, from cotangents of outputs to inputs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sunsu.engine import core
from sunsu.engine.core import Array, ArrayType, Equation, Linear, Program, Var, Zero
from sunsu.engine.core.rules import Flags, Operand, Tangent
from sunsu.engine.core.source import replay
from sunsu.engine.primitives.collectives import conform
from sunsu.engine.primitives.elementwise import add_tangents, instantiate
from sunsu.engine.primitives.placing import divided_like
from sunsu.engine.transforms.closing import stage_closed
from sunsu.engine.transforms.flags import arrays_among, merge, nonzero, partition, pick, with_zeros


class _Summed(Linear):
    """A linear value, with the sum of the cotangents that have reached it."""

    __slots__ = ("total",)

    def __init__(self, type: ArrayType, total: Tangent | None = None) -> None:
        self.type, self.total = type, total


def take_total(operand: Operand) -> Tangent:
    """For a transpose rule: remove the operand's cotangent so far, to return it with more added.

    A loop or a branch can then update that sum in place. Starting from its own zeros would cost
    the size of the operand, however little of it was read.
    """
    if isinstance(operand, _Summed) and (total := operand.total) is not None:
        operand.total = None
        return total
    return Zero(operand.type.tangent())


def _accumulate(operands: Iterable[Operand], cotangents: Iterable[Tangent | None]) -> None:
    for operand, cotangent in zip(operands, cotangents, strict=True):
        if type(operand) is _Summed and cotangent is not None and not isinstance(cotangent, Zero):
            if cotangent.type.varying != operand.type.varying:
                cotangent = conform(cotangent, operand.type)
            if cotangent.type.divided is not operand.type.divided:
                cotangent = divided_like(cotangent, operand.type)
            earlier = operand.total
            operand.total = cotangent if earlier is None else add_tangents(earlier, cotangent)


def _mark_reached(operands: Iterable[Operand]) -> None:
    """Pass a `Zero` upstream, so that a `custom_vjp` rule there runs even if nothing else arrives.

    Such a rule need not be linear. Flax's FP8 layers return their new scales from one.
    """
    for operand in operands:
        if type(operand) is _Summed and operand.total is None:
            operand.total = Zero(operand.type.tangent())


def _without_unreached(
    equation: Equation, operands: list[Operand], results: list[_Summed]
) -> tuple[Equation, list[Operand], list[_Summed]]:
    """A scan would take zeros backwards through every carry that no cotangent reaches."""
    reached = tuple(each.total is not None for each in results)
    if all(reached) or not any(reached):
        return equation, operands, results
    given, sums = dict(zip(equation.inputs, operands)), dict(zip(equation.outputs, results))
    pruned = equation.primitive.rule("prune")(equation, reached)
    return pruned, [given[atom] for atom in pruned.inputs], [sums[var] for var in pruned.outputs]


def _pull_back(equation: Equation, operands: list[Operand], results: list[_Summed]) -> None:
    primitive = equation.primitive
    if primitive.multiple_results:
        if primitive.name == "scan":
            equation, operands, results = _without_unreached(equation, operands, results)
        reached = any(each.total is not None for each in results)
        cotangent: Any = list(map(take_total, results)) if reached else None
        is_zero = reached and primitive.name != "custom_linear" and not any(nonzero(cotangent))
    else:  # The common case, in which eager gradients spend much of their time.
        cotangent, results[0].total = results[0].total, None
        is_zero = type(cotangent) is Zero
    if cotangent is None:
        return
    if is_zero or primitive.name == "custom_linear":
        _mark_reached(operands)
        if is_zero:
            return
    if primitive.transpose is None:
        raise NotImplementedError(
            f"{equation.source}: Transpose rule (for reverse-mode differentiation) for "
            f"'{primitive.name}' not implemented. A custom_jvp rule must be linear in its "
            "tangents, and so must a function given to linear_transpose."
        )
    replay.source = equation.source
    _accumulate(operands, primitive.transpose(cotangent, *operands, **equation.params))


def backward(
    program: Program,
    operands: Sequence[Operand],
    cotangents: Sequence[Tangent],
    totals: Mapping[Var, Array] | None = None,
) -> list[Tangent | None]:
    """The cotangents of the operands given as `Linear`, with None for the others.

    Cotangents in and out may be `Zero`. `totals` has sums to add to, by linear input variable.
    """
    tape: list[tuple[Equation, list[Operand], list[_Summed]]] = []

    def apply_or_keep(equation: Equation, operands: list[Operand]) -> Sequence[Operand]:
        if _Summed not in map(type, operands):
            return equation.apply(list(map(core.as_array, operands)))
        results = [_Summed(var.type) for var in equation.outputs]
        tape.append((equation, operands, results))
        return results

    inputs: list[Operand] = [
        _Summed(var.type, totals.get(var) if totals else None) if isinstance(x, Linear) else x
        for var, x in zip(program.inputs, operands, strict=True)
    ]
    outputs = program.interpret(inputs, apply_or_keep, core.as_array)
    outer_source = replay.source
    try:
        _accumulate(outputs, cotangents)
        for step in reversed(tape):
            _pull_back(*step)
    finally:
        replay.source = outer_source
    return [take_total(each) if isinstance(each, Linear) else None for each in inputs]


@core.memoised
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
        results = [each for each in backward(program, operands, cotangents) if each is not None]
        if force:
            results = [instantiate(each) if flag else each for flag, each in zip(force, results)]
        produced.extend(nonzero(results))
        return arrays_among(results)

    cotangent_types = [each.tangent() for each in pick(given, program.output_types)]
    return stage_closed(transposed, fixed_types + cotangent_types), tuple(produced)
