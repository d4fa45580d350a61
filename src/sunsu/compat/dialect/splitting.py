"""Rules by which a primitive of the user's divides itself under partial evaluation, or is trimmed.

JAX's rule builds tracers by hand, and gives them a recipe. Here those are boxes around our values.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sunsu.compat.dialect.partial_eval import PartialVal, dce_jaxpr
from sunsu.compat.dialect.rules import RuleTable, engine_primitive
from sunsu.engine import core
from sunsu.engine.core import Array, ArrayLike, ArrayType, Atom, Equation, Flags, Params, Rule, Var
from sunsu.engine.core.rules import Splitter
from sunsu.engine.transforms.flags import pick
from sunsu.lax.primitives.jaxprs import JaxprEqn
from sunsu.lax.primitives.vocabulary import Primitive


class JaxprTracer:
    """An operand or a result of a rule. A new, unknown one gets its `value` from its recipe."""

    def __init__(self, trace: "_Trace", pval: PartialVal, recipe: object) -> None:
        self.pval, self.recipe = pval, recipe
        self.value: ArrayLike | None = pval.const

    @property
    def aval(self) -> ArrayType:
        return self.pval.get_aval()

    def is_known(self) -> bool:
        return self.pval.is_known()


class _Trace(NamedTuple):
    """What a rule gets as its trace."""

    splitter: Splitter

    def to_jaxpr_tracer(self, value: JaxprTracer | ArrayLike) -> JaxprTracer:
        if isinstance(value, JaxprTracer):
            return value
        if self.splitter.is_unknown(array := core.as_array(value)):
            return self.new_instantiated_const(array)
        return JaxprTracer(self, PartialVal.known(array), None)

    def new_instantiated_const(self, value: ArrayLike) -> JaxprTracer:
        """A value, as one that counts as unknown."""
        tracer = JaxprTracer(self, PartialVal.unknown(core.type_of(value)), None)
        tracer.value = value
        return tracer

    def instantiate_const(self, tracer: JaxprTracer) -> JaxprTracer:
        return self.new_instantiated_const(_value(tracer))

    def defer(
        self, primitive: Primitive, operands: Sequence[object], params: Params
    ) -> list[Array]:
        ours = engine_primitive(primitive, "split")
        return self.splitter.defer(ours, list(map(_value, operands)), params)

    def default_process_primitive(
        self, primitive: Primitive, tracers: Sequence[object], params: Params
    ) -> object:
        """Record the whole primitive for later."""
        results = self.defer(primitive, tracers, params)
        return primitive.unlisted(list(map(self.to_jaxpr_tracer, results)))


def _value(operand: object) -> Array:
    return core.as_array(operand.value if isinstance(operand, JaxprTracer) else operand)


def new_eqn_recipe(
    trace: _Trace,
    in_tracers: Sequence[JaxprTracer],
    out_tracers: Sequence[JaxprTracer],
    primitive: Primitive,
    params: Params,
    effects: object,
    source_info: object,
    ctx: object = None,
) -> object:
    """Record the equation that computes `out_tracers`."""
    results = trace.defer(primitive, in_tracers, params)
    for tracer, value in zip(out_tracers, results, strict=True):
        tracer.value = value
    return results


def _split_rule(primitive: Primitive, rule: Rule) -> Rule:
    def split(splitter: Splitter, unknown: Flags, /, *args: Array, **params: object) -> list[Array]:
        trace = _Trace(splitter)
        results = rule(trace, *map(trace.to_jaxpr_tracer, args), **params)
        return list(map(_value, primitive.listed(results)))

    return split


def _shown(primitive: Primitive, equation: Equation) -> JaxprEqn:
    inputs, outputs = list(equation.inputs), list(equation.outputs)
    return JaxprEqn(inputs, outputs, primitive, equation.params, equation.effects)


def _split_by_equations(primitive: Primitive, rule: Rule) -> Rule:
    """The rule gives an equation for now and one for later. JAX uses it under `checkpoint`.

    Here `checkpoint` splits as any derivative does, and applies its policy to the result. So the
    rule is told that everything may be saved, and yields to one in `custom_partial_eval_rules`.
    """
    ours = engine_primitive(primitive, "split")
    if primitive in custom_partial_eval_rules:
        return ours.rule("split")

    def split(splitter: Splitter, unknown: Flags, /, *args: Array, **params: object) -> list[Array]:
        inputs, outputs = (
            [Var(x.type) for x in args],
            list(map(Var, ours.result_types(args, params))),
        )
        whole = _shown(primitive, Equation(ours, inputs, outputs, params))
        known, late, *_ = rule(lambda *_, **params: True, list(unknown), [True] * len(args), whole)
        values: dict[Atom, Array] = dict(zip(inputs, args))
        if known is not None:
            results = known.primitive.bind(*map(values.get, known.invars), **known.params)
            values.update(zip(known.outvars, known.primitive.arrays(results), strict=True))
        if late is not None:
            operands = list(map(values.get, late.invars))
            results = _Trace(splitter).defer(late.primitive, operands, late.params)
            values = dict(zip(late.outvars, results, strict=True)) | values
        return [values[var] for var in outputs]

    return split


def _prune_rule(primitive: Primitive, rule: Rule) -> Rule:
    def prune(equation: Equation, used: Flags) -> Equation:
        shown = _shown(primitive, equation)
        _, kept = rule(list(used), [True] * len(equation.inputs), shown)
        if kept is None or kept is shown:
            return equation
        ours = engine_primitive(kept.primitive, "prune")
        return Equation(ours, kept.invars, kept.outvars, kept.params, equation.source)

    return prune


custom_partial_eval_rules = RuleTable("split", _split_rule)
partial_eval_jaxpr_custom_rules = RuleTable("split", _split_by_equations)
dce_rules = RuleTable("prune", _prune_rule)


def dce_jaxpr_call_rule(
    used_outputs: list[bool], live_ins: list[bool], eqn: JaxprEqn
) -> tuple[list[bool], JaxprEqn | None]:
    """For `dce_rules`: trim the `call_jaxpr` of an equation. The flags say which operands stay."""
    if not any(used_outputs) and not eqn.effects:
        return [False] * len(eqn.invars), None
    jaxpr, read = dce_jaxpr(eqn.params["call_jaxpr"], used_outputs)
    inputs, outputs = pick(read, eqn.invars), pick(used_outputs, eqn.outvars)
    return read, eqn.replace(
        invars=inputs, outvars=outputs, params=eqn.params | {"call_jaxpr": jaxpr}
    )


dce_jaxpr_closed_call_rule = dce_jaxpr_call_rule
