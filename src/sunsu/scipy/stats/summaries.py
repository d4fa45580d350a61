"""Statistics of a sample."""

from typing import NamedTuple

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.engine.core import Array
from sunsu.numpy.modes import standard_modes
from sunsu.numpy.operands import ArrayLike, inexact, one_axis, operand


class ModeResult(NamedTuple):
    """The commonest value, and how often it occurs."""

    mode: Array
    count: Array  # type: ignore[assignment]


def _check_policy(name: str, nan_policy: str, *supported: str) -> None:
    if nan_policy not in ("propagate", "omit", "raise"):
        raise ValueError(f"nan_policy is 'propagate', 'omit' or 'raise', not {nan_policy!r}.")
    if nan_policy not in supported:
        raise NotImplementedError(f"{name} does not support nan_policy={nan_policy!r}.")


def _runs(ordered: Array) -> tuple[Array, Array, Array]:
    """Along the last axis: where runs of equal values begin, and each one's start and stop."""
    last, size = ordered.ndim - 1, ordered.shape[-1]
    left, right = ordered[..., :-1], ordered[..., 1:]
    changes = (left != right) & ~(jnp.isnan(left) & jnp.isnan(right))
    edge = jnp.ones((*ordered.shape[:-1], 1), bool)
    begins, ends = jnp.concatenate([edge, changes], -1), jnp.concatenate([changes, edge], -1)
    positions = lax.broadcasted_iota(int, ordered.shape, last)
    starts = lax.cummax(jnp.where(begins, positions, 0), last)
    return begins, starts, lax.cummin(jnp.where(ends, positions + 1, size), last, reverse=True)


def mode(
    a: ArrayLike, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> ModeResult:
    """The commonest value along `axis`, and its count. Of several, it gives the smallest."""
    _check_policy("mode", nan_policy, "propagate")
    x = jnp.atleast_1d(operand("mode", a))
    axes = tuple(range(x.ndim)) if axis is None else (one_axis(axis, x.ndim),)
    ordered = jnp.sort(x.ravel() if axis is None else jnp.moveaxis(x, axis, -1), axis=-1)
    if ordered.shape[-1]:
        _, starts, stops = _runs(ordered)
        best = jnp.argmax(stops - starts, axis=-1, keepdims=True)
        parts = [jnp.take_along_axis(each, best, -1)[..., 0] for each in (ordered, stops - starts)]
    else:
        parts = [jnp.full(ordered.shape[:-1], each, float) for each in (jnp.nan, 0)]
    return ModeResult(*(jnp.expand_dims(each, axes) if keepdims else each for each in parts))


@standard_modes()
def rankdata(
    a: ArrayLike, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> Array:
    """The rank of each value, from 1. `method` says what tied values get."""
    _check_policy("rankdata", nan_policy, "propagate")
    if method not in ("average", "min", "max", "dense", "ordinal"):
        raise ValueError(f"rankdata has no method {method!r}.")
    x = operand("rankdata", a)
    x = x.ravel() if axis is None else jnp.moveaxis(x, axis, -1)
    order = jnp.argsort(x, axis=-1)
    if method == "ordinal" or not x.size:
        ranks = jnp.argsort(order, axis=-1) + 1
    else:
        begins, starts, stops = _runs(jnp.take_along_axis(x, order, -1))
        choices = {"min": starts + 1, "max": stops, "average": (starts + 1 + stops) / 2}
        ranks = choices[method] if method in choices else jnp.cumsum(begins, -1)
        ranks = jnp.take_along_axis(ranks, jnp.argsort(order, axis=-1), -1)
    ranks = jnp.where(jnp.isnan(x).any(-1, keepdims=True), jnp.nan, ranks.astype(float))
    return ranks if axis is None else jnp.moveaxis(ranks, -1, axis)


def sem(
    a: ArrayLike,
    axis: int | None = 0,
    ddof: int = 1,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    """The standard error of the mean."""
    if nan_policy not in ("propagate", "omit"):
        raise ValueError(f"sem takes nan_policy='propagate' or 'omit', not {nan_policy!r}.")
    x = inexact("sem", a)
    if nan_policy == "propagate":
        size = x.size if axis is None else x.shape[one_axis(axis, x.ndim)]
        return jnp.std(x, axis, ddof=ddof, keepdims=keepdims) / size**0.5
    spread = jnp.nanstd(x, axis, ddof=ddof, keepdims=keepdims)
    return spread / jnp.sqrt(jnp.sum(~jnp.isnan(x), axis, spread.dtype, keepdims=keepdims))
