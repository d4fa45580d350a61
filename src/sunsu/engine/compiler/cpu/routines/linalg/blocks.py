"""The two operations in which blocked factorisations spend their time: a product and a solve.

Both work in place on parts of a matrix. Sizes and strides are arguments, so a program compiles each
once. Neither needs a mask: the rows of what they write are padded to whole tiles, every range of
columns starts at the edge of a tile, and the padding may hold anything, as lanes never mix.
"""

import math
from typing import NamedTuple

from sunsu.engine.base.dtypes import I32, I64, DType
from sunsu.engine.compiler.cpu.codegen.blocks import Level
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.codegen.tiles import Block, Multiplier, multiply_block
from sunsu.engine.compiler.cpu.routines.linalg.fields import field_of
from sunsu.engine.compiler.cpu.routines.linalg.stacks import Matrix, Position, staggered, subroutine
from sunsu.engine.compiler.ir.products import Tile
from sunsu.engine.compiler.target import Target

_RESIDENT_COLUMNS = 192  # Of the right factor, which stay in the L2 cache while all rows pass.


class Tiling(NamedTuple):
    """The part of a product that stays in registers: so many rows, of two vectors each."""

    height: int
    width: int
    dtype: DType

    @staticmethod
    def of(target: Target, dtype: DType) -> "Tiling":
        height = (6 if target.vector_registers < 32 else 8) // field_of(dtype).parts
        return Tiling(height, 2 * target.vector_bytes // dtype.itemsize, dtype)

    def pitch(self, columns: int) -> int:
        """The length of a padded row."""
        return staggered(-(-columns // self.width) * self.width, self.dtype.itemsize, self.width)

    def block(self, size: int, most: int = 192) -> int:
        """The side of a block, in whole tiles: small enough to give some twenty tasks."""
        unit = math.lcm(self.height, self.width)
        return -(-min(max(size // 24, 32), most) // unit) * unit

    def cycles(self, multiplications: int) -> int:
        return 3 * field_of(self.dtype).parts * multiplications // (2 * self.width)


def least(f: Function, first: Position, second: Position) -> Value:
    return f.intrinsic("smin", f.index(first), second)


def lane_numbers(f: Function, start: Position, dtype: DType, lanes: int) -> Value:
    """Consecutive integers as wide as `dtype`, so that comparing them gives a mask for it."""
    integer = I32 if field_of(dtype).real.itemsize == 4 else I64
    return f.index(start).cast(integer) + f.vector(range(lanes), integer)


@subroutine
def subtract_product(
    f: Function, c: Matrix, a: Matrix, b: Matrix, rows: Value, columns: Value, depth: Value
) -> None:
    """`c -= a @ b`. Only `a` may have any strides, or be conjugated."""
    (height, width, _), dtypes = Tiling.of(f.target, c.dtype), (c.dtype,)
    kind = Multiplier(
        Tile(height, width, width // 2),
        dtypes,
        dtypes,
        subtracts=True,
        conjugates_left=a.is_conjugated,
    )
    c, b, resident = c.wide(width), b.wide(width), _RESIDENT_COLUMNS // c.field.parts
    with f.when((rows > 0) & (depth > 0)), f.loop(0, columns, resident) as left:
        block = Block(
            rows, least(f, resident, columns - left), a.pointer, a.row_stride,
            right=b.at(0, left), right_column=1, right_panel=0,
            result=c.at(0, left), result_row=c.row_stride, result_column=1, earlier=1,
        )  # fmt: skip
        multiply_block(f, kind, block, [Level(depth, a.column_stride, b.row_stride)])


@subroutine
def clear(f: Function, m: Matrix, rows: Value, columns: Value) -> None:
    m = m.wide(Tiling.of(f.target, m.dtype).width)
    with f.loop(0, rows) as i, f.loop(0, columns, m.lanes, entered=True) as j:
        m[i, j] = 0


def finish_row(
    f: Function, x: Matrix, weights: Matrix, top: Value, row: Value, scale: Value, columns: Position
) -> None:
    """Subtract from a row the weighted rows from `top` up to it, and scale what is left."""
    x = x.wide(Tiling.of(f.target, x.dtype).width)
    with f.loop(0, columns, x.lanes, entered=True) as j:
        rest = Variable(x[row, j])
        with f.loop(top, row) as k:
            rest.set(x.field.multiply_add(-weights[k], x[k, j], rest.get()))
        x[row, j] = x.field.multiply(scale, rest.get())


@subroutine
def solve_block(
    f: Function, x: Matrix, triangle: Matrix, rows: Value, columns: Value, unit: Value
) -> None:
    """`x = inverse(triangle) @ x`, by forward substitution. With `unit`, the diagonal is ones."""
    height = Tiling.of(f.target, x.dtype).height
    with f.loop(0, rows, height) as top:
        bottom = least(f, top + height, rows)
        subtract_product(f, x.corner(top), triangle.corner(top), x, bottom - top, columns, top)
        with f.loop(top, bottom, entered=True) as i:
            scale = x.field.reciprocal(f.select(unit.ne(0), x.field.one(f), triangle[i, i]))
            finish_row(f, x, triangle.corner(i).transposed, top, i, scale, columns)


def eliminate(
    f: Function,
    x: Matrix,
    triangle: Matrix,
    rows: Position,
    columns: Position,
    depth: Position,
    unit: bool,
) -> None:
    """Solve for the first `depth` rows of `x`, and take them out of the rows below."""
    solve_block(f, x, triangle, depth, columns, int(unit))
    subtract_product(f, x.corner(depth), triangle.corner(depth), x, rows - depth, columns, depth)
