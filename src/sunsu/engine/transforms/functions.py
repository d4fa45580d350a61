"""The boundary between a user's function over pytrees and the flat lists that traces work on."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, SupportsIndex, TypeAlias, TypeVar

from sunsu.engine import core
from sunsu.engine.base.trees import PyTreeDef, leaf_names, tree_flatten, tree_unflatten
from sunsu.engine.core import Array, ArrayType, Program, PyTree, StagingTrace, user_source
from sunsu.engine.core.array import library
from sunsu.engine.core.leaks import check_leaks
from sunsu.engine.core.references import AbstractRef, Reference, misplaced
from sunsu.engine.core.trace import Tracer, current, running_traces
from sunsu.engine.guards.record import Session
from sunsu.engine.primitives.elementwise import zeros

Function: TypeAlias = Callable[..., PyTree]  # One of the user's, from pytrees to a pytree.
F = TypeVar("F", bound=Function)


class Traced(NamedTuple):
    """A staged function. Its program takes `captured`, then the leaves of the arguments."""

    program: Program
    captured: list[Array]
    out_tree: PyTreeDef


def check_callable(function: object, transformation: str) -> None:
    """Reject anything that `transformation` could not call for a result."""
    if not callable(function):
        raise TypeError(
            f"Expected a callable value, got {function!r:.80}. Pass {transformation} the "
            "function itself, not the result of calling it."
        )
    if getattr(getattr(function, "__code__", None), "co_flags", 0) & inspect.CO_GENERATOR:
        raise TypeError(f"{transformation} expected a function, got a generator function.")


def function_name(function: object) -> str:
    """What messages call `function`."""
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", function.__class__.__name__))


def wraps(function: object, wrapper: Any) -> Any:
    """Give `wrapper` the name, docstring and signature of `function`."""
    for attribute in ("__name__", "__qualname__"):
        name = getattr(function, attribute, None)
        setattr(wrapper, attribute, name if isinstance(name, str) else wrapper.__name__)
    wrapper.__module__ = getattr(function, "__module__", None)
    wrapper.__doc__ = getattr(function, "__doc__", None)
    wrapper.__wrapped__ = function
    return wrapper


def parameter_names(function: Function, count: int) -> list[str]:
    """The names of the first `count` positional arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    rest = next((each.name for each in parameters if each.kind == each.VAR_POSITIONAL), "args")
    return names[:count] + [f"{rest}[{position}]" for position in range(count - len(names))]


def argument_names(function: Function, tree: PyTreeDef) -> list[str]:
    """A name for each leaf of the `(args, kwargs)` that `tree` describes."""
    positional, keywords = tree.children()
    names = parameter_names(function, len(positional.children()))
    node: Any = keywords.node_data()
    names += node[1]
    subtrees = positional.children() + keywords.children()
    return [leaf for name, each in zip(names, subtrees) for leaf in leaf_names(each, name)]


def positions_of(
    numbers: SupportsIndex | Iterable[SupportsIndex],
    count: int,
    option: str,
    error: type[Exception],
) -> list[int]:
    """The positions among `count` arguments that an option such as `argnums` names."""
    listed = numbers if isinstance(numbers, Iterable) else [numbers]
    positions = [operator.index(each) for each in listed]
    if not all(-count <= position < count for position in positions):
        raise error(
            f"{user_source()}: {option}={numbers} names an argument that is missing, as only "
            f"{count} positional arguments were passed. Pass it by position, not by keyword."
        )
    return [position % count for position in positions]


def _only_types_matter() -> bool:
    """Whether what is traced now is for `eval_shape`, where a shape can stand for an array."""
    staging = (trace for trace in running_traces() if type(trace) is StagingTrace)
    return next((trace.is_abstract for trace in staging), False)


def as_arrays(
    leaves: Sequence[object], describe: Callable[[int], str], fix: str = ""
) -> list[Array]:
    """Convert the leaves of a pytree. `describe` names the one at a position, for an error."""
    arrays = []
    for leaf in leaves:
        if isinstance(leaf, Tracer) and leaf.owner.ended:
            raise core.escaped(leaf)
        try:
            arrays.append(leaf if isinstance(leaf, Array) else core.as_array(leaf))
        except TypeError:
            if isinstance(leaf, Reference):
                raise misplaced(leaf, describe(len(arrays))) from None
            if hasattr(leaf, "shape") and hasattr(leaf, "dtype") and _only_types_matter():
                arrays.append(zeros(core.type_of(leaf)))
                continue
            raise TypeError(
                f"{user_source()}: {describe(len(arrays))} is {leaf!r:.80} of type "
                f"{leaf.__class__}, which is not a valid JAX type: leaves must be arrays or "
                f"numbers. {fix}".rstrip()
            ) from None
    return arrays


def flatten_arguments(
    function: Function, args: Sequence[PyTree], kwargs: Mapping[str, PyTree], transformation: str
) -> tuple[list[Array], PyTreeDef]:
    """The leaves of `(args, kwargs)` as arrays, and their structure."""
    leaves, tree = tree_flatten((tuple(args), kwargs))

    def describe(position: int) -> str:
        name = argument_names(function, tree)[position]
        return f"the argument {name} of {transformation}({function_name(function)})"

    fix = "Close over the value, mark it as static, or register its class as a pytree."
    return as_arrays(leaves, describe, fix), tree


def flatten_result(function: Function, result: PyTree) -> tuple[list[Array], PyTreeDef]:
    """The leaves of what `function` returned as arrays, and their structure."""
    leaves, tree = tree_flatten(result)

    def describe(position: int) -> str:
        return f"the {leaf_names(tree, 'result')[position]} of {function_name(function)}"

    return as_arrays(leaves, describe), tree


def stage_function(
    function: Function,
    tree: PyTreeDef,
    types: Sequence[ArrayType | AbstractRef],
    transformation: str,
    static: Mapping[Any, object] | None = None,
) -> Traced:
    """Record a user's function. Every transformation that stages one does it here.

    Args:
        tree: the structure of `(args, kwargs)`, which has one leaf for each of `types`.
        static: values that are not traced, by position or keyword. They replace what `tree` has
            in those places, which should be None.
    """
    name = f"{transformation}({function_name(function)})"
    session, out_trees = Session(transformation, name), []
    references = library.references.Staging(transformation, types) if Reference.in_use else None

    def flat(*leaves: Array) -> list[Array]:
        if transformation == "eval_shape" and isinstance(current.trace, StagingTrace):
            current.trace.is_abstract = True
        args, kwargs = tree_unflatten(tree, references.arguments(leaves) if references else leaves)
        if static:
            args = [static.get(position, arg) for position, arg in enumerate(args)]
            kwargs |= {name: value for name, value in static.items() if isinstance(name, str)}
        results, out_tree = flatten_result(
            function, session.run(function, args, kwargs, leaves, static or {})
        )
        if references:
            references.store_arguments()
        check_leaks(current.trace, function)
        session.note_results(results)
        out_trees.append(out_tree)
        return results

    inputs = [each.inner_aval if isinstance(each, AbstractRef) else each for each in types]
    program, captured = core.stage(flat, inputs, name, lambda: argument_names(function, tree))
    session.finish(program)
    traced = Traced(program, captured, out_trees[0])
    return references.finish(traced) if references else traced
