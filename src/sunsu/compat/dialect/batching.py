"""`jax.interpreters.batching`: `vmap` rules for primitives.

A rule gets the operands and the batch axis of each, which here is always 0 or None. It returns
the results and their batch axes.
"""

from collections.abc import Sequence

from sunsu.compat.dialect.rules import RuleTable
from sunsu.engine.core import Array, ArrayLike, BatchAxis, Flags, Rule, as_array
from sunsu.engine.primitives import shape
from sunsu.engine.transforms.batch import BatchTrace, batch_flat
from sunsu.engine.transforms.mappable import MAPPABLE, Mappable
from sunsu.lax.primitives.vocabulary import Primitive

not_mapped = None


def _batch_rule(primitive: Primitive, rule: Rule) -> Rule:
    def batch(axis: BatchAxis, batched: Flags, /, *operands: Array, **params: object) -> object:
        given = tuple(0 if flag else None for flag in batched)
        results, axes = rule(axis, operands, given, **params)
        pairs = list(zip(primitive.arrays(results), primitive.listed(axes), strict=True))
        leading = [x if at is None else bdim_at_front(x, at, axis.size) for x, at in pairs]
        return leading, [at is not None for _, at in pairs]

    return batch


def _plain(primitive: Primitive, rule: Rule) -> Rule:
    return _batch_rule(primitive, lambda axis, /, *args, **params: rule(*args, **params))


def _with_size_and_name(primitive: Primitive, rule: Rule) -> Rule:
    def given_axis(axis: BatchAxis, /, *args: object, **params: object) -> object:
        return rule(axis.size, axis.name, BatchTrace, *args, **params)

    return _batch_rule(primitive, given_axis)


def _built_in(primitive: Primitive) -> Rule:
    def rule(operands: Sequence[ArrayLike], axes: Sequence[int | None], **params: object) -> object:
        arrays, batched = list(map(as_array, operands)), [at is not None for at in axes]
        [size] = {x.shape[at] for x, at in zip(arrays, axes) if at is not None}
        arrays = [x if at is None else bdim_at_front(x, at, size) for x, at in zip(arrays, axes)]
        results, flags = batch_flat(
            lambda *args: primitive.listed(primitive.bind(*args, **params)),
            BatchAxis(size),
            batched,
            arrays,
        )
        found = [0 if flag else None for flag in flags]
        return primitive.unlisted(results), primitive.unlisted(found)

    return rule


def _fancy_built_in(primitive: Primitive) -> Rule:
    return lambda axis, *args, **params: _built_in(primitive)(*args, **params)


primitive_batchers = RuleTable("batch", _plain, _built_in)
axis_primitive_batchers = RuleTable("batch", _with_size_and_name)
fancy_primitive_batchers = RuleTable("batch", _batch_rule, _fancy_built_in)


def broadcast(x: ArrayLike, sz: int, axis: int, mesh_axis: object = None) -> Array:
    """`sz` copies of `x`, along a new axis."""
    return shape.move_axis(shape.with_batch_axis(as_array(x), False, sz), 0, axis)


def bdim_at_front(x: ArrayLike, bdim: int | None, size: int, mesh_axis: object = None) -> Array:
    """`x` with its batch axis first. If it has none, it gets one of this size."""
    x = as_array(x)
    return broadcast(x, size, 0) if bdim is None else shape.move_axis(x, bdim % x.ndim, 0)


def defbroadcasting(prim: Primitive) -> None:
    """Declare that a primitive acts element by element, on operands of one shape or scalars."""

    def batch(
        axis: BatchAxis, operands: Sequence[Array], axes: Sequence[int | None], /, **params: object
    ) -> object:
        stacked = [bdim_at_front(x, at, axis.size) for x, at in zip(operands, axes)]
        full = max((x.shape for x in stacked), key=len)
        stacked = [shape.expand_dims(x, range(1, 1 + len(full) - x.ndim)) for x in stacked]
        results = prim.bind(*(shape.broadcast_to(x, full) for x in stacked), **params)
        return results, prim.unlisted([0] * len(prim.listed(results)))

    fancy_primitive_batchers[prim] = batch


defvectorized = defbroadcasting


def defreducer(prim: Primitive) -> None:
    """Declare that a primitive reduces its one operand over the parameter `axes`."""

    def batch(
        operands: Sequence[Array], _: object, axes: Sequence[int], **params: object
    ) -> object:
        return prim.bind(*operands, axes=tuple(axis + 1 for axis in axes), **params), 0

    primitive_batchers[prim] = batch


def register_vmappable(
    data_type: type,
    spec_type: type,
    axis_size_type: type,
    to_elt: Rule,
    from_elt: Rule,
    make_iota: Rule | None,
) -> None:
    """Say how `vmap` treats a type. Its `axis_size` stays an integer, whatever is declared here."""
    MAPPABLE[data_type] = Mappable(spec_type, to_elt, from_elt)


def unregister_vmappable(data_type: type) -> None:
    """Undo `register_vmappable`."""
    del MAPPABLE[data_type]
