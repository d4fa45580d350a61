"""`jax.extend.core.Primitive`: an operation of the user's, with rules in JAX's conventions.

Each one owns a core primitive. The tables in `jax.interpreters` translate a rule as it is stored,
and hand it to that primitive.
"""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any, NamedTuple, NoReturn

from sunsu.engine import core
from sunsu.engine.core import Array, ArrayType, Equation, Rule, as_array, type_of
from sunsu.engine.core.types import NO_AXES
from sunsu.engine.transforms.jaxpr import JaxprPrimitive, views


def _missing(rule: str, name: str, fix: str) -> Rule:
    def refuse(*args: Any, **params: Any) -> NoReturn:
        raise NotImplementedError(f"{rule} for '{name}' not implemented. {fix}")

    return refuse


class Primitive(JaxprPrimitive):
    """A new primitive. It needs only the rules of the transformations that it meets."""

    def __init__(self, name: str) -> None:
        # The prefix keeps the compiler from taking it for a built-in primitive of the same name.
        # It always has a list of results, since only then can a batch rule leave one unbatched.
        own = core.Primitive(
            f"user.{name}",
            self._infer,
            execute=lambda *args, **params: self.arrays(self.impl(*args, **params)),
            expand=_missing("Lowering", name, "Give mlir.register_lowering a mlir.lower_fun."),
            jvp=_missing("Differentiation rule", name, "Store one in ad.primitive_jvps."),
            batch=_missing("Batching rule", name, "Store one in batching.primitive_batchers."),
            multiple_results=True,
            holds_programs=True,
        )
        self.name, self.core = name, own
        views[own, None] = self

    multiple_results = False

    def bind(self, *args: Any, **params: Any) -> Any:
        return self.unlisted(self.core(*args, **params))

    def show(self, equation: Equation) -> Any:
        return list(equation.inputs), equation.params

    def impl(self, *args: Any, **params: Any) -> Any:
        """Compute the results from concrete arrays. `def_impl` replaces this method."""
        _missing("Evaluation rule", self.name, "Call its def_impl.")()

    def abstract_eval(self, *types: ArrayType, **params: Any) -> tuple[Any, Any]:
        """The types of the results, and the effects. `def_abstract_eval` replaces this method."""
        return _missing("Abstract evaluation", self.name, "Call its def_abstract_eval.")()

    def def_impl(self, impl: Rule) -> Rule:
        """Set the rule that runs outside `jit`."""
        vars(self)["impl"] = impl
        return impl

    def def_abstract_eval(self, abstract_eval: Rule) -> Rule:
        """Set the rule that gives the types of the results from those of the operands."""
        vars(self)["abstract_eval"] = lambda *types, **params: (abstract_eval(*types, **params), ())
        return abstract_eval

    def def_effectful_abstract_eval(self, effectful_abstract_eval: Rule) -> Rule:
        """Like `def_abstract_eval`, for a primitive that must never be dropped or reordered."""
        vars(self)["abstract_eval"] = effectful_abstract_eval
        self.core.effects = lambda **params: {self.core.name}
        return effectful_abstract_eval

    def listed(self, results: Any) -> list[Any]:
        """What a rule returned, as a list with an item for each result."""
        return list(results) if self.multiple_results else [results]

    def unlisted(self, results: Sequence[Any]) -> Any:
        """Undo `listed`."""
        return list(results) if self.multiple_results else results[0]

    def arrays(self, results: Any) -> list[Array]:
        """What a rule returned, as a list of arrays."""
        return list(map(as_array, self.listed(results)))

    def _infer(self, *types: ArrayType, **params: Any) -> list[ArrayType]:
        varying = NO_AXES.union(*(each.varying for each in types))
        results = self.listed(self.abstract_eval(*types, **params)[0])
        return [type_of(each).with_varying(varying) for each in results]


class RuleTable(MutableMapping[Any, Rule]):
    """Rules by primitive. `translate(primitive, rule)` gives the core's rule of this `kind`."""

    def __init__(self, kind: str, translate: Callable[[Primitive, Rule], Rule]) -> None:
        self.kind, self.translate = kind, translate
        self.rules: dict[Any, Rule] = {}
        self.defaults: dict[Any, Rule | None] = {}

    def __setitem__(self, primitive: Any, rule: Rule) -> None:
        if not isinstance(primitive, Primitive):
            raise NotImplementedError(
                f"Only a primitive made by extend.core.Primitive takes a new {self.kind} rule, and "
                f"{primitive!r} is not one. To change a derivative, use custom_jvp or custom_vjp."
            )
        self.rules[primitive] = rule
        self.defaults.setdefault(primitive, getattr(primitive.core, self.kind))
        setattr(primitive.core, self.kind, self.translate(primitive, rule))

    def __delitem__(self, primitive: Any) -> None:
        del self.rules[primitive]
        setattr(primitive.core, self.kind, self.defaults.pop(primitive))

    def __getitem__(self, primitive: Any) -> Rule:
        return self.rules[primitive]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)


class TraceHandle(NamedTuple):
    """Two handles have the same `main` if they are of the same trace."""

    main: core.Trace


def find_top_trace(values: Any) -> TraceHandle:
    """The trace that would interpret a primitive on `values`, which is always the current one."""
    return TraceHandle(core.current.trace)


def mapped_aval(size: int, axis: int | None, aval: ArrayType) -> ArrayType:
    """The type of one example of a batch that lies along `axis`."""
    if axis is None:
        return aval
    return aval.with_shape(aval.shape[:axis] + aval.shape[axis + 1 :])


def unmapped_aval(size: int, axis: int | None, aval: ArrayType) -> ArrayType:
    """The type of `size` examples that are stacked along `axis`."""
    if axis is None:
        return aval
    return aval.with_shape((*aval.shape[:axis], size, *aval.shape[axis:]))
