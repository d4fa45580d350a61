"""`jax._src.xla_bridge` and `jax.experimental.layout`: XLA's back ends and memory layouts."""

from typing import Any

from sunsu.compat.adapters.placeholders import unavailable

_ROW_MAJOR = "every array is stored in row-major order"

Format = unavailable("jax.experimental.layout.Format", _ROW_MAJOR)
Layout = unavailable("jax.experimental.layout.Layout", _ROW_MAJOR)

_backends: dict[str, Any] = {}  # The XLA clients that have been started: there are never any.
