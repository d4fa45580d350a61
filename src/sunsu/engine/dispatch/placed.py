"""`jit` for arrays that are on devices: `in_shardings`, `out_shardings` and the results' places."""

from collections.abc import Callable, Sequence
from typing import Any

from sunsu.engine.core import ConcreteArray, Tracer, escaped
from sunsu.engine.dispatch.arrays import with_sharding_constraint
from sunsu.engine.dispatch.options import Options
from sunsu.engine.dispatch.plan import Plan
from sunsu.engine.spmd.placing import place_program
from sunsu.engine.transforms.functions import Traced, wraps


def constrained(function: Callable[..., Any], options: Options) -> Callable[..., Any]:
    """`function`, with its arguments and results put where the options say."""

    def placing(*args: Any, **kwargs: Any) -> Any:
        if (wanted := options.in_shardings) is not None:
            static = set(options.static.among(args, kwargs))
            if any(name not in static for name in kwargs):
                raise ValueError("With in_shardings, a jitted function takes no traced keywords.")
            traced = tuple(arg for position, arg in enumerate(args) if position not in static)
            wanted = tuple(wanted) if isinstance(wanted, list) else wanted
            put = iter(with_sharding_constraint(traced, wanted))
            args = tuple(arg if n in static else next(put) for n, arg in enumerate(args))
        result = function(*args, **kwargs)
        wanted = options.out_shardings
        return result if wanted is None else with_sharding_constraint(result, wanted)

    wrapper: Callable[..., Any] = wraps(function, placing)
    return wrapper


class PlacedPlan(Plan):
    """A plan for arguments with certain placements. It computes on this process's parts."""

    def __init__(self, traced: Traced, donated_leaves: Sequence[int], given: Sequence[Any]) -> None:
        captured: list[Any] = traced.captured
        for array in captured:
            if isinstance(array, Tracer):
                raise escaped(array)
        self.given = given
        self.placed = place_program(traced.program, (*(x.placement for x in captured), *given))
        local = Traced(self.placed.program, [x.local for x in captured], traced.out_tree)
        super().__init__(local, donated_leaves)

    def __call__(self, leaves: Sequence[Any]) -> list[ConcreteArray]:
        results = super().__call__([leaf.local for leaf in leaves])
        for position in self.deleted:
            leaves[position - len(self.constants)].delete()
        return self.placed.wrap(results)
