"""`fwd_and_bwd`: the two passes of a reverse derivative, as functions that compile once each."""

from collections.abc import Sequence

from sunsu.engine.core import PyTree
from sunsu.engine.dispatch import jit
from sunsu.engine.transforms.derivatives import vjp
from sunsu.engine.transforms.functions import Function, check_callable, positions_of


def fwd_and_bwd(
    fun: Function,
    argnums: int | Sequence[int],
    has_aux: bool = False,
    jitted: bool = True,
) -> tuple[Function, Function]:
    """`fwd(*args) -> (result, residuals[, aux])` and `bwd(residuals, cotangent) -> cotangents`."""
    check_callable(fun, "fwd_and_bwd")

    def fwd(*args: PyTree, **kwargs: PyTree) -> PyTree:
        positions = positions_of(argnums, len(args), "argnums", TypeError)

        def of_chosen(*chosen: PyTree) -> PyTree:
            replaced = dict(enumerate(args)) | dict(zip(positions, chosen))
            return fun(*replaced.values(), **kwargs)

        return vjp(of_chosen, *(args[position] for position in positions), has_aux=has_aux)

    def bwd(residuals: Function, cotangent: PyTree) -> PyTree:
        cotangents = residuals(cotangent)
        return cotangents[0] if isinstance(argnums, int) else cotangents

    return (jit(fwd), jit(bwd)) if jitted else (fwd, bwd)
