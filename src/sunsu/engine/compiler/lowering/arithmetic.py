"""Lowering of elementwise primitives: each adds one node to its operands' formulas."""

from sunsu.engine.base.dtypes import F32, F64
from sunsu.engine.compiler.ir import expr as ex
from sunsu.engine.compiler.ir.expr import Const, Expr, Op
from sunsu.engine.compiler.lowering.state import (
    CHEAP,
    Lazy,
    Lowering,
    axes_of,
    lowers,
    result_type,
)
from sunsu.engine.core import Equation, Params, Shape

_LONG_ROW = 32  # Elements over which scalar work at the start of each row is negligible.
_HALVES = (-3, -1, 1, 3, 5)  # Twice the exponents for which a root beats a logarithm.


def repeated(lowering: Lowering, value: Lazy, shape: Shape) -> Lazy:
    """Broadcast `value`. It is computed first, unless a kernel could do so once per row."""
    axes = axes_of(shape)
    leading = len(value.expr.axes)
    if len(value.shape) - value.shape.count(1) < len(axes):
        row = ex.extent_of(axes[leading:])
        once_per_row = leading and value.expr.axes == set(axes[:leading]) and row >= _LONG_ROW
        if not (once_per_row and value.expr.cost <= 4 * CHEAP):
            value = lowering.settle(value)
    return Lazy(shape, value.expr)


def _fused(lowering: Lowering, equation: Equation, terms: list[Expr]) -> Expr | None:
    """A sum of which one term is a product that nothing else reads, rounded only once.

    Deciding this here, rather than leaving it to LLVM, gives a value the same bits in every
    kernel that recomputes it.
    """
    for side in (1, 0):
        product, other = terms[side], terms[1 - side]
        fusable = equation.inputs[side] in lowering.scope.products and product is not other
        if fusable and isinstance(product, Op) and product.name == "multiply":
            left, right = product.operands
            if equation.primitive.name == "subtract" and side:
                left = ex.op("negate", left.dtype, left)
            elif equation.primitive.name == "subtract":
                other = ex.op("negate", other.dtype, other)
            return ex.op("multiply_add", product.dtype, left, right, other)
    return None


def _doubled(half: Expr) -> Expr | None:
    """`x`, if this is `0.5 * x`, as it is in the slope of `logistic`."""
    is_product = isinstance(half, Op) and half.name == "multiply"
    return (
        half.operands[1] if is_product and half.operands[0] is ex.const(0.5, half.dtype) else None
    )


def _squared_number(name: str, terms: list[Expr], params: Params) -> Expr | None:
    """`z`, if this is the square of `abs(z)` for a complex `z`, which then needs no root."""
    size = terms[0]
    is_square = terms == [size, size] if name == "multiply" else params.get("exponent") == 2
    if is_square and isinstance(size, Op) and size.name == "absolute":
        return size.operands[0] if size.operands[0].dtype.kind == "c" else None
    return None


def lower_elementwise(lowering: Lowering, equation: Equation, *operands: Lazy) -> Lazy:
    name, result = equation.primitive.name, result_type(equation)
    shape = result.shape
    terms = [x.expr if x.shape == shape else repeated(lowering, x, shape).expr for x in operands]
    if name == "convert":
        return Lazy(shape, ex.converted(terms[0], result.dtype))
    if result.dtype in (F32, F64):
        if name in ("multiply", "integer_power") and (
            z := _squared_number(name, terms, equation.params)
        ):
            return Lazy(shape, ex.op("squared_magnitude", result.dtype, z))
        if name == "multiply" and lowering.scope.sole_user(equation.outputs[0]):
            lowering.scope.products.add(equation.outputs[0])
        elif name in ("add", "subtract") and (fused := _fused(lowering, equation, terms)):
            return Lazy(shape, fused)
        elif name == "power" and isinstance(y := terms[1], Const) and 2 * y.value in _HALVES:
            return Lazy(shape, ex.op("half_power", result.dtype, terms[0], halves=int(2 * y.value)))
        elif name == "sech_squared" and (whole := _doubled(terms[0])):
            return Lazy(shape, ex.op("sech_squared_of_half", result.dtype, whole))
    return Lazy(shape, ex.op(name, result.dtype, *terms, **equation.params))


@lowers("stop_gradient")
def _identity(lowering: Lowering, equation: Equation, x: Lazy) -> Lazy:
    return x


@lowers("barrier")
def _barrier(lowering: Lowering, equation: Equation, *operands: Lazy) -> list[Lazy]:
    lowering.forget_copies()
    return list(operands)
