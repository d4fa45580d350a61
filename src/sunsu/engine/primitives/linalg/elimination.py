"""Gaussian elimination with row pivoting, and the general solve that rests on it."""

from collections.abc import Sequence

import numpy as np

from sunsu.engine.base.dtypes import I32
from sunsu.engine.base.sizes import min_dim
from sunsu.engine.core import Array, ArrayType, Operand, Primitive, Tangent, Zero
from sunsu.engine.primitives import elementwise as ew
from sunsu.engine.primitives import indexing, shape
from sunsu.engine.primitives.linalg import lapack, matrices, unrolled
from sunsu.engine.primitives.linalg.matrices import block, product, triangle
from sunsu.engine.primitives.linalg.triangular import residual_tangent, solve_left, solve_right


def _row_indices(order: Array) -> tuple[list[Array], tuple[int, ...]]:
    """Indices that pick the rows `order` of each matrix in a stack, and the axes they index."""
    stack = [
        shape.reshape_to(shape.iota(dtype=I32, size=size), (size, *[1] * (order.ndim - axis - 1)))
        for axis, size in enumerate(order.shape[:-1])
    ]
    return [*stack, order], tuple(range(order.ndim))


def take_rows(a: Array, order: Array) -> Array:
    """Row i of the result is row `order[i]` of `a`."""
    if not a.size:
        return a
    indices, axes = _row_indices(order)
    sizes = (*[1] * order.ndim, a.shape[-1])
    rows = indexing.gather(a, *indices, axes=axes, sizes=sizes, mode="promise")
    return shape.reshape_to(rows, a.shape)


def place_rows(a: Array, order: Array) -> Array:
    """The inverse of `take_rows`."""
    if not a.size:
        return a
    indices, axes = _row_indices(order)
    rows = shape.reshape_to(a, (*order.shape, *[1] * order.ndim, a.shape[-1]))
    options = {"axes": axes, "combine": "set", "mode": "promise", "unique": True}
    return indexing.scatter(ew.zeros(a.type), rows, *indices, **options)


def _lu_type(a: ArrayType) -> list[ArrayType]:
    batch, rows, columns = matrices.check_matrix("lu", a, square=False)
    return [a, ArrayType((*batch, min_dim(rows, columns)), I32), ArrayType((*batch, rows), I32)]


def _lu_jvp(primals: list[Array], tangents: list[Tangent]) -> tuple[list[Array], list[Tangent]]:
    # With P A = L U, inverse(L) P A' inverse(U) is inverse(L) L' + U' inverse(U): a strictly lower
    # and an upper triangle. What lies outside the leading square follows from those.
    factors, pivots, order = results = lu(*primals)
    rows, columns = factors.shape[-2:]
    leading, a_dot = (0, min_dim(rows, columns)), take_rows(ew.instantiate(tangents[0]), order)
    square = block(factors, leading, leading)
    both = solve_left(square, block(a_dot, leading, leading), lower=True, unit=True)
    both = solve_right(square, both, lower=False)
    below, above = triangle(both, lower=True, strict=True), triangle(both, lower=False)
    lower_dot = ew.add(below, product(triangle(square, lower=True, strict=True), below))
    factors_dot = ew.add(lower_dot, product(above, triangle(square, lower=False)))
    if rows > columns:
        rest, rest_dot = (block(each, (columns, rows), leading) for each in (factors, a_dot))
        rest_dot = ew.subtract(solve_right(square, rest_dot, lower=False), product(rest, above))
        factors_dot = shape.concatenate(factors_dot, rest_dot, axis=factors.ndim - 2)
    elif columns > rows:
        rest, rest_dot = (block(each, leading, (rows, columns)) for each in (factors, a_dot))
        rest_dot = solve_left(square, rest_dot, lower=True, unit=True)
        rest_dot = ew.subtract(rest_dot, product(below, rest))
        factors_dot = shape.concatenate(factors_dot, rest_dot, axis=factors.ndim - 1)
    return results, [factors_dot, Zero(pivots.type.tangent()), Zero(order.type.tangent())]


# Gives L and U packed into one matrix, LAPACK's row exchanges, and the row order that they make.
lu = lapack.factorisation("lu", _lu_type, expand=unrolled.lu, jvp=_lu_jvp)


def _solve_type(
    a: ArrayType, factors: ArrayType, order: ArrayType, b: ArrayType, transposed: bool
) -> ArrayType:
    return matrices.check_system("solve", a, b)


def substitute(factors: Array, order: Array, b: Array, transposed: bool) -> Array:
    """Solve with the results of `lu`, in a way that can be differentiated by the factors."""
    x = b if transposed else take_rows(b, order)
    for lower in (not transposed, transposed):
        x = solve_left(factors, x, lower, transposed, unit=lower)
    return place_rows(x, order) if transposed else x


def _solve_expand(a: Array, factors: Array, order: Array, b: Array, transposed: bool) -> Array:
    return (unrolled.lu_solve if unrolled.is_tiny(a) else substitute)(factors, order, b, transposed)


def _solve_jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], transposed: bool
) -> tuple[Array, Array]:
    a_dot, *_, b_dot = tangents
    x, change = lu_solve(*primals, transposed=transposed), None
    if not isinstance(a_dot, Zero):
        change = product(matrices.transposed(a_dot) if transposed else a_dot, x)
    return x, lu_solve(*primals[:-1], residual_tangent(b_dot, change), transposed=transposed)


def _solve_transpose(cotangent: Array, *operands: Operand, transposed: bool) -> list[Array | None]:
    return [None, None, None, lu_solve(*operands[:-1], cotangent, transposed=not transposed)]


# lu_solve(a, factors, order, b) computes with the factors but is differentiated by `a`, so that
# derivatives of any order reuse one factorisation and never differentiate it.
lu_solve = lapack.declare(
    "lu_solve",
    _solve_type,
    matrices.batch_solve,
    expand=_solve_expand,
    jvp=_solve_jvp,
    transpose=_solve_transpose,
)


def solve(a: Array, b: Array) -> Array:
    """`inverse(a) @ b`, for stacks with one batch shape."""
    factors, _, order = lu(ew.stop_gradient(a))
    return lu_solve(a, factors, order, b, transposed=False)


def _permutation_type(pivots: ArrayType, size: int) -> ArrayType:
    if pivots.ndim < 1 or pivots.dtype != I32:
        raise ValueError(f"Pivots must be an int32 array with at least one axis, not {pivots}.")
    if size < pivots.shape[-1]:
        raise ValueError(f"A permutation of {size} rows cannot have {pivots.shape[-1]} pivots.")
    return ArrayType((*pivots.shape[:-1], size), I32)


def _permutation_evaluate(pivots: np.ndarray, size: int) -> np.ndarray:
    order = np.empty((*pivots.shape[:-1], size), I32)
    for index in np.ndindex(pivots.shape[:-1]):
        order[index] = lapack.permutation(pivots[index], size)
    return order


pivots_to_permutation = Primitive(
    "pivots_to_permutation", _permutation_type, evaluate=_permutation_evaluate
)
pivots_to_permutation.batch = matrices.batch_natively(pivots_to_permutation)
