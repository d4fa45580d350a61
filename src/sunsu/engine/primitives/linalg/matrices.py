"""What the rules of linear algebra share: type checks, batching, and algebra on matrix stacks."""

import functools
from collections.abc import Sequence

from sunsu.engine.base.dtypes import C64, C128, F32, F64, I32
from sunsu.engine.core import Array, ArrayType, Flags, Primitive, Rule, Shape
from sunsu.engine.primitives import elementwise as ew
from sunsu.engine.primitives import products, reductions, shape


def check_matrix(name: str, a: ArrayType, square: bool = True) -> tuple[Shape, int, int]:
    """The batch shape, rows and columns of an operand that LAPACK could take."""
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise ValueError(f"{name} needs {'square ' if square else ''}matrices, and got {a}.")
    if a.dtype not in (F32, F64, C64, C128):
        raise NotImplementedError(
            f"{name} does not support dtype {a.dtype}. Cast to float32 or wider with astype."
        )
    return a.shape[:-2], a.shape[-2], a.shape[-1]


def check_system(name: str, a: ArrayType, b: ArrayType) -> ArrayType:
    """The type of x in `a @ x = b`."""
    check_matrix(name, a)
    if a.shape[:-1] != b.shape[:-1] or a.dtype != b.dtype:
        error = ValueError if a.dtype == b.dtype else TypeError
        raise error(f"{name} cannot solve with a matrix {a} and a right-hand side {b}.")
    return ArrayType(b.shape, b.dtype, a.weak and b.weak)


def _stacked(size: int, batched: Flags, operands: Sequence[Array]) -> list[Array]:
    return [shape.with_batch_axis(each, flag, size) for each, flag in zip(operands, batched)]


def batch_natively(primitive: Primitive) -> Rule:
    """The batch rule of a primitive that takes stacks: the new axis is one more of the stack."""

    def rule(size: int, /, batched: Flags, *operands: Array, **params: object) -> object:
        results = primitive.apply(_stacked(size, batched, operands), params)
        return (results, [True] * len(results)) if primitive.multiple_results else results[0]

    return rule


def batch_solve(primitive: Primitive) -> Rule:
    """The batch rule of a solve. Right-hand sides that share a matrix become its columns."""

    def rule(size: int, /, batched: Flags, *operands: Array, **params: object) -> Array:
        *system, b = operands
        if any(batched[:-1]):
            return primitive(*_stacked(size, batched, operands), **params)
        columns = shape.move_axis(b, 0, b.ndim - 2)
        flat = shape.reshape_to(columns, (*b.shape[1:-1], size * b.shape[-1]))
        solved = shape.reshape_to(primitive(*system, flat, **params), columns.shape)
        return shape.move_axis(solved, b.ndim - 2, 0)

    return rule


def transposed(a: Array) -> Array:
    return shape.move_axis(a, a.ndim - 1, a.ndim - 2)


def conjugated(a: Array) -> Array:
    return ew.conjugate(a) if a.type.kind == "c" else a


def adjoint(a: Array) -> Array:
    return conjugated(transposed(a))


def real_part(a: Array) -> Array:
    return ew.real(a) if a.type.kind == "c" else a


def product(*factors: Array) -> Array:
    """The matrix product of stacks with one batch shape, from left to right."""
    rank = factors[0].ndim
    batch = tuple(range(rank - 2))
    params = {"contracting": ((rank - 1,), (rank - 2,)), "batch": (batch, batch)}
    return functools.reduce(lambda a, b: products.dot(a, b, dtype=a.dtype, **params), factors)


def as_row(vector: Array) -> Array:
    return shape.reshape_to(vector, (*vector.shape[:-1], 1, vector.shape[-1]))


def as_column(vector: Array) -> Array:
    return shape.reshape_to(vector, (*vector.shape, 1))


def block(a: Array, rows: tuple[int, int], columns: tuple[int, int]) -> Array:
    """`a[..., rows[0]:rows[1], columns[0]:columns[1]]`."""
    starts = (*[0] * (a.ndim - 2), rows[0], columns[0])
    limits = (*a.shape[:-2], rows[1], columns[1])
    if limits == a.shape and not any(starts):
        return a
    return shape.slice_(a, starts=starts, limits=limits, strides=(1,) * a.ndim)


def extended(a: Array, rows: int, columns: int) -> Array:
    """`a`, with zeros below and to the right of it."""
    growth = (*[0] * (a.ndim - 2), rows - a.shape[-2], columns - a.shape[-1])
    if not any(growth):
        return a
    return shape.pad(a, ew.like(a, 0), config=tuple((0, each, 0) for each in growth))


def positions(rows: int, columns: int) -> tuple[Array, Array]:
    """The row and the column of each entry of a matrix, as arrays that broadcast together."""
    return as_column(shape.iota(dtype=I32, size=rows)), shape.iota(dtype=I32, size=columns)


def on_diagonal(a: Array) -> Array:
    """A mask of the diagonal of `a`."""
    return ew.equal(*positions(*a.shape[-2:]))


def identity_like(a: Array) -> Array:
    return shape.broadcast_to(ew.cast(on_diagonal(a), a.dtype), a.shape)


def triangle(a: Array, lower: bool, strict: bool = False) -> Array:
    """One triangle of `a`, with zeros elsewhere."""
    row, column = positions(*a.shape[-2:])
    compare = ew.less if strict else ew.less_equal
    inside = compare(column, row) if lower else compare(row, column)
    return ew.select(inside, a, ew.like(a, 0))


def diagonal_part(a: Array) -> Array:
    """`a` with zeros off its diagonal."""
    return ew.select(on_diagonal(a), a, ew.like(a, 0))


def diagonal(a: Array) -> Array:
    return reductions.sum_over(diagonal_part(a), (a.ndim - 1,))


def hermitian_part(a: Array) -> Array:
    half = ew.multiply(a, ew.like(a, 0.5))  # Halved first, the sum cannot overflow.
    return ew.add(half, adjoint(half))


def divided_where(mask: Array, x: Array, divisor: Array) -> Array:
    """`x / divisor` inside the mask and zero outside it, where the divisor may be anything."""
    safe = ew.cast(ew.select(mask, divisor, ew.like(divisor, 1)), x.dtype)
    return ew.select(mask, ew.divide(x, safe), ew.like(x, 0))
