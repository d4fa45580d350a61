"""A pytree's structure as plain data: a list of its nodes, each parent before its children.

Nothing here recurses over the tree, so a file cannot exhaust the stack.
"""

import json
from collections import OrderedDict, defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sunsu.engine.base.trees import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey
from sunsu.engine.base.trees.registry import registration_of
from sunsu.engine.core import PyTree
from sunsu.storage import static

Record: TypeAlias = dict[str, Any]  # One node. Its "kind" says what else it holds.

_CONTAINERS = ("dict", "list", "tuple", "none")
_BUILT_IN = (dict, list, tuple, type(None), OrderedDict, defaultdict)


class Place(NamedTuple):
    """Where a node is, as the keys and positions that lead to it."""

    path: tuple[object, ...]

    @property
    def identity(self) -> str:
        return json.dumps(static.describe(self.path))

    @property
    def name(self) -> str:
        """Such as `layers.0.weight`, which is how other tools name tensors."""
        return ".".join(map(str, self.path)).encode(errors="backslashreplace").decode()

    def __str__(self) -> str:
        return "tree" + "".join(f"[{key!r}]" for key in self.path)


def unused(name: str, taken: Container[object]) -> str:
    """`name`, with a number after it if it is taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}#{number}"
    return candidate


def _is_plain(key: object) -> bool:
    if type(key) is tuple:
        return all(map(_is_plain, key))
    return key is None or type(key) in (str, int, float, bool, bytes)


def _label(entry: object) -> PyTree:
    match entry:
        case DictKey(key) | GetAttrKey(key) | SequenceKey(key) | FlattenedIndexKey(key):
            entry = key
    return entry.item() if isinstance(entry, np.generic) else entry


def _plain_keys(entries: Sequence[object]) -> list[PyTree]:
    """Distinct keys that need no class of the user's. Any other key becomes its text."""
    keys = list(map(_label, entries))
    reserved, taken = set(filter(_is_plain, keys)), set()
    for position, key in enumerate(keys):
        if not _is_plain(key) or key in taken or key != key:
            keys[position] = unused(static.stable_text(key), reserved)
            reserved.add(keys[position])
        taken.add(keys[position])
    return keys


def opened(node: PyTree) -> tuple[Record, list[PyTree]] | None:
    """The record and the children of a container, or None for a leaf."""
    kind = type(node)
    rules = registration_of(kind)
    if rules is None:
        return None
    keyed, data = rules.to_keyed_iter(node)
    pairs = list(keyed)
    keys = _plain_keys([entry for entry, _ in pairs])
    numbered = all(isinstance(entry, SequenceKey | FlattenedIndexKey) for entry, _ in pairs)
    record: Record
    if node is None:
        record = {"kind": "none"}
    elif numbered and keys == list(range(len(keys))) and not isinstance(node, dict):
        record = {"kind": "tuple" if isinstance(node, tuple) else "list", "length": len(keys)}
    else:
        record = {"kind": "dict", "keys": list(map(static.describe, keys))}
    if kind not in _BUILT_IN and data is not kind:  # A named tuple's static data is its class.
        record |= {"class": kind.__name__, "static": static.describe(data)}
    return record, [child for _, child in pairs]


def nodes(tree: PyTree) -> Iterator[tuple[Place, Record | None, PyTree]]:
    """Every node of a finite tree, with its place and, unless it is a leaf, its record."""
    pending = [(Place(()), tree)]
    while pending:
        place, node = pending.pop()
        record, children = opened(node) or (None, [])
        yield place, record, node
        if record is not None:
            below = [Place((*place.path, key)) for key in keys_of(record)]
            pending.extend(reversed(list(zip(below, children))))


def is_leaf(record: Record) -> bool:
    return record["kind"] not in _CONTAINERS


def keys_of(record: Record) -> Sequence[object]:
    """The keys or positions of a node's children."""
    if record["kind"] == "dict":
        return list(map(static.plain, record["keys"]))
    return range(record["length"] if record["kind"] in ("list", "tuple") else 0)


def places(records: Sequence[Record]) -> list[Place]:
    """The place of each node. Raises ValueError unless the records make exactly one tree."""
    found, pending = [], [Place(())]
    for record in records:
        keys = keys_of(record)
        if not pending or len(keys) > len(records):
            raise ValueError("the nodes do not form a tree")
        found.append(pending.pop())
        pending.extend(Place((*found[-1].path, key)) for key in reversed(keys))
    if pending:
        raise ValueError("some nodes are missing")
    return found


def assembled(records: Sequence[Record], leaves: Sequence[object]) -> PyTree:
    """The tree of dicts, lists, tuples and None that has these leaves."""
    finished: list[PyTree] = []
    remaining = list(leaves)
    for record in reversed(records):
        keys, kind = keys_of(record), record["kind"]
        children = [finished.pop() for _ in keys]
        if is_leaf(record):
            finished.append(remaining.pop())
        elif kind == "dict":
            finished.append(dict(zip(keys, children)))
        else:
            finished.append({"list": children, "tuple": tuple(children), "none": None}[kind])
    return finished.pop()
