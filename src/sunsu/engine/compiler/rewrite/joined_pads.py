"""Finds the sums of two padded arrays that only put them side by side.

The gradient of a roll or a split is such a sum. As a concatenation it needs no masks, and that of
a roll is a roll again.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine.core import Array
from sunsu.engine.primitives.shape import concatenate


class Padded(NamedTuple):
    """`part` with zeros before and after it, along one axis."""

    part: Array
    axis: int
    before: int
    after: int


def along_one_axis(part: Array, config: Sequence[tuple[int, int, int]]) -> Padded | None:
    """What a pad with zeros does, unless it crops, leaves gaps or extends several axes."""
    changed = [axis for axis, amounts in enumerate(config) if any(amounts)]
    if len(changed) != 1:
        return None
    before, after, gap = config[changed[0]]
    return None if gap or min(before, after) < 0 else Padded(part, changed[0], before, after)


def side_by_side(one: Padded | None, other: Padded | None) -> Array | None:
    """The sum of two arrays of one shape, if each has its part just where the other has zeros."""
    if one is None or other is None or one.axis != other.axis:
        return None
    first, last = (other, one) if one.before else (one, other)
    if first.before or last.after or first.part.shape[first.axis] != last.before:
        return None
    return concatenate(first.part, last.part, axis=first.axis)
