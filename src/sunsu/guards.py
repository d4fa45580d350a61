"""The warnings of the purity guards, and their modes. See `docs/purity.md`."""

import contextlib
from collections.abc import Iterator

from sunsu.engine.base.settings import config, override
from sunsu.engine.guards.reports import (
    KeyReuseWarning,
    PurityWarning,
    SideEffectWarning,
    StaleCaptureWarning,
    forget_warnings,
)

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

    Args:
        every: the mode of each guard that is not named.
        keys, captures, effects: the guards against a reused key, a stale global, and a side effect
            that ran only once.

    Example:
        >>> key = random.key(0)
        >>> with sunsu.guards.mode(keys="off"):
        ...     print(random.normal(key) == random.normal(key))
        True
    """
    single = {"keys": keys, "captures": captures, "effects": effects}
    parts = [config.read("sunsu_guards") if every is None else every]
    parts += [f"{guard}={chosen}" for guard, chosen in single.items() if chosen is not None]
    with override("sunsu_guards", ",".join(map(str, parts))):
        yield
