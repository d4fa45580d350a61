"""Recomputation in reverse mode, and a way to see what it saves."""

from collections.abc import Callable
from typing import NamedTuple

from sunsu import checkpoint_policies
from sunsu.engine.base.trees import tree_structure
from sunsu.engine.core import Literal, PyTree
from sunsu.engine.custom.checkpoint import checkpoint, checkpoint_name, remat
from sunsu.engine.transforms.abstract import stage_on_types
from sunsu.engine.transforms.derivatives import vjp
from sunsu.engine.transforms.functions import argument_names
from sunsu.lax.primitives import name_p

__all__ = [
    "Offloadable", "Recompute", "Saveable", "checkpoint", "checkpoint_name", "checkpoint_name_fwd",
    "checkpoint_policies", "name_p", "print_saved_residuals", "remat",
]  # fmt: skip

Recompute, Saveable = False, True  # What a policy answers.
checkpoint_name_fwd = checkpoint_name  # A name never marks a tangent, so these are one.


class Offloadable(NamedTuple):
    """A policy's answer that keeps a value in another kind of memory. A CPU has one kind."""

    src: str
    dst: str


def print_saved_residuals(f: Callable[..., PyTree], *args: PyTree, **kwargs: PyTree) -> None:
    """Print the type and origin of each array that reverse mode keeps for `f` at these types."""

    def pullback(*args: PyTree, **kwargs: PyTree) -> PyTree:
        return vjp(lambda args, kwargs: f(*args, **kwargs), args, kwargs)[1]

    program, captured, _ = stage_on_types(pullback, args, kwargs, "print_saved_residuals")
    names = argument_names(f, tree_structure((args, kwargs)))
    sources = ["from a constant"] * len(captured) + [f"from the argument {x}" for x in names]
    origins = dict(zip(program.inputs, sources))
    for equation in program.equations:
        origin = f"output of {equation.primitive.name} from {equation.source}"
        origins.update(dict.fromkeys(equation.outputs, origin))
    for atom in program.outputs:
        if not isinstance(atom, Literal):
            print(atom.type, origins[atom])
