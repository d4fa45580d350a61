"""Products of vectors, matrices and tensors."""

import functools
from collections.abc import Sequence

import numpy as np

from sunsu.engine.core import Array, ArrayLike, Axis, DTypeLike
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import products
from sunsu.engine.primitives import shape as layout
from sunsu.numpy.aliases import Placement
from sunsu.numpy.creation import astype
from sunsu.numpy.joining import stack
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import (
    converted,
    many_axes,
    numeric,
    promote,
    refuse_order,
    refuse_out,
    requested_dtype,
    static_int,
    widened,
)
from sunsu.numpy.precision import PrecisionLike, with_precision
from sunsu.numpy.shapes import broadcast_shapes, moveaxis, ravel, with_rank

Pairing = tuple[Sequence[int], Sequence[int]]


def _factors(name: str, a: ArrayLike, b: ArrayLike) -> Sequence[Array]:
    a, b = numeric(name, a, bools=True), numeric(name, b, bools=True)
    return (a, b) if a.type.dtype is b.type.dtype else promote(name, a, b)


def contract(
    a: Array, b: Array, contracting: Pairing, batch: Pairing = ((), ()),
    dtype: DTypeLike | None = None, precision: PrecisionLike = None,
) -> Array:  # fmt: skip
    """The `dot` primitive, on operands of one dtype."""
    weak = dtype is None and a.type.weak and b.type.weak
    dtype = a.type.dtype if dtype is None else requested_dtype("preferred_element_type", dtype)
    pairs = [(tuple(left), tuple(right)) for left, right in (contracting, batch)]
    product = functools.partial(products.dot, contracting=pairs[0], batch=pairs[1])
    if precision is None and dtype is a.type.dtype:
        return converted(product(a, b, dtype=dtype), dtype, weak)
    return converted(with_precision(precision, product, a, b, dtype), dtype, weak)


def dot(
    a: ArrayLike, b: ArrayLike, *, precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None, out_sharding: Placement = None,
    reduction_order: object = None,
) -> Array:  # fmt: skip
    """The sum of products over the last axis of `a` and the last but one, or only, of `b`."""
    refuse_order("dot", reduction_order)
    a, b = _factors("dot", a, b)
    if not a.ndim or not b.ndim:
        if preferred_element_type is None:
            return sharded_as(a * b, out_sharding)
        result = astype(a, preferred_element_type) * astype(b, preferred_element_type)
        return sharded_as(result, out_sharding)
    axes = [a.ndim - 1], [max(b.ndim - 2, 0)]
    result = contract(a, b, axes, dtype=preferred_element_type, precision=precision)
    return sharded_as(result, out_sharding)


def matmul(
    a: ArrayLike, b: ArrayLike, *, precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None, out_sharding: Placement = None,
    reduction_order: object = None,
) -> Array:  # fmt: skip
    """The matrix product over the last two axes. The others broadcast."""
    refuse_order("matmul", reduction_order)
    a, b = _factors("matmul", a, b)
    if not a.type.ndim or not b.type.ndim:
        raise ValueError(f"matmul needs at least one axis in each operand: {a.type}, {b.type}.")
    if b.type.ndim <= 2 or a.type.ndim == 1:
        axes = [a.type.ndim - 1], [max(b.type.ndim - 2, 0)]
        result = contract(a, b, axes, dtype=preferred_element_type, precision=precision)
        return sharded_as(result, out_sharding)
    rank = len(broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    left, right = ((1,) * (rank + 2 - x.ndim) + x.shape for x in (a, b))
    # An axis that only one operand has is free, so the other is not copied along it.
    shared = [axis for axis in range(rank) if left[axis] == right[axis]]
    only_left = [axis for axis in range(rank) if axis not in shared and right[axis] == 1]
    only_right = [axis for axis in range(rank) if axis not in shared and left[axis] == 1]
    a = layout.reshape_to(a, [size for axis, size in enumerate(left) if axis not in only_right])
    b = layout.reshape_to(b, [size for axis, size in enumerate(right) if axis not in only_left])
    batch = [
        [sorted(shared + own).index(axis) for axis in shared] for own in (only_left, only_right)
    ]
    axes = [a.ndim - 1], [b.ndim - 2]
    result = contract(a, b, axes, (batch[0], batch[1]), preferred_element_type, precision)
    order = [*shared, *only_left, rank, *only_right, rank + 1]
    return sharded_as(layout.permute(result, layout.inverse_permutation(order)), out_sharding)


def tensordot(
    a: ArrayLike, b: ArrayLike, axes: int | Sequence[Axis] = 2, *, precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None, out_sharding: Placement = None,
) -> Array:  # fmt: skip
    """The sum of products over pairs of axes, or over the last and first `axes` of the two."""
    a, b = _factors("tensordot", a, b)
    if not isinstance(axes, tuple | list):
        count = static_int(axes, "The axes of tensordot")
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise TypeError(f"tensordot cannot contract {count} axes of {a.type} and {b.type}.")
        axes = range(a.ndim - count, a.ndim), range(count)
    if len(axes) != 2 or len({np.asarray(each).size for each in axes}) > 1:
        raise TypeError(f"tensordot needs a number of axes or two lists of one length, got {axes}.")
    pairing = many_axes(axes[0], a.ndim), many_axes(axes[1], b.ndim)
    result = contract(a, b, pairing, dtype=preferred_element_type, precision=precision)
    return sharded_as(result, out_sharding)


def inner(
    a: ArrayLike, b: ArrayLike, *, precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:  # fmt: skip
    """The sum of products over the last axis of each."""
    a, b = _factors("inner", a, b)
    if not a.ndim or not b.ndim:
        return dot(a, b, preferred_element_type=preferred_element_type)
    return contract(a, b, ([a.ndim - 1], [b.ndim - 1]), ((), ()), preferred_element_type, precision)


def vdot(
    a: ArrayLike, b: ArrayLike, *, precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:  # fmt: skip
    """The dot product of the flattened arrays, with `a` conjugated."""
    a, b = ravel(a).conj(), ravel(b)
    return dot(a, b, precision=precision, preferred_element_type=preferred_element_type)


def vecdot(
    x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1, precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:  # fmt: skip
    """Dot products along one axis, with `x1` conjugated. The other axes broadcast."""
    a, b = (moveaxis(x, axis, -1) for x in _factors("vecdot", x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot needs vectors of one length, got {a.type} and {b.type}.")
    row, column = a.conj()[..., None, :], b[..., None]
    result = matmul(row, column, precision=precision, preferred_element_type=preferred_element_type)
    return result[..., 0, 0]


def _matrices_and_vectors(name: str, matrices: Array, vectors: Array, axis: int) -> None:
    if matrices.ndim < 2 or vectors.shape[-1:] != (matrices.shape[axis],):
        raise ValueError(f"{name} cannot multiply matrices {matrices.type} by {vectors.type}.")


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Matrices times vectors. The leading axes broadcast."""
    a, b = _factors("matvec", x1, x2)
    _matrices_and_vectors("matvec", a, b, -1)
    return matmul(a, b[..., None])[..., 0]


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Conjugated vectors times matrices. The leading axes broadcast."""
    a, b = _factors("vecmat", x1, x2)
    _matrices_and_vectors("vecmat", b, a, -2)
    return matmul(a.conj()[..., None, :], b)[..., 0, :]


def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """The product of every element of `a` with every element of `b`, as a matrix."""
    refuse_out("outer", out)
    a, b = _factors("outer", a, b)
    return a.reshape(a.size, 1) * b.reshape(1, b.size)


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a copy of `b` scaled by each element of `a`."""
    a, b = _factors("kron", a, b)
    a, b = with_rank(a, b.ndim), with_rank(b, a.ndim)
    even, odd = range(0, 2 * a.ndim, 2), range(1, 2 * a.ndim, 2)
    blocks = layout.expand_dims(a, odd) * layout.expand_dims(b, even)
    return layout.reshape_to(blocks, [m * n for m, n in zip(a.shape, b.shape)])


@standard_modes(promoted=("a", "b"))
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1,
    axis: int | None = None,
) -> Array:  # fmt: skip
    """The cross product of vectors of length 3, or of length 2 with a zero as the third."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = _factors("cross", a, b)
    u, v = list(moveaxis(widened(a), axisa, 0)), list(moveaxis(widened(b), axisb, 0))
    if len(u) not in (2, 3) or len(v) not in (2, 3):
        raise ValueError(f"cross needs vectors of length 2 or 3, got {len(u)} and {len(v)}.")
    normal = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return converted(normal, a.dtype, normal.weak_type)
    u2, v2 = (each[2] if len(each) == 3 else 0 for each in (u, v))
    return stack([u[1] * v2 - u2 * v[1], u2 * v[0] - u[0] * v2, normal], axisc, dtype=a.dtype)
