"""`jax._src.util`: the list helpers that interpreters of jaxprs are written with."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from sunsu.engine.transforms.flags import merge as merge_lists
from sunsu.engine.transforms.flags import partition as partition_list

__all__ = ["merge_lists", "partition_list", "safe_map", "safe_zip", "split_list", "unzip2"]

Item = TypeVar("Item")
Other = TypeVar("Other")


def safe_zip(*iterables: Iterable[Item]) -> list[tuple[Item, ...]]:
    """`zip` as a list. The arguments must have one length."""
    return list(zip(*iterables, strict=True))


def safe_map(function: Callable[..., Item], *iterables: Iterable[object]) -> list[Item]:
    """`map` as a list. The arguments must have one length."""
    return [function(*items) for items in safe_zip(*iterables)]


def unzip2(pairs: Iterable[tuple[Item, Other]]) -> tuple[tuple[Item, ...], tuple[Other, ...]]:
    """The first items, and the second."""
    listed = list(pairs)
    return tuple(first for first, _ in listed), tuple(second for _, second in listed)


def split_list(items: Sequence[Item], lengths: Sequence[int]) -> list[list[Item]]:
    """Lists of these lengths, and one more with the rest."""
    remaining = iter(items)
    return [list(itertools.islice(remaining, length)) for length in (*lengths, None)]
