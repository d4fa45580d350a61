"""Making the programs of a loop or a branch agree on what varies from device to device."""

from collections.abc import Sequence

from sunsu.engine.core import Equation, Program, Var, memoised
from sunsu.engine.guards.record import share_record
from sunsu.engine.primitives.varying import Names, all_varying, vary


def with_varying_outputs(program: Program, wanted: Sequence[Names]) -> Program:
    """`program`, with its leading outputs cast to vary over these axes at least."""
    if all(axes <= atom.type.varying for axes, atom in zip(wanted, program.outputs)):
        return program
    return share_record(program, _cast_outputs(program, tuple(wanted)))


@memoised
def _cast_outputs(program: Program, wanted: tuple[Names, ...]) -> Program:
    equations, outputs = list(program.equations), list(program.outputs)
    for position, (axes, atom) in enumerate(zip(wanted, program.outputs)):
        if missing := axes - atom.type.varying:
            var = outputs[position] = Var(atom.type.with_varying(atom.type.varying | missing))
            equations.append(Equation(vary, [atom], [var], {"axes": missing}))
    return Program(program.inputs, equations, outputs)


def agreeing_branches(branches: Sequence[Program], selector: Names) -> tuple[Program, ...]:
    """Branches whose outputs vary alike, given the axes over which their selector varies."""
    if selector:
        branches = [all_varying(branch, selector) for branch in branches]
    results = zip(*(branch.outputs for branch in branches))
    wanted = [selector.union(*(atom.type.varying for atom in atoms)) for atoms in results]
    return tuple(with_varying_outputs(branch, wanted) for branch in branches)
