"""The block ciphers behind random keys, and the three primitives that the compiler knows them by.

A cipher maps a key and a counter to random words, with no state. So a draw is an elementwise
operation that fuses and vectorises like any other. All are from Salmon, Moraes, Dror and Shaw,
"Parallel random numbers: as easy as 1, 2, 3", SC11.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sunsu.engine.base.dtypes import U32, U64, WIDE_KEY, DType
from sunsu.engine.base.sizes import broadcast_shapes
from sunsu.engine.core import Array, ArrayType, Primitive, Rule, from_buffer
from sunsu.engine.primitives.shape import align_batched

Words = Sequence[np.ndarray]

ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
WIDE_ROTATIONS = ((10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20))
PARITY = 0x1BD11BDA
MULTIPLIERS, SHORT_MULTIPLIER = (0xD2511F53, 0xCD9E8D57), 0xD256D193
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def _mixed(first: np.ndarray, second: np.ndarray, distance: int) -> Words:
    first = first + second
    return first, (second << distance | second >> (32 - distance)) ^ first


def threefry2x32(key: Words, counter: Words) -> Words:
    """The 20-round Threefry block function, on two uint32 key words and two counter words."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ PARITY)
    first, second = counter[0] + schedule[0], counter[1] + schedule[1]
    for step in range(20):
        first, second = _mixed(first, second, ROTATIONS[step % 8])
        if step % 4 == 3:
            group = step // 4 + 1
            first = first + schedule[group % 3]
            second = second + schedule[(group + 1) % 3] + group
    return first, second


def threefry4x32(key: Words, counter: Words) -> Words:
    """The 20-round Threefry block function, on four key words and four counter words."""
    schedule = (*key, key[0] ^ key[1] ^ key[2] ^ key[3] ^ PARITY)
    a, b, c, d = (word + added for word, added in zip(counter, key))
    for step in range(20):
        left, right = WIDE_ROTATIONS[step % 8]
        (a, d), (c, b) = _mixed(a, b, left), _mixed(c, d, right)
        if step % 4 == 3:
            group = step // 4 + 1
            a, b, c, d = (word + schedule[(group + i) % 5] for i, word in enumerate((a, b, c, d)))
            d = d + group
    return a, b, c, d


def philox2x32(key: np.ndarray, counter: Words) -> Words:
    """The 10-round Philox block function, on one key word and two counter words."""
    for _ in range(10):
        low, high = _halves(counter[0].astype(U64) * SHORT_MULTIPLIER)
        counter, key = (high ^ counter[1] ^ key, low), key + KEY_STEPS[0]
    return counter


def philox4x32(key: Words, counter: Words) -> Words:
    """The 10-round Philox block function, on two uint32 key words and four counter words."""
    for _ in range(10):
        low0, high0 = _halves(counter[0].astype(U64) * MULTIPLIERS[0])
        low1, high1 = _halves(counter[2].astype(U64) * MULTIPLIERS[1])
        counter = (high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0)
        key = (key[0] + KEY_STEPS[0], key[1] + KEY_STEPS[1])
    return counter


def _halves(packed: np.ndarray) -> Words:
    return packed.astype(U32), (packed >> 32).astype(U32)


def _words(keys: np.ndarray) -> Words:
    if keys.dtype == U64:
        return _halves(keys)
    return *_halves(keys["low"]), *_halves(keys["high"])


def _packed(*words: np.ndarray) -> np.ndarray:
    if len(words) == 2:
        return words[0].astype(U64) | words[1].astype(U64) << 32
    return np.stack(np.broadcast_arrays(*words), -1).view(WIDE_KEY)[..., 0]


def _evaluate_cipher(
    key: np.ndarray, high: np.ndarray, low: np.ndarray, purpose: str, implementation: str
) -> Words:
    words, zero = _words(key), np.zeros((), U32)
    counter = (zero, zero, high, low) if purpose == "derive" else (high, low, zero, zero)
    match implementation:
        case "threefry2x32":
            return threefry2x32(words, (high, low))
        case "threefry4x32":
            return threefry4x32(words, counter)
        case "philox2x32":
            first, second = philox2x32(words[0], (high, low))
            return first, zero if purpose == "derive" else second
        case "philox4x32":
            a, b, c, d = philox4x32(words, counter)
            return (
                (a ^ b, c ^ d) if purpose == "narrow" else (c, d) if purpose == "rest" else (a, b)
            )
    # XLA counts on from the key's second half, and carries into a copy of its first.
    position = key["high"] + _packed(low, high)
    carried = key["low"] + (position < key["high"])
    return philox4x32(words, (*_halves(position), *_halves(carried)))


def check_operand(name: str, operand: ArrayType, expected: str) -> None:
    """Raise unless the operand is what `expected` names: "keys" or "uint32 words"."""
    if not (operand.kind == "k" if expected == "keys" else operand.dtype == U32):
        raise TypeError(f"{name} takes {expected}, but was given {operand}.")


def joint_type(name: str, dtype: DType, keys: list[ArrayType], *words: ArrayType) -> ArrayType:
    """The type, of `dtype`, to which these keys and words broadcast."""
    for operand in keys:
        check_operand(name, operand, "keys")
    for operand in words:
        check_operand(name, operand, "uint32 words")
    return ArrayType(broadcast_shapes(*(each.shape for each in (*keys, *words))), dtype)


def mapped(name: str, infer: Rule, evaluate: Rule | None = None, **rules: Rule) -> Primitive:
    """A primitive whose operands broadcast together, and whose own axes come after theirs."""

    def batch(size: int, batched: Sequence[bool], *operands: Array, **params: Any) -> Array:
        rank = max(operand.ndim - flag for operand, flag in zip(operands, batched))
        aligned = [align_batched(x, rank) if flag else x for x, flag in zip(operands, batched)]
        return primitive(*aligned, **params)

    primitive = Primitive(name, infer, evaluate, batch=batch, **rules)  # type: ignore[arg-type]
    return primitive


# Keys from as many words as their dtype stores: two or four.
join_words = mapped(
    "join_words",
    lambda *words, dtype: joint_type("join_words", dtype, [], *words),
    lambda *words, dtype: _packed(*words),
)

key_word = mapped(
    "key_word",
    lambda key, which: joint_type("key_word", U32, [key]),
    lambda key, which: _words(key)[which],
)


def _execute_cipher(key: Any, high: Any, low: Any, purpose: str) -> Array:
    # A buffer does not say which generator its keys belong to, so `evaluate` could not tell.
    result_type = cipher.result_types((key, high, low), {"purpose": purpose})
    with np.errstate(over="ignore"):
        words = _evaluate_cipher(
            key.buffer, high.buffer, low.buffer, purpose, key.dtype.implementation
        )
    return from_buffer(result_type, _packed(*words))


# One block of the key's generator at the counter (high, low), with the key's own dtype. `purpose`
# is "derive" for new keys. The block of philox4x32 is twice as long as its key, so it also says
# which words are meant: "wide" the first two, "rest" the others, and "narrow" all, folded.
cipher = mapped(
    "cipher",
    lambda key, high, low, purpose: joint_type("cipher", key.dtype, [key], high, low),
    execute=_execute_cipher,
)
