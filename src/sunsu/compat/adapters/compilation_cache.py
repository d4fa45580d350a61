"""`jax.experimental.compilation_cache`. Sunsu's own cache is always on, in its own folder."""

from sunsu.engine.base.settings import config


def set_cache_dir(path: str) -> None:
    """Set `jax_compilation_cache_dir`, which has no effect: `SUNSU_CACHE_DIR` moves the cache."""
    config.update("jax_compilation_cache_dir", path)


def reset_cache() -> None:
    """Do nothing: the cache on disk keeps no state in memory."""
