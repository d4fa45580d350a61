"""`jax._src.tree_util`: the public module, and the live table of registered types."""

from typing import Any

from sunsu import tree_util

_registry = tree_util.default_registry


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(tree_util, name)
