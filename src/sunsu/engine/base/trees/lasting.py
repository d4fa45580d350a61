"""Imports optree so that it keeps working while Python exits.

optree empties its registry in `atexit` handlers, after which every container is a leaf. A handler
that the user registered earlier, say to save a checkpoint, runs later and would get wrong trees
with no error. So optree's handlers wait until this module is destroyed, which is after all others.
"""

import atexit
import importlib
from collections.abc import Callable
from typing import Any


class _Postponed(list[Callable[[], Any]]):
    def __del__(self) -> None:
        while self:
            self.pop()()


_handlers, _register = _Postponed(), atexit.register


def _postpone(handler: Any, /, *args: Any, **keywords: Any) -> Any:
    # optree's come from C++ and have no name. The modules that it imports have handlers too.
    if getattr(handler, "__name__", None) != "" or args or keywords:
        return _register(handler, *args, **keywords)
    _handlers.append(handler)
    return handler


atexit.register = _postpone  # type: ignore[assignment]
try:
    importlib.import_module("optree")
finally:
    atexit.register = _register
