"""The compiled functions of complex numbers, against their eager rules in double precision."""

import itertools

import numpy as np
import pytest
from engine.compiler.maths.kernels import RUNNABLE, TARGETS, compiled, kernel_text

from sunsu.engine.compiler.cpu.maths.complex_functions import FUNCTIONS
from sunsu.engine.primitives import elementwise, transcendental
from sunsu.engine.runtime import machine

UNARY = [name for name in FUNCTIONS if name not in ("power", "atan2")]
# Their eager rules are formulas, which C99 does not govern, so only finite results are compared.
FORMULAS = {"rsqrt", "expm1", "logistic", "sech_squared"}
USUAL = list(RUNNABLE)[-1]
CONFIGURATIONS = [
    pytest.param(
        dtype, cpu, marks=() if (dtype, cpu) == ("complex64", USUAL) else pytest.mark.exhaustive
    )
    for dtype, cpu in [
        ("complex64", USUAL),
        ("complex128", USUAL),
        ("complex128", next(iter(RUNNABLE))),
    ]
]


def eager(name, *operands):
    primitive = getattr(transcendental, name, None) or getattr(elementwise, name)
    with np.errstate(all="ignore"):
        wide = primitive.evaluate(*(each.astype(np.complex128) for each in operands))
        return wide.astype(operands[0].dtype)


def plane(parts, dtype):
    signed = [*parts, *(-each for each in parts)]
    return np.array([complex(*pair) for pair in itertools.product(signed, signed)], dtype)


def samples(dtype):
    numbers, reach = np.random.default_rng(0), np.log10(np.finfo(dtype).max) - 3
    parts = [numbers.normal(size=(2, 500)) * scale for scale in (1, 4)]
    parts += [
        numbers.normal(size=(2, 1000)) * 10 ** numbers.uniform(-n, n, (2, 1000)) for n in (5, reach)
    ]
    circle = np.exp(1j * numbers.uniform(-4, 4, 500)) * (1 + 10 ** numbers.uniform(-9, -2, 500))
    edges = plane([0.0, 1e-30, 0.5, 1, 1 + 2**-20, 2, 89.2, 1e30, np.inf, np.nan], dtype)
    return np.concatenate([*(x + 1j * y for x, y in parts), circle, edges]).astype(dtype)


def assert_close(actual, expected, units, *operands):
    """Finite parts agree to `units` epsilons of the larger, and the others exactly."""
    limits = np.finfo(actual.dtype)
    ours, theirs = (np.stack([each.real, each.imag]) for each in (actual, expected))
    size = np.where(np.isfinite(theirs), abs(theirs), 0).max(0)
    with np.errstate(all="ignore"):
        right = abs(ours - theirs) <= units * limits.eps * size + 8 * limits.tiny
    right = (right | (ours == theirs) | np.isnan(ours) & np.isnan(theirs)).all(0)
    assert right.all(), [each[~right][:6] for each in (*operands, actual, expected)]


@pytest.mark.parametrize(("dtype", "cpu"), CONFIGURATIONS)
@pytest.mark.parametrize("name", UNARY)
def test_values_cuts_and_infinities(name, dtype, cpu):
    z = samples(dtype)
    if name in FORMULAS:
        z = z[np.isfinite(z) & np.isfinite(eager(name, z))]
    if name in ("logistic", "sech_squared"):
        z = z[abs(z.real) > 0.5]  # Away from their poles.
    if name == "exp2":
        z = z[
            ~((abs(z.imag) > 4) & np.isfinite(z.imag)) & ~((abs(z.real) > 4) & np.isfinite(z.real))
        ]
    actual, expected = compiled(name, z, target=RUNNABLE[cpu], lanes=4), eager(name, z)
    # C99 leaves open the sign of an infinity beside a NaN.
    for each in (actual, expected):
        beside = np.isnan(each)
        each.real[beside], each.imag[beside] = abs(each.real[beside]), abs(each.imag[beside])
    assert_close(actual, expected, 8, z)


@pytest.mark.parametrize("name", ["sqrt", "log", "exp", "sin", "tanh", "asin", "acos", "atanh"])
def test_zeros_have_the_right_signs(name):
    z = plane([0.0, 0.5, 2], np.complex64)
    ours, theirs = (each.view(np.float32) for each in (compiled(name, z, lanes=1), eager(name, z)))
    np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))


def test_a_logarithm_keeps_its_small_real_part():
    z = np.exp(1j * np.linspace(-3, 3, 999)).astype(np.complex64)
    for name, operand in (("log", z), ("log1p", z - 1)):
        np.testing.assert_allclose(compiled(name, operand).real, eager(name, operand).real, 1e-5)


def test_powers():
    bases, exponents = plane([0.0, 0.5, 3], np.complex64), plane([0.0, 0.5, 1, 3], np.complex64)
    z, w = (each.ravel() for each in np.meshgrid(bases, exponents))
    actual, expected = compiled("power", z, w), eager("power", z, w)
    assert_close(actual, expected, 32, z, w)
    whole = np.isin(w, [0, 1, 3])
    np.testing.assert_array_equal(actual[whole], expected[whole])


@pytest.mark.exhaustive
@pytest.mark.parametrize("cpu", ["skylake-avx512", "aarch64"])
@pytest.mark.parametrize("name", ["power", "acos", "tanh"])
def test_other_targets_get_code(name, cpu):
    dtype = np.dtype(np.complex64)
    text = kernel_text(name, [dtype] * (1 + (name == "power")), dtype, TARGETS[cpu], 16)
    assert machine.object_code(text, TARGETS[cpu])
