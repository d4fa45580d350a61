"""Configuration: process-wide options, and per-thread overrides of them.

The values in force form one interned `Settings` snapshot, so that a cache can be keyed on all
of them with a single identity comparison.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

LOADED_AT = time.time()  # Source files that changed later may differ from the code that runs.


@dataclass(frozen=True)
class Option:
    """A setting, read at import from the environment variable of its name in upper case."""

    default: Any
    choices: tuple[Any, ...] | None = None

    def check(self, name: str, value: Any) -> Any:
        if isinstance(self.default, bool) and value in (0, 1):
            value = bool(value)
        choices = (False, True) if isinstance(self.default, bool) else self.choices
        if self.choices is not None:
            choices = self.choices
        if choices is not None and value not in choices:
            raise ValueError(f"{name} cannot be {value!r}: Sunsu supports {list(choices)}.")
        return value

    def initial(self, name: str) -> Any:
        text = os.environ.get(name.upper())
        if not text:
            return self.default
        if isinstance(self.default, bool):
            return self.check(name.upper(), _TRUTH.get(text.lower(), text))
        return self.check(name.upper(), int(text) if isinstance(self.default, int) else text)


_TRUTH = dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True)
_TRUTH |= dict.fromkeys(("0", "false", "f", "no", "n", "off"), False)

OPTIONS: dict[str, Option] = {
    "jax_enable_x64": Option(False),
    "jax_disable_jit": Option(False),
    "jax_debug_nans": Option(False),
    "jax_debug_infs": Option(False),
    "jax_numpy_dtype_promotion": Option("standard", ("standard", "strict")),
    "jax_numpy_rank_promotion": Option("allow", ("allow", "warn", "raise")),
    "jax_default_prng_impl": Option("threefry2x32", ("threefry2x32", "philox4x32")),
    "jax_threefry_partitionable": Option(True, (True,)),
    "jax_num_cpu_devices": Option(-1),
}


class Settings:
    """An immutable snapshot with one attribute per option."""

    _interned: dict[tuple[Any, ...], "Settings"] = {}
    jax_enable_x64: bool

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Settings":
        snapshot = cls()
        vars(snapshot).update(values)
        return cls._interned.setdefault(tuple(values.items()), snapshot)

    def changed(self, changes: dict[str, Any]) -> "Settings":
        return Settings.of(vars(self) | changes)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Sunsu has no setting named {name!r}.")


class _Active(threading.local):
    """The class holds the process-wide values; a thread with overrides shadows them."""

    settings = Settings.of({name: option.initial(name) for name, option in OPTIONS.items()})
    overrides: dict[str, Any] = {}

    def set_overrides(self, overrides: dict[str, Any]) -> None:
        self.overrides = overrides
        if overrides:
            self.settings = _Active.settings.changed(overrides)
        else:
            vars(self).pop("settings", None)


active = _Active()


def _checked(name: str, value: Any) -> dict[str, Any]:
    if name not in OPTIONS:
        raise AttributeError(f"Sunsu has no setting named {name!r}.")
    return {name: OPTIONS[name].check(name, value)}


@contextlib.contextmanager
def override(name: str, value: Any) -> Iterator[None]:
    """Change one setting for this thread, inside a `with` block."""
    before = active.overrides
    active.set_overrides(before | _checked(name, value))
    try:
        yield
    finally:
        active.set_overrides(before)


class Config:
    """The type of `sunsu.config`: read settings as attributes, change them with `update`."""

    def update(self, name: str, value: Any) -> None:
        """Change a setting for the whole process."""
        _Active.settings = _Active.settings.changed(_checked(name, value))
        active.set_overrides(active.overrides)

    def read(self, name: str) -> Any:
        """The value of a setting in this thread."""
        return getattr(active.settings, name)

    def __getattr__(self, name: str) -> Any:
        return self.read(name)

    @property
    def values(self) -> dict[str, Any]:
        return dict(vars(active.settings))

    @property
    def x64_enabled(self) -> bool:
        return active.settings.jax_enable_x64


config = Config()


def environment_integer(name: str, default: int, minimum: int) -> int:
    """The whole number in an environment variable."""
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and int(text) >= minimum):
        raise ValueError(f"{name} must be a whole number, at least {minimum}, not {text!r}.")
    return int(text) if text else default


def usable_cores() -> int:
    """How many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_count() -> int:
    """How many threads compiled code runs on, the caller's included."""
    return environment_integer("SUNSU_THREADS", usable_cores(), minimum=1)
