"""Takes Sunsu's own frames out of a traceback, so that it shows only the user's way to an error.

The exception itself is changed, so Python, IPython, pytest and debuggers all show the same. A bare
`raise` adds no frame, so the code that catches the exception is left out too.
"""

import functools
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from sunsu.engine.base.settings import config
from sunsu.engine.core.source import author_of

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Sunsu explains a mistake with other types. These say little without the place that raised them.
_ACCIDENTS = AssertionError, AttributeError, KeyError, NameError, StopIteration, ZeroDivisionError


def _without_ours(traceback: TracebackType | None, keeps_end: bool) -> TracebackType | None:
    """If `keeps_end`, our frames stay where nobody else's follow them."""
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        is_ours = author_of(entry.tb_frame.f_code.co_filename) == "sunsu"
        keeps_end = keeps_end and is_ours
        if keeps_end or not is_ours:
            traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def shorten(error: BaseException) -> None:
    """Filter the tracebacks of an exception and of what caused it, unless that is switched off."""
    if config.jax_traceback_filtering != "off":
        for each in filter(None, (error, error.__cause__, error.__context__)):
            # Not by assignment, which an exception that is a frozen dataclass would refuse.
            each.with_traceback(_without_ours(each.__traceback__, isinstance(each, _ACCIDENTS)))


def short_tracebacks(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Mark a function through which users enter a transformation."""

    @functools.wraps(function)
    def entry(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            shorten(error)
            raise

    return entry
