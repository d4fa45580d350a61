"""A backward rule inside `shard_map` that has arguments which all devices share.

Such an argument has one cotangent, the total over the devices. A rule that returns a value which is
the same on all of them has given that total. If it returns one that varies, JAX raises, and here
each device has given its share. But `vjp` adds up by itself for a shared argument, so a rule that
calls it may have put the total into every share. Such a rule runs again on arguments that all vary.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from sunsu.engine.core import Array, Flags, StagingTrace, Tangent, Tracer, Zero, prune
from sunsu.engine.core.program import Atom, Equation, Program, Var
from sunsu.engine.custom.custom_linear import Transpose
from sunsu.engine.primitives.collectives import all_reduce, axes_used, equal_share, free_axes
from sunsu.engine.primitives.varying import Names, find_axis, varying_axes, varying_over
from sunsu.engine.transforms.flags import arrays_among, nonzero, pick, with_zeros

# Runs the forward rule. It gives the outputs, the residuals, and what pulls cotangents back.
Forward: TypeAlias = Callable[[Sequence[Array]], tuple[list[Array], list[Array], Transpose]]


def summing_once(
    forward: Forward, primals: Sequence[Array], given: Flags
) -> tuple[list[Array], list[Array], Transpose]:
    """`forward(primals)`, with a transpose whose varying cotangents are shares, never totals."""
    outputs, residuals, transpose = forward(primals)
    axes = varying_axes([*primals, *outputs, *residuals])
    if not axes or all(x.type.varying == axes for x in pick(given, primals)):
        return outputs, residuals, transpose

    def pull(primals: list[Array], saved: list[Array], cotangents: list[Tangent]) -> list[Tangent]:
        found = transpose.pull(saved, cotangents)
        pairs = zip(found, pick(given, primals))
        extra = frozenset().union(*(each.type.varying - x.type.varying for each, x in pairs))
        return _shares(forward, primals, given, cotangents, extra) if extra else found

    return outputs, [*primals, *residuals], transpose.after(len(primals), pull)


class _Recording(StagingTrace):
    """Also captures tracers whose trace has ended, since a parent may stand in for them."""

    def atom(self, value: Array) -> Atom:
        if isinstance(value, Tracer) and value.owner.ended:
            return self.captures.setdefault(id(value), (Var(value.type), value))[0]
        return super().atom(value)


def _shares(
    forward: Forward,
    primals: Sequence[Array],
    given: Flags,
    cotangents: Sequence[Tangent],
    axes: Names,
) -> list[Tangent]:
    """The cotangents, from both rules run as if no argument were shared over `axes`."""
    arrays = [each for each in cotangents if not isinstance(each, Zero)]
    with _Recording("a backward rule") as trace:
        own = [varying_over(x, axes) if flag else x for flag, x in zip(given, primals)]
        _, residuals, transpose = forward(own)
        inputs = []
        for total, wanted in zip(arrays, pick(nonzero(cotangents), transpose.output_types)):
            # A result that was shared is now a copy on each device, which counts for a part.
            copies = (wanted.varying & axes) - total.type.varying
            part = equal_share(trace.new_input(total.type), list(map(find_axis, copies)))
            inputs.append(varying_over(part, copies))
        found = transpose.pull(
            residuals, with_zeros(nonzero(cotangents), inputs, transpose.output_types)
        )
        program, captured = trace.finish(arrays_among(found))
    # What the rules print has been printed.
    silent = Program(program.inputs, [e for e in program.equations if e.outputs], program.outputs)
    results = silent(*captured, *arrays)
    for name in axes:
        if name in free_axes(silent):
            for position, result in enumerate(results):
                if name in result.type.varying and _is_total(silent, position, len(arrays), name):
                    results[position] = equal_share(result, [find_axis(name)])
    return with_zeros(nonzero(found), results, [each.type for each in found])


def _is_total(program: Program, output: int, cotangents: int, name: Hashable) -> bool:
    """Whether the last inputs reach an output only by way of the rule's own sum over an axis."""
    pruned, _ = prune(program, tuple(n == output for n in range(len(program.outputs))))

    def ways(equation: Equation, operands: list[set[str]]) -> list[set[str]]:
        found = set[str]().union(*operands)
        if equation.primitive is all_reduce and name in axes_used(all_reduce, equation.params):
            found = {"summed" for _ in found}
        return [found if var.type.kind in "fc" else set() for var in equation.outputs]

    inputs = [set[str]()] * (len(program.inputs) - cotangents) + [{"direct"}] * cotangents
    return pruned.interpret(inputs, ways, lambda _: set()) == [{"summed"}]
