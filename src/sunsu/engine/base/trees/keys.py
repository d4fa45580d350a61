"""The steps of a path from the root of a pytree to one of its leaves."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

PyTree: TypeAlias = Any  # A nest of containers, which no type can describe: anyone can add one.
KeyEntry: TypeAlias = Any
KeyPath = tuple[KeyEntry, ...]


class _Key:
    """An immutable record of one field, which `__match_args__` names."""

    __slots__ = ("_label",)
    __match_args__: tuple[str]
    _label: Any

    def __init_subclass__(cls) -> None:
        cls.__module__ = "sunsu.tree_util"  # The name that pickles hold.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and (type(self), self._label) == (type(other), other._label)

    def __hash__(self) -> int:
        return hash(self._label)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._label,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__match_args__[0]}={self._label!r})"


_LABEL: Any = property(lambda self: self._label)


class SequenceKey(_Key):
    """A position in a list or tuple."""

    __slots__ = ()
    __match_args__ = ("idx",)
    idx = _LABEL

    def __init__(self, idx: int) -> None:
        self._label = idx

    def __str__(self) -> str:
        return f"[{self.idx}]"


class DictKey(_Key):
    """A key of a mapping."""

    __slots__ = ()
    __match_args__ = ("key",)
    key = _LABEL

    def __init__(self, key: Hashable) -> None:
        self._label = key

    def __str__(self) -> str:
        return f"[{self.key!r}]"


class GetAttrKey(_Key):
    """An attribute of an object."""

    __slots__ = ()
    __match_args__ = ("name",)
    name = _LABEL

    def __init__(self, name: str) -> None:
        self._label = name

    def __str__(self) -> str:
        return f".{self.name}"


class FlattenedIndexKey(_Key):
    """A position among the children of a class that was registered without keys."""

    __slots__ = ()
    __match_args__ = ("key",)
    key = _LABEL

    def __init__(self, key: int) -> None:
        self._label = key

    def __str__(self) -> str:
        return f"[<flat index {self.key}>]"


def keystr(keys: Iterable[KeyEntry], *, simple: bool = False, separator: str = "") -> str:
    """A path as text, such as `['layer'][0].weight`. With `simple`, only the bare labels."""
    return separator.join(
        str(key._label if simple and isinstance(key, _Key) else key) for key in keys
    )
