"""The pass: puts each loop over independent members, with its neighbours, in a `blocks` equation.

A region starts from such a loop. It takes in the equations that make its operands and those that
use its results, among them the loop that goes back for a gradient, as long as they too keep the
members apart. What passes between them then exists only for the block that a thread is at.
A long program for many small members, such as a step of physics, makes a region without a loop.
"""

import copy
import itertools
from collections import Counter
from collections.abc import Iterator

from sunsu.engine.compiler.blocks.independence import HOLDERS, Division, divide, divide_steps, slots
from sunsu.engine.compiler.blocks.resize import Resizer, across_lanes
from sunsu.engine.compiler.blocks.sizing import (
    ENOUGH_TASKS,
    Blocking,
    Work,
    blocking_for,
    blocking_of_steps,
    elements_touched,
    is_view,
    only_streams,
)
from sunsu.engine.compiler.blocks.ties import (
    SUMMED,
    Fact,
    Facts,
    note_facts,
    ties_of,
)
from sunsu.engine.compiler.lowering import can_lower
from sunsu.engine.compiler.lowering.lanes import lane_axis
from sunsu.engine.compiler.rewrite.simplify import simplify
from sunsu.engine.compiler.target import Target
from sunsu.engine.core import (
    Atom,
    Equation,
    Literal,
    MultiPrimitive,
    Program,
    Var,
    map_programs,
    memoised,
)
from sunsu.engine.core.prune import trim
from sunsu.engine.primitives.reductions import reduce

# Without a loop, a batch is cut if so many equations each compute a few numbers for a member.
_LONG_PROGRAM = 48
_LARGE_BATCH = 64
_LARGEST_MEMBER = 1024  # Elements that any neighbour may touch for one member.

# `program` for each block of members. They lie on `axes` of the operands and `result_axes`.
# It also runs for each position along the cuts of `stack`. A result that is summed along some of
# these has a leading axis of terms for each.
blocks = MultiPrimitive(
    "blocks",
    infer=lambda *operands, program, blocking, stack, axes, result_axes, types: list(types),
    holds_programs=True,
)


def may_run_in_a_task(equation: Equation) -> bool:
    """A worker cannot call Python, and no block may see effects or other devices out of order."""
    primitive, types = equation.primitive, [atom.type for atom in equation.inputs]
    if equation.effects or primitive.collective or not can_lower(primitive, types, equation.params):
        return False
    if primitive.holds_programs and primitive.name not in (*HOLDERS, across_lanes.name):
        return False
    return not primitive.holds_programs or all(map(_suits_tasks, equation.programs()))


@memoised
def _suits_tasks(program: Program) -> bool:
    return all(map(may_run_in_a_task, program.equations))


class _Region:
    """Equations that are all cut along the axes in `places`."""

    def __init__(self, work: Work, blocking: Blocking | None, facts: Facts, largest: int) -> None:
        self.work, self.facts = work, facts
        self.blocking = blocking  # Without a loop, None while it would not pay.
        self.has_loop = False
        self.on_lanes = blocking is None or blocking.on_lanes
        self.largest = largest  # Elements. A neighbour that makes more would fill the cache.
        self.divisions: dict[Equation, Division] = {}
        self.places: dict[Atom, int] = {}
        self.shared: set[Atom] = set()  # The operands that every member reads whole.
        self.made: set[Atom] = set()
        self.spun_off: list[Equation] = []
        self.later: list[Equation] = []  # Those that stay outside, but wait for the region.
        self.waiting: set[Atom] = set()  # Their results, and the region's sums.

    def fits(self, equation: Equation, division: Division) -> bool:
        for atom, place in slots(equation, division.tie):
            if place == SUMMED:
                if atom in self.places:
                    return False
            elif self.places.get(atom, place) != place or place is not None and atom in self.shared:
                return False
        pairs = {(atom, place) for atom, place in slots(equation, division.tie) if place != SUMMED}
        return len(pairs) == len(dict(pairs))

    def starts_with(self, loop: Equation, division: Division) -> bool:
        if fits := self.fits(loop, division):
            self.add(loop, division)
        return fits

    def add(self, equation: Equation, division: Division) -> None:
        if None in division.tie.outputs:
            equation = self._without_shared_results(equation, division)
        self.divisions[equation] = division
        self.has_loop |= equation.primitive.holds_programs
        for atom, place in slots(equation, division.tie):
            if place is None or place == SUMMED and atom in equation.inputs:
                self.shared.add(atom)
            else:
                self.places[atom] = place
        for var, place in zip(equation.outputs, division.tie.outputs):
            if place is not None:
                (self.waiting if place == SUMMED else self.made).add(var)

    def _without_shared_results(self, holder: Equation, division: Division) -> Equation:
        """Results that no member affects, such as a counter, come from a loop of their own."""
        shared = tuple(place is None for place in division.tie.outputs)
        self.spun_off.append(holder.primitive.rule("prune")(holder, shared))
        outputs = [Var(var.type) if flag else var for var, flag in zip(holder.outputs, shared)]
        return Equation(holder.primitive, holder.inputs, outputs, holder.params, holder.source)

    def _divisions_of(self, equation: Equation) -> Iterator[Division]:
        if equation.primitive.name in HOLDERS and self.largest:
            yield from filter(None, [divide(equation, self.work.count, self.facts)])
        elif self._is_modest(equation):
            ties = ties_of(equation, self.facts)
            yield from (Division(tie) for tie in ties if SUMMED not in tie.outputs)

    def _is_modest(self, equation: Equation) -> bool:
        fits = all(var.type.size <= self.largest for var in equation.outputs)
        return fits and elements_touched(equation) <= self.work.count * max(
            self.work.elements, _LARGEST_MEMBER
        )

    def takes(self, equation: Equation, whole: bool = False, leading: bool = False) -> bool:
        """Add a neighbour, if it keeps the members apart and leaves the kind of block as it is.

        If it must be taken `whole`, each of its results has to hold the members. With `leading`
        those are on the first axis of its result, and it need not touch the region yet.
        """
        for division in self._divisions_of(equation):
            if whole and not {None, SUMMED}.isdisjoint(division.tie.outputs):
                continue
            joined = any(atom in self.places for atom, _ in slots(equation, division.tie))
            joined |= leading and division.tie.outputs[0] == 0
            if joined and self.fits(equation, division) and may_run_in_a_task(equation):
                work = copy.copy(self.work)
                work.add(equation, division)
                blocking = blocking_for(work)
                suits = blocking is not None and blocking.on_lanes == self.on_lanes
                if suits or not (self.has_loop or division.inner):
                    self.work, self.blocking = work, blocking if suits else None
                    self.add(equation, division)
                    return True
        return False


def _region_of_steps(scan: Equation, facts: Facts, target: Target) -> _Region | None:
    """A region of a scan whose steps are independent, unless they can be cut up themselves."""
    loop, division = scan.params["loop"], divide_steps(scan)
    work = Work(loop.length, target)
    work.add(scan, None)
    if (blocking := blocking_of_steps(work)) is None:
        return None
    if any(each.primitive is blocks for each in in_blocks(loop.body, target).equations):
        return None
    region = _Region(work, blocking, facts, largest=0)
    return region if region.starts_with(scan, division) else None


def _region_of_loop(loop: Equation, facts: Facts, target: Target) -> _Region | None:
    """A region of one loop, along the first axis of its carry that makes tasks enough."""
    if loop.primitive.name not in ("scan", "while") or not may_run_in_a_task(loop):
        return None
    carry = loop.params["loop"].outputs(loop.outputs).carry
    if loop.primitive.name == "scan" and not carry:
        return _region_of_steps(loop, facts, target)
    largest = max((x.type.size for x in (*loop.inputs, *loop.outputs)), default=0)
    best, most = None, 0
    for count in dict.fromkeys(extent for var in carry for extent in var.shape if extent > 1):
        if most < ENOUGH_TASKS and (division := divide(loop, count, facts)) is not None:
            work = Work(count, target)
            work.add(loop, division)
            if (blocking := blocking_for(work)) and blocking.blocks > most:
                region = _Region(work, blocking, facts, 4 * largest)
                if region.starts_with(loop, division):
                    best, most = region, blocking.blocks
    return best


def _small_members(equation: Equation) -> int | None:
    """The size of the batch, if the equation computes a few numbers for each of many members."""
    if is_view(equation) or equation.primitive.holds_programs or not equation.outputs:
        return None
    shape = equation.outputs[0].shape
    return shape[0] if lane_axis(shape) == 0 and shape[0] >= _LARGE_BATCH else None


def _batch_of(program: Program) -> int | None:
    """The size of the batch, if this is a long program for small members."""
    sizes = Counter(filter(None, map(_small_members, program.equations)))
    return next((size for size, times in sizes.most_common(1) if times >= _LONG_PROGRAM), None)


def _as_blocks(
    region: _Region, inside: list[Equation], results: list[Var]
) -> list[Equation] | None:
    """The equations that replace those of a region, unless it is better left as it is."""
    blocking, places = region.blocking, region.places
    if blocking is None:
        return None
    made = {var for equation in inside for var in equation.outputs}
    read = dict.fromkeys(atom for equation in inside for atom in equation.inputs)
    operands = [atom for atom in read if atom not in made and not isinstance(atom, Literal)]
    if only_streams(region.work, [(x.type, places.get(x)) for x in (*operands, *results)]):
        return None
    resizer = Resizer(blocking, blocking.rows, places)
    for equation in inside:
        resizer.add(equation, region.divisions[equation])
    program, used = trim(resizer.program(operands, results), (True,) * len(results))
    program = program if blocking.on_lanes else simplify(program)
    if not _suits_tasks(program):
        return None
    operands = list(itertools.compress(operands, used))
    terms = {
        v: Var(v.type.with_shape((blocking.blocks, *v.shape))) for v in results if places[v] < 0
    }
    outputs = [terms.get(var, var) for var in results]
    params = {
        "program": program,
        "blocking": blocking,
        "stack": (),
        "axes": tuple(map(places.get, operands)),
        "result_axes": tuple(map(places.get, results)),
        "types": tuple(var.type for var in outputs),
    }
    source = next(iter(region.divisions)).source
    adding = {"axes": (0,), "operation": "add"}
    sums = [Equation(reduce, [each], [var], adding, source) for var, each in terms.items()]
    return [Equation(blocks, operands, outputs, params, source), *sums]


class _Sweep:
    """Goes once over a program's equations, with at most one region open at a time."""

    def __init__(self, program: Program, target: Target) -> None:
        self.target, self.facts = target, dict[Atom, Fact]()
        note_facts(program, self.facts)
        self.uses = Counter(atom for each in program.equations for atom in each.inputs)
        self.uses.update(program.outputs)
        self.batch = _batch_of(program)
        self.done: list[Equation] = []
        self.earlier: list[Equation] = []  # Since the last region. They may yet join the next.
        self.region: _Region | None = None

    def visit(self, equation: Equation) -> None:
        region = self.region
        reads = region is not None and not region.made.isdisjoint(equation.inputs)
        waits = region is not None and not region.waiting.isdisjoint(equation.inputs)
        leading = self.batch is not None and _small_members(equation) == self.batch
        is_next = region and not waits and (reads or leading and region.work.count == self.batch)
        if region and is_next and region.takes(equation, leading=leading and not reads):
            self._take_back(region)
        elif fresh := (
            self._region_of_batch(equation)
            if leading and not is_next
            else _region_of_loop(equation, self.facts, self.target)
        ):
            self.close()
            self.region = fresh
            self._take_back(fresh)
        elif region and (reads or waits or equation.effects):
            region.later.append(self._searched(equation))
            region.waiting.update(equation.outputs)
        else:
            self.earlier.append(self._searched(equation))

    def _region_of_batch(self, equation: Equation) -> _Region | None:
        count = equation.outputs[0].shape[0]
        region = _Region(Work(count, self.target), None, self.facts, count * _LARGEST_MEMBER)
        return region if region.takes(equation, leading=True) else None

    def _take_back(self, region: _Region) -> None:
        while region.spun_off:
            equation = region.spun_off.pop()
            if any(self.uses[var] for var in equation.outputs):
                self.earlier.append(equation)

    def _searched(self, equation: Equation) -> Equation:
        """An equation that stays whole may hold loops that need not."""
        if not equation.primitive.holds_programs:
            return equation
        params = map_programs(lambda program: in_blocks(program, self.target), equation.params)
        inputs, outputs = equation.inputs, equation.outputs
        return Equation(equation.primitive, inputs, outputs, params, equation.source)

    def close(self) -> None:
        """Add to the open region the equations that it needs, and put it in their place."""
        if (region := self.region) is None:
            return
        inside, outside, self.region = list(region.divisions)[::-1], [], None
        if not region.has_loop and (region.blocking is None or len(inside) < _LONG_PROGRAM):
            self.earlier += [*region.divisions, *region.later]
            return
        uses = Counter(atom for equation in inside for atom in equation.inputs)
        needed_first: set[Atom] = set()
        for equation in reversed(self.earlier):
            # A view that others read too is better left as one, than stored for them.
            is_private = all(uses[var] == self.uses[var] for var in equation.outputs)
            feeds = any(uses[var] for var in equation.outputs) and not is_view(equation)
            may_wait = (is_private or feeds) and needed_first.isdisjoint(equation.outputs)
            if may_wait and region.takes(equation, whole=True):
                inside.append(equation)
                uses.update(equation.inputs)
            else:
                outside.append(equation)
                needed_first.update(equation.inputs)
        inside.reverse()
        results = [var for each in inside for var in each.outputs if self.uses[var] > uses[var]]
        self.done += [*outside[::-1], *(_as_blocks(region, inside, results) or inside)]
        self.earlier = region.later


@memoised
def in_blocks(program: Program, target: Target) -> Program:
    """An equivalent of a simplified program, whose loops over independent members are cut up."""
    if not any(each.primitive.holds_programs for each in program.equations) and not _batch_of(
        program
    ):
        return program
    sweep = _Sweep(program, target)
    for equation in program.equations:
        sweep.visit(equation)
    sweep.close()
    return Program(program.inputs, [*sweep.done, *sweep.earlier], program.outputs)
