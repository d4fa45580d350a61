"""Long NumPy calls, such as one sort or matrix product, on other threads.

Python serves Ctrl-C on its main thread, between bytecodes. So the work goes to another thread, and
the main thread only waits. When that wait is interrupted, the work is left to end unobserved.
"""

import atexit
import contextlib
import contextvars
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from sunsu.engine.base.settings import thread_count

_running: set[threading.Event] = set()


def in_background(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """`function(*args, **keywords)`, which a signal can abandon. It must release the GIL."""
    if threading.current_thread() is not threading.main_thread():
        return function(*args, **keywords)
    results: list[Any] = []
    errors: list[BaseException] = []
    finished = threading.Event()

    def work() -> None:
        _running.add(finished)
        try:
            results.append(function(*args, **keywords))
        except BaseException as error:
            errors.append(error)
        _running.discard(finished)
        finished.set()

    try:
        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    except RuntimeError:  # The system has no thread to spare.
        work()
    while not finished.wait(0.2):  # The signal may have woken another thread, and not this one.
        pass
    if errors:
        raise errors.pop()
    return results.pop()


def on_all_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`function` of each item, on this thread and others. It must release the GIL."""
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    pending = iter(range(len(items)))

    def work() -> None:
        try:
            for number in pending:
                results[number] = function(items[number])
        except BaseException as error:
            errors.append(error)

    helpers = []
    with contextlib.suppress(RuntimeError):  # The system has no thread to spare.
        for _ in range(min(thread_count(), len(items)) - 1):
            (helper := threading.Thread(target=work, daemon=True)).start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors.pop()
    return results


def interruptible(rule: Callable[..., Any], elements: int) -> Callable[..., Any]:
    """A NumPy rule that runs in the background when its first operand has this many elements."""

    def evaluate(*operands: Any, **params: Any) -> Any:
        if operands[0].size < elements:
            return rule(*operands, **params)
        return in_background(rule, *operands, **params)

    return evaluate


@atexit.register
def _wait_for_abandoned_work() -> None:
    """BLAS frees its memory at exit. After an uncaught Ctrl-C, the process ends before that."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for finished in _running.copy():
            finished.wait()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)
