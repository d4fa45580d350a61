"""JAX's hooks for filtering tracebacks and counting events. They never change a result.

Sunsu shows whole tracebacks, tells a library's lines from the user's by where the file is
installed, and collects no statistics. So these accept their arguments and do nothing.
"""

from typing import Any, TypeVar

F = TypeVar("F")

_exclude_paths: list[str] = []


def register_exclusion(path: str) -> None:
    """Note a file whose frames JAX would hide."""
    _exclude_paths.append(path)


def api_boundary(fun: F, **options: Any) -> F:
    """`fun` itself."""
    return fun


def record_event(event: str, *values: Any, **details: Any) -> None:
    """Discard an event."""


record_event_duration_secs = record_event_time_span = record_scalar = record_event
