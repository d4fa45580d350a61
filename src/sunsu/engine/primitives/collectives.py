"""Collectives: the primitives through which the instances of a mapped function communicate.

Each takes `axes`, a tuple of `NamedAxis` read as one axis, and `groups`, which is None or divides
the positions along it into groups that communicate among themselves. Results come in a list.
Reductions go through the members in order, so every member gets the same bits.

The compiler lowers them for the axes of a mesh. For the axis of a `vmap`, their batch rules turn
them into ordinary operations on the stacked values.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from sunsu.engine import core
from sunsu.engine.base.dtypes import I32
from sunsu.engine.core import Array, ArrayType, MultiPrimitive, Params, Primitive, Program, Zero
from sunsu.engine.core.rules import BatchAxis, Batched, Derived, Flags, Operand, Tangent
from sunsu.engine.primitives import elementwise, indexing, reductions, shape
from sunsu.engine.primitives.varying import NamedAxis, find_axis, varying_over

Axes: TypeAlias = tuple[NamedAxis, ...]
Groups: TypeAlias = tuple[tuple[int, ...], ...] | None


def group_size(axes: Axes, groups: Groups = None) -> int:
    """How many instances take part in one collective."""
    return len(groups[0]) if groups else math.prod(axis.size for axis in axes)


def tracked_names(axes: Iterable[NamedAxis]) -> frozenset[Hashable]:
    return frozenset(axis.name for axis in axes if axis.tracked)


def _varied(x: ArrayType, axes: Axes, result_shape: Sequence[int]) -> ArrayType:
    return ArrayType(tuple(result_shape), x.dtype, x.weak, x.varying | tracked_names(axes))


def _agreed(x: ArrayType, axes: Axes, groups: Groups) -> ArrayType:
    return _varied(x, axes, x.shape) if groups else x.with_varying(x.varying - tracked_names(axes))


def _collective(
    name: str,
    infer: core.rules.InferRule,
    batch: core.rules.BatchRule,
    transpose: core.rules.TransposeRule,
    expand: core.rules.ApplyRule | None = None,
) -> MultiPrimitive:
    """Declare a collective that is linear, unless it takes an extreme."""

    def jvp(primals: list[Array], tangents: list[Tangent], **params: object) -> Derived:
        if params.get("operation", "add") != "add":
            raise NotImplementedError(
                "Differentiation rule for 'pmax' and 'pmin' not implemented. Pass the operand "
                "through lax.stop_gradient, or take the extreme of all_gather's result."
            )
        results = primitive(*primals, **params)
        return results, _on_nonzero(primitive, tangents, results, params)

    primitive = MultiPrimitive(
        name, infer, expand=expand, jvp=jvp, transpose=transpose, batch=batch, collective=True
    )
    return primitive


def _on_nonzero(
    primitive: Primitive, values: Sequence[Tangent], like: Sequence[Operand], params: Params
) -> list[Tangent]:
    found = iter(primitive.apply([x for x in values if isinstance(x, Array)], params))
    pairs = zip(values, like)
    return [
        Zero(x.type.tangent()) if isinstance(value, Zero) else next(found) for value, x in pairs
    ]


# The axis of a vmap. Its examples are stacked in one array, so gathering over it is free.


def _others(axis: BatchAxis, axes: Axes) -> Axes:
    return tuple(each for each in axes if each.name != axis.name)


def _table(numbers: Sequence[object], index: Array) -> Array:
    return indexing.take(core.as_array(np.array(numbers, I32)), index)


def _stacked_position(axis: BatchAxis, axes: Axes) -> Array:
    """Each example's position along all of `axes`."""
    position: Array = core.constant(0, I32)
    for each in axes:
        own = each.name == axis.name
        index = shape.iota(dtype=I32, size=axis.size) if own else axis_index(axes=(each,))[0]
        position = elementwise.add(
            elementwise.multiply(position, core.constant(each.size, I32)), index
        )
    return position


def _stacked_gather(axis: BatchAxis, batched: bool, x: Array, axes: Axes) -> Array:
    """The values at all positions along `axes`, in order."""
    x, others = shape.with_batch_axis(x, batched, axis.size), _others(axis, axes)
    if not others:
        return x
    [x] = all_gather(x, axes=others, groups=None, invariant=False)
    earlier = group_size(axes[: [each.name for each in axes].index(axis.name)])
    x = shape.move_axis(shape.reshape_to(x, (earlier, x.shape[0] // earlier, *x.shape[1:])), 2, 1)
    return shape.reshape_to(x, (group_size(axes), *x.shape[3:]))


def _seen(
    axis: BatchAxis, batched: bool, x: Array, axes: Axes, groups: Groups
) -> tuple[Array, Array]:
    """For each example: the values of all the members of its group, and its place among them."""
    everything, position = _stacked_gather(axis, batched, x, axes), _stacked_position(axis, axes)
    if not groups:
        return shape.with_batch_axis(everything, False, axis.size), position
    homes = sorted((each, group, place) for group in groups for place, each in enumerate(group))
    _, members, places = zip(*homes)
    return indexing.take(everything, _table(members, position)), _table(places, position)


def _pick(stacked: Array, axis: int, positions: Array) -> Array:
    """For each example, the slice at its own position along `axis`."""
    moved = shape.move_axis(stacked, axis, 1)
    index = shape.reshape_to(positions, (*positions.shape, *[1] * (moved.ndim - 1)))
    index = shape.broadcast_to(index, (moved.shape[0], 1, *moved.shape[2:]))
    return shape.squeeze(indexing.take_along_axis(moved, index, 1), [1])


def _is_among(axis: BatchAxis, axes: Axes) -> bool:
    return any(each.name == axis.name for each in axes)


# axis_index: the position along `axes`.


def _index_batch(axis: BatchAxis, batched: Flags, *, axes: Axes) -> Batched:
    return [_stacked_position(axis, axes)], [True]


axis_index: MultiPrimitive = MultiPrimitive(
    "axis_index",
    lambda axes: [ArrayType((), I32, False, tracked_names(axes))],
    batch=_index_batch,
    collective=True,
)


# all_reduce: any number of operands, which travel together.


def _reduce_types(*xs: ArrayType, axes: Axes, groups: Groups, operation: str) -> list[ArrayType]:
    return [_agreed(x, axes, groups) for x in xs]


def _reduce_transpose(
    cotangents: list[Tangent], *xs: Operand, axes: Axes, groups: Groups, operation: str
) -> list[Tangent]:
    # Over a tracked axis the sum is one value with one cotangent, which every term receives.
    if axes := tuple(axis for axis in axes if groups or not axis.tracked):
        params = {"axes": axes, "groups": groups, "operation": operation}
        return _on_nonzero(all_reduce, cotangents, xs, params)
    return list(cotangents)


def _reduce_batch(
    axis: BatchAxis, batched: Flags, *xs: Array, axes: Axes, groups: Groups, operation: str
) -> Batched:
    if not _is_among(axis, axes):
        return all_reduce(*xs, axes=axes, groups=groups, operation=operation), batched
    if groups:
        seen = [_seen(axis, flag, x, axes, groups)[0] for flag, x in zip(batched, xs)]
        results = [reductions.reduce(x, axes=(1,), operation=operation) for x in seen]
        return results, [True] * len(xs)
    stacked = [shape.with_batch_axis(x, flag, axis.size) for flag, x in zip(batched, xs)]
    results = [reductions.reduce(x, axes=(0,), operation=operation) for x in stacked]
    if others := _others(axis, axes):
        results = all_reduce(*results, axes=others, groups=None, operation=operation)
    return results, [False] * len(xs)


def _reduce_packed(*xs: Array, **params: Any) -> list[Array]:
    """One message for each dtype. A long one is reduced in shares, which are then gathered."""
    results = list(xs)
    for dtype in dict.fromkeys(x.dtype for x in xs if x.type.nbytes):
        numbers = [number for number, x in enumerate(xs) if x.dtype == dtype and x.size]
        flat = [shape.reshape_to(xs[number], (xs[number].size,)) for number in numbers]
        total, start = _reduce_vector(flat, **params), 0
        for number in numbers:
            x = xs[number]
            part = shape.reshape_to(shape.slice_axis(total, 0, start, start + x.size), x.shape)
            results[number], start = elementwise.cast(part, dtype, x.type.weak), start + x.size
    return results


def reduces_in_one_round(nbytes: int, members: int) -> bool:
    """Whether reading every member's whole operand costs less than a second round would."""
    return members <= 2 or nbytes * members <= 64 << 10


def _reduce_vector(parts: list[Array], axes: Axes, groups: Groups, operation: str) -> Array:
    count, size, dtype = group_size(axes, groups), sum(x.size for x in parts), parts[0].dtype
    direct = reduces_in_one_round(size * dtype.itemsize, count)
    if not direct and size % count:
        parts = [*parts, elementwise.zeros(ArrayType((-size % count,), dtype))]
    joined = shape.concatenate(*parts, axis=0) if len(parts) > 1 else parts[0]
    if direct:
        return all_reduce(joined, axes=axes, groups=groups, operation=operation)[0]
    shares = shape.reshape_to(joined, (count, joined.size // count))
    [share] = reduce_scatter(shares, axes=axes, groups=groups, operation=operation)
    [shares] = all_gather(share, axes=axes, groups=groups, invariant=True)
    return shape.reshape_to(shares, joined.shape)


all_reduce: MultiPrimitive = _collective(
    "all_reduce", _reduce_types, _reduce_batch, _reduce_transpose, _reduce_packed
)


def equal_share(cotangent: Array, axes: Sequence[NamedAxis]) -> Array:
    """What each of the copies of a value along `axes` gets of its cotangent."""
    count = math.prod(axis.size for axis in axes)
    if count == 1 or cotangent.type.kind not in "fc":
        return cotangent
    return elementwise.divide(cotangent, elementwise.like(cotangent, count))


def conform(cotangent: Array, primal: ArrayType) -> Array:
    """Transpose the casts between a primal and its use, so that its cotangent varies as it does."""
    if extra := cotangent.type.varying - primal.varying:
        axes = tuple(map(find_axis, sorted(extra, key=str)))
        [cotangent] = all_reduce(cotangent, axes=axes, groups=None, operation="add")
    return varying_over(cotangent, primal.varying)


# all_gather stacks the members' operands along a new leading axis. reduce_scatter, its transpose,
# gives member i the reduction of everyone's operand[i].


def _gather_types(x: ArrayType, *, axes: Axes, groups: Groups, invariant: bool) -> list[ArrayType]:
    stacked = _varied(x, axes, (group_size(axes, groups), *x.shape))
    return [_agreed(stacked, axes, groups) if invariant else stacked]


def _gather_transpose(
    cotangents: list[Tangent], x: Operand, *, axes: Axes, groups: Groups, invariant: bool
) -> list[Array]:
    if invariant and not groups and all(axis.tracked for axis in axes):
        return [indexing.take(elementwise.instantiate(cotangents[0]), axis_index(axes=axes)[0])]
    return reduce_scatter(*cotangents, axes=axes, groups=groups, operation="add")


def _gather_batch(
    axis: BatchAxis, batched: Flags, x: Array, *, axes: Axes, groups: Groups, invariant: bool
) -> Batched:
    if not _is_among(axis, axes):
        [stacked] = all_gather(x, axes=axes, groups=groups, invariant=invariant)
        return [shape.move_axis(stacked, 1, 0)], batched
    if groups:
        return [_seen(axis, batched[0], x, axes, groups)[0]], [True]
    return [_stacked_gather(axis, batched[0], x, axes)], [False]


all_gather: MultiPrimitive = _collective(
    "all_gather", _gather_types, _gather_batch, _gather_transpose
)


def _scatter_batch(
    axis: BatchAxis, batched: Flags, x: Array, *, axes: Axes, groups: Groups, operation: str
) -> Batched:
    if not _is_among(axis, axes):
        moved = shape.move_axis(x, 0, 1)
        return reduce_scatter(moved, axes=axes, groups=groups, operation=operation), batched
    seen, place = _seen(axis, batched[0], x, axes, groups)
    return [reductions.reduce(_pick(seen, 2, place), axes=(1,), operation=operation)], [True]


reduce_scatter: MultiPrimitive = _collective(
    "reduce_scatter",
    lambda x, axes, groups, operation: [_varied(x, axes, x.shape[1:])],
    _scatter_batch,
    lambda cotangents, x, axes, groups, operation: all_gather(
        *cotangents, axes=axes, groups=groups, invariant=False
    ),
)


# all_to_all: member i's result[j] is member j's operand[i].


def _exchange_batch(
    axis: BatchAxis, batched: Flags, x: Array, *, axes: Axes, groups: Groups
) -> Batched:
    if not _is_among(axis, axes):
        [exchanged] = all_to_all(shape.move_axis(x, 0, 1), axes=axes, groups=groups)
        return [shape.move_axis(exchanged, 1, 0)], batched
    seen, place = _seen(axis, batched[0], x, axes, groups)
    return [_pick(seen, 2, place)], [True]


all_to_all: MultiPrimitive = _collective(
    "all_to_all",
    lambda x, axes, groups: [_varied(x, axes, x.shape)],
    _exchange_batch,
    lambda cotangents, x, **params: all_to_all(*cotangents, **params),
)


# permute: member i receives the operand of member sources[i], or zeros if that is -1.


def destinations(sources: Sequence[int]) -> tuple[int, ...]:
    """Where each member's operand goes, or -1."""
    return tuple(sources.index(each) if each in sources else -1 for each in range(len(sources)))


def _permute_batch(
    axis: BatchAxis, batched: Flags, x: Array, *, axes: Axes, sources: tuple[int, ...]
) -> Batched:
    if not _is_among(axis, axes):
        return permute(x, axes=axes, sources=sources), batched
    chosen = _table(sources, _stacked_position(axis, axes))
    return [indexing.take(_stacked_gather(axis, batched[0], x, axes), chosen, mode="drop")], [True]


permute: MultiPrimitive = _collective(
    "permute",
    lambda x, axes, sources: [_varied(x, axes, x.shape)],
    _permute_batch,
    lambda cotangents, x, axes, sources: permute(
        *cotangents, axes=axes, sources=destinations(sources)
    ),
)

PRIMITIVES = (axis_index, all_reduce, all_gather, reduce_scatter, all_to_all, permute)


def axes_used(primitive: Primitive, params: Params) -> frozenset[Hashable]:
    """The names of the axes over which one application of a primitive communicates."""
    names: set[Hashable] = set()
    if primitive.collective:
        names.update(axis.name for axis in params["axes"])
    elif primitive.holds_programs:
        names.update(*map(free_axes, core.programs_in(params.values())))
        names.difference_update(axis.name for axis in params.get("manual", ()))
    return frozenset(names)


@core.memoised
def free_axes(program: Program) -> frozenset[Hashable]:
    """The names of the axes, bound outside it, over which a program communicates."""
    return frozenset().union(*(axes_used(e.primitive, e.params) for e in program.equations))
