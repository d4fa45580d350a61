"""Making keys, deriving new ones from them, and looking at their bits."""

from typing import NewType, TypeAlias

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import U32, KeyDType
from sunsu.engine.base.settings import active
from sunsu.engine.core import Array, ArrayLike, ArrayType, ConcreteArray, Shape, as_array, constant
from sunsu.engine.guards.keys import new_key
from sunsu.engine.primitives import random as primitives
from sunsu.engine.primitives import streams
from sunsu.engine.primitives.elementwise import cast, like, shift_right_logical
from sunsu.random.entry import keyed, static_shape, typed_keys

Generator: TypeAlias = str | KeyDType | streams.Generator | None
Key = NewType("Key", Array)


def key_dtype(impl_spec: Generator = None) -> KeyDType:
    """The dtype of keys of the named generator, or of the default one."""
    if isinstance(found := getattr(impl_spec, "dtype", impl_spec), KeyDType):
        return found
    if impl_spec is None:
        impl_spec = active.settings.jax_default_prng_impl
    if not isinstance(impl_spec, str):
        raise TypeError(f"A generator is named by a string or a key dtype, not {impl_spec!r}.")
    return dtypes.key_dtype(impl_spec)


def _chosen_dtype(name: str, impl: Generator, dtype: Generator) -> KeyDType:
    if impl is not None and dtype is not None:
        raise ValueError(f"{name} takes `impl` or `dtype`, not both.")
    return key_dtype(dtype if impl is None else impl)


def _seed_words(name: str, seed: ArrayLike) -> Array:
    """The Threefry key whose two words are the high and the low half of `seed`."""
    if isinstance(seed, int):
        if not -(2**63) <= seed < 2**63:
            raise OverflowError(f"{name} takes a seed that fits in 64 signed bits, not {seed}.")
        high = seed >> 32 & 0xFFFFFFFF if active.settings.jax_enable_x64 else 0
        packed = np.array(high | (seed & 0xFFFFFFFF) << 32, dtypes.U64)
        return ConcreteArray(ArrayType((), streams.THREEFRY), packed)
    seed = as_array(seed)
    if seed.ndim:
        raise TypeError(f"{name} takes a scalar seed, not {seed.type}. Map over seeds with vmap.")
    if seed.type.kind not in "iu":
        raise TypeError(f"{name} takes an integer seed, not {seed.type}.")
    wide = seed.itemsize == 8
    upper = cast(shift_right_logical(seed, like(seed, 32)), U32) if wide else constant(0, U32)
    return streams.joined([upper, cast(seed, U32)], streams.THREEFRY)


def _new_key(name: str, seed: ArrayLike, dtype: KeyDType) -> Array:
    words = _seed_words(name, seed)  # Which checks the seed.
    if generator := dtype.generator:
        return generator.seeded(as_array(np.int64(seed) if isinstance(seed, int) else seed))
    return streams.seeded(words, dtype)


def key(seed: ArrayLike, *, impl: Generator = None, dtype: Generator = None) -> Array:
    """A typed key made from an integer. `impl` or `dtype` picks the generator.

    A key is a value, and drawing from it does not change it: the same key gives the same numbers.
    So use each key once, to draw or to `split`. A `KeyReuseWarning` names a second use.

    Example:
        >>> key, subkey = random.split(random.key(0))
        >>> print(random.randint(subkey, (3,), 0, 100))
        [22 22 96]
    """
    return new_key(_new_key("key", seed, _chosen_dtype("key", impl, dtype)), seed)


def PRNGKey(seed: ArrayLike, *, impl: Generator = None) -> Array:  # noqa: N802
    """A legacy key: the data of `key(seed)`, as a uint32 array.

    It gives the same numbers as `key(seed)`, but nothing stops arithmetic on it. Prefer `key`.

    Example:
        >>> print(random.PRNGKey(42))
        [ 0 42]
    """
    typed = _new_key("PRNGKey", seed, key_dtype(impl))
    is_typed = active.settings.jax_enable_custom_prng
    return new_key(typed if is_typed else primitives.random_unwrap(typed), seed)


def key_data(keys: ArrayLike) -> Array:
    """The uint32 words of each key, along a new last axis."""
    return primitives.random_unwrap(typed_keys("key_data", keys))


def wrap_key_data(
    key_bits_array: ArrayLike, *, impl: Generator = None, dtype: Generator = None
) -> Array:
    """Typed keys with the given words: the inverse of `key_data`."""
    return primitives.random_wrap(key_bits_array, dtype=_chosen_dtype("wrap_key_data", impl, dtype))


def key_impl(keys: ArrayLike) -> str | streams.Generator:
    """The name of the generator that these keys use, or else the one that the user defined."""
    dtype = typed_keys("key_impl", keys).dtype
    return dtype.generator or str(dtype.implementation)


def clone(key: ArrayLike) -> Array:
    """A key with the same bits. Use it to say that drawing the same numbers again is meant.

    Common random numbers, as in comparing two policies on the same episodes, then raise no warning.

    Example:
        >>> key = random.key(0)
        >>> bool(random.normal(random.clone(key)) == random.normal(key))
        True
    """
    typed = typed_keys("clone", key)
    cloned = primitives.random_clone(typed)
    return cloned if typed is key else primitives.random_unwrap(cloned)


@keyed(prefixes=True)
def split(key: Array, num: int | Shape = 2) -> Array:
    """An array of `num` new, independent keys.

    This uses `key` up: go on with one of the results. `num` may be a shape, and is never traced.

    Example:
        >>> keys = random.split(random.key(0), 5)
        >>> sunsu.vmap(random.normal)(keys).shape
        (5,)
    """
    return primitives.split_keys(key, static_shape("split", num))


def _as_word(data: ArrayLike) -> Array:
    if isinstance(data, int):
        if not 0 <= data < 2**32:
            raise OverflowError(f"fold_in takes an integer from 0 to 2**32 - 1, not {data}.")
        return constant(data, U32)
    return as_array(data)


@keyed(data=_as_word)
def fold_in(key: Array, data: ArrayLike) -> Array:
    """A new key, made from `key` and an integer. By default it equals `split(key, n)[data]`.

    One key may be folded with many different integers, such as the numbers of steps, which may be
    traced. Do not also `split` that key, as the results would coincide.

    Example:
        >>> key = random.key(0)
        >>> bool(random.normal(random.fold_in(key, 1)) == random.normal(random.fold_in(key, 2)))
        False
    """
    if (data := as_array(data)).ndim:
        raise TypeError(f"fold_in takes a scalar, not {data.type}. Map over it with vmap.")
    return primitives.random_fold_in(key, cast(data, U32))
