"""The tables in `jax.interpreters`, which translate a rule as it is stored."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import TypeAlias

from sunsu.engine import core
from sunsu.engine.core import Rule
from sunsu.lax.primitives.vocabulary import BuiltIn, Primitive

# From a primitive and one of its rules in JAX's convention, to that rule in ours, or back.
Translation: TypeAlias = Callable[[Primitive, Rule], Rule]


def engine_primitive(primitive: Primitive, kind: str) -> core.Primitive:
    """The primitive of ours that takes a rule for `primitive`, if the rule can be honoured.

    A built-in one must be ours under another name, or programs would not all pass through it.
    """
    is_replaceable = kind in ("jvp", "transpose") or not isinstance(primitive, BuiltIn)
    if not isinstance(primitive, Primitive) or primitive.core is None or not is_replaceable:
        raise NotImplementedError(
            f"{primitive!r} cannot take a new {kind} rule in Sunsu. A primitive of your own takes "
            "any rule, and a built-in elementwise one takes derivative rules. Otherwise use "
            "custom_jvp, custom_vjp or custom_vmap."
        )
    return primitive.core


class RuleTable(MutableMapping[Primitive, Rule]):
    """Rules by primitive. `kind` names the rule of ours that `translate` makes of each.

    `built_in(primitive)` gives the rule that one of JAX's own primitives starts with.
    """

    def __init__(
        self, kind: str, translate: Translation, built_in: Callable[[Primitive], Rule] | None = None
    ) -> None:
        self.kind, self.translate, self.built_in = kind, translate, built_in
        self.rules: dict[Primitive, Rule] = {}
        self.defaults: dict[Primitive, Rule | None] = {}

    def __setitem__(self, primitive: Primitive, rule: Rule) -> None:
        ours = engine_primitive(primitive, self.kind)
        self.rules[primitive] = rule
        self.defaults.setdefault(primitive, getattr(ours, self.kind))
        setattr(ours, self.kind, self.translate(primitive, rule))

    def __delitem__(self, primitive: Primitive) -> None:
        del self.rules[primitive]
        setattr(primitive.core, self.kind, self.defaults.pop(primitive))

    def __getitem__(self, primitive: Primitive) -> Rule:
        if primitive not in self.rules and isinstance(primitive, BuiltIn) and self.built_in:
            return self.built_in(primitive)
        return self.rules[primitive]

    def __iter__(self) -> Iterator[Primitive]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)
