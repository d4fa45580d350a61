"""LAPACK and BLAS, through the function pointers that SciPy exports for Cython."""

import ctypes
import functools
import importlib
import os
import threading
from collections.abc import Callable
from typing import Any

import threadpoolctl

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address(name: str) -> int:
    """The address of a routine named like "lapack:dpotrf" or "blas:sgemm"."""
    library, routine = name.split(":")
    capsule = importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[routine]
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


@functools.cache
def _libraries() -> list[Any]:
    importlib.import_module("scipy.linalg.cython_blas")
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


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


def on_one_blas_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, run inside `one_blas_thread`."""

    def limited(*args: Any) -> Any:
        with one_blas_thread:
            return function(*args)

    return limited
