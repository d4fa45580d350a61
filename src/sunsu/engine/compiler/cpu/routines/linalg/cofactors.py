"""The cofactors of a real matrix that may be singular, which are the slopes of its determinant.

Elimination with complete pivoting gives X A Z' = D, where D is diagonal, and X and Z have
determinants of 1 or -1. The cofactors are then X' W Z, where each entry of W is the product of all
the others of D. So nothing is divided by a pivot that is much smaller than itself.
"""

from sunsu.engine.compiler.cpu.codegen.builder import Function, Value, Variable
from sunsu.engine.compiler.cpu.routines.linalg.rotations import exchange, size_of, update
from sunsu.engine.compiler.cpu.routines.linalg.stacks import Job, Matrix, contents, new_view
from sunsu.engine.compiler.lowering.state import Lazy, Lowering
from sunsu.engine.core import ArrayType


def cofactors(lowering: Lowering, a: Lazy) -> Lazy:
    *batch, _, size = a.shape
    result = new_view(ArrayType(a.shape, a.dtype))
    work = new_view(ArrayType((*batch, 2 * size, 2 * size), a.dtype))

    def body(f: Function, _: Value, source: Matrix, target: Matrix, m: Matrix) -> None:
        # X grows beside the matrix and Z' below it, so that they share its rows and its columns.
        x, z = m.corner(0, size), m.corner(size).transposed
        with f.loop(0, size) as i, f.loop(0, size) as j:
            m[i, j], target[i, j] = source[i, j], 0
            x[i, j] = z[i, j] = i.eq(j).cast(a.dtype)
        sign = _diagonalise(f, m, size)
        with f.loop(0, size) as k:
            weight = sign * _product_of_others(f, m, k, size)
            with f.loop(0, size) as i, f.loop(0, size) as j:
                target[i, j] += x[k, i] * z[k, j] * weight

    job = Job("cofactors", a.shape[:-2], [lowering.view(a)], [result, work], 6 * size**3)
    job.run(lowering, body)
    return contents(result)


def _diagonalise(f: Function, m: Matrix, size: int) -> Value:
    """Gives -1 if the number of exchanges was odd, and otherwise 1."""
    sign = Variable(f.constant(1, m.dtype))
    with f.loop(0, size) as k:
        largest, row, column = Variable(size_of(m[k, k])), Variable(k), Variable(k)
        with f.loop(k, size, entered=True) as i, f.loop(k, size, entered=True) as j:
            is_larger = size_of(m[i, j]) > largest.get()
            for variable, value in ((largest, size_of(m[i, j])), (row, i), (column, j)):
                update(variable, is_larger, value)
        for lines, pivot in ((m, row.get()), (m.transposed, column.get())):
            update(sign, pivot.ne(k), -sign.get())
            with f.loop(0, 2 * size) as j:
                exchange(pivot.ne(k), lines.corner(0, j), k, pivot)
        for lines in (m, m.transposed):
            with f.when(m[k, k].ne(0)), f.loop(k + 1, size) as i:
                weight, lines[i, k] = lines[i, k] / m[k, k], 0
                with f.loop(k + 1, 2 * size, entered=True) as j:
                    lines[i, j] -= weight * lines[k, j]
    return sign.get()


def _product_of_others(f: Function, m: Matrix, k: Value, size: int) -> Value:
    """The pivots tend to fall, so taking them from either end keeps the product in range."""
    product, first, last = (
        Variable(f.constant(1, m.dtype)),
        Variable(f.index(0)),
        Variable(f.index(size - 1)),
    )
    with f.loop(0, size):
        is_large = size_of(product.get()) > 1
        i = f.select(is_large, last.get(), first.get())
        update(last, is_large, i - 1)
        update(first, ~is_large, i + 1)
        update(product, i.ne(k), product.get() * m[i, i])
    return product.get()
