"""Keeps the purity warnings of a test independent of the tests that ran before it.

pytest loads this wherever Sunsu is installed, so it imports nothing of the engine.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class _PlainImports:
    """pytest rewrites every module of a package that has a plugin, which would take seconds."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("sunsu.") else None


def pytest_load_initial_conftests() -> None:
    sys.meta_path.insert(0, _PlainImports)


def _forget(module: str, function: str) -> None:
    if (loaded := sys.modules.get(f"sunsu.engine.guards.{module}")) is not None:
        getattr(loaded, function)()


def pytest_runtest_setup() -> None:
    _forget("boundaries", "forget_uses")
    _forget("reports", "forget_warnings")


def pytest_runtest_call() -> None:
    # A shared fixture draws during the setup of whichever test comes first.
    _forget("boundaries", "forget_uses")
