"""Which results of a program are an input with some of its elements replaced.

Only such a result may be computed in the memory of the reference that it is for. Wherever the code
then stops, each element holds its old value or one that was written. Any other result could leave a
partial sum or some scratch there, and costs as much as a copy anyway.
"""

from collections.abc import Sequence
from typing import TypeAlias

from sunsu.engine import core
from sunsu.engine.core import Equation, Program
from sunsu.engine.primitives.elementwise import ELEMENTWISE, select
from sunsu.engine.primitives.indexing import scatter

Origin: TypeAlias = int | None  # The position of the input that a value is a patched form of.

_SAME_ELEMENTS = ("constrain", "reshape", "stop_gradient", "vary")


@core.memoised
def patched_inputs(program: Program) -> list[Origin]:
    """The origin of each output."""
    return program.interpret(range(len(program.inputs)), _origins, lambda constant: None)


def _origins(equation: Equation, operands: list[Origin]) -> Sequence[Origin]:
    primitive, nothing = equation.primitive, [None] * len(equation.outputs)
    if primitive is scatter:
        target, updates = equation.inputs[:2]
        return operands[:1] if updates.type.size < target.type.size else nothing
    if primitive is select:  # As in `where(keep, x.at[i].set(y), x)`.
        return operands[1:2] if operands[1] == operands[2] else nothing
    if primitive.name in _SAME_ELEMENTS:
        return operands[:1]
    if primitive.name in ("scan", "while"):
        loop: core.Scan | core.While = equation.params["loop"]
        carried = loop.inputs(range(len(operands))).carry
        after = loop.outputs(patched_inputs(loop.body))
        kept = [operands[at] if at == origin else None for at, origin in zip(carried, after.carry)]
        return [*kept, *[None] * len(after.ys)]
    bodies = list(equation.programs())
    if primitive.name == "cond":
        operands = list(equation.params["choice"].inputs(operands).operands)
    elif [(len(x.inputs), len(x.outputs)) for x in bodies] != [(len(operands), len(nothing))]:
        return nothing
    found = (_in_any(bodies, number) for number in range(len(nothing)))
    return [None if origin is None else operands[origin] for origin in found]


def _in_any(branches: Sequence[Program], number: int) -> Origin:
    """The origin of a result that some branches patch, if the others only overwrite it."""
    origins = {
        patched_inputs(branch)[number]
        for branch in branches
        if branch.outputs[number] not in _written_once(branch)
    }
    return origins.pop() if len(origins) == 1 else None


@core.memoised
def _written_once(program: Program) -> set[core.Atom]:
    """The values whose memory holds nothing else on the way. A select may be a patch."""
    return {
        each.outputs[0]
        for each in program.equations
        if each.primitive.name == "broadcast"
        or (
            each.primitive in ELEMENTWISE and each.primitive.name not in ("select", *_SAME_ELEMENTS)
        )
    }
