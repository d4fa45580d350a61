"""`jax._src.tree_util`: the live table of registered types."""

from sunsu.engine.base.trees import default_registry as _registry

__all__ = ["_registry"]
