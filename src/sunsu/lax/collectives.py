"""The collectives of `lax`. Each maps over a pytree, and takes an axis name or a tuple of them."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.base.trees import tree_flatten, tree_map
from sunsu.engine.core import Array, ArrayLike, PyTree, as_array, constant, user_source
from sunsu.engine.primitives import collectives, elementwise, indexing, shape
from sunsu.engine.primitives.collectives import Axes, Groups, group_size, tracked_names
from sunsu.engine.primitives.varying import find_axis, varying_over

AxisName: TypeAlias = Hashable | Sequence[Hashable]
IndexGroups: TypeAlias = Sequence[Sequence[int]] | None


def _axes(axis_name: AxisName) -> Axes:
    names = tuple(axis_name) if isinstance(axis_name, tuple | list) else (axis_name,)
    if len(set(names)) < len(names):
        raise ValueError(f"{user_source()}: a collective names an axis twice, in {names}.")
    return tuple(map(find_axis, names))


def _groups(axis_index_groups: IndexGroups, axes: Axes) -> Groups:
    if axis_index_groups is None:
        return None
    groups = tuple(tuple(map(operator.index, group)) for group in axis_index_groups)
    listed = sorted(index for group in groups for index in group)
    if listed != list(range(group_size(axes))) or len(set(map(len, groups))) > 1:
        raise ValueError(
            f"{user_source()}: axis_index_groups must divide the indices below {group_size(axes)} "
            f"into groups of one size, but it is {axis_index_groups}."
        )
    return groups


def _operand(leaf: ArrayLike, axes: Axes) -> Array:
    return varying_over(as_array(leaf), tracked_names(axes))


def _summand(name: str, leaf: ArrayLike, axes: Axes) -> Array:
    x = _operand(leaf, axes)
    adds = name.startswith("psum")
    if x.type.kind not in ("buifc" if adds else "buif"):
        raise TypeError(f"{user_source()}: {name} does not accept dtype {x.dtype}.")
    return elementwise.cast(x, dtypes.I32) if adds and x.type.kind == "b" else x


def _position(name: str, option: str, axis: int, ndim: int) -> int:
    if not -ndim <= operator.index(axis) < ndim:
        raise ValueError(f"{user_source()}: {name} got {option}={axis}, but there are {ndim} axes.")
    return axis % ndim


def _reduce(
    name: str, operation: str, x: PyTree, axis_name: AxisName, axis_index_groups: IndexGroups
) -> PyTree:
    axes, (leaves, tree) = _axes(axis_name), tree_flatten(x)
    groups = _groups(axis_index_groups, axes)
    if not axes:
        return x
    if all(isinstance(leaf, int | float | complex | np.generic) for leaf in leaves):
        # These are the same everywhere, so `psum(1, name)` is a number that can be a shape.
        count = group_size(axes, groups) if operation == "add" else 1
        return tree.unflatten(leaf * count for leaf in leaves)
    operands = [_summand(name, leaf, axes) for leaf in leaves]
    results = collectives.all_reduce(*operands, axes=axes, groups=groups, operation=operation)
    return tree.unflatten(results)


def psum(x: PyTree, axis_name: AxisName, *, axis_index_groups: IndexGroups = None) -> PyTree:
    """The sum of `x` over a mapped axis, added in the order of the axis. Bools count as int32."""
    return _reduce("psum", "add", x, axis_name, axis_index_groups)


def pmean(x: PyTree, axis_name: AxisName, *, axis_index_groups: IndexGroups = None) -> PyTree:
    """The mean of `x` over a mapped axis."""
    count = psum(1, axis_name, axis_index_groups=axis_index_groups)
    totals = psum(x, axis_name, axis_index_groups=axis_index_groups)
    return tree_map(lambda total: total / count, totals)


def pmax(x: PyTree, axis_name: AxisName, *, axis_index_groups: IndexGroups = None) -> PyTree:
    """The maximum of `x` over a mapped axis."""
    return _reduce("pmax", "maximum", x, axis_name, axis_index_groups)


def pmin(x: PyTree, axis_name: AxisName, *, axis_index_groups: IndexGroups = None) -> PyTree:
    """The minimum of `x` over a mapped axis."""
    return _reduce("pmin", "minimum", x, axis_name, axis_index_groups)


def _inserted(stacked: Array, axis: int, tiled: bool) -> Array:
    """Move the leading axis to `axis`, and if `tiled` merge it with the one that was there."""
    x = shape.move_axis(stacked, 0, axis)
    if not tiled:
        return x
    merged = x.shape[axis] * x.shape[axis + 1]
    return shape.reshape_to(x, (*x.shape[:axis], merged, *x.shape[axis + 2 :]))


def _shares(name: str, x: Array, axis: int, count: int, tiled: bool) -> Array:
    """Cut `axis` into `count` shares, along a new leading axis."""
    size = x.shape[axis]
    if size % count if tiled else size != count:
        relation = "be divisible by" if tiled else "equal"
        raise ValueError(
            f"{user_source()}: {name} needs axis {axis} of its {x.type} operand to {relation} "
            f"the size of the mapped axis, {count}."
        )
    if tiled:
        x = shape.reshape_to(x, (*x.shape[:axis], count, size // count, *x.shape[axis + 1 :]))
    return shape.move_axis(x, axis, 0)


def _each(function: Callable[[ArrayLike], Array], x: PyTree, axes: Axes) -> PyTree:
    return tree_map(function, x) if axes else x


def all_gather(
    x: PyTree,
    axis_name: AxisName,
    *,
    axis_index_groups: IndexGroups = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> PyTree:
    """Everyone's `x`, stacked along a new `axis`, or if `tiled` concatenated along it.

    With `to="invariant"`, `shard_map` knows that the result is the same on all the devices.
    """
    if to not in ("varying", "invariant", "invarying"):
        raise ValueError(f"all_gather's `to` must be 'varying' or 'invarying', not {to!r}.")
    axes = _axes(axis_name)
    groups = _groups(axis_index_groups, axes)
    params = {"axes": axes, "groups": groups, "invariant": to != "varying"}

    def gather(leaf: ArrayLike) -> Array:
        [stacked] = collectives.all_gather(_operand(leaf, axes), **params)
        return _inserted(
            stacked, _position("all_gather", "axis", axis, stacked.ndim - tiled), tiled
        )

    return _each(gather, x, axes)


def psum_scatter(
    x: PyTree,
    axis_name: AxisName,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: IndexGroups = None,
    tiled: bool = False,
) -> PyTree:
    """This instance's share of `psum(x)`: one slice, or if `tiled` one block, along an axis."""
    axes = _axes(axis_name)
    groups = _groups(axis_index_groups, axes)

    def scatter(leaf: ArrayLike) -> Array:
        x = _summand("psum_scatter", leaf, axes)
        axis = _position("psum_scatter", "scatter_dimension", scatter_dimension, x.ndim)
        shares = _shares("psum_scatter", x, axis, group_size(axes, groups), tiled)
        return collectives.reduce_scatter(shares, axes=axes, groups=groups, operation="add")[0]

    return _each(scatter, x, axes)


def all_to_all(
    x: PyTree,
    axis_name: AxisName,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: IndexGroups = None,
    tiled: bool = False,
) -> PyTree:
    """Deal `x` out along `split_axis`, and stack or concatenate what arrives on `concat_axis`."""
    axes = _axes(axis_name)
    groups = _groups(axis_index_groups, axes)

    def exchange(leaf: ArrayLike) -> Array:
        x = _operand(leaf, axes)
        axis = _position("all_to_all", "split_axis", split_axis, x.ndim)
        shares = _shares("all_to_all", x, axis, group_size(axes, groups), tiled)
        [arrived] = collectives.all_to_all(shares, axes=axes, groups=groups)
        return _inserted(
            arrived, _position("all_to_all", "concat_axis", concat_axis, x.ndim), tiled
        )

    return _each(exchange, x, axes)


def pswapaxes(
    x: PyTree, axis_name: AxisName, axis: int, *, axis_index_groups: IndexGroups = None
) -> PyTree:
    """Swap the mapped axis with `axis`, which must have its size."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


def ppermute(x: PyTree, axis_name: AxisName, perm: Sequence[tuple[int, int]]) -> PyTree:
    """Send `x` along each pair `(source, destination)`. Whoever is sent nothing gets zeros."""
    axes = _axes(axis_name)
    count = group_size(axes)
    pairs = [(operator.index(a) % count, operator.index(b) % count) for a, b in perm]
    senders = {destination: source for source, destination in pairs}
    if len(set(senders.values())) < len(pairs):
        raise ValueError(
            f"{user_source()}: ppermute sources and destinations must be unique, got {pairs}."
        )
    params = {"axes": axes, "sources": tuple(senders.get(each, -1) for each in range(count))}
    return _each(lambda leaf: collectives.permute(_operand(leaf, axes), **params)[0], x, axes)


def pshuffle(x: PyTree, axis_name: AxisName, perm: Sequence[int]) -> PyTree:
    """Give instance `i` the `x` of instance `perm[i]`."""
    if sorted(perm) != list(range(len(perm))):
        raise ValueError(f"{user_source()}: pshuffle needs a permutation, not {perm}.")
    return ppermute(x, axis_name, list(zip(perm, range(len(perm)))))


def pbroadcast(x: PyTree, axis_name: AxisName, source: int) -> PyTree:
    """The `x` of the instance numbered `source`."""
    index = _position("pbroadcast", "source", source, axis_size(axis_name))
    everyone = all_gather(x, axis_name)
    return tree_map(lambda stacked: indexing.take(stacked, constant(index, dtypes.I32)), everyone)


def axis_index(axis_name: AxisName) -> Array:
    """This instance's position along a mapped axis."""
    axes = _axes(axis_name)
    return collectives.axis_index(axes=axes)[0] if axes else constant(0, dtypes.I32)


def axis_size(axis_name: AxisName) -> int:
    """The size of a mapped axis, as a Python integer."""
    return group_size(_axes(axis_name))


def pcast(x: PyTree, axis_name: AxisName, *, to: str) -> PyTree:
    """The same values, typed as varying. Their gradient is then not summed over the axis."""
    if to in ("reduced", "unreduced"):
        raise NotImplementedError(f"pcast supports only to='varying', not {to!r}.")
    if to != "varying":
        raise ValueError(f"pcast's `to` must be 'varying', not {to!r}.")
    axes = _axes(axis_name)
    return tree_map(lambda leaf: _operand(leaf, axes), x)
