"""Threading state through a program, so that what was an effect becomes ordinary data.

Some equations read or change state that is not among their operands: the outcome of the checks so
far, whether bounds checks are on, the origins of NaNs. A `Keeper` knows what such equations mean.
It needs to know nothing of loops, branches and calls, as each of those has one rule for any state:
`thread(state, *operands, **params) -> (results, new values)`. The rule applies its primitive again,
with the state as further inputs and outputs of the programs that it holds.
"""

import contextlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from sunsu.engine import core
from sunsu.engine.core import Array, ArrayType, Params, Primitive, Program
from sunsu.engine.transforms.closing import stage_closed

Threaded: TypeAlias = tuple[Sequence[Array], Sequence[Array]]  # Results, and the state after them.


class Keeper:
    """What one kind of state means. Equal keepers share the programs that are made for them."""

    def run(self, program: Program, args: Sequence[Array], state: Sequence[Array]) -> Threaded:
        """Apply `program`. The state keeps its types, and what does not change, its identity."""
        raise NotImplementedError

    def reading(self, state: Sequence[Array]) -> contextlib.AbstractContextManager[object]:
        """The context for a custom derivative rule, which may read the state but not change it."""
        return contextlib.nullcontext()

    def join(self, stacked: Sequence[Array]) -> Sequence[Array]:
        """One state, from those that several devices have changed, stacked along a leading axis."""
        raise NotImplementedError


class State(NamedTuple):
    """The state just before an equation."""

    keeper: Keeper
    values: Sequence[Array]

    def apply(self, primitive: Primitive, operands: Sequence[Array], params: Params) -> Threaded:
        """Apply a primitive that holds programs, with this state inside them."""
        return primitive.rule("thread")(self, *operands, **params)

    def through(self, program: Program, position: int = 0) -> Program:
        """`program`, which takes the state at `position`, and gives it before its outputs."""
        return _through(program, self.keeper, tuple(x.type for x in self.values), position)

    def through_call(self, primitive: Primitive, args: Sequence[Array], params: Params) -> Threaded:
        """The rule of a primitive whose programs take all of its operands."""
        params = core.map_programs(self.through, params)
        results = primitive.apply([*self.values, *args], params)
        return self.separate(results, list(core.programs_in(params.values())))

    def changes(self, programs: Iterable[Program], position: int = 0) -> set[int]:
        """The numbers of the values that any of these results of `through` may change."""
        numbers = range(len(self.values))
        return {n for p in programs for n in numbers if p.outputs[n] is not p.inputs[position + n]}

    def separate(self, outputs: Sequence[Array], programs: Iterable[Program] = ()) -> Threaded:
        """Tell results from state. A value that `programs` only hand on is the old one itself."""
        values, results = core.cut(outputs, len(self.values))
        if programs:
            changed = self.changes(programs)
            values = [values[n] if n in changed else old for n, old in enumerate(self.values)]
        return results, values


@core.memoised
def _through(
    program: Program, keeper: Keeper, types: tuple[ArrayType, ...], position: int
) -> Program:
    def run(*flat: Array) -> list[Array]:
        before, state, after = core.cut(flat, position, len(types))
        results, values = keeper.run(program, before + after, state)
        return [*values, *results]

    before, after = core.cut(program.input_types, position)
    return stage_closed(run, [*before, *types, *after])
