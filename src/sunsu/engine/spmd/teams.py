"""Teams: this process's devices, which are the tasks of a pinned pool, and how they meet.

The caller is device 0. Each device has a seat, which starts with its context, so a collective
finds the seat from the context alone.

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
    emit_parallel,
    emit_poll,
    null,
    read,
    write,
)
from sunsu.engine.runtime import waiting
from sunsu.engine.runtime.waiting import LINE, exchanged, load_word, update_word, word_at

LEFT = 1 << 60


class Team(enum.IntEnum):
    """A team starts with the context in which its pool runs the devices, which never fails."""

    NEXT = LINE  # Teams form a list. Concurrent callers each take one.
    SIZE = enum.auto()
    STRIDE = enum.auto()  # Words from one seat to the next.
    NEVER = enum.auto()  # Zero and one, for a context's DUE to point at.
    ALWAYS = enum.auto()
    BUSY = 2 * LINE
    TASK = enum.auto()
    CLOSURE = enum.auto()
    SEATS = 3 * LINE


class Seat(enum.IntEnum):
    TEAM = LINE
    INDEX = enum.auto()
    POOL = enum.auto()  # The device's own.
    ERROR = enum.auto()  # The three parts of an exception that Python raised on this device.
    WAITER = 2 * LINE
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
    return load_word(f, word_at(context, Slot.FAILED)).eq(0)


def greet(f: Function, sender: Value, receiver: Value, amount: int = 1) -> None:
    word = greetings(f, sender, receiver)
    update_word(f, "add", word, amount)
    waiting.wake(f, word_at(receiver, Seat.WAITER), word)


def stop_team(f: Function, team: Value) -> None:
    """Make every device leave at its next poll, and skip its collectives until then."""
    with f.loop(0, read(f, team, Team.SIZE, I64)) as index:
        seat = seat_of(f, team, index)
        update_word(f, "xchg", word_at(seat, Slot.FAILED), 1)
        write(f, seat, Slot.DUE, word_at(team, Team.ALWAYS))


def _emit_wait(f: Function) -> None:
    seat, word = f.parameter(POINTER), f.parameter(POINTER)
    goal, regardless = f.parameter(I64), f.parameter(BOOL)

    def is_waiting() -> Value:
        return (load_word(f, word) < goal) & (regardless | is_running(f, seat))

    def serve_signals() -> None:
        with f.when(read(f, seat, Seat.INDEX, I64).eq(0)), f.when(emit_poll(f, seat).ne(0)):
            stop_team(f, read(f, seat, Seat.TEAM))

    waiting.wait_while(f, word_at(seat, Seat.WAITER), word, is_waiting, serve_signals)


def wait(f: Function, seat: Value, word: Value, goal: int | Value, regardless: bool) -> None:
    """Wait until a word reaches `goal` or, unless `regardless`, until a device fails."""
    args = seat, word, f.index(goal), f.constant(regardless, BOOL)
    f.call(f.module.shared("wait", _emit_wait), None, 1, *args)


def _emit_serve(f: Function) -> None:
    """The task of the team's pool: run one device, keep what Python raised, and leave."""
    team, index, _ = f.parameter(POINTER), f.parameter(I64), f.parameter(POINTER)
    seat, size = seat_of(f, team, index), read(f, team, Team.SIZE, I64)
    f.call(read(f, team, Team.TASK), None, 1, read(f, team, Team.CLOSURE), index, seat)
    with f.when(~is_running(f, seat)):
        stop_team(f, team)
        gil = f.call_external("PyGILState_Ensure", I32, 1)
        f.call_external("PyErr_Fetch", None, 1, *(word_at(seat, Seat.ERROR + n) for n in range(3)))
        f.call_external("PyGILState_Release", None, 1, gil)
    with f.loop(0, size) as other:
        greet(f, seat, seat_of(f, team, other), LEFT)
    # The pool's own wait would neither sleep nor pass Ctrl-C on to the devices.
    with f.when(index.eq(0)), f.loop(1, size) as other:
        wait(f, seat, greetings(f, seat_of(f, team, other), seat), LEFT, regardless=True)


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
    write(f, seat, Slot.PARALLEL, read(f, team, Slot.PARALLEL))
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


def emit_launch(module: Module) -> None:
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
        emit_parallel(f, team, module.shared("serve", _emit_serve), team, size)
        with f.when(~is_running(f, seat_of(f, team, f.index(0)))):
            _raise_in_caller(f, context, team, size)
        update_word(f, "xchg", word_at(team, Team.BUSY), 0)
    f.finish(name="launch")
