"""Transformations that bound the updates."""

from typing import Any, NamedTuple

import sunsu.numpy as jnp
from sunsu.core import Array
from sunsu.optim import tree
from sunsu.optim.base import GradientTransformation, Params, Updates, stateless
from sunsu.tree_util import tree_map


class ZeroNansState(NamedTuple):
    found_nan: Any


def global_norm(updates: Updates) -> Array:
    """The Euclidean norm of all the updates as one vector."""
    return tree.norm(updates)


def clip(max_delta: Any) -> GradientTransformation:
    """Hold each element within [-max_delta, max_delta]."""
    return stateless(lambda updates, params: tree.clip(updates, -max_delta, max_delta))


def clip_by_global_norm(max_norm: Any) -> GradientTransformation:
    """Shrink all updates by one factor, to a joint norm of at most `max_norm`."""

    def shrink(updates: Updates, params: Params) -> Updates:
        norm = tree.norm(updates)
        within = norm < max_norm
        return tree_map(
            lambda x: jnp.where(within, x, x / norm.astype(x.dtype) * max_norm), updates
        )

    return stateless(shrink)


def clip_by_block_rms(threshold: Any) -> GradientTransformation:
    """Shrink each leaf to a root mean square of at most `threshold`."""

    def shrink(x: Array) -> Array:
        return x / jnp.maximum(1.0, jnp.sqrt(jnp.mean(tree.squared_magnitude(x))) / threshold)

    return stateless(lambda updates, params: tree_map(shrink, updates))


def zero_nans() -> GradientTransformation:
    """Replace NaN by 0. The state says which leaves had any."""

    def update(updates: Updates, state: ZeroNansState, params: Params = None) -> tuple[Any, Any]:
        found = tree_map(lambda x: jnp.any(jnp.isnan(x)), updates)
        return tree_map(lambda x: jnp.where(jnp.isnan(x), 0, x), updates), ZeroNansState(found)

    return GradientTransformation(
        lambda params: ZeroNansState(tree_map(lambda _: jnp.asarray(False), params)), update
    )
