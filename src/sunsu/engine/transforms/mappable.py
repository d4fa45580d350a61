"""Types that say for themselves how `vmap` takes one example out of them, and stacks examples."""

from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine.base.trees import tree_flatten
from sunsu.engine.core import PyTree, Rule


class Mappable(NamedTuple):
    """The rules of one type. What stands for its axis is an instance of `spec_type`.

    Attributes:
        to_elt: `(take, get_index, value, spec) -> example`. `take(array, axis)` is an example of
            an array, and `get_index()` the example's position.
        from_elt: `(stack, size, example, spec) -> value`, given `stack(size, array, axis)`.
    """

    spec_type: type
    to_elt: Rule
    from_elt: Rule


MAPPABLE: dict[type, Mappable] = {}


class Boxed:
    """A value of such a type, as one leaf even if the type is a pytree."""

    def __init__(self, value: object) -> None:
        self.value, self.rules = value, MAPPABLE[type(value)]


def box(value: PyTree) -> PyTree:
    """`value`, with a box around each part that has rules."""
    if not MAPPABLE:
        return value
    leaves, tree = tree_flatten(value, lambda node: type(node) in MAPPABLE)
    if MAPPABLE.keys().isdisjoint(map(type, leaves)):
        return value
    return tree.unflatten([Boxed(leaf) if type(leaf) in MAPPABLE else leaf for leaf in leaves])


def boxed_size(leaves: Sequence[object], axes: Sequence[object]) -> int | None:
    """The number of examples, if a boxed value is mapped over an axis of its `shape`."""
    for leaf, axis in zip(leaves, axes):
        if isinstance(leaf, Boxed) and isinstance(axis, int) and hasattr(leaf.value, "shape"):
            return leaf.value.shape[axis]
    return None


def is_axis(value: object) -> bool:
    """Whether `value` can be a leaf of `in_axes` or `out_axes`."""
    return type(value) is int or any(type(value) is each.spec_type for each in MAPPABLE.values())
