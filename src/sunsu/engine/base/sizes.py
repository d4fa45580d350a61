"""Arithmetic on sizes that is right for integers and for symbolic dimensions alike.

A symbolic dimension acts as an integer wherever the answer is the same for all of its values, and
is annotated as one. Python's `max`, `min` and `range` would compare or convert it, so code that
decides a shape uses these functions in their place. `engine/symbolic/` has the dimensions.
"""

import operator
from collections.abc import Sequence
from typing import Any

from sunsu.engine.base.dtypes import DType
from sunsu.engine.base.errors import InconclusiveDimensionOperation


class SymbolicSize:
    """What the engine knows of a symbolic dimension, without importing it."""

    __slots__ = ()

    def as_scalar(self, dtype: DType, weak: bool) -> Any:
        """The value that the dimension will have, as a traced array."""
        raise NotImplementedError

    def extreme(self, name: str, other: int) -> int:
        """The "max" or the "min" of this size and another."""
        raise NotImplementedError


def is_symbolic_dim(p: object) -> bool:
    """Whether `p` is a symbolic dimension, as opposed to a number."""
    return isinstance(p, SymbolicSize)


def as_size(value: Any) -> int:
    """`operator.index`, which also lets a symbolic dimension pass."""
    size: Any = value if isinstance(value, SymbolicSize) else operator.index(value)
    return size


def max_dim(d1: int, d2: int) -> int:
    """The larger of two sizes. It is an expression if that depends on their variables."""
    if isinstance(d1, SymbolicSize):
        return d1.extreme("max", d2)
    return d2.extreme("max", d1) if isinstance(d2, SymbolicSize) else max(d1, d2)


def min_dim(d1: int, d2: int) -> int:
    """The smaller of two sizes. It is an expression if that depends on their variables."""
    if isinstance(d1, SymbolicSize):
        return d1.extreme("min", d2)
    return d2.extreme("min", d1) if isinstance(d2, SymbolicSize) else min(d1, d2)


def surely_at_least(size: int, bound: int) -> bool:
    """Whether `size >= bound` for certain. It is for choosing among methods that are all right."""
    try:
        return size >= bound
    except InconclusiveDimensionOperation:
        return False


def typical_size(size: int) -> int:
    """A number by which to weigh costs or to count uses. It must never decide a shape."""
    return 8 if isinstance(size, SymbolicSize) else size


def any_negative(sizes: Sequence[int]) -> bool:
    """Whether one of `sizes` is below zero. Unlike `min`, it compares none with another."""
    for size in sizes:  # noqa: SIM110, as a generator takes twice as long.
        if size < 0:
            return True
    return False


def step_count(start: int, stop: int, step: int) -> int:
    """`len(range(start, stop, step))`."""
    if step < 0:
        start, stop, step = stop, start, -step
    return max_dim(0, (stop - start + step - 1) // step)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape to which these broadcast, or a ValueError."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise ValueError(f"Incompatible shapes for broadcasting: {list(shapes)}.")
    return tuple(result)
