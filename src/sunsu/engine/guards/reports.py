"""What a guard found, and how the user hears of it."""

import linecache
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from sunsu.engine.base.errors import KeyReuseError
from sunsu.engine.base.settings import active, config
from sunsu.engine.core import Source
from sunsu.engine.core.source import cell_name


class PurityWarning(UserWarning):
    """A program breaks the rule that transformed functions are pure and keys are used once."""


class KeyReuseWarning(PurityWarning):
    """A random key was drawn from or split twice."""


class StaleCaptureWarning(PurityWarning):
    """A cached trace is about to run, although something that it read has changed."""


class SideEffectWarning(PurityWarning):
    """A traced function changed state outside itself, or read a hidden source of it."""


_CATEGORIES = {
    "keys": KeyReuseWarning,
    "captures": StaleCaptureWarning,
    "effects": SideEffectWarning,
}

_warned: set[Any] = set()


class Finding(NamedTuple):
    """A bug at `source`. Findings with the same `place` give one warning between them."""

    guard: str
    source: Source
    place: Any
    problem: str
    fix: str


def is_news(guard: str, place: object) -> bool:
    """Whether a finding at this place would be heard. If not, it need not be put into words."""
    mode = getattr(active.guards, guard)
    return bool(mode == "error" or (mode != "off" and (guard, place) not in _warned))


def report(finding: Finding, other_places: Iterable[object] = ()) -> None:
    """Warn, raise or keep quiet, as the guard's mode says. A warning serves `other_places` too."""
    if not is_news(finding.guard, finding.place):
        return
    file, line = finding.source
    cell = cell_name(file)  # Python cannot show the line of a cell under that name.
    shown = f"\n  {linecache.getline(file, line).strip()}" if cell else ""
    text = f"{finding.source}: {finding.problem}{shown}\nFix: {finding.fix}"
    warning = _CATEGORIES[finding.guard](text)
    if getattr(active.guards, finding.guard) == "error":
        is_jaxs = finding.guard == "keys" and config.jax_debug_key_reuse
        raise KeyReuseError(text) if is_jaxs else warning
    warnings.warn_explicit(warning, type(warning), cell or file, line)
    # Not reached under a filter that turns warnings into errors, which then recur.
    _warned.update((finding.guard, place) for place in (finding.place, *other_places))


def forget_warnings() -> None:
    """Let every place warn once more."""
    _warned.clear()
