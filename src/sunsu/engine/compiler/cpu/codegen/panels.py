"""Code that packs a factor into panels, each as wide as a tile and in the order that it is read.

Like the last tile, the last panel starts early if it would otherwise be ragged. Elements are
converted to the dtype of the sum on the way.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from sunsu.engine.base.dtypes import DType
from sunsu.engine.compiler.cpu.codegen import blocks
from sunsu.engine.compiler.cpu.codegen.blocks import Level, Number, smaller, steps, weighted_sum
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value
from sunsu.engine.compiler.cpu.maths.floats import join
from sunsu.engine.compiler.cpu.maths.formats import memory_dtype
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Axis, Buffer
from sunsu.engine.compiler.ir.products import Factor, Form, whole_vectors
from sunsu.engine.compiler.ir.statements import Routine, RoutineCall, View
from sunsu.engine.core import Source

_BRIEF = 32_000  # Cycles that are not worth dividing among threads.
_LANE_GROUP_BYTES = 16  # Shuffles that stay within so much of a register are the cheapest.
_ROWS_AHEAD = 8  # The processor does not prefetch by itself from one short row to the next.
PANELS_AT_ONCE = 4  # So that a task reads some neighbouring cache lines of each row.

Terms: TypeAlias = Sequence[tuple[Axis, Number]]  # How many to take along each summed axis.


class _Packer(NamedTuple):
    """All that the code depends on."""

    width: int  # In whole vectors. Only a lone panel can be narrower.
    lanes: int
    dtypes: tuple[DType, ...]
    transposes: bool = False  # Whether the last level of the source is consecutive.


class Panels(NamedTuple):
    """What to pack, and where to."""

    source: Value
    source_column: Number
    columns: Number
    width: int  # Of a panel.
    target: Value
    depth: Number  # The terms that a panel has room for.


def panel_steps(terms: Terms, width: int) -> list[Number]:
    """The stride of each summed axis in a panel."""
    strides: list[Number] = [width]
    for _, length in terms[:0:-1]:
        strides.insert(0, weighted_sum((strides[0], length)))
    return strides


def pack(f: Function, form: Form, factor: Factor, panels: Panels, terms: Terms) -> None:
    strides = zip(terms, panel_steps(terms, panels.width))
    levels = [Level(length, factor.stride(axis), step) for (axis, length), step in strides]
    lanes = f.target.vector_bytes // form.dtype.itemsize
    if panels.source_column == 1:
        emit, lanes = _copy, min(lanes, ex.power_of_two_above(panels.width))
    else:
        emit, lanes = _gather, min(lanes, 1 << (panels.width.bit_length() - 1))
    transposes = emit is _gather and levels[-1].first == 1
    kind = _Packer(whole_vectors(panels.width, lanes), lanes, factor.dtypes, transposes)
    if form.is_inline:
        emit(f, kind, panels, levels)
    else:
        blocks.call_shared(f, emit, kind, panels, levels)


def _copy(f: Function, kind: _Packer, panels: Panels, levels: Sequence[Level]) -> None:
    """Pack a source whose columns are consecutive, a whole row at a time."""
    stored, dtype = kind.dtypes[0], kind.dtypes[-1]
    starts = blocks.vector_starts(f, kind.width, kind.lanes, panels.width)
    with blocks.nested(f, levels) as moves, steps(f, 0, panels.columns, kind.width) as column:
        first = smaller(f, column, panels.columns - panels.width)
        source = panels.source.offset(moves[0], stored).offset(first, stored)
        target = panels.target.offset(weighted_sum((moves[1], 1), (column, panels.depth)), dtype)
        blocks.prefetch(source.offset(weighted_sum((levels[-1].first, _ROWS_AHEAD)), stored))
        for start in starts:
            vector = blocks.read(source.offset(start, stored), kind.dtypes, kind.lanes, kind.width)
            blocks.write(target.offset(start, dtype), vector, dtype, kind.width)


def _gather(f: Function, kind: _Packer, panels: Panels, levels: Sequence[Level]) -> None:
    """Pack any other source: by transposing runs in registers if possible, or else singly."""
    stored, dtype, (*outer, last) = kind.dtypes[0], kind.dtypes[-1], levels
    lanes, width, apart = kind.lanes, panels.width, panels.source_column
    run = min(_LANE_GROUP_BYTES // dtype.itemsize, lanes)
    with steps(f, 0, panels.columns, kind.width) as column, blocks.nested(f, outer) as moves:
        first = smaller(f, column, panels.columns - width)
        source = panels.source.offset(weighted_sum((first, apart), (moves[0], 1)), stored)
        target = panels.target.offset(weighted_sum((column, panels.depth), (moves[1], 1)), dtype)
        done = last.length & -run if kind.transposes else 0
        if done != 0:
            with steps(f, 0, kind.width, lanes) as wanted:
                start = smaller(f, wanted, width - lanes)
                starts = (weighted_sum((start + lane, apart)) for lane in range(lanes))
                sources = [source.offset(each, stored) for each in starts]
                with f.loop(0, done, run) as term:
                    runs = [each.offset(term, stored) for each in sources]
                    place = target.offset(term * width + start, dtype)
                    for number, vector in enumerate(_transposed(runs, run, kind.dtypes)):
                        f.store(place.offset(weighted_sum((number, width)), dtype), vector)
        if done != last.length:
            with f.loop(done, last.length) as term, steps(f, 0, width) as lane:
                place = source.offset(weighted_sum((term, last.first), (lane, apart)), stored)
                f.store(
                    target.offset(term * width + lane, dtype), blocks.read(place, kind.dtypes, 1)
                )


def _transposed(sources: Sequence[Value], run: int, dtypes: Sequence[DType]) -> list[Value]:
    """Read `run` elements at each source, and give `run` vectors with a source to each lane."""
    raw, parts = memory_dtype(dtypes[0])
    pieces = [each.function.load(each, raw, run * parts) for each in sources]
    vectors = [blocks.widened(join(pieces[start::run]), dtypes) for start in range(run)]
    lanes = len(sources)

    def picks(odd: int) -> list[int]:
        """The even or the odd elements of two vectors, group by group."""
        chosen = [
            side + group + lane
            for group in range(0, lanes, run)
            for side in (0, lanes)
            for lane in range(odd, run, 2)
        ]
        return [each * parts + part for each in chosen for part in range(parts)]

    for _ in range(run.bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2]))
        vectors = [a.shuffle(picks(odd), b) for odd in (0, 1) for a, b in pairs]
    return vectors


def packing_routine(form: Form, sources: tuple[Source, ...]) -> tuple[Routine, Factor]:
    """A statement that packs the whole right factor, and where each matrix of it then begins."""
    right, column, width = form.right, form.column, form.tile.width
    stack = sorted(right.load.axes - {column, *form.summed}, key=lambda axis: -axis.number)
    depth, groups = ex.extent_of(form.summed), -(-column.extent // (width * PANELS_AT_ONCE))
    size = -(-column.extent // width) * width * depth
    buffer = Buffer(form.dtype, size * ex.extent_of(stack))
    inner = [ex.extent_of(stack[number + 1 :]) for number in range(len(stack))]

    count, cycles = groups * ex.extent_of(stack), buffer.nbytes // 10
    rows = count if cycles > _BRIEF else 1  # With one row, it parts no kernels that share tasks.

    def emit(f: Function, call: RoutineCall) -> None:
        with f.loop(call.begin, count if rows == 1 else call.end) as number:
            matrix, first = number / groups, number % groups * (width * PANELS_AT_ONCE)
            places = [(matrix / n % a.extent, right.stride(a)) for a, n in zip(stack, inner)]
            source = weighted_sum(*places, (first, right.stride(column)))
            panels = Panels(
                call.pointers[0].offset(source, right.dtypes[0]),
                right.stride(column),
                smaller(f, column.extent - first, width * PANELS_AT_ONCE),
                width,
                call.pointers[1].offset(matrix * size + first * depth, form.dtype),
                depth,
            )
            pack(f, form, right, panels, [(axis, axis.extent) for axis in form.summed])

    axes = (*stack, *form.summed, column)
    origin = ex.substitute(right.load.index, dict.fromkeys(axes, ex.index(())))
    shape = tuple(axis.extent for axis in axes)
    view = View(right.load.buffer, origin, shape, tuple(map(right.stride, axes)))
    routine = Routine("pack", [view], [buffer], emit, rows, cycles, sources=sources)
    start = ex.load(buffer, ex.index((axis, n * size) for axis, n in zip(stack, inner)))
    assert isinstance(start, ex.Load)
    return routine, Factor(start, (form.dtype,))
