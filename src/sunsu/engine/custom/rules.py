"""What `custom_jvp` and `custom_vjp` share: a function that carries its own derivative rule.

Both stay Python callables for as long as they can, so they may branch on concrete values. A JVP
trace calls the rule in place of the function, and a batch trace wraps the two. Only staging turns
the function into a program. The rule is not traced even then, since it may call the function.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np

from sunsu.engine import core
from sunsu.engine.base import errors
from sunsu.engine.base.trees import PyTreeDef, leaf_names, tree_flatten, tree_leaves
from sunsu.engine.control.bodies import silent, types_of
from sunsu.engine.control.call import program_results
from sunsu.engine.core import Array, MultiPrimitive, Program, PyTree, Var, user_source
from sunsu.engine.core.array import library
from sunsu.engine.core.references import Reference, holds_references, touches_references
from sunsu.engine.core.rules import BatchAxis, Batched, Derived, Flags, Operand, Tangent
from sunsu.engine.core.trace import EAGER, Tracer, current, running_traces
from sunsu.engine.core.types import ArrayType, Placeholder, Zero
from sunsu.engine.custom.captures import Substitution, closed_over_tracers
from sunsu.engine.primitives.elementwise import stop_gradient
from sunsu.engine.transforms.abstract import FoldingTrace
from sunsu.engine.transforms.batch import BatchTrace, batch_flat, batch_program, stack_all
from sunsu.engine.transforms.flags import arrays_among, either, nonzero, pick, with_zeros
from sunsu.engine.transforms.functions import (
    Function,
    as_arrays,
    flatten_result,
    function_name,
    parameter_names,
    positions_of,
)
from sunsu.engine.transforms.jvp import JVPTrace
from sunsu.engine.transforms.linear import dense
from sunsu.engine.transforms.split import SplitTrace
from sunsu.engine.transforms.state import State, Threaded
from sunsu.engine.transforms.transpose import backward

# `(primals, tangents) -> (outputs, tangents)` over flat lists, with `Zero` allowed in and out.
FlatRule: TypeAlias = Callable[[Sequence[Array], Sequence[Tangent]], Derived]


class SymbolicZero(Placeholder):
    """What a rule with `symbolic_zeros=True` gets, and may return, in place of zeros."""

    __slots__ = ()
    size, weak_type = Array.size, Array.weak_type


def for_rule(tangent: Tangent, symbolic_zeros: bool) -> Array | np.ndarray | SymbolicZero:
    """A tangent or cotangent in the form that a user's rule expects."""
    if symbolic_zeros and isinstance(tangent, Zero):
        return SymbolicZero(tangent.type)
    return dense(tangent)


def zero_from_primal(val: PyTree, symbolic_zeros: bool = False) -> PyTree:
    """A zero tangent for the pytree `val`."""
    leaves, tree = tree_flatten(val)
    return tree.unflatten(for_rule(Zero(core.type_of(x).tangent()), symbolic_zeros) for x in leaves)


class CustomRule(NamedTuple):
    """A rule as the parameter of an equation."""

    function: FlatRule
    origin: tuple[int, ...] = ()  # The same for two calls of one function of the user's.

    def __repr__(self) -> str:
        return "<rule>"


class Custom(NamedTuple):
    """A flat function with its rule. `sources` are the user's objects that the rule may read."""

    primitive: MultiPrimitive
    name: str
    function: Callable[..., Sequence[Array]]
    rule: FlatRule
    sources: Sequence[object]

    def apply(self, args: Sequence[Array]) -> list[Array]:
        """Call the function under the current trace."""
        trace = current.trace
        if trace is EAGER:
            return list(self.function(*args))
        if isinstance(trace, FoldingTrace) and not any(isinstance(arg, Tracer) for arg in args):
            return list(self.function(*args))
        if isinstance(trace, JVPTrace):
            return self._differentiate(trace, args)
        if isinstance(trace, BatchTrace):
            arrays, batched = trace.unpack(args)
            mapped = _Batched(self.function, self.rule, trace.axis, batched)
            with core.use_trace(trace.parent):
                results = self._replace(function=mapped.function, rule=mapped.rule).apply(arrays)
            return trace.pack(mapped.produced or (), results)
        is_known = isinstance(trace, SplitTrace) and not any(map(trace.is_unknown, args))
        if is_known or isinstance(trace, FoldingTrace):
            with core.use_trace(trace.parent):
                return self.apply(args)
        return self._stage(args)

    def _differentiate(self, trace: JVPTrace, args: Sequence[Array]) -> list[Array]:
        primals, tangents = trace.unpack(args)
        try:
            with core.use_trace(trace.parent):
                if not any(nonzero(tangents)):
                    return self.apply(primals)
                outputs, tangents = self.rule(primals, tangents)
        except errors.UnexpectedTracerError as error:
            error.add_note(_CLOSURE_ADVICE.format(self.name))
            raise
        return list(map(trace.pack, outputs, tangents))

    def _stage(self, args: Sequence[Array]) -> list[Array]:
        # Tracers that only the rule reads become operands too, so that it can have them later.
        extra = closed_over_tracers(self.sources)
        program, captured = core.stage(self.function, types_of(args), self.name)
        if touches_references([program]):
            return library.references.apply_holding(self, args, (), program)
        read = {id(value) for value in captured}
        extra = [tracer for tracer in extra if id(tracer) not in read]
        if extra:
            unused = [Var(each.type) for each in extra]
            program = Program([*unused, *program.inputs], program.equations, program.outputs)
        rule = self.rule
        if extra or captured:
            rule = _Closed(self.name, rule, extra, captured)
        staged = CustomRule(rule, tuple(map(id, self.sources)))
        return self.primitive(*extra, *captured, *args, program=program, rule=staged)


@dataclass(frozen=True, eq=False)
class _Closed:
    """A rule whose first operands are what it alone closed over, and what its function did."""

    name: str
    rule: FlatRule
    extra: Sequence[Array]
    captured: Sequence[Array]

    def __call__(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Derived:
        _, captured, moving = core.cut(tangents, len(self.extra), len(self.captured))
        if any(nonzero(captured)):
            advice = _CLOSURE_ADVICE.format(self.name)
            raise errors.UnexpectedTracerError(f"{user_source()}: {advice}")
        old = [*self.extra, *self.captured]
        (new, operands), traced = core.cut(primals, len(old)), [isinstance(x, Tracer) for x in old]
        with Substitution(pick(traced, old), pick(traced, new)) as trace:
            outputs, found = self.rule(operands, moving)
        return trace.replace(outputs), trace.replace(found)


_CLOSURE_ADVICE = (
    "The custom rule of {} gives no derivative for a value that the function or the rule closed "
    "over. Pass that value as an argument (closure_convert does so), or apply stop_gradient to it."
)


class _Batched:
    """A function and its rule over a batch. Whichever runs first settles what is batched."""

    def __init__(self, function: Function, rule: FlatRule, axis: BatchAxis, batched: Flags) -> None:
        self.example_function, self.example_rule = function, rule
        self.axis, self.batched = axis, batched
        self.produced: Flags | None = None

    def differentiable(self, types: Sequence[ArrayType]) -> Flags:
        """The outputs that must be batched, since the rule may give them batched tangents."""
        return tuple(any(self.batched) and each.kind in "fc" for each in types)

    def _conform(self, flags: Flags, wanted: Flags, arrays: Sequence[Array]) -> list[Array]:
        if either(flags, wanted) != wanted:
            raise NotImplementedError(
                f"{user_source()}: under vmap, a custom rule gave a batched result where its "
                "function did not. Pass the batched value as an argument of the function."
            )
        return stack_all(self.axis.size, [a == b for a, b in zip(flags, wanted)], arrays)

    def _settle(self, flags: Flags) -> Flags:
        if self.produced is None:
            self.produced = flags
        return self.produced

    def function(self, *args: Array) -> list[Array]:
        outputs, flags = batch_flat(self.example_function, self.axis, self.batched, args)
        computes = all(isinstance(each, BatchTrace | FoldingTrace) for each in running_traces())
        # Unless this computes values, the rule may yet run, and must then fit these outputs.
        wanted = flags if computes else either(flags, self.differentiable(types_of(outputs)))
        return self._conform(flags, self._settle(wanted), outputs)

    def rule(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> Derived:
        given = nonzero(tangents)
        with BatchTrace(self.axis) as trace:
            examples = trace.pack(self.batched, primals)
            moving = trace.pack(pick(given, self.batched), arrays_among(tangents))
            tangents = with_zeros(given, moving, types_of(examples))
            outputs, tangents = self.example_rule(examples, tangents)
        outputs, flags = trace.unpack(outputs)
        tangents, tangent_flags = trace.unpack(tangents)
        produced = self._settle(either(flags, tangent_flags))
        outputs, found = self._conform(flags, produced, outputs), nonzero(tangents)
        moving = self._conform(
            tuple(pick(found, tangent_flags)), tuple(pick(found, produced)), arrays_among(tangents)
        )
        return outputs, with_zeros(found, moving, types_of(outputs))


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], *, program: Program, rule: CustomRule
) -> Derived:
    if Reference.in_use:
        return library.references.run_late(rule.function, primals, tangents)
    return rule.function(primals, tangents)


def _transpose(
    cotangents: list[Tangent], *args: Operand, program: Program, rule: CustomRule
) -> list[Tangent | None]:
    return backward(program, args, cotangents)


def custom_call(name: str) -> MultiPrimitive:
    """Declare the primitive that a staged function with a custom rule becomes."""

    def batch(
        axis: BatchAxis, batched: Flags, *args: Array, program: Program, rule: CustomRule
    ) -> Batched:
        mapped = _Batched(program, rule.function, BatchAxis(axis.size, axis.name), batched)
        force = mapped.differentiable(program.output_types)
        derived, mapped.produced = batch_program(program, axis, batched, force)
        return primitive(*args, program=derived, rule=CustomRule(mapped.rule)), mapped.produced

    def thread(state: State, *args: Array, program: Program, rule: CustomRule) -> Threaded:
        threaded = state.through(program)
        keeper, count, changes = state.keeper, len(state.values), state.changes([threaded])

        def derivative(primals: Sequence[Array], tangents: Sequence[Tangent]) -> Derived:
            """The derivative stays the user's, and the new state is the function's own."""
            (values, operands), (_, moving) = core.cut(primals, count), core.cut(tangents, count)
            with keeper.reading(values):
                outputs, found = rule.function(operands, moving)
            if changes:
                values, _ = core.cut(silent(threaded)(*map(stop_gradient, primals)), count)
            return values + outputs, [*(Zero(x.type.tangent()) for x in values), *found]

        results = primitive(*state.values, *args, program=threaded, rule=CustomRule(derivative))
        return state.separate(results, [threaded])

    primitive: MultiPrimitive = MultiPrimitive(
        name,
        program_results,
        execute=lambda *args, program, rule: program(*args),
        jvp=_jvp,
        transpose=_transpose,
        batch=batch,
        thread=thread,
        holds_programs=True,
    )
    return primitive


class CustomFunction:
    """The base of the decorators that give a function a rule. It binds arguments to positions."""

    def __init__(
        self,
        fun: Function,
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        functools.update_wrapper(self, fun, updated=())  # type: ignore[arg-type]
        self.fun = fun
        numbers = list(nondiff_argnums)
        if nondiff_argnames:
            parameters = list(inspect.signature(fun).parameters)
            if unknown := [name for name in nondiff_argnames if name not in parameters]:
                raise ValueError(f"{function_name(fun)} has no parameter named {unknown[0]!r}.")
            numbers += map(parameters.index, nondiff_argnames)
        self.nondiff_argnums = tuple(sorted(set(numbers)))

    def __getattr__(self, name: str) -> Any:
        """The function's own attributes show through, as do the `def...` of a decorator below."""
        fun = vars(self).get("fun")
        if isinstance(fun, CustomFunction) and name.startswith("def"):
            return getattr(fun, name)
        if not name.startswith("_") and name in getattr(fun, "__dict__", ()):
            return getattr(fun, name)
        raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        # The decorated function has lost its name to this object, so pickle could not find it.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return super().__reduce_ex__(protocol)

    @functools.cached_property
    def _signature(self) -> inspect.Signature | None:
        try:
            return inspect.signature(self.fun)
        except (TypeError, ValueError):
            return None

    def positional(self, args: tuple[PyTree, ...], kwargs: dict[str, PyTree]) -> tuple[PyTree, ...]:
        """All arguments by position, with defaults filled in, as rules receive them."""
        signature = self._signature
        if signature is None or isinstance(self.fun, functools.partial) and not kwargs:
            extra = set(kwargs)
        elif not kwargs and len(args) >= len(signature.parameters):
            return args
        else:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, extra = bound.args, kwargs.keys() & bound.kwargs
        if extra:
            raise TypeError(
                f"The keyword arguments {sorted(extra)} of {function_name(self.fun)} could not be "
                "resolved to positions, which is how a custom rule receives its arguments."
            )
        return args


class Invocation:
    """One call of a decorated function, which converts between pytrees and flat lists."""

    out_tree: PyTreeDef | None = None
    out_types: Sequence[ArrayType] = ()
    references: Sequence[Reference] = ()  # Among the arguments. `in_tree` has no leaves for them.

    def __init__(self, decorated: CustomFunction, args: Sequence[PyTree]) -> None:
        self.fun, self.name = decorated.fun, function_name(decorated.fun)
        numbers = decorated.nondiff_argnums
        self.positions = sorted(positions_of(numbers, len(args), "nondiff_argnums", ValueError))
        self.static = [args[position] for position in self.positions]
        dynamic = tuple(arg for at, arg in enumerate(args) if at not in self.positions)
        if holds_references(args):
            self.references = [leaf for leaf in tree_leaves(args) if isinstance(leaf, Reference)]
            dynamic = library.references.pinned(dynamic)
        leaves, self.in_tree = tree_flatten(dynamic)
        fix = "List its argument in nondiff_argnums."
        self.args = as_arrays(leaves, self.describe, fix)

    def describe(self, position: int) -> str:
        """Name one leaf of the differentiable arguments."""
        subtrees = self.in_tree.children()
        names = parameter_names(self.fun, len(subtrees) + len(self.static))
        names = [name for at, name in enumerate(names) if at not in self.positions]
        leaves = [leaf for pair in zip(subtrees, names) for leaf in leaf_names(*pair)]
        return f"the argument {leaves[position]} of {self.name}"

    def all_arguments(self, leaves: Sequence[object]) -> list[PyTree]:
        """The arguments around these leaves, with the others back in their places."""
        args = list(self.in_tree.unflatten(leaves))
        for position, value in zip(self.positions, self.static):
            args.insert(position, value)
        return args

    def outputs(self, result: PyTree) -> list[Array]:
        """Flatten a result of the function or of its rule. The two must agree."""
        arrays, tree = flatten_result(self.fun, result)
        types = [array.type for array in arrays]
        if self.out_tree is None:
            self.out_tree, self.out_types = tree, types
        elif tree != self.out_tree or not all(map(ArrayType.matches, types, self.out_types)):
            raise TypeError(
                f"{user_source()}: the first result of the custom rule of {self.name} must be "
                f"like that of the function, {self.out_tree} of {self.out_types}, but it is "
                f"{tree} of {types}."
            )
        return arrays

    def pair(self, result: PyTree, rule: Function, expected: str) -> PyTree:
        """`result`, which `rule` returned, after checking that it has two items."""
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                f"{user_source()}: the rule {function_name(rule)} of {self.name} must produce a "
                f"pair {expected}, but returned {result!r:.80}."
            )
        return result

    def function(self, *leaves: Array) -> list[Array]:
        """The user's function over flat lists."""
        return self.outputs(self.fun(*self.all_arguments(leaves)))

    def run(self, primitive: MultiPrimitive, rule: FlatRule, *sources: object) -> PyTree:
        """Call the function, with `rule` as its derivative."""
        custom = Custom(primitive, self.name, self.function, rule, (*sources, *self.static))
        # The rule keeps this object until the backward pass, which must not keep the arguments.
        args, self.args = self.args, []
        if self.references:
            results = library.references.apply_holding(custom, args, self.references)
        else:
            results = custom.apply(args)
        assert self.out_tree is not None
        return self.out_tree.unflatten(results)
