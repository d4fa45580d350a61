"""Turns a choice between an array and an update of it into an update that always happens.

`where(keep, buffer.at[i].set(x), buffer)` needs both arrays whole, so in a loop it would copy the
buffer at every step. Choosing between the new and the old elements lets it change in place. A
`cond` or a `while_loop` under `vmap` makes the same choice.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from sunsu.engine.core import Array, Params, Shape
from sunsu.engine.core.staging import JitTracer
from sunsu.engine.primitives import elementwise, indexing, shape

# The name of the primitive that made an array, with its operands and its parameters.
Producer: TypeAlias = Callable[[Array], tuple[str, Sequence[Array], Params]]

_MOST_UPDATES = 8
_SPARSITY = 16  # An array with fewer elements than this for each updated one is chosen whole.


def _updates(producer: Producer, updated: Array, original: Array) -> list[Array]:
    """The results of the scatters that lead from `original` to `updated`, or else none."""
    chain: list[Array] = []
    while isinstance(original, JitTracer) and len(chain) < _MOST_UPDATES:
        name, args, params = producer(updated)
        if name != "scatter" or _SPARSITY * args[1].size > updated.size:
            break
        if params["combine"] == "multiply":
            break
        chain.insert(0, updated)
        updated = args[0]
        if isinstance(updated, JitTracer) and updated.variable is original.variable:
            return chain
    return []


def _idle(array: Array, read: Callable[[Array], Array], combine: str) -> Array:
    """Updates that change nothing, however many of them meet."""
    if combine != "add":
        return read(array)
    return elementwise.like(array, {"f": -0.0, "c": complex(-0.0, -0.0)}.get(array.type.kind, 0))


def guarded(producer: Producer, condition: Array, first: Array, second: Array) -> Array | None:
    """`select(condition, first, second)`, or None unless one is an update of the other."""
    if first.shape != elementwise.broadcast_shape("select", [condition.type, first.type]):
        return None
    if chain := _updates(producer, first, second):
        array = second
    elif chain := _updates(producer, second, first):
        array, condition = first, elementwise.bit_not(condition)
    else:
        return None
    for each in chain:
        _, (_, values, *starts), params = producer(each)
        window = values.shape[values.ndim - array.ndim :]
        read = functools.partial(_windows, starts=starts, axes=params["axes"], window=window)
        wanted = read(shape.broadcast_to(condition, array.shape)) if condition.ndim else condition
        values = elementwise.select(wanted, values, _idle(array, read, params["combine"]))
        array = indexing.scatter(array, values, *starts, **params)
    return array


def _windows(array: Array, starts: Sequence[Array], axes: Shape, window: Shape) -> Array:
    return indexing.gather(array, *starts, axes=axes, sizes=window, mode="clip")
