"""Products of matrices, and the array API's stricter forms of functions in `sunsu.numpy`."""

import functools
from collections.abc import Sequence

import sunsu.numpy as jnp
from sunsu.engine.base.placement.shardings import PartitionSpec, Sharding
from sunsu.engine.core import Array, ArrayLike, DTypeLike
from sunsu.engine.primitives.eager import power_by_squaring
from sunsu.engine.primitives.linalg.matrices import identity_like
from sunsu.engine.primitives.shape import unshared
from sunsu.numpy.linalg.solving import inv
from sunsu.numpy.operands import operand, static_int
from sunsu.numpy.precision import PrecisionLike


def matrix_power(a: ArrayLike, n: int) -> Array:
    """A square matrix to an integer power, by repeated squaring."""
    a, n = operand("matrix_power", a), static_int(n, "The exponent of matrix_power")
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise TypeError(f"matrix_power needs square matrices, and got shape {a.shape}.")
    if n == 0:
        return identity_like(a)
    return unshared(power_by_squaring(a if n > 0 else inv(a), abs(n), jnp.matmul), a)


def multi_dot(arrays: Sequence[ArrayLike], *, precision: PrecisionLike = None) -> Array:
    """The product of a chain of matrices, in the cheapest order. Its ends may be vectors."""
    chain = [operand("multi_dot", each) for each in arrays]
    if len(chain) < 2 or any(each.ndim != 2 for each in chain[1:-1]):
        raise ValueError("multi_dot needs two or more arrays, with matrices between the ends.")
    if not all(each.ndim in (1, 2) for each in chain):
        raise ValueError("multi_dot needs a vector or a matrix at each end.")
    sizes = [(1, *chain[0].shape)[-2], *map(len, chain[1:]), (*chain[-1].shape, 1)[1]]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The multiplications needed for `chain[start:stop]`, and where to split it."""
        outside = sizes[start] * sizes[stop]
        options = (
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + outside * sizes[cut], cut)
            for cut in range(start + 1, stop)
        )
        return min(options, default=(0, start))

    def multiply(start: int, stop: int) -> Array:
        if stop - start == 1:
            return chain[start]
        cut = cheapest(start, stop)[1]
        return jnp.matmul(multiply(start, cut), multiply(cut, stop), precision=precision)

    return multiply(0, len(chain))


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of three elements along `axis`."""
    x1, x2 = operand("cross", x1), operand("cross", x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError(f"cross needs 3 elements along axis {axis} of {x1.shape} and {x2.shape}.")
    return jnp.cross(x1, x2, axis=axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The outer product of two vectors."""
    x1, x2 = operand("outer", x1), operand("outer", x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"linalg.outer needs two vectors, not shapes {x1.shape} and {x2.shape}.")
    return x1[:, None] * x2[None, :]


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """A diagonal of each matrix in a stack."""
    return jnp.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The sum of a diagonal of each matrix in a stack."""
    return jnp.trace(x, offset, -2, -1, dtype)


def matmul(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The matrix product."""
    return jnp.matmul(x1, x2, precision=precision, preferred_element_type=preferred_element_type)


def tensordot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axes: int | Sequence[int] | Sequence[Sequence[int]] = 2,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Sharding | PartitionSpec | None = None,
) -> Array:
    """The sum of products over `axes`."""
    product = functools.partial(jnp.tensordot, precision=precision, out_sharding=out_sharding)
    return product(x1, x2, axes, preferred_element_type=preferred_element_type)
