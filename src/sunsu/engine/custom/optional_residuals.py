"""`optimize_remat`: a forward rule that gives way to its function when no residual is wanted.

That happens in the first pass of a `checkpoint`. Pruning the rule itself would not do, as it may
be one opaque call that computes its residuals whether they are used or not.
"""

from collections.abc import Callable, Sequence

from sunsu.engine import core
from sunsu.engine.control.bodies import share_captures, types_of
from sunsu.engine.control.call import program_results
from sunsu.engine.core import Array, BatchAxis, Batched, Equation, Flags, MultiPrimitive, Program
from sunsu.engine.transforms.batch import batch_beyond


def with_optional_residuals(
    rule: Callable[..., Sequence[Array]],
    function: Callable[..., Sequence[Array]],
    args: Sequence[Array],
) -> list[Array]:
    """`rule(*args)`, which gives what `function` would, and then some residuals."""
    staged = [core.stage(each, types_of(args)) for each in (rule, function)]
    (program, plain), captured = share_captures(staged)
    return forward_rule(*captured, *args, program=program, plain=plain)


def _prune(equation: Equation, used: Flags) -> Equation:
    plain: Program = equation.params["plain"]
    if any(core.cut(used, len(plain.outputs))[1]):
        return equation
    outputs, params = equation.outputs[: len(plain.outputs)], {"program": plain, "plain": plain}
    return Equation(forward_rule, equation.inputs, outputs, params, equation.source)


def _batch(axis: BatchAxis, batched: Flags, *args: Array, **programs: Program) -> Batched:
    return batch_beyond(len(args), forward_rule, axis, batched, *args, **programs)


forward_rule: MultiPrimitive = MultiPrimitive(
    "remat_opt",
    program_results,
    expand=lambda *args, program, plain: program(*args),
    batch=_batch,
    prune=_prune,
    thread=lambda state, *args, **params: state.through_call(forward_rule, args, params),
    holds_programs=True,
)
