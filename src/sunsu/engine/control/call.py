"""The `call` primitive: a program that is applied as one compiled unit.

Each rule answers with a call of a derived program. Those are memoised, so `grad(jit(f))` and
`vmap(jit(f))` run compiled code, and compile it once. Inside a staged function the program is
inlined, since the compiler does best when it sees everything.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from sunsu.engine import core, runtime
from sunsu.engine.control.bodies import check_operands
from sunsu.engine.core import Array, ArrayType, ConcreteArray, Linear, MultiPrimitive, rules
from sunsu.engine.core.program import Equation, Program
from sunsu.engine.core.references import apply_discharging
from sunsu.engine.core.rules import BatchAxis, Batched, Derived, Flags, Operand, Splitter, Tangent
from sunsu.engine.transforms.batch import batch_program
from sunsu.engine.transforms.flags import arrays_among, merge, nonzero, partition, pick, with_zeros
from sunsu.engine.transforms.jvp import jvp_program, results_and_tangents
from sunsu.engine.transforms.split import split_program
from sunsu.engine.transforms.transpose import transpose_program


def program_results(*types: ArrayType, program: Program, **params: object) -> list[ArrayType]:
    """The `infer` rule of a primitive that applies `program` to all of its operands."""
    check_operands("A call", types, program)
    return program.output_types


def apply_program(*args: Array, program: Program, **params: object) -> list[Array]:
    """The `expand` rule of such a primitive."""
    return program(*args)


def prune_program_call(equation: Equation, used: Flags) -> Equation:
    """The `prune` rule of a primitive that applies `program` to all of its operands."""
    program, read = core.trim(equation.params["program"], used)
    inputs, outputs = pick(read, equation.inputs), pick(used, equation.outputs)
    params = equation.params | {"program": program}
    return Equation(equation.primitive, inputs, outputs, params, equation.source)


def program_call(
    name: str,
    transposed: Callable[[Program, Flags, Flags], tuple[Program, Flags]],
    split: rules.SplitRule,
    **others: Any,
) -> MultiPrimitive:
    """Declare a primitive that applies `program`, and whose rules apply it to derived programs."""

    def jvp(
        primals: Sequence[Array], tangents: Sequence[Tangent], *, program: Program, **params: object
    ) -> Derived:
        derived, produced = jvp_program(program, nonzero(tangents), None)
        results = primitive(*primals, *arrays_among(tangents), program=derived, **params)
        return results_and_tangents(produced, results)

    def transpose(
        cotangents: Sequence[Tangent], *args: Operand, program: Program, **params: object
    ) -> list[Tangent | None]:
        linear = tuple(isinstance(arg, Linear) for arg in args)
        derived, produced = transposed(program, linear, nonzero(cotangents))
        operands = arrays_among([*args, *cotangents])
        results = apply_discharging(primitive, operands, {"program": derived, **params})
        found = with_zeros(produced, results, pick(linear, program.input_types))
        return merge(linear, itertools.repeat(None), found)

    def batch(
        axis: BatchAxis, batched: Flags, *args: Array, program: Program, **params: object
    ) -> Batched:
        derived, produced = batch_program(program, axis, batched, None)
        return primitive(*args, program=derived, **params), produced

    primitive: MultiPrimitive = MultiPrimitive(
        name,
        program_results,
        jvp=jvp,
        split=split,
        transpose=transpose,
        batch=batch,
        prune=prune_program_call,
        thread=lambda state, *args, **params: state.through_call(primitive, args, params),
        holds_programs=True,
        **others,
    )
    return primitive


def _transposed(program: Program, linear: Flags, given: Flags) -> tuple[Program, Flags]:
    return transpose_program(program, linear, given, None)


def _execute(*args: ConcreteArray, program: Program, name: str) -> list[Array]:
    if not program.equations:
        return program(*args)
    return list(runtime.compile_program(program, name=f"jit({name})")(*args))


def plain_call(name: str, **others: Any) -> MultiPrimitive:
    """Declare a `program_call` that means no more than its program."""

    def split(
        trace: Splitter, unknown: Flags, *args: Array, program: Program, **params: object
    ) -> list[Array]:
        parts = split_program(program, unknown, None)
        known_args, unknown_args = partition(unknown, args)
        count = parts.unknown_outputs.count(False)
        # A residual that is an operand, such as a weight matrix, need not be copied out.
        computed = tuple(position is None for position in parts.forwarded)
        first, _ = core.prune(parts.known, (True,) * count + computed)
        results, saved = core.cut(primitive(*known_args, program=first, **params), count)
        forwarded = [known_args[position] for position in parts.forwarded if position is not None]
        operands = merge(computed, forwarded, saved) + unknown_args
        late = trace.defer(primitive, operands, {"program": parts.unknown, **params})
        return merge(parts.unknown_outputs, results, late)

    primitive: MultiPrimitive = program_call(name, _transposed, split, **others)
    return primitive


call: MultiPrimitive = plain_call("call", execute=_execute, inlined=True)
# The loops of a `pallas_call`. As in JAX, they are one equation until they are compiled.
grid_call = plain_call("pallas_call", expand=apply_program)
