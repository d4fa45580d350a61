"""The operations on random keys.

They expand into those of `ciphers`, as `streams` says, and exist so that a program shows how each
of its keys is used.
"""

import numpy as np

from sunsu.engine.base.dtypes import U32, DType, KeyDType, storage_dtype
from sunsu.engine.base.settings import active
from sunsu.engine.core import Array, ArrayType, ConcreteArray, Primitive, Shape
from sunsu.engine.primitives import streams
from sunsu.engine.primitives.ciphers import check_operand, joint_type, mapped


def _appended(name: str, key: ArrayType, shape: Shape, dtype: DType) -> ArrayType:
    check_operand(name, key, "keys")
    return ArrayType(key.shape + shape, dtype)


random_split = mapped(
    "random_split",
    lambda key, shape, **layout: _appended("random_split", key, shape, key.dtype),
    expand=streams.split,
)

random_fold_in = mapped(
    "random_fold_in",
    lambda key, data: joint_type("random_fold_in", key.dtype, [key], data),
    expand=streams.fold_in,
)

random_bits = mapped(
    "random_bits",
    lambda key, shape, width, **layout: _appended(
        "random_bits", key, shape, streams.UNSIGNED[width]
    ),
    expand=streams.bits,
)


def is_partitionable() -> bool:
    """The layout of Threefry's stream. An equation notes it, as it may be compiled much later."""
    return bool(active.settings.jax_threefry_partitionable)


def split_keys(key: Array, shape: Shape) -> Array:
    """`random_split`, in the layout that is set."""
    return random_split(key, shape=tuple(shape), partitionable=is_partitionable())


def draw_bits(key: Array, shape: Shape, width: int) -> Array:
    """`random_bits`, in the layout that is set."""
    return random_bits(key, shape=tuple(shape), width=width, partitionable=is_partitionable())


def _infer_wrap(data: ArrayType, dtype: KeyDType) -> ArrayType:
    if data.dtype != U32 or data.shape[-1:] != (dtype.words,):
        raise TypeError(f"The data of {dtype} keys must be uint32[..., {dtype.words}], not {data}.")
    return ArrayType(data.shape[:-1], dtype)


def _wrap_values(data: np.ndarray, dtype: KeyDType) -> np.ndarray:
    storage = storage_dtype(dtype)
    return (data.astype(storage) if dtype.words == 1 else data.view(storage))[..., 0]


def _infer_unwrap(key: ArrayType) -> ArrayType:
    check_operand("random_unwrap", key, "keys")
    return ArrayType((*key.shape, key.dtype.words), U32)


def _execute_unwrap(key: ConcreteArray) -> Array:
    # A buffer does not say how many of its words are used, so `evaluate` could not tell.
    result_type = random_unwrap.result_types([key], {})
    return ConcreteArray(result_type, np.ascontiguousarray(key.dtype.data(key.buffer)))


random_wrap = mapped(
    "random_wrap",
    _infer_wrap,
    _wrap_values,
    expand=lambda data, dtype: streams.joined(streams.columns(data), dtype),
)

random_unwrap: Primitive = mapped(
    "random_unwrap",
    _infer_unwrap,
    execute=_execute_unwrap,
    expand=lambda key: streams.side_by_side(streams.words_of(key)),
)

# The same bits under a new identity, which marks a second use of a key as deliberate.
random_clone = mapped(
    "random_clone",
    lambda key: _appended("random_clone", key, (), key.dtype),
    lambda key: key,
    expand=lambda key: key,
)
