"""`checkpoint`: trade time for memory, by computing residuals again in the backward pass.

The primitive is a call with an unusual `split` rule. The forward pass keeps only the operands and
whatever a policy chooses; the rest of the known part is copied to the front of the unknown part.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from sunsu.engine.base.trees import tree_leaves, tree_map
from sunsu.engine.control.call import program_results, prune_program_call, thread_program_call
from sunsu.engine.core import (
    Array,
    Linear,
    Primitive,
    Program,
    as_array,
    keep_inputs,
    memoised,
    prune,
)
from sunsu.engine.custom.saving import Policy, divide
from sunsu.engine.guards.record import record_of
from sunsu.engine.primitives.elementwise import instantiate
from sunsu.engine.transforms.batch import BatchAxis, batch_program
from sunsu.engine.transforms.closing import stage_closed
from sunsu.engine.transforms.flags import Flags, invert, merge, nonzero, partition, pick, with_zeros
from sunsu.engine.transforms.functions import (
    check_callable,
    flatten_arguments,
    parameter_names,
    positions_of,
    stage_function,
    wraps,
)
from sunsu.engine.transforms.jvp import jvp_program
from sunsu.engine.transforms.split import SplitTrace, split_program
from sunsu.engine.transforms.transpose import transpose_program


def _barrier_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> Any:
    given = nonzero(tangents)
    found = with_zeros(given, barrier(*pick(given, tangents)), [x.type for x in primals])
    return barrier(*primals), found


# An identity across which the compiler merges nothing, or it would undo the recomputation.
barrier: Primitive = Primitive(
    "barrier",
    lambda *types: list(types),
    evaluate=lambda *values: list(values),
    jvp=_barrier_jvp,
    transpose=lambda cotangents, *args: barrier(*map(instantiate, cotangents)),
    batch=lambda size, batched, *args: (barrier(*args), batched),
    multiple_results=True,
)

# An identity that policies recognise.
named: Primitive = Primitive(
    "name",
    lambda x, name: x,
    expand=lambda x, name: x,
    jvp=lambda primals, tangents, name: (named(*primals, name=name), tangents[0]),
    transpose=lambda cotangent, x, name: [cotangent],
    batch=lambda size, batched, x, name: named(x, name=name),
)


def checkpoint_name(x: Any, name: str) -> Any:
    """`x`, labelled for policies such as `save_only_these_names`."""
    return tree_map(lambda leaf: named(as_array(leaf), name=name), x)


class _Plan(NamedTuple):
    """How a checkpointed program divides.

    Attributes:
        forward: `(*known inputs) -> (*known outputs, *saved values)`.
        backward: `(*kept inputs, *saved values, *unknown inputs) -> (*unknown outputs)`.
        kept: which of the known inputs it reads.
    """

    forward: Program
    backward: Program
    kept: Flags
    unknown_outputs: Flags


@memoised
def _plan(program: Program, unknown: Flags, policy: Policy | None) -> _Plan:
    known, rest, unknown_outputs, _ = split_program(program, unknown, None)
    count = unknown_outputs.count(False)
    first, repeated, candidates = divide(known, policy)
    residuals = known.outputs[count:]
    again = Program([*known.inputs, *candidates], repeated, residuals)
    again, read = prune(again, (True,) * len(residuals))
    again = keep_inputs(again, read)
    outputs = [*known.outputs[:count], *pick(read[len(known.inputs) :], candidates)]
    forward, _ = prune(Program(known.inputs, first, outputs), (True,) * len(outputs))

    def backward(*args: Array) -> list[Array]:
        return rest(*again(*args[: len(again.inputs)]), *args[len(again.inputs) :])

    types = again.input_types + pick(unknown, program.input_types)
    return _Plan(forward, stage_closed(backward, types), read[: len(known.inputs)], unknown_outputs)


def _split(trace: SplitTrace, unknown: Flags, *args: Array, program: Program, **params: Any) -> Any:
    plan = _plan(program, unknown, params["policy"])
    known_args, unknown_args = partition(unknown, args)
    count = plan.unknown_outputs.count(False)
    results = plan.forward(*known_args)
    operands = pick(plan.kept, known_args) + results[count:] + unknown_args
    late = trace.defer(remat_call, operands, params | {"program": plan.backward, "repeats": True})
    return merge(plan.unknown_outputs, results[:count], late)


@memoised
def _transposed(program: Program, linear: Flags, given: Flags) -> tuple[Program, Flags]:
    """The recomputation, followed by the transpose of the linear part."""
    known, rest, late, _ = split_program(program, linear, None)
    count, fixed = late.count(False), len(known.inputs)
    flags = (False,) * (len(known.outputs) - count) + (True,) * linear.count(True)
    pull, produced = transpose_program(rest, flags, tuple(pick(late, given)), None)

    def backward(*args: Array) -> list[Array]:
        return pull(*known(*args[:fixed])[count:], *pick(pick(given, late), args[fixed:]))

    cotangent_types = [each.tangent() for each in pick(given, program.output_types)]
    return stage_closed(backward, known.input_types + cotangent_types), produced


def _transpose(cotangents: Sequence[Any], *args: Any, program: Program, **params: Any) -> Any:
    linear, given = tuple(isinstance(arg, Linear) for arg in args), nonzero(cotangents)
    derived, produced = _transposed(program, linear, given)
    fixed = pick(invert(linear), args)
    results = remat_call(*fixed, *pick(given, cotangents), program=derived, **params)
    found = with_zeros(produced, results, pick(linear, program.input_types))
    return merge(linear, [None] * len(fixed), found)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], program: Program, **params: Any) -> Any:
    given = nonzero(tangents)
    derived, produced = jvp_program(program, given, None)
    results = remat_call(*primals, *pick(given, tangents), program=derived, **params)
    count = len(program.outputs)
    return results[:count], with_zeros(produced, results[count:], program.output_types)


def _batch(axis: BatchAxis, batched: Flags, *args: Array, program: Program, **params: Any) -> Any:
    derived, produced = batch_program(program, axis, batched, None)
    return remat_call(*args, program=derived, **params), produced


def _expand(*args: Array, program: Program, repeats: bool, prevent_cse: bool, policy: Any) -> Any:
    # The cotangents pass the barrier too, so the recomputation cannot start before they exist.
    return program(*(barrier(*args) if repeats and prevent_cse and args else args))


# `repeats` says that the program starts by computing what the forward pass has computed already.
remat_call: Primitive = Primitive(
    "checkpoint",
    program_results,
    expand=_expand,
    jvp=_jvp,
    split=_split,
    transpose=_transpose,
    batch=_batch,
    prune=prune_program_call,
    thread=lambda state, *args, **params: thread_program_call(remat_call, state, args, params),
    multiple_results=True,
    holds_programs=True,
)


def checkpoint(
    fun: Callable[..., Any],
    *,
    prevent_cse: bool | Sequence[bool] = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Callable[..., Any]:
    """`fun`, made to recompute its intermediate values in reverse mode instead of keeping them.

    Args:
        prevent_cse: stop the compiler from merging the two computations. Inside a `scan` they
            are in different loops, so it can be turned off there.
        policy: says which values to keep all the same. See `checkpoint_policies`.
        static_argnums, static_argnames: arguments that are passed on as they are, untraced.
    """
    check_callable(fun, "checkpoint")
    names = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames)
    separate = any(tree_leaves(prevent_cse))

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        positions = positions_of(static_argnums, len(args), "static_argnums", ValueError)
        if names:
            positions += [i for i, x in enumerate(parameter_names(fun, len(args))) if x in names]
        static = {at: args[at] for at in positions} | {x: kwargs[x] for x in names & kwargs.keys()}
        args = tuple(None if at in static else arg for at, arg in enumerate(args))
        kwargs = {name: arg for name, arg in kwargs.items() if name not in static}
        leaves, tree = flatten_arguments(fun, args, kwargs, "checkpoint")
        types = [leaf.type for leaf in leaves]
        program, captured, out_tree = stage_function(fun, tree, types, "checkpoint", static)
        if record := record_of(program):
            record.before_call(leaves)
        results = remat_call(
            *captured, *leaves, program=program, repeats=False, prevent_cse=separate, policy=policy
        )
        if record:
            record.after_call(leaves, results)
        return out_tree.unflatten(results)

    return wraps(fun, checkpointed)


remat = checkpoint
