"""JAX's hooks for filtering tracebacks. They never change a result.

Sunsu hides only its own frames, so a library's stay in a traceback even if it asks otherwise.
"""

from types import FrameType
from typing import TypeVar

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


def api_boundary(fun: F, **options: object) -> F:
    """`fun` itself."""
    return fun
