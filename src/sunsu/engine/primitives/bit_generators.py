"""`generate_bits`: XLA's two generators, with the streams that they have on a CPU.

A state is four words, of which the first two are the key and the others count the blocks used.
"""

import math

from sunsu.engine.base.dtypes import KEY_DTYPES, U64, DType
from sunsu.engine.core import Array, ArrayType, MultiPrimitive, Shape, constant
from sunsu.engine.primitives import streams
from sunsu.engine.primitives.ciphers import cipher
from sunsu.engine.primitives.elementwise import cast, zeros
from sunsu.engine.primitives.shape import concatenate, iota, move_axis, reshape_to, slice_axis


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


generate_bits: MultiPrimitive = MultiPrimitive(
    "generate_bits",
    lambda states, shape, dtype, **_: [states, ArrayType(states.shape[:-1] + shape, dtype)],
    expand=_expand,
    batch=lambda axis, batched, states, **params: (generate_bits(states, **params), (True, True)),
)
