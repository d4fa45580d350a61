"""The Python side of running on devices: it starts teams, and describes groups to native code.

Generated code asks for all of this by name, as "devices:launch" or "devices:groups:<members>".
"""

import ctypes
import functools
import json
from collections.abc import Callable, Sequence

import numpy as np

from sunsu.engine.base.cores import thread_count, usable_cores
from sunsu.engine.base.errors import JaxRuntimeError
from sunsu.engine.base.forks import in_child
from sunsu.engine.base.placement.devices import job
from sunsu.engine.compiler.cpu.codegen.builder import Module
from sunsu.engine.compiler.cpu.context import Request, Slot
from sunsu.engine.runtime import machine
from sunsu.engine.runtime.pool import Pool, the_pool
from sunsu.engine.runtime.trampoline import support_library
from sunsu.engine.runtime.waiting import LINE, lasting_words, prepare_waiter, publish
from sunsu.engine.spmd.exchange import Fault, Group, Link, emit_exchange
from sunsu.engine.spmd.teams import Seat, Team, emit_launch

# Spins and yields before a device sleeps, with a core for each device and without.
_PATIENCE, _CROWDED_PATIENCE = (50, 500), (0, 10)
_NAP_MICROSECONDS = 200_000  # Device 0 wakes this often to look for Ctrl-C.
_FAULTS = {
    Fault.MISMATCH: (
        "The devices did not all reach the same collective. One inside a cond or a while_loop "
        "needs a predicate that is the same on all the devices that take part."
    ),
    Fault.TOO_LARGE: (
        "A collective's message is too large: MPI takes under 2 GiB for each process, and all "
        "that arrives must fit in memory. Divide the array."
    ),
    Fault.MPI: "MPI reported an error in a collective. Do all processes run the same program?",
}

_teams = lasting_words(1)  # The head of their list.
in_child(lambda: _teams.fill(0))  # It has none of their threads.

links: dict[tuple[int, ...], np.ndarray] = machine.keep_forever({})  # By their devices' ids.
link_processes: dict[tuple[int, ...], list[int]] = {}
connectors: list[Callable[[tuple[int, ...]], None]] = []  # What fills a link in, once MPI runs.


def emit_devices(module: Module) -> None:
    emit_launch(module)
    emit_exchange(module)


@functools.cache
def _library() -> machine.Library:
    return support_library(emit_devices, ("launch", "exchange", "release"))


def _words(values: Sequence[int]) -> int:
    """The address of a lasting array of these words."""
    return machine.keep_forever(np.array(values, np.uint64)).ctypes.data


def _pools(size: int) -> list[Pool]:
    """The threads are shared out equally, since the slowest device sets the pace."""
    each = max(thread_count() // size, 1)
    if size == 1:
        return [the_pool()]
    return [Pool(each) for _ in range(size)] if each > 1 else [Pool(1)] * size


def _start_team(size: int) -> None:
    stride = Seat.GREETINGS + -(-size // LINE) * LINE
    team = lasting_words(Team.SEATS + size * stride)
    team[Team.SIZE], team[Team.STRIDE], team[Team.ALWAYS] = size, stride, 1
    patience = _CROWDED_PATIENCE if size * job.neighbours > usable_cores() else _PATIENCE
    devices = Pool(size, pinned=True, patience=patience)
    devices.start_workers()
    for slot, value in (devices.slots | {Slot.DUE: team[Team.NEVER :].ctypes.data}).items():
        team[slot] = value
    for index, (seat, pool) in enumerate(zip(team[Team.SEATS :].reshape(size, -1), _pools(size))):
        pool.start_workers()
        seat[Seat.TEAM], seat[Seat.INDEX] = team.ctypes.data, index
        seat[Seat.POOL] = pool.state.ctypes.data
        prepare_waiter(seat[Seat.WAITER :], *patience, nap=-1 if index else _NAP_MICROSECONDS)
    with machine.lock:
        team[Team.NEXT] = _teams[0]
        publish(_teams, team.ctypes.data)


def _group(members: list[list[int]], me: int, seated: list[int]) -> int:
    """The `Group` record of the device with the id `me`. Members are pairs of id and process."""
    ids = tuple(id for id, _ in members)
    homes: dict[int, list[int]] = {}
    for id, process in members:
        homes.setdefault(process, []).append(id)
    neighbours, link = homes[job.process_index], 0
    if any(len(each) != len(neighbours) for each in homes.values()):
        raise ValueError(
            f"A collective over the devices {list(ids)} needs equally many of them in each of "
            "their processes. Arrange the mesh so that each process has a block of it."
        )
    if len(homes) > 1:
        link_processes[ids] = list(homes)
        link = links.setdefault(ids, np.zeros(len(Link), np.uint64)).ctypes.data
    places = {id: place for place, id in enumerate(id for each in homes.values() for id in each)}
    fields = {
        Group.SIZE: len(ids),
        Group.POSITION: ids.index(me),
        Group.LOCALS: len(neighbours),
        Group.SLOT: neighbours.index(me),
        Group.LINK: link,
        Group.NEIGHBOURS: _words([seated.index(id) for id in neighbours]),
        Group.PLACES: _words([places[id] for id in ids]),
    }
    return _words([fields[field] for field in Group])


@functools.cache
def address(name: str) -> int:
    """The address that generated code knows as "devices:<name>"."""
    if name == "teams":
        return int(_teams.ctypes.data)
    if not name.startswith("groups:"):
        return _library()[name]
    seated, groups = json.loads(name.partition(":")[2])
    return _words([_group(next(g for g in groups if me in dict(g)), me, seated) for me in seated])


def serve(request: int, pointer: int) -> None:
    """Answer what a team asks of Python."""
    word = ctypes.c_int64.from_address(pointer).value
    if request == Request.START_TEAM:
        _start_team(word)
    elif request == Request.CONNECT:
        ids = next(ids for ids, link in list(links.items()) if link.ctypes.data == pointer)
        connectors[0](ids)
    else:
        raise JaxRuntimeError(_FAULTS[Fault(word)])
