"""Applying a graph to arrays, under the current trace, once its dimensions have values."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sunsu.engine.base.settings import override
from sunsu.engine.core import Array, ArrayType
from sunsu.engine.symbolic.polynomials import evaluate
from sunsu.engine.symbolic.scopes import SymbolicScope
from sunsu.export.vocabulary import OPERATIONS, Data, read, read_type
from sunsu.numpy.operands import converted

# A graph states every dtype and was checked when it was traced, so the caller's settings must
# neither narrow nor refuse anything in it.
_NEUTRAL = {
    "jax_enable_x64": True,
    "jax_numpy_dtype_promotion": "standard",
    "jax_numpy_rank_promotion": "allow",
    "sunsu_check_bounds": False,
}


@contextlib.contextmanager
def neutral_settings() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, value in _NEUTRAL.items():
            stack.enter_context(override(name, value))
        yield


class Replay:
    """Runs graphs that share their constants and the values of their dimension variables."""

    def __init__(
        self, constants: Sequence[Array], scope: SymbolicScope, values: Mapping[str, int]
    ) -> None:
        self.constants = constants
        self.size = functools.cache(lambda text: evaluate(scope.terms(text), values))

    def run(self, graph: Data, args: Sequence[Array]) -> list[Array]:
        values = list(args)

        def operand(data: Data) -> Array:
            return values[data] if isinstance(data, int) else self.constants[data["constant"]]

        for equation in graph["equations"]:
            name = equation["primitive"]
            params = {key: self._parameter(each) for key, each in equation["parameters"].items()}
            found = OPERATIONS[name](*map(operand, equation["operands"]), **params)
            results = [found] if isinstance(found, Array) else found
            for result, stated in zip(results, equation["results"], strict=True):
                values.append(_conformed(name, result, read_type(stated, self.size)))
        return list(map(operand, graph["outputs"]))

    def _parameter(self, data: Data) -> object:
        match data:
            case {"graph": graph}:
                return _Body(self, graph)
            case {"graphs": graphs}:
                return tuple(_Body(self, graph) for graph in graphs)
        return read(data, self.size)


class _Body(NamedTuple):
    """A nested graph, with as much of a jaxpr's interface as loops and branches use."""

    replay: Replay
    graph: Data
    consts: tuple[Array, ...] = ()

    def evaluate(self, *args: Array) -> list[Array]:
        return self.replay.run(self.graph, args)


def _conformed(name: str, result: Array, stated: ArrayType) -> Array:
    """Sizes that tracing took to be unequal may turn out equal, so no shape is taken on trust."""
    if not result.type.matches(stated):
        raise ValueError(f"An exported '{name}' gives {result.type}, where {stated} was traced.")
    return converted(result, stated.dtype, stated.weak)
