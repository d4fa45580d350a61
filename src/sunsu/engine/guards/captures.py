"""The capture guard's check on each call: is all that the trace read still as it was?"""

import weakref
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from sunsu.engine.base.settings import active
from sunsu.engine.core import Source, user_source
from sunsu.engine.guards.paths import (
    OPAQUE,
    Path,
    follow,
    has_python_hook,
    is_a,
    own_fields,
    slot_names,
)
from sunsu.engine.guards.reports import Finding, is_news, report
from sunsu.engine.guards.snapshots import (
    ArraySnapshot,
    BufferSnapshot,
    ObjectSnapshot,
    PlainSnapshot,
    Snapshot,
    same_plain,
)

_CHECKS_BEFORE_WRITING = 8
_MOST_REWRITES = 16


class Read(NamedTuple):
    """A value from outside that a trace depends on. It is, or is in, what `source` calls `name`."""

    path: Path
    snapshot: Snapshot
    source: Source
    name: Path

    @property
    def place(self) -> tuple[Source, str]:
        """The many leaves of one replaced model are one mistake."""
        return self.source, str(self.name)


class Captures:
    """The reads of one trace.

    Attributes:
        excused: positions of reads that were warned about. In `warn` mode they are not checked
            again, so a program that carries on regardless loses no speed.
    """

    def __init__(self, name: str, reads: Sequence[Read]) -> None:
        self.name, self.reads = name, reads
        self.excused: set[int] = set()
        self.checks = self.rewrites = 0
        self.written: Any = None

    def changes(self) -> list[tuple[int, object]]:
        """The position of each read that has changed, with the value that is there now."""
        found = []
        for position, (path, snapshot, *_) in enumerate(self.reads):
            value = path.value()
            if value is not OPAQUE and not snapshot.matches(value):
                found.append((position, value))
        return found

    def is_outdated(self) -> bool:
        """Check the reads. True asks for a new trace, which happens in `retrace` mode only."""
        self.checks += 1
        return self.fast_check()() if self.checks > _CHECKS_BEFORE_WRITING else self.examine()

    def examine(self, may_retrace: bool = True) -> bool:
        mode = active.guards.captures
        if mode == "off":
            return False
        changes = self.changes()
        if changes and mode == "retrace" and may_retrace:
            return True
        lines: dict[Source, list[tuple[Read, object]]] = {}
        for position, value in changes:
            if is_news("captures", (read := self.reads[position]).place):
                lines.setdefault(read.source, []).append((read, value))
        for (first, value), *others in lines.values():
            report(self.finding(first, value), [read.place for read, _ in others])
        excused = {position for position, _ in changes} - self.excused
        self.excused |= excused
        if self.written and (excused or (mode == "warn" and self.rewrites < _MOST_REWRITES)):
            self.rewrites += 1
            self.write()
        return False

    def finding(self, read: Read, value: object) -> Finding:
        problem = (
            f"`{read.path}` {read.snapshot.change(value)}, but {self.name} was traced before the "
            f"change, so the call at {user_source()} still uses the old value."
        )
        fix = "pass the value as an argument, or as a static one if it is not an array."
        return Finding("captures", read.source, read.place, problem, fix)

    def fast_check(self) -> Callable[[], bool]:
        """`examine`, behind Python written for these reads that rules out a change quickly."""
        if self.written is None:
            self.write()
        return self.written

    def write(self) -> None:
        writer = _Writer(self.rewrites)
        if self.excused:
            writer.doubt(f"{writer.constant(active)}.guards.captures != 'warn'")
        for position, read in enumerate(self.reads):
            if position not in self.excused and read.path.value() is not OPAQUE:
                writer.compare(read)
        body = "".join(f"        {line}\n" for line in writer.lines)
        source = f"def check():\n    try:\n{body}        return False\n"
        source += "    except Exception:\n        pass\n    return examine()"
        # Fast paths hold the function, so it stays and gets new code.
        namespace = self.written.__globals__ if self.written else {"examine": self.examine}
        namespace |= writer.namespace
        exec(compile(source, "<sunsu captures>", "exec"), namespace)
        self.written = self.written or namespace["check"]
        self.written.__code__ = namespace["check"].__code__


class _Writer:
    """Writes lines that raise an exception if anything may have changed."""

    def __init__(self, edition: int) -> None:
        self.edition = edition  # Another thread may still be running the code that this replaces.
        self.namespace: dict[str, Any] = {}
        self.lines: list[str] = []
        self.variables: dict[Path, str] = {}
        self.typed: set[str] = set()

    def constant(self, value: object) -> str:
        name = f"c{self.edition}_{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def doubt(self, condition: str) -> None:
        self.lines.append(f"if {condition}: raise LookupError")

    def variable(self, path: Path) -> str:
        if path not in self.variables:
            if path.kind == "module":
                self.variables[path] = self.constant(path.key)
            else:
                expression = self.expression(path)
                name = self.variables[path] = f"v{len(self.variables)}"
                self.lines.append(f"{name} = {expression}")
        return self.variables[path]

    def expression(self, path: Path) -> str:
        if path.parent is None:
            return f"{self.constant(path.key)}()"
        name, owner, key = self.variable(path.parent), path.parent.value(), self.constant(path.key)
        direct = _direct(path, owner, name, key)
        if direct is None:
            return f"{self.constant(follow)}({name}, {path.kind!r}, {key})"
        # An object of another class might answer with a property.
        if path.parent.kind != "module" and name not in self.typed:
            self.typed.add(name)
            self.doubt(f"id(type({name})) != {id(type(owner))}")
        return direct

    def compare(self, read: Read) -> None:
        name, snapshot = self.variable(read.path), read.snapshot
        if isinstance(snapshot, PlainSnapshot):
            old = self.constant(snapshot.value)
            self.doubt(f"{name} is not {old} and not {self.constant(same_plain)}({name}, {old})")
        elif isinstance(snapshot, ObjectSnapshot | ArraySnapshot) and snapshot.reference:
            same = f"{name} is {self.constant(snapshot.reference)}() is not None"
            self.doubt(f"not ({same} or {self.constant(snapshot.matches)}({name}))")
        elif isinstance(snapshot, BufferSnapshot) and (turns := self.turns(read.path, snapshot)):
            self.lines.append(f"at, old = next({turns})")
            same = f"{name} is {self.constant(weakref.ref(read.path.value()))}()"
            self.doubt(f"not ({same} and {name}.ravel()[at].tobytes() == old)")
        else:
            self.doubt(f"not {self.constant(snapshot.matches)}({name})")

    def turns(self, path: Path, snapshot: BufferSnapshot) -> str | None:
        array = path.value()
        turns = snapshot.turns(array) if array is path.value() else None  # A view is always new.
        return None if turns is None else self.constant(turns)


def _direct(path: Path, owner: Any, name: str, key: str) -> str | None:
    """Ordinary Python for the last step of `path`, if that does just what `follow` does."""
    value = path.value()
    if type(value) is type(OPAQUE):
        return None
    if type(owner) in (dict, list, tuple) and path.kind in ("item", "length"):
        return f"{name}[{key}]" if path.kind == "item" else f"len({name})"
    if path.kind == "cell":
        position = owner.__code__.co_freevars.index(path.key)
        return f"{name}.__closure__[{position}].cell_contents"
    if path.kind != "attribute":
        return None
    if callable(value) and type(value) is not FunctionType and path.key not in own_fields(owner):
        return None  # It may be a descriptor of the user's.
    has_hook = has_python_hook(owner, "__getattribute__") or has_python_hook(owner, "__getattr__")
    if has_hook or not path.key.isidentifier():
        is_field = path.key in own_fields(owner) or path.key in slot_names(type(owner))
        is_ordinary = not is_a(owner, (type, ModuleType))
        return f"object.__getattribute__({name}, {key})" if is_field and is_ordinary else None
    found = getattr(owner, path.key)
    if type(found) is MethodType and found.__func__ is value:
        return f"{name}.{path.key}.__func__"
    return f"{name}.{path.key}" if found is value or same_plain(found, value) else None
