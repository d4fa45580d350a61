"""The arrays that objects hold, whoever wrote their classes, found without running any code.

A package's code is not stepped through. But an array that a program has as a constant was read,
and one that is no longer where it was has been replaced.
"""

import collections
import functools
import types
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from sunsu.engine.core import Array, ConcreteArray
from sunsu.engine.guards.bytecode import fields_read_by
from sunsu.engine.guards.paths import (
    Path,
    entries,
    follow,
    is_a,
    is_plain,
    is_users,
    module_name,
    own_fields,
    slot_names,
)

_MOST_OBJECTS = 4096  # In one search.
_BUILT_IN = (dict, list, tuple)


class Holding(NamedTuple):
    """`value`, which is at `path` in `owner`, and was found by a search from `root`."""

    root: Path
    path: Path
    owner: object
    value: object


def _steps(value: object, slots: dict[int, list[str]]) -> list[tuple[str, object]]:
    """The steps that may lead to more than plain data. `slots` remembers those of each class."""
    kind = type(value)
    steps: list[tuple[str, object]] = [("item", key) for key in _keys_of_objects(value)]
    if kind in _BUILT_IN or issubclass(kind, (type, types.ModuleType)):
        return steps
    if kind is types.FunctionType:  # The user's own show for themselves what they read.
        cells = () if is_users(value) else follow(value, "attribute", "__code__").co_freevars
        return [("cell", name) for name in cells]
    if kind is types.MethodType:
        names: Iterable[object] = ["__self__"]
    elif issubclass(kind, functools.partial):
        names = ["func", "args", "keywords"]
    elif module_name(kind).startswith("sunsu.engine."):  # Its caches hold every constant.
        names = ["__wrapped__"]
    else:
        if id(kind) not in slots:
            slots[id(kind)] = slot_names(kind)
        names = _keys_of_objects(own_fields(value)) + slots[id(kind)]
    return steps + [("attribute", name) for name in names]


def _keys_of_objects(container: object) -> list[Any]:
    return [key for key, part in entries(container, _MOST_OBJECTS) if not is_plain(part)]


def holdings(roots: Iterable[tuple[Path, object]]) -> Iterator[Holding]:
    """The roots, and all but plain data that they lead to, nearest first."""
    pending = collections.deque(Holding(path, path, None, value) for path, value in roots)
    seen: set[int] = set()
    slots: dict[int, list[str]] = {}
    while pending and len(seen) < _MOST_OBJECTS:
        root, path, _, value = holding = pending.popleft()
        yield holding
        if id(value) not in seen and not issubclass(type(value), Array):
            seen.add(id(value))
            for kind, key in _steps(value, slots):
                if not is_plain(part := follow(value, kind, key)):
                    pending.append(Holding(root, Path(path, kind, key), value, part))


def read_by_packages(
    roots: Iterable[tuple[Path, object]],
    constants: Container[int],
    called: Mapping[int, types.CodeType],
) -> list[Holding]:
    """The `constants` that the roots hold, and the options of the objects that were `called`."""
    arrays: dict[int, list[Holding]] = {}
    options: list[Holding] = []
    for each in holdings(roots):
        if type(each.value) is ConcreteArray and id(each.value) in constants:
            arrays.setdefault(id(each.value), []).append(each)
        elif id(each.value) in called:
            options += _options(each, called[id(each.value)])
    # Of two places that hold one array, such as a model and its average, either may be the one.
    return options + [first for first, *others in arrays.values() if not others]


def _options(layer: Holding, call: types.CodeType) -> Iterator[Holding]:
    """The public flags and rates that a package's `__call__` reads. Integers may be counters."""
    for name in fields_read_by(call):
        value = own_fields(layer.value).get(name)
        if name[0] != "_" and type(value) in (bool, float):
            yield Holding(layer.root, Path(layer.path, "attribute", name), layer.value, value)


def float_fields(roots: Iterable[tuple[Path, object]]) -> list[Holding]:
    """The attributes, at any depth, that hold arrays of inexact numbers.

    Others count random draws as often as not, and there the key guard can tell if a loss matters.
    """
    found = (each for each in holdings(roots) if each.path.kind == "attribute")
    return [each for each in found if _is_inexact(each.value)]


def _is_inexact(value: Any) -> bool:
    return is_a(value, Array) and value.type.kind in "fc"
