"""JAX's modules for library authors, or what stands for them, without installing the alias."""

import importlib
from types import SimpleNamespace

import sunsu
from sunsu.compat.modules import SOURCES

_MODULES = {
    "core": "jax.extend.core",
    "types": "jax.core",
    "api_util": "jax.api_util",
    "lu": "jax.extend.linear_util",
    "sources": "jax.extend.source_info_util",
    **{
        name: f"jax._src.interpreters.{name}" for name in ("ad", "batching", "mlir", "partial_eval")
    },
}


def internals(library):
    def load(name):
        if library is not sunsu:
            return importlib.import_module(name)
        sources = [importlib.import_module(f"sunsu.{each}") for each in reversed(SOURCES[name])]
        return SimpleNamespace(**{k: v for source in sources for k, v in vars(source).items()})

    return SimpleNamespace(**{key: load(name) for key, name in _MODULES.items()})
