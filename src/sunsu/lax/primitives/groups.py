"""`jax._src.flattree`: how the parameters of `scan_p` divide its operands and its results."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class FlatTree:
    """Nested groups of values. Its length and its iteration are those of the values."""

    parts: tuple[object, ...]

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
        return pack(
            part.update(itertools.islice(given, len(part)))
            if isinstance(part, FlatTree)
            else next(given)
            for part in self.parts
        )

    def __repr__(self) -> str:
        return repr(self.parts)


def pack(tree: Iterable[object]) -> FlatTree:
    """One group of these groups or values."""
    return FlatTree(tuple(tree))


def nones(n: int) -> FlatTree:
    """A group that only has a size."""
    return FlatTree((None,) * n)
