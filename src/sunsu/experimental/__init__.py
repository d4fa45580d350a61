"""What JAX keeps under `jax.experimental`."""

from sunsu.engine.debugging.callbacks import io_callback
from sunsu.experimental.extended_dtypes import EArray, primal_tangent_dtype

__all__ = ["EArray", "io_callback", "primal_tangent_dtype"]
