"""The functions and classes that JAX's pickles of arrays and random keys refer to."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sunsu.compat.adapters.placeholders import unavailable
from sunsu.engine.core import EAGER, ConcreteArray, as_array, use_trace
from sunsu.random import wrap_key_data

# A pickled key names its generator's four functions, but only the generator's name is read.
for _generator in ("threefry", "philox4x32"):
    for _step in ("seed", "split", "random_bits", "fold_in"):
        _name = f"{_generator}_{_step}"
        globals()[_name] = unavailable(f"jax._src.random.{_name}", "use jax.random")


def _reconstruct_array(
    make: Callable[..., Any], args: Any, state: Any, type_state: dict[str, Any]
) -> ConcreteArray:
    values = make(*args)
    values.__setstate__(state)
    array: Any = as_array(values)
    return ConcreteArray(array.type.with_dtype(array.dtype, type_state["weak_type"]), array.buffer)


class PRNGImpl(NamedTuple):
    """JAX's description of a generator."""

    key_shape: tuple[int, ...]
    seed: Any
    split: Any
    random_bits: Any
    fold_in: Any
    name: str
    tag: str


class PRNGKeyArray(ConcreteArray):
    """An array of keys while it is being unpickled. It ends as an ordinary array."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        with use_trace(EAGER):
            keys: Any = wrap_key_data(state["_base_array"], impl=state["_impl"].name)
        self.type, self.buffer = keys.type, keys.buffer
        self.__class__ = ConcreteArray  # type: ignore[assignment]
