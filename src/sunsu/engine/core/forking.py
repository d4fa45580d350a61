"""What a forked child must not inherit from its parent's other threads, which it does not have."""

import importlib
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sunsu.engine.base.forks import in_child

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property:  # noqa: N801
        """Python 3.11's holds a lock for all instances, which a fork may leave taken for ever."""

        def __init__(self, function: Callable[[Any], Any]) -> None:
            self.function, self.__doc__ = function, function.__doc__

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.function.__name__, self.function(instance))


__all__ = ["cached_property"]


def _forget_unfinished_imports() -> None:
    """Let the child start again the imports that other threads were in the middle of.

    The compiler loads on first use, so any call may be importing. Python would make the child wait
    for ever on such a module's lock, and has no public way to reach it.
    """
    locks = getattr(importlib._bootstrap, "_module_locks", {})
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) not in (None, threading.get_ident()):
            del locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                # A package expects its modules as attributes, which only loading them sets.
                for each in [m for m in sys.modules if m == name or m.startswith(f"{name}.")]:
                    del sys.modules[each]


in_child(_forget_unfinished_imports)
