"""`buffer_callback`: a Python function that writes its results into arrays that it is given."""

import enum
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sunsu.engine.base.trees import tree_flatten, tree_leaves, tree_map
from sunsu.engine.core import ArrayLike, PyTree, type_of, user_source
from sunsu.engine.debugging.callbacks import io_callback, pure_callback
from sunsu.engine.transforms.functions import Function

__all__ = ["Buffer", "ExecutionContext", "ExecutionStage", "buffer_callback"]


class Buffer(np.ndarray):
    """An operand or a result of the callback. `np.asarray` of a result may be written to."""

    @property
    def writeable(self) -> bool:
        return self.flags.writeable


class ExecutionStage(enum.Enum):
    """The stages of a call in XLA. A callback only ever runs in the last."""

    INSTANTIATE, PREPARE, INITIALIZE, EXECUTE = range(4)


class ExecutionContext(NamedTuple):
    """The first argument of the callback."""

    stage: ExecutionStage = ExecutionStage.EXECUTE
    device_ordinal: int = 0


def buffer_callback(
    callback: Function,
    result_shape_dtypes: PyTree,
    *,
    has_side_effect: bool = False,
    vmap_method: str | None = None,
    input_output_aliases: Mapping[int, int] | None = None,
    command_buffer_compatible: bool = False,
) -> Function:
    """A function of arrays that gets its results from `callback(context, results, *args)`.

    Args:
        vmap_method: as for `pure_callback`. With `has_side_effect`, it is always "sequential".
        input_output_aliases: for an argument's position among the leaves, that of the result which
            shares its buffer.
    """
    described, tree = tree_flatten(result_shape_dtypes)
    types, aliases = list(map(type_of, described)), input_output_aliases or {}

    def apply(*args: PyTree, **kwargs: PyTree) -> PyTree:
        given = list(map(type_of, tree_leaves((args, kwargs))))
        for at, to in aliases.items():
            if not (at < len(given) and to < len(types) and given[at].matches(types[to])):
                raise ValueError(
                    f"{user_source()}: input_output_aliases has {at}: {to}, which must be the "
                    f"positions of one type among the arguments {given} and the results {types}."
                )

        def on_host(*args: PyTree, **kwargs: PyTree) -> PyTree:
            operands, in_tree = tree_flatten((args, kwargs))
            # The axes that a `vmap` has put before those of the operands are the results' too.
            pairs = zip(operands, given)
            batch = np.broadcast_shapes(*(x.shape[: x.ndim - type.ndim] for x, type in pairs))
            results = [np.zeros(batch + each.shape, each.dtype) for each in types]
            for at, to in aliases.items():
                results[to][...], operands[at] = operands[at], results[to]
            args, kwargs = in_tree.unflatten(operands)
            out, args, kwargs = tree_map(_as_buffer, (tree.unflatten(results), args, kwargs))
            callback(ExecutionContext(), out, *args, **kwargs)
            return tree.unflatten(results)

        if has_side_effect:
            return io_callback(on_host, result_shape_dtypes, *args, **kwargs)
        return pure_callback(on_host, result_shape_dtypes, *args, vmap_method=vmap_method, **kwargs)

    return apply


def _as_buffer(x: ArrayLike) -> Buffer:
    return np.asarray(x).view(Buffer)
