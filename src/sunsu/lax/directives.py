"""Functions that change no value, but tell a transformation or the compiler how to treat it."""

from collections.abc import Callable

from sunsu.engine.base import dtypes, trees
from sunsu.engine.core import Array, ArrayLike, ArrayType, PyTree, as_array
from sunsu.engine.custom.checkpoint import barrier
from sunsu.engine.debugging.callbacks import call_for_debugging
from sunsu.engine.primitives import elementwise

TOKEN = ArrayType((0,), dtypes.BOOL, weak=True)  # No other bool is weakly typed.


def stop_gradient(x: PyTree) -> PyTree:
    """The same pytree, which differentiation treats as a constant."""
    if isinstance(x, Array):
        return elementwise.stop_gradient(x)
    return trees.tree_map(elementwise.stop_gradient, x)


def optimization_barrier(operand: PyTree, /) -> PyTree:
    """The same pytree. The compiler merges no common subexpressions across it."""
    leaves, tree = trees.tree_flatten(operand)
    return tree.unflatten(barrier(*leaves)) if leaves else operand


def dce_sink(val: PyTree, *, prevent_mlir_dce: bool = False) -> None:
    """Mark `val` as used. Only with `prevent_mlir_dce` does compiled code have to compute it."""
    if prevent_mlir_dce:
        call_for_debugging(lambda val: None, (val,), {})


def create_token(_: object = None) -> Array:
    """A value without data, for ordering effects. Here they keep the program's order anyway."""
    return elementwise.zeros(TOKEN)


def after_all(*operands: Array) -> Array:
    """A token that comes after all of these."""
    return create_token()


def stage(x: ArrayLike, /) -> Array:
    """`x` as an array of the current trace: inside `jit` it is traced, even if it is a constant."""
    x = as_array(x)
    return elementwise.convert(x, dtype=x.dtype, weak=x.type.weak)


def platform_dependent(
    *args: object,
    default: Callable[..., PyTree] | None = None,
    **per_platform: Callable[..., PyTree],
) -> PyTree:
    """Call the function given as `cpu=`, or else `default`."""
    for platform, function in per_platform.items():
        if not callable(function):
            raise TypeError(f"lax.platform_dependent needs a function for {platform!r}.")
    chosen = per_platform.get("cpu", default)
    if chosen is None:
        raise NotImplementedError("lax.platform_dependent was given neither cpu= nor default=.")
    return chosen(*args)


def composite(
    decomposition: Callable[..., PyTree], name: str, version: int = 0
) -> Callable[..., PyTree]:
    """Name a function that a back end might replace. Sunsu always runs the decomposition."""
    return decomposition
