"""`cumulative`: running sums, products and extremes along one axis."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayType, Linear, Primitive, Tangent
from sunsu.engine.primitives import elementwise, shape
from sunsu.engine.primitives.reductions import order_zeros

Combine: TypeAlias = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]
_OPERATIONS = ("add", "multiply", "maximum", "minimum")

# NumPy accumulates one element at a time, so the error of a sum grows with its length. In double
# precision that stays below one float32 rounding for a hundred million items.
_SUMMED_AS = {
    dtypes.F16: dtypes.F64,
    dtypes.BF16: dtypes.F64,
    dtypes.F32: dtypes.F64,
    dtypes.C64: dtypes.C128,
}
_COMBINED_AS = {dtypes.F16: dtypes.F32, dtypes.BF16: dtypes.F32}


def _cumulative_type(x: ArrayType, *, axis: int, operation: str, reverse: bool) -> ArrayType:
    if operation not in _OPERATIONS or x.kind in "k0":
        raise TypeError(f"There is no cumulative {operation} of {x}.")
    if not 0 <= axis < x.ndim:
        raise ValueError(f"A cumulative {operation} cannot run along axis {axis} of {x}.")
    return x


def _cumulative_values(x: np.ndarray, *, axis: int, operation: str, reverse: bool) -> np.ndarray:
    working = (_SUMMED_AS if operation == "add" else _COMBINED_AS).get(x.dtype, x.dtype)
    order = (slice(None),) * axis + (slice(None, None, -1 if reverse else 1),)
    result = getattr(np, operation).accumulate(x[order], axis=axis, dtype=working)
    if operation in ("maximum", "minimum"):
        result = order_zeros(
            result, x[order], operation, lambda flags: np.logical_or.accumulate(flags, axis)
        )
    return result[order].astype(x.dtype, copy=False)


def _cumulative_jvp(
    primals: Sequence[Array],
    tangents: Sequence[Tangent],
    *,
    axis: int,
    operation: str,
    reverse: bool,
) -> tuple[Array, Array]:
    running = functools.partial(cumulative, axis=axis, operation=operation, reverse=reverse)
    result, tangent = running(*primals), elementwise.instantiate(tangents[0])
    if operation == "add":
        return result, running(tangent)
    step = getattr(elementwise, operation).rule("jvp")

    # Pairs of a value and its tangent combine associatively too, with no division by a zero factor.
    def combine(first: Sequence[Array], second: Sequence[Array]) -> Sequence[Array]:
        return list(step((first[0], second[0]), (first[1], second[1])))

    return result, prefix_scan(combine, [*primals, tangent], axis, reverse)[1]


def _cumulative_transpose(
    cotangent: Array, x: Linear, *, axis: int, operation: str, reverse: bool
) -> list[Array]:
    if operation != "add":
        raise NotImplementedError(f"A cumulative {operation} is not linear.")
    return [cumulative(cotangent, axis=axis, operation=operation, reverse=not reverse)]


cumulative: Primitive = Primitive(
    "cumulative",
    infer=_cumulative_type,
    evaluate=_cumulative_values,
    jvp=_cumulative_jvp,
    transpose=_cumulative_transpose,
    batch=lambda size, batched, x, axis, **params: cumulative(x, axis=axis + 1, **params),
)


def prefix_scan(
    combine: Combine,
    arrays: Sequence[Array],
    axis: int,
    reverse: bool = False,
) -> Sequence[Array]:
    """Every prefix of `arrays` under an associative `combine`, in logarithmically many steps.

    Neighbours are paired, the pairs are scanned, and the remaining prefixes each take one more
    step (Blelloch, "Prefix Sums and Their Applications", 1990).
    """
    length = arrays[0].shape[axis]
    if length < 2:
        return arrays
    if reverse:
        scanned = prefix_scan(combine, [shape.reverse(x, axes=(axis,)) for x in arrays], axis)
        return [shape.reverse(x, axes=(axis,)) for x in scanned]

    def part(group: Sequence[Array], start: int, limit: int, stride: int = 1) -> list[Array]:
        return [shape.slice_axis(x, axis, start, limit, stride) for x in group]

    pairs = combine(part(arrays, 0, length - 1, 2), part(arrays, 1, length, 2))
    odd, even = prefix_scan(combine, pairs, axis), part(arrays, 0, 1)
    if length > 2:
        later = combine(part(odd, 0, (length - 1) // 2), part(arrays, 2, length, 2))
        even = [shape.concatenate(*pair, axis=axis) for pair in zip(even, later)]
    return [_interleave(*pair, axis) for pair in zip(even, odd)]


def _interleave(even: Array, odd: Array, axis: int) -> Array:
    length = even.shape[axis] + odd.shape[axis]
    before, after = even.shape[:axis], even.shape[axis + 1 :]
    odd = shape.pad_axis(odd, axis, 0, length % 2)
    columns = [shape.expand_dims(x, [axis + 1]) for x in (even, odd)]
    joined = shape.concatenate(*columns, axis=axis + 1)
    joined = shape.reshape_to(joined, (*before, 2 * even.shape[axis], *after))
    return shape.slice_axis(joined, axis, 0, length)
