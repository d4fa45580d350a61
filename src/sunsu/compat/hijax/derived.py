"""Rules that an operation derives from its other rules, and helpers for its `batch` method."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from sunsu.compat.dialect.ad import Zero, instantiate_zeros
from sunsu.compat.dialect.batching import bdim_at_front
from sunsu.compat.dialect.core import unmapped_aval
from sunsu.compat.hijax.types import HiType
from sunsu.engine import core
from sunsu.engine.base.trees import broadcast_prefix, tree_flatten, tree_leaves, tree_map
from sunsu.engine.core import Array, BatchAxis, PyTree
from sunsu.engine.transforms.derivatives import linear_transpose
from sunsu.engine.transforms.flags import merge, partition, pick
from sunsu.engine.transforms.functions import Function
from sunsu.engine.transforms.vmap import vmap

if TYPE_CHECKING:
    from sunsu.compat.hijax.operations import HiPrim


def without_zeros(tree: PyTree) -> PyTree:
    """`tree`, with an array for each `Zero`."""
    return tree_map(instantiate_zeros, tree, is_leaf=lambda node: isinstance(node, Zero))


def _is_inexact(x: Array) -> bool:
    return core.type_of(x).kind in "fc"


def _pulled_back(linear: Callable[[PyTree], PyTree], primals: PyTree, cotangent: PyTree) -> PyTree:
    """The transpose of a function from the tangents of `primals`. Integers have none."""
    leaves, tree = tree_flatten(primals)
    moves, given = list(map(_is_inexact, leaves)), tree_leaves(without_zeros(cotangent))
    fixed, moving = partition(moves, leaves)
    zeros, wanted = list(map(Zero.from_primal_value, fixed)), list(map(_is_inexact, given))

    def flat(*tangents: Array) -> list[Array]:
        found = linear(tree.unflatten(merge(moves, zeros, tangents)))
        return pick(wanted, tree_leaves(without_zeros(found)))

    found = linear_transpose(flat, *moving)(pick(wanted, given))
    return tree.unflatten(merge(moves, map(instantiate_zeros, zeros), found))


def _linearised(operation: "HiPrim", nonzero: PyTree, *primals: PyTree) -> tuple[PyTree, PyTree]:
    """The result of `lin`, and the arguments of `linearized` that come before the tangents."""
    result, residuals, *rest = operation.lin(nonzero, *primals)
    return result, (residuals, *rest[1:])


def jvp_from_lin(
    self: "HiPrim", primals: Sequence[PyTree], tangents: Sequence[PyTree]
) -> tuple[PyTree, PyTree]:
    """A `jvp` method that calls `lin` and `linearized`."""
    if type(self).lin is _keeping_primals:
        raise TypeError(f"{type(self).__name__} derives jvp and lin each from the other.")
    result, saved = _linearised(self, tree_map(lambda _: True, tuple(self.in_avals)), *primals)
    return result, self.linearized(*saved, *tangents)


def _keeping_primals(self: "HiPrim", nonzero: PyTree, *primals: PyTree) -> tuple[PyTree, PyTree]:
    return self(*primals), primals


def _tangent_by_jvp(self: "HiPrim", primals: PyTree, *tangents: PyTree) -> PyTree:
    return self.jvp(primals, tangents)[1]


def _transposed_jvp(self: "HiPrim", primals: PyTree, cotangent: PyTree) -> PyTree:
    return _pulled_back(lambda tangents: self.jvp(primals, tangents)[1], primals, cotangent)


def _keeping_linearisation(self: "HiPrim", nonzero: PyTree, *primals: PyTree) -> PyTree:
    result, saved = _linearised(self, nonzero, *primals)
    return result, (saved, primals)


def _transposed_linearisation(self: "HiPrim", residuals: PyTree, cotangent: PyTree) -> PyTree:
    saved, primals = residuals
    return _pulled_back(lambda tangents: self.linearized(*saved, *tangents), primals, cotangent)


# Pairs of methods, for a class to unpack: `lin, linearized` or `vjp_fwd, vjp_bwd_retval`.
linearize_from_jvp = _keeping_primals, _tangent_by_jvp
vjp_from_jvp = _keeping_primals, _transposed_jvp
vjp_from_lin = _keeping_linearisation, _transposed_linearisation


def _with_axes(function: Function, values: PyTree, axes: PyTree) -> PyTree:
    leaves, tree = tree_flatten(values)
    found = broadcast_prefix(axes, values, lambda axis: axis is None)
    return tree.unflatten(map(function, leaves, found))


def bdims_at_front(axis_data: BatchAxis, args: PyTree, dims: PyTree) -> PyTree:
    """`args`, each with a batch axis that comes first."""
    return _with_axes(lambda x, axis: bdim_at_front(x, axis, axis_data.size), args, dims)


def unmap_avals(axis_data: BatchAxis, avals: PyTree, dims: PyTree) -> PyTree:
    """The types of whole batches, from those of their examples."""

    def stacked(aval: core.ArrayType | HiType, axis: int | None) -> object:
        if isinstance(aval, HiType):
            return aval.inc_rank(axis_data.size, axis)
        return unmapped_aval(axis_data.size, axis, aval)

    return _with_axes(stacked, avals, dims)


def vmap_rule(
    axis_data: BatchAxis, f: Function, in_axes: PyTree, out_axes: PyTree, *, sum_match: bool = False
) -> Function:
    """`f`, mapped over the axis that a `batch` method was given. It may take or give a `Zero`."""
    options = axis_data.name, axis_data.size, None, sum_match
    mapped = vmap(lambda *args: without_zeros(f(*args)), in_axes, out_axes, *options)
    return lambda *args: mapped(*without_zeros(args))
