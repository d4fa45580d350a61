"""The thread pool. Its workers are Python threads that never return from generated code.

Each thread has a seat that holds a range of task numbers in one word. The caller deals the ranges
out, the same way each time, so a thread meets the data that it has in its cache. Everyone takes
tasks from the front of their own range, then from the back of the others'. Nobody waits for a
worker that has not claimed a task, so one that is asleep or descheduled delays nothing.

A thread reads the job only after it has claimed a task. The job cannot end before that task does,
so what it reads is never stale. Where memory is weakly ordered, dealing a range publishes the job,
and lowering REMAINING publishes a task's results: both are sequentially consistent.

In a pinned pool nobody takes another's tasks. Given as many as it has threads, it runs them all at
the same time, so they may wait for each other. That is how devices run.
"""

import contextlib
import ctypes
import enum
import functools

import numpy as np

from sunsu.engine.base.cores import thread_count, usable_cores
from sunsu.engine.base.dtypes import BOOL, I64
from sunsu.engine.base.forks import in_child
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Module, Value, Variable
from sunsu.engine.compiler.cpu.context import (
    BLOCK_BYTES,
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
from sunsu.engine.runtime import machine, waiting
from sunsu.engine.runtime.trampoline import support_library
from sunsu.engine.runtime.waiting import LINE, exchanged, load_word, update_word, word_at

_SPINS = 10_000  # A few hundred microseconds: longer than the Python between two calls.
_NEVER_SLEEPING = 1 << 60  # Yields, for the caller, whom nobody would wake.
_LOW_HALF = 0xFFFFFFFF


class Shared(enum.IntEnum):
    """The words at the start of the pool's state. The seats follow."""

    THREADS = 0  # Zero until the workers have been started.
    PINNED = 1
    BUSY = LINE
    TASK = 2 * LINE
    CLOSURE = enum.auto()
    CONTEXT = enum.auto()
    SEATED = enum.auto()  # How many threads were dealt a range.
    REMAINING = 3 * LINE
    SEATS = 4 * LINE


class Seat(enum.IntEnum):
    RANGE = 0  # The first unclaimed task in the low half, and the end in the high half.
    WORKSPACE = 1  # Null for the caller, whose tasks use the program's arena.
    WAITER = 2


def _seat(pool: Value, number: Value) -> Value:
    return pool.offset(number * LINE + int(Shared.SEATS), I64)


def _has_tasks(tasks: Value) -> Value:
    return (tasks & _LOW_HALF) < (tasks >> 32)


def _run_task(f: Function, context: Value, task: Value, *args: Value) -> None:
    with f.when(load_word(f, word_at(context, Slot.FAILED)).eq(0)):
        f.call(task, None, 1, *args)


def _emit_work(f: Function) -> None:
    """`work(pool, me)`: run tasks until no seat has any left."""
    pool, me = f.parameter(POINTER), f.parameter(I64)
    seated = load_word(f, word_at(pool, Shared.SEATED))
    done, workspace = Variable(f.index(0)), read(f, _seat(pool, me), Seat.WORKSPACE)
    with f.loop(0, f.select(read(f, pool, Shared.PINNED, I64).eq(0), seated, 1)) as distance:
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
    seat = _seat(pool, me)
    waiter = word_at(seat, Seat.WAITER)
    with flushing_subnormals(f), f.repeat(lambda: f.constant(True, BOOL)):
        waiting.wait_while(f, waiter, seat, lambda: ~_has_tasks(load_word(f, seat)))
        f.call(module.shared("work", _emit_work), None, 1, pool, me)
    f.finish(name="worker")


def _deal(f: Function, pool: Value, count: Value, seated: Value) -> None:
    # A worker that came too late for the last job may be using these two words now.
    update_word(f, "xchg", word_at(pool, Shared.SEATED), seated)
    update_word(f, "xchg", word_at(pool, Shared.REMAINING), count)
    with f.loop(0, seated) as number:
        seat = _seat(pool, number)
        start, stop = count * number / seated, count * (number + 1) / seated
        update_word(f, "xchg", seat, start | (stop << 32))
        waiting.wake(f, word_at(seat, Seat.WAITER), seat)


def _wait(f: Function, pool: Value, context: Value) -> None:
    waiter, left = word_at(pool, Shared.SEATS + Seat.WAITER), word_at(pool, Shared.REMAINING)
    waiting.wait_while(
        f, waiter, left, lambda: load_word(f, left).ne(0), lambda: emit_poll(f, context)
    )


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


@functools.cache
def _library() -> machine.Library:
    return support_library(emit_pool, ("parallel", "worker"))


class Pool:
    """The state that the threads share. An idle worker spins and yields as `patience` says."""

    def __init__(
        self, threads: int, pinned: bool = False, patience: tuple[int, int] | None = None
    ) -> None:
        self.threads, self.pinned, self.library = threads, pinned, _library()
        self.patience = patience or (_SPINS if threads <= usable_cores() else 10, 0)
        self.state = waiting.lasting_words(Shared.SEATS + threads * LINE)
        in_child(lambda: self.state.fill(0))  # It has no workers until it needs them.

    @property
    def slots(self) -> dict[int, int]:
        """What a context needs in order to use the pool."""
        return {Slot.PARALLEL: self.library["parallel"], Slot.POOL: self.state.ctypes.data}

    def start_workers(self) -> None:
        """Start as many workers as are wanted. Unless they are pinned, fewer will do."""
        worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self.library["worker"])
        first, *seats = self.state[Shared.SEATS :].reshape(-1, LINE)
        with machine.lock, contextlib.suppress(*() if self.pinned else (RuntimeError, MemoryError)):
            if self.state[Shared.THREADS]:
                return
            waiting.prepare_waiter(first[Seat.WAITER :], self.patience[0], _NEVER_SLEEPING)
            self.state[Shared.PINNED], self.state[Shared.THREADS] = self.pinned, 1
            for number, seat in enumerate(seats, 1):
                waiting.prepare_waiter(seat[Seat.WAITER :], *self.patience)
                workspace = waiting.lasting_words((WORKSPACE_BYTES + BLOCK_BYTES) // 8, np.empty)
                seat[Seat.WORKSPACE] = workspace.ctypes.data
                start_thread(worker, self.state.ctypes.data, number)
                self.state[Shared.THREADS] = number + 1


_pools: dict[None, Pool] = {}


def the_pool() -> Pool:
    """The pool of this process. If two threads make one, only the first is ever started."""
    return _pools.get(None) or _pools.setdefault(None, Pool(thread_count()))
