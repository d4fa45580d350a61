"""The processes of one job, through mpi4py: their communicators, and how a job ends.

No rank may be left waiting. If one is killed, `mpiexec` ends the others. If one raises, it aborts
the job. One that just exits tells the others how many operations it began in each group, and a rank
that has begun more aborts the job.
"""

import atexit
import contextlib
import ctypes
import os
import sys
import threading
import time
import zlib
from types import TracebackType
from typing import NoReturn

from mpi4py import MPI

from sunsu.engine.base.cores import thread_count, usable_cores
from sunsu.engine.base.placement.devices import job
from sunsu.engine.runtime import machine
from sunsu.engine.spmd import communicators as devices
from sunsu.engine.spmd.exchange import Link

_WATCH_SECONDS = 0.2
_WINDOWS_LIBRARIES = {"Microsoft MPI": "msmpi.dll", "Intel MPI": "impi.dll"}
_ROUTINES = {
    Link.IALLGATHER: "MPI_Iallgather",
    Link.IALLTOALL: "MPI_Ialltoall",
    Link.ISEND: "MPI_Isend",
    Link.IRECV: "MPI_Irecv",
    Link.TEST: "MPI_Test",  # Last, since it marks the link as ready.
}


def abort(reason: str) -> NoReturn:
    """End every process of the job."""
    with contextlib.suppress(Exception):
        sys.stdout.flush()
        print(f"Sunsu: ending the job, because {reason}.", file=sys.stderr, flush=True)
        time.sleep(0.1)  # The launcher drops output that it has not yet passed on.
    MPI.COMM_WORLD.Abort(1)
    os._exit(1)


class _World:
    """A communicator of our own, and a thread that watches it for ranks that have left."""

    def __init__(self) -> None:
        self.communicator, self.farewells = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()
        self.rank, self.size, self.pid = self.communicator.rank, self.communicator.size, os.getpid()
        self.departed: dict[int, dict[tuple[int, ...], int]] = {}
        self.leaving = threading.Event()
        self.watcher = threading.Thread(target=self.watch, name="sunsu-mpi", daemon=True)
        self.watcher.start()
        self.report = sys.excepthook
        sys.excepthook = self.raised
        atexit.register(self.leave)

    def raised(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        self.report(kind, error, traceback)
        if os.getpid() == self.pid:
            abort(f"process {self.rank} raised {kind.__name__}: {error}".rstrip("."))

    def started(self) -> dict[tuple[int, ...], int]:
        return {ids: int(link[Link.STARTED]) for ids, link in list(devices.links.items())}

    def listen(self) -> None:
        while (message := self.farewells.improbe()) is not None:
            rank, counts = message.recv()
            self.departed[rank] = counts

    def watch(self) -> None:
        while not self.leaving.wait(_WATCH_SECONDS) and not MPI.Is_finalized():
            self.listen()
            for ids, count in self.started().items():
                for rank in self.departed.keys() & devices.link_processes[ids]:
                    if self.departed[rank].get(ids, 0) < count:
                        abort(f"process {rank} exited while process {self.rank} waits for it")

    def leave(self) -> None:
        if self.leaving.is_set() or os.getpid() != self.pid or MPI.Is_finalized():
            return
        self.leaving.set()
        self.watcher.join()
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        farewell = self.rank, self.started()
        sent = [self.farewells.isend(farewell, rank) for rank in range(self.size)]
        while len(self.departed) < self.size or not MPI.Request.Testall(sent):
            time.sleep(0.005)  # MPI_Finalize would wait too, but on a core that others need.
            self.listen()


_worlds: list[_World] = []


def join(device_count: int) -> None:
    """Meet the other ranks, and learn how many devices each has."""
    world = MPI.COMM_WORLD
    if world.size == 1:
        return
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise RuntimeError("Sunsu needs an MPI library that provides MPI_THREAD_MULTIPLE.")
    _worlds.append(_World())
    devices.connectors.append(_connect)
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    here = MPI.Get_processor_name()
    ranks = _worlds[0].communicator.allgather((device_count, here, cores))
    job.process_index, job.device_counts = world.rank, tuple(count for count, _, _ in ranks)
    job.neighbours = sum(host == here and bool(theirs & cores) for _, host, theirs in ranks)
    job.places_arrays = True
    share = max(usable_cores() // job.neighbours, 1)
    os.environ.setdefault("SUNSU_THREADS", str(min(share, thread_count())))


def leave() -> None:
    """Wait for the other ranks to finish too."""
    for world in _worlds:
        world.leave()


def _library() -> ctypes.CDLL:
    """Where the routines of the MPI that mpi4py has loaded are found."""
    if sys.platform != "win32":
        return ctypes.CDLL(MPI.__file__)  # Its symbols include those of the libraries that it uses.
    # On Windows they do not, but a library that is loaded already is found by its bare name.
    vendor = MPI.get_vendor()[0]
    if vendor not in _WINDOWS_LIBRARIES:
        raise RuntimeError(f"On Windows, Sunsu needs Microsoft MPI or Intel MPI, not {vendor}.")
    return ctypes.CDLL(_WINDOWS_LIBRARIES[vendor])


def _connect(ids: tuple[int, ...]) -> None:
    """Give a group of devices its communicator. Only the group's own processes take part."""
    world, link = _worlds[0].communicator, devices.links[ids]
    members = world.group.Incl(devices.link_processes[ids])
    communicator = world.Create_group(members, zlib.crc32(repr(ids).encode()) % 32768)
    link[Link.COMMUNICATOR] = machine.keep_forever(communicator).handle
    link[Link.BYTE] = MPI.BYTE.handle
    library = _library()
    for field, name in _ROUTINES.items():
        link[field] = machine.address_of(getattr(library, name))
