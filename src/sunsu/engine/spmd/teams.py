"""Teams: the threads that are this process's devices, and how they wait for each other.

The caller is device 0. The others are Python threads that never return from generated code. Each
has a seat, which starts with its context, so a collective finds the seat from the context alone.

Devices meet in pairs: each counts how often it has greeted each other one. So a group can meet
while the rest of the team is elsewhere. A device that finishes, or fails, adds `LEFT` to all its
counts, and nobody waits for it any longer.
"""

import enum

from sunsu.engine.base.dtypes import BOOL, I32, I64
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Module, Value, Variable
from sunsu.engine.compiler.cpu.context import (
    Request,
    Slot,
    emit_host_call,
    emit_poll,
    flushing_subnormals,
    null,
    read,
    write,
)
from sunsu.engine.runtime.pool import LINE, exchanged, load_word, pause, update_word, word_at

LEFT = 1 << 60
_NAP_MICROSECONDS = 200_000  # Device 0 wakes this often to look for Ctrl-C.


class Team(enum.IntEnum):
    NEXT = 0  # Teams form a list. Concurrent callers each take one.
    SIZE = enum.auto()
    SPINS = enum.auto()  # A device that waits spins, then yields its core, and then sleeps.
    YIELDS = enum.auto()
    STRIDE = enum.auto()  # Words from one seat to the next.
    NEVER = enum.auto()  # Zero and one, for a context's DUE to point at.
    ALWAYS = enum.auto()
    BUSY = LINE
    TASK = enum.auto()
    CLOSURE = enum.auto()
    SEATS = 2 * LINE


class Seat(enum.IntEnum):
    TEAM = LINE
    INDEX = enum.auto()
    PARALLEL = enum.auto()  # The device's own pool of threads.
    POOL = enum.auto()
    LOCK = enum.auto()
    ERROR = enum.auto()  # The three parts of an exception that Python raised on this device.
    AWAITED = 2 * LINE  # The word that it sleeps on. Whoever clears this must release LOCK.
    JOBS = enum.auto()
    DATA = 3 * LINE  # What it offers in the current collective,
    TAG = enum.auto()  # and that collective's kind and size.
    STAGING = enum.auto()  # Memory for what other processes send.
    STAGING_BYTES = enum.auto()
    GREETINGS = 4 * LINE  # One count for each device.


def seat_of(f: Function, team: Value, index: Value) -> Value:
    return team.offset(index * read(f, team, Team.STRIDE, I64) + int(Team.SEATS), I64)


def greetings(f: Function, sender: Value, receiver: Value) -> Value:
    """The word that counts how often one device has greeted another."""
    return word_at(sender, Seat.GREETINGS).offset(read(f, receiver, Seat.INDEX, I64), I64)


def is_running(f: Function, context: Value) -> Value:
    healthy: Value = load_word(f, word_at(context, Slot.FAILED)).eq(0)
    return healthy


def _address(f: Function, pointer: Value) -> Value:
    return f.value(f"ptrtoint {pointer} to i64", I64)


def _emit_advance(f: Function) -> None:
    word, amount, watcher = f.parameter(POINTER), f.parameter(I64), f.parameter(POINTER)
    update_word(f, "add", word, amount)
    awaited, address = word_at(watcher, Seat.AWAITED), _address(f, word)
    with (
        f.when(load_word(f, awaited).eq(address)),
        f.when(exchanged(f, awaited, address, f.index(0))),
    ):
        f.call_external("PyThread_release_lock", None, 1, read(f, watcher, Seat.LOCK))


def advance(f: Function, word: Value, amount: int, watcher: Value) -> None:
    """Add to a word, and wake the one device that may be waiting for it."""
    f.call(f.module.shared("advance", _emit_advance), None, 1, word, f.index(amount), watcher)


def stop_team(f: Function, team: Value) -> None:
    """Make every device leave at its next poll, and skip its collectives until then."""
    with f.loop(0, read(f, team, Team.SIZE, I64)) as index:
        seat = seat_of(f, team, index)
        update_word(f, "xchg", word_at(seat, Slot.FAILED), 1)
        write(f, seat, Slot.DUE, word_at(team, Team.ALWAYS))


def _sleep(f: Function, seat: Value, word: Value, goal: Value) -> None:
    awaited, lock = word_at(seat, Seat.AWAITED), read(f, seat, Seat.LOCK)
    is_caller, woken = read(f, seat, Seat.INDEX, I64).eq(0), Variable(f.constant(0, I32))
    update_word(f, "xchg", awaited, _address(f, word))
    with f.when(load_word(f, word) < goal):
        args = lock, f.select(is_caller, f.index(_NAP_MICROSECONDS), -1), f.constant(0, I32)
        woken.set(f.call_external("PyThread_acquire_lock_timed", I32, 1, *args))
    with f.when(woken.get().ne(1)), f.when(update_word(f, "xchg", awaited, 0).eq(0)):
        f.call_external("PyThread_acquire_lock", I32, 1, lock, f.constant(1, I32))
    with f.when(is_caller), f.when(emit_poll(f, seat).ne(0)):
        stop_team(f, read(f, seat, Seat.TEAM))


def _emit_wait(f: Function) -> None:
    seat, word = f.parameter(POINTER), f.parameter(POINTER)
    goal, regardless = f.parameter(I64), f.parameter(BOOL)
    team, tries = read(f, seat, Seat.TEAM), Variable(f.index(0))
    spins, yields = read(f, team, Team.SPINS, I64), read(f, team, Team.YIELDS, I64)
    with f.repeat(lambda: (load_word(f, word) < goal) & (regardless | is_running(f, seat))):
        pause(f)
        tries.set(tries.get() + 1)
        with f.when((tries.get() > spins) & (tries.get() <= spins + yields)):
            f.call_external("yield_core", I32, 1)  # The other device may be on this very core.
        with f.when(tries.get() > spins + yields):
            _sleep(f, seat, word, goal)


def wait(f: Function, seat: Value, word: Value, goal: int | Value, regardless: bool) -> None:
    """Spin briefly, then sleep, until a word reaches `goal` or, unless `regardless`, a failure."""
    args = seat, word, f.index(goal), f.constant(regardless, BOOL)
    f.call(f.module.shared("wait", _emit_wait), None, 1, *args)


def _emit_serve(f: Function) -> None:
    """`serve(seat)`: run the task on this device, keep what Python raised, and leave."""
    seat = f.parameter(POINTER)
    team = read(f, seat, Seat.TEAM)
    closure, index = read(f, team, Team.CLOSURE), read(f, seat, Seat.INDEX, I64)
    f.call(read(f, team, Team.TASK), None, 1, closure, index, seat)
    with f.when(~is_running(f, seat)):
        stop_team(f, team)
        gil = f.call_external("PyGILState_Ensure", I32, 1)
        f.call_external("PyErr_Fetch", None, 1, *(word_at(seat, Seat.ERROR + n) for n in range(3)))
        f.call_external("PyGILState_Release", None, 1, gil)
    size = read(f, team, Team.SIZE, I64)
    with f.loop(0, size) as done:  # Device 0 hears last, since it may then start another job.
        other = seat_of(f, team, size - 1 - done)
        advance(f, greetings(f, seat, other), LEFT, other)


def _emit_worker(module: Module) -> None:
    f = Function(module)
    seat, jobs = f.parameter(POINTER), Variable(f.index(0))
    with flushing_subnormals(f), f.repeat(lambda: f.constant(True, BOOL)):
        jobs.set(jobs.get() + 1)
        wait(f, seat, word_at(seat, Seat.JOBS), jobs.get(), regardless=True)
        f.call(module.shared("serve", _emit_serve), None, 1, seat)
    f.finish(name="worker")


def _idle_team(f: Function, context: Value, teams: Value, size: Value) -> Value:
    """Take a team of this size, asking Python for one if need be. Null if that failed."""
    found, request = Variable(null(f)), f.reserve("i64")
    f.store(request, size)
    with f.repeat(lambda: found.get().eq(null(f)) & is_running(f, context)):
        team = Variable(f.value(f"load atomic ptr, {teams} seq_cst, align 8", POINTER))
        with f.repeat(lambda: found.get().eq(null(f)) & team.get().ne(null(f))):
            with f.when(read(f, team.get(), Team.SIZE, I64).eq(size)):
                taken = exchanged(f, word_at(team.get(), Team.BUSY), f.index(0), f.index(1))
                found.set(f.select(taken, team.get(), null(f)))
            team.set(read(f, team.get(), Team.NEXT))
        with f.when(found.get().eq(null(f))):
            emit_host_call(f, context, Request.START_TEAM, request)
    return found.get()


def _prepare(f: Function, context: Value, team: Value, seat: Value) -> None:
    f.copy(seat, context, 8 * len(Slot))
    write(f, seat, Slot.PARALLEL, read(f, seat, Seat.PARALLEL))
    write(f, seat, Slot.POOL, read(f, seat, Seat.POOL))
    with f.when(read(f, seat, Seat.INDEX, I64).ne(0)):  # Only the caller serves signals.
        write(f, seat, Slot.DUE, word_at(team, Team.NEVER))
    with f.loop(0, read(f, team, Team.SIZE, I64)) as other:
        f.store(word_at(seat, Seat.GREETINGS).offset(other, I64), f.index(0))


def _raise_in_caller(f: Function, context: Value, team: Value, size: Value) -> None:
    """Leave pending the exception of the first device that has one."""
    gil = f.call_external("PyGILState_Ensure", I32, 1)
    with f.loop(0, size) as done:
        seat = seat_of(f, team, size - 1 - done)
        parts = [read(f, seat, Seat.ERROR + n) for n in range(3)]
        with f.when(parts[0].ne(null(f))):
            f.call_external("PyErr_Restore", None, 1, *parts)
            write(f, seat, Seat.ERROR, null(f))
    f.call_external("PyGILState_Release", None, 1, gil)
    write(f, context, Slot.FAILED, f.index(1))
    write(f, context, Slot.DUE, word_at(team, Team.ALWAYS))


def _emit_launch(module: Module) -> None:
    """`launch(context, teams, size, task, closure)`: `task(closure, i, context)` on each device."""
    f = Function(module)
    context, teams, size = f.parameter(POINTER), f.parameter(POINTER), f.parameter(I64)
    task, closure = f.parameter(POINTER), f.parameter(POINTER)
    team = _idle_team(f, context, teams, size)
    with f.when(team.ne(null(f))):
        write(f, team, Team.TASK, task)
        write(f, team, Team.CLOSURE, closure)
        with f.loop(0, size) as index:
            _prepare(f, context, team, seat_of(f, team, index))
        with f.loop(1, size) as index:
            seat = seat_of(f, team, index)
            advance(f, word_at(seat, Seat.JOBS), 1, seat)
        first = seat_of(f, team, f.index(0))
        f.call(module.shared("serve", _emit_serve), None, 1, first)
        with f.loop(1, size) as index:
            wait(f, first, greetings(f, seat_of(f, team, index), first), LEFT, regardless=True)
        with f.when(~is_running(f, first)):
            _raise_in_caller(f, context, team, size)
        update_word(f, "xchg", word_at(team, Team.BUSY), 0)
    f.finish(name="launch")


def emit_teams(module: Module) -> None:
    _emit_worker(module)
    _emit_launch(module)
