"""Configuration: process-wide options, and per-thread overrides of them.

The values in force form one interned `Settings` snapshot, so that a cache can be keyed on all
of them with a single identity comparison.
"""

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from sunsu.engine.base.errors import JaxRuntimeError

Override: TypeAlias = "contextlib._GeneratorContextManager[None]"  # Also a decorator.

LOADED_AT = time.time()  # Source files that changed later may differ from the code that runs.


@dataclass(frozen=True)
class Option:
    """A setting, read at import from the environment variable of its name in upper case."""

    default: object
    choices: tuple[object, ...] | None = None

    def check(self, name: str, value: object) -> object:
        if name.lower() in _NEVER_REPORTED and value not in (None, False, "allow"):
            warnings.warn(f"Sunsu accepts {name}, but will report nothing for it.", stacklevel=1)
        if isinstance(self.default, bool) and value in (0, 1):
            value = bool(value)
        choices = self.choices or ((False, True) if isinstance(self.default, bool) else None)
        if choices is not None and value not in choices:
            raise ValueError(f"{name} cannot be {value!r}: Sunsu supports {list(choices)}.")
        return value

    def initial(self, name: str) -> object:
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
    "jax_default_prng_impl": Option(
        "threefry2x32",
        ("threefry2x32", "threefry4x32", "philox2x32", "philox4x32", "rbg", "unsafe_rbg"),
    ),
    "jax_enable_custom_prng": Option(False),
    "jax_legacy_prng_key": Option("allow", ("allow", "warn", "error")),
    "jax_threefry_partitionable": Option(True),
    "jax_allow_f16_reductions": Option(True),
    "jax_no_execution": Option(False),
    "jax_num_cpu_devices": Option(-1),
    "sunsu_check_bounds": Option(False),
    "sunsu_mesh": Option(None),  # What `set_mesh` sets.
}
# Sunsu has only the default behaviour of these, and any other would change results.
OPTIONS |= {
    name: Option(default, (default,))
    for name, default in {
        "jax_auto_pcast": True,
        "jax_check_static_indices": False,
        "jax_high_dynamic_range_gumbel": False,
        "jax_no_collectives": frozenset(),
        "jax_random_seed_offset": 0,
        "jax_softmax_custom_jvp": False,
    }.items()
}

# These ask for output or for a check. They are no part of a snapshot, so they retrace nothing.
_FILTERING = "auto", "off", "tracebackhide", "remove_frames", "quiet_remove_frames"
REPORTS: dict[str, Option] = {
    "jax_array_garbage_collection_guard": Option(None),
    "jax_captured_constants_warn_bytes": Option(2_000_000_000),
    "jax_check_tracer_leaks": Option(False),
    "jax_debug_key_reuse": Option(False),
    "jax_debug_log_modules": Option(""),
    "jax_distributed_debug": Option(False),
    "jax_enable_checks": Option(False),
    "jax_explain_cache_misses": Option(False),
    "jax_log_checkpoint_residuals": Option(False),
    "jax_log_compiles": Option(False),
    "jax_logging_level": Option("NOTSET"),
    "jax_no_tracing": Option(False),
    "jax_thread_guard": Option(False),
    "jax_traceback_filtering": Option("auto", _FILTERING),
    "sunsu_guards": Option("warn"),
}
# Silence would read as a clean result, so turning one of these on warns.
_NEVER_REPORTED = "jax_array_garbage_collection_guard", "jax_distributed_debug", "jax_thread_guard"

# JAX's settings that mean nothing here, with their defaults. They can be set and read back.
INERT: dict[str, object] = {
    **dict.fromkeys(
        (
            "jax_compilation_cache_dir", "jax_default_device", "jax_default_matmul_precision",
            "jax_platforms", "jax_transfer_guard", "jax_transfer_guard_device_to_device",
            "jax_transfer_guard_device_to_host", "jax_transfer_guard_host_to_device",
        )
    ),
    **dict.fromkeys(
        (
            "jax_compilation_cache_include_metadata_in_key", "jax_disable_most_optimizations",
            "jax_enable_pgle", "jax_raise_persistent_cache_errors",
            "jax_remove_size_one_mesh_axis_from_type", "jax2tf_associative_scan_reductions",
        ),
        False,
    ),
    **dict.fromkeys(
        (
            "jax_cpu_enable_async_dispatch", "jax_enable_compilation_cache",
            "jax_include_full_tracebacks_in_locations", "jax_mutable_array_checks",
            "jax_pprint_use_color", "jax_use_direct_linearize", "jax_use_shardy_partitioner",
        ),
        True,
    ),
    "jax_compilation_cache_max_size": -1,
    "jax_cpu_collectives_implementation": "gloo",
    "jax_exec_time_optimization_effort": 0.0,
    "jax_memory_fitting_effort": 0.0,
    "jax_optimization_level": "UNKNOWN",
    "jax_persistent_cache_enable_xla_caches": "",
    "jax_persistent_cache_min_compile_time_secs": 1.0,
    "jax_persistent_cache_min_entry_size_bytes": 0,
    "jax_platform_name": "",
    "jax_traceback_in_locations_limit": 100,
    "jax_tracer_error_num_traceback_frames": 5,
}  # fmt: skip

# XLA's options that change results, each with the one value that Sunsu implements.
_XLA_RESULT_OPTIONS = {
    "xla_cpu_enable_fast_math": False,
    "xla_cpu_enable_fast_min_max": False,
    "xla_cpu_ftz": True,
}


@dataclass(frozen=True)
class GuardModes:
    """What each guard does about a bug. No trace depends on this, so it is in no snapshot."""

    keys: str = "warn"
    captures: str = "warn"
    effects: str = "warn"

    @classmethod
    def parse(cls, name: str, text: object) -> "GuardModes":
        """Read a setting such as "error" or "error,keys=off", from left to right."""
        modes = vars(cls())
        for part in str(text).lower().split(","):
            guard, _, mode = (word.strip() for word in part.rpartition("="))
            can_retrace = mode == "retrace" and guard in ("", "captures")
            if guard not in ("", *modes) or not (can_retrace or mode in ("warn", "error", "off")):
                raise ValueError(
                    f"{name} cannot be {text!r}. Give warn, error, off or retrace, or a list such "
                    "as 'keys=error,captures=retrace,effects=off'. Only captures can retrace."
                )
            for each in [guard] if guard else modes:
                modes[each] = "warn" if can_retrace and each != "captures" else mode
        return cls(**modes)


def _guard_modes(values: dict[str, object], name: str = "sunsu_guards") -> GuardModes:
    modes = GuardModes.parse(name, values["sunsu_guards"])
    return replace(modes, keys="error") if values["jax_debug_key_reuse"] else modes


# The process-wide value of every setting that is no part of a snapshot.
_others = INERT | {name: option.initial(name) for name, option in REPORTS.items()}


class Settings:
    """An immutable snapshot with one attribute per option."""

    _interned: dict[tuple[object, ...], "Settings"] = {}
    jax_enable_x64: bool

    @classmethod
    def of(cls, values: dict[str, object]) -> "Settings":
        snapshot = cls()
        vars(snapshot).update(values)
        return cls._interned.setdefault(tuple(values.items()), snapshot)

    def changed(self, changes: dict[str, object]) -> "Settings":
        return Settings.of(vars(self) | changes)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Sunsu has no setting named {name!r}.")


class _Active(threading.local):
    """The class holds the process-wide values; a thread with overrides shadows them."""

    settings = Settings.of({name: option.initial(name) for name, option in OPTIONS.items()})
    guards = _guard_modes(_others, "SUNSU_GUARDS")
    overrides: dict[str, object] = {}

    def set_overrides(self, overrides: dict[str, object]) -> None:
        self.overrides = overrides
        if "sunsu_guards" in overrides or "jax_debug_key_reuse" in overrides:
            self.guards = _guard_modes(_others | overrides)
        else:
            vars(self).pop("guards", None)
        if changes := {name: value for name, value in overrides.items() if name in OPTIONS}:
            self.settings = _Active.settings.changed(changes)
        else:
            vars(self).pop("settings", None)


active = _Active()


def _checked(name: str, value: object) -> dict[str, object]:
    if name in ("jax_platforms", "jax_platform_name"):
        check_platform(name, value)
    if name == "sunsu_guards":
        GuardModes.parse(name, value)
    if name in INERT:
        return {name: value}
    if (option := OPTIONS.get(name) or REPORTS.get(name)) is None:
        raise AttributeError(f"Sunsu has no setting named {name!r}.")
    return {name: option.check(name, value)}


@contextlib.contextmanager
def override(name: str, value: object) -> Iterator[None]:
    """Change one setting for this thread, inside a `with` block."""
    before = active.overrides
    active.set_overrides(before | _checked(name, value))
    try:
        yield
    finally:
        active.set_overrides(before)


class Config:
    """The type of `sunsu.config`: read settings as attributes, change them with `update`."""

    def update(self, name: str, value: object) -> None:
        """Change a setting for the whole process."""
        change = _checked(name, value)
        if name in _others:
            _others.update(change)
            _Active.guards = _guard_modes(_others)
        else:
            _Active.settings = _Active.settings.changed(change)
        active.set_overrides(active.overrides)

    def read(self, name: str) -> Any:
        """The value of a setting in this thread."""
        if name in _others:
            return active.overrides.get(name, _others[name])
        return getattr(active.settings, name)

    def __getattr__(self, name: str) -> Any:
        return self.read(name)

    @property
    def values(self) -> dict[str, object]:
        return {name: self.read(name) for name in (*OPTIONS, *_others)}

    def parse_flags_with_absl(self) -> None:
        """Do nothing: Sunsu's settings are not command-line flags."""

    config_with_absl = parse_flags_with_absl

    @property
    def x64_enabled(self) -> bool:
        return active.settings.jax_enable_x64


config = Config()


class Switch:
    """A setting as a context manager or decorator, as in `with enable_x64(True):`."""

    def __init__(self, name: str) -> None:
        self.name = self.__name__ = name

    def __call__(self, new_val: object = True) -> Override:
        _checked(self.name, new_val)
        return override(self.name, new_val)

    @property
    def value(self) -> Any:
        return config.read(self.name)

    def get_global(self) -> object:
        """The value for the whole process, whatever this thread has overridden."""
        return _others[self.name] if self.name in _others else getattr(_Active.settings, self.name)


def make_user_context(default_value: Hashable = None) -> Switch:
    """A new setting, for a function to read. `jit` traces again for each of its values."""
    name = f"user_context_{len(OPTIONS)}"
    OPTIONS[name] = Option(None)
    config.update(name, default_value)
    return Switch(name)


allow_f16_reductions = Switch("jax_allow_f16_reductions")
array_garbage_collection_guard = Switch("jax_array_garbage_collection_guard")
auto_pcast = Switch("jax_auto_pcast")
check_bounds = Switch("sunsu_check_bounds")
check_tracer_leaks = checking_leaks = Switch("jax_check_tracer_leaks")
debug_infs = Switch("jax_debug_infs")
debug_key_reuse = Switch("jax_debug_key_reuse")
debug_nans = Switch("jax_debug_nans")
default_device = Switch("jax_default_device")
default_matmul_precision = Switch("jax_default_matmul_precision")
default_prng_impl = Switch("jax_default_prng_impl")
enable_checks = Switch("jax_enable_checks")
enable_custom_prng = Switch("jax_enable_custom_prng")
enable_x64 = Switch("jax_enable_x64")
explain_cache_misses = Switch("jax_explain_cache_misses")
jax2tf_associative_scan_reductions = Switch("jax2tf_associative_scan_reductions")
legacy_prng_key = Switch("jax_legacy_prng_key")
log_compiles = Switch("jax_log_compiles")
no_execution = Switch("jax_no_execution")
no_tracing = Switch("jax_no_tracing")
no_collectives = Switch("jax_no_collectives")
numpy_dtype_promotion = Switch("jax_numpy_dtype_promotion")
numpy_rank_promotion = Switch("jax_numpy_rank_promotion")
remove_size_one_mesh_axis_from_type = Switch("jax_remove_size_one_mesh_axis_from_type")
softmax_custom_jvp = Switch("jax_softmax_custom_jvp")
thread_guard = Switch("jax_thread_guard")
threefry_partitionable = Switch("jax_threefry_partitionable")
transfer_guard = Switch("jax_transfer_guard")
transfer_guard_device_to_device = Switch("jax_transfer_guard_device_to_device")
transfer_guard_device_to_host = Switch("jax_transfer_guard_device_to_host")
transfer_guard_host_to_device = Switch("jax_transfer_guard_host_to_device")


def disable_jit(disable: bool = True) -> Override:
    """Inside this block, a jitted function runs its Python body on every call."""
    return override("jax_disable_jit", disable)


def environment_integer(name: str, default: int, minimum: int) -> int:
    """The whole number in an environment variable."""
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and int(text) >= minimum):
        raise ValueError(f"{name} must be a whole number, at least {minimum}, not {text!r}.")
    return int(text) if text else default


def check_platform(name: str, platforms: object) -> None:
    """Reject a comma-separated list of platforms that leaves out the CPU."""
    if platforms and "cpu" not in str(platforms).lower().split(","):
        raise RuntimeError(f"Unknown backend {platforms!r} for {name}: Sunsu runs on 'cpu' only.")


def check_xla_option(name: str, value: object) -> None:
    """Accept an option of XLA's, unless it asks for other numbers than Sunsu gives."""
    if not name.startswith(("xla_", "exec_time", "memory_fitting", "optimization_", "intra_op")):
        raise JaxRuntimeError(f"{name!r} is not an option of the compiler.")
    supported = _XLA_RESULT_OPTIONS.get(name)
    if supported is not None and _TRUTH.get(str(value).lower()) is not supported:
        raise ValueError(f"{name}={value} would change results, and Sunsu does not support it.")


def xla_flags() -> dict[str, str]:
    """The options in `XLA_FLAGS` now. Programs often set it after importing JAX."""
    flags = [flag.lstrip("-").partition("=") for flag in os.environ.get("XLA_FLAGS", "").split()]
    return {name: value if equals else "true" for name, equals, value in flags}


def check_environment() -> None:
    """Reject environment variables that ask for what Sunsu cannot do."""
    for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        check_platform(name, os.environ.get(name))
    for name, value in xla_flags().items():
        if name in _XLA_RESULT_OPTIONS:
            check_xla_option(name, value)


check_environment()
