"""`jit` for arrays that are on devices: `in_shardings`, `out_shardings` and the results' places."""

from collections.abc import Mapping, Sequence
from typing import Any

from sunsu.engine.base.placement.shardings import Sharding, home_sharding
from sunsu.engine.core import ConcreteArray, PyTree
from sunsu.engine.dispatch.arrays import place_arguments, with_sharding_constraint
from sunsu.engine.dispatch.options import Options
from sunsu.engine.dispatch.plan import Plan, concrete
from sunsu.engine.transforms.functions import Function, Traced, wraps


def constrained(function: Function, options: Options) -> Function:
    """`function`, with its arguments and results put where the options say."""

    def placing(*args: PyTree, **kwargs: PyTree) -> PyTree:
        if (wanted := options.in_shardings) is not None:
            static = set(options.static.among(args, kwargs))
            if any(name not in static for name in kwargs):
                raise ValueError("With in_shardings, a jitted function takes no traced keywords.")
            traced = tuple(arg for position, arg in enumerate(args) if position not in static)
            wanted = tuple(wanted) if isinstance(wanted, list) else wanted
            put = iter(place_arguments(traced, wanted))
            args = tuple(arg if n in static else next(put) for n, arg in enumerate(args))
        result = function(*args, **kwargs)
        wanted = options.out_shardings
        return result if wanted is None else with_sharding_constraint(result, wanted)

    return wraps(function, placing)


class PlacedPlan(Plan):
    """A plan for arguments with certain placements. It computes on this process's parts."""

    def __init__(
        self,
        traced: Traced,
        name: str,
        donated_leaves: Sequence[int],
        given: Sequence[Sharding | None],
        patched: Mapping[int, int],
    ) -> None:
        from sunsu.engine.spmd.placing import place_program  # Few programs place their arrays.

        captured = list(map(concrete, traced.captured))
        self.given = given
        placements = (*(x.placement for x in captured), *given)
        self.placed = place_program(traced.program, placements, home_sharding())
        local = Traced(self.placed.program, [x.local for x in captured], traced.out_tree)
        super().__init__(local, name, donated_leaves, patched)

    def __call__(self, leaves: Sequence[Any]) -> list[ConcreteArray]:
        results = super().__call__([leaf.local for leaf in leaves])
        for position in self.deleted:
            leaves[position - len(self.constants)].delete()
        return self.placed.wrap(results)
