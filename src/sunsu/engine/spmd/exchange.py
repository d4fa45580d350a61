"""The one operation that all collectives are made of: let each member read the others' data.

    exchange(context, groups, data, nbytes, mode, source, destination, table) -> i32 (0: failed)
    ... read `nbytes` at table[m], for any member m ...
    release(context, groups)

A device only ever writes its own memory, and combines the members in their order. Within a process
the table points straight at their operands. For the other processes, the group's first device here
runs one MPI collective on bytes, and the table points at what arrived.
"""

import enum

from sunsu.engine.base.dtypes import I32, I64, U8
from sunsu.engine.compiler.cpu.codegen.builder import POINTER, Function, Module, Value, Variable
from sunsu.engine.compiler.cpu.context import Request, emit_host_call, emit_poll, null, read, write
from sunsu.engine.runtime.waiting import load_word, word_at
from sunsu.engine.spmd import teams
from sunsu.engine.spmd.teams import LEFT, Seat, greetings, is_running

_TESTS_BEFORE_YIELDING = 50
_TESTS_BEFORE_SLEEPING = 20_000  # A transfer advances only while it is tested.


class Mode(enum.IntEnum):
    WHOLE = 0  # Every member reads all of `data`.
    SHARES = 1  # Member m reads the m-th `nbytes` of it.
    PAIRS = 2  # As WHOLE, but this member reads only `source`, and is read only by `destination`.


class Fault(enum.IntEnum):
    MISMATCH = 0
    TOO_LARGE = enum.auto()
    MPI = enum.auto()


class Group(enum.IntEnum):
    """One device's view of its group. `groups` holds a pointer to one for each seat."""

    SIZE = 0
    POSITION = enum.auto()
    LOCALS = enum.auto()  # How many members each process has.
    SLOT = enum.auto()  # This device's number among those.
    LINK = enum.auto()  # Null if all members are in this process.
    NEIGHBOURS = enum.auto()  # Points at the seat numbers of the members in this process.
    PLACES = enum.auto()  # Points at each member's process * LOCALS + slot.


class Link(enum.IntEnum):
    """A group's connection. MPI's handles are integers or pointers, and travel as 64 bits."""

    STARTED = 0  # How many operations this process has begun.
    COMMUNICATOR = enum.auto()
    BYTE = enum.auto()
    IALLGATHER = enum.auto()
    IALLTOALL = enum.auto()
    ISEND = enum.auto()
    IRECV = enum.auto()
    TEST = enum.auto()  # Null until the group has been connected.


def own_group(f: Function, context: Value, groups: Value) -> Value:
    return f.load(groups.offset(read(f, context, Seat.INDEX, I64), POINTER), POINTER)


class _Member:
    """Emits the steps of a collective for the current device."""

    def __init__(self, f: Function) -> None:
        self.f, self.seat = f, f.parameter(POINTER)
        self.group = own_group(f, self.seat, f.parameter(POINTER))
        self.team, self.link = read(f, self.seat, Seat.TEAM), read(f, self.group, Group.LINK)
        self.size, self.position, self.locals, self.slot = (
            read(f, self.group, field, I64)
            for field in (Group.SIZE, Group.POSITION, Group.LOCALS, Group.SLOT)
        )

    def neighbour(self, slot: Value) -> Value:
        numbers = read(self.f, self.group, Group.NEIGHBOURS)
        return teams.seat_of(self.f, self.team, self.f.load(numbers.offset(slot, I64), I64))

    def place(self, member: Value) -> Value:
        return self.f.load(read(self.f, self.group, Group.PLACES).offset(member, I64), I64)

    def fail_if(self, condition: Value, fault: Fault) -> None:
        f, code = self.f, self.f.reserve("i64")
        with f.when(condition, rare=True):
            f.store(code, f.index(int(fault)))
            emit_host_call(f, self.seat, Request.COLLECTIVE_FAULT, code)
            teams.stop_team(f, self.team)

    def meet(self) -> None:
        """Wait until the members in this process have all come here."""
        f, seat = self.f, self.seat
        with f.when(is_running(f, seat)):
            with f.loop(0, self.locals) as slot:
                teams.greet(f, seat, self.neighbour(slot))
            with f.loop(0, self.locals) as slot:
                other = self.neighbour(slot)
                goal, word = load_word(f, greetings(f, seat, other)), greetings(f, other, seat)
                teams.wait(f, seat, word, goal, regardless=False)
                self.fail_if(load_word(f, word) % LEFT < goal, Fault.MISMATCH)

    def staging(self, nbytes: Value) -> Value:
        f, seat = self.f, self.seat
        with f.when(read(f, seat, Seat.STAGING_BYTES, I64) < nbytes):
            f.call_external("free", None, 1, read(f, seat, Seat.STAGING))
            memory = f.call_external("malloc", POINTER, 1, nbytes)
            write(f, seat, Seat.STAGING, memory)
            write(f, seat, Seat.STAGING_BYTES, f.select(memory.eq(null(f)), f.index(0), nbytes))
            self.fail_if(memory.eq(null(f)), Fault.TOO_LARGE)
        return read(f, seat, Seat.STAGING)

    def start(self, routine: Link, *args: Value) -> Value:
        """Begin a nonblocking operation, and return its request."""
        f, request = self.f, self.f.reserve("i64")
        args = *args, read(f, self.link, Link.COMMUNICATOR, I64), request
        self.fail_if(f.call(read(f, self.link, routine), I32, 1, *args).ne(0), Fault.MPI)
        return request

    def finish(self, request: Value) -> None:
        """MPI's own waiting would spin against other ranks on this core, and ignore Ctrl-C."""
        f, done, tests = self.f, self.f.reserve("i32"), Variable(self.f.index(0))
        f.store(done, f.constant(0, I32))
        with f.repeat(lambda: f.load(done, I32).eq(0) & is_running(f, self.seat)):
            with f.when(tests.get() > _TESTS_BEFORE_YIELDING):
                f.call_external("sched_yield", I32, 1)
                emit_poll(f, self.seat)
            with f.when(tests.get() > _TESTS_BEFORE_SLEEPING):
                f.call_external("usleep", I32, 1, f.constant(1, I32))
            tests.set(tests.get() + 1)
            status = f.call(read(f, self.link, Link.TEST), I32, 1, request, done, f.scratch(64))
            self.fail_if(status.ne(0), Fault.MPI)

    def pack(self, message: Value, nbytes: Value, shares: Value) -> None:
        """Copy this process's operands side by side, in the order in which they are sent."""
        f = self.f
        with f.loop(0, self.locals) as slot:
            data = read(f, self.neighbour(slot), Seat.DATA)
            with f.loop(0, f.select(shares, self.size, 1)) as member:
                place = self.place(member)  # That of member 0 is 0.
                at = (place - place % self.locals + slot) * f.select(shares, self.locals, 1)
                at = at + place % self.locals
                f.copy(message.offset(at * nbytes, U8), data.offset(member * nbytes, U8), nbytes)

    def send_in_pairs(self, data: Value, arrived: Value, count: Value, *ends: Value) -> None:
        f, (source, destination) = self.f, ends
        byte, tag = read(f, self.link, Link.BYTE, I64), f.constant(0, I32)
        request = Variable(null(f))
        with f.when(source >= 0):
            request.set(self.start(Link.IRECV, arrived, count, byte, source.cast(I32), tag))
        with f.when(destination >= 0):
            self.finish(self.start(Link.ISEND, data, count, byte, destination.cast(I32), tag))
        with f.when(source >= 0):
            self.finish(request.get())

    def communicate(self, data: Value, nbytes: Value, mode: Value, *ends: Value) -> None:
        """Bring into this device's staging memory what the members here need."""
        f, link, shares = self.f, self.link, mode.eq(int(Mode.SHARES))
        write(f, link, Link.STARTED, read(f, link, Link.STARTED, I64) + 1)
        with f.when(read(f, link, Link.TEST).eq(null(f))):
            emit_host_call(f, self.seat, Request.CONNECT, link)
        count = nbytes * self.locals * f.select(shares, self.locals, 1)  # For each process.
        total = count * (self.size / self.locals)
        self.fail_if(count >= 1 << 31, Fault.TOO_LARGE)
        arrived, message = self.staging(2 * total + 1), Variable(data)
        in_pairs = mode.eq(int(Mode.PAIRS)) & self.locals.eq(1)
        with f.when(is_running(f, self.seat) & in_pairs):
            at = arrived.offset(f.intrinsic("smax", ends[0], 0) * nbytes, U8)
            self.send_in_pairs(data, at, count.cast(I32), *ends)
        with f.when(is_running(f, self.seat) & ~in_pairs):
            with f.when(self.locals > 1):
                message.set(arrived.offset(total, U8))
                self.pack(message.get(), nbytes, shares)
            each = count.cast(I32), read(f, link, Link.BYTE, I64)
            for routine, chosen in ((Link.IALLTOALL, shares), (Link.IALLGATHER, ~shares)):
                with f.when(chosen):
                    self.finish(self.start(routine, message.get(), *each, arrived, *each))


def _emit_exchange(module: Module) -> None:
    f = Function(module)
    me = _Member(f)
    data, nbytes, mode = f.parameter(POINTER), f.parameter(I64), f.parameter(I64)
    source, destination, table = f.parameter(I64), f.parameter(I64), f.parameter(POINTER)
    shares, tag = mode.eq(int(Mode.SHARES)), nbytes * len(Mode) + mode
    with f.when(is_running(f, me.seat)):
        write(f, me.seat, Seat.DATA, data)
        write(f, me.seat, Seat.TAG, tag)
        me.meet()
        with f.loop(0, me.locals) as slot:
            me.fail_if(load_word(f, word_at(me.neighbour(slot), Seat.TAG)).ne(tag), Fault.MISMATCH)
    with f.when(me.link.eq(null(f))), f.loop(0, me.size) as member:
        offered = read(f, me.neighbour(member), Seat.DATA)
        start = f.select(shares, me.position * nbytes, 0)
        f.store(table.offset(member, POINTER), offered.offset(start, U8))
    with f.when(me.link.ne(null(f)) & is_running(f, me.seat)):
        with f.when(me.slot.eq(0)):
            me.communicate(data, nbytes, mode, source, destination)
        me.meet()
        arrived = read(f, me.neighbour(f.index(0)), Seat.STAGING)
        with f.loop(0, me.size) as member:
            at = f.select(shares, me.place(member) * me.locals + me.slot, me.place(member))
            f.store(table.offset(member, POINTER), arrived.offset(at * nbytes, U8))
    f.finish(is_running(f, me.seat).cast(I32), "exchange")


def emit_exchange(module: Module) -> None:
    _emit_exchange(module)
    release = Function(module)
    _Member(release).meet()
    release.finish(name="release")
