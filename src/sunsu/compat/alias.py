"""The import hook that makes `import jax.x.y` give `sunsu.x.y`.

Each submodule is Sunsu's own module under a second name, so classes and registries exist once.
`adapters` lists the exceptions. `jax` itself is a module of its own, to report JAX's version.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

import sunsu
from sunsu.compat import version
from sunsu.compat.adapters import ADAPTERS, ATTRIBUTES, EMPTY

_PARENTS = {name[:end] for name in ADAPTERS for end, letter in enumerate(name) if letter == "."}

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")
_WHY = "This program runs on Sunsu, which stands in for JAX and Optax."


def _counterpart(name: str) -> str:
    """The name of the module that stands for `name`, or EMPTY."""
    root, dot, rest = name.partition(".")
    if root == "optax":
        private = "._" in name or rest == "transforms"
        return "sunsu.compat.adapters.optax_internals" if private else f"sunsu.optim{dot}{rest}"
    if name in ADAPTERS:
        return ADAPTERS[name]
    namesake = f"sunsu{dot}{rest}"
    return EMPTY if name in _PARENTS and not _exists(namesake) else namesake


def _is_adapted(name: str) -> bool:
    return name in ADAPTERS or name in _PARENTS


def _exists(name: str) -> bool:
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return False


def _missing(module: str, name: str) -> AttributeError:
    return AttributeError(f"module {module!r} has no attribute {name!r} in Sunsu. {_WHY}")


def _jax_attribute(name: str) -> object:
    if _is_adapted(f"jax.{name}"):
        return importlib.import_module(f"jax.{name}")
    if name in ATTRIBUTES:
        return getattr(importlib.import_module(ATTRIBUTES[name]), name)
    if name[:2] == "__" or not (name in sunsu.__all__ or _exists(f"sunsu.{name}")):
        raise _missing("jax", name)
    value = getattr(sunsu, name)
    if isinstance(value, ModuleType):
        value = importlib.import_module(f"jax.{name}")
    setattr(sys.modules["jax"], name, value)
    return value


def _explaining(alias: str, module: ModuleType) -> Callable[[str], object]:
    """A `__getattr__` for `module` whose errors say who it is that lacks the name."""
    own = vars(module).get("__getattr__")

    def find(name: str) -> object:
        if _is_adapted(f"{alias}.{name}"):
            return importlib.import_module(f"{alias}.{name}")
        try:
            if own is not None:
                return own(name)
        except AttributeError as error:
            if f"no attribute {name!r}" not in str(error):
                raise
        raise _missing(alias, name)

    return find


class _Alias:
    """A finder and loader for `sys.meta_path`."""

    def __init__(self) -> None:
        self.explained: set[str] = set()

    def stands_in_for_optax(self, name: str) -> bool:
        if name != "optax":
            return getattr(sys.modules.get("optax"), "__name__", None) == "sunsu.optim"
        choice = os.environ.get("SUNSU_OPTAX") or "auto"
        if choice not in ("auto", "builtin"):
            raise ImportError(f"SUNSU_OPTAX must be 'auto' or 'builtin', not {choice!r}.")
        others = [each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")]
        return choice == "builtin" or not any(each.find_spec(name, None) for each in others)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        root = name.partition(".")[0]
        if not (root == "jax" or (root == "optax" and self.stands_in_for_optax(name))):
            return None
        counterpart = _counterpart(name)
        if counterpart != EMPTY and not _exists(counterpart):
            raise ModuleNotFoundError(f"No module named {name!r} in Sunsu. {_WHY}", name=name)
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        if name == "jax":
            importlib.import_module(
                "sunsu.engine.base.settings"
            )  # JAX reads its environment at this moment.
            vars(placeholder).update(
                __all__=sunsu.__all__,
                __dir__=sunsu.__dir__,
                __doc__=sunsu.__doc__,
                __file__=sunsu.__file__,
                __getattr__=_jax_attribute,
                __version__=version.__version__,
                __version_info__=version.__version_info__,
            )
            return
        counterpart = _counterpart(name)
        module = placeholder if counterpart == EMPTY else importlib.import_module(counterpart)
        sys.modules[name] = module
        if name in _PARENTS or name.startswith("optax"):
            vars(module).setdefault("__path__", [])
        if name not in self.explained:
            self.explained.add(name)
            vars(module)["__getattr__"] = _explaining(name, module)


_ALIAS = _Alias()


def install() -> None:
    """Make `import jax` give Sunsu, in this process and in the Python processes that it starts."""
    if _ALIAS in sys.meta_path:
        return
    if "jax" in sys.modules:
        raise RuntimeError(
            "JAX has been imported already. Restart Python, and call sunsu.compat.install() first."
        )
    sys.meta_path.insert(0, _ALIAS)
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    if _STARTUP not in paths:
        os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *paths])
