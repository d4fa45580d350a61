"""`rng_bit_generator`: random bits from an explicit state, as XLA gives them."""

import enum

import numpy as np

from sunsu.engine.base.dtypes import U32, U64
from sunsu.engine.core import Array, ArrayLike, DTypeLike, as_array
from sunsu.engine.primitives import streams
from sunsu.engine.primitives.bit_generators import generate_bits
from sunsu.engine.primitives.shape import reshape_to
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
    words, bits = generate_bits(words, shape=shape, dtype=dtype, is_threefry=is_threefry)
    return regrouped(reshape_to(words, (2, 2)), U64) if state.dtype == U64 else words, bits
