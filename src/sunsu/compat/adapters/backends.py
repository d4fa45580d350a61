"""`jax.extend.backend`, and what else libraries ask about the runtime: there is one, on the CPU."""

import weakref
from typing import Protocol

from sunsu.engine.base.placement import devices
from sunsu.engine.base.placement.devices import CLIENT, Client
from sunsu.engine.debugging.callbacks import effects_barrier as wait_for_tokens
from sunsu.engine.dispatch import clear_caches
from sunsu.engine.runtime import release_unused as clear_in_memory_compilation_cache

__all__ = [
    "backends", "clear_backends", "clear_in_memory_compilation_cache", "get_backend",
    "get_default_device", "global_state", "register_backend_cache", "wait_for_tokens",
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


class _Cache(Protocol):
    def cache_clear(self) -> None: ...


_caches: "weakref.WeakSet[_Cache]" = weakref.WeakSet()


def register_backend_cache(cache: _Cache, for_what: str) -> None:
    """Have `clear_backends` empty a cache, such as one that `functools.lru_cache` made."""
    _caches.add(cache)


def clear_backends() -> None:
    """Empty Sunsu's caches, and those that were registered."""
    clear_caches()
    for cache in list(_caches):
        cache.cache_clear()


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
