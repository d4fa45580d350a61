"""Pauses Python's cycle collector while a function is traced and compiled.

Nearly everything made then lives to the end, so a collection would only rescan it.
"""

import contextlib
import gc
from collections.abc import Iterator

from sunsu.engine.base.forks import in_child

_pauses: list[bool] = []


def _restart() -> None:
    if _pauses:
        _pauses.pop()
        gc.enable()


in_child(_restart)  # The thread that would restart the collector is not copied.


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    if not gc.isenabled():  # By the user, or by a caller or a thread that will start it again.
        yield
        return
    try:
        _pauses.append(True)
        gc.disable()
        yield
    finally:
        _restart()
