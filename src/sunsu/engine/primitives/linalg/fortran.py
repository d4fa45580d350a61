"""LAPACK's calling convention: its names, its 32-bit sizes, and the workspaces that it wants."""

import ctypes
import functools
import math
from typing import NamedTuple

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import I32, DType
from sunsu.engine.core.capsules import address_in
from sunsu.engine.primitives.extensions import extension

_LARGEST = 2**31 - 1
_PREFIXES = {dtypes.F32: "s", dtypes.F64: "d", dtypes.C64: "c", dtypes.C128: "z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd", "sytrd": "hetrd"}


class Workspace(NamedTuple):
    """An array that a routine needs for its own use."""

    dtype: DType
    size: int


def routine_name(name: str, dtype: DType) -> str:
    """The full name of a routine, such as "zheevd" for the "syevd" of complex128."""
    return _PREFIXES[dtype] + (_COMPLEX_NAMES.get(name, name) if dtype.kind == "c" else name)


def exports(library: str) -> dict[str, object]:
    """The pointers into "blas" or "lapack" that SciPy exports for Cython."""
    return extension(f"scipy.linalg.cython_{library}").__pyx_capi__


def address(library: str, routine: str) -> int:
    """Where a routine of "blas" or "lapack" is."""
    return address_in(exports(library)[routine])


def _call(routine: str, *arguments: np.ndarray) -> None:
    function = ctypes.CFUNCTYPE(None)(address("lapack", routine))
    function(*(ctypes.c_void_p(each.ctypes.data) for each in arguments))


@functools.cache
def has_wide_integers() -> bool:
    """Whether SciPy was built for 64-bit integers: writing one then fills the whole word."""
    version = [np.full(2, -1, I32) for _ in range(3)]
    _call("ilaver", *version)
    return bool(version[0][1] != -1)


def checked_size(size: int) -> int:
    """A length or a workspace's size, if LAPACK can count that far."""
    if size > _LARGEST:
        raise ValueError(
            f"This matrix is too large for LAPACK: it needs an axis or a workspace of {size:,} "
            f"elements, and LAPACK counts to {_LARGEST:,}. Work on blocks of it."
        )
    return size


def refusal(routine: str, info: int) -> RuntimeError:
    """The error for a negative `info`, after which the results mean nothing."""
    return RuntimeError(
        f"LAPACK refused argument {-info} of {routine}. This is a fault in Sunsu or in the LAPACK "
        "that SciPy uses: please report it, with the shapes of the matrices."
    )


def _documented(name: str, dtype: DType, m: int, n: int, job: str) -> list[Workspace]:
    """Sizes that LAPACK's documentation declares sufficient, in the order of its arguments."""
    real, is_complex = dtypes.real_dtype(dtype), dtype.kind == "c"
    if name == "syevd":
        square = 0 if job == "N" else n * n
        sizes = [(real, 1 + 6 * n + 2 * square), (I32, 3 + 5 * n)]
        sizes = [(dtype, 2 * n + square), *sizes] if is_complex else sizes
    elif name == "gesdd":
        short, long = sorted((m, n))
        square, whole = (0, 0) if job == "N" else (short * short, m * n)
        sizes = [(dtype, (1 if is_complex else 4) * square + 10 * short + long), (I32, 8 * short)]
        if is_complex:
            sizes.insert(1, (real, 7 * short + max(5 * square, 2 * square + 2 * whole)))
    else:
        sizes = [(dtype, {"geqp3": 3 * n + 3, "geev": 4 * n, "gees": 3 * n}.get(name, n))]
        sizes += [(real, 2 * n)] * (is_complex and name == "geqp3")
    return [Workspace(kind, checked_size(size)) for kind, size in sizes]


def _preferred(name: str, dtype: DType, m: int, n: int, job: str) -> float:
    """The size of the first workspace that LAPACK asks for, when it is given one of -1."""
    answer, unread, info = np.zeros(1, dtype), np.zeros(2), np.zeros(1, np.int64)
    a, work, is_complex = (unread, m), (answer, -1), dtype.kind == "c"
    reals, eigenvalues = [unread] * is_complex, [unread] * (2 - is_complex)
    vh = unread, min(m, n) if job == "S" else n
    arguments = {
        "geqrf": (m, n, *a, unread, *work),
        "geqp3": (m, n, *a, unread, unread, *work, *reals),
        "orgqr": (m, n, n, *a, unread, *work),
        "gesdd": (job, m, n, *a, unread, *a, *vh, *work, *reals, unread),
        "syevd": (job, "L", n, *a, unread, *work, *(unread, -1) * (1 + is_complex)),
        "geev": ("V", "V", n, *a, *eigenvalues, *a, *a, *work, *reals),
        "gees": ("V", "N", unread, n, *a, unread, *eigenvalues, *a, *work, *reals, unread),
        "gehrd": (n, 1, n, *a, unread, *work),
        "sytrd": ("L", n, *a, unread, unread, unread, *work),
    }[name]
    # On a little-endian machine, a 64-bit word serves for an integer of either width.
    words = (ord(each) if isinstance(each, str) else each for each in arguments)
    arrays = (each if isinstance(each, np.ndarray) else np.array(each, np.int64) for each in words)
    _call(routine_name(name, dtype), *arrays, info)
    return float(answer[0].real)


@functools.lru_cache(maxsize=1024)
def workspaces(name: str, dtype: DType, rows: int, columns: int, job: str = "") -> list[Workspace]:
    """The workspaces of a routine for one matrix. `job` is the letter of gesdd or syevd."""
    least, *others = _documented(name, dtype, checked_size(rows), checked_size(columns), job)
    # LAPACK's answer may have been rounded down to a float32, or have wrapped around. It only
    # makes room for blocked algorithms, which gain nothing from much more than the matrix's size.
    wanted = math.ceil(_preferred(name, dtype, rows, columns, job) * (1 + 2**-22))
    most = min(least.size + 2 * rows * columns + (1 << 16), _LARGEST)
    return [Workspace(dtype, max(least.size, min(wanted, most))), *others]
