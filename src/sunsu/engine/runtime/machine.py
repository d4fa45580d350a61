"""The processor, and the way from LLVM text to object code for it, and on to addresses."""

import ctypes
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from sunsu.engine.base.errors import JaxRuntimeError
from sunsu.engine.base.forks import fork_safe_lock
from sunsu.engine.compiler.target import Target, named_target
from sunsu.engine.runtime import llvm

Kept = TypeVar("Kept")

# JITLink keeps a library's code and constants together, so constants can be addressed relative to
# the instruction. LLVM's older linker needs a 64-bit address loaded for each.
_USES_JITLINK = sys.platform == "linux"

SEATS = 8  # More threads would only wait for Python to write their text.

# A fork waits for these, so that no child finds one of LLVM's own locks held.
lock = fork_safe_lock()  # Held around all use of LLVM but generating code.
_seats = [fork_safe_lock() for _ in range(SEATS)]

_LIBRARIES_PER_LINKER = 128
_library_numbers = itertools.count()
_abandoned: list[tuple["_Linker", llvm.Tracker]] = []


@functools.cache
def host_target() -> Target:
    """The processor that this process runs on."""
    triple = llvm.host_triple()
    if not triple.startswith(("x86_64", "aarch64", "arm64")):
        raise JaxRuntimeError(f"Sunsu generates code for x86-64 and AArch64, not {triple}.")
    features = frozenset(name for name, present in llvm.host_features().items() if present)
    return Target(triple, llvm.host_cpu(), features)


def chosen_target() -> Target:
    """The processor that `SUNSU_CPU` names, or else the host's."""
    name = os.environ.get("SUNSU_CPU") or "native"
    return host_target() if name == "native" else named_target(name, host_target())


def can_run(target: Target) -> bool:
    """Whether this processor has every instruction that code for `target` may use."""
    host = host_target()
    return target.triple == host.triple and (not host.is_x86 or target.features <= host.features)


def runnable_target() -> Target:
    """The chosen target, or an error if this processor cannot run code for it."""
    target = chosen_target()
    if not can_run(target):
        raise JaxRuntimeError(
            f"This {host_target().cpu} processor cannot run code for {target.cpu} "
            f"({target.triple}), which SUNSU_CPU asks for. Unset it, or name an older CPU."
        )
    return target


@functools.cache
def _target_machine(target: Target, level: int, seat: int = 0) -> llvm.TargetMachine:
    """Threads that generate code at the same time each need their own, so each has a `seat`."""
    features = [f"+{name}" for name in sorted(target.features)]
    if target.triple == host_target().triple:
        # The CPU's name must only tune the code: what it implies beyond the list is turned off.
        features[:0] = [f"-{name}" for name in llvm.host_features() if name not in target.features]
    return llvm.target_machine(target.triple, target.cpu, features, level, _USES_JITLINK)


def object_code(text: str, target: Target, level: int = 2, seat: int = 0) -> tuple[bytes, ...]:
    """Compile LLVM text, to one object file. Threads in different seats work at the same time."""
    with lock:
        machine = _target_machine(target, level, seat)
    with _seats[seat]:
        return (llvm.compiled(text, machine),)


def keep_forever(value: Kept) -> Kept:
    """Keep an object through interpreter shutdown, when other threads may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def address_of(function: Any) -> int:
    """Where the code of a ctypes function is."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Linker:
    """An LLJIT keeps 9 KB of every library that it ever linked, until it is closed itself. So one
    serves only so many libraries, and goes with the last of them."""

    current: "_Linker | None" = None

    def __init__(self) -> None:
        machine = _target_machine(host_target(), 2)
        self.jit = llvm.new_linker(machine, _USES_JITLINK)
        self.linked = self.freed = 0

    @classmethod
    def with_room(cls) -> "_Linker":
        if cls.current is None or cls.current.linked == _LIBRARIES_PER_LINKER:
            cls.current = cls()
        return cls.current

    def free(self, tracker: llvm.Tracker) -> None:
        llvm.unlink(tracker)
        self.freed += 1
        if self.freed == _LIBRARIES_PER_LINKER:
            llvm.close_linker(self.jit)


def free_abandoned() -> None:
    """Unload the code of every `Library` that has gone."""
    with lock:
        while _abandoned:
            linker, tracker = _abandoned.pop()
            linker.free(tracker)


class Library:
    """Object code, loaded into this process for as long as this object lives."""

    def __init__(
        self, code: Iterable[bytes], exports: Sequence[str], imports: Mapping[str, int]
    ) -> None:
        name = f"sunsu{next(_library_numbers)}"
        with lock:
            free_abandoned()
            linker = self._linker = _Linker.with_room()
            self._tracker, self._addresses = llvm.link(linker.jit, name, code, imports, exports)
            linker.linked += 1

    def __getitem__(self, name: str) -> int:
        return self._addresses[name]

    def __del__(self, abandon: Callable[..., None] = _abandoned.append) -> None:
        # The garbage collector must not wait for the lock, so the next link frees the code.
        if hasattr(self, "_tracker"):
            abandon((self._linker, self._tracker))
