"""Why a jitted function has to be traced: how its signature differs from the earlier ones."""

import warnings
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from sunsu.engine.base.settings import Settings
from sunsu.engine.base.trees import PyTreeDef
from sunsu.engine.core import ArrayType, Source, user_source
from sunsu.engine.core.references import AbstractRef
from sunsu.engine.core.source import author_of
from sunsu.engine.dispatch.options import Place, argument_name, argument_trees
from sunsu.engine.transforms.functions import Function, argument_names, function_name
from sunsu.engine.transforms.labels import definitions_of

TRACES_BEFORE_WARNING = 32
_COMPARED_SIGNATURES = 16

_explained: set[tuple[Source, ...]] = set()


class RecompilationWarning(UserWarning):
    """A jitted function keeps being traced and compiled for new arguments."""


class Signature(NamedTuple):
    """All that a trace depends on. `tree` is that of `(args, kwargs)`, with static ones as None."""

    tree: PyTreeDef
    types: tuple[ArrayType | AbstractRef, ...]
    static: tuple[tuple[Place, Hashable], ...]
    settings: Settings
    axes: tuple[Hashable, ...]  # The named axes that are mapped around the call.


class Change(NamedTuple):
    """One difference between two signatures."""

    subject: str
    before: str
    after: str
    advice: str

    @property
    def values(self) -> str:
        return f"from {self.before:.120} to {self.after:.120}"


def _static_text(key: object) -> str:
    """The value that a `static_key` stands for."""
    if not isinstance(key, tuple):
        return "nothing"
    kind, *parts = key
    if issubclass(kind, tuple):
        return f"({', '.join(map(_static_text, parts))})"
    return parts[0] if isinstance(parts[0], str) and kind is not str else repr(parts[0])


def _type_text(type: ArrayType | AbstractRef) -> str:
    return f"{type} (weakly typed)" if isinstance(type, ArrayType) and type.weak else str(type)


def _argument_changes(function: Function, before: Signature, after: Signature) -> Iterator[Change]:
    earlier = dict(before.static)
    for place, key in after.static:
        if earlier.get(place) != key:
            subject = f"the static argument {argument_name(function, place)}"
            values = _static_text(earlier.get(place)), _static_text(key)
            yield Change(subject, *values, "If it is a number, let it be traced")
    if before.tree != after.tree:
        old, new = (dict(argument_trees(each.tree)) for each in (before, after))
        for place in old | new:
            if old.get(place) != new.get(place):
                subject = f"the structure of the argument {argument_name(function, place)}"
                values = str(old.get(place, "nothing")), str(new.get(place, "nothing"))
                yield Change(subject, *values, "Keep its containers and static data fixed")
        return
    for name, was, now in zip(argument_names(function, after.tree), before.types, after.types):
        if was != now:
            advice = "Give it one dtype" if was.shape == now.shape else "Pad it to a few sizes"
            yield Change(f"the argument {name}", _type_text(was), _type_text(now), advice)


def _changes(function: Function, before: Signature, after: Signature) -> list[Change]:
    """At least one."""
    changes = list(_argument_changes(function, before, after))
    for name, value in vars(after.settings).items():
        if (earlier := vars(before.settings).get(name)) != value:
            changes.append(Change(f"the setting {name}", repr(earlier), repr(value), "Set it once"))
    if before.axes != after.axes or not changes:
        axes = str(before.axes), str(after.axes)
        changes.append(Change("the set of mapped axes", *axes, "Map it in one way"))
    return changes


def reason_to_trace(function: Function, earlier: Collection[Signature], new: Signature) -> str:
    """Why a function is traced again after `earlier`, as a clause. Empty if it never was before."""
    if new in earlier:
        return "a value that it closes over has changed"
    if earlier:
        recent = reversed(list(earlier)[-_COMPARED_SIGNATURES:])
        first, *others = min((_changes(function, each, new) for each in recent), key=len)
        more = f", and {len(others)} more" if others else ""
        return f"{first.subject} changed {first.values}{more}"
    definitions = definitions_of(function)
    if not definitions or definitions not in _explained:
        _explained.add(definitions)
        return ""
    if author_of(definitions[-1].file) == "sunsu":
        return "it was called outside jit with other shapes, dtypes or options"
    return "the function was made anew, or its cache cleared. Make and jit it only once"


def warn_of_recompilation(function: Function, before: Signature, after: Signature) -> None:
    """Tell the user that a function of theirs has been traced many times, and why."""
    definitions = definitions_of(function)
    if definitions and author_of(definitions[-1].file) != "user":
        return  # A library's helper is rightly called with many shapes.
    change = _changes(function, before, after)[0]
    message = (
        f"jit({function_name(function)}) has been traced {TRACES_BEFORE_WARNING} times, because "
        f"{change.subject} keeps changing, this time {change.values}. {change.advice}."
    )
    warnings.warn_explicit(message, RecompilationWarning, *user_source())
