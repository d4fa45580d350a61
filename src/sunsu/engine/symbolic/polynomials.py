"""Polynomials with integer coefficients, in a normal form made of tuples.

A factor is a variable, or an operation that no polynomial expresses, such as `floordiv(b, 2)`.
"""

import collections
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from sunsu.engine.base.sizes import max_dim, min_dim


class Factor(NamedTuple):
    """A variable, or one of the `OPERATIONS` with its two operands."""

    name: str
    operands: tuple["Polynomial", ...] = ()


Monomial: TypeAlias = tuple[Factor, ...]  # In descending order. A power repeats its factor.
Term: TypeAlias = tuple[Monomial, int]
Polynomial: TypeAlias = tuple[Term, ...]  # Highest degree first. No coefficient is zero.

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": max_dim,
    "min": min_dim,
}


def collected(terms: Iterable[Term]) -> Polynomial:
    """The sum of these terms."""
    sums: dict[Monomial, int] = collections.defaultdict(int)
    for monomial, coefficient in terms:
        sums[monomial] += coefficient
    kept = (term for term in sums.items() if term[1])
    return tuple(sorted(kept, key=lambda term: (len(term[0]), term[0]), reverse=True))


def number(value: int) -> Polynomial:
    return (((), value),) if value else ()


def alone(*factors: Factor) -> Polynomial:
    """The product of these factors, which are in order."""
    return ((factors, 1),)


def as_number(polynomial: Polynomial) -> int | None:
    """The value of a polynomial that has no factors."""
    if not polynomial:
        return 0
    return None if polynomial[0][0] else polynomial[0][1]


def add(*parts: Polynomial) -> Polynomial:
    return collected(term for part in parts for term in part)


def scale(polynomial: Polynomial, by: int) -> Polynomial:
    return collected((monomial, coefficient * by) for monomial, coefficient in polynomial)


def subtract(first: Polynomial, *others: Polynomial) -> Polynomial:
    return add(first, scale(add(*others), -1))


def multiply(first: Polynomial, second: Polynomial) -> Polynomial:
    return collected(
        (tuple(sorted(left + right, reverse=True)), a * b)
        for left, a in first
        for right, b in second
    )


def term_quotient(term: Term, divisor: Term) -> Term | None:
    """`term / divisor`, if that is a term."""
    factors = list(term[0])
    for factor in divisor[0]:
        if factor not in factors:
            return None
        factors.remove(factor)
    return None if term[1] % divisor[1] else (tuple(factors), term[1] // divisor[1])


def exact_quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """The result of long division, if it leaves no remainder."""
    quotient = []
    while dividend:
        if (term := term_quotient(dividend[0], divisor[0])) is None:
            return None
        quotient.append(term)
        dividend = subtract(dividend, multiply((term,), divisor))
    return collected(quotient)


def factors_in(polynomial: Polynomial) -> Iterator[Factor]:
    """Every factor at any depth, each before those inside it."""
    for monomial, _ in polynomial:
        for factor in monomial:
            yield factor
            for operand in factor.operands:
                yield from factors_in(operand)


def variables_in(polynomial: Polynomial) -> set[str]:
    return {factor.name for factor in factors_in(polynomial) if not factor.operands}


def evaluate(polynomial: Polynomial, values: Mapping[str, int]) -> int:
    """The value for these values of the variables, which may be symbolic themselves."""
    total = 0
    for monomial, product in polynomial:
        for name, operands in monomial:
            known = [evaluate(operand, values) for operand in operands]
            product *= OPERATIONS[name](*known) if operands else values[name]
        total += product
    return total


def _term_text(monomial: Monomial, magnitude: int) -> str:
    parts = [str(magnitude)] if magnitude != 1 or not monomial else []
    for (name, operands), power in collections.Counter(reversed(monomial)).items():
        call = f"({', '.join(map(text, operands))})" if operands else ""
        parts.append(name + call + (f"^{power}" if power > 1 else ""))
    return "*".join(parts)


def text(polynomial: Polynomial) -> str:
    """The polynomial as `symbolic_shape` reads it."""
    terms = (f"{'-' if c < 0 else '+'} {_term_text(m, abs(c))}" for m, c in polynomial)
    return " ".join(terms).removeprefix("+ ") or "0"
