"""`jax.experimental.hijax`: types that are made of arrays, and operations on their values.

JAX keeps such a value whole while it traces, and lowers it to arrays before it compiles. Here it is
lowered wherever it enters a transformation and raised again inside, which is what a pytree node is.
An operation is its `expand` method, with its own derivative rules as custom ones.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sunsu.compat.dialect.ad import Zero, instantiate_zeros, is_undefined_primal
from sunsu.compat.dialect.core import AbstractValue, ShapedArray
from sunsu.engine.base.trees import (
    PyTreeDef,
    register_pytree_node,
    tree_flatten,
    tree_leaves,
    tree_structure,
)
from sunsu.engine.core import EAGER, PyTree, Tracer, current, user_source
from sunsu.engine.core.references import AbstractRef, holds_references
from sunsu.engine.core.staging import is_staging
from sunsu.engine.core.trace import running_traces
from sunsu.engine.custom.custom_jvp import custom_jvp
from sunsu.engine.custom.custom_vjp import custom_vjp
from sunsu.engine.dispatch.arrays import OTHER_TYPES
from sunsu.engine.transforms.functions import Function
from sunsu.engine.transforms.jvp import JVPTrace

__all__ = [
    "AbstractRef", "AbstractValue", "HiPrim", "HiType", "ShapedArray", "VJPHiPrimitive", "Zero",
    "aval_method", "aval_property", "instantiate_zeros", "is_undefined_primal", "register_hitype",
]  # fmt: skip


class HiType:
    """A hashable type whose values lower to arrays. Their tangents must lower in the same way."""

    def lo_ty(self) -> list[AbstractValue]:
        """The types of the arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define lo_ty.")

    def lower_val(self, value: PyTree) -> list[PyTree]:
        """The arrays of a value."""
        raise NotImplementedError(f"{type(self).__name__} must define lower_val.")

    def raise_val(self, *arrays: PyTree) -> PyTree:
        """The value of these arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define raise_val.")


class aval_property(NamedTuple):  # noqa: N801
    """A property of a type's tracers. None is made, so the value's own property serves."""

    fget: Function


class aval_method(NamedTuple):  # noqa: N801
    """A method of a type's tracers. None is made, so the value's own method serves."""

    fun: Function


def register_hitype(val_cls: type, typeof_fn: Callable[[PyTree], HiType]) -> None:
    """Let instances of a class enter transformations. `typeof_fn` gives the type of one."""

    def lowered(value: PyTree) -> tuple[list[PyTree], HiType]:
        found = typeof_fn(value)
        return found.lower_val(value), found

    register_pytree_node(val_cls, lowered, lambda found, arrays: found.raise_val(*arrays))
    OTHER_TYPES[val_cls] = typeof_fn


class HiPrim:
    """An operation. A subclass sets `in_avals`, `out_aval` and `params`, and defines `expand`.

    For derivatives other than those of `expand` it defines `jvp`, or `vjp_fwd` and
    `vjp_bwd_retval`, or all three. `vmap` always maps `expand` and those rules.
    """

    in_avals: Sequence[PyTree]
    out_aval: PyTree
    params: dict[str, object]
    expand: Function
    jvp: Function
    vjp_fwd: Function
    vjp_bwd_retval: Function
    staging: Function

    def __init__(self) -> None:
        for name in ("in_avals", "out_aval", "params", "expand"):
            if not hasattr(self, name):
                raise AttributeError(f"{type(self).__name__} must set {name} before __init__.")
        for name in ("vjp_bwd", "lin"):
            if hasattr(self, name) and not hasattr(self, "vjp_bwd_retval"):
                raise NotImplementedError(
                    f"{type(self).__name__}.{name} is not supported. Define vjp_fwd and "
                    "vjp_bwd_retval."
                )
        vars(self).update(self.params)

    def __call__(self, *args: PyTree) -> PyTree:
        if current.trace is EAGER:
            return self.expand(*args)
        is_traced = is_staging() or any(isinstance(leaf, Tracer) for leaf in tree_leaves(args))
        if is_traced and hasattr(self, "staging"):  # With which one that mutates refuses a trace.
            return self.staging(current.trace, user_source(), *args)
        if not is_traced or holds_references(args):
            return self.expand(*args)
        is_forward = any(type(trace) is JVPTrace for trace in running_traces())
        if hasattr(self, "vjp_fwd") and not (is_forward and hasattr(self, "jvp")):
            return _with_vjp(self, args)
        return _with_jvp(self, args) if hasattr(self, "jvp") else self.expand(*args)


VJPHiPrimitive = HiPrim  # Its name until JAX 0.11.1.


def _lowered_like(operation: HiPrim, tangents: PyTree, primals: PyTreeDef) -> list[PyTree]:
    """The arrays of what a rule gave for one value. Their dtypes may differ, and so their type."""
    leaves = [None] * primals.num_leaves if tangents is None else tree_leaves(tangents)
    if len(leaves) != primals.num_leaves:
        raise NotImplementedError(
            f"{user_source()}: a rule of {type(operation).__name__} gave the tangent "
            f"{tree_structure(tangents)} for {primals}. Both must lower to as many arrays."
        )
    return [None if each is None else instantiate_zeros(each) for each in leaves]


def _with_jvp(operation: HiPrim, args: tuple[PyTree, ...]) -> PyTree:
    function: custom_jvp[PyTree] = custom_jvp(operation.expand)

    def rule(primals: tuple[PyTree, ...], tangents: tuple[PyTree, ...]) -> tuple[PyTree, PyTree]:
        result, tangent = operation.jvp(primals, tangents)
        tree = tree_structure(result)
        return result, tree.unflatten(_lowered_like(operation, tangent, tree))

    function.defjvp(rule)
    return function(*args)


def _with_vjp(operation: HiPrim, args: tuple[PyTree, ...]) -> PyTree:
    arrays, tree = tree_flatten(args)
    function: custom_vjp[PyTree] = custom_vjp(lambda *xs: operation.expand(*tree.unflatten(xs)))

    def forward(*arrays: PyTree) -> PyTree:
        return operation.vjp_fwd((True,) * len(tree.children()), *tree.unflatten(arrays))

    def backward(residuals: PyTree, cotangent: PyTree) -> tuple[PyTree, ...]:
        found: Iterable[PyTree] = operation.vjp_bwd_retval(residuals, cotangent)
        pairs = zip(found, tree.children(), strict=True)
        return tuple(each for pair in pairs for each in _lowered_like(operation, *pair))

    function.defvjp(forward, backward)
    return function(*arrays)
