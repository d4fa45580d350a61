"""`jax.ref` and `jax.experimental.hijax`: mutable arrays and user-defined types.

Sunsu has neither. Libraries declare theirs on import, and that works; using one is an error.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

from sunsu.compat.adapters.placeholders import unavailable
from sunsu.engine.core import ArrayType, Zero

__all__ = ["AbstractValue", "Zero"]

_NO_REFERENCES = "arrays are immutable, so return the new value from the function"
_NO_TYPES = "it has no hijax types, so use a pytree of arrays"

Ref = unavailable("jax.Ref", _NO_REFERENCES)
AbstractRef = unavailable("jax.ref.AbstractRef", _NO_REFERENCES)
new_ref = unavailable("jax.new_ref", _NO_REFERENCES)
freeze = unavailable("jax.freeze", _NO_REFERENCES)

AbstractValue = ArrayType
HiType = unavailable("jax.experimental.hijax.HiType", _NO_TYPES)
MutableHiType = unavailable("jax.experimental.hijax.MutableHiType", _NO_TYPES)
instantiate_zeros = unavailable("jax.experimental.hijax.instantiate_zeros", _NO_TYPES)
control_flow_allowed_effects = SimpleNamespace(add_type=lambda effect_type: None)


class aval_property(NamedTuple):  # noqa: N801
    """Declares a property of the tracers of a hijax type."""

    fget: Any


class aval_method(NamedTuple):  # noqa: N801
    """Declares a method of the tracers of a hijax type."""

    fun: Any


class HiPrimitive:
    """An operation on hijax types. It can be declared, but not applied."""

    def __init__(self, name: str) -> None:
        self.name = name

    def bind(self, *args: Any, **params: Any) -> NoReturn:
        raise NotImplementedError(f"{self.name} is not available in Sunsu: {_NO_TYPES}.")


def register_hitype(value_class: type, type_of: Any) -> None:
    """Accept the declaration. Passing such a value to a transformation is still a TypeError."""
