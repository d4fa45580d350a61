"""`Primitive`: one operation, declared together with all of its rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sunsu.engine.core.array import Array
from sunsu.engine.core.concrete import as_array
from sunsu.engine.core.source import user_source
from sunsu.engine.core.trace import Tracer, current
from sunsu.engine.core.types import NO_AXES

Rule: TypeAlias = Callable[..., Any]

_REMEMBERED_SIGNATURES = 2048


def _locate(error: Exception, operands: Sequence[Any]) -> None:
    """Add to a type error the user's line, and where its traced operands came from."""
    traced = (each for each in operands[:4] if isinstance(each, Tracer))
    origins = [f"One operand is {each.type}. {each.provenance()}" for each in traced]
    error.args = ("\n".join([f"{user_source()}: {error}", *origins]),)


@dataclass(eq=False, repr=False)
class Primitive:
    """An operation that transformations and the compiler understand.

    Call it with array operands by position and hashable parameters by keyword. Every rule gets
    those parameters as keywords. With `multiple_results`, each result below is a list.

    Attributes:
        infer: `(*types) -> type`. Also rejects bad operands.
        evaluate: `(*ndarrays) -> ndarray`. The eager rule, and the compiler's oracle. It may
            return a view, and must not write to its operands.
        execute: `(*arrays) -> array`. Replaces `evaluate` in eager mode, for primitives that
            run compiled code.
        expand: `(*arrays) -> array`. The same operation in simpler primitives. The compiler
            uses it when it has no lowering of its own, and eager mode when `evaluate` is None.
        jvp: `(primals, tangents) -> (result, tangent)`. Tangents may be `Zero`, though never
            all of them. A primitive without this rule cannot be differentiated, unless all its
            results are integers or bools.
        transpose: `(cotangent, *operands) -> cotangents`, for a primitive that is linear in the
            operands given as `Linear`. The list has None for the others.
        batch: `(size, batched, *operands) -> result`. Operands flagged in `batched` have an
            extra leading axis of `size`, and so has the result. With `multiple_results`, the
            rule returns `(results, flags)`, as some of them may not be batched.
        split: for a primitive that holds programs, how to divide it into a known and an unknown
            part. See `transforms.split`.
        prune: for a primitive that holds programs, how to drop unused results. See
            `core.prune`.
        effects: `() -> frozenset`. An equation with effects is never dropped or reordered.
        places: `() -> shardings`, one for each result, if the primitive decides where they are.
            Its `execute` rule then gets operands that other processes hold parts of, too.
        collective: whether it communicates over the named axes in its parameter `axes`. Its
            `infer` rule decides how its results vary, and its `batch` rule gets a `BatchAxis`.
        holds_programs: whether parameters hold programs or functions. Such a primitive is not
            memoised, and its `infer` rule decides how its results vary across devices.
            Its `batch` rule gets a `BatchAxis` in place of `size`.
        inlined: whether staging records the equations of its `program` in its place.
        deferred: whether it can only be transposed, so that splitting never counts it as known.
    """

    name: str
    infer: Rule
    evaluate: Rule | None = None
    execute: Rule | None = None
    expand: Rule | None = None
    jvp: Rule | None = None
    transpose: Rule | None = None
    batch: Rule | None = None
    split: Rule | None = None
    prune: Rule | None = None
    effects: Rule | None = None
    places: Rule | None = None
    multiple_results: bool = False
    collective: bool = False
    holds_programs: bool = False
    inlined: bool = False
    deferred: bool = False
    _inferred: dict[tuple[Any, ...], Any] = field(default_factory=dict, init=False)

    def __call__(self, *args: Any, **params: Any) -> Any:
        for arg in args:
            if not isinstance(arg, Array):
                args = tuple(map(as_array, args))
                break
        return current.trace.process(self, args, params)

    def rule(self, kind: str) -> Rule:
        """The named rule, or an error that says which one is missing."""
        found: Rule | None = getattr(self, kind)
        if found is None:
            raise NotImplementedError(f"The primitive '{self.name}' has no {kind} rule.")
        return found

    def result_types(self, args: Sequence[Any], params: dict[str, Any]) -> Any:
        """Apply `infer` to anything that has a `.type`, remembering the answer."""
        types = [arg.type for arg in args]
        if self.holds_programs:
            return self.infer(*types, **params)
        key = (*types, *params.items())
        found = self._inferred.get(key)
        if found is None:
            try:
                found = self.infer(*types, **params)
            except (TypeError, ValueError) as error:
                _locate(error, args)
                raise
            varying = NO_AXES.union(*(each.varying for each in types))
            if varying and not self.collective:
                listed = found if self.multiple_results else [found]
                listed = [each.with_varying(varying | each.varying) for each in listed]
                found = listed if self.multiple_results else listed[0]
            if len(self._inferred) >= _REMEMBERED_SIGNATURES:
                self._inferred.clear()
            self._inferred[key] = found
        return found

    def __repr__(self) -> str:
        return self.name
