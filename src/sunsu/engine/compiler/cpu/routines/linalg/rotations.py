"""What the QR iterations for eigenvalues and for singular values share, with a matrix to a lane.

Both chase a bulge through a block of a matrix that has two diagonals. Every lane has a block and a
direction of its own, and sits out the steps that lie outside it. So each takes the steps that
LAPACK would on that matrix alone, and gets its signs. Positions are floats, to give masks that fit.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sunsu.engine.base.dtypes import BOOL, I32, DType
from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg.reflections import larger, unit_of
from sunsu.engine.compiler.cpu.routines.linalg.stacks import Matrix, Position, subroutine


def roundoff(dtype: DType) -> float:
    return float(np.finfo(dtype).eps) / 2


def size_of(x: Value) -> Value:
    return x.function.intrinsic("fabs", x)


def signed(size: Value | float, sign: Value) -> Value:
    return sign.function.intrinsic("copysign", size, sign)


def length(x: Value, y: Value | float) -> Value:
    f = x.function
    return f.intrinsic("sqrt", f.multiply_add(x, x, y * y))


def update(variable: Variable, mask: Value, value: Value | float) -> None:
    variable.set(mask.function.select(mask, value, variable.get()))


class Rotation(NamedTuple):
    cosine: Value
    sine: Value

    def __call__(self, x: Value, y: Value) -> tuple[Value, Value]:
        (cosine, sine), f = self, x.function
        return f.multiply_add(cosine, x, sine * y), f.multiply_add(cosine, y, -sine * x)

    def turn(self, mask: Value, vectors: "Vectors | None", i: Position, j: Position) -> None:
        """Rotate two columns in these lanes. In the others, only the sign of a zero can change."""
        if vectors is None:
            return
        f, z = mask.function, vectors.matrix
        masked = Rotation(f.select(mask, self.cosine, 1), f.select(mask, self.sine, 0))
        with f.loop(0, vectors.size) as row:
            z[row, i], z[row, j] = masked(z[row, i], z[row, j])


def givens(x: Value, y: Value) -> tuple[Rotation, Value]:
    """The rotation that takes (x, y) to (r, 0) with no negative cosine, and r: LAPACK's lartg."""
    f = x.function
    unit, shrink = unit_of(f, larger(f, size_of(x), size_of(y)))
    x, y = f.multiply_add(x, shrink, 0), y * shrink  # Adding zero turns -0 into 0.
    r, is_idle = signed(length(x, y), x), y.eq(0)
    return Rotation(f.select(is_idle, 1, x / r), f.select(is_idle, 0, y / r)), r * unit


class Vectors(NamedTuple):
    """The leading square of a matrix, whose columns collect rotations."""

    matrix: Matrix
    size: int

    @staticmethod
    def identity(f: Function, like: Matrix, size: int, rows: int, columns: int) -> "Vectors":
        matrix = Matrix.scratch(f, like.dtype, like.lanes, rows, columns)
        with f.loop(0, rows * columns) as i:
            matrix[0, i] = 0
        with f.loop(0, min(rows, columns)) as i:
            matrix[i, i] = matrix.field.one(f)
        return Vectors(matrix, size)


class Block(NamedTuple):
    """The first and the last position of a lane's block. In an idle lane both are zero."""

    first: Value
    last: Value


class Ends(NamedTuple):
    """The first entry of each lane's block, and the three of its last two rows."""

    top: Value
    above: Value
    beside: Value
    bottom: Value


class Step(NamedTuple):
    """A place in a sweep, and the lanes whose block holds it, starts there, and ends there."""

    i: Value
    is_inside: Value
    is_first: Value
    is_last: Value


class Bands:
    """The diagonal `d` and the one beside it, `e`, which has a zero at either end."""

    def __init__(self, f: Function, dtype: DType, lanes: int, size: int) -> None:
        self.f, self.dtype, self.lanes, self.size = f, dtype, lanes, size
        self.d = Matrix.scratch(f, dtype, lanes, size)
        self.e = Matrix.scratch(f, dtype, lanes, size + 1).corner(1)
        self.e[-1] = self.e[size - 1] = 0

    def variable(self, number: float = 0) -> Variable:
        return Variable(self.f.constant(number, self.dtype, self.lanes))

    def position(self, i: Value) -> Value:
        return i.cast(I32).cast(self.dtype).splat(self.lanes)

    def ends(self, block: Block, d: Matrix) -> Ends:
        """`d` is the diagonal, or any other array as long."""
        top, above, beside, bottom = found = [self.variable() for _ in range(4)]
        with self.f.loop(0, self.size - 1) as i:
            here = self.position(i)
            update(top, here.eq(block.first), d[i])
            for each, entry in ((above, d[i]), (beside, self.e[i]), (bottom, d[i + 1])):
                update(each, here.eq(block.last - 1), entry)
        return Ends(*(each.get() for each in found))

    def last_block(self) -> Block:
        """The last block of three or more rows that has no zero in `e`."""
        start, first, last = self.variable(), self.variable(), self.variable()
        with self.f.loop(0, self.size - 1) as i:
            here, is_joined = self.position(i), self.e[i].ne(0)
            is_long = is_joined & (start.get() < here)
            update(first, is_long, start.get())
            update(last, is_long, here + 1)
            update(start, ~is_joined, here + 1)
        return Block(first.get(), last.get())

    @contextlib.contextmanager
    def rounds(self, unfinished: Variable) -> Iterator[None]:
        """Repeat until the body leaves no lane `unfinished`, or for longer than LAPACK would."""
        f, left = self.f, Variable(self.f.index(30 * self.size**2))
        unfinished.set(f.constant(True, BOOL))
        with f.repeat(lambda: unfinished.get().any() & (left.get() > 0)):
            yield
            left.set(left.get() - 1)

    @contextlib.contextmanager
    def mirrored(self, mask: Value, block: Block) -> Iterator[Block]:
        """Reverse the matrices in these lanes for a while, so that every sweep goes forwards."""
        self._mirror(mask)
        ends = zip(reversed(block), block)
        yield Block(*(self.f.select(mask, self.size - 1 - other, own) for other, own in ends))
        self._mirror(mask)

    def _mirror(self, mask: Value) -> None:
        with self.f.loop(0, self.size // 2) as i:
            exchange(mask, self.d, i, self.size - 1 - i)
            exchange(mask, self.e, i, self.size - 2 - i)

    @contextlib.contextmanager
    def sweep(self, block: Block) -> Iterator[Step]:
        with self.f.loop(0, self.size - 1) as i:
            here = self.position(i)
            is_inside = (block.first <= here) & (here < block.last)
            with self.f.when(is_inside.any()):
                is_first, is_last = here.eq(block.first), (here + 1).eq(block.last)
                yield Step(i, is_inside, is_inside & is_first, is_inside & is_last)

    def collect(
        self, rotation: Rotation, step: Step, is_mirrored: Value, *targets: Vectors | None
    ) -> None:
        """Apply a sweep's rotation to the first target, or in a mirrored lane to the second."""
        i, back = step.i, self.size - 1 - step.i
        rotation.turn(step.is_inside & ~is_mirrored, targets[0], i, i + 1)
        rotation.turn(step.is_inside & is_mirrored, targets[1], back, back - 1)


def assign(mask: Value, array: Matrix, i: Position, value: Value | float) -> None:
    array[i] = mask.function.select(mask, value, array[i])


def exchange(mask: Value, array: Matrix, i: Position, j: Position) -> None:
    f, x, y = mask.function, array[i], array[j]
    array[i], array[j] = f.select(mask, y, x), f.select(mask, x, y)


@subroutine
def sort(f: Function, size: Value, values: Matrix, *vectors: Matrix) -> None:
    """Selection sort, which leaves equal values in LAPACK's order. The rows of `vectors` follow."""
    with f.loop(0, size - 1) as i:
        least, place = Variable(values[i]), Variable(f.constant(0, values.dtype, values.lanes))
        with f.loop(i + 1, size, entered=True) as j:
            is_less = values[j] < least.get()
            update(least, is_less, values[j])
            update(place, is_less, j.cast(values.dtype))
        with f.loop(i + 1, size, entered=True) as j:
            is_here = place.get().eq(j.cast(values.dtype))
            exchange(is_here, values, i, j)
            if vectors:
                with f.loop(0, size, entered=True) as k:
                    for each in vectors:
                        exchange(is_here, each.corner(0, k), i, j)
