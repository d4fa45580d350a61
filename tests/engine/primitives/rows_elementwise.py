"""The rows for primitives that work element by element."""

import functools
import importlib

import mpmath
import numpy as np
import scipy.special as special
from engine.primitives.rows import (
    ANY,
    BITS,
    COMPLEX,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    REALS,
    SHAPES,
    Operand,
    Row,
)

from sunsu.engine.base import dtypes
from sunsu.engine.core import Primitive

PRIMITIVES = {
    value.name: value
    for module in ("elementwise", "transcendental", "special", "limits", "fused", "gates")
    for value in vars(importlib.import_module(f"sunsu.engine.primitives.{module}")).values()
    if isinstance(value, Primitive)
}
WIDE, POSITIVE, UNIT = (-3, 3), (0.2, 4), (-0.9, 0.9)
PATTERNS, SHIFTS = (-(2**40), 2**40), (0, 70)
ORDERED = (*REALS, "bool")


def row(name, reference, dtypes, *ranges, wrt=None, slack=1, **params):
    """A row with one operand for each range, in every shape and then broadcast."""
    ranges = ranges or [WIDE]
    groups = [[shape] * len(ranges) for shape in SHAPES]
    if len(ranges) > 1:
        groups += [[(3, 1), (9,), ()], [(), (2, 9), (2, 1)]]
    operands = [[Operand(shape, *span) for shape, span in zip(group, ranges)] for group in groups]
    function = functools.partial(PRIMITIVES[name.split()[0]], **params)
    return Row(name, function, reference, operands, dtypes, wrt, slack)


def on_integers(function):
    """Apply `function(width, *Python integers)` to each element, wrapping the result around."""

    def reference(*arrays):
        width = 8 * arrays[0].itemsize
        wrapped = np.frompyfunc(lambda *xs: function(width, *xs) % 2**width, len(arrays), 1)
        results = wrapped(*(array.astype(object) for array in arrays))
        return np.asarray(results, np.uint64).astype(arrays[0].dtype)

    return reference


def quotient(width, x, y):
    return -1 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def arithmetic_shift(width, x, y):
    half = 2 ** (width - 1)
    return ((x + half) % (2 * half) - half) >> y


def saturated(x):
    return np.clip(np.trunc(x), -128, 127).astype(np.int8)


def three_mantissa_bits(x):
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 16) / 16, exponent)


def igamma_slope(a, x):
    return (special.gammainc(a + 1e-5, x) - special.gammainc(a - 1e-5, x)) / 2e-5


def convert(dtype, reference=None, sources=ANY, span=WIDE):
    reference = reference or (lambda x: (x if dtype.kind in "bc" else x.real).astype(dtype))
    return row(f"convert to {dtype}", reference, sources, span, dtype=dtype, weak=False)


SINGLE, DOUBLE = ("float32",), ("float32", "float64")
ROWS = [
    row("add", np.add, NUMBERS, WIDE, WIDE),
    row("subtract", np.subtract, NUMBERS, WIDE, WIDE),
    row("multiply", np.multiply, NUMBERS, WIDE, WIDE),
    row("divide", np.divide, INEXACT, WIDE, POSITIVE),
    row("divide integers", on_integers(quotient), INTEGERS, (-99, 99), WIDE),
    row("remainder", np.fmod, FLOATS, WIDE, POSITIVE),
    row(
        "remainder integers",
        on_integers(lambda width, x, y: x - y * quotient(width, x, y)),
        INTEGERS,
        (-99, 99),
        WIDE,
    ),
    row("power", np.power, INEXACT, POSITIVE, WIDE, slack=4),
    row("integer_power", lambda x: x**5, NUMBERS, exponent=5, slack=2),
    row("integer_power negative", lambda x: x**-2, INEXACT, POSITIVE, exponent=-2),
    row("integer_power zero", np.ones_like, NUMBERS, exponent=0),
    row("maximum", np.maximum, ANY, WIDE, WIDE),
    row("minimum", np.minimum, ANY, WIDE, WIDE),
    row("clamp", lambda low, x, high: np.clip(x, low, high), REALS, (0, 1), WIDE, (1, 2)),
    row("negate", np.negative, NUMBERS),
    row("absolute", np.abs, NUMBERS),
    row("sign", np.sign, REALS),
    row("sign complex", np.sign, COMPLEX),
    row("floor", np.floor, FLOATS),
    row("ceil", np.ceil, FLOATS),
    row("round_even", np.rint, FLOATS),
    row("round_away", lambda x: np.trunc(x + np.copysign(0.5, x)), FLOATS),
    row("next_after", np.nextafter, FLOATS, WIDE, WIDE, wrt=()),
    row("stop_gradient", lambda x: x, ANY, wrt=()),
    row("reduce_precision", three_mantissa_bits, FLOATS, exponent_bits=8, mantissa_bits=3, wrt=()),
    row("bit_and", np.bitwise_and, BITS, PATTERNS, PATTERNS),
    row("bit_or", np.bitwise_or, BITS, PATTERNS, PATTERNS),
    row("bit_xor", np.bitwise_xor, BITS, PATTERNS, PATTERNS),
    row("bit_not", np.invert, BITS, PATTERNS),
    row("shift_left", on_integers(lambda _, x, y: x << y), INTEGERS, PATTERNS, SHIFTS),
    row(
        "shift_right_logical",
        on_integers(lambda width, x, y: x % 2**width >> y),
        INTEGERS,
        PATTERNS,
        SHIFTS,
    ),
    row("shift_right_arithmetic", on_integers(arithmetic_shift), INTEGERS, PATTERNS, SHIFTS),
    row("population_count", on_integers(lambda w, x: (x % 2**w).bit_count()), INTEGERS, PATTERNS),
    row("leading_zeros", on_integers(lambda w, x: w - (x % 2**w).bit_length()), INTEGERS, (-9, 99)),
    row("equal", np.equal, BITS + INEXACT, WIDE, WIDE),
    row("not_equal", np.not_equal, BITS + INEXACT, WIDE, WIDE),
    row("less", np.less, ORDERED, WIDE, WIDE),
    row("less_equal", np.less_equal, BITS + FLOATS, WIDE, WIDE),
    row("is_finite", np.isfinite, FLOATS, (-3, 3, None, lambda x: np.where(x > 1, np.inf, x))),
    row("select", np.where, ANY, (0, 1, "bool"), WIDE, WIDE),
    convert(dtypes.F64),
    convert(dtypes.C128),
    convert(dtypes.BOOL, sources=BITS + INEXACT),
    convert(dtypes.I8, saturated, FLOATS, (-200, 200)),
    convert(dtypes.U16, sources=BITS, span=PATTERNS),
    row("convert to half", lambda x: x.astype("f2"), SINGLE, wrt=(), dtype=dtypes.F16, weak=False),
    row("bitcast", lambda x: x.astype("f4").view("u4"), SINGLE, wrt=(), dtype=dtypes.U32),
    row("real", np.real, COMPLEX),
    row("imag", np.imag, COMPLEX),
    row("conjugate", np.conjugate, COMPLEX),
    row("make_complex", lambda x, y: x + 1j * y, DOUBLE, WIDE, WIDE),
    *(row(name, getattr(np, name), INEXACT) for name in ("exp", "exp2", "expm1", "sin", "cos")),
    *(row(name, getattr(np, name), INEXACT) for name in ("sinh", "cosh", "tanh", "asinh")),
    *(row(name, getattr(np, name), INEXACT, UNIT) for name in ("tan", "asin", "acos", "atan")),
    *(row(name, getattr(np, name), INEXACT, POSITIVE) for name in ("log", "log1p", "sqrt")),
    row("atanh", np.atanh, INEXACT, UNIT),
    row("acosh", np.acosh, INEXACT, (1.1, 9)),
    row("atan2", np.atan2, FLOATS, WIDE, WIDE),
    row("rsqrt", lambda x: 1 / np.sqrt(x), INEXACT, POSITIVE),
    row("cbrt", np.cbrt, FLOATS),
    row("logistic", lambda x: 1 / (1 + np.exp(-x)), INEXACT),
    row("erf", special.erf, FLOATS),
    row("erfc", special.erfc, FLOATS),
    row("erf_inv", special.erfinv, FLOATS, UNIT),
    row("lgamma", special.gammaln, FLOATS, POSITIVE),
    row("digamma", special.digamma, FLOATS, POSITIVE),
    row("polygamma", special.polygamma, FLOATS, (1, 3, None, np.rint), POSITIVE, wrt=[1]),
    row("zeta", special.zeta, FLOATS, (1.5, 4), POSITIVE, wrt=[1]),
    row("sech_squared", lambda x: np.cosh(x) ** -2, INEXACT, UNIT),
    row("one_minus_square", lambda x: 1 - x * x, INEXACT),
    row("gated", lambda x: x / (1 + np.exp(-x)), FLOATS, gate="sigmoid", slope=False),
    row("fma", lambda a, b, c: a * b + c, DOUBLE, WIDE, WIDE, WIDE),
    row(
        "precise_hypergeometric",
        np.vectorize(lambda *numbers: float(mpmath.hyp1f1(*numbers)), [float]),
        DOUBLE,
        *[POSITIVE] * 3,
        wrt=[0],
        orders=(0,) * 3,
    ),
    # The derivatives of these belong to the public functions, and `accuracy` checks them.
    row("igamma", special.gammainc, FLOATS, POSITIVE, POSITIVE, wrt=()),
    row("igammac", special.gammaincc, FLOATS, POSITIVE, POSITIVE, wrt=()),
    row("igamma_grad_a", igamma_slope, SINGLE, POSITIVE, POSITIVE, wrt=()),
    row("betainc", special.betainc, FLOATS, POSITIVE, POSITIVE, (0.1, 0.9), wrt=()),
    row("bessel_i0e", special.i0e, FLOATS, wrt=()),
    row("bessel_i1e", special.i1e, FLOATS, wrt=()),
    row("scipy_special", special.jv, DOUBLE, POSITIVE, POSITIVE, wrt=(), function="jv"),
]
