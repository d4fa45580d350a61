"""Forward-mode differentiation: every value carries its tangent along."""

from collections.abc import Callable, Sequence
from typing import Any

from sunsu.engine import core
from sunsu.engine.core import Array, Derived, Params, Primitive, Program, Tangent, Zero
from sunsu.engine.core.trace import Trace, Tracer, current
from sunsu.engine.primitives.elementwise import instantiate
from sunsu.engine.primitives.placing import divided_like
from sunsu.engine.primitives.varying import varying_alike
from sunsu.engine.transforms.closing import stage_closed
from sunsu.engine.transforms.flags import Flags, arrays_among, nonzero, pick, with_zeros


class JVPTracer(Tracer):
    """A value and its tangent. A value whose tangent is `Zero` needs no tracer, and gets none."""

    __slots__ = ("primal", "tangent")

    def __init__(self, owner: "JVPTrace", primal: Array, tangent: Array) -> None:
        self.owner = owner
        self.type = primal.type
        self.primal = primal
        self.tangent = tangent

    def known_value(self) -> Array | None:
        return self.primal.known_value()

    def provenance(self) -> str:
        if isinstance(self.primal, Tracer) and not self.owner.ended:
            return self.primal.provenance()
        return f"It is being differentiated by {self.owner.name}; lax.stop_gradient detaches it."


class JVPTrace(Trace):
    """Applies each primitive's `jvp` rule under the parent trace."""

    differentiates = True

    def __init__(self, name: str = "jvp") -> None:
        super().__init__()
        self.name = name

    def pack(self, primal: Array, tangent: Tangent) -> Array:
        """The value that stands for this pair."""
        if isinstance(tangent, Zero) or primal.type.kind not in "fc":
            return primal
        if primal.type.varying != tangent.type.varying:  # Rules type a tangent by its primal.
            primal, tangent = varying_alike([primal, tangent])
        if primal.type.divided is not tangent.type.divided:
            tangent = divided_like(tangent, primal.type)
        return JVPTracer(self, primal, tangent)

    def unpack(self, values: Sequence[Array]) -> tuple[list[Array], list[Tangent]]:
        """The primals and the tangents of `values`."""
        primals, tangents = [], list[Tangent]()
        for value in values:
            if type(value) is JVPTracer and value.owner is self:
                primals.append(value.primal)
                tangents.append(value.tangent)
            else:
                primals.append(value)
                tangents.append(Zero(value.type.tangent()))
        return primals, tangents

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        parent = current.trace = self.parent
        try:
            for arg in args:
                if type(arg) is JVPTracer and arg.owner is self:
                    break
            else:
                return parent.process(primitive, args, params)
            if primitive.jvp is None:
                return self._without_rule(primitive, args, params)
            result, tangent = primitive.rule("jvp")(*self.unpack(args), **params)
        finally:
            current.trace = self
        if primitive.multiple_results:
            return [self.pack(*pair) for pair in zip(result, tangent, strict=True)]
        return self.pack(result, tangent)

    def _without_rule(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        types = primitive.result_types(args, params)
        if all(each.kind not in "fc" for each in primitive.listed(types)):
            return self.parent.process(primitive, self.unpack(args)[0], params)
        if primitive.expand is not None:
            with core.use_trace(self):
                if (expanded := primitive.expand(*args, **params)) is not NotImplemented:
                    return expanded
        raise NotImplementedError(
            f"Differentiation rule for '{primitive.name}' not implemented. Give the function "
            "that uses it a custom_jvp, or pass its operands through lax.stop_gradient."
        )


def jvp_flat(
    function: Callable[..., Sequence[Array]],
    primals: Sequence[Array],
    tangents: Sequence[Tangent],
    name: str = "jvp",
) -> tuple[list[Array], list[Tangent]]:
    """The results of `function` and their tangents. Tangents in and out may be `Zero`."""
    trace = JVPTrace(name)
    with trace:
        results = function(*[trace.pack(*pair) for pair in zip(primals, tangents, strict=True)])
    return trace.unpack(results)


@core.memoised
def jvp_program(program: Program, given: Flags, force: Flags | None) -> tuple[Program, Flags]:
    """The program `(*primals, *tangents) -> (*outputs, *tangents)`, without the zero tangents.

    `given` flags the inputs that have a tangent, and the flags returned the outputs that do.
    Those include every inexact output flagged in `force`.
    """
    types = program.input_types
    produced: list[bool] = []

    def derivative(*args: Array) -> list[Array]:
        primals, tangents = args[: len(types)], with_zeros(given, args[len(types) :], types)
        outputs, tangents = jvp_flat(program, primals, tangents)
        for position, output in enumerate(outputs):
            if force and force[position] and output.type.kind in "fc":
                tangents[position] = instantiate(tangents[position])
        produced.extend(nonzero(tangents))
        return outputs + arrays_among(tangents)

    derived = stage_closed(derivative, types + [each.tangent() for each in pick(given, types)])
    return derived, tuple(produced)


def results_and_tangents(produced: Flags, outputs: Sequence[Array]) -> Derived:
    """Take apart the outputs of a `jvp_program`, or of a primitive that ran one."""
    results, tangents = core.cut(outputs, len(produced))
    return results, with_zeros(produced, tangents, (result.type for result in results))
