"""Spans of time that Sunsu spends tracing, compiling and running, for whoever listens.

Tracing and compiling always open a span. Calls and eager operations are too short to pay for one,
so they do only while there are `profilers`. Nothing here reads the settings, so a profiler can
listen before the program has chosen them.
"""

import enum
import threading
import time
from collections.abc import Callable
from typing import Self


class Kind(enum.StrEnum):
    IMPORT = "imports"
    TRACE = "tracing"
    COMPILE = "compiling"
    CALL = "compiled code"
    EAGER = "eager operations"
    ANNOTATION = "annotations"


class Span:
    """A `with` block that is timed. Its listeners get it when it ends.

    Attributes:
        parent: the span of the same thread that it lies in.
        inner_seconds: the part of `seconds` that other spans took.
    """

    def __init__(self, kind: Kind, name: str, /, **details: object) -> None:
        self.kind, self.name, self.details = kind, name, details
        self.start = self.seconds = self.inner_seconds = 0.0
        self.parent: Span | None = None

    def __enter__(self) -> Self:
        self.parent, _open.span = _open.span, self
        self.start = time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        self.seconds = time.perf_counter() - self.start
        _open.span = self.parent
        if self.parent is not None:
            self.parent.inner_seconds += self.seconds
        for listener in (*listeners, *profilers):
            listener(self)


class _Open(threading.local):
    span: Span | None = None


_open = _Open()
listeners: list[Callable[[Span], None]] = []
profilers: list[Callable[[Span], None]] = []
