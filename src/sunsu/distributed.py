"""`jax.distributed`: running one program as several processes, which MPI starts and connects."""

import os
from collections.abc import Callable, Sequence

from sunsu.engine.base.placement import devices

# How launchers say how many processes they started: MPICH's, Open MPI's and Slurm's.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")

_joined: list[Callable[[], None]] = []  # How to leave the job, once it has been joined.


def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    local_device_ids: int | Sequence[int] | None = None,
    cluster_detection_method: str | None = None,
    initialization_timeout: int = 300,
    heartbeat_timeout_seconds: int = 100,
    shutdown_timeout_seconds: int = 300,
    coordinator_bind_address: str | None = None,
    slice_index: int | None = None,
    partition_index: int | None = None,
) -> None:
    """Join the other processes that `mpiexec` or `srun` started. Without them, do nothing.

    Call it before making a mesh. MPI finds the processes, so addresses and timeouts are not used,
    and `num_processes` and `process_id` are only checked against it.
    """
    if _joined:
        raise RuntimeError("distributed.initialize should only be called once.")
    if devices.job.places_arrays:
        raise RuntimeError(
            "distributed.initialize must be called before any mesh is made or array is placed."
        )
    launched = max(int(os.environ.get(name) or 1) for name in _SIZE_VARIABLES)
    leave = None
    if launched > 1 or (num_processes or 1) > 1 or "PMIX_RANK" in os.environ:
        try:
            from sunsu.engine.spmd import mpi  # It needs an optional package, and starts MPI.
        except (ImportError, RuntimeError) as error:
            raise RuntimeError(
                "Running on several processes needs mpi4py and an MPI library. Install "
                "'sunsu[mpi]', and also 'mpich' if this machine has no MPI."
            ) from error
        mpi.join(devices.configured_device_count())
        leave = mpi.leave
    _check_place(num_processes or launched, process_id, exactly=num_processes is not None)
    _joined.append(leave or (lambda: None))


def _check_place(count: int, index: int | None, exactly: bool) -> None:
    """A launcher from another MPI library leaves each process thinking that it is alone."""
    found_count, found_index = devices.process_count(), devices.process_index()
    if found_count < count or (exactly and found_count > count) or index not in (None, found_index):
        expected = "one" if index is None else f"number {index}"
        raise RuntimeError(
            f"Expected to be {expected} of {count} processes, but MPI says that this is number "
            f"{found_index} of {found_count}. Start them with `mpiexec -n N sunsu run ...`, using "
            "the mpiexec of the MPI library that mpi4py loads."
        )


def is_initialized() -> bool:
    """Whether `initialize` has been called."""
    return bool(_joined)


def shutdown() -> None:
    """Wait for the other processes to finish, as exiting does. No collective may follow."""
    for leave in _joined:
        leave()
