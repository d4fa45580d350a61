"""The import hook that makes `import jax.x.y` give `sunsu.x.y`.

A submodule that has a namesake is Sunsu's own module under a second name, so classes and
registries exist once. Any other is a view of what `modules` lists for it. So are `jax` itself,
to report JAX's version, and the little of `jaxlib` that libraries read.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec
from opcode import opmap
from types import FrameType, ModuleType

from sunsu.compat import declared, version
from sunsu.compat.modules import MODULES, PACKAGES, SOURCES

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")
_WHY = "This program runs on Sunsu, which stands in for JAX and Optax."
_MISSING = object()


def _exists(name: str) -> bool:
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return False


def _namesake(name: str) -> str | None:
    """The module of Sunsu's that is also called `name`, if there is one."""
    root, dot, rest = name.partition(".")
    if root == "optax" and ("._" in name or rest == "transforms"):
        return "sunsu.compat.adapters.optax_internals"
    if root == "jaxlib" or name == "jax" or name in SOURCES:
        return None
    namesake = f"{'sunsu.optim' if root == 'optax' else 'sunsu'}{dot}{rest}"
    return namesake if _exists(namesake) else None


def _sources(alias: str) -> Iterator[ModuleType]:
    return (importlib.import_module(f"sunsu.{each}") for each in SOURCES.get(alias, ()))


def _is_imported_by_name(caller: FrameType | None) -> bool:
    """Whether the frame that asks for an attribute is running `from module import name`."""
    return caller is not None and caller.f_code.co_code[caller.f_lasti] == opmap["IMPORT_FROM"]


def _attributes(alias: str, own: Callable[[str], object] | None) -> Callable[[str], object]:
    """The `__getattr__` of the module `alias`, whose errors say who it is that lacks a name."""

    def find(name: str) -> object:
        if f"{alias}.{name}" in MODULES:
            return importlib.import_module(f"{alias}.{name}")
        try:
            if own is not None:
                return own(name)
        except AttributeError as error:
            if name not in str(error):
                raise
        if (found := declared.stand_in(alias, name)) is not None:
            return found
        if _is_imported_by_name(sys._getframe().f_back):  # Python would drop an AttributeError.
            if submodule := sys.modules.get(f"{_namesake(alias)}.{name}"):
                return submodule  # It is still being imported, so its parent lacks it.
            message = f"cannot import name {name!r} from {alias!r} in Sunsu. {_WHY}"
            raise ImportError(message, name=alias)
        raise AttributeError(f"module {alias!r} has no attribute {name!r} in Sunsu. {_WHY}")

    return find


def _make_view(module: ModuleType) -> None:
    """Let `module` take its names from its sources, each on first use."""
    alias = module.__name__

    def fetch(name: str) -> object:
        for source in _sources(alias):
            value = getattr(source, name, _MISSING)
            is_shared = name[:2] != "__" or name.startswith("__version")
            if value is not _MISSING and is_shared and not isinstance(value, ModuleType):
                setattr(module, name, value)
                return value
        raise AttributeError(name)

    def names() -> list[str]:
        found = {name for source in _sources(alias) for name in dir(source)}
        return sorted(name for name in found | {*declared.names_in(alias)} if hasattr(module, name))

    vars(module).update(__getattr__=_attributes(alias, fetch), __dir__=names)


def _make_jax(module: ModuleType) -> None:
    import sunsu.engine.base.settings  # JAX reads its environment when it is imported.

    exported = vars(sunsu)["__all__"]

    def fetch(name: str) -> object:
        if name in exported and not isinstance(value := getattr(sunsu, name), ModuleType):
            setattr(module, name, value)
            return value
        if name[0] != "_" and _namesake(f"jax.{name}"):
            return importlib.import_module(f"jax.{name}")
        raise AttributeError(name)

    vars(module).update(
        __all__=exported,
        __dir__=sunsu.__dir__,
        __doc__=sunsu.__doc__,
        __file__=sunsu.__file__,
        __getattr__=_attributes("jax", fetch),
        __version__=version.__version__,
        __version_info__=version.__version_info__,
    )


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
        if not (root in ("jax", "jaxlib") or (root == "optax" and self.stands_in_for_optax(name))):
            return None
        if name not in MODULES and not _namesake(name):
            raise ModuleNotFoundError(f"No module named {name!r} in Sunsu. {_WHY}", name=name)
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def find_distributions(self, context: object = None) -> list[object]:
        """Answer `importlib.metadata`, from which libraries read JAX's version."""
        name = str(getattr(context, "name", None)).lower()
        if name not in ("jax", "jaxlib"):
            return []
        from sunsu.compat.metadata import Release  # Its imports would slow every start.

        return [Release(name)]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        if name == "jax":
            return _make_jax(placeholder)
        namesake = _namesake(name)
        if namesake is None:
            return _make_view(placeholder)
        module = sys.modules[name] = importlib.import_module(namesake)
        if name in PACKAGES or name.startswith("optax"):
            vars(module).setdefault("__path__", [])
        if name not in self.explained:
            self.explained.add(name)
            vars(module)["__getattr__"] = _attributes(name, vars(module).get("__getattr__"))


_ALIAS = _Alias()


def take_over(stand_in: ModuleType) -> None:
    """Turn a package that `sunsu enable` wrote, and that is being imported, into the real thing."""
    if _ALIAS not in sys.meta_path:
        if sys.modules.get("jax", stand_in) is not stand_in:
            raise ImportError(
                "JAX has been installed over Sunsu's stand-in, but jaxlib is still the stand-in. "
                "Run `sunsu disable`, and then `pip install jax`."
            )
        sys.meta_path.insert(0, _ALIAS)
    _ALIAS.exec_module(stand_in)


def without_alias(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment for a child process that must not inherit the alias."""
    paths = environment.get("PYTHONPATH", "").split(os.pathsep)
    return {**environment, "PYTHONPATH": os.pathsep.join(p for p in paths if p != _STARTUP)}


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
