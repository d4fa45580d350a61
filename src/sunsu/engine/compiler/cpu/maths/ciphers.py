"""Code for the block functions of `primitives/ciphers.py`, which cites their source.

In registers a key is a pair of 32-bit words, or if it has four, of 64-bit halves. Work on a key
that all lanes share stays scalar.
"""

from collections.abc import Sequence

from sunsu.engine.base.dtypes import F32, U32, U64, KeyDType
from sunsu.engine.compiler.cpu.codegen.builder import Pair, Value
from sunsu.engine.primitives.ciphers import (
    KEY_STEPS,
    MULTIPLIERS,
    PARITY,
    ROTATIONS,
    SHORT_MULTIPLIER,
    WIDE_ROTATIONS,
)


def key_word(key: Pair, which: int) -> Value:
    if key.first.dtype == U32:
        return key[which]
    half = key[which // 2]
    return (half >> 32 if which % 2 else half).cast(U32)


def _long_word(low: Value, high: Value) -> Value:
    return low.cast(U64) | high.cast(U64) << 32


def joined(words: Sequence[Value]) -> Pair:
    """The key that has these two or four words."""
    if len(words) == 2:
        return Pair(*words)
    return Pair(_long_word(*words[:2]), _long_word(*words[2:]))


def _fenced(word: Value) -> Value:
    """The same bits, through no instruction. LLVM stops looking for known ones here.

    In vectors of a cipher there are none, and that search took as long as all the rest.
    """
    if word.lanes < 4:
        return word
    return word.function.intrinsic("arithmetic.fence", word.bitcast(F32)).bitcast(U32)


def _mixed(a: Value, b: Value, rotation: int) -> tuple[Value, Value]:
    a = _fenced(a + b)
    return a, _fenced(b.function.intrinsic("fshl", b, b, rotation) ^ a)


def threefry(key: Pair, high: Value, low: Value) -> Pair:
    schedule = (key.first, key.second, key.first ^ key.second ^ PARITY)
    a, b = high + schedule[0], low + schedule[1]
    for group in range(1, 6):
        for step in range(4 * group - 4, 4 * group):
            a, b = _mixed(a, b, ROTATIONS[step % 8])
        a = a + schedule[group % 3]
        b = b + (schedule[(group + 1) % 3] + group)
    return Pair(a, b)


def wide_threefry(key: list[Value], counter: list[Value]) -> list[Value]:
    schedule = (*key, key[0] ^ key[1] ^ key[2] ^ key[3] ^ PARITY)
    a, b, c, d = (word + added for word, added in zip(counter, key))
    for group in range(1, 6):
        for step in range(4 * group - 4, 4 * group):
            left, right = WIDE_ROTATIONS[step % 8]
            (a, d), (c, b) = _mixed(a, b, left), _mixed(c, d, right)
        a, b, c, d = (word + schedule[(group + i) % 5] for i, word in enumerate((a, b, c, d)))
        d = d + group
    return [a, b, c, d]


def short_philox(key: Value, high: Value, low: Value) -> Pair:
    a, b, wide_key = (word.cast(U64) for word in (high, low, key))
    for number in range(10):
        product = (a & 0xFFFFFFFF) * SHORT_MULTIPLIER
        a, b = product >> 32 ^ b ^ (wide_key + number * KEY_STEPS[0]), product
    return Pair(a.cast(U32), b.cast(U32))


def philox(key: Sequence[Value], counter: list[Value]) -> list[Value]:
    # Each word lives in a 64-bit lane, whose high half the widening multiplication ignores.
    a, b, c, d = (word.cast(U64) for word in counter)
    first_key, second_key = (word.cast(U64) for word in key)
    for number in range(10):
        left, right = (a & 0xFFFFFFFF) * MULTIPLIERS[0], (c & 0xFFFFFFFF) * MULTIPLIERS[1]
        a = right >> 32 ^ b ^ (first_key + number * KEY_STEPS[0])
        c = left >> 32 ^ d ^ (second_key + number * KEY_STEPS[1])
        b, d = right, left
    return [word.cast(U32) for word in (a, b, c, d)]


def _xla_philox(key: Pair, high: Value, low: Value) -> Pair:
    position = key.second + _long_word(low, high)
    counter = Pair(position, key.first + (position < key.second).cast(U64))
    words = [key_word(key, which) for which in range(2)]
    return joined(philox(words, [key_word(counter, which) for which in range(4)]))


def cipher(key: Pair, high: Value, low: Value, dtype: KeyDType, purpose: str) -> Pair:
    """One block of the key's generator."""
    zero = high.function.constant(0, U32)
    counter = [zero, zero, high, low] if purpose == "derive" else [high, low, zero, zero]
    match dtype.implementation:
        case "threefry2x32":
            return threefry(key, high, low)
        case "threefry4x32":
            return joined(wide_threefry([key_word(key, which) for which in range(4)], counter))
        case "philox2x32":
            first, second = short_philox(key.first, high, low)
            return Pair(first, zero if purpose == "derive" else second)
        case "philox4x32":
            a, b, c, d = philox(key, counter)
            if purpose == "narrow":
                return Pair(a ^ b, c ^ d)
            return Pair(c, d) if purpose == "rest" else Pair(a, b)
    return _xla_philox(key, high, low)
