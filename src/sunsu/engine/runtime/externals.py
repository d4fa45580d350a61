"""LAPACK and BLAS, through the function pointers that SciPy exports for Cython."""

import ctypes
import importlib
from collections.abc import Callable
from typing import Any

from sunsu.engine.primitives.linalg.threads import one_blas_thread

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address(name: str) -> int:
    """The address of a routine named like "lapack:dpotrf", "blas:sgemm" or "devices:launch"."""
    library, _, routine = name.partition(":")
    if library == "devices":
        return int(importlib.import_module("sunsu.engine.spmd.communicators").address(routine))
    capsule = importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[routine]
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


def on_one_blas_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, run inside `one_blas_thread`."""

    def limited(*args: Any) -> Any:
        with one_blas_thread:
            return function(*args)

    return limited
