"""The messages that settings such as `jax_log_compiles` ask for."""

from collections.abc import Sequence

from sunsu.engine.base.settings import config
from sunsu.engine.core.source import user_source
from sunsu.engine.core.types import ArrayType

_LOGGER = "jax.sunsu"  # Programs put their handlers on "jax".
_MOST_TYPES = 8


def is_logged(setting: str) -> bool:
    """Whether this setting is on, or one that asks for every message."""
    return bool(
        config.read(setting) or config.jax_debug_log_modules or config.jax_logging_level == "DEBUG"
    )


def log(message: str) -> None:
    """Log a message about the user's current line, at a level that is shown by default."""
    import logging  # Start-up would wait for it.

    logging.getLogger(_LOGGER).warning("%s: %s", user_source(), message)


def listed_types(types: Sequence[ArrayType]) -> str:
    """The first few of these types, in brackets."""
    more = [f"and {len(types) - _MOST_TYPES} more"] * (len(types) > _MOST_TYPES)
    return f"({', '.join([*map(str, types[:_MOST_TYPES]), *more])})"
