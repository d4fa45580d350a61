"""What JAX keeps under `jax.experimental`."""

from sunsu.engine.debugging.callbacks import io_callback

__all__ = ["io_callback"]
