"""The only file that talks to LLVM: from text to object code, and from object code to addresses."""

import ctypes
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import llvmlite.binding as llvm

from sunsu.engine.base.cores import thread_count, usable_cores
from sunsu.engine.base.errors import JaxRuntimeError
from sunsu.engine.base.forks import fork_safe_lock
from sunsu.engine.compiler.target import Target, named_target
from sunsu.engine.core.background import on_all_threads
from sunsu.engine.runtime.division import divided

Kept = TypeVar("Kept")

# JITLink keeps a library's code and constants together, so constants can be addressed relative to
# the instruction. LLVM's older linker needs a 64-bit address loaded for each.
_USES_JITLINK = sys.platform == "linux"

lock = fork_safe_lock()  # Held around all use of LLVM.

_LIBRARIES_PER_LINKER = 128
_library_numbers = itertools.count()
_abandoned: list[tuple["_Linker", llvm.ResourceTracker]] = []


@functools.cache
def _host_features() -> dict[str, bool]:
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them.
        return {}


@functools.cache
def host_target() -> Target:
    """The processor that this process runs on."""
    with lock:
        triple = llvm.get_process_triple()
        if not triple.startswith(("x86_64", "aarch64", "arm64")):
            raise JaxRuntimeError(f"Sunsu generates code for x86-64 and AArch64, not {triple}.")
        features = frozenset(name for name, present in _host_features().items() if present)
        return Target(triple, llvm.get_host_cpu_name(), features)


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
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = [f"+{name}" for name in sorted(target.features)]
    if target.triple == host_target().triple:
        # The CPU's name must only tune the code: what it implies beyond the list is turned off.
        features[:0] = [f"-{name}" for name in _host_features() if name not in target.features]
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    model = {"reloc": "pic", "codemodel": "small"} if _USES_JITLINK else {"jit": True}
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, ",".join(features), level, **model)


def _emit_unlocked(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    """`machine.emit_object(module)`, without the lock that llvmlite holds around every call.

    LLVM allows that for threads that share neither a context nor a target machine. llvmlite has
    no public way to ask for it, so with a version that lacks `_cfn` the parts take turns.
    """
    emit = getattr(llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
    if emit is None:
        return bytes(machine.emit_object(module))
    with llvm.ffi.OutputString() as error:
        memory = emit(machine, module, 1, error)
        if not memory:
            raise JaxRuntimeError(str(error))
    library = llvm.ffi.lib
    try:
        start, size = library.LLVMPY_GetBufferStart(memory), library.LLVMPY_GetBufferSize(memory)
        return ctypes.string_at(start, size)
    finally:
        library.LLVMPY_DisposeMemoryBuffer(memory)


def _compiled(text: str, machine: llvm.TargetMachine) -> bytes:
    """The text is already vectorised, so stack slots are all that need optimising."""
    # A context never frees its constants and types, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.data_layout = str(machine.target_data)
        module.verify()
        with (
            llvm.create_pipeline_tuning_options(0) as options,
            llvm.create_pass_builder(machine, options) as builder,
            llvm.create_new_module_pass_manager() as passes,
        ):
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, builder)
        return _emit_unlocked(machine, module)


def object_code(text: str, target: Target, level: int = 2) -> tuple[bytes, ...]:
    """Compile LLVM text, to one object file for each thread that it is worth giving a part."""
    parts = divided(text, min(thread_count(), usable_cores()))
    with lock:
        machines = [_target_machine(target, level, seat) for seat in range(len(parts))]
        return tuple(on_all_threads(lambda pair: _compiled(*pair), list(zip(parts, machines))))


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
        self.jit = keep_forever(llvm.create_lljit_compiler(machine, use_jit_link=_USES_JITLINK))
        self.linked = self.freed = 0

    @classmethod
    def with_room(cls) -> "_Linker":
        if cls.current is None or cls.current.linked == _LIBRARIES_PER_LINKER:
            cls.current = cls()
        return cls.current

    def link(self, builder: llvm.JITLibraryBuilder) -> llvm.ResourceTracker:
        tracker = builder.link(self.jit, f"sunsu{next(_library_numbers)}")
        self.linked += 1
        return tracker

    def free(self, tracker: llvm.ResourceTracker) -> None:
        tracker.close()
        self.freed += 1
        if self.freed == _LIBRARIES_PER_LINKER:
            self.jit.close()


def free_abandoned() -> None:
    """Unload the code of every `Library` that has gone."""
    with lock:
        while _abandoned:
            linker, tracker = _abandoned.pop()
            linker.free(tracker)


class Library:
    """Object code, loaded into this process for as long as this object lives."""

    def __init__(
        self, code: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int]
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for part in code:
            builder.add_object_img(part)
        for name in exports:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        with lock:
            free_abandoned()
            self._linker = _Linker.with_room()
            self._tracker = self._linker.link(builder)

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

    def __del__(self, abandon: Callable[..., None] = _abandoned.append) -> None:
        # The garbage collector must not wait for the lock, so the next link frees the code.
        if hasattr(self, "_tracker"):
            abandon((self._linker, self._tracker))
