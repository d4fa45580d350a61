"""SciPy's compiled modules, without the packages around them.

Such a module loads in milliseconds, and `scipy.linalg` or `scipy.special` in a fifth of a second.
So it is loaded alone, and handed to its package if the program imports that later.
"""

import contextlib
import functools
import importlib
import importlib.util
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType

from sunsu.engine.core import Rule

_loaded_alone: dict[str, ModuleType] = {}


class _Handover(ExtensionFileLoader):
    """The finder and loader that give a package such a module, which must not be made twice."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _loaded_alone:
            return None
        file = str(_loaded_alone[name].__file__)
        return importlib.util.spec_from_file_location(name, file, loader=cls(name, file))

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _loaded_alone[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        """It has run already."""


def _load_alone(name: str) -> None:
    """Load under the locks that an import would take, for which Python has no public names."""
    package, machinery = name.rpartition(".")[0], sys.modules["importlib._bootstrap"]
    around = importlib.util.find_spec(package)
    spec = around and PathFinder.find_spec(name, around.submodule_search_locations)
    with machinery._ModuleLockManager(package):
        if spec is None or package in sys.modules or name in _loaded_alone:
            return
        _loaded_alone[name] = machinery._load(spec)
        if _Handover not in sys.meta_path:
            sys.meta_path.insert(0, _Handover)
        if package not in sys.modules:  # Listed there, it would never become an attribute of it.
            del sys.modules[name]


@functools.cache
def extension(name: str) -> ModuleType:
    """The module of this full name. If it cannot load alone, it is imported in the usual way."""
    with contextlib.suppress(AttributeError, ImportError, RuntimeError):
        _load_alone(name)
    return _loaded_alone.get(name) or importlib.import_module(name)


@functools.cache
def function_of(public: str, private: str, name: str) -> Rule:
    """A function of SciPy's `public` module, taken from the `private` extension if that has it."""
    with contextlib.suppress(AttributeError, ImportError):
        return getattr(extension(private), name)
    return getattr(importlib.import_module(public), name)
