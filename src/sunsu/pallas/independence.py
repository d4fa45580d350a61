"""Finds the leading axes of a grid along which no point needs what another has left.

Each position along those writes a *slab* of every output, which no other touches. The slabs are
then the results of a map, whose steps the compiler gives to different threads.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sunsu.engine import core
from sunsu.engine.core import EAGER, Array, ConcreteArray, Equation, Program, Shape, use_trace
from sunsu.engine.primitives.shape import permute, reshape_to
from sunsu.pallas.blocks import INDEX, Blocking
from sunsu.pallas.specs import Element


class Slabs(NamedTuple):
    """An output, cut along `axes`, which gives its axis for each one of the grid."""

    blocking: Blocking
    axes: Mapping[int, int]

    def one(self) -> Blocking:
        """The blocks of one slab."""
        whole, cut = self.blocking, frozenset(self.axes.values())
        shape = [whole.sizes[at] if at in cut else size for at, size in enumerate(whole.shape)]
        return whole._replace(shape=tuple(shape), cut=cut)

    def joined(self, stacked: Array, grid: Shape) -> Array:
        """The padded output, from a slab for each point of `grid`."""
        slab, place = stacked.shape[1:], {own: at for at, own in self.axes.items()}
        order = [at for at in range(len(grid)) if at not in self.axes]
        for axis in range(len(slab)):
            order += [place[axis], len(grid) + axis] if axis in place else [len(grid) + axis]
        shape = [size * grid[place[at]] if at in place else size for at, size in enumerate(slab)]
        interleaved = permute(reshape_to(stacked, (*grid, *slab)), order)
        return reshape_to(interleaved, shape)


def _followers(blocking: Blocking, grid: Sequence[int | Array]) -> dict[int, int]:
    """For each axis of the grid that numbers the blocks along one axis of an array, that one."""
    found: dict[int, int] = {}

    def probe(*point: Array) -> list[Array]:
        for axis, index in enumerate(blocking.indices(point)):
            count = -(-blocking.shape[axis] // max(blocking.sizes[axis], 1))
            for at, size in enumerate(grid):
                is_number = index is point[at] and not isinstance(
                    blocking.dimensions[axis], Element
                )
                if is_number and isinstance(size, int) and size == count:
                    found[at] = axis
        return []

    core.stage(probe, [INDEX] * len(grid))
    return found


def slabs_of(
    outputs: Sequence[Blocking], grid: Sequence[int | Array], may_cut: bool
) -> tuple[Shape, list[Slabs]]:
    """The sizes of the leading axes of `grid` that cut every output, and how they cut each."""
    followers = [_followers(blocking, grid) for blocking in outputs]
    static = itertools.takewhile(lambda size: isinstance(size, int), grid)
    sizes: list[int] = []
    for at, size in enumerate(map(int, static)):
        if size != 1 and not all(at in each for each in followers):
            break
        sizes.append(size)
    if math.prod(sizes) < 2 or not may_cut:
        sizes = []
    axes = ({at: axis for at, axis in each.items() if at < len(sizes)} for each in followers)
    return tuple(sizes), list(map(Slabs, outputs, axes))


def folded(program: Program, args: Sequence[Array]) -> list[Array]:
    """Apply a program. Known scalars are computed at once, and choose among its branches."""

    def apply(equation: Equation, operands: list[Array]) -> list[Array]:
        known = [type(each) is ConcreteArray for each in operands]
        if equation.primitive.name == "cond" and known[0]:
            return folded(equation.params["choice"].chosen(int(operands[0])), operands[1:])
        is_cheap = not (equation.primitive.holds_programs or any(x.ndim for x in equation.outputs))
        if all(known) and is_cheap and not equation.effects:
            with use_trace(EAGER):
                return equation.apply(operands)
        return equation.apply(operands)

    return program.interpret(args, apply, core.as_array)
