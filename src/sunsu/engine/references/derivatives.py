"""Derivatives with respect to references, and gradients that are added to references."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sunsu.engine import core
from sunsu.engine.base.trees import register_dataclass, register_static, tree_flatten, tree_leaves
from sunsu.engine.core import PyTree, user_source
from sunsu.engine.references.cells import Indexed
from sunsu.engine.references.lending import Loan
from sunsu.engine.transforms.derivatives import jvp, vjp
from sunsu.engine.transforms.functions import Function, wraps
from sunsu.engine.transforms.linear import Pullback, dense


@dataclass(frozen=True)
class GradValue:
    """For `with_refs`: return this gradient, as a pullback normally does."""


@dataclass(frozen=True)
class DontWant:
    """For `with_refs`: leave this gradient out."""


@register_static
@dataclass(frozen=True)
class GradRef:
    """What a pullback returns in place of a gradient that it added to a reference."""


@register_static
@dataclass(frozen=True)
class DidntWant:
    """What a pullback returns in place of a gradient that was left out."""


def _with_contents(loan: Loan, has_aux: bool) -> Function:
    """The function on arrays, which gives `(result, contents)`, and then any extra result."""

    def run(*args: PyTree) -> PyTree:
        result, contents = loan.run(args, {})
        if not has_aux:
            return result, contents
        result, aux = result
        return (result, contents), aux

    return wraps(loan.function, run)


def jvp_lending(
    function: Function, primals: PyTree, tangents: PyTree, has_aux: bool
) -> tuple[PyTree, ...]:
    """`jvp`, where the tangent of a reference is another reference."""
    loan, moving = Loan(function, primals, {}), Loan(function, tangents, {})
    if loan.positions != moving.positions:
        raise TypeError(f"{user_source()}: in jvp, a reference needs a reference as its tangent.")
    run = _with_contents(loan, has_aux)
    (result, contents), (tangent, changes), *aux = jvp(run, loan.args, moving.args, has_aux)
    loan.repay(contents)
    moving.written = [a and x.dtype == y.dtype for a, x, y in zip(loan.written, contents, changes)]
    moving.repay(changes)
    return result, tangent, *aux


@dataclass
class ReferencePullback:
    """What `vjp` returns if the arguments at these `positions`, among the leaves, are references.

    `pullback` takes the cotangents of the result, and of what the references held in the end.
    """

    pullback: Pullback
    positions: tuple[int, ...]

    def __call__(self, cotangent: PyTree) -> PyTree:
        count = self.pullback.in_tree.num_leaves
        return self.with_refs(*self.pullback.in_tree.unflatten([GradValue()] * count))(cotangent)

    def with_refs(self, *targets: PyTree) -> Callable[[PyTree], PyTree]:
        """As for any pullback. The gradient of a reference must go to a reference."""
        return accumulating(self.pullback, targets, self.positions)


register_dataclass(ReferencePullback, ["pullback"], ["positions"])


def vjp_lending(function: Function, primals: PyTree, has_aux: bool) -> tuple[PyTree, ...]:
    """`vjp`, with references among the `primals`."""
    loan = Loan(function, primals, {})
    run = _with_contents(loan, has_aux)
    (result, contents), pullback, *aux = vjp(run, *loan.args, has_aux=has_aux)
    loan.repay(contents)
    return result, ReferencePullback(pullback, tuple(loan.positions)), *aux


def accumulating(
    pullback: Pullback, targets: Sequence[PyTree], lent: Sequence[int] = ()
) -> Callable[[PyTree], PyTree]:
    """`pullback.with_refs(*targets)`. The leaves at the positions `lent` were references.

    The target of one of those holds the cotangent of its last contents, and gets that of its first.
    """
    leaves, tree = tree_flatten(tuple(targets))
    kinds = (Indexed, GradValue, DontWant)
    if tree != pullback.in_tree or not all(isinstance(leaf, kinds) for leaf in leaves):
        raise ValueError(
            f"{user_source()}: with_refs takes a reference, GradValue() or DontWant() for each "
            f"leaf of the arguments, {pullback.in_tree}, but got {targets!r:.200}."
        )
    if any(isinstance(leaves[position], GradValue) for position in lent):
        raise ValueError(
            f"{user_source()}: the gradient of a reference must be accumulated into a ref. Call "
            "pullback.with_refs(gradient_ref, ...)(cotangent)."
        )

    def last(position: int) -> PyTree:
        target, type = leaves[position], pullback.linear.input_types[position]
        return target.load() if isinstance(target, Indexed) else dense(core.Zero(type))

    def pull(cotangent: PyTree) -> PyTree:
        found = tree_leaves(pullback((cotangent, list(map(last, lent))) if lent else cotangent))
        for position, (target, gradient) in enumerate(zip(leaves, found, strict=True)):
            if isinstance(target, DontWant):
                found[position] = DidntWant()
            elif isinstance(target, Indexed):
                found[position] = GradRef()
                if core.type_of(gradient).kind != "0":
                    target.update(..., gradient, "set" if position in lent else "add")
        return tree.unflatten(found)

    return pull
