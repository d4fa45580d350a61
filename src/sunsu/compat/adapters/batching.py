"""`jax.interpreters.batching`: `vmap` rules for the user's primitives.

A rule gets the operands and the batch axis of each, which here is always 0 or None. It returns
the results and their batch axes.
"""

from collections.abc import Sequence
from typing import Any

from sunsu.compat.adapters.primitive import Primitive, RuleTable
from sunsu.engine.core import Array, Rule, as_array
from sunsu.engine.primitives import shape
from sunsu.engine.transforms.batch import BatchAxis, BatchTrace
from sunsu.engine.transforms.flags import Flags

not_mapped = None


def _batch_rule(primitive: Primitive, rule: Rule) -> Rule:
    def batch(axis: BatchAxis, batched: Flags, /, *operands: Array, **params: Any) -> Any:
        given = tuple(0 if flag else None for flag in batched)
        results, axes = rule(axis, operands, given, **params)
        pairs = list(zip(primitive.arrays(results), primitive.listed(axes), strict=True))
        leading = [x if at is None else bdim_at_front(x, at, axis.size) for x, at in pairs]
        return leading, [at is not None for _, at in pairs]

    return batch


def _plain(primitive: Primitive, rule: Rule) -> Rule:
    return _batch_rule(primitive, lambda axis, /, *args, **params: rule(*args, **params))


def _with_size_and_name(primitive: Primitive, rule: Rule) -> Rule:
    def given_axis(axis: BatchAxis, /, *args: Any, **params: Any) -> Any:
        return rule(axis.size, axis.name, BatchTrace, *args, **params)

    return _batch_rule(primitive, given_axis)


primitive_batchers = RuleTable("batch", _plain)
axis_primitive_batchers = RuleTable("batch", _with_size_and_name)
fancy_primitive_batchers = RuleTable("batch", _batch_rule)


def broadcast(x: Any, sz: int, axis: int, mesh_axis: Any = None) -> Array:
    """`sz` copies of `x`, along a new axis."""
    return shape.move_axis(shape.with_batch_axis(as_array(x), False, sz), 0, axis)


def bdim_at_front(x: Any, bdim: int | None, size: int, mesh_axis: Any = None) -> Array:
    """`x` with its batch axis first. If it has none, it gets one of this size."""
    x = as_array(x)
    return broadcast(x, size, 0) if bdim is None else shape.move_axis(x, bdim % x.ndim, 0)


def defbroadcasting(prim: Primitive) -> None:
    """Declare that a primitive acts element by element, on operands of one shape or scalars."""

    def batch(axis: BatchAxis, operands: Sequence[Array], axes: Any, /, **params: Any) -> Any:
        stacked = [bdim_at_front(x, at, axis.size) for x, at in zip(operands, axes)]
        full = max((x.shape for x in stacked), key=len)
        stacked = [shape.expand_dims(x, range(1, 1 + len(full) - x.ndim)) for x in stacked]
        results = prim.bind(*(shape.broadcast_to(x, full) for x in stacked), **params)
        return results, prim.unlisted([0] * len(prim.listed(results)))

    fancy_primitive_batchers[prim] = batch


defvectorized = defbroadcasting
