"""`custom_linear`: a linear map of which only the transpose is known.

It is the derivative of a `custom_vjp` function. Its operands are the residuals, then the tangents.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from sunsu.engine.core import Array, ArrayType, MultiPrimitive, Zero, cut
from sunsu.engine.core.rules import BatchAxis, Batched, Flags, Operand, Tangent
from sunsu.engine.primitives.reductions import sum_over
from sunsu.engine.primitives.shape import with_batch_axis
from sunsu.engine.transforms.batch import BatchTrace, batch_flat, stack_all
from sunsu.engine.transforms.flags import arrays_among, nonzero, pick, with_zeros
from sunsu.engine.transforms.state import State, Threaded

T = TypeVar("T")


class Transpose(NamedTuple):
    """`pull(residuals, cotangents)` gives one cotangent, perhaps `Zero`, for each tangent.

    `push(*residuals, *tangents)` is the linear function itself, which only `hijax` supplies.
    """

    name: str
    pull: Callable[[Sequence[Array], Sequence[Tangent]], list[Tangent]]
    residual_count: int
    output_types: Sequence[ArrayType]
    push: Callable[..., list[Array]] | None = None

    def inputs(self, items: Sequence[T]) -> list[list[T]]:
        """Something for each residual, and for each tangent."""
        return cut(items, self.residual_count)

    def after(self, count: int, pull: Callable[..., list[Tangent]]) -> "Transpose":
        """One with `count` more residuals first, for `pull(those, the others, cotangents)`."""
        push = self.push
        return self._replace(
            push=push and (lambda *args: push(*args[count:])),
            pull=lambda saved, cotangents: pull(*cut(saved, count), cotangents),
            residual_count=count + self.residual_count,
        )

    def __repr__(self) -> str:
        return self.name


def _push(*args: Array, transpose: Transpose) -> list[Array]:
    if transpose.push:
        return transpose.push(*args)
    raise TypeError(
        f"can't apply forward-mode autodiff (jvp) to a custom_vjp function, and {transpose.name} "
        "is one. Use grad, vjp or jacrev, or define its derivative with custom_jvp."
    )


def _transpose(
    cotangents: Sequence[Tangent], *args: Operand, transpose: Transpose
) -> list[Tangent | None]:
    residuals = arrays_among(transpose.inputs(args)[0])
    return [*(None for _ in residuals), *transpose.pull(residuals, cotangents)]


def _batch(axis: BatchAxis, batched: Flags, *args: Array, transpose: Transpose) -> Batched:
    saved_flags, tangent_flags = transpose.inputs(batched)

    def pull(residuals: Sequence[Array], cotangents: Sequence[Tangent]) -> list[Tangent]:
        given = nonzero(cotangents)
        with BatchTrace(axis) as trace:
            moving = trace.pack(pick(given, given), arrays_among(cotangents))
            examples = with_zeros(given, moving, transpose.output_types)
            results = transpose.pull(trace.pack(saved_flags, residuals), examples)
        found: list[Tangent] = []
        for result, flag, wanted in zip(*trace.unpack(results), tangent_flags):
            if isinstance(result, Zero):
                found.append(result)
            else:
                stacked = with_batch_axis(result, flag, axis.size)
                found.append(stacked if wanted else sum_over(stacked, [0]))
        return found

    def push(*args: Array) -> list[Array]:
        example = functools.partial(_push, transpose=transpose)
        results, flags = batch_flat(example, axis, batched, args)
        return stack_all(axis.size, flags, results)

    types = [each.with_shape((axis.size, *each.shape)) for each in transpose.output_types]
    mapped = transpose._replace(pull=pull, output_types=types, push=push)
    results = custom_linear(*args, transpose=mapped)
    return results, (True,) * len(types)


def _thread(state: State, *args: Array, transpose: Transpose) -> Threaded:
    """The backward rule runs later, so the state that it may read joins its residuals."""
    keeper = state.keeper

    def pull(values: list[Array], saved: list[Array], cotangents: list[Tangent]) -> list[Tangent]:
        with keeper.reading(values):
            return transpose.pull(saved, cotangents)

    wider = transpose.after(len(state.values), pull)
    return custom_linear(*state.values, *args, transpose=wider), state.values


custom_linear: MultiPrimitive = MultiPrimitive(
    "custom_linear",
    lambda *types, transpose: list(transpose.output_types),
    expand=_push,
    transpose=_transpose,
    batch=_batch,
    thread=_thread,
    holds_programs=True,
    deferred=True,
)
