"""JAX's profiler, accepted so that instrumented programs run. Nothing is recorded.

Each call that would write a profile warns instead. `sunsu.explain` times a function's kernels.
"""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterator
from typing import TypeVar

__all__ = [
    "ProfileOptions", "StepTraceAnnotation", "TraceAnnotation", "annotate_function",
    "save_device_memory_profile", "start_server", "start_trace", "stop_server", "stop_trace",
    "trace",
]  # fmt: skip

Result = TypeVar("Result")


def _warn(consequence: str, stacklevel: int = 3) -> None:
    message = f"Sunsu records no profile, so {consequence}. sunsu.explain times a function."
    warnings.warn(message, stacklevel=stacklevel)


class ProfileOptions:
    """Holds whatever options are assigned to it."""


class TraceAnnotation(contextlib.nullcontext[None]):
    """A context manager that would label a span of the profile."""

    def __init__(self, name: str, **kwargs: object) -> None:
        super().__init__()


class StepTraceAnnotation(TraceAnnotation):
    """A context manager that would label one step of training."""


def annotate_function(
    func: Callable[..., Result], name: str | None = None, **decorator_kwargs: object
) -> Callable[..., Result]:
    """A function that calls `func`."""
    return functools.wraps(func)(lambda *args, **kwargs: func(*args, **kwargs))


def start_trace(
    log_dir: str | os.PathLike[str],
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: ProfileOptions | None = None,
) -> None:
    """Warn that nothing will be written to `log_dir`."""
    _warn(f"nothing is written to {log_dir}")


def stop_trace() -> None:
    """Do nothing, as no trace was started."""


@contextlib.contextmanager
def trace(
    log_dir: str | os.PathLike[str],
    create_perfetto_link: bool = False,
    create_perfetto_trace: bool = False,
    profiler_options: ProfileOptions | None = None,
) -> Iterator[None]:
    """Warn that nothing will be written to `log_dir`, and run the block."""
    _warn(f"nothing is written to {log_dir}", stacklevel=4)
    yield


def start_server(port: int, requires_backend: bool = True) -> None:
    """Warn that nothing will listen on `port`."""
    _warn(f"nothing listens on port {port}")


def stop_server() -> None:
    """Do nothing, as no server was started."""


def save_device_memory_profile(
    filename: str | os.PathLike[str], backend: str | None = None
) -> None:
    """Warn that `filename` is not written."""
    _warn(f"{filename} is not written")
