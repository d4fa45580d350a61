"""Picking from a population: `permutation`, `choice` and `categorical`."""

import math
import operator

from numpy.lib.array_utils import normalize_axis_index

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayLike, Shape, as_array, concrete_value
from sunsu.engine.primitives import sorting
from sunsu.engine.primitives.elementwise import cast
from sunsu.engine.primitives.random import draw_bits
from sunsu.random.basic import fine_uniform, randint, subkeys
from sunsu.random.checks import result_dtype, result_shape, working_dtype
from sunsu.random.continuous import fine_gumbel
from sunsu.random.entry import keyed


def _population(value: ArrayLike) -> Array | int:
    """An array to pick from, or the static count that stands for `arange(count)`."""
    if isinstance(value, int):
        return value
    array = as_array(value)
    if array.ndim:
        return array
    if array.type.kind not in "iu":
        raise TypeError(f"A population is an integer or an array with an axis, not {array.type}.")
    return operator.index(concrete_value(array, "The size of a population"))


def _shuffled(key: Array, x: Array, axis: int) -> Array:
    """Sort by random 32-bit ranks, often enough that two elements are unlikely always to tie."""
    for _ in range(math.ceil(3 * math.log(max(1, x.size)) / math.log(2**32 - 1))):
        key, subkey = subkeys(key)
        ranks = draw_bits(subkey, x.shape, 32)
        x = sorting.sort(ranks, x, axis=axis, key_count=1)[1]
    return x


@keyed(x=_population)
def permutation(key: Array, x: ArrayLike, axis: int = 0, independent: bool = False) -> Array:
    """`x` in random order along `axis`. An integer stands for `arange(x)`.

    With `independent`, each line along the axis gets an order of its own.
    """
    x = jnp.arange(x) if isinstance(x, int) else as_array(x)
    axis = normalize_axis_index(axis, x.ndim)
    if independent or x.ndim == 1:
        return _shuffled(key, x, axis)
    return jnp.take(x, _shuffled(key, jnp.arange(x.shape[axis]), 0), axis, mode="clip")


def _largest(scores: Array, count: int) -> Array:
    """The positions of the `count` largest scores on the last axis, largest first."""
    positions: Array = sorting.top_k(scores, k=count)[1]
    return positions


def _weighted(key: Array, p: Array, shape: Shape, replace: bool, mode: str | None) -> Array:
    dtype = result_dtype("choice", dtypes.inexact_dtype(p.dtype))
    p = p.astype(working_dtype(dtype))
    if replace:
        totals = jnp.cumsum(p)
        levels = totals[-1] * (1 - fine_uniform(key, shape, dtype))
        return jnp.searchsorted(totals, levels).astype(int)
    scores = fine_gumbel(key, p.shape, dtype, mode) + jnp.log(p)
    return _largest(scores, math.prod(shape)).astype(int).reshape(shape)


@keyed("p", a=_population)
def choice(
    key: Array,
    a: ArrayLike,
    shape: Shape = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Entries of `a` along `axis`, picked with weights `p`. An integer stands for `arange(a)`."""
    counted, wanted = isinstance(a, int), math.prod(shape)
    available = a if isinstance(a, int) else jnp.shape(a)[normalize_axis_index(axis, jnp.ndim(a))]
    if not wanted:
        return jnp.zeros(shape, int if counted else as_array(a).dtype)
    if available <= 0:
        raise ValueError(f"choice cannot pick {wanted} from an empty population.")
    if not replace and wanted > available:
        raise ValueError(f"choice cannot pick {wanted} of {available} when replace=False.")
    if p is not None:
        if (p := as_array(p)).shape != (available,):
            raise ValueError(f"choice needs {available} weights, but `p` has shape {p.shape}.")
        positions = _weighted(key, p, shape, replace, mode)
    elif replace:
        positions = randint(key, shape, 0, available)
    else:
        positions = _shuffled(key, jnp.arange(available), 0)[:wanted].reshape(shape)
    return positions if counted else jnp.take(a, positions, axis)


def _near_zero(logits: Array, axis: int) -> Array:
    """The logits, less their maximum if that is so large that it would round the noise away."""
    largest = jnp.max(logits, axis, keepdims=True, initial=-math.inf)
    is_large = abs(largest) > 2**-9 / float(dtypes.finfo(logits.dtype).eps)
    return logits - jnp.where(is_large & jnp.isfinite(largest), largest, 0)


@keyed("logits")
def categorical(
    key: Array,
    logits: ArrayLike,
    axis: int = -1,
    shape: Shape | None = None,
    replace: bool = True,
    mode: str | None = None,
) -> Array:
    """Indices along `axis` with probabilities softmax(logits): the largest after Gumbel noise."""
    logits = as_array(logits)
    axis = normalize_axis_index(axis, logits.ndim)
    categories = logits.shape[axis]
    batch = logits.shape[:axis] + logits.shape[axis + 1 :]
    shape = result_shape("categorical", shape, batch)
    leading = shape[: len(shape) - len(batch)]
    dtype = result_dtype("categorical", logits.dtype)
    logits = _near_zero(cast(logits, working_dtype(dtype)), axis)
    if replace:
        place = len(leading) + axis
        noise = fine_gumbel(key, (*shape[:place], categories, *shape[place:]), dtype, mode)
        return jnp.argmax(noise + logits.reshape((1,) * len(leading) + logits.shape), place)
    wanted = math.prod(leading)
    if wanted > categories:
        raise ValueError(f"categorical cannot pick {wanted} of {categories} when replace=False.")
    scores = jnp.moveaxis(logits + fine_gumbel(key, logits.shape, dtype, mode), axis, -1)
    return jnp.moveaxis(_largest(scores, wanted), -1, 0).reshape(shape)
