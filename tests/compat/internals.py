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
    **{
        name: f"jax._src.interpreters.{name}" for name in ("ad", "batching", "mlir", "partial_eval")
    },
}


def internals(library):
    def load(name):
        return importlib.import_module(f"sunsu.{SOURCES[name][0]}" if library is sunsu else name)

    return SimpleNamespace(**{key: load(name) for key, name in _MODULES.items()})
