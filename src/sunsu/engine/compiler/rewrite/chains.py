"""Finds the chains of a program: work on arrays that are far larger than what they are made from.

Attention's scores are such a *wide* array, and so is a matrix of distances. A chain begins at the
narrow operands, and ends at its *exits*: the narrow arrays that the rest of the program reads.
The exits that need not wait for each other share a chain. A gradient's exits wait for the forward
ones, so they get a second chain, which makes the wide arrays again.
"""

from collections import defaultdict
from typing import NamedTuple

from sunsu.engine.core import Atom, Equation, Program, Var

LEAST_WIDE = 1 << 19  # Elements. Fewer stay in the caches as it is.
_WIDENING = 8
_LONGEST = 256  # Equations behind one exit. The cap keeps the search linear.


class Chain(NamedTuple):
    equations: list[Equation]  # In the program's order.
    exits: list[Var]


def may_have_chains(program: Program) -> bool:
    """A quick test for a product that makes a wide array, or reads one."""
    for equation in program.equations:
        if equation.primitive.name == "dot":
            *_, middle, most = sorted(x.type.size for x in (*equation.inputs, *equation.outputs))
            if most >= max(LEAST_WIDE, _WIDENING * middle):
                return True
    return False


def may_hold_chains(program: Program) -> bool:
    """The same test, for a program and all that it holds."""
    holders = (each for each in program.equations if each.primitive.holds_programs)
    inner = (held for holder in holders for held in holder.programs())
    return may_have_chains(program) or any(map(may_hold_chains, inner))


def _is_plain(equation: Equation) -> bool:
    is_single = len(equation.outputs) == 1 and not equation.primitive.holds_programs
    return is_single and not equation.effects


class _Survey:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.wide: dict[Atom, int] = {}  # With the size of the largest array that each comes from.
        self.repeated: dict[Atom, int] = {}  # Large broadcasts, and how much they really hold.
        self.makers: dict[Atom, Equation] = {}
        for equation in filter(_is_plain, program.equations):
            self.makers[equation.outputs[0]] = equation
            self._classify(equation)
        self.inner = self._inner_equations()

    def _held(self, atom: Atom) -> int:
        return self.repeated.get(atom, atom.type.size)

    def _classify(self, equation: Equation) -> None:
        (result,), name, inputs = equation.outputs, equation.primitive.name, equation.inputs
        if result.type.size < LEAST_WIDE or not inputs:
            return
        wide = [atom for atom in inputs if atom in self.wide]
        if not wide and (name == "broadcast" or len(inputs) == 1 and inputs[0] in self.repeated):
            self.repeated[result] = self._held(inputs[0])
            return
        if name == "dot":
            source = max(atom.type.size for atom in inputs)
        elif any(atom.type.size >= result.type.size for atom in wide):
            source = max(map(self.wide.__getitem__, wide))  # A stored bias or mask changes nothing.
        else:
            source = max(self.wide.get(atom, self._held(atom)) for atom in inputs)
        if result.type.size >= _WIDENING * source and name != "windows":
            self.wide[result] = source

    def _inner_equations(self) -> set[Equation]:
        """Those that touch wide arrays, and those on the way from a row's total back to one."""
        inner: set[Equation] = set()
        totals: set[Atom] = set()
        for result, equation in self.makers.items():
            others = [atom for atom in equation.inputs if atom not in totals]
            if any(atom in self.wide for atom in (result, *equation.inputs)):
                inner.add(equation)
            elif len(others) == len(equation.inputs) or not all(map(self._is_uniform, others)):
                continue
            if result not in self.wide and equation.primitive.name != "dot":
                totals.add(result)
        for equation in reversed(self.makers.values()):
            if equation in inner:
                inner.update(self.makers[atom] for atom in equation.inputs if atom in totals)
        return inner

    def _is_uniform(self, atom: Atom) -> bool:
        maker = self.makers.get(atom)
        is_broadcast = maker is not None and maker.primitive.name == "broadcast"
        return (maker.inputs[0] if maker and is_broadcast else atom).type.size == 1

    def _stays_inside(self, atom: Atom) -> bool:
        """Whether an inner equation that reads `atom` is in one chain with that which makes it."""
        maker = self.makers.get(atom)
        if maker is None or maker not in self.inner:
            return atom in self.repeated
        return atom in self.wide or maker.primitive.name != "dot"

    def exits(self) -> dict[int, list[Var]]:
        """By their level: how many exits lie on the longest way to each, from the inputs."""
        levels: dict[Atom, int] = defaultdict(int)
        leaving, effects = set(self.program.outputs), 0
        for equation in self.program.equations:
            level = effects if equation.effects else 0
            for atom in equation.inputs:
                stays = equation in self.inner and self._stays_inside(atom)
                leaves = not stays and self.makers.get(atom) in self.inner
                level = max(level, levels[atom] + leaves)
                leaving.update([atom] * leaves)
            levels.update(dict.fromkeys(equation.outputs, level))
            effects = level if equation.effects else effects
        found = defaultdict(list)
        for atom, maker in self.makers.items():
            if atom in leaving and maker in self.inner:
                found[levels[atom]].append(maker.outputs[0])
        return found

    def behind(self, exit: Var) -> set[Equation]:
        """The equations that make an exit from narrow arrays, or the nearest of them."""
        found, pending = {self.makers[exit]}, [self.makers[exit]]
        while pending and len(found) < _LONGEST:
            fresh = [self.makers[x] for x in pending.pop().inputs if self._stays_inside(x)]
            pending += [each for each in dict.fromkeys(fresh) if each not in found]
            found.update(fresh)
        return found


def chains_of(program: Program) -> list[Chain]:
    """Each chain may stand for the equations that make its exits, without making a cycle."""
    survey, chains = _Survey(program), []
    order = {equation: number for number, equation in enumerate(program.equations)}
    for exits in survey.exits().values():
        groups: list[set[Equation]] = []
        for behind in map(survey.behind, exits):
            if len(behind) >= _LONGEST:
                return []
            sharing = [group for group in groups if not group.isdisjoint(behind)]
            groups = [group for group in groups if group.isdisjoint(behind)]
            groups.append(behind.union(*sharing))
        for group in groups:
            own = [var for var in exits if survey.makers[var] in group]
            chains.append(Chain(sorted(group, key=order.__getitem__), own))
    return chains
