"""The eager rules: SciPy's LAPACK on one matrix at a time.

Each function here takes single, non-empty matrices, and is the `evaluate` rule of the primitive of
its name. As in JAX, a routine that fails gives NaN in place of an exception.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sunsu.engine.base import dtypes
from sunsu.engine.core import ArrayType, MultiPrimitive, Primitive, Rule
from sunsu.engine.core.background import interruptible
from sunsu.engine.primitives.extensions import function_of
from sunsu.engine.primitives.linalg import fortran, lockstep, matrices
from sunsu.engine.primitives.linalg.threads import one_blas_thread

Values: TypeAlias = Sequence[ArrayLike]  # Each is broadcast to the shape of its result.

ORDINARY_SIZE = 1e9  # `eig` scales a matrix whose largest entry is further than this from one.
_NEVER_THREADED = 256  # OpenBLAS starts no threads for operands of so few elements.


@functools.cache
def _routine(name: str, dtype: np.dtype) -> Rule:
    library, routine = "blas" if name == "trsm" else "lapack", fortran.routine_name(name, dtype)
    return function_of(f"scipy.linalg.{library}", f"scipy.linalg._f{library}", routine)


def _run(name: str, a: np.ndarray, *operands: object, **options: object) -> list[np.ndarray]:
    """A routine's results, and last whether it failed. It raises if LAPACK refuses the call."""
    *results, info = _routine(name, a.dtype)(a, *operands, **options)
    if info < 0 and np.isfinite(a).all():  # Some report a NaN as a bad argument.
        raise fortran.refusal(name, info)
    return [*results, info != 0]


def _room(name: str, a: np.ndarray, job: str = "") -> int:
    return fortran.workspaces(name, a.dtype, *a.shape, job)[0].size


def declare(
    name: str,
    infer: Rule,
    batch: Callable[[Primitive], Rule] = matrices.batch_natively,
    **rules: Any,
) -> Primitive:
    """Declare a primitive with one result, which the function of its name here evaluates."""
    primitive = Primitive(name, infer, _stacked(name, infer), **rules)
    primitive.batch = batch(primitive)
    return primitive


def factorisation(name: str, infer: Rule, **rules: Any) -> MultiPrimitive:
    """Likewise, with several results."""
    primitive = MultiPrimitive(name, infer, _stacked(name, infer), **rules)
    primitive.batch = matrices.batch_natively(primitive)
    return primitive


def _stacked(name: str, infer: Rule) -> Rule:
    """Apply a function across the batch axes, on one thread so that its bits never vary.

    For many small matrices, its namesake in `lockstep` takes its place, if it has one.
    """
    function, in_lockstep = globals()[name], getattr(lockstep, name, None)

    def evaluate(*operands: np.ndarray, **params: object) -> np.ndarray | list[np.ndarray]:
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
            fortran.checked_size(max(max(each.shape[len(batch) :]) for each in operands))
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


def _failure(a: np.ndarray) -> list[complex]:
    return [complex(np.nan, np.nan) if a.dtype.kind == "c" else np.nan] * 3


def cholesky(a: np.ndarray) -> Values:
    factor, failed = _run("potrf", a, lower=True, clean=True)
    return [np.tril(np.full_like(a, _failure(a)[0])) if failed else factor]


def triangular_solve(
    a: np.ndarray, b: np.ndarray, lower: bool, transposed: bool, unit: bool
) -> list[np.ndarray]:
    # LAPACK reads rows as columns, so solving x' a' = b' spares every copy but one.
    options = {"side": 1, "lower": not lower, "trans_a": int(transposed), "diag": unit}
    return [_routine("trsm", a.dtype)(1.0, a.T, b.T, **options).T]


def lu(a: np.ndarray) -> Values:
    factors, pivots, _ = _run("getrf", a)
    return [factors, pivots, permutation(pivots, a.shape[0])]


def permutation(pivots: np.ndarray, size: int) -> list[int]:
    """The order of rows after exchanging each with its pivot. Stray pivots exchange nothing."""
    order = list(range(size))
    for row, pivot in enumerate(pivots.tolist()):
        if 0 <= pivot < size:
            order[row], order[pivot] = order[pivot], order[row]
    return order


def lu_solve(*operands: np.ndarray, transposed: bool) -> Values:
    _, factors, order, b = operands
    x = b if transposed else b.take(order, 0, mode="clip")
    for lower in (not transposed, transposed):
        (x,) = triangular_solve(factors, x, lower, transposed, unit=lower)
    return [x[np.argsort(order)] if transposed else x]


def reflectors(a: np.ndarray, pivoting: bool) -> Values:
    if not pivoting:
        return _run("geqrf", a, lwork=_room("geqrf", a))[:2]
    packed, order, scales, *_ = _run("geqp3", a, lwork=_room("geqp3", a))
    return [packed, scales, order - 1]


def householder_product(a: np.ndarray, scales: np.ndarray) -> Values:
    return _run("orgqr", a, scales, lwork=_room("orgqr", a))[:1]


def eigh(a: np.ndarray, lower: bool) -> Values:
    values, vectors, failed = _run("syevd", a, lower=lower, lwork=_room("syevd", a, "V"))
    return [_failure(a)[0], np.nan] if failed else [vectors, values]


def eigvalsh(a: np.ndarray, lower: bool) -> Values:
    options = {"compute_v": False, "lower": lower, "lwork": _room("syevd", a, "N")}
    if np.isfinite(np.tril(a) if lower else np.triu(a)).all():  # Or it may give finite nonsense.
        values, _, failed = _run("syevd", a, **options)
        if not failed:
            return [values]
    return [np.nan]


def tridiagonal_eigenvalues(bands: np.ndarray) -> Values:
    if len(bands) == 1:
        return [bands[:, 0]]
    if np.isfinite(bands).all():
        values, failed = _run("sterf", bands[:, 0], bands[:-1, 1])
        if not failed:
            return [values]
    return _failure(bands)


def svd_job(full_matrices: bool, compute_uv: bool) -> str:
    """The letter that tells gesdd which vectors to compute."""
    return "N" if not compute_uv else "A" if full_matrices else "S"


def svd(a: np.ndarray, **options: bool) -> Values:
    room = _room("gesdd", a, svd_job(**options))
    if np.isfinite(a).all():  # LAPACK's iterations need not end on infinities.
        u, values, vh, failed = _run("gesdd", a, lwork=room, **options)
        if not failed:
            return [values, u, vh]
    return [np.nan, *_failure(a)]


def eig(a: np.ndarray, left: bool, right: bool, differentiable: bool) -> Values:
    if (largest := float(np.abs(a).max())) < math.inf:
        # The geev of SciPy 1.17 scales an extreme matrix, but does not scale the eigenvalues back.
        unit = (
            1.0
            if 1 / ORDINARY_SIZE < largest < ORDINARY_SIZE
            else 2.0 ** (math.frexp(largest)[1] - 1)
        )
        options = {"compute_vl": left, "compute_vr": right, "lwork": _room("geev", a)}
        *parts, on_left, on_right, failed = _run("geev", a / unit, **options)
        vectors = [on_left] * left + [on_right] * right
        if not failed and a.dtype.kind == "c":
            return [parts[0] * unit, *vectors]
        if not failed:
            values = (parts[0] + 1j * parts[1]) * unit
            return [values, *(_unpair(each, parts[1]) for each in vectors)]
    return [complex(np.nan, np.nan)] * 3


def _unpair(vectors: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    """LAPACK stores two conjugate eigenvectors as a real and an imaginary column."""
    result = vectors.astype(dtypes.complex_dtype(vectors.dtype))
    first = np.flatnonzero(imaginary > 0)
    result[:, first] += 1j * vectors[:, first + 1]
    result[:, first + 1] = result[:, first].conj()
    return result


def schur(a: np.ndarray) -> Values:
    if np.isfinite(a).all():
        routine = _routine("gees", a.dtype)
        form, *_, vectors, _, info = routine(lambda *_: 0, a, lwork=_room("gees", a))
        if info < 0:
            raise fortran.refusal("gees", info)
        if not info:
            return [form, vectors]
    return _failure(a)


def hessenberg(a: np.ndarray) -> Values:
    if len(a) == 1:
        return [a, 0]
    return _run("gehrd", a, lwork=_room("gehrd", a))[:2]


def tridiagonal(a: np.ndarray, lower: bool) -> Values:
    if len(a) == 1:
        return [a, a.real[0], 0, 0]
    return _run("sytrd", a, lower=lower, lwork=_room("sytrd", a))[:4]


def tridiagonal_solve(bands: np.ndarray, b: np.ndarray, perturb: bool) -> Values:
    below, middle, above = bands[1:, 0], bands[:, 1], bands[:-1, 2]
    if len(b) == 1:
        return [b / middle]
    *_, x, failed = _run("gtsv", below, middle, above, b)
    if failed and perturb:
        nudge = np.finfo(b.dtype).eps * (np.abs([bands.real, bands.imag]).max() or 1)
        *_, x, failed = _run("gtsv", below, middle + nudge, above, b)
    return _failure(b) if failed else [x]
