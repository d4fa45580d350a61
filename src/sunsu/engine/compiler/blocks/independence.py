"""Finds out whether the members of a batch stay apart all through a loop or a branch.

One axis of the carry is taken to hold the members. That spreads from variable to variable by the
ties of their equations, forwards and backwards, and fails at an equation that has no such tie.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine.compiler.blocks.ties import (
    SUMMED,
    Fact,
    Facts,
    Place,
    Tie,
    Zeros,
    fact_of,
    note_facts,
    summing_tie,
    ties_of,
)
from sunsu.engine.core import Atom, Equation, Literal, Program, Scan, While

HOLDERS = ("scan", "while", "cond")


class Division(NamedTuple):
    """How to cut an equation: its own tie, and those of the equations of its programs."""

    tie: Tie
    places: dict[Atom, int] = {}
    inner: "dict[Equation, Division]" = {}


class _Link(NamedTuple):
    """Variables of a holder's programs that stand for one value, and its slots outside."""

    atoms: list[Atom]
    operand: int | None = None
    result: int | None = None
    is_stacked: bool = False  # Whether the value outside has the steps as one more axis.

    def outside(self, place: Place) -> Place:
        return place if place is None or place == SUMMED else place + self.is_stacked


def _links(equation: Equation) -> list[_Link]:
    programs = list(equation.programs())
    inputs = [list[Atom](each) for each in zip(*(program.inputs for program in programs))]
    if equation.primitive.name == "cond":
        outputs = zip(*(program.outputs for program in programs))
        links = [_Link(list(atoms), result=slot) for slot, atoms in enumerate(outputs)]
        return links + [_Link(atoms, slot) for slot, atoms in enumerate(inputs, 1)]
    loop: Scan | While = equation.params["loop"]
    slots, outputs_of = loop.inputs(range(len(inputs))), loop.body.outputs
    ys = loop.outputs(range(len(outputs_of))).ys
    return [
        *(_Link([*inputs[slot], outputs_of[n]], slot, n) for n, slot in enumerate(slots.carry)),
        *(_Link(inputs[slot], slot, None, True) for slot in slots.xs),
        *(_Link([outputs_of[slot]], None, slot, True) for slot in ys),
        *(_Link(inputs[slot], slot) for slot in slots.constants),
    ]


def _running_flags(loop: While) -> Atom | None:
    """The part of the carry that says who still runs, if the others are left as they are.

    That is the form which `vmap` gives a loop. A block can then stop when its own members have.
    """
    tests = loop.condition.equations
    if len(tests) != 1 or tests[0].params.get("operation") != "bit_or":
        return None
    pairs = zip(loop.condition.inputs, loop.body.inputs)
    flags = next((own for tested, own in pairs if tested is tests[0].inputs[0]), None)
    if flags is None or flags.type.ndim != 1:
        return None
    makers: dict[Atom, Equation] = {v: each for each in loop.body.equations for v in each.outputs}

    def is_flags(atom: Atom) -> bool:
        is_reshaped = atom in makers and makers[atom].primitive.name == "reshape"
        is_column = flags.type.size in atom.type.shape
        return (makers[atom].inputs[0] if is_reshaped and is_column else atom) is flags

    def is_kept(old: Atom, new: Atom) -> bool:
        if new not in makers:
            return False
        name, operands = makers[new].primitive.name, makers[new].inputs
        if old is flags:
            return name == "bit_and" and flags in operands
        return name == "select" and is_flags(operands[0]) and operands[2] is old

    carry = loop.inputs(loop.body.inputs).carry
    return flags if flags in carry and all(map(is_kept, carry, loop.body.outputs)) else None


class _Search:
    """The places of `count` members in the programs of one holder."""

    def __init__(self, holder: Equation, count: int, outer: Facts) -> None:
        self.holder, self.count, self.links = holder, count, _links(holder)
        self.places: dict[Atom, int] = {}
        self.inner: dict[Equation, Division] = {}
        self.linked: dict[Atom, list[_Link]] = defaultdict(list)
        self.touching: dict[Atom, list[Equation]] = defaultdict(list)
        self.facts: dict[Atom, Fact] = {}
        self.nested: dict[Equation, Division | None] = {}
        for link in self.links:
            for atom in link.atoms:
                self.linked[atom].append(link)
            is_constant = link.operand is not None and link.result is None and not link.is_stacked
            fact = fact_of(holder.inputs[link.operand or 0], outer) if is_constant else None
            if fact is not None:
                self.facts.update(dict.fromkeys(link.atoms, fact))
        loop = holder.params.get("loop")
        self.flags = _running_flags(loop) if isinstance(loop, While) else None
        programs = holder.programs() if self.flags is None else [holder.params["loop"].body]
        for program in dict.fromkeys(programs):
            self._index(program)

    def _index(self, program: Program) -> None:
        note_facts(program, self.facts)
        for equation in program.equations:
            for atom in dict.fromkeys((*equation.inputs, *equation.outputs)):
                self.touching[atom].append(equation)

    def spread(self, start: Atom, axis: int, tried: set[tuple[Atom, int]]) -> None:
        """Place the members on this axis and wherever that leads, or else change nothing."""
        places, inner = len(self.places), len(self.inner)
        pending = [(start, axis)]
        while pending:
            atom, place = pending.pop()
            if self.places.get(atom) == place or place == SUMMED and self._is_zero(atom):
                continue
            fits = atom not in self.places and not isinstance(atom, Literal)
            if (atom, place) in tried or not fits or not self._visit(atom, place, pending):
                while len(self.places) > places:
                    tried.add(self.places.popitem())
                while len(self.inner) > inner:
                    self.inner.popitem()
                return

    def _is_zero(self, atom: Atom) -> bool:
        return isinstance(fact_of(atom, self.facts), Zeros)

    def _visit(self, atom: Atom, place: int, pending: list[tuple[Atom, int]]) -> bool:
        self.places[atom] = place
        pending += [(other, place) for link in self.linked[atom] for other in link.atoms]
        for equation in self.touching[atom]:
            if equation.primitive.name == "barrier":
                pairs = (p for p in zip(equation.inputs, equation.outputs) if atom in p)
                pending += [(other, place) for pair in pairs for other in pair]
            elif equation in self.inner:
                places = (p for a, p in slots(equation, self.inner[equation].tie) if a is atom)
                if any(each != place for each in places):
                    return False
            else:
                found = self._division(equation, atom, place)
                if found is not None:
                    self.inner[equation] = found
                    pending += [(a, p) for a, p in slots(equation, found.tie) if p is not None]
                elif place != SUMMED or atom not in equation.outputs:
                    return False
        return True

    def _division(self, equation: Equation, atom: Atom, place: int) -> Division | None:
        if equation.primitive.name in HOLDERS:
            if equation not in self.nested:
                self.nested[equation] = divide(equation, self.count, self.facts)
            return self.nested[equation]
        if place == SUMMED:
            return None if (tie := summing_tie(equation, atom)) is None else Division(tie)
        ties = ties_of(equation, self.facts)
        return next((Division(t) for t in ties if (atom, place) in slots(equation, t)), None)

    def is_consistent(self) -> bool:
        """Whether every equation that touches the members is cut, and cut where they are."""

        def agrees(atom: Atom, place: Place) -> bool:
            return self.places.get(atom) == place or place == SUMMED and self._is_zero(atom)

        touched = {each for atom in self.places for each in self.touching[atom]}
        if any(each.primitive.name != "barrier" for each in touched.difference(self.inner)):
            return False
        pairs = (pair for each, found in self.inner.items() for pair in slots(each, found.tie))
        return all(agrees(*pair) for pair in pairs) and self._may_stop_alone()

    def _may_stop_alone(self) -> bool:
        loop = self.holder.params.get("loop")
        if not isinstance(loop, While):
            return True
        if self.flags not in self.places:
            return loop.condition.outputs[0] not in self.places
        # The last values of anything shared would tell how long the slowest member ran.
        return all(self.places.get(x, SUMMED) >= 0 for x in loop.inputs(loop.body.inputs).carry)

    def tie(self) -> Tie:
        inputs: list[Place] = [None] * len(self.holder.inputs)
        outputs: list[Place] = [None] * len(self.holder.outputs)
        for link in self.links:
            found = (self.places[atom] for atom in link.atoms if atom in self.places)
            place = link.outside(next(found, None))
            for places, slot in ((inputs, link.operand), (outputs, link.result)):
                if slot is not None:
                    places[slot] = place
        return Tie(tuple(inputs), tuple(outputs))


def slots(equation: Equation, tie: Tie) -> list[tuple[Atom, Place]]:
    """Each operand and result with its place, but for an operand that is made anew."""
    atoms: Sequence[Atom] = (*equation.inputs, *equation.outputs)
    pairs = list(zip(atoms, tie.inputs + tie.outputs))
    if tie.numbering is not None:
        del pairs[tie.numbering]
    return pairs


def divide_steps(scan: Equation) -> Division:
    """How to cut a scan that has no carry, such as `lax.map`: its steps are the members."""
    operands = scan.params["loop"].inputs(scan.inputs)
    inputs = (None,) * len(operands.constants) + (0,) * len(operands.xs)
    return Division(Tie(inputs, (0,) * len(scan.outputs)))


def divide(holder: Equation, count: int, facts: Facts) -> Division | None:
    """How to cut a loop or a branch along axes of `count` members, if any such are independent."""
    search, tried = _Search(holder, count, facts), set[tuple[Atom, int]]()
    for link in search.links:
        for axis, extent in enumerate(link.atoms[0].type.shape):
            if extent == count and link.atoms[0] not in search.places:
                search.spread(link.atoms[0], axis, tried)
    if not search.places or not search.is_consistent():
        return None
    return Division(search.tie(), search.places, search.inner)
