"""The exceptions that Sunsu raises, under JAX's names where JAX has one."""

from sunsu.engine.base.errors import *  # noqa: F403

__all__ = [name for name in dir() if not name.startswith("_")]
