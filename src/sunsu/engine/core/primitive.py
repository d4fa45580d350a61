"""`Primitive`: one operation, declared together with all of its rules."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sunsu.engine.core import rules
from sunsu.engine.core.array import Array, library
from sunsu.engine.core.concrete import as_array
from sunsu.engine.core.rules import Params, Rule
from sunsu.engine.core.source import user_source
from sunsu.engine.core.trace import Tracer, current
from sunsu.engine.core.tracebacks import shorten
from sunsu.engine.core.types import NO_AXES, ArrayType, Placeholder

_REMEMBERED_SIGNATURES = 2048


def _locate(error: Exception, operands: Sequence[Array | Placeholder]) -> None:
    """Add to a type error the user's line, and where its traced operands came from."""
    traced = (each for each in operands[:4] if isinstance(each, Tracer))
    origins = [f"One operand is {each.type}. {each.provenance()}" for each in traced]
    error.args = ("\n".join([f"{user_source()}: {error}", *origins]),)


@dataclass(eq=False, repr=False)
class Primitive:
    """An operation that transformations and the compiler understand.

    Call it with array operands by position and hashable parameters by keyword. `core/rules.py`
    has the signature of each rule.

    Attributes:
        infer: gives the result's type.
        evaluate: the eager rule, in NumPy, which is also the compiler's oracle.
        execute: replaces `evaluate` in eager mode, for primitives that run compiled code.
        expand: the same operation in simpler primitives. The compiler uses it when it has no
            lowering of its own, and eager mode when there is no `evaluate`.
        jvp: the forward derivative. A primitive needs none if its results are integers or bools.
        transpose: for a primitive that is linear in some operands. Reverse mode runs on these.
        batch: the same operation on many examples at once.
        split: divides the programs that a primitive holds into a known and an unknown part.
        prune: drops unused results from the programs that a primitive holds.
        thread: takes state, such as the outcome of checks, through the programs that it holds.
        effects: an equation with effects is never dropped or reordered.
        places: where each result is, if the primitive decides that. Its `execute` rule then gets
            operands that other processes hold parts of, too.
        collective: whether it communicates over the named axes in its parameter `axes`. Its
            `infer` rule decides how its results vary across devices.
        holds_programs: whether parameters hold programs or functions. Its `infer` rule is not
            memoised, and decides how its results vary across devices.
        inlined: whether staging records the equations of its `program` in its place.
        deferred: whether it can only be transposed, so that splitting never counts it as known.
    """

    name: str
    infer: rules.InferRule
    evaluate: rules.EvaluateRule | None = None
    execute: rules.ApplyRule | None = None
    expand: rules.ApplyRule | None = None
    jvp: rules.JVPRule | None = None
    transpose: rules.TransposeRule | None = None
    batch: rules.BatchRule | None = None
    split: rules.SplitRule | None = None
    prune: rules.PruneRule | None = None
    thread: rules.ThreadRule | None = None
    effects: rules.EffectsRule | None = None
    places: rules.PlacesRule | None = None
    multiple_results: bool = False
    collective: bool = False
    holds_programs: bool = False
    inlined: bool = False
    deferred: bool = False
    _inferred: dict[tuple[object, ...], Any] = field(default_factory=dict, init=False)

    def __call__(self, *args: Any, **params: object) -> Array:
        for arg in args:
            if not isinstance(arg, Array):
                return self(*map(as_array, args), **params)
            if arg.type.narrow:
                return library.apply_narrow(self, list(map(as_array, args)), params)
        try:
            return current.trace.process(self, args, params)
        except Exception as error:
            shorten(error)  # Outside a transformation, nothing else would.
            raise

    def apply(self, args: Sequence[Array], params: Params) -> list[Array]:
        """Call the primitive, and list its results, however many they are."""
        results = current.trace.process(self, args, params)
        return list(results) if self.multiple_results else [results]

    def listed(self, results: Any) -> list[Any]:
        """What one of the rules gave, as a list with an item for each result."""
        return list(results) if self.multiple_results else [results]

    def unlisted(self, results: list[Any]) -> Any:
        """Undo `listed`."""
        return results if self.multiple_results else results[0]

    def rule(self, kind: str) -> Rule:
        """The named rule, or an error that says which one is missing."""
        found: Rule | None = getattr(self, kind)
        if found is None:
            raise NotImplementedError(f"The primitive '{self.name}' has no {kind} rule.")
        return found

    def result_types(self, args: Sequence[Array | Placeholder], params: Params) -> Any:
        """Apply `infer` to anything that has a `.type`, remembering the answer."""
        types = [arg.type for arg in args]
        if self.holds_programs:
            return self.infer(*types, **params)
        key = (*types, *params.items())
        found: Any = self._inferred.get(key)
        if found is None:
            try:
                found = self.infer(*types, **params)
            except (TypeError, ValueError) as error:
                _locate(error, args)
                raise
            varying = NO_AXES.union(*(each.varying for each in types))
            if varying and not self.collective:
                listed: list[ArrayType] = self.listed(found)
                found = self.unlisted([t.with_varying(varying | t.varying) for t in listed])
            if self.places is None and any(each.divided for each in types):
                divided = library.explicit.divide_results(self, types, params, self.listed(found))
                found = self.unlisted(divided.types)
                if divided.is_guess:
                    return found
            if len(self._inferred) >= _REMEMBERED_SIGNATURES:
                self._inferred.clear()
            self._inferred[key] = found
        return found

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False, repr=False)
class MultiPrimitive(Primitive):
    """A primitive whose call and rules give a list of results."""

    multiple_results: bool = True

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **params: object) -> list[Array]: ...  # type: ignore[override]
