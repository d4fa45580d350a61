"""`jax._src.tree_util`: the public module, and the live table of registered types."""

from typing import Any

from sunsu.engine.base import trees

_registry = trees.default_registry


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(trees, name)
