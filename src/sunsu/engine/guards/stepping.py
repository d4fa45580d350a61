"""Stepping through the user's code while it is traced, beside any debugger or coverage tool.

Python 3.12 and later have `sys.monitoring`, where tools do not meet. Python 3.11 has one trace
function for each thread, so ours passes every event on to the one that it displaced.
"""

import functools
import sys
import threading
import warnings
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any, Protocol

from sunsu.engine.core.source import author_of
from sunsu.engine.guards.bytecode import NEWEST_PYTHON, Action, actions_of

# A long loop in plain Python would be a hundred times slower, and shows nothing new by then.
_STEPS_PER_FUNCTION = 10_000


class Observer(Protocol):
    complete: bool  # Whether it was told of every step.

    def enter(self, frame: FrameType) -> None: ...

    def step(self, frame: FrameType, actions: Sequence[Action]) -> None: ...


class _Run:
    """The observers of one thread, from its outermost trace inwards."""

    def __init__(self) -> None:
        self.observers: list[Observer] = []
        self.steps: dict[int, int] = {}

    def enter(self, frame: FrameType) -> bool:
        """Announce a call, and say whether its steps are wanted."""
        if self.steps.get(id(frame.f_code), 0) > _STEPS_PER_FUNCTION:
            return self.miss()
        for observer in self.observers:
            try:
                observer.enter(frame)
            except Exception:
                observer.complete = False
        return True

    def step(self, frame: FrameType, actions: Sequence[Action]) -> bool:
        """Announce a step, and say whether more are wanted."""
        steps = self.steps[id(frame.f_code)] = self.steps.get(id(frame.f_code), 0) + 1
        if steps > _STEPS_PER_FUNCTION:
            return self.miss()
        for observer in self.observers:
            # An error here, such as a dict that another thread resized, would surface in the
            # user's function, which did nothing wrong.
            try:
                observer.step(frame, actions)
            except Exception:
                observer.complete = False
        return True

    def miss(self) -> bool:
        for observer in self.observers:
            observer.complete = False
        return False


class _Tracing(_Run):
    """Events from `sys.settrace`."""

    def start(self) -> bool:
        self.displaced: Any = sys.gettrace()
        self.function: Any = self.on_call if self.displaced is None else self.share_call
        sys.settrace(self.function)
        return True

    def is_running(self) -> bool:
        return sys.gettrace() is self.function

    def stop(self) -> None:
        if self.is_running():  # Otherwise a debugger has taken over, and stays.
            sys.settrace(self.displaced)
        self.function = None

    def on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if author_of(code.co_filename) == "user":
            return self.stepper(frame, None) if self.enter(frame) else None
        if code.co_name == "set_trace":
            self.make_way(frame)
        return None

    def make_way(self, frame: FrameType | None) -> None:
        """A debugger is about to take over the running frames, and expects no opcode events."""
        self.miss()
        while frame is not None:
            frame.f_trace_opcodes = False
            frame = frame.f_back

    def share_call(self, frame: FrameType, event: str, argument: object) -> Any:
        theirs = self.displaced(frame, event, argument)
        if sys.gettrace() is self.displaced:  # Coverage puts itself back whenever it is called.
            sys.settrace(self.function)
        if author_of(frame.f_code.co_filename) != "user":
            return self.on_call(frame, event, argument) or theirs
        return self.stepper(frame, theirs) if self.enter(frame) else theirs

    def stepper(self, frame: FrameType, theirs: Any) -> Any:
        actions = actions_of(frame.f_code)
        frame.f_trace_opcodes = True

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
        if author_of(code.co_filename) != "user":
            return cls.api.DISABLE
        run = _thread.run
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


def start(observer: Observer) -> bool:
    """Tell `observer` what the user's code does in this thread. False if that cannot be done."""
    if sys.version_info[:2] > NEWEST_PYTHON or sys.implementation.name != "cpython":
        return _give_notice("they cannot read the bytecode of this version of Python")
    if _thread.run is None:
        run = _Tracing() if sys.version_info < (3, 12) else _Monitoring()
        if not run.start():
            return False
        _thread.run = run
    _thread.run.observers.append(observer)
    return True


def stop() -> None:
    """End the latest `start`."""
    run = _thread.run
    if not run.is_running():
        run.miss()
    run.observers.pop()
    if not run.observers:
        _thread.run = None
        run.stop()
