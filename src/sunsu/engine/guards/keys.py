"""The key guard's part in making, indexing and drawing from keys."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from sunsu.engine.base.settings import active
from sunsu.engine.core import Array, Source
from sunsu.engine.core.source import UNKNOWN, replay
from sunsu.engine.guards.callers import Caller, find_caller, package_is_to_blame, source_of
from sunsu.engine.guards.lineage import Lineage, Noted, Use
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
    return find_caller(state.scope.boundary if state.scope else None)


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
    if scope is not None and lineage.route is not None:
        scope.demands.append((Demand(lineage.route, use, when), scope.variable(result)))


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
        use = Use("split" if name == "split" else "drawn from", *caller)
        if (earlier := lineage.earlier_use()) is not None:
            object_to(earlier, use)
        note(lineage, use, result)
        # The children of a second split count as new keys, or one bug would give many warnings.
        if name == "split" and earlier is None and result.type.ndim == key.type.ndim + 1:
            result.lineage = lineage.children()
    return result


def new_key(key: Array) -> Array:
    """Mark a key that was just made, which a trace would otherwise take for one from outside."""
    if state.scope is not None:
        cast(Any, key).lineage = Lineage.new(state.scope.mark)
    return key


def _key_rank(keys: Array) -> int:
    if not may_hold_keys(keys.type) or not is_guarding():
        return 0
    return keys.type.ndim - (keys.type.kind != "k")


def indexed(keys: Array, index: Any, result: Any) -> Any:
    """`result`, which is `keys[index]`, marked as those very keys if that can be told."""
    rank = _key_rank(keys)
    if not rank or result is keys:
        return result
    entries = list(index) if type(index) is tuple else [index]
    while entries and type(entries[-1]) is slice and entries[-1] == _WHOLE:
        entries.pop()
    if len(entries) > rank:
        return result
    lineage = lineage_of(keys)
    for axis, (entry, size) in enumerate(zip(entries, keys.shape)):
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


def iterated(keys: Array, rows: Iterator[Any]) -> Iterator[Any]:
    """`rows`, which are those of `keys`, marked as such."""
    lineage = lineage_of(keys) if _key_rank(keys) else None
    for number, row in enumerate(rows):
        if lineage is not None:
            row.lineage = lineage.step("row", number)
        yield row
