"""Optax's private modules, when `sunsu.optim` stands in: pickled optimizer states name them."""

from typing import Any

from sunsu import optim

__path__: list[str] = []


def __getattr__(name: str) -> Any:
    if not name.endswith("State"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(optim, name)
