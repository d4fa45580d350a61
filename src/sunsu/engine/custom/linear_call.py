"""`linear_call`: a linear function with a transpose of the user's own."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from sunsu.engine.control import bodies
from sunsu.engine.control.call import program_results
from sunsu.engine.core import Array, Linear, MultiPrimitive, Program, PyTree, cut
from sunsu.engine.core.rules import BatchAxis, Batched, Flags, Operand, Tangent
from sunsu.engine.primitives.elementwise import instantiate
from sunsu.engine.transforms.batch import batch_beyond
from sunsu.engine.transforms.flags import arrays_among
from sunsu.engine.transforms.functions import Function

T = TypeVar("T")


class LinearRule(NamedTuple):
    """The transpose of a program. Both take the same residuals first."""

    transposed: Program
    residual_count: int

    def inputs(self, items: Sequence[T]) -> list[list[T]]:
        """Something for each residual, and for each linear operand."""
        return cut(items, self.residual_count)


def linear_call(
    fun: Function, fun_transpose: Function, residual_args: PyTree, linear_args: PyTree
) -> PyTree:
    """`fun(residual_args, linear_args)`, transposed as `fun_transpose(residual_args, cotangent)`.

    There is no derivative with respect to the residuals, or to what the functions close over.
    """
    residuals, residual_tree = bodies.flatten_operand(residual_args, "residual_args")
    inputs, in_tree = bodies.flatten_operand(linear_args, "linear_args")
    forward = bodies.trace_body(
        fun, (residual_tree, in_tree), bodies.types_of(residuals + inputs), "linear_call"
    )
    back_types = [*bodies.types_of(residuals), *forward.program.output_types]
    back = bodies.trace_body(
        fun_transpose, (residual_tree, forward.out_tree), back_types, "linear_call"
    )
    bodies.check_structure(
        back.out_tree, in_tree, "fun_transpose must return a tree like linear_args"
    )
    (program, transposed), captured = bodies.share_captures([forward, back])
    fixed = [*captured, *residuals]
    rule = LinearRule(transposed, len(fixed))
    return forward.out_tree.unflatten(linear(*fixed, *inputs, program=program, rule=rule))


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], *, program: Program, rule: LinearRule
) -> tuple[list[Array], list[Array]]:
    (fixed, _), (unwanted, tangents) = rule.inputs(primals), rule.inputs(tangents)
    if arrays_among(unwanted):
        raise NotImplementedError("linear_call has no derivative with respect to its residuals.")
    moved = linear(*fixed, *map(instantiate, tangents), program=program, rule=rule)
    return linear(*primals, program=program, rule=rule), moved


def _transpose(
    cotangents: Sequence[Tangent], *args: Operand, program: Program, rule: LinearRule
) -> list[Array | None]:
    (fixed, inputs), back = rule.inputs(args), rule._replace(transposed=program)
    found = linear(*fixed, *map(instantiate, cotangents), program=rule.transposed, rule=back)
    wanted = (each if isinstance(arg, Linear) else None for each, arg in zip(found, inputs))
    return [*(None for _ in fixed), *wanted]


def _batch(
    axis: BatchAxis, batched: Flags, *args: Array, rule: LinearRule, **params: Program
) -> Batched:
    return batch_beyond(rule.residual_count, linear, axis, batched, *args, **params, rule=rule)


linear: MultiPrimitive = MultiPrimitive(
    "linear_call",
    program_results,
    execute=lambda *args, program, rule: program(*args),
    jvp=_jvp,
    transpose=_transpose,
    batch=_batch,
    holds_programs=True,
)
