"""The functions and classes that JAX's pickles of arrays and random keys refer to."""

from collections.abc import Callable
from typing import Any

from sunsu.engine.core import EAGER, ConcreteArray, as_array, use_trace
from sunsu.random import wrap_key_data


def _reconstruct_array(
    make: Callable[..., Any], args: Any, state: Any, type_state: dict[str, Any]
) -> ConcreteArray:
    values = make(*args)
    values.__setstate__(state)
    array: Any = as_array(values)
    return ConcreteArray(array.type.with_dtype(array.dtype, type_state["weak_type"]), array.buffer)


class PRNGImpl(tuple[object, ...]):
    """JAX's description of a generator: a shape, four functions, its name, and what came later."""

    def __new__(cls, *fields: object) -> "PRNGImpl":
        return super().__new__(cls, fields)

    @property
    def name(self) -> object:
        return self[5]


class PRNGKeyArray(ConcreteArray):
    """An array of keys while it is being unpickled. It ends as an ordinary array."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        with use_trace(EAGER):
            keys: Any = wrap_key_data(state["_base_array"], impl=state["_impl"].name)
        self.type, self.buffer = keys.type, keys.buffer
        self.__class__ = ConcreteArray  # type: ignore[assignment]
