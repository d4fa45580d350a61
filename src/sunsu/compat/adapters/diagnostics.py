"""JAX's hooks for filtering tracebacks and counting events. They never change a result.

Sunsu shows whole tracebacks, tells a library's lines from the user's by where the file is
installed, and collects no statistics. So most of these do nothing.
"""

from types import FrameType
from typing import Any, TypeVar

from sunsu.engine.core.source import author_of

F = TypeVar("F")

_exclude_paths: list[str] = []


def register_exclusion(path: str) -> None:
    """Note a file whose frames JAX would hide."""
    _exclude_paths.append(path)


def include_frame(frame: FrameType) -> bool:
    """Whether a library that prints a stack of its own should show this frame."""
    file = frame.f_code.co_filename
    return author_of(file) != "sunsu" and not file.startswith(tuple(_exclude_paths))


def api_boundary(fun: F, **options: Any) -> F:
    """`fun` itself."""
    return fun


def record_event(event: str, *values: Any, **details: Any) -> None:
    """Discard an event."""


record_event_duration_secs = record_event_time_span = record_scalar = record_event
