"""`pjit`, the older name of `jit`, which takes the shardings by position too."""

from typing import Any

from sunsu.engine.dispatch import PjitFunction, jit
from sunsu.engine.transforms.functions import Function

__all__ = ["pjit"]

_POSITIONAL = (
    "in_shardings", "out_shardings", "static_argnums", "static_argnames", "donate_argnums",
    "donate_argnames", "keep_unused", "device", "backend", "inline",
)  # fmt: skip


def pjit(fun: Function, *options: Any, **named: Any) -> PjitFunction:
    """`jit(fun, ...)`."""
    return jit(fun, **dict(zip(_POSITIONAL[: len(options)], options, strict=True)), **named)
