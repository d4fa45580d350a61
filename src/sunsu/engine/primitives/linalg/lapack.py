"""The eager rules: SciPy's LAPACK on one matrix at a time.

Each function here takes single, non-empty matrices, and `stacked` makes it an `evaluate` rule. As
in JAX, a routine that fails gives NaN in place of an exception.
"""

import contextlib
import functools
import importlib
import math
from typing import Any

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import ArrayType, Rule
from sunsu.engine.core.background import interruptible
from sunsu.engine.primitives.linalg import lockstep
from sunsu.engine.primitives.linalg.threads import one_blas_thread

_PREFIXES = {dtypes.F32: "s", dtypes.F64: "d", dtypes.C64: "c", dtypes.C128: "z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd", "sytrd": "hetrd"}
_NEVER_THREADED = 256  # OpenBLAS starts no threads for operands of so few elements.
BLOCK = 64  # Workspace per column, which lets LAPACK use its blocked algorithms.


def routine_name(name: str, dtype: np.dtype) -> str:
    """The full name of a routine, such as "zheevd" for the "syevd" of complex128."""
    return _PREFIXES[dtype] + (_COMPLEX_NAMES.get(name, name) if dtype.kind == "c" else name)


@functools.cache
def _routine(name: str, dtype: np.dtype) -> Any:
    module = importlib.import_module(f"scipy.linalg.{'blas' if name == 'trsm' else 'lapack'}")
    return getattr(module, routine_name(name, dtype))


def stacked(function: Rule, infer: Rule, in_lockstep: Rule | None = None) -> Rule:
    """Apply `function` across the batch axes, on one thread so that its bits never vary.

    For many small matrices, `in_lockstep` takes its place.
    """

    def evaluate(*operands: np.ndarray, **params: Any) -> Any:
        types = infer(*(ArrayType(each.shape, each.dtype) for each in operands), **params)
        listed = types if isinstance(types, list) else [types]
        results = [np.empty(each.shape, each.dtype) for each in listed]
        batch = operands[0].shape[:-2]
        count = math.prod(batch)
        if not all(each.size for each in operands):
            for result in results:
                _fill_trivially(result, len(batch))
        elif in_lockstep is not None and lockstep.pays(count, *operands[0].shape[-2:]):
            flat = (each.reshape(count, *each.shape[len(batch) :]) for each in operands)
            for result, value in zip(results, in_lockstep(*flat, **params)):
                result[...] = value.reshape(result.shape)
        else:
            small = max(each.size for each in operands) <= _NEVER_THREADED * count
            with contextlib.nullcontext() if small else one_blas_thread:
                for index in np.ndindex(batch):
                    values = function(*(each[index] for each in operands), **params)
                    for result, value in zip(results, values):
                        result[index] = value
        return results if isinstance(types, list) else results[0]

    return interruptible(evaluate, elements=1 << 21)


def _fill_trivially(result: np.ndarray, batch_rank: int) -> None:
    """The factors of an empty matrix are identities: as matrices, or as permutations."""
    core = result.shape[batch_rank:]
    result[...] = np.eye(*core) if len(core) == 2 else np.arange(*core)


def _failure(a: np.ndarray) -> list[Any]:
    return [complex(np.nan, np.nan) if a.dtype.kind == "c" else np.nan] * 3


def cholesky(a: np.ndarray) -> list[Any]:
    factor, info = _routine("potrf", a.dtype)(a, lower=True, clean=True)
    return [np.tril(np.full_like(a, _failure(a)[0])) if info else factor]


def triangular_solve(
    a: np.ndarray, b: np.ndarray, lower: bool, transposed: bool, unit: bool
) -> list[Any]:
    # LAPACK reads rows as columns, so solving x' a' = b' spares every copy but one.
    options = {"side": 1, "lower": not lower, "trans_a": int(transposed), "diag": unit}
    return [_routine("trsm", a.dtype)(1.0, a.T, b.T, **options).T]


def lu(a: np.ndarray) -> list[Any]:
    factors, pivots, _ = _routine("getrf", a.dtype)(a)
    return [factors, pivots, permutation(pivots, a.shape[0])]


def permutation(pivots: np.ndarray, size: int) -> list[int]:
    """The order of rows after exchanging each with its pivot. Stray pivots exchange nothing."""
    order = list(range(size))
    for row, pivot in enumerate(pivots.tolist()):
        if 0 <= pivot < size:
            order[row], order[pivot] = order[pivot], order[row]
    return order


def lu_solve(
    a: np.ndarray, factors: np.ndarray, order: np.ndarray, b: np.ndarray, transposed: bool
) -> list[Any]:
    x = b if transposed else b.take(order, 0, mode="clip")
    for lower in (not transposed, transposed):
        (x,) = triangular_solve(factors, x, lower, transposed, unit=lower)
    return [x[np.argsort(order)] if transposed else x]


def reflectors(a: np.ndarray, pivoting: bool) -> list[Any]:
    room = (BLOCK + 2) * (a.shape[1] + 1)
    if not pivoting:
        return list(_routine("geqrf", a.dtype)(a, lwork=room)[:2])
    packed, order, scales, *_ = _routine("geqp3", a.dtype)(a, lwork=room)
    return [packed, scales, order - 1]


def householder_product(a: np.ndarray, scales: np.ndarray) -> list[Any]:
    return [_routine("orgqr", a.dtype)(a, scales, lwork=BLOCK * a.shape[1])[0]]


def eigh(a: np.ndarray, lower: bool) -> list[Any]:
    values, vectors, info = _routine("syevd", a.dtype)(a, lower=lower)
    return [_failure(a)[0], np.nan] if info else [vectors, values]


def svd(a: np.ndarray, full_matrices: bool, compute_uv: bool) -> list[Any]:
    # LAPACK's iterations need not end on infinities.
    if np.isfinite(a).all():
        options = {"compute_uv": compute_uv, "full_matrices": full_matrices}
        room = _routine("gesdd_lwork", a.dtype)(*a.shape, **options)[0].real
        room = math.ceil(room * (1 + 2**-22))  # A float32 may have rounded the size down.
        u, values, vh, info = _routine("gesdd", a.dtype)(a, lwork=room, **options)
        if not info:
            return [values, u, vh]
    return [np.nan, *_failure(a)]


def eig(a: np.ndarray, left: bool, right: bool, differentiable: bool) -> list[Any]:
    if np.isfinite(a).all():
        options = {"compute_vl": left, "compute_vr": right, "lwork": BLOCK * len(a)}
        *parts, on_left, on_right, info = _routine("geev", a.dtype)(a, **options)
        vectors = [on_left] * left + [on_right] * right
        if not info and a.dtype.kind == "c":
            return [parts[0], *vectors]
        if not info:
            return [parts[0] + 1j * parts[1], *(_unpair(each, parts[1]) for each in vectors)]
    return [complex(np.nan, np.nan)] * 3


def _unpair(vectors: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    """LAPACK stores two conjugate eigenvectors as a real and an imaginary column."""
    result = vectors.astype(dtypes.complex_dtype(vectors.dtype))
    first = np.flatnonzero(imaginary > 0)
    result[:, first] += 1j * vectors[:, first + 1]
    result[:, first + 1] = result[:, first].conj()
    return result


def schur(a: np.ndarray) -> list[Any]:
    if np.isfinite(a).all():
        routine = _routine("gees", a.dtype)
        form, *_, vectors, _, info = routine(lambda *_: 0, a, lwork=BLOCK * len(a))
        if not info:
            return [form, vectors]
    return _failure(a)


def hessenberg(a: np.ndarray) -> list[Any]:
    if len(a) == 1:
        return [a, 0]
    return list(_routine("gehrd", a.dtype)(a, lwork=BLOCK * (len(a) + BLOCK + 1))[:2])


def tridiagonal(a: np.ndarray, lower: bool) -> list[Any]:
    if len(a) == 1:
        return [a, a.real[0], 0, 0]
    return list(_routine("sytrd", a.dtype)(a, lower=lower, lwork=BLOCK * len(a))[:4])


def tridiagonal_solve(bands: np.ndarray, b: np.ndarray, perturb: bool) -> list[Any]:
    below, middle, above = bands[1:, 0], bands[:, 1], bands[:-1, 2]
    if len(b) == 1:
        return [b / middle]
    *_, x, info = _routine("gtsv", b.dtype)(below, middle, above, b)
    if info and perturb:
        nudge = np.finfo(b.dtype).eps * (np.abs(bands).max() or 1)
        *_, x, info = _routine("gtsv", b.dtype)(below, middle + nudge, above, b)
    return _failure(b) if info else [x]
