"""Finds the line of the user's program that is running, for errors and warnings."""

import functools
import os
import sys
import sysconfig
import threading
from types import FrameType
from typing import NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


UNKNOWN = Source("<unknown>", 0)


class _Replay(threading.local):
    """While a program is run again, new equations inherit the line of the one they come from."""

    source: Source | None = None


replay = _Replay()


@functools.cache
def author_of(file: str) -> str:
    """Whose code a file holds: "sunsu", "library" (any installed package) or "user"."""
    if file.startswith((_PACKAGE, "<sunsu")):
        return "sunsu"
    if file.startswith("<") and ("generated" in file or file.startswith("<@")):
        return "library"  # The customary labels of methods and wrappers that a library wrote.
    installed = "site-packages" in file or "dist-packages" in file
    return "library" if installed or file.startswith((_STANDARD_LIBRARY, "<frozen")) else "user"


def user_source() -> Source:
    """The innermost running line that the user wrote, or failing that, one in a library."""
    if replay.source is not None:
        return replay.source
    frame: FrameType | None = sys._getframe(1)
    fallback = None
    while frame is not None:
        author = author_of(frame.f_code.co_filename)
        if author == "user":
            return Source(frame.f_code.co_filename, frame.f_lineno)
        if fallback is None and author == "library":
            fallback = frame
        frame = frame.f_back
    return Source(fallback.f_code.co_filename, fallback.f_lineno) if fallback else UNKNOWN
