"""`linear_call`: a linear function with a transpose of the user's own."""

from collections.abc import Callable, Sequence
from typing import Any

from sunsu.engine.control.bodies import (
    check_structure,
    flatten_operand,
    share_captures,
    trace_body,
    types_of,
)
from sunsu.engine.control.call import program_results
from sunsu.engine.core import Array, Linear, Primitive, Program, Zero
from sunsu.engine.primitives.elementwise import instantiate
from sunsu.engine.transforms.batch import BatchAxis, batch_program, stack_all
from sunsu.engine.transforms.flags import Flags


def linear_call(
    fun: Callable[..., Any], fun_transpose: Callable[..., Any], residual_args: Any, linear_args: Any
) -> Any:
    """`fun(residual_args, linear_args)`, transposed as `fun_transpose(residual_args, cotangent)`.

    There is no derivative with respect to the residuals, or to what the functions close over.
    """
    residuals, residual_tree = flatten_operand(residual_args, "residual_args")
    inputs, in_tree = flatten_operand(linear_args, "linear_args")
    forward = trace_body(fun, (residual_tree, in_tree), types_of(residuals + inputs), "linear_call")
    back_types = [*types_of(residuals), *forward.program.output_types]
    back = trace_body(fun_transpose, (residual_tree, forward.out_tree), back_types, "linear_call")
    check_structure(back.out_tree, in_tree, "fun_transpose must return a tree like linear_args")
    (program, transposed), captured = share_captures([forward, back])
    fixed = [*captured, *residuals]
    results = linear(*fixed, *inputs, program=program, transposed=transposed, count=len(fixed))
    return forward.out_tree.unflatten(results)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, count: int, **params: Any) -> Any:
    if not all(isinstance(each, Zero) for each in tangents[:count]):
        raise NotImplementedError("linear_call has no derivative with respect to its residuals.")
    moved = linear(*primals[:count], *map(instantiate, tangents[count:]), count=count, **params)
    return linear(*primals, count=count, **params), moved


def _transpose(
    cotangents: Sequence[Any], *args: Any, program: Program, transposed: Program, count: int
) -> list[Any]:
    operands = [*args[:count], *map(instantiate, cotangents)]
    found = linear(*operands, program=transposed, transposed=program, count=count)
    pairs = zip(found, args[count:])
    return [None] * count + [each if isinstance(arg, Linear) else None for each, arg in pairs]


def _batch(
    axis: BatchAxis, batched: Flags, *args: Array, program: Program, transposed: Program, count: int
) -> Any:
    def over_examples(each: Program) -> Program:
        flags = batched[:count] + (True,) * (len(each.inputs) - count)
        return batch_program(each, axis, flags, (True,) * len(each.outputs))[0]

    operands = [*args[:count], *stack_all(axis.size, batched[count:], args[count:])]
    results = linear(
        *operands, program=over_examples(program), transposed=over_examples(transposed), count=count
    )
    return results, (True,) * len(results)


linear: Primitive = Primitive(
    "linear_call",
    program_results,
    execute=lambda *args, program, **_: program(*args),
    jvp=_jvp,
    transpose=_transpose,
    batch=_batch,
    multiple_results=True,
    holds_programs=True,
)
