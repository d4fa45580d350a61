"""Functions that work along an axis: softmax and its relatives, `standardize` and `one_hot`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

import sunsu.numpy as jnp
from sunsu.engine.base import dtypes
from sunsu.engine.base.sizes import as_size
from sunsu.engine.core import Array, ArrayLike, Axis, DTypeLike, as_array, concrete_value
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.dispatch.arrays import sharded_as
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.elementwise import stop_gradient
from sunsu.engine.primitives.transcendental import rsqrt
from sunsu.numpy.aliases import Placement
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import inexact


def _below_peak(x: ArrayLike, axis: Axis, where: ArrayLike | None) -> Array:
    """`x` less its maximum, so that no exponential overflows. Masked entries become -inf."""
    x = inexact("softmax", x)
    x = x if where is None else jnp.where(where, x, -math.inf)
    # Softmax is the same for any shift, so the shift needs no derivative.
    peak = jnp.max(stop_gradient(x), axis, keepdims=True, initial=None if x.size else -math.inf)
    return x - (peak if where is None else jnp.where(peak == -math.inf, 0, peak))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _shares(axis: Axis, x: Array) -> Array:
    weights = jnp.exp(x)
    return weights / jnp.sum(weights, axis, keepdims=True)


@_shares.defjvp
def _shares_jvp(axis: Axis, xs: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """In terms of the result alone, so a gradient keeps one array and divides nothing."""
    result = _shares(axis, *xs)
    return result, result * (tangents[0] - jnp.sum(result * tangents[0], axis, keepdims=True))


def softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """exp(x), scaled to sum to 1 along `axis`. Entries outside `where` give 0."""
    result = _shares(axis, _below_peak(x, axis, where))
    return result if where is None else jnp.where(where, result, 0)


def log_softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """log(softmax(x)), without underflow. Entries outside `where` give -inf."""
    shifted = _below_peak(x, axis, where)
    result = shifted - jnp.log(jnp.sum(jnp.exp(shifted), axis, keepdims=True))
    return result if where is None else jnp.where(where, result, -math.inf)


def _weighted_exp(x: Array, weight: Array) -> Array:
    """`weight * exp(x)`. A zero weight hides any `x`, yet has a derivative."""
    largest = math.floor(math.log(float(dtypes.finfo(x.dtype).max)))
    return weight * jnp.exp(jnp.where((weight != 0) | (x.real < largest), x, largest))


@standard_modes("a", "b")
def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:  # An array, or a pair of them.
    """log(sum(b * exp(a))), without overflow.

    With `return_sign`, the logarithm of the sum's magnitude, and the sum's sign.
    """
    a = inexact("logsumexp", a)
    if b is not None:
        a, b = jnp.broadcast_arrays(a.astype(dtypes.result_type(a, b)), as_array(b))
    if where is not None:
        a = jnp.where(where, a, -math.inf)
    counted = a.real if b is None else jnp.where(b != 0, a.real, -math.inf)
    peak = jnp.max(stop_gradient(counted), axis, keepdims=True, initial=-math.inf)
    peak = jnp.where(jnp.isfinite(peak), peak, 0)
    shifted = a - peak.astype(a.dtype)
    terms = jnp.exp(shifted) if b is None else _weighted_exp(shifted, b)
    total = jnp.sum(terms, axis, keepdims=keepdims, where=where)
    peak = peak.reshape(total.shape)
    if return_sign:
        return jnp.log(abs(total)) + peak, jnp.sign(total)
    if b is not None and total.type.kind != "c":
        return jnp.where(total < 0, math.nan, jnp.log(abs(total)) + peak)
    return jnp.log(total) + peak.astype(total.dtype)


@standard_modes()
def logmeanexp(
    x: ArrayLike, axis: Axis = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """log(mean(exp(x))), without overflow."""
    total: Array = logsumexp(x, axis, keepdims=keepdims, where=where)
    count = jnp.sum(jnp.ones_like(x, total.dtype), axis, keepdims=keepdims, where=where)
    return total - jnp.log(count)


def standardize(
    x: ArrayLike,
    axis: Axis = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """(x - mean) / sqrt(variance + epsilon), with the moments along `axis` unless given.

    The variance is that of `x - mean`, which does not cancel. Only with a given `mean` does the
    "fast" algorithm differ: it then takes the mean square less the square of that mean.
    """
    if algorithm not in ("fast", "stable"):
        raise ValueError(f"The algorithm must be 'fast' or 'stable', not {algorithm!r}.")
    x = as_array(x)
    centred = mean is None or algorithm == "stable"
    if mean is None:
        mean = jnp.mean(x, axis, keepdims=True, where=where)
    if variance is None and centred:
        variance = jnp.mean(jnp.square(x - mean), axis, keepdims=True, where=where)
    elif variance is None:
        mean_square = jnp.mean(jnp.square(x), axis, keepdims=True, where=where)
        variance = jnp.maximum(mean_square - jnp.square(mean), 0)
    return (x - mean) * rsqrt(inexact("standardize", variance) + epsilon)


def one_hot(
    x: ArrayLike | Sequence[int],
    num_classes: int,
    *,
    dtype: DTypeLike | None = None,
    axis: int = -1,
    out_sharding: Placement = None,
) -> Array:
    """1 at position `x` along a new `axis`, and 0 elsewhere. An index out of range gives all 0."""
    x = jnp.asarray(x)
    count = as_size(concrete_value(num_classes, "one_hot's num_classes"))
    axis = normalize_axis_index(axis, x.ndim + 1)
    # Count in a type that holds every class, which that of narrow labels may not.
    x = x.astype(dtypes.I32) if x.type.kind in "biu" and x.itemsize < 4 else x
    column = shape.expand_dims(x, (axis,))
    classes = shape.iota_along(x.dtype, (count,) * column.ndim, axis)
    return sharded_as((column == classes).astype(float if dtype is None else dtype), out_sharding)
