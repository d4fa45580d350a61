"""`rng_bit_generator`: XLA's two generators, with the streams that they have on a CPU.

A state is 128 bits, of which the first half is the key and the second counts the blocks used.
"""

import enum
import math

import numpy as np

from sunsu.engine.base.dtypes import KEY_DTYPES, U32, U64, DType
from sunsu.engine.core import Array, ArrayLike, ArrayType, DTypeLike, Shape, as_array, constant
from sunsu.engine.core.primitive import MultiPrimitive
from sunsu.engine.primitives import streams
from sunsu.engine.primitives.ciphers import cipher
from sunsu.engine.primitives.elementwise import cast, zeros
from sunsu.engine.primitives.shape import concatenate, iota, move_axis, reshape_to, slice_axis
from sunsu.numpy.aliases import Placement, ShapeLike
from sunsu.numpy.interchange import regrouped
from sunsu.numpy.operands import as_shape, requested_dtype


class RandomAlgorithm(enum.IntEnum):
    """The generators of `rng_bit_generator`. The default is Philox."""

    RNG_DEFAULT = 0
    RNG_THREE_FRY = 1
    RNG_PHILOX = 2

    def __str__(self) -> str:
        return self.name


def _threefry_blocks(words: list[Array], shape: Shape) -> list[Array]:
    counter = streams.long_word(words[3], words[2]) + iota(dtype=U64, size=math.prod(shape))
    high, low = streams.high_and_low(reshape_to(counter, shape))
    key = streams.joined(words[:2], streams.THREEFRY)
    return streams.words_of(cipher(key, low, high, purpose="wide"))


def _threefry(words: list[Array], shape: Shape, dtype: DType) -> tuple[Array, int]:
    """The bits, and the number of blocks that they took."""
    if dtype == U64:
        first, second = _threefry_blocks(words, shape)
        return streams.long_word(second, first), first.size
    # A block's two words are neighbours along the first even axis, or else along the longest.
    sizes = shape or (1,)
    axis = next((i for i, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    before, half, after = sizes[:axis], (sizes[axis] + 1) // 2, sizes[axis + 1 :]
    pairs = streams.side_by_side(_threefry_blocks(words, (*before, half, *after)))
    padded = reshape_to(move_axis(pairs, len(sizes), axis + 1), (*before, 2 * half, *after))
    return cast(reshape_to(slice_axis(padded, axis, 0, sizes[axis]), shape), dtype), pairs.size // 2


def _philox(words: list[Array], shape: Shape, dtype: DType) -> tuple[Array, int]:
    bits = streams.bits(streams.joined(words, KEY_DTYPES["rbg"]), shape, 8 * dtype.itemsize)
    return bits, -(-bits.size // (2 if dtype == U64 else 4))


def _expand(states: Array, *, shape: Shape, dtype: DType, is_threefry: bool) -> list[Array]:
    """Of an array of states, only the first is used, and it draws for all."""
    shape, flat = states.shape[:-1] + shape, reshape_to(states, (states.size,))
    if not states.size:
        return [states, zeros(ArrayType(shape, dtype))]
    words = streams.columns(slice_axis(flat, 0, 0, 4))
    bits, blocks = (_threefry if is_threefry else _philox)(words, shape, dtype)
    high, low = streams.high_and_low(streams.long_word(words[3], words[2]) + constant(blocks, U64))
    advanced = streams.side_by_side([*words[:2], low, high])
    flat = concatenate(advanced, slice_axis(flat, 0, 4, flat.size), axis=0)
    return [reshape_to(flat, states.shape), bits]


_generate: MultiPrimitive = MultiPrimitive(
    "generate_bits",
    lambda states, shape, dtype, **_: [states, ArrayType(states.shape[:-1] + shape, dtype)],
    expand=_expand,
    batch=lambda axis, batched, states, **params: (_generate(states, **params), (True, True)),
)


def rng_bit_generator(
    key: ArrayLike,
    shape: ShapeLike,
    dtype: DTypeLike = np.uint32,
    algorithm: RandomAlgorithm = RandomAlgorithm.RNG_DEFAULT,
    *,
    out_sharding: Placement = None,
) -> tuple[Array, Array]:
    """The next state and random unsigned integers, from a state of uint32[4] or uint64[2].

    As in JAX, `vmap` draws all the numbers from the first state, and advances only that one.
    """
    name, state = "lax.rng_bit_generator", as_array(key)
    shape, dtype = as_shape(name, shape), requested_dtype(name, dtype)
    if dtype not in streams.UNSIGNED.values():
        raise TypeError(f"{name} gives unsigned integers of 8 to 64 bits, not {dtype}.")
    if (state.shape, state.dtype) not in (((4,), U32), ((2,), U64)):
        raise TypeError(f"{name} takes a state of uint32[4] or uint64[2], not {state.type}.")
    is_threefry = RandomAlgorithm(algorithm) is RandomAlgorithm.RNG_THREE_FRY
    words = reshape_to(regrouped(state, U32), (4,))
    words, bits = _generate(words, shape=shape, dtype=dtype, is_threefry=is_threefry)
    return regrouped(reshape_to(words, (2, 2)), U64) if state.dtype == U64 else words, bits
