"""The context: the one argument through which generated code reaches the process around it.

Generated code embeds no address, so the same bytes run in any process and can be kept on disk.
The context is an array of 64-bit slots on the stack of the call.
"""

import contextlib
import enum
from collections.abc import Iterator

from sunsu.engine.base.dtypes import I32, I64, DType
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Value, Variable

WORKSPACE_BYTES = 2 << 20  # The scratch that a task may use.
BLOCK_BYTES = 4 << 20  # And more, for the arena of a block of members.


class Slot(enum.IntEnum):
    DUE = 0  # Points at a word that is nonzero when it is time to look for signals.
    HOST = 1  # i32 (context, i32 request, ptr), which calls SERVER.
    PARALLEL = 2  # void (context, task, closure, i64 count)
    EXTERNALS = 3  # Points at the addresses of library functions.
    FAILED = 4  # Nonzero once Python has raised. Nothing calls Python after that.
    SERVER = 5  # The Python callable that answers requests.
    FLOAT_MODE = 6  # The caller's floating-point mode.
    POOL = 7  # Points at the state of the thread pool, which starts with its number of threads.
    CALLER = 8  # The thread that called the program, and the only one that may call Python.


class Request(enum.IntEnum):
    """What the runtime itself asks of Python. A program's host calls count from zero."""

    CHECK_SIGNALS = -1
    START_WORKERS = -2
    START_TEAM = -3
    CONNECT = -4
    COLLECTIVE_FAULT = -5


def read(f: Function, record: Value, slot: int, dtype: DType = POINTER) -> Value:
    """One slot of an array of 64-bit slots."""
    return f.load(record.offset(int(slot), I64), dtype)


def write(f: Function, record: Value, slot: int, value: Value) -> None:
    f.store(record.offset(int(slot), I64), value)


def null(f: Function) -> Value:
    return Value(f, "null", POINTER)


def emit_parallel(
    f: Function, context: Value, task: str, closure: Value, count: int | Value
) -> None:
    """Call `void task(closure, i64 i, workspace)` for each i below `count`, and wait.

    A worker passes its workspace, and the calling thread passes null. A task may poll, but must
    not call the host.
    """
    args = context, Value(f, task, POINTER), closure, f.index(count)
    f.call(read(f, context, Slot.PARALLEL), None, 1, *args)


def started_threads(f: Function, context: Value) -> Value:
    """How many threads the pool has by now. That may decide who does what, but never any bits."""
    count, pool = Variable(f.index(0)), read(f, context, Slot.POOL)
    with f.when(pool.ne(null(f))):
        count.set(f.value(f"load atomic i64, {pool} monotonic, align 8", I64))
    return f.intrinsic("smax", count.get(), 1)


def emit_host_call(f: Function, context: Value, number: int, pointers: Value) -> Value:
    """Run a host call in Python, on the data pointers of its inputs and then its outputs.

    The i32 result is nonzero if it raised, and the program must then return that status.
    """
    request = f.constant(int(number), I32)
    return f.call(read(f, context, Slot.HOST), I32, 1, context, request, pointers)


def signals_are_due(f: Function, context: Value) -> Value:
    return f.value(f"load volatile i64, {read(f, context, Slot.DUE)}, align 8", I64).ne(0)


def emit_poll(f: Function, context: Value) -> Value:
    """Let Python handle signals, if it is time to. The status is as for a host call."""
    status = Variable(f.constant(0, I32))
    with f.when(signals_are_due(f, context), rare=True):
        status.set(emit_host_call(f, context, Request.CHECK_SIGNALS, null(f)))
    return status.get()


def emit_external(f: Function, context: Value, name: str) -> Value:
    """The address of a library function, named like "lapack:dpotrf" or "blas:sgemm"."""
    if name not in f.module.externals:
        f.module.externals.append(name)
    return read(f, read(f, context, Slot.EXTERNALS), f.module.externals.index(name))


def float_mode(f: Function) -> Value:
    """This thread's floating-point control register, as an i64."""
    if not f.target.is_x86:
        return f.call_external("llvm.aarch64.get.fpcr", I64, 1)
    slot = f.reserve("i32")
    f.call_external("llvm.x86.sse.stmxcsr", None, 1, slot)
    return f.load(slot, I32).cast(I64)


def set_float_mode(f: Function, mode: Value) -> None:
    if not f.target.is_x86:
        f.call_external("llvm.aarch64.set.fpcr", None, 1, mode)
        return
    slot = f.reserve("i32")
    f.store(slot, mode.cast(I32))
    f.call_external("llvm.x86.sse.ldmxcsr", None, 1, slot)


@contextlib.contextmanager
def flushing_subnormals(f: Function) -> Iterator[Value]:
    """Treat subnormal operands and results as zero in this block. Yields the mode before it."""
    before = float_mode(f)
    set_float_mode(f, before | (0x8040 if f.target.is_x86 else 1 << 24))
    yield before
    set_float_mode(f, before)
