"""The effect guard: state that a traced function changes, outside or in its arguments.

A step of the user's code only raises a suspicion. It is confirmed by comparing the state at the end
of the trace with what it was, so a value that is set and then restored is no effect.
"""

import collections
import itertools
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sunsu.engine.core import Source, Tracer
from sunsu.engine.guards.held import Holding
from sunsu.engine.guards.paths import (
    MISSING,
    OPAQUE,
    Path,
    entries,
    follow,
    is_a,
    is_plain,
    own_fields,
)
from sunsu.engine.guards.reports import Finding
from sunsu.engine.guards.snapshots import contents, same_plain

MUTABLE = (dict, list, set, bytearray, collections.deque, np.ndarray)
ADDING_METHODS = frozenset({"append", "appendleft", "extend", "insert", "update", "add"})
MUTATING_METHODS = ADDING_METHODS | {
    "pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse", "rotate",
    "extendleft", "subtract", "fill", "put", "__setitem__",
}  # fmt: skip

_COMPARED_ENTRIES = 1024

_RETURN_IT = "take the state as an argument and return its new value; to log, use debug.callback."


def _state(container: Any) -> Any:
    """A shallow copy of the start of a container, with its size."""
    if is_a(container, np.ndarray):
        return 0, [contents(container)]
    base: Any = next(kind for kind in MUTABLE if is_a(container, kind))
    items = itertools.chain(*dict.items(container)) if base is dict else base.__iter__(container)
    return base.__len__(container), list(itertools.islice(items, _COMPARED_ENTRIES))


def _same(new: object, old: object) -> bool:
    return new is old or (is_plain(old) and same_plain(new, old))


def _tracers(value: Any, depth: int = 3) -> Iterator[Tracer]:
    if is_a(value, Tracer):
        yield value
    elif depth and not is_plain(value):
        for _, part in (*entries(value, 64), *entries(own_fields(value), 64)):
            yield from _tracers(part, depth - 1)


def holds_tracer(value: object) -> bool:
    return next(_tracers(value), None) is not None


@dataclass
class _Suspicion:
    """Lines that may have changed `owner`, or one place in it, which held `before`."""

    owner: Any
    before: Any
    sources: dict[Source, None] = field(default_factory=dict)
    is_explicit: bool = False  # Whether those lines change it, rather than just hand it on.
    is_memo: bool = False
    was_handed_on: bool = False  # Whether a container that holds the place went to other code.


class Effects:
    """The suspicions of one trace."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.stores: dict[Path, _Suspicion] = {}
        self.containers: dict[Path, _Suspicion] = {}
        self.updates: dict[Path, _Suspicion] = {}  # Of arguments, and not yet read back.
        self.assigned: set[tuple[int, object]] = set()  # The owners and keys of all of those.

    def store(self, path: Path, owner: object, source: Source, is_memo: bool) -> None:
        """A variable, attribute or item outside is about to be assigned."""
        if path not in self.stores:
            before = follow(owner, path.kind, path.key)
            was_empty = before is MISSING or before is None
            self.stores[path] = _Suspicion(owner, before, is_memo=was_empty)
        self.stores[path].is_memo &= is_memo
        self.stores[path].sources[source] = None

    def expose(self, path: Path, container: object, source: Source, is_explicit: bool) -> None:
        """A container outside is about to be changed, or handed to code that could change it."""
        if path not in self.containers:
            self.containers[path] = _Suspicion(container, _state(container))
        suspicion = self.containers[path]
        if is_explicit and not suspicion.is_explicit:
            suspicion.is_explicit, suspicion.sources = True, {}
        if is_explicit or not suspicion.is_explicit:
            suspicion.sources[source] = None

    def update_argument(self, path: Path, owner: object, source: Source, is_store: bool) -> None:
        """A part of an argument is about to be assigned, or a method is about to add to one."""
        self.assigned.add((id(owner), path.key))
        before = None if is_store else _state(owner)
        self.updates.setdefault(path, _Suspicion(owner, before)).sources[source] = None

    def read_argument(self, path: Path) -> None:
        """Forget the updates that this read could see."""
        for updated, update in list(self.updates.items()):
            if updated is path or updated in path.ancestors():
                del self.updates[updated]
            elif path in updated.ancestors():
                update.was_handed_on = True

    def changed_paths(self) -> set[Path]:
        """The places that the trace assigns, and the containers that it changes."""
        paths = set(self.stores)
        for path, suspicion in self.containers.items():
            resized = _state(suspicion.owner)[0] != suspicion.before[0]
            if suspicion.is_explicit or resized or self._was_mutated(path, suspicion):
                paths.add(path)
        for path in self.stores:  # A memo's size and membership change with later traces.
            if path.kind == "item" and path.parent and self.stores[path].before is MISSING:
                paths.update([] if path.parent.is_namespace else [path.parent])
        return paths

    def findings(self) -> Iterator[Finding]:
        """All that the end of the trace confirms, but for lost updates."""
        once = "only while it is traced, not each time it runs"
        changed = [pair for pair in self.stores.items() if self._was_assigned(*pair)]
        changed += [pair for pair in self.containers.items() if self._was_mutated(*pair)]
        for path, suspicion in changed:
            for source in suspicion.sources:
                problem = f"{self.name} changes `{path}` {once}."
                yield Finding("effects", source, source, problem, _RETURN_IT)

    def _is_outside(self, path: Path | None, value: object) -> bool:
        """False for an object that the trace made, and could reach from outside for a while."""
        if path is None:
            return True
        stores = (self.stores.get(each) for each in (path, *path.ancestors()))
        if any(store and store.is_memo for store in stores):
            return False
        now = path.value()
        return now is value or now is OPAQUE or is_a(value, np.ndarray)

    def _was_assigned(self, path: Path, store: _Suspicion) -> bool:
        now = follow(store.owner, path.kind, path.key)
        if _same(now, store.before) or is_a(now, types.ModuleType):  # A module: a lazy import.
            return False
        if store.is_memo and not holds_tracer(now):
            return False
        return self._is_outside(path.parent, store.owner)

    def _was_mutated(self, path: Path, suspicion: _Suspicion) -> bool:
        (size, items), (old_size, old_items) = _state(suspicion.owner), suspicion.before
        kept = len(items) >= len(old_items) and all(map(_same, items, old_items))
        if kept and size == old_size:
            return False
        if not suspicion.is_explicit:
            if any(store.owner is suspicion.owner for store in self.stores.values()):
                return False
            if kept and is_a(suspicion.owner, dict):  # New entries, as in a cache.
                return any(map(holds_tracer, items[len(old_items) :]))
        return self._is_outside(path, suspicion.owner)

    def lost_updates(self, is_used: Callable[[Tracer], bool]) -> Iterator[Finding]:
        """Findings for what was stored into an argument, and neither used nor returned."""
        for path, update in self.updates.items():
            if update.before is None:
                stored = [follow(update.owner, path.kind, path.key)]
            else:
                old = set(map(id, update.before[1]))
                stored = [item for item in _state(update.owner)[1] if id(item) not in old]
            tracers = list(_tracers(stored, 4))
            may_be_used = any(map(is_used, tracers)) if tracers else update.was_handed_on
            if may_be_used or not stored or stored[0] is MISSING:
                continue
            yield from (self._loss(path, source) for source in update.sources)

    def lost_in_packages(
        self, fields: Iterable[Holding], wasted_at: Callable[[Tracer], Source | None]
    ) -> Iterator[Finding]:
        """Findings for the `fields` of arguments that a package has updated in vain."""
        for _, path, owner, before in fields:
            now = follow(owner, path.kind, path.key)
            if now is before or not is_a(now, Tracer) or (id(owner), path.key) in self.assigned:
                continue
            if (source := wasted_at(now)) is not None:
                yield self._loss(path, source)
                return  # The other fields are most often lost by the same mistake.

    def _loss(self, path: Path, source: Source) -> Finding:
        problem = (
            f"the update of `{path}` is lost: {self.name} works on a copy of its argument, "
            "and neither uses nor returns the new value."
        )
        fix = "return the updated argument, and keep that result in the caller."
        return Finding("effects", source, source, problem, fix)
