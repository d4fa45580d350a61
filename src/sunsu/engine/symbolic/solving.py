"""The values of dimension variables, from the shapes of the arguments of a call."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sunsu.engine.base.sizes import surely_at_least
from sunsu.engine.symbolic import polynomials
from sunsu.engine.symbolic.polynomials import Factor, Polynomial
from sunsu.engine.symbolic.scopes import SymbolicScope


class Match(NamedTuple):
    """A declared size, the size that was given for it, and where."""

    declared: Polynomial
    given: int
    place: str

    def __str__(self) -> str:
        return f"{self.place} is {self.given}, and was declared '{polynomials.text(self.declared)}'"


class Step(NamedTuple):
    """The match at `position` declares `coefficient * variable + rest`, and `rest` is known."""

    position: int
    variable: str
    coefficient: int
    rest: Polynomial


def steps(declared: Sequence[Polynomial]) -> Iterator[Step]:
    """An order in which the variables follow from these sizes. Those that do not are left out."""
    known: set[str] = set()
    while True:
        before = len(known)
        for position, polynomial in enumerate(declared):
            if len(unknown := polynomials.variables_in(polynomial) - known) == 1:
                name = unknown.pop()
                rest = dict(polynomial)
                coefficient = rest.pop((Factor(name),), 0)
                if coefficient and name not in polynomials.variables_in(tuple(rest.items())):
                    known.add(name)
                    yield Step(position, name, coefficient, tuple(rest.items()))
        if len(known) == before:
            return


def equalities(scope: SymbolicScope) -> list[Match]:
    """The scope's equalities, which can give a variable its value as an argument does."""
    found = (each for each in scope.constraints if each.is_equality)
    return [Match(each.difference, 0, f"the excess in '{each.text}'") for each in found]


def solve(matches: Sequence[Match], scope: SymbolicScope) -> Mapping[str, int]:
    """The value of each variable. A ValueError says why there is none."""
    matches, values = [*matches, *equalities(scope)], dict[str, int]()
    for position, name, coefficient, rest in steps([each.declared for each in matches]):
        match = matches[position]
        values[name], left_over = divmod(
            match.given - polynomials.evaluate(rest, values), coefficient
        )
        if left_over != 0:
            raise ValueError(f"{match}, which no whole '{name}' gives.")
        if not surely_at_least(values[name], 1):
            raise ValueError(f"{match}, but the dimension variable '{name}' must be at least 1.")
    found = ", ".join(f"{name} = {value}" for name, value in values.items())
    for text, difference, is_equality in scope.constraints:
        if polynomials.variables_in(difference) <= values.keys():
            excess = polynomials.evaluate(difference, values)
            if not (excess == 0 if is_equality else surely_at_least(excess, 0)):
                raise ValueError(f"the constraint '{text}' does not hold for {found}.")
    for match in matches:
        is_known = polynomials.variables_in(match.declared) <= values.keys()
        if is_known and polynomials.evaluate(match.declared, values) != match.given:
            raise ValueError(f"{match}{', with ' * bool(found)}{found}.")
    return values
