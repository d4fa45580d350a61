"""Dead-code removal."""

from sunsu.engine.core.program import Atom, Program, memoised
from sunsu.engine.core.rules import Flags


@memoised
def prune(program: Program, used: Flags) -> tuple[Program, Flags]:
    """Keep the outputs flagged in `used`, and all effects.

    The result has the same inputs as `program`. The flags returned say which it still reads.
    """
    outputs = [atom for atom, keep in zip(program.outputs, used, strict=True) if keep]
    live: set[Atom] = set(outputs)
    equations = []
    for equation in reversed(program.equations):
        if live.isdisjoint(equation.outputs) and not equation.effects:
            continue
        if equation.primitive.prune is not None:
            wanted = tuple(var in live for var in equation.outputs)
            equation = equation.primitive.prune(equation, wanted)
        equations.append(equation)
        live.update(equation.inputs)
    read = tuple(var in live for var in program.inputs)
    return Program(program.inputs, equations[::-1], outputs), read


def keep_inputs(program: Program, kept: Flags) -> Program:
    """Drop inputs that `prune` found to be unread."""
    inputs = [var for var, keep in zip(program.inputs, kept, strict=True) if keep]
    return Program(inputs, program.equations, program.outputs)


@memoised
def trim(program: Program, used: Flags) -> tuple[Program, Flags]:
    """`prune`, without the inputs that are no longer read."""
    pruned, read = prune(program, used)
    return keep_inputs(pruned, read), read
