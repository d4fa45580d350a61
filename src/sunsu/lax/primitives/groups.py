"""`jax._src.flattree`: flat lists with a structure, such as the operands of `scan_p`."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sunsu.engine.base.trees import PyTreeDef, tree_flatten
from sunsu.engine.core import PyTree


@dataclass(frozen=True, repr=False)
class FlatTree:
    """Nested groups of values. Its length and its iteration are those of the values."""

    parts: tuple[object, ...]
    tree: PyTreeDef | None = None  # For one that `flatten` made, whose parts are all leaves.

    def __iter__(self) -> Iterator[object]:
        for part in self.parts:
            yield from part if isinstance(part, FlatTree) else (part,)

    def __len__(self) -> int:
        return len(self.vals)

    @property
    def vals(self) -> list[object]:
        return list(iter(self))

    def unpack(self) -> tuple["FlatTree", ...]:
        """The outermost groups."""
        return tuple(each if isinstance(each, FlatTree) else pack([each]) for each in self.parts)

    def update(self, new_vals: Iterable[object]) -> "FlatTree":
        """The same groups with other values."""
        given = iter(new_vals)
        parts = tuple(
            part.update(itertools.islice(given, len(part)))
            if isinstance(part, FlatTree)
            else next(given)
            for part in self.parts
        )
        return FlatTree(parts, self.tree)

    def map(self, f: Callable[[PyTree], object]) -> "FlatTree":
        return self.update(map(f, self))

    def unflatten(self) -> PyTree:
        """The pytree of the values. A group is a tuple."""
        parts = [part.unflatten() if isinstance(part, FlatTree) else part for part in self.parts]
        return tuple(parts) if self.tree is None else self.tree.unflatten(parts)

    def __repr__(self) -> str:
        return repr(self.parts)


def pack(tree: Iterable[object]) -> FlatTree:
    """One group of these groups or values."""
    return FlatTree(tuple(tree))


def flatten(tree: PyTree, is_leaf: Callable[[object], bool] | None = None) -> FlatTree:
    """The leaves of a pytree, with its structure."""
    leaves, structure = tree_flatten(tree, is_leaf)
    return FlatTree(tuple(leaves), structure)


def nones(n: int) -> FlatTree:
    """A group that only has a size."""
    return FlatTree((None,) * n)
