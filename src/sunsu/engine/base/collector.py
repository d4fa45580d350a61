"""Pauses Python's cycle collector while a function is traced and compiled.

Nearly everything made then lives to the end, so a collection would only rescan it.
"""

import contextlib
import gc
import os
from collections.abc import Iterator

_pauses: list[bool] = []


def _restart() -> None:
    if _pauses:
        _pauses.pop()
        gc.enable()


if hasattr(os, "register_at_fork"):  # The thread that would restart the collector is not copied.
    os.register_at_fork(after_in_child=_restart)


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
