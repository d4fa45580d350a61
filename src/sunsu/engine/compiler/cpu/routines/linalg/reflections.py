"""Householder reflections of small matrices, with a matrix to a lane and LAPACK's signs."""

from typing import NamedTuple

import numpy as np

from sunsu.engine.base.dtypes import I32, I64
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg.fields import Field
from sunsu.engine.compiler.cpu.routines.linalg.stacks import Matrix, subroutine


def larger(f: Function, x: Value, y: Value | float) -> Value:
    """`y` if either is NaN, which makes it one instruction."""
    return f.select(x > y, x, y)


def smaller(f: Function, x: Value, y: Value | float) -> Value:
    return f.select(x < y, x, y)


def unit_of(f: Function, size: Value) -> tuple[Value, Value]:
    """A power of two near `size`, and its inverse. Both are normal, and scale exactly."""
    info, integer = np.finfo(size.dtype), I32 if size.dtype.itemsize == 4 else I64
    size = smaller(f, larger(f, size, float(info.tiny)), 1 / float(info.tiny))
    exponent = size.bitcast(integer) & -(1 << info.nmant)
    inverse = (2 * (info.maxexp - 1) << info.nmant) - exponent
    return exponent.bitcast(size.dtype), inverse.bitcast(size.dtype)


class Reflector(NamedTuple):
    """I - tau v v', whose adjoint takes a vector to a real `beta` times the first axis: larfg.

    The first entry of v is one. The others are the vector's, shrunk and then times `weight`.
    """

    beta: Value
    tau: Value
    weight: Value

    @staticmethod
    def of(
        field: Field, first: Value, squares: Value, shrink: Value, is_clear: Value
    ) -> "Reflector":
        """`squares` is the sum over the other entries, each times `shrink` so that it is safe.

        `is_clear` says that they are all zero.
        """
        f, alpha, is_idle = (
            first.function,
            first * field.spread(shrink),
            is_clear & field.is_real(first),
        )
        length = f.intrinsic("sqrt", field.add_square(alpha, squares))
        beta = -f.intrinsic("copysign", length, field.real_part(alpha))
        return Reflector(
            field.select(is_idle, first, field.from_real(beta / shrink)),
            field.select(is_idle, 0, (field.from_real(beta) - alpha) / field.spread(beta)),
            field.select(is_idle, 0, field.reciprocal(alpha - field.from_real(beta))),
        )


@subroutine
def reflect(f: Function, c: Matrix, v: Matrix, scale: Matrix, rows: Value, columns: Value) -> None:
    """`c -= scale * v @ v.H @ c`, where the first entry of the column `v` is taken as one."""
    field, tau = c.field, scale[0]
    is_idle = field.size(tau).eq(0)
    with f.loop(0, columns) as j:
        column = c.corner(0, j)
        overlap = Variable(column[0])
        with f.loop(1, rows) as i:
            overlap.set(field.multiply_add(v.conjugated[i], column[i], overlap.get()))
        change = field.select(is_idle, 0, field.multiply(tau, overlap.get()))
        column[0] -= change
        with f.loop(1, rows) as i:
            column[i] = field.multiply_add(-change, v[i], column[i])


@subroutine
def clear_column(f: Function, a: Matrix, scale: Matrix, rows: Value, columns: Value) -> None:
    """One step of QR. The first column becomes beta and then the rest of v, and `scale` tau."""
    field = a.field
    size, squares = (Variable(f.constant(0, field.real, a.lanes)) for _ in range(2))
    with f.loop(1, rows) as i:
        size.set(size.get() + field.size(a[i]))
    _, shrink = unit_of(f, size.get() + field.size(a[0]))
    shrinks = field.spread(shrink)
    with f.loop(1, rows) as i:
        squares.set(field.add_square(a[i] * shrinks, squares.get()))
    a[0], scale[0], weight = Reflector.of(field, a[0], squares.get(), shrink, size.get().eq(0))
    with f.loop(1, rows) as i:
        a[i] = field.multiply(weight, a[i] * shrinks)
    reflect(f, a.corner(0, 1), a, scale.conjugated, rows, columns - 1)


def factorise(f: Function, a: Matrix, scales: Matrix, rows: int, columns: int) -> None:
    """LAPACK's packed QR, in place."""
    with f.loop(0, min(rows, columns)) as k:
        clear_column(f, a.corner(k, k), scales.corner(k), rows - k, columns - k)


def multiply_by_q(
    f: Function, c: Matrix, packed: Matrix, scales: Matrix, rows: int, columns: int, count: int
) -> None:
    """`c = Q @ c`, where Q is the product of `count` packed reflectors."""
    if count > 0:
        with f.loop(0, count) as step:
            k = count - 1 - step
            reflect(f, c.corner(k), packed.corner(k, k), scales.corner(k), rows - k, columns)
