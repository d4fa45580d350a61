"""`pjit`, the older name of `jit`, which takes the shardings by position too."""

from collections.abc import Callable
from typing import Any

from sunsu.engine.dispatch import jit

__all__ = ["pjit"]

_POSITIONAL = (
    "in_shardings", "out_shardings", "static_argnums", "static_argnames", "donate_argnums",
    "donate_argnames", "keep_unused", "device", "backend", "inline",
)  # fmt: skip


def pjit(fun: Callable[..., Any], *options: Any, **named: Any) -> Any:
    """`jit(fun, ...)`."""
    return jit(fun, **dict(zip(_POSITIONAL[: len(options)], options, strict=True)), **named)
