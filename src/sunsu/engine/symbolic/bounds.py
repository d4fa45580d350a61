"""The least and the greatest value of a polynomial, as far as they can be proved.

Each monomial is taken as an unknown of its own. What it means becomes linear *facts*, which are
polynomials that are never negative, and Fourier-Motzkin elimination with rounding to integers
combines them (Schrijver, "Theory of Linear and Integer Programming", 12.2 and 23.1). Leaving out a
fact only loosens a bound, so the limits on the work never make an answer wrong.
"""

import collections
import itertools
import math
from collections.abc import Iterable, Sequence

from sunsu.engine.symbolic import polynomials
from sunsu.engine.symbolic.polynomials import (
    Factor,
    Monomial,
    Polynomial,
    alone,
    multiply,
    number,
    scale,
    subtract,
)

_MOST_SPLITS = 4  # Each `max` or `min` that is taken case by case doubles the work.
_MOST_FACTS = 200
_GOAL: Monomial = (Factor(""),)  # The unknown whose bound is wanted. No variable has this name.
_ONE = number(1)


class Prover:
    """Finds bounds, given that variables are at least 1 and that `constraints` are not negative."""

    def __init__(self, constraints: Sequence[Polynomial] = ()) -> None:
        self._lowest: dict[Polynomial, float] = {}
        # Explaining a constraint must not rely on that constraint.
        self._given = [*constraints, *Prover().facts_about(constraints)] if constraints else []

    def lowest(self, polynomial: Polynomial) -> float:
        """A lower bound: an integer, minus infinity, or infinity if the constraints conflict."""
        if (value := polynomials.as_number(polynomial)) is not None:
            return value
        if polynomial not in self._lowest:
            goal = subtract(alone(*_GOAL), polynomial)
            facts = [goal, *self._given, *self.facts_about([polynomial])]
            cases = itertools.product(*_alternatives(polynomial))
            self._lowest[polynomial] = min(_least_goal([*facts, *case]) for case in cases)
        return self._lowest[polynomial]

    def highest(self, polynomial: Polynomial) -> float:
        return -self.lowest(scale(polynomial, -1))

    def facts_about(self, subjects: Iterable[Polynomial]) -> list[Polynomial]:
        """What follows from the meaning of each monomial in `subjects`, and in those facts."""
        facts: list[Polynomial] = []
        pending, seen = list(subjects), set[Monomial]()
        while pending:
            for monomial, _ in pending.pop():
                if monomial and monomial not in seen:
                    seen.add(monomial)
                    is_product = len(monomial) > 1
                    found = self._of_product(monomial) if is_product else self._of(monomial[0])
                    facts += found
                    pending += found
        return facts

    def _margins(self, polynomial: Polynomial) -> list[Polynomial]:
        """How far the polynomial is from each of its finite bounds."""
        sides = [(side, self.lowest(side)) for side in (polynomial, scale(polynomial, -1))]
        return [subtract(side, number(int(low))) for side, low in sides if math.isfinite(low)]

    def _of_product(self, monomial: Monomial) -> list[Polynomial]:
        """McCormick's inequalities: a product of two margins is not negative either."""
        facts: list[Polynomial] = []
        for position, factor in enumerate(monomial):
            rest = alone(*monomial[:position], *monomial[position + 1 :])
            pairs = itertools.product(self._margins(alone(factor)), self._margins(rest))
            facts += itertools.starmap(multiply, pairs)
        return facts

    def _of(self, factor: Factor) -> list[Polynomial]:
        value = alone(factor)
        if not factor.operands:
            return [subtract(value, _ONE)]
        if factor.name in ("max", "min"):
            return [_excess(factor, operand) for operand in factor.operands]
        dividend, divisor = factor.operands
        if self.lowest(divisor) < 1:
            return []
        shrinks = [value, subtract(dividend, value)] if self.lowest(dividend) >= 0 else []
        if polynomials.as_number(divisor) is None:
            return shrinks + [value, subtract(divisor, value, _ONE)] * (factor.name == "mod")
        rest = subtract(dividend, multiply(divisor, alone(Factor("floordiv", factor.operands))))
        if factor.name == "mod":
            return [subtract(rest, value), subtract(value, rest)]
        return [rest, subtract(divisor, rest, _ONE)]


def _excess(extreme: Factor, operand: Polynomial) -> Polynomial:
    """How far a `max` is above one of its operands, or a `min` below."""
    return scale(subtract(alone(extreme), operand), 1 if extreme.name == "max" else -1)


def _alternatives(polynomial: Polynomial) -> list[list[Polynomial]]:
    """For each `max` and `min`, two facts of which one holds: it equals that operand."""
    factors = dict.fromkeys(polynomials.factors_in(polynomial))
    extremes = [each for each in factors if each.operands and each.name in ("max", "min")]
    return [
        [scale(_excess(extreme, operand), -1) for operand in extreme.operands]
        for extreme in extremes[:_MOST_SPLITS]
    ]


def _tightened(fact: Polynomial) -> Polynomial:
    """The same fact without a common divisor. Unknowns are integers, so its constant rounds."""
    divisor = math.gcd(*(coefficient for monomial, coefficient in fact if monomial)) or 1
    return tuple((monomial, c // divisor) for monomial, c in fact if c // divisor)


def _cheapest_unknown(facts: Sequence[Polynomial]) -> Monomial | None:
    """The unknown whose elimination makes the fewest new facts."""
    signs = collections.Counter((monomial, c > 0) for fact in facts for monomial, c in fact)
    unknowns = (monomial for monomial, _ in signs if monomial not in ((), _GOAL))
    return min(unknowns, key=lambda each: signs[each, True] * signs[each, False], default=None)


def _least_goal(facts: Sequence[Polynomial]) -> float:
    facts = list(map(_tightened, facts))
    while (unknown := _cheapest_unknown(facts)) is not None:
        weighted = [(fact, dict(fact).get(unknown, 0)) for fact in facts]
        combined = [
            _tightened(polynomials.add(scale(lower, -b), scale(upper, a)))
            for lower, a in weighted
            if a > 0
            for upper, b in weighted
            if b < 0
        ]
        untouched = [fact for fact, weight in weighted if not weight]
        facts = list(dict.fromkeys(untouched + combined))[:_MOST_FACTS]
    if any((polynomials.as_number(fact) or 0) < 0 for fact in facts):
        return math.inf
    limits = (-terms.get((), 0) for terms in map(dict, facts) if _GOAL in terms)
    return max(limits, default=-math.inf)
