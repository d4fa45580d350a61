"""Householder QR of large matrices, in blocks and on all cores, with the steps of `large_systems`.

Many reflectors I - tau v v' are applied at once, as I - V inverse(T) V'. The triangle T is that of
V'V, with 1 / tau on its diagonal (Joffrain et al., "Accumulating Householder transformations,
revisited", 2006). Since our product only subtracts, it is -T that is kept.
"""

import math
from collections.abc import Sequence

from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg.blocks import (
    Tiling,
    clear,
    lane_numbers,
    least,
    solve_block,
    subtract_product,
)
from sunsu.engine.compiler.cpu.routines.linalg.reflections import Reflector, unit_of
from sunsu.engine.compiler.cpu.routines.linalg.stacks import (
    Job,
    Matrix,
    contents,
    copied,
    new_view,
    subroutine,
)
from sunsu.engine.compiler.lowering.state import Lazy, Lowering
from sunsu.engine.core import ArrayType

_STRETCH = 128  # Rows that are summed at a time, for the cache and to keep rounding errors small.


def _block(tiling: Tiling, rank: int) -> int:
    """Narrower than for LU, as the triangles cost more work the wider they are."""
    return max(tiling.width, 16 if rank < 256 else 32 if rank < 1024 else 64)


@subroutine
def _negated_overlaps(
    f: Function, target: Matrix, a: Matrix, b: Matrix, rows: Value, count: Value, columns: Value
) -> None:
    """`target = -a.H @ b`, where `a` has `count` columns."""
    clear(f, target, count, columns)
    with f.loop(0, rows, _STRETCH) as top:
        factors = a.corner(top).transposed.conjugated, b.corner(top)
        subtract_product(f, target, *factors, count, columns, least(f, _STRETCH, rows - top))


def _reflect(
    f: Function, c: Matrix, v: Matrix, t: Matrix, room: Matrix, *sizes: Value, backwards: bool
) -> None:
    """Apply the reflectors in `v` to `c`. The sizes are its rows, their number, and its columns."""
    rows, count, columns = sizes
    _negated_overlaps(f, room, v, c, rows, count, columns)
    if backwards:
        t = t.half_turned(count).transposed.conjugated
    solve_block(f, room.upside_down(count) if backwards else room, t, count, columns, 0)
    subtract_product(f, c, v, room, rows, columns, count)


@subroutine
def _add_reflectors(
    f: Function,
    v: Matrix,
    t: Matrix,
    packed: Matrix,
    scales: Matrix,
    rows: Value,
    first: Value,
    last: Value,
) -> None:
    """Unpack the reflectors from `first` to `last` of a strip, and add their rows to its T."""
    width, field = Tiling.of(f.target, v.dtype).width, v.field
    with f.loop(0, rows) as i, f.loop(first, last, width) as j:
        distance = lane_numbers(f, j - i, v.dtype, width)
        entries = field.select(distance < 0, packed.wide(width)[i, j], 0)
        v.wide(width)[i, j] = field.select(distance.eq(0), field.one(f), entries)
    factors = v.corner(first, first), v.corner(first)
    _negated_overlaps(f, t.corner(first), *factors, rows - first, last - first, last)
    with f.loop(first, last) as k:
        tau, endless = scales.conjugated[k], field.from_real(f.constant(math.inf, field.real))
        t[k, k] = -field.select(field.size(tau).eq(0), endless, field.reciprocal(tau))


def _make_reflector(f: Function, narrow: Matrix, left: Value, k: Value, rows: Value) -> Value:
    """Clear column `k` below the diagonal, in a tile's width from column `left` on. Gives tau."""
    field, column = narrow.field, Matrix(narrow.at(0, k - left), narrow.dtype, narrow.row_stride, 1)
    size = Variable(f.constant(0, field.real))
    with f.loop(k + 1, rows) as i:
        size.set(size.get() + field.size(column[i]))
    _, shrink = unit_of(f, size.get() + field.size(column[k]))

    # One pass gives the column's length, and its product with every other.
    zeros = f.constant(0, field.real), field.zeros(f, narrow.lanes)
    squares, products = totals = [Variable(zero) for zero in zeros]
    with f.loop(k + 1, rows, _STRETCH) as top:
        parts = [Variable(zero) for zero in zeros]
        with f.loop(top, least(f, top + _STRETCH, rows), entered=True) as i:
            shrunk = column.conjugated[i] * shrink
            parts[0].set(field.add_square(shrunk, parts[0].get()))
            parts[1].set(field.multiply_add(shrunk, narrow[i], parts[1].get()))
        for total, part in zip(totals, parts):
            total.set(total.get() + part.get())
    beta, tau, weight = Reflector.of(field, column[k], squares.get(), shrink, size.get().eq(0))

    distance = lane_numbers(f, left - k, narrow.dtype, narrow.lanes)
    is_later, is_here = distance > 0, distance.eq(0)
    overlaps = field.multiply_add(field.conjugate(weight), products.get(), narrow[k])
    change = field.multiply(field.conjugate(tau), overlaps)
    with f.when(field.size(tau).ne(0)):
        row = narrow[k]
        narrow[k] = field.select(is_later, row - change, field.select(is_here, beta, row))
        with f.loop(k + 1, rows) as i:
            entry, row = field.multiply(weight, column[i] * shrink), narrow[i]
            reflected = field.multiply_add(-entry, change, row)
            narrow[i] = field.select(is_later, reflected, field.select(is_here, entry, row))
    return tau


@subroutine
def _factor_strip(
    f: Function,
    m: Matrix,
    scales: Matrix,
    v: Matrix,
    t: Matrix,
    room: Matrix,
    rows: Value,
    columns: Value,
) -> None:
    """Factorise from the left, a tile's width at a time."""
    width = Tiling.of(f.target, m.dtype).width
    with f.loop(0, columns, width, entered=True) as left:
        narrow, last = (
            m.corner(0, left).wide(width),
            least(f, left + width, least(f, rows, columns)),
        )
        sizes = rows, least(f, left, rows), f.index(width)
        _reflect(f, m.corner(0, left), v, t, room, *sizes, backwards=False)
        with f.loop(left, last) as k:
            scales[k] = _make_reflector(f, narrow, left, k, rows)
        _add_reflectors(f, v, t, m, scales, rows, left, last)


def reflectors(lowering: Lowering, a: Lazy, types: Sequence[ArrayType]) -> list[Lazy]:
    """LAPACK's packed QR, and the scales of its reflectors."""
    (*batch, rows, columns), tiling = a.shape, Tiling.of(lowering.target, a.dtype)
    rank = min(rows, columns)
    block, strips = _block(tiling, rank), -(-columns // _block(tiling, rank))
    results = copied(lowering, a, tiling.pitch(columns)), new_view(types[1])
    height = block + rows  # Of a T above its V. A step reads one such pair, and writes another.
    pairs = new_view(ArrayType((*batch, min(strips, 2) * height, block), a.dtype))

    def body(f: Function, step: Value, task: Value, m: Matrix, scales: Matrix, ts: Matrix) -> None:
        left, first = (step + task) * block, (step - 1) * block
        width, room = least(f, block, columns - left), Matrix.scratch(f, a.dtype, 1, block, block)
        with f.when((step > 0) & (left < columns)):
            t, sizes = ts.corner((~step & 1) * height), (least(f, block, rank - first), width)
            target = m.corner(first, left)
            _reflect(f, target, t.corner(block), t, room, rows - first, *sizes, backwards=False)
        with f.when(task.eq(0) & (left < rank)):
            t, parts = ts.corner((step & 1) * height), (m.corner(left, left), scales.corner(left))
            _factor_strip(f, *parts, t.corner(block), t, room, rows - left, width)

    cycles = tiling.cycles(rows * columns * rank) + 10 * rows * rank
    job = Job("qr", a.shape[:-2], (), (*results, pairs), cycles, calls=2 * strips**2)
    job.run_in_steps(lowering, body, min(-(-rank // block) + 1, strips), strips)
    return [*map(contents, results)]


def householder_product(lowering: Lowering, a: Lazy, scales: Lazy) -> Lazy:
    """The leading columns of Q. Each strip starts as the identity's, and needs no other."""
    (*batch, rows, columns), tiling = a.shape, Tiling.of(lowering.target, a.dtype)
    rank, block = scales.shape[-1], _block(tiling, scales.shape[-1])
    vectors = copied(lowering, a, tiling.pitch(columns))
    triangles = new_view(ArrayType((*batch, rank, block), a.dtype))
    q, strips = new_view(ArrayType(a.shape, a.dtype), tiling.pitch(columns)), -(-columns // block)

    def prepare(f: Function, task: Value, taus: Matrix, v: Matrix, t: Matrix) -> None:
        first = task * block
        v, sizes = v.corner(first, first), (rows - first, 0, least(f, block, rank - first))
        _add_reflectors(f, v, t.corner(first), v, taus.corner(first), *sizes)

    def multiply(f: Function, task: Value, v: Matrix, t: Matrix, target: Matrix) -> None:
        left = (strips - 1 - task) * block  # The longest tasks go first.
        width = least(f, block, columns - left)
        clear(f, target.corner(0, left), rows, width)
        with f.loop(left, left + width, entered=True) as i:
            target[i, i] = target.field.one(f)
        last = least(f, left, (rank - 1) // block * block)
        room = Matrix.scratch(f, a.dtype, 1, block, block)
        with f.loop(0, last + 1, block, entered=True) as back:
            first = last - back
            parts = target.corner(first, left), v.corner(first, first), t.corner(first), room
            _reflect(f, *parts, rows - first, least(f, block, rank - first), width, backwards=True)

    name, cycles = "householder_product", tiling.cycles(rows * rank * block)
    job = Job(
        name, a.shape[:-2], [lowering.view(scales)], [vectors, triangles], cycles, calls=strips
    )
    job.run(lowering, prepare, -(-rank // block))
    job = Job(name, a.shape[:-2], [vectors, triangles], [q], cycles * strips, calls=2 * strips**2)
    job.run(lowering, multiply, strips)
    return contents(q)
