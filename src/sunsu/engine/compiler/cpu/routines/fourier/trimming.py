"""Finds how little of a transform's operand must be read, and how little of its result made.

Convolutions pad a signal with zeros and crop what comes back, and filters keep a few frequencies.
The sweeps do both as they move numbers, and skip the lines that are all zeros or all unwanted.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sunsu.engine.compiler.cpu import maths
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Const, Expr, Load, Op
from sunsu.engine.compiler.lowering.layout import sliced
from sunsu.engine.compiler.lowering.program import Scope
from sunsu.engine.compiler.lowering.state import Lazy, positions, real_part_of_conversion
from sunsu.engine.core import Atom, Equation, Shape
from sunsu.engine.primitives.shape import inverse_permutation

_MOST_STEPS = 5  # From a result to its slices. With the next, it keeps the search short.
_MOST_USERS = 3


def _conditions(expr: Expr | None) -> Iterator[Expr]:
    """Some tests that all hold wherever `expr` is not zero."""
    if isinstance(expr, Load):
        yield from _conditions(expr.mask)
    elif isinstance(expr, Op) and expr.name == "within":
        yield expr
    elif isinstance(expr, Op) and expr.name in ("convert", "bit_and"):
        for operand in expr.operands:
            yield from _conditions(operand)
    elif isinstance(expr, Op) and expr.name == "select":
        test, chosen, other = expr.operands
        if other is ex.const(0, expr.dtype):
            yield from (*_conditions(test), *_conditions(chosen))


def _real_number(z: Expr) -> Expr | None:
    """The real part of a complex number that is known to have no other."""
    if isinstance(z, Op) and z.name == "make_complex":
        real, imaginary = z.operands
        return real if isinstance(imaginary, Const) and not imaginary.value else None
    found = real_part_of_conversion(z)
    return found if found and 2 * found.dtype.itemsize == z.dtype.itemsize else None


def without_zeros(x: Lazy, axes: Sequence[int]) -> Lazy:
    """`x` less the padding at the end of these axes, and as real numbers if it was made of them."""
    sizes, places = list(x.shape), positions(x.shape)
    for test in _conditions(x.expr):
        for axis in axes:
            if isinstance(test, Op) and test.operands[0].affine == (((places[axis], 1),), 0):
                sizes[axis] = min(sizes[axis], test.params["extent"])
    x = sliced(x, list(map(range, sizes))) if tuple(sizes) != x.shape else x
    return Lazy(x.shape, _real_number(x.expr) or x.expr)


class Use(NamedTuple):
    """A program reads only so much of the start of each axis, and perhaps only the real parts."""

    shape: Shape
    is_real: bool = False


def use_of(scope: Scope, atom: Atom, steps: int = _MOST_STEPS) -> Use:
    users = scope.users[atom]
    if atom in scope.results or not steps or not 0 < len(users) <= _MOST_USERS:
        return Use(atom.type.shape)
    uses = [_use_by(scope, each, atom, steps - 1) for each in users]
    shape = tuple(map(max, zip(*(each.shape for each in uses))))
    return Use(shape, all(each.is_real for each in uses))


def _use_by(scope: Scope, user: Equation, atom: Atom, steps: int) -> Use:
    name, params = user.primitive.name, user.params
    if name == "slice":
        return Use(params["limits"], use_of(scope, user.outputs[0], steps).is_real)
    if name == "transpose":
        shape, is_real = use_of(scope, user.outputs[0], steps)
        return Use(tuple(shape[n] for n in inverse_permutation(params["permutation"])), is_real)
    is_elementwise = maths.supports(name, ex.source_dtype(name, [x.type for x in user.inputs]))
    if is_elementwise and user.outputs[0].shape == atom.type.shape:
        drops_imaginary = name in ("real", "convert") and user.outputs[0].type.kind == "f"
        return Use(use_of(scope, user.outputs[0], steps).shape, drops_imaginary)
    return Use(atom.type.shape)
