"""Staging for rules, whose programs must stand alone so that they can be memoised."""

from collections.abc import Callable, Sequence

from sunsu.engine.base import errors
from sunsu.engine.core import Array, ArrayType, ConcreteArray, Staged, stage
from sunsu.engine.core.program import Atom, Equation, Literal, Program


def stage_closed(function: Callable[..., Sequence[Array]], types: Sequence[ArrayType]) -> Program:
    """Record `function` as a program that takes one input for each of `types`, and no others."""
    return close(stage(function, types))


def close(staged: Staged) -> Program:
    """Turn captured arrays, such as a table that a derivative rule reads, into literals."""
    program, captured = staged
    if not captured:
        return program
    literals: dict[Atom, Atom] = {}
    for var, value in zip(program.inputs, captured, strict=False):
        if not isinstance(value, ConcreteArray):
            raise errors.UnexpectedTracerError(
                f"A derivative rule inside a loop, a branch or a jitted function closes over a "
                f"traced {value.type} from outside it. Pass that value as an argument of the "
                "function that has the rule."
            )
        literals[var] = Literal(value)

    def replace(atoms: Sequence[Atom]) -> list[Atom]:
        return [literals.get(atom, atom) for atom in atoms]

    equations = [
        Equation(each.primitive, replace(each.inputs), each.outputs, each.params, each.source)
        for each in program.equations
    ]
    return Program(program.inputs[len(captured) :], equations, replace(program.outputs))
