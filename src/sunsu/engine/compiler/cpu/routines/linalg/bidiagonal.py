"""Singular values and vectors of upper bidiagonal matrices, with a matrix to a lane.

Demmel and Kahan, "Accurate singular values of bidiagonal matrices" (1990), with the tests and
choices of LAPACK's bdsqr, on which the signs of the vectors depend. Even the tiny values of a
bidiagonal matrix are accurate to a few hundred roundings of themselves.
"""

import math
from typing import NamedTuple

import numpy as np

from sunsu.engine.base.dtypes import BOOL, DType
from sunsu.engine.compiler.cpu.codegen.builder import Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg.reflections import larger, smaller
from sunsu.engine.compiler.cpu.routines.linalg.rotations import (
    Bands,
    Block,
    Rotation,
    Vectors,
    assign,
    givens,
    length,
    roundoff,
    signed,
    size_of,
    sort,
    update,
)
from sunsu.engine.compiler.cpu.routines.linalg.stacks import Matrix


class Sides(NamedTuple):
    """U and V, if they are wanted."""

    left: Vectors | None
    right: Vectors | None


def _tolerance(dtype: DType) -> float:
    return max(10, min(100, roundoff(dtype) ** (-1 / 8))) * roundoff(dtype)


def make_upper(bands: Bands, left: Vectors | None) -> None:
    """Rotate a lower bidiagonal matrix from the left, until it is an upper one."""
    d, e = bands.d, bands.e
    with bands.f.loop(0, bands.size - 1) as i:
        rotation, d[i] = givens(d[i], e[i])
        e[i], d[i + 1] = rotation.sine * d[i + 1], rotation.cosine * d[i + 1]
        rotation.turn(bands.f.constant(True, BOOL), left, i, i + 1)


def diagonalise(bands: Bands, sides: Sides) -> Value:
    """Leave the descending singular values in `d`, and give the lanes that did not converge."""
    f, size = bands.f, bands.size
    threshold, unfinished = _threshold(bands), Variable(f.constant(False, BOOL, bands.lanes))
    swept = bands.variable(-1), bands.variable(-1)  # The block of the last sweep.
    is_rising = Variable(unfinished.get())
    with bands.rounds(unfinished):
        with f.loop(0, size - 1) as i:
            assign(size_of(bands.e[i]) <= threshold, bands.e, i, 0)
        block = bands.last_block()
        unfinished.set(block.last > 0)
        if size > 2:
            with f.when(unfinished.get().any()):
                is_new = (block.first > swept[1].get()) | (block.last < swept[0].get())
                ends = bands.ends(block, bands.d)
                update(is_rising, is_new, size_of(ends.top) < size_of(ends.bottom))
                with bands.mirrored(is_rising.get(), block) as forwards:
                    is_swept = _iterate(bands, forwards, is_rising.get(), sides)
                for variable, end in zip(swept, block):
                    update(variable, is_swept, end)
    with f.loop(0, size - 1) as i:
        _finish_pair(bands, i, sides)
    _make_positive(bands, sides.right if size > 1 else sides.left)
    _sort(bands, [each.matrix.transposed for each in sides if each])
    return unfinished.get()


def _make_positive(bands: Bands, flipped: Vectors | None) -> None:
    f, d = bands.f, bands.d
    with f.loop(0, bands.size) as i:
        if flipped:
            with f.loop(0, bands.size) as row:
                assign(d[i] < 0, flipped.matrix.corner(0, i), row, -flipped.matrix[row, i])
        d[i] = size_of(d[i])


def _sort(bands: Bands, vectors: list[Matrix]) -> None:
    """LAPACK sorts down, up and down again, which decides the order of equal values' vectors."""
    f, d, size = bands.f, bands.d, bands.size
    sort(f, size, *(each.upside_down(size) for each in (d, *vectors)))
    if vectors:
        has_tie = Variable(f.constant(False, BOOL, bands.lanes))
        with f.loop(0, size - 1) as i:
            has_tie.set(has_tie.get() | d[i].eq(d[i + 1]))
        with f.when(has_tie.get().any(), rare=True), f.loop(0, 2):
            sort(f, size, d, *vectors)
            with f.loop(0, size) as i:
                d[i] = -d[i]


def _next_bound(bands: Bands, bound: Value, i: Value) -> Value:
    """The least of these estimates the least singular value, to within the root of the size."""
    return size_of(bands.d[i + 1]) * (bound / (bound + size_of(bands.e[i])))


def _threshold(bands: Bands) -> Value:
    """The size below which an entry of `e` changes no singular value by much of itself."""
    f, size = bands.f, bands.size
    bound, least = Variable(size_of(bands.d[0])), Variable(size_of(bands.d[0]))
    with f.loop(0, size - 1) as i:
        bound.set(_next_bound(bands, bound.get(), i))
        least.set(smaller(f, bound.get(), least.get()))
    floor = 6 * size * size * float(np.finfo(bands.dtype).tiny)
    return larger(f, least.get() * (_tolerance(bands.dtype) / math.sqrt(size)), floor)


def _iterate(bands: Bands, block: Block, is_mirrored: Value, sides: Sides) -> Value:
    """Split the block if a relative test allows, and else sweep it. Gives the lanes that swept."""
    f, d, e = bands.f, bands.d, bands.e
    tolerance, epsilon = _tolerance(bands.dtype), roundoff(bands.dtype)
    top, above, beside, bottom = bands.ends(block, d)
    bound, least, most = Variable(size_of(top)), Variable(size_of(top)), Variable(size_of(bottom))
    cut = Variable(f.select(size_of(beside) <= tolerance * size_of(bottom), block.last - 1, -1))
    with bands.sweep(block) as (i, is_inside, _, _):
        is_small = size_of(e[i]) <= tolerance * bound.get()
        update(cut, is_inside & is_small & (cut.get() < 0), bands.position(i))
        update(bound, is_inside, _next_bound(bands, bound.get(), i))
        least.set(smaller(f, bound.get(), least.get()))
        update(most, is_inside, larger(f, larger(f, size_of(d[i]), size_of(e[i])), most.get()))
        assign(is_inside & cut.get().eq(bands.position(i)), e, i, 0)

    # The lesser singular value of the last two rows, unless that would spoil the least of all.
    x, y = size_of(above), size_of(bottom)
    shift = 2 * x / (length(x + y, beside) + length(x - y, beside)) * y
    is_safe = bands.size * tolerance * (least.get() / most.get()) > max(epsilon, tolerance / 100)
    is_shifted = is_safe & (shift / size_of(top) >= math.sqrt(epsilon)) & (shift < math.inf)
    start = (size_of(top) - shift) * (signed(1, top) + shift / top)
    is_swept = (cut.get() < 0) & (block.first < block.last)
    block = Block(block.first, f.select(is_swept, block.last, 0))
    _sweep(bands, block, f.select(is_shifted, start, top), is_shifted, is_mirrored, sides)
    return is_swept


def _sweep(
    bands: Bands, block: Block, start: Value, is_shifted: Value, is_mirrored: Value, sides: Sides
) -> None:
    """One implicit QR step.

    With no shift, the entry that must cancel is set to zero. The pivot and the bulge then have a
    common factor, which is kept apart, as it may be zero too.
    """
    f, d, e = bands.f, bands.d, bands.e
    pivot, bulge, factor = Variable(start), bands.variable(), bands.variable()
    with bands.sweep(block) as step:
        i, is_inside = step.i, step.is_inside
        right, r = givens(pivot.get(), f.select(step.is_first, e[i], bulge.get()))
        assign(is_inside & ~step.is_first, e, i - 1, r * factor.get())
        entry, beside = right(d[i], e[i])
        left, r = givens(entry, right.sine * d[i + 1])
        turned = right.cosine * d[i + 1]
        beside, below = left(f.select(is_shifted, beside, 0), turned)
        update(pivot, is_inside, f.select(is_shifted, beside, turned))
        bulge.set(f.select(is_shifted, left.sine, 1) * e[i + 1])
        factor.set(f.select(is_shifted, 1, left.sine))
        assign(is_inside, d, i, r)
        assign(is_inside, d, i + 1, below)
        assign(step.is_last, e, i, beside)
        assign(is_inside, e, i + 1, left.cosine * e[i + 1])
        bands.collect(right, step, is_mirrored, sides.right, sides.left)
        bands.collect(left, step, is_mirrored, sides.left, sides.right)


def _finish_pair(bands: Bands, i: Value, sides: Sides) -> None:
    """Diagonalise a block of two rows as LAPACK's lasv2 does, with the larger value first."""
    f, first, beside, second = bands.f, bands.d[i], bands.e[i], bands.d[i + 1]
    swap, is_pair = size_of(second) > size_of(first), beside.ne(0)
    top, bottom = f.select(swap, second, first), f.select(swap, first, second)
    outer, inner, *turns = _triangle(top, beside, bottom)
    left, right = (
        Rotation(f.select(swap, other.sine, own.cosine), f.select(swap, other.cosine, own.sine))
        for own, other in (turns, turns[::-1])
    )
    # The larger value takes its sign from the largest entry, and their product is the determinant.
    on_diagonal = signed(1, turns[0].cosine) * signed(1, turns[1].cosine) * top
    off_diagonal = signed(1, right.sine) * signed(1, left.cosine) * beside
    sign = signed(1, f.select(size_of(beside) > size_of(top), off_diagonal, on_diagonal))
    assign(is_pair, bands.d, i, outer * sign)
    assign(is_pair, bands.d, i + 1, inner * sign * signed(1, first) * signed(1, second))
    left.turn(is_pair, sides.left, i, i + 1)
    right.turn(is_pair, sides.right, i, i + 1)


def _triangle(top: Value, beside: Value, bottom: Value) -> tuple[Value, Value, Rotation, Rotation]:
    """The singular values and the left and right rotations, if `top` is no less than `bottom`."""
    f, large, small = top.function, size_of(top), size_of(bottom)
    gap, slope = (large - small) / large, beside / top
    plus, minus = length(2 - gap, slope), f.select(gap.eq(0), size_of(slope), length(gap, slope))
    growth = 0.5 * (plus + minus)
    twice_tangent = (slope / (plus + 2 - gap) + slope / (minus + gap)) * (1 + growth)
    secant = length(twice_tangent, 2)
    cosine, sine = 2 / secant, twice_tangent / secant
    left = (cosine + sine * slope) / growth, bottom / top * sine / growth
    usual = large * growth, small / growth, *left, cosine, sine
    ratio = top / beside
    one = f.constant(1, top.dtype)
    lopsided = size_of(beside), size_of(ratio) * small, one, bottom / beside, ratio, one
    is_lopsided = size_of(ratio) < roundoff(top.dtype)
    outer, inner, *parts = (f.select(is_lopsided, *pair) for pair in zip(lopsided, usual))
    return outer, inner, Rotation(*parts[:2]), Rotation(*parts[2:])
