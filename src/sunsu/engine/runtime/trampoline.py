"""Turns an entry point into a Python builtin, with one small function of generated code.

A call through ctypes costs a microsecond for each array's address. The trampoline follows
CPython's own fast calling convention instead, and reads the addresses out of the ndarrays.
"""

import ctypes
import enum
import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np

from sunsu.engine.base.dtypes import I32, I64, U8
from sunsu.engine.base.forks import in_child
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Module, Value, Variable
from sunsu.engine.compiler.cpu.context import (
    Request,
    Slot,
    float_mode,
    flushing_subnormals,
    null,
    read,
    set_float_mode,
    write,
)
from sunsu.engine.core.background import started
from sunsu.engine.runtime import disk, machine, signals

_METH_FASTCALL = 0x80
_BUFFERS_ON_STACK = 1024  # The caller's may be small.
_DATA_OFFSET = object.__basicsize__  # An ndarray's first field is its data pointer.
_ON_WINDOWS = {"sched_yield": "SwitchToThread", "usleep": "Sleep"}

Emit = Callable[[Module], None]
_SupportCode = tuple[tuple[bytes, ...], list[str]]  # Object files, and the symbols that they need.

_anticipated: dict[Emit, Callable[[], _SupportCode]] = {}
in_child(_anticipated.clear)  # The threads that were compiling them are not copied.


class Field(enum.IntEnum):
    """A program's descriptor is the first state of its context, these fields, then externals."""

    ENTRY = len(Slot)
    RELEASES_GIL = enum.auto()


def _signal_word(f: Function, word: int) -> Value:
    f.module.declarations["signal_state"] = "@signal_state = external global i64"
    return Value(f, "@signal_state", POINTER).offset(word, I64)


def _data(f: Function, array: Value) -> Value:
    return f.load(array.offset(_DATA_OFFSET, U8), POINTER)


def _emit_call(module: Module) -> None:
    """`call((descriptor, ...), arrays, count)`: zero, or NULL when Python raised meanwhile."""
    f = Function(module)
    owner, arrays, count = f.parameter(POINTER), f.parameter(POINTER), f.parameter(I64)
    descriptor = _data(f, f.call_external("PyTuple_GetItem", POINTER, 1, owner, f.index(0)))
    context = f.scratch(8 * len(Slot))
    f.copy(context, descriptor, 8 * len(Slot))
    heap = Variable(null(f))
    with f.when(count > _BUFFERS_ON_STACK, rare=True):
        heap.set(f.call_external("PyMem_Malloc", POINTER, 1, count * 8))
    on_stack = heap.get().eq(null(f))
    stack = f.value(f"alloca ptr, {f.select(on_stack, count, 0)}", POINTER)
    buffers = f.select(on_stack, stack, heap.get())
    last = Variable(null(f))
    with f.loop(0, count) as i:
        last.set(_data(f, f.load(arrays.offset(i, POINTER), POINTER)))
        f.store(buffers.offset(i, POINTER), last.get())
    arena = last.get()  # A program that needs no arena never looks at it.

    releases = read(f, descriptor, Field.RELEASES_GIL, I64).ne(0)
    thread_state = Variable(null(f))
    with f.when(releases):
        thread = f.call_external("PyThread_get_thread_ident", I32, 1)  # A long: 32 bits or more.
        write(f, context, Slot.CALLER, thread)
        main_thread = f.load(_signal_word(f, signals.MAIN_THREAD), I32)
        with f.when(thread.eq(main_thread)):
            write(f, context, Slot.DUE, _signal_word(f, signals.DUE))
        thread_state.set(f.call_external("PyEval_SaveThread", POINTER, 1))
    with flushing_subnormals(f) as mode:
        write(f, context, Slot.FLOAT_MODE, mode)
        f.call(read(f, descriptor, Field.ENTRY), I32, 1, buffers, arena, context)
    with f.when(releases):
        f.call_external("PyEval_RestoreThread", None, 1, thread_state.get())
    with f.when(~on_stack, rare=True):
        f.call_external("PyMem_Free", None, 1, buffers)
    result = Variable(null(f))
    with f.when(read(f, context, Slot.FAILED, I64).eq(0)):
        result.set(f.call_external("PyLong_FromLong", POINTER, 1, f.index(0)))
    f.finish(result.get(), "call")


def _emit_host(module: Module) -> None:
    """`host(context, request, pointers)`: call the server, and leave what it raises pending."""
    f = Function(module)
    context, request, pointers = f.parameter(POINTER), f.parameter(I32), f.parameter(POINTER)
    module.declarations["PyObject_CallFunction"] = (
        "declare ptr @PyObject_CallFunction(ptr, ptr, ...)"
    )
    # A worker that polls only learns whether the caller has stopped.
    thread = f.call_external("PyThread_get_thread_ident", I32, 1)
    may_call = request.ne(int(Request.CHECK_SIGNALS)) | thread.eq(
        read(f, context, Slot.CALLER, I32)
    )
    with f.when(may_call & read(f, context, Slot.FAILED, I64).eq(0)):
        mode = float_mode(f)
        set_float_mode(f, read(f, context, Slot.FLOAT_MODE, I64))
        gil = f.call_external("PyGILState_Ensure", I32, 1)
        server, formats = read(f, context, Slot.SERVER), module.table(f, b"in\0", U8)
        operands = f"{server}, {formats}, {request}, {pointers}"
        answer = f.value(f"call ptr (ptr, ptr, ...) @PyObject_CallFunction({operands})", POINTER)
        f.call_external("Py_DecRef", None, 1, answer)
        with f.when(answer.eq(null(f))):
            write(f, context, Slot.FAILED, f.index(1))
            write(f, context, Slot.DUE, _signal_word(f, signals.ALWAYS))
        f.call_external("PyGILState_Release", None, 1, gil)
        set_float_mode(f, mode)
    f.finish(read(f, context, Slot.FAILED, I64).cast(I32), "host")


def emit_trampoline(module: Module) -> None:
    _emit_call(module)
    _emit_host(module)


def _address(name: str) -> int:
    """Where a symbol is that the runtime's own code uses: its own, CPython's, or the system's."""
    if name == "signal_state":
        return signals.state.ctypes.data
    if name.startswith("Py"):
        library: ctypes.CDLL = ctypes.pythonapi
    elif sys.platform == "win32":
        library = ctypes.windll.kernel32 if name in _ON_WINDOWS else ctypes.cdll.msvcrt
        name = _ON_WINDOWS.get(name, name)
    else:
        library = ctypes.CDLL(None)
    return machine.address_of(getattr(library, name))


def _code_of(emit: Emit) -> Callable[[], _SupportCode]:
    """Find a part of the runtime's code on disk or begin to compile it, and say how to get it."""
    target = machine.host_target()
    key = disk.key(emit.__name__, target, _DATA_OFFSET)
    if (stored := disk.load(key)) is not None:
        return lambda: stored
    module = Module(target)
    emit(module)
    names = [name for name in module.declarations if not name.startswith("llvm.")]
    # Optimising the first part also brings LLVM's optimiser into memory, before a program needs it.
    level = 2 if emit is emit_trampoline else 0
    compiling = started(functools.partial(machine.object_code, str(module), target, level))

    def finish() -> _SupportCode:
        disk.store(key, code := (compiling(), names))
        return code

    return finish


@functools.cache
def anticipate(emit: Emit) -> None:
    """Let another thread compile what `support_library` is about to be asked for."""
    _anticipated[emit] = _code_of(emit)


def support_library(emit: Emit, exports: Sequence[str]) -> machine.Library:
    """Load a part of the runtime's own generated code, for good."""
    anticipate(emit)  # Which does nothing from now on.
    code, names = (_anticipated.pop(emit, None) or _code_of(emit))()
    imports = {name: _address(name) for name in names}
    return machine.keep_forever(machine.Library(code, exports, imports))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@functools.cache
def _trampoline() -> tuple[_MethodDefinition, int]:
    library = support_library(emit_trampoline, ("call", "host"))
    definition = _MethodDefinition(b"compiled_program", library["call"], _METH_FASTCALL, None)
    return machine.keep_forever(definition), library["host"]


def builtin(
    library: machine.Library,
    server: Callable[[int, int], None],
    fields: dict[int, int],
    externals: Sequence[int],
) -> Callable[..., object]:
    """A function that runs the library's `entry` on ndarrays. It checks nothing about them."""
    definition, host = _trampoline()
    descriptor = np.array([0] * (len(Slot) + len(Field)) + list(externals), np.uint64)
    descriptor[Slot.HOST], descriptor[Slot.SERVER] = host, id(server)
    descriptor[Slot.EXTERNALS] = descriptor.ctypes.data + 8 * (len(Slot) + len(Field))
    descriptor[Slot.DUE] = signals.state[signals.NEVER :].ctypes.data
    descriptor[Field.ENTRY] = library["entry"]
    for slot, value in fields.items():
        descriptor[slot] = value
    return _new_builtin(definition, (descriptor, server, library), None)
