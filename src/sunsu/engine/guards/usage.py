"""What the results of a traced program depend on.

The guards cannot follow a value through a package's code, but they can see where it ended up.
"""

from collections.abc import Iterable
from functools import cached_property

from sunsu.engine.core import Atom, Program, StagingTrace
from sunsu.engine.core.program import Equation


def live_atoms(program: Program) -> set[Atom]:
    """The values that a result or an effect depends on."""
    live: set[Atom] = set(program.outputs)
    for equation in reversed(program.equations):
        if not live.isdisjoint(equation.outputs) or equation.effects:
            live.update(equation.inputs)
    return live


class Usage:
    """Questions about one finished trace. `inspected` is as in `core/inspections.py`."""

    def __init__(self, program: Program, trace: StagingTrace, inspected: set[int]) -> None:
        self.program, self.trace, self.inspected = program, trace, inspected

    @cached_property
    def live(self) -> set[Atom]:
        return live_atoms(self.program)

    def outputs_fed_by(self, variables: Iterable[Atom]) -> tuple[int, ...]:
        """The positions of the results that depend on any of these."""
        fed = set(variables)
        for equation in self.program.equations:
            if not fed.isdisjoint(equation.inputs):
                fed.update(equation.outputs)
        return tuple(at for at, atom in enumerate(self.program.outputs) if atom in fed)

    @cached_property
    def constants(self) -> set[int]:
        """The addresses of the arrays from outside whose values matter."""
        captured = {at for at, (var, _) in self.trace.captures.items() if var in self.live}
        return captured | self.inspected


def computing(program: Program, atom: Atom) -> Equation | None:
    """The equation that gives `atom` new values. None if it may only be a rearranged input."""
    for equation in reversed(program.equations):
        if atom not in equation.outputs:
            continue
        if equation.primitive.holds_programs:
            position = list[Atom](equation.outputs).index(atom)
            alike = (p for p in equation.programs() if len(p.outputs) == len(equation.outputs))
            return next(filter(None, (computing(p, p.outputs[position]) for p in alike)), None)
        if len(equation.inputs) != 1:
            return equation
        atom = equation.inputs[0]
    return None
