"""Keeps BLAS on one thread, for eager and compiled calls alike."""

import functools
import importlib
import os
import threading
from typing import Any


@functools.cache
def _libraries() -> list[Any]:
    importlib.import_module("scipy.linalg.cython_blas")
    controller = importlib.import_module("threadpoolctl").ThreadpoolController()
    return list(controller.select(user_api="blas").lib_controllers)


class _OneBlasThread:
    """Holds BLAS to one thread while anyone is inside, since more threads give other bits."""

    def __init__(self) -> None:
        self.forget_other_threads()
        self.before: list[tuple[Any, int]] = []

    def forget_other_threads(self) -> None:
        self.lock, self.users = threading.RLock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.before = [(each, each.get_num_threads()) for each in _libraries()]
                for library, _ in self.before:
                    library.set_num_threads(1)
            self.users += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                for library, threads in self.before:
                    library.set_num_threads(threads)


one_blas_thread = _OneBlasThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread.forget_other_threads)
