"""The rows for random keys. The block function that they rest on has known-answer tests."""

import math
from functools import partial

import numpy as np
from engine.primitives.rows import KEYS, SHAPES, Operand, Row, each

from sunsu.engine.base import dtypes
from sunsu.engine.primitives import ciphers, random

THREEFRY = KEYS[:1]
KEY = dtypes.KEY_DTYPES[KEYS[0]]


def word(shape):
    return Operand(shape, 0, 2**32 - 1, "uint32")


def words(keys):
    return keys[..., None].view(np.uint32)


def keys_of(*pair):
    return np.stack(np.broadcast_arrays(*pair), -1).view(np.uint64)[..., 0]


def block(keys, high, low):
    key_words = np.moveaxis(words(keys), -1, 0)
    return keys_of(*ciphers.threefry2x32(key_words, (high, low)))


def first_blocks(keys, shape):
    counters = np.arange(math.prod(shape), dtype=np.uint32)
    return block(keys[..., None], np.uint32(0), counters).reshape(keys.shape + shape)


def bits(shape, width):
    def reference(keys):
        first, second = np.moveaxis(words(first_blocks(keys, shape)), -1, 0)
        return keys_of(second, first) if width == 64 else (first ^ second).astype(f"uint{width}")

    function = partial(random.random_bits, shape=shape, width=width)
    return Row(f"random_bits {shape} {width}", function, reference, each((), (0,), (3,)), THREEFRY)


ROWS = [
    Row(
        "join_words",
        partial(ciphers.join_words, dtype=KEY),
        keys_of,
        [[word(shape)] * 2 for shape in SHAPES],
        THREEFRY,
    ),
    Row(
        "key_word",
        lambda keys: [ciphers.key_word(keys, which=which) for which in (0, 1)],
        lambda keys: list(np.moveaxis(words(keys), -1, 0)),
        each(*SHAPES),
        KEYS,
    ),
    Row(
        "cipher",
        partial(ciphers.cipher, purpose="derive"),
        block,
        [[Operand(shape), word(()), word(shape)] for shape in SHAPES],
        THREEFRY,
    ),
    Row(
        "random_split",
        partial(random.random_split, shape=(3, 7)),
        partial(first_blocks, shape=(3, 7)),
        each((), (0,), (1,), (5,)),
        THREEFRY,
    ),
    Row(
        "random_fold_in",
        random.random_fold_in,
        lambda keys, data: block(keys, np.uint32(0), data),
        [[Operand(()), word(shape)] for shape in SHAPES],
        THREEFRY,
    ),
    bits((67,), 32),
    bits((), 64),
    bits((3, 7), 8),
    Row(
        "random_wrap",
        partial(random.random_wrap, dtype=KEY),
        lambda data: keys_of(data[..., 0], data[..., 1]),
        [[word((*shape, 2))] for shape in SHAPES],
        THREEFRY,
    ),
    Row("random_unwrap", random.random_unwrap, words, each(*SHAPES), KEYS),
    Row("random_clone", random.random_clone, lambda keys: keys, each(*SHAPES), KEYS),
]
