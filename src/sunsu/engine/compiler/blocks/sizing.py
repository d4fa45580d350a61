"""Chooses the size of a block from shapes and the processor, so that threads never change bits.

Small members go on the lanes: the code of one member then runs on vectors. Members that fill
vectors by themselves keep their axis, and a block is the same program on fewer rows.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sunsu.engine.base.dtypes import KINDS
from sunsu.engine.compiler.blocks.independence import HOLDERS, Division, slots
from sunsu.engine.compiler.blocks.ties import SUMMED, Place, is_elementwise
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.ir.expr import power_of_two_above, source_dtype
from sunsu.engine.compiler.target import Target
from sunsu.engine.core import ArrayType, Equation, Program

_WORTHWHILE = 8_000  # Vector instructions. A shorter loop does not repay copying blocks.
_WHILE_STEPS = 64  # A guess.
ENOUGH_TASKS = 16
_LARGE_STEP = 1 << 19  # Vector instructions, which make enough tasks of a single step.
_LARGE_MEMBER = 48  # Elements in a typical operation.
_MOST_ON_LANES = 4096  # Elements of one member's array, beyond which a block leaves the cache.
_LARGEST_MAPPED = 256 << 10  # Bytes in an array of a step that each thread may have one of.
_MOST_ROWS = 32  # Enough to repay fetching a shared matrix from beyond the L2 cache.
_PIECEMEAL_COST = 16  # Instructions that it takes to move a vector in or out of a long row.
_MOST_LANES = 64
_LONG_LINE = 1024  # Points of a Fourier transform that fills the vectors when it is folded.
_TINY_STEP = 48  # Instructions. Such a step is one chain, which waits for its loads.
_SHORT_STEP = 600  # Instructions. A longer step has enough independent work with two vectors.
_COSTS = {"gather": 8, "scatter": 8, "sort": 32, "fft": 16}
_VIEWS = ("reshape", "transpose", "slice", "broadcast", "reverse", "iota", "table", "windows")


class Blocking(NamedTuple):
    """So many `members`, taken `size` at a time. The last block reaches back if it must."""

    members: int
    size: int
    on_lanes: bool
    cycles: int  # A rough estimate for all the members.
    most_runs: int | None = None

    @property
    def blocks(self) -> int:
        return -(-self.members // self.size)

    @property
    def runs(self) -> int:
        """The blocks of a run go one after another, and add their parts of a sum to one term."""
        return min(self.most_runs or self.blocks, self.blocks)

    @property
    def shares_terms(self) -> bool:
        return self.runs < self.blocks

    @property
    def rows(self) -> int:
        """The members that the block's program is written for."""
        return 1 if self.on_lanes else self.size


class Cut(NamedTuple):
    """Where the operands and the results of a program have so many members."""

    extent: int
    axes: tuple[Place, ...]
    result_axes: tuple[Place, ...]


def is_view(equation: Equation) -> bool:
    """Whether it only changes how its users index."""
    return equation.primitive.name in _VIEWS


def elements_touched(equation: Equation) -> int:
    """How many positions the work of an equation has."""
    name, sizes = equation.primitive.name, [var.type.size for var in equation.outputs]
    if name == "dot":
        summed = equation.params["contracting"][0]
        return sizes[0] * math.prod(equation.inputs[0].type.shape[axis] for axis in summed)
    if name == "scatter":
        return equation.inputs[1].type.size
    return max([*sizes, *(x.type.size for x in equation.inputs if name != "gather")], default=0)


def _kept(program: Program, division: Division) -> Iterator[Equation]:
    """The equations that a block runs, less its exit test. It makes its own numbers for members."""
    needed = set(program.outputs)
    for equation in reversed(program.equations):
        if found := division.inner.get(equation):
            needed.update(atom for atom, _ in slots(equation, found.tie))
            yield equation
        elif not needed.isdisjoint(equation.outputs):
            needed.update(equation.inputs)
            if division.places.keys().isdisjoint(equation.inputs):
                yield equation


class Work:
    """What some equations do for one of `count` members. Each total counts every repetition."""

    operations: float = 0  # Instructions, if each did a whole array.
    elements: float = 0  # Instructions, if each did one element.
    shared: float = 0  # Vector instructions that every block has to repeat.
    wide: float = 0  # The part of `elements` on 64-bit numbers.
    step: float = 0  # Like `elements`, for one step of each loop.
    largest: int = 0  # Elements in an array of a loop's body.
    largest_shared: int = 0  # Bytes in a shared result.
    weight_bytes: int = 0  # In the shared side of products, which each block reads at each step.
    has_sums: bool = False
    has_lone_lines: bool = False  # Whether a member's transforms are too few to fill a vector.
    diverges: bool = False  # Whether members that have finished wait for the rest of their block.

    def __init__(self, count: int, target: Target) -> None:
        self.count, self.target = count, target

    @property
    def lanes(self) -> int:
        """To a vector of 32-bit numbers."""
        return self.target.vector_bytes // 4

    def add(self, equation: Equation, division: Division | None, repeats: float = 1) -> None:
        name = equation.primitive.name
        if name in HOLDERS:
            self._add_holder(equation, division, repeats)
        elif not is_view(equation) and equation.inputs and equation.outputs:
            dtype = source_dtype(name, [atom.type for atom in equation.inputs])
            cost = maths.cost(name, dtype) if is_elementwise(equation) else _COSTS.get(name, 1)
            if division is None:
                self.shared += repeats * cost * -(-elements_touched(equation) // self.lanes)
                self.largest_shared = max(self.largest_shared, equation.outputs[0].type.nbytes)
            else:
                self._add_own(equation, division, cost, repeats)
                is_wide = dtype.itemsize // (2 if KINDS[dtype] in "ck" else 1) > 4
                self.wide += is_wide * repeats * cost * elements_touched(equation) / self.count

    def _add_holder(self, equation: Equation, division: Division | None, repeats: float) -> None:
        name = equation.primitive.name
        if name == "while" and division is not None:
            self.diverges |= None not in division.tie.outputs
        if name != "cond":
            repeats *= equation.params["loop"].length if name == "scan" else _WHILE_STEPS
        for program in equation.programs():
            for each in program.equations if division is None else _kept(program, division):
                self.add(each, division and division.inner.get(each), repeats)

    def _add_own(self, equation: Equation, division: Division, cost: int, repeats: float) -> None:
        tie, size = division.tie, elements_touched(equation)
        is_sum = SUMMED in tie.outputs
        self.has_sums |= is_sum
        own = size if set(tie.inputs) == {SUMMED} else size // self.count
        self.operations += repeats * cost
        self.elements += repeats * cost * own
        if equation.primitive.name == "dot":
            sides = zip((*equation.inputs, *equation.outputs), (*tie.inputs, *tie.outputs))
            self.weight_bytes += sum(x.type.nbytes for x, place in sides if place in (None, SUMMED))
        if equation.primitive.name == "fft":
            length = max(equation.params["lengths"])
            self.has_lone_lines |= length <= _LONG_LINE and 2 * own <= length * self.lanes
        if repeats > 1:
            self.step += cost * own
            result = equation.outputs[0].type.size
            self.largest = max(self.largest, result if is_sum else result // self.count)

    def of_block(self, size: int) -> float:
        """The vector instructions for so many members."""
        return max(self.elements * size / self.lanes, self.operations)

    @property
    def instructions(self) -> float:
        return self.count * self.elements / self.lanes


def _lanes_of_block(work: Work) -> int:
    """Several vectors, if there are members enough: one alone mostly waits for its own results.

    The shorter a step, the more they are worth. They then take hardly longer than one vector, so
    fewer tasks lose little even on many cores.
    """
    lanes = work.lanes // 2 if 2 * work.wide > work.elements else work.lanes
    step = work.step or work.elements
    # Each width, and the blocks that it must leave.
    widths = [(2 * lanes, ENOUGH_TASKS // 2 if step > _SHORT_STEP else 1), (lanes, 1)]
    if step <= _SHORT_STEP and not work.diverges:
        widths.insert(0, (4 * lanes, ENOUGH_TASKS if step > _TINY_STEP else 1))
    if step <= _TINY_STEP and not work.diverges:
        widths.insert(0, (_MOST_LANES, 1))
    fitting = (width for width, blocks in widths if width * blocks <= work.count)
    return next(fitting, power_of_two_above(work.count + 1) // 2)


def _rows_of_block(work: Work) -> int:
    """One, unless members share matrices, of which each element read should serve several."""
    wanted = 1
    if work.weight_bytes or work.has_sums or 4 * work.shared > work.of_block(1):
        least = min(max(-(-work.count // 2), 2), 4)  # A few chains still make two tasks.
        wanted = min(max(work.count // ENOUGH_TASKS, least), _MOST_ROWS)
    # A block that reached back would add some members to the sums twice.
    fitting = (n for n in range(wanted, min(4 * wanted, work.count)) if not work.count % n)
    return next(fitting, work.count if work.has_sums else wanted)


def only_streams(work: Work, borders: Iterable[tuple[ArrayType, Place]]) -> bool:
    """Whether a region does little but pass over arrays whose rows already hold the members.

    A block would read and write a short piece of each row, which defeats the caches.
    """
    streamed = sum(each.size for each, axis in borders if axis and axis == each.ndim - 1)
    return work.count * work.elements < _PIECEMEAL_COST * streamed


def blocking_of_steps(work: Work) -> Blocking | None:
    """For a scan without a carry, all of whose work counts as `shared`.

    People write such a map to save memory, so a step with large arrays keeps all the threads.
    """
    has_large_steps = work.shared >= work.count * _LARGE_STEP and work.count < ENOUGH_TASKS
    if work.count < 2 or work.shared < 8 * _WORTHWHILE or has_large_steps:
        return None
    if work.largest_shared > _LARGEST_MAPPED:
        return None
    return Blocking(work.count, -(-work.count // (4 * ENOUGH_TASKS)), False, int(work.shared) // 2)


def blocking_for(work: Work) -> Blocking | None:
    """None if the members are better off together."""
    if work.instructions < _WORTHWHILE:
        return None
    typical = work.elements / work.operations
    fills_vectors = typical >= (_LARGE_MEMBER if work.count >= 8 * work.lanes else work.lanes)
    fills_vectors &= not work.has_lone_lines or work.count < work.lanes
    on_lanes = work.count >= 4 and work.largest <= _MOST_ON_LANES and not fills_vectors
    size = _lanes_of_block(work) if on_lanes else _rows_of_block(work)
    cycles = int(work.instructions * (1 + work.wide / work.elements)) // 2
    blocking = Blocking(work.count, size, on_lanes, cycles)
    if work.shared > 2 * work.of_block(size):
        return None
    if not on_lanes and blocking.blocks < 2:
        return None
    if on_lanes and blocking.blocks <= 2 and work.largest == 1 and not work.diverges:
        return None  # The whole batch is a few vectors as it is.
    if work.weight_bytes > work.target.l2_bytes and size < _MOST_ROWS:
        return None
    has_large_steps = work.count * work.step / work.lanes >= _LARGE_STEP
    return None if blocking.blocks < ENOUGH_TASKS and has_large_steps else blocking
