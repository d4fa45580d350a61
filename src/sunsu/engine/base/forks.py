"""Preparing for `fork`, on the systems that have it. A child has only the thread that forked."""

import os
import threading
from collections.abc import Callable


def in_child(function: Callable[[], object]) -> None:
    """Call `function` in every forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def fork_safe_lock() -> "threading.RLock":
    """A reentrant lock that a fork waits for, so that no child finds it held by a lost thread."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock
