"""Which variables of a program depend on which. What does not depend on a step is invariant."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from sunsu.engine.core.program import Atom, Equation, Program

Node = TypeVar("Node", bound=Hashable)


def reachable(starts: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """`starts`, and all that follows from them. Each node is visited once."""
    found = set(waiting := list(starts))
    while waiting:
        for node in successors(waiting.pop()):
            if node not in found:
                found.add(node)
                waiting.append(node)
    return found


def must_stay_in_loop(equation: Equation) -> bool:
    """For compiled code: a nested loop or a callback might never have run, whatever it reads."""
    return equation.primitive.holds_programs or bool(equation.effects)


def dependents(
    program: Program,
    sources: Iterable[Atom],
    is_source: Callable[[Equation], object] = lambda equation: equation.effects,
    feedback: Iterable[tuple[Atom, Atom]] = (),
) -> set[Atom | Equation]:
    """The variables and equations that depend on `sources`, or on an equation that `is_source`.

    Each pair in `feedback` is an output of a loop's body, and the input that it becomes.
    """
    found: set[Atom | Equation] = set(sources)
    rest = []
    for equation in program.equations:
        if found.isdisjoint(equation.inputs) and not is_source(equation):
            rest.append(equation)
        else:
            found.add(equation)
            found.update(equation.outputs)
    # Only feedback leads to the rest. Another sweep for each round of it would take square time.
    edges: dict[Atom | Equation, list[Atom | Equation]] = defaultdict(list)
    for output, var in feedback:
        edges[output].append(var)
    starts = [output for output in edges if output in found]
    for equation in rest if starts else ():
        edges[equation] += equation.outputs
        for atom in equation.inputs:
            edges[atom].append(equation)
    return found | reachable(starts, edges.__getitem__)
