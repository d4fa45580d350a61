"""How logs and profiles tell one of the user's functions from another."""

from sunsu.engine.core import Source
from sunsu.engine.transforms.functions import Function, function_name

_MOST_WRAPPERS = 16


def definitions_of(function: object) -> tuple[Source, ...]:
    """Where a function is written, and those that it wraps. Copies of a closure agree on this."""
    found = []
    for _ in range(_MOST_WRAPPERS):
        if code := getattr(function, "__code__", None):
            found.append(Source(code.co_filename, code.co_firstlineno))
        function = getattr(function, "__wrapped__", getattr(function, "func", None))
        if function is None:
            break
    return tuple(found)


def label_of(function: Function, transformation: str) -> str:
    """What logs and profiles call a function. A lambda is told from others by its line."""
    name = function_name(function)
    if name == "<lambda>" and (definitions := definitions_of(function)):
        name = f"lambda at {definitions[-1].brief}"
    return f"{transformation}({name})"
