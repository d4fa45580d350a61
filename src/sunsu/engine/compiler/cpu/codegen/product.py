"""Code for one product: loops over its blocks, which pack, multiply and finish each in turn."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sunsu.engine.base.dtypes import I32, I64
from sunsu.engine.compiler.cpu.codegen import access, blocks
from sunsu.engine.compiler.cpu.codegen.access import Position
from sunsu.engine.compiler.cpu.codegen.blocks import (
    Level,
    Number,
    larger,
    quotient,
    smaller,
    steps,
    weighted_sum,
)
from sunsu.engine.compiler.cpu.codegen.builder import Value
from sunsu.engine.compiler.cpu.codegen.expressions import Evaluator, Point
from sunsu.engine.compiler.cpu.codegen.kernel import Poll
from sunsu.engine.compiler.cpu.codegen.panels import (
    PANELS_AT_ONCE,
    Panels,
    Terms,
    pack,
    panel_steps,
)
from sunsu.engine.compiler.cpu.codegen.polling import return_if_stopped
from sunsu.engine.compiler.cpu.codegen.rows import Rows, runs
from sunsu.engine.compiler.cpu.codegen.tiles import Block, Multiplier, multiply_block
from sunsu.engine.compiler.cpu.maths.formats import Element
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Axis, Load
from sunsu.engine.compiler.ir.products import PACKED_ROWS, SHORT_TILE, Clip, Product, block_count
from sunsu.engine.compiler.ir.statements import Store

_LONG_CHAIN = 24  # Instructions beyond which the later stores take two vectors at once.


class _Span(NamedTuple):
    start: Number
    length: Number


class _Sums(NamedTuple):
    """Where a block of the result is added up."""

    pointer: Value
    row: int
    column: int


class _ProductWriter:
    def __init__(
        self, evaluator: Evaluator, product: Product, rows: Rows | None, poll: Poll | None
    ) -> None:
        assert product.schedule is not None
        self.evaluator, self.function, self.poll = evaluator, evaluator.function, poll
        self.product, self.form, self.cuts = product, product.form, product.cuts
        self.schedule, self.split, self.rows = product.schedule, product.schedule.split, rows
        self.spans: dict[Axis, _Span] = {}  # Of the current block.
        self.kept = [axis for axis in self.cuts.lengths if axis not in self.form.summed]
        self.depth = math.prod(self.cuts.lengths[axis] for axis in self.form.summed)

    def write(self) -> None:
        with self._numbered() if self.cuts.is_numbered else self._blocks(self.kept):
            sums, stores = self._destination()
            with self._blocks(self.form.summed) as earlier:
                if self.poll is not None:
                    return_if_stopped(self.function, self.poll.context)
                self._stretch(sums, earlier)
            if stores:
                self._finish(sums, stores)

    # Blocks

    def _range(self, axis: Axis) -> tuple[Number, Number]:
        f = self.function
        begin, end = self.rows[:2] if self.rows and axis is self.split else (0, axis.extent)
        for clip in (each for each in self.cuts.clips if each.axis is axis):
            low, high = self._limits(clip)
            begin = f.index(smaller(f, larger(f, begin, low), end - 1))  # No loop may be empty.
            end = larger(f, smaller(f, end, high), begin + 1)
        return begin, end

    def _limits(self, clip: Clip) -> list[Number]:
        spans = [(self.spans[axis], stride) for axis, stride in clip.kept]
        least = weighted_sum(*((span.start, stride) for span, stride in spans))
        most = weighted_sum((least, 1), *((span.length - 1, stride) for span, stride in spans))
        rests = (larger(self.function, each, 0) for each in (clip.start - most, clip.stop - least))
        return [quotient(rest + (clip.stride - 1), clip.stride) for rest in rests]

    def _least(self, axis: Axis) -> int:
        """The least length of a block. A tile's last vector must not reach back out of it."""
        form = self.form
        is_wide = axis is form.column or axis is form.row and self.cuts.is_symmetric
        return form.tile.width if is_wide and not form.tile.along_sum else 1

    def _longest(self, axis: Axis) -> int:
        length = self.cuts.lengths[axis]
        rest = axis.extent % length
        return min(length + rest if rest < self._least(axis) else length, axis.extent)

    def _span(self, axis: Axis, start: Number) -> _Span:
        length, (begin, end) = self.cuts.lengths[axis], self._range(axis)
        if length == 1 or end == axis.extent and not axis.extent % length:
            return _Span(start, length)
        if length >= axis.extent:
            return _Span(start, end - begin)
        rest = end - start
        if isinstance(rest, int):
            return _Span(start, rest)
        return _Span(start, self.function.select(rest < length + self._least(axis), rest, length))

    @contextlib.contextmanager
    def _blocks(self, axes: Sequence[Axis]) -> Iterator[Number]:
        """Loops over the blocks along these axes. Yields a number that is zero for the first."""
        moved: list[Number] = []
        with contextlib.ExitStack() as stack:
            if self.rows and self.schedule.outer and self.split in axes:
                places, self.rows, earlier = stack.enter_context(runs(self.schedule, self.rows))
                self.spans |= {axis: _Span(place, 1) for axis, place in places.items()}
                axes, moved = [axis for axis in axes if axis not in places], [earlier]
            for axis in axes:
                length, (start, end) = self.cuts.lengths[axis], self._range(axis)
                if length < axis.extent:
                    stop = end if self._least(axis) == 1 else end - (self._least(axis) - 1)
                    first = start
                    start = stack.enter_context(steps(self.function, first, stop, length))
                    moved += [weighted_sum((start, 1), (first, -1))] * (axis in self.form.summed)
                self.spans[axis] = self._span(axis, start)
            yield weighted_sum(*((each, 1) for each in moved))

    @contextlib.contextmanager
    def _numbered(self) -> Iterator[None]:
        """Go through a task's blocks, whose numbers count along the loops of the plan."""
        assert self.split is not None
        f, lengths, square = self.function, self.cuts.lengths, (self.form.row, self.form.column)
        counts = {a: block_count(a.extent, lengths[a], self._least(a)) for a in self.kept}
        with f.loop(*self._range(self.split), entered=True) as number:
            if self.cuts.is_symmetric:
                pairs = [(i, j) for i in range(counts[square[0]]) for j in range(i + 1)]
                pairs.sort(key=lambda pair: pair[0] == pair[1])  # The quick ones go last.
                for axis, numbers in zip(square, zip(*pairs)):
                    table = f.module.table(f, [n * lengths[axis] for n in numbers], I64)
                    start = f.load(table.offset(number % len(pairs), I64), I64)
                    self.spans[axis] = self._span(axis, start)
                    del counts[axis]
                number /= len(pairs)
            for axis, count in reversed(counts.items()):
                first = number % count * lengths[axis] if count > 1 else 0
                self.spans[axis], number = self._span(axis, first), number / count
            yield

    def _corner(self, place: Load | Store) -> Value:
        """The address of an access at the start of the current block."""
        axes = [axis for axis in self.spans if axis in place.index.axes]
        origin = ex.substitute(place.index, dict.fromkeys(axes, ex.index(())))
        terms = [(self.spans[a].start, ex.stride_of(place.index, a) or 0) for a in axes]
        with self.evaluator.scope():
            first = self.evaluator.value(origin, Point()).cast(I64)
        offset = weighted_sum((first if first.number is None else first.number, 1), *terms)
        return self.evaluator.address(place.buffer).offset(offset, place.buffer.dtype)

    def _scratch(self, elements: int) -> Value:
        return self.function.scratch(elements * self.form.dtype.itemsize)

    def _destination(self) -> tuple[_Sums, list[Store]]:
        """Where to add up a block, and the stores that are left to make when it is complete."""
        row, column, (total, *later) = self.form.row, self.form.column, self.product.stores
        strides = [ex.stride_of(total.index, axis) or 0 for axis in (row, column)]
        copy = total._replace(value=self.product.total)
        if self.cuts.is_symmetric:
            mirror = ex.substitute(total.index, {row: column, column: row})
            later = [copy, copy._replace(index=mirror)]
        elif total.kept and (strides[1] == 1 or self.form.tile.along_sum):
            return _Sums(self._corner(total), *strides), later
        else:
            later = [copy] * total.kept + later
        width = self._longest(column)
        return _Sums(self._scratch(self._longest(row) * width), width, 1), later

    # One stretch of the sum

    def _stretch(self, sums: _Sums, earlier: Number) -> None:
        f, form, cuts, spans = self.function, self.form, self.cuts, self.spans
        left, right = form.left, form.right
        looped = [axis for axis in form.summed[:-1] if cuts.lengths[axis] > 1]
        terms = [(axis, spans[axis].length) for axis in (*looped, form.summed[-1])]
        block = Block(
            rows=spans[form.row].length,
            columns=spans[form.column].length,
            left=self._corner(left.load),
            left_row=left.stride(form.row),
            right=self._corner(right.load),
            right_column=right.stride(form.column),
            right_panel=0,
            result=sums.pointer,
            result_row=sums.row,
            result_column=sums.column,
            earlier=earlier,
        )
        strides: Sequence[Number] = [right.stride(axis) for axis, _ in terms]
        if cuts.packs_right:
            block, strides = self._with_packed_columns(block, terms)
        elif cuts.has_panels:
            block, strides = self._within_panels(block, terms)
        levels = [Level(n, left.stride(axis), step) for (axis, n), step in zip(terms, strides)]
        if cuts.packs_left:
            self._with_packed_rows(block, levels, terms)
        elif cuts.is_symmetric:
            with steps(f, 0, block.rows, 2 * form.tile.height) as top:
                self._multiply(self._strip(block, top, 2 * form.tile.height), levels)
        else:
            self._multiply(block, levels)

    def _with_packed_columns(self, block: Block, terms: Terms) -> tuple[Block, list[Number]]:
        """Pack the right factor of a block. Also gives the strides of its terms."""
        form, width = self.form, self.form.tile.width
        panels = self._scratch(-(-self._longest(form.column) // width) * width * self.depth)
        source = Panels(block.right, block.right_column, block.columns, width, panels, self.depth)
        pack(self.function, form, form.right, source, terms)
        packed = block._replace(right=panels, right_column=0, right_panel=self.depth)
        return packed, panel_steps(terms, width)

    def _within_panels(self, block: Block, terms: Terms) -> tuple[Block, list[Number]]:
        """Find a block in a right factor that was packed whole, and the strides of its terms."""
        form, depth = self.form, ex.extent_of(self.form.summed)
        whole = panel_steps([(axis, axis.extent) for axis in form.summed], form.tile.width)
        strides = dict(zip(form.summed, whole)) | {form.column: depth}
        start = weighted_sum(*((self.spans[axis].start, step) for axis, step in strides.items()))
        found = block._replace(right=block.right.offset(start, form.dtype), right_panel=depth)
        return found, [strides[axis] for axis, _ in terms]

    def _strip(self, block: Block, top: Number, height: int) -> Block:
        """Some rows of a block. Those of a symmetric result go no further than the diagonal."""
        f, form, width = self.function, self.form, self.form.tile.width
        if self.cuts.is_symmetric:
            wanted = self.spans[form.row].start + top + height - self.spans[form.column].start
            wanted = quotient(wanted + (width - 1), width) * width
            block = block._replace(columns=smaller(f, block.columns, wanted))
        rest = block.below(top, form.left.dtypes[0], form.dtype)
        return rest._replace(rows=smaller(f, rest.rows, height))

    def _with_packed_rows(self, block: Block, levels: list[Level], terms: Terms) -> None:
        f, form, most = self.function, self.form, PACKED_ROWS * PANELS_AT_ONCE
        panels = self._scratch(most * self.depth)
        strides = zip(levels, panel_steps(terms, PACKED_ROWS))
        levels = [level._replace(first=stride) for level, stride in strides]
        with steps(f, 0, block.rows, most) as first:
            rest = block.below(first, form.left.dtypes[0], form.dtype)
            rows = smaller(f, rest.rows, most)
            source = Panels(rest.left, 1, rows, PACKED_ROWS, panels, self.depth)
            pack(f, form, form.left, source, terms)
            with steps(f, 0, rows, PACKED_ROWS) as top:
                strip = self._strip(block, first + top, PACKED_ROWS)
                start = top * self.depth + (PACKED_ROWS - strip.rows)  # A last panel starts early.
                self._multiply(strip._replace(left=panels.offset(start, form.dtype)), levels)

    def _multiply(self, block: Block, levels: list[Level]) -> None:
        f, form, cuts, tile = self.function, self.form, self.cuts, self.form.tile.shared
        left = (form.dtype,) if cuts.packs_left else form.left.dtypes
        right = (form.dtype,) if cuts.packs_right else form.right.dtypes
        is_ragged = tile.along_sum and form.summed[-1].extent % tile.lanes > 0
        kind = Multiplier(tile, left, right, is_ragged, packed=form.packed)
        if form.is_inline:
            return multiply_block(f, kind, block, levels)
        if not cuts.has_short_tiles:
            return blocks.call_shared(f, multiply_block, kind, block, levels)
        tall = self._tall_rows(block.rows)
        rest = block.below(tall, left[0], form.dtype)
        short = kind._replace(tile=tile._replace(height=SHORT_TILE))
        for each, part in ((kind, block._replace(rows=tall)), (short, rest)):
            if part.rows != 0:
                with f.when(f.index(part.rows).ne(0)):
                    blocks.call_shared(f, multiply_block, each, part, levels)

    def _tall_rows(self, rows: Number) -> Number:
        """How many rows to give to tall tiles, so that few short ones cover the rest exactly."""
        f, height = self.function, self.form.tile.height
        unit = math.gcd(height, SHORT_TILE)
        units = quotient(rows + (unit - 1), unit)
        short = units * pow(SHORT_TILE // unit, -1, height // unit) % (height // unit)
        return smaller(f, rows, larger(f, units * unit - short * SHORT_TILE, 0))

    # The finished block

    def _finish(self, sums: _Sums, stores: list[Store]) -> None:
        f, form, tile = self.function, self.form, self.form.tile
        rows, columns = self.spans[form.row], self.spans[form.column]
        is_even = not (tile.width | form.column.extent) % (2 * tile.lanes)
        lanes = tile.lanes * (2 if is_even and self.product.cost > _LONG_CHAIN else 1)
        fixed = {axis: _position(self.spans[axis].start) for axis in self.kept}
        with steps(f, 0, rows.length) as row:
            fixed[form.row] = _position(rows.start + row)
            pointer = sums.pointer.offset(weighted_sum((row, sums.row)), form.dtype)

            def step(column: Number, mask: Value | None = None) -> None:
                place = _position(columns.start + column, lanes)
                total = access.read(
                    pointer, self.product.stores[0].buffer, _position(column, lanes), mask
                )
                self._store(stores, Point(fixed | {form.column: place}, (), mask), total)

            count = columns.length
            if self.cuts.is_symmetric:
                count = smaller(f, count, rows.start + row + 1 - columns.start)
            whole = count & -lanes
            if whole != 0:
                with f.loop(0, whole, lanes) as column:
                    step(column)
            if self.cuts.is_symmetric or form.column.extent % lanes:
                rest = count - whole
                live = f.opaque(rest, I32) if isinstance(rest, int) else rest.cast(I32)
                with f.when(live.ne(0)):
                    step(whole, f.vector(range(lanes), I32) < live)

    def _store(self, stores: list[Store], point: Point, total: Element) -> None:
        evaluator, values = self.evaluator, []
        with evaluator.scope():
            evaluator.known[self.product.total] = total
            for store in stores:  # Every load precedes every store, as some may be in place.
                values.append(evaluator.value(store.value, point))
                evaluator.known[ex.load(store.buffer, store.index)] = values[-1]
            for store, value in zip(stores, values):
                if store.kept:
                    position, pointer = (
                        evaluator.position(store.index, point),
                        evaluator.address(store.buffer),
                    )
                    access.write(
                        pointer,
                        store.buffer,
                        position,
                        value,
                        evaluator.mask(None, position, point),
                    )


def _position(number: Number, lanes: int = 1) -> Position:
    spread = tuple(range(lanes)) if lanes > 1 else None
    return (
        Position(None, number, spread) if isinstance(number, int) else Position(number, 0, spread)
    )


def write_product(
    evaluator: Evaluator, product: Product, rows: Rows | None, poll: Poll | None
) -> None:
    """Emit `product`, or one task's part of it, into the evaluator's function."""
    _ProductWriter(evaluator, product, rows, poll).write()
