"""Timelines of tracing, compiling, calls and kernels, which https://ui.perfetto.dev opens.

There is no server to profile through, and no profile of memory. Asking for either warns.
"""

import contextlib
import functools
import itertools
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from sunsu.engine.base.activity import Kind, Span
from sunsu.engine.dispatch.cache import forget_fast_paths

if TYPE_CHECKING:
    from sunsu.engine.debugging.timeline import Timeline

__all__ = [
    "ProfileOptions", "StepTraceAnnotation", "TraceAnnotation", "annotate_function",
    "save_device_memory_profile", "start_server", "start_trace", "stop_server", "stop_trace",
    "trace",
]  # fmt: skip

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_lock = threading.Lock()
_running: list[tuple["Timeline", Path, bool]] = []  # At most one.


class ProfileOptions:
    """Holds whatever options are assigned to it. They change nothing."""


class TraceAnnotation(Span):
    """A `with` block that shows in the profile under `name`, with the keywords as its details."""

    def __init__(self, name: str, **kwargs: object) -> None:
        super().__init__(Kind.ANNOTATION, name, **kwargs)


class StepTraceAnnotation(TraceAnnotation):
    """An annotation for one step of training. Give it a `step_num`."""


def annotate_function(
    func: Callable[Parameters, Result], name: str | None = None, **decorator_kwargs: object
) -> Callable[Parameters, Result]:
    """`func`, with each of its calls in a `TraceAnnotation`."""
    label = name or str(getattr(func, "__qualname__", func))

    @functools.wraps(func)
    def annotated(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with TraceAnnotation(label, **decorator_kwargs):
            return func(*args, **kwargs)

    return annotated


def _new_folder(log_dir: str | os.PathLike[str]) -> Path:
    """A folder where JAX would make one. Traces that start in the same second get one each."""
    first = Path(log_dir, "plugins", "profile", time.strftime("%Y_%m_%d_%H_%M_%S")).absolute()
    first.parent.mkdir(parents=True, exist_ok=True)
    folder, numbers = first, itertools.count(2)
    while True:
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            return folder
        folder = first.with_name(f"{first.name}_{next(numbers)}")


def start_trace(
    log_dir: str | os.PathLike[str],
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: ProfileOptions | None = None,
) -> None:
    """Record all threads until `stop_trace`. The arguments are those of `trace`."""
    from sunsu.engine.debugging.timeline import Timeline  # It loads LLVM and the code generator.

    with _lock:
        if _running:
            raise RuntimeError("A profile is being recorded already. Call stop_trace first.")
        path = _new_folder(log_dir) / "perfetto_trace.json.gz"
        _running.append((Timeline(), path, create_perfetto_link))
        forget_fast_paths()  # They go straight to the machine code.


def stop_trace() -> None:
    """End the recording that `start_trace` began, and write it."""
    with _lock:
        if not _running:
            raise RuntimeError("No profile is being recorded. Call start_trace first.")
        timeline, path, is_announced = _running.pop()
        timeline.stop()
        forget_fast_paths()
    timeline.write(path)
    if is_announced:
        print(f"Open {path} at https://ui.perfetto.dev")


@contextlib.contextmanager
def trace(
    log_dir: str | os.PathLike[str],
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: ProfileOptions | None = None,
) -> Iterator[None]:
    """Record a `with` block, in `log_dir/plugins/profile/TIME/perfetto_trace.json.gz`.

    Each program that runs in the block is compiled once more, with clocks around its kernels.

    Args:
        create_perfetto_link: print the file's path. Nothing is served, and nothing waits.
        create_perfetto_trace: accepted, as that is the only kind of file that Sunsu writes.
    """
    start_trace(log_dir, create_perfetto_link, create_perfetto_trace, profiler_options)
    try:
        yield
    finally:
        stop_trace()


def start_server(port: int, requires_backend: bool = True) -> None:
    """Warn that nothing will listen on `port`."""
    message = f"Sunsu has no profiling server, so nothing listens on port {port}. Use trace."
    warnings.warn(message, stacklevel=2)


def stop_server() -> None:
    """Do nothing, as no server was started."""


def save_device_memory_profile(
    filename: str | os.PathLike[str], backend: str | None = None
) -> None:
    """Warn that `filename` is not written."""
    warnings.warn(f"Sunsu has no profile of memory, so {filename} is not written.", stacklevel=2)
