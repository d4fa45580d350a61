"""`dot`: the general product of two arrays. Its axes are batch, then left free, then right free."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.base.settings import override
from sunsu.engine.core import Array, ArrayType, Linear, Operand, Primitive, Shape, Tangent, Zero
from sunsu.engine.core.background import in_background, on_all_threads
from sunsu.engine.primitives import elementwise, shape
from sunsu.engine.primitives.linalg.threads import one_numpy_blas_thread

AxisPairs: TypeAlias = tuple[Shape, Shape]  # Axes of the left operand, and their partners.

_NEVER_THREADED = 8192  # OpenBLAS starts no threads for so few multiplications.
_WORTH_THREADS = 1 << 26  # Multiplications that repay starting threads.
_BLOCK_ROWS = 256
_LONG = 1 << 31  # Multiplications that take BLAS long enough to keep Ctrl-C waiting.


def free_axes(rank: int, contracting: Shape, batch: Shape) -> Shape:
    """The axes of one operand that have no partner in the other."""
    return tuple(axis for axis in range(rank) if axis not in contracting and axis not in batch)


def working_dtype(operands: DType, result: DType) -> DType:
    """The dtype in which products are summed: the wider of the two, and never a half."""
    result = dtypes.WIDER.get(result, result)
    wider = result if result.itemsize >= operands.itemsize else operands
    return dtypes.F32 if wider in (dtypes.F16, dtypes.BF16) else wider


def _in_blocks(lhs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """A product in fixed blocks of rows, each of which BLAS does on one thread."""
    with one_numpy_blas_thread:
        if lhs.size * rhs.shape[-1] < _WORTH_THREADS or lhs.shape[-2] <= _BLOCK_ROWS:
            return lhs @ rhs
        stack = np.broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2])
        result = np.empty((*stack, lhs.shape[-2], rhs.shape[-1]), np.result_type(lhs, rhs))

        def block(start: int) -> None:
            rows = ..., slice(start, start + _BLOCK_ROWS), slice(None)
            with np.errstate(all="ignore"), one_numpy_blas_thread:
                np.matmul(lhs[rows], rhs, out=result[rows])

        on_all_threads(block, range(0, lhs.shape[-2], _BLOCK_ROWS))
        return result


def _largest(x: np.ndarray) -> int:
    return max(int(x.max(initial=0)), -int(x.min(initial=0)))


def multiply_matrices(lhs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """`lhs @ rhs`, without BLAS's own threads, as it rounds differently for each number of them."""
    if lhs.shape[-2] * lhs.shape[-1] * rhs.shape[-1] <= _NEVER_THREADED:
        return lhs @ rhs
    if lhs.dtype.kind in "iu" and _largest(lhs) * _largest(rhs) * lhs.shape[-1] < 2**53:
        # BLAS has no integers, but a double holds each of these sums exactly.
        exact = multiply_matrices(lhs.astype(np.float64), rhs.astype(np.float64))
        return exact.astype(np.int64).astype(lhs.dtype)
    if lhs.size * rhs.shape[-1] > _LONG // (1 if lhs.dtype.kind in "fc" else 32):
        return in_background(_in_blocks, lhs, rhs)
    return _in_blocks(lhs, rhs)


def bilinear_jvp(
    product: Callable[..., Array], primals: list[Array], tangents: list[Tangent], **params: object
) -> tuple[Array, Tangent]:
    """The product rule, for a primitive that is linear in each of its two operands."""
    pairs = (tangents[0], primals[1]), (primals[0], tangents[1])
    terms: list[Tangent] = [
        product(*pair, **params)
        for pair, tangent in zip(pairs, tangents)
        if not isinstance(tangent, Zero)
    ]
    return product(*primals, **params), functools.reduce(elementwise.add_tangents, terms)


def _promotable(dtype: DType) -> DType:
    """A narrow dtype as an ordinary one that holds its values, as bfloat16 does for any float."""
    return dtypes.BF16 if dtypes.WIDER.get(dtype) == dtypes.F32 else dtypes.WIDER.get(dtype, dtype)


def common_dtype(first: Array, second: Array) -> DType:
    """The dtype that holds both factors. Products mix dtypes even under strict promotion."""
    if first.dtype == second.dtype:
        return first.dtype
    with override("jax_numpy_dtype_promotion", "standard"):
        if first.dtype in dtypes.NARROW or second.dtype in dtypes.NARROW:
            return dtypes.promote_types(*map(_promotable, (first.dtype, second.dtype)))
        dtype = dtypes.promote_types(first.dtype, second.dtype)
    return dtype if dtype in (first.dtype, second.dtype) else dtypes.canonicalize_dtype(dtype)


def same_dtype(cotangent: Array, operand: Array) -> tuple[Array, Array]:
    """Both in the wider of their dtypes, which differ when a product changes precision."""
    if cotangent.dtype == operand.dtype:
        return cotangent, operand
    dtype = common_dtype(cotangent, operand)
    return elementwise.cast(cotangent, dtype), elementwise.cast(operand, dtype)


def _dot_type(
    lhs: ArrayType, rhs: ArrayType, *, contracting: AxisPairs, batch: AxisPairs, dtype: DType
) -> ArrayType:
    if lhs.dtype != rhs.dtype or lhs.kind in "k0":
        raise TypeError(f"dot_general needs operands of one numeric dtype, not {lhs} and {rhs}.")
    result = []
    for side, operand in enumerate((lhs, rhs)):
        paired = batch[side] + contracting[side]
        if len(set(paired)) != len(paired) or not all(0 <= axis < operand.ndim for axis in paired):
            raise TypeError(
                f"dot_general: the batch axes {batch[side]} and contracting axes "
                f"{contracting[side]} must be distinct axes of {operand}."
            )
        result += [size for axis, size in enumerate(operand.shape) if axis not in paired]
    for role, (left, right) in (("batch", batch), ("contracting", contracting)):
        sizes = tuple(lhs.shape[axis] for axis in left), tuple(rhs.shape[axis] for axis in right)
        if sizes[0] != sizes[1]:
            raise TypeError(
                f"dot_general requires {role} dimensions to have the same shape, got {sizes[0]} "
                f"and {sizes[1]}: the operands are {lhs} and {rhs}."
            )
    leading = (lhs.shape[axis] for axis in batch[0])
    return ArrayType((*leading, *result), dtype, lhs.weak and rhs.weak and dtype == lhs.dtype)


class _Stack(NamedTuple):
    """How to see an operand as a stack of matrices."""

    order: Shape
    shape: Shape


@functools.lru_cache(maxsize=512)
def _as_matmul(
    lhs: Shape, rhs: Shape, contracting: AxisPairs, batch: AxisPairs
) -> tuple[_Stack, _Stack, Shape]:
    rows = free_axes(len(lhs), contracting[0], batch[0])
    columns = free_axes(len(rhs), contracting[1], batch[1])
    stack = [lhs[axis] for axis in batch[0]]
    heights, widths = [lhs[axis] for axis in rows], [rhs[axis] for axis in columns]
    depth = math.prod(lhs[axis] for axis in contracting[0])
    return (
        _Stack(batch[0] + rows + contracting[0], (*stack, math.prod(heights), depth)),
        _Stack(batch[1] + contracting[1] + columns, (*stack, depth, math.prod(widths))),
        (*stack, *heights, *widths),
    )


def _dot_values(
    lhs: np.ndarray, rhs: np.ndarray, *, contracting: AxisPairs, batch: AxisPairs, dtype: DType
) -> np.ndarray:
    left, right, result_shape = _as_matmul(lhs.shape, rhs.shape, contracting, batch)
    working = working_dtype(lhs.dtype, dtype)
    lhs = lhs.astype(working, copy=False).transpose(left.order).reshape(left.shape)
    rhs = rhs.astype(working, copy=False).transpose(right.order).reshape(right.shape)
    product = lhs * rhs if left.shape[-1] == 1 else multiply_matrices(lhs, rhs)
    return product.reshape(result_shape).astype(dtype, copy=False)


def _dot_transpose(
    cotangent: Array,
    lhs: Operand,
    rhs: Operand,
    *,
    contracting: AxisPairs,
    batch: AxisPairs,
    dtype: DType,
) -> list[Array | None]:
    operands = lhs, rhs
    free = [free_axes(operands[side].ndim, contracting[side], batch[side]) for side in (0, 1)]
    linear, known = (0, 1) if isinstance(lhs, Linear) else (1, 0)
    stack = tuple(range(len(batch[0])))
    first = len(stack) + (len(free[0]) if known else 0)
    summed = tuple(range(first, first + len(free[known])))
    # The product leaves the known operand's contracting axes in their own order.
    partners = tuple(axis for _, axis in sorted(zip(contracting[known], contracting[linear])))
    pair = same_dtype(cotangent, next(each for each in operands if isinstance(each, Array)))
    pairs = [(summed, free[known]), (stack, batch[known])]
    axes = batch[linear] + free[linear] + partners
    if linear:  # Keeping the known operand on its side spares a matrix product a transposition.
        pair, pairs = pair[::-1], [each[::-1] for each in pairs]
        axes = batch[linear] + partners + free[linear]
    result = dot(*pair, contracting=pairs[0], batch=pairs[1], dtype=operands[linear].dtype)
    result = shape.permute(result, shape.inverse_permutation(axes))
    return [None, result] if linear else [result, None]


def _dot_batch(
    size: int,
    batched: Sequence[bool],
    lhs: Array,
    rhs: Array,
    *,
    contracting: AxisPairs,
    batch: AxisPairs,
    dtype: DType,
) -> Array:
    contracting, batch = (
        (tuple(axis + batched[0] for axis in left), tuple(axis + batched[1] for axis in right))
        for left, right in (contracting, batch)
    )
    if all(batched):
        batch = (0, *batch[0]), (0, *batch[1])
        return dot(lhs, rhs, contracting=contracting, batch=batch, dtype=dtype)
    position = len(batch[0]) if batched[0] else lhs.ndim - len(contracting[0])
    result = dot(lhs, rhs, contracting=contracting, batch=batch, dtype=dtype)
    return shape.move_axis(result, position, 0)


dot: Primitive = Primitive(
    "dot",
    infer=_dot_type,
    evaluate=_dot_values,
    jvp=lambda *args, **params: bilinear_jvp(dot, *args, **params),
    transpose=_dot_transpose,
    batch=_dot_batch,
)


def matmul(lhs: Array, rhs: Array) -> Array:
    """The product of two matrices, or of two stacks of them with the same leading axes."""
    stack = tuple(range(lhs.ndim - 2))
    contracting = (lhs.ndim - 1,), (rhs.ndim - 2,)
    return dot(lhs, rhs, contracting=contracting, batch=(stack, stack), dtype=lhs.dtype)
