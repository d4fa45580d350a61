"""What JAX keeps under `jax.experimental`."""

from sunsu.control.callbacks import io_callback

__all__ = ["io_callback"]
