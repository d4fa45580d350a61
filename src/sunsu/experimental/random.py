"""A random generator that keeps its own state, as NumPy's does, and that still works in `jit`.

The state is a reference to a count of the draws. Each draw folds that count into a fixed key.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

import sunsu.numpy as jnp
from sunsu import random
from sunsu.engine.base.trees import register_dataclass
from sunsu.engine.core import EAGER, Array, ArrayLike, DTypeLike, current, user_source
from sunsu.ref import Ref, new_ref

__all__ = ["StatefulPRNG", "stateful_rng"]

Size: TypeAlias = int | Sequence[int] | None


def _shape(size: Size, *parameters: ArrayLike) -> tuple[int, ...]:
    """The shape of a draw. Without a size, it is that of the distribution's parameters."""
    return np.broadcast_shapes(*map(jnp.shape, parameters) if size is None else [size])


@register_dataclass
@dataclass(frozen=True)
class StatefulPRNG:
    """Made by `stateful_rng`. As with any reference, a transformed function cannot return one."""

    _base_key: Array
    _counter: Ref

    def key(self, shape: int | Sequence[int] = ()) -> Array:
        """New keys, for the functions of `sunsu.random`."""
        if self._base_key.shape:
            raise ValueError(f"{user_source()}: a split generator can only be used under vmap.")
        key = random.fold_in(self._base_key, self._counter[...])
        self._counter[...] += 1
        return random.split(key, _shape(shape)) if _shape(shape) else key

    def random(self, size: Size = None, dtype: DTypeLike = float) -> Array:
        """Uniform draws from [0, 1)."""
        return self.uniform(size=size, dtype=dtype)

    def uniform(
        self, low: ArrayLike = 0, high: ArrayLike = 1, size: Size = None, *,
        dtype: DTypeLike = float,
    ) -> Array:  # fmt: skip
        """Uniform draws from [low, high)."""
        return random.uniform(self.key(), _shape(size, low, high), dtype, low, high)

    def normal(
        self, loc: ArrayLike = 0, scale: ArrayLike = 1, size: Size = None, *,
        dtype: DTypeLike = float,
    ) -> Array:  # fmt: skip
        """Normal draws with the mean `loc` and the standard deviation `scale`."""
        standard = random.normal(self.key(), _shape(size, loc, scale), dtype)
        return jnp.asarray(loc + standard * scale, standard.dtype)

    def integers(
        self, low: ArrayLike, high: ArrayLike | None = None, size: Size = None, *,
        dtype: DTypeLike = int,
    ) -> Array:  # fmt: skip
        """Integers from [low, high), or from [0, low) without `high`."""
        low, high = (0, low) if high is None else (low, high)
        return random.randint(self.key(), _shape(size, low, high), low, high, dtype)

    def split(self, num: int | Sequence[int]) -> "StatefulPRNG":
        """A stack of independent generators, for `vmap` to map over."""
        return StatefulPRNG(self.key(num), new_ref(jnp.zeros(num, int)))

    def spawn(self, n_children: int) -> list["StatefulPRNG"]:
        """A list of independent generators."""
        return [StatefulPRNG(key, new_ref(0)) for key in self.key(n_children)]


def stateful_rng(seed: ArrayLike | None = None, *, impl: str | None = None) -> StatefulPRNG:
    """A generator. Without a seed, which only eager code may omit, the system provides one."""
    if seed is None:
        if current.trace is not EAGER:
            raise TypeError(
                f"{user_source()}: stateful_rng needs an explicit seed inside a transformation, "
                "where one chosen while tracing would be the same in every call."
            )
        seed = secrets.randbits(63)
    return StatefulPRNG(random.key(seed, impl=impl), new_ref(0))
