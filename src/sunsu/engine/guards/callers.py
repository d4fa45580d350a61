"""Who is using a key: the user's lines on the stack, and the calls into packages among them."""

import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import TypeAlias, TypeVar

from sunsu.engine.core import Source
from sunsu.engine.core.source import author_of, is_generated
from sunsu.engine.guards.stepping import has_trace_function

# An instruction. Its line is only worked out for a message, as that takes a search.
Place: TypeAlias = tuple[CodeType, int]
F = TypeVar("F", bound=Callable[..., object])

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
# These call the user's function many times, and it should give the same numbers each time.
_SOLVERS = tuple(os.path.join(_PACKAGE, name) for name in ("scipy", "experimental", "test_util"))
_rules: dict[int, CodeType] = {}  # By identity, as the hash of a code object is slow.


def may_repeat_draws(function: F) -> F:
    """Mark a function that calls a derivative rule, which may draw again rather than store."""
    _rules[id(function.__code__)] = function.__code__
    return function


class _Roles(dict[str, str]):
    def __missing__(self, file: str) -> str:
        author = author_of(file)
        installed = author == "library" and ("site-packages" in file or "dist-packages" in file)
        is_package = installed or file.startswith(_SOLVERS)
        self[file] = "user" if author == "user" else "package" if is_package else "plumbing"
        return self[file]


# Whose code a file holds: "user", "package", or "plumbing" that only passes calls along.
roles = _Roles()


class Caller:
    """A view of the stack that keeps no frame alive.

    Attributes:
        places: where the user's functions are, innermost first.
        calls: a ticket for each call that crosses between the user's code and a package's,
            outermost first. The first enters a package, the second calls the user back, and so on.
    """

    __slots__ = ("calls", "is_package", "places")

    def __init__(self, places: tuple[Place, ...], calls: tuple[object, ...]) -> None:
        self.places, self.calls, self.is_package = places, calls, len(calls) % 2 == 1


class _Ticket:
    """Stands for one call. It rides in the frame's `f_trace`, so it must be callable."""

    __slots__ = ()

    def __call__(self, *event: object) -> None:
        return None


def _ticket(frame: FrameType) -> object:
    # Frames allow no weak references, and the next call often gets the same address.
    if frame.f_trace is None and not has_trace_function():
        frame.f_trace = _Ticket()
    if isinstance(frame.f_trace, _Ticket):
        return frame.f_trace
    return frame.f_locals.setdefault(".call", _Ticket())


def find_caller(frame: FrameType | None, boundary: FrameType | None) -> Caller | None:
    """The stack from `frame` out to `boundary` or its end. None inside a custom derivative rule."""
    places: list[Place] = []
    crossings: list[FrameType] = []
    inner, inner_role = None, ""
    while frame is not None and frame is not boundary:
        code = frame.f_code
        role = roles[file := code.co_filename]
        if role != "plumbing" and (file != "<string>" or not is_generated(code)):
            if role != inner_role and inner is not None:
                crossings.append(inner)
            inner, inner_role = frame, role
            if role == "user":
                places.append((code, frame.f_lasti))
                if code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
                    break  # Whatever started the program, a notebook above all, has many frames.
        elif id(code) in _rules:
            return None
        frame = frame.f_back
    if inner is not None and inner_role == "package":
        if boundary is None and places:
            crossings.pop()  # A notebook or a test runner is running the user's program.
        else:
            crossings.append(inner)
    return Caller(tuple(places), tuple(map(_ticket, reversed(crossings))) if crossings else ())


def is_in_a_packages_constructor() -> bool:
    """Whether the user's innermost running call is making an object of a package's."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and (role := roles[frame.f_code.co_filename]) != "user":
        if role == "package" and frame.f_code.co_name == "__init__":
            return True
        frame = frame.f_back
    return False


def package_is_to_blame(first: tuple[object, ...], second: tuple[object, ...]) -> bool:
    """Whether the innermost call that contains two uses, given by their tickets, is a package's."""
    shared = 0
    for one, other in zip(first, second):
        if one is not other:
            break
        shared += 1
    return shared % 2 == 1


def source_of(place: Place) -> Source:
    """The line of an instruction."""
    code, offset = place
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return Source(code.co_filename, next(lines, None) or code.co_firstlineno)
