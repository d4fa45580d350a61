"""Compiles a module in parts, on several threads, beginning while Python still writes the rest.

LLVM treats each function by itself, so the way in which they fall into parts changes no code.
"""

import functools
import sys
import threading
from collections.abc import Callable

from sunsu.engine.base.cores import thread_count, usable_cores
from sunsu.engine.compiler.cpu.codegen.builder import Definition, Module
from sunsu.engine.core.background import started
from sunsu.engine.runtime import machine

_FUNCTION_LINES = 12  # What any function costs LLVM, in lines of a body.
_ROUGH_SHARE = 0.35  # The time for a rough line, as a share of that for an optimised one.
_LEAST_PART = 150  # Lines. A part costs as much as 30 more.
_TURN_SECONDS = 2e-4  # How long a thread that returns from LLVM should wait for the GIL.


def _cost(definition: Definition) -> float:
    lines = definition.body.count("\n") + _FUNCTION_LINES
    return lines * _ROUGH_SHARE if definition.is_rough else lines


class Compilation:
    """Use it as a context manager: leaving it drops whatever has not been begun."""

    def __init__(self) -> None:
        self._threads = min(thread_count(), usable_cores(), machine.SEATS)
        self._free_seats = list(range(1, self._threads))  # The writer has one core until the end.
        self._waiting: dict[bool, dict[Definition, float]] = {False: {}, True: {}}  # By roughness.
        self._seen, self._is_complete = 0, False
        self._lock = threading.Lock()
        self._workers: list[Callable[[], None]] = []
        self._objects: list[bytes] = []
        self._users_turn: float | None = None

    def __enter__(self) -> "Compilation":
        return self

    def __exit__(self, *_: object) -> None:
        if self._users_turn is not None:
            sys.setswitchinterval(self._users_turn)
        with self._lock:
            self._waiting = {False: {}, True: {}}

    def keep_up(self, module: Module) -> None:
        """Note the module's newest functions, and start as many threads as they will occupy."""
        with self._lock:
            for definition in module.definitions[self._seen :]:
                self._waiting[definition.is_rough][definition] = _cost(definition)
            self._seen = len(module.definitions)
            wanted = int(self._backlog() // _LEAST_PART) if self._free_seats else 0
            seats, self._free_seats = self._free_seats[:wanted], self._free_seats[wanted:]
        if seats and not self._is_complete and sys.getswitchinterval() > 2 * _TURN_SECONDS:
            self._users_turn = sys.getswitchinterval()
            sys.setswitchinterval(_TURN_SECONDS)
        self._workers += [started(functools.partial(self._work, module, n)) for n in seats]

    def object_code(self, module: Module) -> tuple[bytes, ...]:
        """Compile the rest. Ctrl-C neither waits for LLVM, nor lands among its objects."""
        self._is_complete = True
        self.keep_up(module)
        for wait in [started(lambda: self._work(module, 0)), *self._workers]:
            wait()
        return tuple(self._objects)

    def _backlog(self) -> float:
        return sum(sum(costs.values()) for costs in self._waiting.values())

    def _work(self, module: Module, seat: int) -> None:
        while part := self._next_part(seat):
            level = 0 if part[0].is_rough else 2
            self._objects.extend(machine.object_code(module.text(part), module.target, level, seat))

    def _next_part(self, seat: int) -> list[Definition]:
        """The longest functions of one kind. Parts shrink, so that all threads end together."""
        with self._lock:
            backlog = self._backlog()
            if backlog < (1 if self._is_complete else _LEAST_PART):
                self._free_seats.append(seat)
                return []
            costs = max(self._waiting.values(), key=lambda each: max(each.values(), default=0))
            room, part = max(backlog / (2 * self._threads - 1), _LEAST_PART), []
            for definition in sorted(costs, key=costs.__getitem__, reverse=True):
                if room > 0:
                    part.append(definition)
                    room -= costs.pop(definition)
            return part
