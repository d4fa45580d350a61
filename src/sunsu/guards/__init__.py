"""Guards against three bugs of impurity: reused keys, stale captures and side effects.

    keys      lineage, scope, callers, keys, summary   which key is which, and who used it
    reading   bytecode, stepping, paths, outside, watch   what the user's code touches in a trace
    judging   snapshots, captures, effects
    record    ties them to a traced function, and is what transformations call

`docs/purity.md` describes what they report, and what they cannot see.
"""

import contextlib
from collections.abc import Iterator

from sunsu.guards.reports import (
    KeyReuseWarning,
    PurityWarning,
    SideEffectWarning,
    StaleCaptureWarning,
    forget_warnings,
)
from sunsu.settings import config, override

__all__ = [
    "KeyReuseWarning", "PurityWarning", "SideEffectWarning", "StaleCaptureWarning",
    "forget_warnings", "mode",
]  # fmt: skip


@contextlib.contextmanager
def mode(
    every: str | None = None,
    /,
    *,
    keys: str | None = None,
    captures: str | None = None,
    effects: str | None = None,
) -> Iterator[None]:
    """Inside a `with` block in this thread, set every guard, or single ones, to a mode.

    The modes are "warn", "error", "off" and, for captures, "retrace".
    """
    single = {"keys": keys, "captures": captures, "effects": effects}
    parts = [config.read("sunsu_guards") if every is None else every]
    parts += [f"{guard}={chosen}" for guard, chosen in single.items() if chosen is not None]
    with override("sunsu_guards", ",".join(map(str, parts))):
        yield
