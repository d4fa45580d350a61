"""`jax.interpreters.batching`: `vmap` rules for primitives.

A rule gets the operands and the batch axis of each, which here is always 0 or None. It returns
the results and their batch axes.
"""

from collections.abc import Sequence

from sunsu.compat.dialect.core import unmapped_aval
from sunsu.compat.dialect.rules import RuleTable
from sunsu.engine.core import Array, ArrayLike, BatchAxis, Flags, PyTree, Rule, as_array, stage
from sunsu.engine.primitives import shape
from sunsu.engine.transforms.batch import BatchTrace, batch_flat
from sunsu.engine.transforms.mappable import MAPPABLE, Mappable
from sunsu.lax.primitives.jaxprs import Jaxpr, jaxpr_as_fun
from sunsu.lax.primitives.vocabulary import Primitive
from sunsu.lax.primitives.wrapped import Store, transformation_with_aux2

not_mapped = None
zero_if_mapped = object()  # For a result: axis 0 if it differs between examples, and else none.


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
        [size] = {as_array(x).shape[at] for x, at in zip(operands, axes) if at is not None}
        results, flags = _mapped(
            lambda *args: primitive.listed(primitive.bind(*args, **params)),
            BatchAxis(size),
            axes,
            operands,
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


def _mapped(
    function: Rule, axis: BatchAxis, axes: Sequence[int | None], args: Sequence[ArrayLike]
) -> tuple[list[Array], Flags]:
    """`batch_flat`, for arguments whose batch axes are anywhere."""
    pairs = zip(map(as_array, args), axes, strict=True)
    arrays = [x if at is None else bdim_at_front(x, at, axis.size) for x, at in pairs]
    return batch_flat(function, axis, [at is not None for at in axes], arrays)


@transformation_with_aux2
def batch_subtrace(
    f: Rule, store: Store, tag: object, axis_data: BatchAxis, in_dims: PyTree, *in_vals: ArrayLike
) -> list[Array]:
    """Map a flat function. Its by-product is the batch axis of each result."""
    axis = BatchAxis(axis_data.size, axis_data.name, tag)
    results, flags = _mapped(f, axis, in_dims() if callable(in_dims) else in_dims, in_vals)
    store.store(tuple(0 if flag else None for flag in flags))
    return results


def batch_jaxpr_axes(
    closed_jaxpr: Jaxpr,
    axis_data: BatchAxis,
    in_axes: Sequence[int | None],
    out_axes_dest: Sequence[PyTree],
) -> tuple[Jaxpr, list[bool]]:
    """The program for whole batches along these axes, and which of its results have one."""
    size, produced = axis_data.size, list[bool]()

    def mapped(*args: Array) -> list[Array]:
        results, flags = _mapped(jaxpr_as_fun(closed_jaxpr), axis_data, in_axes, args)
        for number, (flag, wanted) in enumerate(zip(flags, out_axes_dest, strict=True)):
            if flag and wanted is None:
                raise ValueError(f"Result {number} differs between examples, so it needs an axis.")
            if isinstance(wanted, int):
                leading = shape.with_batch_axis(results[number], flag, size)
                results[number] = shape.move_axis(leading, 0, wanted)
            produced.append(flag or isinstance(wanted, int))
        return results

    types = [unmapped_aval(size, *pair) for pair in zip(in_axes, closed_jaxpr.in_avals)]
    return Jaxpr.of(*stage(mapped, types)), produced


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
