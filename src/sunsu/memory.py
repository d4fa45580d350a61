"""`jax.memory`: the kinds of memory that `device_put` can be given. On a CPU they are all one."""

from sunsu.engine.base.placement.devices import Space

__all__ = ["Space"]
