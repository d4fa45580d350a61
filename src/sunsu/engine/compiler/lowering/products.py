"""Lowering of `dot`, and so of convolution, which is a dot with overlapping windows.

A product is an ordinary reducing kernel. If it reads each factor with constant strides,
`passes/products` will give it register tiles.
"""

import math
from collections.abc import Sequence

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import DType
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Load, Op
from sunsu.engine.compiler.ir.products import SMALLEST_TILED, factor_of
from sunsu.engine.compiler.lowering.reductions import reduced
from sunsu.engine.compiler.lowering.state import (
    SCALARS,
    Lazy,
    Lowering,
    lowers,
    positions,
    result_type,
)
from sunsu.engine.core import Equation
from sunsu.engine.primitives.products import working_dtype
from sunsu.engine.primitives.shape import inverse_permutation

_WIDENED_WHOLE = 1 << 13  # Elements. A larger factor is converted as it is read.


def _dimensions(
    rank: int, batch: Sequence[int], summed: Sequence[int], free: int, first: int
) -> list[int]:
    """Where each axis of an operand lies among the result's axes and then the contracted ones."""
    places = {axis: number for number, axis in enumerate(batch)}
    places |= {axis: first + number for number, axis in enumerate(summed)}
    others = [axis for axis in range(rank) if axis not in places]
    places |= {axis: free + number for number, axis in enumerate(others)}
    return [places[axis] for axis in range(rank)]


def _layout(lowering: Lowering, equation: Equation, lhs: Lazy) -> list[int]:
    """The order in which to store the result's axes. The last of them becomes the vector."""
    rank, summed = result_type(equation).ndim, equation.params["contracting"]
    user = lowering.scope.sole_user(equation.outputs[0])
    if (order := list(lowering.order(equation.outputs[0]))) != sorted(order):
        return order
    if user is None or user.primitive.name != "transpose":
        return list(range(rank))
    # Spare the transpose that follows, unless the vectors would come from overlapping windows.
    order = list(user.params["permutation"])
    from_lhs = order[-1] < len(lhs.shape) - len(summed[0])
    windows = isinstance(lhs.expr, Load) and lhs.size > lhs.expr.buffer.size
    return list(range(rank)) if from_lhs and windows else order


@lowers("dot")
def _dot(lowering: Lowering, equation: Equation, lhs: Lazy, rhs: Lazy) -> Lazy:
    result, rank = result_type(equation), result_type(equation).ndim
    summed, batch = equation.params["contracting"], equation.params["batch"]
    if not lhs.size:
        return Lazy(result.shape, ex.const(0, result.dtype))
    order = _layout(lowering, equation, lhs)
    space = (*(result.shape[axis] for axis in order), *(lhs.shape[axis] for axis in summed[0]))
    axes = positions(space)
    axes[:rank] = [axes[axis] for axis in inverse_permutation(order)]
    frees = len(batch[0]), len(lhs.shape) - len(summed[0])
    sides = zip((len(lhs.shape), len(rhs.shape)), batch, summed, frees)
    coordinates = [[axes[place] for place in _dimensions(*side, rank)] for side in sides]

    dtype, size = working_dtype(lhs.dtype, result.dtype), math.prod(space)
    is_large = size >= SMALLEST_TILED and math.prod(space[rank:]) > SCALARS
    if is_large and dtypes.KINDS[dtype] in "iu" and dtype.itemsize < 4:
        dtype = dtypes.I32  # Its low bits are the same.
    factors = []
    for atom, operand, where in zip(equation.inputs, (lhs, rhs), coordinates):
        if operand.size == size:  # Each element is used once, so it can be computed there.
            operand = _converted(operand, dtype)
        elif is_large:
            operand = _factor(lowering, operand, dtype)
            if operand.dtype == atom.dtype:  # Later readers, too, are spared computing it again.
                lowering.scope.replace(atom, operand)
        else:
            operand = lowering.settle(_converted(operand, dtype))
        factors.append(operand.at(where))
    times, plus = ("bit_and", "bit_or") if dtype == dtypes.BOOL else ("multiply", "add")
    terms = Lazy(space, ex.op(times, dtype, *factors))
    total = reduced(lowering, terms, range(rank, len(space)), plus)
    return _converted(total, result.dtype).permuted(inverse_permutation(order))


def _converted(value: Lazy, dtype: DType) -> Lazy:
    return Lazy(value.shape, ex.converted(value.expr, dtype))


def _multiplies_narrow(lowering: Lowering, narrow: DType, wide: DType) -> bool:
    if narrow == dtypes.BF16:
        return wide == dtypes.F32 and lowering.target.multiplies_bfloat16
    return dtypes.KINDS[narrow] in "iu" and narrow.itemsize <= 2 and dtypes.KINDS[wide] in "iu"


def _factor(lowering: Lowering, operand: Lazy, dtype: DType) -> Lazy:
    """`operand` in a form that a tile can read. It stays narrow if it can be multiplied so."""
    wide = _converted(operand, dtype)
    if isinstance(wide.expr, Op) and wide.expr.name == "convert":
        narrow = Lazy(wide.shape, wide.expr.operands[0])
        if _multiplies_narrow(lowering, narrow.dtype, dtype):
            return _converted(lowering.in_memory(narrow), dtype)
    if operand.size > _WIDENED_WHOLE and factor_of(wide.expr):
        return wide
    return lowering.in_memory(lowering.settle(wide))
