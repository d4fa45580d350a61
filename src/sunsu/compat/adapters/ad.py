"""`jax.interpreters.ad`: derivative rules for the user's primitives."""

import functools
from collections.abc import Sequence
from typing import Any

from sunsu.compat.adapters.primitive import Primitive, RuleTable, TraceHandle
from sunsu.engine import core
from sunsu.engine.base.trees import register_pytree_node
from sunsu.engine.core import Array, ArrayType, Placeholder, Rule, as_array, type_of, user_source
from sunsu.engine.primitives import elementwise
from sunsu.engine.transforms.jvp import JVPTrace, JVPTracer
from sunsu.engine.transforms.linear import dense

__all__ = [
    "JVPTrace", "JVPTracer", "UndefinedPrimal", "Zero", "add_jaxvals", "add_tangents",
    "defbilinear", "defjvp", "defjvp2", "deflinear", "deflinear2", "instantiate_zeros",
    "is_undefined_primal", "primitive_jvps", "primitive_transposes", "zeros_like_aval",
]  # fmt: skip

# Libraries compare this with `find_top_trace`, to learn whether a value has a tangent.
JVPTracer._trace = property(lambda tracer: TraceHandle(tracer.owner))  # type: ignore[attr-defined]


class Zero(core.Zero):
    """A tangent or cotangent that is known to be zero. It is a pytree with no leaves."""

    __slots__ = ()


class UndefinedPrimal(Placeholder):
    """An operand whose cotangent a transpose rule is asked for. It is a pytree with no leaves."""

    __slots__ = ()


register_pytree_node(Zero, lambda x: ((), x.type), lambda type, _: Zero(type))
register_pytree_node(UndefinedPrimal, lambda x: ((), x.type), lambda type, _: UndefinedPrimal(type))


def is_undefined_primal(x: Any) -> bool:
    """Whether a transpose rule must give a cotangent for this operand."""
    return isinstance(x, UndefinedPrimal)


def zeros_like_aval(aval: ArrayType) -> Any:
    """Zeros of this type."""
    return dense(core.Zero(aval))


def instantiate_zeros(tangent: Any) -> Any:
    """`tangent` as an array, even if it is a `Zero`."""
    return dense(tangent) if isinstance(tangent, core.Zero) else tangent


def add_tangents(x: Any, y: Any) -> Any:
    """The sum of two tangents, of which either may be a `Zero`."""
    if isinstance(x, Zero) or isinstance(y, Zero):
        return y if isinstance(x, Zero) else x
    return elementwise.add(x, y)


add_jaxvals = add_tangents


def _for_rule(value: Any) -> Any:
    if isinstance(value, core.Linear):
        return UndefinedPrimal(value.type)
    return Zero(value.type) if isinstance(value, core.Zero) else value


def _from_rule(primitive: Primitive, tangent: Any, value: ArrayType) -> Any:
    """What a rule gave as the tangent or cotangent of a value of this type."""
    expected = value.tangent()
    if tangent is None or tangent is Zero or isinstance(tangent, core.Zero) or expected.kind == "0":
        return core.Zero(expected)
    found = as_array(tangent)
    if found.shape != expected.shape or not (found.weak_type or found.dtype == expected.dtype):
        raise TypeError(
            f"{user_source()}: a derivative rule of '{primitive.name}' gave {found.type} for a "
            f"value of type {value}. The two must have the same shape and dtype."
        )
    return found if found.dtype == expected.dtype else elementwise.cast(found, expected.dtype)


def _jvp_rule(primitive: Primitive, rule: Rule) -> Rule:
    def jvp(primals: Sequence[Array], tangents: Sequence[Any], /, **params: Any) -> Any:
        results, found = rule(tuple(primals), tuple(map(_for_rule, tangents)), **params)
        results = primitive.arrays(results)
        pairs = zip(primitive.listed(found), results, strict=True)
        return results, [_from_rule(primitive, each, result.type) for each, result in pairs]

    return jvp


def _transpose_rule(primitive: Primitive, rule: Rule) -> Rule:
    def transpose(cotangents: Sequence[Any], /, *operands: Any, **params: Any) -> list[Any]:
        given = primitive.unlisted(list(map(_for_rule, cotangents)))
        found = rule(given, *map(_for_rule, operands), **params)
        if found is Zero:
            return [None] * len(operands)
        return [
            _from_rule(primitive, each, operand.type) if isinstance(operand, core.Linear) else None
            for each, operand in zip(found, operands, strict=True)
        ]

    return transpose


primitive_jvps = RuleTable("jvp", _jvp_rule)
primitive_transposes = RuleTable("transpose", _transpose_rule)


def defjvp2(primitive: Primitive, *partials: Rule | None) -> None:
    """Set one rule `(tangent, result, *primals) -> tangent` per operand, or None for zero."""

    def jvp(primals: Sequence[Array], tangents: Sequence[Any], /, **params: Any) -> Any:
        result = primitive.bind(*primals, **params)
        terms = [
            partial(tangent, result, *primals, **params)
            for partial, tangent in zip(partials, tangents)
            if partial is not None and not isinstance(tangent, Zero)
        ]
        return result, functools.reduce(add_tangents, terms, Zero(type_of(result).tangent()))

    primitive_jvps[primitive] = jvp


def defjvp(primitive: Primitive, *partials: Rule | None) -> None:
    """Set one rule `(tangent, *primals) -> tangent` per operand, or None for zero."""

    def without_result(partial: Rule) -> Rule:
        return lambda tangent, result, *primals, **params: partial(tangent, *primals, **params)

    defjvp2(primitive, *(partial and without_result(partial) for partial in partials))


def deflinear2(primitive: Primitive, transpose_rule: Rule) -> None:
    """Declare a primitive linear, with the rule `(cotangent, *operands) -> cotangents`."""

    def jvp(primals: Sequence[Array], tangents: Sequence[Any], /, **params: Any) -> Any:
        result = primitive.bind(*primals, **params)
        return result, primitive.bind(*map(instantiate_zeros, tangents), **params)

    primitive_jvps[primitive], primitive_transposes[primitive] = jvp, transpose_rule


def deflinear(primitive: Primitive, transpose_rule: Rule) -> None:
    """Declare a primitive linear, with the rule `(cotangent) -> cotangents`."""
    deflinear2(primitive, lambda cotangent, *_, **params: transpose_rule(cotangent, **params))


def defbilinear(primitive: Primitive, lhs_rule: Rule, rhs_rule: Rule) -> None:
    """Declare a primitive linear in each of two operands. A rule takes `(cotangent, x, y)`."""

    def transpose(cotangent: Array, x: Any, y: Any, /, **params: Any) -> Any:
        if is_undefined_primal(x):
            return lhs_rule(cotangent, x, y, **params), None
        return None, rhs_rule(cotangent, x, y, **params)

    defjvp(
        primitive,
        lambda tangent, x, y, **params: primitive.bind(tangent, y, **params),
        lambda tangent, x, y, **params: primitive.bind(x, tangent, **params),
    )
    primitive_transposes[primitive] = transpose
