"""What the operators and methods of `Array` call.

Most are the library's own functions. Those written here take their arguments differently.
"""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from sunsu import numpy as namespace
from sunsu.engine.base import dtypes
from sunsu.engine.core import EAGER, Array, ArrayLike, ConcreteArray, DTypeLike, current
from sunsu.engine.guards import keys as key_guard
from sunsu.engine.primitives import elementwise
from sunsu.numpy import arithmetic, creation, indexing, logic, products, shapes
from sunsu.numpy.aliases import Placement
from sunsu.numpy.interchange import regrouped
from sunsu.numpy.operands import converted, operand, requested_dtype
from sunsu.numpy.updates import Indexer

at, flatten = Indexer, shapes.ravel


def __getattr__(name: str) -> object:
    return getattr(namespace, name)


_OPERANDS = (Array, int, float, complex, np.ndarray, np.generic)


def _operator(function: Callable[..., object]) -> Callable[[object, object], object]:
    def apply(x: object, y: object) -> object:
        if isinstance(x, _OPERANDS) and isinstance(y, _OPERANDS):
            return function(x, y)
        other = y if isinstance(x, Array) else x
        if getattr(other, "__jax_array__", None) is not None:
            return function(x, y)
        if type(other) in (list, tuple, dict, set):  # Or `x == [1]` would quietly be False.
            raise TypeError(
                f"unsupported operand type(s) for {function.__name__}: an array and a "
                f"{type(other).__name__}. Convert it with jnp.array first."
            )
        return NotImplemented

    return apply


operators = {
    function.__name__: _operator(function)
    for function in (
        arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.true_divide,
        arithmetic.floor_divide, arithmetic.remainder, arithmetic.divmod, arithmetic.power,
        products.matmul, logic.bitwise_and, logic.bitwise_or, logic.bitwise_xor, logic.left_shift,
        logic.right_shift, logic.less, logic.less_equal, logic.equal, logic.not_equal,
    )
}  # fmt: skip


def getitem(x: Array, index: object) -> Array:
    """`x[index]`. Parts of an array of keys stay known to the guard against reuse."""
    result = indexing.getitem(x, index)
    return key_guard.indexed(x, index, result) if x.type.kind in "ku" else result


def iterate(x: Array) -> Iterator[Array]:
    """The slices along the first axis."""
    if current.trace is not EAGER or not isinstance(x, ConcreteArray):
        return (getitem(x, row) for row in range(len(x)))
    row_type, buffer = x.type.with_shape(x.shape[1:]), x.buffer
    rows = (ConcreteArray(row_type, buffer[row, ...]) for row in range(len(buffer)))
    return key_guard.iterated(x, rows) if x.type.kind in "ku" else rows


def contains(x: Array, value: object) -> bool:
    query = operand("The operator `in`", value)
    if x.ndim != 1 or query.ndim:
        raise ValueError(f"`in` looks for a scalar in a vector, not {query.type} in {x.type}.")
    return bool((x == query).any())


def round_builtin(x: Array, ndigits: int | None = None) -> Array:
    return astype(namespace.round(x), int) if ndigits is None else namespace.round(x, ndigits)


def array_namespace(x: Array, *, api_version: str | None = None) -> ModuleType:
    if api_version not in (None, namespace.__array_api_version__):
        raise ValueError(f"The array API version is {namespace.__array_api_version__}.")
    return namespace


def astype(
    x: Array, dtype: DTypeLike | None, copy: bool = False, device: Placement = None
) -> Array:
    return creation.astype(x, dtype, copy=copy, device=device)


def to_device(x: Array, device: Placement, *, stream: object = None) -> Array:
    if stream is not None:
        raise NotImplementedError("to_device does not support streams.")
    return creation.asarray(x, device=device)


def reshape(x: Array, *shape: Any, order: str = "C", out_sharding: Placement = None) -> Array:
    return shapes.reshape(
        x, shape[0] if len(shape) == 1 else shape, order, out_sharding=out_sharding
    )


def transpose(x: Array, *axes: Any) -> Array:
    if len(axes) == 1 and (axes[0] is None or np.ndim(axes[0])):
        return shapes.transpose(x, axes[0])
    return shapes.transpose(x, axes or None)


def compress(x: Array, condition: ArrayLike, axis: int | None = None, **options: Any) -> Array:
    return namespace.compress(condition, x, axis, **options)


def view(x: Array, dtype: DTypeLike | None = None, type: None = None) -> Array:
    """The same bytes read as another dtype. The last axis changes size with the item size."""
    if type is not None:
        raise NotImplementedError("view does not support type=.")
    dtype = x.dtype if dtype is None else requested_dtype("view", dtype)
    if dtype == x.dtype:
        return x
    if not x.ndim and dtype.itemsize == x.itemsize:
        return view(x[None], dtype)[0]
    if not x.ndim or x.shape[-1] * x.itemsize % dtype.itemsize:
        raise ValueError(f"The last axis of {x.type} does not hold a whole number of {dtype}.")
    # Complex numbers are split and joined as pairs of reals, which keeps their derivatives.
    if x.type.kind == "c":
        pairs = namespace.stack([x.real, x.imag], -1)
        return view(pairs.reshape(*x.shape[:-1], 2 * x.shape[-1]), dtype)
    if dtypes.KINDS[dtype] == "c":
        parts = view(x, dtypes.real_dtype(dtype))
        return elementwise.make_complex(parts[..., ::2], parts[..., 1::2])
    x = converted(x, dtypes.U8) if x.type.kind == "b" else x
    *outline, length = x.shape
    count = length * x.itemsize // dtype.itemsize
    if dtype.itemsize > x.itemsize:
        x = x.reshape(*outline, count, dtype.itemsize // x.itemsize)
    result = regrouped(x, dtypes.U8 if dtype == dtypes.BOOL else dtype).reshape(*outline, count)
    return result != 0 if dtype == dtypes.BOOL else result


def byteswap(x: Array) -> Array:
    """`x` with the bytes of each real number in reverse order."""
    width = dtypes.real_dtype(x.dtype).itemsize
    swapped = view(x.ravel(), dtypes.U8).reshape(-1, width)[:, ::-1]
    return view(swapped.ravel(), x.dtype).reshape(x.shape)
