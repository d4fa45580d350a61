"""`checkpoint`: trade time for memory, by computing residuals again in the backward pass.

The primitive is a call with an unusual `split` rule. The forward pass keeps only the operands and
whatever a policy chooses; the rest of the known part is copied to the front of the unknown part.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sunsu.engine import core
from sunsu.engine.base.trees import tree_leaves, tree_map
from sunsu.engine.control.bodies import stage_groups, types_of
from sunsu.engine.control.call import program_call
from sunsu.engine.core import Array, MultiPrimitive, Primitive, Program, PyTree
from sunsu.engine.core.array import library
from sunsu.engine.core.logs import is_logged, listed_types, log
from sunsu.engine.core.references import apply_discharging, holds_references
from sunsu.engine.core.rules import Derived, Flags, Operand, Splitter, Tangent
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.custom.saving import Policy, divide
from sunsu.engine.guards.record import record_of
from sunsu.engine.primitives.elementwise import instantiate
from sunsu.engine.transforms.flags import arrays_among, merge, nonzero, partition, pick, with_zeros
from sunsu.engine.transforms.functions import (
    Function,
    check_callable,
    flatten_arguments,
    parameter_names,
    positions_of,
    stage_function,
    wraps,
)
from sunsu.engine.transforms.split import split_program
from sunsu.engine.transforms.transpose import transpose_program


def _barrier_jvp(primals: Sequence[Array], tangents: Sequence[Tangent]) -> Derived:
    found = with_zeros(nonzero(tangents), barrier(*arrays_among(tangents)), types_of(primals))
    return barrier(*primals), found


def _barrier_transpose(cotangents: list[Tangent], *args: Operand) -> list[Array]:
    return barrier(*map(instantiate, cotangents))


# An identity across which the compiler merges nothing, or it would undo the recomputation.
barrier: MultiPrimitive = MultiPrimitive(
    "barrier",
    lambda *types: list(types),
    evaluate=lambda *values: list(values),
    jvp=_barrier_jvp,
    transpose=_barrier_transpose,
    batch=lambda size, batched, *args: (barrier(*args), batched),
)


def _named_jvp(primals: list[Array], tangents: list[Tangent], name: str) -> tuple[Array, Tangent]:
    return named(*primals, name=name), tangents[0]


# An identity that policies recognise.
named: Primitive = Primitive(
    "name",
    lambda x, name: x,
    expand=lambda x, name: x,
    jvp=_named_jvp,
    transpose=lambda cotangent, x, name: [cotangent],
    batch=lambda size, batched, x, name: named(x, name=name),
)


def checkpoint_name(x: PyTree, name: str) -> PyTree:
    """`x`, labelled for policies such as `save_only_these_names`."""
    return tree_map(lambda leaf: named(core.as_array(leaf), name=name), x)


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


@core.memoised
def _plan(program: Program, unknown: Flags, policy: Policy | None) -> _Plan:
    known, rest, unknown_outputs, _ = split_program(program, unknown, None)
    count = unknown_outputs.count(False)
    first, repeated, candidates = divide(known, policy)
    residuals = known.outputs[count:]
    again = Program([*known.inputs, *candidates], repeated, residuals)
    again, read = core.trim(again, (True,) * len(residuals))
    outputs = [*known.outputs[:count], *pick(read[len(known.inputs) :], candidates)]
    forward, _ = core.prune(Program(known.inputs, first, outputs), (True,) * len(outputs))

    def backward(kept: list[Array], others: list[Array]) -> list[Array]:
        return rest(*again(*kept), *others)

    second = stage_groups(backward, again.input_types, pick(unknown, program.input_types))
    return _Plan(forward, second, read[: len(known.inputs)], unknown_outputs)


def _split(
    trace: Splitter,
    unknown: Flags,
    *args: Array,
    program: Program,
    policy: Policy | None,
    **params: object,
) -> list[Array]:
    plan = _plan(program, unknown, policy)
    known_args, unknown_args = partition(unknown, args)
    results, saved = core.cut(plan.forward(*known_args), plan.unknown_outputs.count(False))
    if is_logged("jax_log_checkpoint_residuals"):
        inputs, values = (listed_types(types_of(x)) for x in (pick(plan.kept, known_args), saved))
        log(f"checkpoint saves the inputs {inputs} and the intermediate values {values}")
    operands = pick(plan.kept, known_args) + saved + unknown_args
    params |= {"program": plan.backward, "repeats": True, "policy": policy}
    return merge(plan.unknown_outputs, results, trace.defer(remat_call, operands, params))


@core.memoised
def _transposed(program: Program, linear: Flags, given: Flags) -> tuple[Program, Flags]:
    """The recomputation, followed by the transpose of the linear part."""
    known, rest, late, _ = split_program(program, linear, None)
    count = late.count(False)
    flags = (False,) * (len(known.outputs) - count) + (True,) * linear.count(True)
    pull, produced = transpose_program(rest, flags, tuple(pick(late, given)), None)

    def backward(fixed: list[Array], cotangents: list[Array]) -> list[Array]:
        return pull(*known(*fixed)[count:], *pick(pick(given, late), cotangents))

    cotangent_types = [each.tangent() for each in pick(given, program.output_types)]
    return stage_groups(backward, known.input_types, cotangent_types), produced


def _expand(
    *args: Array, program: Program, repeats: bool, prevent_cse: bool, **params: object
) -> list[Array]:
    # The cotangents pass the barrier too, so the recomputation cannot start before they exist.
    return program(*(barrier(*args) if repeats and prevent_cse and args else args))


# `repeats` says that the program starts by computing what the forward pass has computed already.
remat_call: MultiPrimitive = program_call("checkpoint", _transposed, _split, expand=_expand)


def checkpoint(
    fun: Function,
    *,
    prevent_cse: bool | Sequence[bool] = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Function:
    """`fun`, made to recompute its intermediate values in reverse mode instead of keeping them.

    Values and gradients stay the same. Wrap a layer, or the body of a `scan`: wrapping the whole
    loss saves nothing, as all of it is then recomputed at once.

    Args:
        prevent_cse: stop the compiler from merging the two computations. Inside a `scan` they
            are in different loops, so it can be turned off there.
        policy: says which values to keep all the same. See `checkpoint_policies`.
        static_argnums, static_argnames: arguments that are passed on as they are, untraced.

    Example:
        >>> step = sunsu.checkpoint(lambda x, _: (x * x, None))
        >>> print(sunsu.grad(lambda x: lax.scan(step, x, length=3)[0])(1.0))
        8.0
    """
    check_callable(fun, "checkpoint")
    names = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames)
    separate = any(tree_leaves(prevent_cse))

    @short_tracebacks
    def checkpointed(*args: PyTree, **kwargs: PyTree) -> PyTree:
        positions = positions_of(static_argnums, len(args), "static_argnums", ValueError)
        if names:
            positions += [i for i, x in enumerate(parameter_names(fun, len(args))) if x in names]
        static = {at: args[at] for at in positions} | {x: kwargs[x] for x in names & kwargs.keys()}
        args = tuple(None if at in static else arg for at, arg in enumerate(args))
        kwargs = {name: arg for name, arg in kwargs.items() if name not in static}
        if holds_references((args, kwargs)):
            args, kwargs = library.references.pinned((args, kwargs))
        leaves, tree = flatten_arguments(fun, args, kwargs, "checkpoint")
        types = [leaf.type for leaf in leaves]
        program, captured, out_tree = stage_function(fun, tree, types, "checkpoint", static)
        if record := record_of(program):
            record.before_call(leaves)
        params = {"program": program, "repeats": False, "prevent_cse": separate, "policy": policy}
        results = apply_discharging(remat_call, [*captured, *leaves], params)
        if record:
            record.after_call(leaves, results)
        return out_tree.unflatten(results)

    return wraps(fun, checkpointed)


remat = checkpoint
