"""Ways to reach a value, such as `self.config["rate"]`, that can be followed again later.

A path starts at a weak reference or a module, so it keeps nothing alive. Following it runs none of
the user's code: no property, no `__getattr__` and no `__getitem__`.
"""

import collections
import enum
import itertools
import os
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from sunsu.engine.core import Array
from sunsu.engine.core.source import author_of, is_users_code


class Absent(enum.Enum):
    MISSING = "not set"
    OPAQUE = "unknown"  # Only running code would tell.


MISSING, OPAQUE = Absent.MISSING, Absent.OPAQUE

SEQUENCES = (list, tuple, collections.deque)
CONTAINERS = (dict, set, bytearray, *SEQUENCES)
ARRAYS = (np.ndarray, Array)

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...), Absent})
_OTHER_SCALARS = (np.number, np.bool_, np.str_, np.dtype, enum.Enum)
_ARRAY_FACTS = frozenset({"shape", "dtype", "ndim", "size"})
_FIELDS = (types.MemberDescriptorType, type(collections.namedtuple("Pair", "first").first))  # type: ignore[attr-defined]
_BUILT_IN_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_SAFE_GETTERS = frozenset({"__dict__", "__class__", "__defaults__", "__kwdefaults__", "__code__"})


def is_a(value: Any, kinds: Any) -> bool:
    """`isinstance`, without asking a proxy for its `__class__`."""
    return issubclass(type(value), kinds)


def is_plain(value: Any) -> bool:
    """Whether `value` is immutable data, which can be kept and compared."""
    kind = type(value)
    if kind in _SCALARS:
        return True
    if kind is tuple or kind is frozenset:
        return len(value) <= 64 and all(map(is_plain, value))
    return issubclass(kind, _OTHER_SCALARS)


def is_users(value: object) -> bool:
    """Whether the user wrote this function, module or class, or the class of this object."""
    if type(value) is types.FunctionType:
        return is_users_code(value.__code__)
    is_module = is_a(value, types.ModuleType)
    if not is_module:
        kind = class_of(value)
        if not (name := module_name(kind)):
            return False
        value = sys.modules.get(name)
        if value is None or name == "__main__":
            return True
        if name == "builtins":  # Also where a class lands if `exec` gave it no module.
            return any(type(each) is types.FunctionType for each in _namespace(kind).values())
    fields = own_fields(value)
    if fields.get("__file__") is None:
        return is_module and (fields.get("__name__") == "__main__" or not fields.get("__spec__"))
    return author_of(fields["__file__"]) == "user"


def class_of(value: Any) -> type:
    """`value` if it is a class, or else its class."""
    return value if is_a(value, type) else type(value)


def module_name(kind: type) -> str:
    """The module that a class says it is from."""
    name = type.__dict__["__module__"].__get__(kind)
    return name if type(name) is str else ""  # Cython's functions have a descriptor here.


def slot_names(kind: type) -> list[str]:
    """The attributes that instances keep in `__slots__`."""
    classes = (fields for fields in map(_namespace, _bases(kind)) if fields.get("__slots__"))
    fields = (field for each in classes for field in each.items())
    return [name for name, field in fields if type(field) is types.MemberDescriptorType]


def own_fields(value: object) -> Any:
    """The `__dict__` of `value`, or an empty one."""
    found = _class_attribute(type(value), "__dict__")
    is_standard = type(found) in (types.GetSetDescriptorType, types.MemberDescriptorType)
    return found.__get__(value) if is_standard else {}


_namespace, _bases = type.__dict__["__dict__"].__get__, type.__dict__["__mro__"].__get__


def _class_attribute(kind: type, name: str) -> Any:
    for base in _bases(kind):
        if name in (fields := _namespace(base)):
            return fields[name]
    return MISSING


def has_python_hook(value: object, name: str) -> bool:
    """Whether the class of `value` has a special method of this name that is written in Python."""
    return type(_class_attribute(type(value), name)) is types.FunctionType


def _unbound(found: Any) -> Any:
    """What a class attribute stands for. A method is its function."""
    kind = type(found)
    if kind is staticmethod or kind is classmethod:
        return found.__func__
    if kind is types.FunctionType or kind in _BUILT_IN_METHODS or kind in _SCALARS:
        return found
    is_descriptor = _class_attribute(kind, "__get__") is not MISSING
    return OPAQUE if is_descriptor and not callable(found) else found


def _attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if issubclass(kind, ARRAYS):
        return getattr(owner, name) if name in _ARRAY_FACTS else OPAQUE
    if issubclass(kind, type):
        found = _class_attribute(owner, name)
        return OPAQUE if found is MISSING and name.startswith("__") else _unbound(found)
    found = _class_attribute(kind, name)
    if type(found) in _FIELDS or (
        type(found) is types.GetSetDescriptorType and name in _SAFE_GETTERS
    ):
        try:
            return found.__get__(owner)
        except AttributeError:
            return MISSING
    if found is not MISSING and _class_attribute(type(found), "__set__") is not MISSING:
        return OPAQUE
    if (own := own_fields(owner).get(name, MISSING)) is not MISSING:
        return own
    if found is MISSING and _class_attribute(kind, "__getattr__") is not MISSING:
        return dict.get(owner, name, MISSING) if is_a(owner, dict) else MISSING
    return _unbound(found)


def _item(owner: Any, key: Any) -> Any:
    if type(owner) is dict:
        return owner.get(key, MISSING)
    if owner is os.environ:
        return os.environ.get(key, MISSING) if type(key) is str else OPAQUE
    if type(owner) is not list and has_python_hook(owner, "__getitem__"):
        return OPAQUE
    if is_a(owner, dict):
        return dict.get(owner, key, MISSING)
    if not is_a(owner, (np.ndarray, *SEQUENCES)):
        return MISSING if owner is None else OPAQUE
    try:
        return owner[key]
    except (IndexError, TypeError, ValueError):
        return MISSING


def follow(owner: Any, kind: str, key: Any) -> Any:
    """Take one step of a path."""
    if type(owner) is Absent:
        return owner
    if kind == "item" or kind == "slice":
        return _item(owner, key if kind == "item" else slice(*key))
    if kind == "attribute":
        return _attribute(owner, key)
    if kind == "cell":
        if type(owner) is not types.FunctionType or key not in owner.__code__.co_freevars:
            return MISSING
        try:
            return owner.__closure__[owner.__code__.co_freevars.index(key)].cell_contents  # type: ignore[index]
        except ValueError:
            return MISSING
    if kind == "none":
        return owner is None
    if kind == "length" and is_a(owner, ARRAYS):
        return owner.shape[0] if owner.shape else MISSING
    if owner is os.environ and kind == "contains":
        return _item(owner, key) is not MISSING
    special = "__len__" if kind == "length" else "__contains__"
    if not is_a(owner, (str, frozenset, *CONTAINERS)) or has_python_hook(owner, special):
        return OPAQUE
    if kind == "length":
        return len(owner)
    return key in owner if is_a(owner, (dict, set)) else OPAQUE


def entries(container: Any, limit: int) -> list[tuple[Any, Any]]:
    """The first keys and values of a dict or a sequence."""
    kind = type(container)
    if issubclass(kind, dict):
        first = itertools.islice(dict.items(container), limit)
        return [pair for pair in first if type(pair[0]) is str or is_plain(pair[0])]
    if kind is list or kind is tuple:
        return list(enumerate(container[:limit]))
    if issubclass(kind, SEQUENCES) and not has_python_hook(container, "__iter__"):
        return list(enumerate(itertools.islice(container, limit)))
    return []


class Path:
    """A step of `kind` from `parent`. A root has no parent, and its `key` gives its value."""

    __slots__ = ("key", "kind", "label", "parent")

    def __init__(self, parent: "Path | None", kind: str, key: Any, label: str = "") -> None:
        self.parent, self.kind, self.key, self.label = parent, kind, key, label

    @classmethod
    def to_object(cls, value: object, label: str) -> "Path":
        """A root. If `value` allows no weak reference, the path cannot be followed later."""
        try:
            return cls(None, "weak", weakref.ref(value), label)
        except TypeError:
            return cls(None, "lost", None, label)

    def value(self) -> Any:
        """What is there now."""
        if self.parent is not None:
            return follow(self.parent.value(), self.kind, self.key)
        if self.kind == "module":
            return self.key
        found = None if self.kind == "lost" else self.key()
        return OPAQUE if found is None else found

    @property
    def is_namespace(self) -> bool:
        """Whether this leads to a function's globals."""
        if self.kind == "module":
            return not self.label
        return self.kind == "attribute" and self.key == "__globals__"

    def ancestors(self) -> Iterator["Path"]:
        path = self.parent
        while path is not None:
            yield path
            path = path.parent

    def __str__(self) -> str:
        parent, key = self.parent, self.key
        if self.label or parent is None:
            return self.label
        if self.kind == "cell" or parent.is_namespace:
            return str(key)
        if self.kind == "slice":
            return f"{parent}[{':'.join('' if end is None else str(end) for end in key)}]"
        forms = {
            "attribute": "{0}.{1}",
            "item": "{0}[{1!r}]",
            "length": "len({0})",
            "none": "{0} is None",
            "contains": "{1!r} in {0}",
        }
        return forms[self.kind].format(parent, key)
