"""Devices. Each is a thread of some process, and the devices of one process share its memory."""

import enum
import functools
from typing import NamedTuple

from sunsu.engine.base import settings


class Device:
    """One place where a per-device program can run. Equal devices are the same object."""

    __slots__ = ("id", "local_hardware_id", "process_index")
    platform = device_kind = "cpu"

    def __init__(self, id: int, process_index: int, local_hardware_id: int) -> None:
        self.id, self.process_index, self.local_hardware_id = id, process_index, local_hardware_id

    @property
    def host_id(self) -> int:
        return self.process_index

    task_id = host_id

    @property
    def client(self) -> "Client":
        return CLIENT

    def default_memory(self) -> "Memory":
        """The only memory that a CPU has."""
        return Memory(self)

    def memory(self, kind: str) -> "Memory":
        """Its memory of this kind."""
        if kind != Memory(self).kind:
            raise ValueError(f"{self} has no memory of the kind {kind!r}, but only 'device'.")
        return Memory(self)

    def addressable_memories(self) -> list["Memory"]:
        return [Memory(self)]

    def memory_stats(self) -> None:
        """None, as for JAX's CPU devices."""

    def __reduce__(self) -> tuple[object, ...]:
        return _device, (self.id, self.process_index, self.local_hardware_id)

    def __str__(self) -> str:
        return f"cpu:{self.id}"

    def __repr__(self) -> str:
        return f"CpuDevice(id={self.id})"


class Space(enum.Enum):
    """A kind of memory. On a CPU they are all one."""

    Device = enum.auto()
    Host = enum.auto()
    Any = enum.auto()


class Memory(NamedTuple):
    """Where a device keeps its arrays."""

    device: Device
    kind: str = "device"


@functools.cache
def _device(id: int, process_index: int, local_hardware_id: int) -> Device:
    return Device(id, process_index, local_hardware_id)


class _Job:
    """The processes that run this program together. `distributed.initialize` fills it in."""

    def __init__(self) -> None:
        self.process_index = 0
        self.device_counts: tuple[int, ...] = ()  # One for each process, once they have met.
        self.neighbours = 1  # How many processes share this one's cores, itself included.
        # False until a mesh exists or an array is put on a device. Until then, no call has to
        # look at where its operands are.
        self.places_arrays = False


job = _Job()


def configured_device_count() -> int:
    """How many devices the settings give this process."""
    count = settings.active.settings.jax_num_cpu_devices
    if count == -1:
        text = settings.xla_flags().get("xla_force_host_platform_device_count", "1")
        count = int(text) if text.isdecimal() else text
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"The number of CPU devices must be a positive integer, not {count!r}.")
    return count


@functools.cache
def _devices(counts: tuple[int, ...]) -> tuple[Device, ...]:
    places = [(process, local) for process, count in enumerate(counts) for local in range(count)]
    return tuple(_device(id, *place) for id, place in enumerate(places))


def devices(backend: str | None = None) -> list[Device]:
    """The devices of all processes, in the order of the processes."""
    settings.check_platform("backend", backend)
    return list(_devices(job.device_counts or (configured_device_count(),)))


def local_devices(
    process_index: int | None = None, backend: str | None = None, host_id: int | None = None
) -> list[Device]:
    """The devices of one process, by default this one."""
    index = next(each for each in (process_index, host_id, job.process_index) if each is not None)
    if index not in process_indices():
        raise ValueError(f"There is no process {index}: this job has {process_count()}.")
    return [device for device in devices(backend) if device.process_index == index]


def device_count(backend: str | None = None) -> int:
    """How many devices all processes have together."""
    return len(devices(backend))


def local_device_count(backend: str | None = None) -> int:
    """How many devices this process has."""
    return len(local_devices(backend=backend))


def process_index(backend: str | None = None) -> int:
    """This process's MPI rank, or 0 before `distributed.initialize()`."""
    return job.process_index


def process_count(backend: str | None = None) -> int:
    """How many MPI ranks the job has, or 1 before `distributed.initialize()`."""
    return len(job.device_counts) or 1


def process_indices(backend: str | None = None) -> list[int]:
    """The index of every process."""
    return list(range(process_count()))


host_id, host_count, host_ids = process_index, process_count, process_indices


def default_backend() -> str:
    """Always "cpu"."""
    return "cpu"


def home_device() -> Device:
    """The device of an array that nobody has placed."""
    chosen = settings.config.read("jax_default_device")
    return chosen if isinstance(chosen, Device) else local_devices()[0]


class Client:
    """The back end that all devices belong to."""

    platform = "cpu"
    platform_version = runtime_type = "sunsu"
    device_count = staticmethod(device_count)
    local_device_count = staticmethod(local_device_count)
    local_devices = staticmethod(local_devices)
    process_index = staticmethod(process_index)
    devices = staticmethod(devices)


CLIENT = Client()
