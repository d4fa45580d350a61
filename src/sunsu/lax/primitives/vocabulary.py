"""JAX's `Primitive` and `Trace`, and the table that relates them to ours."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from sunsu.engine import core
from sunsu.engine.core import (
    EAGER,
    Array,
    ArrayLike,
    ArrayType,
    Params,
    Rule,
    Trace,
    as_array,
    current,
    stage,
    type_of,
    use_trace,
)
from sunsu.engine.core.types import NO_AXES


def _missing(rule: str, name: str, fix: str) -> Rule:
    def refuse(*args: object, **params: object) -> NoReturn:
        raise NotImplementedError(f"{rule} for '{name}' not implemented. {fix}")

    return refuse


class Primitive:
    """A new primitive. It needs only the rules of the transformations that it meets.

    `core` is the one of ours that takes the same operands, and so can take its rules.
    """

    multiple_results = call_primitive = map_primitive = ref_primitive = False
    core: core.Primitive | None

    def __init__(self, name: str) -> None:
        # The prefix keeps the compiler from taking it for a built-in primitive of the same name.
        # It always has a list of results, since only then can a batch rule leave one unbatched.
        own = core.MultiPrimitive(
            f"user.{name}",
            self._infer,
            execute=lambda *args, **params: self.arrays(self.impl(*args, **params)),
            expand=_missing("Lowering", name, "Give mlir.register_lowering a mlir.lower_fun."),
            jvp=_missing("Differentiation rule", name, "Store one in ad.primitive_jvps."),
            batch=_missing("Batching rule", name, "Store one in batching.primitive_batchers."),
            holds_programs=True,
        )
        self.name, self.core = name, own
        self.down: Rule = lambda *args, **params: self.unlisted(own(*args, **params))
        _UP[own, None] = lambda *args, **params: Shown(self, args, params)

    def bind(self, /, *args: object, **params: object) -> Any:
        """Apply the primitive under the current trace."""
        trace = current.trace
        if not isinstance(trace, Interpreter):
            return self.down(*args, **params)
        with use_trace(trace.parent):  # What the interpreter itself computes is not for it.
            return self.hand_to(trace, args, params)

    def hand_to(self, trace: "Interpreter", args: Sequence[object], params: Params) -> object:
        """Call the method of `trace` that is for this primitive."""
        return trace.process_primitive(self, args, params)

    def bind_with_trace(self, trace: Trace, args: Sequence[object], *rest: Params) -> object:
        """Apply the primitive under `trace`. The parameters come last, perhaps after the types."""
        with use_trace(trace):
            return self.bind(*args, **rest[-1])

    def get_bind_params(self, params: Params) -> Params:
        """The keywords for `bind`, from the parameters of an equation."""
        return params

    def impl(self, /, *args: ArrayLike, **params: object) -> object:
        """Compute the results from concrete arrays. `def_impl` replaces this method."""
        return _missing("Evaluation rule", self.name, "Call its def_impl.")()

    def abstract_eval(self, /, *types: ArrayType, **params: object) -> tuple[object, object]:
        """The types of the results, and the effects. `def_abstract_eval` replaces this method."""
        return _missing("Abstract evaluation", self.name, "Call its def_abstract_eval.")()

    def _define(self, method: str, rule: Rule) -> None:
        vars(self)[method] = rule

    def def_impl(self, impl: Rule) -> Rule:
        """Set the rule that runs outside `jit`."""
        self._define("impl", impl)
        return impl

    def def_abstract_eval(self, abstract_eval: Rule) -> Rule:
        """Set the rule that gives the types of the results from those of the operands."""
        self._define("abstract_eval", lambda *args, **params: (abstract_eval(*args, **params), ()))
        return abstract_eval

    def def_effectful_abstract_eval(self, effectful_abstract_eval: Rule) -> Rule:
        """Like `def_abstract_eval`, for a primitive that must never be dropped or reordered."""
        self._define("abstract_eval", effectful_abstract_eval)
        assert self.core is not None
        self.core.effects = lambda **params: {f"user.{self.name}"}
        return effectful_abstract_eval

    def listed(self, results: Any) -> list[Any]:
        """What a rule returned, as a list with an item for each result."""
        return list(results) if self.multiple_results else [results]

    def unlisted(self, results: Sequence[object]) -> object:
        """Undo `listed`."""
        return list(results) if self.multiple_results else results[0]

    def arrays(self, results: object) -> list[Array]:
        """What a rule returned, as a list of arrays."""
        return list(map(as_array, self.listed(results)))

    def _infer(self, /, *types: ArrayType, **params: object) -> list[ArrayType]:
        varying = NO_AXES.union(*(each.varying for each in types))
        results = self.listed(self.abstract_eval(*types, **params)[0])
        return [type_of(each).with_varying(varying) for each in results]

    def __repr__(self) -> str:
        return self.name


# Parameters that say nothing when they are None. A walker may pass them on to another primitive.
_OPTIONAL = {"accuracy", "out_dtype", "out_sharding", "precision", "sharding"}


class BuiltIn(Primitive):
    """One of JAX's own primitives. `function(*operands, **params)` applies it."""

    def __init__(self, name: str, function: Rule, several: bool = False) -> None:
        self.name, self.function, self.multiple_results, self.core = name, function, several, None
        self.down = self._down

    def _down(self, /, *args: object, **params: object) -> object:
        given = {k: v for k, v in params.items() if v is not None or k not in _OPTIONAL}
        results = self.function(*args, **given)
        return list(results) if self.multiple_results else results

    def impl(self, /, *args: ArrayLike, **params: object) -> object:
        return self.bind(*args, **params)

    def abstract_eval(self, /, *types: ArrayType, **params: object) -> tuple[object, object]:
        program, _ = stage(lambda *args: self.listed(self.down(*args, **params)), types)
        return self.unlisted(program.output_types), program.effects

    def _define(self, method: str, rule: Rule) -> NoReturn:
        raise NotImplementedError(f"The built-in primitive '{self}' cannot be redefined in Sunsu.")

    def __reduce__(self) -> tuple[object, ...]:
        return _built_in, (self.name,)


class Shown(NamedTuple):
    """An application of one of JAX's primitives, which has the results of one of ours."""

    primitive: Primitive
    operands: Sequence[Array]
    params: Params


# From our operands and parameters. It may apply other primitives to make JAX's operands.
Up: TypeAlias = Callable[..., Shown]

BUILT_IN: dict[str, Primitive] = {}
_UP: dict[tuple[core.Primitive, Hashable], Up] = {}


def _built_in(name: str) -> Primitive:
    return BUILT_IN[f"{name.replace('-', '_')}_p"]


def down(name: str, function: Rule, several: bool = False, kind: type = BuiltIn) -> Primitive:
    """Add one of JAX's primitives to the table."""
    made = BUILT_IN[f"{name.replace('-', '_')}_p"] = kind(name, function, several)
    return made


def calling(function: Rule, /, *ignored: str, **renamed: str) -> Rule:
    """`function` with JAX's parameters. `renamed` gives its own name for those that differ."""

    def call(*args: ArrayLike, **params: object) -> object:
        return function(*args, **{renamed.get(k, k): params[k] for k in params.keys() - ignored})

    return call


def up(ours: core.Primitive, operation: str | None = None) -> Callable[[Up], Up]:
    """Say how to show `ours`, or those of its equations that have this `operation`."""

    def register(rule: Up) -> Up:
        _UP[ours, operation] = rule
        return rule

    return register


def row(
    name: str,
    function: Rule,
    ours: core.Primitive,
    fixed: Mapping[str, object] | None = None,
    operation: str | None = None,
    /,
    **renamed: str,
) -> Primitive:
    """Add a primitive that has the operands of `ours`.

    `renamed` gives our name for each of JAX's parameters, and `fixed` the value of the others.
    """
    primitive = down(name, function, ours.multiple_results)

    @up(ours, operation)
    def shown(*args: Array, **params: object) -> Shown:
        theirs = {key: params[source] for key, source in renamed.items()}
        return Shown(primitive, args, {**theirs, **(fixed or {})})

    return primitive


def show(ours: core.Primitive, args: Sequence[Array], params: Params) -> Shown:
    """Read the table upwards. A primitive that has no row keeps its own name and parameters."""
    operation = None if ours.holds_programs else params.get("operation")
    if rule := _UP.get((ours, operation)) or _UP.get((ours, None)):
        return rule(*args, **params)
    return Shown(as_it_is(ours), args, params)


@functools.cache
def as_it_is(ours: core.Primitive) -> Primitive:
    """One of our primitives that JAX has in no form, with JAX's interface."""
    return BuiltIn(ours.name, ours, ours.multiple_results)


class Interpreter(Trace):
    """A trace that is written in JAX's vocabulary: it is handed each of our primitives, raised."""

    name = "a library's transformation"
    parent: Trace = EAGER
    ended = False

    def process(self, primitive: core.Primitive, args: Sequence[Array], params: Params) -> object:
        with use_trace(self):
            theirs, operands, params = show(primitive, args, params)
            results = theirs.bind(*operands, **theirs.get_bind_params(params))
        return primitive.unlisted(theirs.arrays(results))

    def process_primitive(
        self, primitive: Primitive, tracers: Sequence[object], params: Params
    ) -> object:
        """Apply a primitive. A subclass says how."""
        raise NotImplementedError(f"{type(self).__name__} does not define process_primitive.")

    def process_custom_jvp_call(self, *call: object, symbolic_zeros: bool) -> object:
        """Apply `(primitive, fun, jvp, tracers)`: a function with a derivative rule of its own.

        One with a reverse rule comes here too, as it is a forward rule with a custom transpose.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define process_custom_jvp_call.")

    def stage_value(self, value: object) -> object:
        """`value` as an operand, which any array is already."""
        return value

    full_raise = stage_value

    def invalidate(self) -> None:
        """Make any later use of this trace's tracers an error."""
        self.ended = True

    def is_valid(self) -> bool:
        return not self.ended
