"""Ctrl-C inside compiled loops.

Python runs signal handlers only on its main thread, between bytecodes. So a loop on that thread
tests a word that a timer sets five times a second, and then calls an ordinary Python function.
Whatever a handler raises there stops the program. No handler is replaced, every signal is served,
and the timer is only wound by a loop that finds it expired, so an idle process stays idle.
"""

import _thread
import threading
import time

import numpy as np

from sunsu.engine.base.forks import in_child
from sunsu.engine.runtime.machine import keep_forever

_INTERVAL_SECONDS = 0.2

# The words of `state`. A context points at DUE on the main thread, at NEVER on the others, and at
# ALWAYS once its call has failed, so that every later poll reports the failure.
DUE, NEVER, ALWAYS, MAIN_THREAD = range(4)
state = keep_forever(np.zeros(4, np.uint64))


def _reset() -> None:
    state[:] = 1, 0, 1, threading.main_thread().ident or 0


def _expire() -> None:
    time.sleep(_INTERVAL_SECONDS)
    state[DUE] = 1


def wind_timer() -> None:
    """Ask to be called again soon. Being Python code is what lets the handlers run."""
    try:
        state[DUE] = 0
        _thread.start_new_thread(_expire, ())
    except BaseException as error:
        state[DUE] = 1
        if not isinstance(error, RuntimeError):  # With no thread to spare, poll at every step.
            raise


_reset()
in_child(_reset)
