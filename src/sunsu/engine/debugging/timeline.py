"""Records what Sunsu does for a while, and writes it in Chrome's trace format for Perfetto.

Meanwhile each program runs as a copy that has a clock around its kernels. A clock adds up all the
runs of its kernel in one call, so the kernels are drawn end to end, each with its total.
"""

import gzip
import json
import os
import threading
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sunsu.engine.base import activity
from sunsu.engine.base.activity import Kind, Span
from sunsu.engine.core import user_source
from sunsu.engine.debugging.profile import Clocked
from sunsu.engine.runtime.executable import Executable

MOST_EVENTS = 1_000_000  # Which take about 500 MB until they are written.


class _Kernels(NamedTuple):
    """The clocks of one call. They are read when the trace is written, to keep calls short."""

    call: Span
    thread: int
    code: Clocked
    readings: np.ndarray


def _event(
    kind: str, name: str, start: float, end: float, thread: int, details: Mapping[str, object]
) -> dict[str, object]:
    # Perfetto drops an event that overlaps its neighbour. Eighths of a microsecond add up exactly.
    start, end = (round(seconds * 8e6) / 8 for seconds in (start, end))
    place = {"ts": start, "dur": end - start, "pid": os.getpid(), "tid": thread}
    return {"ph": "X", "cat": kind, "name": name, **place, "args": details}


class Timeline:
    """The spans of all threads, from when it is made until `stop`."""

    def __init__(self) -> None:
        self.origin, self.room = time.perf_counter(), MOST_EVENTS
        self.spans: list[tuple[Span, int]] = []
        self.kernels: list[_Kernels] = []
        self.threads: dict[int, str] = {}
        self.copies: weakref.WeakKeyDictionary[Executable, Clocked] = weakref.WeakKeyDictionary()
        Executable.substitute = self._run_with_clocks
        activity.profilers.append(self._note)

    def stop(self) -> None:
        activity.profilers.remove(self._note)
        Executable.substitute = None

    def _note(self, span: Span) -> None:
        self.room -= 1
        if self.room >= 0:
            thread = threading.get_native_id()
            self.threads[thread] = threading.current_thread().name
            span.details.setdefault("line", user_source())
            self.spans.append((span, thread))

    def _run_with_clocks(self, executable: Executable, buffers: Sequence[object]) -> None:
        if (code := self.copies.get(executable)) is None:
            with Span(Kind.COMPILE, executable.name, purpose="adding clocks for this profile"):
                code = self.copies[executable] = Clocked(executable.program, executable.donated)
        assert code.aliases == executable.aliases, "clocks are added after memory is shared"
        arrays = buffers[: len(executable.input_types) + len(executable.output_types)]
        arena = code.new_arena()
        with Span(Kind.CALL, executable.name) as call:
            readings = code.run(arrays, arena)
        self.room -= code.kernel_count
        if self.room >= 0:
            self.kernels.append(_Kernels(call, threading.get_native_id(), code, readings))

    def _events(self) -> Iterator[dict[str, object]]:
        for thread, name in self.threads.items():
            place = {"pid": os.getpid(), "tid": thread}
            yield {"ph": "M", "name": "thread_name", **place, "args": {"name": name}}
        for span, thread in sorted(self.spans, key=lambda pair: pair[0].start):
            verb = {Kind.TRACE: "trace ", Kind.COMPILE: "compile "}.get(span.kind, "")
            details = {key: str(value) for key, value in span.details.items()}
            start = max(span.start, self.origin)  # An annotation may have begun earlier.
            times = start - self.origin, span.start + span.seconds - self.origin
            yield _event(span.kind, verb + span.name, *times, thread, details)
        for call, thread, code, readings in self.kernels:
            for kernel in code.kernels(readings, call.seconds):
                name = " at ".join([kernel.title, *(each.brief for each in kernel.sources[:1])])
                about = {"runs": kernel.runs, "lines": ", ".join(map(str, kernel.sources))}
                start = call.start - self.origin + kernel.start
                yield _event("kernels", name, start, start + kernel.seconds, thread, about)

    def write(self, path: Path) -> None:
        if self.room < 0:
            message = f"{path} holds only the first {MOST_EVENTS:,} events. Trace fewer steps."
            warnings.warn_explicit(message, UserWarning, *user_source())
        with gzip.open(path, "wt", compresslevel=1, encoding="utf-8") as file:
            file.write('{"displayTimeUnit": "ns", "traceEvents": [')
            for number, event in enumerate(self._events()):
                file.write(f"{',' * bool(number)}\n{json.dumps(event)}")
            file.write("\n]}\n")
