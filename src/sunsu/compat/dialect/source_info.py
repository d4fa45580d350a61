"""`jax.extend.source_info_util`: equations carry the user's line, and no stack of names."""

import contextlib
from collections.abc import Iterator

from sunsu.compat.adapters.diagnostics import register_exclusion
from sunsu.engine.core import user_source
from sunsu.lax.primitives.jaxprs import NameStack, SourceInfo, user_context

__all__ = [
    "NameStack", "SourceInfo", "current", "current_name_stack", "extend_name_stack",
    "new_name_stack", "new_source_info", "register_exclusion", "reset_name_stack",
    "set_name_stack", "summarize", "transform_name_stack", "user_context",
]  # fmt: skip

new_source_info = SourceInfo
current_name_stack = NameStack


def current() -> SourceInfo:
    """Where an equation that is recorded now comes from."""
    return SourceInfo(user_source())


def new_name_stack(name: str = "") -> NameStack:
    """A stack of this one name, or of none."""
    return NameStack([name] if name else [])


def summarize(source_info: SourceInfo, num_frames: int = 1) -> str:
    """The file and the line."""
    return str(source_info)


@contextlib.contextmanager
def extend_name_stack(name: object = None) -> Iterator[None]:
    """Label a block. As with `named_scope`, no equation records it."""
    yield


reset_name_stack = set_name_stack = transform_name_stack = extend_name_stack
