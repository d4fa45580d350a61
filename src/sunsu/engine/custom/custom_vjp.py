"""`custom_vjp`: a function with a reverse derivative of the user's own.

It is a `custom_jvp` whose rule runs `fwd`, and leaves a `custom_linear` that transposes to `bwd`.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from sunsu.engine.base import errors
from sunsu.engine.base.trees import PyTreeDef, broadcast_prefix, tree_flatten, tree_leaves, tree_map
from sunsu.engine.control.bodies import types_of
from sunsu.engine.core import Array, ArrayLike, ArrayType, PyTree, Zero, as_array, cut, user_source
from sunsu.engine.core.array import library
from sunsu.engine.core.rules import Derived, Flags, Tangent
from sunsu.engine.core.trace import EAGER, Tracer, current
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.custom.custom_linear import Transpose, custom_linear
from sunsu.engine.custom.optional_residuals import with_optional_residuals
from sunsu.engine.custom.replicas import summing_once
from sunsu.engine.custom.rules import (
    CustomFunction,
    Invocation,
    SymbolicZero,
    custom_call,
    for_rule,
)
from sunsu.engine.guards.callers import may_repeat_draws
from sunsu.engine.guards.rules import watched_rule
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.elementwise import cast
from sunsu.engine.transforms.batch import BatchTracer
from sunsu.engine.transforms.flags import arrays_among, merge, nonzero, partition, pick, with_zeros
from sunsu.engine.transforms.functions import Function, function_name

Result = TypeVar("Result")

custom_vjp_call = custom_call("custom_vjp_call")


@dataclass
class CustomVJPPrimal:
    """What `fwd` gets for each array with `symbolic_zeros`: it, and whether it has a tangent."""

    value: Array
    perturbed: bool


def custom_vjp_primal_tree_values(tree: PyTree) -> PyTree:
    """A pytree of `CustomVJPPrimal`, with each replaced by its value."""
    return tree_map(lambda leaf: leaf.value, tree)


class custom_vjp(CustomFunction, Generic[Result]):  # noqa: N801
    """Decorate a function whose reverse derivative `defvjp` will give. It has no forward one.

    Arguments listed in `nondiff_argnums` or `nondiff_argnames` may be any Python values but
    traced arrays. For an array without a derivative, let `bwd` return None.

    `fwd` returns the result and whatever `bwd` needs. `bwd` gets that and the result's cotangent,
    and returns a tuple with a cotangent for each argument, even if there is only one.

    Example:
        >>> @sunsu.custom_vjp
        ... def clip_gradient(x):
        ...     return x
        >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, slope: (jnp.clip(slope, -1, 1),))
        >>> print(sunsu.grad(lambda x: 5 * clip_gradient(x))(2.0))
        1.0
    """

    fwd: Function | None = None
    bwd: Function | None = None
    symbolic_zeros = optimize_remat = False
    _tangents: Function | None = None  # `hijax` has a forward rule too, from flat lists to one.

    def defvjp(
        self,
        fwd: Function,
        bwd: Function,
        symbolic_zeros: bool = False,
        optimize_remat: bool = False,
    ) -> None:
        """Set the two halves of the rule.

        Args:
            fwd: `(*args) -> (result, residuals)`.
            bwd: `(*nondiff_args, residuals, cotangent) -> tuple`, with a cotangent or None for
                each of the other arguments.
            symbolic_zeros: give `fwd` a `CustomVJPPrimal` for each array, and `bwd` a
                `SymbolicZero` for each cotangent that is known to be zero.
            optimize_remat: call the function in place of `fwd` where no residual is used, as in
                the first pass of a `checkpoint`.
        """
        self.fwd, self.bwd, self.symbolic_zeros = fwd, bwd, symbolic_zeros
        self.optimize_remat = optimize_remat

    @short_tracebacks
    def __call__(self, *args: PyTree, **kwargs: PyTree) -> PyTree:
        if self.fwd is None or self.bwd is None:
            raise AttributeError(
                f"No VJP defined for custom_vjp function {function_name(self.fun)}: call its "
                "defvjp first."
            )
        args = self.positional(args, kwargs)
        if current.trace is EAGER:
            return self.fun(*args)
        call = Invocation(self, args)
        if any(isinstance(leaf, Tracer) for leaf in tree_leaves(call.static)):
            raise errors.UnexpectedTracerError(
                f"{user_source()}: a traced array is among the nondiff_argnums of {call.name}. "
                "Make it an ordinary argument, and return None for it from the backward rule."
            )
        fwd, bwd = watched_rule(self.fwd, call.name), watched_rule(self.bwd, call.name)
        rule = _Rule(call, fwd, bwd, self.symbolic_zeros, self.optimize_remat, self._tangents)
        return call.run(custom_vjp_call, rule.forward, self.fwd, self.bwd)


class _Saved(NamedTuple):
    """What `fwd` keeps for `bwd`, without the arrays."""

    tree: PyTreeDef
    is_array: Sequence[bool]
    others: Sequence[object]


@dataclass(frozen=True)
class _Rule:
    """The user's `fwd` and `bwd`, over flat lists."""

    call: Invocation
    fwd: Function
    bwd: Function
    symbolic_zeros: bool
    optimize_remat: bool
    tangents: Function | None

    def forward(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Derived:
        given = nonzero(tangents)
        outputs, residuals, transpose = summing_once(
            lambda primals: self._linearised(primals, given), primals, given
        )
        found = custom_linear(*residuals, *arrays_among(tangents), transpose=transpose)
        inexact = [x.type.kind in "fc" for x in outputs]
        return outputs, with_zeros(inexact, found, types_of(outputs))

    def _linearised(
        self, primals: Sequence[Array], given: Flags
    ) -> tuple[list[Array], list[Array], Transpose]:
        call = self.call
        kept: list[_Saved] = []

        def run(*primals: Array) -> list[Array]:
            args = list(map(CustomVJPPrimal, primals, given)) if self.symbolic_zeros else primals
            pair = self.fwd(*call.all_arguments(args))
            result, saved = call.pair(pair, self.fwd, "(result, residuals)")
            if call.references:
                saved = library.references.pinned(saved)
            leaves, tree = tree_flatten(saved)
            is_array = [isinstance(leaf, Array) for leaf in leaves]
            others, residuals = partition(is_array, leaves)
            kept.append(_Saved(tree, is_array, others))
            return call.outputs(result) + residuals

        if self.optimize_remat:
            results = with_optional_residuals(run, call.function, primals)
        else:
            results = run(*primals)
        (outputs, residuals), [static] = cut(results, len(call.out_types)), kept
        residuals += _batch_markers(outputs, [*residuals, *pick(given, primals)])  # Never read.
        in_types, out_types = ([x.type.tangent() for x in each] for each in (primals, outputs))
        inexact = tuple(each.kind in "fc" for each in out_types)
        zeros = [Zero(each) for each in out_types if each.kind not in "fc"]

        def pull(residuals: Sequence[Array], cotangents: Sequence[Tangent]) -> list[Tangent]:
            saved = static.tree.unflatten(merge(static.is_array, static.others, residuals))
            return self.backward(saved, merge(inexact, zeros, cotangents), in_types, given)

        transpose = Transpose(call.name, pull, len(residuals), pick(inexact, out_types))
        if (rule := self.tangents) is None:
            return outputs, residuals, transpose

        def push(*args: Array) -> list[Array]:
            _, values, moved = cut(args, len(residuals), len(in_types))
            return pick(inexact, rule(values, with_zeros(given, moved, in_types)))

        both = transpose._replace(residual_count=len(residuals) + len(primals), push=push)
        return outputs, [*residuals, *primals], both

    @may_repeat_draws
    def backward(
        self,
        saved: PyTree,
        cotangents: Sequence[Tangent],
        types: Sequence[ArrayType],
        wanted: Flags,
    ) -> list[Tangent]:
        call = self.call
        assert call.out_tree is not None
        cotangent = call.out_tree.unflatten([for_rule(x, self.symbolic_zeros) for x in cotangents])
        leaves = self._leaves(self.bwd(*call.static, saved, cotangent))
        found: list[Tangent] = []
        for position in pick(wanted, range(len(types))):
            leaf, expected = leaves[position], types[position]
            if leaf is None:
                found.append(Zero(expected))
                continue
            given = leaf if isinstance(leaf, SymbolicZero) else as_array(leaf)
            if given.shape != expected.shape:
                raise ValueError(
                    f"{user_source()}: the backward rule of {call.name} must produce cotangents "
                    f"with the shapes of the arguments, but gave {given.type} for "
                    f"{call.describe(position)}, which is {expected}."
                )
            if isinstance(given, SymbolicZero) or given.type.kind == "0":
                found.append(Zero(expected))
            else:
                found.append(
                    given if given.dtype == expected.dtype else cast(given, expected.dtype)
                )
        return found

    def _leaves(self, results: PyTree) -> list[ArrayLike | SymbolicZero | None]:
        """One item for each leaf of the arguments. An item stands for all the leaves below it."""
        tree = self.call.in_tree
        if isinstance(results, tuple | list):
            with contextlib.suppress(ValueError):
                marks = [object() for _ in range(tree.num_leaves)]
                full = tree.unflatten(marks)
                found = broadcast_prefix(tuple(results), full, lambda node: node is None)
                if self.call.references:  # Each is one leaf of `full`, and has no cotangent.
                    return list(map(dict(zip(tree_leaves(full), found)).get, marks))
                return found
        raise TypeError(
            f"{user_source()}: the backward rule of {self.call.name} must produce a tuple with "
            f"one cotangent for each argument, structured as {tree}, but gave "
            f"{tree_flatten(results)[1]}. For one argument, write `return (cotangent,)`."
        )


def _maps_over(x: Array) -> set[object]:
    """The tags of the vmaps for which `x` is batched."""
    return {x.owner.tag, *_maps_over(x.stacked)} if isinstance(x, BatchTracer) else set()


def _batch_markers(outputs: Sequence[Array], operands: Sequence[Array]) -> list[Array]:
    """Empty residuals, for outputs that are batched where none of the `operands` is.

    Each example then has its own call of `bwd`, which need not be linear, even if the examples
    share all the other residuals and the tangents.
    """
    covered = set[object]().union(*map(_maps_over, operands))
    apart = [x for x in outputs if x.type.kind in "fc" and not _maps_over(x) <= covered]
    return [shape.slice_axis(shape.expand_dims(x, [0]), 0, 0, 0) for x in apart]
