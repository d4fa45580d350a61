"""`jax.extend.random`: generators as four functions of a key's words, and ones of your own."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import sunsu.numpy as jnp
from sunsu import random
from sunsu.engine.base.dtypes import KEY_DTYPES, KINDS, U32, KeyDType
from sunsu.engine.base.sizes import broadcast_shapes
from sunsu.engine.core import Array, ArrayLike, Shape, as_array, user_source
from sunsu.engine.primitives.random import draw_bits, random_unwrap, random_wrap
from sunsu.engine.primitives.streams import UNSIGNED
from sunsu.engine.transforms.functions import Function
from sunsu.engine.transforms.vmap import vmap
from sunsu.lax.primitives import threefry2x32_p

__all__ = [
    "define_prng_impl", "random_seed", "rbg_prng_impl", "seed_with_impl", "threefry2x32_p",
    "threefry_2x32", "threefry_prng_impl", "unsafe_rbg_prng_impl",
]  # fmt: skip


@dataclass(eq=False, repr=False)
class PRNGImpl:
    """A generator, which `impl=` accepts. Its functions take and give one key's uint32 words."""

    key_shape: Shape
    seed: Function
    split: Function
    random_bits: Function
    fold_in: Function
    name: str
    tag: str
    dtype: KeyDType = field(init=False)

    def __repr__(self) -> str:
        return f"PRNGSpec({self.name!r})"

    # `streams.Generator`: the same on arrays of typed keys

    def _each(self, function: Function, shape: Shape, *operands: Array) -> Array:
        """Map over the leading axes of `shape`."""
        return as_array(functools.reduce(lambda inner, _: vmap(inner), shape, function)(*operands))

    def _checked(self, name: str, result: Array, shape: Shape, dtype: object = U32) -> Array:
        if (result.shape, result.dtype) != (shape, dtype):
            raise TypeError(
                f"{user_source()}: the function {name} of the generator {self.name} gave "
                f"{result.type}, where {dtype}{list(shape)} is needed."
            )
        return result

    def _keys(self, name: str, words: Array, shape: Shape) -> Array:
        return random_wrap(self._checked(name, words, shape + self.key_shape), dtype=self.dtype)

    def seeded(self, seed: Array) -> Array:
        return self._keys("seed", as_array(self.seed(seed)), ())

    def split_keys(self, keys: Array, shape: Shape) -> Array:
        words = self._each(lambda key: self.split(key, shape), keys.shape, random_unwrap(keys))
        return self._keys("split", words, keys.shape + shape)

    def folded_keys(self, keys: Array, data: Array) -> Array:
        shape = broadcast_shapes(keys.shape, data.shape)
        words = jnp.broadcast_to(random_unwrap(keys), shape + self.key_shape)
        words = self._each(self.fold_in, shape, words, jnp.broadcast_to(data, shape))
        return self._keys("fold_in", words, shape)

    def bits(self, keys: Array, shape: Shape, width: int) -> Array:
        draw = lambda key: self.random_bits(key, width, shape)  # noqa: E731
        drawn = self._each(draw, keys.shape, random_unwrap(keys))
        return self._checked("random_bits", drawn, keys.shape + shape, UNSIGNED[width])


def define_prng_impl(
    *,
    key_shape: Shape,
    seed: Function,
    split: Function,
    random_bits: Function,
    fold_in: Function,
    name: str = "<unnamed>",
    tag: str = "?",
) -> PRNGImpl:
    """A generator of your own, for `random.key(seed, impl=...)`.

    Args:
        key_shape: that of a key's words: `(1,)`, `(2,)` or `(4,)`.
        seed, split, random_bits, fold_in: they take `(seed)`, `(words, shape)`,
            `(words, bit_width, shape)` and `(words, data)`.
    """
    if tuple(key_shape) not in ((1,), (2,), (4,)):
        raise NotImplementedError(
            f"A key is one element of at most 128 bits, so key_shape must be (1,), (2,) or (4,), "
            f"not {key_shape}."
        )
    made = PRNGImpl(tuple(key_shape), seed, split, random_bits, fold_in, name, tag)
    # Under that name, no pickle of its keys can be taken for those of a built-in generator.
    made.dtype = KeyDType(f"{name} (user-defined)", tag, key_shape[0], made)
    KINDS[made.dtype] = "k"
    return made


def _built_in(name: str) -> PRNGImpl:
    dtype = KEY_DTYPES[name]
    wrap = functools.partial(random_wrap, dtype=dtype)
    made = PRNGImpl(
        key_shape=(dtype.words,),
        seed=lambda seed: random_unwrap(random.key(seed, dtype=dtype)),
        split=lambda key, shape: random_unwrap(random.split(wrap(key), shape)),
        random_bits=lambda key, bit_width, shape: draw_bits(wrap(key), shape, bit_width),
        fold_in=lambda key, data: random_unwrap(random.fold_in(wrap(key), data)),
        name=name,
        tag=dtype.name.removeprefix("key<").removesuffix(">"),
    )
    made.dtype = dtype
    return made


threefry_prng_impl, rbg_prng_impl = _built_in("threefry2x32"), _built_in("rbg")
unsafe_rbg_prng_impl = _built_in("unsafe_rbg")


def random_seed(seeds: ArrayLike, impl: PRNGImpl) -> Array:
    """A key for each of the integers `seeds`."""
    make = functools.partial(random.key, impl=impl)
    return impl._each(make, jnp.shape(seeds), as_array(seeds)) if jnp.ndim(seeds) else make(seeds)


def seed_with_impl(impl: PRNGImpl, seed: ArrayLike) -> Array:
    """`random_seed`, with its arguments the other way round."""
    return random_seed(seed, impl)


def threefry_2x32(keypair: Sequence[ArrayLike], count: ArrayLike) -> Array:
    """Encipher uint32 words under a key of two. A block is a word from each half of `count`."""
    words = as_array(count)
    halves = jnp.pad(words.ravel(), (0, words.size % 2)).reshape(2, -1)
    blocks = threefry2x32_p.bind(*keypair, *halves)
    return jnp.concatenate(blocks)[: words.size].reshape(words.shape)
