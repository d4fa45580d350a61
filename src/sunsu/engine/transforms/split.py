"""Partial evaluation: compute what is known now, and record the rest for later.

Under `jvp` with unknown tangents, the known part is the forward pass and the recorded part is a
linear program. The known values that it reads are the residuals.

A primitive that holds programs divides itself with its `split` rule, under the parent trace.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sunsu.engine import core
from sunsu.engine.core import Array, Params, Primitive, Program, StagingTrace, current
from sunsu.engine.core.staging import JitTracer
from sunsu.engine.transforms.closing import stage_closed
from sunsu.engine.transforms.flags import Flags, either, merge, partition, pick


class SplitTrace(StagingTrace):
    """Records the primitives that read an unknown value, and hands the others to its parent."""

    def is_unknown(self, value: Array) -> bool:
        """Whether `value` will only exist when the recorded program runs."""
        return type(value) is JitTracer and value.owner is self

    def defer(self, primitive: Primitive, args: Sequence[Array], params: Params) -> list[Array]:
        """Record one equation, whatever its operands are."""
        return self.record(primitive, args, params)

    def process(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        for arg in args:
            if type(arg) is JitTracer and arg.owner is self:
                if primitive.split is None:
                    return self.record(primitive, args, params)
                return self._divide(primitive, args, params)
        if primitive.deferred:
            return self.record(primitive, args, params)
        parent = current.trace = self.parent
        try:
            return parent.process(primitive, args, params)
        finally:
            current.trace = self

    def _divide(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Any:
        current.trace = self.parent
        try:
            return primitive.rule("split")(self, tuple(map(self.is_unknown, args)), *args, **params)
        finally:
            current.trace = self


class Split(NamedTuple):
    """A program in two parts.

    Attributes:
        known: `(*known inputs) -> (*known outputs, *residuals)`.
        unknown: `(*residuals, *unknown inputs) -> (*unknown outputs)`.
        unknown_outputs: which outputs of the whole come from the second part.
        forwarded: for each residual that is just a known input, its position among those.
    """

    known: Program
    unknown: Program
    unknown_outputs: Flags
    forwarded: tuple[int | None, ...]


@core.memoised
def split_program(program: Program, unknown: Flags, force: Flags | None) -> Split:
    """Divide `program` by which inputs are `unknown`. Outputs flagged in `force` count as such."""
    known_types, unknown_types = partition(unknown, program.input_types)
    recorded: list[tuple[Program, Flags]] = []

    def known_part(*known: Array) -> list[Array]:
        with SplitTrace("partial evaluation") as trace:
            results = program(*merge(unknown, known, map(trace.new_input, unknown_types)))
        late = tuple(map(trace.is_unknown, results))
        late = either(late, force) if force else late
        known_results, unknown_results = partition(late, results)
        rest, residuals = trace.finish(unknown_results)
        rest, read = core.prune(rest, (True,) * len(unknown_results))
        kept = read[: len(residuals)]
        recorded.append((core.keep_inputs(rest, kept + (True,) * len(unknown_types)), late))
        return known_results + pick(kept, residuals)

    first = stage_closed(known_part, known_types)
    first, _ = core.prune(first, (True,) * len(first.outputs))
    [(second, unknown_outputs)] = recorded
    forwarded = first.forwarded()[unknown_outputs.count(False) :]
    return Split(first, second, unknown_outputs, tuple(forwarded))
