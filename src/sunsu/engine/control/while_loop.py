"""`while_loop`: a loop whose length depends on its data, with its primitive and rules."""

from collections.abc import Callable, Sequence
from typing import NoReturn

from sunsu.engine import core
from sunsu.engine.base import dtypes
from sunsu.engine.base.settings import active
from sunsu.engine.base.trees import PyTreeDef, treedef_is_strict_leaf
from sunsu.engine.control import bodies, carries
from sunsu.engine.control.idle_checks import run_checking_if
from sunsu.engine.control.loop_rules import apply_loop, differentiate_loop, prune_loop
from sunsu.engine.core import Array, ArrayLike, ConcreteArray, Program, PyTree, While, user_source
from sunsu.engine.core.primitive import MultiPrimitive
from sunsu.engine.core.rules import BatchAxis, Batched, Flags, Splitter
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.core.types import ArrayType
from sunsu.engine.guards.record import before_loop
from sunsu.engine.primitives import elementwise, reductions, shape
from sunsu.engine.primitives.varying import varying_over
from sunsu.engine.transforms.batch import batch_program, stack_all
from sunsu.engine.transforms.flags import merge, partition, pick
from sunsu.engine.transforms.functions import Traced, check_callable
from sunsu.engine.transforms.split import split_program
from sunsu.engine.transforms.state import State, Threaded


@short_tracebacks
def while_loop(
    cond_fun: Callable[[PyTree], ArrayLike], body_fun: Callable[[PyTree], PyTree], init_val: PyTree
) -> PyTree:
    """Repeat `carry = body_fun(carry)` for as long as `cond_fun(carry)` holds, in native code.

    The carry keeps its structure, shapes and dtypes. Forward-mode derivatives go through the
    loop. Reverse-mode ones do not, since the steps to store are not known in advance.

    `cond_fun` returns one bool, so combine tests with `&` and `|`, not `and` and `or`. Under
    `vmap`, an example that has finished keeps its carry while the others go on.

    Example:
        >>> print(lax.while_loop(lambda x: x < 100, lambda x: 2 * x, 3))
        192
    """
    check_callable(cond_fun, "while_loop")
    check_callable(body_fun, "while_loop")
    carry, tree = bodies.flatten_operand(init_val, "init_val")
    if active.settings.jax_disable_jit:
        value = tree.unflatten(carry)
        while (going := core.as_array(cond_fun(value)).known_value()) is not None:
            if not going:
                return value
            value = body_fun(value)
        carry, tree = bodies.flatten_operand(value, "init_val")  # Under vmap, Python cannot decide.

    def trace(types: list[ArrayType]) -> tuple[Traced, PyTreeDef]:
        body = bodies.trace_body(body_fun, [tree], types, "while_loop")
        return body, body.out_tree

    body, carry = bodies.settle_carry(trace, carry, tree, "while_loop")
    condition = bodies.trace_body(cond_fun, [tree], bodies.types_of(carry), "while_loop")
    results = condition.program.output_types
    if not treedef_is_strict_leaf(condition.out_tree) or not results[0].matches(_PREDICATE):
        raise TypeError(
            f"{user_source()}: cond_fun must return a boolean scalar, but it returned "
            f"{condition.out_tree.unflatten(map(str, results))}."
        )
    if not all(results[0].varying <= each.type.varying for each in carry):
        # Devices may stop at different steps, so all of the carry may come to differ.
        carry = [varying_over(each, results[0].varying) for each in carry]
        return while_loop(cond_fun, body_fun, tree.unflatten(carry))
    before_loop(body.program, carry, condition=condition.program)
    (test, step), constants = bodies.share_captures([condition, body])
    return tree.unflatten(apply_while(While(test, step, len(constants)), constants, carry))


_PREDICATE = ArrayType((), dtypes.BOOL)


def apply_while(loop: While, constants: Sequence[Array], carry: Sequence[Array]) -> list[Array]:
    """The last carry."""
    return list(apply_loop(while_primitive, loop, [*constants, *carry]).carry)


def _infer(*types: ArrayType, loop: While) -> list[ArrayType]:
    bodies.check_operands("while", types, loop.condition)
    bodies.check_operands("while", types, loop.body)
    return loop.body.output_types


def _execute(*args: ConcreteArray, loop: While) -> list[Array]:
    if not active.settings.jax_disable_jit:
        return bodies.run_compiled(while_primitive, args, loop)
    constants, carry, _ = loop.inputs(list[Array](args))
    while loop.condition(*constants, *carry)[0]:
        carry = loop.body(*constants, *carry)
    return list(carry)


# Splitting


def _known_part(program: Program, unknown: Flags, force: Flags) -> Program:
    parts = split_program(program, unknown, force)
    count = parts.unknown_outputs.count(False)
    return core.prune(parts.known, (True,) * count + (False,) * len(parts.forwarded))[0]


@core.memoised
def _repeating(program: Program, unknown: Flags, late: Flags) -> Program:
    """`program` for after its known part has run, and has had its effects."""
    parts = split_program(program, unknown, late)

    def step(args: list[Array]) -> list[Array]:
        known, others = partition(unknown, args)
        results, residuals = core.cut(bodies.silent(parts.known)(*known), late.count(False))
        return merge(late, results, parts.unknown(*residuals, *others))

    return bodies.stage_groups(step, program.input_types) if program.effects else program


def _split(trace: Splitter, unknown: Flags, *args: Array, loop: While) -> list[Array]:
    """Residuals cannot be stored for an unknown number of steps, so the whole loop runs again."""
    inputs = carries.unknown_inputs(loop, unknown)
    flags, late = inputs.flat(), tuple(inputs.carry)
    if split_program(loop.condition, flags, (False,)).unknown_outputs[0]:
        return trace.defer(while_primitive, args, {"loop": loop})
    constants, carry, _ = loop.inputs(args).where(inputs, False)
    programs = (loop.condition, flags, (False,)), (loop.body, flags, late)
    condition, body = (_known_part(*each) for each in programs)
    results = apply_while(While(condition, body, len(constants)), constants, carry)
    if not any(late):
        return results
    condition, body = (_repeating(*each) for each in programs)
    whole = While(condition, body, loop.constant_count)
    again = trace.defer(while_primitive, args, {"loop": whole})
    return merge(late, results, pick(late, again))


def _transpose(*args: object, loop: While) -> NoReturn:
    raise ValueError(
        f"{user_source()}: Reverse-mode differentiation does not work for lax.while_loop, or for "
        "lax.fori_loop with traced bounds. Use lax.scan, or fori_loop with static bounds, and mask "
        "the extra steps; or use forward mode (jvp, jacfwd); or give the loop a custom_vjp."
    )


# Batching


def _batch(axis: BatchAxis, batched: Flags, *args: Array, loop: While) -> Batched:
    (fixed, start, _), (constants, carry, _) = loop.inputs(batched), loop.inputs(args)
    flags = tuple(carries.batched_inputs(loop, axis, batched).carry)
    diverges = batch_program(loop.condition, axis, (*fixed, *flags), None)[1][0]
    if diverges:
        bodies.reject_io_effects([loop.condition, loop.body], "while_loop")
        if "check" in loop.condition.effects | loop.body.effects:
            raise ValueError(
                "A while_loop whose condition vmap maps over cannot hold a check, which would see "
                "examples that have finished. Apply vmap outside checkify: vmap(checkify(f))."
            )
        flags = (True,) * len(carry)
        if active.settings.sunsu_check_bounds:
            loop = loop._replace(body=_checking_while_running(loop.body, loop.condition))
    condition, _ = batch_program(loop.condition, axis, (*fixed, *flags), None)
    body, _ = batch_program(loop.body, axis, (*fixed, *flags), flags)
    carry = stack_all(axis.size, [had == has for had, has in zip(start, flags)], carry)
    if not diverges:
        return apply_while(While(condition, body, len(constants)), constants, carry), flags
    masked = _masked(body, condition, len(constants))
    *carry, _ = apply_while(masked, constants, [*carry, *condition(*constants, *carry)])
    return carry, flags


@core.memoised
def _checking_while_running(body: Program, condition: Program) -> Program:
    def step(args: list[Array]) -> list[Array]:
        return run_checking_if(bodies.silent(condition)(*args)[0], body, *args)

    return bodies.stage_groups(step, body.input_types)


@core.memoised
def _masked(body: Program, condition: Program, constant_count: int) -> While:
    """A loop that also carries which examples still run, and leaves the others as they are."""

    def any_running(constants: list[Array], carry: list[Array], mask: list[Array]) -> list[Array]:
        return [reductions.reduce(mask[0], axes=(0,), operation="bit_or")]

    def step(constants: list[Array], carry: list[Array], mask: list[Array]) -> list[Array]:
        carry = [
            elementwise.select(shape.align_batched(mask[0], old.ndim - 1), new, old)
            for new, old in zip(body(*constants, *carry), carry)
        ]
        # With the old mask in it, the compiler can see that no example starts again.
        return [*carry, elementwise.bit_and(mask[0], *condition(*constants, *carry))]

    groups = *core.cut(body.input_types, constant_count), condition.output_types
    test = bodies.stage_groups(any_running, *groups)
    return While(test, bodies.stage_groups(step, *groups), constant_count)


# Threading: the state leads the carry.


def _thread(state: State, *args: Array, loop: While) -> Threaded:
    constants, carry, _ = loop.inputs(args)
    test, body = (state.through(each, len(constants)) for each in (loop.condition, loop.body))
    if not state.changes([test], len(constants)):
        condition, _ = core.prune(test, (False,) * len(state.values) + (True,))
        wider = While(condition, body, len(constants))
        return state.separate(apply_while(wider, constants, [*state.values, *carry]))
    *values, going = test(*constants, *state.values, *carry)
    wider = _testing_last(test, body, len(constants))
    return state.separate(apply_while(wider, constants, [*values, *carry, going])[:-1])


@core.memoised
def _testing_last(test: Program, body: Program, constant_count: int) -> While:
    """A test that changes the state has to run in the body. Its answer ends the carry."""

    def step(constants: list[Array], carry: list[Array], going: list[Array]) -> list[Array]:
        carry = body(*constants, *carry)
        *values, again = test(*constants, *carry)
        return [*values, *carry[len(values) :], again]

    groups = *core.cut(body.input_types, constant_count), test.output_types[-1:]
    condition = bodies.stage_groups(lambda constants, carry, going: going, *groups)
    return While(condition, bodies.stage_groups(step, *groups), constant_count)


while_primitive: MultiPrimitive = MultiPrimitive(
    "while",
    _infer,
    execute=_execute,
    jvp=lambda *args, **params: differentiate_loop(while_primitive, *args, **params),
    split=_split,
    transpose=_transpose,
    batch=_batch,
    prune=prune_loop,
    thread=_thread,
    holds_programs=True,
)
