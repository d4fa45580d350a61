"""Starting threads, and long NumPy calls, such as one sort or matrix product, on them.

Python serves Ctrl-C on its main thread, between bytecodes. So the work goes to another thread, and
the caller only waits. When that wait is interrupted, the work is left to end unobserved. The other
thread also has a stack that is large enough for LLVM and LAPACK, which the caller's may not be.
"""

import _thread
import atexit
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Generic, ParamSpec, TypeVar

import numpy as np

from sunsu.engine.base.cores import thread_count
from sunsu.engine.base.forks import fork_safe_lock, in_child

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")

_STACK_BYTES = 8 << 20

_starting = fork_safe_lock()
_running: set[threading.Event] = set()  # What the main thread has handed over.
in_child(_running.clear)


def start_thread(function: Callable[..., object], *args: object) -> None:
    """Run `function(*args)` on a thread that exit does not wait for, with a stack of 8 MB."""
    with _starting:  # The size is a setting of the whole process, which the user may have lowered.
        before = threading.stack_size(_STACK_BYTES)
        try:
            _thread.start_new_thread(function, args)
        finally:
            threading.stack_size(before)


class _Job(Generic[Result]):
    """One call, which `run` makes on some thread, and whose outcome another can wait for."""

    def __init__(self, call: Callable[[], Result]) -> None:
        self.calls, self.finished = [call], threading.Event()
        self.results: list[Result] = []
        self.errors: list[BaseException] = []

    def run(self, awaited: set[threading.Event]) -> None:
        awaited.add(self.finished)
        try:
            self.results.append(self.calls.pop()())  # Its operands go before the caller resumes.
        except BaseException as error:
            self.errors.append(error)
        awaited.discard(self.finished)
        self.finished.set()

    def start(self) -> "_Job[Result]":
        is_main = threading.get_ident() == threading.main_thread().ident
        start_thread(contextvars.copy_context().run, self.run, _running if is_main else set())
        return self

    def wait(self) -> None:
        while not self.finished.wait(0.2):  # The signal may have woken another thread.
            pass

    def result(self) -> Result:
        self.wait()
        if self.errors:
            raise self.errors.pop()
        return self.results.pop()


def started(call: Callable[[], Result]) -> Callable[[], Result]:
    """Begin a call on another thread. The result is a function that waits for it, once."""
    try:
        return _Job(call).start().result
    except RuntimeError:  # The system has no thread to spare.
        return call


def in_background(
    function: Callable[Arguments, Result], *args: Arguments.args, **keywords: Arguments.kwargs
) -> Result:
    """`function(*args, **keywords)`, which a signal can abandon. It must release the GIL."""
    return started(lambda: function(*args, **keywords))()


def on_all_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, on this thread and others. It must release the GIL."""
    results: dict[int, Result] = {}
    pending = iter(range(len(items)))

    def work() -> None:
        for number in pending:
            results[number] = function(items[number])

    helpers = []
    with contextlib.suppress(RuntimeError):  # The system has no thread to spare.
        for _ in range(min(thread_count(), len(items)) - 1):
            helpers.append(_Job(work).start())
    try:
        work()
    finally:
        for helper in helpers:
            helper.wait()
    for helper in helpers:
        helper.result()
    return [results[number] for number in range(len(items))]


def interruptible(rule: Callable[..., Result], elements: int) -> Callable[..., Result]:
    """A NumPy rule that runs in the background when its first operand has this many elements."""

    def evaluate(*operands: np.ndarray, **params: object) -> Result:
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
