"""`sort` and `top_k`. Both are stable, and both differentiate as a gather by the order found.

They order floats differently, as JAX's do. For `sort` the two zeros are equal and every NaN comes
last. `top_k` uses IEEE 754's total order: -NaN < -inf < -0 < +0 < +inf < +NaN.
"""

from collections.abc import Sequence

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.core import Array, ArrayType, MultiPrimitive, Tangent, Zero
from sunsu.engine.core.background import interruptible
from sunsu.engine.primitives import elementwise, indexing, shape

# From this length on, NumPy's vectorised but unstable sort repays the work of making it stable.
_LONG = 128


def _ranks(x: np.ndarray) -> np.ndarray:
    """Integers that are ordered as `x` is in the total order."""
    if dtypes.KINDS[x.dtype] != "f":
        return x
    bits = x.view(f"i{x.itemsize}")
    return bits ^ ((bits >> (8 * x.itemsize - 1)) & np.iinfo(bits.dtype).max)


def _tagged(ranks: np.ndarray) -> np.ndarray:
    """Ranks of at most 32 bits above their positions on the last axis, so that no two tie."""
    tagged = ranks.astype(np.uint64 if ranks.dtype.kind == "u" else np.int64)
    tagged <<= 32
    tagged |= np.arange(ranks.shape[-1], dtype=tagged.dtype)
    return tagged


def _positions(tagged: np.ndarray) -> np.ndarray:
    return (tagged & 0xFFFFFFFF).view(np.int64)


def _comparable(x: np.ndarray) -> list[np.ndarray]:
    """Keys that NumPy can sort, the most significant first."""
    if x.dtype.kind == "c":
        return [x.real, x.imag]
    return [x.astype(np.float32) if x.dtype in (dtypes.BF16, dtypes.F16) else x]


def _stable_order(keys: Sequence[np.ndarray]) -> np.ndarray:
    key = keys[0]
    if len(keys) > 1:
        return np.lexsort(keys[::-1])
    if key.itemsize != 4 or not _LONG <= key.shape[-1] < 2**32:
        return key.argsort(kind="stable")
    if key.dtype.kind == "f":
        key = np.where(key == key, key + 0, np.float32("nan"))  # Adding 0 turns -0 into +0.
    return _positions(np.sort(_tagged(_ranks(key))))


def _sorted_alone(x: np.ndarray) -> np.ndarray:
    if x.shape[-1] < _LONG:
        return np.sort(x, kind="stable")
    result = np.sort(x)
    if x.dtype.kind == "f":  # Only zeros and NaNs tie with values that differ from them.
        for tied in (np.logical_not, np.isnan):
            if (found := tied(x)).any():
                result[tied(result)] = x[found]
    return result


def _sort_types(*operands: ArrayType, axis: int, key_count: int) -> list[ArrayType]:
    if any(operand.shape != operands[0].shape for operand in operands):
        raise TypeError(f"sort needs operands of one shape, not {', '.join(map(str, operands))}.")
    if not 1 <= key_count <= len(operands):
        raise ValueError(f"sort cannot use {key_count} of its {len(operands)} operands as keys.")
    if any(key.kind in "k0" for key in operands[:key_count]):
        raise TypeError("sort needs numbers or bools as keys.")
    if not 0 <= axis < operands[0].ndim:
        raise ValueError(f"sort cannot run along axis {axis} of {operands[0]}.")
    return list(operands)


def _sort_values(*operands: np.ndarray, axis: int, key_count: int) -> list[np.ndarray]:
    if not operands[0].size:
        return list(operands)
    rows = [operand.swapaxes(axis, -1) for operand in operands]
    keys = [part for key in rows[:key_count] for part in _comparable(key)]
    if len(rows) == len(keys) == 1:
        return [_sorted_alone(keys[0]).astype(rows[0].dtype, copy=False).swapaxes(axis, -1)]
    order = _stable_order(keys)
    if order.ndim == 1:
        return [row[order] for row in rows]
    return [np.take_along_axis(row, order, -1).swapaxes(axis, -1) for row in rows]


def _counter(x: Array, axis: int, dtype: DType) -> Array:
    return shape.broadcast_to(shape.iota_along(dtype, x.shape, axis), x.shape)


def _sort_jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], *, axis: int, key_count: int
) -> tuple[list[Array], list[Tangent]]:
    counter = _counter(primals[0], axis, shape.counter_dtype(primals[0].shape[axis]))
    *results, order = sort(*primals, counter, axis=axis, key_count=key_count)
    return results, [
        each if isinstance(each, Zero) else indexing.take_along_axis(each, order, axis, "promise")
        for each in tangents
    ]


def _sort_batch(
    size: int, batched: Sequence[bool], *operands: Array, axis: int, key_count: int
) -> tuple[list[Array], list[bool]]:
    stacked = [shape.with_batch_axis(x, flag, size) for x, flag in zip(operands, batched)]
    return sort(*stacked, axis=axis + 1, key_count=key_count), [True] * len(operands)


sort = MultiPrimitive(
    "sort",
    infer=_sort_types,
    evaluate=interruptible(_sort_values, elements=1 << 21),
    jvp=_sort_jvp,
    batch=_sort_batch,
)


def argsort(x: Array, axis: int, dtype: DType = dtypes.I32) -> Array:
    """The indices that sort `x` along `axis`."""
    shape.check_positions("argsort", x.shape[axis], dtype)
    return sort(x, _counter(x, axis, dtype), axis=axis, key_count=1)[1]


def _top_k_types(x: ArrayType, *, k: int) -> list[ArrayType]:
    if x.kind not in "biuf":
        raise ValueError(f"top_k needs real numbers, not {x}.")
    if not x.ndim:
        raise TypeError(f"top_k needs an array with an axis, not {x}.")
    if not 0 <= k <= x.shape[-1]:
        raise ValueError(f"top_k cannot take k={k} elements from an axis of {x.shape[-1]}.")
    shape.check_positions("top_k", x.shape[-1], dtypes.I32)
    values = x.with_shape((*x.shape[:-1], k))
    return [values, values.with_dtype(dtypes.I32)]


def _top_k_values(x: np.ndarray, *, k: int) -> list[np.ndarray]:
    descending = ~_ranks(x)
    if x.shape[-1] < _LONG or not k:
        order = descending.argsort(kind="stable")[..., :k]
    elif x.itemsize <= 4:
        order = _positions(np.sort(np.partition(_tagged(descending), k - 1)[..., :k]))
    else:
        order = _smallest(descending, k)
    return [np.take_along_axis(x, order, -1), order.astype(np.int32)]


def _smallest(ranks: np.ndarray, k: int) -> np.ndarray:
    """The first `k` of a stable argsort along the last axis, without sorting the others."""
    threshold = np.partition(ranks, k - 1)[..., k - 1 : k]
    below, level = ranks < threshold, ranks == threshold
    room = k - below.sum(-1, keepdims=True)
    chosen = np.nonzero(below | (level & (level.cumsum(-1) <= room)))[-1]
    chosen = chosen.reshape(*ranks.shape[:-1], k)
    order = np.take_along_axis(ranks, chosen, -1).argsort(kind="stable")
    return np.take_along_axis(chosen, order, -1)


def _top_k_jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], *, k: int
) -> tuple[list[Array], list[Tangent]]:
    values, order = top_k(*primals, k=k)
    tangent = elementwise.instantiate(tangents[0])
    tangent = indexing.take_along_axis(tangent, order, order.ndim - 1, "promise")
    return [values, order], [tangent, Zero(order.type.tangent())]


top_k: MultiPrimitive = MultiPrimitive(
    "top_k",
    infer=_top_k_types,
    evaluate=_top_k_values,
    jvp=_top_k_jvp,
    batch=lambda size, batched, x, *, k: (top_k(x, k=k), [True, True]),
)
