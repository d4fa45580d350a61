"""What a trace does with keys, and how a call, a branch or a loop applies that to real ones."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sunsu.engine.base.settings import active
from sunsu.engine.base.sizes import typical_size
from sunsu.engine.core import Array, ConcreteArray
from sunsu.engine.guards import keys
from sunsu.engine.guards.boundaries import calendar
from sunsu.engine.guards.callers import Caller, roles
from sunsu.engine.guards.lineage import (
    MADE,
    REMEMBERED_USES,
    Kept,
    Lineage,
    Noted,
    Operand,
    Route,
    Use,
)
from sunsu.engine.guards.scope import (
    Condition,
    Demand,
    Scope,
    as_use,
    deliver,
    index_of,
    known_scalar,
    lineage_of,
    may_hold_keys,
    state,
    steps_in,
)
from sunsu.engine.guards.usage import Usage


class Result(NamedTuple):
    """A returned key that is not new: it has a `route` from an operand, or was `spent` inside."""

    position: int
    route: Route | None
    spent: Noted | None


class Summary(NamedTuple):
    """The keys that a trace uses and returns. Slots count its arguments and then `outside`.

    `random` has the positions of the results that its draws reach, or none if that is not known.
    """

    demands: tuple[Demand, ...]
    results: tuple[Result, ...]
    outside: tuple[Array, ...]
    random: tuple[int, ...]


def key_results(results: Sequence[Array]) -> tuple[Result, ...]:
    """Describe the results of the function that is being traced."""
    found = []
    for position, array in enumerate(results):
        if may_hold_keys(array.type):
            lineage = lineage_of(array)
            is_single = array.type.ndim == (array.type.kind != "k")
            spent = lineage.earlier_use() if is_single else None
            route = None if lineage.route and lineage.route[0] == MADE else lineage.route
            if route is not None or spent is not None:
                found.append(Result(position, route, spent))
    return tuple(found)


def summarise(
    scope: Scope, count: int, usage: Usage, results: tuple[Result, ...]
) -> Summary | None:
    """The summary of a finished trace of `count` arguments, or None if it has nothing to say."""
    # A draw that nothing depends on, such as dropout's at test time, uses nothing up.
    demands: dict[Route, Demand] = {}
    for demand, drawn in scope.demands:
        known = demands.get(demand.route)
        is_live = not drawn or not usage.live.isdisjoint(drawn)
        if is_live and not (known and known.use.certain):
            demands[demand.route] = demand
    if not demands and not results:
        return None
    draws = [drawn for _, drawn in scope.demands]
    is_known = draws and all(draws) and not usage.program.effects
    random = usage.outputs_fed_by(itertools.chain(*draws)) if is_known else ()
    return Summary(tuple(demands.values()), results, tuple(scope.operands[count:]), random)


def _follow(route: Route, operands: Sequence[object]) -> Lineage | None:
    """Where a route leads for these operands. One that is None is not known."""
    if route[0] == MADE:  # It is new each time, and only a loop further out has a use for it.
        start: object = state.scope and Lineage.new(state.scope.mark, (MADE,))
    else:
        start = operands[route[0]]
    if not isinstance(start, Array | Lineage):
        return None
    lineage = start if isinstance(start, Lineage) else lineage_of(start)
    for kind, index in route[1:]:
        if type(index) is Operand:
            value = operands[index.slot]
            if value is None or isinstance(value, Lineage):
                return None
            index = index_of(value)
        lineage = lineage.step(kind, index)
    return lineage


def _chosen(value: object, count: int) -> int | None:
    known = known_scalar(value)
    if known is None:
        return None
    return min(max(int(known), 0), count - 1) if count else int(bool(known))


def _condition_on(selector: object, count: int, taken: frozenset[int]) -> Condition | None:
    slot = state.scope.slot(selector) if state.scope and isinstance(selector, Array) else None
    return None if slot is None else Condition(slot, count, taken)


def _uses(
    demands: Iterable[Demand], operands: Sequence[object], caller: Caller
) -> Iterator[tuple[Lineage, Use, Condition | None]]:
    """The demands of a trace, as uses of the caller's keys."""
    for route, use, condition in demands:
        certain = use.certain
        if condition is not None:
            selector = operands[condition.slot]
            chosen = None if isinstance(selector, Lineage) else _chosen(selector, condition.count_)
            if chosen is not None and chosen not in condition.taken:
                continue
            certain = chosen is not None
            condition = None if certain else _condition_on(selector, *condition[1:])
        if (lineage := _follow(route, operands)) is not None:
            located = Use(use.verb, use.places + caller.places, caller.calls, certain, calendar.era)
            yield lineage, located, condition


def _apply(demands: Iterable[Demand], operands: Sequence[object], caller: Caller) -> bool:
    """Make the uses, and say whether any was a second one."""
    reused = False
    for lineage, use, condition in _uses(demands, operands, caller):
        if (earlier := lineage.earlier_use()) is not None:
            keys.object_to(earlier, use)
            reused = True
        keys.note(lineage, use, None, condition)
    return reused


def apply_call(summary: Summary, arguments: Sequence[object]) -> None:
    """Use the keys of one call."""
    if summary.demands and keys.is_guarding() and (caller := keys.current_caller()) is not None:
        scope = state.scope
        start = len(scope.demands) if scope else 0
        _apply(summary.demands, (*arguments, *summary.outside), caller)
        if scope is not None:
            scope.latest_call = summary, range(start, len(scope.demands))


def locate_draws(summary: Summary, results: Any) -> None:
    """Tie a call's uses to its random results, so that they lapse if the caller drops those."""
    scope = state.scope
    if scope is None or scope.latest_call[0] is not summary:
        return
    variables = [scope.variable(results[position]) for position in summary.random]
    drawn = [variable for variable in variables if variable is not None]
    for position in scope.latest_call[1] if len(drawn) == len(variables) else ():
        scope.demands[position] = scope.demands[position][0], drawn
    scope.latest_call = None, range(0)


def label_results(summary: Summary, arguments: Sequence[Any], results: Any) -> None:
    """Say which keys the results of a call are. `results` is indexed by position."""
    if not keys.is_guarding():
        return
    operands = (*arguments, *summary.outside)
    for position, route, spent in summary.results:
        lineage = None if route is None else _follow(route, operands)
        if lineage is None and spent is not None and (caller := keys.current_caller()) is not None:
            lineage = Lineage.new(state.scope and state.scope.mark)
            use = as_use(spent)
            places = use.places + caller.places
            lineage.note(use._replace(places=places, calls=caller.calls, era=calendar.era))
        if lineage is not None:
            results[position].lineage = lineage


def apply_branches(
    summaries: Sequence[Summary | None], selector: Array, count: int, arguments: Sequence[Array]
) -> None:
    """Use the keys of whichever branch runs. `count` is as in `Condition`."""
    if not keys.is_guarding() or (caller := keys.current_caller()) is None:
        return
    chosen = _chosen(selector, count)
    merged: dict[object, tuple[Lineage, Use, set[int]]] = {}
    for number, summary in enumerate(summaries):
        if summary is None or chosen not in (None, number):
            continue
        if chosen is not None:
            return apply_call(summary, arguments)
        for lineage, use, _ in _uses(summary.demands, (*arguments, *summary.outside), caller):
            entry = merged.setdefault((id(lineage.ledger), lineage.name), (lineage, use, set()))
            entry[2].update([number] if use.certain else [])
    # Every branch is checked before any is noted, as they exclude each other.
    uses = [(key, use._replace(certain=len(taken) == len(summaries)), taken)
            for key, use, taken in merged.values()]  # fmt: skip
    for lineage, use, _ in uses:
        if (earlier := lineage.earlier_use()) is not None:
            keys.object_to(earlier, use)
    for lineage, use, taken in uses:
        depends = taken and not use.certain
        condition = _condition_on(selector, count, frozenset(taken)) if depends else None
        keys.note(lineage, use, None, condition)


class Loop(NamedTuple):
    """What a loop gives its body: `counters`, the carry, and a row of each of `xs`."""

    counters: Sequence[range | None]  # The values of each, if they are known.
    carry: Sequence[Array]
    unchanged: Sequence[bool]
    xs: Sequence[Array]
    length: int | None


def apply_loop(summary: Summary, loop: Loop) -> None:
    """Use the keys of a loop, and object to any that every step uses."""
    if loop.length == 0 or not keys.is_guarding() or (caller := keys.current_caller()) is None:
        return
    start, every_row = len(loop.counters), range(typical_size(loop.length or 0))
    rows = [
        lineage_of(x).step("row", every_row) if may_hold_keys(x.type) else steps_in(x)
        for x in loop.xs
    ]
    operands = [*loop.counters, *loop.carry, *rows, *summary.outside]
    if loop.length != 1 and (not caller.is_package or _passes_over_data(loop)):
        _compare_steps(summary, loop, operands, caller)
    # A draw in a branch may be made at some steps only, so it does not use up what they all get.
    shared = [*[None] * start, *loop.carry, *[None] * len(rows), *summary.outside]
    for demand in summary.demands:
        _apply([demand], operands if demand.use.certain else shared, caller)


def _compare_steps(
    summary: Summary, loop: Loop, operands: Sequence[object], caller: Caller
) -> None:
    """Object to a key that every step uses, or that one step uses and hands to the next."""
    start = len(loop.counters)
    fixed = [False] * start + [*loop.unchanged] + [False] * len(loop.xs)
    fixed += [True] * len(summary.outside)
    carried = [each for each in summary.results if each.position < len(loop.carry)]
    for position, route, _ in carried:
        fixed[start + position] |= route == (start + position,)
    spent = {(start + each.position,): each.spent for each in carried}
    for route, use, _ in summary.demands:
        if caller.is_package and not use.places:  # The user's code has no part in this draw.
            continue
        slots = [route[0], *(index.slot for _, index in route[1:] if type(index) is Operand)]
        located = Use(use.verb, use.places + caller.places, caller.calls, use.certain)
        if not all(slot == MADE or fixed[slot] for slot in slots):
            if (earlier := spent.get(route)) is not None:
                keys.object_to(as_use(earlier)._replace(calls=located.calls), located)
        elif use.certain and located.places and type(_follow(route, operands)) is not Kept:
            _object_to_constant(located)


def _passes_over_data(loop: Loop) -> bool:
    """Whether a package's loop is no solver, which needs the same function at every step."""
    data = (x.type for x in loop.xs if not may_hold_keys(x.type))
    return any(each.ndim > 1 for each in data)


def _object_to_constant(use: Use) -> None:
    problem = (
        f"a key is {keys.describe(use)} in every step of a loop, so each gets the same random bits."
    )
    fix = "carry the key and split it in each step, or use random.fold_in(key, step)."
    deliver(keys.finding_at(use, problem, fix))


def fast_steps(summary: Summary, count: int) -> list[tuple[Callable[..., None], Sequence[int]]]:
    """For `jit`'s fast path: functions to call, each with the positions of its arguments."""
    by_slot: dict[int, list[Demand]] = {}
    for demand in summary.demands:
        slot, *steps = demand.route
        if slot == MADE:
            continue
        if slot >= count or not demand.use.certain or any(type(i) is Operand for _, i in steps):
            return [(lambda *arguments: apply_call(summary, arguments), range(count))]
        by_slot.setdefault(slot, []).append(demand._replace(route=(0, *steps)))
    return [(_spender(tuple(demands)), (slot,)) for slot, demands in by_slot.items()]


def _spender(demands: tuple[Demand, ...]) -> Callable[[Any], None]:
    """`apply_call` for one key. The usual cases are written out, as they take a tenth as long."""
    is_direct = len(demands) == 1 and len(demands[0].route) == 1
    get_frame = sys._getframe

    def spend(key: object) -> None:
        mode = active.guards.keys
        if mode == "off" or key.__class__ is not ConcreteArray:
            return
        try:
            frame = get_frame(2)
        except ValueError:  # The jitted function is the whole of a thread.
            return
        code, lineage = frame.f_code, key.lineage
        mark = (demands, code, frame.f_lasti, calendar.era)
        if lineage.__class__ is Lineage:
            if lineage.use is None and is_direct and roles[code.co_filename] == "user":
                ledger = lineage.ledger
                if not (lineage.name in ledger or ledger.spans or len(ledger) >= REMEMBERED_USES):
                    ledger[lineage.name] = lineage.use = mark
                    return
            elif lineage.settled == mark and mode == "warn":
                return
        elif lineage is None and roles[code.co_filename] == "user":
            key.lineage = mark
            return
        if keys.is_guarding() and (caller := keys.current_caller()) is not None:
            reused = _apply(demands, (key,), caller)
            if reused and not caller.is_package:
                lineage_of(key).settled = mark

    return spend
