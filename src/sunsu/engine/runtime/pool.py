"""The thread pool. Its workers are Python threads that never return from generated code.

Each thread has a seat that holds a range of task numbers in one word. The caller deals the ranges
out, the same way each time, so a thread meets the data that it has in its cache. Everyone takes
tasks from the front of their own range, then from the back of the others'. Nobody waits for a
worker that has not claimed a task, so one that is asleep or descheduled delays nothing.

A thread reads the job only after it has claimed a task. The job cannot end before that task does,
so what it reads is never stale.
"""

import contextlib
import ctypes
import enum
import functools
import os
import sys
from collections.abc import Callable

import numpy as np

from sunsu.engine.base.cores import thread_count, usable_cores
from sunsu.engine.base.dtypes import BOOL, I32, I64
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Module, Value, Variable
from sunsu.engine.compiler.cpu.context import (
    WORKSPACE_BYTES,
    Request,
    Slot,
    emit_host_call,
    emit_poll,
    flushing_subnormals,
    null,
    read,
    write,
)
from sunsu.engine.core.background import start_thread
from sunsu.engine.runtime import machine
from sunsu.engine.runtime.trampoline import python_functions, support_library

LINE = 16  # Words that different threads write stay this far apart, on separate cache lines.
_SPINS = 10_000  # A few hundred microseconds: longer than the Python between two calls.
_LOW_HALF = 0xFFFFFFFF


class Shared(enum.IntEnum):
    """The words at the start of the pool's state. The seats follow."""

    THREADS = 0  # Zero until the workers have been started.
    SPINS = 1
    BUSY = LINE
    TASK = 2 * LINE
    CLOSURE = enum.auto()
    CONTEXT = enum.auto()
    SEATED = enum.auto()  # How many threads were dealt a range.
    REMAINING = 3 * LINE
    SEATS = 4 * LINE


class Seat(enum.IntEnum):
    RANGE = 0  # The first unclaimed task in the low half, and the end in the high half.
    ASLEEP = 1  # Whoever clears it decides: a waker must release LOCK, and the sleeper need not.
    LOCK = 2
    WORKSPACE = 3  # Null for the caller, whose tasks use the program's arena.


def word_at(record: Value, number: int) -> Value:
    return record.offset(int(number), I64)


def _seat(pool: Value, number: Value) -> Value:
    return pool.offset(number * LINE + int(Shared.SEATS), I64)


def load_word(f: Function, word: Value) -> Value:
    return f.value(f"load atomic i64, {word} seq_cst, align 8", I64)


def update_word(f: Function, operation: str, word: Value, operand: int | Value) -> Value:
    """Change a word atomically, and return what it held."""
    return f.value(f"atomicrmw {operation} {word}, {f.index(operand)} seq_cst", I64)


def exchanged(f: Function, word: Value, old: Value, new: Value) -> Value:
    """Whether the word still held `old`, in which case it now holds `new`."""
    outcome = f.assign(f"cmpxchg {word}, {old}, {new} seq_cst seq_cst")
    return f.value(f"extractvalue {{i64, i1}} {outcome}, 1", BOOL)


def _has_tasks(tasks: Value) -> Value:
    nonempty: Value = (tasks & _LOW_HALF) < (tasks >> 32)
    return nonempty


def pause(f: Function) -> None:
    if f.target.is_x86:
        f.call_external("llvm.x86.sse2.pause", None, 1)
    else:
        f.call_external("llvm.aarch64.isb", None, 1, f.constant(15, I32))


def _run_task(f: Function, context: Value, task: Value, *args: Value) -> None:
    with f.when(load_word(f, word_at(context, Slot.FAILED)).eq(0)):
        f.call(task, None, 1, *args)


def _emit_work(f: Function) -> None:
    """`work(pool, me)`: run tasks until no seat has any left."""
    pool, me = f.parameter(POINTER), f.parameter(I64)
    seated = load_word(f, word_at(pool, Shared.SEATED))
    done, workspace = Variable(f.index(0)), read(f, _seat(pool, me), Seat.WORKSPACE)
    with f.loop(0, seated) as distance:
        word, own = _seat(pool, (me + distance) % seated), distance.eq(0)
        tasks = Variable(load_word(f, word))
        with f.repeat(lambda: _has_tasks(tasks.get())):
            old = tasks.get()
            with f.when(exchanged(f, word, old, f.select(own, old + 1, old - (1 << 32)))):
                number = f.select(own, old & _LOW_HALF, (old >> 32) - 1)
                context, task = read(f, pool, Shared.CONTEXT), read(f, pool, Shared.TASK)
                _run_task(f, context, task, read(f, pool, Shared.CLOSURE), number, workspace)
                done.set(done.get() + 1)
                with f.when(me.eq(0)):
                    emit_poll(f, context)
            tasks.set(load_word(f, word))
    update_word(f, "sub", word_at(pool, Shared.REMAINING), done.get())


def _emit_worker(module: Module) -> None:
    """`worker(pool, me)`: work, spin for a while, sleep, and so on for ever."""
    f = Function(module)
    pool, me = f.parameter(POINTER), f.parameter(I64)
    seat, idle = _seat(pool, me), Variable(f.index(0))
    with flushing_subnormals(f), f.repeat(lambda: f.constant(True, BOOL)):
        with f.when(_has_tasks(load_word(f, seat))):
            f.call(module.shared("work", _emit_work), None, 1, pool, me)
            idle.set(f.index(0))
        pause(f)
        idle.set(idle.get() + 1)
        with f.when(idle.get() > read(f, pool, Shared.SPINS, I64)):
            update_word(f, "xchg", word_at(seat, Seat.ASLEEP), 1)
            sleeps = Variable(f.constant(True, BOOL))
            with f.when(_has_tasks(load_word(f, seat))):
                sleeps.set(update_word(f, "xchg", word_at(seat, Seat.ASLEEP), 0).eq(0))
            with f.when(sleeps.get()):
                lock = read(f, seat, Seat.LOCK)
                f.call_external("PyThread_acquire_lock", I32, 1, lock, f.constant(1, I32))
            idle.set(f.index(0))
    f.finish(name="worker")


def _deal(f: Function, pool: Value, count: Value, seated: Value) -> None:
    write(f, pool, Shared.SEATED, seated)
    write(f, pool, Shared.REMAINING, count)
    with f.loop(0, seated) as number:
        seat = _seat(pool, number)
        start, stop = count * number / seated, count * (number + 1) / seated
        update_word(f, "xchg", seat, start | (stop << 32))
        asleep = word_at(seat, Seat.ASLEEP)
        with f.when(load_word(f, asleep).ne(0)), f.when(update_word(f, "xchg", asleep, 0).ne(0)):
            f.call_external("PyThread_release_lock", None, 1, read(f, seat, Seat.LOCK))


def _wait(f: Function, pool: Value, context: Value) -> None:
    waited = Variable(f.index(0))
    with f.repeat(lambda: load_word(f, word_at(pool, Shared.REMAINING)).ne(0)):
        pause(f)
        waited.set(waited.get() + 1)
        with f.when(waited.get() > read(f, pool, Shared.SPINS, I64)):
            f.call_external("yield_core", I32, 1)
            emit_poll(f, context)


def _emit_parallel(module: Module) -> None:
    """`parallel(context, task, closure, count)`. Whoever finds the pool in use works alone."""
    f = Function(module)
    context, task, closure = (f.parameter(POINTER) for _ in range(3))
    count = f.parameter(I64)
    pool = read(f, context, Slot.POOL)
    with f.when(read(f, pool, Shared.THREADS, I64).eq(0)):
        emit_host_call(f, context, Request.START_WORKERS, null(f))
    seated = f.intrinsic("smin", load_word(f, word_at(pool, Shared.THREADS)), count)
    shares = Variable(f.constant(False, BOOL))
    with f.when((seated > 1) & (count < 1 << 31)):
        shares.set(exchanged(f, word_at(pool, Shared.BUSY), f.index(0), f.index(1)))
    with f.when(shares.get()):
        write(f, pool, Shared.TASK, task)
        write(f, pool, Shared.CLOSURE, closure)
        write(f, pool, Shared.CONTEXT, context)
        _deal(f, pool, count, seated)
        f.call(module.shared("work", _emit_work), None, 1, pool, f.index(0))
        _wait(f, pool, context)
        update_word(f, "xchg", word_at(pool, Shared.BUSY), 0)
    with f.when(~shares.get()), f.loop(0, count) as number:
        _run_task(f, context, task, closure, number, null(f))
        emit_poll(f, context)
    f.finish(name="parallel")


def emit_pool(module: Module) -> None:
    _emit_worker(module)
    _emit_parallel(module)


def held_lock() -> int:
    """A lock of CPython's, which any system has and which needs no GIL."""
    lock: int = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
    return lock


def yield_address() -> int:
    """The address of the system's function that lets another thread have this core."""
    if sys.platform == "win32":
        return machine.address_of(ctypes.windll.kernel32.SwitchToThread)
    return machine.address_of(ctypes.CDLL(None).sched_yield)


@functools.cache
def _library() -> machine.Library:
    imports = python_functions(("PyThread_acquire_lock", "PyThread_release_lock"))
    imports["yield_core"] = yield_address()
    return support_library(emit_pool, ("parallel", "worker"), imports)


def _lasting(words: int, allocate: Callable[..., np.ndarray]) -> np.ndarray:
    """Words that start on a cache line, and that threads may use until the process ends."""
    memory: np.ndarray = machine.keep_forever(allocate(words + LINE, np.uint64))
    return memory[-memory.ctypes.data // 8 % LINE :]


class Pool:
    """The state that the threads share, and the code that they run."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads, self.library = threads or thread_count(), _library()
        self.state = _lasting(Shared.SEATS + self.threads * LINE, np.zeros)
        if hasattr(os, "register_at_fork"):  # A child has no workers until it needs them.
            os.register_at_fork(after_in_child=lambda: self.state.fill(0))

    @property
    def slots(self) -> dict[int, int]:
        """What a context needs in order to use the pool."""
        return {Slot.PARALLEL: self.library["parallel"], Slot.POOL: self.state.ctypes.data}

    def start_workers(self) -> None:
        """Start as many workers as are wanted, or as the system allows."""
        worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self.library["worker"])
        with machine.lock:
            if self.state[Shared.THREADS]:
                return
            self.state[Shared.SPINS] = _SPINS if self.threads <= usable_cores() else 10
            self.state[Shared.THREADS] = 1
            with contextlib.suppress(RuntimeError, MemoryError):  # Fewer give the same results.
                for number in range(1, self.threads):
                    seat = self.state[Shared.SEATS + number * LINE :]
                    seat[Seat.LOCK] = held_lock()
                    seat[Seat.WORKSPACE] = _lasting(WORKSPACE_BYTES // 8, np.empty).ctypes.data
                    start_thread(worker, self.state.ctypes.data, number)
                    self.state[Shared.THREADS] = number + 1


_pools: dict[None, Pool] = {}


def the_pool() -> Pool:
    """The one pool of this process. If two threads make one, only the first is ever started."""
    return _pools.get(None) or _pools.setdefault(None, Pool())
