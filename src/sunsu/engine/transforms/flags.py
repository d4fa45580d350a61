"""Flags say which items of a list are nonzero, unknown, linear or batched."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from sunsu.engine.core import Array, ArrayType, Flags, Operand, Tangent, Zero

T = TypeVar("T")
U = TypeVar("U")


def pick(flags: Iterable[bool], items: Iterable[T]) -> list[T]:
    """The flagged items."""
    return list(itertools.compress(items, flags))


def partition(flags: Sequence[bool], items: Sequence[T]) -> tuple[list[T], list[T]]:
    """The unflagged items, and the flagged ones."""
    return pick(invert(flags), items), pick(flags, items)


def merge(flags: Iterable[bool], unflagged: Iterable[T], flagged: Iterable[U]) -> list[T | U]:
    """Undo `partition`."""
    first, second = iter(unflagged), iter(flagged)
    return [next(second) if flag else next(first) for flag in flags]


def invert(flags: Iterable[bool]) -> Flags:
    """Flag what was not flagged."""
    return tuple(not flag for flag in flags)


def either(first: Iterable[bool], second: Iterable[bool]) -> Flags:
    """Flag what either of the two flags."""
    return tuple(a or b for a, b in zip(first, second, strict=True))


def fixpoint(step: Callable[[Flags], Sequence[bool]], flags: Sequence[bool]) -> Flags:
    """Add to `flags` all that `step` flags, until it adds nothing.

    A loop's carry needs this: what one iteration makes nonzero, unknown or batched, the next
    receives so. Flags are only ever added, so the search ends.
    """
    flags = tuple(flags)
    while (wider := either(flags, step(flags))) != flags:
        flags = wider
    return flags


def nonzero(tangents: Iterable[object]) -> Flags:
    """Flag the tangents that are arrays."""
    return tuple(tangent is not None and not isinstance(tangent, Zero) for tangent in tangents)


def arrays_among(tangents: Iterable[Tangent | Operand | None]) -> list[Array]:
    """The tangents that `nonzero` flags, or the operands that are not `Linear`."""
    return [tangent for tangent in tangents if isinstance(tangent, Array)]


def with_zeros(
    flags: Iterable[bool], tangents: Iterable[Array], types: Iterable[ArrayType]
) -> list[Tangent]:
    """One tangent for each of `types`: the next of `tangents` where flagged, otherwise `Zero`."""
    given = iter(tangents)
    pairs = zip(flags, types, strict=True)
    return [next(given) if flag else Zero(each.tangent()) for flag, each in pairs]
