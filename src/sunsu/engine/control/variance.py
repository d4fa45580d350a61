"""Making the programs of a loop or a branch agree on what varies from device to device."""

from collections.abc import Sequence

from sunsu.engine.core import Atom, Equation, Program, Var, map_programs, memoised
from sunsu.engine.guards.record import share_record
from sunsu.engine.primitives.varying import Names, vary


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


@memoised
def all_varying(program: Program, axes: Names) -> Program:
    """`program` with every variable varying over `axes`.

    A branch that only some devices take must be typed so. Its transpose would otherwise sum
    cotangents over devices that are elsewhere.
    """
    renamed: dict[Atom, Var] = {}

    def bind(variables: Sequence[Var]) -> list[Var]:
        fresh = [Var(var.type.with_varying(var.type.varying | axes)) for var in variables]
        renamed.update(zip(variables, fresh))
        return fresh

    def use(atoms: Sequence[Atom]) -> list[Atom]:
        return [renamed.get(atom, atom) for atom in atoms]

    inputs, equations = bind(program.inputs), []
    for each in program.equations:
        params = map_programs(lambda inner: all_varying(inner, axes), each.params)
        equations.append(
            Equation(each.primitive, use(each.inputs), bind(each.outputs), params, each.source)
        )
    return Program(inputs, equations, use(program.outputs))


def agreeing_branches(branches: Sequence[Program], selector: Names) -> tuple[Program, ...]:
    """Branches whose outputs vary alike, given the axes over which their selector varies."""
    if selector:
        branches = [all_varying(branch, selector) for branch in branches]
    results = zip(*(branch.outputs for branch in branches))
    wanted = [selector.union(*(atom.type.varying for atom in atoms)) for atoms in results]
    return tuple(with_varying_outputs(branch, wanted) for branch in branches)
