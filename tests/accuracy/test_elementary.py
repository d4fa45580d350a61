"""The elementwise functions of `numpy` and `lax`, on real and complex numbers."""

import inspect
from math import inf, nan, pi

import mpmath as mp
from accuracy.sweep import (
    COMPLEX,
    NEAR_ONE,
    POSITIVE,
    SIGNED,
    UNIT,
    Row,
    assert_covered,
    cases,
    check,
    grid,
    signed,
)
from accuracy.tables import FINITE_GROWTH, limits, rows_of

import sunsu.numpy as jnp
from sunsu import lax
from sunsu.numpy import arithmetic, maths

row, lax_row = rows_of(jnp), rows_of(lax)

EVERYWHERE, INSIDE = [0.0, *SIGNED], [0.0, *signed(UNIT)]
ABOVE_ONE = [2 - each for each in NEAR_ONE] + [each for each in POSITIVE if each > 1]
SCALES = signed([1e-170, 1e-25, 1e-9, 0.7, 1.0, 2.9, 3e9, 2e25, 1e170])
FRACTIONS = signed([0.3, 0.7, 2.9, 12345.6])


def logarithm(name, base):
    edges = {0: (-inf, inf, -inf), inf: (inf, 0, 0), -1: nan}
    return row(name, lambda x: mp.log(x, base), POSITIVE + NEAR_ONE + [1.0], edges)


def log_of_sum(name, base):
    def reference(x, y):
        return max(x, y) + mp.log1p(mp.power(base, -min(abs(x - y), 5000))) / mp.log(base)

    operands = signed([1e-9, 0.3, 19.1, 83.1, 3e9])
    edges = {(-inf, 1): (1, 0, 1, 0, 0, 0), (1, inf): (inf, 0, 1, 0, 0, 0)}
    edges |= {(-inf, -inf): -inf, (inf, inf): inf, (inf, -inf): inf}
    return row(name, reference, (operands, operands), edges, backward=1)


def truncated(x):
    return mp.sign(x) * mp.floor(abs(x))


GROWS = {inf: (inf, inf, inf), 3e38: (inf, inf, inf)}
OFF_UNIT = {1.5: nan, -inf: nan}
POWER_EDGES = {(0, 0): (1, 0), (0, 1): (0, 1, 0, 0), (0, 2): (0, 0, 0, 2), (inf, -1): (0, 0, 0)}
BASES, EXPONENTS = [1e-18, 1e-9, 0.3, 1.0, 1.0007, 19.1, 2e21], [-2.0, -0.4, 0.0, 1e-9, 1.0, 1.3]
PAIRS = FRACTIONS, signed([0.11, 1.7, 97.3])

REAL_ROWS = [
    row("exp", mp.exp, FINITE_GROWTH, GROWS | {-inf: (0, 0, 0)}),
    row("exp2", lambda x: 2**x, FINITE_GROWTH, GROWS | {-inf: (0, 0, 0)}),
    row("expm1", mp.expm1, FINITE_GROWTH, GROWS | {-inf: (-1, 0, 0)}),
    logarithm("log", mp.e),
    logarithm("log2", 2),
    logarithm("log10", 10),
    row("log1p", mp.log1p, INSIDE + POSITIVE, {-1: (-inf, inf), inf: (inf, 0, 0), -2: nan}),
    row("sqrt", mp.sqrt, POSITIVE, {0: (0, inf, -inf), inf: (inf, 0, 0), -1: nan}),
    lax_row("rsqrt", lambda x: x**-0.5, POSITIVE, {0: (inf, -inf), inf: (0, 0, 0)}),
    row("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), SIGNED, limits(inf) | {0: (0, inf)}),
    row("sin", mp.sin, EVERYWHERE, {inf: nan}),
    row("cos", mp.cos, EVERYWHERE, {inf: nan}),
    row("tan", mp.tan, EVERYWHERE, {inf: nan}),
    row("arcsin", mp.asin, INSIDE, OFF_UNIT | {1: (pi / 2, inf, inf)}),
    row("arccos", mp.acos, INSIDE, OFF_UNIT | {1: (0, -inf, -inf)}),
    row("arctan", mp.atan, EVERYWHERE + [1.0, -1.0], limits(pi / 2)),
    row("sinh", mp.sinh, FINITE_GROWTH, GROWS),
    row("cosh", mp.cosh, FINITE_GROWTH, GROWS),
    row("tanh", mp.tanh, FINITE_GROWTH, limits(1) | {3e38: (1, 0, 0)}),
    row("arcsinh", mp.asinh, EVERYWHERE + [1.0, -1.0], limits(inf)),
    row("arccosh", mp.acosh, ABOVE_ONE, {1: (0, inf), inf: (inf, 0, 0), -2: (nan, nan)}),
    row("arctanh", mp.atanh, INSIDE, OFF_UNIT | {1: (inf, inf)}),
    row("arctan2", mp.atan2, (SCALES, SCALES), {(1, inf): (0, 0, 0), (inf, 1): (pi / 2, 0, 0)},
        backward=1),
    row("hypot", mp.hypot, (SCALES, SCALES), {(0, 0): (0, 0, 0), (-inf, 2): (inf, -1, 0)}),
    log_of_sum("logaddexp", mp.e),
    log_of_sum("logaddexp2", 2),
    row("sinc", mp.sincpi, EVERYWHERE + [1.0, 0.5, 0.318], limits(0, 0)),
    row("i0", lambda x: mp.besseli(0, x), FINITE_GROWTH, GROWS | {-inf: (inf, -inf)}),
    row("deg2rad", mp.radians, EVERYWHERE, {inf: inf}),
    row("rad2deg", mp.degrees, EVERYWHERE, {inf: inf}),
    row("add", lambda x, y: x + y, PAIRS),
    row("subtract", lambda x, y: x - y, PAIRS),
    row("multiply", lambda x, y: x * y, (SCALES, SCALES)),
    row("true_divide", lambda x, y: x / y, (SCALES, SCALES), {(1, inf): (0,) * 6}, order=1),
    row("true_divide curvature", lambda x, y: x / y, (SCALES[4:-4], SCALES[4:-4])),
    row("reciprocal", lambda x: 1 / x, SIGNED, limits(0)),
    row("square", lambda x: x * x, EVERYWHERE),
    row("power", mp.power, (BASES, EXPONENTS), POWER_EDGES, backward=1),
    row("float_power", mp.power, (BASES, EXPONENTS), POWER_EDGES, backward=1),
    row("remainder", lambda x, y: x - y * mp.floor(x / y), PAIRS, {(1, 0): nan, (inf, 1): nan}),
    row("fmod", lambda x, y: x - y * truncated(x / y), PAIRS, {(1, inf): (1, 1, 0)}),
    row("floor_divide", lambda x, y: mp.floor(x / y), PAIRS, {(1, 0): inf, (-1, inf): -1}),
    Row("modf", lambda x: jnp.modf(x)[0], lambda x: x - truncated(x), grid(FRACTIONS),
        {(inf,): 0, (-inf,): 0, (2.0,): (0, 1, 0)}),
    *(row(name, max, PAIRS, {(1, 1): (1, None, None)}) for name in ("maximum", "fmax")),
    *(row(name, min, PAIRS, {(inf, 1): (1, 0, 1)}) for name in ("minimum", "fmin")),
    row("clip", lambda x, low, high: min(max(x, low), high), (FRACTIONS, [-1.0], [0.5, 2.0])),
    *(row(name, abs, SIGNED, {-inf: (inf, -1, 0)}) for name in ("absolute", "fabs")),
    row("copysign", lambda x, y: abs(x) * mp.sign(y), PAIRS, {(1, -0.0): -1}),
    row("heaviside", lambda x, y: int(x > 0), PAIRS, {(0, 0.5): (0.5, 0, 1)}),
    row("negative", lambda x: -x, SIGNED),
    row("positive", lambda x: x, SIGNED),
    row("sign", mp.sign, SIGNED, limits(1)),
    row("floor", mp.floor, FRACTIONS, limits(inf)),
    row("ceil", mp.ceil, FRACTIONS, limits(inf)),
    row("trunc", truncated, FRACTIONS, limits(inf)),
    *(row(name, mp.nint, FRACTIONS, limits(inf)) for name in ("rint", "round")),
    lax_row("sinpi", mp.sinpi, EVERYWHERE + [0.5, 1.0, -2.5], {inf: nan}),
    lax_row("cospi", mp.cospi, EVERYWHERE + [0.5, 1.0, -2.5], {inf: nan}),
    lax_row("tanpi", lambda x: mp.sinpi(x) / mp.cospi(x), EVERYWHERE, {0.5: inf, 1.5: -inf}),
    lax_row("asinpi", lambda x: mp.asin(x) / mp.pi, INSIDE, {1: 0.5}),
    lax_row("acospi", lambda x: mp.acos(x) / mp.pi, INSIDE, {-1: 1}),
    lax_row("atanpi", lambda x: mp.atan(x) / mp.pi, EVERYWHERE, limits(0.5)),
    lax_row("atan2pi", lambda x, y: mp.atan2(x, y) / mp.pi, PAIRS, {(0, -1): 1}),
    lax_row("exp2m1", lambda x: mp.powm1(2, x), FINITE_GROWTH, {-inf: (-1, 0, 0)}),
    lax_row("log2p1", lambda x: mp.log1p(x) / mp.ln2, INSIDE + POSITIVE, {-1: -inf}),
    lax_row("one_minus_square", lambda x: 1 - x * x, INSIDE + POSITIVE, {1: (0, -2, -2)}),
    lax_row("fma", lambda a, b, c: a * b + c, ([1.0007], [0.9993], [-1.0, 3.0]), units=0.5),
    lax_row("fmuladd", lambda a, b, c: a * b + c, (*PAIRS, [0.9])),
]  # fmt: skip

_PARTS = signed([1e-21, 3e-5, 0.7, 2.9, 41.3])
PLANE = [complex(*parts) for parts in grid(_PARTS, _PARTS)]
STRIP = PLANE + [complex(*parts) for parts in grid(signed([120.0, 800.0]), [1.0, -2.0])]
VAST = PLANE + [complex(*parts) for parts in grid(signed([2e21, 1e170]), [1.0, -3e21])]


def complex_row(name, reference, points, library=jnp, **options):
    function = getattr(library, name)
    return Row(f"{name} complex", function, reference, grid(points), dtypes=COMPLEX, **options)


COMPLEX_ROWS = [
    *(complex_row(name, getattr(mp, name), PLANE) for name in ("exp", "expm1", "sinh", "cosh")),
    *(complex_row(name, getattr(mp, name), PLANE) for name in ("sin", "cos")),
    *(complex_row(name, getattr(mp, name), VAST) for name in ("log", "log10", "log1p", "sqrt")),
    *(complex_row(f"arc{name}", getattr(mp, f"a{name}"), VAST)
      for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")),
    complex_row("tanh", mp.tanh, STRIP),
    complex_row("tan", mp.tan, [1j * z for z in STRIP]),
    complex_row("logistic", lambda z: 1 / (1 + mp.exp(-z)), STRIP, lax),
    complex_row("rsqrt", lambda z: 1 / mp.sqrt(z), VAST, lax),
    complex_row("exp2", lambda z: 2**z, PLANE, backward=1),
    complex_row("log2", lambda z: mp.log(z, 2), VAST),
    complex_row("reciprocal", lambda z: 1 / z, VAST),
    complex_row("sinc", mp.sincpi, [z for z in PLANE if abs(z.imag) < 9], backward=2),
    Row("arctan2 complex", jnp.arctan2, lambda y, x: mp.atan(y / x),
        grid([0.3 + 0.2j, -1 + 0.1j], [2 - 0.5j]), dtypes=COMPLEX),
    Row("power complex", jnp.power, mp.power, grid(PLANE[::7], [0.3 - 1j, -0.5 + 0j]),
        dtypes=COMPLEX, backward=2),
]  # fmt: skip


def through_parts(name, function, reference):
    """A function that is not holomorphic, as one of the real and imaginary parts."""
    return Row(
        name, lambda x, y: function(lax.complex(x, y)), reference, grid(SCALES, SCALES), order=1
    )


PART_ROWS = [
    through_parts("absolute of parts", jnp.absolute, mp.hypot),
    through_parts("angle", jnp.angle, lambda x, y: mp.atan2(y, x)),
    through_parts("sign of parts", lambda z: jnp.sign(z).real, lambda x, y: x / mp.hypot(x, y)),
    through_parts("real", jnp.real, lambda x, y: x),
    through_parts("imag", jnp.imag, lambda x, y: y),
    through_parts("conjugate", lambda z: jnp.conjugate(z).imag, lambda x, y: -y),
]
ROWS = REAL_ROWS + COMPLEX_ROWS + PART_ROWS


@cases(ROWS)
def test_values_and_derivatives(row, dtype, compiled):
    check(row, dtype, compiled)


def test_every_function_has_a_row():
    modules = maths.__name__, arithmetic.__name__
    functions = [each for each in vars(jnp).values() if inspect.isfunction(each)]
    names = {each.__name__ for each in functions if each.__module__ in modules}
    # These work on integers or on bits. `test_exact` and `tests/numpy` have them.
    exact = {"gcd", "lcm", "signbit", "nextafter", "spacing", "ldexp", "frexp", "divmod"}
    assert {"exp", "hypot", "power"} <= names
    assert_covered(names, ROWS, exact)
