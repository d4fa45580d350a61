"""Call primitives: a library's own marks around a jaxpr, which every transformation keeps."""

import functools
from collections.abc import Sequence

from sunsu.compat.dialect.accumulators import GradAccum, cotangents_by
from sunsu.compat.dialect.ad import from_rule, instantiate_zeros
from sunsu.engine import core
from sunsu.engine.control.call import apply_program, plain_call
from sunsu.engine.core import Array, ArrayLike, Operand, Program, PyTree, Rule, Tangent
from sunsu.lax.primitives.jaxprs import Jaxpr, inner_jaxpr
from sunsu.lax.primitives.vocabulary import Primitive, Shown, up

_plain_transposes: dict[Primitive, Rule] = {}


def register_call_primitive_rules(
    prim: Primitive,
    name: str | None = None,
    transpose_rule: Rule | None = None,
    inline_jax_late: bool = True,
) -> None:
    """Make `prim.bind(*operands, call_jaxpr=jaxpr)` apply that jaxpr.

    A `transpose_rule` takes the cotangents, and the operands with accumulators for the linear ones.
    """
    ours = prim.core = plain_call(f"user.{prim.name}", expand=apply_program)

    def down(*args: ArrayLike, call_jaxpr: Jaxpr, **params: object) -> list[Array]:
        return ours(*call_jaxpr.consts, *args, program=call_jaxpr.program, **params)

    @up(ours)
    def shown(*args: Array, program: Program, **params: object) -> Shown:
        return Shown(prim, args, {"call_jaxpr": inner_jaxpr(program), **params})

    def transpose(
        cotangents: list[Tangent], /, *args: Operand, program: Program, **params: object
    ) -> list[Tangent | None]:
        assert transpose_rule is not None
        given = list(map(instantiate_zeros, cotangents))
        rule = functools.partial(transpose_rule, given, call_jaxpr=inner_jaxpr(program), **params)
        return cotangents_by(rule, args)

    prim.multiple_results, prim.down = True, down
    prim.def_impl(down)
    prim.def_abstract_eval(lambda *types, call_jaxpr, **params: call_jaxpr.out_avals)
    _plain_transposes[prim] = ours.rule("transpose")
    if transpose_rule is not None:
        ours.transpose = transpose


def create_call_primitive(name: str, inline_jax_late: bool = True) -> Primitive:
    """A new primitive that applies its parameter `call_jaxpr`."""
    primitive = Primitive(name)
    register_call_primitive_rules(primitive)
    return primitive


def eval_jaxpr_transpose(
    prim: Primitive, ct: Sequence[object], *args: PyTree, call_jaxpr: Jaxpr, **params: object
) -> None:
    """The usual transpose rule of a call primitive, for one of its own to end in."""
    operands = [core.Linear(x.aval) if isinstance(x, GradAccum) else x for x in args]
    given = [from_rule(prim, *pair) for pair in zip(ct, call_jaxpr.out_avals, strict=True)]
    rule = _plain_transposes[prim]
    for arg, found in zip(args, rule(given, *operands, program=call_jaxpr.program, **params)):
        if isinstance(arg, GradAccum):
            arg.accum(found)
