"""Words that threads share, and the one way to wait for one: spin, yield the core, then sleep."""

import ctypes
import enum
import threading
from collections.abc import Callable

import numpy as np

from sunsu.engine.base.dtypes import BOOL, I32, I64
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.context import read
from sunsu.engine.runtime import machine

LINE = 16  # Words that different threads write stay this far apart, on separate cache lines.


class Waiter(enum.IntEnum):
    """What one thread needs in order to wait."""

    AWAITED = 0  # The address that it sleeps on. Whoever else clears this must release LOCK.
    LOCK = enum.auto()  # One of CPython's, which any system has and which needs no GIL.
    SPINS = enum.auto()
    YIELDS = enum.auto()
    NAP = enum.auto()  # The most microseconds that a sleep lasts, or -1.


def lasting_words(count: int, allocate: Callable[..., np.ndarray] = np.zeros) -> np.ndarray:
    """Words that start on a cache line, and that threads may use until the process ends."""
    memory = machine.keep_forever(allocate(count + LINE, np.int64))
    return memory[-memory.ctypes.data // 8 % LINE :][:count]


def prepare_waiter(words: np.ndarray, spins: int, yields: int, nap: int = -1) -> None:
    """Make a `Waiter` of the first of these words."""
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
    words[: len(Waiter)] = 0, lock, spins, yields, nap


def publish(words: np.ndarray, value: int) -> None:
    """Set the first word, such that a thread which reads it sees all that this one wrote before.

    Python has no fence. But releasing a lock and taking it again is one, on AArch64 too.
    """
    with (lock := threading.Lock()):
        pass
    with lock:
        words[0] = value


def word_at(record: Value, number: int) -> Value:
    return record.offset(int(number), I64)


def load_word(f: Function, word: Value) -> Value:
    return f.value(f"load atomic i64, {word} seq_cst, align 8", I64)


def update_word(f: Function, operation: str, word: Value, operand: int | Value) -> Value:
    """Change a word atomically, and return what it held."""
    return f.value(f"atomicrmw {operation} {word}, {f.index(operand)} seq_cst", I64)


def exchanged(f: Function, word: Value, old: Value, new: Value) -> Value:
    """Whether the word still held `old`, in which case it now holds `new`."""
    outcome = f.assign(f"cmpxchg {word}, {old}, {new} seq_cst seq_cst")
    return f.value(f"extractvalue {{i64, i1}} {outcome}, 1", BOOL)


def _address(f: Function, word: Value) -> Value:
    return f.value(f"ptrtoint {word} to i64", I64)


def wake(f: Function, waiter: Value, word: Value) -> None:
    """Having changed a word, wake this thread if it sleeps on it."""
    address = _address(f, word)
    with (
        f.when(load_word(f, waiter).eq(address)),
        f.when(exchanged(f, waiter, address, f.index(0))),
    ):
        f.call_external("PyThread_release_lock", None, 1, read(f, waiter, Waiter.LOCK))


def _sleep(f: Function, waiter: Value, word: Value, condition: Callable[[], Value]) -> Value:
    """Whether another thread ended the sleep."""
    lock, status = read(f, waiter, Waiter.LOCK), Variable(f.constant(0, I32))
    update_word(f, "xchg", waiter, _address(f, word))
    with f.when(condition()):
        args = lock, read(f, waiter, Waiter.NAP, I64), f.constant(0, I32)
        status.set(f.call_external("PyThread_acquire_lock_timed", I32, 1, *args))
    with f.when(status.get().ne(1)), f.when(update_word(f, "xchg", waiter, 0).eq(0)):
        f.call_external("PyThread_acquire_lock", I32, 1, lock, f.constant(1, I32))
    return status.get().eq(1)


def wait_while(
    f: Function,
    waiter: Value,
    word: Value,
    condition: Callable[[], Value],
    meanwhile: Callable[[], object] = lambda: None,
) -> None:
    """Wait until a change of `word` ends `condition`. `meanwhile` follows each yield and sleep."""
    spins, yields = read(f, waiter, Waiter.SPINS, I64), read(f, waiter, Waiter.YIELDS, I64)
    tries = Variable(f.index(0))
    with f.repeat(condition):
        if f.target.is_x86:
            f.call_external("llvm.x86.sse2.pause", None, 1)
        else:
            f.call_external("llvm.aarch64.isb", None, 1, f.constant(15, I32))
        tries.set(tries.get() + 1)
        with f.when(tries.get() > spins):
            sleeps = tries.get() > spins + yields
            with f.when(~sleeps):
                f.call_external("sched_yield", I32, 1)  # The other thread may be on this very core.
            with f.when(sleeps), f.when(_sleep(f, waiter, word, condition)):
                tries.set(f.index(0))  # Even if it woke too late for this work, more may follow.
            meanwhile()
