"""Cuts a product into blocks for the caches and for tasks, and decides what is packed where.

There are three ways to make tasks. A range of one axis of the result is the best, as the kernels
around can join such tasks, but each of them reads all of the right factor. If that overflows the
cache, tasks take rectangles of the result. If the result is too small for either, they share
the sum.
"""

import math
from typing import NamedTuple, TypeAlias

from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Axis, extent_of
from sunsu.engine.compiler.ir.products import (
    PACKED_ROWS,
    SHORT_TILE,
    Blocking,
    Factor,
    Form,
    block_count,
)
from sunsu.engine.compiler.ir.statements import Kernel, Schedule
from sunsu.engine.compiler.passes.products.forms import allows_short_tiles
from sunsu.engine.compiler.target import Target

_ENOUGH_TASKS = 16
_TASK_CYCLES = 180_000  # A rectangle should have this much work, to repay its packing.
_MOST_SCRATCH = 320 << 10  # Bytes, for each of a task's panels and its block of sums.
_ROWS = 48  # Of a block that packs nothing. Nearly every height of tile divides it.
_LEAST_ROWS = 2 * SHORT_TILE  # Of a task.
_REPAYING_ROWS = 24  # From so many rows on, it pays to pack a factor that could be read in place.
_STREAMS = 8  # Rows of a factor that the processor can prefetch side by side.
_LINE_BYTES, _PAGE_BYTES = 64, 4096
_PAGES = 32  # That a tile can read from, while the first table of translations holds them all.
_FAR_BYTES = 1024  # Terms so far apart crowd a cache's sets, and take a page for every few.

Divided: TypeAlias = tuple[Axis, ...]


class Cut(NamedTuple):
    blocks: Blocking
    schedule: Schedule


def _bytes(factor: Factor) -> int:
    """How much memory a factor is read from."""
    load = factor.load
    return min(extent_of(load.axes) * load.dtype.itemsize, load.buffer.nbytes)


def _multiple(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def _evenly(extent: int, most: int, unit: int = 1) -> int:
    """The length of the fewest similar blocks that are no longer than about `most`."""
    count = -(-extent // max(most, unit))
    return extent if count == 1 else _multiple(-(-extent // count), unit)


class _Cutter:
    def __init__(
        self, kernel: Kernel, form: Form, cycles: float, target: Target, is_fixed: bool
    ) -> None:
        self.kernel, self.form, self.target, self.is_fixed = kernel, form, target, is_fixed
        self.tile, self.size = form.tile, form.dtype.itemsize
        self.terms = extent_of(form.summed)
        self.cycles = int(max(cycles * 0.85, (_bytes(form.left) + _bytes(form.right)) / 16))
        self.tasks = min(max(self.cycles // _TASK_CYCLES, 1), _ENOUGH_TASKS)
        others = [a for a in kernel.axes if a not in (form.row, form.column, *form.summed)]
        self.stack = [axis for axis in others if axis in form.right.load.axes]
        self.more_rows = [axis for axis in others if axis not in self.stack]
        self.reuse = form.row.extent * extent_of(self.more_rows)
        self.footprint = self.terms * form.column.extent * self.size  # Of one right matrix.
        self.room = min(target.l2_bytes // 2, _MOST_SCRATCH)
        self.packs = self._wants_panels()
        is_large = self.footprint > self.room and form.column.extent > 2 * form.tile.width
        is_direct = not (self.packs or form.tile.along_sum)
        # Whether the right factor passes through once, so that it should be read row by row.
        self.streams = is_large and is_direct and self.reuse < _REPAYING_ROWS

    def _wants_panels(self) -> bool:
        right, column = self.form.right, self.form.column
        if self.tile.along_sum:
            return False
        if right.stride(column) != 1:
            return True
        if self.reuse < _REPAYING_ROWS:
            return False
        sprawls = abs(right.stride(self.form.summed[-1])) > 2 * self.tile.width
        return len(right.dtypes) > 1 or sprawls and self.footprint >= self.room // 2

    def _is_symmetric(self) -> bool:
        """Whether the result equals its transpose, and is large enough for that to matter."""
        left, right, row, column, *_ = self.form
        if row.extent != column.extent or row.extent < 64 or self.terms < 64 or self.tile.along_sum:
            return False
        return ex.substitute(left.expr, {row: column}) is right.expr

    def _stretches(self) -> dict[Axis, int]:
        """The lengths along the summed axes, so that a tile's rows stay in the first cache."""
        most = self.target.l1_bytes // 16 // self.size
        lengths: dict[Axis, int] = {}
        is_tall = self.form.row.extent >= _REPAYING_ROWS
        if self.tile.along_sum:
            most = self.room // (self.size * min(self.form.column.extent, 16))
        elif self.streams:
            most = _STREAMS * (1 if self.reuse <= self.tile.height else 2)
        elif self._packs_left():
            most = self.target.l1_bytes // (2 * PACKED_ROWS * self.size)
        elif self._is_left_transposed():
            most = _PAGES * _PAGE_BYTES // min(max(self._left_step(), _FAR_BYTES), _PAGE_BYTES)
        elif self.footprint <= self.room or not (is_tall or self._packs_in_tasks()):
            most *= 4
        for axis in reversed(self.form.summed):
            unit = self.tile.lanes if self.tile.along_sum and not lengths else 1
            lengths[axis] = _evenly(axis.extent, most + most // 4, unit)
            most = most // axis.extent if lengths[axis] == axis.extent else 0
        return dict(reversed(lengths.items()))

    def _left_step(self) -> int:
        """The bytes from one term of the left factor to the next."""
        return abs(self.form.left.stride(self.form.summed[-1])) * self.form.left.dtypes[0].itemsize

    def _is_left_transposed(self) -> bool:
        is_far = self._left_step() >= 2 * _LINE_BYTES
        return is_far and self.form.left.stride(self.form.row) == 1 and not self.tile.along_sum

    def _packs_left(self) -> bool:
        """Whether a transposed left factor has terms so far apart that a copy pays."""
        _, _, row, column, summed, tile, *_ = self.form
        step = self._left_step()
        if not self._is_left_transposed() or step < _FAR_BYTES or summed[-1].extent < 64:
            return False
        # The blocks of a triangle are small, so only terms that evict each other are worth it.
        is_reused = column.extent >= 4 * tile.width and row.extent >= PACKED_ROWS
        return is_reused and not (step % _FAR_BYTES and self._is_symmetric())

    def _packs_in_tasks(self) -> bool:
        is_reused = self.more_rows and self.form.row.extent < 4 * _REPAYING_ROWS
        return self.packs and not (self.is_fixed or is_reused)

    def _axes_of_result(self) -> Divided:
        """Axes whose ranges make enough tasks, which repeat no great reading.

        They are the outermost of the largest array, of which each task then has one part.
        """
        form, total, wanted = self.form, self.kernel.stores[0], max(self.tasks, 4)
        axes = [*self.stack, *self.more_rows, form.row]
        if self.footprint > self.room and self.reuse > 1:
            axes = self.stack
        index = (form.left.load if _bytes(form.left) > total.buffer.nbytes else total).index
        outer: Divided = ()
        for axis in sorted(axes, key=lambda axis: -abs(ex.stride_of(index, axis) or 0)):
            is_row = axis is form.row
            # A panel of rows reaches back, which it must not do into another matrix.
            found = (axis,) if is_row and self._packs_left() else (*outer, axis)
            if extent_of(found) >= wanted * (_LEAST_ROWS if is_row else 1):
                return found
            outer = outer if is_row else found
        return ()

    def _axes_of_sum(self) -> Divided:
        """Summed axes, if adding up partial results costs little beside reading the factors."""
        form, tasks = self.form, max(self.tasks, 4)
        row_bytes = form.column.extent * form.right.dtypes[0].itemsize
        if self.streams and row_bytes >= _PAGE_BYTES * tasks:
            return ()
        if self._least_terms() * tasks > self.terms or form.row.extent >= 2 * _ROWS * tasks:
            return ()
        ends = range(1, len(form.summed) + 1)
        found = next(form.summed[:end] for end in ends if extent_of(form.summed[:end]) >= tasks)
        return found[-1:] if self.tile.along_sum and found == form.summed else found

    def _sharing_moves_less(self) -> bool:
        """Whether partial results are less to move than the factors that rectangles read again.

        It is asked of `x.T @ y`, whose terms are rows that earlier tasks divided in the same way.
        So rectangles count for more, as they would read from the caches of other cores.
        """
        if self.form.left.stride(self.form.row) != 1:
            return False
        tasks, result = max(self.tasks, 4), self.kernel.stores[0].buffer.nbytes
        matrices, factors = extent_of(self.stack), _bytes(self.form.left) + _bytes(self.form.right)
        sides = 2 * math.sqrt(max(tasks // matrices, 1) * matrices * result * self.size)
        is_small = result <= self.room and self.terms >= 64 * tasks
        return is_small and factors + 3 * tasks * result < 1.5 * sides * self.terms

    def _least_terms(self) -> int:
        rows, columns = self.reuse, self.form.column.extent
        least = max(8 * rows * columns // (rows + columns), 64 if self.streams else 256)
        return min(least, self.terms // max(self.tasks, 4)) if self._sharing_moves_less() else least

    def _divided(self) -> Divided:
        """The axes that tasks divide, or none if they take rectangles."""
        if self._sharing_moves_less() and (axes := self._axes_of_sum()):
            return axes
        return () if self._is_symmetric() else self._axes_of_result() or self._axes_of_sum()

    def _rectangle(self, rows: int, columns: int) -> tuple[int, int]:
        """Shrink a block until there are enough. A row costs half as much as a column to fetch."""
        height, length, width = self.form.row.extent, self.form.column.extent, self.tile.width
        down = ex.power_of_two_above(-(-height // rows))
        across = ex.power_of_two_above(-(-length // columns))
        unit, tallness = (PACKED_ROWS, 1) if self._packs_left() else (self.tile.height, 4)
        tasks = max(self.tasks, 2 * (self.cycles > _TASK_CYCLES // 4))
        while down * across * extent_of([*self.stack, *self.more_rows]) < tasks:
            rows, columns = height // down, length // across
            if columns >= 2 * width and (rows <= tallness * columns or rows < 2 * unit):
                across *= 2
            elif rows >= 2 * unit:
                down *= 2
            else:
                break
        return _evenly(height, -(-height // down), unit), _evenly(
            length, -(-length // across), width
        )

    def _square(self, most: int) -> int:
        """The side of the blocks of a symmetric result, of which a triangle makes enough tasks."""
        wanted, extent = math.isqrt(2 * self.tasks // extent_of(self.stack)), self.form.row.extent
        most = min(most, math.isqrt(_MOST_SCRATCH // self.size), -(-extent // max(wanted, 1)))
        unit = math.lcm(self.tile.width, PACKED_ROWS if self._packs_left() else 2)
        return _evenly(extent, most, unit)

    def _sides(self, split: Axis | None, depth: int, packs_right: bool) -> tuple[int, int]:
        """The rows and columns of a block, whose right factor with `depth` terms stays in cache."""
        form, most = self.form, self.room // (depth * self.size)
        if self.streams:  # Then it is the sums that should stay.
            most = self.target.l1_bytes // (2 * self.size * form.row.extent)
        most = min(most, _MOST_SCRATCH // (_ROWS * self.size))
        columns = _evenly(form.column.extent, most, self.tile.width)
        rows = max(_MOST_SCRATCH // (columns * self.size), 1)
        if self._is_symmetric():
            side = self._square(columns) if split is None else form.row.extent
            return side, side
        if split is None:
            return self._rectangle(rows, columns)
        return _evenly(form.row.extent, rows if packs_right else _ROWS, _ROWS), columns

    def _wants_short_tiles(self, split: Axis | None, rows: int) -> bool:
        """Whether tall tiles alone would waste enough to justify the code of a second height."""
        row, is_shared = self.form.row, self.cycles > _TASK_CYCLES // 6
        waste = max(-each % self.tile.height / each for each in (row.extent, rows))
        is_ragged = waste > 0.04 or self._packs_left() or split is row and is_shared
        return allows_short_tiles(self.form) and is_ragged

    def cut(self) -> Cut:
        form, stretches, is_symmetric = self.form, self._stretches(), self._is_symmetric()
        divided = self._divided()
        outer, split = divided[:-1], divided[-1] if divided else None
        stretches |= {axis: 1 for axis in outer if axis in stretches}
        is_own = split is None or split in form.summed or split in self.stack and not self.more_rows
        packs_right = is_own and self._packs_in_tasks()
        depth = math.prod(stretches.values()) if packs_right or not self.more_rows else self.terms
        rows, columns = self._sides(split, depth, packs_right)
        lengths = dict.fromkeys(self.stack, 1) | {form.column: columns}
        lengths |= dict.fromkeys(self.more_rows, 1) | {form.row: rows} | stretches
        blocks = Blocking(
            lengths,
            is_numbered=split is None,
            is_symmetric=is_symmetric,
            packs_left=self._packs_left(),
            packs_right=packs_right,
            has_panels=self.packs and not packs_right,
            has_short_tiles=self._wants_short_tiles(split, rows),
        )
        return Cut(blocks, self._schedule(blocks, outer, split))

    def _schedule(self, blocks: Blocking, outer: Divided, split: Axis | None) -> Schedule:
        """What the passes that make tasks need to know."""
        form, tile, grain, least, overlaps = self.form, self.tile, 1, 1, False
        if split is None:
            split = ex.axis(len(self.kernel.axes) + 1, self._count(blocks))
        elif split is form.row:
            grain = math.gcd(tile.height, SHORT_TILE) if allows_short_tiles(form) else tile.height
            grain, overlaps = (PACKED_ROWS, True) if blocks.packs_left else (grain, False)
            rows = extent_of([*outer, split])
            least = max(_LEAST_ROWS, min(self.footprint >> 14, rows // _ENOUGH_TASKS))
        elif split in form.summed:
            overlaps = tile.along_sum and split is form.summed[-1]
            grain = tile.lanes if overlaps else 1
            least = -(-self._least_terms() * extent_of([*outer, split]) // self.terms)
        return Schedule(
            self.kernel.axes,
            width=tile.lanes if tile.along_sum else tile.width,
            tile=(split, grain),
            overlaps=overlaps,
            split=split,
            outer=outer,
            least_rows=least,
            cycles=self.cycles,
        )

    def _count(self, blocks: Blocking) -> int:
        row, column, tile = self.form.row, self.form.column, self.tile
        least = 1 if tile.along_sum else tile.width
        across = block_count(column.extent, blocks.lengths[column], least)
        down = block_count(row.extent, blocks.lengths[row], 1)
        each = across * (across + 1) // 2 if blocks.is_symmetric else across * down
        return each * extent_of([*self.stack, *self.more_rows])


def cut(kernel: Kernel, form: Form, cycles: float, target: Target, is_fixed: bool) -> Cut:
    """`is_fixed` says that the right factor can be packed once, before a loop."""
    return _Cutter(kernel, form, cycles, target, is_fixed).cut()
