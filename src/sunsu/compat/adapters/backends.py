"""`jax.extend.backend`, and what else libraries ask about the runtime: there is one, on the CPU."""

from sunsu.engine.base.placement import devices
from sunsu.engine.base.placement.devices import CLIENT, Client
from sunsu.engine.debugging.callbacks import effects_barrier as wait_for_tokens
from sunsu.engine.dispatch import clear_caches as clear_backends

__all__ = [
    "backends", "clear_backends", "get_backend", "get_default_device", "global_state",
    "wait_for_tokens",
]  # fmt: skip

_backends: dict[str, Client] = {}  # The XLA clients that have been started: there are never any.

get_default_device = devices.home_device


def get_backend(platform: str | None = None) -> Client:
    """The CPU back end. Any other platform is an error."""
    devices.devices(platform)
    return CLIENT


def backends() -> dict[str, Client]:
    """Every back end, by platform."""
    return {"cpu": CLIENT}


class _Job:
    """JAX's record of the processes. They meet through MPI, so there is no service to ask."""

    client = service = coordinator_address = preemption_sync_manager = None

    @property
    def process_id(self) -> int:
        return devices.process_index()

    @property
    def num_processes(self) -> int:
        return devices.process_count()


global_state = _Job()
