"""Policies for `checkpoint`: which intermediate values the forward pass keeps.

A policy is called as `policy(primitive, *operand_types, **params)` for each equation, also
inside a `scan` or `cond`. The primitives are those that `lax` exports, with JAX's parameters.
"""

from collections.abc import Iterable
from typing import Any, Protocol

from sunsu.engine.custom.saving import Policy


class _Operation(Protocol):
    name: str


def everything_saveable(*operation: object, **params: object) -> bool:
    """Keep every value, as if there were no checkpoint."""
    return True


def nothing_saveable(*operation: object, **params: object) -> bool:
    """Keep only the arguments. This is the default."""
    return False


def dots_saveable(primitive: _Operation, *types: object, **params: object) -> bool:
    """Keep the results of matrix products and convolutions."""
    return primitive.name in ("dot_general", "conv_general_dilated")


def dots_with_no_batch_dims_saveable(primitive: _Operation, *types: object, **params: Any) -> bool:
    """Keep the results of products without batch axes: dense layers, but not attention."""
    return primitive.name == "dot_general" and not any(params["dimension_numbers"][1])


checkpoint_dots = dots_saveable
checkpoint_dots_with_no_batch_dims = dots_with_no_batch_dims_saveable


def save_only_these_names(*names: str) -> Policy:
    """Keep the values that `checkpoint_name` gave one of these names."""
    return lambda op, *types, **params: op.name == "name" and params["name"] in names


def save_any_names_but_these(*names: str) -> Policy:
    """Keep the values that `checkpoint_name` gave any other name."""
    return lambda op, *types, **params: op.name == "name" and params["name"] not in names


def save_anything_except_these_names(*names: str) -> Policy:
    """Keep every value, named or not, but those with one of these names."""
    return lambda op, *types, **params: op.name != "name" or params["name"] not in names


def save_from_both_policies(policy_1: Policy, policy_2: Policy) -> Policy:
    """Keep what either policy keeps."""
    return lambda *args, **params: policy_1(*args, **params) or policy_2(*args, **params)


def offload_dot_with_no_batch_dims(offload_src: str, offload_dst: str) -> Policy:
    """`dots_with_no_batch_dims_saveable`: a CPU has one memory, so to offload is to keep."""
    return dots_with_no_batch_dims_saveable


def save_and_offload_only_these_names(
    *,
    names_which_can_be_saved: Iterable[str],
    names_which_can_be_offloaded: Iterable[str],
    offload_src: str,
    offload_dst: str,
) -> Policy:
    """Keep the values with a name in either list."""
    return save_only_these_names(*names_which_can_be_saved, *names_which_can_be_offloaded)
