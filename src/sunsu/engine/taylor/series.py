"""Power series whose coefficients are computed when they are first asked for.

Being lazy, a series can be defined by its own earlier coefficients, as the solution of y' = y x' is
for `exp`. The recurrences are those of Griewank and Walther, "Evaluating Derivatives", chapter 13.
"""

from collections.abc import Callable, Iterable

from sunsu.engine.core import Array, Tangent, Zero
from sunsu.engine.primitives.elementwise import add_tangents, divide, like, multiply, negate
from sunsu.engine.primitives.shape import broadcast_to

Product = Callable[[Array, Array], Array]


class Series:
    """`value + self[1] t + self[2] t**2 + ...`. `rule(k)` gives coefficient k, in rising order."""

    def __init__(self, value: Array, rule: Callable[[int], Tangent] | None = None) -> None:
        self.value, self.rule = value, rule
        self.known: list[Tangent] = [value]

    def __getitem__(self, order: int) -> Tangent:
        while len(self.known) <= order:
            self.known.append(self.rule(len(self.known)) if self.rule else self.zero)
        return self.known[order]

    @property
    def zero(self) -> Zero:
        return Zero(self.value.type.tangent())

    @property
    def is_constant(self) -> bool:
        return self.rule is None


def listed(value: Array, terms: Iterable[Tangent]) -> Series:
    """The polynomial with these coefficients after its first."""
    series, terms = Series(value), list(terms)
    if not all(isinstance(term, Zero) for term in terms):
        series.known += terms
        series.rule = lambda order: Zero(value.type.tangent())
    return series


def scaled(term: Tangent, factor: float) -> Tangent:
    return term if isinstance(term, Zero) or factor == 1 else multiply(term, like(term, factor))


def _sum(product: Product, pairs: Iterable[tuple[Tangent, Tangent]], total: Tangent) -> Tangent:
    for left, right in pairs:
        if not isinstance(left, Zero) and not isinstance(right, Zero):
            total = add_tangents(total, product(left, right))
    return total


def times(product: Product, left: Series, right: Series) -> Series:
    """The series of any product that is linear in each factor."""
    value = product(left.value, right.value)

    def rule(order: int) -> Tangent:
        pairs = ((left[i], right[order - i]) for i in range(order + 1))
        return _sum(product, pairs, Zero(value.type))

    return Series(value, rule)


def over(top: Series, bottom: Series) -> Series:
    """The quotient, which times `bottom` is `top`."""

    def rule(order: int) -> Tangent:
        pairs = ((bottom[i], quotient[order - i]) for i in range(1, order + 1))
        taken = _sum(multiply, pairs, quotient.zero)
        rest = top[order] if isinstance(taken, Zero) else add_tangents(top[order], negate(taken))
        if isinstance(rest, Zero):
            return quotient.zero
        return broadcast_to(divide(rest, bottom.value), quotient.value.shape)

    quotient = Series(divide(top.value, bottom.value), rule)
    return quotient
