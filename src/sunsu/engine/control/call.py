"""The `call` primitive: a program that is applied as one compiled unit.

Each rule answers with a call of a derived program. Those are memoised, so `grad(jit(f))` and
`vmap(jit(f))` run compiled code, and compile it once. Inside a staged function the program is
inlined, since the compiler does best when it sees everything.
"""

from collections.abc import Sequence
from typing import Any

from sunsu.engine import runtime
from sunsu.engine.core import (
    Array,
    ArrayType,
    Equation,
    Linear,
    Params,
    Primitive,
    Program,
    keep_inputs,
    map_programs,
    memoised,
    programs_in,
    prune,
)
from sunsu.engine.transforms.batch import BatchAxis, batch_program
from sunsu.engine.transforms.flags import Flags, invert, merge, nonzero, partition, pick, with_zeros
from sunsu.engine.transforms.jvp import jvp_program
from sunsu.engine.transforms.split import SplitTrace, split_program
from sunsu.engine.transforms.state import State, Threaded
from sunsu.engine.transforms.transpose import transpose_program


def program_results(*types: ArrayType, program: Program, **params: Any) -> list[ArrayType]:
    """The `infer` rule of a primitive that applies `program` to all of its operands."""
    expected = program.input_types
    if len(types) != len(expected) or not all(map(ArrayType.matches, types, expected)):
        raise TypeError(f"A program that takes {expected} was called with {list(types)}.")
    return program.output_types


def prune_program_call(equation: Equation, used: Flags) -> Equation:
    """The `prune` rule of a primitive that applies `program` to all of its operands."""
    program, read = _trimmed(equation.params["program"], used)
    inputs, outputs = pick(read, equation.inputs), pick(used, equation.outputs)
    params = equation.params | {"program": program}
    return Equation(equation.primitive, inputs, outputs, params, equation.source)


def thread_program_call(
    primitive: Primitive, state: State, args: Sequence[Array], params: Params
) -> Threaded:
    """For the `thread` rule of a primitive that applies a program to all of its operands."""
    params = map_programs(state.through, params)
    results = primitive.apply([*state.values, *args], params)
    return state.separate(results, list(programs_in(params.values())))


@memoised
def _trimmed(program: Program, used: Flags) -> tuple[Program, Flags]:
    pruned, read = prune(program, used)
    return keep_inputs(pruned, read), read


def _execute(*args: Any, program: Program, name: str) -> list[Array]:
    if not program.equations:
        return program(*args)
    return list(runtime.compile_program(program)(*args))


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, program: Program, name: str) -> Any:
    given = nonzero(tangents)
    derived, produced = jvp_program(program, given, None)
    results = call(*primals, *pick(given, tangents), program=derived, name=name)
    count = len(program.outputs)
    return results[:count], with_zeros(produced, results[count:], program.output_types)


def _split(trace: SplitTrace, unknown: Flags, *args: Array, program: Program, name: str) -> Any:
    parts = split_program(program, unknown, None)
    known_args, unknown_args = partition(unknown, args)
    count = parts.unknown_outputs.count(False)
    # A residual that is an operand, such as a weight matrix, need not be copied out of the call.
    computed = tuple(position is None for position in parts.forwarded)
    first, _ = prune(parts.known, (True,) * count + computed)
    results = call(*known_args, program=first, name=name)
    forwarded = [known_args[position] for position in parts.forwarded if position is not None]
    residuals = merge(computed, forwarded, results[count:])
    late = trace.defer(call, residuals + unknown_args, {"program": parts.unknown, "name": name})
    return merge(parts.unknown_outputs, results[:count], late)


def _transpose(cotangents: Sequence[Any], *args: Any, program: Program, name: str) -> list[Any]:
    linear, given = tuple(isinstance(arg, Linear) for arg in args), nonzero(cotangents)
    derived, produced = transpose_program(program, linear, given, None)
    fixed = pick(invert(linear), args)
    results = call(*fixed, *pick(given, cotangents), program=derived, name=name)
    found = with_zeros(produced, results, pick(linear, program.input_types))
    return merge(linear, [None] * len(fixed), found)


def _batch(axis: BatchAxis, batched: Flags, *args: Array, program: Program, name: str) -> Any:
    derived, produced = batch_program(program, axis, batched, None)
    return call(*args, program=derived, name=name), produced


call: Primitive = Primitive(
    "call",
    program_results,
    execute=_execute,
    jvp=_jvp,
    split=_split,
    transpose=_transpose,
    batch=_batch,
    prune=prune_program_call,
    thread=lambda state, *args, **params: thread_program_call(call, state, args, params),
    multiple_results=True,
    holds_programs=True,
    inlined=True,
)
