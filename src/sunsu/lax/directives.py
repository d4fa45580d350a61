"""Functions that change no value, but tell a transformation or the compiler how to treat it."""

from collections.abc import Callable
from typing import Any

from sunsu.engine.base import trees
from sunsu.engine.core import Array, as_array
from sunsu.engine.custom.checkpoint import barrier
from sunsu.engine.primitives import elementwise
from sunsu.numpy.operands import ArrayLike


def stop_gradient(x: Any) -> Any:
    """The same pytree, which differentiation treats as a constant."""
    if isinstance(x, Array):
        return elementwise.stop_gradient(x)
    return trees.tree_map(elementwise.stop_gradient, x)


def optimization_barrier(operand: Any, /) -> Any:
    """The same pytree. The compiler merges no common subexpressions across it."""
    leaves, tree = trees.tree_flatten(operand)
    return tree.unflatten(barrier(*leaves)) if leaves else operand


def stage(x: ArrayLike, /) -> Array:
    """`x` as an array of the current trace: inside `jit` it is traced, even if it is a constant."""
    x = as_array(x)
    return elementwise.convert(x, dtype=x.dtype, weak=x.type.weak)


def platform_dependent(
    *args: Any, default: Callable[..., Any] | None = None, **per_platform: Callable[..., Any]
) -> Any:
    """Call the function given as `cpu=`, or else `default`."""
    for platform, function in per_platform.items():
        if not callable(function):
            raise TypeError(f"lax.platform_dependent needs a function for {platform!r}.")
    chosen = per_platform.get("cpu", default)
    if chosen is None:
        raise NotImplementedError("lax.platform_dependent was given neither cpu= nor default=.")
    return chosen(*args)


def composite(decomposition: Callable[..., Any], name: str, version: int = 0) -> Callable[..., Any]:
    """Name a function that a back end might replace. Sunsu always runs the decomposition."""
    return decomposition
