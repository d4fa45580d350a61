"""Counter-based random generators, and the operations on keys that are built from them.

A generator is a block cipher: it maps a key and a counter to random words, with no state.
Element i of a draw is the block at counter i, so a draw is an elementwise operation that fuses
and vectorises like any other. Both ciphers are from Salmon, Moraes, Dror and Shaw, "Parallel
random numbers: as easy as 1, 2, 3", SC11.

The compiler knows three primitives: `join_words`, `key_word` and `cipher`. The `random_*` ones
expand into those, and exist so that a program shows how each of its keys is used.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sunsu.engine.base.dtypes import U8, U16, U32, U64, DType
from sunsu.engine.core import Array, ArrayType, Primitive, Rule, Shape, constant, from_buffer
from sunsu.engine.primitives.elementwise import bit_or, bit_xor, cast, like, shift_left
from sunsu.engine.primitives.elementwise import shift_right_logical as shift_right
from sunsu.engine.primitives.shape import align_batched, concatenate, iota, reshape_to, slice_axis

UNSIGNED = {8: U8, 16: U16, 32: U32, 64: U64}

Words = Sequence[np.ndarray]

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def threefry2x32(key: Words, counter: Words) -> Words:
    """The 20-round Threefry block function, on two uint32 key words and two counter words."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA)
    first, second = counter[0] + schedule[0], counter[1] + schedule[1]
    for step in range(20):
        distance = _ROTATIONS[step % 8]
        first = first + second
        second = (second << distance | second >> (32 - distance)) ^ first
        if step % 4 == 3:
            group = step // 4 + 1
            first = first + schedule[group % 3]
            second = second + schedule[(group + 1) % 3] + group
    return first, second


def philox4x32(key: Words, counter: Words) -> Words:
    """The 10-round Philox block function, on two uint32 key words and four counter words."""
    for _ in range(10):
        low0, high0 = _halves(counter[0].astype(U64) * 0xD2511F53)
        low1, high1 = _halves(counter[2].astype(U64) * 0xCD9E8D57)
        counter = (high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0)
        key = (key[0] + 0x9E3779B9, key[1] + 0xBB67AE85)
    return counter


def _halves(packed: np.ndarray) -> Words:
    return packed.astype(U32), (packed >> 32).astype(U32)


def _packed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.astype(U64) | second.astype(U64) << 32


def _evaluate_cipher(
    key: np.ndarray, high: np.ndarray, low: np.ndarray, purpose: str, implementation: str
) -> np.ndarray:
    if implementation == "threefry2x32":
        return _packed(*threefry2x32(_halves(key), (high, low)))
    zero = np.zeros((), U32)
    counter = (zero, zero, high, low) if purpose == "derive" else (high, low, zero, zero)
    words = philox4x32(_halves(key), counter)
    if purpose == "narrow":
        return _packed(words[0] ^ words[1], words[2] ^ words[3])
    return _packed(words[0], words[1])


def _check(name: str, operand: ArrayType, expected: str) -> None:
    if not (operand.kind == "k" if expected == "keys" else operand.dtype == U32):
        raise TypeError(f"{name} takes {expected}, but was given {operand}.")


def _joint_type(name: str, dtype: DType, keys: list[ArrayType], *words: ArrayType) -> ArrayType:
    for operand in keys:
        _check(name, operand, "keys")
    for operand in words:
        _check(name, operand, "uint32 words")
    return ArrayType(np.broadcast_shapes(*(each.shape for each in (*keys, *words))), dtype)


def _mapped(name: str, infer: Rule, evaluate: Rule | None = None, **rules: Rule) -> Primitive:
    """A primitive whose operands broadcast together, and whose own axes come after theirs."""

    def batch(size: int, batched: Sequence[bool], *operands: Array, **params: Any) -> Array:
        rank = max(operand.ndim - flag for operand, flag in zip(operands, batched))
        aligned = [align_batched(x, rank) if flag else x for x, flag in zip(operands, batched)]
        return primitive(*aligned, **params)

    primitive = Primitive(name, infer, evaluate, batch=batch, **rules)  # type: ignore[arg-type]
    return primitive


join_words = _mapped(
    "join_words",
    lambda first, second, dtype: _joint_type("join_words", dtype, [], first, second),
    lambda first, second, dtype: _packed(first, second),
)

key_word = _mapped(
    "key_word",
    lambda key, which: _joint_type("key_word", U32, [key]),
    lambda key, which: _halves(key)[which],
)


def _execute_cipher(key: Any, high: Any, low: Any, purpose: str) -> Array:
    # A buffer does not say which generator its keys belong to, so `evaluate` could not tell.
    result_type = cipher.result_types((key, high, low), {"purpose": purpose})
    with np.errstate(over="ignore"):
        words = _evaluate_cipher(
            key.buffer, high.buffer, low.buffer, purpose, key.dtype.implementation
        )
    return from_buffer(result_type, words)


# One block of the key's generator at the counter (high, low), as a key-typed pair of words.
# Threefry's block is two words already. Philox's is four, and `purpose` says which two are meant:
# "derive" makes new keys, "wide" is for 64 random bits, and "narrow" folds all four for fewer.
cipher = _mapped(
    "cipher",
    lambda key, high, low, purpose: _joint_type("cipher", key.dtype, [key], high, low),
    execute=_execute_cipher,
)


def blocks(key: Array, shape: Shape, purpose: str) -> Array:
    """The first blocks of each key, laid out in `shape`."""
    size = math.prod(shape)
    if size <= 2**32:
        high: Array = constant(0, U32)
        low = reshape_to(iota(dtype=U32, size=size), shape) if shape else high
    else:
        counter = reshape_to(iota(dtype=U64, size=size), shape)
        high, low = cast(shift_right(counter, like(counter, 32)), U32), cast(counter, U32)
    if key.ndim:
        key = reshape_to(key, key.shape + (1,) * len(shape))
    return cipher(key, high, low, purpose=purpose)


def _appended(name: str, key: ArrayType, shape: Shape, dtype: DType) -> ArrayType:
    _check(name, key, "keys")
    return ArrayType(key.shape + shape, dtype)


random_split = _mapped(
    "random_split",
    lambda key, shape: _appended("random_split", key, shape, key.dtype),
    expand=lambda key, shape: blocks(key, shape, "derive"),
)

random_fold_in = _mapped(
    "random_fold_in",
    lambda key, data: _joint_type("random_fold_in", key.dtype, [key], data),
    expand=lambda key, data: cipher(key, constant(0, U32), data, purpose="derive"),
)


def _expand_bits(key: Array, shape: Shape, width: int) -> Array:
    block = blocks(key, shape, "wide" if width == 64 else "narrow")
    first, second = key_word(block, which=0), key_word(block, which=1)
    if width == 64:
        return bit_or(shift_left(cast(first, U64), constant(32, U64)), cast(second, U64))
    return cast(bit_xor(first, second), UNSIGNED[width])


random_bits = _mapped(
    "random_bits",
    lambda key, shape, width: _appended("random_bits", key, shape, UNSIGNED[width]),
    expand=_expand_bits,
)


def _infer_wrap(data: ArrayType, dtype: DType) -> ArrayType:
    if data.dtype != U32 or data.shape[-1:] != (2,):
        raise TypeError(f"The data of {dtype} keys must be uint32[..., 2], not {data}.")
    return ArrayType(data.shape[:-1], dtype)


def _expand_wrap(data: Array, dtype: DType) -> Array:
    words = [reshape_to(slice_axis(data, data.ndim - 1, i, i + 1), data.shape[:-1]) for i in (0, 1)]
    return join_words(*words, dtype=dtype)


def _expand_unwrap(key: Array) -> Array:
    column = reshape_to(key, (*key.shape, 1))
    return concatenate(key_word(column, which=0), key_word(column, which=1), axis=key.ndim)


random_wrap = _mapped(
    "random_wrap", _infer_wrap, lambda data, dtype: data.view(U64)[..., 0], expand=_expand_wrap
)

random_unwrap = _mapped(
    "random_unwrap",
    lambda key: _appended("random_unwrap", key, (2,), U32),
    lambda key: key.reshape(*key.shape, 1).view(U32),
    expand=_expand_unwrap,
)

# The same bits under a new identity, which marks a second use of a key as deliberate.
random_clone = _mapped(
    "random_clone",
    lambda key: _appended("random_clone", key, (), key.dtype),
    lambda key: key,
    expand=lambda key: key,
)
