"""Types that say for themselves how `vmap` takes one example out of them, and stacks examples."""

from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine.base.trees import broadcast_prefix, tree_flatten, tree_leaves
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
    if type(value) is int or isinstance(value, Leafwise):
        return True
    return any(type(value) is each.spec_type for each in MAPPABLE.values())


class Leafwise:
    """An entry of an option such as `in_axes`, which gives each array of its value another."""

    def entries(self, value: PyTree, is_result: bool) -> Sequence[object]:
        """An entry for each leaf of `value`."""
        raise NotImplementedError


def entries_of_leaves(option: PyTree, value: PyTree, is_result: bool) -> list[PyTree]:
    """For each leaf of `value`, its entry in an option that is a prefix of it. None is an entry."""
    found = broadcast_prefix(option, value, lambda entry: entry is None)
    if not any(isinstance(entry, Leafwise) for entry in found):
        return found
    (entries, prefix), found = tree_flatten(option, lambda entry: entry is None), []
    for entry, part in zip(entries, prefix.flatten_up_to(value)):
        is_shared = not isinstance(entry, Leafwise)
        found += [entry] * len(tree_leaves(part)) if is_shared else entry.entries(part, is_result)
    return found
