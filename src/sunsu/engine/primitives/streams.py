"""Which blocks of its cipher each generator makes into new keys and random bits.

| Generator | Element i of a draw |
|---|---|
| Threefry and Philox | Block i, folded to the width that is wanted |
| threefry2x32, not `partitionable` | A piece of the blocks' first words followed by their second |
| rbg and unsafe_rbg | Word i of the blocks in a row. An array of keys shares its first key's |

The last two follow JAX before 0.5, and XLA on a CPU. Keys may have axes, which lead the result's.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Protocol

from sunsu.engine.base.dtypes import KEY_DTYPES, U8, U16, U32, U64, UNPOOLED_KEYS, KeyDType
from sunsu.engine.core import Array, Shape, constant
from sunsu.engine.primitives.ciphers import cipher, join_words, key_word
from sunsu.engine.primitives.elementwise import cast, like, only_where, shift_left
from sunsu.engine.primitives.elementwise import shift_right_logical as shift_right
from sunsu.engine.primitives.shape import concatenate, iota, reshape_to, slice_axis

UNSIGNED = {8: U8, 16: U16, 32: U32, 64: U64}
THREEFRY = KEY_DTYPES["threefry2x32"]
_BLOCKS_APART = 10  # unsafe_rbg takes only every tenth block as a key.


class Generator(Protocol):
    """One that the user defined, which takes the place of the functions that end this file."""

    def seeded(self, seed: Array) -> Array: ...
    def split_keys(self, keys: Array, shape: Shape) -> Array: ...
    def folded_keys(self, keys: Array, data: Array) -> Array: ...
    def bits(self, keys: Array, shape: Shape, width: int) -> Array: ...


def words_of(keys: Array) -> list[Array]:
    """Each word of the keys, as an array of their shape."""
    return [key_word(keys, which=which) for which in range(keys.dtype.words)]


def joined(words: Sequence[Array], dtype: KeyDType) -> Array:
    """Undo `words_of`."""
    return join_words(*words, *[constant(0, U32)] * (dtype.words == 1), dtype=dtype)


def side_by_side(arrays: Sequence[Array]) -> Array:
    """Arrays of one shape, along a new last axis."""
    shape = arrays[0].shape
    return concatenate(*(reshape_to(each, (*shape, 1)) for each in arrays), axis=len(shape))


def columns(array: Array) -> list[Array]:
    """Undo `side_by_side`."""
    *shape, count = array.shape
    return [reshape_to(slice_axis(array, len(shape), i, i + 1), shape) for i in range(count)]


def long_word(high: Array, low: Array) -> Array:
    """Two 32-bit words as one of 64."""
    return shift_left(cast(high, U64), constant(32, U64)) | cast(low, U64)


def high_and_low(word: Array) -> tuple[Array, Array]:
    """Undo `long_word`."""
    return cast(shift_right(word, like(word, 32)), U32), cast(word, U32)


def folded(words: Sequence[Array], count: int) -> list[Array]:
    """`count` words, of which each is the exclusive or of some neighbours."""
    step = len(words) // count
    return [functools.reduce(operator.xor, words[i : i + step]) for i in range(0, len(words), step)]


def _counters(shape: Shape, step: int = 1) -> tuple[Array, Array]:
    size = math.prod(shape)
    dtype = U32 if size * step <= 2**32 else U64
    counter = reshape_to(iota(dtype=dtype, size=size), shape) if shape else constant(0, U32)
    counter = counter if step == 1 else counter * like(counter, step)
    return (constant(0, U32), counter) if dtype == U32 else high_and_low(counter)


def _blocks(key: Array, shape: Shape, purpose: str, step: int = 1) -> Array:
    """The first blocks of each key, laid out in `shape`."""
    if key.ndim:
        key = reshape_to(key, key.shape + (1,) * len(shape))
    return cipher(key, *_counters(shape, step), purpose=purpose)


def _first_elements(rows: Array, shape: Shape) -> Array:
    """The start of the last axis, laid out in `shape`."""
    start = slice_axis(rows, rows.ndim - 1, 0, math.prod(shape))
    return reshape_to(start, rows.shape[:-1] + shape)


def _flat_pairs(array: Array) -> Array:
    return reshape_to(array, (*array.shape[:-2], math.prod(array.shape[-2:])))


# Threefry as it was before JAX 0.5


def _original_words(key: Array, count: int) -> Array:
    """A block enciphers two positions, half the draw apart, and gives the word for each."""
    if count >= 2**32 - 1:
        raise NotImplementedError("A draw of 16 GB or more needs jax_threefry_partitionable=True.")
    half = (count + 1) // 2
    first = iota(dtype=U32, size=half)
    second = first + like(first, half)
    if count % 2:
        second = only_where(second < like(second, count), second)
    blocks = cipher(reshape_to(key, (*key.shape, 1)), first, second, purpose="wide")
    return _first_elements(concatenate(*words_of(blocks), axis=key.ndim), (count,))


def _original_bits(key: Array, shape: Shape, width: int) -> Array:
    size = math.prod(shape)
    words = _original_words(key, -(-size * width // 32))
    if width == 64:
        words = long_word(*(slice_axis(words, key.ndim, at, at + size) for at in (0, size)))
    elif width < 32:
        places = iota(dtype=U32, size=32 // width) * constant(width, U32)
        pieces = shift_right(reshape_to(words, (*words.shape, 1)), places)
        words = _flat_pairs(cast(pieces, UNSIGNED[width]))
    return _first_elements(words, shape)


def _original_split(key: Array, shape: Shape) -> Array:
    return joined(columns(_original_bits(key, (*shape, 2), 32)), THREEFRY)


# XLA's generator


def _first(array: Array) -> Array:
    flat = reshape_to(array, (array.size,))
    return reshape_to(slice_axis(flat, 0, 0, 1), ()) if array.size else like(array, 0)


def _pooled(key: Array, shape: Shape) -> tuple[Array, Shape]:
    """The keys and the shape of a draw from XLA, which has no batched form of its generator."""
    is_pooled = key.ndim and key.dtype not in UNPOOLED_KEYS.values()
    return (_first(key), key.shape + shape) if is_pooled else (key, shape)


def unpooled(keys: Array) -> Array:
    """The same keys in a dtype that gives each its own stream, as a loop over them would.

    A rejection loop needs that: under `vmap` its first key stands still once it has accepted.
    """
    apart = UNPOOLED_KEYS.get(keys.dtype)
    return keys if apart is None else joined(words_of(keys), apart)


def _xla_bits(key: Array, shape: Shape, width: int) -> Array:
    key, shape = _pooled(key, shape)
    count = -(-math.prod(shape) // (2 if width == 64 else 4))
    words = words_of(_blocks(key, (count,), "wide"))
    if width == 64:
        words = [long_word(words[1], words[0]), long_word(words[3], words[2])]
    rows = _flat_pairs(side_by_side([cast(word, UNSIGNED[width]) for word in words]))
    return _first_elements(rows, shape)


def _threefry_halves(key: Array) -> list[Array]:
    words = words_of(key)
    return [joined(words[:2], THREEFRY), joined(words[2:], THREEFRY)]


def _from_halves(halves: Sequence[Array], dtype: KeyDType) -> Array:
    return joined([word for half in halves for word in words_of(half)], dtype)


def _unsafe_fold_in(key: Array, data: Array) -> Array:
    zero = constant(0, U32)
    source, shape = _pooled(joined([zero, data, zero, data], key.dtype), ())
    high, low = _counters(shape, _BLOCKS_APART)
    mask = cipher(source, high, low + like(low, _BLOCKS_APART - 1), purpose="wide")
    return joined(list(map(operator.xor, words_of(key), words_of(mask))), key.dtype)


# All generators


def seeded(seed: Array, dtype: KeyDType) -> Array:
    """The first key of a generator, from the Threefry key that holds the two words of a seed."""
    if dtype is THREEFRY:
        return seed
    (high, low), zero = words_of(seed), constant(0, U32)
    if dtype in UNPOOLED_KEYS:
        return joined([high, low, high, low], dtype)
    if dtype.implementation == "threefry4x32":
        return cipher(joined([high, low, zero, zero], dtype), zero, zero, purpose="wide")
    # Philox mixes its key weakly, so the seed is first enciphered under the zero key.
    purpose = "derive" if dtype.words == 1 else "wide"
    return cipher(constant(0, dtype), high, low, purpose=purpose)


def splits_by_folding(dtype: KeyDType, partitionable: bool) -> bool:
    """Whether `split(key, n)[i]` is `fold_in(key, i)`."""
    if dtype.implementation in ("threefry2x32", "rbg"):
        return partitionable
    return dtype.implementation != "unsafe_rbg" and dtype.generator is None


def split(key: Array, shape: Shape, partitionable: bool = True) -> Array:
    """New keys, laid out in `shape`."""
    if generator := key.dtype.generator:
        return generator.split_keys(key, shape)
    if key.dtype.implementation == "rbg":
        halves = [split(half, shape, partitionable) for half in _threefry_halves(key)]
        return _from_halves(halves, key.dtype)
    if key.dtype.implementation == "unsafe_rbg":
        return _blocks(*_pooled(key, shape), "wide", _BLOCKS_APART)
    if key.dtype is THREEFRY and not partitionable:
        return _original_split(key, shape)
    return _blocks(key, shape, "derive")


def fold_in(key: Array, data: Array) -> Array:
    """A new key for each key and word."""
    if generator := key.dtype.generator:
        return generator.folded_keys(key, data)
    if key.dtype.implementation == "rbg":
        return _from_halves([fold_in(half, data) for half in _threefry_halves(key)], key.dtype)
    if key.dtype.implementation == "unsafe_rbg":
        return _unsafe_fold_in(key, data)
    return cipher(key, constant(0, U32), data, purpose="derive")


def block_words(key: Array, shape: Shape, partitionable: bool) -> list[Array]:
    """An array of `shape` for each word that a block has."""
    if key.dtype is THREEFRY and not partitionable:
        both = _original_bits(key, (2, *shape), 32)
        rows = (slice_axis(both, key.ndim, i, i + 1) for i in (0, 1))
        return [reshape_to(row, key.shape + shape) for row in rows]
    purposes = ("wide", "rest") if key.dtype.implementation == "philox4x32" else ("wide",)
    blocks = (_blocks(key, shape, purpose) for purpose in purposes)
    return [key_word(each, which=i) for each in blocks for i in range(key.itemsize // 4)]


def bits(key: Array, shape: Shape, width: int, partitionable: bool = True) -> Array:
    """Unsigned integers of which every bit is random."""
    if generator := key.dtype.generator:
        return generator.bits(key, shape, width)
    if key.dtype.implementation.endswith("rbg"):
        return _xla_bits(key, shape, width)
    if key.dtype is THREEFRY and not partitionable:
        return _original_bits(key, shape, width)
    block = _blocks(key, shape, "wide" if width == 64 else "narrow")
    words = [key_word(block, which=which) for which in range(key.itemsize // 4)]
    if width == 64:
        return long_word(*folded(words, 2))
    return cast(folded(words, 1)[0], UNSIGNED[width])
