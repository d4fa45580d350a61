"""Batching: one trace runs a function on many examples, stacked along a leading axis."""

from collections.abc import Callable, Sequence
from typing import Any

from sunsu.engine import core
from sunsu.engine.core import Array, BatchAxis, Batched, Params, Primitive, Program
from sunsu.engine.core.trace import Trace, Tracer, current
from sunsu.engine.primitives.collectives import axes_used
from sunsu.engine.primitives.shape import with_batch_axis
from sunsu.engine.transforms.closing import stage_closed
from sunsu.engine.transforms.flags import Flags, either


class BatchTracer(Tracer):
    """One example of `stacked`. `origin` numbers a mapped argument that it depends on."""

    __slots__ = ("origin", "stacked")
    owner: "BatchTrace"

    def __init__(self, owner: "BatchTrace", stacked: Array, origin: int | None = None) -> None:
        self.owner = owner
        self.type = stacked.type.row()
        self.stacked = stacked
        self.origin = origin

    def provenance(self) -> str:
        if self.origin is None or self.owner.input_names is None:
            return f"It has another value for each example of {self.owner.name}."
        argument = self.owner.input_names()[self.origin]
        return f"It depends on the argument {argument}, which {self.owner.name} maps over."


class BatchTrace(Trace):
    """Applies each primitive's `batch` rule under the parent trace."""

    name = "vmap"
    input_names: Callable[[], Sequence[str]] | None = None

    def __init__(self, axis: BatchAxis) -> None:
        super().__init__()
        self.axis = axis
        self.tag = axis.tag

    def pack(self, batched: Sequence[bool], values: Sequence[Array]) -> list[Array]:
        """Stand-ins for one example of the flagged values."""
        pairs = zip(batched, values, strict=True)
        return [BatchTracer(self, value) if flag else value for flag, value in pairs]

    def unpack(self, values: Sequence[Any]) -> tuple[list[Array], Flags]:
        """The arrays behind `values`, and which of them have the batch axis."""
        arrays, batched = [], []
        for value in values:
            flag = value.__class__ is BatchTracer and value.owner.tag is self.tag
            arrays.append(value.stacked if flag else value)
            batched.append(flag)
        return arrays, tuple(batched)

    def process(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        arrays, batched = self.unpack(args)
        parent = current.trace = self.parent
        try:
            name = self.axis.name
            if True not in batched and (name is None or name not in axes_used(primitive, params)):
                return parent.process(primitive, args, params)
            if primitive.batch is None:
                return self._without_rule(primitive, args, params)
            knows_axes = primitive.holds_programs or primitive.collective
            results = primitive.rule("batch")(
                self.axis if knows_axes else self.axis.size, batched, *arrays, **params
            )
        finally:
            current.trace = self
        origin = args[batched.index(True)].origin if True in batched else None
        if primitive.multiple_results:
            pairs = zip(*results, strict=True)
            return [BatchTracer(self, each, origin) if flag else each for each, flag in pairs]
        return BatchTracer(self, results, origin)

    def _without_rule(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive.expand is not None:
            with core.use_trace(self):
                if (expanded := primitive.expand(*args, **params)) is not NotImplemented:
                    return expanded
        raise NotImplementedError(
            f"Batching rule for '{primitive.name}' not implemented. Use lax.map in place of vmap."
        )


def stack_all(size: int, batched: Sequence[bool], values: Sequence[Array]) -> list[Array]:
    """Give the batch axis to the values that lack it."""
    return [with_batch_axis(*pair, size) for pair in zip(values, batched, strict=True)]


def batch_flat(
    function: Callable[..., Sequence[Array]],
    axis: BatchAxis,
    batched: Sequence[bool],
    args: Sequence[Array],
) -> tuple[list[Array], Flags]:
    """Apply `function` to every example. Flags in and out say which arrays have the batch axis."""
    trace = BatchTrace(axis)
    with trace:
        results = function(*trace.pack(batched, args))
    return trace.unpack(results)


@core.memoised
def batch_program(
    program: Program, axis: BatchAxis, batched: Flags, force: Flags | None
) -> tuple[Program, Flags]:
    """`program` with a leading axis on the `batched` inputs, and which outputs have one.

    Those include every output flagged in `force`.
    """
    produced: list[bool] = []

    def mapped(*args: Array) -> list[Array]:
        # The result serves every vmap of this size and name, so it must not keep this one's tag.
        results, flags = batch_flat(program, BatchAxis(axis.size, axis.name), batched, args)
        produced.extend(either(flags, force) if force else flags)
        settled = [have == want for have, want in zip(flags, produced)]
        return stack_all(axis.size, settled, results)

    pairs = zip(batched, program.input_types, strict=True)
    types = [each.stacked(axis.size) if flag else each for flag, each in pairs]
    return stage_closed(mapped, types), tuple(produced)


def batch_beyond(
    count: int,
    primitive: Primitive,
    axis: BatchAxis,
    batched: Flags,
    *args: Array,
    **params: object,
) -> Batched:
    """The rule of a primitive whose programs all take its first `count` operands first.

    Every other input and every output becomes batched, so that the programs still fit together.
    """
    (shared, flags), (first, rest) = core.cut(batched, count), core.cut(args, count)

    def widened(program: Program) -> Program:
        inputs = (*shared, *(True,) * (len(program.inputs) - count))
        return batch_program(program, axis, inputs, (True,) * len(program.outputs))[0]

    operands = first + stack_all(axis.size, flags, rest)
    results = primitive.apply(operands, core.map_programs(widened, params))
    return results, (True,) * len(results)
