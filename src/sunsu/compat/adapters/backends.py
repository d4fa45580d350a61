"""`jax.extend.backend` and `jax.experimental.layout`: XLA's back ends and memory layouts."""

from typing import Any

import sunsu
from sunsu.compat.adapters.placeholders import unavailable
from sunsu.engine.base.placement import devices

_ROW_MAJOR = "every array is stored in row-major order"

Format = unavailable("jax.experimental.layout.Format", _ROW_MAJOR)
Layout = unavailable("jax.experimental.layout.Layout", _ROW_MAJOR)

_backends: dict[str, Any] = {}  # The XLA clients that have been started: there are never any.


class _Backend:
    """The only back end."""

    platform = "cpu"
    platform_version = f"Sunsu {sunsu.__version__}"
    device_count = staticmethod(devices.device_count)
    local_device_count = staticmethod(devices.local_device_count)
    local_devices = staticmethod(devices.local_devices)
    process_index = staticmethod(devices.process_index)
    devices = staticmethod(devices.devices)


_BACKEND = _Backend()


def get_backend(platform: str | None = None) -> _Backend:
    """The CPU back end. Any other platform is an error."""
    devices.devices(platform)
    return _BACKEND


def backends() -> dict[str, _Backend]:
    """Every back end, by platform."""
    return {"cpu": _BACKEND}
