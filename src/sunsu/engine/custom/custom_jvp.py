"""`custom_jvp`: a function with a forward derivative of the user's own."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from sunsu.engine import core
from sunsu.engine.base.trees import tree_flatten, tree_leaves, tree_map
from sunsu.engine.core import Array, ArrayLike, Derived, PyTree, Tangent, Zero, user_source
from sunsu.engine.core.trace import EAGER, Tracer, current
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.custom.rules import (
    CustomFunction,
    Invocation,
    SymbolicZero,
    custom_call,
    for_rule,
    zero_from_primal,
)
from sunsu.engine.guards.callers import may_repeat_draws
from sunsu.engine.guards.rules import watched_rule
from sunsu.engine.primitives.elementwise import add_tangents, cast, stop_gradient
from sunsu.engine.transforms.functions import Function, function_name

Result = TypeVar("Result")

custom_jvp_call = custom_call("custom_jvp_call")


class custom_jvp(CustomFunction, Generic[Result]):  # noqa: N801
    """Decorate a function whose derivative `defjvp` or `defjvps` will give.

    Reverse mode transposes that rule, so it must be linear in the tangents. Arguments listed in
    `nondiff_argnums` or `nondiff_argnames` may be any Python values, and have no derivative.

    The rule gets a tuple of the arguments and one of their tangents, and returns the result and
    its tangent. A value to differentiate by must be an argument, not one that `fun` closes over.

    Example:
        >>> @sunsu.custom_jvp
        ... def rounded(x):
        ...     return jnp.round(x)
        >>> @rounded.defjvp
        ... def straight_through(primals, tangents):
        ...     return rounded(*primals), tangents[0]
        >>> print(*sunsu.value_and_grad(rounded)(1.7))
        2.0 1.0
    """

    jvp: Function | None = None
    symbolic_zeros = False

    def defjvp(self, jvp: Function, symbolic_zeros: bool = False) -> Function:
        """Set the rule `jvp(*nondiff_args, primals, tangents) -> (result, tangent)`.

        With `symbolic_zeros`, it gets a `SymbolicZero` for each tangent that is known to be zero.
        """
        self.jvp, self.symbolic_zeros = jvp, symbolic_zeros
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """Set one rule `(tangent, result, *primals) -> tangent` per argument, or None for zero."""
        if self.nondiff_argnums:
            raise TypeError("defjvps cannot be used with nondiff_argnums. Use defjvp.")

        def jvp(primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
            result, total = self(*primals), None
            for partial, tangent in zip(jvps, tangents):
                if partial and not all(isinstance(x, SymbolicZero) for x in tree_leaves(tangent)):
                    term = partial(tree_map(_dense, tangent), result, *primals)
                    total = term if total is None else tree_map(_add, total, term)
            return result, zero_from_primal(result, True) if total is None else total

        self.defjvp(jvp, symbolic_zeros=True)

    @short_tracebacks
    def __call__(self, *args: PyTree, **kwargs: PyTree) -> PyTree:
        if self.jvp is None:
            raise AttributeError(
                f"No JVP defined for custom_jvp function {function_name(self.fun)}: call its "
                "defjvp first."
            )
        args = self.positional(args, kwargs)
        if current.trace is EAGER:
            return self.fun(*args)
        call = Invocation(self, args)
        call.static = list(map(_detached, call.static))
        jvp, symbolic_zeros = self.jvp, self.symbolic_zeros
        watched = watched_rule(jvp, call.name)

        @may_repeat_draws
        def rule(primals: Sequence[Array], tangents: Sequence[Tangent]) -> Derived:
            given = call.in_tree.unflatten([for_rule(each, symbolic_zeros) for each in tangents])
            pair = watched(*call.static, call.in_tree.unflatten(primals), given)
            result, tangent = call.pair(pair, jvp, "(result, tangent)")
            outputs = call.outputs(result)
            return outputs, _checked_tangents(call, outputs, tangent)

        return call.run(custom_jvp_call, rule, jvp)


def _dense(tangent: object) -> object:
    return for_rule(Zero(tangent.type), False) if isinstance(tangent, SymbolicZero) else tangent


def _add(first: ArrayLike, second: ArrayLike) -> Tangent:
    return add_tangents(core.as_array(first), core.as_array(second))


def _detached(value: PyTree) -> PyTree:
    """An argument that has no derivative, with the tangents of any tracers in it dropped."""
    if not any(isinstance(leaf, Tracer) for leaf in tree_leaves(value)):
        return value
    return tree_map(lambda leaf: stop_gradient(leaf) if isinstance(leaf, Tracer) else leaf, value)


def _checked_tangents(call: Invocation, outputs: Sequence[Array], tangent: PyTree) -> list[Tangent]:
    leaves, tree = tree_flatten(tangent)
    if tree != call.out_tree:
        raise TypeError(
            f"{user_source()}: the JVP rule of {call.name} must produce primal and tangent outputs "
            f"with equal pytree structures, but they are {call.out_tree} and {tree}."
        )
    tangents: list[Tangent] = []
    for output, leaf in zip(outputs, leaves):
        expected = output.type.tangent()
        if expected.kind == "0":
            tangents.append(Zero(expected))
            continue
        is_zero = isinstance(leaf, SymbolicZero)
        found = Zero(expected.with_shape(leaf.shape)) if is_zero else core.as_array(leaf)
        yields = found.type.weak and found.type.kind == expected.kind
        if yields and isinstance(found, Array) and found.dtype != expected.dtype:
            found = cast(found, expected.dtype, expected.weak)
        if not found.type.matches(expected):
            raise TypeError(
                f"{user_source()}: the JVP rule of {call.name} must produce primal and tangent "
                f"outputs with matching shapes and dtypes, but they are {output.type} and "
                f"{found.type}."
            )
        tangents.append(found)
    return tangents
