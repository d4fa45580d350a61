"""`custom_linear`: a linear map of which only the transpose is known.

It is the derivative of a `custom_vjp` function. Its operands are the residuals, then the tangents.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from sunsu.engine.core import Array, ArrayType, Primitive, Tangent, Zero, cut
from sunsu.engine.primitives.reductions import sum_over
from sunsu.engine.primitives.shape import with_batch_axis
from sunsu.engine.transforms.batch import BatchAxis, BatchTrace
from sunsu.engine.transforms.flags import Flags, nonzero, pick, with_zeros
from sunsu.engine.transforms.state import State, Threaded


class Transpose(NamedTuple):
    """`pull(residuals, cotangents)` gives one cotangent, perhaps `Zero`, for each tangent."""

    name: str
    pull: Callable[[Sequence[Array], Sequence[Any]], list[Any]]
    residual_count: int
    output_types: Sequence[ArrayType]

    def __repr__(self) -> str:
        return self.name


def _refuse(*args: Array, transpose: Transpose) -> NoReturn:
    raise TypeError(
        f"can't apply forward-mode autodiff (jvp) to a custom_vjp function, and {transpose.name} "
        "is one. Use grad, vjp or jacrev, or define its derivative with custom_jvp."
    )


def _transpose(cotangents: Sequence[Any], *args: Any, transpose: Transpose) -> list[Any]:
    count = transpose.residual_count
    return [None] * count + transpose.pull(args[:count], cotangents)


def _batch(axis: BatchAxis, batched: Flags, *args: Array, transpose: Transpose) -> Any:
    count = transpose.residual_count

    def pull(residuals: Sequence[Array], cotangents: Sequence[Any]) -> list[Any]:
        given = nonzero(cotangents)
        with BatchTrace(axis) as trace:
            moving = trace.pack(pick(given, given), pick(given, cotangents))
            examples = with_zeros(given, moving, transpose.output_types)
            results = transpose.pull(trace.pack(batched[:count], residuals), examples)
        found: list[Any] = []
        for result, flag, wanted in zip(*trace.unpack(results), batched[count:]):
            if isinstance(result, Zero):
                found.append(result)
            else:
                stacked = with_batch_axis(result, flag, axis.size)
                found.append(stacked if wanted else sum_over(stacked, [0]))
        return found

    types = [each.with_shape((axis.size, *each.shape)) for each in transpose.output_types]
    results = custom_linear(*args, transpose=transpose._replace(pull=pull, output_types=types))
    return results, (True,) * len(types)


def _thread(state: State, *args: Array, transpose: Transpose) -> Threaded:
    """The backward rule runs later, so the state that it may read joins its residuals."""
    keeper, count = state.keeper, len(state.values)

    def pull(saved: Sequence[Array], cotangents: Sequence[Tangent]) -> list[Tangent]:
        values, residuals = cut(saved, count)
        with keeper.reading(values):
            return transpose.pull(residuals, cotangents)

    wider = transpose._replace(pull=pull, residual_count=count + transpose.residual_count)
    return custom_linear(*state.values, *args, transpose=wider), state.values


custom_linear: Primitive = Primitive(
    "custom_linear",
    lambda *types, transpose: list(transpose.output_types),
    expand=_refuse,
    transpose=_transpose,
    batch=_batch,
    thread=_thread,
    multiple_results=True,
    holds_programs=True,
    deferred=True,
)
