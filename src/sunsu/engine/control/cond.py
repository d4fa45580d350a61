"""`cond` and `switch`: running one of several functions, with their primitive and rules.

The primitive takes an index and then operands that all of its branches accept.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from sunsu.engine import core, runtime
from sunsu.engine.base import dtypes
from sunsu.engine.base.settings import active
from sunsu.engine.control import bodies
from sunsu.engine.control.idle_checks import run_checking_if
from sunsu.engine.control.variance import agreeing_branches
from sunsu.engine.core import Array, ArrayLike, ConcreteArray, Cond, PyTree, Tracer, user_source
from sunsu.engine.core.array import library
from sunsu.engine.core.primitive import MultiPrimitive
from sunsu.engine.core.program import Equation, Program
from sunsu.engine.core.references import apply_discharging, holds_references
from sunsu.engine.core.rules import BatchAxis, Batched, Derived, Flags, Operand, Splitter, Tangent
from sunsu.engine.core.tracebacks import short_tracebacks
from sunsu.engine.core.types import ArrayType, Linear
from sunsu.engine.guards.record import before_branches
from sunsu.engine.primitives import elementwise
from sunsu.engine.primitives.elementwise import instantiate, like
from sunsu.engine.primitives.varying import varying_over
from sunsu.engine.transforms.batch import batch_flat, batch_program, stack_all
from sunsu.engine.transforms.flags import arrays_among, merge, nonzero, partition, pick, with_zeros
from sunsu.engine.transforms.functions import Function, check_callable
from sunsu.engine.transforms.jvp import jvp_program, results_and_tangents
from sunsu.engine.transforms.split import Split, split_program
from sunsu.engine.transforms.state import State, Threaded
from sunsu.engine.transforms.transpose import backward, take_total

_NO_OPERAND = object()
# Outside jit, a branch of up to this many equations runs sooner on NumPy than it would compile.
_INTERPRETED_EQUATIONS = 32


@short_tracebacks
def cond(
    pred: ArrayLike,
    true_fun: Function,
    false_fun: Function,
    *operands: PyTree,
    operand: PyTree = _NO_OPERAND,
) -> PyTree:
    """`true_fun(*operands)` if the scalar `pred` holds, otherwise `false_fun(*operands)`.

    Both are traced, and must return the same structure, shapes and dtypes. Only one runs, unless
    `vmap` maps over `pred`. The older form `cond(pred, x, true_fun, y, false_fun)`, in which each
    function has its own operand, works too.

    As both are traced, a Python side effect in either happens once, whatever `pred` is.

    Example:
        >>> print(sunsu.jit(lambda x: lax.cond(x > 0, jnp.sqrt, jnp.negative, x))(-4.0))
        4.0
    """
    if len(operands) == 2 and not callable(true_fun) and callable(false_fun):
        first, second = false_fun, operands[1]
        check_callable(second, "cond")
        return cond(pred, lambda x, _: first(x), lambda _, y: second(y), true_fun, operands[0])
    if pred is None:
        raise TypeError("cond predicate is None: it must be a boolean or a number.")
    predicate = _selector(pred, "The predicate of cond", "buifc", "a boolean or a number")
    index = elementwise.cast(elementwise.cast(predicate, dtypes.BOOL), dtypes.I32)
    return _choose("cond", predicate, index, [false_fun, true_fun], _operands(operands, operand))


@short_tracebacks
def switch(
    index: ArrayLike, branches: Sequence[Function], *operands: PyTree, operand: PyTree = _NO_OPERAND
) -> PyTree:
    """`branches[index](*operands)`, with an index out of range moved to the nearest end.

    Every branch is traced, and all must return the same structure, shapes and dtypes. Only one
    runs, unless `vmap` maps over `index`.

    Example:
        >>> print(lax.switch(7, [jnp.negative, jnp.square], 3))
        9
    """
    branches, operands = list(branches), _operands(operands, operand)
    index = _selector(index, "The index of switch", "ui", "an integer")
    if not branches:
        raise ValueError("Empty branch sequence: switch needs at least one function.")
    if len(branches) == 1:
        return branches[0](*operands)
    wraps = not np.can_cast(index.dtype, dtypes.I32)
    chosen = elementwise.cast(_clamped(index, len(branches)) if wraps else index, dtypes.I32)
    return _choose("switch", index, chosen, branches, operands)


def _operands(operands: tuple[PyTree, ...], operand: PyTree) -> tuple[PyTree, ...]:
    if operand is _NO_OPERAND:
        return operands
    if operands:
        raise TypeError("Pass operands either by position or as the keyword `operand`, not both.")
    return (operand,)


def _selector(value: ArrayLike, role: str, kinds: str, description: str) -> Array:
    array = core.as_array(value)
    if array.ndim or array.type.kind not in kinds:
        raise TypeError(
            f"{user_source()}: {role} must be a scalar, {description}, but it is {array.type}. "
            "To choose element by element, use jnp.where."
        )
    return array


def _clamped(index: Array, count: int) -> Array:
    return elementwise.minimum(elementwise.maximum(index, like(index, 0)), like(index, count - 1))


def _choose(
    name: str,
    selector: Array,
    index: Array,
    functions: Sequence[Function],
    operands: tuple[PyTree, ...],
) -> PyTree:
    for function in functions:
        check_callable(function, name)
    if active.settings.jax_disable_jit and (known := index.known_value()) is not None:
        return functions[max(0, min(int(known), len(functions) - 1))](*operands)
    if holds_references(operands):
        operands = library.references.pinned(operands)
        # The traces of a lasting function would keep the references alive.
        functions = list(map(functools.partial, functions))
    args, tree = bodies.flatten_operand(operands, "operands")
    traced = [
        bodies.trace_body(each, tree.children(), bodies.types_of(args), name) for each in functions
    ]
    out_tree, out_types = traced[0].out_tree, traced[0].program.output_types
    for number, other in enumerate(traced[1:], 1):
        pair = "false_fun and true_fun" if name == "cond" else f"branch 0 and branch {number}"
        requirement = f"the outputs of the {name} branches {pair}"
        bodies.check_structure(other.out_tree, out_tree, requirement)
        bodies.check_types(other.program.output_types, out_types, out_tree, "output", requirement)
    before_branches([each.program for each in traced], selector, name == "cond", args)
    branches, captured = bodies.share_captures(traced)
    branches = agreeing_branches(branches, index.type.varying)
    args = [varying_over(each, index.type.varying) for each in (*captured, *args)]
    results = apply_discharging(cond_primitive, [index, *args], {"choice": Cond(branches)})
    return out_tree.unflatten(results)


def _infer(index: ArrayType, *types: ArrayType, choice: Cond) -> list[ArrayType]:
    bodies.check_operands("cond", types, choice.branches[0])
    results = zip(*(branch.output_types for branch in choice.branches), strict=True)
    return [
        first.with_varying(index.varying.union(*(each.varying for each in (first, *others))))
        for first, *others in results
    ]


def _execute(index: Array, *args: ConcreteArray, choice: Cond) -> list[Array]:
    branch = choice.chosen(int(index))
    is_small = active.settings.jax_disable_jit or len(branch.equations) <= _INTERPRETED_EQUATIONS
    run: Function = branch if is_small else runtime.compile_program(branch)
    types = choice.branches[0].output_types
    return [ConcreteArray(type, x.buffer) for type, x in zip(types, run(*args))]


def _in_any(flag_lists: Iterable[Flags]) -> Flags:
    return tuple(map(any, zip(*flag_lists, strict=True)))


def _agreeing(
    derive: Callable[..., tuple[Program, Flags]], choice: Cond, *args: object
) -> tuple[Cond, Flags]:
    """Apply `derive(branch, *args, force)` so that all branches flag the same outputs."""
    first = [derive(branch, *args, None) for branch in choice.branches]
    flags = _in_any(found for _, found in first)
    programs = (
        program if found == flags else derive(branch, *args, flags)[0]
        for branch, (program, found) in zip(choice.branches, first)
    )
    return Cond(tuple(programs)), flags


def _jvp(primals: Sequence[Array], tangents: Sequence[Tangent], *, choice: Cond) -> Derived:
    tangents = choice.inputs(tangents).operands
    given = nonzero(tangents)
    derived, produced = _agreeing(jvp_program, choice, given)
    results = cond_primitive(*primals, *arrays_among(tangents), choice=derived)
    return results_and_tangents(produced, results)


# Splitting. The known branches must agree on their outputs, so they share one list of slots for
# their residuals, each named by a type and a number. A branch fills the slots that it does not
# use with zeros. Residuals that are operands need no slot.

Slot: TypeAlias = tuple[ArrayType, int]


def _slots_of(parts: Split) -> list[Slot]:
    """A slot for each residual that the branch computes."""
    seen: Counter[ArrayType] = Counter()
    slots = []
    for type, position in zip(parts.unknown.input_types, parts.forwarded):
        if position is None:
            slots.append((type, seen[type]))
            seen[type] += 1
    return slots


@core.memoised
def _slotted(
    branch: Program,
    unknown: Flags,
    late: Flags,
    slots: tuple[Slot, ...],
    forwarded: tuple[int, ...],
) -> tuple[Program, Program]:
    """The two parts of one branch. The second takes (slots, forwarded, unknown operands)."""
    parts = split_program(branch, unknown, late)
    own, computed = _slots_of(parts), tuple(position is None for position in parts.forwarded)
    known_types, unknown_types = partition(unknown, branch.input_types)

    def first(known: list[Array]) -> list[Array]:
        results, residuals = core.cut(parts.known(*known), late.count(False))
        filled = dict(zip(own, pick(computed, residuals)))
        return results + [filled[s] if s in filled else elementwise.zeros(s[0]) for s in slots]

    def second(saved: list[Array], passed: list[Array], operands: list[Array]) -> list[Array]:
        by_slot, by_position = dict(zip(slots, saved)), dict(zip(forwarded, passed))
        passed = [by_position[each] for each in parts.forwarded if each is not None]
        return parts.unknown(*merge(computed, passed, (by_slot[each] for each in own)), *operands)

    groups = [type for type, _ in slots], [known_types[each] for each in forwarded], unknown_types
    return bodies.stage_groups(first, known_types), bodies.stage_groups(second, *groups)


def _split(
    trace: Splitter, unknown: Flags, index: Array, *args: Array, choice: Cond
) -> list[Array]:
    (index_is_unknown, unknown), branches = choice.inputs(unknown), choice.branches
    if index_is_unknown:
        return trace.defer(cond_primitive, [index, *args], {"choice": choice})
    late = _in_any(split_program(branch, unknown, None).unknown_outputs for branch in branches)
    splits = [split_program(branch, unknown, late) for branch in branches]
    slots = tuple(dict.fromkeys(slot for parts in splits for slot in _slots_of(parts)))
    forwarded = tuple(sorted({p for parts in splits for p in parts.forwarded if p is not None}))
    first, second = zip(*(_slotted(each, unknown, late, slots, forwarded) for each in branches))
    known_args, unknown_args = partition(unknown, args)
    early = cond_primitive(index, *known_args, choice=Cond(first))
    results, saved = core.cut(early, late.count(False))
    operands = [index, *saved, *(known_args[each] for each in forwarded), *unknown_args]
    return merge(late, results, trace.defer(cond_primitive, operands, {"choice": Cond(second)}))


# Transposition. The branches add to the cotangents found so far, so one that reads a few
# elements of a large operand, or none, does not have to produce a whole array of zeros.


@core.memoised
def _transposed(branch: Program, linear: Flags, started: Flags, given: Flags) -> Program:
    fixed_types, linear_types = partition(linear, branch.input_types)

    def transposed(fixed: list[Array], totals: list[Array], dys: list[Array]) -> list[Array]:
        operands = merge(linear, fixed, map(Linear, linear_types))
        running = dict(zip(pick(started, pick(linear, branch.inputs)), totals))
        found = backward(branch, operands, with_zeros(given, dys, branch.output_types), running)
        return [instantiate(each) for each in found if each is not None]

    cotangent_types = [each.tangent() for each in pick(given, branch.output_types)]
    return bodies.stage_groups(
        transposed, fixed_types, pick(started, linear_types), cotangent_types
    )


def _transpose(
    cotangents: Sequence[Tangent], index: Array, *args: Operand, choice: Cond
) -> list[Tangent | None]:
    linear, given = tuple(isinstance(arg, Linear) for arg in args), nonzero(cotangents)
    totals = [take_total(arg) for arg in pick(linear, args)]
    started = nonzero(totals)
    derived = tuple(_transposed(branch, linear, started, given) for branch in choice.branches)
    operands = arrays_among([*args, *totals, *cotangents])
    results = apply_discharging(cond_primitive, [index, *operands], {"choice": Cond(derived)})
    return [None, *merge(linear, [None] * len(args), results)]


# Batching


def _batch(axis: BatchAxis, batched: Flags, index: Array, *args: Array, choice: Cond) -> Batched:
    given, branches = choice.inputs(batched), choice.branches
    if not given.selector:
        derived, produced = _agreeing(batch_program, choice, axis, given.operands)
        return cond_primitive(index, *args, choice=derived), produced
    bodies.reject_io_effects(branches, "cond")
    run_all = functools.partial(_run_all, branches)
    results, flags = batch_flat(run_all, axis, batched, [index, *args])
    results, mapped = list(stack_all(axis.size, flags, results)), [True] * len(results)
    # An operand that every branch hands back is the same whichever of them an example takes.
    for position, sources in enumerate(zip(*map(Program.forwarded, branches))):
        if len(set(sources)) == 1 and (operand := sources[0]) is not None:
            results[position], mapped[position] = args[operand], given.operands[operand]
    return results, tuple(mapped)


def _run_all(branches: Sequence[Program], index: Array, *args: Array) -> list[Array]:
    """The primitive's results by running every branch and selecting."""
    index, results = _clamped(index, len(branches)), list[Array]()
    for number, branch in enumerate(branches):
        taken = elementwise.equal(index, core.constant(number, dtypes.I32))
        found = run_checking_if(taken, branch, *(_detached_unless(taken, arg) for arg in args))
        if results:
            found = [
                elementwise.select(taken, elementwise.cast(new, old.dtype, old.type.weak), old)
                for new, old in zip(found, results)
            ]
        results = found
    return results


def _detached_unless(taken: Array, operand: Array) -> Array:
    """Keep a NaN in the derivative of a branch that was not taken from reaching `operand`."""
    if not isinstance(operand, Tracer) or operand.type.kind not in "fc":
        return operand
    return elementwise.select(taken, operand, elementwise.stop_gradient(operand))


# Pruning


@core.memoised
def _trimmed(branch: Program, used: Flags, read: Flags) -> Program:
    return core.keep_inputs(core.prune(branch, used)[0], read)


def _prune(equation: Equation, used: Flags) -> Equation:
    branches = equation.params["choice"].branches
    read = _in_any(core.prune(branch, used)[1] for branch in branches)
    params = {"choice": Cond(tuple(_trimmed(branch, used, read) for branch in branches))}
    inputs, outputs = pick((True, *read), equation.inputs), pick(used, equation.outputs)
    return Equation(cond_primitive, inputs, outputs, params, equation.source)


def _thread(state: State, index: Array, *args: Array, choice: Cond) -> Threaded:
    branches = tuple(map(state.through, choice.branches))
    results = cond_primitive(index, *state.values, *args, choice=Cond(branches))
    return state.separate(results, branches)


cond_primitive: MultiPrimitive = MultiPrimitive(
    "cond",
    _infer,
    execute=_execute,
    jvp=_jvp,
    split=_split,
    transpose=_transpose,
    batch=_batch,
    prune=_prune,
    thread=_thread,
    holds_programs=True,
)
