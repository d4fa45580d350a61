"""The parameters of `scan`, `while` and `cond`, as records that name the parts of a flat list.

An equation has one list of operands and one of results. A record cuts anything that runs parallel
to those lists (arrays, types, flags, variables) into named groups, so no other code counts.
"""

import itertools
from collections.abc import Iterable, Sequence, Sized
from typing import Generic, NamedTuple, TypeVar

from sunsu.engine.core.program import Program
from sunsu.engine.core.types import ArrayType

T = TypeVar("T")


def cut(items: Sequence[T], *counts: int) -> list[list[T]]:
    """Consecutive groups of these sizes, and then one of the rest."""
    bounds = [0, *itertools.accumulate(counts), len(items)]
    return [list(items[start:stop]) for start, stop in itertools.pairwise(bounds)]


class LoopInputs(NamedTuple, Generic[T]):
    """Something for each operand of a loop, or each input of its body. Only a scan has `xs`."""

    constants: Sequence[T]
    carry: Sequence[T]
    xs: Sequence[T] = ()

    def flat(self) -> tuple[T, ...]:
        return (*self.constants, *self.carry, *self.xs)

    def where(self, flags: "LoopInputs[bool]", wanted: bool = True) -> "LoopInputs[T]":
        """The items whose flag is `wanted`."""

        def chosen(items: Iterable[T], group: Iterable[bool]) -> list[T]:
            return [item for item, flag in zip(items, group, strict=True) if flag == wanted]

        return LoopInputs(*map(chosen, self, flags))


class LoopOutputs(NamedTuple, Generic[T]):
    """Something for each result of a loop, or each output of its body. Only a scan has `ys`."""

    carry: Sequence[T]
    ys: Sequence[T] = ()

    def flat(self) -> tuple[T, ...]:
        return (*self.carry, *self.ys)


class Scan(NamedTuple):
    """A loop of known length. `body` is `(*constants, *carry, *x) -> (*carry, *y)`."""

    body: Program
    length: int
    reverse: bool
    constant_count: int
    carry_count: int

    def inputs(self, items: Sequence[T]) -> LoopInputs[T]:
        return LoopInputs(*cut(items, self.constant_count, self.carry_count))

    def outputs(self, items: Sequence[T]) -> LoopOutputs[T]:
        return LoopOutputs(*cut(items, self.carry_count))

    @property
    def types(self) -> LoopInputs[ArrayType]:
        """What one step takes."""
        return self.inputs(self.body.input_types)

    def with_body(self, body: Program, constants: Sized, carry: Sized) -> "Scan":
        """The same steps with a body that takes groups like these."""
        return Scan(body, self.length, self.reverse, len(constants), len(carry))


class While(NamedTuple):
    """A loop that runs while `condition` holds. Both programs take `(*constants, *carry)`."""

    condition: Program
    body: Program
    constant_count: int

    def inputs(self, items: Sequence[T]) -> LoopInputs[T]:
        return LoopInputs(*cut(items, self.constant_count))

    def outputs(self, items: Sequence[T]) -> LoopOutputs[T]:
        return LoopOutputs(list(items))

    @property
    def types(self) -> LoopInputs[ArrayType]:
        """What one step takes."""
        return self.inputs(self.body.input_types)


class CondInputs(NamedTuple, Generic[T]):
    """Something for each operand of a `cond`."""

    selector: T
    operands: tuple[T, ...]

    def flat(self) -> tuple[T, ...]:
        return (self.selector, *self.operands)


class Cond(NamedTuple):
    """A choice among `branches`, which all take the same operands and give the same types."""

    branches: tuple[Program, ...]

    def inputs(self, items: Sequence[T]) -> CondInputs[T]:
        selector, *operands = items
        return CondInputs(selector, tuple(operands))

    def chosen(self, selector: int) -> Program:
        """The branch that runs. A selector out of range stands for the nearest end."""
        return self.branches[max(0, min(selector, len(self.branches) - 1))]
