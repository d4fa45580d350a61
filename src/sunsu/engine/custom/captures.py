"""Lets a custom rule that runs late use the tracers that it closed over.

Inside a loop body, a rule runs only when the body's program is differentiated, and that program
can read nothing but its inputs. So the tracers are found when the function is staged, travel as
operands, and are swapped for their current values whenever the rule uses one.
"""

import functools
import types
from collections.abc import Sequence
from typing import TypeVar

from sunsu.engine.base.trees import is_tree_node
from sunsu.engine.core import Array, Params, Primitive, Tangent, Trace, Tracer
from sunsu.engine.core.trace import running_traces
from sunsu.engine.custom.custom_linear import Transpose, custom_linear
from sunsu.engine.transforms.batch import BatchTracer

T = TypeVar("T")

_SEARCH_LIMIT = 256  # Objects. A tracer beyond it is reported as leaked if the rule uses it.


def _referents(value: object) -> Sequence[object]:
    if isinstance(value, types.FunctionType):
        return [*(value.__closure__ or ()), *(value.__defaults__ or ())]
    if isinstance(value, types.CellType):
        try:
            return [value.cell_contents]
        except ValueError:  # The variable is not assigned yet.
            return ()
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, BatchTracer):
        return [value.stacked]
    if isinstance(value, tuple | list):
        return value
    if is_tree_node(type(value)) and not isinstance(value, dict):
        value = getattr(value, "__dict__", None)
    return list(value.values()) if isinstance(value, dict) else ()


def closed_over_tracers(sources: Sequence[object]) -> list[Array]:
    """The tracers that are usable here and that closures among `sources` refer to."""
    usable = set(running_traces())
    found: dict[int, Array] = {}
    queue = list(sources)
    for count, value in enumerate(queue):
        if count == _SEARCH_LIMIT:
            break
        if isinstance(value, Tracer) and value.owner in usable:
            found[id(value)] = value
        else:
            queue.extend(_referents(value)[:_SEARCH_LIMIT])
    return list(found.values())


class Substitution(Trace):
    """Hands every primitive to its parent, with `new` operands in place of `old` ones."""

    def __init__(self, old: Sequence[Array], new: Sequence[Array]) -> None:
        super().__init__()
        self.old, self.new = old, new
        self.replacements = dict(zip(map(id, old), new, strict=True))

    def replace(self, values: Sequence[T]) -> list[Array | T]:
        return [self.replacements.get(id(value), value) for value in values]

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> object:
        args = self.replace(args)
        if primitive is custom_linear:
            args = [*self.new, *args]
            params = {"transpose": _remembering(self.old, params["transpose"])}
        return super().process(primitive, args, params)


def _remembering(old: Sequence[Array], transpose: Transpose) -> Transpose:
    """A backward rule runs later still, so it gets the values of `old` as leading residuals."""

    def pull(new: list[Array], saved: list[Array], cotangents: list[Tangent]) -> list[Tangent]:
        with Substitution(old, new) as trace:
            return trace.replace(transpose.pull(saved, cotangents))

    return transpose.after(len(old), pull)
