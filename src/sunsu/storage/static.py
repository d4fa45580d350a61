"""The static data of a registered class as JSON, and the data that a loaded node gets.

Plain data is stored whole, and is restored. Anything else is only described, since rebuilding it
would run code that the file chose. It comes from `like`, where it must have the same description.
"""

import dataclasses
import enum
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from sunsu.engine.base.trees import PyTreeDef
from sunsu.engine.core import ConcreteArray

# A JSON scalar stands for itself and a list for a tuple. A dict has one key, its kind.
Description: TypeAlias = Any

_SETS = {"set": set, "frozenset": frozenset}


def stable_text(value: object) -> str:
    """Text for a value that is the same in every process."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, frozenset):
        return "{" + ", ".join(sorted(map(stable_text, value))) + "}"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(stable_text, value)) + ")"
    return re.sub(" at 0x[0-9a-fA-F]+", "", repr(value))


def describe(value: object, parents: tuple[int, ...] = ()) -> Description:
    """A value as JSON. `parents` identifies the values that hold it, which it may hold in turn."""
    if id(value) in parents:
        return {"object": ["a cycle"]}

    def inner(part: object) -> Description:
        return describe(part, (*parents, id(value)))

    kind = type(value)
    match value:
        case None | int() | float() | str() if kind in (type(None), bool, int, float, str):
            return value
        case tuple() | list() if kind in (tuple, list):
            return list(map(inner, value)) if kind is tuple else {"list": list(map(inner, value))}
        case set() | frozenset() if kind in (set, frozenset):
            return {kind.__name__: sorted(map(inner, value), key=json.dumps)}
        case dict() if kind is dict:
            return {"dict": list(map(inner, value.items()))}
        case bytes() if kind is bytes:
            return {"bytes": value.hex()}
        case complex() if kind is complex:
            return {"complex": [value.real, value.imag]}
        case np.generic() if value.dtype.kind in "biufU" and type(value.item()) is not kind:
            return {"numpy": [value.dtype.str, value.item()]}
    if callable(value) and not isinstance(value, type):
        return {"function": getattr(value, "__name__", kind.__name__)}
    return {"object": [kind.__name__, inner(_contents(value))]}


def _contents(value: object) -> object:
    """What tells an object that is not plain data from others of its class."""
    match value:
        case type():
            return value.__name__
        case enum.Enum():
            return value.name
        case PyTreeDef():
            return value.node_data(), *value.children()
        case Mapping():
            return tuple(value.items())
        case tuple() | list():
            return tuple(value)
        case np.ndarray() | ConcreteArray() if value.dtype.kind in "biufcU":
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if dataclasses.is_dataclass(value):
        names = [each.name for each in dataclasses.fields(value) if each.compare]
        return tuple((name, getattr(value, name, None)) for name in names)
    if type(value).__repr__ is not object.__repr__:
        return stable_text(value)
    # A private integer is most often a cached hash or an identity, and differs between processes.
    fields = getattr(value, "__dict__", {}).items()
    return tuple(sorted((k, v) for k, v in fields if not (k[0] == "_" and type(v) is int)))


def same(first: Description, second: Description) -> bool:
    """Whether two descriptions agree. Unlike `==`, this tells 1 from 1.0, and equates NaNs."""
    return json.dumps(first) == json.dumps(second)


def plain(description: Description) -> object:
    """The value that is described. Raises ValueError unless it is plain data."""
    match description:
        case list():
            return tuple(map(plain, description))
        case {"list": parts}:
            return list(map(plain, parts))
        case {"set": parts} | {"frozenset": parts}:
            return _SETS[next(iter(description))](map(plain, parts))
        case {"dict": pairs}:
            return {plain(key): plain(value) for key, value in pairs}
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
        case {"numpy": [str(dtype), number]} if re.fullmatch(r"[<>|][biufU]\d{1,6}", dtype):
            return np.array(number, dtype)[()]
        case dict():
            raise ValueError("it is not plain data")
    return description


def _without_functions(description: Description) -> Description:
    if isinstance(description, list):
        return list(map(_without_functions, description))
    if isinstance(description, dict):
        return {
            kind: None if kind == "function" else _without_functions(parts)
            for kind, parts in description.items()
        }
    return description


def restored(stored: Description, value: object, any_function: bool) -> object:
    """`value`, with its plain parts as they were stored. Raises ValueError if others differ.

    With `any_function`, a function in `value` may stand where another was stored.
    """
    own = describe(value)
    if same(*map(_without_functions, (stored, own))) if any_function else same(stored, own):
        return value
    match value, stored:
        case tuple(), list() if type(value) is tuple and len(value) == len(stored):
            return tuple(restored(*pair, any_function) for pair in zip(stored, value))
        case list(), {"list": parts} if type(value) is list and len(value) == len(parts):
            return [restored(*pair, any_function) for pair in zip(parts, value)]
        case dict(), {"dict": pairs} if type(value) is dict and len(value) == len(pairs):
            items = (restored(*pair, any_function) for pair in zip(pairs, value.items()))
            return dict(item for item in items if isinstance(item, tuple))
    plain(own)  # What is not plain may mean more than its description shows.
    return plain(stored)
