"""The layout pass: decides, over a whole program, which arrays have a long axis on the lanes.

An array is *narrow* if it ends in short axes, its *cell*, after a long one: a field with three
components, or a batch of 2 x 2 matrices. In row-major order a vector then holds parts of several
cells, which suits only work that treats all elements alike. With the cell outside the long axis,
every operation on components is one on whole vectors.

Narrow arrays that flow into each other form a class, found by union-find. A class is *turned* if
the work that gains by that outweighs the work that needs rows. Lowering then stores all of it in
the order of `lanes_last`, so elements are rearranged only where they enter and leave the class.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.ir.expr import source_dtype
from sunsu.engine.core import Atom, Equation, Program, Shape

Order: TypeAlias = tuple[int, ...]  # The axes of an array, from the outermost in memory.

LONG = 16  # An axis that fills the vectors of any processor.
_LARGEST_CELL = 256
_LONG_RUN = 64  # Elements of one component that should lie together.
_WIDE_ROW = 5  # From this many elements, one load of a table's row beats a gather for each.
_TILED_SIDE = 8  # Matrices of this size fill a register tile as they are.
_ITERATIONS = 16  # How much more the body of a loop counts than the code around it.
_LEAST_GAIN = 4096  # Elements. Less does not repay the code that rearranges them.
_MOVERS = frozenset({"concatenate", "pad", "reverse"})


def _is_short(extent: int) -> bool:
    return extent <= 12 or (extent < 32 and extent % 8 > 0)


@functools.lru_cache(maxsize=1024)
def lane_axis(shape: Shape) -> int | None:
    """The long axis that precedes the cell, or None unless the shape is narrow."""
    found, cell, widest = None, 1, 1
    for axis, extent in reversed(list(enumerate(shape))):
        if cell > 1 and extent >= max(LONG, 2 * widest):
            found = axis
        cell, widest = cell * extent, max(widest, extent)
        if not _is_short(extent) or cell > _LARGEST_CELL:
            break
    return found


def cell_size(shape: Shape) -> int:
    lanes = lane_axis(shape)
    return 1 if lanes is None else math.prod(shape[lanes + 1 :])


def lanes_last(shape: Shape, run: float = _LONG_RUN) -> Order:
    """The order that moves the cell outwards until `run` elements of a component lie together.

    It goes no further, so that the rows of a grid stay whole, for tasks and for the cache.
    """
    lanes = first = lane_axis(shape)
    if lanes is None or first is None:
        return tuple(range(len(shape)))
    while first and math.prod(shape[first : lanes + 1]) < run:
        first -= 1
    return (*range(first), *range(lanes + 1, len(shape)), *range(first, lanes + 1))


def _narrow(atoms: Iterable[Atom]) -> list[Atom]:
    return [atom for atom in atoms if lane_axis(atom.type.shape) is not None]


def _gain_of_product(equation: Equation) -> float:
    """A product of cells gains. One that a long axis enters on one side only is tiled by rows."""
    shapes = (atom.type.shape for atom in (*equation.inputs, *equation.outputs))
    of_cells = (lane_axis(s) is not None or sum(not _is_short(n) for n in s) < 2 for s in shapes)
    ends_long = any(len(x.shape) > 1 and not _is_short(x.shape[-1]) for x in equation.inputs)
    if not all(of_cells) or ends_long:
        return -1
    if min(len(atom.type.shape) for atom in equation.inputs) == 1:
        return 1  # No tile helps a product with a vector, as in a regression on a few features.
    return 0.75 if min(equation.outputs[0].shape[-2:], default=0) < _TILED_SIDE else 0


def _gain_of_indexing(equation: Equation) -> int:
    """Rows that data picks out of a table are better off whole, if they are wide."""
    table, is_gather = equation.inputs[0].type.shape, equation.primitive.name == "gather"
    windows = (equation.outputs[0] if is_gather else equation.inputs[1]).type.shape
    batch, window = windows[: -len(table)], windows[-len(table) :]
    lanes = lane_axis(table)
    if math.prod(batch) == 1:  # One window gains only if it takes part of many cells.
        is_long = lanes is None or window[lanes] >= LONG
        return int(is_long and cell_size(table) != cell_size(windows))
    row = math.prod(window if lanes is None else window[lanes + 1 :])
    return -2 if row >= _WIDE_ROW else 0


def _gain_of_rows(shape: Shape) -> float:
    """Work that runs along each cell gains little if a cell fills most of a vector already."""
    return 1 if cell_size(shape) < _WIDE_ROW else 0.25


def _gain_of_reduction(shape: Shape, axes: Sequence[int]) -> float:
    """A sum within cells gains, unless it leaves whole vectors of each, as pooling may."""
    lanes = lane_axis(shape)
    if lanes is None or max(axes, default=0) <= lanes:
        return _gain_of_rows(shape)
    left = math.prod(shape[axis] for axis in range(lanes + 1, len(shape)) if axis not in axes)
    return 2 if left % _TILED_SIDE else 0


def _gain(equation: Equation) -> float:
    """What turning gains for each element, roughly in passes. Negative if the work needs rows."""
    name, inputs = equation.primitive.name, [atom.type for atom in equation.inputs]
    if name in _MOVERS:
        return 1
    if name == "transpose":
        return _gain_of_rows(inputs[0].shape)
    if name == "reduce":
        return _gain_of_reduction(inputs[0].shape, equation.params["axes"])
    if name == "dot":
        return _gain_of_product(equation)
    if name in ("gather", "scatter"):
        return _gain_of_indexing(equation)
    if name in ("iota", "barrier"):
        return 0
    if name in ("slice", "reshape"):
        keeps_cell = cell_size(inputs[0].shape) == cell_size(equation.outputs[0].shape)
        return 0 if keeps_cell else 1 if name == "slice" else -1
    if name == "broadcast" or inputs and maths.supports(name, source_dtype(name, inputs)):
        result = equation.outputs[0].type
        return _gain_of_rows(result.shape) * any(1 < each.size < result.size for each in inputs)
    return -1


class Layouts:
    """The plan for all the programs that it has been shown. It turns nothing unless `wanted`."""

    def __init__(self, wanted: bool = True) -> None:
        self._wanted = wanted
        self._seen: set[Program] = set()
        self._parents: dict[Atom, Atom] = {}
        self._gains: dict[Atom, float] = defaultdict(float)  # Of each class, under its root.
        self._reads: dict[Atom, float] = defaultdict(float)  # Of each element, in work that gains.
        self._members: dict[Equation, Atom] = {}  # For the equations that take any order.
        self._in_rows: set[Atom] = set()  # The results of the others.

    def plan(self, program: Program) -> None:
        """Take in a program, with those that it holds. Its inputs and outputs lie in rows."""
        if self._wanted and program not in self._seen:
            self._plan_body(program, 1)
            for atom in _narrow({*program.inputs, *program.outputs}):
                if (
                    cell_size(atom.type.shape) >= _WIDE_ROW
                ):  # It is transposed in a pass of its own.
                    self._gains[self._root(atom)] -= 2 * atom.type.size

    def _plan_body(self, program: Program, weight: float) -> None:
        """Take in a program that runs `weight` times."""
        if program in self._seen:
            return
        self._seen.add(program)
        for equation in program.equations:
            if equation.primitive.name in ("scan", "while", "cond"):
                self._plan_holder(equation, weight)
            elif narrow := _narrow((*equation.inputs, *equation.outputs)):
                self._plan_equation(equation, narrow, weight)

    def _plan_equation(self, equation: Equation, narrow: Sequence[Atom], weight: float) -> None:
        gain, work = _gain(equation), max(atom.type.size for atom in narrow)
        if gain < 0:
            self._in_rows.update(equation.outputs)
            for atom in narrow:
                self._gains[self._root(atom)] += gain * weight * atom.type.size
            return
        self._members[equation] = narrow[0]
        self._gains[self._join(narrow)] += gain * weight * work
        if equation.primitive.name == "slice":
            work = equation.outputs[0].type.size
        for atom in narrow if equation.primitive.name != "gather" else ():
            if atom in equation.inputs and atom.type.size:
                self._reads[atom] += work / atom.type.size

    def _plan_holder(self, equation: Equation, weight: float) -> None:
        """Join the arrays of one shape that cross the border of a loop or a branch."""
        border = [*equation.inputs, *equation.outputs]
        repeats = 1 if equation.primitive.name == "cond" else _ITERATIONS
        for program in equation.programs():
            self._plan_body(program, weight * repeats)
            border += [*program.inputs, *program.outputs]
        alike: dict[Shape, list[Atom]] = defaultdict(list)
        for atom in _narrow(border):
            alike[atom.type.shape[lane_axis(atom.type.shape) :]].append(atom)
        for atoms in alike.values():
            self._join(atoms)
        loop = equation.params.get("loop")
        for atom in _narrow(loop.inputs(equation.inputs).constants if loop else ()):
            self._reads[atom] += repeats

    def _root(self, atom: Atom) -> Atom:
        parents = self._parents
        while atom in parents:
            parents[atom] = parents.get(parents[atom], parents[atom])
            atom = parents[atom]
        return atom

    def _join(self, atoms: Sequence[Atom]) -> Atom:
        root = self._root(atoms[0])
        for atom in atoms[1:]:
            if (other := self._root(atom)) is not root:
                self._parents[other] = root
                self._gains[root] += self._gains.pop(other, 0)
        return root

    def _is_turned(self, atom: Atom) -> bool:
        return self._gains.get(self._root(atom), 0) >= _LEAST_GAIN

    def turns(self, equation: Equation) -> bool:
        """Whether the narrow arrays that this equation stores have their lanes last."""
        return equation in self._members and self._is_turned(self._members[equation])

    def repays_turning(self, atom: Atom) -> bool:
        """Whether an array that arrives in rows is read often enough to be copied first."""
        if atom not in self._reads or not self._is_turned(atom):
            return False
        # A few shuffles pick the components out of short rows. Wide ones would be gathered.
        return self._reads[atom] > (2.5 if cell_size(atom.type.shape) < _WIDE_ROW else 0.75)

    def order(self, atom: Atom) -> Order:
        shape = atom.type.shape
        turned = self._is_turned(atom) and atom not in self._in_rows
        return lanes_last(shape) if turned else tuple(range(len(shape)))
