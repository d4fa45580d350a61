"""Real tridiagonal systems, by elimination with the row exchanges of LAPACK's gtsv.

Each step waits for the one before, so the lanes go across the right-hand sides, or the stack.
"""

import math
from typing import NamedTuple

from sunsu.engine.base.dtypes import BOOL
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg.blocks import Tiling
from sunsu.engine.compiler.cpu.routines.linalg.rotations import size_of
from sunsu.engine.compiler.cpu.routines.linalg.stacks import (
    Job,
    Matrix,
    contents,
    copied,
    lanes_for,
    result_view,
)
from sunsu.engine.compiler.lowering.state import Lazy, Lowering
from sunsu.engine.core import ArrayType

_LONGEST_ACROSS_STACK = 8192  # Rows. A vector for each must fit a thread's workspace.


class _Factors(NamedTuple):
    """For each row: how the next was eliminated, and its three entries in U."""

    exchanged: Matrix
    multiplier: Matrix
    inverse: Matrix  # Of the pivot.
    first: Matrix
    second: Matrix

    @staticmethod
    def of(table: Matrix) -> "_Factors":
        return _Factors(*(table.corner(0, k) for k in range(len(_Factors._fields))))


def tridiagonal_solve(lowering: Lowering, bands: Lazy, b: Lazy) -> Lazy:
    batch, (size, columns) = b.shape[:-2], b.shape[-2:]
    tiling = Tiling.of(lowering.target, b.dtype)
    is_wide = 2 * columns >= tiling.width or lanes_for(lowering, b) < min(columns, 4)
    lanes = 1 if is_wide or size > _LONGEST_ACROSS_STACK else lanes_for(lowering, b)
    table = result_view(
        ArrayType((*batch, size, len(_Factors._fields)), b.dtype), len(batch), lanes
    )

    def factorise(f: Function, _: Value, source: Matrix, target: Matrix) -> None:
        _factorise(f, source, _Factors.of(target), size)

    def solve_strip(f: Function, task: Value, factors: Matrix, x: Matrix) -> None:
        strip = x.corner(0, task * tiling.width).wide(tiling.width)
        _substitute(f, _Factors.of(factors), strip, strip, strip, size)

    def solve_column(f: Function, j: Value, factors: Matrix, side: Matrix, x: Matrix) -> None:
        between = Matrix.scratch(f, b.dtype, lanes, size) if lanes > 1 else x.corner(0, j)
        _substitute(f, _Factors.of(factors), side.corner(0, j), between, x.corner(0, j), size)

    name, cycles = "tridiagonal_solve", 25 * size // lanes
    Job(name, batch, [lowering.view(bands)], [table], cycles, lanes).run(lowering, factorise)
    if is_wide:
        x, strips = copied(lowering, b, tiling.pitch(columns)), -(-columns // tiling.width)
        Job(name, batch, [table], [x], cycles * strips).run(lowering, solve_strip, strips)
    else:
        x = result_view(ArrayType(b.shape, b.dtype), len(batch), lanes)
        job = Job(name, batch, [table, lowering.view(b)], [x], cycles * columns, lanes)
        job.run(lowering, solve_column, columns)
    return contents(x)


def _factorise(f: Function, bands: Matrix, factors: _Factors, size: int) -> None:
    """A zero pivot makes the last inverse NaN, and through it the whole solution."""
    diagonal, beside = Variable(bands[0, 1]), Variable(bands[0, 2])
    is_singular = Variable(f.constant(False, BOOL, bands.lanes))
    with f.loop(0, size - 1) as i:
        upper = diagonal.get(), beside.get(), f.constant(0, bands.dtype)
        lower = bands[i + 1, 0], bands[i + 1, 1], f.select(i < size - 2, bands[i + 1, 2], 0)
        exchanges = size_of(upper[0]) < size_of(lower[0])
        kept = [f.select(exchanges, y, x) for x, y in zip(upper, lower)]
        other = [f.select(exchanges, x, y) for x, y in zip(upper, lower)]
        is_singular.set(is_singular.get() | kept[0].eq(0))
        multiplier = other[0] / kept[0]
        diagonal.set(f.multiply_add(-multiplier, kept[1], other[1]))
        beside.set(f.multiply_add(-multiplier, kept[2], other[2]))
        row = exchanges.cast(bands.dtype), multiplier, 1 / kept[0], kept[1], kept[2]
        for column, entry in zip(factors, row):
            column[i] = entry
    failed = is_singular.get() | diagonal.get().eq(0)
    factors.inverse[size - 1] = f.select(failed, math.nan, 1 / diagonal.get())


def _substitute(
    f: Function, factors: _Factors, side: Matrix, between: Matrix, x: Matrix, size: int
) -> None:
    pending = Variable(side[0])
    with f.loop(0, size - 1) as i:
        exchanges, upper, lower = factors.exchanged[i].ne(0), pending.get(), side[i + 1]
        between[i] = kept = f.select(exchanges, lower, upper)
        pending.set(f.multiply_add(-factors.multiplier[i], kept, f.select(exchanges, upper, lower)))
    x[size - 1] = last = pending.get() * factors.inverse[size - 1]
    near, far = Variable(last), Variable(f.constant(0, x.dtype, x.lanes))
    with f.loop(1, size) as back:
        i = size - 1 - back
        rest = f.multiply_add(-factors.second[i], far.get(), between[i])
        x[i] = solved = f.multiply_add(-factors.first[i], near.get(), rest) * factors.inverse[i]
        far.set(near.get())
        near.set(solved)
