"""Recognises a product in a kernel, and finds the register tile that takes the fewest cycles.

The estimates assume two multiply-adds and two loads in a cycle, and a latency of four.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from sunsu.engine.base.dtypes import BF16, F16, I16, I32, KINDS, DType
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Axis, Op, extent_of, power_of_two_above
from sunsu.engine.compiler.ir.products import (
    SHORT_TILE,
    SMALLEST_TILED,
    Factor,
    Form,
    Tile,
    factor_of,
)
from sunsu.engine.compiler.ir.statements import Kernel
from sunsu.engine.compiler.target import Target

_INLINE = 8192  # Multiplications in one matrix, below which a call costs too much.
_TALLEST = 8  # Each row takes a general register for its address.
_HOISTED = 8  # How many times over a copy is assumed to serve, if it is made before a loop.
_APART = 1.1  # How much slower a tile is taken to be if its rows are not neighbours.
_STREAMED_BYTES = 256 << 10  # Of a matrix that a vector should meet row by row.

# Cycles for each element that is moved.
_TRANSPOSED, _GATHERED, _SCATTERED, _SUMMED_ACROSS = 0.35, 1.5, 3.0, 3.0


class Circumstances(NamedTuple):
    """What is known of a product's factors beyond its own kernel."""

    factors: tuple[Factor, Factor]
    fixed: Collection[Factor]  # Those that can be copied before a loop.
    filled: Mapping[Axis, float]  # For axes that move windows over padding, the share that is not.


class Candidate(NamedTuple):
    cycles: float
    form: Form


def factors_of(kernel: Kernel) -> tuple[Factor, Factor] | None:
    """The two factors, if the kernel is nothing but a sum of products that is worth tiling."""
    if not kernel.reduce_axes or kernel.schedule or kernel.size < SMALLEST_TILED:
        return None
    (store, *others), term = kernel.stores, kernel.stores[0].value
    if others or store.combine != "add" or store.mask or kernel.ordered:
        return None
    if not isinstance(term, Op) or term.name != "multiply" or term.dtype in (F16, BF16):
        return None
    left, right = map(factor_of, term.operands)
    is_number = KINDS[term.dtype] in "iufc" and term.dtype.itemsize >= 4
    return (left, right) if left and right and is_number else None


def multiplies_pairs(left: Factor, right: Factor) -> bool:
    """Whether both factors fit 16 bits, so that one instruction adds two products to each lane."""
    ends = [(factor.dtypes[0], factor.dtypes[1:]) for factor in (left, right)]
    return all(
        later == (I32,) and KINDS[stored] in "iu" and (stored.itemsize == 1 or stored == I16)
        for stored, later in ends
    )


class _Forms:
    """The forms in which one factor is the left and the other the right."""

    def __init__(
        self, kernel: Kernel, left: Factor, right: Factor, known: Circumstances, target: Target
    ) -> None:
        self.kernel, self.left, self.right, self.known = kernel, left, right, known
        self.dtype: DType = left.dtypes[-1]
        self.parts = 2 if KINDS[self.dtype] == "c" else 1
        self.lanes = target.vector_bytes // self.dtype.itemsize
        is_fused = target.has_fma and KINDS[self.dtype] in "fc"
        self.registers = target.vector_registers - (not is_fused)
        self.summed = [axis for axis in kernel.axes if axis in kernel.reduce_axes]
        self.terms = extent_of(self.summed)
        self.results = kernel.size // self.terms
        self.rows, self.columns = (
            [a for a in kernel.axes if a in own.load.axes - other.load.axes - kernel.reduce_axes]
            for own, other in ((left, right), (right, left))
        )
        self.nothing = ex.axis(len(kernel.axes), 1)
        self.row = min([self._innermost(self.rows), *self.rows], key=self._waste)

    def _innermost(self, axes: list[Axis]) -> Axis:
        """The last of these axes, unless it is short and another is longer."""
        return max(axes[::-1], key=lambda axis: min(axis.extent, 6), default=self.nothing)

    def _waste(self, row: Axis) -> float:
        """The work with this axis for the rows of a tile, over the least that is needed.

        A tile has an even height, and cannot skip the padding that only some of its rows meet.
        """
        ragged = max(row.extent + row.extent % 2, SHORT_TILE) / row.extent
        padding = 1 + (1 - self.known.filled.get(row, 1)) / 2
        return ragged * padding * (1 if row is self._innermost(self.rows) else _APART)

    def _moving(self, factor: Factor, each: float) -> float:
        uses = _HOISTED if factor in self.known.fixed else 1
        return extent_of(factor.load.axes) * self.parts * each / uses

    def _form(self, column: Axis, summed: list[Axis], tile: Tile) -> Form:
        is_inline = self.row.extent * column.extent * self.terms < _INLINE or self.terms < 8
        return Form(self.left, self.right, self.row, column, tuple(summed), tile, is_inline)

    def _tiles(self, form: Form) -> float:
        """How many tiles cover the whole result."""
        rows, (height, width, *_) = self.row.extent, form.tile
        unit = math.gcd(height, SHORT_TILE) if allows_short_tiles(form) else height
        covered = -(-rows // unit) * unit / height * -(-form.column.extent // width)
        return covered * self.results / (rows * form.column.extent)

    def with_lanes_on_columns(self) -> Iterator[Candidate]:
        summed = sorted(self.summed, key=lambda a: (a.extent >= 4, -abs(self.left.stride(a))))
        for column in self.columns:
            is_consecutive = ex.stride_of(self.kernel.stores[0].index, column) == 1
            moves = 0 if is_consecutive else self.results * _SCATTERED
            if self.right.stride(column) != 1:
                runs = self.right.stride(summed[-1]) == 1
                moves += self._moving(self.right, _TRANSPOSED if runs else _GATHERED)
            elif not is_consecutive and column.extent < self.lanes:
                continue
            lanes = min(self.lanes, power_of_two_above(column.extent))
            for vectors in (1, 2, 3, 4, 8):
                room = max((self.registers - 1 - vectors) // (vectors * self.parts), 1)
                tallest = min(room, _TALLEST, self.row.extent)
                for height in dict.fromkeys([tallest, min(tallest, SHORT_TILE)]):
                    width = min(vectors * lanes, column.extent)
                    form = self._form(column, summed, Tile(height, width, lanes))
                    scalars = height * self.parts
                    step = max(scalars * vectors, 8, scalars + 2 * vectors) / 2
                    step += 0.25 * vectors + 0.1 * scalars + 0.25
                    each = self.terms * step + 2 * height * vectors
                    yield Candidate(self._tiles(form) * each + moves, form)
                if vectors * lanes >= column.extent:
                    break

    def with_lanes_on_the_sum(self) -> Iterator[Candidate]:
        left, right, column = self.left, self.right, self._innermost(self.columns)
        pairs = multiplies_pairs(left, right)
        lanes = self.lanes * (1 + pairs)
        along = max(self.summed, key=lambda a: (a.extent >= lanes, left.stride(a) == 1))
        if along.extent < lanes or extent_of(left.load.axes) < extent_of(right.load.axes):
            return  # The larger factor is the left, which passes through the cache only once.
        summed = [*(axis for axis in self.summed if axis is not along), along]
        moves = sum(self._moving(f, _TRANSPOSED) for f in (left, right) if f.stride(along) != 1)
        count = self.terms // along.extent * -(-along.extent // lanes)
        heights, widths = (range(1, min(a.extent, 6) + 1) for a in (self.row, column))
        for height, width in itertools.product(heights, widths):
            sums = height * width * self.parts
            if sums + min(height, width * self.parts) + 2 * self.parts - 1 <= self.registers:
                form = self._form(column, summed, Tile(height, width, lanes, along_sum=True))
                loads = height + width * self.parts
                step = max(sums, 8, loads) / 2 + (0.35 if pairs else 0.25) * loads + 0.25
                each = count * step + sums * _SUMMED_ACROSS + 20
                yield Candidate(self._tiles(form) * each + moves, form)


def allows_short_tiles(form: Form) -> bool:
    tile = form.tile
    return tile.height in (6, 8) and not (tile.along_sum or form.is_inline)


def _gains_with_vector(kernel: Kernel, factors: tuple[Factor, Factor]) -> bool:
    """An ordinary kernel multiplies a matrix by a vector well, but walks down its columns."""
    vector, matrix = sorted(factors, key=lambda factor: extent_of(factor.load.axes))
    own = matrix.load.axes - vector.load.axes
    if all(matrix.stride(axis) != 1 for axis in own):
        return multiplies_pairs(*factors)
    return extent_of(own | kernel.reduce_axes) * matrix.dtypes[0].itemsize >= _STREAMED_BYTES


def _is_worth_tiling(kernel: Kernel, factors: tuple[Factor, Factor]) -> bool:
    for axis in set(kernel.axes) - kernel.reduce_axes:
        if axis.extent >= 4 and all(factor.stride(axis) == 1 for factor in factors):
            return False  # The stack itself fills the lanes, as in a depthwise convolution.
    reused = sum(extent_of(factor.load.axes) < kernel.size for factor in factors)
    return reused == 2 or reused == 1 and _gains_with_vector(kernel, factors)


def candidates(kernel: Kernel, known: Circumstances, target: Target) -> Iterator[Candidate]:
    """Every form, or none if an ordinary kernel is as good."""
    if _is_worth_tiling(kernel, known.factors):
        for left, right in (known.factors, known.factors[::-1]):
            forms = _Forms(kernel, left, right, known, target)
            yield from forms.with_lanes_on_columns()
            yield from forms.with_lanes_on_the_sum()
