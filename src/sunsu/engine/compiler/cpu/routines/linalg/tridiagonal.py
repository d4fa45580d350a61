"""Eigenvalues and vectors of symmetric tridiagonal matrices, with a matrix to a lane.

The implicit QL and QR iterations with Wilkinson's shift (Bowdler, Martin, Reinsch and Wilkinson,
1968), with the tests and choices of LAPACK's steqr, on which the signs of the vectors depend.
"""

import numpy as np

from sunsu.engine.base.dtypes import BOOL
from sunsu.engine.compiler.cpu.codegen.builder import Value, Variable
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


def diagonalise(bands: Bands, vectors: Vectors | None) -> Value:
    """Leave the ascending eigenvalues in `d`, and give the lanes that did not converge."""
    f, unfinished = bands.f, Variable(bands.f.constant(False, BOOL, bands.lanes))
    if bands.size > 2:
        slopes = _slopes(bands)
        with bands.rounds(unfinished):
            _drop_negligible(bands)
            block = bands.last_block()
            unfinished.set(block.last > 0)
            with f.when(unfinished.get().any()):
                is_rising = bands.ends(block, slopes).top >= 0  # Then it is QL.
                with bands.mirrored(is_rising, block) as forwards:
                    _sweep(bands, forwards, is_rising, vectors)
    else:
        _drop_negligible(bands)
    with f.loop(0, bands.size - 1) as i:
        _finish_pair(bands, i, vectors)
    sort(f, bands.size, bands.d, *([vectors.matrix.transposed] if vectors else []))
    return unfinished.get()


def _is_negligible(bands: Bands, i: Value) -> Value:
    d, e, tiny = bands.d, bands.e, float(np.finfo(bands.dtype).tiny)
    return e[i] * e[i] <= roundoff(bands.dtype) ** 2 * size_of(d[i]) * size_of(d[i + 1]) + tiny


def _drop_negligible(bands: Bands) -> None:
    with bands.f.loop(0, bands.size - 1) as i:
        assign(_is_negligible(bands, i), bands.e, i, 0)


def _slopes(bands: Bands) -> Matrix:
    """By how much the last entry of each row's first block is larger than the block's first."""
    f, size, end = bands.f, bands.size, bands.variable()
    slopes = Matrix.scratch(f, bands.dtype, bands.lanes, size)
    _drop_negligible(bands)
    with f.loop(0, size) as i:
        update(end, bands.e[i - 1].eq(0), size_of(bands.d[i]))
        slopes[i] = end.get()
    with f.loop(0, size) as back:
        i = size - 1 - back
        update(end, bands.e[i].eq(0), size_of(bands.d[i]))
        slopes[i] = end.get() - slopes[i]
    return slopes


def _sweep(bands: Bands, block: Block, is_mirrored: Value, vectors: Vectors | None) -> None:
    """One QR step, shifted by the nearer eigenvalue of the block's last two rows."""
    f, d, e = bands.f, bands.d, bands.e
    top, above, beside, bottom = bands.ends(block, d)
    ratio = (above - bottom) / (2 * beside)
    pivot = Variable(top - bottom + beside / (ratio + signed(length(ratio, 1), ratio)))
    cosine, sine, moved = bands.variable(1), bands.variable(1), bands.variable(0)
    with bands.sweep(block) as step:
        i, kept = step.i, cosine.get() * e[step.i]
        rotation, r = givens(pivot.get(), sine.get() * e[i])
        assign(step.is_inside & ~step.is_first, e, i - 1, r)
        entry = d[i] - moved.get()
        r = f.multiply_add(d[i + 1] - entry, rotation.sine, 2 * rotation.cosine * kept)
        results = *rotation, rotation.sine * r, f.multiply_add(rotation.cosine, r, -kept)
        for variable, value in zip((cosine, sine, moved, pivot), results):
            update(variable, step.is_inside, value)
        assign(step.is_inside, d, i, entry + moved.get())
        assign(step.is_last, d, i + 1, d[i + 1] - moved.get())
        assign(step.is_last, e, i, pivot.get())
        bands.collect(rotation, step, is_mirrored, vectors, vectors)


def _finish_pair(bands: Bands, i: Value, vectors: Vectors | None) -> None:
    """Diagonalise a block of two rows as LAPACK's laev2 does, with the larger eigenvalue first."""
    f, a, b, c = bands.f, bands.d[i], bands.e[i], bands.d[i + 1]
    total, gap, is_pair = a + c, a - c, b.ne(0)
    spread = length(gap, b + b)
    outer = 0.5 * (total + f.select(total < 0, -spread, spread))
    leads = size_of(a) > size_of(c)
    inner = f.select(leads, a, c) / outer * f.select(leads, c, a) - b / outer * b
    assign(is_pair, bands.d, i, outer)
    assign(is_pair, bands.d, i + 1, f.select(total.eq(0), -outer, inner))
    far = gap + f.select(gap < 0, -spread, spread)
    is_steep = size_of(far) > size_of(b + b)
    tangent = -f.select(is_steep, b + b, far) / f.select(is_steep, far, b + b)
    long = 1 / length(tangent, 1)
    x, y = f.select(is_steep, tangent * long, long), f.select(is_steep, long, tangent * long)
    differ = (total < 0) ^ (gap < 0)
    Rotation(f.select(differ, x, -y), f.select(differ, y, x)).turn(is_pair, vectors, i, i + 1)
