"""The pass that runs each chain a block of rows at a time, so that no wide array is ever whole.

That fuses a product, whatever follows it row by row, and the next product. Attention then needs
memory in proportion to its length, however it is spelt, and its scores stay in the cache.
"""

import graphlib
import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sunsu.engine.compiler.blocks.independence import HOLDERS, Division, slots
from sunsu.engine.compiler.blocks.regions import blocks, may_run_in_a_task
from sunsu.engine.compiler.blocks.resize import Resizer
from sunsu.engine.compiler.blocks.sizing import (
    ENOUGH_TASKS,
    Blocking,
    Cut,
    elements_touched,
    is_view,
)
from sunsu.engine.compiler.blocks.ties import SUMMED, ties_of
from sunsu.engine.compiler.rewrite.chains import Chain, chains_of, may_have_chains
from sunsu.engine.compiler.target import Target
from sunsu.engine.core import Atom, Equation, Literal, Program, Var, map_programs, memoised, prune
from sunsu.engine.primitives.reductions import reduce

_LEAST_ROWS = 72  # That a shared factor must serve, to repay packing it for each block.
_FEW_ROWS = 24  # A shorter axis, such as the heads that share a key, is not the one of rows.
_DEEPEST = 128  # Terms of a product, beyond which its time dwarfs that of storing its result.
# A smaller array is read back sooner than it is made again, by a product of up to so many terms.
_RECOMPUTED_BYTES, _SHALLOW = 16 << 20, 32


class _Spread(NamedTuple):
    """How the members on one axis run through a program."""

    places: dict[Atom, int]
    divisions: dict[Equation, Division]

    @property
    def shares_factors(self) -> bool:
        dots = (found for each, found in self.divisions.items() if each.primitive.name == "dot")
        return any(None in (*tie.inputs, *tie.outputs) or SUMMED in tie.outputs for tie, *_ in dots)


def _spread(program: Program, start: Atom, axis: int) -> _Spread | None:
    """None unless the members stay apart, but in sums that are results, and reach every result."""
    touching = defaultdict(list)
    for equation in program.equations:
        for atom in (*equation.inputs, *equation.outputs):
            touching[atom].append(equation)
    places: dict[Atom, int] = {start: axis}
    divisions: dict[Equation, Division] = {}
    pending = [start]
    while pending:
        atom = pending.pop()
        for equation in itertools.filterfalse(divisions.__contains__, touching[atom]):
            ties = (t for t in ties_of(equation, {}) if (atom, places[atom]) in slots(equation, t))
            if (tie := next(ties, None)) is None or SUMMED in tie.inputs:
                return None
            divisions[equation] = Division(tie)
            fresh = {a: p for a, p in slots(equation, tie) if p is not None and a not in places}
            places |= fresh
            pending += fresh
    pairs = (pair for each, found in divisions.items() for pair in slots(each, found.tie))
    agrees = all(places.get(atom) == place for atom, place in pairs)
    return _Spread(places, divisions) if agrees and places.keys() >= {*program.outputs} else None


def _as_program(chain: Chain) -> tuple[Program, list[Atom]]:
    """With an input for each use of an operand, since `x @ x.T` cuts only one of its factors."""
    made = {var for equation in chain.equations for var in equation.outputs}
    operands: dict[Var, Atom] = {}

    def own(atom: Atom) -> Atom:
        if atom in made or isinstance(atom, Literal):
            return atom
        operands[var := Var(atom.type)] = atom
        return var

    equations = [
        Equation(each.primitive, [*map(own, each.inputs)], each.outputs, each.params, each.source)
        for each in chain.equations
    ]
    return Program(list(operands), equations, chain.exits), list(operands.values())


def _widest(equations: Sequence[Equation]) -> Var:
    return max((each.outputs[0] for each in equations), key=lambda var: var.type.nbytes)


def _block_size(extent: int, wanted: int) -> int:
    """About `wanted`, and if possible a divisor, so that the last block need not reach back."""
    near = sorted(range(wanted - wanted // 4, wanted + wanted // 2 + 1), key=lambda n: n % 4 > 0)
    even = -(-extent // max(extent // wanted, 1))
    return min(next((size for size in near if not extent % size), even), extent)


def _cuts(program: Program, target: Target) -> Iterator[tuple[Cut, int, Program]]:
    """Cut ever more axes of the widest array until it fits the cache, and all but the last to 1.

    Gives each cut, the size of its blocks, and the program of one.
    """
    room = target.l2_bytes // 4
    number = [each.outputs[0] for each in program.equations].index(_widest(program.equations))
    shape = program.equations[number].outputs[0].shape
    for axis, extent in sorted(enumerate(shape), key=lambda pair: pair[1] >= _FEW_ROWS):
        widest = program.equations[number].outputs[0]
        if extent == 1 or (spread := _spread(program, widest, axis)) is None:
            continue
        is_rows = spread.shares_factors and extent >= _FEW_ROWS
        fitting = room * extent // widest.type.nbytes
        size = _block_size(extent, max(fitting, _LEAST_ROWS if is_rows else 1))
        size = size if is_rows or fitting > 1 else 1
        resizer = Resizer(Blocking(extent, size, False, 0), size, spread.places)
        for equation in program.equations:
            resizer.add(equation, spread.divisions.get(equation))
        sides = (tuple(map(spread.places.get, side)) for side in (program.inputs, program.outputs))
        cut, program = Cut(extent, *sides), resizer.program(program.inputs, program.outputs)
        yield cut, size, program
        if size > 1 or fitting:
            return


def _depth(chain: Chain) -> float:
    """The most multiplications that one of its products makes for each wide element."""
    products = (each for each in chain.equations if each.primitive.name == "dot")
    return max(map(elements_touched, products), default=0) / _widest(chain.equations).type.size


def _gains(chain: Chain) -> bool:
    """Without a product, a chain is a few kernels, which `passes/group` fuses by itself."""
    widest = _widest(chain.equations).type.size
    return 0 < _depth(chain) <= _DEEPEST and all(0 < 4 * x.type.size <= widest for x in chain.exits)


def _blocking(chain: Chain, cuts: Sequence[Cut], size: int, target: Target) -> Blocking:
    """Sums get as many terms as make enough tasks, but not more memory than a wide array has."""
    (*stack, last), widest = cuts, _widest(chain.equations).type
    work = sum(elements_touched(each) for each in chain.equations if not is_view(each))
    blocking = Blocking(
        last.extent, size, False, work * widest.dtype.itemsize // target.vector_bytes // 2
    )
    summed = sum(x.type.size for x, place in zip(chain.exits, last.result_axes) if place == SUMMED)
    if not summed:
        return blocking
    wanted = -(-ENOUGH_TASKS // math.prod(cut.extent for cut in stack))
    return blocking._replace(most_runs=max(min(wanted, widest.size // summed), 1))


def _fused(chain: Chain, target: Target) -> list[Equation] | None:
    """A `blocks` equation and the sums of its terms, unless the chain is better left as it is."""
    if not _gains(chain) or not all(map(may_run_in_a_task, chain.equations)):
        return None
    whole, operands = _as_program(chain)
    if not (found := list(_cuts(whole, target))):
        return None
    cuts, (_, size, program) = [cut for cut, _, _ in found], found[-1]
    (*stack, last), blocking = cuts, _blocking(chain, cuts, size, target)
    extents = [*(cut.extent for cut in stack), blocking.runs]
    if math.prod(extents) < ENOUGH_TASKS // 2:
        return None
    terms, sums, source = [], [], chain.equations[-1].source
    for var, *places in zip(chain.exits, *(cut.result_axes for cut in cuts)):
        counts = [extent for extent, place in zip(extents, places) if place == SUMMED]
        terms.append(Var(var.type.with_shape((*counts, *var.shape))) if counts else var)
        adding = {"axes": tuple(range(len(counts))), "operation": "add"}
        sums += [Equation(reduce, terms[-1:], [var], adding, source)] * bool(counts)
    params = {
        "program": program,
        "blocking": blocking,
        "stack": tuple(stack),
        "axes": last.axes,
        "result_axes": last.result_axes,
        "types": tuple(var.type for var in terms),
    }
    return [Equation(blocks, operands, terms, params, source), *sums]


def _is_costly(equation: Equation) -> bool:
    """Masks and views cost next to nothing to make again."""
    from_floats = any(x.type.kind in "fc" and x.type.size > 1 for x in equation.inputs)
    return from_floats and not is_view(equation) and equation.outputs[0].type.kind != "b"


def _replacements(program: Program, target: Target) -> Iterator[tuple[Chain, list[Equation]]]:
    """The chains to fuse. They may repeat work once, if that spares a large array its memory."""
    chains = chains_of(program)
    uses = Counter(each for chain in chains for each in filter(_is_costly, chain.equations))

    def repeats_little(chain: Chain) -> bool:
        least = _RECOMPUTED_BYTES * max(_depth(chain) / _SHALLOW, 1) ** 2
        is_large = _widest(chain.equations).type.nbytes >= least
        return max(uses[each] for each in chain.equations) <= 1 + is_large

    fused = [_fused(chain, target) if repeats_little(chain) else None for chain in chains]
    stored = {e for chain, new in zip(chains, fused) if not new for e in chain.equations if uses[e]}
    for chain, new in zip(chains, fused):
        if new and stored.isdisjoint(chain.equations):
            yield chain, new


def _in_order(equations: Sequence[Equation]) -> Iterator[Equation]:
    """Delay the equations that come before their operands are made. Effects keep their order."""
    makers: dict[Atom, int] = {v: n for n, each in enumerate(equations) for v in each.outputs}
    graph = {n: [makers[x] for x in e.inputs if x in makers] for n, e in enumerate(equations)}
    for first, second in itertools.pairwise(n for n, each in enumerate(equations) if each.effects):
        graph[second].append(first)
    sorter, ready = graphlib.TopologicalSorter(graph), list[int]()
    sorter.prepare()
    while sorter.is_active():
        for number in sorter.get_ready():
            heapq.heappush(ready, number)
        sorter.done(number := heapq.heappop(ready))
        yield equations[number]


def _searched(equation: Equation, target: Target) -> Equation:
    if equation.primitive.name not in HOLDERS:
        return equation
    params = map_programs(lambda program: with_fused_chains(program, target), equation.params)
    return Equation(equation.primitive, equation.inputs, equation.outputs, params, equation.source)


@memoised
def with_fused_chains(program: Program, target: Target) -> Program:
    """An equivalent of a simplified program, whose chains run in blocks."""
    found = list(_replacements(program, target)) if may_have_chains(program) else []
    exits = {var for chain, _ in found for var in chain.exits}
    after = {chain.exits[-1]: new for chain, new in found}
    equations: list[Equation] = []
    for equation in program.equations:
        if exits.isdisjoint(equation.outputs):
            equations.append(_searched(equation, target))
        else:
            equations += after.get(equation.outputs[0], [])
    if not found:
        return Program(program.inputs, equations, program.outputs)
    # What only the old exits needed is now dead.
    fused = Program(program.inputs, list(_in_order(equations)), program.outputs)
    return prune(fused, (True,) * len(program.outputs))[0]
