"""Triangular and tridiagonal solves, and the Cholesky factorisation."""

import functools
from collections.abc import Sequence

from sunsu.engine.core import Array, ArrayType, Linear, Primitive, Tangent, Zero
from sunsu.engine.primitives import elementwise as ew
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.linalg import lapack, matrices, unrolled
from sunsu.engine.primitives.linalg.matrices import block, product, triangle


def solve_left(
    a: Array, b: Array, lower: bool, transposed: bool = False, unit: bool = False
) -> Array:
    """`inverse(a) @ b`, reading one triangle of `a`. With `unit`, its diagonal is taken as ones."""
    return triangular_solve(a, b, lower=lower, transposed=transposed, unit=unit)


def solve_right(
    a: Array, b: Array, lower: bool, transposed: bool = False, unit: bool = False
) -> Array:
    """`b @ inverse(a)`."""
    return matrices.transposed(solve_left(a, matrices.transposed(b), lower, not transposed, unit))


def residual_tangent(b_dot: Tangent, change: Array | None) -> Array:
    """The derivative of `a @ x = b` is `a @ x_dot = b_dot - change`, where change = a_dot @ x."""
    if change is None:
        return ew.instantiate(b_dot)
    return ew.negate(change) if isinstance(b_dot, Zero) else ew.subtract(b_dot, change)


def _solve_type(a: ArrayType, b: ArrayType, **options: bool) -> ArrayType:
    return matrices.check_system("triangular_solve", a, b)


def _solve_jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], lower: bool, transposed: bool, unit: bool
) -> tuple[Array, Array]:
    (a, b), (a_dot, b_dot) = primals, tangents
    x, change = solve_left(a, b, lower, transposed, unit), None
    if not isinstance(a_dot, Zero):
        a_dot = triangle(a_dot, lower, strict=unit)
        change = product(matrices.transposed(a_dot) if transposed else a_dot, x)
    return x, solve_left(a, residual_tangent(b_dot, change), lower, transposed, unit)


def _solve_transpose(
    cotangent: Array, a: Array, b: Linear, lower: bool, transposed: bool, unit: bool
) -> list[Array | None]:
    return [None, solve_left(a, cotangent, lower, not transposed, unit)]


triangular_solve = lapack.declare(
    "triangular_solve",
    _solve_type,
    matrices.batch_solve,
    expand=unrolled.triangular_solve,
    jvp=_solve_jvp,
    transpose=_solve_transpose,
)


def _lower_product_expand(a: Array, b: Array, transposed: bool) -> Array:
    whole = product(matrices.transposed(a) if transposed else a, triangle(b, lower=True))
    return triangle(whole, lower=True) if transposed else whole


def _lower_product_jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], transposed: bool
) -> tuple[Array, Array]:
    (a, b), (a_dot, b_dot), terms = primals, tangents, []
    if not isinstance(a_dot, Zero):
        terms.append(_lower_product_expand(a_dot, b, transposed))
    if not isinstance(b_dot, Zero):
        terms.append(lower_product(a, b_dot, transposed=transposed))
    return lower_product(a, b, transposed=transposed), functools.reduce(ew.add, terms)


def _lower_product_transpose(
    cotangent: Array, a: Array, b: Linear, transposed: bool
) -> list[Array | None]:
    return [None, lower_product(a, cotangent, transposed=not transposed)]


# `tril(a @ tril(b))`, or the same with `a.T`, where `a` is zero above its diagonal. That is a sixth
# of the work of a whole product.
lower_product: Primitive = Primitive(
    "lower_product",
    lambda a, b, transposed: matrices.check_system("lower_product", a, b),
    expand=_lower_product_expand,
    jvp=_lower_product_jvp,
    transpose=_lower_product_transpose,
)
lower_product.batch = matrices.batch_natively(lower_product)


def _cholesky_type(a: ArrayType) -> ArrayType:
    matrices.check_matrix("cholesky", a)
    return a


def _cholesky_jvp(primals: Sequence[Array], tangents: Sequence[Tangent]) -> tuple[Array, Array]:
    # Murray, "Differentiation of the Cholesky decomposition" (2016).
    factor, a_dot = cholesky(*primals), ew.instantiate(tangents[0])
    whitened = solve_right(matrices.conjugated(factor), a_dot, lower=True, transposed=True)
    whitened = solve_left(factor, whitened, lower=True)
    weight = ew.select(matrices.on_diagonal(factor), ew.like(factor, 0.5), ew.like(factor, 1))
    return factor, lower_product(factor, ew.multiply(whitened, weight), transposed=False)


# Reads the lower triangle. If that is not positive definite, the result's lower triangle is NaN.
cholesky = lapack.declare("cholesky", _cholesky_type, expand=unrolled.cholesky, jvp=_cholesky_jvp)


def _tridiagonal_type(bands: ArrayType, b: ArrayType, perturb: bool) -> ArrayType:
    matrices.check_matrix("tridiagonal_solve", b, square=False)
    if bands.shape != (*b.shape[:-1], 3) or bands.dtype != b.dtype:
        diagonals = bands.with_shape(bands.shape[:-1])
        raise TypeError(f"tridiagonal_solve cannot take diagonals {diagonals} with {b}.")
    return b


def _shift_rows(a: Array, by: int) -> Array:
    """Move the rows of `a` down, filling with zeros."""
    config = (*[(0, 0, 0)] * (a.ndim - 2), (1, 1, 0), (0, 0, 0))
    padded = shape.pad(a, ew.like(a, 0), config=config)
    return block(padded, (1 - by, 1 - by + a.shape[-2]), (0, a.shape[-1]))


def _bands(bands: Array) -> list[Array]:
    return [block(bands, (0, bands.shape[-2]), (j, j + 1)) for j in range(3)]


def _tridiagonal_jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], perturb: bool
) -> tuple[Array, Array]:
    x, change = tridiagonal_solve(*primals, perturb=perturb), None
    if not isinstance(tangents[0], Zero):
        below, middle, above = (
            ew.multiply(band, _shift_rows(x, by))
            for band, by in zip(_bands(tangents[0]), (1, 0, -1))
        )
        change = ew.add(ew.add(below, middle), above)
    return x, tridiagonal_solve(primals[0], residual_tangent(tangents[1], change), perturb=perturb)


def _tridiagonal_transpose(
    cotangent: Array, bands: Array, b: Linear, perturb: bool
) -> list[Array | None]:
    below, middle, above = _bands(bands)
    mirrored = _shift_rows(above, 1), middle, _shift_rows(below, -1)
    bands = shape.concatenate(*mirrored, axis=bands.ndim - 1)
    return [None, tridiagonal_solve(bands, cotangent, perturb=perturb)]


# Row i of `bands` holds the entries of row i that lie before, on and after the diagonal.
tridiagonal_solve = lapack.declare(
    "tridiagonal_solve",
    _tridiagonal_type,
    matrices.batch_solve,
    jvp=_tridiagonal_jvp,
    transpose=_tridiagonal_transpose,
)
