"""Compiled arithmetic and conversions against the primitives' NumPy rules, on awkward operands."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from engine.compiler.maths.kernels import RUNNABLE, assert_same, compile_kernel, compiled

from sunsu.engine.base import dtypes
from sunsu.engine.base.dtypes import (
    BF16,
    BOOL,
    C64,
    C128,
    F16,
    F32,
    F64,
    I8,
    I32,
    I64,
    KINDS,
    NARROW,
    U8,
    U32,
    U64,
)
from sunsu.engine.compiler.cpu import maths
from sunsu.engine.core import ArrayType
from sunsu.engine.primitives import elementwise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NUMERIC = [dtype for dtype, kind in KINDS.items() if kind in "biufc" and dtype not in NARROW]
COMMON = (BOOL, I8, U32, I64, F16, BF16, F32, F64, C64)
UNARY = """negate absolute sign floor ceil round_even round_away is_finite bit_not leading_zeros
    population_count real imag conjugate stop_gradient""".split()  # noqa: SIM905
BINARY = """add subtract multiply divide remainder maximum minimum next_after equal not_equal less
    less_equal bit_and bit_or bit_xor shift_left shift_right_logical shift_right_arithmetic
    make_complex""".split()  # noqa: SIM905
KINDS_TAKEN = {
    "iufc": "negate absolute sign add subtract multiply divide integer_power",
    "iuf": "remainder bitcast",
    "f": "floor ceil round_even round_away is_finite next_after make_complex",
    "c": "real imag conjugate",
    "biu": "bit_not bit_and bit_or bit_xor",
    "iu": "leading_zeros population_count shift_left shift_right_logical shift_right_arithmetic",
}


def configurations():
    """Dtypes with targets and lanes: a few by default, and all of them in the exhaustive run."""
    for dtype, cpu, lanes in itertools.product(NUMERIC, RUNNABLE, (1, 2, 16)):
        usual = lanes == 16 and dtype in COMMON and cpu == list(RUNNABLE)[-1]
        usual |= lanes == 2 and dtype in (F16, F64) and cpu == next(iter(RUNNABLE))
        options = {"target": RUNNABLE[cpu], "lanes": lanes}
        marks = () if usual else pytest.mark.exhaustive
        yield pytest.param(dtype, options, marks=marks, id=f"{dtype}-{cpu}-{lanes}")


def awkward(dtype):
    random = np.random.default_rng(0)
    if dtype == BOOL:
        return np.array([False, True])
    if KINDS[dtype] in "iu":
        limits = np.iinfo(dtype)
        small = np.array([0, 1, 2, 3, 7, -1, -2, -7, limits.bits - 1, limits.bits]).astype(dtype)
        ends = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype)
        return np.concatenate([small, ends, random.integers(limits.min, limits.max, 20, dtype)])
    if KINDS[dtype] == "c":
        parts = np.array([0, 1, -2.5, 3, 1e-3, 1e12])
        return (parts[:, None] + 1j * parts).ravel().astype(dtype)
    limits = dtypes.finfo(dtype)
    sizes = [0, 0.1, 0.5, 0.5 - float(limits.eps) / 4, 1, 1.5, 2.5, 127.5, 128, 255.9, 256, 65519.9]
    sizes += [1 + 2**-11 + 2**-40, 3e-6, 2**23 + 1, 2**31, 2**32, 2**52 + 1, 2**63, 2**64, 1e30]
    sizes = np.array([*sizes, np.inf, np.nan, *random.lognormal(0, 3, 12)], F64).astype(dtype)
    return np.concatenate([sizes, -sizes])


def flushed(x):
    if KINDS[x.dtype] != "f" or x.dtype == F16:
        return x
    return np.where(abs(x) < dtypes.finfo(x.dtype).tiny, np.copysign(np.zeros_like(x), x), x)


def accepts(name, kind, itemsize):
    """Stated here, so that a primitive which wrongly refuses a dtype fails and is not skipped."""
    kinds = next((kinds for kinds, names in KINDS_TAKEN.items() if name in names.split()), "biufc")
    return kind in kinds and (name != "make_complex" or itemsize >= 4)


def check(name, arrays, options, **params):
    primitive, dtype = getattr(elementwise, name), arrays[-1].dtype
    types = [ArrayType((), each.dtype, False) for each in arrays]
    accepted = accepts(name, KINDS[dtype], dtype.itemsize)
    if name == "bitcast":
        accepted &= KINDS[params["dtype"]] in "iuf" and params["dtype"].itemsize == dtype.itemsize
    if not accepted or (params.get("exponent", 0) < 0 and KINDS[dtype] in "iu"):
        with pytest.raises(TypeError):
            primitive.infer(*types, **params)
        return
    result = primitive.infer(*types, **params)
    expected = np.asarray(primitive.evaluate(*map(np.asarray, arrays), **params))
    expected = expected.astype(result.dtype)
    actual = compiled(name, *arrays, result=result.dtype, params=params, **options)
    if KINDS[arrays[-1].dtype] == "c" and name in ("multiply", "divide", "absolute", "sign"):
        np.testing.assert_allclose(actual, expected, 4 * np.finfo(result.dtype).eps)
    elif name in ("maximum", "minimum") and result.kind == "f":
        # NumPy does not order the two zeros.
        signs = (np.logical_and if name == "maximum" else np.logical_or)(*map(np.signbit, arrays))
        assert_same(actual, np.where(signs, -abs(expected), abs(expected)), *arrays)
    elif name == "next_after":  # Between the two zeros, NumPy's float16 departs from C and JAX.
        assert_same(actual, np.where(arrays[0] == arrays[1], arrays[1], expected), *arrays)
    elif name == "integer_power" and result.kind == "c":
        limits, finite = np.finfo(result.dtype), np.isfinite(expected)
        assert not np.isfinite(actual[~finite]).any()
        np.testing.assert_allclose(actual[finite], expected[finite], 8 * limits.eps, limits.tiny)
    else:
        assert_same(flushed(actual), flushed(expected), name, *arrays)


@pytest.mark.parametrize(("dtype", "options"), list(configurations()))
def test_operations_match_their_numpy_rules(dtype, options):
    x = awkward(dtype)
    for name in UNARY:
        check(name, [x], options)
    for name in BINARY:
        check(name, [each.ravel() for each in np.meshgrid(x, x)], options)
    for exponent in (0, 5, -2):
        check("integer_power", [x], options, exponent=exponent)
    check("select", [np.arange(x.size) % 3 == 0, x, x[::-1]], options)


@pytest.mark.parametrize(("dtype", "options"), list(configurations()))
def test_conversions_match_their_numpy_rules(dtype, options):
    x = awkward(dtype)
    for result in NUMERIC:
        check("convert", [x], options, dtype=result, weak=False)
        check("bitcast", [x], options, dtype=result)


@pytest.mark.parametrize("dtype", [I32, U8, U64])
def test_constant_divisors_and_shifts(dtype):
    names = "divide", "remainder", "shift_left", "shift_right_arithmetic"
    for name, number in itertools.product(names, np.array([0, -1, 7]).astype(dtype)):
        check(name, [awkward(dtype), number], {})


@pytest.mark.parametrize("name", ["maximum", "minimum"])
@pytest.mark.parametrize("number", [0.0, -0.0, 1.5, np.nan, -np.inf])
def test_extremes_with_a_constant(name, number):
    check(name, [awkward(F32), F32.type(number)], {})
    check(name, [F32.type(number), awkward(F32)], {})


@pytest.mark.parametrize("cpu", RUNNABLE)
@pytest.mark.parametrize("dtype", [F16, BF16])
def test_every_half_and_every_tie_between_two(dtype, cpu):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    singles = compiled("convert", halves, result=F32, target=RUNNABLE[cpu])
    assert_same(singles, halves.astype(F32))
    ties = singles[:-1] / 2 + singles[1:] / 2
    ties = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    assert_same(compiled("convert", ties, result=dtype, target=RUNNABLE[cpu]), ties.astype(dtype))


@pytest.mark.parametrize("cpu", RUNNABLE)
@pytest.mark.parametrize("dtype", [F32, F64])
def test_float_remainder_is_exact_at_any_ratio(dtype, cpu):
    reach = np.finfo(dtype).maxexp - 60
    x, y = (2 ** np.random.default_rng(1).uniform(-reach, reach, (2, 4000))).astype(dtype)
    assert_same(compiled("remainder", x, y, target=RUNNABLE[cpu]), np.fmod(x, y))


@pytest.mark.parametrize("cpu", RUNNABLE)
@pytest.mark.parametrize("dtype", [F32, F64])
def test_fma_rounds_once(dtype, cpu):
    a, b = np.random.default_rng(2).normal(size=(2, 64)).astype(dtype)
    lost = [Fraction(x) * Fraction(y) - Fraction(z) for x, y, z in np.c_[a, b, a * b].tolist()]
    assert compiled("fma", a, b, -(a * b), target=RUNNABLE[cpu]).tolist() == lost


def test_complex_magnitude_neither_overflows_nor_underflows():
    z = np.array([3e37 + 4e37j, 3e-30 - 4e-30j, complex(np.inf, np.nan), complex(np.nan, 1)], C64)
    np.testing.assert_allclose(compiled("absolute", z, result=F32), abs(z), 3e-7)


@pytest.mark.parametrize("dtype", [C64, C128])
def test_complex_exponential(dtype):
    parts = [0, 1, -2.5, 89, 1e-3, 1e6, -np.inf, np.inf, np.nan]
    z = np.array([complex(a, b) for a in parts for b in parts[:5]], dtype)
    actual, expected = (
        each.view(z.real.dtype) for each in (compiled("exp", z, inline=False), np.exp(z))
    )
    np.testing.assert_allclose(actual, expected, 8 * np.finfo(dtype).eps)


def run_cipher(implementation, purpose, key, high, low, **options):
    dtype = dtypes.key_dtype(implementation)
    run = compile_kernel("cipher", [dtype, U32, U32], dtype, params={"purpose": purpose}, **options)
    words = run(np.array(key, U32).view(U64), np.array([high], U32), np.array([low], U32))
    return tuple(words.view(U32))


@pytest.mark.parametrize("options", [{"lanes": 1}, {"lanes": 4, "inline": False}, {"lanes": 32}])
def test_ciphers_give_the_known_answers_of_random123(options):
    ones = 0xFFFFFFFF
    for key, counter, answer in [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((ones, ones), (ones, ones), (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ]:
        assert run_cipher("threefry2x32", "wide", key, *counter, **options) == answer
    a, b, c, d = 0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8
    assert run_cipher("philox4x32", "wide", (0, 0), 0, 0, **options) == (a, b)
    assert run_cipher("philox4x32", "narrow", (0, 0), 0, 0, **options) == (a ^ b, c ^ d)


def test_what_is_left_out_says_so():
    assert not maths.supports("erf", C64)
    assert not maths.supports("add", dtypes.key_dtype("threefry2x32"))
    assert not maths.supports("sort", F32)
