"""From all that a trace touched outside itself, to the values that it depends on."""

import collections
from collections.abc import Iterator

import numpy as np

from sunsu.engine.core import Array, ConcreteArray, Tracer
from sunsu.engine.guards.captures import Read
from sunsu.engine.guards.held import read_by_packages
from sunsu.engine.guards.hidden import is_hidden_source
from sunsu.engine.guards.outside import MOST_ENTRIES
from sunsu.engine.guards.paths import ARRAYS, OPAQUE, Path, entries, follow, is_a, is_plain
from sunsu.engine.guards.snapshots import HeldSnapshot, TypeSnapshot, take
from sunsu.engine.guards.usage import Usage
from sunsu.engine.guards.watch import EXPANDED, Watch


def reads_of(watch: Watch, usage: Usage | None) -> list[Read]:
    """What a trace depends on. A value that it changed itself is an effect, not a read."""
    parents = {path.parent for path in watch.values}
    changed = watch.effects.changed_paths()
    found: dict[Path, Read] = {}
    handed_on: dict[Path, tuple[object, Read]] = {}
    for path, (value, source) in list(watch.values.items()):
        for part, held in _parts_read(watch, path, value, path in parents):
            is_changed = part in changed or not changed.isdisjoint(part.ancestors())
            if part in found or is_changed or not _is_capture(part, held):
                continue
            if usage and _only_its_type_matters(held, usage, part is path):
                found[part] = Read(part, TypeSnapshot(held), source, path)
            else:
                found[part] = Read(part, take(held, part not in parents), source, path)
            if (part is not path or watch.loose[path]) and not _is_data(held):
                handed_on[part] = held, found[part]
    through = _through_packages(watch, usage, handed_on, found) if usage else ()
    return [*found.values(), *through, *watch.inherited.values()]


def _parts_read(
    watch: Watch, path: Path, value: object, is_parent: bool
) -> Iterator[tuple[Path, object]]:
    if is_a(value, EXPANDED) and not is_plain(value):
        if path in watch.whole or (watch.loose[path] and not is_parent and watch.complete):
            yield from _expand(watch, path, value)
    elif watch.loose[path] or callable(value) or (_is_data(value) and not is_parent):
        yield path, value


def _expand(watch: Watch, path: Path, container: object) -> Iterator[tuple[Path, object]]:
    """The sizes and leaves of nested containers, nearest first, up to a limit."""
    pending, count = collections.deque([(path, container)]), 0
    while pending and count < MOST_ENTRIES:
        path, value = pending.popleft()
        count += 1
        if is_a(value, EXPANDED) and not is_plain(value):
            # A dict that is only handed on is more often looked up than walked through.
            if path in watch.whole or not is_a(value, dict):
                yield watch.outside.child(path, "length", None), follow(value, "length", None)
            for key, part in entries(value, MOST_ENTRIES):
                pending.append((watch.outside.child(path, "item", key), part))
        else:
            yield path, value


def _is_capture(path: Path, value: object) -> bool:
    if path.parent is None and not is_a(value, np.ndarray):
        return False
    if value is OPAQUE or is_a(value, Tracer) or is_hidden_source(value):
        return False
    now = path.value()
    return now is value or (_is_data(value) and take(value, False).matches(now))


def _is_data(value: object) -> bool:
    return is_plain(value) or is_a(value, ARRAYS)


def _only_its_type_matters(value: object, usage: Usage, is_named: bool) -> bool:
    # A scalar may have been converted on its way into the program, and so leave no trace.
    if type(value) is not ConcreteArray or (is_named and not value.type.shape):
        return False
    return id(value) not in usage.constants


def _through_packages(
    watch: Watch, usage: Usage, handed_on: dict[Path, tuple[object, Read]], found: dict[Path, Read]
) -> Iterator[Read]:
    """What packages read of the objects that they were given, or that were traced themselves."""
    roots = {path: value for path, (value, _) in handed_on.items()}
    blame = {path: (read.source, read.name) for path, (_, read) in handed_on.items()}
    if watch.call_site is not None:
        for path, value in watch.outside.roots:
            roots[path], blame[path] = value, (watch.call_site, path)
    if not roots:
        return
    unexplained = usage.constants - {id(path.value()) for path in found}
    holdings = read_by_packages(roots.items(), unexplained, watch.called)
    for root, path, _, value in holdings[:MOST_ENTRIES]:
        if path.value() is value:
            snapshot = HeldSnapshot(value) if isinstance(value, Array) else take(value, False)
            yield Read(path, snapshot, *blame[root])
