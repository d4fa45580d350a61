"""`dot_general` with sparse operands.

With one dense operand, all axes are merged into rows and columns, which makes a batch one
block-diagonal matrix. Two sparse operands are joined on the axes that they share.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.base.sizes import surely_at_least
from sunsu.engine.core import (
    EAGER,
    Array,
    ArrayLike,
    DType,
    DTypeLike,
    PyTree,
    Shape,
    constant,
    use_trace,
    user_source,
)
from sunsu.engine.dispatch.jitted import jit
from sunsu.engine.primitives.elementwise import cast
from sunsu.engine.primitives.indexing import take
from sunsu.engine.primitives.products import dot, free_axes, working_dtype
from sunsu.engine.primitives.shape import broadcast_to, permute
from sunsu.engine.transforms.vmap import vmap
from sunsu.experimental.sparse.base import Batched, Factor, dense_result
from sunsu.experimental.sparse.bcoo import BCOO
from sunsu.experimental.sparse.bcsr import BCSR, as_bcoo
from sunsu.experimental.sparse.coordinates import (
    MOST_PAIRS,
    Located,
    equal_pairs,
    every_axis,
    flat_position,
    is_known,
    locate,
    only,
    padded,
    signed,
    stacked,
)
from sunsu.experimental.sparse.ordering import bcoo_sum_duplicates, grouped
from sunsu.experimental.sparse.primitives import sampled_product, sparse_product
from sunsu.lax.products import DotDimensionNumbers, product_operands
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import static_ints

_WORTH_COMPILING = 1 << 15  # Multiplications. Outside `jit`, fewer run on NumPy.


class _Axes(NamedTuple):
    """The roles of one operand's axes in a product."""

    batch: Shape
    contracting: Shape
    free: Shape

    def without(self, axis: int) -> "_Axes":
        return _Axes(*(tuple(a - (a > axis) for a in role if a != axis) for role in self))


def _sizes(x: Batched | Array, axes: Sequence[int]) -> Shape:
    return tuple(x.shape[axis] for axis in axes)


def _as_matrix(x: Array, rows: Shape, columns: Shape) -> Array:
    return permute(x, rows + columns).reshape([math.prod(_sizes(x, a)) for a in (rows, columns)])


def _merged(columns: Sequence[Array], shape: Shape, axes: Shape, listed: Shape) -> Array:
    """One coordinate for these axes of an array of `shape`, for each element in a flat list."""
    return flat_position([columns[a] for a in axes], [shape[a] for a in axes], listed).ravel()


def _times_dense(mat: Batched, x: Array, own: _Axes, other: _Axes) -> Array:
    """The product, with the batch axes, the free ones of `mat`, and the free ones of `x`."""
    shape = _sizes(mat, own.batch + own.free)
    matrix, size = _as_matrix(x, other.batch + other.contracting, other.free), math.prod(shape)
    if isinstance(mat, BCSR) and mat.ndim == 2 and len(own.free) == len(own.contracting) == 1:
        pair = signed(mat.indptr, mat.nse), signed(mat.indices, mat.shape[1])
        pointers, data = "rows" if own.free == (0,) else "columns", mat.data
        rows, columns = pair if pointers == "rows" else pair[::-1]
    else:
        coordinates, listed = every_axis(as_bcoo(mat).indices, mat.shape)
        pointers, data = None, broadcast_to(mat.data, listed).ravel()
        rows, columns = (
            _merged(coordinates, mat.shape, own.batch + axes, listed)
            for axes in (own.free, own.contracting)
        )
    result = sparse_product(data, rows, columns, matrix, size=size, pointers=pointers)
    return result.reshape(shape + _sizes(x, other.free))


def _with_dense(lhs: Batched | Array, rhs: Batched | Array, left: _Axes, right: _Axes) -> Array:
    if isinstance(lhs, Batched) and isinstance(rhs, Array):
        return _times_dense(lhs, rhs, left, right)
    assert isinstance(lhs, Array) and isinstance(rhs, Batched)
    result, first = _times_dense(rhs, lhs, right, left), len(left.batch)
    middle = first + len(right.free)
    return permute(result, (*range(first), *range(middle, result.ndim), *range(first, middle)))


_with_dense_compiled = jit(_with_dense, static_argnums=(2, 3))


class _Listed(NamedTuple):
    """A factor's elements in a flat list: the coordinates that must match, and those kept."""

    keys: Located
    kept: list[Array]


def _listed(mat: BCOO, keys: Shape, kept: Shape) -> _Listed:
    coordinates, listed = every_axis(mat.indices, mat.shape)
    columns, inside = locate([broadcast_to(x, listed).ravel() for x in coordinates], mat.shape)
    inside = broadcast_to(inside, (math.prod(listed),))
    return _Listed(Located([columns[a] for a in keys], inside), [columns[a] for a in kept])


def _values(mat: BCOO) -> Array:
    return broadcast_to(mat.data, (*mat.batch_shape, mat.nse, *mat.dense_shape)).ravel()


def _count(mat: BCOO) -> int:
    return math.prod(mat.batch_shape) * mat.nse * math.prod(mat.dense_shape)


def _both_listed(lhs: BCOO, rhs: BCOO, left: _Axes, right: _Axes) -> tuple[_Listed, _Listed]:
    return (
        _listed(lhs, left.batch + left.contracting, left.batch + left.free),
        _listed(rhs, right.batch + right.contracting, right.free),
    )


def _by_all_pairs(lhs: BCOO, rhs: BCOO, left: _Axes, right: _Axes, shape: Shape) -> BCOO:
    """A product with room for any indices, so that those need not be known."""
    if _count(lhs) * _count(rhs) >= 2**31:
        raise ValueError(
            f"{user_source()}: the product of {lhs} and {rhs} is too large for traced indices, "
            "as any two elements might meet. Close over the indices, or multiply outside jit."
        )
    first, second = _both_listed(lhs, rhs, left, right)
    meet = inside = first.keys.inside[:, None] & second.keys.inside
    for x, y in zip(first.keys.columns, second.keys.columns):
        meet &= x[:, None] == y
    data = only(meet, _values(lhs)[:, None] * _values(rhs)).ravel()
    located = Located([*(x[:, None] for x in first.kept), *second.kept], inside)
    indices = padded(located, shape, lhs.indices.dtype).reshape(data.size, len(shape))
    nse = (_count(lhs) if first.kept else 1) * (_count(rhs) if second.kept else 1)
    result = bcoo_sum_duplicates(BCOO((data, indices), shape=shape), min(nse, math.prod(shape)))
    return BCOO((result.data, result.indices), shape=shape)


def _by_joining(lhs: BCOO, rhs: BCOO, left: _Axes, right: _Axes, shape: Shape) -> BCOO:
    """A product that stores only what its known indices call for. The data may be traced."""
    with use_trace(EAGER):
        first, second = _both_listed(lhs, rhs, left, right)
        lefts, rights = equal_pairs(first.keys, second.keys)
        columns = [*(take(x, lefts) for x in first.kept), *(take(x, rights) for x in second.kept)]
        groups = grouped(stacked(columns, lefts.shape, lhs.indices.dtype), shape)
        nse = int(groups.distinct)
        indices = groups.distinct_indices(shape, nse)
    data = groups.totals(take(_values(lhs), lefts) * take(_values(rhs), rights), nse)
    return BCOO((data, indices), shape=shape, indices_sorted=True, unique_indices=True)


def _mapped_axes(lhs: BCOO, rhs: BCOO, left: _Axes, right: _Axes) -> tuple[int | None, int | None]:
    """The axes that give the result's first axis, if they are batch axes."""
    if left.batch:
        if left.batch[0] < lhs.n_batch and right.batch[0] < rhs.n_batch:
            return left.batch[0], right.batch[0]
    elif left.free:
        if left.free[0] < lhs.n_batch:
            return left.free[0], None
    elif right.free and right.free[0] < rhs.n_batch:
        return None, right.free[0]
    return None, None


@standard_modes()
def _both_sparse(lhs: BCOO, rhs: BCOO, left: _Axes, right: _Axes) -> BCOO:
    shape = _sizes(lhs, left.batch + left.free) + _sizes(rhs, right.free)
    if lhs.nse * rhs.nse > MOST_PAIRS and is_known(lhs.indices, rhs.indices):
        return _by_joining(lhs, rhs, left, right, shape)
    if (axes := _mapped_axes(lhs, rhs, left, right)) == (None, None):
        return _by_all_pairs(lhs, rhs, left, right, shape)
    roles = [each if at is None else each.without(at) for each, at in zip((left, right), axes)]
    return vmap(lambda x, y: _both_sparse(x, y, *roles), axes)(lhs, rhs)


def with_dtype(x: Batched | Array, dtype: DType) -> Batched | Array:
    """`x` with each stored value converted by itself, which is right if that loses nothing."""
    if isinstance(x, Array):
        return cast(x, dtype)
    if x.data.type.kind == "b" and dtype != x.dtype and not x.unique_indices:
        return x.astype(dtype)  # True and True make 1.
    return x._with(data=cast(x.data, dtype))


def _checked_axes(
    lhs: Batched | Array, rhs: Batched | Array, numbers: DotDimensionNumbers
) -> tuple[_Axes, _Axes]:
    contracting, batch = (
        (static_ints(left, "A dimension number"), static_ints(right, "A dimension number"))
        for left, right in numbers
    )
    dense_result(dot, lhs, rhs, contracting=contracting, batch=batch, dtype=lhs.dtype)
    left, right = (
        _Axes(paired, summed, free_axes(x.ndim, summed, paired))
        for x, summed, paired in zip((lhs, rhs), contracting, batch)
    )
    return left, right


def bcoo_dot_general(
    lhs: Factor, rhs: Factor, *, dimension_numbers: DotDimensionNumbers, precision: object = None,
    preferred_element_type: DTypeLike | None = None, out_sharding: object = None,
) -> PyTree:  # fmt: skip
    """As `lax.dot_general`. The result is a `BCOO` if both operands are sparse, and else dense."""
    x, y = (each if isinstance(each, Batched) else jnp.asarray(each) for each in (lhs, rhs))
    if isinstance(x, Array) and isinstance(y, Array):
        return lax.dot_general(x, y, dimension_numbers, None, preferred_element_type)
    first, second = (constant(0, each.dtype) for each in (x, y))
    common, _, dtype = product_operands("dot_general", first, second, preferred_element_type)
    x, y = (with_dtype(each, working_dtype(common.dtype, dtype)) for each in (x, y))
    left, right = _checked_axes(x, y, dimension_numbers)
    if isinstance(x, Batched) and isinstance(y, Batched):
        return with_dtype(_both_sparse(as_bcoo(x), as_bcoo(y), left, right), dtype)
    work = math.prod(
        each.data.size if isinstance(each, Batched) else math.prod(_sizes(each, axes.free))
        for each, axes in ((x, left), (y, right))
    )
    product = _with_dense_compiled if surely_at_least(work, _WORTH_COMPILING) else _with_dense
    return cast(product(x, y, left, right), dtype)


bcsr_dot_general = bcoo_dot_general


def bcoo_dot_general_sampled(
    A: ArrayLike, B: ArrayLike, indices: ArrayLike, *, dimension_numbers: DotDimensionNumbers
) -> Array:
    """The `data` at these indices of the product of two dense arrays, which is never formed."""
    x, y, _ = product_operands("dot_general", jnp.asarray(A), jnp.asarray(B), None)
    left, right = _checked_axes(x, y, dimension_numbers)
    first, middle = len(left.batch), len(left.batch + left.free)
    shape = _sizes(x, left.batch + left.free) + _sizes(y, right.free)
    coordinates, listed = every_axis(jnp.asarray(indices), shape)
    rows = _merged(coordinates, shape, tuple(range(middle)), listed)
    columns = _merged(coordinates, shape, (*range(first), *range(middle, len(shape))), listed)
    x, y = (_as_matrix(z, a.batch + a.free, a.contracting) for z, a in ((x, left), (y, right)))
    return sampled_product(x, y, rows, columns, is_compressed=False).reshape(listed)
