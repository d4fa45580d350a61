"""`HiPrim`: an operation whose rules are its methods.

Those for derivatives become a `custom_jvp` or a `custom_vjp` around it. `batch` and `transpose` are
the rules of a primitive inside that, which holds `expand` as a program.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sunsu.compat.dialect.accumulators import NullAccum, ValAccum, cotangents_by
from sunsu.compat.dialect.ad import Zero, instantiate_zeros
from sunsu.compat.hijax import derived
from sunsu.engine import core
from sunsu.engine.base.trees import (
    PyTreeDef,
    broadcast_prefix,
    tree_flatten,
    tree_leaves,
    tree_structure,
)
from sunsu.engine.control.bodies import flatten_operand, trace_body, types_of
from sunsu.engine.control.call import apply_program, call, program_results
from sunsu.engine.core import (
    EAGER,
    Array,
    ArrayLike,
    BatchAxis,
    Flags,
    Program,
    PyTree,
    current,
    user_source,
)
from sunsu.engine.core.references import holds_references
from sunsu.engine.core.rules import Batched, Operand, Tangent
from sunsu.engine.core.staging import is_staging
from sunsu.engine.core.trace import Tracer, running_traces
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.custom.custom_vjp import CustomVJPPrimal, custom_vjp
from sunsu.engine.custom.rules import SymbolicZero
from sunsu.engine.dispatch.arrays import OTHER_TYPES
from sunsu.engine.primitives.shape import move_axis
from sunsu.engine.transforms.functions import Function
from sunsu.engine.transforms.jvp import JVPTrace
from sunsu.engine.transforms.linear import dense


class HiPrim:
    """An operation. A subclass sets `in_avals`, `out_aval` and `params`, and defines `expand`.

    Each of the other methods is optional. Without it, the transformation applies to `expand`.
    """

    in_avals: Sequence[PyTree]
    out_aval: PyTree
    params: dict[str, object]
    effects: frozenset[object] = frozenset()  # Only those that `expand` has take place.
    expand: Function
    jvp: Function
    lin: Function
    linearized: Function
    vjp_fwd: Function
    vjp_bwd: Function
    vjp_bwd_retval: Function
    transpose: Function
    batch: Function
    staging: Function

    def __init__(self) -> None:
        for name in ("in_avals", "out_aval", "params", "expand"):
            if not hasattr(self, name):
                raise AttributeError(f"{type(self).__name__} must set {name} before __init__.")
        vars(self).update(self.params)
        self.check(*self.in_avals)

    def check(self, *avals: PyTree) -> None:
        """A subclass may refuse the types of its arguments."""

    def __call__(self, *args: PyTree) -> PyTree:
        if current.trace is EAGER:
            return self.expand(*args)
        is_traced = is_staging() or any(isinstance(leaf, Tracer) for leaf in tree_leaves(args))
        if is_traced and hasattr(self, "staging"):  # With which one that mutates refuses a trace.
            return self.staging(current.trace, user_source(), *args)
        if not is_traced or holds_references(args):
            return self.expand(*args)
        is_forward = _has_jvp(self) and any(type(each) is JVPTrace for each in running_traces())
        if hasattr(self, "vjp_fwd") and not is_forward:
            return _with_vjp(self, args)
        return _with_jvp(self, args) if _has_jvp(self) else _applied(self, *args)


# Derivatives


def _lowered_like(operation: HiPrim, tangents: PyTree, primals: PyTreeDef) -> list[PyTree]:
    """The arrays of what a rule gave for one value. Their dtypes may differ, and so their type."""
    if tangents is None or isinstance(tangents, core.Zero):
        return [None] * primals.num_leaves
    leaves = tree_leaves(tangents, lambda node: isinstance(node, core.Zero))
    if len(leaves) != primals.num_leaves:
        raise NotImplementedError(
            f"{user_source()}: a rule of {type(operation).__name__} gave the tangent "
            f"{tree_structure(tangents)} for {primals}. Both must lower to as many arrays."
        )
    return [None if isinstance(each, core.Zero) else each for each in leaves]


def _has_jvp(operation: HiPrim) -> bool:
    return hasattr(operation, "jvp") or hasattr(operation, "lin")


def _by_jvp(operation: HiPrim, primals: PyTree, tangents: PyTree) -> tuple[PyTree, list[ArrayLike]]:
    """The result, and the arrays of its tangent."""
    jvp = getattr(type(operation), "jvp", derived.jvp_from_lin)
    result, tangent = jvp(operation, primals, tangents)
    leaves, tree = tree_flatten(result)
    pairs = zip(leaves, _lowered_like(operation, tangent, tree))
    return result, [
        instantiate_zeros(Zero.from_primal_value(x)) if t is None else t for x, t in pairs
    ]


def _with_jvp(operation: HiPrim, args: tuple[PyTree, ...]) -> PyTree:
    function: custom_jvp[PyTree] = custom_jvp(lambda *args: _applied(operation, *args))

    def rule(primals: tuple[PyTree, ...], tangents: tuple[PyTree, ...]) -> tuple[PyTree, PyTree]:
        result, arrays = _by_jvp(operation, primals, tangents)
        return result, tree_structure(result).unflatten(arrays)

    function.defjvp(rule)
    return function(*args)


def _has_hitype(value: object) -> bool:
    return type(value) in OTHER_TYPES


def _with_vjp(operation: HiPrim, args: tuple[PyTree, ...]) -> PyTree:
    arrays, tree = tree_flatten(args)
    values, outline = tree_flatten(args, _has_hitype)
    parts = list(map(tree_structure, values))
    function: custom_vjp[PyTree] = custom_vjp(lambda *xs: _applied(operation, *tree.unflatten(xs)))

    def forward(*given: CustomVJPPrimal) -> PyTree:
        groups = core.cut(given, *(part.num_leaves for part in parts))[:-1]
        moves = [any(each.perturbed for each in group) for group in groups]
        primals = tree.unflatten(each.value for each in given)
        result, residuals, *rest = operation.vjp_fwd(outline.unflatten(moves), *primals)
        return result, ((residuals, *rest[1:]), moves)

    def backward(kept: PyTree, cotangent: PyTree) -> tuple[PyTree, ...]:
        (saved, moves), (leaves, result_tree) = kept, tree_flatten(cotangent)
        cotangent = result_tree.unflatten(
            dense(core.Zero(x.type)) if isinstance(x, SymbolicZero) else x for x in leaves
        )
        if hasattr(operation, "vjp_bwd"):
            pairs = zip(moves, tree_leaves(operation.in_avals), strict=True)
            sums = [(ValAccum if flag else NullAccum)(aval.to_ct_aval()) for flag, aval in pairs]
            operation.vjp_bwd(*saved, cotangent, *outline.unflatten(sums))
            found, trees = [x.freeze() if flag else None for flag, x in zip(moves, sums)], parts
        else:
            found, trees = operation.vjp_bwd_retval(*saved, cotangent), tree.children()
        pairs = zip(found, trees, strict=True)
        return tuple(each for pair in pairs for each in _lowered_like(operation, *pair))

    def tangents(primals: list[Array], moved: list[Tangent]) -> list[Array]:
        given = tree.unflatten(map(instantiate_zeros, moved))
        return list(map(core.as_array, _by_jvp(operation, tree.unflatten(primals), given)[1]))

    function.defvjp(forward, backward, symbolic_zeros=True)
    function._tangents = tangents if _has_jvp(operation) else None
    return function(*arrays)


# Batching and transposition


class _Use(NamedTuple):
    """An operation, and the structures of its arguments and its result."""

    operation: HiPrim
    arguments: PyTreeDef
    result: PyTreeDef


def _applied(operation: HiPrim, *args: PyTree) -> PyTree:
    """`expand`, as one equation if it has rules for that. They are written for whole values."""
    has_rules = hasattr(operation, "batch") or hasattr(operation, "transpose")
    types = tree_leaves((operation.in_avals, operation.out_aval))
    if not has_rules or not all(isinstance(each, core.ArrayType) for each in types):
        return operation.expand(*args)
    arrays, tree = flatten_operand(args, "args")
    name = type(operation).__name__
    traced = trace_body(operation.expand, tree.children(), types_of(arrays), name)
    use = _Use(operation, tree, traced.out_tree)
    return use.result.unflatten(hi_call(*traced.captured, *arrays, program=traced.program, use=use))


def _batch(axis: BatchAxis, batched: Flags, *args: Array, program: Program, use: _Use) -> Batched:
    count = len(args) - use.arguments.num_leaves
    if any(batched[:count]) or not hasattr(use.operation, "batch"):
        return call.rule("batch")(axis, batched, *args, program=program, name="expand")
    dims = use.arguments.unflatten(0 if flag else None for flag in batched[count:])
    result, axes = use.operation.batch(axis, use.arguments.unflatten(args[count:]), dims)
    arrays, _ = flatten_operand(result, "result")
    axes = broadcast_prefix(axes, result, lambda each: each is None)
    leading = [x if at is None else move_axis(x, at % x.ndim, 0) for x, at in zip(arrays, axes)]
    return leading, [at is not None for at in axes]


def _transpose(
    cotangents: list[Tangent], *args: Operand, program: Program, use: _Use
) -> Sequence[Tangent | None]:
    if not hasattr(use.operation, "transpose"):
        return call.rule("transpose")(cotangents, *args, program=program, name="expand")
    cotangent = use.result.unflatten(map(instantiate_zeros, cotangents))

    def rule(*operands: object) -> None:
        own = operands[len(args) - use.arguments.num_leaves :]
        use.operation.transpose(cotangent, *use.arguments.unflatten(own))

    return cotangents_by(rule, args)


hi_call = core.MultiPrimitive(
    "user.hijax",
    program_results,
    expand=apply_program,
    batch=_batch,
    transpose=_transpose,
    holds_programs=True,
)
