"""The error function, its complement and its inverse."""

import math

from sunsu.engine.base.dtypes import F32
from sunsu.engine.compiler.cpu.codegen.builder import Value
from sunsu.engine.compiler.cpu.maths import coefficients, exponentials, floats, logarithms
from sunsu.engine.compiler.cpu.maths.floats import (
    absolute,
    fitted,
    multiply_add,
    pick,
    polynomial,
    select,
)
from sunsu.engine.primitives.inverse_erf import DOUBLE_PIECES, SINGLE_PIECES


def _upper_tail(x: Value) -> Value:
    """`erfc` for `x >= 0`, through a change of variable by Shepherd and Laframboise (1981)."""
    x = floats.at_most(x, math.sqrt(exponentials.vanishing_point(x)))
    u = x / (x + 3)
    excess = u * polynomial(u - 0.5, fitted(coefficients.ERFC, x))
    square, square_low = floats.exact_product(x, x)
    power, r = exponentials.split(-square)
    grown = exponentials.reduced_expm1(r - square_low)
    # (1 + excess) (1 + grown) / (1 + 2x), with the ones kept apart until the last rounding.
    excess = multiply_add(excess, grown, excess + grown)
    reciprocal = 1 / multiply_add(x, 2, 1)
    quotient = multiply_add(excess, reciprocal, reciprocal)
    remainder = floats.exact_multiply_add(quotient, x * -2, 1) + (excess - quotient)
    return multiply_add(remainder, reciprocal, quotient) * power


def erfc(x: Value) -> Value:
    tail = _upper_tail(absolute(x))
    return select(x < 0, 2 - tail, tail)


def erf(x: Value) -> Value:
    size = absolute(x)
    excess = polynomial(x * x, fitted(coefficients.ERF, x))
    # Unfused, the product alone could be a subnormal.
    near = multiply_add(size, excess, size) if x.function.target.has_fma else size * (excess + 1)
    if x.dtype != F32:
        result = floats.patch(near, size > 1, lambda: 1 - _upper_tail(size), rare=False)
        return floats.copy_sign(result, x)
    exponent = polynomial(floats.at_most(size, 4), coefficients.ERF_TAIL["single"])
    return floats.copy_sign(select(size > 1, 1 - exponentials.bounded_exp2(exponent), near), x)


def erf_inv(x: Value) -> Value:
    """Giles's approximation, which JAX's random streams depend on. See `inverse_erf`."""
    central, *outer = pick(x, SINGLE_PIECES, DOUBLE_PIECES)
    minus_w = logarithms.log1p(-x * x)

    def tails(minus_w: Value) -> Value:
        root, result = floats.sqrt(-minus_w), floats.like(minus_w, math.inf)
        for piece in reversed(outer):
            value = floats.horner(root - piece.centre, piece.coefficients)
            result = select(minus_w > -piece.limit, value, result)
        return result

    usual = floats.horner(-central.centre - minus_w, central.coefficients)
    return x * floats.patch(usual, minus_w <= -central.limit, lambda: tails(minus_w))
