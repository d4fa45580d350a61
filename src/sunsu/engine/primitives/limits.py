"""Primitives that confine a value: to an interval, or to a narrower floating-point format.

Both expand into simpler primitives. They exist for their derivatives, which are not those of
their expansions.
"""

import numpy as np

from sunsu.engine.base import dtypes
from sunsu.engine.core import Array, ArrayType, Primitive, constant
from sunsu.engine.primitives import shape
from sunsu.engine.primitives.elementwise import (
    add,
    bit_and,
    bit_not,
    bit_or,
    bitcast,
    cast,
    common_type,
    elementwise,
    less,
    like,
    maximum,
    minimum,
    not_equal,
    only_where,
    select,
    shift_right_logical,
)

# On a bound, no operand gets any of the derivative.
clamp: Primitive = elementwise(
    "clamp",
    lambda low, x, high: np.minimum(np.maximum(low, x), high),
    "buifc",
    lambda t, _, low, x, high: only_where(bit_and(less(x, low), less(low, high)), t),
    lambda t, _, low, x, high: only_where(bit_and(less(low, x), less(x, high)), t),
    lambda t, _, low, x, high: only_where(less(high, x), t),
    expand=lambda low, x, high: minimum(maximum(low, x), high),
)


def _reduce_precision_type(x: ArrayType, *, exponent_bits: int, mantissa_bits: int) -> ArrayType:
    if exponent_bits < 1 or mantissa_bits < 0:
        raise ValueError(
            "reduce_precision needs at least 1 exponent bit and 0 mantissa bits, "
            f"not {exponent_bits} and {mantissa_bits}."
        )
    return common_type("reduce_precision", "f", [x])


def _reduce_precision(x: Array, *, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round to nearest even. Overflow gives infinity, and what would be subnormal gives zero."""
    source = dtypes.finfo(x.dtype)
    bits = bitcast(x, dtype=np.dtype(f"uint{source.bits}"))
    if (dropped := source.nmant - mantissa_bits) > 0:
        odd = bit_and(shift_right_logical(bits, like(bits, dropped)), like(bits, 1))
        bits = add(bits, add(odd, like(bits, (1 << (dropped - 1)) - 1)))
        bits = bit_and(bits, bit_not(like(bits, (1 << dropped) - 1)))
    if exponent_bits < source.nexp:
        bias, reach = (1 << (source.nexp - 1)) - 1, (1 << (exponent_bits - 1)) - 1
        infinity, largest, smallest = (
            constant(field << source.nmant, bits.dtype)
            for field in (2 * bias + 1, bias + reach, bias - reach + 1)
        )
        exponent, sign = bit_and(bits, infinity), bit_and(bits, like(bits, 1 << (source.bits - 1)))
        bits = select(less(largest, exponent), bit_or(sign, infinity), bits)
        bits = select(less(exponent, smallest), sign, bits)
    return select(not_equal(x, x), x, cast(bitcast(bits, dtype=x.dtype), x.dtype, x.type.weak))


reduce_precision: Primitive = shape.linear(
    "reduce_precision",
    infer=_reduce_precision_type,
    expand=_reduce_precision,
    transpose=lambda cotangent, x, **params: [reduce_precision(cotangent, **params)],
    batch=lambda size, batched, x, **params: reduce_precision(x, **params),
)
