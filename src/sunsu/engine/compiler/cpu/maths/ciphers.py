"""The block functions behind random keys: Threefry-2x32-20 and Philox-4x32-10.

Both are from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (SC11).
Work on a key that all lanes share stays scalar.
"""

from sunsu.engine.base.dtypes import F32, U32, U64, KeyDType
from sunsu.engine.compiler.cpu.codegen.builder import Pair, Value

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def _fenced(word: Value) -> Value:
    """The same bits, through no instruction. LLVM stops looking for known ones here.

    In vectors of a cipher there are none, and that search took as long as all the rest.
    """
    if word.lanes < 4:
        return word
    return word.function.intrinsic("arithmetic.fence", word.bitcast(F32)).bitcast(U32)


def threefry(key: Pair, high: Value, low: Value) -> Pair:
    schedule = (key.first, key.second, key.first ^ key.second ^ _PARITY)
    a, b = high + schedule[0], low + schedule[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            a = _fenced(a + b)
            b = _fenced(b.function.intrinsic("fshl", b, b, rotation) ^ a)
        a = a + schedule[group % 3]
        b = b + (schedule[(group + 1) % 3] + group)
    return Pair(a, b)


def philox(key: Pair, counter: list[Value]) -> list[Value]:
    # Each word lives in a 64-bit lane, whose high half the widening multiplication ignores.
    a, b, c, d = (word.cast(U64) for word in counter)
    first_key, second_key = (word.cast(U64) for word in key)
    for number in range(10):
        left, right = (a & 0xFFFFFFFF) * _MULTIPLIERS[0], (c & 0xFFFFFFFF) * _MULTIPLIERS[1]
        a = right >> 32 ^ b ^ (first_key + number * _KEY_STEPS[0])
        c = left >> 32 ^ d ^ (second_key + number * _KEY_STEPS[1])
        b, d = right, left
    return [word.cast(U32) for word in (a, b, c, d)]


def cipher(key: Pair, high: Value, low: Value, dtype: KeyDType, purpose: str) -> Pair:
    """One block of the key's generator, as two words."""
    if dtype.implementation == "threefry2x32":
        return threefry(key, high, low)
    zero = high.function.constant(0, U32)
    counter = [zero, zero, high, low] if purpose == "derive" else [high, low, zero, zero]
    a, b, c, d = philox(key, counter)
    return Pair(a ^ b, c ^ d) if purpose == "narrow" else Pair(a, b)
