"""`jax.version`: the release of JAX whose behaviour Sunsu follows."""

__version__ = "0.12.2"
__version_info__ = (0, 12, 2)
