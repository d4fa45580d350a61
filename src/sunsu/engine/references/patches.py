"""Which results of a program may be computed in the memory of the reference that they are for.

Wherever the code stops, each element there must hold its old value or a newer one, and never a
partial sum or some scratch. That is so if the result is a *patch* of the old contents: those, with
some elements replaced. Any other result costs as much as a copy anyway.

An elementwise update of all the elements counts too, but only in a program that raises no errors.
One that does may be checking the new values before it writes them.
"""

from collections.abc import Sequence
from typing import TypeAlias

from sunsu.engine import core
from sunsu.engine.base.settings import active
from sunsu.engine.base.sizes import surely_at_least
from sunsu.engine.core import Equation, Program
from sunsu.engine.primitives.elementwise import ELEMENTWISE, add, select
from sunsu.engine.primitives.indexing import scatter

Origins: TypeAlias = frozenset[int]  # The positions of the inputs that a value is a patch of.

_NONE: Origins = frozenset()
_SAME_ELEMENTS = ("constrain", "reshape", "stop_gradient", "vary")
# The compiler adds a scattered sum to a total by first clearing its places there. With fewer
# updates than this, no kernel in between is long enough to look for Ctrl-C.
_BRIEF_UPDATES = 4096


def patched_inputs(program: Program) -> list[Origins]:
    """The origins of each output."""
    checks_values = active.settings.jax_debug_nans or active.settings.jax_debug_infs
    return _patched(program, not (checks_values or _may_raise(program)))


def _may_raise(program: Program) -> bool:
    """Whether it has a check, or a primitive that holds a Python function."""
    holders = (each for each in program.equations if each.primitive.holds_programs)
    inner = [list(each.programs()) for each in holders]
    return bool(program.effects) or any(not each or any(map(_may_raise, each)) for each in inner)


@core.memoised
def _patched(program: Program, whole: bool) -> list[Origins]:
    """With `whole`, elementwise updates count."""
    updates = (each.inputs[1].type for each in program.equations if _is_patch(each))
    may_add = all(surely_at_least(_BRIEF_UPDATES, each.size) for each in updates)

    def apply(equation: Equation, operands: list[Origins]) -> Sequence[Origins]:
        primitive = equation.primitive
        if primitive.holds_programs:
            return _through_programs(equation, operands, whole)
        if primitive.name in _SAME_ELEMENTS or _is_patch(equation):
            return operands[:1]
        is_elementwise = primitive in ELEMENTWISE or primitive is scatter
        if whole and is_elementwise and (may_add or primitive not in (add, scatter)):
            pairs, result = zip(operands, equation.inputs), equation.outputs[0].type
            return [_NONE.union(*(origins for origins, x in pairs if x.type.matches(result)))]
        if primitive is select:  # As in `where(keep, x.at[i].set(y), x)`.
            return [operands[1] & operands[2]]
        return [_NONE] * len(equation.outputs)

    inputs = (frozenset([position]) for position in range(len(program.inputs)))
    return program.interpret(inputs, apply, lambda constant: _NONE)


def _is_patch(equation: Equation) -> bool:
    if equation.primitive is not scatter:
        return False
    target, updates = equation.inputs[:2]
    return not surely_at_least(updates.type.size, target.type.size)


def _through_programs(equation: Equation, operands: list[Origins], whole: bool) -> list[Origins]:
    bodies, count = list(equation.programs()), len(equation.outputs)
    if equation.primitive.name in ("scan", "while"):
        loop: core.Scan | core.While = equation.params["loop"]
        carried = loop.inputs(range(len(operands))).carry
        after = loop.outputs(_patched(loop.body, whole))
        kept = [operands[at] if at in found else _NONE for at, found in zip(carried, after.carry)]
        return [*kept, *[_NONE] * len(after.ys)]
    if equation.primitive.name == "cond":
        operands = list(equation.params["choice"].inputs(operands).operands)
    elif [(len(each.inputs), len(each.outputs)) for each in bodies] != [(len(operands), count)]:
        return [_NONE] * count

    def origins(number: int) -> Origins:
        """What the branches patch, apart from those that only overwrite it."""
        found = [(_patched(body, whole)[number], body.outputs[number], body) for body in bodies]
        patches = [each for each, x, body in found if each or x not in _written_once(body)]
        shared = frozenset.intersection(*patches) if patches else _NONE
        return _NONE.union(*(operands[position] for position in shared))

    return list(map(origins, range(count)))


@core.memoised
def _written_once(program: Program) -> set[core.Atom]:
    """The values whose memory holds nothing else on the way."""
    return {
        each.outputs[0]
        for each in program.equations
        if each.primitive in ELEMENTWISE or each.primitive.name == "broadcast"
    }
