"""Eager draws of any shape from a few compiled ones, as a shorter draw is the start of a longer."""

import collections
import math
from collections.abc import Callable
from typing import TypeAlias

from sunsu.engine.base.sizes import surely_at_least
from sunsu.engine.core import Array, ArrayLike, ArrayType, ConcreteArray, Shape

Compiled: TypeAlias = Callable[..., ConcreteArray]

# Above the last of these, compiling for the shape itself costs less than the waste.
_LENGTHS = (16, 256, 4096, 2**14, 2**16, 2**18, 2**20)
_FIRST_LENGTH = 4096  # It serves most of the shapes that a short program draws.
_LONGEST_BORROWED = 2**16
_WORTH_COMPILING = 2**21  # Drawing this many numbers takes about as long.
_MOST_BORROWINGS = 32  # So that a loop of short draws soon reaches its full speed.


class Draws:
    """One sampler at each length. A length is compiled once its callers have wasted as much."""

    def __init__(self, make: Callable[[int], Compiled]) -> None:
        self.make = make
        self.made: dict[int, Compiled] = {}
        self.wasted: collections.Counter[int] = collections.Counter()

    def _at_least(self, length: int) -> Compiled:
        longer = [each for each in list(self.made) if length < each <= _LONGEST_BORROWED]
        borrowed = min(longer, default=max(length, _FIRST_LENGTH))
        self.wasted[length] += max(borrowed, _WORTH_COMPILING // _MOST_BORROWINGS)
        if self.wasted[length] <= _WORTH_COMPILING:
            length = borrowed
        if length not in self.made:
            self.made[length] = self.make(length)
        return self.made[length]

    def cut_to(self, shape: Shape) -> Callable[..., Array] | None:
        """The draw of `shape`, or None if that is too large to be cut from another."""
        size, types = math.prod(shape), dict[ArrayType, ArrayType]()
        length = next((each for each in _LENGTHS if surely_at_least(each, size)), None)
        if length is None:
            return None

        def draw(*args: ArrayLike) -> Array:
            drawn = (self.made.get(length) or self._at_least(length))(*args)
            if drawn.type not in types:  # Legacy keys have a last axis of their own.
                types[drawn.type] = drawn.type.with_shape(shape + drawn.shape[1:])
            if (result_type := types[drawn.type]) is drawn.type:
                return drawn
            values = drawn.buffer[:size].copy()
            return ConcreteArray(
                result_type, values if len(shape) == 1 else values.reshape(result_type.shape)
            )

        return draw
