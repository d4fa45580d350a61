"""What loops and branches share: staging their functions, checking them, and running compiled."""

import abc
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence

from sunsu.engine import core, runtime
from sunsu.engine.base import dtypes
from sunsu.engine.base.activity import Kind, Span
from sunsu.engine.base.settings import active
from sunsu.engine.base.trees import (
    PyTreeDef,
    leaf_names,
    tree_flatten,
    tree_structure,
    treedef_tuple,
)
from sunsu.engine.control.variance import with_varying_outputs
from sunsu.engine.core import Array, ConcreteArray, Primitive, PyTree, Staged, user_source
from sunsu.engine.core.program import Equation, Program, Var
from sunsu.engine.core.records import Scan, While
from sunsu.engine.core.types import ArrayType, Placeholder
from sunsu.engine.guards.record import record_of
from sunsu.engine.primitives.elementwise import cast
from sunsu.engine.primitives.varying import named_axes, varying_over
from sunsu.engine.transforms.closing import stage_closed
from sunsu.engine.transforms.functions import Function, Traced, as_arrays, stage_function
from sunsu.engine.transforms.labels import label_of

_WHY_AGAIN = "it ran outside jit with a new function or new types. Jit its caller"
_SIGNATURES_PER_FUNCTION = 64
_NO_KEYWORDS = tree_structure({})

_traced: "weakref.WeakKeyDictionary[Function, dict[Hashable, Traced]]" = weakref.WeakKeyDictionary()


class WrappedBody(abc.ABC):
    """A body that runs its loop itself, in order to add something to it, as `progress` does."""

    @abc.abstractmethod
    def scan(self, init: PyTree, xs: PyTree, length: int, reverse: bool) -> tuple[PyTree, PyTree]:
        """What `scan` returns for this body."""

    @abc.abstractmethod
    def fori_loop(self, lower: Array, upper: Array, init: PyTree) -> PyTree:
        """What `fori_loop` returns for this body."""


def flatten_operand(value: PyTree, name: str) -> tuple[list[Array], PyTreeDef]:
    """The leaves of `value` as arrays, and its structure. Errors call it `name`."""
    leaves, tree = tree_flatten(value)
    return as_arrays(leaves, lambda position: leaf_names(tree, name)[position]), tree


def types_of(values: Iterable[Array | Placeholder]) -> list[ArrayType]:
    return [value.type for value in values]


def trace_body(
    function: Function,
    trees: Sequence[PyTreeDef],
    types: Sequence[ArrayType],
    transformation: str,
) -> Traced:
    """Stage `function` on positional arguments of these structures, once for each signature.

    The record lasts as long as the function does. As in JAX, a `map` is traced on every call.
    """
    tree = treedef_tuple([treedef_tuple(trees), _NO_KEYWORDS])
    try:
        remembered = {} if transformation == "map" else _traced.setdefault(function, {})
    except TypeError:  # The callable is unhashable, or allows no weak references.
        remembered = {}
    key = (tree, tuple(types), active.settings, named_axes())
    traced = remembered.get(key)
    if traced is None or _is_outdated(traced):
        with Span(Kind.TRACE, label_of(function, transformation), again=_WHY_AGAIN):
            traced = stage_function(function, tree, types, transformation)
        # A captured tracer is good for one trace only.
        if all(isinstance(value, ConcreteArray) for value in traced.captured):
            if len(remembered) >= _SIGNATURES_PER_FUNCTION:
                remembered.clear()
            remembered[key] = traced
    return traced


def _is_outdated(traced: Traced) -> bool:
    record = record_of(traced.program)
    return record is not None and record.is_outdated()


def forget_bodies() -> None:
    """Empty the records that `trace_body` keeps."""
    _traced.clear()


def stage_groups(function: Callable[..., Sequence[Array]], *groups: Sequence[ArrayType]) -> Program:
    """Stage a function that takes one list of arrays for each group of types."""
    counts = [len(group) for group in groups[:-1]]
    types = [each for group in groups for each in group]
    return stage_closed(lambda *flat: function(*core.cut(flat, *counts)), types)


def share_captures(functions: Sequence[Traced | Staged]) -> tuple[tuple[Program, ...], list[Array]]:
    """Make staged functions all take the same captured values, which are returned too."""
    shared = {id(value): value for each in functions for value in each.captured}
    positions = {identity: position for position, identity in enumerate(shared)}
    types = tuple(value.type for value in shared.values())
    programs = tuple(
        _with_captures(each.program, types, tuple(positions[id(value)] for value in each.captured))
        for each in functions
    )
    return programs, list(shared.values())


@core.memoised
def _with_captures(program: Program, types: tuple[ArrayType, ...], own: tuple[int, ...]) -> Program:
    inputs = [Var(each) for each in types]
    for position, var in zip(own, program.inputs):
        inputs[position] = var
    return Program([*inputs, *program.inputs[len(own) :]], program.equations, program.outputs)


def check_structure(found: PyTreeDef, expected: PyTreeDef, requirement: str) -> None:
    """Raise a TypeError that states `requirement`, unless the two structures are equal."""
    if found != expected:
        raise TypeError(
            f"{user_source()}: {requirement} must have the same pytree structure, but they "
            f"differ:\n  {expected}\n  {found}"
        )


def check_types(
    found: Sequence[ArrayType],
    expected: Sequence[ArrayType],
    tree: PyTreeDef,
    root: str,
    requirement: str,
) -> None:
    """Raise a TypeError that names every leaf of `root` whose shape or dtype differs."""
    if all(map(ArrayType.matches, found, expected)):
        return
    differences = "".join(
        f"\n  {name} is {first} in the one and {second} in the other"
        for name, first, second in zip(leaf_names(tree, root), expected, found)
        if not first.matches(second)
    )
    raise TypeError(
        f"{user_source()}: {requirement} must have equal types, but they differ:{differences}\n"
        "Give both the same shape and dtype, for example with jnp.zeros_like or astype."
    )


def settle_carry(
    trace: Callable[[list[ArrayType]], tuple[Traced, PyTreeDef]],
    carry: list[Array],
    tree: PyTreeDef,
    transformation: str,
) -> tuple[Traced, list[Array]]:
    """Stage a loop's body, and check that the carry comes out as it went in.

    `trace(types)` gives the body, whose leading outputs are the new carry, and their structure.
    A weak initial value, such as the `0` of a sum, takes on the dtype that the body gives it.
    A value that the body makes vary from device to device varies from the start.
    """
    requirement = f"{transformation} body function carry input and carry output"
    body, out_tree = trace(types_of(carry))
    check_structure(out_tree, tree, requirement)
    promoted = list(map(_promoted, carry, body.program.output_types))
    if any(new is not old for new, old in zip(promoted, carry)):
        carry = promoted
        body, out_tree = trace(types_of(carry))
        check_structure(out_tree, tree, requirement)
    check_types(body.program.output_types, types_of(carry), tree, "carry", requirement)
    results = body.program.output_types
    if not all(result.varying <= initial.type.varying for initial, result in zip(carry, results)):
        carry = [varying_over(initial, result.varying) for initial, result in zip(carry, results)]
        return settle_carry(trace, carry, tree, transformation)
    program = with_varying_outputs(body.program, [initial.type.varying for initial in carry])
    return body if program is body.program else body._replace(program=program), carry


def _promoted(initial: Array, result: ArrayType) -> Array:
    if not initial.type.weak or initial.dtype == result.dtype or result.kind in "k0":
        return initial
    return cast(initial, dtypes.promote((initial.dtype, True), (result.dtype, result.weak))[0])


def _is_only_an_effect(equation: Equation) -> bool:
    return not equation.outputs


@core.memoised
def silent(program: Program, drops: Callable[[Equation], bool] = _is_only_an_effect) -> Program:
    """`program` without some equations that have no results, at any depth. By default, all."""
    equations = []
    for each in program.equations:
        if not drops(each):
            params = core.map_programs(lambda inner: silent(inner, drops), each.params)
            kept = Equation(each.primitive, each.inputs, each.outputs, params, each.source)
            equations.append(kept)
    return Program(program.inputs, equations, program.outputs) if program.effects else program


def check_operands(name: str, types: Sequence[ArrayType], program: Program) -> None:
    """For `infer` rules: reject operands that `program` does not take."""
    expected = program.input_types
    if len(types) != len(expected) or not all(map(ArrayType.matches, types, expected)):
        raise TypeError(f"{name} has a program that takes {expected}, but was given {types}.")


def reject_io_effects(programs: Iterable[Program], name: str) -> None:
    """A batched predicate runs the program for every example, wanted or not."""
    if any("io" in program.effects for program in programs):
        raise NotImplementedError(
            f"io_callback is not supported in a {name} whose predicate vmap maps over, since it "
            "would run for every example. Use lax.map in place of vmap."
        )


def run_compiled(
    primitive: Primitive, args: Sequence[ConcreteArray], loop: Scan | While
) -> list[Array]:
    """Compile one loop and run it. Its body keeps the latest such program for the next call."""
    body, params, signature = loop.body, {"loop": loop}, (types_of(args), loop)
    latest, program = body.derived.get(run_compiled, (None, None))
    if latest != signature:
        inputs = [Var(arg.type) for arg in args]
        outputs = [Var(each) for each in primitive.result_types(args, params)]
        program = Program(inputs, [Equation(primitive, inputs, outputs, params)], outputs)
        body.derived[run_compiled] = signature, program
    return list(runtime.compile_program(program)(*args))
