"""Adds an array that is zero but for a few updates, in time proportional to the updates.

The gradient of indexing is such an array. In a loop, adding all of it to a total at each step would
make the time quadratic.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from sunsu.engine.core import Array, Shape
from sunsu.engine.primitives import elementwise, indexing

_MOST_UPDATES = 8
_SPARSITY = 8  # An array with fewer elements than this for each updated one is added whole.


class Update(NamedTuple):
    """The operands of a scatter that adds."""

    values: Array
    starts: tuple[Array, ...]
    axes: Shape
    mode: str
    unique: bool

    def scatter(self, array: Array, values: Array, combine: str) -> Array:
        options = {"axes": self.axes, "mode": self.mode, "unique": self.unique}
        return indexing.scatter(array, values, *self.starts, combine=combine, **options)

    def gather(self, array: Array) -> Array:
        sizes = self.values.shape[self.values.ndim - array.ndim :]
        return indexing.gather(array, *self.starts, axes=self.axes, sizes=sizes, mode=self.mode)

    def may_collide(self, rank: int) -> bool:
        return not self.unique and math.prod(self.values.shape[: self.values.ndim - rank]) > 1


class Sparse(NamedTuple):
    """Zeros with `updates`. `replay` makes the same additions, in order, to another array."""

    updates: tuple[Update, ...] = ()
    replay: Callable[[Array], Array] = lambda array: array

    def then(self, update: Update) -> "Sparse":
        def replay(array: Array) -> Array:
            return update.scatter(self.replay(array), update.values, "add")

        return Sparse((*self.updates, update), replay)

    def plus(self, other: "Sparse") -> "Sparse":
        return Sparse(self.updates + other.updates, lambda x: other.added_to(self.replay(x)))

    @property
    def is_short(self) -> bool:
        return len(self.updates) <= _MOST_UPDATES

    def _may_go_singly(self, total: Array) -> bool:
        """Whether adding the values to `total` one by one rounds about as adding their sum does.

        A large total would swallow each of many small values, although their sum counts. In 16
        bits even two are too many.
        """
        collides = any(update.may_collide(total.ndim) for update in self.updates)
        rounds_alike = not collides and (len(self.updates) == 1 or total.dtype.itemsize > 2)
        return rounds_alike or total.type.kind not in "fc"

    def is_worth_adding_to(self, total: Array) -> bool:
        few = _SPARSITY * sum(update.values.size for update in self.updates) <= total.size
        return bool(self.updates) and (few or self._may_go_singly(total))

    def added_to(self, total: Array) -> Array:
        if self._may_go_singly(total):
            return self.replay(total)
        # Make the sums in the very places that they are for, and then add what was there.
        before = [update.gather(total) for update in self.updates]
        for update in self.updates:
            total = update.scatter(total, elementwise.zeros(update.values.type), "set")
        total = self.replay(total)
        after = [elementwise.add(old, u.gather(total)) for old, u in zip(before, self.updates)]
        for update, values in zip(self.updates, after):
            total = update.scatter(total, values, "set")
        return total
