"""Which objects existed before a trace began, and by what path each is reached.

An object is outside if a global, the traced function or a static argument leads to it. All else
that the function meets is taken to be its own, so a doubt never becomes a warning.
"""

import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from sunsu.engine.core import Array
from sunsu.engine.guards.paths import (
    Path,
    class_of,
    entries,
    follow,
    is_a,
    is_plain,
    is_users,
    own_fields,
)

MOST_ENTRIES = 256  # Of one container.
_MOST_OBJECTS = 20_000
_MEMOISER = type(functools.cache(print))


class Outside:
    """The objects that a trace has been able to reach. It holds them only until the trace ends."""

    def __init__(self) -> None:
        self.objects: dict[int, tuple[Path, object]] = {}
        self.roots: list[tuple[Path, object]] = []
        self.steps: dict[object, Path] = {}
        self.opened: set[int] = set()
        self.classes: set[int] = set()
        self.functions: list[tuple[Path, types.FunctionType]] = []
        self.cells: dict[tuple[int, str], list[tuple[Path, object]]] = {}
        self.memoised: set[int] = set()  # The code of functions under `lru_cache`.

    def child(self, parent: Path, kind: str, key: object) -> Path:
        """The one path that takes this step."""
        if (found := self.steps.get((parent, kind, key))) is None:
            found = self.steps[parent, kind, key] = Path(parent, kind, key)
        return found

    def path_of(self, value: object) -> Path | None:
        known = self.objects.get(id(value))
        return None if known is None else known[0]

    def add_root(self, value: object, label: str) -> None:
        """Start from the traced function or a static argument."""
        if type(value) is types.MethodType:  # It is made anew each time that it is looked up.
            self.add_root(value.__self__, "self")
            self.add_root(value.__func__, label)
        elif is_a(value, tuple):
            for position, part in entries(value, MOST_ENTRIES):
                self.add_root(part, f"{label}[{position}]")
        elif not is_plain(value):
            path = Path.to_object(value, label)
            self.open(path, value)
            if not (type(value) is types.FunctionType and is_users(value)):
                self.roots.append((path, value))

    def add(self, path: Path, value: Any, depth: int = 4) -> None:
        """Note an object. For a callable, also note what its code will be able to see."""
        if id(value) in self.objects or is_plain(value) or len(self.objects) > _MOST_OBJECTS:
            return
        self.objects[id(value)] = path, value
        self._add_methods(class_of(value))
        if not callable(value) or is_a(value, type) or not depth:
            return
        if type(value) is types.FunctionType and is_users(value):
            self._add_function(path, value)
        elif type(value) is _MEMOISER and type(value.__wrapped__) is types.FunctionType:
            self.memoised.add(id(value.__wrapped__.__code__))
        for kind, key in _wrapped_parts(value):
            part = follow(value, kind, key)
            if kind != "cell" or callable(part):
                self.open(self.child(path, kind, key), part, 1, depth - 1)

    def open(self, path: Path, value: object, levels: int = 3, depth: int = 4) -> None:
        """Note an object and its parts, which code that is not watched may hand back."""
        self.add(path, value, depth)
        if not levels or id(value) in self.opened or id(value) not in self.objects:
            return
        self.opened.add(id(value))
        for key, part in entries(value, MOST_ENTRIES):
            if not is_a(part, Array):
                self.open(self.child(path, "item", key), part, levels - 1, depth)
        if not is_a(value, (type, types.ModuleType, types.FunctionType)) and is_users(value):
            for name, part in entries(own_fields(value), MOST_ENTRIES):
                if not is_a(part, Array):
                    self.open(self.child(path, "attribute", name), part, levels - 1, depth)

    def _add_methods(self, kind: type) -> None:
        """Methods of a class that was defined in a function have cells. A package may call them."""
        if id(kind) in self.classes:
            return
        self.classes.add(id(kind))
        for base in kind.__mro__:
            if "<locals>" in base.__qualname__ and is_users(base):
                for name, method in entries(dict(vars(base)), MOST_ENTRIES):
                    if type(method) is types.FunctionType:
                        self.add(Path.to_object(method, name), method)

    def _add_function(self, path: Path, function: types.FunctionType) -> None:
        self.functions.append((path, function))
        for name in function.__code__.co_freevars:
            for code in _sharing(function.__code__, name):
                self.cells.setdefault((id(code), name), []).append((path, function))

    def cell(self, code: types.CodeType, name: str, value: object) -> tuple[Path, object] | None:
        """The function outside, with its path, whose cell a frame of `code` sees `value` in."""
        for path, function in self.cells.get((id(code), name), ()):
            if follow(function, "cell", name) is value:
                return path, function
        return None

    def namespace(self, variables: dict[str, Any]) -> Path:
        """The path of a function's globals."""
        if (known := self.steps.get(id(variables))) is not None:
            return known
        module = sys.modules.get(variables.get("__name__"))  # type: ignore[arg-type]
        if module is not None and own_fields(module) is variables:
            path = Path(None, "module", variables)
        else:  # Holding the namespace of an `exec` would keep all of its functions alive.
            owners = (each for _, each in self.functions if each.__globals__ is variables)
            path = Path(Path.to_object(next(owners, None), ""), "attribute", "__globals__")
        self.steps[id(variables)] = path
        return path


def _sharing(code: types.CodeType, name: str) -> Iterator[types.CodeType]:
    """`code`, and the functions defined in it that see its free variable `name`."""
    yield code
    for inner in code.co_consts:
        if type(inner) is types.CodeType and name in inner.co_freevars:
            yield from _sharing(inner, name)


def _wrapped_parts(function: object) -> list[tuple[str, str]]:
    """The steps from a callable to what it will call, or will pass along."""
    if type(function) is types.MethodType:
        names = ["__self__", "__func__"]
    elif is_a(function, functools.partial):
        names = ["func", "args", "keywords"]
    elif type(function) is not types.FunctionType:
        names = ["__wrapped__", "fun", "fwd", "bwd", "jvp"]
    elif is_users(function):
        names = ["__defaults__", "__kwdefaults__"]
    elif "__wrapped__" in function.__dict__:
        names = ["__wrapped__"]
    else:
        return [("cell", name) for name in function.__code__.co_freevars]
    return [("attribute", name) for name in names]
