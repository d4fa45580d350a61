"""Householder reflections: QR, and the reductions to Hessenberg and tridiagonal form."""

from collections.abc import Sequence

from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import min_dim
from sunsu.engine.core import Array, ArrayType, MultiPrimitive, Tangent, Zero
from sunsu.engine.primitives import elementwise as ew
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.linalg import lapack, matrices
from sunsu.engine.primitives.linalg.elimination import solve, take_rows
from sunsu.engine.primitives.linalg.matrices import adjoint, block, product, transposed, triangle
from sunsu.engine.primitives.linalg.triangular import solve_right


def _reflectors_type(a: ArrayType, pivoting: bool) -> list[ArrayType]:
    batch, rows, columns = matrices.check_matrix("qr", a, square=False)
    order = [ArrayType((*batch, columns), dtypes.I32)] if pivoting else []
    return [a, a.with_shape((*batch, min_dim(rows, columns))), *order]


# LAPACK's packed QR: R with the reflectors below it, their scales, and perhaps the column order.
reflectors = lapack.factorisation("reflectors", _reflectors_type)


def _product_type(a: ArrayType, scales: ArrayType) -> ArrayType:
    batch, rows, columns = matrices.check_matrix("householder_product", a, square=False)
    fits = scales.ndim == a.ndim - 1 and scales.shape[:-1] == batch and scales.dtype == a.dtype
    if not fits or not rows >= columns >= scales.shape[-1]:
        raise ValueError(
            "householder_product needs [..., m, n] reflectors and [..., k] scales of one dtype, "
            f"with m >= n >= k, and got {a} and {scales}."
        )
    return a


householder_product = lapack.declare("householder_product", _product_type)


def _qr_type(a: ArrayType, full_matrices: bool, pivoting: bool) -> list[ArrayType]:
    batch, rows, columns = matrices.check_matrix("qr", a, square=False)
    inner = rows if full_matrices else min_dim(rows, columns)
    factors = [a.with_shape((*batch, rows, inner)), a.with_shape((*batch, inner, columns))]
    return factors + _reflectors_type(a, pivoting)[2:]


def _qr_expand(a: Array, full_matrices: bool, pivoting: bool) -> list[Array]:
    packed, scales, *order = reflectors(a, pivoting=pivoting)
    rows, columns = a.shape[-2:]
    rank = min_dim(rows, columns)
    inner = rows if full_matrices else rank
    vectors = matrices.extended(block(packed, (0, rows), (0, rank)), rows, inner)
    r = triangle(block(packed, (0, inner), (0, columns)), lower=False)
    return [householder_product(vectors, scales), r, *order]


def _thin_qr_tangents(q: Array, r: Array, a_dot: Array) -> tuple[Array, Array]:
    """With R square. Walter and Lehmann, "Algorithmic differentiation of QR" (2010)."""
    scaled = solve_right(r, a_dot, lower=False)
    inner = product(adjoint(q), scaled)
    below = triangle(inner, lower=True, strict=True)
    rotation = ew.subtract(below, adjoint(below))
    if q.type.kind == "c":  # The diagonal of R stays real.
        imaginary = ew.subtract(inner, ew.cast(ew.real(inner), inner.dtype))
        rotation = ew.add(rotation, matrices.diagonal_part(imaginary))
    upper = ew.subtract(inner, rotation)
    return ew.subtract(scaled, product(q, upper)), product(upper, r)


def _completion_tangent(thin: Array, thin_dot: Array) -> Array:
    """The derivative of the columns with which the reflectors complete `thin` to a square.

    With W = thin - I, they are I + W @ Z, where Z is the adjoint of the bottom of W divided on the
    right by its top (Sun and Bischof, "A basis-kernel representation of orthogonal matrices").
    """
    rows, columns = thin.shape[-2:]
    w = ew.subtract(thin, matrices.identity_like(thin))
    top, top_dot, bottom, bottom_dot = (
        adjoint(block(each, part, (0, columns)))
        for part in ((0, columns), (columns, rows))
        for each in (w, thin_dot)
    )
    z = solve(top, bottom)
    z_dot = solve(top, ew.subtract(bottom_dot, product(top_dot, z)))
    return ew.add(product(thin_dot, z), product(w, z_dot))


def _qr_jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], full_matrices: bool, pivoting: bool
) -> tuple[list[Array], Sequence[Tangent]]:
    q, r, *order = results = qr(*primals, full_matrices=full_matrices, pivoting=pivoting)
    a_dot = ew.instantiate(tangents[0])
    a_dot = transposed(take_rows(transposed(a_dot), *order)) if pivoting else a_dot
    rows, columns = a_dot.shape[-2:]
    every, leading = (0, rows), (0, min_dim(rows, columns))
    thin = block(q, every, leading)
    q_dot, r_dot = _thin_qr_tangents(thin, block(r, leading, leading), block(a_dot, every, leading))
    if columns > rows:
        rest = (rows, columns)
        change = ew.subtract(block(a_dot, every, rest), product(q_dot, block(r, every, rest)))
        r_dot = shape.concatenate(r_dot, product(adjoint(q), change), axis=q.ndim - 1)
    elif q.shape != thin.shape:
        q_dot = shape.concatenate(q_dot, _completion_tangent(thin, q_dot), axis=q.ndim - 1)
        r_dot = matrices.extended(r_dot, rows, columns)
    return results, [q_dot, r_dot, *(Zero(each.type.tangent()) for each in order)]


qr = MultiPrimitive("qr", _qr_type, expand=_qr_expand, jvp=_qr_jvp)
qr.batch = matrices.batch_natively(qr)


def _hessenberg_type(a: ArrayType) -> list[ArrayType]:
    batch, size, _ = matrices.check_matrix("hessenberg", a)
    return [a, a.with_shape((*batch, max(size - 1, 0)))]


hessenberg = lapack.factorisation("hessenberg", _hessenberg_type)


def _tridiagonal_type(a: ArrayType, lower: bool) -> list[ArrayType]:
    batch, size, _ = matrices.check_matrix("tridiagonal", a)
    real, shorter = dtypes.real_dtype(a.dtype), (*batch, max(size - 1, 0))
    return [a, ArrayType((*batch, size), real), ArrayType(shorter, real), a.with_shape(shorter)]


tridiagonal = lapack.factorisation("tridiagonal", _tridiagonal_type)
