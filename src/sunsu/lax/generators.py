"""XLA's generators: random bits from an explicit state, and numbers from a hidden one."""

import enum

import numpy as np

from sunsu.engine.base.dtypes import U32, U64
from sunsu.engine.core import Array, ArrayLike, ArrayType, DTypeLike, as_array
from sunsu.engine.debugging.callbacks import io_callback
from sunsu.engine.primitives import streams
from sunsu.engine.primitives.bit_generators import generate_bits
from sunsu.engine.primitives.elementwise import cast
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


def rng_uniform(a: ArrayLike, b: ArrayLike, shape: ShapeLike) -> Array:
    """Numbers from `a` up to but not `b`, which differ at every run. Prefer `random.uniform`."""
    low, high = as_array(a), as_array(b)
    if low.ndim or not low.type.matches(high.type) or low.type.kind not in "iuf":
        raise ValueError(f"lax.rng_uniform takes two like scalars, not {low.type} and {high.type}.")
    result = ArrayType(as_shape("lax.rng_uniform", shape), low.dtype)

    def draw(low: Array, high: Array) -> np.ndarray:
        numbers, first, end = np.random.default_rng(), np.asarray(low), np.asarray(high)
        if result.kind != "f":
            return numbers.integers(int(first), int(end), result.shape).astype(result.dtype)
        drawn = numbers.uniform(float(first), float(end), result.shape).astype(result.dtype)
        return np.where(drawn == end, first, drawn)  # Rounding may have reached the end.

    return cast(io_callback(draw, result, low, high), low.dtype, low.type.weak and high.type.weak)
