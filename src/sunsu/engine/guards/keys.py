"""The key guard's part in making, indexing and drawing from keys."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from sunsu.engine.base.settings import active
from sunsu.engine.base.sizes import is_symbolic_dim
from sunsu.engine.core import Array, Source
from sunsu.engine.core.source import UNKNOWN, replay
from sunsu.engine.guards.boundaries import TIMERS, calendar
from sunsu.engine.guards.callers import (
    Caller,
    find_caller,
    is_in_a_packages_constructor,
    package_is_to_blame,
    source_of,
)
from sunsu.engine.guards.lineage import MADE, Gathering, Kept, Lineage, Noted, Use
from sunsu.engine.guards.reports import Finding, is_news
from sunsu.engine.guards.scope import (
    Condition,
    Demand,
    as_use,
    deliver,
    index_of,
    lineage_of,
    may_hold_keys,
    state,
)

_LINES_SHOWN = 5
_FOLLOWED_KEYS = 32  # Of an array that is rearranged.
_WHOLE = slice(None)
_FIX = (
    "give each use its own key, as in `key, subkey = random.split(key)`, "
    "or pass random.clone(key) if the repeat is meant."
)


def is_guarding() -> bool:
    """Whether uses of keys count now. A program that is being transformed was counted before."""
    return not (active.guards.keys == "off" or state.sampling or replay.source is not None)


def current_caller() -> Caller | None:
    """The stack, as far out as the function that is being traced."""
    scope = state.scope  # Whoever asks is in the guards, so that frame is skipped too.
    return find_caller(sys._getframe(2), scope.boundary if scope else None)


def _sources(use: Use) -> list[Source]:
    return list(dict.fromkeys(map(source_of, use.places))) or [UNKNOWN]


def describe(use: Use) -> str:
    """Words such as "split at a.py:3 (called from a.py:9)"."""
    first, *callers = _sources(use)
    if len(callers) > _LINES_SHOWN:
        callers = [*callers[: _LINES_SHOWN - 1], callers[-1]]
    route = f" (called from {', '.join(map(str, callers))})" if callers else ""
    return f"{use.verb} at {first}{route}"


def finding_at(use: Use, problem: str, fix: str = _FIX) -> Finding:
    """A finding for the second use of a key."""
    return Finding("keys", _sources(use)[0], _place(use), problem, fix)


def _place(use: Use) -> object:
    ends = (*use.places[:1], *use.places[-1:])
    return tuple((code.co_filename, code.co_firstlineno, offset) for code, offset in ends)


def object_to(earlier: Noted, use: Use) -> None:
    """Report two uses of one key, unless they exclude each other or are a package's affair."""
    earlier = as_use(earlier)
    if not (earlier.certain or use.certain) or package_is_to_blame(earlier.calls, use.calls):
        return
    if any(code.co_filename in TIMERS for code, _ in earlier.places + use.places):
        return
    if use.places and (state.scope is not None or is_news("keys", _place(use))):
        problem = (
            f"a key is {describe(use)}, but it was already {describe(earlier)}. "
            "Both uses get the same random bits."
        )
        deliver(finding_at(use, problem))


def note(lineage: Lineage, use: Use, result: object = None, when: Condition | None = None) -> None:
    """Remember a use. Inside a trace, it is also owed to whatever key the caller supplies."""
    lineage.note(use)
    scope = state.scope
    if scope is not None:
        drawn = [] if (variable := scope.variable(result)) is None else [variable]
        scope.demands += [(Demand(route, use, when), drawn) for route in lineage.routes()]


def draw(name: str, function: Callable[..., Any], key: Any, operands: Sequence[Array]) -> Any:
    """`function(key, *operands)` under guard. `name` is a sampler's, "split" or "fold_in"."""
    if state.sampling:
        return function(key, *operands)
    guarded = is_guarding() and isinstance(key, Array)
    state.sampling = True
    try:
        result = function(key, *operands)
    finally:
        state.sampling = False
    if not guarded:
        return result
    lineage = lineage_of(key)
    if name == "fold_in":
        result.lineage = lineage.step("fold", index_of(operands[0]))
    elif (caller := current_caller()) is not None:
        verb = "split" if name == "split" else "drawn from"
        use = Use(verb, caller.places, caller.calls, True, calendar.era)
        if (earlier := lineage.earlier_use()) is not None:
            object_to(earlier, use)
        note(lineage, use, result)
        # The children of a second split count as new keys, or one bug would give many warnings.
        if name == "split" and earlier is None and result.type.ndim == key.type.ndim + 1:
            is_kept = caller.is_package and is_in_a_packages_constructor()
            result.lineage = Kept.new() if is_kept else lineage.children()
    return result


def new_key(key: Array, seed: object) -> Array:
    """Mark a key that was just made, which a trace would otherwise take for one from outside."""
    if state.scope is not None:
        # A package that makes a constant key in a loop knows what it is doing.
        caller = current_caller() if is_guarding() else None
        route = (MADE,) if caller and caller.places and not caller.is_package else None
        lineage = Lineage.new(state.scope.mark, route)
        cast(Any, key).lineage = lineage.step("fold", index_of(seed))
    return key


def _key_rank(keys: Array) -> int:
    if not may_hold_keys(keys.type) or not is_guarding():
        return 0
    return keys.type.ndim - (keys.type.kind != "k")


def indexed(keys: Array, index: Any, result: Any) -> Any:
    """`result`, which is `keys[index]`, marked as those very keys if that can be told."""
    if result is keys or not (may_hold_keys(keys.type) and is_guarding()):
        return result
    entries = list(index) if type(index) is tuple else [index]
    while entries and type(entries[-1]) is slice and entries[-1] == _WHOLE:
        entries.pop()
    if any(entry is None for entry in entries):  # Such as `key[None]`.
        return reshaped(keys, result) if all(entry is None for entry in entries) else result
    if not _key_shape(keys) or len(entries) > len(_key_shape(keys)):
        return result
    lineage = lineage_of(keys)
    for axis, (entry, size) in enumerate(zip(entries, keys.shape)):
        if is_symbolic_dim(size):
            return result
        if type(entry) is slice and axis == len(entries) - 1:
            lineage = lineage.step("slice", range(size)[entry])
        elif _is_integer(entry):
            row = index_of(entry)
            if type(row) is int:
                row = min(max(row + size if row < 0 else row, 0), size - 1)
            lineage = lineage.step("row", row)
        elif all(type(each) in (int, slice) for each in entries):  # Such as `keys[:, 0]`.
            lineage = lineage.step("row", ("part", repr(entries[axis:])))
            break
        else:
            return result
    result.lineage = lineage
    return result


def _is_integer(entry: object) -> bool:
    if isinstance(entry, Array):
        return not entry.type.ndim and entry.type.kind in "iu"
    return type(entry) is int or isinstance(entry, np.integer)


def _first_keys(keys: Array, count: int) -> list[tuple[tuple[int, ...], Lineage]]:
    """The index and the lineage of each of the first keys of an array, in row-major order."""
    found = []
    for index in itertools.islice(np.ndindex(_key_shape(keys)), count):
        lineage = lineage_of(keys)
        for row in index:
            lineage = lineage.step("row", row)
        found.append((index, lineage))
    return found


def _key_shape(keys: Array) -> tuple[int, ...]:
    shape = keys.type.shape if keys.type.kind == "k" else keys.type.shape[:-1]
    return tuple(
        [0 if is_symbolic_dim(size) else size for size in shape]
    )  # Those cannot be listed.


def _gathered(result: Any, members: list[tuple[tuple[int, ...], Lineage]]) -> Any:
    if members and not members[0][0]:
        result.lineage = members[0][1]
    elif members:
        result.lineage = Gathering(Lineage.new(state.scope and state.scope.mark), members)
    return result


def reshaped(keys: Array, result: Array) -> Array:
    """`result`, which is `keys` in another shape, marked as those very keys."""
    if result is keys or not (may_hold_keys(keys.type) and may_hold_keys(result.type)):
        return result
    members = _first_keys(keys, _FOLLOWED_KEYS) if is_guarding() else []
    indices = np.ndindex(_key_shape(result))
    return _gathered(result, [(index, key) for (_, key), index in zip(members, indices)])


def joined(parts: Sequence[Any], axis: int, result: Array) -> Array:
    """`result`, which is `parts` stacked or concatenated, marked as those very keys."""
    if axis >= _key_rank(result) or any(x is result or not isinstance(x, Array) for x in parts):
        return result
    members, start = [], 0
    for part in parts[:_FOLLOWED_KEYS]:
        is_stacked = part.type.ndim < result.type.ndim
        for at, key in _first_keys(part, max(_FOLLOWED_KEYS // len(parts), 1)):
            at = (*at[:axis], 0, *at[axis:]) if is_stacked else at
            members.append(((*at[:axis], start + at[axis], *at[axis + 1 :]), key))
        start += 1 if is_stacked else part.type.shape[axis]
    return _gathered(result, members)


def iterated(keys: Array, rows: Iterator[Any]) -> Iterator[Any]:
    """`rows`, which are those of `keys`, marked as such."""
    lineage = lineage_of(keys) if _key_rank(keys) else None
    for number, row in enumerate(rows):
        if lineage is not None:
            row.lineage = lineage.step("row", number)
        yield row
