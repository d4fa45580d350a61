"""`pinv(a) @ b`, with derivatives that survive repeated singular values.

Golub and Pereyra, "The differentiation of pseudo-inverses and nonlinear least squares problems
whose variables separate" (1973). Every product is with a matrix as thin as `b` or the solution.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sunsu.engine.core import Array, ArrayType, Operand, Primitive, Tangent, Zero
from sunsu.engine.primitives import elementwise as ew
from sunsu.engine.primitives.linalg import matrices
from sunsu.engine.primitives.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    conjugated,
    divided_where,
    product,
)
from sunsu.engine.primitives.linalg.triangular import residual_tangent


class Truncated(NamedTuple):
    """A matrix that is not empty, its thin SVD, and which singular values count."""

    a: Array
    u: Array
    values: Array
    vh: Array
    kept: Array

    def adjoint(self) -> "Truncated":
        return Truncated(adjoint(self.a), adjoint(self.vh), self.values, adjoint(self.u), self.kept)

    def scale(self) -> Array:
        """The largest singular value as a 1 x 1 matrix, or 1 in place of zero."""
        return ew.replace_zero(matrices.block(as_row(self.values), (0, 1), (0, 1)))

    def solve(self, b: Array) -> Array:
        """The shortest x that brings `a @ x` closest to `b`."""
        return least_squares(*self, b)


def _type(a: ArrayType, *others: ArrayType) -> ArrayType:
    return ArrayType((*a.shape[:-2], a.shape[-1], others[-1].shape[-1]), a.dtype)


def _expand(a: Array, u: Array, values: Array, vh: Array, kept: Array, b: Array) -> Array:
    weights = divided_where(as_column(kept), product(adjoint(u), b), as_column(values))
    return product(adjoint(vh), weights)


def _truncation_tangent(system: Truncated, a_dot: Array, b: Array) -> Array:
    """What must be added where a dropped singular value is not zero, as Golub and Pereyra's are.

    It pairs each kept value with each dropped one, and is exact to the first order.
    """
    _, u, values, vh, kept = system
    row, column = as_row(values), as_column(values)
    pairs = ew.not_equal(as_row(kept), as_column(kept))
    larger = ew.maximum(row, column)
    ratio = ew.cast(divided_where(pairs, ew.minimum(row, column), larger), b.dtype)
    projected = divided_where(pairs, product(adjoint(u), a_dot, adjoint(vh)), larger)
    mixing = ew.multiply(ratio, ew.add(projected, ew.multiply(ratio, adjoint(projected))))
    mixing = ew.divide(mixing, ew.subtract(ew.like(b, 1), ew.multiply(ratio, ratio)))
    # The second division by `larger` goes by way of the largest value, so that nothing overflows.
    scale = system.scale()
    mixing = ew.multiply(mixing, ew.cast(divided_where(pairs, scale, larger), b.dtype))
    weights = ew.divide(product(adjoint(u), b), ew.cast(scale, b.dtype))
    return product(adjoint(vh), product(mixing, weights))


def _jvp(primals: Sequence[Array], tangents: Sequence[Tangent]) -> tuple[Array, Array]:
    system, b, a_dot, b_dot = Truncated(*primals[:-1]), primals[-1], tangents[0], tangents[-1]
    a, x = system.a, system.solve(b)
    if isinstance(a_dot, Zero):
        return x, system.solve(ew.instantiate(b_dot))
    # Two inverses in a row would square the matrix's scale, so it is taken out between them.
    scale = ew.cast(system.scale(), a.dtype)
    turned = adjoint(ew.divide(a_dot, scale))
    residual = ew.subtract(b, product(a, x))
    inside = ew.multiply(system.adjoint().solve(product(turned, residual)), scale)
    outside = product(turned, system.adjoint().solve(ew.multiply(x, scale)))
    side = residual_tangent(b_dot, ew.add(product(a_dot, x), product(a, outside)))
    x_dot = ew.add(system.solve(ew.add(side, inside)), outside)
    return x, ew.add(x_dot, _truncation_tangent(system, a_dot, b))


def _transpose(cotangent: Array, *operands: Operand) -> list[Array | None]:
    system = Truncated(*(each for each in operands if isinstance(each, Array)))
    return [*[None] * len(system), conjugated(system.adjoint().solve(conjugated(cotangent)))]


# Like `lu_solve`, it computes with the factors but is differentiated by `a`.
least_squares = Primitive("least_squares", _type, expand=_expand, jvp=_jvp, transpose=_transpose)
least_squares.batch = matrices.batch_solve(least_squares)
