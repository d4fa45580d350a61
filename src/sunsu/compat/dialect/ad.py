"""`jax.interpreters.ad`: derivative rules for primitives, and derivatives of jaxprs."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sunsu.compat.dialect.rules import RuleTable
from sunsu.compat.dialect.traces import TraceHandle
from sunsu.engine import core
from sunsu.engine.base.trees import register_pytree_node
from sunsu.engine.core import Array, ArrayLike, Operand, PyTree, Rule, Tangent, user_source
from sunsu.engine.core.types import ArrayType, Placeholder
from sunsu.engine.primitives import elementwise, shape
from sunsu.engine.primitives.reductions import sum_over
from sunsu.engine.transforms.flags import merge, partition
from sunsu.engine.transforms.jvp import JVPTrace, JVPTracer, jvp_flat, jvp_program
from sunsu.engine.transforms.linear import dense
from sunsu.engine.transforms.split import SplitTrace
from sunsu.engine.transforms.transpose import backward
from sunsu.lax.primitives import add_jaxvals_p
from sunsu.lax.primitives.groups import FlatTree, flatten, pack
from sunsu.lax.primitives.jaxprs import Jaxpr, flags_for
from sunsu.lax.primitives.vocabulary import BuiltIn, Primitive, show

__all__ = ["JVPTrace", "JVPTracer", "add_jaxvals_p"]

# Libraries compare this with `find_top_trace`, to learn whether a value has a tangent.
JVPTracer._trace = property(lambda tracer: TraceHandle(tracer.owner))  # type: ignore[attr-defined]


class Zero(core.Zero):
    """A tangent or cotangent that is known to be zero. It is a pytree with no leaves."""

    __slots__ = ()

    @staticmethod
    def from_primal_value(val: ArrayLike) -> "Zero":
        return Zero(core.type_of(val).tangent())


class UndefinedPrimal(Placeholder):
    """An operand whose cotangent a transpose rule is asked for. It is a pytree with no leaves."""

    __slots__ = ()


register_pytree_node(Zero, lambda x: ((), x.type), lambda type, _: Zero(type))
register_pytree_node(UndefinedPrimal, lambda x: ((), x.type), lambda type, _: UndefinedPrimal(type))


def is_undefined_primal(x: object) -> bool:
    """Whether a transpose rule must give a cotangent for this operand."""
    return isinstance(x, UndefinedPrimal)


def zeros_like_aval(aval: ArrayType) -> ArrayLike:
    """Zeros of this type."""
    return dense(core.Zero(aval))


def instantiate_zeros(tangent: ArrayLike | core.Zero) -> ArrayLike:
    """`tangent` as an array, even if it is a `Zero`."""
    return dense(tangent) if isinstance(tangent, core.Zero) else tangent


def add_tangents(x: Tangent, y: Tangent) -> Tangent:
    """The sum of two tangents, of which either may be a `Zero`."""
    if isinstance(x, Zero) or isinstance(y, Zero):
        return y if isinstance(x, Zero) else x
    return elementwise.add(x, y)


add_jaxvals, instantiate = add_tangents, instantiate_zeros


def _for_rule(value: Tangent | Operand | None) -> object:
    if isinstance(value, core.Linear):
        return UndefinedPrimal(value.type)
    return Zero(value.type) if isinstance(value, core.Zero) else value


def from_rule(primitive: object, tangent: object, value: ArrayType) -> Tangent:
    """What a rule gave as the tangent or cotangent of a value of this type."""
    expected = value.tangent()
    if tangent is None or tangent is Zero or isinstance(tangent, core.Zero) or expected.kind == "0":
        return core.Zero(expected)
    found = core.as_array(tangent)
    if found.shape != expected.shape or not (found.weak_type or found.dtype == expected.dtype):
        raise TypeError(
            f"{user_source()}: a derivative rule of '{primitive}' gave {found.type} for a "
            f"value of type {value}. The two must have the same shape and dtype."
        )
    return found if found.dtype == expected.dtype else elementwise.cast(found, expected.dtype)


def _full(value: Tangent | Operand, full: core.Shape) -> Tangent | Operand:
    if isinstance(value, Array):
        return shape.broadcast_to(value, full)
    return (core.Zero if isinstance(value, core.Zero) else core.Linear)(value.type.with_shape(full))


def _as_jax_gives(
    primitive: Primitive, groups: Sequence[Sequence[Any]], params: core.Params
) -> tuple[list[tuple[Any, ...]], core.Params]:
    """Operands and parameters for a rule. Those of a built-in elementwise one get one shape."""
    if isinstance(primitive, BuiltIn) and primitive.core is not None:
        full = np.broadcast_shapes(*(each.shape for each in groups[0]))
        groups = [[_full(each, full) for each in group] for group in groups]
        params = show(primitive.core, groups[0], params).params
    return [tuple(map(_for_rule, group)) for group in groups], params


def _jvp_rule(primitive: Primitive, rule: Rule) -> Rule:
    def jvp(primals: Sequence[Array], tangents: Sequence[Tangent], /, **params: object) -> object:
        given, params = _as_jax_gives(primitive, [primals, tangents], params)
        results, found = rule(*given, **params)
        results = primitive.arrays(results)
        pairs = zip(primitive.listed(found), results, strict=True)
        found = [from_rule(primitive, each, result.type) for each, result in pairs]
        return (results[0], found[0]) if isinstance(primitive, BuiltIn) else (results, found)

    return jvp


def _transpose_rule(primitive: Primitive, rule: Rule) -> Rule:
    def transpose(cotangents: Any, /, *operands: Operand, **params: object) -> list[Tangent | None]:
        if not isinstance(primitive, BuiltIn):
            cotangents = primitive.unlisted(list(map(_for_rule, cotangents)))
        [given], params = _as_jax_gives(primitive, [operands], params)
        found = rule(cotangents, *given, **params)
        if found is Zero:
            return [None] * len(operands)
        return [
            _summed_to(from_rule(primitive, each, seen.type), operand.type)
            if isinstance(operand, core.Linear)
            else None
            for each, seen, operand in zip(found, given, operands, strict=True)
        ]

    return transpose


def _summed_to(cotangent: Tangent, operand: ArrayType) -> Tangent:
    """Undo the broadcast of an operand."""
    if not isinstance(cotangent, Array):
        return core.Zero(operand.tangent())
    padded = (1,) * (cotangent.ndim - operand.ndim) + operand.shape
    axes = [axis for axis, size in enumerate(padded) if size != cotangent.shape[axis]]
    return shape.reshape_to(sum_over(cotangent, axes), operand.shape)


def _as_it_stands(primitive: Primitive) -> Rule:
    """A function that applies a built-in primitive with today's rules, whatever replaces them."""
    if primitive.core is None:
        return primitive.bind
    copy = dataclasses.replace(primitive.core)
    return lambda *args, **params: copy(*args)


def _built_in_jvp(primitive: Primitive) -> Rule:
    apply = _as_it_stands(primitive)

    def rule(primals: Sequence[ArrayLike], tangents: Sequence[object], **params: object) -> object:
        arrays = list(map(core.as_array, primals))
        given = [from_rule(primitive, t, x.type) for x, t in zip(arrays, tangents, strict=True)]
        results, found = jvp_flat(lambda *x: primitive.listed(apply(*x, **params)), arrays, given)
        return primitive.unlisted(results), primitive.unlisted(list(map(_for_rule, found)))

    return rule


def _built_in_transpose(primitive: Primitive) -> Rule:
    apply = _as_it_stands(primitive)

    def rule(cotangent: object, *operands: Any, **params: object) -> object:
        linear = list(map(is_undefined_primal, operands))
        fixed, unknown = partition(linear, operands)

        def function(*args: Array) -> list[Array]:
            return primitive.listed(apply(*merge(linear, fixed, args), **params))

        jaxpr = Jaxpr.of(*core.stage(function, [each.type for each in unknown]))
        found = backward_pass(jaxpr, False, jaxpr.consts, unknown, primitive.listed(cotangent))
        return merge(linear, [None] * len(fixed), found)

    return rule


primitive_jvps = RuleTable("jvp", _jvp_rule, _built_in_jvp)
primitive_transposes = RuleTable("transpose", _transpose_rule, _built_in_transpose)
get_primitive_transpose = primitive_transposes.__getitem__


def backward_pass(
    jaxpr: Jaxpr,
    transform_stack: bool,
    consts: Sequence[ArrayLike],
    primals_in: Sequence[ArrayLike | UndefinedPrimal],
    cts_in: Sequence[ArrayLike | Zero],
) -> list[object]:
    """Run a linear program backwards, for the cotangents of its `UndefinedPrimal` arguments."""
    operands = [
        core.Linear(each.type) if isinstance(each, UndefinedPrimal) else core.as_array(each)
        for each in (*consts, *primals_in)
    ]
    given = [from_rule("a jaxpr", *pair) for pair in zip(cts_in, jaxpr.out_avals, strict=True)]
    return list(map(_for_rule, backward(jaxpr.program, operands, given)[len(consts) :]))


def jvp_jaxpr(
    jaxpr: Jaxpr, nonzeros: Sequence[bool], instantiate: bool | Sequence[bool]
) -> tuple[Jaxpr, list[bool]]:
    """The program from primals and `nonzeros` tangents to results and theirs. Flags say which."""
    given = (False,) * jaxpr.num_consts + tuple(nonzeros)
    derived, produced = jvp_program(jaxpr.program, given, flags_for(instantiate, jaxpr.out_avals))
    return Jaxpr.of(derived, jaxpr.consts), list(produced)


def _on_leaves(fun: Rule, primals: FlatTree, has_aux: bool) -> tuple[Rule, list[FlatTree]]:
    """`fun` on flat lists, and a list that then has its result and any extra one, flattened."""
    groups: list[FlatTree] = []

    def flat(*leaves: Array) -> list[Array]:
        result = fun(*primals.update(leaves).unflatten())
        groups.extend(map(flatten, result if has_aux else [result]))
        return list(map(core.as_array, pack(groups)))

    return flat, groups


def jvp(
    fun: Rule,
    primals: FlatTree,
    tangents: FlatTree,
    has_aux: bool = False,
    instantiate: bool | Sequence[bool] = True,
    transform_stack: bool = True,
) -> tuple[PyTree, ...]:
    """The result and its tangent, flattened, and any extra result. A tangent may be a `Zero`."""
    (flat, groups), arrays = _on_leaves(fun, primals, has_aux), list(map(core.as_array, primals))
    given = [from_rule("jvp", t, x.type) for x, t in zip(arrays, tangents, strict=True)]
    results, found = jvp_flat(flat, arrays, given)
    result, *aux = pack(groups).update(results).unpack()
    pairs = zip(flags_for(instantiate, result), found)
    tangent = result.update(dense(each) if flag else _for_rule(each) for flag, each in pairs)
    return result, tangent, *(each.unflatten() for each in aux)


def linearize(
    traceable: Rule,
    primals_ft: FlatTree,
    has_aux: bool = False,
    is_vjp: bool = False,
    in_nzs: Sequence[bool] | None = None,
) -> tuple[PyTree, ...]:
    """The result, which of its tangents are zero, and the jaxpr for the others with its constants.

    Then come the residuals that rules have named, of which there are none, and any extra result.
    """
    with SplitTrace("linearize") as trace:
        inputs = [trace.new_input(core.type_of(x).tangent()) for x in primals_ft]
        pairs = zip(flags_for(True if in_nzs is None else in_nzs, inputs), inputs, strict=True)
        tangents = pack(x if flag else Zero(x.type) for flag, x in pairs)
        result, tangent, *aux = jvp(traceable, primals_ft, tangents, has_aux, instantiate=False)
    program, residuals = trace.finish([x for x in tangent if not isinstance(x, Zero)])
    zeros = [isinstance(x, Zero) for x in tangent]
    return result, zeros, Jaxpr(Jaxpr.of(program, residuals), ()), residuals, [], *aux


def defjvp2(primitive: Primitive, *partials: Rule | None) -> None:
    """Set one rule `(tangent, result, *primals) -> tangent` per operand, or None for zero."""

    def jvp(primals: Sequence[Array], tangents: Sequence[Tangent], /, **params: object) -> object:
        result = primitive.bind(*primals, **params)
        terms = [
            partial(tangent, result, *primals, **params)
            for partial, tangent in zip(partials, tangents)
            if partial is not None and not isinstance(tangent, Zero)
        ]
        zero: Tangent = Zero.from_primal_value(result)
        return result, functools.reduce(add_tangents, terms, zero)

    primitive_jvps[primitive] = jvp


def defjvp(primitive: Primitive, *partials: Rule | None) -> None:
    """Set one rule `(tangent, *primals) -> tangent` per operand, or None for zero."""

    def without_result(partial: Rule) -> Rule:
        return lambda tangent, result, *primals, **params: partial(tangent, *primals, **params)

    defjvp2(primitive, *(partial and without_result(partial) for partial in partials))


def deflinear2(primitive: Primitive, transpose_rule: Rule) -> None:
    """Declare a primitive linear, with the rule `(cotangent, *operands) -> cotangents`."""

    def jvp(primals: Sequence[Array], tangents: Sequence[Tangent], /, **params: object) -> object:
        result = primitive.bind(*primals, **params)
        return result, primitive.bind(*map(instantiate_zeros, tangents), **params)

    primitive_jvps[primitive], primitive_transposes[primitive] = jvp, transpose_rule


def deflinear(primitive: Primitive, transpose_rule: Rule) -> None:
    """Declare a primitive linear, with the rule `(cotangent) -> cotangents`."""
    deflinear2(primitive, lambda cotangent, *_, **params: transpose_rule(cotangent, **params))


def defbilinear(primitive: Primitive, lhs_rule: Rule, rhs_rule: Rule) -> None:
    """Declare a primitive linear in each of two operands. A rule takes `(cotangent, x, y)`."""

    def transpose(cotangent: Array, x: object, y: object, /, **params: object) -> object:
        if is_undefined_primal(x):
            return lhs_rule(cotangent, x, y, **params), None
        return None, rhs_rule(cotangent, x, y, **params)

    defjvp(
        primitive,
        lambda tangent, x, y, **params: primitive.bind(tangent, y, **params),
        lambda tangent, x, y, **params: primitive.bind(x, tangent, **params),
    )
    primitive_transposes[primitive] = transpose
