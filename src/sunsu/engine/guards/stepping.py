"""Stepping through the user's code while it is traced, beside any debugger or coverage tool.

Python 3.12 and later have `sys.monitoring`, where tools do not meet. Python 3.11 has one trace
function for each thread, so ours passes every event on to the one that it displaced. That function
slows all code down threefold, so it is taken off during Sunsu's own work on arrays.
"""

import contextlib
import functools
import inspect
import os
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, EllipsisType, FrameType, FunctionType, NoneType
from typing import Any, Protocol

import numpy as np

from sunsu.engine.core import Array, ArrayType, Primitive, Program, Var, Zero
from sunsu.engine.core.source import author_of, is_users_code
from sunsu.engine.guards.bytecode import Action, actions_of
from sunsu.engine.guards.instructions import NEWEST_PYTHON

# A long loop in plain Python would be a hundred times slower, and shows nothing new by then.
_STEPS_PER_FUNCTION = 10_000
_REFUSALS_IN_A_ROW = 16  # After that, as in a walk over a model, one call in so many is examined.
_DATA = (
    Array, ArrayType, Zero, Var, Program, Primitive, np.ndarray, np.generic, np.dtype, type,
    int, float, complex, str, slice, range, NoneType, EllipsisType,
)  # fmt: skip


class Observer(Protocol):
    complete: bool  # Whether it was told of every step.
    boundary: FrameType | None  # The frame from which the observed function is called.

    def enter(self, frame: FrameType) -> None: ...

    def enter_package(self, frame: FrameType) -> None: ...

    def step(self, frame: FrameType, actions: Sequence[Action]) -> None: ...


def _survive(observer: Observer, error: Exception) -> None:
    """An error in a guard would surface in the user's function, which did nothing wrong."""
    observer.complete = False
    if os.environ.get("SUNSU_DEBUG_GUARDS") and not isinstance(error, RecursionError | MemoryError):
        raise error


@contextlib.contextmanager
def surviving(observer: Observer) -> Iterator[None]:
    """A block in which an error costs only what the guards would have found."""
    try:
        yield
    except Exception as error:
        _survive(observer, error)


def _is_written_by_a_package(frame: FrameType) -> bool:
    """Whether a package is calling code that was given to `exec`, and belongs to no module."""
    if frame.f_code.co_filename != "<string>" or "__name__" in frame.f_globals:
        return False
    return frame.f_back is not None and author_of(frame.f_back.f_code.co_filename) == "library"


class _Run:
    """The observers of one thread, from its outermost trace inwards."""

    def __init__(self) -> None:
        self.observers: list[Observer] = []
        self.steps: dict[int, int] = {}

    def enter(self, frame: FrameType) -> bool:
        """Announce a call, and say whether its steps are wanted."""
        if _is_written_by_a_package(frame):
            return False
        if self.steps.get(id(frame.f_code), 0) > _STEPS_PER_FUNCTION:
            return self.miss()
        for observer in self.observers:
            try:
                observer.enter(frame)
            except Exception as error:
                _survive(observer, error)
        return True

    def enter_package(self, frame: FrameType) -> None:
        for observer in self.observers:
            observer.enter_package(frame)

    def step(self, frame: FrameType, actions: Sequence[Action]) -> bool:
        """Announce a step, and say whether more are wanted."""
        code = id(frame.f_code)
        steps = self.steps[code] = self.steps.get(code, 0) + 1
        if steps > _STEPS_PER_FUNCTION:
            return self.miss()
        for observer in self.observers:
            try:
                observer.step(frame, actions)
            except Exception as error:
                _survive(observer, error)
        return True

    def miss(self) -> bool:
        for observer in self.observers:
            observer.complete = False
        return False

    def resume(self) -> None:
        """End a pause, where there are any."""


def _is_data(values: Iterable[Any]) -> bool:
    """Whether nothing among these leads to the user's code, but for a program's custom rules."""
    for value in values:
        kind = type(value)
        if issubclass(kind, _DATA):
            continue
        if issubclass(kind, tuple) or kind is list or kind is dict:
            if not _is_data(value.values() if kind is dict else value):
                return False
        elif (
            kind is not FunctionType
            or value.__closure__
            or author_of(value.__code__.co_filename) != "sunsu"
        ):
            return False
    return True


class _Pause:
    """Lasts as long as one call, as the frame holds it in `f_trace` and drops it on return."""

    __slots__ = ()

    def __call__(self, *event: object) -> None:
        return None

    def __del__(self) -> None:
        if (run := _thread.run) is not None:
            run.resume()


class _Tracing(_Run):
    """Events from `sys.settrace`."""

    is_paused = False

    def start(self) -> bool:
        self.refusals: dict[int, int] = {}
        self.displaced: Any = sys.gettrace()
        self.function: Any = self.on_call if self.displaced is None else self.share_call
        sys.settrace(self.function)
        return True

    def is_running(self) -> bool:
        return sys.gettrace() is self.function

    def stop(self) -> None:
        self.is_paused = False
        if self.is_running():  # Otherwise a debugger has taken over, and stays.
            sys.settrace(self.displaced)
        self.function = None

    def resume(self) -> None:
        if self.is_paused:
            self.is_paused = False
            if sys.gettrace() is None:
                sys.settrace(self.function)

    def on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        author = author_of(code.co_filename)
        if author == "sunsu":
            # Code that needs one place on the stack calls nothing, and is over too soon.
            if code.co_stacksize > 1 and self.displaced is None and self.may_pause(frame):
                self.is_paused = True
                sys.settrace(None)
                return _Pause()
        elif author == "user" and is_users_code(code):
            return self.stepper(frame, None) if self.enter(frame) else None
        elif code.co_name == "__call__":
            self.enter_package(frame)
        elif code.co_name == "set_trace":
            self.make_way(frame)
        return None

    def may_pause(self, frame: FrameType) -> bool:
        """Whether a call of Sunsu's is seen to lead to no code of the user's."""
        code = frame.f_code
        if code.co_flags & inspect.CO_GENERATOR or code.co_filename == __file__:
            return False
        refusals = self.refusals.get(id(code), 0)
        is_due = refusals < _REFUSALS_IN_A_ROW or not refusals % _REFUSALS_IN_A_ROW
        is_data = is_due and _is_data(frame.f_locals.values())
        self.refusals[id(code)] = 0 if is_data else refusals + 1
        return is_data

    def make_way(self, frame: FrameType | None) -> None:
        """A debugger is about to take over the running frames, and expects no opcode events."""
        self.miss()
        while frame is not None:
            frame.f_trace_opcodes, frame.f_trace_lines = False, True
            frame = frame.f_back

    def share_call(self, frame: FrameType, event: str, argument: object) -> Any:
        theirs = self.displaced(frame, event, argument)
        if sys.gettrace() is self.displaced:  # Coverage puts itself back whenever it is called.
            sys.settrace(self.function)
        if not is_users_code(frame.f_code):
            return self.on_call(frame, event, argument) or theirs
        return self.stepper(frame, theirs) if self.enter(frame) else theirs

    def stepper(self, frame: FrameType, theirs: Any) -> Any:
        actions = actions_of(frame.f_code)
        frame.f_trace_opcodes, frame.f_trace_lines = True, self.displaced is not None

        def on_event(frame: FrameType, event: str, argument: Any) -> None:
            nonlocal theirs
            if event == "opcode":
                if (found := actions.get(frame.f_lasti)) and not self.step(frame, found):
                    frame.f_trace_opcodes = False
                return
            if theirs is not None:
                mine = frame.f_trace
                theirs = theirs(frame, event, argument) or theirs
                if frame.f_trace is not None:
                    frame.f_trace = mine

        return on_event


class _Monitoring(_Run):
    """Events from `sys.monitoring`. They are on for all threads while any thread is tracing."""

    api: Any = getattr(sys, "monitoring", None)
    lock = threading.RLock()
    tool: int | None = None
    threads = 0
    instrumented: dict[int, tuple[CodeType, dict[int, list[Action]]]] = {}

    def start(self) -> bool:
        cls, api = _Monitoring, self.api
        with cls.lock:
            if cls.tool is None:
                # The other numbers are set aside for debuggers, coverage and profilers.
                cls.tool = next((tool for tool in (4, 3) if api.get_tool(tool) is None), None)
                if cls.tool is None:
                    return _give_notice("other tools hold every free slot of sys.monitoring")
                api.use_tool_id(cls.tool, "sunsu")
                api.register_callback(cls.tool, api.events.PY_START, cls.on_start)
                api.register_callback(cls.tool, api.events.INSTRUCTION, cls.on_instruction)
            cls.threads += 1
            api.set_events(cls.tool, api.events.PY_START)
        return True

    def is_running(self) -> bool:
        return True

    def stop(self) -> None:
        cls = _Monitoring
        with cls.lock:
            cls.threads -= 1
            if not cls.threads:
                self.api.set_events(cls.tool, 0)
                while cls.instrumented:
                    self.api.set_local_events(cls.tool, cls.instrumented.popitem()[1][0], 0)

    @classmethod
    def on_start(cls, code: CodeType, offset: int) -> object:
        run = _thread.run
        if not is_users_code(code):
            if code.co_name != "__call__" or author_of(code.co_filename) == "sunsu":
                return cls.api.DISABLE
            return run and run.enter_package(sys._getframe(1))
        if run is not None and run.enter(sys._getframe(1)) and id(code) not in cls.instrumented:
            cls.instrumented[id(code)] = code, actions_of(code)
            cls.api.set_local_events(cls.tool, code, cls.api.events.INSTRUCTION)
        return None

    @classmethod
    def on_instruction(cls, code: CodeType, offset: int) -> object:
        known, run = cls.instrumented.get(id(code)), _thread.run
        if known is None or offset not in known[1]:
            return cls.api.DISABLE
        if run is not None and not run.step(sys._getframe(1), known[1][offset]):
            return cls.api.DISABLE if cls.threads == 1 else None
        return None


class _Thread(threading.local):
    run: Any = None


_thread = _Thread()


@functools.cache
def _give_notice(reason: str) -> bool:
    message = f"Sunsu's guards against stale captures and side effects are off: {reason}."
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return False


def observers() -> Sequence[Any]:
    """Those that are stepping through this thread."""
    return () if _thread.run is None else _thread.run.observers


def resume() -> None:
    """Call this before code of the user's that no argument of a running call led to."""
    if _thread.run is not None:
        _thread.run.resume()


def has_trace_function() -> bool:
    """Whether this thread has one, be it paused."""
    return sys.gettrace() is not None or type(_thread.run) is _Tracing


def _start() -> bool:
    if sys.version_info[:2] > NEWEST_PYTHON or sys.implementation.name != "cpython":
        return _give_notice("they cannot read the bytecode of this version of Python")
    run = _Tracing() if sys.version_info < (3, 12) else _Monitoring()
    if run.start():
        _thread.run = run
    return _thread.run is not None


class observed_by:  # noqa: N801
    """Inside a `with` block, tell `observer` what the user's code does in this thread."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer

    def __enter__(self) -> None:
        self.run = _thread.run if _thread.run is not None or _start() else None
        if self.run is not None:
            self.run.observers.append(self.observer)
            self.run.resume()

    def __exit__(self, *exception: object) -> None:
        self.observer.boundary = None
        if (run := self.run) is None:
            self.observer.complete = False
            return
        if not run.is_running():
            run.miss()
        run.observers.pop()
        if not run.observers:
            _thread.run = None
            run.stop()
