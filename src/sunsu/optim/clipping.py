"""Transformations that bound the updates."""

from typing import NamedTuple

import sunsu.numpy as jnp
from sunsu.engine.base.trees import tree_map
from sunsu.engine.core import Array, Axis, PyTree
from sunsu.optim import tree
from sunsu.optim.base import (
    GradientTransformation,
    Params,
    Scalar,
    Step,
    Updates,
    map_present,
    required,
    stateless,
    stateless_with_tree_map,
)


class ZeroNansState(NamedTuple):
    found_nan: PyTree


def global_norm(updates: Updates) -> Array:
    """The Euclidean norm of all the updates as one vector."""
    return tree.norm(updates)


def clip(max_delta: Scalar) -> GradientTransformation:
    """Hold each element within [-max_delta, max_delta]."""
    return stateless(lambda updates, params: tree.clip(updates, -max_delta, max_delta))


def clip_by_global_norm(max_norm: Scalar) -> GradientTransformation:
    """Shrink all updates by one factor, to a joint norm of at most `max_norm`."""

    def shrink(updates: Updates, params: Params) -> Updates:
        square = tree.norm(updates, squared=True)
        within = jnp.sqrt(square) < max_norm
        norm = jnp.sqrt(jnp.where(within, 1, square))  # The root of zero has no derivative.
        return tree_map(
            lambda x: jnp.where(within, x, x / norm.astype(x.dtype) * max_norm), updates
        )

    return stateless(shrink)


def clip_by_block_rms(threshold: Scalar) -> GradientTransformation:
    """Shrink each leaf to a root mean square of at most `threshold`."""

    def shrink(x: Array) -> Array:
        return x / jnp.maximum(1.0, jnp.sqrt(jnp.mean(tree.squared_magnitude(x))) / threshold)

    return stateless(lambda updates, params: tree_map(shrink, updates))


def zero_nans() -> GradientTransformation:
    """Replace NaN by 0. The state says which leaves had any."""

    def update(updates: Updates, state: ZeroNansState, params: Params = None) -> Step:
        found = tree_map(lambda x: jnp.any(jnp.isnan(x)), updates)
        return tree_map(lambda x: jnp.where(jnp.isnan(x), 0, x), updates), ZeroNansState(found)

    return GradientTransformation(
        lambda params: ZeroNansState(tree_map(lambda _: jnp.asarray(False), params)), update
    )


def _unit_norms(x: Array, axis: Axis) -> Array:
    """The norm of the weights into each output unit, for the usual layouts of each rank."""
    if axis is None and x.squeeze().ndim > 1:
        axis = 0 if x.ndim <= 3 else tuple(range(x.ndim - 1))
    return jnp.sqrt(jnp.sum(tree.squared_magnitude(x), axis, keepdims=True))


def adaptive_grad_clip(
    clipping: Scalar, eps: Scalar = 1e-3, axis: Axis = None
) -> GradientTransformation:
    """Shrink each unit's update to `clipping` times its weights' norm (Brock and others, 2021)."""

    def shrink(update: Array, param: Array) -> Array:
        norm, limit = (
            _unit_norms(update, axis),
            clipping * jnp.maximum(_unit_norms(param, axis), eps),
        )
        return jnp.where(norm < limit, update, update * (limit / jnp.maximum(norm, 1e-6)))

    return stateless(
        lambda updates, params: tree_map(shrink, updates, required(params, "Adaptive clipping"))
    )


def centralize() -> GradientTransformation:
    """Subtract from each row of a matrix's update its mean (Yong and others, 2020)."""
    return stateless_with_tree_map(
        lambda x, param: x - x.mean(tuple(range(1, x.ndim)), keepdims=True) if x.ndim > 1 else x
    )


def keep_params_nonnegative() -> GradientTransformation:
    """Stop at zero any update that would make its parameter negative."""

    def stop(updates: Updates, params: Params) -> Updates:
        params = required(params, "keep_params_nonnegative")
        return map_present(lambda param, x: jnp.where(param + x < 0, -param, x), params, updates)

    return stateless(stop)
